//! Building for the other targets beside building for this one, and Windows code under wine beside Linux code.

use std::fs;
use std::process::Command;

use flan_tests::binaries::repository;
use flan_tests::cross::{self, Cross};
use flan_tests::{Run, Sandbox};

use super::run_time::PROGRAMS;
use crate::generate::large;
use crate::measure::{self, geometric_mean};
use crate::report::Bound::AtMost;
use crate::report::{ratio, row, target, time};

const ROUNDS: usize = 3;

pub fn run() {
    let sandbox = Sandbox::new();
    row("flan build --release", ["x86_64-linux", "aarch64-linux", "x86_64-windows"]);
    let [_, large] = [1_000, 100_000].map(|lines| time_builds(&sandbox, lines));
    println!("\nUnder wine, less the start of a program that does nothing:");
    row("", ["Linux", "Windows", "ratio"]);
    sandbox.write("empty.flan", "(defn main [] ())");
    let start = time_runs(&sandbox, "empty.flan", "");
    let ratios = PROGRAMS.iter().map(|program| {
        let source =
            repository().join("benches/programs").join(program.name).with_extension("flan");
        let times = time_runs(&sandbox, &source.to_string_lossy(), program.size);
        let [linux, windows] = [0, 1].map(|system| times[system] - start[system]);
        row(program.name, [time(linux), time(windows), ratio(windows / linux)]);
        windows / linux
    });
    let mean = geometric_mean(&ratios.collect::<Vec<_>>());
    println!();
    target("a build for AArch64 over one for this machine", large[1] / large[0], "x", AtMost(1.2));
    target("a build for Windows over one for this machine", large[2] / large[0], "x", AtMost(1.2));
    target("Windows code over Linux code", mean, "x", AtMost(1.1));
}

/// With no code in the cache, but with each target's runtime at hand, as in the release archive.
fn time_builds(sandbox: &Sandbox, lines: usize) -> [f64; 3] {
    sandbox.write("large.flan", &large::program(lines).flan);
    let times = ["x86_64-linux", "aarch64-linux", "x86_64-windows"].map(|name| {
        measure::median_of(ROUNDS, || {
            fs::remove_dir_all(cross::cache().join("flan/objcache/llvm release")).ok();
            let mut flan = sandbox.flan();
            flan.args(["build", "--release", "large.flan", "--target", name]);
            measure::command(cross::with_runtimes(&mut flan))
        })
    });
    row(&format!("{lines} lines"), times.map(time));
    times
}

fn time_runs(sandbox: &Sandbox, source: &str, argument: &str) -> [f64; 2] {
    sandbox.flan().args(["build", "--release", source, "-o", "linux"]).run().success();
    Cross::Windows
        .flan(sandbox)
        .args(["build", "--release", source, "-o", "windows.exe"])
        .run()
        .success();
    let mut commands =
        [Command::new(sandbox.path().join("linux")), Cross::Windows.runner(sandbox, "windows.exe")];
    let [linux, windows] = commands.each_mut().map(|it| it.arg(argument).run().success());
    assert_eq!(linux, windows, "{source} differs on Windows");
    measure::side_by_side(ROUNDS, commands)
}
