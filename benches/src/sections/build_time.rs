//! How long a large program takes to build, link included, and in how much memory.

use std::process::Command;

use flan_tests::binaries::tool;
use flan_tests::{Backend, Run, Sandbox};

use crate::generate::{copies, large};
use crate::measure::{self, peak_megabytes, side_by_side};
use crate::peers;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{row, target, time};

/// A generated program and its twin, on disk.
struct Sources(Sandbox);

impl Sources {
    fn new(lines: usize) -> Self {
        let sandbox = Sandbox::new();
        let program = large::program(lines);
        println!(
            "{} lines of Flan, {} of C",
            program.flan.lines().count(),
            program.c.lines().count()
        );
        sandbox.write("large.flan", program.flan);
        sandbox.write("large.c", program.c);
        Self(sandbox)
    }

    fn flan(&self, backend: Backend, arguments: &[&str]) -> Command {
        let mut command = self.0.flan_on(backend);
        command.args(arguments).arg("large.flan");
        command
    }

    fn build(&self, backend: Backend) -> Command {
        self.flan(backend, &["build", "-o", "from-flan"])
    }

    fn build_twin(&self, compiler: &str) -> Command {
        let mut command =
            if compiler == "clang" { peers::clang() } else { tool(compiler, compiler) };
        command
            .current_dir(self.0.path())
            .args(["-O0", "-w", "-fwrapv", "large.c", "-lm", "-o", "from-c"]);
        command
    }

    /// Prints and returns the times of x86 and tcc, and the memory of x86.
    fn race_tcc(&self, rounds: usize) -> (f64, f64, f64) {
        let [x86, tcc] = side_by_side(rounds, [self.build(Backend::X86), self.build_twin("tcc")]);
        let [flan, c] =
            ["from-flan", "from-c"].map(|name| Command::new(self.0.path().join(name)).run());
        assert_eq!(flan.success(), c.success(), "the program disagrees with its twin");
        let memory = peak_megabytes(&self.build(Backend::X86));
        row("flan build --x86", [time(x86), format!("{memory:.0} MB")]);
        row("tcc", [time(tcc), format!("{:.0} MB", peak_megabytes(&self.build_twin("tcc")))]);
        (x86, tcc, memory)
    }
}

/// It has no twin. The first build also compiles the macros.
fn real_code() {
    let sandbox = Sandbox::new();
    let main = copies::write(sandbox.path(), 100_000).expect("the sandbox can be written");
    let flan = |arguments: &[&str]| {
        let mut command = sandbox.flan();
        command.args(arguments).arg(&main);
        command
    };
    let first = measure::command(&mut flan(&["build"]));
    let [build, check, dev] =
        side_by_side(5, [&["build"][..], &["check"], &["run", "--dev-build"]].map(flan));
    row("100,000 lines of the examples", ["first build", "build", "check", "dev build"]);
    row("x86", [first, build, check, dev].map(time));
}

pub fn run() {
    let sources = Sources::new(100_000);
    let (x86, tcc, memory) = sources.race_tcc(11);
    let clang = measure::command(&mut sources.build_twin("clang"));
    row("clang -O0", [time(clang)]);
    row("gcc -O0", [time(measure::command(&mut sources.build_twin("gcc")))]);
    for backend in [Backend::Cranelift, Backend::Llvm] {
        row(
            &format!("flan build, {backend}"),
            [time(measure::command(&mut sources.build(backend)))],
        );
    }
    println!();
    let (x86_million, _, memory_million) = Sources::new(1_000_000).race_tcc(3);
    println!();
    real_code();
    println!();

    target("build speed over clang -O0's", clang / x86, "x", AtLeast(10.0));
    target("build time over tcc's", x86 / tcc, "x", AtMost(1.0));
    target("memory for 100,000 lines", memory, "MB", AtMost(200.0));
    target("memory for 1,000,000 lines", memory_million, "MB", AtMost(300.0));
    target(
        "time per line at 1,000,000 lines over 100,000",
        x86_million / x86 / 10.0,
        "x",
        AtMost(1.2),
    );
}
