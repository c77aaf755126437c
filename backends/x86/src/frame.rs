//! The stack frame, and the code that makes and unmakes it.
//!
//! ```text
//! stack arguments | return address | rbp | the IR's slots | spills | saved registers | arguments
//!                                        ^ rbp                                       ^ rsp
//! ```
//!
//! What is saved is known last, so it goes below everything that code has already addressed. A
//! function that calls nothing and needs none of this has no frame.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use flan_plugin_api::ir::{Function, SlotId, Type};

use crate::assembler::{Assembler, Place};
use crate::encoding::{self as x86, Alu, Flags};
use crate::registers::{R11, RBP, RSP, Register, Registers, Width};

/// The offset from `rbp` of the caller's first stack argument.
pub const FIRST_STACK_ARGUMENT: i32 = 16;
/// The most stack that one function may take, which keeps every offset within 32 bits.
pub const MAX_BYTES: u64 = (1 << 31) - (1 << 20);

const PAGE: u32 = 4096;
/// A frame and a call's arguments can each be this large without a probe: together with the return
/// address and `rbp`, they stay within a page.
const UNPROBED_BYTES: u32 = PAGE / 2 - 16;

#[derive(Default)]
pub struct Frame {
    slot_offsets: Vec<i32>,
    slot_bytes: u64,
    /// The spill slots of each [`Width`]: the position after which one is free again, and its
    /// number. The words below the IR's slots are numbered downward, and a slot has its lowest one's.
    spills: [BinaryHeap<Reverse<(u32, u32)>>; 3],
    spill_words: u32,
    /// The most that any call passes on the stack.
    argument_bytes: u32,
    /// The registers that are used up to the current block, and those that are used in it.
    /// `rbp` stands for the frame itself.
    used: Registers,
    used_in_block: Registers,
}

impl Frame {
    pub fn start(&mut self, function: &Function) {
        self.slot_offsets.clear();
        self.spills.iter_mut().for_each(BinaryHeap::clear);
        self.spill_words = 0;
        let mut bytes = 0u64;
        for slot in &function.slots {
            bytes = (bytes + u64::from(slot.size)).next_multiple_of(slot.align.into());
            self.slot_offsets.push(bytes.wrapping_neg() as i32);
        }
        self.slot_bytes = bytes.next_multiple_of(8);
        (self.argument_bytes, self.used) = (0, Registers::VOLATILE);
    }

    #[inline]
    pub fn slot(&mut self, slot: SlotId) -> Place {
        self.require();
        Place::at(RBP, self.slot_offsets[slot.index()])
    }

    /// Each slot's offset from `rbp`.
    pub fn slot_offsets(&self) -> &[i32] {
        &self.slot_offsets
    }

    /// The offset of a spill slot that no other value has between these positions.
    pub fn spill_slot(&mut self, width: Width, start: u32, end: u32) -> i32 {
        self.require();
        let slots = &mut self.spills[width as usize];
        let number = match slots.peek() {
            Some(&Reverse((free_after, number))) if free_after < start => {
                slots.pop();
                number
            }
            _ => {
                let depth = self.slot_bytes + u64::from(8 * self.spill_words + width.bytes());
                let depth = depth.next_multiple_of(width.alignment().into());
                self.spill_words = ((depth - self.slot_bytes) / 8) as u32;
                self.spill_words - 1
            }
        };
        slots.push(Reverse((end, number)));
        self.spill_offset(number)
    }

    /// Offsets wrap in a frame that is too large, which is then refused.
    #[inline]
    pub fn spill_offset(&self, number: u32) -> i32 {
        (self.slot_bytes + 8 * (u64::from(number) + 1)).wrapping_neg() as i32
    }

    /// The inverse of [`Self::spill_offset`].
    #[inline]
    pub fn spill_number(&self, offset: i32) -> u32 {
        self.spill_offset(0).wrapping_sub(offset) as u32 / 8
    }

    /// Asks for a frame even if there is nothing in it.
    #[inline]
    pub fn require(&mut self) {
        self.note_use(RBP);
    }

    #[inline(always)]
    pub fn note_use(&mut self, register: Register) {
        self.used_in_block |= register.set();
    }

    /// Returns whether the block that ends here needs the prologue to have run.
    #[inline]
    pub fn end_block(&mut self) -> bool {
        let used = std::mem::take(&mut self.used_in_block);
        self.used |= used;
        !(used & !Registers::VOLATILE).is_empty()
    }

    pub fn note_stack_arguments(&mut self, bytes: u32) {
        self.argument_bytes = self.argument_bytes.max(bytes);
    }

    /// The registers that can be used without making the prologue longer.
    #[inline(always)]
    pub fn usable(&self) -> Registers {
        self.used | self.used_in_block
    }

    pub fn saved(&self) -> Registers {
        self.used & Registers::PRESERVED
    }

    pub fn exists(&self) -> bool {
        self.used != Registers::VOLATILE
    }

    /// The bytes between `rbp` and the saved registers, which end on a multiple of 16.
    pub fn local_bytes(&self) -> u64 {
        let saved = 8 * u64::from(self.saved().size());
        (self.slot_bytes + 8 * u64::from(self.spill_words) + saved).next_multiple_of(16) - saved
    }

    /// Whether the prologue probes, for which it needs `r11`.
    pub fn is_probed(&self) -> bool {
        self.local_bytes() > UNPROBED_BYTES.into()
    }

    pub fn total_bytes(&self) -> u64 {
        self.local_bytes() + u64::from(self.argument_bytes)
    }

    pub fn prologue(&self, code: &mut Assembler) {
        if self.exists() {
            link_frame(code);
            grow_stack(code, self.local_bytes() as u32, R11);
            self.saved().for_each(|register| code.push(register));
        }
    }

    /// Ends with `ret`, which is one byte.
    pub fn epilogue(&self, code: &mut Assembler) {
        if self.exists() {
            self.saved().rev().for_each(|register| code.pop(register));
            if self.local_bytes() == 0 { code.pop(RBP) } else { code.plain(x86::LEAVE) }
        }
        code.plain(x86::RET);
    }
}

/// Adds the function to the `rbp` chain, which also aligns the stack.
pub fn link_frame(code: &mut Assembler) {
    code.push(RBP);
    code.load(RBP, RSP);
}

/// Moves `rsp` down, touching each page in turn so that the stack's guard cannot be jumped.
pub fn grow_stack(code: &mut Assembler, bytes: u32, scratch: Register) {
    let touch = |code: &mut Assembler| code.op(x86::TEST, RSP, Place::at(RSP, 0));
    let probed = bytes > UNPROBED_BYTES;
    if probed {
        touch(code);
    }
    if bytes >= PAGE {
        code.constant(scratch, (bytes / PAGE).into());
        let next_page = code.offset();
        code.alu_immediate(Alu::Sub, Type::I64, RSP, PAGE as i32);
        touch(code);
        code.alu_immediate(Alu::Sub, Type::I32, scratch, 1);
        code.repeat(Flags::NOT_EQUAL, next_page);
    }
    if !bytes.is_multiple_of(PAGE) {
        code.alu_immediate(Alu::Sub, Type::I64, RSP, (bytes % PAGE) as i32);
    }
    if probed {
        touch(code);
    }
}
