//! Division by a constant, as a multiplication by its [`reciprocal`]. The processor divides no vector
//! of integers.

use flan_plugin_api::ir::{BinaryOp, Type, Value};

use super::ranges;
use super::shifts::Count;
use super::writer::{VectorWriter, with_lane};
use crate::reciprocal::reciprocal;
use crate::select::node::Division;
use crate::sse::{self, LaneShift};

impl VectorWriter<'_, '_> {
    pub(super) fn divide(
        &mut self,
        division: Division,
        ty: Type,
        old: Value,
        divisor: u64,
    ) -> Option<Value> {
        let (dividend, range) =
            (self.operand(old), ranges::integers(self.function, old, ty.lane()));
        let (is_negative, magnitude) = division.sign_and_magnitude(ty, divisor);
        let signed = division.signed && range.least < 0;
        let quotient = if magnitude.is_power_of_two() {
            if division.remainder && !signed {
                return Some(self.apply_constant(sse::PAND, ty, dividend, magnitude - 1));
            }
            self.divide_by_power_of_two(signed, ty, dividend, magnitude.ilog2())
        } else if magnitude == 0 || ty.lane() == Type::I64 {
            // A constant 0 can stand after the check that rules it out.
            return None;
        } else if signed {
            self.signed_quotient(ty, dividend, magnitude)
        } else {
            let bits =
                if range.least < 0 { ty.lane().bits() } else { (range.most | 1).ilog2() + 1 };
            self.unsigned_quotient(ty, dividend, bits, magnitude)
        };
        if !division.remainder {
            return Some(if is_negative { self.negate(ty, quotient) } else { quotient });
        }
        let magnitude = self.constant(ty, magnitude);
        let product = self.combine(BinaryOp::Mul, ty, quotient, magnitude);
        Some(self.combine(BinaryOp::Sub, ty, dividend, product))
    }

    fn divide_by_power_of_two(
        &mut self,
        signed: bool,
        ty: Type,
        dividend: Value,
        power: u32,
    ) -> Value {
        if !signed || power == 0 {
            return self.shift(LaneShift::Right, ty, dividend, Count::Fixed(power));
        }
        // Adding the low bits to a negative dividend makes the shift round towards zero.
        let sign = self.spread_sign(ty, dividend);
        let bias = self.apply_constant(sse::PAND, ty, sign, (1 << power) - 1);
        let biased = self.combine(BinaryOp::Add, ty, dividend, bias);
        self.shift(LaneShift::Arithmetic, ty, biased, Count::Fixed(power))
    }

    /// For dividends of at most `bits` bits.
    fn unsigned_quotient(&mut self, ty: Type, dividend: Value, bits: u32, divisor: u64) -> Value {
        let width = ty.lane().bits();
        let (multiplier, mut shift) = reciprocal(divisor, bits, width);
        let mut high = self.multiply_high(false, ty, dividend, multiplier as u64);
        if multiplier >> width != 0 {
            // Adding the dividend makes up for the top bit. It is halved, so that the sum cannot carry.
            let difference = self.combine(BinaryOp::Sub, ty, dividend, high);
            let half = self.shift(LaneShift::Right, ty, difference, Count::Fixed(1));
            (high, shift) = (self.combine(BinaryOp::Add, ty, high, half), shift - 1);
        }
        self.shift(LaneShift::Right, ty, high, Count::Fixed(shift - width))
    }

    fn signed_quotient(&mut self, ty: Type, dividend: Value, divisor: u64) -> Value {
        let width = ty.lane().bits();
        let (multiplier, shift) = reciprocal(divisor, width - 1, width);
        let mut high = self.multiply_high(true, ty, dividend, multiplier as u64);
        if multiplier >> (width - 1) != 0 {
            // The multiplier was taken as negative.
            high = self.combine(BinaryOp::Add, ty, high, dividend);
        }
        let floor = self.shift(LaneShift::Arithmetic, ty, high, Count::Fixed(shift - width));
        let sign = self.spread_sign(ty, dividend);
        self.combine(BinaryOp::Sub, ty, floor, sign)
    }

    /// The upper half of each product. Only words have an instruction for it: the even and the odd
    /// lanes of other sizes are multiplied apart, in lanes of twice the size.
    fn multiply_high(&mut self, signed: bool, ty: Type, value: Value, factor: u64) -> Value {
        let factor = if signed { ty.sign_extend(factor) as u64 } else { ty.truncate(factor) };
        let half = Count::Fixed(ty.lane().bits());
        if ty.lane() == Type::I16 {
            return self.apply_constant(
                if signed { sse::PMULHW } else { sse::PMULHUW },
                ty,
                value,
                factor,
            );
        }
        if ty.lane() == Type::I32 {
            let (pairs, multiply) =
                (with_lane(ty, Type::I64), if signed { sse::PMULDQ } else { sse::PMULUDQ });
            let odd = self.shift(LaneShift::Right, pairs, value, half);
            let [even, odd] =
                [value, odd].map(|lanes| self.apply_constant(multiply, ty, lanes, factor));
            let even = self.shift(LaneShift::Right, pairs, even, half);
            const ODD_LANES: u8 = 0b1010_1010;
            return self.apply_with((sse::BLENDPS, ODD_LANES), ty, even, odd);
        }
        let (pairs, down) = (
            with_lane(ty, Type::I16),
            if signed { LaneShift::Arithmetic } else { LaneShift::Right },
        );
        let even = self.shift(LaneShift::Left, pairs, value, half);
        let [even, odd] = [even, value].map(|in_upper_byte| {
            let extended = self.shift(down, pairs, in_upper_byte, half);
            self.apply_constant(sse::PMULLW, pairs, extended, factor)
        });
        let even = self.shift(LaneShift::Right, pairs, even, half);
        let odd = self.apply_constant(sse::PAND, pairs, odd, 0xFF00);
        self.or(ty, even, odd)
    }
}
