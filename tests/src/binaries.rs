//! Where the programs under test are. Cargo refreshes each once per process, so none is ever stale.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::Run;

const CRANELIFT: &str = "backends/cranelift";

/// The root of the checkout that this was compiled in.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ is inside the checkout")
}

/// The `flan` binary of the running executable's profile, or the one that `FLAN_BINARY` names.
pub fn flan() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        env::var_os("FLAN_BINARY").map(PathBuf::from).unwrap_or_else(|| {
            // `--examples` gives dependencies the features that they have under `cargo test`,
            // so that what it has just compiled is used again.
            build(
                repository(),
                target_directory(),
                &["--workspace", "--lib", "--bins", "--examples"],
            );
            profile_directory().join("flan")
        })
    });
    &PATH
}

/// The Cranelift plugin, built from its own workspace, or the one that `FLAN_CRANELIFT` names.
pub fn cranelift() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        let built = || build_plugin(&repository().join(CRANELIFT), "cranelift");
        env::var_os("FLAN_CRANELIFT").map_or_else(built, PathBuf::from)
    });
    &PATH
}

/// Builds a backend's crate that is outside the checkout. It is given Cranelift's lock file and
/// profile, so that the libraries which both use are compiled once.
pub fn plugin_of_crate(folder: &Path, name: &str) -> PathBuf {
    let cranelift = repository().join(CRANELIFT);
    fs::copy(cranelift.join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let manifest = fs::read_to_string(cranelift.join("Cargo.toml")).unwrap();
    let profiles = &manifest[manifest.find("[profile.").expect("it has a profile")..];
    fs::create_dir(folder.join(".cargo")).unwrap();
    fs::write(folder.join(".cargo/config.toml"), profiles).unwrap();
    build_plugin(folder, name)
}

fn build_plugin(workspace: &Path, name: &str) -> PathBuf {
    let target = target_directory().join("cranelift");
    build(workspace, &target, &[]);
    let profile = profile_directory().file_name().expect("a profile has a name");
    target.join(profile).join(format!("libflan_backend_{name}.so"))
}

/// A command for an outside program. Panics, naming the Debian package, if it is not installed.
pub fn tool(program: &str, package: &str) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    let installed = env::split_paths(&path).any(|directory| directory.join(program).is_file());
    assert!(installed, "`{program}` is needed: install the package `{package}`");
    Command::new(program)
}

/// `target/debug` or `target/release`. Test executables are one level down, in `deps`.
fn profile_directory() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut path = env::current_exe().expect("the running executable has a path");
        path.pop();
        if path.ends_with("deps") {
            path.pop();
        }
        path
    });
    &PATH
}

fn target_directory() -> &'static Path {
    profile_directory().parent().expect("a profile is inside the target directory")
}

fn build(workspace: &Path, target: &Path, selection: &[&str]) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace).args(["build", "--quiet", "--target-dir"]).arg(target);
    if profile_directory().ends_with("release") {
        cargo.arg("--release");
    }
    // Cargo describes the running package in these; build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo.args(selection).run_within(b"", std::time::Duration::from_secs(3600)).success();
}
