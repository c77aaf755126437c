//! Which fields of a packed instruction hold values, and what else each opcode does.
//!
//! The passes read this table rather than decode an `Op`, which would cost a mispredicted branch
//! for each instruction in each pass.

use flan_plugin_api::ir::Opcode;

/// A set of facts about an opcode.
#[derive(Clone, Copy)]
pub(crate) struct Shape(u16);

impl Shape {
    pub const NONE: Self = Self(0);
    /// Field `a` is a value.
    pub const A: Self = Self(1);
    /// Field `b` is a value.
    pub const B: Self = Self(2);
    /// Field `c` is a value.
    pub const C: Self = Self(4);
    /// `c` values start at `b` in the pool of operands.
    pub const LIST: Self = Self(8);
    /// Its first operand is a condition.
    pub const TESTS: Self = Self(16);
    /// It stays even if nothing uses it.
    pub const EFFECT: Self = Self(32);
    /// It may change memory.
    pub const WRITES: Self = Self(64);
    /// It is the same everywhere in a function, so a draft keeps it in no block.
    pub const FLOATS: Self = Self(128);
    /// It calls a function whenever it runs.
    pub const CALLS: Self = Self(256);
    /// It computes a value from its operands alone.
    pub const PURE: Self = Self(512);

    #[inline(always)]
    pub fn of(opcode: Opcode) -> Self {
        TABLE[usize::from(opcode.0)]
    }

    /// Whether any fact of `other` holds.
    #[inline(always)]
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    const fn describe(opcode: Opcode) -> Self {
        let both = Self::A.with(Self::B);
        let write = Self::EFFECT.with(Self::WRITES);
        let call = write.with(Self::LIST).with(Self::CALLS);
        let test = Self::LIST.with(Self::TESTS).with(Self::EFFECT);
        match opcode {
            Opcode::CONSTANT | Opcode::SYMBOL_ADDRESS | Opcode::SLOT_ADDRESS => Self::FLOATS,
            Opcode::COMPARE | Opcode::ELEMENT => both.with(Self::PURE),
            Opcode::SELECT => both.with(Self::C).with(Self::TESTS).with(Self::PURE),
            Opcode::LOAD | Opcode::SWITCH | ALIAS => Self::A,
            Opcode::STORE | Opcode::COPY => both.with(write),
            Opcode::ZERO => Self::A.with(write),
            // Even a load "writes": it may be what makes another thread's writes visible.
            Opcode::ATOMIC => write.with(Self::LIST),
            Opcode::CALL => call,
            Opcode::CALL_INDIRECT => call.with(Self::A),
            Opcode::RESULT => Self::EFFECT,
            Opcode::BY_VALUE => Self::A.with(Self::EFFECT),
            Opcode::FAIL_IF => test,
            Opcode::CALL_IF => test.with(Self::WRITES),
            Opcode::BRANCH => Self::A.with(Self::TESTS),
            Opcode::RETURN => Self::LIST,
            _ if opcode.is_binary() => both.with(Self::PURE),
            _ if opcode.is_unary() => Self::A.with(Self::PURE),
            _ => Self::NONE,
        }
    }
}

/// In a draft only: another name for the value in field `a`.
pub(crate) const ALIAS: Opcode = Opcode(254);
/// In a draft only: a node that was removed.
pub(crate) const NOTHING: Opcode = Opcode(255);

static TABLE: [Shape; 256] = {
    let mut table = [Shape::NONE; 256];
    let mut code = 0;
    while code < table.len() {
        table[code] = Shape::describe(Opcode(code as u8));
        code += 1;
    }
    table
};
