//! Shifts. The processor has none of bytes, no signed one of eight bytes, and none by each lane's own
//! count but for AVX2's of four and eight bytes. It does not take counts modulo the width.

use flan_plugin_api::ir::{BinaryOp, Op, Opcode, Type, Value};

use super::writer::{VectorWriter, half_of, sign_bit, with_lane};
use super::{Instruction, Machine};
use crate::sse::{self, LaneShift};

/// A count that is below the width of a lane.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Fixed(u32),
    /// The low eight bytes of this vector.
    Uniform(Value),
    ByLane(Value),
}

impl VectorWriter<'_, '_> {
    /// An old vector of counts, or their negation.
    fn count(&mut self, ty: Type, old: Value, is_negated: bool) -> Count {
        let (mut counts, mask) = (self.operand(old), u64::from(ty.lane().bits() - 1));
        if let Some(count) = self.constant_in(ty, counts) {
            return Count::Fixed(
                (if is_negated { count.wrapping_neg() } else { count } & mask) as u32,
            );
        }
        let is_uniform = matches!(self.function.op(old), Op::Unary(Opcode::SPLAT, _));
        let ty = if is_uniform { half_of(ty) } else { ty };
        if is_negated {
            counts = self.negate(ty, counts);
        }
        if !is_uniform {
            return Count::ByLane(self.apply_constant(sse::PAND, ty, counts, mask));
        }
        let first_lane = self.literal(ty, [mask]);
        Count::Uniform(self.and(ty, counts, first_lane))
    }

    pub(super) fn shift_by(
        &mut self,
        shift: LaneShift,
        ty: Type,
        value: Value,
        old_counts: Value,
    ) -> Value {
        let count = self.count(ty, old_counts, false);
        self.shift(shift, ty, value, count)
    }

    pub(super) fn rotate(&mut self, ty: Type, value: Value, old_counts: Value) -> Value {
        let (left, right) = (self.count(ty, old_counts, false), self.count(ty, old_counts, true));
        let size = ty.lane().bytes();
        if let Count::Fixed(bits) = left
            && bits.is_multiple_of(8)
        {
            let source = |byte| (byte / size * size + (byte + size - bits / 8) % size) as u8 % 16;
            let codes: Vec<_> = (0..ty.bytes()).map(source).collect();
            return self.shuffle_within_halves(ty, value, &codes);
        }
        let high = self.shift(LaneShift::Left, ty, value, left);
        let low = self.shift(LaneShift::Right, ty, value, right);
        self.or(ty, high, low)
    }

    /// -1 in the negative lanes, and 0 in the others.
    pub(super) fn spread_sign(&mut self, ty: Type, value: Value) -> Value {
        self.shift(LaneShift::Arithmetic, ty, value, Count::Fixed(ty.lane().bits() - 1))
    }

    pub(super) fn shift(
        &mut self,
        shift: LaneShift,
        ty: Type,
        value: Value,
        count: Count,
    ) -> Value {
        let size = ty.lane().bytes();
        match (shift, count) {
            (_, Count::Fixed(0)) => value,
            (LaneShift::Left, Count::Fixed(1)) => self.combine(BinaryOp::Add, ty, value, value),
            (_, Count::ByLane(counts)) if size < 4 || !self.has_avx() => {
                self.shift_bit_by_bit(shift, ty, value, counts)
            }
            (LaneShift::Arithmetic, _) if size == 1 || size == 8 => {
                self.shift_in_sign(ty, value, count)
            }
            _ if size == 1 => self.shift_bytes(shift, ty, value, count),
            (_, Count::Fixed(count)) => {
                let instruction =
                    Instruction::new(LaneShift::by_immediate(ty), ty).with(count as u8);
                self.write(Machine::Shift(instruction, shift as u8), ty, &[value])
            }
            (_, Count::Uniform(count)) => {
                let instruction = Instruction::new(shift.by_register(ty), ty).reading(16);
                self.write(Machine::Binary(instruction), ty, &[value, count])
            }
            (_, Count::ByLane(counts)) => self.apply(shift.by_lanes(ty), ty, value, counts),
        }
    }

    /// Shifts by 1, 2, 4 and so on, in the lanes whose counts have that bit.
    fn shift_bit_by_bit(
        &mut self,
        shift: LaneShift,
        ty: Type,
        value: Value,
        counts: Value,
    ) -> Value {
        (0..ty.lane().bits().ilog2()).map(|bit| 1 << bit).fold(value, |value, step: u32| {
            let bit = self.apply_constant(sse::PAND, ty, counts, step.into());
            let mask = self.apply_constant(sse::PCMPEQ.of(ty), ty, bit, step.into());
            let shifted = self.shift(shift, ty, value, Count::Fixed(step));
            self.select(ty, mask, shifted, value)
        })
    }

    /// Shifts in zeros, and then extends the sign from where it has come to.
    fn shift_in_sign(&mut self, ty: Type, value: Value, count: Count) -> Value {
        let sign = match count {
            Count::Fixed(count) if count == ty.lane().bits() - 1 => {
                let zero = self.constant(ty, 0);
                return self.apply(sse::PCMPGT.of(ty), ty, zero, value);
            }
            Count::Fixed(count) => self.constant(ty, sign_bit(ty) >> count),
            Count::Uniform(_) | Count::ByLane(_) => {
                let sign = self.constant(ty, sign_bit(ty));
                self.shift(LaneShift::Right, ty, sign, count)
            }
        };
        let shifted = self.shift(LaneShift::Right, ty, value, count);
        let flipped = self.combine(BinaryOp::Xor, ty, shifted, sign);
        self.combine(BinaryOp::Sub, ty, flipped, sign)
    }

    /// Shifts as words, and clears the bits that have come from a neighbour.
    fn shift_bytes(&mut self, shift: LaneShift, ty: Type, value: Value, count: Count) -> Value {
        let words = with_lane(ty, Type::I16);
        let kept = match count {
            Count::Fixed(count) if shift == LaneShift::Left => self.constant(ty, 0xFF << count),
            Count::Fixed(count) => self.constant(ty, 0xFF >> count),
            Count::Uniform(_) | Count::ByLane(_) => {
                let low_byte = self.constant(words, 0xFF);
                let shifted = self.shift(shift, words, low_byte, count);
                self.apply_constant(sse::PSHUFB, ty, shifted, 0)
            }
        };
        let shifted = self.shift(shift, words, value, count);
        self.and(ty, shifted, kept)
    }
}
