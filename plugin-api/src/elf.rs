//! Writes a 64-bit ELF relocatable object, for backends that encode their own instructions.
//!
//! Symbols are the IR's own: relocations and definitions name them by [`SymbolId`], and their
//! names are read once, by [`Object::finish`]. An [`Object`] keeps its capacity, so a backend that
//! reuses one allocates only the file.

use object::elf::{self, FileHeader64, Rela64, SectionHeader64, Sym64};
use object::{I64, LittleEndian as LE, U16, U32, U64, bytes_of};

use crate::ir::{Data, Symbol, SymbolId, SymbolKind, Visibility};

/// A section. Every object has all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// Code.
    Text,
    /// Constants.
    ReadOnly,
    /// Constants that hold addresses: read-only once they are relocated.
    RelocatedReadOnly,
    /// Variables.
    Data,
    /// Variables that start as zeros. It has no bytes: only [`Object::add_data`] fills it.
    Zeroed,
    /// Unwind tables, in the `.eh_frame` format.
    Unwind,
}

const WRITABLE: elf::SectionFlags = elf::SectionFlags(elf::SHF_ALLOC.0 | elf::SHF_WRITE.0);
const EXECUTABLE: elf::SectionFlags = elf::SectionFlags(elf::SHF_ALLOC.0 | elf::SHF_EXECINSTR.0);

/// In the order of [`Section`]. Each one's header index, and its symbol's, is its position plus 1.
const SECTIONS: [(&str, elf::SectionType, elf::SectionFlags); 6] = [
    (".text", elf::SHT_PROGBITS, EXECUTABLE),
    (".rodata", elf::SHT_PROGBITS, elf::SHF_ALLOC),
    (".data.rel.ro", elf::SHT_PROGBITS, WRITABLE),
    (".data", elf::SHT_PROGBITS, WRITABLE),
    (".bss", elf::SHT_NOBITS, WRITABLE),
    (".eh_frame", elf::SHT_PROGBITS, elf::SHF_ALLOC),
];
const SYMBOL_TABLE: u32 = SECTIONS.len() as u32 + 1;
const SYMBOL_NAMES: u32 = SYMBOL_TABLE + 1;

/// What a relocation points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A symbol, defined or imported.
    Symbol(SymbolId),
    /// The start of a section.
    Section(Section),
    /// The start of the section that [`Object::add_unloaded`] adds after this many others.
    Unloaded(usize),
}

/// What a relocation writes. The addend is added to each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelocationKind {
    /// The target's address, in 8 bytes.
    Absolute,
    /// The distance from the field to the target, in 4 bytes.
    Relative,
    /// The distance to a function, or to its PLT entry.
    Call,
    /// The distance to the target's GOT entry, in an indirect `call`.
    GotCall,
    /// The distance to the target's GOT entry, in a 64-bit `mov`.
    GotLoad,
    /// The offset of a place in a section that is not loaded, in 4 bytes.
    Offset,
    /// One of the [`Machine`]'s own, by its number in ELF. Since API 1.5.
    Numbered(u32),
}

/// What an object says of its processor, by the numbers in that processor's supplement to ELF.
/// [`RelocationKind::Call`] and the two for the GOT are x86-64's alone. Since API 1.5.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// `e_machine`.
    pub number: u16,
    /// The relocation for [`RelocationKind::Absolute`].
    pub absolute: u32,
    /// For [`RelocationKind::Relative`].
    pub relative: u32,
    /// For [`RelocationKind::Offset`].
    pub offset: u32,
    /// A byte that code is padded with, since it traps.
    pub trap: u8,
}

impl Default for Machine {
    /// x86-64.
    fn default() -> Self {
        let [absolute, relative, offset] =
            [elf::R_X86_64_64, elf::R_X86_64_PC32, elf::R_X86_64_32].map(|kind| kind.0);
        Self { number: elf::EM_X86_64.0, absolute, relative, offset, trap: 0xCC }
    }
}

#[derive(Debug)]
struct Relocation {
    offset: u64,
    addend: i64,
    target: Target,
    kind: RelocationKind,
}

#[derive(Debug, Default)]
struct Contents {
    bytes: Vec<u8>,
    relocations: Vec<Relocation>,
    align: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct SymbolEntry {
    section: Option<Section>,
    referenced: bool,
    /// Its position in the file's symbol table.
    index: u32,
    offset: u64,
    size: u64,
}

/// An object that is being written.
#[derive(Debug, Default)]
pub struct Object {
    machine: Machine,
    sections: [Contents; SECTIONS.len()],
    unloaded: Vec<(&'static str, Contents)>,
    zeroed_size: usize,
    symbols: Vec<SymbolEntry>,
}

impl Object {
    /// An object for another processor than x86-64, which the default one is for.
    pub fn for_machine(machine: Machine) -> Self {
        Self { machine, ..Self::default() }
    }

