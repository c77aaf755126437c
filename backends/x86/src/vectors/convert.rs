//! Conversions. The processor converts floats only to and from signed lanes of four bytes, and gives
//! the least of those for NaN and for what does not fit.

use flan_plugin_api::ir::{BinaryOp, Condition, Op, Opcode, Type, Value};

use super::in_halves::ZERO;
use super::ranges::{self, Bounds, Range};
use super::shifts::Count;
use super::writer::{VectorWriter, holding, sign_bit};
use super::{Instruction, Machine};
use crate::sse::{self, LaneShift, Rounding, Sse};

const TWO_TO_31: f64 = (1u64 << 31) as f64;

impl VectorWriter<'_, '_> {
    /// A value that starts with `count` bytes of an old vector, from `start` on. It looks through
    /// the instructions that only brought them there, so that they can be read from memory.
    fn bytes_at(&mut self, old: Value, start: u32, count: u32) -> Value {
        let ty = self.function.ty(old);
        let size = ty.lane().bytes();
        // The least that a load can put in a float register.
        let part = match count {
            ..=4 => Type::F32,
            5..=8 => Type::F64,
            _ => holding(Type::I8, count),
        };
        match self.function.op(old) {
            Op::Unary(Opcode::BITCAST, inner) => return self.bytes_at(inner, start, count),
            Op::Unary(Opcode::SPLAT, scalar) if start == 0 && count <= size => {
                return self.in_low_lane(scalar);
            }
            Op::Shuffle { left, right, pattern } if start.is_multiple_of(size) => {
                let run = &pattern[(start / size) as usize..][..count.div_ceil(size) as usize];
                let (first, lanes) = (u32::from(run[0]), self.function.ty(left).lanes());
                let within = first % lanes * size;
                // Further on in a register, they must lie within one half.
                let is_reachable = within == 0 || within % 16 + count <= 16;
                if is_reachable
                    && within + count <= lanes * size
                    && run.iter().zip(first..).all(|(&it, next)| u32::from(it) == next)
                {
                    return self.bytes_at(if first < lanes { left } else { right }, within, count);
                }
            }
            _ if count < ty.bytes()
                && let Some(loaded) = self.reload(old, start, part) =>
            {
                return loaded;
            }
            _ => {}
        }
        self.move_down(self.operand(old), start)
    }

    /// The lanes of an old vector that a conversion to `to` takes: a value that starts with them, and
    /// their number.
    fn lanes_for(&mut self, to: Type, old: Value) -> (Value, u32) {
        let from = self.function.ty(old);
        let count = from.lanes().min(to.lanes());
        (self.bytes_at(old, 0, count * from.lane().bytes()), count)
    }

    /// An instruction that fills a `to` from as many lanes of `from_bytes` each.
    fn widen(&mut self, op: Sse, to: Type, from_bytes: u32, lanes: Value) -> Value {
        let instruction = Instruction::new(op, to).reading(to.lanes() * from_bytes);
        self.write(Machine::Unary(instruction), to, &[lanes])
    }

    fn extend_lanes(&mut self, signed: bool, from: Type, to: Type, lanes: Value) -> Value {
        let (from_bytes, to_bytes) = (from.lane().bytes(), to.lane().bytes());
        self.widen(sse::extend_lanes(signed, from_bytes, to_bytes), to, from_bytes, lanes)
    }

    pub(super) fn extend(&mut self, signed: bool, to: Type, old: Value) -> Value {
        let (lanes, _) = self.lanes_for(to, old);
        self.extend_lanes(signed, self.function.ty(old), to, lanes)
    }

    pub(super) fn truncate(&mut self, to: Type, old: Value) -> Value {
        let (function, from) = (self.function, self.function.ty(old));
        let count = from.lanes().min(to.lanes());
        self.narrow(from, to, (self.operand(old), count), &|lane| {
            ranges::integers(function, old, lane)
        })
    }

    /// The low bytes of the first `count` lanes, and zeros after them.
    fn narrow(
        &mut self,
        from: Type,
        to: Type,
        (lanes, count): (Value, u32),
        range: &dyn Fn(Type) -> Range,
    ) -> Value {
        let (from_bytes, to_bytes) = (from.lane().bytes(), to.lane().bytes());
        let code = |byte| match byte / to_bytes {
            lane if lane < count => (lane * from_bytes + byte % to_bytes) as u8,
            _ => ZERO,
        };
        self.shuffle_bytes(to, [lanes; 2], &(0..to.bytes()).map(code).collect::<Vec<_>>(), range)
    }

    pub(super) fn resize_floats(&mut self, to: Type, old: Value) -> Value {
        let (lanes, count) = self.lanes_for(to, old);
        if to.lane() == Type::F64 {
            return self.widen(sse::CVTPS2PD, to, 4, lanes);
        }
        let instruction = Instruction::new(sse::CVTPD2PS, holding(Type::F64, count));
        let singles = self.write(Machine::Unary(instruction), Type::F32X4, &[lanes]);
        self.pad(Type::F32X4, to, singles)
    }

