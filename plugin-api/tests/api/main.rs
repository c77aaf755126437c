//! Tests of the API by itself. Those that need a backend are in `host/plugins`.

mod sysv;
mod text;
mod verifier;

use flan_plugin_api::ir::{self, Module};

/// The modules of the conformance suite's files, which use every part of the text form.
fn sample_modules() -> Vec<Module> {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/conformance");
    let mut paths: Vec<_> =
        std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let mut modules = Vec::new();
    for path in paths {
        let text = std::fs::read_to_string(&path).unwrap().replace("\n; next ", "\0;");
        modules.extend(text.split('\0').map(|text| ir::parse(text).unwrap()));
    }
    assert!(modules.len() > 10);
    modules
}
