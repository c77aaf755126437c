//! Looks up symbols in a shared library's file, through the library's own hash table. None of
//! its code runs.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, GnuHashTable, HashTable, Sym, SymbolTable, VersionTable};

use super::Provider;
use crate::error::LinkError;
use crate::input::file_header;

type Elf = FileHeader64<LE>;

struct Tables<'a> {
    soname: Option<&'a [u8]>,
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
}

impl<'a> Tables<'a> {
    fn read(header: &Elf, bytes: &'a [u8]) -> object::Result<Self> {
        let sections = header.sections(LE, bytes)?;
        let dynamic = sections.dynamic_table(LE, bytes)?;
        let soname = dynamic.iter().find(|entry| entry.tag == elf::DT_SONAME);
        Ok(Self {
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
        Ok(Self { path: path.into(), mapped: mapped.map_err(bad)? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The name by which the dynamic linker finds it.
    pub fn soname(&self) -> &[u8] {
        let file_name = || self.path.file_name().unwrap_or_default().as_bytes();
        self.mapped.with_dependent(|_, tables| tables.soname).unwrap_or_else(file_name)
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
                soname: self.soname(),
                version: version.map(|version| version.name()),
                is_thread_local: symbol.st_type() == elf::STT_TLS,
                is_named: false,
            })
        })
    }
}