    /// Empties the object, for a module with this many symbols.
    pub fn start(&mut self, symbol_count: usize) {
        for contents in &mut self.sections {
            contents.bytes.clear();
            contents.relocations.clear();
            contents.align = 1;
        }
        self.unloaded.clear();
        self.zeroed_size = 0;
        self.symbols.clear();
        self.symbols.resize(symbol_count, SymbolEntry::default());
    }

    /// A section's bytes so far.
    #[inline]
    pub fn bytes(&mut self, section: Section) -> &mut Vec<u8> {
        &mut self.sections[section as usize].bytes
    }

    /// Pads a section to a multiple of `align`, code with traps, and returns its length.
    #[inline]
    pub fn align(&mut self, section: Section, align: usize) -> usize {
        let contents = &mut self.sections[section as usize];
        contents.align = contents.align.max(align);
        if section == Section::Zeroed {
            self.zeroed_size = self.zeroed_size.next_multiple_of(align);
            return self.zeroed_size;
        }
        let padding = if section == Section::Text { self.machine.trap } else { 0 };
        contents.bytes.resize(contents.bytes.len().next_multiple_of(align), padding);
        contents.bytes.len()
    }

    /// Says where a symbol is.
    #[inline]
    pub fn define(&mut self, symbol: SymbolId, section: Section, offset: usize, size: usize) {
        let entry = &mut self.symbols[symbol.index()];
        (entry.section, entry.offset, entry.size) = (Some(section), offset as u64, size as u64);
    }

    /// Where a symbol is, if it has been defined.
    #[inline]
    pub fn definition(&self, symbol: SymbolId) -> Option<(Section, usize)> {
        let entry = &self.symbols[symbol.index()];
        Some((entry.section?, entry.offset as usize))
    }

    /// Leaves the field at `offset` of `section` for the linker to fill.
    #[inline]
    pub fn relocate(
        &mut self,
        section: Section,
        offset: usize,
        kind: RelocationKind,
        target: Target,
        addend: i64,
    ) {
        if let Target::Symbol(symbol) = target {
            self.symbols[symbol.index()].referenced = true;
        }
        let relocation = Relocation { offset: offset as u64, addend, target, kind };
        self.sections[section as usize].relocations.push(relocation);
    }

    /// Defines data, in the section that suits it.
    pub fn add_data(&mut self, data: &Data) {
        let section = match (data.writable, data.relocations.is_empty()) {
            (true, true) if data.bytes.iter().all(|&byte| byte == 0) => Section::Zeroed,
            (true, _) => Section::Data,
            (false, true) => Section::ReadOnly,
            (false, false) => Section::RelocatedReadOnly,
        };
        let (start, size) = (self.align(section, data.align as usize), data.size as usize);
        self.define(data.symbol, section, start, size);
        if section == Section::Zeroed {
            self.zeroed_size += size;
            return;
        }
        self.bytes(section).extend_from_slice(&data.bytes);
        self.bytes(section).resize(start + size, 0);
        for relocation in &data.relocations {
            let (offset, target) =
                (start + relocation.offset as usize, Target::Symbol(relocation.symbol));
            self.relocate(section, offset, RelocationKind::Absolute, target, relocation.addend);
        }
    }

    /// Adds a section that only tools read, such as DWARF's. Each relocation is what
    /// [`Self::relocate`] takes, and may name only symbols that the object defines.
    pub fn add_unloaded(
        &mut self,
        name: &'static str,
        bytes: &[u8],
        relocations: impl Iterator<Item = (usize, RelocationKind, Target, i64)>,
    ) {
        let relocations = relocations.map(|(offset, kind, target, addend)| Relocation {
            offset: offset as u64,
            addend,
            target,
            kind,
        });
        let contents =
            Contents { bytes: bytes.into(), relocations: relocations.collect(), align: 1 };
        self.unloaded.push((name, contents));
    }

    /// The header index of each section that has contents, in the order of their symbols.
    fn section_indices(&self) -> impl Iterator<Item = u32> + use<> {
        (1..SYMBOL_TABLE).chain((SYMBOL_NAMES + 1..).take(self.unloaded.len()))
    }

