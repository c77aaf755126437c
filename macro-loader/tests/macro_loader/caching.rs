//! What is taken from the cache, and what is built again.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flan_macro_loader::MacroLoader;
use flan_plugins::Plugin;
use flan_runtime::abi::tag;

use crate::{BACKENDS, expand_to_text, giving, load};

/// Loads and checks a macro whose helper gives `value`.
fn use_macro(backend: &str, cache: &Path, value: i64) {
    let loader = MacroLoader::new(Plugin::find(backend).unwrap(), Some(cache.into()));
    let helper = format!("hidden function @flan.helper() -> i64 {{ return i64 {value} }}");
    let body =
        format!("%value: i64 = call @flan.helper()  {}", giving(tag::INT, "%value", "i64 0"));
    assert_eq!(
        expand_to_text(&load(&loader, &helper, &body).unwrap(), "").unwrap(),
        value.to_string()
    );
}

/// Each entry, with the inode that any new write would change.
fn entries(backend: &str, cache: &Path) -> Vec<(PathBuf, u64)> {
    let entries = fs::read_dir(cache.join(backend)).unwrap().flatten();
    entries.map(|entry| (entry.path(), entry.metadata().unwrap().ino())).collect()
}

#[test]
fn a_module_is_built_once_for_each_backend_and_each_version_of_its_helper() {
    let cache = tempfile::tempdir().unwrap();
    let cache = &cache.path().join("not/made/yet");
    for backend in BACKENDS {
        use_macro(backend, cache, 1);
        let first = entries(backend, cache);
        use_macro(backend, cache, 1);
        assert!(first.len() == 1 && entries(backend, cache) == first);
        use_macro(backend, cache, 2);
        assert_eq!(entries(backend, cache).len(), 2);
    }
}

#[test]
fn a_damaged_entry_is_replaced() {
    let cache = tempfile::tempdir().unwrap();
    let cache = cache.path();
    let [own, foreign] = BACKENDS.map(|backend| {
        use_macro(backend, cache, 1);
        entries(backend, cache).remove(0).0
    });
    let sound = fs::read(&own).unwrap();
    let flipped = (0..sound.len()).step_by(97).map(|position| {
        let mut entry = sound.clone();
        entry[position] ^= 1;
        entry
    });
    let others = [Vec::new(), sound[..sound.len() / 2].to_vec(), fs::read(foreign).unwrap()];
    for damaged in flipped.chain(others) {
        fs::write(&own, damaged).unwrap();
        use_macro("x86", cache, 1);
        assert!(fs::read(&own).unwrap() == sound);
    }
}

#[test]
fn a_cache_that_cannot_be_written_is_done_without() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for cache in [file.path(), Path::new("/proc/flan")] {
        use_macro("x86", cache, 1);
    }
}
