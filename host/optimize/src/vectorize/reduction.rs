//! Recognises a value that each turn combines with something of its own: a sum, a minimum, a mask.
//!
//! The next value is rewritten as `total ⊕ contribution`, where the contribution does not depend on
//! any total. A turn that leaves the total alone contributes the operation's identity. Integers
//! wrap, so their contributions may be combined in any order. Those of a float sum are added one at
//! a time, in the order of the turns, and only the work that leads to them is done in lanes.

use flan_plugin_api::ir::{BinaryOp, Opcode, Type, Value};

use super::graph::{Graph, LaneId, LaneKind};

/// How many operations on a total are looked through, on all the ways through a turn.
const FUEL: u32 = 64;

pub(super) struct Reduction {
    /// The header's parameter, and what it is in the next turn.
    pub parameter: Value,
    pub next: Value,
    pub opcode: Opcode,
    pub contribution: LaneId,
}

impl Reduction {
    /// `lane` is the node for `next`.
    pub fn of(graph: &mut Graph, parameter: Value, next: Value, lane: LaneId) -> Option<Self> {
        let mut search = ContributionSearch { graph, parameter, opcode: None, fuel: FUEL };
        let Contribution::Of(contribution) = search.contribution(lane)? else { return None };
        Some(Self { parameter, next, opcode: search.opcode?, contribution })
    }

    /// Whether its contributions must be combined one at a time, in the order of the turns.
    pub fn is_ordered(&self) -> bool {
        self.opcode == Opcode::FADD
    }
}

/// The bits that `opcode` combines with any others to give those others.
pub(super) fn identity(opcode: Opcode, ty: Type) -> u64 {
    identity_of(opcode, ty).expect("it reduces")
}

/// As [`identity`], or `None` for an operation that no total is vectorised with.
fn identity_of(opcode: Opcode, ty: Type) -> Option<u64> {
    use BinaryOp::*;
    let sign = 1 << (ty.lane().bits() - 1);
    match opcode.binary() {
        Add | Or | Xor | Umax => Some(0),
        Mul => Some(1),
        And | Umin => Some(ty.truncate(u64::MAX)),
        Smin => Some(sign - 1),
        // For floats that is -0.0, since 0.0 would change a total of -0.0.
        Smax | Fadd => Some(sign),
        Sub | Sdiv | Udiv | Srem | Urem | Shl | Ushr | Sshr | Rotl => None,
        Fsub | Fmul | Fdiv | Fmin | Fmax => None,
    }
}

#[derive(Clone, Copy)]
enum Contribution {
    Nothing,
    Of(LaneId),
}

struct ContributionSearch<'a> {
    graph: &'a mut Graph,
    parameter: Value,
    opcode: Option<Opcode>,
    fuel: u32,
}

impl ContributionSearch<'_> {
    /// What has been combined with the total to give `lane`.
    fn contribution(&mut self, lane: LaneId) -> Option<Contribution> {
        self.fuel = self.fuel.checked_sub(1)?;
        let (ty, is_carried) = (self.graph[lane].ty, |lane: LaneId| self.graph[lane].is_carried);
        let (opcode, total, added) = match self.graph[lane].kind {
            LaneKind::Carried(parameter) => {
                return (parameter == self.parameter).then_some(Contribution::Nothing);
            }
            LaneKind::Select { mask, if_true, if_false } if !is_carried(mask) => {
                let arms = [self.contribution(if_true)?, self.contribution(if_false)?];
                let neutral = identity(self.opcode?, ty);
                let [if_true, if_false] = arms.map(|arm| match arm {
                    Contribution::Nothing => self.graph.constant(ty, neutral),
                    Contribution::Of(lane) => lane,
                });
                return Some(Contribution::Of(self.graph.select(mask, if_true, if_false)));
            }
            LaneKind::Binary(Opcode::SUB, total, taken) if !is_carried(taken) => {
                (Opcode::ADD, total, self.graph.add(ty, LaneKind::Unary(Opcode::NEG, taken)))
            }
            LaneKind::Binary(Opcode::FSUB, total, taken) if !is_carried(taken) => {
                (Opcode::FADD, total, self.graph.add(ty, LaneKind::Unary(Opcode::FNEG, taken)))
            }
            LaneKind::Binary(opcode, left, right)
                if identity_of(opcode, ty).is_some() && is_carried(left) != is_carried(right) =>
            {
                if is_carried(left) {
                    (opcode, left, right)
                } else {
                    (opcode, right, left)
                }
            }
            LaneKind::Constant(_)
            | LaneKind::Uniform(_)
            | LaneKind::Ramp(_)
            | LaneKind::Load(_)
            | LaneKind::Binary(..)
            | LaneKind::Unary(..)
            | LaneKind::Resize { .. }
            | LaneKind::Convert(..)
            | LaneKind::Compare(..)
            | LaneKind::Select { .. } => return None,
        };
        if *self.opcode.get_or_insert(opcode) != opcode {
            return None;
        }
        match self.contribution(total)? {
            Contribution::Nothing => Some(Contribution::Of(added)),
            Contribution::Of(_) if ty.is_float() => None,
            Contribution::Of(earlier) => {
                Some(Contribution::Of(self.graph.binary(opcode, earlier, added)))
            }
        }
    }
}
