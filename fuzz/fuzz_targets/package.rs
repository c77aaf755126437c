//! Any `.pc` file is refused, or gives flags and libraries. The flags are not passed to clang, since
//! some would have it write files.

#![no_main]

#[expect(dead_code, reason = "only the reading is fuzzed")]
#[path = "../../host/headers/src/package.rs"]
mod package;

use flan_headers::Cross;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("fuzzed.pc"), bytes).unwrap();
    let cross = Cross { flags: Vec::new(), package_folders: vec![folder.path().into()] };
    package::Packages::find(&["fuzzed".into()], Some(&cross)).ok();
});
