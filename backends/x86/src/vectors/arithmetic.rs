//! Arithmetic on lanes, apart from shifts and division.

use flan_plugin_api::ir::{BinaryOp, Condition, Function, Op, Opcode, Scalar, Type, Value};

use super::ranges::{self, Range};
use super::shifts::Count;
use super::writer::{VectorWriter, sign_bit, with_lane};
use super::{Instruction, Machine};
use crate::select::node::Division;
use crate::sse::{self, FloatAlu, LaneShift, Rounding};

/// Recognises `x & low_half_mask` and `x >> half_width`, in either order, and gives `x` as it was
/// before any `bitcast`.
fn halves_of(function: &Function, first: Value, second: Value) -> Option<Value> {
    let half = u64::from(function.ty(first).lane().bits() / 2);
    let operand = |old, wanted, bits| match function.op(old) {
        Op::Binary(opcode, left, right)
            if (opcode, function.op(right)) == (wanted, Op::Constant(bits)) =>
        {
            Some(left)
        }
        _ => None,
    };
    let mut whole = [(first, second), (second, first)].into_iter().find_map(|(low, high)| {
        operand(low, Opcode::AND, (1 << half) - 1)
            .filter(|&it| operand(high, Opcode::USHR, half) == Some(it))
    })?;
    while let Op::Unary(Opcode::BITCAST, inner) = function.op(whole) {
        whole = inner;
    }
    Some(whole)
}

impl VectorWriter<'_, '_> {
    pub(super) fn binary(
        &mut self,
        op: BinaryOp,
        ty: Type,
        old_left: Value,
        old_right: Value,
    ) -> Option<Value> {
        use BinaryOp::*;
        let (left, right) = (self.operand(old_left), self.operand(old_right));
        match op {
            Add if let Some(sum) = self.sum_of_parts(ty, old_left, old_right) => Some(sum),
            Mul => {
                let [first, second] = [old_left, old_right]
                    .map(|old| ranges::integers(self.function, old, ty.lane()));
                Some(self.multiply(ty, left, right, first.union(second)))
            }
            Sdiv | Udiv | Srem | Urem => {
                let division = Division {
                    signed: matches!(op, Sdiv | Srem),
                    remainder: matches!(op, Srem | Urem),
                };
                self.divide(division, ty, old_left, self.constant_in(ty, right)?)
            }
            Shl => Some(self.shift_by(LaneShift::Left, ty, left, old_right)),
            Ushr => Some(self.shift_by(LaneShift::Right, ty, left, old_right)),
            Sshr => Some(self.shift_by(LaneShift::Arithmetic, ty, left, old_right)),
            Rotl => Some(self.rotate(ty, left, old_right)),
            Add | Sub | And | Or | Xor | Fadd | Fsub | Fmul | Fdiv | Smin | Smax | Umin | Umax
            | Fmin | Fmax => Some(self.combine(op, ty, left, right)),
        }
    }

    /// One instruction for an `add` that sums the two halves of each lane, or that ends the three
    /// such steps which sum a lane's eight bytes.
    fn sum_of_parts(&mut self, ty: Type, old_left: Value, old_right: Value) -> Option<Value> {
        let function = self.function;
        let whole = halves_of(function, old_left, old_right)?;
        let inner = |old, lane| match function.op(old) {
            Op::Binary(Opcode::ADD, left, right) if function.ty(old).lane() == lane => {
                halves_of(function, left, right)
            }
            _ => None,
        };
        let (op, parts, operand, bits) = match ty.lane().scalar() {
            Scalar::I16 => (sse::PMADDUBSW, Type::I8, whole, 1),
            // It takes the words as signed.
            Scalar::I32 if ranges::integers(function, whole, Type::I16).least >= 0 => {
                (sse::PMADDWD, Type::I16, whole, 1)
            }
            Scalar::I64 => (sse::PSADBW, Type::I8, inner(inner(whole, Type::I32)?, Type::I16)?, 0),
            Scalar::I8 | Scalar::I32 | Scalar::Ptr | Scalar::F32 | Scalar::F64 => return None,
        };
        Some(self.apply_constant(op, with_lane(ty, parts), self.operand(operand), bits))
    }

    /// Any binary opcode but a shift or a division of integers.
    pub(super) fn combine(&mut self, op: BinaryOp, ty: Type, left: Value, right: Value) -> Value {
        use BinaryOp::*;
        let mut extreme = |ops: sse::ByLane, left_wins| {
            if ty.lane() != Type::I64 {
                return self.apply(ops.of(ty), ty, left, right);
            }
            let mask = self.compare(left_wins, ty, left, right);
            self.select(ty, mask, left, right)
        };
        let op = match op {
            Add => sse::PADD.of(ty),
            Sub => sse::PSUB.of(ty),
            Mul => return self.multiply(ty, left, right, Range::of(ty, true)),
            And => return self.and(ty, left, right),
            Or => sse::POR,
            Xor => sse::PXOR,
            Smin => return extreme(sse::PMINS, Condition::LT),
            Smax => return extreme(sse::PMAXS, Condition::GT),
            Umin => return extreme(sse::PMINU, Condition::ULT),
            Umax => return extreme(sse::PMAXU, Condition::UGT),
            Fadd => FloatAlu::Add.encoding(ty),
            Fsub => FloatAlu::Sub.encoding(ty),
            Fmul => FloatAlu::Mul.encoding(ty),
            Fdiv => FloatAlu::Div.encoding(ty),
            Fmin => FloatAlu::Min.encoding(ty),
            Fmax => FloatAlu::Max.encoding(ty),
            Sdiv | Udiv | Srem | Urem | Shl | Ushr | Sshr | Rotl => {
                unreachable!("{op:?} needs its old operands")
            }
        };
        self.apply(op, ty, left, right)
    }

