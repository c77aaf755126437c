//! What a call of an export costs C, beside a call of a C library. The programs are in `exports`.

use std::fs;

use flan_tests::binaries::repository;
use flan_tests::live::{Daemon, Setup, eventually};
use flan_tests::{Backend, Run, Sandbox};

use crate::peers;
use crate::report::Bound::AtMost;
use crate::report::{row, target};

/// Nanoseconds for an export that only adds, and for one that indexes a Vec behind a handle.
type Calls = [f64; 2];

/// A library that can call C must also notice when C jumps out of one of its calls.
const CALLS_C: &str = r#"(defextern getpid "getpid" [] i32) (defexport pid "pid" [] i32 (getpid))"#;

fn calls_in(output: &str) -> Option<Calls> {
    let (add, score) =
        output.lines().find_map(|line| line.strip_prefix("calls: "))?.split_once(' ')?;
    Some([add.parse().ok()?, score.parse().ok()?])
}

pub fn run() {
    let (sandbox, folder) = (Sandbox::new(), repository().join("benches/exports"));
    let clang = |file: &str, words: &[&str]| {
        peers::clang()
            .current_dir(sandbox.path())
            .arg("-O2")
            .arg(folder.join(file))
            .args(words)
            .run()
            .success();
    };
    clang("host.c", &["-o", "host"]);
    clang("twin.c", &["-shared", "-fPIC", "-o", "twin.so"]);
    let source = fs::read_to_string(folder.join("library.flan")).expect("it is in the checkout");
    sandbox.write("calls-c.flan", source.clone() + CALLS_C);
    sandbox.write("library.flan", source);

    let opened = |library: &str| {
        let output = sandbox.command(sandbox.path().join("host")).arg(library).run().success();
        calls_in(&output).expect("the host prints its figures")
    };
    let built = |backend, file: &str| {
        sandbox
            .flan_on(backend)
            .args(["build", file, "--emit=shared", "-o", "built.so"])
            .run()
            .success();
        opened("./built.so")
    };
    let live = || {
        let mut command = Setup::DEFAULT.command(&sandbox);
        let daemon = Daemon::start(command.args([
            "library.flan",
            "-o",
            "live.so",
            "--host",
            "./host",
            "--",
            "live.so",
        ]));
        eventually("the host has printed its figures", || calls_in(&daemon.terminal()).is_some());
        calls_in(&daemon.terminal()).expect("it has")
    };

    let twin = opened("./twin.so");
    let rows = [
        ("--release", built(Backend::LlvmRelease, "library.flan"), 2.0),
        ("x86", built(Backend::X86, "library.flan"), 2.0),
        ("--release, calling C", built(Backend::LlvmRelease, "calls-c.flan"), 2.0),
        ("x86, calling C", built(Backend::X86, "calls-c.flan"), 2.0),
        ("live", live(), 10.0),
    ];
    let show = |label, calls: Calls| row(label, calls.map(|each| format!("{each:.1} ns")));
    row("", ["add", "index a Vec"]);
    show("C", twin);
    rows.iter().for_each(|&(label, calls, _)| show(label, calls));
    println!();
    for (label, [add, score], limit) in rows {
        let extra = (add - twin[0]).max(score - twin[1]);
        target(&format!("a call of an export, over C's ({label})"), extra, "ns", AtMost(limit));
    }
}
