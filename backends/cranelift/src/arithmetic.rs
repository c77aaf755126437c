//! The pure opcodes. Most are one Cranelift instruction; the rest are where it would trap.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Endianness, InstBuilder, MemFlagsData, Type, Value, types};
use cranelift_frontend::FunctionBuilder;
use flan_plugin_api::ir::{BinaryOp, Condition, Opcode, Relation, UnaryOp};

use crate::vectors;

pub fn binary(builder: &mut FunctionBuilder, opcode: Opcode, left: Value, right: Value) -> Value {
    let ins = builder.ins();
    match opcode.binary() {
        BinaryOp::Add => ins.iadd(left, right),
        BinaryOp::Sub => ins.isub(left, right),
        BinaryOp::Mul => ins.imul(left, right),
        BinaryOp::Sdiv => wrapping_divide(builder, left, right),
        BinaryOp::Udiv => ins.udiv(left, right),
        BinaryOp::Srem => ins.srem(left, right),
        BinaryOp::Urem => ins.urem(left, right),
        BinaryOp::And => ins.band(left, right),
        BinaryOp::Or => ins.bor(left, right),
        BinaryOp::Xor => ins.bxor(left, right),
        BinaryOp::Shl => ins.ishl(left, right),
        BinaryOp::Ushr => ins.ushr(left, right),
        BinaryOp::Sshr => ins.sshr(left, right),
        BinaryOp::Rotl => ins.rotl(left, right),
        BinaryOp::Fadd => ins.fadd(left, right),
        BinaryOp::Fsub => ins.fsub(left, right),
        BinaryOp::Fmul => ins.fmul(left, right),
        BinaryOp::Fdiv => ins.fdiv(left, right),
        BinaryOp::Smin => ins.smin(left, right),
        BinaryOp::Smax => ins.smax(left, right),
        BinaryOp::Umin => ins.umin(left, right),
        BinaryOp::Umax => ins.umax(left, right),
        BinaryOp::Fmin => vectors::extreme(builder, FloatCC::LessThan, left, right),
        BinaryOp::Fmax => vectors::extreme(builder, FloatCC::GreaterThan, left, right),
    }
}

/// Cranelift traps on MIN / -1, so x / -1 is computed as -x / 1.
fn wrapping_divide(builder: &mut FunctionBuilder, left: Value, right: Value) -> Value {
    let by_minus_one = builder.ins().icmp_imm_s(IntCC::Equal, right, -1);
    let [left, right] = [left, right].map(|operand| {
        let negated = builder.ins().ineg(operand);
        builder.ins().select(by_minus_one, negated, operand)
    });
    builder.ins().sdiv(left, right)
}

pub fn unary(builder: &mut FunctionBuilder, opcode: Opcode, to: Type, operand: Value) -> Value {
    let ins = builder.ins();
    match opcode.unary() {
        UnaryOp::Neg => ins.ineg(operand),
        UnaryOp::Not => ins.bnot(operand),
        UnaryOp::Popcount => ins.popcnt(operand),
        UnaryOp::Fneg => ins.fneg(operand),
        UnaryOp::Fabs => ins.fabs(operand),
        UnaryOp::Sqrt => ins.sqrt(operand),
        UnaryOp::Floor => ins.floor(operand),
        UnaryOp::Ceil => ins.ceil(operand),
        UnaryOp::Sext => ins.sextend(to, operand),
        UnaryOp::Zext => ins.uextend(to, operand),
        UnaryOp::Trunc => ins.ireduce(to, operand),
        UnaryOp::SintToFloat => ins.fcvt_from_sint(to, operand),
        UnaryOp::UintToFloat => ins.fcvt_from_uint(to, operand),
        UnaryOp::FloatToSint if to.bits() >= 32 => ins.fcvt_to_sint_sat(to, operand),
        UnaryOp::FloatToUint if to.bits() >= 32 => ins.fcvt_to_uint_sat(to, operand),
        UnaryOp::FloatToSint | UnaryOp::FloatToUint => {
            let wide = ins.fcvt_to_sint_sat(types::I32, operand);
            let (least, most) = to.bounds(opcode == Opcode::FLOAT_TO_SINT);
            let [least, most] = [least, most]
                .map(|bound| builder.ins().iconst(types::I32, i64::from(bound as u32)));
            let raised = builder.ins().smax(wide, least);
            let clamped = builder.ins().smin(raised, most);
            builder.ins().ireduce(to, clamped)
        }
        UnaryOp::FloatResize if to == types::F64 => ins.fpromote(to, operand),
        UnaryOp::FloatResize => ins.fdemote(to, operand),
        UnaryOp::Bitcast => bitcast(builder, to, operand),
        UnaryOp::Abs => ins.iabs(operand),
        UnaryOp::Splat => ins.splat(to, operand),
        UnaryOp::SignBits => ins.vhigh_bits(to, operand),
    }
}

pub fn bitcast(builder: &mut FunctionBuilder, to: Type, value: Value) -> Value {
    if builder.func.dfg.value_type(value) == to {
        return value;
    }
    builder.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), value)
}

pub fn compare(
    builder: &mut FunctionBuilder,
    condition: Condition,
    left: Value,
    right: Value,
) -> Value {
    if builder.func.dfg.value_type(left).lane_type().is_float() {
        let condition = match condition.relation() {
            Relation::Eq => FloatCC::Equal,
            Relation::Ne => FloatCC::NotEqual,
            Relation::Lt => FloatCC::LessThan,
            Relation::Le => FloatCC::LessThanOrEqual,
            Relation::Gt => FloatCC::GreaterThan,
            Relation::Ge => FloatCC::GreaterThanOrEqual,
            Relation::Ult | Relation::Ule | Relation::Ugt | Relation::Uge => {
                unreachable!("floats have no `{condition}`")
            }
        };
        return compare_floats(builder, condition, left, right);
    }
    let condition = match condition.relation() {
        Relation::Eq => IntCC::Equal,
        Relation::Ne => IntCC::NotEqual,
        Relation::Lt => IntCC::SignedLessThan,
        Relation::Le => IntCC::SignedLessThanOrEqual,
        Relation::Gt => IntCC::SignedGreaterThan,
        Relation::Ge => IntCC::SignedGreaterThanOrEqual,
        Relation::Ult => IntCC::UnsignedLessThan,
        Relation::Ule => IntCC::UnsignedLessThanOrEqual,
        Relation::Ugt => IntCC::UnsignedGreaterThan,
        Relation::Uge => IntCC::UnsignedGreaterThanOrEqual,
    };
    builder.ins().icmp(condition, left, right)
}

pub fn compare_floats(
    builder: &mut FunctionBuilder,
    condition: FloatCC,
    left: Value,
    right: Value,
) -> Value {
    // Cranelift 0.135 would fold an unaligned load into `cmpps`, which faults. No load moves past this.
    if builder.func.dfg.value_type(left).is_vector() {
        builder.ins().sequence_point();
    }
    builder.ins().fcmp(condition, left, right)
}
