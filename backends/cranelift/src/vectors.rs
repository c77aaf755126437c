//! Vectors. Cranelift has those of 16 bytes, so that is what this backend declares, and the host cuts
//! wider ones in two. What Cranelift lacks for x86-64 is left to `lanes::expand`.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use cranelift_frontend::FunctionBuilder;
use flan_plugin_api::ir::{BinaryOp, Function, Op, Opcode, Pattern, Type, UnaryOp, Value};

use crate::arithmetic::{self, bitcast};
use crate::translate::Translator;

/// Whether Cranelift has no instruction for some vector arithmetic.
pub fn is_missing(function: &Function, value: Value) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    let to = function.ty(value);
    match function.op(value) {
        Op::Binary(opcode, _, right) => match opcode.binary() {
            Add | Sub | And | Or | Xor | Smin | Smax | Umin | Umax => false,
            Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax => false,
            Mul => to == Type::I8X16,
            // It shifts every lane by the same count.
            Shl | Ushr | Sshr | Rotl => {
                !matches!(function.op(right), Op::Constant(_) | Op::Unary(Opcode::SPLAT, _))
            }
            Sdiv | Udiv | Srem | Urem => true,
        },
        Op::Unary(opcode, operand) => match opcode.unary() {
            Neg | Not | Abs | Fneg | Fabs | Sqrt | Floor | Ceil | FloatResize => false,
            Sext | Zext | Trunc | Bitcast | Splat | SignBits => false,
            Popcount => to != Type::I8X16,
            SintToFloat | UintToFloat | FloatToSint | FloatToUint => {
                [function.ty(operand), to].map(Type::mask) != [Type::I32X4; 2]
            }
        },
        op => matches!(op, Op::Reduce(..)),
    }
}

/// A vector with `bits` in every lane.
pub fn constant(builder: &mut FunctionBuilder, ty: clif::Type, bits: u64) -> clif::Value {
    let bytes =
        bits.to_le_bytes()[..ty.lane_type().bytes() as usize].repeat(ty.lane_count() as usize);
    let handle = builder.func.dfg.constants.insert(bytes.into());
    builder.ins().vconst(ty, handle)
}

pub fn select(
    builder: &mut FunctionBuilder,
    mask: clif::Value,
    if_true: clif::Value,
    if_false: clif::Value,
) -> clif::Value {
    let mask = bitcast(builder, builder.func.dfg.value_type(if_true), mask);
    builder.ins().bitselect(mask, if_true, if_false)
}

/// Cranelift's own `fmin` and `fmax` treat NaN otherwise.
pub fn extreme(
    builder: &mut FunctionBuilder,
    left_wins: FloatCC,
    left: clif::Value,
    right: clif::Value,
) -> clif::Value {
    let mask = arithmetic::compare_floats(builder, left_wins, left, right);
    select(builder, mask, left, right)
}

/// Cranelift shuffles bytes.
fn shuffle_bytes(
    builder: &mut FunctionBuilder,
    ty: clif::Type,
    sources: [clif::Value; 2],
    bytes: impl Iterator<Item = u8>,
) -> clif::Value {
    let [left, right] = sources.map(|source| bitcast(builder, types::I8X16, source));
    let pattern = builder.func.dfg.immediates.push(bytes.collect());
    let shuffled = builder.ins().shuffle(left, right, pattern);
    bitcast(builder, ty, shuffled)
}

impl Translator<'_> {
    pub fn vector(&mut self, ty: clif::Type, scalars: &[Value]) -> clif::Value {
        let first = self.get(scalars[0]);
        let mut vector = self.builder.ins().splat(ty, first);
        for (lane, &scalar) in (1..).zip(&scalars[1..]) {
            let scalar = self.get(scalar);
            vector = self.builder.ins().insertlane(vector, scalar, lane);
        }
        vector
    }

    pub fn shuffle(
        &mut self,
        ty: clif::Type,
        sources: [Value; 2],
        pattern: Pattern,
    ) -> clif::Value {
        let (size, sources) =
            (ty.lane_type().bytes() as u8, sources.map(|source| self.get(source)));
        let bytes = pattern.iter().flat_map(|lane| lane * size..(lane + 1) * size);
        shuffle_bytes(&mut self.builder, ty, sources, bytes)
    }

    pub fn vector_binary(&mut self, opcode: Opcode, left: Value, right: Value) -> clif::Value {
        let (left, right) = (self.get(left), self.get(right));
        let builder = &mut self.builder;
        if !matches!(opcode, Opcode::SHL | Opcode::USHR | Opcode::SSHR | Opcode::ROTL) {
            return arithmetic::binary(builder, opcode, left, right);
        }
        let count = builder.ins().extractlane(right, 0);
        if opcode != Opcode::ROTL {
            return arithmetic::binary(builder, opcode, left, count);
        }
        let back = builder.ins().ineg(count);
        let (high, low) = (builder.ins().ishl(left, count), builder.ins().ushr(left, back));
        builder.ins().bor(high, low)
    }

    /// The conversions that change the size of a lane have instructions of their own.
    pub fn vector_unary(&mut self, opcode: Opcode, to: clif::Type, operand: Value) -> clif::Value {
        let (mut operand, builder) = (self.get(operand), &mut self.builder);
        match opcode {
            Opcode::SEXT | Opcode::ZEXT => {
                while builder.func.dfg.value_type(operand) != to {
                    operand = match opcode {
                        Opcode::SEXT => builder.ins().swiden_low(operand),
                        _ => builder.ins().uwiden_low(operand),
                    };
                }
                operand
            }
            Opcode::TRUNC => {
                let from = builder.func.dfg.value_type(operand);
                let [from_size, to_size] = [from, to].map(|ty| ty.lane_type().bytes() as u8);
                // Byte 16 is the first of the zeros.
                let bytes =
                    (0..16).map(|byte| (byte / to_size * from_size + byte % to_size).min(16));
                let zeros = constant(builder, from, 0);
                shuffle_bytes(builder, to, [operand, zeros], bytes)
            }
            Opcode::FLOAT_RESIZE if to == types::F64X2 => builder.ins().fvpromote_low(operand),
            Opcode::FLOAT_RESIZE => builder.ins().fvdemote(operand),
            _ => arithmetic::unary(builder, opcode, to, operand),
        }
    }
}
