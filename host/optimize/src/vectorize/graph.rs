//! One turn of a loop, without branches, as a graph of operations on lanes.
//!
//! A node means just what the scalar instruction would, in its scalar type: how wide its lanes
//! really are is for [`widths`](super::widths) to say. A *mask* is an integer that is 0 or -1, and
//! a truth value is the negation of one, so that `(+= count (i64 (> x 0)))` is one subtraction.
//! Equal nodes are one node, and a node's operands come before it.

use flan_plugin_api::ir::{BinaryOp, Condition, Opcode, Relation, Type, Value};
use rustc_hash::FxHashMap;

use crate::draft::Bounds;
use crate::index::{Id, id};
use crate::loops::streams::Location;

id! {
    /// A node of the graph.
    LaneId
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum LaneKind {
    Constant(u64),
    /// An invariant value of the loop.
    Uniform(Value),
    /// An affine value of the loop.
    Ramp(Value),
    /// A parameter of the header. Only a reduction may use one, and it does so without this node.
    Carried(Value),
    Load(Load),
    Binary(Opcode, LaneId, LaneId),
    /// Its operand has its own type.
    Unary(Opcode, LaneId),
    /// An integer with the same low bits, and with high ones as its bounds say.
    Resize {
        operand: LaneId,
        signed: bool,
    },
    /// A conversion to, from or between floats, or a bitcast.
    Convert(Opcode, LaneId),
    Compare(Condition, LaneId, LaneId),
    Select {
        mask: LaneId,
        if_true: LaneId,
        if_false: LaneId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Load {
    pub location: Location,
    pub spacing: Spacing,
    /// The lanes that may be read, if the others might fault.
    pub mask: Option<LaneId>,
    /// How many of the turn's stores come before it.
    pub stores_before: usize,
}

/// How the values of successive turns lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Spacing {
    Adjacent,
    Reversed,
    /// Each is field number `field` of a struct that has `fields` of its size.
    Interleaved {
        field: u32,
        fields: u32,
    },
    /// They are moved one at a time.
    Scattered,
}

impl LaneKind {
    pub fn operands(self) -> impl Iterator<Item = LaneId> {
        let operands = match self {
            Self::Constant(_) | Self::Uniform(_) | Self::Ramp(_) | Self::Carried(_) => [None; 3],
            Self::Load(load) => [load.mask, None, None],
            Self::Unary(_, operand) | Self::Resize { operand, .. } | Self::Convert(_, operand) => {
                [Some(operand), None, None]
            }
            Self::Binary(_, left, right) | Self::Compare(_, left, right) => {
                [Some(left), Some(right), None]
            }
            Self::Select { mask, if_true, if_false } => [mask, if_true, if_false].map(Some),
        };
        operands.into_iter().flatten()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Lane {
    pub kind: LaneKind,
    pub ty: Type,
    /// For an integer.
    pub bounds: Bounds,
    /// Whether it depends on a [`LaneKind::Carried`].
    pub is_carried: bool,
}

impl Lane {
    /// Whether it is the same in every turn, and so can be had at any width for nothing.
    pub fn is_uniform(&self) -> bool {
        matches!(self.kind, LaneKind::Constant(_) | LaneKind::Uniform(_))
    }
}

/// A mask can be had in lanes of any width, so it has the widest type.
const MASK: Type = Type::I64;
const MASK_BOUNDS: Bounds = Bounds { low: -1, high: 0 };

#[derive(Default)]
pub(super) struct Graph {
    pub lanes: Vec<Lane>,
    known: FxHashMap<(LaneKind, Type), LaneId>,
}

impl std::ops::Index<LaneId> for Graph {
    type Output = Lane;

    fn index(&self, id: LaneId) -> &Lane {
        &self.lanes[id.index()]
    }
}

impl Graph {
    pub fn add(&mut self, ty: Type, kind: LaneKind) -> LaneId {
        let bounds = ty.is_integer().then(|| self.bounds(ty, kind)).flatten();
        self.add_within(ty, kind, bounds)
    }

    /// Adds a node whose bounds are known for some reason that the graph does not show.
    pub fn add_within(&mut self, ty: Type, kind: LaneKind, bounds: Option<Bounds>) -> LaneId {
        let bounds = bounds.filter(|bounds| bounds.fits(ty)).unwrap_or(Bounds::full(ty));
        let next = LaneId::after(&self.lanes);
        let id = *self.known.entry((kind, ty)).or_insert(next);
        if id == next {
            let is_carried = matches!(kind, LaneKind::Carried(_))
                || kind.operands().any(|it| self[it].is_carried);
            self.lanes.push(Lane { kind, ty, bounds, is_carried });
        }
        id
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> LaneId {
        self.add(ty, LaneKind::Constant(ty.truncate(bits)))
    }

    /// A constant's bits, sign-extended.
    pub fn number(&self, id: LaneId) -> Option<i64> {
        let LaneKind::Constant(bits) = self[id].kind else { return None };
        Some(self[id].ty.sign_extend(bits))
    }

    pub fn binary_with(&mut self, opcode: Opcode, left: LaneId, bits: u64) -> LaneId {
        let right = self.constant(self[left].ty, bits);
        self.binary(opcode, left, right)
    }

    pub fn binary(&mut self, opcode: Opcode, left: LaneId, right: LaneId) -> LaneId {
        let ty = self[left].ty;
        let is_logic = matches!(opcode, Opcode::AND | Opcode::OR | Opcode::XOR);
        let is_shift = matches!(opcode, Opcode::SHL | Opcode::USHR | Opcode::SSHR);
        let mask = match (self.mask_in(left), self.mask_in(right)) {
            (Some(left), Some(right)) if is_logic => self.binary(opcode, left, right),
            (Some(mask), _) if opcode == Opcode::XOR && self.number(right) == Some(1) => {
                self.not(mask)
            }
            _ if is_shift && self.number(right) == Some(0) => return left,
            (Some(_) | None, _) => return self.add(ty, LaneKind::Binary(opcode, left, right)),
        };
        self.truth(ty, mask)
    }

    pub fn not(&mut self, mask: LaneId) -> LaneId {
        if let LaneKind::Unary(Opcode::NOT, opposite) = self[mask].kind {
            return opposite;
        }
        self.add(MASK, LaneKind::Unary(Opcode::NOT, mask))
    }

    pub fn compare(&mut self, condition: Condition, left: LaneId, right: LaneId) -> LaneId {
        self.add(MASK, LaneKind::Compare(condition, left, right))
    }

    /// 1 where a mask is set, and otherwise 0.
    pub fn truth(&mut self, ty: Type, mask: LaneId) -> LaneId {
        self.add(ty, LaneKind::Unary(Opcode::NEG, mask))
    }

    fn mask_in(&self, truth: LaneId) -> Option<LaneId> {
        let LaneKind::Unary(Opcode::NEG, mask) = self[truth].kind else { return None };
        (self[mask].ty == MASK && self[mask].bounds == MASK_BOUNDS).then_some(mask)
    }

    /// The mask for a truth value.
    pub fn mask(&mut self, truth: LaneId) -> LaneId {
        self.mask_in(truth).unwrap_or_else(|| {
            let zero = self.constant(self[truth].ty, 0);
            self.compare(Condition::GT, truth, zero)
        })
    }

    /// Converts an integer to any width.
    pub fn resize(&mut self, ty: Type, operand: LaneId, signed: bool) -> LaneId {
        let from = self[operand].ty;
        if ty == from {
            return operand;
        }
        if let Some(mask) = self.mask_in(operand) {
            return self.truth(ty, mask);
        }
        // A field that was cut from a wider word need not be packed and spread again.
        if let LaneKind::Resize { operand: word, .. } = self[operand].kind
            && !signed
            && ty.bytes() > from.bytes()
            && self[word].ty.bytes() > from.bytes()
        {
            let field = self.binary_with(Opcode::AND, word, from.truncate(u64::MAX));
            return self.resize(ty, field, false);
        }
        self.add(ty, LaneKind::Resize { operand, signed })
    }

    pub fn select(&mut self, mask: LaneId, if_true: LaneId, if_false: LaneId) -> LaneId {
        if if_true == if_false {
            return if_true;
        }
        if let LaneKind::Unary(Opcode::NOT, opposite) = self[mask].kind {
            return self.select(opposite, if_false, if_true);
        }
        if let LaneKind::Compare(condition, left, right) = self[mask].kind
            && let Some(simpler) = self.extreme(condition, [left, right], [if_true, if_false])
        {
            return simpler;
        }
        self.add(self[if_true].ty, LaneKind::Select { mask, if_true, if_false })
    }

    /// The minimum, maximum or magnitude that a select by a comparison comes to.
    fn extreme(
        &mut self,
        condition: Condition,
        compared: [LaneId; 2],
        chosen: [LaneId; 2],
    ) -> Option<LaneId> {
        let ([left, right], [if_true, if_false]) = (compared, chosen);
        let is_float = self[left].ty.is_float();
        if condition == Condition::LT
            && !is_float
            && (self.number(right), if_false) == (Some(0), left)
            && self[if_true].kind == LaneKind::Unary(Opcode::NEG, left)
        {
            return Some(self.magnitude(left));
        }
        (chosen == [left, right] || chosen == [right, left]).then_some(())?;
        let condition = if chosen == [left, right] { condition } else { condition.swapped() };
        let opcode = match (condition.relation(), is_float) {
            (Relation::Lt, true) => Opcode::FMIN,
            (Relation::Gt, true) => Opcode::FMAX,
            (Relation::Lt | Relation::Le, false) => Opcode::SMIN,
            (Relation::Gt | Relation::Ge, false) => Opcode::SMAX,
            (Relation::Ult | Relation::Ule, _) => Opcode::UMIN,
            (Relation::Ugt | Relation::Uge, _) => Opcode::UMAX,
            (Relation::Le | Relation::Ge, true) | (Relation::Eq | Relation::Ne, _) => return None,
        };
        Some(self.binary(opcode, if_true, if_false))
    }

    fn magnitude(&mut self, operand: LaneId) -> LaneId {
        let ty = self[operand].ty;
        // The distance between two bytes fits a byte, though their difference does not.
        if let LaneKind::Binary(Opcode::SUB, left, right) = self[operand].kind
            && let Some(both) = self[left].bounds.union(self[right].bounds).natural()
        {
            let [larger, smaller] =
                [Opcode::SMAX, Opcode::SMIN].map(|it| self.binary(it, left, right));
            return self.add_within(
                ty,
                LaneKind::Binary(Opcode::SUB, larger, smaller),
                Some(Bounds::up_to(both.high)),
            );
        }
        self.add(ty, LaneKind::Unary(Opcode::ABS, operand))
    }

    /// What the operation says of an integer. `None` is always right.
    fn bounds(&self, ty: Type, kind: LaneKind) -> Option<Bounds> {
        let of = |id: LaneId| self[id].bounds;
        Some(match kind {
            LaneKind::Constant(bits) => Bounds::only(ty.sign_extend(bits)),
            LaneKind::Compare(..) => MASK_BOUNDS,
            LaneKind::Binary(opcode, left, right) => {
                binary_bounds(opcode.binary(), ty, of(left), of(right))?
            }
            LaneKind::Unary(Opcode::NEG, operand) => of(operand).negated()?,
            LaneKind::Unary(Opcode::NOT, operand) => {
                Bounds { low: !of(operand).high, high: !of(operand).low }
            }
            LaneKind::Unary(Opcode::ABS, operand) => {
                Bounds::up_to(of(operand).union(of(operand).negated()?).high)
            }
            LaneKind::Resize { operand, signed } => {
                let from = self[operand].ty;
                let gains_zeros = !signed && from.bytes() < ty.bytes() && of(operand).low < 0;
                if gains_zeros {
                    Bounds::up_to(from.truncate(u64::MAX) as i64)
                } else {
                    of(operand)
                }
            }
            LaneKind::Select { if_true, if_false, .. } => of(if_true).union(of(if_false)),
            LaneKind::Uniform(_)
            | LaneKind::Ramp(_)
            | LaneKind::Carried(_)
            | LaneKind::Load(_)
            | LaneKind::Unary(..)
            | LaneKind::Convert(..) => {
                return None;
            }
        })
    }
}

fn binary_bounds(opcode: BinaryOp, ty: Type, left: Bounds, right: Bounds) -> Option<Bounds> {
    use BinaryOp::*;
    let positive = (right.low == right.high && right.low > 0).then_some(right.low);
    let count = positive.filter(|&count| count < i64::from(ty.bits()) - 1);
    let naturals = left.union(right).natural();
    Some(match opcode {
        Add => left.plus(right, ty)?,
        Sub => left.plus(right.negated()?, ty)?,
        Mul => left.times(right)?,
        Shl => left.times(Bounds::only(1 << count?))?,
        And | Or | Xor if left.union(right) == MASK_BOUNDS => MASK_BOUNDS,
        And => Bounds::up_to(
            [left, right].into_iter().filter_map(Bounds::natural).map(|it| it.high).min()?,
        ),
        Or | Xor => naturals?.with_any_bits(),
        Ushr | Sshr => left.shifted_right(count?, ty, opcode == Sshr),
        Udiv | Umin | Umax if naturals.is_none() => return None,
        Udiv | Sdiv => Bounds { low: left.low / positive?, high: left.high / positive? },
        Urem => Bounds::up_to(positive? - 1),
        Srem => Bounds { low: if left.low < 0 { 1 - positive? } else { 0 }, high: positive? - 1 },
        Smin | Umin => Bounds { low: left.low.min(right.low), high: left.high.min(right.high) },
        Smax | Umax => Bounds { low: left.low.max(right.low), high: left.high.max(right.high) },
        Rotl | Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax => return None,
    })
}
