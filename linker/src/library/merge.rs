//! Merges relocatable objects into one, as `ld -r` does, and makes all but some of its symbols local.

use object::elf::{self, SymbolInfo, SymbolOther};
use object::read::elf::ElfFile64;
use object::write::{self, Relocation, SectionId, SymbolId, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, Object, ObjectSection, ObjectSymbol, RelocationTarget,
    SectionFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope,
};
use rustc_hash::FxHashMap;

use crate::error::{LinkError, text};
use crate::unwind;

type File<'a> = ElfFile64<'a, Endianness>;
type Failure = Box<dyn std::error::Error>;

/// Where an input's section lies in the output.
#[derive(Clone, Copy)]
struct Placement {
    section: SectionId,
    offset: u64,
}

struct Merger<'a> {
    output: write::Object<'static>,
    exports: &'a [&'a str],
    sections: FxHashMap<&'a [u8], SectionId>,
    /// What each global name stands for, and whether that is a weak definition or a weak import.
    globals: FxHashMap<&'a [u8], (SymbolId, bool)>,
}

/// One input's sections and symbols in the output, by their indices. A section's symbol comes with
/// the offset at which that input's part begins.
#[derive(Default)]
struct Renumbering {
    placements: FxHashMap<usize, Placement>,
    symbols: FxHashMap<usize, (SymbolId, u64)>,
}

/// The names that an object needs from elsewhere.
pub fn imports_of(object: &[u8]) -> Vec<&str> {
    let Ok(file) = File::parse(object) else { return Vec::new() };
    file.symbols().filter(ObjectSymbol::is_undefined).filter_map(|it| it.name().ok()).collect()
}

pub fn merge(objects: &[&[u8]], exports: &[&str]) -> Result<Vec<u8>, LinkError> {
    let output = write::Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let mut merger =
        Merger { output, exports, sections: FxHashMap::default(), globals: FxHashMap::default() };
    for (object, bytes) in objects.iter().enumerate() {
        merger.add(bytes).map_err(|failure| match failure.downcast() {
            Ok(error) => *error,
            Err(other) => LinkError::Malformed { object, reason: other.to_string() },
        })?;
    }
    // Without it, a C linker would make the stack executable.
    merger.output.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
    merger.output.write().map_err(|_| LinkError::TooLarge)
}

impl<'a> Merger<'a> {
    fn add(&mut self, bytes: &'a [u8]) -> Result<(), Failure> {
        let (file, mut renumbering) = (File::parse(bytes)?, Renumbering::default());
        self.add_sections(&file, &mut renumbering)?;
        self.add_symbols(&file, &mut renumbering)?;
        for section in file.sections() {
            let Some(placement) = renumbering.placements.get(&section.index().0) else { continue };
            for (offset, relocation) in section.relocations() {
                let RelocationTarget::Symbol(index) = relocation.target() else { continue };
                let found = renumbering.symbols.get(&index.0);
                let &(symbol, start) =
                    found.ok_or("a relocation leads out of the loaded sections")?;
                let (addend, flags) = (relocation.addend() + start as i64, relocation.flags());
                let relocation =
                    Relocation { offset: placement.offset + offset, symbol, addend, flags };
                self.output.add_relocation(placement.section, relocation)?;
            }
        }
        Ok(())
    }

