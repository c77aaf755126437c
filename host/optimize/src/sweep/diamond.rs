//! If-conversion: branches around a little arithmetic become selects.
//!
//! Every arm then always runs, which costs a cycle or two where a branch was predictable and saves
//! some fifteen each time that it was not.

use flan_plugin_api::ir::{BlockId, Condition, EdgeId, Opcode};
use smallvec::SmallVec;

use super::Sweep;
use super::frame::Frame;
use super::joins::Arrival;
use crate::Pass;
use crate::draft::{Node, NodeId};
use crate::index::Id;
use crate::shape::{Shape, is_division};

/// The most ways that meet: those of an `if` with one more in an arm.
const MAX_ARMS: usize = 3;
/// The most nodes in all the arms, literals included. It only bounds the search.
const MAX_NODES: usize = 16;
/// The most that the arms may cost together, where an addition costs 1: under half a misprediction.
const MAX_COST: u32 = 6;
const SELECT_COST: u32 = 2;
/// A division by a constant becomes a multiplication and some shifts.
const DIVISION_COST: u32 = 4;
/// Each select lengthens a chain that a predicted branch would have cut.
const MAX_SELECTS: usize = 3;

/// One of the branches of a diamond.
#[derive(Clone, Copy)]
struct Choice {
    test: NodeId,
    /// What it picks for true and for false: the row of an arrival or, after those, another choice.
    options: [usize; 2],
}

impl Sweep<'_> {
    /// If the newest blocks are a tree of cheap branches that ends in just these arrivals, its
    /// root.
    pub(super) fn diamond(&self, arrivals: &[Arrival]) -> Option<BlockId> {
        let draft = &*self.draft;
        if !self.may(Pass::IfConvert) || !(2..=MAX_ARMS).contains(&arrivals.len()) {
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
            _ if node.is_literal() => Some(0),
            Opcode::FDIV | Opcode::SQRT => None,
            _ if is_division(node.opcode) => self.draft.is_harmless(node).then_some(DIVISION_COST),
            Opcode::SELECT => Some(SELECT_COST),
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
        let terminator = &self.draft[block].terminator;
        let Some((test, if_true)) = terminator.as_branch() else {
            let jump = terminator.edges().next().expect("a diamond has only jumps and branches");
            return self.add_choices(jump, arrivals, choices);
        };
        let options =
            [if_true, if_true.plus(1)].map(|edge| self.add_choices(edge, arrivals, choices));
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
        let mut columns = self.buffers.columns.chunks_exact(arrivals.len());
        if columns.len() * choices.len() > MAX_SELECTS
            || !columns.all(|column| self.can_select(choices[0].test, column))
        {
            return false;
        }
        self.draft.collapse_into(head);
        let columns = self.buffers.columns.chunks_exact(arrivals.len());
        for (column, &value) in columns.zip(&self.buffers.column_values) {
            let mut options = SmallVec::<[NodeId; 6]>::from_slice(column);
            for &Choice { test, options: [if_true, if_false] } in &choices {
                options.push(self.draft.select(test, options[if_true], options[if_false]));
            }
            frame.define(value, options[options.len() - 1]);
        }
        true
    }

    /// Machines have no conditional move of floats or vectors, but floats have a minimum and a
    /// maximum.
    fn can_select(&self, test: NodeId, column: &[NodeId]) -> bool {
        let ty = self.draft[column[0]].ty;
        !ty.is_float() && !ty.is_vector()
            || self.draft[test].as_comparison().is_some_and(|(condition, left, right)| {
                matches!(condition, Condition::LT | Condition::GT)
                    && (column == [left, right] || column == [right, left])
            })
    }
}
