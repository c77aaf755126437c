//! What is known of the lanes of an old value, from the few instructions that lead to it. Many
//! operations are much shorter on lanes that are known to be small.

use flan_plugin_api::ir::{BinaryOp, Function, Op, Opcode, Relation, Type, Value};

use super::writer::sign_bit;
use crate::view::Insts;

/// How many instructions back the search goes.
const DEPTH: u32 = 7;

/// The bounds of some integers, taken as signed.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub least: i128,
    pub most: i128,
}

impl Range {
    /// All that a lane of `ty` can hold.
    pub(super) fn of(ty: Type, signed: bool) -> Self {
        let half = i128::from(sign_bit(ty));
        if signed {
            Self { least: -half, most: half - 1 }
        } else {
            Self { least: 0, most: 2 * half - 1 }
        }
    }

    pub(super) fn is_within(self, other: Self) -> bool {
        other.least <= self.least && self.most <= other.most
    }

    fn spanning(values: &[i128]) -> Self {
        let ends = |pick: fn(i128, i128) -> i128| values.iter().copied().fold(values[0], pick);
        Self { least: ends(i128::min), most: ends(i128::max) }
    }

    pub(super) fn union(self, other: Self) -> Self {
        Self::spanning(&[self.least, self.most, other.least, other.most])
    }

    /// The same bits, taken as unsigned.
    fn unsigned(self, ty: Type) -> Self {
        if self.least >= 0 { self } else { Self::of(ty, false) }
    }

    /// For a function that is monotonic in each argument.
    fn combine(self, other: Self, apply: fn(i128, i128) -> i128) -> Self {
        let with = |left| [apply(left, other.least), apply(left, other.most)];
        Self::spanning([with(self.least), with(self.most)].as_flattened())
    }
}

/// The range of the lanes of a vector, seen as lanes of the integer type `lane`.
pub(super) fn integers(function: &Function, old: Value, lane: Type) -> Range {
    search(function, old, lane, DEPTH)
}

fn search(function: &Function, old: Value, lane: Type, depth: u32) -> Range {
    let whole = Range::of(lane, true);
    let found = depth.checked_sub(1).and_then(|depth| derive(function, old, lane, depth));
    // Beyond the lane's own range, it would have wrapped.
    found.filter(|range| range.is_within(whole)).unwrap_or(whole)
}

fn derive(function: &Function, old: Value, lane: Type, depth: u32) -> Option<Range> {
    let of = |operand| search(function, operand, lane, depth);
    let own = |operand| search(function, operand, function.ty(operand).lane(), depth);
    let zero = Range { least: 0, most: 0 };
    Some(match function.op(old) {
        Op::Unary(Opcode::BITCAST, operand) => of(operand),
        _ if function.ty(old).lane() != lane => return None,
        _ if let Some((extreme, left, right)) = as_extreme(function, old) => {
            binary(extreme, lane, of(left), of(right))?
        }
        Op::Constant(bits) => Range::spanning(&[lane.sign_extend(bits).into()]),
        Op::Binary(opcode, left, right) => binary(opcode.binary(), lane, of(left), of(right))?,
        Op::Unary(Opcode::SPLAT | Opcode::SEXT, operand) => own(operand),
        Op::Unary(Opcode::ZEXT, operand) => own(operand).unsigned(function.ty(operand)),
        Op::Unary(Opcode::TRUNC, operand) => own(operand).union(zero),
        Op::Unary(Opcode::ABS, operand) => {
            let Range { least, most } = of(operand);
            Range { least: 0, most: most.max(-least) }
        }
        Op::Select { if_true, if_false, .. } => of(if_true).union(of(if_false)),
        Op::Shuffle { left, right, pattern } => {
            let either = |lane| {
                search(function, left, lane, depth).union(search(function, right, lane, depth))
            };
            // Taking only even lanes truncates lanes of twice the size, whose range may be known.
            let wider = [Type::I16, Type::I32, Type::I64]
                .into_iter()
                .find(|it| it.bytes() == 2 * lane.bytes());
            either(wider.filter(|_| pattern.iter().all(|index| index % 2 == 0)).unwrap_or(lane))
        }
        _ => return None,
    })
}

