//! Vector arithmetic as scalar arithmetic on each lane. A backend needs no instruction sequence for
//! what its processor lacks: [`expand`] leaves it `extract`s, scalars and a `vector`.

use super::{
    BinaryOp, Builder, Condition, Function, Op, Opcode, Parts, Rewriter, Rewritten, Type, UnaryOp,
    Value,
};

/// Rewrites the vector instructions that are `unwanted` to work lane by lane, if there are any. It
/// asks about arithmetic, conversions, `compare` and `reduce`.
pub fn expand(function: &Function, unwanted: impl Fn(Value) -> bool) -> Option<Rewritten> {
    let is_expanded = |value| {
        let operand = match function.op(value) {
            Op::Unary(Opcode::BITCAST | Opcode::SPLAT, _) => return false,
            Op::Binary(_, operand, _)
            | Op::Unary(_, operand)
            | Op::Compare(_, operand, _)
            | Op::Reduce(_, operand) => operand,
            _ => return false,
        };
        function.ty(operand).is_vector() && unwanted(value)
    };
    (0..function.insts.len() as u32).map(Value).any(is_expanded).then_some(())?;
    Some(Rewriter::run(function, |rewriter, old| {
        if !is_expanded(old) {
            return rewriter.copy(old);
        }
        let lanes = compute(rewriter, old, |rewriter, operand, lane| {
            let (ty, vector) = (function.ty(operand).lane(), rewriter.value(operand));
            match function.op(operand) {
                Op::Constant(bits) => rewriter.builder.constant(ty, bits),
                Op::Unary(Opcode::SPLAT, scalar) => rewriter.value(scalar),
                Op::Vector(scalars) => rewriter.value(scalars[lane as usize]),
                _ => match rewriter.builder.op(vector) {
                    Op::Vector(scalars) => scalars[lane as usize],
                    _ => rewriter.push(ty, Op::Extract { vector, lane }),
                },
            }
        });
        let ty = function.ty(old);
        let new = if ty.is_vector() { rewriter.push(ty, Op::Vector(&lanes)) } else { lanes[0] };
        rewriter.define(old, [new]);
    }))
}

/// Writes scalar code for one of the instructions that [`expand`] asks about, and gives the lanes of
/// its result. `lane_of` gives a lane of an old vector.
pub fn compute(
    rewriter: &mut Rewriter<'_>,
    old: Value,
    mut lane_of: impl FnMut(&mut Rewriter<'_>, Value, u32) -> Value,
) -> Parts {
    let function = rewriter.function;
    let (op, ty) = (function.op(old), function.ty(old).lane());
    let one_lane = |lane| match op {
        Op::Binary(opcode, left, right) => {
            let [left, right] = [left, right].map(|operand| lane_of(rewriter, operand, lane));
            binary(&mut rewriter.builder, opcode, left, right)
        }
        Op::Compare(condition, left, right) => {
            let [left, right] = [left, right].map(|operand| lane_of(rewriter, operand, lane));
            let truth = rewriter.push(Type::I8, Op::Compare(condition, left, right));
            let one = resize(&mut rewriter.builder, truth, ty);
            rewriter.push(ty, Op::Unary(Opcode::NEG, one))
        }
        Op::Reduce(opcode, vector) => {
            let first = lane_of(rewriter, vector, 0);
            (1..function.ty(vector).lanes()).fold(first, |so_far, lane| {
                let next = lane_of(rewriter, vector, lane);
                binary(&mut rewriter.builder, opcode, so_far, next)
            })
        }
        Op::Unary(Opcode::SIGN_BITS, vector) => {
            let none = rewriter.builder.constant(ty, 0);
            (0..function.ty(vector).lanes()).fold(none, |so_far, lane| {
                let scalar = lane_of(rewriter, vector, lane);
                let bit = sign_bit(&mut rewriter.builder, scalar, lane);
                rewriter.push(ty, Op::Binary(Opcode::OR, so_far, bit))
            })
        }
        Op::Unary(_, operand) if lane >= function.ty(operand).lanes() => {
            rewriter.builder.constant(ty, 0)
        }
        Op::Unary(opcode, operand) => {
            let operand = lane_of(rewriter, operand, lane);
            if opcode.unary() != UnaryOp::Abs {
                return rewriter.push(ty, Op::Unary(opcode, operand));
            }
            let negated = rewriter.push(ty, Op::Unary(Opcode::NEG, operand));
            binary(&mut rewriter.builder, Opcode::SMAX, operand, negated)
        }
        _ => panic!("{op:?} is not vector arithmetic"),
    };
    (0..function.ty(old).lanes()).map(one_lane).collect()
}

/// A binary opcode on scalars, also one that only vectors have.
pub fn binary(builder: &mut Builder, opcode: Opcode, left: Value, right: Value) -> Value {
    use BinaryOp::*;
    let ty = builder.ty(left);
    let left_wins = match opcode.binary() {
        Smin | Fmin => Condition::LT,
        Smax | Fmax => Condition::GT,
        Umin => Condition::ULT,
        Umax => Condition::UGT,
        Add | Sub | Mul | Sdiv | Udiv | Srem | Urem | And | Or | Xor | Shl | Ushr | Sshr | Rotl
        | Fadd | Fsub | Fmul | Fdiv => return builder.push(ty, Op::Binary(opcode, left, right)),
    };
    let condition = builder.push(Type::I8, Op::Compare(left_wins, left, right));
    builder.push(ty, Op::Select { condition, if_true: left, if_false: right })
}

/// The bits of a scalar as a scalar of any type: cut short, or extended with zeros.
pub fn resize(builder: &mut Builder, mut value: Value, to: Type) -> Value {
    let from = builder.ty(value);
    if from == to {
        return value;
    }
    let change = if from.bytes() < to.bytes() { Opcode::ZEXT } else { Opcode::TRUNC };
    for (opcode, ty) in [(Opcode::BITCAST, from.mask()), (change, to.mask()), (Opcode::BITCAST, to)]
    {
        if builder.ty(value) != ty {
            value = builder.push(ty, Op::Unary(opcode, value));
        }
    }
    value
}

/// An `i32` with a scalar's top bit at `position`.
fn sign_bit(builder: &mut Builder, scalar: Value, position: u32) -> Value {
    let ty = builder.ty(scalar).mask();
    let (bits, top) = (resize(builder, scalar, ty), builder.constant(ty, (ty.bits() - 1).into()));
    let bit = builder.push(ty, Op::Binary(Opcode::USHR, bits, top));
    let (bit, position) =
        (resize(builder, bit, Type::I32), builder.constant(Type::I32, position.into()));
    builder.push(Type::I32, Op::Binary(Opcode::SHL, bit, position))
}
