//! Programs that the language forbids. In `tests/rejected/`, `flan check` must report an error on
//! each line that ends in `;error`, and on no other. The wording is tested elsewhere.

use std::collections::BTreeSet;
use std::path::Path;

use flan_tests::{Sandbox, fixes};
use libtest_mimic::{Failed, Trial};

use crate::collect;

pub fn trials() -> Vec<Trial> {
    let files = collect::files("tests/rejected", "flan");
    files.into_iter().map(|path| Trial::test(collect::name(&path), move || check(&path))).collect()
}

fn check(path: &Path) -> Result<(), Failed> {
    let text = collect::read(path);
    let marked: BTreeSet<usize> = text
        .lines()
        .zip(1..)
        .filter(|(line, _)| line.ends_with(";error"))
        .map(|(_, number)| number)
        .collect();
    let mut errors = fixes::check(&Sandbox::new(), path);
    errors.retain(|diagnostic| diagnostic.severity == "error");
    let reported = BTreeSet::from_iter(errors.iter().map(|error| error.line));
    if !marked.is_empty() && reported == marked {
        return Ok(());
    }
    let (missed, extra) = (&marked - &reported, &reported - &marked);
    errors.retain(|error| extra.contains(&error.line));
    Err(format!("no error on lines {missed:?}; unexpected errors: {errors:#?}").into())
}
