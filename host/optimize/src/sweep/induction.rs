//! How a loop's parameters change from turn to turn, and what follows from that.

use flan_plugin_api::ir::{BlockId, Condition, Op, Opcode, Value};

use super::Sweep;
use super::frame::{Frame, Stretch};
use super::loops::Test;
use crate::draft::{Bounds, NodeId};

/// What each turn does to a parameter.
#[derive(Clone, Copy)]
pub(super) enum ParameterStep {
    None,
    AddsConstant(i64),
    /// It adds this node, which is from before the loop.
    Adds(NodeId),
    Other,
}

/// The value that every back edge gives to a header's parameter, if they agree.
fn next_value(frame: &Frame<'_>, header: Stretch, parameter: Value) -> Option<Value> {
    let position = header.position_of(parameter)? as usize;
    let back_edges = frame.tables.outline.back_edges(header.block);
    let mut values = back_edges.map(|back| frame.source.arguments(back.edge)[position]);
    values.next().filter(|&first| values.all(|other| other == first))
}

pub(super) fn step(frame: &Frame<'_>, header: Stretch, parameter: Value) -> ParameterStep {
    let Some(next) = next_value(frame, header, parameter) else { return ParameterStep::Other };
    match frame.op(next) {
        _ if next == parameter => ParameterStep::None,
        _ if frame.ty(parameter).is_vector() => ParameterStep::Other,
        Op::Binary(Opcode::ADD, left, amount) if left == parameter => {
            match frame.constant(amount) {
                Some(amount) => ParameterStep::AddsConstant(amount),
                None if amount < header.start => ParameterStep::Adds(frame.node(amount)),
                None => ParameterStep::Other,
            }
        }
        Op::Binary(Opcode::SUB, left, amount) if left == parameter => {
            let added = frame.constant(amount).and_then(i64::checked_neg);
            added.map_or(ParameterStep::Other, ParameterStep::AddsConstant)
        }
        _ => ParameterStep::Other,
    }
}

impl Sweep<'_> {
    /// If a loop stays while an integer stands in some relation to a value that the loop does not
    /// change: the relation, the integer, and that value's node.
    fn relation(
        &mut self,
        frame: &Frame<'_>,
        header: Stretch,
        test: Test,
    ) -> Option<(Condition, Value, NodeId)> {
        let Op::Compare(condition, counter, limit) = frame.op(test.condition) else { return None };
        let ty = frame.ty(counter);
        let bound = match frame.constant(limit) {
            _ if !ty.is_integer() => return None,
            Some(number) => self.draft.constant(ty, number as u64),
            None if limit < header.start => frame.node(limit),
            None => return None,
        };
        Some((if test.stays_if { condition } else { condition.negated() }, counter, bound))
    }

    /// About how many turns are left in a loop that counts between constants. Unrolling is right
    /// whatever the true number is.
    pub(super) fn turns(&mut self, frame: &Frame<'_>, header: Stretch, test: Test) -> Option<u32> {
        let (condition, counter, bound) = self.relation(frame, header, test)?;
        let bound = self.draft.signed(bound).filter(|_| header.position_of(counter).is_some())?;
        let distance = bound.checked_sub(self.draft.signed(frame.node(counter))?)?;
        let ParameterStep::AddsConstant(step) = step(frame, header, counter) else { return None };
        let distance = match (condition, step.signum()) {
            (Condition::LT | Condition::ULT, 1) => distance,
            (Condition::LE | Condition::ULE, 1) => distance.checked_add(1)?,
            (Condition::GT, -1) => distance.checked_neg()?,
            (Condition::GE, -1) => 1_i64.checked_sub(distance)?,
            _ => return None,
        };
        distance.max(0).unsigned_abs().div_ceil(step.unsigned_abs()).try_into().ok()
    }

    /// For a loop that tests at its bottom: a relation of a parameter that holds on entry, and
    /// that the test establishes again for each further turn.
    pub(super) fn invariant_test(
        &mut self,
        frame: &Frame<'_>,
        header: Stretch,
        last: BlockId,
        test: Test,
    ) -> Option<(Condition, Value, NodeId)> {
        let (condition, next, bound) = self.relation(frame, header, test)?;
        if frame.tables.outline.back_edges(header.block).any(|back| back.from != last) {
            return None;
        }
        let counter = header.parameters().find(|&value| {
            frame.tables.outline.is_used(value) && next_value(frame, header, value) == Some(next)
        })?;
        let holds = self.draft.decide(condition, frame.node(counter), bound)?;
        holds.then_some((condition, counter, bound))
    }

    /// At the top of a loop: a parameter that always moves one way, and is known to be too far
    /// from the end of its type to wrap, never passes back over its first value.
    pub(super) fn assume_monotonic(
        &mut self,
        parameter: NodeId,
        step: ParameterStep,
        first: NodeId,
    ) {
        let step = match step {
            ParameterStep::AddsConstant(amount) => Bounds { low: amount, high: amount },
            ParameterStep::Adds(amount) => self.draft.range(amount),
            ParameterStep::None | ParameterStep::Other => return,
        };
        if self.draft.range(parameter).plus(step, self.draft[parameter].ty).is_none() {
            return;
        }
        if step.low >= 0 {
            self.draft.assume_relation(Condition::GE, parameter, first);
        } else if step.high <= 0 {
            self.draft.assume_relation(Condition::LE, parameter, first);
        }
    }
}
