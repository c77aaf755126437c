//! Programs that the language forbids. In `tests/rejected/`, `flan check` must report an error on
//! each line that ends in `;error`, and on no other. The wording is tested elsewhere.

use std::collections::BTreeSet;
use std::path::Path;

use flan_tests::{Run, Sandbox};
use libtest_mimic::{Failed, Trial};

use crate::collect;

pub fn trials() -> Vec<Trial> {
    let files = collect::files("tests/rejected", "flan");
    files.into_iter().map(|path| Trial::test(collect::name(&path), move || check(&path))).collect()
}

fn check(path: &Path) -> Result<(), Failed> {
    let text = collect::read(path);
    let marked: BTreeSet<u64> = text
        .lines()
        .zip(1..)
        .filter(|(line, _)| line.ends_with(";error"))
        .map(|(_, number)| number)
        .collect();
    let output = Sandbox::new().flan().args(["check", "--message-format=json"]).arg(path).run();
    let mut reported = BTreeSet::new();
    for line in output.stdout.lines() {
        let diagnostic: serde_json::Value = serde_json::from_str(line)?;
        reported.insert(diagnostic["line"].as_u64().ok_or("a diagnostic has no line")?);
    }
    if output.code() == Some(1) && reported == marked {
        return Ok(());
    }
    let (missed, extra) = (&marked - &reported, &reported - &marked);
    Err(format!("no error on lines {missed:?}; unexpected errors on lines {extra:?}\n{output}")
        .into())
}
