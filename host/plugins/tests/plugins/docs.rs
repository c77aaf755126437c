//! The examples in the two pages about backends.

use std::fs;

use flan_plugin_api::conformance::Suite;
use flan_plugin_api::ir::{self, Opcode};

use crate::conformance::Wrapped;
use crate::{alone, assert_mentions, backend, load_fixture};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn read(path: &str) -> String {
    fs::read_to_string(format!("{ROOT}/{path}")).unwrap()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = read(page);
    let fenced = text.split("```").skip(1).step_by(2);
    let blocks: Vec<_> = fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(String::from)
        .collect();
    assert!(!blocks.is_empty(), "{page} has no {language}");
    blocks
}

#[test]
fn the_reference_s_examples_run() {
    let _turn = alone();
    let examples = blocks("docs/ir.md", "ir");
    let suite =
        examples.iter().fold(Suite::empty(), |suite, text| suite.with_case("example", text));
    let report = suite.run(&Wrapped::sound(backend("x86")));
    assert!(report.passed() && report.checks >= examples.len(), "{report}");
}

#[test]
fn the_reference_has_every_opcode_and_condition() {
    let text = read("docs/ir.md");
    let conditions = ir::Condition::ALL.iter().map(ToString::to_string);
    for name in Opcode::ALL.iter().map(ToString::to_string).chain(conditions) {
        let mentioned = ["`", " "].iter().any(|end| text.contains(&format!("`{name}{end}")));
        assert!(mentioned, "docs/ir.md lacks `{name}`");
    }
}

/// Each Rust block names a file that is compiled and tested, and is an excerpt from it.
#[test]
fn the_guide_quotes_real_code() {
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for block in blocks("docs/writing-a-backend.md", "rust") {
        let (path, excerpt) = block.strip_prefix("// ").unwrap().split_once('\n').unwrap();
        assert!(squeezed(&read(path)).contains(&squeezed(excerpt)), "{path} lacks:\n{excerpt}");
    }
}

#[test]
fn the_guide_s_starter_does_what_the_guide_says() {
    let _turn = alone();
    let starter = Wrapped::sound(load_fixture("starter"));
    let case = &blocks("docs/writing-a-backend.md", "ir")[0];
    let report = Suite::empty().with_case("mine", case).run(&starter);
    assert!(report.passed() && report.checks == 1, "{report}");
    let shown = &blocks("docs/writing-a-backend.md", "text")[0];
    assert_mentions(Suite::standard().only("first").run(&starter), &[shown]);
}
