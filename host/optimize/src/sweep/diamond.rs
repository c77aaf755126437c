//! If-conversion: a branch around a little arithmetic becomes selects.
//!
//! Both arms then always run, which costs a cycle or two where the branch was predictable and
//! saves some fifteen each time that it was not.

use flan_plugin_api::ir::{BlockId, Condition, EdgeId, Opcode, Value};

use super::Sweep;
use super::frame::Frame;
use super::joins::Arrival;
use crate::draft::{Node, is_division};
use crate::shape::Shape;

const MOST_NODES: u32 = 16;
const MOST_COST: u32 = 6;
const MOST_SELECTS: usize = 3;

/// A branch whose arms are the newest blocks, and are cheap enough to run regardless.
#[derive(Clone, Copy)]
pub(super) struct Diamond {
    head: BlockId,
    /// Which of the two arrivals is taken when the test holds.
    true_row: usize,
}

impl Sweep<'_> {
    pub(super) fn diamond(&self, arrivals: &[Arrival]) -> Option<Diamond> {
        let draft = &*self.draft;
        let [first, second] = arrivals else { return None };
        let (left, right) = (self.branch_edge(first.edge)?, self.branch_edge(second.edge)?);
        let head = draft[left].from;
        let arms = u32::from(left != first.edge) + u32::from(right != second.edge);
        if head != draft[right].from
            || head.0 + arms != draft.current().0
            || draft[head].in_loop != self.in_loop
        {
            return None;
        }
        if arms > 0 {
            let start = draft[BlockId(head.0 + 1)].first_node;
            let nodes = draft
                .nodes
                .get(start.index()..)
                .filter(|nodes| nodes.len() <= MOST_NODES as usize)?;
            let cost: Option<u32> = nodes.iter().map(|node| self.cost(node)).sum();
            cost.filter(|&cost| cost <= MOST_COST)?;
        }
        Some(Diamond { head, true_row: usize::from(left.0 != draft[head].terminator.b.0) })
    }

    /// The branch's edge that `edge` is, or that leads to the arm which `edge` leaves.
    fn branch_edge(&self, edge: EdgeId) -> Option<EdgeId> {
        let draft = &*self.draft;
        let arm = draft[edge].from;
        let edge = if draft.leaves_by(edge) == Opcode::JUMP {
            let mut incoming = draft.incoming(arm);
            let is_plain = draft[arm].in_loop == self.in_loop && !draft[arm].cold;
            incoming.next().filter(|_| is_plain && incoming.next().is_none())?
        } else {
            edge
        };
        (draft.leaves_by(edge) == Opcode::BRANCH).then_some(edge)
    }

    /// What it costs to run a node needlessly, if that is allowed.
    fn cost(&self, node: &Node) -> Option<u32> {
        match node.opcode {
            _ if node.shape().has(Shape::FLOATS) => Some(0),
            Opcode::FDIV | Opcode::SQRT => None,
            _ if is_division(node.opcode) => self.draft.is_harmless(node).then_some(4),
            Opcode::SELECT => Some(2),
            _ => node.shape().has(Shape::PURE).then_some(1),
        }
    }

    /// Makes a select for each of the join's columns, unless that would be slower.
    pub(super) fn convert(&mut self, frame: &mut Frame<'_>, diamond: Diamond) -> bool {
        let Diamond { head, true_row } = diamond;
        let test = self.draft[head].terminator.a;
        let mut columns = self.scratch.columns.chunks_exact(2);
        if columns.len() > MOST_SELECTS || !columns.all(|column| self.can_select(test, column)) {
            return false;
        }
        self.draft.collapse_into(head);
        for (column, &value) in
            self.scratch.columns.chunks_exact(2).zip(&self.scratch.column_values)
        {
            frame.define(value, self.draft.select(test, column[true_row], column[1 - true_row]));
        }
        true
    }

    /// Machines have no conditional move of floats, but they have a minimum and a maximum.
    fn can_select(&self, test: Value, column: &[Value]) -> bool {
        let test = &self.draft[test];
        !self.draft[column[0]].ty.is_float()
            || test.opcode == Opcode::COMPARE
                && matches!(test.condition(), Condition::LT | Condition::GT)
                && (column == [test.a, test.b] || column == [test.b, test.a])
    }
}
