//! Moves of whole values, between registers of either class and memory. None changes the flags.

use flan_plugin_api::ir::Type;

use super::{Assembler, Place};
use crate::registers::{Register, Width};
use crate::{encoding as x86, sse};

impl Assembler {
    /// Copies 64 bits into a register.
    #[inline]
    pub fn load(&mut self, to: Register, from: impl Into<Place>) {
        self.load_as(Width::Word, to, from);
    }

    #[inline(always)]
    pub fn load_as(&mut self, width: Width, to: Register, from: impl Into<Place>) {
        match from.into() {
            Place::Register(from) if from == to => {}
            Place::Register(from) if to.is_float() | from.is_float() => {
                self.copy_float(width, to, from)
            }
            memory if to.is_float() => self.access_float(sse::FLOAT_LOAD, width, to, memory),
            from => self.op(x86::LOAD.wide(), to, from),
        }
    }

    /// Copies 64 bits from a register.
    pub fn store(&mut self, to: Place, from: Register) {
        self.store_as(Width::Word, to, from);
    }

    pub fn store_as(&mut self, width: Width, to: Place, from: Register) {
        match to {
            Place::Register(to) => self.load_as(width, to, from),
            _ if from.is_float() => self.access_float(sse::FLOAT_STORE, width, from, to),
            _ => self.op(x86::STORE.wide(), from, to),
        }
    }

    fn access_float(&mut self, op: sse::Sse, width: Width, register: Register, memory: Place) {
        let op = if width == Width::Word { op.scalar(Type::F64) } else { op };
        self.sse(op, width, register, memory);
    }

    fn copy_float(&mut self, width: Width, to: Register, from: Register) {
        if !from.is_float() {
            self.sse(sse::MOVD_TO_FLOAT.wide(), width, to, from);
        } else if !to.is_float() {
            self.sse(sse::MOVD_FROM_FLOAT.wide(), width, from, to);
        } else {
            // Unlike `movsd`, this does not wait for the old value of `to`.
            self.sse(sse::MOVAPS, width, to, from);
        }
    }
}
