//! Gathers code and data into an object, with the API's ELF writer.

use std::collections::HashMap;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{ExternalName, LibCall};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::{Context, FinalizedRelocTarget};
use flan_plugin_api::elf::{self, Machine, Object, RelocationKind, Section};
use flan_plugin_api::ir::SymbolId;
use flan_plugin_api::marker::Stamped;

use crate::calls::{Target, variadic_thunk};
use crate::unwind::UnwindTable;
use crate::{Fallible, aarch64};

const LIBRARY_CALLS: [(LibCall, &str); 3] =
    [(LibCall::Memcpy, "memcpy"), (LibCall::Memmove, "memmove"), (LibCall::Memset, "memset")];

pub struct ObjectFile<'a> {
    stamped: Stamped<'a>,
    isa: &'a dyn TargetIsa,
    object: Object,
    library_calls: HashMap<LibCall, SymbolId>,
    /// Where each [`Target::VariadicThunk`] is in the text section.
    thunks: HashMap<u32, usize>,
    unwind: UnwindTable,
}

impl<'a> ObjectFile<'a> {
    pub fn new(mut stamped: Stamped<'a>, isa: &'a dyn TargetIsa, machine: Machine) -> Self {
        let library_calls = LIBRARY_CALLS.map(|(call, name)| (call, stamped.import(name))).into();
        let mut object = Object::for_machine(machine);
        object.start(stamped.symbols().count());
        let unwind = UnwindTable::new(isa);
        Self { stamped, isa, object, library_calls, thunks: HashMap::new(), unwind }
    }

    /// Adds the function that `context` has just compiled.
    pub fn add_function(&mut self, symbol: SymbolId, context: &Context) -> Fallible {
        let code = context.compiled_code().ok_or("the function was not compiled")?;
        let start = append(&mut self.object, code.code_buffer(), code.buffer.alignment.max(16));
        self.object.define(symbol, Section::Text, start, code.code_buffer().len());
        for relocation in code.buffer.relocs() {
            let kind = match relocation.kind {
                Reloc::X86CallPCRel4 => RelocationKind::Call,
                Reloc::X86GOTPCRel4 => RelocationKind::GotLoad,
                Reloc::Arm64Call => aarch64::CALL26,
                Reloc::Aarch64AdrGotPage21 => aarch64::ADR_GOT_PAGE,
                Reloc::Aarch64Ld64GotLo12Nc => aarch64::LD64_GOT_LO12_NC,
                other => return Err(format!("unexpected relocation {other}").into()),
            };
            let (target, past) = self.target(&relocation.target, context)?;
            let (offset, addend) = (start + relocation.offset as usize, relocation.addend + past);
            self.object.relocate(Section::Text, offset, kind, target, addend);
        }
        self.unwind.add(start, code.create_unwind_info(self.isa)?);
        Ok(())
    }

    /// A symbol or section, and how far past it the target is.
    fn target(
        &mut self,
        target: &FinalizedRelocTarget,
        context: &Context,
    ) -> Fallible<(elf::Target, i64)> {
        let target = match target {
            FinalizedRelocTarget::ExternalName(ExternalName::User(name)) => {
                Target::from_name(&context.func.params.user_named_funcs()[*name])
            }
            FinalizedRelocTarget::ExternalName(ExternalName::LibCall(call))
                if let Some(&symbol) = self.library_calls.get(call) =>
            {
                Target::Symbol(symbol)
            }
            _ => return Err(format!("unexpected relocation against {target:?}").into()),
        };
        Ok(match target {
            Target::Symbol(symbol) => (elf::Target::Symbol(symbol), 0),
            Target::VariadicThunk(bytes) => {
                let thunk = self.thunks.entry(bytes);
                let offset =
                    thunk.or_insert_with(|| append(&mut self.object, &variadic_thunk(bytes), 1));
                (elf::Target::Section(Section::Text), *offset as i64)
            }
        })
    }

    pub fn finish(mut self) -> Fallible<Vec<u8>> {
        self.stamped.data().for_each(|data| self.object.add_data(data));
        self.unwind.write(&mut self.object)?;
        Ok(self.object.finish(self.stamped.symbols()))
    }
}

/// Adds machine code, and returns where it starts.
fn append(object: &mut Object, code: &[u8], align: u32) -> usize {
    let start = object.align(Section::Text, align as usize);
    object.bytes(Section::Text).extend(code);
    start
}
