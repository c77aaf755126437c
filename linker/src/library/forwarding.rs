//! An object whose functions lead to addresses that are known only once it is loaded.

use object::write::{Object, Relocation, StandardSection, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SectionFlags, SectionKind,
    SymbolFlags, SymbolKind, SymbolScope, elf,
};

const WORD: usize = size_of::<u64>();

// Each is followed by a 32-bit distance.
const JMP_THROUGH_RIP: &[u8] = &[0xff, 0x25];
const LEA_RDI: &[u8] = &[0x48, 0x8d, 0x3d];
const LEA_RSI: &[u8] = &[0x48, 0x8d, 0x35];
const JMP: &[u8] = &[0xe9];

/// The symbol of the table.
pub const TABLE: &str = "flan.forwarded";

/// A C function of another object's that is called, as the object is loaded, with its table and with
/// `argument` as a C string.
#[derive(Clone, Copy)]
pub struct Filler<'f> {
    /// Its symbol.
    pub function: &'f str,
    /// It has no NUL.
    pub argument: &'f str,
}

/// Defines each of `functions` as a jump through its word of a table.
pub fn forwarding_object(functions: &[&str], filler: Option<Filler<'_>>) -> Vec<u8> {
    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let [text, table, constants] =
        [StandardSection::Text, StandardSection::Data, StandardSection::ReadOnlyData]
            .map(|section| object.section_id(section));
    object.append_section_data(table, &vec![0; WORD * functions.len()], WORD as u64);
    let function = |name: &str, section, value, size| Symbol {
        name: name.into(),
        value,
        size,
        kind: SymbolKind::Text,
        scope: SymbolScope::Dynamic,
        weak: false,
        section,
        flags: SymbolFlags::None,
    };
    let relocate = |object: &mut Object<'_>, section, offset, symbol, addend, r_type| {
        let relocation =
            Relocation { offset, symbol, addend, flags: RelocationFlags::Elf { r_type } };
        object.add_relocation(section, relocation).expect("ELF has this relocation");
    };
    // Gives where the instruction starts, and its size.
    let emit = |object: &mut Object<'_>, opcode: &[u8], symbol, offset: usize| {
        let code = [opcode, &[0; 4]].concat();
        let start = object.append_section_data(text, &code, 1);
        let place = start + opcode.len() as u64;
        relocate(object, text, place, symbol, offset as i64 - 4, elf::R_X86_64_PC32);
        (start, code.len() as u64)
    };

    let whole = function(TABLE, SymbolSection::Section(table), 0, (WORD * functions.len()) as u64);
    object.add_symbol(Symbol { kind: SymbolKind::Data, ..whole });
    let table = object.section_symbol(table);
    for (index, name) in functions.iter().enumerate() {
        let (start, size) = emit(&mut object, JMP_THROUGH_RIP, table, WORD * index);
        object.add_symbol(function(name, SymbolSection::Section(text), start, size));
    }

    if let Some(filler) = filler {
        object.append_section_data(constants, &[filler.argument.as_bytes(), &[0]].concat(), 1);
        let [code, argument] = [text, constants].map(|section| object.section_symbol(section));
        let fill = object.add_symbol(function(filler.function, SymbolSection::Undefined, 0, 0));
        let (constructor, _) = emit(&mut object, LEA_RDI, table, 0);
        emit(&mut object, LEA_RSI, argument, 0);
        emit(&mut object, JMP, fill, 0);
        let list = object.add_section(Vec::new(), b".init_array".into(), SectionKind::Data);
        let (sh_type, sh_flags) = (elf::SHT_INIT_ARRAY, elf::SHF_ALLOC | elf::SHF_WRITE);
        object.section_mut(list).flags = SectionFlags::Elf { sh_type, sh_flags };
        object.append_section_data(list, &[0; WORD], WORD as u64);
        relocate(&mut object, list, 0, code, constructor as i64, elf::R_X86_64_64);
    }
    object.write().expect("the object is well formed")
}
