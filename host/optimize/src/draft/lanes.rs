//! Adds instructions on vectors to a draft.
//!
//! The rules for scalars rest on facts and ranges, which vectors have none of, so vectors never
//! reach them. These few undo the packing and unpacking that inlining brings together.

use flan_plugin_api::ir::{Condition, Opcode, Pattern, Type};

use super::node::PatternId;
use super::{Draft, Listed, Node, NodeId, View, evaluate};
use crate::index::Id;

/// How many of the newest patterns a new one is compared with, so that equal shuffles are shared.
const PATTERNS_SEARCHED: usize = 16;
/// How many inserts and shuffles a lane is followed through: enough to build any vector.
const STEPS_FOLLOWED: usize = flan_plugin_api::ir::MAX_LANES;

impl Draft {
    #[inline(never)]
    pub(super) fn vector_binary(
        &mut self,
        opcode: Opcode,
        ty: Type,
        left: NodeId,
        right: NodeId,
    ) -> NodeId {
        let commutes = super::algebra::commutes(opcode);
        match (opcode, self.bits(left), self.bits(right)) {
            (_, Some(left), Some(right))
                if let Some(bits) = evaluate::binary(opcode, ty.lane(), left, right) =>
            {
                self.constant(ty, bits)
            }
            (_, Some(_), None) if commutes => self.vector_binary(opcode, ty, right, left),
            (Opcode::ADD | Opcode::SUB | Opcode::OR | Opcode::XOR, _, Some(0))
            | (Opcode::SHL | Opcode::USHR | Opcode::SSHR | Opcode::ROTL, _, Some(0))
            | (Opcode::MUL, _, Some(1)) => left,
            (Opcode::AND, _, Some(bits)) if bits == ty.truncate(u64::MAX) => left,
            (Opcode::MUL, _, Some(bits)) if bits.is_power_of_two() => {
                self.binary_with(Opcode::SHL, left, bits.trailing_zeros().into())
            }
            (Opcode::FDIV, _, Some(bits))
                if let Some(reciprocal) = evaluate::exact_reciprocal(ty.lane(), bits) =>
            {
                self.binary_with(Opcode::FMUL, left, reciprocal)
            }
            _ => self.number(Node::new(ty, View::Binary(opcode, left, right)), commutes),
        }
    }

    #[inline(never)]
    pub(super) fn vector_unary(&mut self, opcode: Opcode, ty: Type, operand: NodeId) -> NodeId {
        let from = self[operand].ty;
        match (opcode, self[operand].view()) {
            (Opcode::SPLAT, View::Constant(bits)) | (Opcode::BITCAST, View::Constant(bits @ 0)) => {
                self.constant(ty, bits)
            }
            (_, View::Constant(bits))
                if from.lanes() == ty.lanes()
                    && let Some(bits) = evaluate::unary(opcode, from.lane(), ty.lane(), bits) =>
            {
                self.constant(ty, bits)
            }
            (Opcode::BITCAST, View::Unary(Opcode::BITCAST, original)) => self.bitcast(original, ty),
            (Opcode::NEG | Opcode::NOT | Opcode::FNEG, View::Unary(inner, original))
                if inner == opcode =>
            {
                original
            }
            _ => self.number(Node::new(ty, View::Unary(opcode, operand)), false),
        }
    }

    /// The same bits as a type of the same size.
    pub fn bitcast(&mut self, value: NodeId, ty: Type) -> NodeId {
        if self[value].ty == ty { value } else { self.unary(Opcode::BITCAST, ty, value) }
    }

    #[inline(never)]
    pub(super) fn vector_compare(
        &mut self,
        condition: Condition,
        left: NodeId,
        right: NodeId,
    ) -> NodeId {
        let mask = self[left].ty.mask();
        self.number(Node::new(mask, View::Compare(condition, left, right)), false)
    }

    #[inline(never)]
    pub(super) fn select_lanes(
        &mut self,
        mask: NodeId,
        if_true: NodeId,
        if_false: NodeId,
    ) -> NodeId {
        match self[mask].view() {
            View::Constant(0) => if_false,
            View::Constant(_) => if_true,
            _ if if_true == if_false => if_true,
            View::Unary(Opcode::NOT, opposite) => self.select_lanes(opposite, if_false, if_true),
            _ => self.plain_select(mask, if_true, if_false),
        }
    }

    /// A vector of these scalars.
    pub fn vector(&mut self, ty: Type, lanes: &[NodeId]) -> NodeId {
        if lanes.iter().all(|&lane| lane == lanes[0]) {
            return self.unary(Opcode::SPLAT, ty, lanes[0]);
        }
        if let Some((whole, pattern)) = self.lanes_of_one_vector(lanes) {
            return self.shuffle(ty, whole, whole, pattern);
        }
        let node = self.listed(ty, Listed::Vector, lanes.iter().copied());
        self.push(node)
    }

    fn lanes_of_one_vector(&self, lanes: &[NodeId]) -> Option<(NodeId, Pattern)> {
        let View::Extract { vector: whole, .. } = self[lanes[0]].view() else { return None };
        let indices = lanes.iter().map_while(|&scalar| match self[scalar].view() {
            View::Extract { vector, lane } if vector == whole => Some(lane),
            _ => None,
        });
        Some((whole, Pattern::new(indices))).filter(|(_, pattern)| pattern.len() == lanes.len())
    }

    pub fn extract(&mut self, mut vector: NodeId, mut lane: u32) -> NodeId {
        let ty = self[vector].ty.lane();
        for _ in 0..STEPS_FOLLOWED {
            (vector, lane) = match self[vector].view() {
                View::Constant(bits) => return self.constant(ty, bits),
                View::Unary(Opcode::SPLAT, scalar) => return scalar,
                View::Listed(Listed::Vector) => {
                    return self.operands[self[vector].list()][lane as usize];
                }
                View::Insert { lane: replaced, value, .. } if replaced == lane => return value,
                View::Insert { vector, .. } => (vector, lane),
                View::Shuffle { left, right, pattern } => {
                    let index = u32::from(self.pattern(pattern)[lane as usize]);
                    index.checked_sub(self[left].ty.lanes()).map_or((left, index), |it| (right, it))
                }
                _ => break,
            };
        }
        self.number(Node::new(ty, View::Extract { vector, lane }), false)
    }

    pub fn insert(&mut self, vector: NodeId, lane: u32, value: NodeId) -> NodeId {
        self.number(Node::new(self[vector].ty, View::Insert { vector, lane, value }), false)
    }

    pub fn shuffle(&mut self, ty: Type, left: NodeId, right: NodeId, pattern: Pattern) -> NodeId {
        if ty == self[left].ty && pattern.iter().copied().eq(0..ty.lanes() as u8) {
            return left;
        }
        let end = PatternId::after(&self.patterns);
        let mut newest = PatternId(0).until(end).rev().take(PATTERNS_SEARCHED);
        let known = newest.find(|&id| self.pattern(id) == pattern);
        self.patterns.extend(known.is_none().then_some(pattern));
        let shuffle = View::Shuffle { left, right, pattern: known.unwrap_or(end) };
        self.number(Node::new(ty, shuffle), false)
    }

    pub fn pattern(&self, id: PatternId) -> Pattern {
        self.patterns[id.index()]
    }

    pub fn reduce(&mut self, opcode: Opcode, vector: NodeId) -> NodeId {
        self.number(Node::new(self[vector].ty.lane(), View::Reduce(opcode, vector)), false)
    }
}
