//! How code in a live program reaches what outlives its module.
//!
//! The program itself defines its cells and globals. A later module imports those, and reaches
//! every other cell and global, and all Fn entries and literals, through a slot that its installer
//! fills from the runtime's registry. So nothing lasting ever points into such a module.

use flan_check::tree::{self, Instance};
use flan_check::{DefId, DefKind, Type};
use flan_plugin_api::ir::{self, Convention, Data, Op, Relocation, SymbolId, Value};
use rustc_hash::FxHashSet;

use crate::emit::Lowerer;
use crate::stops::Stops;
use crate::{Content, Fingerprints, Key, Lowering, Target};

#[derive(Clone, Copy)]
pub struct LiveTarget<'l> {
    /// The keys of the cells and globals that the program defines. Absent when it is the program
    /// that is being built.
    pub resident: Option<&'l FxHashSet<String>>,
    pub fingerprints: &'l Fingerprints,
    /// Tells this module's anonymous functions from those of every other.
    pub serial: u64,
}

impl LiveTarget<'_> {
    pub(crate) fn is_program(self) -> bool {
        self.resident.is_none()
    }
}

impl Lowering<'_> {
    /// The key in the frame records of expressions.
    pub const EXPRESSION_KEY: &'static str = "expression";

    pub(crate) fn live(&self) -> LiveTarget<'_> {
        if let Target::Live(live) = self.target {
            live
        } else {
            unreachable!("only a live program has keys")
        }
    }

    /// The registry's name for a cell. Another signature or layout gives another cell, so that
    /// old callers keep a body that fits them.
    pub fn cell_key(&self, instance: Instance) -> String {
        let types = instance.arguments.iter().copied().chain([self.function_type(instance)]);
        let fingerprint = types.fold(0, |hash, ty| {
            flan_runtime::abi::hash_step(hash, self.live().fingerprints.of(ty))
        });
        format!("{} {fingerprint:016x}", self.instance_name(instance))
    }

    /// The registry's name for a global. A variable's outlasts its type, since it is migrated. A
    /// constant of another type is simply another constant.
    pub fn global_key(&self, id: DefId) -> String {
        let name = self.instance_name(id.into());
        match self.program.definition(id).kind {
            DefKind::Variable => format!("{name} global"),
            _ => format!(
                "{name} constant {:016x}",
                self.live().fingerprints.of(self.global_type(id))
            ),
        }
    }

    /// The registry's name for the cell behind the Fn values of the function whose cell is `key`.
    pub fn entry_key(key: &str) -> String {
        format!("{key} Fn")
    }

    /// The registry's name for a cell, a global or a Fn entry.
    pub fn registry_key(&self, symbol: SymbolId) -> Option<String> {
        match self.symbols.get(symbol).key {
            Key::Cell(instance) => Some(self.cell_key(instance)),
            Key::Global(id) => Some(self.global_key(id)),
            Key::Element(_) => self.name(symbol),
            Key::Entry(target, _) => Some(Self::entry_key(&match self.symbols.get(target).key {
                Key::Body(instance) => self.cell_key(instance),
                _ => {
                    format!("{} {}", self.name(target)?.strip_prefix("flan.")?, self.live().serial)
                }
            })),
            _ => None,
        }
    }

    fn needs_slot(&self, symbol: SymbolId) -> bool {
        let Target::Live(LiveTarget { resident, .. }) = self.target else { return false };
        match (&self.symbols.get(symbol).key, resident) {
            (Key::Entry(..), _) | (Key::Bytes(_), Some(_)) => true,
            (_, Some(resident)) => {
                self.registry_key(symbol).is_some_and(|key| !resident.contains(&key))
            }
            (_, None) => false,
        }
    }
}

impl<'a> Lowerer<'_, 'a> {
    #[inline]
    pub fn is_live(&self) -> bool {
        matches!(self.lowering.target, Target::Live(_))
    }

    /// The slot through which this module reaches `symbol`, if it needs one.
    pub fn slot_for(&mut self, symbol: SymbolId) -> Option<SymbolId> {
        self.lowering.needs_slot(symbol).then(|| self.symbol(Key::Slot(symbol)))
    }

    /// An address for `symbol` that stays valid after this module is gone.
    pub fn lasting_address(&mut self, symbol: SymbolId) -> Value {
        let Some(slot) = self.slot_for(symbol) else { return self.symbol_address(symbol) };
        let slot = self.symbol_address(slot);
        self.load(ir::Type::PTR, slot.into())
    }

    pub fn lasting_bytes(&mut self, bytes: &[u8]) -> Value {
        self.lasting_address(self.lowering.symbols.bytes(bytes))
    }

    pub fn cell_address(&mut self, instance: Instance) -> Value {
        let cell = self.symbol(Key::Cell(instance));
        self.lasting_address(cell)
    }

    /// The address of the body that a function has now.
    pub fn current_body(&mut self, instance: Instance) -> Value {
        let cell = self.cell_address(instance);
        self.load_volatile(ir::Type::PTR, cell)
    }

    /// In a live program's first module, a cell starts out holding its body.
    pub fn define_cell(&mut self, instance: Instance, body: SymbolId) {
        if matches!(self.lowering.target, Target::Live(live) if live.is_program()) {
            let symbol = self.symbol(Key::Cell(instance));
            let (bytes, relocations) =
                (vec![0; 8].into(), vec![Relocation { offset: 0, symbol: body, addend: 0 }].into());
            self.lowering.symbols.define(
                symbol,
                Content::Data(Data {
                    symbol,
                    size: 8,
                    align: 8,
                    writable: true,
                    bytes,
                    relocations,
                }),
            );
        }
    }

    /// The name and key that the current function's frame record shows, if it has one.
    pub fn frame_identity(&self) -> Option<(String, String)> {
        let lowering = self.lowering;
        let (name, key) = match lowering.symbols.get(self.outermost.0).key {
            _ if !self.is_live() || self.in_prelude() => return None,
            _ if self.current.stops == Stops::Never => return None,
            Key::Body(instance) => (lowering.instance_name(instance), lowering.cell_key(instance)),
            Key::Initialiser(id) => (lowering.instance_name(id.into()), lowering.global_key(id)),
            _ => ("expression".into(), Lowering::EXPRESSION_KEY.into()),
        };
        Some((if self.frames.is_empty() { name } else { format!("fn in {name}") }, key))
    }

    pub fn thunk(&mut self, index: u32, code: tree::Function<'a>) {
        let symbol = self.symbol(Key::Thunk(index));
        self.outermost = (symbol, 0);
        self.function(symbol, Convention::PRIVATE, |lowerer| {
            lowerer.start_frame(Type::UNIT, None, code.body.position);
            if let Ok(value) = lowerer.borrowed(code.body) {
                let arguments =
                    [lowerer.spill(&value, code.result), lowerer.descriptor(code.result)];
                lowerer.runtime("flan_dev_result", &arguments);
                lowerer.leave_frame();
                lowerer.effect(Op::Return(&[]));
            }
            Vec::new()
        });
    }
}
