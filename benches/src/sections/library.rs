//! The prelude beside Rust's standard library, on the workloads of `programs/library.flan`.

use std::process::Command;

use flan_tests::binaries::{repository, tool};
use flan_tests::{Backend, Run, Sandbox};

use crate::measure::side_by_side;
use crate::report::Bound::AtMost;
use crate::report::{ratio, row, target, time};

const WORKLOADS: [(&str, &str); 13] = [
    ("map-integers", "1000000"),
    ("map-structs", "4000000"),
    ("map-strings", "4000000"),
    ("vec-push", "100000000"),
    ("sort-integers", "4000000"),
    ("sort-strings", "500000"),
    ("sort-by-integers", "4000000"),
    ("sort-by-records", "2000000"),
    ("sort-by-few-keys", "2000000"),
    ("sort-by-sorted", "1000000"),
    ("print-integers", "3000000"),
    ("print-padded", "2000000"),
    ("print-floats", "1000000"),
];

/// Its time is mostly allocation, which on Rust's side is `malloc`.
const ALLOCATOR_WORKLOAD: (&str, &str) = ("vec-small", "3000000");

pub fn run() {
    let sandbox = Sandbox::new();
    let source = repository().join("benches/programs/library");
    let programs = ["rust", "release", "x86"].map(|name| sandbox.path().join(name));
    let mut rustc = tool("rustc", "rustc");
    rustc
        .args(["--edition=2024", "-Copt-level=3", "-Ctarget-cpu=x86-64-v2"])
        .arg(source.with_extension("rs"));
    let flan = |backend| {
        let mut command = sandbox.flan_on(backend);
        command.arg("build").arg(source.with_extension("flan"));
        command
    };
    let compilers = [rustc, flan(Backend::LlvmRelease), flan(Backend::X86)];
    for (mut compiler, program) in compilers.into_iter().zip(&programs) {
        compiler.arg("-o").arg(program).run().success();
    }

    row("", ["Rust", "--release", "x86"]);
    let compare = |(name, size): (&str, &str)| {
        let mut commands = programs.each_ref().map(Command::new);
        let outputs = commands.each_mut().map(|command| command.args([name, size]).run().success());
        assert!(outputs.iter().all(|output| *output == outputs[0]), "{name}: the twins disagree");
        let [rust, release, x86] = side_by_side(5, commands);
        row(name, [time(rust), ratio(release / rust), ratio(x86 / rust)]);
        release / rust
    };
    let worst = WORKLOADS.into_iter().map(compare).fold(0.0, f64::max);
    println!("\nFlan's allocator beside malloc:");
    compare(ALLOCATOR_WORKLOAD);
    println!();
    target(
        "the prelude's time over Rust's with --release, worst workload",
        worst,
        "x",
        AtMost(1.3),
    );
}
