//! Finds the nodes that something needs. The rest, dead parameters included, are never emitted.

use flan_plugin_api::ir::{BlockId, Opcode, Value};

use crate::draft::{Draft, NO_VALUE, Node};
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
    late: Vec<Value>,
}

impl Liveness {
    pub fn compute(&mut self, draft: &Draft) {
        self.needs.clear();
        self.needs.resize(draft.nodes.len(), Need::Dead);
        for block in &draft.blocks {
            self.need_operands(draft, &block.terminator, draft.next_value());
        }
        for (index, node) in draft.nodes.iter().enumerate().rev() {
            let shape = node.shape();
            if is_root(node) {
                self.needs[index] = Need::Live;
            } else if self.needs[index] == Need::Dead || shape.has(Shape::FLOATS) {
                continue;
            }
            if shape.has(Shape::A)
                && !shape.has(Shape::LIST.with(Shape::TESTS))
                && node.opcode != ALIAS
            {
                // The usual node: its operands come before it, and an absent one is the
                // placeholder.
                self.needs[node.a.index()] = Need::Live;
                self.needs[node.b.index()] = Need::Live;
                continue;
            }
            let passed = Value(index as u32);
            self.need_operands(draft, node, passed);
            while let Some(value) = self.late.pop() {
                self.need_operands(draft, &draft[value], passed);
            }
        }
        self.needs[NO_VALUE.index()] = Need::Dead;
    }

    fn need_operands(&mut self, draft: &Draft, node: &Node, passed: Value) {
        let mut is_test = node.shape().has(Shape::TESTS);
        let mut mark = |value: Value| {
            let is_tested = std::mem::take(&mut is_test) && draft[value].opcode == Opcode::COMPARE;
            let need = &mut self.needs[value.index()];
            if value > passed && *need == Need::Dead {
                self.late.push(value);
            }
            *need = (*need).max(if is_tested { Need::Tested } else { Need::Live });
        };
        if node.opcode == Opcode::PARAMETER {
            draft.incoming(node.block).for_each(|edge| mark(draft.argument(edge, node.c)));
        } else {
            draft.for_each_operand(node, mark);
        }
    }
}

#[inline(always)]
fn is_root(node: &Node) -> bool {
    match node.opcode {
        Opcode::PARAMETER => node.block == BlockId(0),
        Opcode::LOAD => node.is_volatile(),
        _ => node.shape().has(Shape::EFFECT),
    }
}
