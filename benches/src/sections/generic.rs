//! `std:math` and generic code beside the same by hand, and `std:data` beside serde_json, on the
//! workloads of `programs/generic.flan`.

use std::path::Path;
use std::process::Command;

use flan_tests::binaries::repository;
use flan_tests::{Backend, Run, Sandbox};

use crate::measure::side_by_side;
use crate::report::Bound::AtMost;
use crate::report::{ratio, row, target, time};

/// Each has a twin whose name ends in `-by-hand`, and a number of turns.
const BY_HAND: [(&str, &str); 3] =
    [("vectors", "30000"), ("matrices", "20000"), ("fields", "60000")];
const DATA: [(&str, &str); 2] = [("write", "1000"), ("read", "500")];

fn command(program: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

/// The times of commands that must all print the same.
fn times<const N: usize>(name: &str, mut commands: [Command; N]) -> [f64; N] {
    let outputs = commands.each_mut().map(|command| command.run().success());
    assert!(outputs.iter().all(|output| *output == outputs[0]), "{name}: the twins disagree");
    side_by_side(5, commands)
}

pub fn run() {
    let (sandbox, source) = (Sandbox::new(), repository().join("benches/programs/generic.flan"));
    let builds = [(Backend::LlvmRelease, "release"), (Backend::X86, "x86")];
    let [release, x86] = builds.map(|(backend, name)| {
        sandbox.flan_on(backend).arg("build").arg(&source).args(["-o", name]).run().success();
        sandbox.path().join(name)
    });

    row("by hand, then generic over it", ["--release", "", "x86", ""]);
    let over_hand = BY_HAND.map(|(name, turns)| {
        let by_hand = format!("{name}-by-hand");
        let runs = [(&release, &*by_hand), (&release, name), (&x86, &*by_hand), (&x86, name)];
        let [release_hand, release, x86_hand, x86] =
            times(name, runs.map(|(program, name)| command(program, &[name, turns])));
        let ratios = [release / release_hand, x86 / x86_hand];
        row(name, [time(release_hand), ratio(ratios[0]), time(x86_hand), ratio(ratios[1])]);
        ratios
    });

    println!();
    row("std:data", ["serde_json", "--release", "x86"]);
    let over_serde = DATA.map(|(name, turns)| {
        // Building `flan` may have replaced this program's file.
        let twin = command(Path::new("/proc/self/exe"), &["--data-twin", name, turns]);
        let [serde, release, x86] =
            times(name, [twin, command(&release, &[name, turns]), command(&x86, &[name, turns])]);
        row(name, [time(serde), ratio(release / serde), ratio(x86 / serde)]);
        [release / serde, x86 / serde]
    });

    println!();
    for (index, build) in ["--release", "x86"].into_iter().enumerate() {
        let worst = |all: &[[f64; 2]]| all.iter().map(|ratios| ratios[index]).fold(0.0, f64::max);
        let label = format!("generic code over the same by hand with {build}, worst workload");
        target(&label, worst(&over_hand), "x", AtMost(1.05));
        let label = format!("std:data over serde_json with {build}, worst workload");
        target(&label, worst(&over_serde), "x", AtMost(1.5));
    }
}
