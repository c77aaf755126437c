//! Chooses how wide each integer's lanes are.
//!
//! Programs compute on bytes in `i32` or `i64`, and lanes that wide would waste most of a vector.
//! A node's lanes hold its *low* bits, and are wide enough if either of these is true:
//!
//! - no user looks at more bits than that, as when the result is stored in a byte;
//! - its bounds fit them, so that the rest is zeros or copies of the sign.
//!
//! An operation that high bits have a say in, such as a comparison, needs its operands' bounds to
//! fit. Changing width costs shuffles, so a node stays as wide as its operands are, except where a
//! narrower instruction is much faster.

use flan_plugin_api::ir::{BinaryOp, Opcode, Type};

use super::flatten::Turn;
use super::graph::{Graph, Lane, LaneId, LaneKind};
use crate::draft::Bounds;
use crate::index::Id;

const INTEGERS: [Type; 4] = [Type::I8, Type::I16, Type::I32, Type::I64];

#[derive(Clone, Copy, Default)]
pub(super) struct LanePlan {
    /// How many of its low bits matter. It is 0 if the node is not needed.
    pub demand: u32,
    /// The last of the turn's stores that needs it. Reductions come after them all.
    pub last_store: usize,
    /// The type of its lanes.
    pub lane: Type,
}

/// A plan for each node.
pub(super) fn plan(turn: &Turn) -> Vec<LanePlan> {
    let graph = &turn.graph;
    let mut plans = vec![LanePlan::default(); graph.lanes.len()];
    let need = |plans: &mut [LanePlan], id: LaneId, bits: u32, store: usize| {
        let plan = &mut plans[id.index()];
        plan.demand = plan.demand.max(bits.min(graph[id].ty.bits()));
        plan.last_store = plan.last_store.max(store);
    };
    for (index, store) in turn.stores.iter().enumerate() {
        store.operands().for_each(|id| need(&mut plans, id, u64::BITS, index));
    }
    for reduction in &turn.reductions {
        need(&mut plans, reduction.contribution, u64::BITS, turn.stores.len());
    }
    let ids = LaneId(0).until(LaneId::after(&graph.lanes));
    for id in ids.clone().rev() {
        let LanePlan { demand, last_store, .. } = plans[id.index()];
        if demand > 0 {
            let bits = operand_demand(graph, &graph[id], demand);
            graph[id]
                .kind
                .operands()
                .for_each(|operand| need(&mut plans, operand, bits, last_store));
            if let LaneKind::Select { mask, .. } = graph[id].kind {
                need(&mut plans, mask, u64::BITS, last_store);
            }
        }
    }
    for id in ids {
        plans[id.index()].lane = lane_type(graph, &plans, id);
    }
    plans
}

/// How many low bits of its operands decide `demand` low bits of a node.
fn operand_demand(graph: &Graph, lane: &Lane, demand: u32) -> u32 {
    match lane.kind {
        LaneKind::Binary(Opcode::AND, _, right) if let Some(mask) = graph.number(right) => {
            demand.min(u64::BITS - mask.leading_zeros()).max(1)
        }
        LaneKind::Binary(Opcode::USHR | Opcode::SSHR, _, right)
            if let Some(count) = graph.number(right) =>
        {
            demand + count as u32
        }
        _ if keeps_low_bits(graph, lane) => demand,
        LaneKind::Constant(_)
        | LaneKind::Uniform(_)
        | LaneKind::Ramp(_)
        | LaneKind::Carried(_)
        | LaneKind::Load(_)
        | LaneKind::Binary(..)
        | LaneKind::Unary(..)
        | LaneKind::Resize { .. }
        | LaneKind::Convert(..)
        | LaneKind::Compare(..)
        | LaneKind::Select { .. } => u64::BITS,
    }
}

/// Whether its low bits come from its operands' low bits alone. A select's mask aside.
fn keeps_low_bits(graph: &Graph, lane: &Lane) -> bool {
    use BinaryOp::*;
    match lane.kind {
        LaneKind::Binary(opcode, _, right) => match opcode.binary() {
            Add | Sub | Mul | And | Or | Xor => true,
            Shl => graph.number(right).is_some(),
            Sdiv | Udiv | Srem | Urem | Ushr | Sshr | Rotl | Smin | Smax | Umin | Umax => false,
            Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax => false,
        },
        LaneKind::Unary(opcode, _) => matches!(opcode, Opcode::NEG | Opcode::NOT),
        LaneKind::Constant(_)
        | LaneKind::Uniform(_)
        | LaneKind::Ramp(_)
        | LaneKind::Resize { .. }
        | LaneKind::Select { .. } => true,
        LaneKind::Carried(_)
        | LaneKind::Load(_)
        | LaneKind::Convert(..)
        | LaneKind::Compare(..) => false,
    }
}

