//! Turns instructions into bytes. Distances that are not known yet become [`Fixup`]s.

mod float;
mod moves;

use flan_plugin_api::ir::{SymbolId, Type};

use crate::encoding::{self as x86, Alu, Encoding, Extended, Flags, REX, REX_B, REX_W, Shift};
use crate::layout::Label;
use crate::registers::{RBP, RSP, Register, Width};
use crate::sse;

/// No instruction is longer.
const WINDOW: usize = 16;

/// Something that code reaches by a 32-bit distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Referent {
    Fragment(Label),
    Symbol(SymbolId),
    /// A function, from a direct `call`.
    Callee(SymbolId),
    /// A symbol's GOT entry, from a `mov`.
    Got(SymbolId),
    /// A function's GOT entry, from a `call`.
    GotCallee(SymbolId),
    /// The start of the read-only section.
    ReadOnly,
}

/// Four bytes at `offset` that are to hold `target + addend` less their own address.
#[derive(Clone, Copy, Debug)]
pub struct Fixup {
    pub offset: u32,
    pub addend: i32,
    pub target: Referent,
}

/// A register or a memory operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Place {
    Register(Register),
    /// `base + (index << shift) + offset`. As in the encoding, an index of `rsp` is none.
    Memory {
        base: Register,
        index: Register,
        shift: u8,
        offset: i32,
    },
    Relative(Referent, i32),
}

impl Place {
    #[inline]
    pub const fn at(base: Register, offset: i32) -> Self {
        Self::Memory { base, index: RSP, shift: 0, offset }
    }

    #[inline]
    pub const fn indexed(base: Register, index: Register, shift: u8) -> Self {
        Self::Memory { base, index, shift, offset: 0 }
    }

    /// The memory `bytes` further on.
    #[inline]
    pub fn plus(mut self, bytes: i32) -> Self {
        if let Self::Memory { offset, .. } | Self::Relative(_, offset) = &mut self {
            *offset = offset.wrapping_add(bytes);
        }
        self
    }
}

impl From<Register> for Place {
    #[inline]
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

/// A jump forward whose distance [`Assembler::land`] fills in.
#[must_use]
pub struct Skip {
    end: usize,
    short: bool,
}

/// What comes before an instruction's ModRM byte.
pub trait Head: Copy {
    /// See [`Encoding::bytes`].
    fn is_on_bytes(self) -> bool;

    /// Writes it, and returns its length. `rex` has the R, X and B bits, and [`REX`] if the prefix
    /// is needed even without them.
    fn write(self, window: &mut [u8; WINDOW], rex: u8) -> usize;
}

impl Head for Encoding {
    #[inline(always)]
    fn is_on_bytes(self) -> bool {
        self.bytes
    }

    /// An absent prefix is written anyway and then overwritten, which needs no branch.
    #[inline(always)]
    fn write(self, window: &mut [u8; WINDOW], rex: u8) -> usize {
        let rex = rex | self.rex;
        window[0] = self.prefix;
        let mut at = usize::from(self.prefix != 0);
        window[at] = rex | REX;
        at += usize::from(rex != 0);
        window[at..at + 4].copy_from_slice(&self.opcode.to_le_bytes());
        at + usize::from(self.length & 3)
    }
}

/// A growing run of code.
#[derive(Default)]
pub struct Assembler {
    /// Longer than the code, so that an instruction is written as whole words.
    buffer: Vec<u8>,
    length: u32,
    pub fixups: Vec<Fixup>,
    /// Float and vector instructions are written in VEX. Mixing the two encodings would be slow.
    has_avx: bool,
}

impl Assembler {
    pub fn start(&mut self, has_avx: bool) {
        (self.length, self.has_avx) = (0, has_avx);
        self.fixups.clear();
    }

    #[inline]
    pub fn offset(&self) -> u32 {
        self.length
    }

    #[inline]
    pub fn code(&self) -> &[u8] {
        &self.buffer[..self.length as usize]
    }

    /// Room for the longest instruction, at the end of the code.
    #[inline(always)]
    fn window(&mut self) -> &mut [u8; WINDOW] {
        let (start, end) = (self.length as usize, self.length as usize + WINDOW);
        if self.buffer.len() < end {
            return self.grow();
        }
        (&mut self.buffer[start..end]).try_into().expect("it has that length")
    }

    #[cold]
    fn grow(&mut self) -> &mut [u8; WINDOW] {
        self.buffer.resize(self.length as usize * 2 + 1024, 0);
        self.buffer[self.length as usize..].first_chunk_mut().expect("it has grown")
    }

    /// Appends the low `length` bytes of `bits`.
    #[inline(always)]
    fn put(&mut self, bits: u64, length: u32) {
        self.window()[..8].copy_from_slice(&bits.to_le_bytes());
        self.length += length;
    }

    /// Appends an instruction without operands.
    #[inline]
    pub fn plain(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.put(byte.into(), 1));
    }

