//! Building and running the programs in `programs/` that take a workload's name and size.

use std::path::{Path, PathBuf};
use std::process::Command;

use flan_tests::binaries::repository;
use flan_tests::{Backend, Run, Sandbox};

/// The executables of `programs/NAME.flan`: with `--release`, and from the x86 backend.
pub fn release_and_x86(sandbox: &Sandbox, name: &str) -> [PathBuf; 2] {
    let source = repository().join("benches/programs").join(name).with_extension("flan");
    [(Backend::LlvmRelease, "release"), (Backend::X86, "x86")].map(|(backend, output)| {
        sandbox.flan_on(backend).arg("build").arg(&source).args(["-o", output]).run().success();
        sandbox.path().join(output)
    })
}

pub fn command(program: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

/// This program, in a mode in which it is a workload's Rust twin.
pub fn own_twin(option: &str, workload: &str, size: &str) -> Command {
    // Not `current_exe`: building `flan` may have replaced this program's file.
    command(Path::new("/proc/self/exe"), &[option, workload, size])
}
