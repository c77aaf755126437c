//! Selects arithmetic and conversions.

use flan_plugin_api::ir::{BinaryOp, Opcode, Type, UnaryOp, Value};

use super::Selector;
use super::node::{Address, Division, FloatUnary, IntegerUnary, Operand, Operation};
use crate::encoding::{Alu, Shift};
use crate::registers::{RAX, RCX, Registers};
use crate::sse::{self, FloatAlu, Rounding};

/// The two-operand instruction for an opcode, if there is one.
#[inline]
pub(super) fn alu_of(opcode: Opcode) -> Option<Alu> {
    const BY_OPCODE: [Option<Alu>; 256] = {
        let mut table = [None; 256];
        table[Opcode::ADD.0 as usize] = Some(Alu::Add);
        table[Opcode::SUB.0 as usize] = Some(Alu::Sub);
        table[Opcode::AND.0 as usize] = Some(Alu::And);
        table[Opcode::OR.0 as usize] = Some(Alu::Or);
        table[Opcode::XOR.0 as usize] = Some(Alu::Xor);
        table
    };
    BY_OPCODE[usize::from(opcode.0)]
}

impl Selector<'_> {
    #[inline(always)]
    pub(super) fn binary(&mut self, opcode: Opcode, ty: Type, left: Value, right: Value) {
        use BinaryOp::*;
        match opcode.binary() {
            Add | Sub | And | Or | Xor => unreachable!("`{opcode}` is found by `alu_of`"),
            Mul => self.multiply(ty, left, right),
            Sdiv => self.divide(Division { signed: true, remainder: false }, ty, left, right),
            Udiv => self.divide(Division { signed: false, remainder: false }, ty, left, right),
            Srem => self.divide(Division { signed: true, remainder: true }, ty, left, right),
            Urem => self.divide(Division { signed: false, remainder: true }, ty, left, right),
            Shl => self.shift(Shift::Shl, ty, left, right),
            Ushr => self.shift(Shift::Shr, ty, left, right),
            Sshr => self.shift(Shift::Sar, ty, left, right),
            Rotl => self.shift(Shift::Rol, ty, left, right),
            Fadd => self.float(FloatAlu::Add, ty, left, right),
            Fsub => self.float(FloatAlu::Sub, ty, left, right),
            Fmul => self.float(FloatAlu::Mul, ty, left, right),
            Fdiv => self.float(FloatAlu::Div, ty, left, right),
            Smin | Smax | Umin | Umax | Fmin | Fmax => unreachable!("`{opcode}` has been lowered"),
        }
    }

    /// Orders the operands of a commutative instruction: only the right one can be a constant or
    /// memory.
    #[inline(always)]
    fn commute(&self, left: Value, right: Value) -> (Value, Value) {
        let swap = self.insts.is_rematerialized(left)
            || (self.is_foldable_load(left) && !self.insts.is_rematerialized(right));
        if swap { (right, left) } else { (left, right) }
    }

    #[inline(always)]
    fn right_operand(&mut self, may_fold: bool, value: Value) -> Operand {
        if may_fold && let Some(address) = self.fold_load(value) {
            return Operand::Memory(address);
        }
        self.simple_operand(value)
    }

    #[inline(always)]
    pub(super) fn alu(&mut self, alu: Alu, ty: Type, left: Value, right: Value) {
        let may_fold = |value| {
            matches!(self.insts.opcode(value), Opcode::CONSTANT | Opcode::LOAD | Opcode::SHL)
        };
        let right = match self.immediate(right) {
            Some(immediate) => Operand::Immediate(immediate),
            None if may_fold(left) || may_fold(right) => {
                return self.folding_alu(alu, ty, left, right);
            }
            None => {
                self.read(right);
                Operand::Value(right)
            }
        };
        self.overwrite(left);
        self.push(ty, Operation::Alu(alu, left, right));
    }

    #[inline(never)]
    fn folding_alu(&mut self, alu: Alu, ty: Type, left: Value, right: Value) {
        let (left, right) = if alu == Alu::Sub { (left, right) } else { self.commute(left, right) };
        if alu == Alu::Add && (self.add_scaled(ty, left, right) || self.add_scaled(ty, right, left))
        {
            return;
        }
        self.overwrite(left);
        let operation =
            if (alu, ty, self.constant(right)) == (Alu::And, Type::I64, Some(u32::MAX.into())) {
                Operation::Extend { signed: false, from: Type::I32, operand: Operand::Value(left) }
            } else {
                Operation::Alu(alu, left, self.right_operand(true, right))
            };
        self.push(ty, operation);
    }

    /// Makes one `lea` of `base + (index << 1..=3)`, if `scaled` is such a shift.
    #[inline(always)]
    fn add_scaled(&mut self, ty: Type, base: Value, scaled: Value) -> bool {
        let Some((index, count)) = self.private_binary(scaled, Opcode::SHL) else { return false };
        let Some(count @ 1..=3) = self.constant(count) else { return false };
        if self.insts.is_rematerialized(base) {
            return false;
        }
        let address =
            self.add_address(Address { base: Some(base), index, scale: 1 << count, offset: 0 });
        self.push(ty, Operation::Address(address));
        true
    }

    fn multiply(&mut self, ty: Type, left: Value, right: Value) {
        let (left, right) = self.commute(left, right);
        let operation = match self.constant(right) {
            Some(factor @ 3..) if factor.count_ones() == 1 => {
                self.overwrite(left);
                Operation::Shift(Shift::Shl, left, Operand::Immediate(factor.ilog2() as i32))
            }
            _ => {
                self.overwrite(left);
                // It works in at least 32 bits, and so would read too much of a narrower value.
                Operation::Multiply(left, self.right_operand(ty.bytes() >= 4, right))
            }
        };
        self.push(ty, operation);
    }

    fn shift(&mut self, shift: Shift, ty: Type, value: Value, count: Value) {
        if self.is_v3
            && self.constant(count).is_none()
            && let Some(op) = sse::shift_without_flags(shift, ty)
        {
            let value = self.place_operand(value);
            self.read(count);
            return self.push(ty, Operation::ShiftWithoutFlags(op, value, count));
        }
        self.overwrite(value);
        let count = match self.constant(count) {
            Some(count) => Operand::Immediate(count as i32 & (ty.bits() as i32 - 1)),
            None => {
                self.read_in(count, RCX);
                self.clobber(RCX.set());
                Operand::Value(count)
            }
        };
        self.push(ty, Operation::Shift(shift, value, count));
    }

    fn divide(&mut self, division: Division, ty: Type, left: Value, right: Value) {
        let divisor = self.constant(right).filter(|&divisor| divisor != 0);
        if divisor.is_none_or(|divisor| ty == Type::I64 && divisor.count_ones() != 1) {
            self.clobber(Registers::RAX_AND_RDX);
        }
        if divisor.is_none() {
            self.read_in(left, RAX);
            self.read(right);
        } else {
            self.read(left);
        }
        self.push(ty, Operation::Divide(division, left, right));
    }

    pub(super) fn float(&mut self, alu: FloatAlu, ty: Type, left: Value, right: Value) {
        let (left, right) = if alu.commutes() { self.commute(left, right) } else { (left, right) };
        self.overwrite_unless_v3(left);
        let right = self.place_operand(right);
        self.push(ty, Operation::Float(alu, left, right));
    }

    pub(super) fn unary(&mut self, opcode: Opcode, ty: Type, operand: Value) {
        use UnaryOp::*;
        let from = self.ty(operand);
        let operation = match opcode.unary() {
            Neg => Operation::IntegerUnary(IntegerUnary::Negate, operand),
            Not => Operation::IntegerUnary(IntegerUnary::Complement, operand),
            Popcount => Operation::IntegerUnary(IntegerUnary::CountOnes, operand),
            Fneg => Operation::FloatUnary(FloatUnary::Negate, operand),
            Fabs => Operation::FloatUnary(FloatUnary::Magnitude, operand),
            Sqrt => Operation::FloatUnary(FloatUnary::SquareRoot, operand),
            Floor => Operation::FloatUnary(FloatUnary::Round(Rounding::Down), operand),
            Ceil => Operation::FloatUnary(FloatUnary::Round(Rounding::Up), operand),
            FloatResize => Operation::FloatUnary(FloatUnary::Resize, operand),
            Zext if !self.is_foldable_load(operand) && self.is_zero_extended(operand) => {
                Operation::Move(operand)
            }
            extension @ (Sext | Zext) => {
                let (signed, operand) = (extension == Sext, self.place_operand(operand));
                return self.push(ty, Operation::Extend { signed, from, operand });
            }
            Bitcast if from.is_float() != ty.is_float() => Operation::ChangeClass(operand),
            Trunc | Bitcast => Operation::Move(operand),
            SintToFloat => Operation::ToFloat { signed: true, operand },
            UintToFloat => Operation::ToFloat { signed: false, operand },
            FloatToSint => Operation::ToInteger { signed: true, operand },
            FloatToUint => Operation::ToInteger { signed: false, operand },
            Abs | Splat | SignBits => unreachable!("`{opcode}` has been lowered"),
        };
        // Those that stay in one class of register work in place.
        if from.is_float() == ty.is_float() {
            self.overwrite(operand);
        } else {
            self.read(operand);
        }
        self.push(ty, operation);
    }

    /// Whether the instruction that makes a value clears the bits above its type. Moves and spills
    /// keep all 64.
    fn is_zero_extended(&self, value: Value) -> bool {
        let opcode = self.insts.opcode(value);
        let is_arithmetic = alu_of(opcode).is_some()
            || matches!(opcode, Opcode::MUL | Opcode::SHL | Opcode::USHR | Opcode::ROTL);
        matches!(opcode, Opcode::LOAD | Opcode::COMPARE)
            || (is_arithmetic && self.ty(value) == Type::I32)
    }
}
