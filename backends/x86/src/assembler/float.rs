//! Instructions on float and vector registers, in whichever encoding the processor is given.

use super::{Assembler, Head, Place, WINDOW};
use crate::registers::{Register, Width};
use crate::sse::{Map, Reads, Sse};

/// An instruction in the VEX encoding, which has room for a third register.
#[derive(Clone, Copy)]
struct Vex {
    op: Sse,
    width: Width,
    /// Register 0 also stands for none.
    third: Register,
}

impl Head for Vex {
    fn is_on_bytes(self) -> bool {
        false
    }

    /// The bits that name registers are stored inverted.
    #[inline]
    fn write(self, window: &mut [u8; WINDOW], rex: u8) -> usize {
        const REX_X_AND_B: u8 = 0b11;
        const TWO_BYTE_VEX: u8 = 0xC5;
        const THREE_BYTE_VEX: u8 = 0xC4;
        let Self { op, width, third } = self;
        let last = (!third.0 & 15) << 3 | u8::from(width == Width::Ymm) << 2 | op.prefix as u8;
        let extensions = (!rex & 7) << 5;
        // The short form has no room for the map, W, X or B, only for R in its top bit.
        if op.map == Map::X0F && !op.is_wide && rex & REX_X_AND_B == 0 {
            window[..3].copy_from_slice(&[TWO_BYTE_VEX, extensions & 0x80 | last, op.opcode]);
            return 3;
        }
        let last = u8::from(op.is_wide) << 7 | last;
        window[..4].copy_from_slice(&[THREE_BYTE_VEX, extensions | op.map as u8, last, op.opcode]);
        4
    }
}

impl Assembler {
    #[inline(always)]
    pub fn has_avx(&self) -> bool {
        self.has_avx
    }

    /// `op register, place`. If it reads two operands, `register` is the first.
    #[inline(always)]
    pub fn sse(&mut self, op: Sse, width: Width, register: Register, place: impl Into<Place>) {
        self.sse_with(op, width, register, place, None);
    }

    /// The same, and then an immediate if there is one.
    #[inline(always)]
    pub fn sse_with(
        &mut self,
        op: Sse,
        width: Width,
        register: Register,
        place: impl Into<Place>,
        immediate: Option<u8>,
    ) {
        match immediate {
            _ if self.has_avx => {
                let third = if op.reads == Reads::One { Register(0) } else { register };
                self.vex(op, width, [register, third], place.into(), immediate);
            }
            Some(byte) => self.op_immediate(op.legacy(), register, place, (byte.into(), 1)),
            None => self.op(op.legacy(), register, place),
        }
    }

    /// `op register, third, place`, which only VEX can say.
    #[inline(never)]
    pub fn vex(
        &mut self,
        op: Sse,
        width: Width,
        [register, third]: [Register; 2],
        place: Place,
        immediate: Option<u8>,
    ) {
        let immediate = immediate.map_or((0, 0), |byte| (byte.into(), 1));
        self.op_immediate(Vex { op, width, third }, register, place, immediate);
    }
}
