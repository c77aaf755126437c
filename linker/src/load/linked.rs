//! Gives loaded modules their libraries, bound as they would be in an executable.
//!
//! In this process the C library came first, so left alone the dynamic linker would prefer its
//! `random` to a game's own. Instead a module only lists its libraries. From that list the loader
//! links a *stand-in* for the executable, which holds members of the static libraries and needs the
//! shared ones, and loads it with `RTLD_DEEPBIND`. That has it and its libraries search in an
//! executable's order. The module's imports are then looked up through the stand-in.
//!
//! Stand-ins stay, with their state. When a module needs a member that none has, a further one is
//! linked, which takes the earlier ones as its first shared libraries.

use std::borrow::Cow;
use std::env;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, pod};

use super::{Library, dl, exported_by_process, is_left_to_process, offered};
use crate::error::{LinkError, LoadError};
use crate::input::Inputs;
use crate::libraries::{Archive, Libraries, SharedLibrary};
use crate::sections::{ABSOLUTE, LIBRARY_LIST};
use crate::symbols::{Strength, Symbol};
use crate::{Purpose, link};

/// The C library has handed out blocks already, and goes on calling its own allocator. So a library
/// that replaces these is made to use the process's, lest a block be freed by the wrong one.
const ALLOCATOR: [&str; 11] = [
    "malloc",
    "free",
    "calloc",
    "realloc",
    "reallocarray",
    "aligned_alloc",
    "posix_memalign",
    "memalign",
    "valloc",
    "pvalloc",
    "malloc_usable_size",
];

/// A list starts with one of these, by whether its module imports anything from those libraries. An
/// unused list is kept since later modules may, and the process must have thread-local room for them.
pub const USED: &[u8] = b"+";
pub const UNUSED: &[u8] = b"-";

static LINKED: Mutex<Linked> =
    Mutex::new(Linked { lists: Vec::new(), residents: Vec::new(), opened: None });

struct Linked {
    /// Each list that a module has had, with the newest stand-in for it.
    lists: Vec<(Libraries, &'static Library)>,
    residents: Vec<Resident>,
    /// Libraries that were opened ahead of their module.
    opened: Option<Libraries>,
}

/// A stand-in that holds members of these static libraries.
struct Resident {
    exports: Arc<SharedLibrary>,
    archives: Vec<Arc<Archive>>,
}

/// What a module imports from its listed libraries.
struct Imports<'a> {
    list: &'a [u8],
    /// Each name, with the offset of its symbol in the image.
    symbols: Vec<(&'a [u8], usize)>,
}

/// Loads the libraries that `image` lists, and turns its imports from them into plain numbers.
pub fn bind(image: &[u8]) -> Result<Cow<'_, [u8]>, LoadError> {
    let malformed = |error: object::Error| LoadError::Malformed { reason: error.to_string() };
    let Some(imports) = Imports::read(image).map_err(malformed)? else { return Ok(image.into()) };
    let stand_in = LINKED.lock().unwrap_or_else(PoisonError::into_inner).stand_in(&imports)?;
    let mut bound = image.to_vec();
    for (name, offset) in imports.symbols {
        let Some(address) = stand_in.lookup(name) else { continue };
        let (symbol, _) =
            pod::from_bytes_mut::<Sym64<LE>>(&mut bound[offset..]).expect("it was read from there");
        symbol.st_other = elf::SymbolOther(elf::STV_HIDDEN.0);
        symbol.st_shndx.set(LE, elf::SHN_ABS);
        symbol.st_value.set(LE, address.addr().get() as u64);
    }
    Ok(bound.into())
}

/// The libraries that `image` lists, if it lists any and they can be opened.
pub fn libraries_of(image: &[u8]) -> Option<Libraries> {
    let sections = FileHeader64::<LE>::parse(image).ok()?.sections(LE, image).ok()?;
    let (mark, list) = list_in(&sections, image)?.split_at_checked(USED.len())?;
    let libraries = Libraries::listed(list, preloaded()).ok()?;
    // They are kept only for a load that is about to happen, lest they go out of date.
    if mark == USED {
        LINKED.lock().unwrap_or_else(PoisonError::into_inner).opened = Some(libraries.clone());
    }
    Some(libraries)
}

fn list_in<'a>(sections: &SectionTable<'a, FileHeader64<LE>>, image: &'a [u8]) -> Option<&'a [u8]> {
    sections.section_by_name(LE, LIBRARY_LIST.standard_name())?.1.data(LE, image).ok()
}

