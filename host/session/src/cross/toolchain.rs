//! Another target's C compiler, which links for it, and knows where its headers are.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs, io};

use flan_headers::Cross;
use flan_plugin_api::{Link, Target};

pub(crate) struct Toolchain {
    pub target: Target,
    pub rust_target: &'static str,
    /// What the names of its GNU tools start with.
    triple: &'static str,
    /// Debian's packages of the compiler, and of the C library.
    compiler_package: &'static str,
    library_package: &'static str,
    /// The C library's first object, which shows that it is installed.
    start_file: &'static str,
    header_options: &'static [&'static str],
    link_options: &'static [&'static str],
}

/// Why the linker failed.
pub(super) enum Unlinked {
    Undefined(BTreeSet<String>),
    /// An index into [`Link::libraries`].
    NoLibrary(usize),
    Other(String),
}

impl Toolchain {
    pub const ALL: &[Self] = &[
        Self {
            target: Target::AARCH64_LINUX,
            rust_target: "aarch64-unknown-linux-gnu",
            triple: "aarch64-linux-gnu",
            compiler_package: "gcc-aarch64-linux-gnu",
            library_package: "libc6-dev-arm64-cross",
            start_file: "Scrt1.o",
            header_options: &[],
            link_options: &["-pie", "-Wl,--gc-sections,-z,relro,-z,now,-rpath,$ORIGIN", "-lm"],
        },
        Self {
            target: Target::X86_64_WINDOWS,
            rust_target: "x86_64-pc-windows-gnu",
            triple: "x86_64-w64-mingw32",
            compiler_package: "gcc-mingw-w64-x86-64-win32",
            library_package: "mingw-w64-x86-64-dev",
            start_file: "crt2.o",
            // Otherwise `printf` and its like are inline and variadic, which Flan cannot call.
            header_options: &["-D__USE_MINGW_ANSI_STDIO=0"],
            // Each thread has the 8 MB of stack that it would on Linux.
            link_options: &[
                "-static-libgcc",
                "-Wl,--stack,8388608,--no-insert-timestamp",
                "-lsynchronization",
            ],
        },
    ];

