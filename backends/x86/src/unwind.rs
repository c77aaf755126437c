//! Writes `.eh_frame`, so that debuggers, profilers and unwinders can walk through any instruction.
//!
//! Frames hang from `rbp`, so an entry says little: where the frame is linked, where registers are
//! saved, and where it is gone again.

use flan_plugin_api::elf::{Object, RelocationKind, Section, Target};

use crate::frame::Frame;

// DWARF's `DW_CFA_*` rules. The CFA is the caller's `rsp`, and `OFFSET` counts words below it.
const ADVANCE: u8 = 0x40;
const ADVANCE_4: u8 = 0x04;
const OFFSET: u8 = 0x80;
const RESTORE: u8 = 0xC0;

const DEFINE_CFA: u8 = 0x0C;
const DEFINE_CFA_REGISTER: u8 = 0x0D;
const DEFINE_CFA_OFFSET: u8 = 0x0E;

/// DWARF numbers the low registers in its own order; `rbx` and `r8` to `r15` keep their encodings.
const RBP: u8 = 6;
const RSP: u8 = 7;
const RETURN_ADDRESS: u8 = 16;

/// The common entry that all the functions' entries refer to.
#[rustfmt::skip]
const COMMON_ENTRY: [u8; 24] = [
    20, 0, 0, 0, // the length of the rest
    0, 0, 0, 0, // a common entry
    1, b'z', b'R', 0, // the version, and that the encoding of addresses follows
    1, 0x78, RETURN_ADDRESS, // code is counted in bytes and the stack in units of -8
    1, 0x1B, // addresses are 4-byte signed distances
    DEFINE_CFA, RSP, 8,
    OFFSET | RETURN_ADDRESS, 1,
    0, 0,
];

/// The rules of one function, given in the order of its code.
#[derive(Default)]
pub struct Unwind {
    rules: Vec<u8>,
    offset: u32,
    has_frame: bool,
}

impl Unwind {
    #[inline]
    fn at(&mut self, offset: u32, rules: &[u8]) {
        match offset - std::mem::replace(&mut self.offset, offset) {
            0 => {}
            distance @ ..64 => self.rules.push(ADVANCE | distance as u8),
            distance => {
                self.rules.push(ADVANCE_4);
                self.rules.extend(distance.to_le_bytes());
            }
        }
        self.rules.extend_from_slice(rules);
    }

    /// [`link_frame`](crate::frame::link_frame)'s code starts at `offset`.
    pub fn linked(&mut self, offset: u32) {
        // `push rbp` has one byte, and `mov rbp, rsp` three.
        let (pushed, moved) = (offset + 1, offset + 1 + 3);
        self.at(pushed, &[DEFINE_CFA_OFFSET, 16, OFFSET | RBP, 2]);
        self.at(moved, &[DEFINE_CFA_REGISTER, RBP]);
        self.has_frame = true;
    }

    /// From `offset` on, the frame is either whole or absent.
    #[inline]
    pub fn describe(&mut self, offset: u32, frame: &Frame, has_frame: bool) {
        match (std::mem::replace(&mut self.has_frame, has_frame), has_frame) {
            (false, true) => {
                self.at(offset, &[DEFINE_CFA, RBP, 16, OFFSET | RBP, 2]);
                self.saved(offset, frame);
            }
            (true, false) => {
                self.at(offset, &[DEFINE_CFA, RSP, 8, RESTORE | RBP]);
                self.rules.extend(frame.saved().map(|register| RESTORE | register.0));
            }
            _ => {}
        }
    }

    /// The prologue ends at `offset`.
    pub fn saved(&mut self, offset: u32, frame: &Frame) {
        // The first is one word below the return address, `rbp` and the locals.
        let first = 2 + frame.local_bytes() / 8 + 1;
        for (register, mut words) in frame.saved().zip(first..) {
            self.at(offset, &[OFFSET | register.0]);
            // In LEB128.
            while words >= 0x80 {
                self.rules.push(words as u8 | 0x80);
                words >>= 7;
            }
            self.rules.push(words as u8);
        }
    }

    /// Writes the entry of the function at `start`, and gets ready for the next.
    pub fn finish(&mut self, object: &mut Object, start: usize, size: usize) {
        if object.align(Section::Unwind, 8) == 0 {
            object.bytes(Section::Unwind).extend(COMMON_ENTRY);
        }
        let bytes = object.bytes(Section::Unwind);
        let entry = bytes.len();
        // Four fields of four bytes, and then the length of the augmentation data, which is 0.
        const HEADER_BYTES: usize = 4 * 4 + 1;
        const CODE_START_FIELD: usize = 2 * 4;
        let length = (HEADER_BYTES + self.rules.len()).next_multiple_of(8);
        // The length of the rest, the distance back to the common entry, and the code's extent.
        for field in [length - 4, entry + 4, 0, size] {
            bytes.extend((field as u32).to_le_bytes());
        }
        bytes.push(0);
        bytes.append(&mut self.rules);
        bytes.resize(entry + length, 0);
        let code = Target::Section(Section::Text);
        object.relocate(
            Section::Unwind,
            entry + CODE_START_FIELD,
            RelocationKind::Relative,
            code,
            start as i64,
        );
        (self.offset, self.has_frame) = (0, false);
    }
}
