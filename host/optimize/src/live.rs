//! Finds the nodes that something needs. The rest, dead parameters included, are never emitted.

use flan_plugin_api::ir::Opcode;

use crate::draft::{Draft, ENTRY, Node, NodeId};
use crate::shape::{ALIAS, Shape};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Dead,
    /// A comparison that is only tested. It is emitted again next to each test, where a backend
    /// can leave it in the flags, and not where it stands.
    Tested,
    Live,
}

#[derive(Default)]
pub(crate) struct Liveness {
    pub needs: Vec<Need>,
    /// Nodes found to be needed after the pass went by them, which only a loop can cause.
    late: Vec<NodeId>,
}

impl Liveness {
    pub fn compute(&mut self, draft: &Draft) {
        self.needs.clear();
        self.needs.resize(draft.nodes.len(), Need::Dead);
        for block in &draft.blocks {
            self.need_operands(draft, &block.terminator, draft.next_node());
        }
        for (index, node) in draft.nodes.iter().enumerate().rev() {
            let shape = node.shape();
            if is_root(node) {
                self.needs[index] = Need::Live;
            } else if self.needs[index] == Need::Dead || shape.has(Shape::LITERAL) {
                continue;
            }
            if shape.has(Shape::FIRST)
                && !shape.has(Shape::LIST.with(Shape::TESTS).with(Shape::THIRD))
                && node.opcode != ALIAS
            {
                // The usual node: its one or two operands come before it.
                for operand in node.leading_operands() {
                    self.needs[operand.index()] = Need::Live;
                }
                continue;
            }
            let passed = NodeId(index as u32);
            self.need_operands(draft, node, passed);
            while let Some(value) = self.late.pop() {
                self.need_operands(draft, &draft[value], passed);
            }
        }
    }

    fn need_operands(&mut self, draft: &Draft, node: &Node, passed: NodeId) {
        let mut is_test = node.shape().has(Shape::TESTS);
        let mut mark = |value: NodeId| {
            let is_tested = std::mem::take(&mut is_test) && draft[value].sets_flags();
            let need = &mut self.needs[value.index()];
            if value > passed && *need == Need::Dead {
                self.late.push(value);
            }
            *need = (*need).max(if is_tested { Need::Tested } else { Need::Live });
        };
        if let Some(position) = node.as_parameter() {
            draft.incoming(node.block).for_each(|edge| mark(draft.argument(edge, position)));
        } else {
            draft.for_each_operand(node, mark);
        }
    }
}

#[inline(always)]
fn is_root(node: &Node) -> bool {
    match node.opcode {
        Opcode::PARAMETER => node.block == ENTRY,
        Opcode::LOAD => node.is_volatile(),
        _ => node.shape().has(Shape::EFFECT),
    }
}
