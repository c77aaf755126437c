//! Integer arithmetic, comparisons and selects. Bits above a value's type may hold anything.

use flan_plugin_api::ir::{Opcode, Type, Value};

use crate::assembler::Place;
use crate::encoding::{self as x86, Alu, Flags, Shift, is_wide};
use crate::generator::Generator;
use crate::registers::{RCX, Register, Registers};
use crate::select::node::Operand;

/// The width to do arithmetic at: narrow instructions would merge with the register's old value.
#[inline]
pub(super) fn working(ty: Type) -> Type {
    if is_wide(ty) { Type::I64 } else { Type::I32 }
}

impl Generator<'_> {
    /// Whether the result is better made in the register of `second` than of `first`.
    #[inline(always)]
    fn is_better_overwritten(&self, second: Value, first: Value) -> bool {
        self.reusable(second).is_some_and(|register| {
            self.reusable(first).is_none() || self.preferred(self.current).has(register)
        })
    }

    /// Orders the operands of a commutative instruction.
    #[inline(always)]
    pub(super) fn commute(&self, left: Value, right: Operand) -> (Value, Operand) {
        match right {
            Operand::Value(right) if self.is_better_overwritten(right, left) => {
                (right, Operand::Value(left))
            }
            _ => (left, right),
        }
    }

    #[inline(always)]
    pub(super) fn alu(&mut self, alu: Alu, ty: Type, left: Value, right: Operand) {
        let (left, right) = if alu == Alu::Sub { (left, right) } else { self.commute(left, right) };
        // Where `add` would need a copy first, `lea` does not.
        let lea_from =
            self.register_of(left).filter(|_| alu == Alu::Add && self.overwritable(left).is_none());
        let sum = if let Operand::Immediate(immediate) = right {
            let Some(base) = lea_from else {
                let result = self.define_over(left);
                return self.code.alu_immediate(alu, working(ty), result, immediate);
            };
            Place::at(base, immediate)
        } else {
            let right = self.operand(right);
            let (Some(base), Place::Register(index)) = (lea_from, right) else {
                let result = self.define_over(left);
                return self.code.alu(alu, ty, result, right);
            };
            Place::indexed(base, index, 0)
        };
        let result = self.define();
        self.code.op(x86::LEA.at_least(ty), result, sum);
    }

    pub(super) fn multiply(&mut self, ty: Type, left: Value, right: Operand) {
        if let Operand::Immediate(factor) = right {
            let left = self.place(left);
            let result = self.define();
            return self.code.multiply(ty, result, left, factor);
        }
        let (left, right) = self.commute(left, right);
        let right = self.operand(right);
        let result = self.define_over(left);
        self.code.op(x86::IMUL.at_least(ty), result, right);
    }

    pub(super) fn shift(&mut self, shift: Shift, ty: Type, value: Value, count: Operand) {
        let width = if shift == Shift::Shl { working(ty) } else { ty };
        let Operand::Value(count) = count else {
            let Operand::Immediate(count) = count else { unreachable!("counts are not folded") };
            let result = self.define_over(value);
            return self.code.shift(shift, width, result, count as u32);
        };
        // The processor takes counts modulo 32 or 64, which is too much for a narrow type.
        if ty.bits() < 32 {
            let copy = self.temporary(Registers::GENERAL & !RCX.set());
            self.copy_to(copy, value);
            self.claim_with(RCX, count, Registers::NONE);
            self.code.alu_immediate(Alu::And, Type::I32, RCX, ty.bits() as i32 - 1);
            self.code.op(x86::SHIFT_BY_CL.exactly(width), Register(shift as u8), copy);
            return self.define_in(copy);
        }
        if self.register_of(count) != Some(RCX) {
            self.claim_with(RCX, count, Registers::NONE);
        }
        let result = self.define_over(value);
        self.code.op(x86::SHIFT_BY_CL.exactly(width), Register(shift as u8), result);
    }

    pub(super) fn unary(&mut self, opcode: Opcode, ty: Type, operand: Value) {
        match opcode {
            Opcode::NEG | Opcode::NOT => {
                let result = self.define_over(operand);
                self.code.unary(
                    if opcode == Opcode::NEG { x86::NEG } else { x86::NOT },
                    ty,
                    result,
                );
            }
            // In place, since some processors make `popcnt` wait for its destination.
            Opcode::POPCOUNT => {
                let result = self.define_over(operand);
                if ty.bits() < 32 {
                    self.code.op(x86::extend(ty, false), result, result);
                }
                self.code.op(x86::POPCNT.at_least(ty), result, result);
            }
            _ => self.float_unary(opcode, ty, operand),
        }
    }

    #[inline(always)]
    pub(super) fn compare(&mut self, ty: Type, left: Operand, right: Operand) {
        match (self.operand(left), right) {
            (Place::Register(left), Operand::Immediate(0)) => {
                self.code.op(x86::TEST.exactly(ty), left, left);
            }
            (left, Operand::Immediate(right)) => self.code.alu_immediate(Alu::Cmp, ty, left, right),
            (Place::Register(left), right) => {
                let right = self.operand(right);
                self.code.op(Alu::Cmp.on_register().exactly(ty), left, right);
            }
            (place, Operand::Value(right)) => {
                let right = self.read(right);
                self.code.op(Alu::Cmp.on_place().exactly(ty), right, place);
            }
            (spilled, Operand::Memory(right)) => {
                let (left, right) = (self.temporary(Registers::GENERAL), self.address(right));
                self.code.load(left, spilled);
                self.code.op(Alu::Cmp.on_register().exactly(ty), left, right);
            }
        }
    }

    pub(super) fn test(&mut self, ty: Type, left: Operand, right: Operand) {
        let left = self.operand(left);
        match right {
            Operand::Immediate(mask) => {
                let x86::Extended(encoding, digit) = x86::TEST_IMMEDIATE;
                let mask = (mask, ty.bytes().min(4));
                self.code.op_immediate(encoding.exactly(ty), Register(digit), left, mask);
            }
            Operand::Value(right) => {
                let right = self.read(right);
                self.code.op(x86::TEST.exactly(ty), right, left);
            }
            Operand::Memory(_) => unreachable!("only the left operand is folded"),
        }
    }

    pub(super) fn set(&mut self, flags: Flags) {
        // Writing the whole register first ends any dependence on its old value.
        let result = self.define();
        self.code.constant(result, 0);
        self.code.unary(flags.set(), Type::I8, result);
    }

    pub(super) fn select(&mut self, flags: Flags, ty: Type, if_true: Value, if_false: Value) {
        let (flags, if_true, if_false) = match self.is_better_overwritten(if_true, if_false) {
            true => (flags.negated(), if_false, if_true),
            false => (flags, if_true, if_false),
        };
        self.flags_live = true;
        let if_true = self.place(if_true);
        let result = self.define_over(if_false);
        self.flags_live = false;
        if ty.is_float() {
            let skip = self.code.skip(flags.negated());
            self.code.load(result, if_true);
            self.code.land(skip);
        } else {
            self.code.op(flags.cmov().at_least(ty), result, if_true);
        }
    }
}
