//! Breakpoints that follow redefinitions.

use flan_tests::live::{Daemon, Setup};
use flan_tests::{Run, Sandbox, binaries};

use crate::{DEBUGGABLE, gdb, verify};

/// `step` is on lines 2 to 5, and `more` goes at the end.
fn program(local: &str, value: &str, more: &str) -> String {
    format!(
        "(defvar latest i64)
        (defn step [n i64] ()
          (let [{local} {value}]
            (set latest {local})
            (sleep-ms 2)))
        (defn main [] ()
          (let [seed 5]
            (while true
              (step seed)
              (frame-boundary))))
        {more}"
    )
}

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("game.flan", program("old", "(+ n 1)", ""));
    for (file, local, factor) in [("second", "new", 2), ("third", "big", 3), ("fourth", "top", 4)] {
        let value = format!("(* {factor} bonus)");
        sandbox.write(file, program(local, &value, "(defvar bonus i64 42)"));
    }
    sandbox
}

/// Each change is saved while gdb has the program stopped. The last is loaded under the name of one
/// that has gone.
fn transcript(start: &str) -> String {
    let changes = [("second", "new", 84), ("third", "big", 126), ("fourth", "top", 168)];
    let changes = changes.map(|(file, local, value)| {
        format!(
            "(gdb) shell cp {file} saved && mv saved game.flan
            (gdb) condition 1 latest == {value}
            ...
            (gdb) continue
            ...
            (gdb) info locals
            {local} = {value}
            (gdb) output bonus + n
            47
            (gdb) backtrace 2
            #0 step (n=5) at game.flan:4
            #1 0x… in main#1 () at game.flan:9
            ...
            "
        )
    });
    format!(
        "(gdb) break game.flan:4
        ...
        (gdb) {start}
        ...
        (gdb) info locals
        old = 6
        (gdb) up
        ...
        (gdb) info locals
        seed = 5
        {}",
        changes.concat()
    )
}

fn attach(two_process: bool) {
    for backend in DEBUGGABLE {
        let sandbox = project();
        let mut command = Setup { backend, two_process }.command(&sandbox);
        let daemon = Daemon::start(command.args(["--debug", "game.flan"]));
        let mut client = daemon.connect();
        client.until("latest", "6");
        let pid = client.program_pid();
        gdb::follow(&sandbox, ["-p", &pid.to_string()], &transcript("continue"));
        assert_eq!(client.value("latest"), "168");
    }
}

#[test]
fn attached_to_a_merged_daemon() {
    attach(false);
}

#[test]
fn attached_to_the_child_of_a_daemon() {
    attach(true);
}

#[test]
fn started_by_gdb() {
    let flan = binaries::flan().to_str().unwrap();
    let arguments = ["--args", flan, "dev", "--x86", "--debug", "game.flan"];
    gdb::follow(&project(), arguments, &transcript("run"));
}

#[test]
fn a_redefinition_module_verifies() {
    let sandbox = project();
    sandbox
        .write("changes.flan", "(defvar bonus i64 42) (defn step [n i64] () (set latest bonus))");
    for backend in DEBUGGABLE {
        let arguments = ["reload", "--debug", "game.flan", "changes.flan", "-o", "module.so"];
        sandbox.flan_on(backend).args(arguments).run().success();
        verify(&sandbox, "module.so");
    }
}
