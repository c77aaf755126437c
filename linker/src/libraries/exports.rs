//! Looks up symbols in a shared library's file, through the library's own hash table. None of
//! its code runs.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use memmap2::Mmap;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, GnuHashTable, HashTable, Sym, SymbolTable, VersionTable};

use super::{Provider, search, thread_data_size};
use crate::Purpose;
use crate::error::LinkError;
use crate::input::file_header;

type Elf = FileHeader64<LE>;

struct Tables<'a> {
    soname: Option<&'a [u8]>,
    needs: Vec<&'a [u8]>,
    fixed_thread_data_size: u64,
    symbols: SymbolTable<'a, Elf>,
    versions: VersionTable<'a, Elf>,
    gnu_hash: Option<GnuHashTable<'a, Elf>>,
    hash: Option<HashTable<'a, Elf>>,
}

self_cell::self_cell! {
    struct Mapped {
        owner: Mmap,
        #[not_covariant]
        dependent: Tables,
    }
}

pub struct SharedLibrary {
    path: PathBuf,
    mapped: Mapped,
    name: OnceLock<Name>,
}

/// How the dynamic linker can find a library.
enum Name {
    /// By its soname, in one of the directories that it always searches.
    Standard,
    /// By its soname, in the library's directory.
    Soname,
    /// Only by its file's name, as when a game ships `libx.so` without `libx.so.1`.
    File,
}

impl<'a> Tables<'a> {
    fn read(header: &Elf, bytes: &'a [u8]) -> object::Result<Self> {
        let sections = header.sections(LE, bytes)?;
        let dynamic = sections.dynamic_table(LE, bytes)?;
        let soname = dynamic.iter().find(|entry| entry.tag == elf::DT_SONAME);
        let needs = dynamic.iter().filter(|entry| entry.tag == elf::DT_NEEDED);
        let is_fixed = dynamic
            .iter()
            .any(|entry| entry.tag == elf::DT_FLAGS && entry.val & elf::DF_STATIC_TLS.0 != 0);
        Ok(Self {
            fixed_thread_data_size: if is_fixed { thread_data_size(sections.iter()) } else { 0 },
            needs: needs.map(|entry| dynamic.string(entry)).collect::<Result<_, _>>()?,
            soname: soname.map(|entry| dynamic.string(entry)).transpose()?,
            symbols: sections.symbols(LE, bytes, elf::SHT_DYNSYM)?,
            versions: sections.versions(LE, bytes)?.unwrap_or_default(),
            gnu_hash: sections.gnu_hash(LE, bytes)?.map(|(table, _)| table),
            hash: sections.hash(LE, bytes)?.map(|(table, _)| table),
        })
    }
}

impl SharedLibrary {
    pub fn open(path: &Path) -> Result<Self, LinkError> {
        let bad = |reason| LinkError::BadLibrary { path: path.into(), reason };
        let file = File::open(path).map_err(|error| bad(error.to_string()))?;
        #[allow(unsafe_code)]
        // SAFETY: a library is replaced, never rewritten in place: the dynamic linker, which maps
        // it too, relies on the same.
        let bytes = unsafe { Mmap::map(&file) }.map_err(|error| bad(error.to_string()))?;
        let mapped = Mapped::try_new(bytes, |bytes| {
            Tables::read(file_header(bytes, elf::ET_DYN)?, bytes).map_err(|error| error.to_string())
        });
        Ok(Self { path: path.into(), mapped: mapped.map_err(bad)?, name: OnceLock::new() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn file_name(&self) -> &[u8] {
        self.path.file_name().unwrap_or_default().as_bytes()
    }

    fn soname(&self) -> &[u8] {
        self.mapped.with_dependent(|_, tables| tables.soname).unwrap_or_else(|| self.file_name())
    }

    fn name(&self) -> &Name {
        self.name.get_or_init(|| {
            if self.path.parent() == Some(search::c_library_directory()) {
                return Name::Standard;
            }
            let own = self.path.canonicalize().ok();
            let soname = Path::new(OsStr::from_bytes(self.soname()));
            let is_in = |directory: &Path| {
                soname.file_name() == Some(soname.as_os_str())
                    && directory.join(soname).canonicalize().is_ok_and(|found| Some(found) == own)
            };
            match self.path.parent() {
                _ if search::standard_directories().any(is_in) => Name::Standard,
                Some(directory) if is_in(directory) => Name::Soname,
                _ => Name::File,
            }
        })
    }

    /// Whether the dynamic linker finds it unaided.
    pub fn is_standard(&self) -> bool {
        matches!(self.name(), Name::Standard)
    }

    /// What an output that needs it calls it.
    pub fn needed_as(&self, purpose: Purpose<'_>) -> &[u8] {
        match (self.name(), purpose) {
            (Name::Standard, _) | (Name::Soname, Purpose::Executable(_) | Purpose::Library(_)) => {
                self.soname()
            }
            (Name::File, Purpose::Executable(_) | Purpose::Library(_)) => self.file_name(),
            // The process may already have another library of its name.
            (_, Purpose::Module | Purpose::StandIn) => self.path.as_os_str().as_bytes(),
        }
    }

    /// The names of the libraries that it needs.
    pub fn needs(&self) -> impl Iterator<Item = &[u8]> {
        self.mapped.with_dependent(|_, tables| tables.needs.clone()).into_iter()
    }

    /// The size of its thread-local data, if that must be at a fixed distance from each thread.
    pub fn fixed_thread_data_size(&self) -> u64 {
        self.mapped.with_dependent(|_, tables| tables.fixed_thread_data_size)
    }

    /// The symbols that something else must define for it.
    pub fn imports(&self) -> Vec<&[u8]> {
        self.mapped.with_dependent(|_, Tables { symbols, versions, .. }| {
            let imports = symbols.enumerate().filter(|&(index, symbol)| {
                // One with a version is from the shared library that it was linked with.
                let version = versions.version(versions.version_index(LE, index).index());
                symbol.is_undefined(LE)
                    && symbol.st_bind() == elf::STB_GLOBAL
                    && matches!(version, Ok(None))
            });
            imports.filter_map(|(_, symbol)| symbols.symbol_name(LE, symbol).ok()).collect()
        })
    }

    /// The default version of a symbol that it defines.
    pub fn find(&self, name: &[u8]) -> Option<Provider<'_>> {
        self.mapped.with_dependent(|_, Tables { symbols, versions, gnu_hash, hash, .. }| {
            let (index, symbol) = match (gnu_hash, hash) {
                (Some(table), _) => {
                    table.find(LE, name, elf::gnu_hash(name), None, symbols, versions)
                }
                (None, table) => {
                    table.as_ref()?.find(LE, name, elf::hash(name), None, symbols, versions)
                }
            }?;
            let version = versions.version(versions.version_index(LE, index).index()).ok()?;
            (!symbol.is_undefined(LE)).then(|| Provider {
                library: Some(self),
                version: version.map(|version| version.name()),
                kind: symbol.st_type(),
                is_named: false,
            })
        })
    }
}
