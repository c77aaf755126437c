//! How fast the programs in `programs/` run. Bounds checks are on.

use std::path::Path;
use std::process::Command;

use flan_tests::binaries::repository;
use flan_tests::{Backend, Run, Sandbox};

use crate::measure::{self, geometric_mean, median, seconds};
use crate::peers;
use crate::report::Bound::AtMost;
use crate::report::{ratio, row, target, time};

#[derive(Clone, Copy)]
pub(super) struct Program {
    pub name: &'static str,
    /// Its argument, which gives a tenth of a second or more of optimised C.
    pub size: &'static str,
    /// Most of its time is in loops whose turns are independent.
    vectorises: bool,
    /// The compiler is never tuned on it, so it shows what a new program can expect.
    held_out: bool,
}

impl Program {
    const fn new(name: &'static str, size: &'static str) -> Self {
        Self { name, size, vectorises: false, held_out: false }
    }

    const fn vectorises(self) -> Self {
        Self { vectorises: true, ..self }
    }

    const fn held_out(self) -> Self {
        Self { held_out: true, ..self }
    }
}

const TREE_DEPTH: &str = "16";

pub(super) const PROGRAMS: &[Program] = &[
    Program::new("n-body", "5000000"),
    Program::new("fannkuch-redux", "10"),
    Program::new("spectral-norm", "2500"),
    Program::new("mandelbrot", "2000"),
    Program::new("binary-trees-malloc", TREE_DEPTH),
    Program::new("ray-tracer", "1400"),
    Program::new("bytecode", "120000"),
    Program::new("hash-table", "6000000"),
    Program::new("chacha", "3000000"),
    Program::new("path-finding", "1000"),
    Program::new("compression", "12000000"),
    Program::new("particles", "8000"),
    Program::new("sorting", "1500000"),
    Program::new("life", "10000"),
    Program::new("queens", "12"),
    Program::new("heat", "5000").vectorises(),
    Program::new("matrix", "300").vectorises(),
    Program::new("mixer", "80000").vectorises(),
    Program::new("compositing", "3000").vectorises(),
    Program::new("skinning", "4000"),
    Program::new("boids", "600"),
    Program::new("rasteriser", "80000"),
    Program::new("edit-distance", "30"),
    Program::new("terrain", "4000").vectorises(),
    Program::new("smoke", "1000").vectorises(),
    Program::new("entities", "70000").vectorises(),
    Program::new("video", "3500").vectorises(),
    Program::new("connect-four", "12"),
    Program::new("cloth", "2500"),
    Program::new("scanner", "2000"),
    Program::new("spectrum", "20000"),
    Program::new("culling", "12000"),
    Program::new("network", "150000").vectorises(),
    Program::new("broadphase", "1000").held_out(),
    Program::new("tweens", "50000").held_out(),
    Program::new("dither", "600").held_out(),
    Program::new("maze", "800").held_out(),
    Program::new("lighting", "3000").vectorises().held_out(),
];

const COLUMNS: [&str; 7] =
    ["clang -O2", "-O3 native", "build", "run", "dev", "--release", "cranelift"];
const RUNS: usize = 3;

/// A figure for each of [`COLUMNS`].
type Figures = [f64; COLUMNS.len()];

pub fn run() {
    println!("The first column is a time, and the others are multiples of it.");
    println!("The times of `run` and `dev` include compiling. Cranelift's optimiser is on.\n");
    row("", COLUMNS);
    let ratios: Vec<(Program, Figures)> =
        PROGRAMS.iter().map(|&program| (program, compare(program))).collect();
    let mean = |label: &str, chosen: fn(&Program) -> bool| {
        let means: Figures = std::array::from_fn(|column| {
            let chosen = ratios.iter().filter(|(program, _)| chosen(program));
            geometric_mean(&chosen.map(|(_, own)| own[column]).collect::<Vec<_>>())
        });
        row(label, means.map(ratio));
        means
    };
    let [_, _, build, _, dev, release, cranelift] = mean("geometric mean", |_| true);
    mean("of those held out", |program| program.held_out);
    let [_, _, _, vector_run, ..] = mean("of those that vectorise", |program| program.vectorises);
    let [_, _, worst_build, _, worst_dev, worst_release, _]: Figures =
        std::array::from_fn(|column| ratios.iter().map(|(_, own)| own[column]).fold(0.0, f64::max));
    println!("\nWith Flan's allocator in place of malloc, and not in the mean:");
    compare(Program::new("binary-trees", TREE_DEPTH));
    println!();

    for (label, value, limit) in [
        ("a dev build's time over clang -O2's", dev, 1.15),
        ("a dev build's, worst program", worst_dev, 1.8),
        ("x86 code's time over clang -O2's", build, 1.05),
        ("x86 code's, worst program", worst_build, 1.8),
        ("x86 code's time over Cranelift's", build / cranelift, 1.15),
        ("--release code's time over clang -O2's", release, 1.0),
        ("--release code's, worst program", worst_release, 1.3),
        ("`flan run` over clang -O2, on programs that vectorise", vector_run, 0.7),
    ] {
        target(label, value, "x", AtMost(limit));
    }
}

/// Prints a program's row, and gives its times as multiples of the first.
fn compare(program: Program) -> Figures {
    let times = time_program(program);
    let ratios = times.map(|own| own / times[0]);
    row(program.name, [time(times[0])].into_iter().chain(ratios[1..].iter().copied().map(ratio)));
    ratios
}

/// The times of [`COLUMNS`], once all have been seen to print the same.
fn time_program(Program { name, size, .. }: Program) -> Figures {
    let sandbox = Sandbox::new();
    let programs = repository().join("benches/programs");
    let program = programs.join(name).with_extension("flan");
    let twin = programs.join(name.trim_end_matches("-malloc")).with_extension("c");
    let clang = |options: &[&str]| {
        let output = sandbox.path().join(format!("clang{}", options[0]));
        executable(peers::clang().args(options).arg(&twin).arg("-lm"), &output)
    };
    let built = |backend: Backend, options: &[&str]| {
        let output = sandbox.path().join(backend.to_string());
        executable(sandbox.flan_on(backend).arg("build").args(options).arg(&program), &output)
    };
    let run = |options: &[&str]| {
        let mut flan = sandbox.flan_on(Backend::X86);
        flan.arg("run").args(options).arg(&program).arg("--");
        flan
    };
    let mut commands = [
        clang(&["-O2"]),
        // Flan never fuses a multiplication with an addition, since that changes the result.
        clang(&["-O3", "-march=native", "-ffp-contract=off"]),
        built(Backend::X86, &[]),
        run(&[]),
        run(&["--dev-build"]),
        built(Backend::LlvmRelease, &[]),
        built(Backend::Cranelift, &["--release"]),
    ];
    let mut outputs = Vec::new();
    let mut times = commands.each_mut().map(|command| {
        vec![seconds(|| outputs.push(command.arg(size).output().expect("it was built")))]
    });
    for (column, output) in COLUMNS.iter().zip(&outputs) {
        assert!(output.status.success(), "{name}: {column} failed: {output:?}");
        assert_eq!(output.stdout, outputs[0].stdout, "{name}: {column} disagrees with clang");
    }
    // They take turns, so a busy spell costs them all alike.
    for _ in 1..RUNS {
        for (command, times) in commands.iter_mut().zip(&mut times) {
            times.push(measure::command(command));
        }
    }
    times.map(|times| median(&times))
}

fn executable(compiler: &mut Command, output: &Path) -> Command {
    compiler.arg("-o").arg(output).run().success();
    Command::new(output)
}