impl<'a> Imports<'a> {
    fn read(image: &'a [u8]) -> object::Result<Option<Self>> {
        let sections = FileHeader64::<LE>::parse(image)?.sections(LE, image)?;
        let Some(list) = list_in(&sections, image).and_then(|list| list.strip_prefix(USED)) else {
            return Ok(None);
        };
        let table = sections.symbols(LE, image, elf::SHT_DYNSYM)?;
        let start = sections.section(table.section())?.sh_offset(LE) as usize;
        let versions = sections.versions(LE, image)?.unwrap_or_default();
        let mut symbols = Vec::new();
        for (index, symbol) in table.enumerate().skip(1) {
            let name = table.symbol_name(LE, symbol)?;
            // The system's libraries give their symbols versions. A thread-local variable has no
            // one address, and the dynamic linker finds it, since stand-ins are global.
            if symbol.is_undefined(LE)
                && versions.version(versions.version_index(LE, index).index())?.is_none()
                && symbol.st_type() != elf::STT_TLS
                && !is_left_to_process(name)
            {
                symbols.push((name, start + index.0 * size_of::<Sym64<LE>>()));
            }
        }
        Ok(Some(Self { list, symbols }))
    }
}

impl Linked {
    fn stand_in(&mut self, imports: &Imports<'_>) -> Result<&'static Library, LoadError> {
        let known = self.lists.iter().position(|(libraries, _)| libraries.list() == imports.list);
        let mut libraries = match known.map(|index| &self.lists[index]) {
            Some((libraries, stand_in)) => {
                if !imports.symbols.iter().any(|(name, _)| libraries.needs_member_for(name)) {
                    return Ok(stand_in);
                }
                libraries.clone()
            }
            None => match self.opened.take().filter(|opened| opened.list() == imports.list) {
                Some(opened) => opened,
                None => Libraries::listed(imports.list, preloaded())?,
            },
        };
        libraries.residents = self.residents_for(&libraries);

        let (image, archives) = link_stand_in(&libraries, imports)?;
        let stand_in = Library::open(&image, dl::RTLD_GLOBAL | libc::RTLD_DEEPBIND)?;
        let stand_in: &Library = Box::leak(Box::new(stand_in));
        if !archives.is_empty() {
            let file = stand_in.file.as_ref().expect("it is loaded");
            let exports = Arc::new(SharedLibrary::open(Path::new(file.name()))?);
            libraries.residents.push(exports.clone());
            self.residents.push(Resident { exports, archives });
        }
        match known {
            Some(index) => self.lists[index] = (libraries, stand_in),
            None => self.lists.push((libraries, stand_in)),
        }
        Ok(stand_in)
    }

    /// The stand-ins whose members all come from these libraries.
    fn residents_for(&self, libraries: &Libraries) -> Vec<Arc<SharedLibrary>> {
        let is_listed = |archive: &Arc<Archive>| libraries.has_archive(archive.path());
        let usable = self.residents.iter().filter(|it| it.archives.iter().all(is_listed));
        usable.map(|resident| resident.exports.clone()).collect()
    }
}

/// Gives its image, and the static libraries that it has members of.
fn link_stand_in(
    libraries: &Libraries,
    imports: &Imports<'_>,
) -> Result<(Vec<u8>, Vec<Arc<Archive>>), LinkError> {
    let mut inputs = Inputs::default();
    let mut allocator = Vec::new();
    if ["malloc", "free"].iter().all(|name| libraries.is_named_source_of(name.as_bytes())) {
        allocator.extend(ALLOCATOR.map(str::as_bytes).map(|name| Symbol {
            binding: elf::STB_WEAK,
            kind: elf::STT_FUNC,
            definition: exported_by_process(name).map(|address| ABSOLUTE.at(address as u64)),
            ..Symbol::wanted(name)
        }));
    }
    let wanted = imports.symbols.iter().map(|(name, _)| Symbol::wanted(name));
    for symbol in allocator.iter().copied().chain(offered::symbols()).chain(wanted) {
        inputs.symbols.add(symbol)?;
    }
    let archives = libraries.add_members(&mut inputs)?;
    for symbol in allocator {
        *inputs.symbols.global_mut(symbol.name).expect("it was added") = symbol;
    }

    for symbol in inputs.symbols.iter_mut().filter(|symbol| symbol.binding != elf::STB_LOCAL) {
        // The members are one program, however many stand-ins they are spread over. So they see
        // one another's hidden symbols, and share what several define, such as an inline
        // function's static variable. Unwind tables can only use a `DW.ref.` word that is near.
        symbol.visibility = elf::STV_DEFAULT;
        if matches!(symbol.strength(), Strength::Weak | Strength::Common { .. })
            && symbol.is_from_library
            && !symbol.name.starts_with(b"DW.ref.")
            && libraries.residents.iter().any(|resident| resident.find(symbol.name).is_some())
        {
            (symbol.definition, symbol.size) = (None, 0);
        }
    }
    Ok((link(inputs, libraries, Purpose::StandIn)?, archives))
}

/// What comes before its libraries for an executable too: `LD_PRELOAD`. This process's own
/// executable, whose name is empty, keeps its place before those.
fn preloaded() -> Vec<Vec<u8>> {
    let list = env::var("LD_PRELOAD").unwrap_or_default();
    let is_loaded = |name: &&str| {
        // SAFETY: nothing is loaded by this, so no code runs.
        unsafe { dl::Library::open(Some(*name), dl::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_ok()
    };
    let names = list.split([' ', ':']).filter(|name| !name.is_empty()).filter(is_loaded);
    [""].into_iter().chain(names).map(Vec::from).collect()
}