    /// Writes the file. `symbols` are in the order of their ids; unused imports are left out.
    pub fn finish<'a>(&mut self, symbols: impl Iterator<Item = &'a Symbol> + Clone) -> Vec<u8> {
        let mut file = File::with_capacity(self.size_bound(symbols.clone()));
        for (contents, (name, kind, flags)) in self.sections.iter().zip(SECTIONS) {
            file.section(&[name], kind, contents.align, |bytes| bytes.extend(&contents.bytes))
                .sh_flags = U64::new(LE, flags);
        }
        file.headers[Section::Zeroed as usize + 1].sh_size = U64::new(LE, self.zeroed_size as u64);

        let (mut names, mut first_global) = (vec![0], 0);
        let table = file.section(&[".symtab"], elf::SHT_SYMTAB, 8, |bytes| {
            first_global = self.write_symbols(symbols, bytes, &mut names);
        });
        link::<Sym64<LE>>(table, SYMBOL_NAMES, first_global);
        file.section(&[".strtab"], elf::SHT_STRTAB, 1, |bytes| bytes.extend(&names));

        for (name, contents) in &self.unloaded {
            file.section(&[name], elf::SHT_PROGBITS, 1, |bytes| bytes.extend(&contents.bytes));
        }

        let loaded = SECTIONS.iter().map(|(name, ..)| *name).zip(&self.sections);
        let all = loaded.chain(self.unloaded.iter().map(|(name, contents)| (*name, contents)));
        for (index, (name, contents)) in self.section_indices().zip(all) {
            if !contents.relocations.is_empty() {
                let table = file.section(&[".rela", name], elf::SHT_RELA, 8, |bytes| {
                    self.write_relocations(&contents.relocations, bytes);
                });
                table.sh_flags = U64::new(LE, elf::SHF_INFO_LINK);
                link::<Rela64<LE>>(table, SYMBOL_TABLE, index);
            }
        }
        // Without this note, linkers make the stack executable.
        file.section(&[".note.GNU-stack"], elf::SHT_PROGBITS, 1, |_| {});
        file.finish(self.machine)
    }

    fn size_bound<'a>(&self, symbols: impl Iterator<Item = &'a Symbol>) -> usize {
        const HEADERS_AND_PADDING: usize = 2048;
        let sections = self.sections.iter().map(|contents| {
            contents.bytes.len() + contents.relocations.len() * size_of::<Rela64<LE>>()
        });
        let symbols = symbols.map(|symbol| size_of::<Sym64<LE>>() + symbol.name.len() + 1);
        HEADERS_AND_PADDING + sections.sum::<usize>() + symbols.sum::<usize>()
    }

    /// Returns the index of the first symbol that is not local: ELF puts those last.
    fn write_symbols<'a>(
        &mut self,
        symbols: impl Iterator<Item = &'a Symbol> + Clone,
        table: &mut Vec<u8>,
        names: &mut Vec<u8>,
    ) -> u32 {
        let section_index = |index: u16| U16::new(LE, elf::SymbolSection(index));
        table.extend_from_slice(bytes_of(&Sym64::<LE>::default()));
        for index in self.section_indices() {
            table.extend_from_slice(bytes_of(&Sym64 {
                st_info: elf::SymbolInfo::new(elf::STB_LOCAL, elf::STT_SECTION),
                st_shndx: section_index(index as u16),
                ..Sym64::default()
            }));
        }
        let mut count = (1 + SECTIONS.len() + self.unloaded.len()) as u32;
        let mut first_global = 0;
        for binding in [elf::STB_LOCAL, elf::STB_GLOBAL] {
            first_global = count;
            for (entry, symbol) in self.symbols.iter_mut().zip(symbols.clone()) {
                if (symbol.visibility == Visibility::LOCAL) != (binding == elf::STB_LOCAL)
                    || (entry.section.is_none() && !entry.referenced)
                {
                    continue;
                }
                let kind = match (entry.section, symbol.kind) {
                    (None, _) => elf::STT_NOTYPE,
                    (_, SymbolKind::FUNCTION) => elf::STT_FUNC,
                    _ => elf::STT_OBJECT,
                };
                let visibility = match symbol.visibility {
                    Visibility::HIDDEN => elf::STV_HIDDEN,
                    Visibility::PROTECTED => elf::STV_PROTECTED,
                    _ => elf::STV_DEFAULT,
                };
                table.extend_from_slice(bytes_of(&Sym64 {
                    st_name: U32::new(LE, names.len() as u32),
                    st_info: elf::SymbolInfo::new(binding, kind),
                    st_other: elf::SymbolOther(0).with_visibility(visibility),
                    st_shndx: section_index(entry.section.map_or(0, |section| section as u16 + 1)),
                    st_value: U64::new(LE, entry.offset),
                    st_size: U64::new(LE, entry.size),
                }));
                names.extend_from_slice(symbol.name.as_bytes());
                names.push(0);
                entry.index = count;
                count += 1;
            }
        }
        first_global
    }

    fn write_relocations(&self, relocations: &[Relocation], table: &mut Vec<u8>) {
        for relocation in relocations {
            let symbol = match relocation.target {
                Target::Symbol(symbol) => self.symbols[symbol.index()].index,
                Target::Section(section) => section as u32 + 1,
                Target::Unloaded(index) => (1 + SECTIONS.len() + index) as u32,
            };
            let kind = match relocation.kind {
                RelocationKind::Absolute => elf::RelocationType(self.machine.absolute),
                RelocationKind::Relative => elf::RelocationType(self.machine.relative),
                RelocationKind::Call => elf::R_X86_64_PLT32,
                RelocationKind::GotCall => elf::R_X86_64_GOTPCRELX,
                RelocationKind::GotLoad => elf::R_X86_64_REX_GOTPCRELX,
                RelocationKind::Offset => elf::RelocationType(self.machine.offset),
                RelocationKind::Numbered(number) => elf::RelocationType(number),
            };
            table.extend_from_slice(bytes_of(&Rela64 {
                r_offset: U64::new(LE, relocation.offset),
                r_info: Rela64::r_info(LE, false, symbol, kind),
                r_addend: I64::new(LE, relocation.addend),
            }));
        }
    }
}

