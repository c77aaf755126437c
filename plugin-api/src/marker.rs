//! Markers keep code from two backends apart, since their private conventions may differ.
//!
//! A program or macro module exports `flan.abi.<backend>`: four bytes that hold the convention's
//! version. A redefinition module holds that symbol's address in data, with the version as the
//! relocation's addend. So the dynamic linker refuses a crossed pair by itself, and [`check`] can
//! say why before anything is loaded.
//!
//! A backend calls [`stamp`], and emits the symbols and data of the result as it would any others.

use abi_stable::rvec;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};
use object::read::{SectionIndex, SymbolIndex};

use crate::Description;
use crate::ir::{Data, MarkerUse, Module, Relocation, Symbol, SymbolId, SymbolKind, Visibility};

const PREFIX: &str = "flan.abi.";
const HOLDER_SUFFIX: &str = ".required";

/// The name of a backend's marker symbol.
pub fn symbol_name(backend: &str) -> String {
    format!("{PREFIX}{backend}")
}

/// Whether a backend may have this name: ASCII letters, digits, `-` and `_`.
pub fn is_backend_name(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn backend_of(symbol: &str) -> Option<&str> {
    symbol.strip_prefix(PREFIX).filter(|name| is_backend_name(name))
}

/// Whether [`stamp`] could add a symbol of this name.
pub(crate) fn is_reserved(symbol: &str) -> bool {
    backend_of(symbol.strip_suffix(HOLDER_SUFFIX).unwrap_or(symbol)).is_some()
}

/// A module's symbols and data, followed by those of its marker.
#[derive(Debug)]
pub struct Stamped<'a> {
    module: &'a Module,
    symbols: Vec<Symbol>,
    data: Option<Data>,
}

/// Adds what [`Module::marker`] asks for, without copying the module.
pub fn stamp<'a>(module: &'a Module, backend: &Description) -> Stamped<'a> {
    let symbol =
        |name: String, visibility| Symbol { name: name.into(), kind: SymbolKind::DATA, visibility };
    let marker = || symbol(symbol_name(backend.name), Visibility::DEFAULT);
    let marker_id = SymbolId(module.symbols.len() as u32);
    let version = backend.convention_version;
    let (symbols, data) = match module.marker {
        MarkerUse::DEFINE => {
            let bytes = version.to_le_bytes().as_slice().into();
            let data = Data { symbol: marker_id, size: 4, align: 4, bytes, ..Data::default() };
            (vec![marker()], Some(data))
        }
        MarkerUse::REQUIRE => {
            // Hidden rather than local: an optimiser may drop a local that nothing uses.
            let holder = symbol(symbol_name(backend.name) + HOLDER_SUFFIX, Visibility::HIDDEN);
            let relocation = Relocation { offset: 0, symbol: marker_id, addend: version.into() };
            let data = Data {
                symbol: SymbolId(marker_id.0 + 1),
                size: 8,
                align: 8,
                writable: false,
                bytes: rvec![0; 8],
                relocations: rvec![relocation],
            };
            (vec![marker(), holder], Some(data))
        }
        _ => (Vec::new(), None),
    };
    Stamped { module, symbols, data }
}

impl Stamped<'_> {
    /// Adds an import of a function that the backend's own code calls, such as `memcpy`.
    pub fn import(&mut self, name: &str) -> SymbolId {
        let (kind, visibility) = (SymbolKind::FUNCTION, Visibility::DEFAULT);
        self.symbols.push(Symbol { name: name.into(), kind, visibility });
        SymbolId((self.module.symbols.len() + self.symbols.len() - 1) as u32)
    }

    /// Every symbol, in the order of their ids.
    pub fn symbols(&self) -> impl Iterator<Item = &Symbol> + Clone {
        self.module.symbols.iter().chain(&self.symbols)
    }

    /// Looks up a symbol.
    pub fn symbol(&self, id: SymbolId) -> &Symbol {
        match id.index().checked_sub(self.module.symbols.len()) {
            Some(added) => &self.symbols[added],
            None => self.module.symbol(id),
        }
    }

    /// Every definition of data.
    pub fn data(&self) -> impl Iterator<Item = &Data> + Clone {
        self.module.data.iter().chain(&self.data)
    }

    /// For each symbol, whether it is defined here rather than imported.
    pub fn defined(&self) -> Vec<bool> {
        let mut defined = self.module.defined();
        defined.resize(defined.len() + self.symbols.len(), false);
        if let Some(data) = &self.data {
            defined[data.symbol.index()] = true;
        }
        defined
    }
}

