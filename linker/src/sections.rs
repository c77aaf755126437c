//! The sections of the output.

use std::ops::{Index, IndexMut};

use object::elf::{self, SectionType};
use object::pod::{self, Pod};

/// How a section is mapped. Sections are laid out in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Constant,
    Code,
    /// Written by the dynamic linker, and read-only afterwards.
    Relocated,
    Writable,
    Unmapped,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SectionId(u8);

/// A place in the output, before the sections have addresses.
#[derive(Clone, Copy)]
pub struct Location {
    pub section: SectionId,
    pub offset: u64,
}

#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub name: &'a [u8],
    pub kind: SectionType,
    pub access: Access,
    pub align: u64,
    pub entry_size: u64,
    pub info: u32,
    pub size: u64,
    pub address: u64,
    pub file_offset: u64,
    /// Its place among the section headers. An empty section has none, and keeps 0.
    pub header_index: u16,
}

impl<'a> Section<'a> {
    const fn new(
        name: &'a [u8],
        kind: SectionType,
        access: Access,
        align: u64,
        entry_size: u64,
    ) -> Self {
        Self {
            name,
            kind,
            access,
            align,
            entry_size,
            info: 0,
            size: 0,
            address: 0,
            file_offset: 0,
            header_index: 0,
        }
    }
}

macro_rules! standard_sections {
    ($($id:ident $name:literal $kind:ident $access:ident $align:literal $entry_size:literal,)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Position { $($id),* }
        $(pub const $id: SectionId = SectionId(Position::$id as u8);)*
        const STANDARD: &[Section<'static>] =
            &[$(Section::new($name, elf::$kind, Access::$access, $align, $entry_size)),*];
    };
}

// ABSOLUTE stays empty and at address 0, so that a plain number is a `Location` too. So does
// IMAGE, but it moves with the image when that is loaded. The numbers are each section's alignment
// and the size of its entries.
standard_sections! {
    ABSOLUTE        b""               SHT_NULL        Unmapped  1  0,
    IMAGE           b""               SHT_NULL        Unmapped  1  0,
    INTERPRETER     b".interp"        SHT_PROGBITS    Constant  1  0,
    HASH            b".gnu.hash"      SHT_GNU_HASH    Constant  8  0,
    DYNAMIC_SYMBOLS b".dynsym"        SHT_DYNSYM      Constant  8  24,
    DYNAMIC_STRINGS b".dynstr"        SHT_STRTAB      Constant  1  0,
    VERSIONS        b".gnu.version"   SHT_GNU_VERSYM  Constant  2  2,
    VERSION_NEEDS   b".gnu.version_r" SHT_GNU_VERNEED Constant  8  0,
    RELOCATIONS     b".rela.dyn"      SHT_RELA        Constant  8  24,
    CONSTANTS       b".rodata"        SHT_PROGBITS    Constant  1  0,
    UNWIND_INDEX    b".eh_frame_hdr"  SHT_PROGBITS    Constant  4  0,
    UNWIND          b".eh_frame"      SHT_PROGBITS    Constant  8  0,
    PLT             b".plt"           SHT_PROGBITS    Code      8  8,
    DETOURS         b".text.detours"  SHT_PROGBITS    Code      1  0,
    TEXT            b".text"          SHT_PROGBITS    Code      1  0,
    THREAD_DATA     b".tdata"         SHT_PROGBITS    Relocated 1  0,
    CONSTRUCTORS    b".init_array"    SHT_INIT_ARRAY  Relocated 8  8,
    DESTRUCTORS     b".fini_array"    SHT_FINI_ARRAY  Relocated 8  8,
    RELOCATED_DATA  b".data.rel.ro"   SHT_PROGBITS    Relocated 1  0,
    DYNAMIC         b".dynamic"       SHT_DYNAMIC     Relocated 8  16,
    GOT             b".got"           SHT_PROGBITS    Relocated 8  8,
    DATA            b".data"          SHT_PROGBITS    Writable  1  0,
    ZEROS           b".bss"           SHT_NOBITS      Writable  1  0,
    LIBRARY_LIST    b".libraries"     SHT_PROGBITS    Unmapped  1  0,
    SYMBOLS         b".symtab"        SHT_SYMTAB      Unmapped  8  24,
    STRINGS         b".strtab"        SHT_STRTAB      Unmapped  1  0,
    SECTION_NAMES   b".shstrtab"      SHT_STRTAB      Unmapped  1  0,
}

/// The standard sections, then one for each kind of debugging information, and for each part of
/// a section that is yet to be gathered.
pub struct Sections<'a>(Vec<Section<'a>>);

