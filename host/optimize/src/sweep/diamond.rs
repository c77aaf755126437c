//! If-conversion: branches around a little arithmetic become selects.
//!
//! Every arm then always runs, which costs a cycle or two where a branch was predictable and saves
//! some fifteen each time that it was not.

use flan_plugin_api::ir::{BlockId, Condition, EdgeId, Opcode, Value};
use smallvec::SmallVec;

use super::Sweep;
use super::frame::Frame;
use super::joins::Arrival;
use crate::draft::{NO_VALUE, Node, is_division};
use crate::shape::Shape;

const MAX_ARMS: usize = 3;
const MAX_NODES: usize = 16;
const MAX_COST: u32 = 6;
const MAX_SELECTS: usize = 3;

/// One of the branches of a diamond.
#[derive(Clone, Copy)]
struct Choice {
    test: Value,
    /// What it picks for true and for false: the row of an arrival or, after those, another choice.
    options: [usize; 2],
}

impl Sweep<'_> {
    /// If the newest blocks are a tree of cheap branches that ends in just these arrivals, its
    /// root.
    pub(super) fn diamond(&self, arrivals: &[Arrival]) -> Option<BlockId> {
        let draft = &*self.draft;
        if !(2..=MAX_ARMS).contains(&arrivals.len()) {
            return None;
        }
        // Go back, replacing the edges out of each block by the one into it, until none are left.
        let mut open: SmallVec<[EdgeId; 4]> = arrivals.iter().map(|arrival| arrival.edge).collect();
        let mut head = draft.current();
        loop {
            let (block, before) = (&draft[head], open.len());
            open.retain(|edge| draft[*edge].from != head);
            let is_whole = match block.terminator.opcode {
                Opcode::JUMP => before - open.len() == 1,
                Opcode::BRANCH => before - open.len() == 2,
                _ => false,
            };
            if !is_whole || block.in_loop != self.in_loop {
                return None;
            }
            if open.is_empty() {
                break;
            }
            let mut incoming = draft.incoming(head);
            let is_short = draft.nodes.len() - block.first_node.index() <= MAX_NODES;
            open.push(
                incoming.next().filter(|_| is_short && !block.cold && incoming.next().is_none())?,
            );
            head = BlockId(head.0 - 1);
        }
        let arms = draft
            .blocks
            .get(head.index() + 1)
            .map_or(&[][..], |arm| &draft.nodes[arm.first_node.index()..]);
        let cost: Option<u32> = arms.iter().map(|node| self.cost(node)).sum();
        cost.filter(|&cost| cost <= MAX_COST).map(|_| head)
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

    /// Adds the choices below `edge`, inner ones first. Returns the option that stands for it.
    fn add_choices(&self, edge: EdgeId, arrivals: &[Arrival], choices: &mut Vec<Choice>) -> usize {
        let row = arrivals.iter().position(|arrival| arrival.edge == edge);
        row.unwrap_or_else(|| self.add_choices_of(self.draft[edge].target, arrivals, choices))
    }

    fn add_choices_of(
        &self,
        block: BlockId,
        arrivals: &[Arrival],
        choices: &mut Vec<Choice>,
    ) -> usize {
        let Node { opcode, a: test, b: Value(first), .. } = self.draft[block].terminator;
        if opcode == Opcode::JUMP {
            return self.add_choices(EdgeId(first), arrivals, choices);
        }
        let options =
            [first, first + 1].map(|edge| self.add_choices(EdgeId(edge), arrivals, choices));
        choices.push(Choice { test, options });
        arrivals.len() + choices.len() - 1
    }

    /// Makes selects for each of the join's columns, unless that would be slower.
    pub(super) fn convert(
        &mut self,
        frame: &mut Frame<'_>,
        arrivals: &[Arrival],
        head: BlockId,
    ) -> bool {
        let mut choices = Vec::new();
        self.add_choices_of(head, arrivals, &mut choices);
        let mut columns = self.scratch.columns.chunks_exact(arrivals.len());
        if columns.len() * choices.len() > MAX_SELECTS
            || !columns.all(|column| self.can_select(choices[0].test, column))
        {
            return false;
        }
        self.draft.collapse_into(head);
        let columns = self.scratch.columns.chunks_exact(arrivals.len());
        for (column, &value) in columns.zip(&self.scratch.column_values) {
            let (mut options, mut result) = (SmallVec::<[Value; 6]>::from_slice(column), NO_VALUE);
            for &Choice { test, options: [if_true, if_false] } in &choices {
                result = self.draft.select(test, options[if_true], options[if_false]);
                options.push(result);
            }
            frame.define(value, result);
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
