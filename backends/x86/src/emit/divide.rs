//! Division. By a constant it is a multiplication by the [`reciprocal`].

use flan_plugin_api::ir::{Type, Value};

use super::integer::working;
use crate::assembler::Place;
use crate::encoding::{self as x86, Alu, Flags, Shift};
use crate::generator::Generator;
use crate::reciprocal::reciprocal;
use crate::registers::{RAX, RDX, Register, Registers};
use crate::select::node;

#[derive(Clone, Copy)]
struct TypedDivision {
    signed: bool,
    remainder: bool,
    ty: Type,
}

impl Generator<'_> {
    pub(super) fn divide(&mut self, kind: node::Division, ty: Type, left: Value, right: Value) {
        let node::Division { signed, remainder } = kind;
        let division = TypedDivision { signed, remainder, ty };
        // A constant 0 can stand after the check that rules it out.
        let Some(bits @ 1..) = self.insts.constant(right) else {
            return self.divide_by_value(division, left, right);
        };
        let (negative, magnitude) = kind.sign_and_magnitude(ty, bits);
        let result = if magnitude.is_power_of_two() {
            self.divide_by_power_of_two(division, left, magnitude.ilog2())
        } else {
            self.divide_by_reciprocal(division, left, magnitude)
        };
        if negative && !division.remainder {
            self.code().unary(x86::NEG, ty, result);
        }
    }

    fn divide_by_value(&mut self, division: TypedDivision, left: Value, right: Value) {
        let TypedDivision { signed, remainder, ty } = division;
        self.allocator.claim_with(RAX, left, RDX.set());
        let narrow = ty.bits() < 32;
        let divisor =
            if narrow { self.read_extended(right, signed) } else { self.allocator.place(right) };
        if narrow {
            self.code().op(x86::extend(ty, signed), RAX, RAX);
        }
        if !signed {
            self.code().clear_register(RDX);
            self.code().unary(x86::DIV, ty, divisor);
            self.allocator.define_in(if remainder { RDX } else { RAX });
            return;
        }
        // The processor traps on MIN / -1.
        self.code().alu_immediate(Alu::Cmp, working(ty), divisor, -1);
        self.jump_to_stub(Flags::EQUAL);
        self.code().plain(if ty == Type::I64 { x86::CQO } else { x86::CDQ });
        self.code().unary(x86::IDIV, ty, divisor);
        self.in_stub(|this, resume| {
            this.code().unary(x86::NEG, ty, RAX);
            this.code().clear_register(RDX);
            this.code().jump(None, resume);
        });
        self.allocator.define_in(if remainder { RDX } else { RAX });
    }

    fn divide_by_power_of_two(
        &mut self,
        division: TypedDivision,
        left: Value,
        power: u32,
    ) -> Register {
        let TypedDivision { signed, remainder, ty } = division;
        let low_bits = (1u64 << power) - 1;
        if !signed || power == 0 {
            let result = self.allocator.define_over(left);
            if remainder {
                self.mask(ty, result, low_bits);
            } else {
                self.code().shift(Shift::Shr, ty, result, power);
            }
            return result;
        }
        // Adding `low_bits` to a negative dividend makes the shift round towards zero.
        let bias = self.allocator.temporary(Registers::GENERAL);
        let result = self.allocator.define_over(left);
        self.code().load(bias, result);
        if power > 1 {
            self.code().shift(Shift::Sar, ty, bias, ty.bits() - 1);
        }
        self.code().shift(Shift::Shr, ty, bias, ty.bits() - power);
        if remainder {
            self.code().alu(Alu::Add, ty, bias, result);
            self.mask(ty, bias, !low_bits);
            self.code().alu(Alu::Sub, ty, result, bias);
        } else {
            self.code().alu(Alu::Add, ty, result, bias);
            self.code().shift(Shift::Sar, ty, result, power);
        }
        result
    }

    fn mask(&mut self, ty: Type, register: Register, mask: u64) {
        match i32::try_from(ty.sign_extend(mask)) {
            Ok(mask) => self.code().alu_immediate(Alu::And, working(ty), register, mask),
            Err(_) => {
                let mask = self.linkage().constant(mask);
                self.code().alu(Alu::And, ty, register, mask);
            }
        }
    }

    fn divide_by_reciprocal(
        &mut self,
        division: TypedDivision,
        left: Value,
        divisor: u64,
    ) -> Register {
        let TypedDivision { signed, remainder, ty } = division;
        let (quotient, spare) = if ty == Type::I64 {
            self.allocator.claim(Registers::RAX_AND_RDX);
            let dividend = self.allocator.read(left);
            self.wide_quotient(signed, dividend, divisor);
            (RDX, RAX)
        } else {
            self.narrow_quotient(division, left, divisor)
        };
        if !remainder {
            return self.allocator.define_in(quotient);
        }
        match i32::try_from(ty.sign_extend(divisor)) {
            Ok(divisor) => self.code().multiply(ty, quotient, quotient.into(), divisor),
            Err(_) => {
                self.code().constant(spare, divisor);
                self.code().op(x86::IMUL.wide(), quotient, spare);
            }
        }
        let result = self.allocator.define_over(left);
        self.code().alu(Alu::Sub, ty, result, quotient);
        result
    }

    /// Leaves the quotient in `rdx`, and overwrites `rax`.
    fn wide_quotient(&mut self, signed: bool, dividend: Register, divisor: u64) {
        const WIDE: Type = Type::I64;
        let (multiplier, shift) = reciprocal(divisor, 64 - u32::from(signed), 64);
        let mut shift = shift - 64;
        // The multiplier's top bit may not fit: adding the dividend makes up for it.
        let overflows = multiplier >> (64 - u32::from(signed)) != 0;
        self.code().constant(RAX, multiplier as u64);
        self.code().unary(
            if signed { x86::IMUL_WIDENING } else { x86::MUL_WIDENING },
            WIDE,
            dividend,
        );
        if overflows && !signed {
            // Halved, so that the sum cannot carry.
            self.code().load(RAX, dividend);
            self.code().alu(Alu::Sub, WIDE, RAX, RDX);
            self.code().shift(Shift::Shr, WIDE, RAX, 1);
            self.code().alu(Alu::Add, WIDE, RDX, RAX);
            shift -= 1;
        } else if overflows {
            self.code().alu(Alu::Add, WIDE, RDX, dividend);
        }
        if shift != 0 {
            self.code().shift(if signed { Shift::Sar } else { Shift::Shr }, WIDE, RDX, shift);
        }
        if signed {
            self.code().load(RAX, dividend);
            self.code().shift(Shift::Shr, WIDE, RAX, 63);
            self.code().alu(Alu::Add, WIDE, RDX, RAX);
        }
    }

    /// Works in 64 bits, where the product fits. Returns the quotient's register and a spare one.
    fn narrow_quotient(
        &mut self,
        TypedDivision { signed, ty, .. }: TypedDivision,
        left: Value,
        divisor: u64,
    ) -> (Register, Register) {
        let Place::Register(dividend) = self.read_extended(left, signed) else {
            unreachable!("a narrow value is extended into a register")
        };
        let quotient = self.allocator.temporary(Registers::GENERAL);
        let (mut multiplier, mut shift) = reciprocal(divisor, ty.bits() - u32::from(signed), 0);
        if multiplier > u32::MAX.into() {
            // Where rounding up needs a 33rd bit, rounding down and adding 1 to the dividend is
            // exact (Robison, "N-bit unsigned division via N-bit multiply-add").
            (multiplier, shift) = ((multiplier - 1) / 2, shift - 1);
            self.code().alu_immediate(Alu::Add, Type::I64, dividend, 1);
        }
        self.code().constant(quotient, multiplier as u64);
        self.code().op(x86::IMUL.wide(), quotient, dividend);
        self.code().shift(if signed { Shift::Sar } else { Shift::Shr }, Type::I64, quotient, shift);
        if signed {
            self.code().shift(Shift::Shr, Type::I64, dividend, 63);
            self.code().alu(Alu::Add, Type::I32, quotient, dividend);
        }
        (quotient, dividend)
    }
}
