//! Macro modules and linking, through the command line and the daemon.

mod cache;
mod failures;
mod interposition;
mod linking;

use std::path::{Path, PathBuf};

use flan_tests::{Backend, Run, Sandbox, binaries};

fn run(sandbox: &Sandbox, backend: Backend) -> String {
    sandbox.flan_on(backend).args(["run", "main.flan"]).run().success()
}

fn cached_modules(sandbox: &Sandbox) -> Vec<PathBuf> {
    let files =
        walkdir::WalkDir::new(sandbox.cache_home().join("flan/objcache")).sort_by_file_name();
    let paths = files.into_iter().flatten().map(walkdir::DirEntry::into_path);
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "so")).collect()
}

/// The names in a file's dynamic symbol table, as `nm` lists them with this option.
fn dynamic_symbols(file: &Path, option: &str) -> Vec<String> {
    let mut nm = binaries::tool("nm", "binutils");
    let names = nm.args(["--dynamic", "--just-symbols", option]).arg(file).run().success();
    names.lines().map(String::from).collect()
}
