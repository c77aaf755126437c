//! `flan run`, from the command line to the program's end, where compiling is all the work.

use flan_tests::binaries::tool;
use flan_tests::{Backend, Run, Sandbox};

use crate::generate::shapes;
use crate::measure::{self, median_of};
use crate::report::Bound::AtMost;
use crate::report::{row, target, time};

const HELLO: &str = r#"(defn main [] () (println "Hello, world"))"#;
const HELLO_TWIN: &str = "#include <stdio.h>\nint main(void) { puts(\"Hello, world\"); }\n";

pub fn run() {
    row("", ["empty cache", "full cache"]);
    let hello = cold_and_warm("hello, x86", Backend::X86, HELLO, "Hello, world\n");
    cold_and_warm("hello, llvm", Backend::Llvm, HELLO, "Hello, world\n");

    let sandbox = Sandbox::new();
    let mut tcc = tool("tcc", "tcc");
    tcc.arg("-run").arg(sandbox.write("hello.c", HELLO_TWIN));
    row("hello, tcc -run", [time(median_of(21, || measure::command(&mut tcc)))]);

    let program = shapes::macro_uses(10_000);
    let macros =
        cold_and_warm("200 macros, 10,000 uses", Backend::X86, &program.main, &program.output);
    println!();
    target("flan run of hello, empty cache", hello * 1e3, "ms", AtMost(5.0));
    target("200 macros with 10,000 uses, empty cache", macros * 1e3, "ms", AtMost(100.0));
}

/// Prints the time with an empty cache and with a full one, and returns the first.
fn cold_and_warm(label: &str, backend: Backend, source: &str, output: &str) -> f64 {
    let prepare = || {
        let sandbox = Sandbox::new();
        let mut command = sandbox.flan_on(backend);
        command.arg("run").arg(sandbox.write("main.flan", source));
        (sandbox, command)
    };
    let (_sandbox, mut command) = prepare();
    assert_eq!(command.run().success(), output, "{label}");
    let warm = median_of(21, || measure::command(&mut command));
    let cold = median_of(21, || measure::command(&mut prepare().1));
    row(label, [time(cold), time(warm)]);
    cold
}
