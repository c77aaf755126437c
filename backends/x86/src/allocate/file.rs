//! What the registers hold at one point in the code.

use flan_plugin_api::ir::Value;

use crate::registers::{REGISTER_COUNT, Register, Registers};

const NO_VALUE: Value = Value(u32::MAX);

#[derive(Clone, Copy)]
pub struct RegisterFile {
    /// A free register may still name a value that has died, which nothing asks for again.
    holds: [Value; REGISTER_COUNT],
    pub occupied: Registers,
    /// Of the occupied ones, those whose value is not in its spill slot.
    pub dirty: Registers,
}

impl RegisterFile {
    pub const EMPTY: Self = Self {
        holds: [NO_VALUE; REGISTER_COUNT],
        occupied: Registers::NONE,
        dirty: Registers::NONE,
    };

    #[inline(always)]
    pub fn value(&self, register: Register) -> Value {
        self.holds[register.index()]
    }

    /// Finds a value, looking first in `likely`.
    #[inline]
    pub fn find(&self, value: Value, likely: Register) -> Option<Register> {
        if self.value(likely) == value {
            return Some(likely);
        }
        self.occupied.into_iter().find(|&register| self.value(register) == value)
    }

    #[inline(always)]
    pub fn insert(&mut self, register: Register, value: Value, dirty: bool) {
        self.holds[register.index()] = value;
        self.occupied |= register.set();
        self.dirty = if dirty { self.dirty | register.set() } else { self.dirty & !register.set() };
    }

    #[inline(always)]
    pub fn remove(&mut self, register: Register) {
        self.holds[register.index()] = NO_VALUE;
        self.occupied &= !register.set();
    }
}
