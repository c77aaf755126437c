//! Float arithmetic and conversions.
//!
//! Scalar SSE instructions keep their destination's upper lanes, and so wait for its old value.
//! Unary ones therefore work in place, and conversions from integers clear the destination first.

use flan_plugin_api::ir::{Type, Value};

use crate::assembler::Place;
use crate::encoding::{self as x86, Alu, Flags, Shift};
use crate::generator::Generator;
use crate::registers::{FLOAT_SCRATCH, Register, Registers, Width};
use crate::select::node::{FloatUnary, Operand};
use crate::sse::{self, FloatAlu, Predicate, Sse};

impl Generator<'_> {
    /// An instruction on one float.
    #[inline(always)]
    fn scalar(&mut self, op: Sse, register: Register, place: impl Into<Place>) {
        self.code().sse(op, Width::Word, register, place);
    }

    pub(super) fn float(&mut self, alu: FloatAlu, ty: Type, left: Value, right: Operand) {
        if self.code().has_avx() {
            let (left, right) = (self.allocator.read(left), self.operand(right));
            let result = self.allocator.define();
            return self.code().vex(alu.encoding(ty), Width::Word, [result, left], right, None);
        }
        let (left, right) = if alu.commutes() { self.commute(left, right) } else { (left, right) };
        let right = self.operand(right);
        let result = self.allocator.define_over(left);
        self.scalar(alu.encoding(ty), result, right);
    }

    /// Leaves all ones or all zeros in the scratch register.
    pub(super) fn compare_to_mask(
        &mut self,
        predicate: Predicate,
        ty: Type,
        left: Value,
        right: Operand,
    ) {
        let (compare, right) = (sse::FLOAT_COMPARE_MASK.scalar(ty), self.operand(right));
        self.allocator.copy_to(FLOAT_SCRATCH, left);
        self.code().sse_with(compare, Width::Word, FLOAT_SCRATCH, right, Some(predicate as u8));
    }

    /// `ucomisd` would need two jumps to tell NaN from equal.
    pub(super) fn float_equal(&mut self, ty: Type, left: Value, right: Operand) {
        self.compare_to_mask(Predicate::Equal, ty, left, right);
        let mask = self.allocator.temporary(Registers::GENERAL);
        self.scalar(sse::MOVD_FROM_FLOAT, FLOAT_SCRATCH, mask);
        self.code().op(x86::TEST, mask, mask);
    }

    /// Selects by the mask in the scratch register.
    pub(super) fn blend(&mut self, if_true: Value, if_false: Value) {
        let needs_false = if_true != if_false && self.insts.constant(if_false) != Some(0);
        let otherwise = needs_false.then(|| self.allocator.read(if_false));
        let result = self.allocator.define_over(if_true);
        if if_true != if_false {
            self.scalar(sse::ANDPS, result, FLOAT_SCRATCH);
        }
        if let Some(otherwise) = otherwise {
            self.scalar(sse::ANDNPS, FLOAT_SCRATCH, otherwise);
            self.scalar(sse::ORPS, result, FLOAT_SCRATCH);
        }
    }

    pub(super) fn float_unary(&mut self, operation: FloatUnary, ty: Type, operand: Value) {
        let (from, sign) = (self.insts.ty(operand), 1 << (ty.bits() - 1));
        let result = self.allocator.define_over(operand);
        let (op, place, immediate) = match operation {
            FloatUnary::Negate => (sse::XORPS, self.linkage().mask(sign), None),
            FloatUnary::Magnitude => (sse::ANDPS, self.linkage().mask(sign - 1), None),
            FloatUnary::SquareRoot => (sse::SQRT.scalar(ty), result.into(), None),
            FloatUnary::Round(rounding) => (sse::round(ty), result.into(), Some(rounding as u8)),
            FloatUnary::Resize => (sse::FLOAT_RESIZE.scalar(from), result.into(), None),
        };
        self.code().sse_with(op, Width::Word, result, place, immediate);
    }

    pub(super) fn convert_to_float(&mut self, signed: bool, ty: Type, operand: Value) {
        let (from, convert) = (self.insts.ty(operand), sse::INT_TO_FLOAT.scalar(ty));
        if signed || from != Type::I64 {
            let (integer, convert) = match (signed, from) {
                (true, Type::I32) => (self.allocator.place(operand), convert),
                _ => (self.read_extended(operand, signed), convert.wide()),
            };
            let result = self.allocator.define();
            self.code().clear_register(result);
            return self.scalar(convert, result, integer);
        }
        let (integer, half) =
            (self.allocator.read(operand), self.allocator.temporary(Registers::GENERAL));
        let result = self.allocator.define_apart();
        self.code().clear_register(result);
        self.code().op(x86::TEST.wide(), integer, integer);
        self.jump_to_stub(Flags::SIGN);
        self.scalar(convert.wide(), result, integer);
        // Too large for a signed conversion: halve it, keeping the lost bit for the rounding.
        self.in_stub(|this, resume| {
            this.code().load(half, integer);
            this.code().shift(Shift::Shr, Type::I64, half, 1);
            let even = this.code().skip(Flags::BELOW.negated());
            this.code().alu_immediate(Alu::Or, Type::I64, half, 1);
            this.code().land(even);
            this.scalar(convert.wide(), result, half);
            this.scalar(FloatAlu::Add.encoding(ty), result, result);
            this.code().jump(None, resume);
        });
    }

    /// Converts to 64 bits, and saturates out of line if that does not fit. For NaN and for what
    /// is too large, the processor gives the least `i64`.
    pub(super) fn convert_to_integer(&mut self, signed: bool, ty: Type, operand: Value) {
        let (from, float) = (self.insts.ty(operand), self.allocator.read(operand));
        let extended = (ty != Type::I64).then(|| self.allocator.temporary(Registers::GENERAL));
        let result = self.allocator.define_apart();
        self.scalar(sse::FLOAT_TO_INT.scalar(from).wide(), result, float);
        let unfit = if let Some(extended) = extended {
            self.code().op(x86::extend(ty, signed), extended, result);
            self.code().alu(Alu::Cmp, Type::I64, extended, result);
            Flags::NOT_EQUAL
        } else if signed {
            self.code().alu_immediate(Alu::Cmp, ty, result, 1);
            Flags::OVERFLOW
        } else {
            self.code().op(x86::TEST.wide(), result, result);
            Flags::SIGN
        };
        self.jump_to_stub(unfit);
        self.in_stub(|this, resume| {
            let greatest = ty.truncate(u64::MAX) >> u32::from(signed);
            this.code().clear_register(result);
            this.code().clear_register(FLOAT_SCRATCH);
            this.scalar(sse::float_compare(from), float, FLOAT_SCRATCH);
            this.code().jump(Some(Flags::PARITY), resume);
            this.code().constant(result, ty.truncate(!greatest));
            this.code().jump(Some(Flags::BELOW_OR_EQUAL), resume);
            if greatest == u64::MAX {
                this.convert_upper_half(from, result, float);
                this.code().jump(Some(Flags::BELOW.negated()), resume);
            }
            this.code().constant(result, greatest);
            this.code().jump(None, resume);
        });
    }

    /// Converts a float of at least 2^63 to a `u64`, and sets the carry flag if it is too large.
    fn convert_upper_half(&mut self, from: Type, result: Register, float: Register) {
        let half = self.linkage().constant(sse::float_bits(from, 2f64.powi(63)));
        self.code().load(FLOAT_SCRATCH, float);
        self.scalar(FloatAlu::Sub.encoding(from), FLOAT_SCRATCH, half);
        self.scalar(sse::FLOAT_TO_INT.scalar(from).wide(), result, FLOAT_SCRATCH);
        let x86::Extended(complement_bit, digit) = x86::BTC_IMMEDIATE;
        self.code().op_immediate(complement_bit.wide(), Register(digit), result, (63, 1));
    }
}
