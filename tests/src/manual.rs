//! The pages under `docs/`, whose examples the tests run as they are written.

use std::fs;

use crate::binaries::repository;

pub fn page(name: &str) -> String {
    fs::read_to_string(repository().join("docs").join(name))
        .unwrap_or_else(|error| panic!("cannot read docs/{name}: {error}"))
}

/// The text of each block that is fenced as `language`.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}