    /// `factors` covers both operands.
    fn multiply(&mut self, ty: Type, left: Value, right: Value, factors: Range) -> Value {
        for (value, factor) in [(left, right), (right, left)] {
            if let Some(factor) = self.constant_in(ty, factor).filter(|it| it.is_power_of_two()) {
                return self.shift(LaneShift::Left, ty, value, Count::Fixed(factor.ilog2()));
            }
        }
        let fit = |lane, signed| factors.is_within(Range::of(lane, signed));
        let op = match ty.lane().scalar() {
            Scalar::I8 => return self.multiply_bytes(ty, left, right),
            Scalar::I16 => sse::PMULLW,
            // The upper words are 0, so their product adds nothing. `pmulld` takes twice as long.
            Scalar::I32 if fit(Type::I16, true) && factors.least >= 0 => sse::PMADDWD,
            Scalar::I32 => sse::PMULLD,
            Scalar::I64 if fit(Type::I32, false) => sse::PMULUDQ,
            Scalar::I64 if fit(Type::I32, true) => sse::PMULDQ,
            Scalar::I64 => return self.multiply_by_halves(ty, left, right),
            Scalar::Ptr | Scalar::F32 | Scalar::F64 => unreachable!("`mul` of {ty}"),
        };
        self.apply(op, ty, left, right)
    }

    /// Multiplies as words: the even bytes where they are, and the odd ones with one moved down.
    fn multiply_bytes(&mut self, ty: Type, left: Value, right: Value) -> Value {
        let words = with_lane(ty, Type::I16);
        let even = self.apply(sse::PMULLW, words, left, right);
        let even = self.apply_constant(sse::PAND, words, even, 0x00FF);
        let left = self.shift(LaneShift::Right, words, left, Count::Fixed(8));
        let right = self.apply_constant(sse::PAND, words, right, 0xFF00);
        let odd = self.apply(sse::PMULLW, words, left, right);
        self.or(ty, even, odd)
    }

    fn multiply_by_halves(&mut self, ty: Type, left: Value, right: Value) -> Value {
        let [first, second] = [(left, right), (right, left)].map(|(high, low)| {
            let high = self.shift(LaneShift::Right, ty, high, Count::Fixed(32));
            self.apply(sse::PMULUDQ, ty, high, low)
        });
        let cross = self.combine(BinaryOp::Add, ty, first, second);
        let cross = self.shift(LaneShift::Left, ty, cross, Count::Fixed(32));
        let low = self.apply(sse::PMULUDQ, ty, left, right);
        self.combine(BinaryOp::Add, ty, low, cross)
    }

    pub(super) fn negate(&mut self, ty: Type, operand: Value) -> Value {
        let zero = self.constant(ty, 0);
        self.combine(BinaryOp::Sub, ty, zero, operand)
    }

    pub(super) fn magnitude(&mut self, ty: Type, operand: Value) -> Value {
        if ty.lane() != Type::I64 {
            return self.apply_to(sse::PABS.of(ty), ty, operand);
        }
        let sign = self.spread_sign(ty, operand);
        let flipped = self.combine(BinaryOp::Xor, ty, operand, sign);
        self.combine(BinaryOp::Sub, ty, flipped, sign)
    }

    /// Looks up each four bits in a table, and adds the bytes of each lane.
    pub(super) fn count_ones(&mut self, ty: Type, operand: Value) -> Value {
        let (bytes, words) = (with_lane(ty, Type::I8), with_lane(ty, Type::I16));
        let table = self.literal(bytes, (0..32u64).map(|index| (index % 16).count_ones().into()));
        let low = self.apply_constant(sse::PAND, bytes, operand, 0x0F);
        let high = self.shift(LaneShift::Right, bytes, operand, Count::Fixed(4));
        let [low, high] = [low, high].map(|index| self.apply(sse::PSHUFB, bytes, table, index));
        let mut count = self.combine(BinaryOp::Add, bytes, low, high);
        if ty.lane() == Type::I64 {
            return self.apply_constant(sse::PSADBW, bytes, count, 0);
        }
        for (add_pairs, narrower) in [(sse::PMADDUBSW, bytes), (sse::PMADDWD, words)] {
            if narrower.lanes() > ty.lanes() {
                count = self.apply_constant(add_pairs, narrower, count, 1);
            }
        }
        count
    }

    pub(super) fn flip_sign(&mut self, ty: Type, operand: Value) -> Value {
        self.apply_constant(sse::XORPS, ty, operand, sign_bit(ty))
    }

    pub(super) fn clear_sign(&mut self, ty: Type, operand: Value) -> Value {
        self.apply_constant(sse::ANDPS, ty, operand, sign_bit(ty) - 1)
    }

    pub(super) fn round(&mut self, rounding: Rounding, ty: Type, operand: Value) -> Value {
        let instruction = Instruction::new(sse::round(ty), ty).with(rounding as u8);
        self.write(Machine::Unary(instruction), ty, &[operand])
    }
}