    /// Joins those of one name. Groups are dissolved, since their symbols become local.
    fn add_sections(&mut self, file: &File<'a>, into: &mut Renumbering) -> Result<(), Failure> {
        for input in file.sections() {
            let SectionFlags::Elf { sh_type, sh_flags } = input.flags() else { continue };
            let (name, is_loaded) = (input.name_bytes()?, sh_flags.contains(elf::SHF_ALLOC));
            if !is_loaded && !name.starts_with(b".debug_") {
                continue;
            }
            let section = *self.sections.entry(name).or_insert_with(|| {
                let section = self.output.add_section(Vec::new(), name.into(), input.kind());
                let kept = elf::SHF_ALLOC | elf::SHF_WRITE | elf::SHF_EXECINSTR | elf::SHF_TLS;
                let sh_flags = sh_flags & kept;
                self.output.section_mut(section).flags = SectionFlags::Elf { sh_type, sh_flags };
                section
            });
            // Padding, or an object's own terminator, would end a list of records.
            let (data, align) = match name {
                b".eh_frame" => {
                    let records = unwind::records(input.data()?, |_| {});
                    (records.ok_or("an unwind record is cut short")?, 1)
                }
                _ => (input.data()?, if is_loaded { input.align().max(1) } else { 1 }),
            };
            let offset = match self.output.section(section).is_bss() {
                true => self.output.append_section_bss(section, input.size(), align),
                false => self.output.append_section_data(section, data, align),
            };
            into.placements.insert(input.index().0, Placement { section, offset });
        }
        Ok(())
    }

    fn add_symbols(&mut self, file: &File<'a>, into: &mut Renumbering) -> Result<(), Failure> {
        for input in file.symbols() {
            let placement =
                input.section_index().map(|index| into.placements.get(&index.0).copied());
            let (section, start) = match (placement, input.section()) {
                (Some(Some(Placement { section, offset })), _)
                    if input.kind() == SymbolKind::Section =>
                {
                    into.symbols
                        .insert(input.index().0, (self.output.section_symbol(section), offset));
                    continue;
                }
                (Some(Some(placement)), _) => {
                    (SymbolSection::Section(placement.section), placement.offset)
                }
                (None, object::SymbolSection::Undefined) => (SymbolSection::Undefined, 0),
                (None, object::SymbolSection::Absolute) => (SymbolSection::Absolute, 0),
                (None, object::SymbolSection::Common) => {
                    return Err("it has a common symbol".into());
                }
                _ => continue,
            };
            let (name, is_import) = (input.name_bytes()?, input.is_undefined());
            let is_export =
                !input.is_local() && self.exports.iter().any(|it| it.as_bytes() == name);
            let (binding, scope) = if is_import && input.is_weak() {
                (elf::STB_WEAK, SymbolScope::Dynamic)
            } else if is_import || is_export {
                (elf::STB_GLOBAL, SymbolScope::Dynamic)
            } else {
                (elf::STB_LOCAL, SymbolScope::Compilation)
            };
            let st_info = SymbolInfo::new(binding, input.elf_symbol().st_type());
            let symbol = write::Symbol {
                name: name.into(),
                value: start + input.address(),
                size: input.size(),
                // `flags` gives the real type.
                kind: SymbolKind::Label,
                scope,
                weak: binding == elf::STB_WEAK,
                section,
                flags: SymbolFlags::Elf { st_info, st_other: SymbolOther(elf::STV_DEFAULT.0) },
            };
            let id = match input.is_local() {
                true => self.output.add_symbol(symbol),
                false => self.add_global(name, symbol, input.is_weak())?,
            };
            into.symbols.insert(input.index().0, (id, 0));
        }
        Ok(())
    }

    /// Of two accounts of a name, a definition wins over an import, and then a strong one over a weak.
    fn add_global(
        &mut self,
        name: &'a [u8],
        symbol: write::Symbol,
        is_weak: bool,
    ) -> Result<SymbolId, LinkError> {
        let Some((id, was_weak)) = self.globals.get_mut(name) else {
            let id = self.output.add_symbol(symbol);
            self.globals.insert(name, (id, is_weak));
            return Ok(id);
        };
        let known = self.output.symbol_mut(*id);
        // Each is whether it is defined, and whether it is strong.
        let (old, new) = ((!known.is_undefined(), !*was_weak), (!symbol.is_undefined(), !is_weak));
        if [old, new] == [(true, true); 2] {
            return Err(LinkError::Duplicate { symbol: text(name) });
        }
        if new > old {
            (*known, *was_weak) = (symbol, is_weak);
        }
        Ok(*id)
    }
}
