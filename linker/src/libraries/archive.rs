//! A static library: objects, and an index of the symbols that each defines.

use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::LittleEndian as LE;
use object::elf::{self, SymbolType};
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, Sym};
use rustc_hash::FxHashMap;

use super::thread_data_size;
use crate::error::{LinkError, text};
use crate::input::{file_header, without_default_version};

pub struct Archive {
    path: PathBuf,
    bytes: Vec<u8>,
    members: Vec<Member>,
    /// The members that define each symbol.
    index: FxHashMap<Box<[u8]>, Vec<usize>>,
}

struct Member {
    name: String,
    bytes: Range<usize>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self, LinkError> {
        Self::read(path)
            .map_err(|error| LinkError::BadLibrary { path: path.into(), reason: error.to_string() })
    }

    fn read(path: &Path) -> Result<Self, Box<dyn std::error::Error>> {
        let mut bytes = fs::read(path)?;
        let archive = ArchiveFile::parse(&*bytes)?;
        let symbols = archive.symbols()?;
        if symbols.is_none() && archive.members().next().is_some() {
            return Err("it has no index of its symbols; run ranlib on it".into());
        }
        let (mut members, mut index) = (Vec::new(), FxHashMap::<_, Vec<_>>::default());
        let mut numbers = FxHashMap::default();
        // A thin archive only names its members. Their contents go after its own.
        let mut outside = Vec::new();
        for symbol in symbols.into_iter().flatten() {
            let symbol = symbol?;
            let number = *numbers.entry(symbol.offset().0).or_insert(members.len());
            index.entry(without_default_version(symbol.name()).into()).or_default().push(number);
            if number < members.len() {
                continue;
            }
            let member = archive.member(symbol.offset())?;
            let (start, size) = member.file_range();
            let mut range = start as usize..start.saturating_add(size) as usize;
            if member.is_thin() {
                let file = path.parent().unwrap_or(path).join(OsStr::from_bytes(member.name()));
                let contents = fs::read(&file)
                    .map_err(|error| format!("its member {}: {error}", file.display()))?;
                let start = bytes.len() + outside.len();
                range = start..start + contents.len();
                outside.extend(contents);
            }
            members.push(Member { name: text(member.name()), bytes: range });
        }
        bytes.extend(outside);
        Ok(Self { path: path.into(), bytes, members, index })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn defines(&self, symbol: &[u8]) -> bool {
        self.index.contains_key(symbol)
    }

    /// The first object that defines `symbol`, and its name for messages.
    pub fn member(&self, symbol: &[u8]) -> Option<(&[u8], String)> {
        Some(self.numbered(*self.index.get(symbol)?.first()?))
    }

    /// The object that gives a common symbol a value, as `int x = 1;` does for `int x;`.
    pub fn member_initialising(&self, symbol: &[u8]) -> Option<(&[u8], String)> {
        self.index.get(symbol)?.iter().map(|&number| self.numbered(number)).find(|(bytes, _)| {
            global(bytes, symbol).is_some_and(|entry| {
                entry.st_bind() == elf::STB_GLOBAL
                    && entry.st_type() == elf::STT_OBJECT
                    && entry.st_shndx(LE).index().is_some()
            })
        })
    }

    fn numbered(&self, number: usize) -> (&[u8], String) {
        let Member { name, bytes } = &self.members[number];
        // The index may outlast a file that was cut short. Reading no bytes then fails.
        let bytes = self.bytes.get(bytes.clone()).unwrap_or_default();
        (bytes, format!("{}({name})", self.path.display()))
    }

    /// That of all its members.
    pub fn thread_data_size(&self) -> u64 {
        let tables = self.members.iter().filter_map(|member| {
            let bytes = self.bytes.get(member.bytes.clone())?;
            file_header(bytes, elf::ET_REL).ok()?.section_headers(LE, bytes).ok()
        });
        thread_data_size(tables.flatten())
    }

    /// What kind of thing `symbol` is. A member that cannot be read is reported when it is linked.
    pub fn kind_of(&self, symbol: &[u8]) -> Option<SymbolType> {
        let (bytes, _) = self.member(symbol)?;
        Some(global(bytes, symbol).map_or(elf::STT_NOTYPE, |entry| entry.st_type()))
    }
}

fn global<'a>(object: &'a [u8], name: &[u8]) -> Option<&'a elf::Sym64<LE>> {
    let sections = file_header(object, elf::ET_REL).ok()?.sections(LE, object).ok()?;
    let table = sections.symbols(LE, object, elf::SHT_SYMTAB).ok()?;
    table.iter().find(|entry| !entry.is_local() && table.symbol_name(LE, entry) == Ok(name))
}
