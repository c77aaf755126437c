//! The pure opcodes. Most are one Cranelift instruction; the rest are where it would trap.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Type, Value, types};
use cranelift_frontend::FunctionBuilder;
use flan_plugin_api::ir::{Condition, Opcode};

pub fn binary(builder: &mut FunctionBuilder, opcode: Opcode, left: Value, right: Value) -> Value {
    let ins = builder.ins();
    match opcode {
        Opcode::ADD => ins.iadd(left, right),
        Opcode::SUB => ins.isub(left, right),
        Opcode::MUL => ins.imul(left, right),
        Opcode::SDIV => wrapping_divide(builder, left, right),
        Opcode::UDIV => ins.udiv(left, right),
        Opcode::SREM => ins.srem(left, right),
        Opcode::UREM => ins.urem(left, right),
        Opcode::AND => ins.band(left, right),
        Opcode::OR => ins.bor(left, right),
        Opcode::XOR => ins.bxor(left, right),
        Opcode::SHL => ins.ishl(left, right),
        Opcode::USHR => ins.ushr(left, right),
        Opcode::SSHR => ins.sshr(left, right),
        Opcode::ROTL => ins.rotl(left, right),
        Opcode::FADD => ins.fadd(left, right),
        Opcode::FSUB => ins.fsub(left, right),
        Opcode::FMUL => ins.fmul(left, right),
        Opcode::FDIV => ins.fdiv(left, right),
        _ => unreachable!("`{opcode}` is not binary"),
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
    match opcode {
        Opcode::NEG => ins.ineg(operand),
        Opcode::NOT => ins.bnot(operand),
        Opcode::POPCOUNT => ins.popcnt(operand),
        Opcode::FNEG => ins.fneg(operand),
        Opcode::FABS => ins.fabs(operand),
        Opcode::SQRT => ins.sqrt(operand),
        Opcode::FLOOR => ins.floor(operand),
        Opcode::CEIL => ins.ceil(operand),
        Opcode::SEXT => ins.sextend(to, operand),
        Opcode::ZEXT => ins.uextend(to, operand),
        Opcode::TRUNC => ins.ireduce(to, operand),
        Opcode::SINT_TO_FLOAT => ins.fcvt_from_sint(to, operand),
        Opcode::UINT_TO_FLOAT => ins.fcvt_from_uint(to, operand),
        Opcode::FLOAT_TO_SINT if to.bits() >= 32 => ins.fcvt_to_sint_sat(to, operand),
        Opcode::FLOAT_TO_UINT if to.bits() >= 32 => ins.fcvt_to_uint_sat(to, operand),
        Opcode::FLOAT_TO_SINT | Opcode::FLOAT_TO_UINT => {
            let wide = ins.fcvt_to_sint_sat(types::I32, operand);
            let (least, most) = to.bounds(opcode == Opcode::FLOAT_TO_SINT);
            let [least, most] = [least, most]
                .map(|bound| builder.ins().iconst(types::I32, i64::from(bound as u32)));
            let raised = builder.ins().smax(wide, least);
            let clamped = builder.ins().smin(raised, most);
            builder.ins().ireduce(to, clamped)
        }
        Opcode::FLOAT_RESIZE if to == types::F64 => ins.fpromote(to, operand),
        Opcode::FLOAT_RESIZE => ins.fdemote(to, operand),
        Opcode::BITCAST => bitcast(builder, to, operand),
        _ => unreachable!("`{opcode}` is not unary"),
    }
}

pub fn bitcast(builder: &mut FunctionBuilder, to: Type, value: Value) -> Value {
    if builder.func.dfg.value_type(value) == to {
        return value;
    }
    builder.ins().bitcast(to, MemFlagsData::new(), value)
}

pub fn compare(
    builder: &mut FunctionBuilder,
    condition: Condition,
    left: Value,
    right: Value,
) -> Value {
    if builder.func.dfg.value_type(left).is_float() {
        let condition = match condition {
            Condition::EQ => FloatCC::Equal,
            Condition::NE => FloatCC::NotEqual,
            Condition::LT => FloatCC::LessThan,
            Condition::LE => FloatCC::LessThanOrEqual,
            Condition::GT => FloatCC::GreaterThan,
            _ => FloatCC::GreaterThanOrEqual,
        };
        return builder.ins().fcmp(condition, left, right);
    }
    let condition = match condition {
        Condition::EQ => IntCC::Equal,
        Condition::NE => IntCC::NotEqual,
        Condition::LT => IntCC::SignedLessThan,
        Condition::LE => IntCC::SignedLessThanOrEqual,
        Condition::GT => IntCC::SignedGreaterThan,
        Condition::GE => IntCC::SignedGreaterThanOrEqual,
        Condition::ULT => IntCC::UnsignedLessThan,
        Condition::ULE => IntCC::UnsignedLessThanOrEqual,
        Condition::UGT => IntCC::UnsignedGreaterThan,
        _ => IntCC::UnsignedGreaterThanOrEqual,
    };
    builder.ins().icmp(condition, left, right)
}
