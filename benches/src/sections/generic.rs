//! `std:math` and generic code beside the same by hand, and `std:data` beside serde_json, on the
//! workloads of `programs/generic.flan`.

use flan_tests::Sandbox;

use crate::measure::twins;
use crate::programs::{command, own_twin, release_and_x86};
use crate::report::Bound::AtMost;
use crate::report::{ratio, row, target, time};

/// Each has a twin whose name ends in `-by-hand`, and a number of turns.
const BY_HAND: [(&str, &str); 3] =
    [("vectors", "30000"), ("matrices", "20000"), ("fields", "60000")];
const DATA: [(&str, &str); 2] = [("write", "1000"), ("read", "500")];

pub fn run() {
    let sandbox = Sandbox::new();
    let [release, x86] = release_and_x86(&sandbox, "generic");

    row("by hand, then generic over it", ["--release", "", "x86", ""]);
    let over_hand = BY_HAND.map(|(name, turns)| {
        let by_hand = format!("{name}-by-hand");
        let runs = [(&release, &*by_hand), (&release, name), (&x86, &*by_hand), (&x86, name)];
        let [release_hand, release, x86_hand, x86] =
            twins(name, runs.map(|(program, name)| command(program, &[name, turns])));
        let ratios = [release / release_hand, x86 / x86_hand];
        row(name, [time(release_hand), ratio(ratios[0]), time(x86_hand), ratio(ratios[1])]);
        ratios
    });

    println!();
    row("std:data", ["serde_json", "--release", "x86"]);
    let over_serde = DATA.map(|(name, turns)| {
        let twin = own_twin("--data-twin", name, turns);
        let [serde, release, x86] =
            twins(name, [twin, command(&release, &[name, turns]), command(&x86, &[name, turns])]);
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