    #[inline]
    fn distance(&mut self, target: Referent, offset: i32) {
        // The processor measures from the end of the field, and a fixup from its start.
        self.fixups.push(Fixup { offset: self.offset(), addend: offset - 4, target });
        self.put(0, 4);
    }

    /// Prefixes, opcode, and then `tail`: ModRM and what follows it.
    #[inline(always)]
    fn instruction(&mut self, encoding: impl Head, rex: u8, tail: u64, tail_length: u32) {
        let window = self.window();
        let at = encoding.write(window, rex);
        window[at..at + 8].copy_from_slice(&tail.to_le_bytes());
        self.length += at as u32 + tail_length;
    }

    /// An instruction with `register` in ModRM's register field.
    #[inline(always)]
    pub fn op(&mut self, encoding: impl Head, register: Register, place: impl Into<Place>) {
        match place.into() {
            Place::Register(other) => self.on_registers(encoding, register.0, other.0),
            Place::Memory { base, index, shift, offset } => {
                self.on_memory(encoding, register.0, [base.0, index.0, shift], offset);
            }
            Place::Relative(target, offset) => self.on_target(encoding, register.0, target, offset),
        }
    }

    #[inline(always)]
    fn on_registers(&mut self, encoding: impl Head, register: u8, other: u8) {
        let needs_rex = encoding.is_on_bytes() & ((register | other) & 4 != 0);
        let rex = (register & 8) >> 1 | (other & 8) >> 3 | u8::from(needs_rex) << 6;
        self.instruction(encoding, rex, u64::from(0xC0 | (register & 7) << 3 | other & 7), 1);
    }

    fn on_memory(&mut self, encoding: impl Head, register: u8, address: [u8; 3], offset: i32) {
        let [base, index, shift] = address;
        let needs_rex = encoding.is_on_bytes() & (register & 4 != 0);
        let rex = (register & 8) >> 1 | (index & 8) >> 2 | base >> 3 | u8::from(needs_rex) << 6;
        // With no displacement, the encoding of rbp and r13 means "no base".
        let displaced = (offset != 0) | (base & 7 == RBP.0);
        let long = i8::try_from(offset).is_err();
        let modrm = (u8::from(displaced) + u8::from(long)) << 6 | (register & 7) << 3;
        // And that of rsp and r12 means "a SIB byte follows".
        let has_sib = (index != RSP.0) | (base & 7 == RSP.0);
        let sib = u64::from(shift << 6 | (index & 7) << 3 | base & 7);
        let displacement = u64::from(offset as u32) << 8;
        let tail = std::hint::select_unpredictable(
            has_sib,
            u64::from(modrm | RSP.0) | (sib | displacement) << 8,
            u64::from(modrm | base & 7) | displacement,
        );
        let length = 1 + u32::from(has_sib) + u32::from(displaced) + 3 * u32::from(long);
        self.instruction(encoding, rex, tail, length);
    }

    fn on_target(&mut self, encoding: impl Head, register: u8, target: Referent, offset: i32) {
        let needs_rex = encoding.is_on_bytes() & (register & 4 != 0);
        let rex = (register & 8) >> 1 | u8::from(needs_rex) << 6;
        self.instruction(encoding, rex, u64::from((register & 7) << 3 | RBP.0), 1);
        self.distance(target, offset);
    }

    /// An instruction with one operand, in at least 32 bits.
    #[inline]
    pub fn unary(
        &mut self,
        Extended(encoding, digit): Extended,
        ty: Type,
        place: impl Into<Place>,
    ) {
        self.op(encoding.at_least(ty), Register(digit), place);
    }

    /// An instruction that ends with `size` bytes of `immediate`.
    #[inline(always)]
    pub fn op_immediate(
        &mut self,
        encoding: impl Head,
        register: Register,
        place: impl Into<Place>,
        (immediate, size): (i32, u32),
    ) {
        let place = match place.into() {
            // The processor measures from the end of the instruction.
            Place::Relative(target, offset) => Place::Relative(target, offset - size as i32),
            place => place,
        };
        self.op(encoding, register, place);
        self.put(immediate as u64, size);
    }

    /// `op place, immediate`, at exactly the width of `ty`.
    #[inline(always)]
    pub fn alu_immediate(&mut self, alu: Alu, ty: Type, place: impl Into<Place>, immediate: i32) {
        let (encoding, size) = std::hint::select_unpredictable(
            (ty != Type::I8) & i8::try_from(immediate).is_ok(),
            (x86::ALU_BYTE, 1),
            (x86::ALU_IMMEDIATE, ty.bytes().min(4)),
        );
        self.op_immediate(encoding.exactly(ty), Register(alu as u8), place, (immediate, size));
    }

    /// `op register, place`, in at least 32 bits.
    #[inline(always)]
    pub fn alu(&mut self, alu: Alu, ty: Type, register: Register, place: impl Into<Place>) {
        self.op(alu.on_register().at_least(ty), register, place);
    }

    #[inline]
    pub fn shift(&mut self, shift: Shift, ty: Type, register: Register, count: u32) {
        let encoding = x86::SHIFT_IMMEDIATE.exactly(ty);
        self.op_immediate(encoding, Register(shift as u8), register, (count as i32, 1));
    }

