//! `--debug` and unwind tables, as the real gdb and `llvm-dwarfdump` see them.
//!
//! A test is a transcript: see [`gdb`].

mod gdb;
mod live;
mod stepping;
mod unwinding;
mod values;

use flan_tests::binaries::{repository, tool};
use flan_tests::manual::{blocks, page};
use flan_tests::{Backend, Run, Sandbox};

const DEBUGGABLE: [Backend; 2] = [Backend::X86, Backend::Llvm];

/// Builds `game.flan` as the executable `game`, and has its DWARF verified.
fn build(backend: Backend, program: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("game.flan", program);
    sandbox.flan_on(backend).args(["build", "--debug", "game.flan", "-o", "game"]).run().success();
    verify(&sandbox, "game");
    sandbox
}

fn dwarfdump(sandbox: &Sandbox, option: &str, file: &str) -> String {
    tool("llvm-dwarfdump", "llvm").arg(option).arg(sandbox.path().join(file)).run().success()
}

fn verify(sandbox: &Sandbox, file: &str) {
    let report = dwarfdump(sandbox, "--verify", file);
    assert!(report.contains("No errors.") && !report.contains("warning"), "{report}");
    assert!(dwarfdump(sandbox, "--debug-info", file).contains("DW_TAG_subprogram"));
}

/// Follows a transcript on each backend's executable.
fn check(program: &str, transcript: &str) {
    for backend in DEBUGGABLE {
        gdb::follow(&build(backend, program), ["game"], transcript);
    }
}

#[test]
fn the_manual_s_session_runs() {
    let page = page("debugging.md");
    check(blocks(&page, "lisp")[0], blocks(&page, "gdb")[0]);
}

#[test]
fn an_unhandled_error_stops_in_its_frame() {
    let program = r#"(defn pick [index i64] i64
        (defer (println "left"))
        (at [1 2] index))
        (defn main [] () (handler-case (pick 5) (_ [] 0)) (pick 7))"#;
    let script = repository().join("editors/gdb/flan.py");
    let transcript = format!(
        "(gdb) source {}
        (gdb) run
        ...
        Program received signal SIGTRAP, Trace/breakpoint trap.
        ...
        3 (at [1 2] index))
        ...
        (gdb) output index
        7
        (gdb) continue
        ...
        (gdb) output $_exitcode
        1",
        script.display()
    );
    check(program, &transcript);
}

#[test]
fn a_backend_without_the_capability_refuses() {
    let sandbox = Sandbox::new();
    sandbox.write("game.flan", "(defn main [] ())");
    for command in ["run", "build", "dev"] {
        let mut flan = sandbox.flan_on(Backend::Cranelift);
        let refusal = flan.args([command, "--debug", "game.flan"]).run().failure(1);
        assert!(refusal.contains("--debug") && refusal.contains("cranelift"), "{refusal}");
    }
}

#[test]
fn other_builds_have_no_dwarf() {
    let sandbox = Sandbox::new();
    sandbox.write("game.flan", "(defn main [] () (println 1))");
    for backend in DEBUGGABLE {
        sandbox.flan_on(backend).args(["build", "game.flan", "-o", "game"]).run().success();
        assert!(!dwarfdump(&sandbox, "--show-section-sizes", "game").contains(".debug_"));
    }
}

#[test]
fn the_examples_verify() {
    let sandbox = Sandbox::new();
    for name in ["examples/json.flan", "examples/lisp.flan"] {
        for backend in [Backend::X86, Backend::Llvm, Backend::LlvmRelease] {
            let mut flan = sandbox.flan_on(backend);
            flan.args(["build", "--debug", "-o", "out"]).arg(repository().join(name));
            flan.run().success();
            verify(&sandbox, "out");
        }
    }
}

/// It takes several modules, each with its own unit, and nests deeper than scopes may.
#[test]
fn a_large_program_is_described_throughout() {
    let mut program = String::from("(defn f0 [n i64] i64 n)\n");
    for index in 1..3000 {
        let callee = index - 1;
        program += &format!("(defn f{index} [n i64] i64 (let [m (+ n 1)] (f{callee} (+ m 1))))\n");
    }
    let locals: String = (0..3000).map(|index| format!("v{index} {index} ")).collect();
    program += &format!("(defn main [] () (let [{locals}]\n(println (f2999 v2))))");
    let transcript = "
        (gdb) break 3002
        ...
        (gdb) break f0
        ...
        (gdb) run
        ...
        (gdb) print v7 + v2999
        $1 = 3006
        (gdb) continue
        Breakpoint 2, f0 (n=6000) at game.flan:1
        ...
        (gdb) frame 2999
        #2999 0x… in f2999 (n=2) at game.flan:3000
        ...";
    check(&program, transcript);
}
