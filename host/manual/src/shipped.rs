//! Files for the prelude and the `std:` modules, whose text is inside the compiler.
//!
//! They are written to the user's cache, read-only, in a folder that is named after their content. So
//! they match the `flan` that is running, however it was installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use flan_runtime::abi::{hash_step, type_id};
use flan_runtime::library;

/// The path that programs know the prelude by. As a main file it is empty, so its program is the
/// prelude alone.
pub const PRELUDE: &str = "std:prelude";
const READ_ONLY: u32 = 0o444;

static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let hash = sources().fold(0, |hash, (_, text)| hash_step(hash, type_id(text)));
    Some(flan_macro_loader::cache_directory()?.with_file_name("std").join(format!("{hash:016x}")))
});

/// The path that a program knows each by, and its text.
fn sources() -> impl Iterator<Item = (String, &'static str)> {
    let prelude = library::PRELUDE.iter().map(|&(file, text)| (format!("{PRELUDE}/{file}"), text));
    prelude.chain(library::modules().map(|(name, text)| (format!("std:{name}"), text)))
}

/// Where [`write`] puts the source that a program knows as `path`, if that is a shipped one.
pub fn file_of(path: &str) -> Option<PathBuf> {
    let name = path.strip_prefix("std:")?;
    Some(FOLDER.as_ref()?.join(name).with_extension("flan"))
}

/// What a program knows one of those files by. `same` says whether a path leads to it.
pub fn path_of(same: impl Fn(&Path) -> bool) -> Option<String> {
    sources().map(|(path, _)| path).find(|path| file_of(path).is_some_and(|file| same(&file)))
}

/// Writes those that are missing or changed. With no cache to write in, there are no files.
pub fn write() {
    for (path, text) in sources() {
        let Some(file) = file_of(&path) else { return };
        if fs::read(&file).is_ok_and(|found| found == text.as_bytes()) {
            continue;
        }
        fs::create_dir_all(file.parent().expect("it is in the cache")).ok();
        flan_linker::write_output(&file, text.as_bytes(), READ_ONLY).ok();
    }
}