fn binary(op: BinaryOp, lane: Type, left: Range, right: Range) -> Option<Range> {
    use BinaryOp::*;
    let (unsigned_left, unsigned_right) = (left.unsigned(lane), right.unsigned(lane));
    let counts =
        Some(right).filter(|it| it.is_within(Range { least: 0, most: (lane.bits() - 1).into() }));
    let divisors = Some(right).filter(|it| it.least > 0);
    Some(match op {
        Add => left.combine(right, |left, right| left + right),
        Sub => left.combine(right, |left, right| left - right),
        Mul => left.combine(right, |left, right| left * right),
        Sdiv => left.combine(divisors?, |left, right| left / right),
        Udiv => unsigned_left.combine(divisors?, |left, right| left / right),
        Urem => Range { least: 0, most: divisors?.most - 1 },
        And => Range { least: 0, most: unsigned_left.most.min(unsigned_right.most) },
        Or | Xor => {
            let bits = unsigned_left.most | unsigned_right.most | 1;
            Range { least: 0, most: (2 << bits.ilog2()) - 1 }
        }
        Shl => left.combine(counts?, |left, count| left << count),
        Ushr => unsigned_left.combine(counts?, |left, count| left >> count),
        Sshr => left.combine(counts?, |left, count| left >> count),
        Smin => left.combine(right, i128::min),
        Smax => left.combine(right, i128::max),
        Umin => unsigned_left.combine(unsigned_right, i128::min),
        Umax => unsigned_left.combine(unsigned_right, i128::max),
        Srem | Rotl | Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax => return None,
    })
}

/// A `select` of vectors that is a minimum or a maximum, as that instruction.
pub(super) fn as_extreme(function: &Function, old: Value) -> Option<(BinaryOp, Value, Value)> {
    use Relation::*;
    let Op::Select { condition, if_true, if_false } = function.op(old) else { return None };
    let insts = Insts::of(function);
    let relation = insts.winner(insts.comparison(condition)?, if_true, if_false)?.relation();
    let extreme = match (relation, function.ty(old).lane().is_float()) {
        (Lt, true) => BinaryOp::Fmin,
        (Gt, true) => BinaryOp::Fmax,
        (Lt | Le, false) => BinaryOp::Smin,
        (Gt | Ge, false) => BinaryOp::Smax,
        (Ult | Ule, _) => BinaryOp::Umin,
        (Ugt | Uge, _) => BinaryOp::Umax,
        (Eq | Ne, _) | (Le | Ge, true) => return None,
    };
    Some((extreme, if_true, if_false))
}

/// The bounds of the lanes of a float vector that are not NaN.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub least: f64,
    pub most: f64,
    pub may_be_nan: bool,
}

/// It sees through the clamping that often comes before a conversion.
pub(super) fn floats(function: &Function, old: Value) -> Bounds {
    clamped(function, old, DEPTH)
}

fn clamped(function: &Function, old: Value, depth: u32) -> Bounds {
    let any = Bounds { least: f64::NEG_INFINITY, most: f64::INFINITY, may_be_nan: true };
    let (op, left, right) = match function.op(old) {
        _ if depth == 0 => return any,
        Op::Constant(bits) => {
            let is_single = function.ty(old).lane() == Type::F32;
            let number =
                if is_single { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
            return if number.is_nan() {
                any
            } else {
                Bounds { least: number, most: number, may_be_nan: false }
            };
        }
        Op::Binary(opcode @ (Opcode::FMIN | Opcode::FMAX), left, right) => {
            (opcode.binary(), left, right)
        }
        _ if let Some(extreme) = as_extreme(function, old) => extreme,
        _ => return any,
    };
    let [left, right] = [left, right].map(|operand| clamped(function, operand, depth - 1));
    let pick = if op == BinaryOp::Fmin { f64::min } else { f64::max };
    let (least, most) = (pick(left.least, right.least), pick(left.most, right.most));
    // If either is NaN, the result is the right one.
    match left.may_be_nan {
        true => Bounds { least: least.min(right.least), most: most.max(right.most), ..right },
        false => Bounds { least, most, ..right },
    }
}
