//! A definition's guard: the word that says whether its smooth code has been outdated, with the list of
//! what that code counts on. The agent's side is in `flan_runtime::agent::guards`.

use flan_check::tree::{ExprKind, Node};
use flan_check::{Constant, DefId, DefKind};
use flan_plugin_api::ir::{self, Condition, Data, SymbolId};
use flan_runtime::agent::guards;

use crate::emit::{Address, Lowerer, Operand};
use crate::ssa::{Flow, Label};
use crate::{Content, Key, Lowering, Target};

/// Something that guarded code counts on, and that a change can make untrue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Premise(pub u64);

impl Premise {
    /// That a function has the body, or a constant the value, that it had.
    pub fn of_definition(id: DefId) -> Self {
        Self(id.index() as u64)
    }

    /// That no pun leads the type with this hash to a sequence's header.
    pub(crate) fn of_stores(hash: u64) -> Self {
        // The top bit keeps it apart from every definition's number.
        Self(hash | 1 << 63)
    }
}

/// The number in so many bytes of a constant. Its own bytes stop where the rest are zero.
pub(super) fn bits_at(value: &Constant, offset: u32, size: u32) -> u64 {
    let bytes = value.bytes.iter().skip(offset as usize).take(size as usize);
    bytes.rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

impl Lowering<'_> {
    /// Whether its code may have guards.
    pub(crate) fn may_assume(&self) -> bool {
        matches!(self.target, Target::Live(live) if live.may_assume)
    }

    /// The value of a global, if guarded code may hold that.
    pub(super) fn foldable(&self, id: DefId) -> Option<&Constant> {
        let definition = self.program.definition(id);
        (definition.kind == DefKind::Constant && self.may_assume()).then_some(())?;
        self.program.value(definition).ok()?.filter(|value| value.addresses.is_empty())
    }

    /// What the guarded code of each definition here counts on.
    pub fn premises(&self) -> impl Iterator<Item = (DefId, &[Premise])> {
        let all = self.symbols.guards.iter();
        all.filter_map(|(_, (guard, premises))| Some((self.owner(*guard)?, &premises[..])))
    }

    /// Defines the module's table of guards, if it has any.
    pub(crate) fn guards(&self) -> Option<SymbolId> {
        let all = self.symbols.guards.iter().map(|(_, &(guard, _))| guard);
        self.define_table(guards::TABLE, &self.by_name(all))
    }
}

impl<'a> Lowerer<'_, 'a> {
    /// Goes on if all that the definition's guarded code counts on is still true, and otherwise jumps.
    /// A rough call also jumps while a profile wants real calls.
    pub(super) fn unless_outdated(&mut self, otherwise: Label, is_rough: bool) -> Flow<()> {
        let guard = self.guard_address();
        let tested = if is_rough { ir::Type::I64 } else { ir::Type::I32 };
        let is_outdated = self.load_volatile(tested, guard);
        let holds = self.compare_with(Condition::EQ, is_outdated, 0);
        self.unless_jump(holds, otherwise)
    }

    /// Counts one of the real calls that a profile wants, if it wants any.
    pub(super) fn count_real_call(&mut self) {
        let count = Address::from(self.guard_address()).plus(guards::REAL_CALLS_OFFSET);
        let left = self.load(ir::Type::I32, count);
        let is_spent = self.compare_with(Condition::EQ, left, 0);
        let fewer = self.binary_with(ir::Opcode::SUB, left, 1);
        let left = self.select(is_spent, left, fewer);
        self.store(count, left);
    }

    fn guard_address(&mut self) -> ir::Value {
        let guard = self.symbol(Key::Guard(self.outermost));
        self.guard = Some(guard);
        self.symbol_address(guard)
    }

    /// Defines the guard, if any code has asked it.
    pub fn finish_guard(&mut self) {
        let Some(symbol) = self.guard.take() else { return };
        let mut premises = std::mem::take(&mut self.premises);
        premises.extend(self.findings.constants.drain(..).map(Premise::of_definition));
        premises.sort_unstable();
        premises.dedup();
        let bytes = guards::encode(premises.iter().map(|premise| premise.0));
        let (size, bytes) = (bytes.len() as u32, bytes.into());
        let data = Data { symbol, size, align: 8, writable: true, bytes, ..Data::default() };
        self.lowering.symbols.define(symbol, Content::Data(data));
        self.lowering.symbols.guards.push((symbol, premises.into()));
    }

    /// In guarded code, the value of a constant or of one of its fields. A bit-field is left to be loaded.
    #[inline]
    pub fn folded(&mut self, place: Node<'a>) -> Option<Operand> {
        self.is_guarded().then_some(())?;
        let (mut whole, mut offset) = (place, 0);
        while let ExprKind::Field(outer, field) = whole.kind {
            if field.bits.is_some() {
                return None;
            }
            (whole, offset) = (outer, offset + field.offset);
        }
        let ExprKind::Global(id) = whole.kind else { return None };
        let (value, scalars) = (self.lowering.foldable(id)?, self.scratch.scalars(place.ty)?);
        scalars.iter().all(|(_, ty)| !ty.is_vector()).then_some(())?;
        self.premises.push(Premise::of_definition(id));
        let scalar = |(within, ty): (u32, ir::Type)| {
            self.constant(ty, bits_at(value, offset + within, ty.bytes()))
        };
        Some(Operand::Scalars(scalars.iter().map(scalar).collect()))
    }
}
