//! How fast the programs in `programs/` run. Bounds checks are on.

use std::path::Path;
use std::process::Command;

use flan_tests::binaries::{repository, tool};
use flan_tests::{Backend, Run, Sandbox};

use crate::measure::{self, geometric_mean, median, seconds};
use crate::peers;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{ratio, row, target, time};

const TREE_DEPTH: &str = "16";

/// Each program with its size: a few tenths of a second of optimised C.
const PROGRAMS: [(&str, &str); 17] = [
    ("n-body", "5000000"),
    ("fannkuch-redux", "10"),
    ("spectral-norm", "2500"),
    ("mandelbrot", "2000"),
    ("binary-trees-malloc", TREE_DEPTH),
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
/// How often each is run. Unoptimised C would take most of the time, and varies least.
const RUNS: [usize; 7] = [3, 1, 1, 3, 3, 3, 3];

pub fn run() {
    println!("The first column is a time, and the others are multiples of it.");
    println!("The dev build's time includes compiling it. Cranelift's optimiser is on.\n");
    row("", COLUMNS);
    let mut ratios: [Vec<f64>; 7] = Default::default();
    for (name, size) in PROGRAMS {
        let times = time_program(name, size);
        print_times(name, times);
        for (column, own) in ratios.iter_mut().zip(times) {
            column.push(own / times[0]);
        }
    }
    let means = ratios.each_ref().map(|column| geometric_mean(column));
    row("geometric mean", means.map(ratio));
    println!("\nWith Flan's allocator in place of malloc, and not in the mean:");
    print_times("binary-trees", time_program("binary-trees", TREE_DEPTH));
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

fn print_times(name: &str, [clang, others @ ..]: [f64; 7]) {
    row(name, [time(clang)].into_iter().chain(others.map(|own| ratio(own / clang))));
}

/// The times of [`COLUMNS`], once all have been seen to print the same.
fn time_program(name: &str, size: &str) -> [f64; 7] {
    let sandbox = Sandbox::new();
    let programs = repository().join("benches/programs");
    let program = programs.join(name).with_extension("flan");
    let twin = programs.join(name.trim_end_matches("-malloc")).with_extension("c");
    let c = |mut compiler: Command, level: &str| {
        let output = sandbox.path().join(compiler.get_program());
        executable(compiler.arg(level).arg(&twin).arg("-lm"), &output)
    };
    let flan = |backend: Backend, options: &[&str]| {
        let output = sandbox.path().join(backend.to_string());
        executable(sandbox.flan_on(backend).arg("build").args(options).arg(&program), &output)
    };
    let mut dev = sandbox.flan_on(Backend::X86);
    dev.args(["run", "--dev-build"]).arg(&program).arg("--");

    let mut commands = [
        c(peers::clang(), "-O2"),
        c(tool("gcc", "gcc"), "-O0"),
        c(tool("tcc", "tcc"), "-O0"),
        flan(Backend::X86, &[]),
        flan(Backend::LlvmRelease, &[]),
        dev,
        flan(Backend::Cranelift, &["--release"]),
    ];
    let (mut outputs, mut times) = (Vec::new(), <[Vec<f64>; 7]>::default());
    for (command, times) in commands.iter_mut().zip(&mut times) {
        times.push(seconds(|| outputs.push(command.arg(size).output().expect("it was built"))));
    }
    for (column, output) in COLUMNS.iter().zip(&outputs) {
        assert!(output.status.success(), "{name}: {column} failed: {output:?}");
        assert_eq!(output.stdout, outputs[0].stdout, "{name}: {column} disagrees with clang");
    }
    // They take turns, so a busy spell costs them all alike.
    while let Some(next) = (0..COLUMNS.len())
        .filter(|&column| times[column].len() < RUNS[column])
        .min_by_key(|&column| times[column].len())
    {
        times[next].push(measure::command(&mut commands[next]));
    }
    times.map(|times| median(&times))
}

fn executable(compiler: &mut Command, output: &Path) -> Command {
    compiler.arg("-o").arg(output).run().success();
    Command::new(output)
}
