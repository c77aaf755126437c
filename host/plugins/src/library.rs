//! Opens a plugin's shared object. The file is read first, because `dlopen` runs a library's
//! initialisers, and crashes on one that is cut short.

use std::error::Error;
use std::ffi::c_int;
use std::fs::{File, Metadata};
use std::path::Path;

use flan_plugin_api::table::{AbiHeaderRef, HEADER_PREFIX, HandshakeError, LibHeader};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use object::elf::{self, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, StringTable};

use crate::Reason;

/// Local, so that nothing of a plugin's can satisfy a module's imports.
const FLAGS: c_int = RTLD_LOCAL | RTLD_NOW;

/// Loads the plugin at an absolute path, for the rest of the process.
pub(crate) fn open(path: &Path) -> Result<(&'static LibHeader, Metadata), Reason> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(Reason::NotAPlugin("it is not a regular file".into()));
    }
    let (name, size) = header_symbol(File::open(path)?, metadata.len())
        .map_err(|error| Reason::NotAPlugin(error.to_string()))?;
    let other_abi =
        || HandshakeError::Layout("its header is not that of this version of abi_stable".into());
    if size != size_of::<LibHeader>() as u64 {
        return Err(other_abi().into());
    }
    let unloadable =
        |error: libloading::Error| Reason::Unloadable(error.source().unwrap_or(&error).to_string());
    // SAFETY: a plugin is native code that the user chose to run, its initialisers included.
    let library = unsafe { Library::open(Some(path), FLAGS) }.map_err(unloadable)?;
    // SAFETY: `AbiHeaderRef` is a pointer to the symbol, which is large enough. `upgrade` checks
    // its magic and version before it trusts the rest.
    let header = *unsafe { library.get::<AbiHeaderRef>(name.as_slice()) }.map_err(unloadable)?;
    // abi_stable keeps pointers to the layouts that it has seen, even those of a refused plugin.
    std::mem::forget(library);
    Ok((header.upgrade().map_err(|_| other_abi())?, metadata))
}

/// The name and size of the one header that the file exports.
fn header_symbol(file: File, length: u64) -> Result<(Vec<u8>, u64), Box<dyn Error>> {
    let file = &ReadCache::new(file);
    let header = FileHeader64::<LE>::parse(file)
        .ok()
        .filter(|header| header.e_type(LE) == elf::ET_DYN && header.e_machine(LE) == elf::EM_X86_64)
        .ok_or("it is not an x86-64 ELF shared object")?;
    let cut_short = header.program_headers(LE, file)?.iter().any(|segment| {
        segment.p_offset(LE).checked_add(segment.p_filesz(LE)).is_none_or(|end| end > length)
    });
    if cut_short {
        return Err("the file is cut short".into());
    }
    let sections = header.sections(LE, file)?;
    let symbols = sections.symbols(LE, file, elf::SHT_DYNSYM)?;
    let mut headers = Vec::new();
    if !symbols.is_empty() {
        // One read for all the names, rather than one for each.
        let names = sections.section(symbols.string_section())?.data(LE, file)?;
        let names = StringTable::<&[u8]>::new(names);
        for symbol in symbols.iter().filter(|symbol| !symbol.is_undefined(LE)) {
            let name = symbol.name(LE, names)?;
            if name.starts_with(HEADER_PREFIX.as_bytes()) {
                headers.push((name.to_vec(), symbol.st_size(LE)));
            }
        }
    }
    match headers.len() {
        0 => Err("it exports no backend; a plugin calls `export_backend!`".into()),
        1 => Ok(headers.remove(0)),
        count => Err(format!("it exports {count} backends, and a plugin has one").into()),
    }
}
