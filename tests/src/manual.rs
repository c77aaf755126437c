//! The pages under `docs/`, whose examples the tests run as they are written.

use std::fs;

use crate::binaries::{self, repository};
use crate::{Output, Run, Sandbox};

pub fn page(name: &str) -> String {
    fs::read_to_string(repository().join("docs").join(name))
        .unwrap_or_else(|error| panic!("cannot read docs/{name}: {error}"))
}

/// The text of each block that is fenced as `language`.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Runs each command in a page's `console` blocks, and compares what it prints, errors included.
/// Gives how each ended.
pub fn follow_console(sandbox: &Sandbox, page: &str) -> Vec<Output> {
    let sessions = format!("\n{}", blocks(page, "console").concat());
    let steps = Vec::from_iter(sessions.trim_end_matches('\n').split("\n$ ").skip(1));
    assert!(!steps.is_empty(), "the page has no commands");
    let follow = |step: &str| {
        let (line, expected) = step.split_at(step.find('\n').unwrap_or(step.len()));
        let script = format!("flan() {{ \"$0\" \"$@\"; }}; exec 2>&1; {line}");
        let output = sandbox.tool("sh", "dash").args(["-c", &script]).arg(binaries::flan()).run();
        assert_eq!(format!("\n{}", output.stdout), format!("{expected}\n"), "{line}");
        output
    };
    steps.into_iter().map(follow).collect()
}
