//! What a node asks for: places for its operands, temporaries, and a register for its result.
//!
//! It claims particular registers first, then places its operands, and defines its result last,
//! since that may reuse their registers.

use std::hint::select_unpredictable;

use flan_plugin_api::ir::Value;

use super::Allocator;
use crate::assembler::Place;
use crate::registers::{Register, Registers, Width, is_in_float_register};
use crate::view::Rematerialized;
use crate::{encoding as x86, sse};

impl Allocator<'_> {
    /// Puts an operand in a register.
    #[inline(always)]
    pub fn read(&mut self, value: Value) -> Register {
        self.register_of(value).unwrap_or_else(|| self.fetch(value))
    }

    /// Puts an operand in a register or leaves it in memory, whichever is cheaper. There, all of its
    /// [`Width`] can be read, and a vector is aligned to 16.
    #[inline(always)]
    pub fn place(&mut self, value: Value) -> Place {
        match self.register_of(value) {
            Some(register) => register.into(),
            None => self.place_elsewhere(value),
        }
    }

    /// Copies a value to a register, without recording that it is there.
    #[inline(always)]
    pub fn copy_to(&mut self, register: Register, value: Value) {
        match self.register_of(value) {
            Some(from) => self.out.code.load_as(self.width(value), register, from),
            None => self.materialize(register, value),
        }
    }

    /// A register for the current node's own use. [`Self::define`] may reuse it.
    #[inline]
    pub fn temporary(&mut self, class: Registers) -> Register {
        let free = self.make_room(class);
        let register = self.ordinary(free).lowest().expect("some register is free");
        self.locked |= register.set();
        self.dying |= register.set();
        self.out.frame.note_use(register);
        register
    }

    /// Makes temporaries of particular general registers.
    pub fn claim(&mut self, registers: Registers) {
        let operands = self.locked;
        self.locked |= registers;
        for from in registers & self.file.occupied {
            let (value, free) = (self.file.value(from), self.free(Registers::GENERAL));
            if free.is_empty() {
                self.evict(from);
                continue;
            }
            let to = self.choose(value, free);
            self.out.code.load(to, from);
            self.relocate(from, to);
            if self.dying.has(from) {
                self.dying |= to.set();
            }
            if !operands.has(from) {
                self.locked &= !to.set();
            }
        }
        self.dying |= registers;
    }

    /// Claims `register` and `others`, with a copy of `value` in `register`.
    pub fn claim_with(&mut self, register: Register, value: Value, others: Registers) {
        let in_place = self.register_of(value) == Some(register);
        if in_place && self.dying.has(register) {
            return self.claim(others);
        }
        self.claim(others | register.set());
        if !in_place {
            self.copy_to(register, value);
        }
    }

    /// A register for the result of an instruction that reads all its operands first.
    #[inline(always)]
    pub fn define(&mut self) -> Register {
        self.free_dying();
        self.define_apart()
    }

    /// A register for the result that no operand is in.
    #[inline]
    pub fn define_apart(&mut self) -> Register {
        let register = self.allocate(self.current);
        self.bind(register, self.current);
        register
    }

    /// A register for the result of an instruction that overwrites `operand`, holding `operand`.
    #[inline(always)]
    pub fn define_over(&mut self, operand: Value) -> Register {
        match self.overwritable(operand) {
            Some(register) => self.define_in(register),
            None => self.define_as_copy(operand),
        }
    }

    /// The same, for an operand that is not [overwritable](Self::overwritable).
    pub fn define_as_copy(&mut self, operand: Value) -> Register {
        let register = self.define_apart();
        self.copy_to(register, operand);
        register
    }

    /// Takes what the node has left in one of its temporaries or dying operands as its result.
    #[inline(always)]
    pub fn define_in(&mut self, register: Register) -> Register {
        self.dying &= !register.set();
        self.bind(register, self.current);
        register
    }

    /// An operand's register, if it dies here and the result has no better one to go to. Moving
    /// now costs no more than moving later, when it could need a jump too.
    #[inline(always)]
    pub fn overwritable(&self, operand: Value) -> Option<Register> {
        let has_better = !self.free(self.preferred(self.current)).is_empty();
        (self.holder(operand) & select_unpredictable(has_better, Registers::NONE, self.dying))
            .lowest()
    }

    /// Whether the result is better made in the register of `second` than of `first`.
    #[inline(always)]
    pub fn is_better_overwritten(&self, second: Value, first: Value) -> bool {
        let (first, second) = (self.holder(first) & self.dying, self.holder(second) & self.dying);
        let is_wanted = !(second & self.preferred(self.current)).is_empty();
        is_wanted | (first.is_empty() & !second.is_empty())
    }

    /// Whether the current node is an operand's last use on this path.
    fn dies(&self, value: Value) -> bool {
        self.node_uses.iter().any(|used| used.value == value && used.kills)
    }

    fn fetch(&mut self, value: Value) -> Register {
        if self.insts.is_rematerialized(value) {
            let register = self.temporary(Registers::of(self.insts.ty(value)));
            self.materialize(register, value);
            return register;
        }
        let register = self.allocate(value);
        self.materialize(register, value);
        self.hold(register, value, false);
        if self.dies(value) {
            self.dying |= register.set();
        }
        register
    }

    fn place_elsewhere(&mut self, value: Value) -> Place {
        let ty = self.insts.ty(value);
        if let Some(bits) = self.insts.constant(value).filter(|_| is_in_float_register(ty)) {
            return self.out.linkage.typed_constant(ty, bits);
        }
        let worth_loading = !self.dies(value)
            && self.values[value.index()].next_use < self.block_end()
            && !(self.free(Registers::of(ty)) & self.out.frame.usable()).is_empty();
        if worth_loading || self.insts.is_rematerialized(value) {
            self.fetch(value).into()
        } else {
            self.home(value)
        }
    }

    /// Gets a value that is in no register.
    pub(super) fn materialize(&mut self, register: Register, value: Value) {
        let (ty, width) = (self.insts.ty(value), self.width(value));
        let Some(recipe) = self.insts.rematerialized(value) else {
            let home = self.home(value);
            return self.out.code.load_as(width, register, home);
        };
        let out = &mut self.out;
        match recipe {
            Rematerialized::Constant(0) if register.is_float() || !self.flags_live => {
                out.code.clear_register(register);
            }
            Rematerialized::Constant(bits)
                if width != Width::Word && ty.sign_extend(bits) == -1 =>
            {
                out.code.sse(sse::PCMPEQ.of_bytes(1), width, register, register);
            }
            Rematerialized::Constant(bits) if register.is_float() => {
                out.code.load_as(width, register, out.linkage.typed_constant(ty, bits));
            }
            Rematerialized::Constant(bits) => out.code.constant(register, bits),
            Rematerialized::Symbol(symbol) => out.linkage.address(&mut out.code, register, symbol),
            Rematerialized::Slot(slot) => {
                out.code.op(x86::LEA.wide(), register, out.frame.slot(slot))
            }
        }
    }
}