/// Whether lanes of `ty` hold every member of a range, as signed or else as unsigned numbers.
pub(super) fn holds(ty: Type, bounds: Bounds) -> bool {
    bounds.fits(ty) || bounds.low >= 0 && bounds.high as u64 <= ty.truncate(u64::MAX)
}

fn narrowest(is_enough: impl Fn(Type) -> bool) -> Type {
    INTEGERS.into_iter().find(|&ty| is_enough(ty)).unwrap_or(Type::I64)
}

/// The widest lanes in which an operation is still fast. Those of 64 bits lack many instructions.
fn fastest_bytes(opcode: Opcode) -> u32 {
    use BinaryOp::*;
    match opcode.binary() {
        Mul | Sdiv | Srem | Udiv | Urem => 2,
        Smin | Smax | Umin | Umax | Sshr => 4,
        Add | Sub | And | Or | Xor | Shl | Ushr | Rotl => 8,
        Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax => 8,
    }
}

fn lane_type(graph: &Graph, plans: &[LanePlan], id: LaneId) -> Type {
    let (lane, demand) = (&graph[id], plans[id.index()].demand);
    let bounds = |id: LaneId| graph[id].bounds;
    // The type in which the scalar instruction works, which is always wide enough.
    let whole = match lane.kind {
        LaneKind::Compare(_, left, _) if graph[left].ty.is_float() => return graph[left].ty.mask(),
        LaneKind::Compare(_, operand, _) => graph[operand].ty,
        LaneKind::Resize { operand, .. } if graph[operand].ty.bytes() < lane.ty.bytes() => {
            graph[operand].ty
        }
        _ if lane.ty.is_float() => return lane.ty,
        LaneKind::Constant(_)
        | LaneKind::Uniform(_)
        | LaneKind::Ramp(_)
        | LaneKind::Carried(_)
        | LaneKind::Load(_)
        | LaneKind::Binary(..)
        | LaneKind::Unary(..)
        | LaneKind::Resize { .. }
        | LaneKind::Convert(..)
        | LaneKind::Select { .. } => lane.ty,
    };
    let count = |right| graph.number(right).map(|count| count as u32);
    let is_enough = |ty: Type| match lane.kind {
        _ if ty == whole => true,
        LaneKind::Binary(Opcode::SHL, _, right) if count(right) >= Some(ty.bits()) => false,
        LaneKind::Binary(Opcode::MUL, ..) if ty == Type::I8 => false,
        _ if keeps_low_bits(graph, lane) => demand <= ty.bits() || holds(ty, lane.bounds),
        LaneKind::Binary(opcode @ (Opcode::USHR | Opcode::SSHR), left, right) => count(right)
            .is_some_and(|count| {
                let is_exact =
                    holds(ty, bounds(left)) && (opcode == Opcode::SSHR || bounds(left).low >= 0);
                demand + count <= ty.bits() || is_exact && count < ty.bits()
            }),
        LaneKind::Binary(
            opcode @ (Opcode::SDIV | Opcode::SREM | Opcode::UDIV | Opcode::UREM),
            left,
            right,
        ) => {
            let both = bounds(left).union(bounds(right));
            ty != Type::I8
                && holds(ty, both)
                && (both.low >= 0 || matches!(opcode, Opcode::SDIV | Opcode::SREM))
        }
        // Narrow lanes keep the unsigned order of negative numbers too, but the result then has no
        // bounds to say how it is to be extended.
        LaneKind::Binary(Opcode::UMIN | Opcode::UMAX, left, right) => {
            bounds(left).union(bounds(right)).natural().is_some_and(|both| holds(ty, both))
        }
        LaneKind::Binary(Opcode::SMIN | Opcode::SMAX, left, right)
        | LaneKind::Compare(_, left, right) => holds(ty, bounds(left).union(bounds(right))),
        LaneKind::Unary(Opcode::ABS, operand) => bounds(operand).fits(ty),
        LaneKind::Constant(_)
        | LaneKind::Uniform(_)
        | LaneKind::Ramp(_)
        | LaneKind::Carried(_)
        | LaneKind::Load(_)
        | LaneKind::Binary(..)
        | LaneKind::Unary(..)
        | LaneKind::Resize { .. }
        | LaneKind::Convert(..)
        | LaneKind::Select { .. } => false,
    };
    // As wide as its operands, if that is fast, and in any case wide enough.
    let least = narrowest(is_enough);
    let operands = lane.kind.operands().filter(|&operand| !graph[operand].is_uniform());
    let given = operands.map(|operand| plans[operand.index()].lane.bytes()).max().unwrap_or(0);
    let fast = if let LaneKind::Binary(opcode, ..) = lane.kind { fastest_bytes(opcode) } else { 8 };
    let bytes = given.min(fast).min(whole.bytes()).max(least.bytes());
    narrowest(|ty| ty.bytes() == bytes)
}
