//! Writes DWARF into an [`Object`], for backends that encode their own instructions.
//!
//! While it compiles a described function, a backend fills in a [`Placement`]. Once all the code
//! and data are in the object, it calls [`add`].

mod functions;
mod types;

use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, Expression, FileId, LineProgram, LineString,
    RelocateWriter, Relocation, RelocationTarget, Sections, UnitEntryId,
};
use gimli::{DwAt, DwTag, Encoding, Format, LineEncoding, LittleEndian, SectionId};

use crate::CompileError;
use crate::debug::{Global, Info, Position};
use crate::elf::{Object, RelocationKind, Section, Target};
use crate::ir::SymbolId;

const ENCODING: Encoding = Encoding { format: Format::Dwarf32, version: 4, address_size: 8 };

/// Where the parts of one described function have gone.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// Its index in [`Info::functions`].
    pub function: usize,
    /// Its offsets in the text section.
    pub code: std::ops::Range<usize>,
    /// For each slot, its offset from `rbp`.
    pub slots: Vec<i32>,
    /// In the order of their code. What comes before the first is the prologue.
    pub stretches: Vec<Stretch>,
}

/// Machine code that comes from one row. It ends where the next starts, and may be empty.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    /// Its offset from the start of the function.
    pub offset: u32,
    /// The index of its row, or `None` for a part of the prologue that is out of line.
    pub row: Option<usize>,
    /// Whether it is the first code of its line, and so the place for a breakpoint.
    pub starts_line: bool,
}

/// Adds one compilation unit that describes the placed functions, and every global.
pub fn add(object: &mut Object, info: &Info, placements: &[Placement]) -> Result<(), CompileError> {
    let mut unit = Unit::new(info, object.bytes(Section::Text).len());
    unit.types();
    info.globals.iter().for_each(|global| unit.global(global));
    placements.iter().for_each(|placement| unit.function(placement));

    let mut sections = Sections::new(Written::default());
    let written = unit.dwarf.write(&mut sections);
    written.map_err(|error| CompileError::new(format!("cannot write DWARF: {error}")))?;
    for id in SECTIONS {
        let section = sections.get(id).expect("gimli writes it");
        let relocations = section.relocations.iter().map(|relocation| {
            let (kind, target) = match relocation.target {
                RelocationTarget::Section(id) => {
                    let index = SECTIONS.iter().position(|&known| known == id);
                    (RelocationKind::Offset, Target::Unloaded(index.expect("DWARF 4 has no other")))
                }
                RelocationTarget::Symbol(TEXT) => {
                    (RelocationKind::Absolute, Target::Section(Section::Text))
                }
                RelocationTarget::Symbol(symbol) => {
                    (RelocationKind::Absolute, Target::Symbol(SymbolId(symbol as u32)))
                }
            };
            (relocation.offset, kind, target, relocation.addend)
        });
        object.add_unloaded(id.name(), section.bytes.slice(), relocations);
    }
    Ok(())
}

const SECTIONS: [SectionId; 5] = [
    SectionId::DebugAbbrev,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugRanges,
    SectionId::DebugStr,
];

/// Among the symbols of gimli's addresses, the start of the text section.
const TEXT: usize = usize::MAX;

fn code_address(offset: usize) -> Address {
    Address::Symbol { symbol: TEXT, addend: offset as i64 }
}

struct Unit<'a> {
    info: &'a Info,
    dwarf: DwarfUnit,
    files: Vec<FileId>,
    types: Vec<UnitEntryId>,
}

impl<'a> Unit<'a> {
    fn new(info: &'a Info, code_size: usize) -> Self {
        let text = |text: &str| LineString::String(text.into());
        let (directory, name) = (text(&info.directory), text(&info.files[0]));
        let mut lines =
            LineProgram::new(ENCODING, LineEncoding::default(), directory, None, name, None);
        let start = lines.default_directory();
        let files = info.files.iter().map(|path| lines.add_file(text(path), start, None)).collect();
        let mut dwarf = DwarfUnit::new(ENCODING);
        dwarf.unit.line_program = lines;

        let mut unit = Self { info, dwarf, files, types: Vec::new() };
        let root = unit.dwarf.unit.root();
        unit.set_text(root, gimli::DW_AT_producer, "Flan");
        // DWARF has no number for Flan, whose data is laid out as C's is.
        unit.set(root, gimli::DW_AT_language, AttributeValue::Language(gimli::DW_LANG_C99));
        unit.set_text(root, gimli::DW_AT_name, &info.files[0]);
        unit.set_text(root, gimli::DW_AT_comp_dir, &info.directory);
        unit.set_code(root, 0..code_size);
        unit
    }

    fn global(&mut self, global: &Global) {
        let entry = self.add_named(self.dwarf.unit.root(), gimli::DW_TAG_variable, &global.name);
        self.set_type(entry, global.ty);
        self.set_position(entry, global.position);
        if global.is_external {
            self.set(entry, gimli::DW_AT_external, AttributeValue::FlagPresent);
        }
        let mut location = Expression::new();
        location.op_addr(Address::Symbol { symbol: global.symbol.index(), addend: 0 });
        if global.is_indirect {
            location.op_deref();
        }
        self.set(entry, gimli::DW_AT_location, AttributeValue::Exprloc(location));
    }

    fn add_named(&mut self, parent: UnitEntryId, tag: DwTag, name: &str) -> UnitEntryId {
        let entry = self.dwarf.unit.add(parent, tag);
        self.set_text(entry, gimli::DW_AT_name, name);
        entry
    }

    fn set(&mut self, entry: UnitEntryId, attribute: DwAt, value: AttributeValue) {
        self.dwarf.unit.get_mut(entry).set(attribute, value);
    }

    fn set_number(&mut self, entry: UnitEntryId, attribute: DwAt, number: impl Into<u64>) {
        self.set(entry, attribute, AttributeValue::Udata(number.into()));
    }

    fn set_text(&mut self, entry: UnitEntryId, attribute: DwAt, text: &str) {
        if !text.is_empty() {
            let text = self.dwarf.strings.add(text);
            self.set(entry, attribute, AttributeValue::StringRef(text));
        }
    }

    fn set_type(&mut self, entry: UnitEntryId, ty: u32) {
        self.set(entry, gimli::DW_AT_type, AttributeValue::UnitRef(self.types[ty as usize]));
    }

    fn set_position(&mut self, entry: UnitEntryId, position: Position) {
        let file = AttributeValue::FileIndex(Some(self.files[position.file as usize]));
        self.set(entry, gimli::DW_AT_decl_file, file);
        self.set_number(entry, gimli::DW_AT_decl_line, position.line);
    }

    fn set_code(&mut self, entry: UnitEntryId, code: std::ops::Range<usize>) {
        self.set(entry, gimli::DW_AT_low_pc, AttributeValue::Address(code_address(code.start)));
        self.set_number(entry, gimli::DW_AT_high_pc, code.len() as u64);
    }
}

/// A section as gimli leaves it.
#[derive(Clone)]
struct Written {
    bytes: EndianVec<LittleEndian>,
    relocations: Vec<Relocation>,
}

impl Default for Written {
    fn default() -> Self {
        Self { bytes: EndianVec::new(LittleEndian), relocations: Vec::new() }
    }
}

impl RelocateWriter for Written {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: Relocation) {
        self.relocations.push(relocation);
    }
}
