//! Building for the other targets, and running what is built under qemu or wine.
//!
//! All tests share one cache and one wine prefix, in the target directory, since compiling a target's
//! runtime and setting up wine take seconds each.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Once};
use std::time::Duration;

use crate::binaries::{self, repository, tool};
use crate::{Backend, Run, Sandbox};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cross {
    Aarch64Linux,
    Windows,
}

const PREPARATION_LIMIT: Duration = Duration::from_secs(900);

fn shared(name: &str) -> PathBuf {
    repository().join("target/cross").join(name)
}

/// The `XDG_CACHE_HOME` that [`with_runtimes`] sets.
pub fn cache() -> PathBuf {
    shared("cache")
}

/// Lets a command's `flan` find each target's runtime, which the first call compiles.
pub fn with_runtimes(command: &mut Command) -> &mut Command {
    fn configure(command: &mut Command) -> &mut Command {
        let sysroot = Some(repository().join("target/sysroot")).filter(|it| it.exists());
        command.env("XDG_CACHE_HOME", cache()).envs(sysroot.map(|it| ("FLAN_RUST_SYSROOT", it)))
    }
    static COMPILED: LazyLock<crate::Output> = LazyLock::new(|| {
        let libraries =
            Command::new(repository().join(".ci/rust-targets")).run_within(b"", PREPARATION_LIMIT);
        if !libraries.status.success() {
            return libraries;
        }
        let sandbox = Sandbox::new();
        let mut flan = sandbox.command(binaries::flan());
        configure(&mut flan)
            .args(["targets", "--write-runtimes=."])
            .run_within(b"", PREPARATION_LIMIT)
    });
    assert!(COMPILED.status.success(), "{}", *COMPILED);
    configure(command)
}

/// Each selected backend with each other target that it has.
pub fn configurations() -> Vec<(Cross, Backend)> {
    let llvm =
        Cross::ALL.into_iter().flat_map(|it| [(it, Backend::Llvm), (it, Backend::LlvmRelease)]);
    let all = llvm.chain([(Cross::Aarch64Linux, Backend::Cranelift)]);
    all.filter(|(_, backend)| Backend::selected().contains(backend)).collect()
}

impl Cross {
    pub const ALL: [Self; 2] = [Self::Aarch64Linux, Self::Windows];

    /// `flan`, with `--target`.
    pub fn flan(self, sandbox: &Sandbox) -> Command {
        let mut command = sandbox.flan();
        with_runtimes(&mut command).arg(format!("--target={self}"));
        command
    }

    /// One of the target's GNU tools, such as `gcc`.
    pub fn tool(self, sandbox: &Sandbox, name: &str) -> Command {
        let (triple, package) = match self {
            Self::Aarch64Linux => ("aarch64-linux-gnu", "gcc-aarch64-linux-gnu"),
            Self::Windows => ("x86_64-w64-mingw32", "gcc-mingw-w64-x86-64-win32"),
        };
        sandbox.tool(&format!("{triple}-{name}"), package)
    }

    /// Runs an executable in the sandbox.
    pub fn runner(self, sandbox: &Sandbox, executable: impl AsRef<Path>) -> Command {
        let mut command = match self {
            Self::Aarch64Linux => {
                let mut qemu = tool("qemu-aarch64", "qemu-user");
                qemu.args(["-L", "/usr/aarch64-linux-gnu"]);
                qemu
            }
            Self::Windows => {
                static STARTED: Once = Once::new();
                STARTED.call_once(start_wine);
                wine("wine")
            }
        };
        command.current_dir(sandbox.path()).arg(sandbox.path().join(executable));
        command
    }
}

fn wine(program: &str) -> Command {
    let mut command = tool(program, "wine");
    // The overrides keep it from asking for Mono and Gecko, making menus, and debugging a crash.
    command
        .env("WINEPREFIX", shared("wine"))
        .env("WINEDEBUG", "-all")
        .env("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=")
        .env("LC_ALL", "C.UTF-8")
        .env_remove("DISPLAY");
    command
}

/// Starts wine's own processes apart from any test, whose pipes they would keep open. They end a
/// minute after the last program.
fn start_wine() {
    std::fs::create_dir_all(shared("wine")).expect("the target directory is writable");
    let start = |program, argument| {
        let mut command = wine(program);
        command.arg(argument).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command.status().expect("it is installed")
    };
    // This fails if the server is running already.
    start("wineserver", "-p60");
    assert!(start("wineboot", "--init").success(), "wine cannot set up its prefix");
}

impl fmt::Display for Cross {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Aarch64Linux => "aarch64-linux",
            Self::Windows => "x86_64-windows",
        })
    }
}
