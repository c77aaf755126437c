//! The edge with C: its jumps and fibers, and the process, streams and files that it shares.

mod files;
mod guards;
mod jumps;
mod process;
mod streams;

use std::sync::LazyLock;

use flan_tests::live::{Client, Daemon, Setup};
use flan_tests::{Backend, Run, Sandbox};

/// A sandbox with `main.flan`, which can use all of `library.cc`.
fn project(source: &str) -> Sandbox {
    static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let sandbox = Sandbox::new();
        sandbox.write("library.cc", include_str!("library.cc"));
        let options = ["-O2", "-shared", "-fPIC", "library.cc", "-o", "libedge.so"];
        sandbox.tool("g++", "g++").args(options).run().success();
        std::fs::read(sandbox.path().join("libedge.so")).expect("it was built")
    });
    let sandbox = Sandbox::new();
    sandbox.write("libedge.so", &*LIBRARY);
    sandbox.write("main.flan", [include_str!("library.flan"), source].concat());
    sandbox
}

/// Runs a scenario in a new daemon of each shape, on x86 and on LLVM.
fn live(source: &str, scenario: impl Fn(&Sandbox, &Daemon, &mut Client)) {
    for setup in Setup::SHIPPED {
        let sandbox = project(source);
        eprintln!("under flan dev, {setup}");
        let (daemon, mut client) = setup.start(&sandbox);
        scenario(&sandbox, &daemon, &mut client);
    }
}

/// The function `check` prints `expected` under `flan run`, in an executable and when evaluated.
fn prints_everywhere(source: &str, expected: &str) {
    let sandbox = project(&format!("{source}\n(defn main [] () (check))"));
    for backend in Backend::selected() {
        let run = sandbox.flan_on(backend).args(["run", "main.flan"]).run();
        eprintln!("built by {backend}");
        assert_eq!(run.success(), expected, "under flan run");
        sandbox.flan_on(backend).args(["build", "main.flan"]).run().success();
        let built = sandbox.command(sandbox.path().join("main")).run();
        assert_eq!(built.success(), expected, "in an executable");
    }
    live(&format!("{source}\n(defn main [] ())"), |_, _, client| {
        assert_eq!(client.eval("(check)").success().out(), expected);
    });
}
