//! The commands that document, test and look into a program, on a large one and on a tenth of it.

use flan_tests::Sandbox;

use crate::daemon::start;
use crate::generate::large;
use crate::measure::{self, median_of};
use crate::report::{row, time};

/// For each test, and for each struct, constant and two functions in the header.
const LINES_AN_ITEM: usize = 100;
const BLOCKS_A_LINE: usize = 10;

pub fn run() {
    row("", ["doc", "test", "one test", "bindgen", "inspect", "heap", "trace"]);
    [10_000, 100_000].into_iter().for_each(measure_size);
}

fn measure_size(lines: usize) {
    let (sandbox, items) = (Sandbox::new(), 0..lines / LINES_AN_ITEM);
    let test = |n| {
        format!("(deftest unit-{n}-repeats (assert (= (mix{n} 1 2) (mix{n} 1 2))) (unit{n} 3))\n")
    };
    let source = format!(
        "{}\n{}(defvar items (Vec (Ptr Item0)))",
        large::program(lines).flan,
        String::from_iter(items.clone().map(test))
    );
    let declarations = |n| {
        format!(
            "struct s{n} {{ int a; double b; char c[8]; }};
             #define K{n} ({n} << 2)
             int f{n}(struct s{n} *, const char *);
             static inline int g{n}(int x) {{ return x + {n}; }}\n"
        )
    };
    sandbox.write("large.h", String::from_iter(items.map(declarations)));
    let (_daemon, mut client) = start(&sandbox, &source);
    let blocks = lines * BLOCKS_A_LINE;
    client.value(&format!("(dotimes [_ {blocks}] (push items (new (zero Item0))))"));

    let once = |arguments: &[&str]| {
        let time = measure::command(sandbox.flan().args(arguments));
        // So that each `trace` rebuilds its function, and each `bindgen` reads its header.
        measure::command(sandbox.flan().arg("untrace"));
        measure::command(sandbox.flan().args(["cache", "clean"]));
        time
    };
    let commands: [&[&str]; 7] = [
        &["doc", "main.flan"],
        &["test", "main.flan"],
        &["test", "main.flan", "unit-7-"],
        &["bindgen", "./large.h"],
        &["inspect", "items"],
        &["heap"],
        &["trace", "mix3"],
    ];
    row(&format!("{lines} lines"), commands.map(|it| time(median_of(3, || once(it)))));
}
