//! The entry points of a program and of a macro module.

use flan_check::tree::Instance;
use flan_check::{Declaration, DefId, Signature, Type};
use flan_plugin_api::Cpu;
use flan_plugin_api::ir::{self, Callee, Convention, Op, SymbolId, Value};
use flan_syntax::{FileId, Position};

use crate::calls::Operands;
use crate::emit::{Address, Lowerer, Operand};
use crate::places::Place;
use crate::{Key, Lowering, runtime};
use flan_runtime::abi::MACRO_ENTRY;

impl Lowering<'_> {
    pub(crate) fn signature(&self, id: DefId) -> &Signature {
        match self.program.definition(id).checked_declaration() {
            Some(Declaration::Function(signature)) => signature,
            _ => unreachable!("a function that is in use has a signature"),
        }
    }

    pub fn function_type(&self, instance: Instance) -> Type {
        self.signature(instance.definition).function_type(instance.arguments)
    }

    /// Defines C's `main`, which initialises `globals` in order and calls Flan's. It first makes
    /// sure that the processor is a `cpu`. Returns the roots of the image.
    pub fn program_entry(&self, main: DefId, globals: &[DefId], cpu: Cpu) -> Vec<SymbolId> {
        self.glue(|lowerer| {
            let entry = lowerer.entry_point("main");
            let start = lowerer.symbol(Key::Nested(entry, 1));
            lowerer.function(start, Convention::C, |lowerer| {
                lowerer.register_files(&self.program.files().collect::<Vec<_>>());
                lowerer.register_anchors();
                lowerer.initialise_globals(globals);
                lowerer.call_main(main)
            });
            lowerer.function(entry, Convention::C, |lowerer| {
                let arguments = [
                    lowerer.parameter(ir::Type::I32),
                    lowerer.parameter(ir::Type::PTR),
                    lowerer.symbol_address(start),
                ];
                if cpu.includes(Cpu::V3) {
                    lowerer.call_runtime(runtime::flan_require_x86_64_v3, []);
                }
                let status = lowerer.call_runtime(runtime::flan_run_main, arguments);
                lowerer.effect(Op::Return(&[status]));
                vec![ir::Type::I32]
            });
            vec![entry]
        })
    }

    /// Defines [`MACRO_ENTRY`], which sets `globals` afresh and calls the macro. Returns the roots
    /// of the image.
    pub fn macro_entry(&self, id: DefId, globals: &[DefId]) -> Vec<SymbolId> {
        let Signature { parameters, result: form, variadic, .. } = self.signature(id);
        self.glue(|lowerer| {
            let entry = lowerer.entry_point(MACRO_ENTRY);
            lowerer.function(entry, Convention::C, |lowerer| {
                let forms = Address::from(lowerer.parameter(ir::Type::PTR));
                let (count, result) =
                    (lowerer.parameter(ir::Type::I64), lowerer.parameter(ir::Type::PTR));
                lowerer.initialise_globals(globals);
                let (fixed, nth) = (parameters.len() as u32 - u32::from(*variadic), |index| {
                    forms.plus(index * form.size())
                });
                let mut operands: Operands = (0..fixed)
                    .map(|index| lowerer.read(&Place::Memory(nth(index)), *form))
                    .collect();
                if *variadic {
                    let rest = lowerer.binary_with(ir::Opcode::SUB, count, fixed.into());
                    operands.push(Operand::pair(lowerer.pointer(nth(fixed)), rest));
                }
                let expansion =
                    lowerer.call_instance(id.into(), &operands, *form, Position::NONE, None);
                lowerer.store_value(result.into(), *form, &expansion);
                lowerer.effect(Op::Return(&[]));
                Vec::new()
            });
            vec![entry]
        })
    }
}

impl Lowerer<'_, '_> {
    /// A pointer and a length.
    pub fn text(&mut self, text: &str) -> [Value; 2] {
        [self.bytes(text.as_bytes()), self.word(text.len() as u64)]
    }

    /// Tells the runtime the paths that go with the file numbers in sites.
    pub fn register_files(&mut self, files: &[FileId]) {
        for source in files.iter().filter_map(|&file| self.lowering.program.source(file)) {
            let (file, [path, len]) = (self.word(source.start.file().0), self.text(&source.path));
            self.call_runtime(runtime::flan_register_file, [file, path, len]);
        }
    }

    pub fn initialise_globals(&mut self, globals: &[DefId]) {
        self.start_memory_checks();
        let symbols = &self.lowering.symbols;
        for initialiser in globals.iter().filter_map(|&id| symbols.find(&Key::Initialiser(id))) {
            self.call(Callee::Symbol(initialiser), Convention::PRIVATE, &[]);
            if self.lowering.is_live_program() {
                self.call_runtime(runtime::flan_dev_initialised, []);
            }
        }
    }

    /// Ends a C function by returning the exit status that `main` gives.
    pub fn call_main(&mut self, main: DefId) -> Vec<ir::Type> {
        let result = self.lowering.signature(main).result;
        let value = self.call_instance(main.into(), &[], result, Position::NONE, None);
        let status =
            value.scalars().first().copied().unwrap_or_else(|| self.constant(ir::Type::I32, 0));
        self.effect(Op::Return(&[status]));
        vec![ir::Type::I32]
    }
}