    pub fn of(target: Target) -> Option<&'static Self> {
        Self::ALL.iter().find(|toolchain| toolchain.target == target)
    }

    /// Runs the compiler: the one that `FLAN_CROSS_CC` names, with any options after it, or else gcc.
    fn run(&self, add_arguments: impl FnOnce(&mut Command)) -> Result<Output, String> {
        let (target, chosen) = (self.target, env::var("FLAN_CROSS_CC").unwrap_or_default());
        let (mut words, usual) = (chosen.split_whitespace(), format!("{}-gcc", self.triple));
        let program = words.next().unwrap_or(&usual);
        let mut command = Command::new(program);
        // Its messages are read.
        add_arguments(command.args(words).env("LC_ALL", "C").stdin(Stdio::null()));
        command.output().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if program == usual => format!(
                "{target} needs the C compiler `{usual}`: install it (on Debian, the package {}), or \
                 name another in FLAN_CROSS_CC",
                self.compiler_package
            ),
            _ => format!("cannot run `{program}`, the C compiler for {target}: {error}"),
        })
    }

    /// Says what to install, unless the compiler and its C library are there.
    pub fn check(&self) -> Result<(), String> {
        let found = self.run(|it| _ = it.arg(format!("-print-file-name={}", self.start_file)))?;
        // It gives back the bare name of a file that it lacks.
        if Path::new(String::from_utf8_lossy(&found.stdout).trim_end()).is_absolute() {
            return Ok(());
        }
        Err(format!(
            "the C compiler for {} has no C library: install it (on Debian, the package {})",
            self.target, self.library_package
        ))
    }

    /// How libclang and `:package` find the target's headers, in place of this machine's.
    pub fn headers(&self) -> Result<Cross, String> {
        self.check()?;
        let listed = self.run(|it| _ = it.args(["-E", "-v", "-xc", "-"]))?.stderr;
        let listed = String::from_utf8_lossy(&listed);
        let folders = listed.lines().skip_while(|line| !line.starts_with("#include <")).skip(1);
        let folders =
            folders.map_while(|line| Path::new(line.strip_prefix(' ')?).canonicalize().ok());
        // The compiler's own headers are written for it alone, and `import-c` has its own.
        let is_compilers = |folder: &PathBuf| {
            folder.ends_with("include-fixed") || folder.join("stdatomic.h").exists()
        };
        let mut flags = vec![format!("--target={}", self.triple), "-nostdinc".into()];
        flags.extend(self.header_options.iter().map(|&option| option.into()));
        flags.extend(
            folders.filter(|it| !is_compilers(it)).map(|it| format!("-idirafter{}", it.display())),
        );
        let triple = self.triple;
        let package_folders = [format!("/usr/{triple}/lib"), format!("/usr/lib/{triple}")];
        let package_folders = package_folders.map(|it| Path::new(&it).join("pkgconfig")).into();
        Ok(Cross { flags, package_folders })
    }

    pub(super) fn link(&self, link: &Link<'_>) -> Result<Vec<u8>, Unlinked> {
        let failed =
            |error: io::Error| Unlinked::Other(format!("cannot link for {}: {error}", self.target));
        let folder = tempfile::TempDir::with_prefix("flan-link-").map_err(failed)?;
        let (executable, mut arguments) =
            (folder.path().join("program.exe"), Vec::<OsString>::new());
        for (index, object) in link.objects.iter().chain(&link.runtime).enumerate() {
            let path = folder.path().join(format!("{index}.o"));
            fs::write(&path, object).map_err(failed)?;
            arguments.push(path.into());
        }
        let listed = env::var_os("LIBRARY_PATH").unwrap_or_default();
        for directory in env::split_paths(&listed).filter(|it| !it.as_os_str().is_empty()) {
            arguments.extend(["-L".into(), directory.into()]);
        }
        let libraries: Vec<_> = link.libraries.iter().map(|name| library_options(name)).collect();
        arguments.push("-Wl,--start-group".into());
        arguments.extend(libraries.iter().flatten().map(OsString::from));
        arguments.push("-Wl,--end-group".into());
        arguments.extend(self.link_options.iter().map(OsString::from));
        // Backtraces need the symbols.
        arguments.extend((!link.debug).then(|| "-Wl,--strip-debug".into()));
        let output = self.run(|it| _ = it.args(arguments).arg("-o").arg(&executable));
        let output = output.map_err(Unlinked::Other)?;
        if output.status.success() {
            return fs::read(executable).map_err(failed);
        }
        self.check().map_err(Unlinked::Other)?;
        let said = String::from_utf8_lossy(&output.stderr);
        let is_missing = |options: &Vec<String>| {
            options.last().is_some_and(|last| {
                [":", "\n"].iter().any(|end| said.contains(&format!("cannot find {last}{end}")))
            })
        };
        let undefined = said.lines().filter_map(|line| line.split_once("undefined reference to `"));
        let undefined: BTreeSet<_> =
            undefined.filter_map(|(_, it)| Some(it.strip_suffix('\'')?.into())).collect();
        Err(match libraries.iter().position(is_missing) {
            Some(index) => Unlinked::NoLibrary(index),
            None if !undefined.is_empty() => Unlinked::Undefined(undefined),
            None => Unlinked::Other(format!(
                "the linker for {} failed: {}",
                self.target,
                said.trim_end()
            )),
        })
    }
}

/// What stands for one `link` on the linker's command line. The last option names the library.
fn library_options(name: &str) -> Vec<String> {
    let is_file = [".a", ".so", ".dll", ".lib"].iter().any(|end| name.ends_with(end))
        || name.contains(".so.");
    match name.rsplit_once('/') {
        // Every program has these, though not every system has them as libraries.
        None if matches!(name, "c" | "m") => Vec::new(),
        None if is_file => vec![format!("-l:{name}")],
        None => vec![format!("-l{name}")],
        // Given a path, the linker would write it into the executable.
        Some((folder, file)) => vec![format!("-L{folder}/"), format!("-l:{file}")],
    }
}
