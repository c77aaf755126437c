//! Checks, before a macro module is loaded, that it cannot be mixed up with a running program.
//!
//! A live program exports its `flan.*` bodies and globals. If a macro module exported or imported
//! such a name, the dynamic linker would bind it to the program's, with the program's state.

use flan_plugin_api::marker;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, Sym};

use crate::LoadError;

const ENTRY_PREFIX: &str = "flan_macro_";

/// Gives the module's entry points, which are all that it may export besides its marker.
pub fn check<'a>(image: &'a [u8], backend: &str) -> Result<Vec<&'a str>, LoadError> {
    let symbols = FileHeader64::<LE>::parse(image)?.sections(LE, image)?.symbols(
        LE,
        image,
        elf::SHT_DYNSYM,
    )?;
    let marker = marker::symbol_name(backend);
    let mut entries = Vec::new();
    for symbol in symbols.iter().filter(|symbol| !symbol.is_local()) {
        let name = symbols.symbol_name(LE, symbol)?;
        let symbol_name = || String::from_utf8_lossy(name).into_owned();
        match str::from_utf8(name) {
            _ if symbol.is_undefined(LE) => {
                if name.starts_with(b"flan.") {
                    return Err(LoadError::Imports { symbol: symbol_name() });
                }
            }
            Ok(entry) if entry.starts_with(ENTRY_PREFIX) => entries.push(entry),
            Ok(other) if other == marker => {}
            _ => return Err(LoadError::Exports { symbol: symbol_name() }),
        }
    }
    Ok(entries)
}
