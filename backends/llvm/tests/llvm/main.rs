//! A process can hold only one libLLVM, so a test that chooses one runs again in a child.

mod code;
mod versions;

use std::process::Command;

use flan_backend_llvm::Llvm;
use flan_plugin_api::{Backend, CompileError, Options, ir};

/// Whether this is the child. If it is not, runs the calling test in one, after `prepare`.
fn is_child(prepare: impl FnOnce(&mut Command)) -> bool {
    if std::env::var_os("FLAN_TEST_CHILD").is_some() {
        return true;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env("FLAN_TEST_CHILD", "1");
    prepare(&mut command);
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    false
}

fn compile(text: &str, options: Options) -> Result<Vec<u8>, CompileError> {
    let module = ir::parse(text).unwrap();
    ir::verify(&module).unwrap();
    Llvm.compile(&module, &options)
}
