//! C libraries behave alike in an executable, under `flan run`, and in live code.

mod archives;
mod binding;
mod diagnostics;
mod executables;
mod exports;
mod unwinding;

use flan_tests::live::{Client, Daemon, Setup};
use flan_tests::{Backend, Run, Sandbox};

/// Runs gcc with these words, after writing `source` to the file that the first one names.
fn gcc(sandbox: &Sandbox, source: &str, words: &str) {
    let file = words.split(' ').next().unwrap();
    sandbox.write(file, source);
    let compiler = if file.ends_with(".cc") { "g++" } else { "gcc" };
    sandbox.tool(compiler, compiler).args(["-O1", "-w"]).args(words.split(' ')).run().success();
}

fn ar(sandbox: &Sandbox, words: &str) {
    sandbox.tool("ar", "binutils").args(words.split(' ')).run().success();
}

/// Checks what `main.flan` prints when it is run and when it is built, as `built`.
#[track_caller]
fn check_output(sandbox: &Sandbox, expected: &str) {
    for backend in Backend::selected() {
        let flan = |words: &[&str]| sandbox.flan_on(backend).args(words).run().success();
        assert_eq!(flan(&["run", "main.flan"]), expected, "run on {backend}");
        flan(&["build", "main.flan", "-o", "built"]);
        let output = sandbox.command(sandbox.path().join("built")).run().success();
        assert_eq!(output, expected, "built on {backend}");
    }
    let report = sandbox.tool("eu-elflint", "elfutils").args(["--gnu-ld", "built"]).run();
    assert_eq!(report.stdout, "No errors\n");
}

/// Runs `main.flan` live in each way that loads code differently.
fn live(sandbox: &Sandbox, scenario: impl Fn(&Daemon, &mut Client)) {
    for (backend, two_process, debug) in [
        (Backend::X86, false, false),
        (Backend::X86, true, true),
        (Backend::Llvm, false, true),
        (Backend::Llvm, true, false),
    ] {
        let mut command = Setup { backend, two_process }.command(sandbox);
        let daemon = Daemon::start(command.args(debug.then_some("--debug")).arg("main.flan"));
        scenario(&daemon, &mut daemon.connect());
    }
}
