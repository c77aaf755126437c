//! The commands that an editor runs, on a large program.

use flan_tests::Sandbox;
use flan_tests::lsp::LanguageServer;
use serde_json::Value;

use crate::generate::large;
use crate::measure::{self, median_of, seconds};
use crate::report::Bound::AtMost;
use crate::report::{row, target, time};

const LSP_ERROR: u8 = 1;

pub fn run() {
    row("", ["check", "expand", "fmt", "lsp: open", "lsp: edit"]);
    let edit = measure_size(100_000);
    measure_size(1_000_000);
    println!();
    target("diagnostics after an edit of 100,000 lines", edit * 1e3, "ms", AtMost(20.0));
}

/// Prints a row, and returns the time from an edit to its diagnostics.
fn measure_size(lines: usize) -> f64 {
    let (sandbox, text) = (Sandbox::new(), large::program(lines).flan);
    sandbox.write("main.flan", &text);
    let [check, expand, format] = ["check", "expand", "fmt"].map(|name| {
        let mut command = sandbox.flan();
        command.args([name, "main.flan"]);
        median_of(3, || measure::command(&mut command))
    });

    let mut server = LanguageServer::start(&sandbox);
    // The program has warnings, as generated code will.
    let errors = |found: Vec<Value>| found.iter().filter(|it| it["severity"] == LSP_ERROR).count();
    let open = seconds(|| assert_eq!(errors(server.open("main.flan", &text)), 0));
    // A wrong line goes into a body near the top and out again, so everything below it moves.
    let line =
        text.lines().position(|line| line.starts_with("    (+= total")).expect("bodies add up");
    let mut is_broken = false;
    let edit = median_of(41, || {
        is_broken = !is_broken;
        let (end, new) = if is_broken { (line, "    (+= total nope)\n") } else { (line + 1, "") };
        seconds(|| {
            assert_eq!(
                errors(server.edit("main.flan", (line, 0), (end, 0), new)),
                usize::from(is_broken)
            )
        })
    });
    row(&format!("{lines} lines"), [check, expand, format, open, edit].map(time));
    edit
}