/// Marks a section as a table of `Row`s that refers to other sections.
fn link<Row>(header: &mut SectionHeader64<LE>, link: u32, info: u32) {
    header.sh_link = U32::new(LE, link);
    header.sh_info = U32::new(LE, info);
    header.sh_entsize = U64::new(LE, size_of::<Row>() as u64);
}

/// The file: its header, each section's contents, then the section headers.
struct File {
    bytes: Vec<u8>,
    headers: Vec<SectionHeader64<LE>>,
    names: Vec<u8>,
}

impl File {
    fn with_capacity(capacity: usize) -> Self {
        let mut file = Self {
            bytes: Vec::with_capacity(capacity),
            // Each section and its relocations, the null one, three tables and the stack's note.
            headers: Vec::with_capacity(2 * SECTIONS.len() + 5),
            names: Vec::with_capacity(256),
        };
        file.section(&[], elf::SHT_NULL, 0, |_| {});
        file.bytes.resize(size_of::<FileHeader64<LE>>(), 0);
        file
    }

    fn section(
        &mut self,
        name: &[&str],
        kind: elf::SectionType,
        align: usize,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> &mut SectionHeader64<LE> {
        let start = self.bytes.len().next_multiple_of(align.max(1));
        self.bytes.resize(start, 0);
        write(&mut self.bytes);
        let name_offset = self.names.len() as u32;
        name.iter().for_each(|part| self.names.extend_from_slice(part.as_bytes()));
        self.names.push(0);
        self.headers.push_mut(SectionHeader64 {
            sh_name: U32::new(LE, name_offset),
            sh_type: U32::new(LE, kind),
            sh_flags: U64::new(LE, elf::SectionFlags(0)),
            sh_addr: U64::new(LE, 0),
            sh_offset: U64::new(LE, start as u64),
            sh_size: U64::new(LE, (self.bytes.len() - start) as u64),
            sh_link: U32::new(LE, 0),
            sh_info: U32::new(LE, 0),
            sh_addralign: U64::new(LE, align as u64),
            sh_entsize: U64::new(LE, 0),
        })
    }

    fn finish(mut self, machine: Machine) -> Vec<u8> {
        // The table of section names comes last, since it holds its own name too.
        let names_index = self.headers.len();
        self.section(&[".shstrtab"], elf::SHT_STRTAB, 1, |_| {});
        self.headers[names_index].sh_size = U64::new(LE, self.names.len() as u64);
        self.bytes.extend_from_slice(&self.names);

        let headers = self.bytes.len().next_multiple_of(8);
        self.bytes.resize(headers, 0);
        self.bytes.extend_from_slice(object::bytes_of_slice(&self.headers));
        let header = FileHeader64 {
            e_ident: elf::Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: elf::ELFOSABI_SYSV,
                abi_version: 0,
                padding: [0; 7],
            },
            e_type: U16::new(LE, elf::ET_REL),
            e_machine: U16::new(LE, elf::Machine(machine.number)),
            e_version: U32::new(LE, elf::EV_CURRENT.0.into()),
            e_entry: U64::new(LE, 0),
            e_phoff: U64::new(LE, 0),
            e_shoff: U64::new(LE, headers as u64),
            e_flags: U32::new(LE, elf::FileFlags(0)),
            e_ehsize: U16::new(LE, size_of::<FileHeader64<LE>>() as u16),
            e_phentsize: U16::new(LE, 0),
            e_phnum: U16::new(LE, 0),
            e_shentsize: U16::new(LE, size_of::<SectionHeader64<LE>>() as u16),
            e_shnum: U16::new(LE, self.headers.len() as u16),
            e_shstrndx: U16::new(LE, elf::SymbolSection(names_index as u16)),
        };
        self.bytes[..size_of_val(&header)].copy_from_slice(bytes_of(&header));
        self.bytes
    }
}
