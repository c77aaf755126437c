//! What an output tells the dynamic linker, so that it finds the shared libraries again.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::search::SearchPath;
use super::{Libraries, LibraryFile, SYSTEM_LIBRARIES, SharedLibrary};
use crate::Purpose;

impl Libraries {
    /// Finds what `library` needs beside it or on the search path. An output's run path serves
    /// only the output's own needs, so it must need those too.
    pub(super) fn add_needs_of(&mut self, library: &SharedLibrary, search: &SearchPath) {
        if library.is_standard() {
            return;
        }
        for name in library.needs().map(OsStr::from_bytes) {
            let mut known = self.indirect.iter().map(|known| known.path().file_name());
            if known.any(|known| known == Some(name)) {
                continue;
            }
            let found = search.needed_by(library, name).filter(|found| !found.is_standard());
            if let Some(found) = found.map(Arc::new) {
                self.indirect.push(found.clone());
                self.add_needs_of(&found, search);
            }
        }
    }

    /// The names of the libraries that an output needs, in the order in which they are searched.
    pub(crate) fn needed(&self, purpose: Purpose<'_>) -> impl Iterator<Item = &[u8]> {
        let residents = self.residents.iter().map(|resident| &**resident);
        let named = residents.chain(self.named.iter().filter_map(LibraryFile::shared));
        let indirect = self.indirect.iter().filter_map(|library| library.path().file_name());
        (self.preloaded.iter().map(Vec::as_slice))
            .chain(named.map(move |library| library.needed_as(purpose)))
            .chain([SYSTEM_LIBRARIES[0].as_bytes()])
            .chain(indirect.map(OsStr::as_bytes))
    }

    /// The directories where the dynamic linker would not look by itself, joined by colons.
    ///
    /// An executable first looks where they are from its own directory, so that it can be moved
    /// with them; then beside itself; and last where they are now, so that it can be moved alone.
    pub(crate) fn run_path(&self, purpose: Purpose<'_>) -> Vec<u8> {
        let indirect = self.indirect.iter().map(|library| &**library);
        let libraries = self.named.iter().filter_map(LibraryFile::shared).chain(indirect);
        let now: Vec<_> = libraries
            .filter(|library| !library.is_standard())
            .filter_map(|library| library.path().parent())
            .collect();
        let mut directories = Vec::new();
        if let Purpose::Executable(origin) | Purpose::Library(origin) = purpose
            && !now.is_empty()
        {
            directories.extend(now.iter().filter_map(|directory| from_origin(origin, directory)));
            directories.push("$ORIGIN".into());
        }
        directories.extend(now.iter().filter_map(|directory| directory.canonicalize().ok()));
        let mut distinct = Vec::new();
        for directory in directories.into_iter().map(|path| path.into_os_string().into_vec()) {
            // The list has no way to quote a colon.
            if !distinct.contains(&directory) && !directory.contains(&b':') {
                distinct.push(directory);
            }
        }
        distinct.join(&b':')
    }
}

/// The way from `origin` to `directory`, unless it leads through the root.
fn from_origin(origin: &Path, directory: &Path) -> Option<PathBuf> {
    // `origin` has no symbolic links, as `$ORIGIN` will have none. One that leads to the libraries
    // is kept if it can be, since it moves with the executable.
    let directory = match directory.strip_prefix(origin) {
        Ok(_) => directory.to_owned(),
        Err(_) => directory.canonicalize().ok()?,
    };
    let mut path = PathBuf::from("$ORIGIN");
    for ancestor in origin.ancestors().filter(|it| *it == origin || it.parent().is_some()) {
        if let Ok(rest) = directory.strip_prefix(ancestor) {
            path.extend(rest);
            return Some(path);
        }
        path.push("..");
    }
    None
}
