//! Float arithmetic and conversions.
//!
//! Scalar SSE instructions keep their destination's upper lanes, and so wait for its old value.
//! Unary ones therefore work in place, and conversions from integers clear the destination first.

use flan_plugin_api::ir::{Inst, Opcode, Type, Value};

use crate::encoding::{self as x86, Alu, Flags, FloatAlu, Predicate, Shift};
use crate::generator::Generator;
use crate::registers::{FLOAT_SCRATCH, Register, Registers};
use crate::select::constant_bits;
use crate::select::node::Operand;

/// Modes of `roundsd`, which also ask for no precision exception.
const ROUND_DOWN: i32 = 0b1001;
const ROUND_UP: i32 = 0b1010;

impl Generator<'_> {
    pub(super) fn float(&mut self, alu: FloatAlu, ty: Type, left: Value, right: Operand) {
        let commutes = matches!(alu, FloatAlu::Add | FloatAlu::Mul);
        let (left, right) = if commutes { self.commute(left, right) } else { (left, right) };
        let right = self.operand(right);
        let result = self.define_over(left);
        self.code.op(alu.encoding(ty), result, right);
    }

    /// Leaves all ones or all zeros in the scratch register.
    pub(super) fn compare_to_mask(
        &mut self,
        predicate: Predicate,
        ty: Type,
        left: Value,
        right: Operand,
    ) {
        let (compare, right) = (x86::FLOAT_COMPARE_MASK.scalar(ty), self.operand(right));
        self.copy_to(FLOAT_SCRATCH, left);
        self.code.op_immediate(compare, FLOAT_SCRATCH, right, (predicate as i32, 1));
    }

    /// `ucomisd` would need two jumps to tell NaN from equal.
    pub(super) fn float_equal(&mut self, ty: Type, left: Value, right: Operand) {
        self.compare_to_mask(Predicate::Equal, ty, left, right);
        let mask = self.temporary(Registers::GENERAL);
        self.code.op(x86::MOVD_FROM_FLOAT, FLOAT_SCRATCH, mask);
        self.code.op(x86::TEST, mask, mask);
    }

    /// Selects by the mask in the scratch register.
    pub(super) fn blend(&mut self, if_true: Value, if_false: Value) {
        let is_zero = |inst: &Inst| inst.opcode == Opcode::CONSTANT && constant_bits(inst) == 0;
        let needs_false = if_true != if_false && !is_zero(self.inst(if_false));
        let otherwise = needs_false.then(|| self.read(if_false));
        let result = self.define_over(if_true);
        if if_true != if_false {
            self.code.op(x86::ANDPS, result, FLOAT_SCRATCH);
        }
        if let Some(otherwise) = otherwise {
            self.code.op(x86::ANDNPS, FLOAT_SCRATCH, otherwise);
            self.code.op(x86::ORPS, result, FLOAT_SCRATCH);
        }
    }

    pub(super) fn float_unary(&mut self, opcode: Opcode, ty: Type, operand: Value) {
        match opcode {
            Opcode::SINT_TO_FLOAT => return self.convert_to_float(true, ty, operand),
            Opcode::UINT_TO_FLOAT => return self.convert_to_float(false, ty, operand),
            Opcode::FLOAT_TO_SINT => return self.convert_to_integer(true, ty, operand),
            Opcode::FLOAT_TO_UINT => return self.convert_to_integer(false, ty, operand),
            Opcode::BITCAST => {
                let operand = self.place(operand);
                let result = self.define();
                return self.code.load(result, operand);
            }
            _ => {}
        }
        let (from, sign) = (self.inst(operand).ty, 1 << (ty.bits() - 1));
        let result = self.define_over(operand);
        match opcode {
            Opcode::FNEG => self.code.op(x86::XORPS, result, self.linkage.mask(sign)),
            Opcode::FABS => self.code.op(x86::ANDPS, result, self.linkage.mask(sign - 1)),
            Opcode::SQRT => self.code.op(x86::SQRT.scalar(ty), result, result),
            Opcode::FLOOR => {
                self.code.op_immediate(x86::round(ty), result, result, (ROUND_DOWN, 1))
            }
            Opcode::CEIL => self.code.op_immediate(x86::round(ty), result, result, (ROUND_UP, 1)),
            _ => self.code.op(x86::FLOAT_RESIZE.scalar(from), result, result),
        }
    }

    fn convert_to_float(&mut self, signed: bool, ty: Type, operand: Value) {
        let (from, convert) = (self.inst(operand).ty, x86::INT_TO_FLOAT.scalar(ty));
        if signed || from != Type::I64 {
            let (integer, convert) = match (signed, from) {
                (true, Type::I32) => (self.place(operand), convert),
                _ => (self.read_extended(operand, signed), convert.wide()),
            };
            let result = self.define();
            self.code.clear_register(result);
            return self.code.op(convert, result, integer);
        }
        let (integer, half) = (self.read(operand), self.temporary(Registers::GENERAL));
        let result = self.define_apart();
        self.code.clear_register(result);
        self.code.op(x86::TEST.wide(), integer, integer);
        self.code.jump(Some(Flags::SIGN), self.next_stub());
        self.code.op(convert.wide(), result, integer);
        // Too large for a signed conversion: halve it, keeping the lost bit for the rounding.
        self.in_stub(|this, resume| {
            this.code.load(half, integer);
            this.code.shift(Shift::Shr, Type::I64, half, 1);
            let even = this.code.skip(Flags::BELOW.negated());
            this.code.alu_immediate(Alu::Or, Type::I64, half, 1);
            this.code.land(even);
            this.code.op(convert.wide(), result, half);
            this.code.op(FloatAlu::Add.encoding(ty), result, result);
            this.code.jump(None, resume);
        });
    }

    /// Converts to 64 bits, and saturates out of line if that does not fit. For NaN and for what
    /// is too large, the processor gives the least `i64`.
    fn convert_to_integer(&mut self, signed: bool, ty: Type, operand: Value) {
        let (from, float) = (self.inst(operand).ty, self.read(operand));
        let extended = (ty != Type::I64).then(|| self.temporary(Registers::GENERAL));
        let result = self.define_apart();
        self.code.op(x86::FLOAT_TO_INT.scalar(from).wide(), result, float);
        let unfit = if let Some(extended) = extended {
            self.code.op(x86::extend(ty, signed), extended, result);
            self.code.alu(Alu::Cmp, Type::I64, extended, result);
            Flags::NOT_EQUAL
        } else if signed {
            self.code.alu_immediate(Alu::Cmp, ty, result, 1);
            Flags::OVERFLOW
        } else {
            self.code.op(x86::TEST.wide(), result, result);
            Flags::SIGN
        };
        self.code.jump(Some(unfit), self.next_stub());
        self.in_stub(|this, resume| {
            let greatest = ty.truncate(u64::MAX) >> u32::from(signed);
            this.code.clear_register(result);
            this.code.clear_register(FLOAT_SCRATCH);
            this.code.op(x86::float_compare(from), float, FLOAT_SCRATCH);
            this.code.jump(Some(Flags::PARITY), resume);
            this.code.constant(result, ty.truncate(!greatest));
            this.code.jump(Some(Flags::BELOW_OR_EQUAL), resume);
            if greatest == u64::MAX {
                this.convert_upper_half(from, result, float);
                this.code.jump(Some(Flags::BELOW.negated()), resume);
            }
            this.code.constant(result, greatest);
            this.code.jump(None, resume);
        });
    }

    /// Converts a float of at least 2^63 to a `u64`, and sets the carry flag if it is too large.
    fn convert_upper_half(&mut self, from: Type, result: Register, float: Register) {
        let half = match from {
            Type::F32 => ((1u64 << 63) as f32).to_bits().into(),
            _ => ((1u64 << 63) as f64).to_bits(),
        };
        self.code.load(FLOAT_SCRATCH, float);
        self.code.op(FloatAlu::Sub.encoding(from), FLOAT_SCRATCH, self.linkage.constant(half));
        self.code.op(x86::FLOAT_TO_INT.scalar(from).wide(), result, FLOAT_SCRATCH);
        let x86::Extended(complement_bit, digit) = x86::BTC_IMMEDIATE;
        self.code.op_immediate(complement_bit.wide(), Register(digit), result, (63, 1));
    }
}