impl Default for Sections<'_> {
    fn default() -> Self {
        Self(STANDARD.to_vec())
    }
}

impl<'a> Sections<'a> {
    /// The further section with this name, or `None` if there are too many.
    pub fn named(&mut self, name: &'a [u8]) -> Option<SectionId> {
        let known = self.0[STANDARD.len()..].iter().position(|section| section.name == name);
        let position = known.map_or(self.0.len(), |position| STANDARD.len() + position);
        let id = SectionId(position.try_into().ok()?);
        if known.is_none() {
            self.0.push(Section::new(name, elf::SHT_PROGBITS, Access::Unmapped, 1, 0));
        }
        Some(id)
    }

    pub fn has_debugging(&self) -> bool {
        self.0[STANDARD.len()..].iter().any(|section| section.name.starts_with(b".debug_"))
    }

    /// Adds `size` bytes to the end of a section.
    pub fn reserve(&mut self, id: SectionId, size: u64, align: u64) -> Location {
        let section = &mut self[id];
        let offset = section.size.next_multiple_of(align);
        section.size = offset + size;
        section.align = section.align.max(align);
        Location { section: id, offset }
    }

    pub fn ids(&self) -> impl Iterator<Item = SectionId> + use<> {
        (1..self.0.len()).map(|position| SectionId(position as u8))
    }

    /// The sections that are not empty.
    pub fn present(&self) -> impl Iterator<Item = (SectionId, &Section<'a>)> {
        self.ids().map(|id| (id, &self[id])).filter(|(_, section)| section.size != 0)
    }

    pub fn address(&self, location: Location) -> u64 {
        self[location.section].address.wrapping_add(location.offset)
    }

    /// A section's part of the image.
    pub fn bytes<'image>(&self, id: SectionId, image: &'image mut [u8]) -> &'image mut [u8] {
        &mut image[self[id].file_offset as usize..][..self[id].size as usize]
    }

    /// A section's part of the image, as a table.
    pub fn table<'image, T: Pod>(&self, id: SectionId, image: &'image mut [u8]) -> &'image mut [T] {
        pod::slice_from_all_bytes_mut(self.bytes(id, image)).expect("a table has whole entries")
    }
}

impl<'a> Index<SectionId> for Sections<'a> {
    type Output = Section<'a>;

    fn index(&self, id: SectionId) -> &Section<'a> {
        &self.0[usize::from(id.0)]
    }
}

impl IndexMut<SectionId> for Sections<'_> {
    fn index_mut(&mut self, id: SectionId) -> &mut Self::Output {
        &mut self.0[usize::from(id.0)]
    }
}

impl Location {
    pub fn plus(self, addend: i64) -> Self {
        Self { offset: self.offset.wrapping_add_signed(addend), ..self }
    }
}

impl SectionId {
    pub fn standard_name(self) -> &'static [u8] {
        STANDARD[usize::from(self.0)].name
    }

    /// The size of a standard section that is a table with so many entries.
    pub fn table_size(self, entries: usize) -> u64 {
        STANDARD[usize::from(self.0)].entry_size * entries as u64
    }

    pub fn at(self, offset: u64) -> Location {
        Location { section: self, offset }
    }
}
