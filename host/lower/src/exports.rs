//! The C functions behind `defexport`, and the start of a library.
//!
//! A library has no `main`, and the order of constructors is not ours to choose. So each export first
//! tests whether the library has started. In a live program an export calls the function's Fn value.

use flan_check::DefId;
use flan_check::tree::Instance;
use flan_plugin_api::Cpu;
use flan_plugin_api::ir::{self, Callee, Condition, Convention, Op, SymbolId, SymbolKind};
use flan_syntax::{Name, Position};

use crate::emit::{Address, Lowerer};
use crate::regions::Pun;
use crate::{Key, Lowering, runtime};

const WORD: u32 = 8;

impl Lowering<'_> {
    /// With `is_library`, the code is for the runtime that goes into libraries.
    pub fn for_library(self, is_library: bool) -> Self {
        Self { is_library, ..self }
    }

    /// Defines a library's exports. The first call of any makes sure that the processor is a `cpu`,
    /// and initialises `globals` in order. Returns the roots of the image.
    pub fn library_entries(&self, globals: &[DefId], cpu: Cpu) -> Vec<SymbolId> {
        self.glue(|lowerer| {
            let owner = lowerer.entry_point("flan.library");
            let start = lowerer.symbol(Key::Nested(owner, 1));
            lowerer.function(start, Convention::C, |lowerer| {
                if cpu.includes(Cpu::V3) {
                    lowerer.call_runtime(runtime::flan_require_x86_64_v3, []);
                }
                lowerer.register_files(&self.program.files().collect::<Vec<_>>());
                lowerer.register_anchors();
                lowerer.initialise_globals(globals);
                lowerer.effect(Op::Return(&[]));
                Vec::new()
            });
            lowerer.define_exports(Some(start))
        })
    }

    /// Defines the exports of a program that has a `main`, or of a live one, and returns them.
    pub fn program_exports(&self) -> Vec<SymbolId> {
        self.more_glue(|lowerer| lowerer.define_exports(None))
    }
}

impl Lowerer<'_, '_> {
    /// Notes that C makes an export's arguments, and sees its result.
    pub fn note_export(&mut self, instance: Instance) {
        let ty = self.lowering.function_type(instance);
        let (parameters, result) = ty.callable().expect("it is a function");
        parameters.iter().for_each(|&parameter| self.note_pun(Pun::To(parameter)));
        self.note_shared(result);
        if self.is_live() {
            self.lowering.mentions.passed_to_c.push(ty);
        }
    }

    fn define_exports(&mut self, start: Option<SymbolId>) -> Vec<SymbolId> {
        let exports = self.lowering.program.exports().into_iter();
        exports.map(|(symbol, it)| self.define_export(symbol, it.id.into(), start)).collect()
    }

    fn define_export(
        &mut self,
        name: Name,
        instance: Instance,
        start: Option<SymbolId>,
    ) -> SymbolId {
        let (ty, result) = (
            self.lowering.function_type(instance),
            self.lowering.signature(instance.definition).result,
        );
        let symbol = self.symbol(Key::External(name, SymbolKind::FUNCTION));
        let (body, convention) = (self.symbol(Key::Body(instance)), self.c_convention(result));
        if self.is_live() {
            self.function(symbol, convention, |lowerer| {
                lowerer.c_function(ty, |lowerer, operands| {
                    let (entry, (types, _)) =
                        (lowerer.entry_address(body, ty), ty.callable().expect("it is a Fn"));
                    lowerer.call_c(Callee::Address(entry), false, &operands, types, result, None)
                })
            });
            return symbol;
        }
        let is_visit = self.lowering.export_needs_visit(body);
        self.function(symbol, convention, |lowerer| {
            lowerer.c_function(ty, |lowerer, operands| {
                start.into_iter().for_each(|start| lowerer.start_library(start));
                let run = |lowerer: &mut Self| {
                    lowerer.call_instance(instance, &operands, result, Position::NONE, None)
                };
                if is_visit { lowerer.as_visit(symbol, run) } else { run(lowerer) }
            })
        });
        symbol
    }

    /// The address of the running thread's state, in a library. It ends no block.
    pub fn thread_state_in_library(&mut self) -> Address {
        let first = Address::from(self.runtime_address(runtime::flan_library_first_thread));
        let [pointer, state] = [0, WORD].map(|offset| self.load(ir::Type::I64, first.plus(offset)));
        let found = self.stack(WORD, WORD);
        self.store(found, state);
        let own = self.call_runtime(runtime::flan_thread_pointer, []);
        let is_another = self.compare(Condition::NE, own, pointer);
        self.call_runtime_if(is_another, runtime::flan_thread_state, [found.base]);
        self.load(ir::Type::PTR, found).into()
    }

    /// Has the runtime call `start`, unless it has done so.
    fn start_library(&mut self, start: SymbolId) {
        let flag = self.runtime_address(runtime::flan_library_has_started);
        let has_started = self.load_volatile(ir::Type::I32, flag);
        let condition = self.compare_with(Condition::EQ, has_started, 0);
        let start = self.symbol_address(start);
        self.call_runtime_if(condition, runtime::flan_library_start, [start]);
    }
}