    pub(super) fn convert_to_floats(
        &mut self,
        signed: bool,
        to: Type,
        old: Value,
    ) -> Option<Value> {
        let from = Some(self.function.ty(old)).filter(|from| from.lane() != Type::I64)?;
        let (mut lanes, count) = self.lanes_for(to, old);
        let (integers, floats) = (holding(Type::I32, count), holding(to.lane(), count));
        if from.lane() != Type::I32 {
            lanes = self.extend_lanes(signed, from, integers, lanes);
        }
        let convert = |this: &mut Self, lanes| match to.lane() == Type::F32 {
            true => this.apply_to(sse::CVTDQ2PS, floats, lanes),
            false => this.widen(sse::CVTDQ2PD, floats, 4, lanes),
        };
        let fits = signed
            || from.lane() != Type::I32
            || ranges::integers(self.function, old, Type::I32).least >= 0;
        let converted = if fits {
            convert(self, lanes)
        } else {
            // Unsigned, as `high * 2^16 + low`. Each term is exact, so only the sum is rounded.
            let low = self.apply_constant(sse::PAND, integers, lanes, 0xFFFF);
            let high = self.shift(LaneShift::Right, integers, lanes, Count::Fixed(16));
            let (low, high) = (convert(self, low), convert(self, high));
            let high = self.with_float(BinaryOp::Fmul, floats, high, 65536.0);
            self.combine(BinaryOp::Fadd, floats, high, low)
        };
        Some(self.pad(floats, to, converted))
    }

    fn with_float(&mut self, op: BinaryOp, ty: Type, value: Value, number: f64) -> Value {
        let constant = self.float_constant(ty, number);
        self.combine(op, ty, value, constant)
    }

    pub(super) fn convert_to_integers(
        &mut self,
        signed: bool,
        to: Type,
        old: Value,
    ) -> Option<Value> {
        (to.lane() != Type::I64).then_some(())?;
        let (lanes, count) = self.lanes_for(to, old);
        let (floats, integers) =
            (holding(self.function.ty(old).lane(), count), holding(Type::I32, count));
        let (bounds, range) = (ranges::floats(self.function, old), Range::of(to, signed));
        if floats.lane() == Type::F32 && to.lane() == Type::I32 {
            let converted = self.singles_to_integers(signed, floats, lanes, bounds);
            return Some(self.pad(integers, to, converted));
        }
        // In every other case the float type holds the integer's limits exactly, so a clamp is enough.
        let clamped = self.clamp(floats, lanes, bounds, (range.least as f64, range.most as f64));
        let truncate = |this: &mut Self, lanes| {
            let op = if floats.lane() == Type::F32 { sse::CVTTPS2DQ } else { sse::CVTTPD2DQ };
            this.write(Machine::Unary(Instruction::new(op, floats)), integers, &[lanes])
        };
        if to.lane() != Type::I32 {
            let converted = truncate(self, clamped);
            let known = |lane| if lane == Type::I32 { range } else { Range::of(lane, true) };
            return Some(self.narrow(integers, to, (converted, count), &known));
        }
        let converted = if signed {
            truncate(self, clamped)
        } else {
            // Into the signed range and back.
            let whole = self.round(Rounding::TowardZero, floats, clamped);
            let lowered = self.with_float(BinaryOp::Fsub, floats, whole, TWO_TO_31);
            let (lowered, signs) = (
                truncate(self, lowered),
                self.literal(integers, (0..count).map(|_| sign_bit(integers))),
            );
            self.combine(BinaryOp::Xor, integers, lowered, signs)
        };
        Some(self.pad(integers, to, converted))
    }

    /// Brings floats within limits, and NaN to 0.
    fn clamp(
        &mut self,
        ty: Type,
        mut lanes: Value,
        bounds: Bounds,
        (least, most): (f64, f64),
    ) -> Value {
        // If the least is 0, `fmax` with it takes NaN to 0 as well.
        if bounds.may_be_nan && least != 0.0 {
            let is_number = self.compare(Condition::EQ, ty, lanes, lanes);
            lanes = self.and(ty, is_number, lanes);
        }
        if bounds.least < least || (bounds.may_be_nan && least == 0.0) {
            lanes = self.with_float(BinaryOp::Fmax, ty, lanes, least);
        }
        if bounds.most > most {
            lanes = self.with_float(BinaryOp::Fmin, ty, lanes, most);
        }
        lanes
    }

    /// An `f32` cannot hold the greatest 32-bit integer, so a clamp cannot saturate to it. Lanes that
    /// are too large are mended after the conversion instead.
    fn singles_to_integers(
        &mut self,
        signed: bool,
        ty: Type,
        lanes: Value,
        bounds: Bounds,
    ) -> Value {
        let least = if signed { f64::NEG_INFINITY } else { 0.0 };
        let numbers = self.clamp(ty, lanes, bounds, (least, f64::INFINITY));
        let converted = self.apply_to(sse::CVTTPS2DQ, ty, numbers);
        if bounds.most < TWO_TO_31 {
            return converted;
        }
        let (integers, limit) =
            (ty.mask(), self.float_constant(ty, if signed { TWO_TO_31 } else { 2.0 * TWO_TO_31 }));
        let is_too_large = self.compare(Condition::GE, ty, numbers, limit);
        if signed {
            return self.combine(BinaryOp::Xor, integers, converted, is_too_large);
        }
        // Lanes in the upper half of the range have come out as their top bit alone.
        let excess = self.with_float(BinaryOp::Fsub, ty, numbers, TWO_TO_31);
        let (excess, is_upper) =
            (self.apply_to(sse::CVTTPS2DQ, ty, excess), self.spread_sign(integers, converted));
        let low_bits = self.and(integers, excess, is_upper);
        let whole = self.or(integers, converted, low_bits);
        self.or(integers, whole, is_too_large)
    }
}
