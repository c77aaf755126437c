//! The shared libraries that a link may import from.

mod exports;
mod search;

use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use crate::error::LinkError;
use exports::SharedLibrary;
use search::Search;

pub(crate) const C_LIBRARY: &str = "libc.so.6";
/// What every link may use. The dynamic linker itself has `__tls_get_addr`.
const SYSTEM_LIBRARIES: [&str; 3] = [C_LIBRARY, "libm.so.6", "ld-linux-x86-64.so.2"];

/// The libraries that a program names, in order, followed by the C and maths libraries.
#[derive(Clone, Default)]
pub struct Libraries {
    names: Vec<String>,
    named: Vec<Arc<SharedLibrary>>,
}

/// Where an import comes from.
#[derive(Clone, Copy)]
pub(crate) struct Provider<'l> {
    pub soname: &'l [u8],
    /// The symbol's default version. Without it the dynamic linker would pick the oldest.
    pub version: Option<&'l [u8]>,
    pub is_thread_local: bool,
    pub is_named: bool,
}

impl Libraries {
    /// Adds a library, by the name that follows `-l` for a C compiler, by its file's name or by
    /// its path. It is sought in `LD_LIBRARY_PATH`, `LIBRARY_PATH` and the system's directories.
    pub fn add(&mut self, name: &str) -> Result<(), LinkError> {
        if matches!(name, "c" | "m") || self.names.iter().any(|known| known == name) {
            return Ok(());
        }
        self.named.extend(Search::from_environment().libraries(name)?.into_iter().map(Arc::new));
        self.names.push(name.into());
        Ok(())
    }

    pub(crate) fn find(&self, symbol: &[u8]) -> Result<Option<Provider<'_>>, LinkError> {
        if let Some(provider) = self.named.iter().find_map(|library| library.find(symbol)) {
            return Ok(Some(Provider { is_named: true, ..provider }));
        }
        for index in 0..SYSTEM_LIBRARIES.len() {
            if let Some(provider) = system_library(index)?.find(symbol) {
                return Ok(Some(provider));
            }
        }
        Ok(None)
    }

    pub(crate) fn sonames(&self) -> impl Iterator<Item = &[u8]> {
        self.named.iter().map(|library| library.soname())
    }

    /// The directories where the dynamic linker would not look by itself, joined by colons.
    pub(crate) fn run_path(&self) -> Vec<u8> {
        let mut directories = Vec::new();
        for directory in self.named.iter().filter_map(|library| library.path().parent()) {
            let bytes = directory.as_os_str().as_bytes();
            if !search::is_standard(directory) && !directories.contains(&bytes) {
                directories.push(bytes);
            }
        }
        directories.join(&b':')
    }
}

/// Hashes which files the named libraries are, for the key of a cache of linked modules.
impl Hash for Libraries {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for library in &self.named {
            (library.path(), library.soname()).hash(state);
        }
    }
}

/// Opens a system library on first use: it is beside the C library that this process runs on.
fn system_library(index: usize) -> Result<&'static SharedLibrary, LinkError> {
    static OPENED: [OnceLock<SharedLibrary>; 3] = [const { OnceLock::new() }; 3];
    if let Some(library) = OPENED[index].get() {
        return Ok(library);
    }
    let library =
        SharedLibrary::open(&search::c_library_directory().join(SYSTEM_LIBRARIES[index]))?;
    Ok(OPENED[index].get_or_init(|| library))
}
