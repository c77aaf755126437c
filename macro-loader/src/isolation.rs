//! Checks, before a macro module is loaded, that it cannot be mixed up with a running program.
//!
//! A live program exports its `flan.*` bodies and globals. If a macro module exported or imported
//! such a name, the dynamic linker would bind it to the program's, with the program's state.

use flan_plugin_api::marker;
use flan_runtime::abi::MACRO_ENTRY;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, Sym};

use crate::LoadError;

/// A module may export only its entry and its marker.
pub fn check(image: &[u8], backend: &str) -> Result<(), LoadError> {
    let symbols = FileHeader64::<LE>::parse(image)?.sections(LE, image)?.symbols(
        LE,
        image,
        elf::SHT_DYNSYM,
    )?;
    let marker = marker::symbol_name(backend);
    for symbol in symbols.iter().filter(|symbol| !symbol.is_local()) {
        let name = symbols.symbol_name(LE, symbol)?;
        let symbol_name = || String::from_utf8_lossy(name).into_owned();
        if symbol.is_undefined(LE) {
            if name.starts_with(b"flan.") {
                return Err(LoadError::Imports { symbol: symbol_name() });
            }
        } else if name != MACRO_ENTRY.as_bytes() && name != marker.as_bytes() {
            return Err(LoadError::Exports { symbol: symbol_name() });
        }
    }
    Ok(())
}