/// A marker that was found in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker {
    /// The backend that built the file.
    pub backend: String,
    /// The version of that backend's private convention.
    pub convention_version: u32,
    /// Whether the file defines the marker or requires it.
    pub usage: MarkerUse,
}

/// Why a file must not be loaded, as a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct MarkerError(pub String);

/// Checks that a relocatable or shared object was built by `backend`, and by no other.
pub fn check(file: &[u8], backend: &Description) -> Result<(), MarkerError> {
    let Description { name, convention_version: version, .. } = *backend;
    let markers = read(file)?;
    let problem = if markers.is_empty() {
        format!(
            "this module has no marker, so it was not built for a program on the {name} backend"
        )
    } else if let Some(other) = markers.iter().find(|marker| marker.backend != name) {
        format!(
            "this module was built by the {} backend, but the program runs on the {name} backend: \
             build it again with --backend={name}",
            other.backend
        )
    } else if let Some(other) = markers.iter().find(|marker| marker.convention_version != version) {
        format!(
            "this module uses version {} of the {name} backend's calling convention, but the \
             program uses version {version}: build it again",
            other.convention_version
        )
    } else {
        return Ok(());
    };
    Err(MarkerError(problem))
}

/// Lists the markers of a relocatable object, or those that the dynamic linker would see in a
/// shared one. A marker that no data relocation refers to is not required, and is left out.
pub fn read(file: &[u8]) -> Result<Vec<Marker>, MarkerError> {
    find_markers(file)
        .map_err(|error| MarkerError(format!("this module is not a valid ELF file: {error}")))
}

type Sections<'a> = SectionTable<'a, FileHeader64<LE>>;

fn find_markers(file: &[u8]) -> object::Result<Vec<Marker>> {
    let header = FileHeader64::<LE>::parse(file)?;
    let sections = header.sections(header.endian()?, file)?;
    let table = if header.e_type(LE) == elf::ET_REL { elf::SHT_SYMTAB } else { elf::SHT_DYNSYM };
    let symbols = sections.symbols(LE, file, table)?;
    let mut markers = Vec::new();
    for (index, symbol) in symbols.enumerate().filter(|(_, symbol)| !symbol.is_local()) {
        let name = symbols.symbol_name(LE, symbol)?;
        let Some(backend) = str::from_utf8(name).ok().and_then(backend_of) else { continue };
        let (usage, version) = match symbols.symbol_section(LE, symbol, index)? {
            Some(section) => {
                let section = sections.section(section)?;
                let offset = symbol.st_value(LE).wrapping_sub(section.sh_addr(LE)) as usize;
                let bytes = section.data(LE, file)?.get(offset..).unwrap_or_default();
                // A version of 0 may have been put with the data that takes no room in the file.
                (
                    MarkerUse::DEFINE,
                    Some(bytes.first_chunk().map_or(0, |it| u32::from_le_bytes(*it))),
                )
            }
            None => (MarkerUse::REQUIRE, addend(file, &sections, symbols.section(), index)?),
        };
        if let Some(convention_version) = version {
            markers.push(Marker { backend: backend.into(), convention_version, usage });
        }
    }
    Ok(markers)
}

/// The addend of the first data relocation that refers to `symbol` of `table`.
fn addend(
    file: &[u8],
    sections: &Sections<'_>,
    table: SectionIndex,
    symbol: SymbolIndex,
) -> object::Result<Option<u32>> {
    for section in sections.iter().filter(|section| section.link(LE) == table) {
        let Some((relocations, _)) = section.rela(LE, file)? else { continue };
        let found = relocations.iter().find(|relocation| {
            relocation.r_sym(LE, false) as usize == symbol.0
                && relocation.r_type(LE, false) == elf::R_X86_64_64
        });
        if let Some(relocation) = found {
            return Ok(Some(relocation.r_addend.get(LE) as u32));
        }
    }
    Ok(None)
}
