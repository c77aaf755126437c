//! The prelude beside Rust's standard library, on the workloads of `programs/library.flan`.

use flan_tests::binaries::{repository, tool};
use flan_tests::{Run, Sandbox};

use crate::measure::twins;
use crate::programs::{command, release_and_x86};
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
    let (source, rust) =
        (repository().join("benches/programs/library.rs"), sandbox.path().join("rust"));
    let mut rustc = tool("rustc", "rustc");
    rustc.args(["--edition=2024", "-Copt-level=3", "-Ctarget-cpu=x86-64-v2"]);
    rustc.arg(source).arg("-o").arg(&rust).run().success();
    let [release, x86] = release_and_x86(&sandbox, "library");
    let programs = [rust, release, x86];

    row("", ["Rust", "--release", "x86"]);
    let compare = |(name, size): (&str, &str)| {
        let commands = programs.each_ref().map(|program| command(program, &[name, size]));
        let [rust, release, x86] = twins(name, commands);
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
