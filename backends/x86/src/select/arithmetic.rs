//! Selects arithmetic and conversions.

use flan_plugin_api::ir::{Opcode, Type, Value};

use super::Selector;
use super::node::{Address, Operand, Operation};
use crate::encoding::{Alu, FloatAlu, Shift};
use crate::liveness::is_rematerialized;
use crate::registers::{RAX, RCX, Registers};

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
        match opcode {
            Opcode::MUL => self.multiply(ty, left, right),
            Opcode::SHL => self.shift(Shift::Shl, ty, left, right),
            Opcode::USHR => self.shift(Shift::Shr, ty, left, right),
            Opcode::SSHR => self.shift(Shift::Sar, ty, left, right),
            Opcode::ROTL => self.shift(Shift::Rol, ty, left, right),
            Opcode::FADD => self.float(FloatAlu::Add, ty, left, right),
            Opcode::FSUB => self.float(FloatAlu::Sub, ty, left, right),
            Opcode::FMUL => self.float(FloatAlu::Mul, ty, left, right),
            Opcode::FDIV => self.float(FloatAlu::Div, ty, left, right),
            _ => self.divide(opcode, ty, left, right),
        }
    }

    /// Orders the operands of a commutative instruction: only the right one can be a constant or
    /// memory.
    #[inline(always)]
    fn commute(&self, left: Value, right: Value) -> (Value, Value) {
        let swap = is_rematerialized(self.inst(left))
            || (self.is_foldable_load(left) && !is_rematerialized(self.inst(right)));
        if swap { (right, left) } else { (left, right) }
    }

    /// The right operand of an instruction that works in at least 32 bits, and so would read too
    /// much of a narrower value in memory.
    #[inline(always)]
    fn right_operand(&mut self, ty: Type, value: Value) -> Operand {
        if self.is_foldable_load(value) && ty.bytes() >= 4 {
            return self.fold_load(value);
        }
        self.simple_operand(value)
    }

    #[inline(always)]
    pub(super) fn alu(&mut self, alu: Alu, ty: Type, left: Value, right: Value) {
        let may_fold = |value| {
            matches!(self.inst(value).opcode, Opcode::CONSTANT | Opcode::LOAD | Opcode::SHL)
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
                Operation::Alu(alu, left, self.right_operand(ty, right))
            };
        self.push(ty, operation);
    }

    /// Makes one `lea` of `base + (index << 1..=3)`, if `scaled` is such a shift.
    #[inline(always)]
    fn add_scaled(&mut self, ty: Type, base: Value, scaled: Value) -> bool {
        let Some((index, count)) = self.private_binary(scaled, Opcode::SHL) else { return false };
        let Some(count @ 1..=3) = self.constant(count) else { return false };
        if is_rematerialized(self.inst(base)) {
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
                Operation::Multiply(left, self.right_operand(ty, right))
            }
        };
        self.push(ty, operation);
    }

    fn shift(&mut self, shift: Shift, ty: Type, value: Value, count: Value) {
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

    fn divide(&mut self, opcode: Opcode, ty: Type, left: Value, right: Value) {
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
        let signed = matches!(opcode, Opcode::SDIV | Opcode::SREM);
        let remainder = matches!(opcode, Opcode::SREM | Opcode::UREM);
        self.push(ty, Operation::Divide { signed, remainder, left, right });
    }

    pub(super) fn float(&mut self, alu: FloatAlu, ty: Type, left: Value, right: Value) {
        let commutes = matches!(alu, FloatAlu::Add | FloatAlu::Mul);
        let (left, right) = if commutes { self.commute(left, right) } else { (left, right) };
        self.overwrite(left);
        let right = self.place_operand(right);
        self.push(ty, Operation::Float(alu, left, right));
    }

    pub(super) fn unary(&mut self, opcode: Opcode, ty: Type, operand: Value) {
        let from = self.ty(operand);
        let same_class = from.is_float() == ty.is_float();
        let operation = match opcode {
            Opcode::ZEXT | Opcode::SEXT
                if opcode == Opcode::SEXT
                    || self.is_foldable_load(operand)
                    || !self.is_zero_extended(operand) =>
            {
                let operand = self.place_operand(operand);
                Operation::Extend { signed: opcode == Opcode::SEXT, from, operand }
            }
            Opcode::ZEXT | Opcode::TRUNC | Opcode::BITCAST if same_class => {
                self.overwrite(operand);
                Operation::Move(operand)
            }
            _ if same_class => {
                self.overwrite(operand);
                Operation::Unary(opcode, operand)
            }
            _ => {
                self.read(operand);
                Operation::Unary(opcode, operand)
            }
        };
        self.push(ty, operation);
    }

    /// Whether the instruction that makes a value clears the bits above its type. Moves and spills
    /// keep all 64.
    fn is_zero_extended(&self, value: Value) -> bool {
        let inst = self.inst(value);
        match inst.opcode {
            Opcode::LOAD | Opcode::COMPARE => true,
            Opcode::MUL | Opcode::SHL | Opcode::USHR | Opcode::ROTL => inst.ty == Type::I32,
            opcode => inst.ty == Type::I32 && alu_of(opcode).is_some(),
        }
    }
}
