//! Merges two branches that bound one integer from both sides, such as a test for a digit, into
//! one unsigned comparison.

use flan_plugin_api::ir::{BlockId, Condition, EdgeId, Opcode, Value};

use super::Sweep;
use super::frame::Frame;
use crate::shape::Shape;

/// The integers for which a branch takes some edge.
struct HalfLine {
    subject: Value,
    signed: bool,
    is_lower_bound: bool,
    /// The last number that is included.
    bound: i128,
}

impl Sweep<'_> {
    /// Call it when the current block has just branched to `targets`, edges of the source.
    pub(super) fn merge_bounds(&mut self, frame: &Frame<'_>, targets: [EdgeId; 2]) -> Option<()> {
        let draft = &*self.draft;
        let second = draft.current();
        let first = BlockId(second.0.checked_sub(1)?);
        let mut incoming = draft.incoming(second);
        let between = incoming
            .next()
            .filter(|&edge| draft[edge].from == first && incoming.next().is_none())?;
        drop(incoming);
        let outer = self.half_line(between)?;
        let test = draft[second].terminator.a;
        let mut nodes = (draft[second].first_node.0..draft.next_value().0).map(Value);
        if draft[first].in_loop != self.in_loop
            || !nodes.all(|value| value == test || draft[value].shape().has(Shape::FLOATS))
        {
            return None;
        }
        let [left, right] = targets.map(|edge| frame.source.target(edge).index());
        let [left_list, right_list] = [left, right].map(|target| frame.tables.waiting[target]);
        let is_shared = |target: usize, list| {
            self.repeats_arrival_from(first, list, frame.source.blocks[target].parameter_count)
        };
        let (outside, inside) = match (is_shared(left, left_list), is_shared(right, right_list)) {
            (true, false) => (left_list, right_list),
            (false, true) => (right_list, left_list),
            _ => return None,
        };
        let inner = self.half_line(self.scratch.arrivals[inside as usize].edge)?;
        let (low, high) = if outer.is_lower_bound { (&outer, &inner) } else { (&inner, &outer) };
        if (low.subject, low.signed) != (high.subject, high.signed)
            || low.is_lower_bound == high.is_lower_bound
            || low.bound > high.bound
        {
            return None;
        }

        self.draft.collapse_into(first);
        let distance = self.draft.binary_with(Opcode::SUB, low.subject, low.bound as u64);
        let width = self.draft.constant(self.draft[distance].ty, (high.bound - low.bound) as u64);
        let is_first = between.0 == self.draft[first].terminator.b.0;
        let condition = if is_first { Condition::ULE } else { Condition::UGT };
        self.draft[first].terminator.a = self.draft.compare(condition, distance, width);
        self.scratch.arrivals[inside as usize].edge = between;
        self.drop_newest_arrival(outside);
        Some(())
    }

    fn half_line(&self, edge: EdgeId) -> Option<HalfLine> {
        let draft = &*self.draft;
        let terminator = &draft[draft[edge].from].terminator;
        let test = &draft[terminator.a];
        if (terminator.opcode, test.opcode) != (Opcode::BRANCH, Opcode::COMPARE)
            || !draft[test.a].ty.is_integer()
        {
            return None;
        }
        let condition =
            if edge.0 == terminator.b.0 { test.condition() } else { test.condition().negated() };
        let signed =
            matches!(condition, Condition::LT | Condition::LE | Condition::GT | Condition::GE);
        let number =
            if signed { draft.signed(test.b)?.into() } else { i128::from(draft.bits(test.b)?) };
        let (is_lower_bound, bound) = match condition {
            Condition::GT | Condition::UGT => (true, number + 1),
            Condition::GE | Condition::UGE => (true, number),
            Condition::LT | Condition::ULT => (false, number - 1),
            Condition::LE | Condition::ULE => (false, number),
            _ => return None,
        };
        Some(HalfLine { subject: test.a, signed, is_lower_bound, bound })
    }
}
