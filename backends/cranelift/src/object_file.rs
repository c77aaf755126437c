//! Gathers symbols, code and data into an ELF relocatable object.

use std::collections::HashMap;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::ExternalName;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::{Context, FinalizedRelocTarget};
use flan_plugin_api::ir::{self, Data, Visibility};
use flan_plugin_api::marker::Stamped;
use object::write::{
    Object, Relocation, SectionId, StandardSection, Symbol, SymbolId, SymbolSection,
};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope, elf,
};

use crate::Fallible;
use crate::calls::{Target, variadic_thunk};
use crate::unwind::UnwindTable;

pub struct ObjectFile<'a> {
    stamped: &'a Stamped<'a>,
    isa: &'a dyn TargetIsa,
    object: Object<'static>,
    text: SectionId,
    /// An import is added only when something refers to it.
    symbols: HashMap<ir::SymbolId, SymbolId>,
    /// What Cranelift's own code calls: `memcpy` and its like.
    library_calls: HashMap<String, SymbolId>,
    thunks: HashMap<u32, SymbolId>,
    unwind: UnwindTable,
}

impl<'a> ObjectFile<'a> {
    pub fn new(stamped: &'a Stamped<'a>, isa: &'a dyn TargetIsa) -> Self {
        let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
        let text = object.section_id(StandardSection::Text);
        // Without it, a linker makes the stack executable.
        object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
        let (symbols, library_calls, thunks) = Default::default();
        Self {
            stamped,
            isa,
            object,
            text,
            symbols,
            library_calls,
            thunks,
            unwind: UnwindTable::new(isa),
        }
    }

    fn symbol(&mut self, id: ir::SymbolId) -> SymbolId {
        *self.symbols.entry(id).or_insert_with(|| {
            let ir::Symbol { name, kind, visibility } = self.stamped.symbol(id);
            declare(&mut self.object, name, *kind, *visibility)
        })
    }

    fn target(&mut self, target: &FinalizedRelocTarget, context: &Context) -> Fallible<SymbolId> {
        let function = ir::SymbolKind::FUNCTION;
        match target {
            FinalizedRelocTarget::ExternalName(ExternalName::User(name)) => {
                Ok(match Target::from_name(&context.func.params.user_named_funcs()[*name]) {
                    Target::Symbol(symbol) => self.symbol(symbol),
                    Target::VariadicThunk(bytes) => {
                        *self.thunks.entry(bytes).or_insert_with(|| {
                            let name = format!("variadic#{bytes}");
                            let thunk =
                                declare(&mut self.object, &name, function, Visibility::LOCAL);
                            self.object.add_symbol_data(
                                thunk,
                                self.text,
                                &variadic_thunk(bytes),
                                16,
                            );
                            thunk
                        })
                    }
                })
            }
            FinalizedRelocTarget::ExternalName(ExternalName::LibCall(call)) => {
                let name = call.to_string().to_lowercase();
                Ok(*self.library_calls.entry(name).or_insert_with_key(|name| {
                    declare(&mut self.object, name, function, Visibility::DEFAULT)
                }))
            }
            _ => Err(format!("unexpected relocation against {target:?}").into()),
        }
    }

    /// Adds the function that `context` has just compiled.
    pub fn add_function(&mut self, id: ir::SymbolId, context: &Context) -> Fallible {
        let code = context.compiled_code().ok_or("the function was not compiled")?;
        let (symbol, align) = (self.symbol(id), code.buffer.alignment.max(16));
        let start =
            self.object.add_symbol_data(symbol, self.text, code.code_buffer(), align.into());
        for relocation in code.buffer.relocs() {
            let r_type = match relocation.kind {
                Reloc::X86CallPCRel4 => elf::R_X86_64_PLT32,
                Reloc::X86GOTPCRel4 => elf::R_X86_64_GOTPCREL,
                other => return Err(format!("unexpected relocation {other}").into()),
            };
            let relocation = Relocation {
                offset: start + u64::from(relocation.offset),
                symbol: self.target(&relocation.target, context)?,
                addend: relocation.addend,
                flags: RelocationFlags::Elf { r_type },
            };
            self.object.add_relocation(self.text, relocation)?;
        }
        self.unwind.add(start, code.create_unwind_info(self.isa)?);
        Ok(())
    }

    fn add_data(&mut self, data: &Data) -> Fallible {
        let (symbol, size, align) = (self.symbol(data.symbol), data.size.into(), data.align.into());
        if data.writable && data.bytes.is_empty() {
            let section = self.object.section_id(StandardSection::UninitializedData);
            self.object.add_symbol_bss(symbol, section, size, align);
            return Ok(());
        }
        let section = self.object.section_id(match (data.writable, data.relocations.is_empty()) {
            (true, _) => StandardSection::Data,
            (false, true) => StandardSection::ReadOnlyData,
            (false, false) => StandardSection::ReadOnlyDataWithRel,
        });
        let mut bytes = data.bytes.to_vec();
        bytes.resize(data.size as usize, 0);
        let start = self.object.add_symbol_data(symbol, section, &bytes, align);
        for relocation in &data.relocations {
            let relocation = Relocation {
                offset: start + u64::from(relocation.offset),
                symbol: self.symbol(relocation.symbol),
                addend: relocation.addend,
                flags: RelocationFlags::Elf { r_type: elf::R_X86_64_64 },
            };
            self.object.add_relocation(section, relocation)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Fallible<Vec<u8>> {
        self.stamped.data().try_for_each(|data| self.add_data(data))?;
        self.unwind.write(&mut self.object, self.text)?;
        Ok(self.object.write()?)
    }
}

/// Adds a symbol, which stays an import unless it is given contents.
fn declare(
    object: &mut Object,
    name: &str,
    kind: ir::SymbolKind,
    visibility: Visibility,
) -> SymbolId {
    let (kind, st_type) = match kind {
        ir::SymbolKind::FUNCTION => (SymbolKind::Text, elf::STT_FUNC),
        _ => (SymbolKind::Data, elf::STT_OBJECT),
    };
    let (scope, binding, visibility) = match visibility {
        Visibility::LOCAL => (SymbolScope::Compilation, elf::STB_LOCAL, elf::STV_DEFAULT),
        Visibility::HIDDEN => (SymbolScope::Linkage, elf::STB_GLOBAL, elf::STV_HIDDEN),
        Visibility::PROTECTED => (SymbolScope::Dynamic, elf::STB_GLOBAL, elf::STV_PROTECTED),
        _ => (SymbolScope::Dynamic, elf::STB_GLOBAL, elf::STV_DEFAULT),
    };
    let flags = SymbolFlags::Elf {
        st_info: elf::SymbolInfo::new(binding, st_type),
        st_other: visibility.into(),
    };
    let section = SymbolSection::Undefined;
    object.add_symbol(Symbol {
        name: name.into(),
        value: 0,
        size: 0,
        kind,
        scope,
        weak: false,
        section,
        flags,
    })
}