    /// `to = from * factor`, in at least 32 bits.
    pub fn multiply(&mut self, ty: Type, to: Register, from: Place, factor: i32) {
        match (from, factor) {
            (Place::Register(from), 2 | 3 | 5 | 9) => {
                let shift = (factor - 1).ilog2() as u8;
                self.op(x86::LEA.at_least(ty), to, Place::indexed(from, from, shift));
            }
            (_, -128..=127) => {
                self.op_immediate(x86::IMUL_BYTE.at_least(ty), to, from, (factor, 1))
            }
            _ => self.op_immediate(x86::IMUL_IMMEDIATE.at_least(ty), to, from, (factor, 4)),
        }
    }

    pub fn store_immediate(&mut self, ty: Type, to: Place, immediate: i32) {
        let immediate = (immediate, ty.bytes().min(4));
        self.op_immediate(x86::STORE_IMMEDIATE.exactly(ty), Register(0), to, immediate);
    }

    /// Sets a general register, and leaves the flags alone.
    #[inline]
    pub fn constant(&mut self, to: Register, bits: u64) {
        let opcode = u64::from(x86::MOVE_IMMEDIATE | to.0 & 7);
        if bits <= u32::MAX.into() {
            let bits = opcode | bits << 8;
            if to.0 < 8 { self.put(bits, 5) } else { self.put(u64::from(REX_B) | bits << 8, 6) }
        } else if let Ok(immediate) = i32::try_from(bits as i64) {
            self.store_immediate(Type::I64, to.into(), immediate);
        } else {
            self.put(u64::from(REX_W | to.0 >> 3) | opcode << 8, 2);
            self.put(bits, 8);
        }
    }

    /// `mov to, fs:[0]`, the only instruction with a segment or an absolute address.
    pub fn load_thread_pointer(&mut self, Register(to): Register) {
        const FS_SEGMENT: u8 = 0x64;
        const SIB_OF_NO_REGISTER: u8 = 0x25;
        let (rex, modrm) = (REX_W | (to & 8) >> 1, (to & 7) << 3 | RSP.0);
        self.plain(&[FS_SEGMENT, rex, x86::LOAD.opcode as u8, modrm, SIB_OF_NO_REGISTER]);
        self.put(0, 4);
    }

    /// Clears a register. For a general one this changes the flags.
    #[inline]
    pub fn clear_register(&mut self, register: Register) {
        if register.is_float() {
            self.sse(sse::XORPS, Width::Word, register, register);
        } else {
            self.alu(Alu::Xor, Type::I32, register, register);
        }
    }

    #[inline]
    pub fn push(&mut self, register: Register) {
        self.in_opcode(x86::PUSH, register);
    }

    #[inline]
    pub fn pop(&mut self, register: Register) {
        self.in_opcode(x86::POP, register);
    }

    #[inline]
    fn in_opcode(&mut self, opcode: u8, register: Register) {
        let opcode = u64::from(opcode | register.0 & 7);
        if register.0 < 8 {
            self.put(opcode, 1)
        } else {
            self.put(u64::from(REX_B) | opcode << 8, 2)
        }
    }

    #[inline]
    pub fn call(&mut self, callee: SymbolId) {
        self.plain(&[x86::CALL]);
        self.distance(Referent::Callee(callee), 0);
    }

    /// The opcode of a long jump: conditional, or for `None` not.
    #[inline]
    fn jump_opcode(&mut self, flags: Option<Flags>) {
        match flags {
            Some(flags) => self.put(u16::from_le_bytes(flags.jump()).into(), 2),
            None => self.put(x86::JUMP.into(), 1),
        }
    }

    /// Jumps `offset` bytes into a fragment.
    #[inline]
    pub fn jump(&mut self, flags: Option<Flags>, (label, offset): (Label, u32)) {
        self.jump_opcode(flags);
        self.distance(Referent::Fragment(label), offset as i32);
    }

    /// Jumps back to `offset`, which is at most 126 bytes ago.
    pub fn repeat(&mut self, flags: Flags, offset: u32) {
        self.plain(&[flags.jump_short(), offset.wrapping_sub(self.offset() + 2) as u8]);
    }

    /// Jumps forward over at most 127 bytes.
    pub fn skip(&mut self, flags: Flags) -> Skip {
        self.plain(&[flags.jump_short(), 0]);
        Skip { end: self.length as usize, short: true }
    }

    /// Jumps forward, any distance.
    pub fn skip_far(&mut self, flags: Flags) -> Skip {
        self.jump_opcode(Some(flags));
        self.put(0, 4);
        Skip { end: self.length as usize, short: false }
    }

    /// Aims a jump at the next instruction.
    pub fn land(&mut self, Skip { end, short }: Skip) {
        let size = if short { 1 } else { 4 };
        let distance = (self.length as usize - end).to_le_bytes();
        self.buffer[end - size..end].copy_from_slice(&distance[..size]);
    }
}
