//! This crate's own source, which `flan backends new` copies for the conformance suite's sake.

use include_dir::{Dir, include_dir};

pub static MANIFEST: &str = include_str!("../Cargo.toml");
pub static CODE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src");
