//! Integer arithmetic, comparisons and selects. Bits above a value's type may hold anything.

use flan_plugin_api::ir::{Type, Value};

use crate::assembler::Place;
use crate::encoding::{self as x86, Alu, Flags, Shift, is_wide};
use crate::generator::Generator;
use crate::registers::{RCX, Register, Registers, Width};
use crate::select::node::{IntegerUnary, Operand};

/// The width to do arithmetic at: narrow instructions would merge with the register's old value.
#[inline]
pub(super) fn working(ty: Type) -> Type {
    if is_wide(ty) { Type::I64 } else { Type::I32 }
}

impl Generator<'_> {
    /// Orders the operands of a commutative instruction.
    #[inline(always)]
    pub(super) fn commute(&self, left: Value, right: Operand) -> (Value, Operand) {
        match right {
            Operand::Value(right) if self.allocator.is_better_overwritten(right, left) => {
                (right, Operand::Value(left))
            }
            _ => (left, right),
        }
    }

    #[inline(always)]
    pub(super) fn alu(&mut self, alu: Alu, ty: Type, left: Value, right: Operand) {
        let (left, right) = if alu == Alu::Sub { (left, right) } else { self.commute(left, right) };
        let Some(result) = self.allocator.overwritable(left) else {
            return self.alu_elsewhere(alu, ty, left, right);
        };
        self.apply(alu, ty, result, right);
        self.allocator.define_in(result);
    }

    #[inline(always)]
    fn apply(&mut self, alu: Alu, ty: Type, result: Register, right: Operand) {
        match right {
            Operand::Immediate(right) => self.code().alu_immediate(alu, working(ty), result, right),
            Operand::Value(right) if let Some(right) = self.allocator.register_of(right) => {
                self.code().alu(alu, ty, result, right);
            }
            Operand::Value(right) => {
                let right = self.allocator.place(right);
                self.code().alu(alu, ty, result, right);
            }
            Operand::Memory(address) => {
                let place = self.address(address);
                self.code().op(alu.on_register().exactly(ty), result, place);
            }
        }
    }

    /// The result needs a register of its own. Where `add` would need a copy, `lea` does not.
    fn alu_elsewhere(&mut self, alu: Alu, ty: Type, left: Value, right: Operand) {
        let sum = self.allocator.register_of(left).and_then(|base| match (alu, right) {
            (Alu::Add, Operand::Immediate(right)) => Some(Place::at(base, right)),
            (Alu::Sub, Operand::Immediate(right)) => Some(Place::at(base, right.checked_neg()?)),
            (Alu::Add, Operand::Value(right)) => {
                Some(Place::indexed(base, self.allocator.register_of(right)?, 0))
            }
            _ => None,
        });
        if let Some(sum) = sum {
            let result = self.allocator.define();
            return self.code().op(x86::LEA.at_least(ty), result, sum);
        }
        let result = self.allocator.define_as_copy(left);
        self.apply(alu, ty, result, right);
    }

    pub(super) fn multiply(&mut self, ty: Type, left: Value, right: Operand) {
        if let Operand::Immediate(factor) = right {
            let left = self.allocator.place(left);
            let result = self.allocator.define();
            return self.code().multiply(ty, result, left, factor);
        }
        let (left, right) = self.commute(left, right);
        let right = self.operand(right);
        let result = self.allocator.define_over(left);
        self.code().op(x86::IMUL.at_least(ty), result, right);
    }

    pub(super) fn shift(&mut self, shift: Shift, ty: Type, value: Value, count: Operand) {
        let width = if shift == Shift::Shl { working(ty) } else { ty };
        let Operand::Value(count) = count else {
            let Operand::Immediate(count) = count else { unreachable!("counts are not folded") };
            let result = self.allocator.define_over(value);
            return self.code().shift(shift, width, result, count as u32);
        };
        // The processor takes counts modulo 32 or 64, which is too much for a narrow type.
        if ty.bits() < 32 {
            let copy = self.allocator.temporary(Registers::GENERAL & !RCX.set());
            self.allocator.copy_to(copy, value);
            self.allocator.claim_with(RCX, count, Registers::NONE);
            self.code().alu_immediate(Alu::And, Type::I32, RCX, ty.bits() as i32 - 1);
            self.code().op(x86::SHIFT_BY_CL.exactly(width), Register(shift as u8), copy);
            self.allocator.define_in(copy);
            return;
        }
        if self.allocator.register_of(count) != Some(RCX) {
            self.allocator.claim_with(RCX, count, Registers::NONE);
        }
        let result = self.allocator.define_over(value);
        self.code().op(x86::SHIFT_BY_CL.exactly(width), Register(shift as u8), result);
    }

    pub(super) fn integer_unary(&mut self, operation: IntegerUnary, ty: Type, operand: Value) {
        let result = self.allocator.define_over(operand);
        match operation {
            IntegerUnary::Negate => self.code().unary(x86::NEG, ty, result),
            IntegerUnary::Complement => self.code().unary(x86::NOT, ty, result),
            // In place, since some processors make `popcnt` wait for its destination.
            IntegerUnary::CountOnes => {
                if ty.bits() < 32 {
                    self.code().op(x86::extend(ty, false), result, result);
                }
                self.code().op(x86::POPCNT.at_least(ty), result, result);
            }
        }
    }

    /// A temporary that holds a narrow operand extended to 64 bits, or a wide operand's own place.
    pub(super) fn read_extended(&mut self, value: Value, signed: bool) -> Place {
        let (ty, place) = (self.insts.ty(value), self.allocator.place(value));
        if ty == Type::I64 {
            return place;
        }
        let extended = self.allocator.temporary(Registers::GENERAL);
        self.code().op(x86::extend(ty, signed), extended, place);
        extended.into()
    }

    #[inline(always)]
    pub(super) fn compare(&mut self, ty: Type, left: Operand, right: Operand) {
        match (self.operand(left), right) {
            (Place::Register(left), Operand::Immediate(0)) => {
                self.code().op(x86::TEST.exactly(ty), left, left);
            }
            (left, Operand::Immediate(right)) => {
                self.code().alu_immediate(Alu::Cmp, ty, left, right)
            }
            (Place::Register(left), right) => {
                let right = self.operand(right);
                self.code().op(Alu::Cmp.on_register().exactly(ty), left, right);
            }
            (place, Operand::Value(right)) => {
                let right = self.allocator.read(right);
                self.code().op(Alu::Cmp.on_place().exactly(ty), right, place);
            }
            (spilled, Operand::Memory(right)) => {
                let (left, right) =
                    (self.allocator.temporary(Registers::GENERAL), self.address(right));
                self.code().load(left, spilled);
                self.code().op(Alu::Cmp.on_register().exactly(ty), left, right);
            }
        }
    }

    pub(super) fn test(&mut self, ty: Type, left: Operand, right: Operand) {
        let left = self.operand(left);
        match right {
            Operand::Immediate(mask) => {
                let x86::Extended(encoding, digit) = x86::TEST_IMMEDIATE;
                let mask = (mask, ty.bytes().min(4));
                self.code().op_immediate(encoding.exactly(ty), Register(digit), left, mask);
            }
            Operand::Value(right) => {
                let right = self.allocator.read(right);
                self.code().op(x86::TEST.exactly(ty), right, left);
            }
            Operand::Memory(_) => unreachable!("only the left operand is folded"),
        }
    }

    pub(super) fn set(&mut self, flags: Flags) {
        // Writing the whole register first ends any dependence on its old value.
        let result = self.allocator.define();
        self.code().constant(result, 0);
        self.code().unary(flags.set(), Type::I8, result);
    }

    pub(super) fn select(&mut self, flags: Flags, ty: Type, if_true: Value, if_false: Value) {
        let (flags, if_true, if_false) =
            match self.allocator.is_better_overwritten(if_true, if_false) {
                true => (flags.negated(), if_false, if_true),
                false => (flags, if_true, if_false),
            };
        let (if_true, result) =
            self.allocator.keeping_flags(|it| (it.place(if_true), it.define_over(if_false)));
        if result.is_float() {
            let skip = self.code().skip(flags.negated());
            self.code().load_as(Width::of(ty), result, if_true);
            self.code().land(skip);
        } else {
            self.code().op(flags.cmov().at_least(ty), result, if_true);
        }
    }
}
