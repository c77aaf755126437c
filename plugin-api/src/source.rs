//! This crate's own source, which `flan backends new` copies into a new backend's crate.

use include_dir::{Dir, include_dir};

/// `Cargo.toml`.
pub static MANIFEST: &str = include_str!("../Cargo.toml");
/// `src/`.
pub static CODE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src");
/// `conformance/`.
pub static CASES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/conformance");
