//! `std:thread` beside Rust's standard library and rayon, on the workloads of `programs/threads.flan`.

use std::path::Path;
use std::process::Command;

use flan_tests::binaries::repository;
use flan_tests::{Backend, Run, Sandbox};

use crate::measure::side_by_side;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{ratio, row, target, time};

/// Each has a size, and the most that it may take over Rust's time.
const WORKLOADS: [(&str, &str, f64); 4] = [
    ("parallel-for", "2000000", 1.1),
    ("channel", "5000000", 1.2),
    ("mutex", "20000000", 1.2),
    ("mutex-contended", "5000000", 1.2),
];

fn command(program: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

pub fn run() {
    let (sandbox, source) = (Sandbox::new(), repository().join("benches/programs/threads.flan"));
    let builds = [(Backend::LlvmRelease, "release"), (Backend::X86, "x86")];
    let [release, x86] = builds.map(|(backend, name)| {
        sandbox.flan_on(backend).arg("build").arg(&source).args(["-o", name]).run().success();
        sandbox.path().join(name)
    });
    // Building `flan` may have replaced this program's file.
    let twin = Path::new("/proc/self/exe");

    row("", ["Rust", "--release", "x86"]);
    let ratios = WORKLOADS.map(|(name, size, _)| {
        let mut commands = [
            command(twin, &["--threads-twin", name, size]),
            command(&release, &[name, size]),
            command(&x86, &[name, size]),
        ];
        let outputs = commands.each_mut().map(|command| command.run().success());
        assert!(outputs.iter().all(|output| *output == outputs[0]), "{name}: the twins disagree");
        let [rust, release, x86] = side_by_side(5, commands);
        row(name, [time(rust), ratio(release / rust), ratio(x86 / rust)]);
        release / rust
    });
    println!();
    for ((name, _, most), ratio) in WORKLOADS.into_iter().zip(ratios) {
        target(&format!("{name} over Rust's time, with --release"), ratio, "x", AtMost(most));
    }

    let times = |names: [&str; 2], size| {
        side_by_side(5, names.map(|name| command(&release, &[name, size])))
    };
    let [serial, parallel] = times(["compute", "parallel-for"], "2000000");
    target("a compute loop's gain from parallel-for", serial / parallel, "x", AtLeast(1.8));
    let [one, two] = times(["allocate", "allocate-twice"], "50000000");
    target("allocating on two threads, over one's time", two / one, "x", AtMost(1.2));
    let [one, two] = times(["arenas", "arenas-twice"], "5000000");
    target("an arena for each job on two threads, over one's time", two / one, "x", AtMost(1.2));
}
