//! How long `--release` takes with an empty cache, and after an edit.

use std::fs;
use std::process::Command;

use flan_tests::{Run, Sandbox};

use crate::generate::large;
use crate::measure::{self, median};
use crate::peers;
use crate::report::Bound::AtMost;
use crate::report::{row, target, time};

/// The units whose `compute` is edited, one after another.
const EDITED: [usize; 7] = [3, 150, 300, 450, 600, 750, 900];

pub fn run() {
    let (sandbox, program) = (Sandbox::new(), large::program(100_000));
    let build = |source: &str| {
        sandbox.write("large.flan", source);
        measure::command(sandbox.flan().args(["build", "--release", "large.flan"]))
    };
    let cold = build(&program.flan);
    sandbox.write("large.c", &program.c);
    let twin = ["-O2", "-w", "-fwrapv", "large.c", "-lm", "-o", "from-c"];
    let clang = measure::command(peers::clang().current_dir(sandbox.path()).args(twin));
    let [flan, c] = ["large", "from-c"].map(|name| Command::new(sandbox.path().join(name)).run());
    assert_eq!(flan.success(), c.success(), "the program disagrees with its twin");
    let unchanged = build(&program.flan);

    let mut source = program.flan;
    let edits = EDITED.map(|unit| {
        let header = format!("(defn compute{unit} [a i64 b i64 c i64] i64");
        source = source.replacen(&header, &format!("{header}\n  (+= checksum (* a b))"), 1);
        build(&source)
    });
    let executable = || fs::read(sandbox.path().join("large")).expect("it was built");
    let from_cache = executable();
    sandbox.flan().args(["cache", "clean"]).run().success();
    build(&source);
    assert!(executable() == from_cache, "a cached build differs from a cold one");

    row("100,000 lines", ["cold", "unchanged", "a line added"]);
    row("flan build --release", [cold, unchanged, median(&edits)].map(time));
    row("clang -O2", [time(clang)]);
    println!();
    target("a cold release over clang -O2", cold / clang, "x", AtMost(0.5));
    target("a release after an edit", median(&edits), "s", AtMost((cold / 10.0).max(1.0)));
}
