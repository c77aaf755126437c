//! How fast the programs in `programs/` run. Bounds checks are on.

use std::path::Path;
use std::process::Command;

use flan_tests::binaries::{repository, tool};
use flan_tests::{Backend, Run, Sandbox};

use crate::measure::{geometric_mean, side_by_side};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{ratio, row, target, time};

/// Each program with its size: a few tenths of a second of optimised C.
const PROGRAMS: [(&str, &str); 17] = [
    ("n-body", "5000000"),
    ("fannkuch-redux", "10"),
    ("spectral-norm", "2500"),
    ("mandelbrot", "2000"),
    ("binary-trees", "16"),
    ("ray-tracer", "1400"),
    ("bytecode", "120000"),
    ("hash-table", "6000000"),
    ("chacha", "3000000"),
    ("path-finding", "1000"),
    ("compression", "12000000"),
    ("particles", "8000"),
    ("sorting", "1500000"),
    ("life", "10000"),
    ("queens", "12"),
    ("heat", "5000"),
    ("matrix", "300"),
];

const COLUMNS: [&str; 7] =
    ["clang -O2", "gcc -O0", "tcc", "x86", "--release", "dev build", "cranelift"];

pub fn run() {
    println!("The first column is a time, and the others are multiples of it.");
    println!("The dev build's time includes compiling it. Cranelift's optimiser is on.\n");
    row("", COLUMNS);
    let mut ratios: [Vec<f64>; 7] = Default::default();
    for (name, size) in PROGRAMS {
        let times = time_program(name, size);
        row(
            name,
            [time(times[0])].into_iter().chain(times[1..].iter().map(|own| ratio(own / times[0]))),
        );
        for (column, own) in ratios.iter_mut().zip(times) {
            column.push(own / times[0]);
        }
    }
    let means = ratios.each_ref().map(|column| geometric_mean(column));
    row("geometric mean", means.map(ratio));
    println!();

    let [_, gcc, tcc, x86, release, dev, cranelift] = means;
    let [_, _, _, each_x86, ..] = &ratios;
    target("x86 code's speed over tcc's", tcc / x86, "x", AtLeast(2.0));
    target("x86 code's time over clang -O2's", x86, "x", AtMost(1.5));
    target(
        "the same, worst program",
        each_x86.iter().copied().fold(0.0, f64::max),
        "x",
        AtMost(2.2),
    );
    target("x86 code's time over Cranelift's", x86 / cranelift, "x", AtMost(1.15));
    target("--release code's time over clang -O2's", release, "x", AtMost(1.1));
    target("a dev build's time over gcc -O0's", dev / gcc, "x", AtMost(0.8));
}

/// The times of [`COLUMNS`], once all have been seen to print the same.
fn time_program(name: &str, size: &str) -> [f64; 7] {
    let sandbox = Sandbox::new();
    let source = repository().join("benches/programs").join(name);
    let (twin, program) = (source.with_extension("c"), source.with_extension("flan"));
    let c = |compiler: &str, level: &str| {
        let output = sandbox.path().join(compiler);
        executable(tool(compiler, compiler).arg(level).arg(&twin).arg("-lm"), &output)
    };
    let flan = |backend: Backend, options: &[&str]| {
        let output = sandbox.path().join(backend.to_string());
        executable(sandbox.flan_on(backend).arg("build").args(options).arg(&program), &output)
    };
    let mut dev = sandbox.flan_on(Backend::X86);
    dev.args(["run", "--dev-build"]).arg(&program).arg("--");

    let mut commands = [
        c("clang", "-O2"),
        c("gcc", "-O0"),
        c("tcc", "-O0"),
        flan(Backend::X86, &[]),
        flan(Backend::LlvmRelease, &[]),
        dev,
        flan(Backend::Cranelift, &["--release"]),
    ];
    let outputs = commands.each_mut().map(|command| command.arg(size).run().success());
    for (column, output) in COLUMNS.iter().zip(&outputs) {
        assert_eq!(output, &outputs[0], "{name}: {column} disagrees with {}", COLUMNS[0]);
    }
    side_by_side(3, commands)
}

fn executable(compiler: &mut Command, output: &Path) -> Command {
    compiler.arg("-o").arg(output).run().success();
    Command::new(output)
}
