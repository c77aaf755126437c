//! What an instruction costs, for deciding whether vectors pay.
//!
//! The unit is one simple instruction of an x86-64-v2 or v3 processor, of which about four issue in
//! a cycle. The figures count the instructions that a backend needs, and for the slow units, how
//! many simple ones could have issued meanwhile.

use flan_plugin_api::ir::{BinaryOp, Condition, Op, Scalar, Type, UnaryOp, Value};

/// The divider takes a new float every three or four cycles, whatever its width.
const FLOAT_DIVISION: u32 = 14;
const INTEGER_DIVISION: u32 = 24;
/// A multiplication and a few shifts.
const DIVISION_BY_CONSTANT: u32 = 4;
/// Taking a lane's operands out of their vectors, and putting its result in another.
const MOVING_A_LANE: u32 = 5;
/// A remainder multiplies the quotient again, and subtracts.
const REMAINDER: u32 = 3;
/// A call or an atomic access. No vector loop has one, so it need only be large.
const OPAQUE: u32 = 24;
/// With its share of mispredictions.
const BRANCH: u32 = 3;

/// What must be known of an instruction's operands.
pub(crate) trait Operands {
    fn ty(&self, value: Value) -> Type;
    fn op(&self, value: Value) -> Op<'_>;
}

macro_rules! operands {
    ($($holder:ident)*) => {$(
        impl Operands for flan_plugin_api::ir::$holder {
            fn ty(&self, value: Value) -> Type {
                self.ty(value)
            }

            fn op(&self, value: Value) -> Op<'_> {
                self.op(value)
            }
        }
    )*};
}
operands!(Function Builder);

pub(crate) fn cost(code: &impl Operands, ty: Type, op: Op<'_>) -> u32 {
    match op {
        Op::Parameter { .. }
        | Op::Constant(_)
        | Op::SymbolAddress(_)
        | Op::SlotAddress(_)
        | Op::Element { .. }
        | Op::Result(_)
        | Op::Jump(_)
        | Op::Unreachable => 0,
        Op::Binary(opcode, _, right) => binary(opcode.binary(), ty, code.op(right)),
        Op::Unary(opcode, operand) => unary(opcode.unary(), code.ty(operand), ty),
        // Vectors of integers have only "equal" and signed "greater".
        Op::Compare(condition, left, _) if ty.is_vector() && code.ty(left) == ty => {
            if matches!(condition, Condition::EQ | Condition::LT | Condition::GT) { 1 } else { 2 }
        }
        Op::Compare(..) | Op::Load { .. } | Op::Store { .. } | Op::FailIf { .. } => 1,
        Op::Select { .. } | Op::Insert { .. } => 2,
        Op::Extract { lane, .. } => 1 + u32::from(lane != 0 && ty.is_integer()),
        Op::Vector(lanes) => {
            let is_constant = lanes.iter().all(|&lane| matches!(code.op(lane), Op::Constant(_)));
            if is_constant { 1 } else { lanes.len() as u32 * 3 / 2 }
        }
        // Most shuffles cannot cross the middle of a 32-byte vector.
        Op::Shuffle { left, right, .. } => {
            let is_small = ty.lane().bytes() < 4;
            1 + u32::from(left != right) * (u32::from(is_small) + u32::from(ty.bytes() > 16))
        }
        Op::Reduce(_, vector) => 2 * code.ty(vector).lanes().ilog2() + 1,
        Op::Branch { .. } | Op::Switch { .. } => BRANCH,
        Op::Copy { size, .. } | Op::Zero { size, .. } => size.div_ceil(8),
        Op::Atomic { .. }
        | Op::Call(_)
        | Op::ByValue { .. }
        | Op::CallIf { .. }
        | Op::Return(_) => OPAQUE,
    }
}

fn binary(opcode: BinaryOp, ty: Type, right: Op<'_>) -> u32 {
    use BinaryOp::*;
    let is_constant = matches!(right, Op::Constant(_));
    let is_uniform =
        is_constant || matches!(right, Op::Unary(opcode, _) if opcode.unary() == UnaryOp::Splat);
    let lane = ty.lane().scalar();
    let by_lane = |each: u32| ty.lanes() * (each + MOVING_A_LANE);
    match opcode {
        Add | Sub | And | Or | Xor | Fadd | Fsub | Fmul | Fmin | Fmax => 1,
        Fdiv => FLOAT_DIVISION,
        Sdiv | Udiv | Srem | Urem => {
            let scalar = if is_constant { DIVISION_BY_CONSTANT } else { INTEGER_DIVISION };
            let remainder = REMAINDER * u32::from(matches!(opcode, Srem | Urem));
            match lane {
                _ if !ty.is_vector() => scalar + remainder,
                Scalar::I16 if is_constant => scalar + remainder,
                // Even and odd lanes are multiplied apart.
                Scalar::I32 if is_constant => 2 * scalar + remainder,
                Scalar::I8
                | Scalar::I16
                | Scalar::I32
                | Scalar::I64
                | Scalar::Ptr
                | Scalar::F32
                | Scalar::F64 => by_lane(scalar),
            }
        }
        Mul | Shl | Ushr | Sshr | Rotl if !ty.is_vector() => 1 + u32::from(opcode == Mul),
        // Bytes and quadwords have no multiplication, and are made from their neighbours'.
        Mul => match lane {
            Scalar::I16 => 1,
            Scalar::I32 => 2,
            Scalar::I8 | Scalar::I64 | Scalar::Ptr | Scalar::F32 | Scalar::F64 => 8,
        },
        Shl | Ushr | Sshr | Rotl => {
            let shifts = if opcode == Rotl { 3 } else { 1 };
            match lane {
                Scalar::I32 | Scalar::I64 if !is_uniform && ty.bytes() > 16 => 3 * shifts,
                _ if !is_uniform => by_lane(1),
                Scalar::I8 | Scalar::I64 if opcode == Sshr => 4,
                Scalar::I8 => 2 * shifts,
                Scalar::I16
                | Scalar::I32
                | Scalar::I64
                | Scalar::Ptr
                | Scalar::F32
                | Scalar::F64 => shifts,
            }
        }
        Smin | Smax | Umin | Umax => {
            if lane == Scalar::I64 {
                4
            } else {
                1
            }
        }
    }
}

fn unary(opcode: UnaryOp, from: Type, to: Type) -> u32 {
    use UnaryOp::*;
    let has_quadwords = from.lane() == Type::I64 || to.lane() == Type::I64;
    let by_lane = to.lanes().min(from.lanes()) * (2 + MOVING_A_LANE);
    match opcode {
        Sqrt => FLOAT_DIVISION,
        Neg | Not | Fneg | Fabs | Floor | Ceil | FloatResize | SignBits => 1,
        Abs => {
            if has_quadwords {
                3
            } else {
                1
            }
        }
        Splat => 1 + u32::from(from.is_integer()),
        // A scalar is mostly extended by its load, and cut short by its store.
        Sext | Zext => to.is_vector().into(),
        Trunc => 2 * u32::from(to.is_vector()),
        Bitcast => (!to.is_vector() && from.is_float() != to.is_float()).into(),
        Popcount => {
            if to.is_vector() {
                by_lane
            } else {
                1
            }
        }
        SintToFloat | UintToFloat | FloatToSint | FloatToUint
            if to.is_vector() && has_quadwords =>
        {
            by_lane
        }
        SintToFloat => 1 + u32::from(!to.is_vector()),
        // Saturation takes a few more.
        FloatToSint => 4,
        UintToFloat | FloatToUint => {
            if to.is_vector() {
                8
            } else {
                4
            }
        }
    }
}
