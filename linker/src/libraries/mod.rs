//! The libraries that a link may import from.

mod archive;
mod exports;
mod search;

use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use crate::error::{LinkError, text};
use crate::input::Inputs;
use crate::symbols::Symbol;
use archive::Archive;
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
    archives: Vec<Arc<Archive>>,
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
        let mut extended = self.clone();
        Search::from_environment().add(name, &mut extended)?;
        extended.names.push(name.into());
        *self = extended;
        Ok(())
    }

    /// Reads the members of static libraries that the inputs need, and those that they need.
    ///
    /// A module that joins a live program gets none. It must use the program's copy, whose state
    /// a second copy would not share.
    pub(crate) fn add_members<'a>(&'a self, inputs: &mut Inputs<'a>) -> Result<(), LinkError> {
        let is_of_program =
            |symbol: &Symbol<'_>| symbol.is_needed() && is_program_name(symbol.name);
        if self.archives.is_empty()
            || inputs.symbols.iter().any(|(_, symbol)| is_of_program(symbol))
        {
            return Ok(());
        }
        let mut next = 0;
        while let Some(&symbol) = inputs.symbols.get(next) {
            next += 1;
            if let Some((archive, member)) = self.member(symbol.name).filter(|_| symbol.is_needed())
            {
                let bad = |error: LinkError| LinkError::BadLibrary {
                    path: archive.path().into(),
                    reason: error.to_string(),
                };
                inputs.read(member).map_err(bad)?;
                // A stale index must not have the same member read without end.
                if inputs.symbols.global(symbol.name).is_some_and(Symbol::is_needed) {
                    return Err(bad(LinkError::Undefined { symbol: text(symbol.name) }));
                }
            }
        }
        Ok(())
    }

    fn member(&self, symbol: &[u8]) -> Option<(&Archive, &[u8])> {
        self.archives.iter().find_map(|archive| Some((&**archive, archive.member(symbol)?)))
    }

    /// Whether the process that loads a shared object is to provide `symbol`.
    pub(crate) fn leaves_to_process(&self, symbol: &[u8]) -> bool {
        is_program_name(symbol)
            || symbol.starts_with(b"flan_") && crate::load::process_exports(symbol)
            || self.member(symbol).is_some()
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
        for archive in &self.archives {
            archive.bytes().hash(state);
        }
    }
}

fn is_program_name(symbol: &[u8]) -> bool {
    symbol.starts_with(b"flan.")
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
