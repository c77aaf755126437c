//! What each opcode does, as a table, and the operands of a packed instruction.
//!
//! A pass that only wants to know "is this pure?" or "what does it read?" asks here. Decoding an
//! `Op` would cost a mispredicted branch for each instruction in each pass. An opcode that the API
//! has and [`Shape::describe`] lacks is a compile error.

use flan_plugin_api::ir::{BinaryOp, Inst, Opcode, Region, Value};

/// A set of facts about an opcode.
#[derive(Clone, Copy)]
pub(crate) struct Shape(u16);

impl Shape {
    pub const NONE: Self = Self(0);
    /// Its first field is a value.
    pub const FIRST: Self = Self(1 << 0);
    /// Its second field is a value.
    pub const SECOND: Self = Self(1 << 1);
    /// Its third field is a value.
    pub const THIRD: Self = Self(1 << 2);
    /// Its second and third fields are the start and the length of a list in the pool of operands.
    pub const LIST: Self = Self(1 << 3);
    /// Its first operand is a condition.
    pub const TESTS: Self = Self(1 << 4);
    /// It stays even if nothing uses it.
    pub const EFFECT: Self = Self(1 << 5);
    /// It may change memory.
    pub const WRITES: Self = Self(1 << 6);
    /// It is a constant or a fixed address: the same everywhere in a function, and free to repeat.
    pub const LITERAL: Self = Self(1 << 7);
    /// It calls a function whenever it runs.
    pub const CALLS: Self = Self(1 << 8);
    /// It computes a value from its operands alone.
    pub const PURE: Self = Self(1 << 9);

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
        let both = Self::FIRST.with(Self::SECOND);
        let write = Self::EFFECT.with(Self::WRITES);
        let call = write.with(Self::LIST).with(Self::CALLS);
        let test = Self::LIST.with(Self::TESTS).with(Self::EFFECT);
        match opcode {
            Opcode::PARAMETER | Opcode::JUMP | Opcode::UNREACHABLE => Self::NONE,
            Opcode::CONSTANT | Opcode::SYMBOL_ADDRESS | Opcode::SLOT_ADDRESS => Self::LITERAL,
            Opcode::COMPARE | Opcode::ELEMENT | Opcode::INSERT | Opcode::SHUFFLE => {
                both.with(Self::PURE)
            }
            Opcode::EXTRACT | Opcode::REDUCE => Self::FIRST.with(Self::PURE),
            Opcode::VECTOR => Self::LIST.with(Self::PURE),
            Opcode::SELECT => both.with(Self::THIRD).with(Self::TESTS).with(Self::PURE),
            Opcode::LOAD | Opcode::SWITCH => Self::FIRST,
            Opcode::STORE | Opcode::COPY => both.with(write),
            Opcode::ZERO => Self::FIRST.with(write),
            // Even a load "writes": it may be what makes another thread's writes visible.
            Opcode::ATOMIC => write.with(Self::LIST),
            Opcode::CALL => call,
            Opcode::CALL_INDIRECT => call.with(Self::FIRST),
            Opcode::RESULT => Self::EFFECT,
            Opcode::BY_VALUE => Self::FIRST.with(Self::EFFECT),
            Opcode::FAIL_IF => test,
            Opcode::CALL_IF => test.with(Self::WRITES),
            Opcode::BRANCH => Self::FIRST.with(Self::TESTS),
            Opcode::RETURN => Self::LIST,
            _ if opcode.is_binary() => both.with(Self::PURE),
            _ if opcode.is_unary() => Self::FIRST.with(Self::PURE),
            _ => panic!("the optimiser must be told what a new opcode does"),
        }
    }
}

/// In a draft only: another name for a value.
pub(crate) const ALIAS: Opcode = Opcode(254);
/// In a draft only: a node that was removed.
pub(crate) const NOTHING: Opcode = Opcode(255);

static TABLE: [Shape; 256] = {
    let mut table = [Shape::NONE; 256];
    let mut index = 0;
    while index < Opcode::ALL.len() {
        let opcode = Opcode::ALL[index];
        table[opcode.0 as usize] = Shape::describe(opcode);
        index += 1;
    }
    table[ALIAS.0 as usize] = Shape::FIRST;
    table
};

/// Visits each value that an instruction reads, but for the arguments of edges.
///
/// `spare` is visited in place of an absent first or second operand. That saves two unpredictable
/// branches for each instruction, in a visitor that only writes to a table.
#[inline(always)]
pub(crate) fn visit_operands_or(
    inst: &Inst,
    pool: &[Value],
    spare: Value,
    mut visit: impl FnMut(Value),
) {
    let shape = Shape::of(inst.opcode);
    visit(if shape.has(Shape::FIRST) { Value(inst.a) } else { spare });
    visit(if shape.has(Shape::SECOND) { Value(inst.b) } else { spare });
    if shape.has(Shape::THIRD) {
        visit(Value(inst.c));
    } else if shape.has(Shape::LIST) {
        pool[inst.b as usize..][..inst.c as usize].iter().copied().for_each(visit);
    }
}

#[inline(always)]
pub(crate) fn is_content_store(inst: &Inst) -> bool {
    (inst.opcode, Region(inst.mode)) == (Opcode::STORE, Region::CONTENT)
}

/// Whether it is a division of integers, which is the only pure instruction that can trap.
#[inline]
pub(crate) fn is_division(opcode: Opcode) -> bool {
    use BinaryOp::*;
    opcode.is_binary()
        && match opcode.binary() {
            Sdiv | Udiv | Srem | Urem => true,
            Add | Sub | Mul | And | Or | Xor | Shl | Ushr | Sshr | Rotl => false,
            Fadd | Fsub | Fmul | Fdiv | Smin | Smax | Umin | Umax | Fmin | Fmax => false,
        }
}

/// A pattern for each `Op` that touches no memory, calls nothing, and has no hint to copy. It keeps
/// a `match` on the others short, with no catch-all.
macro_rules! plain_op {
    () => {
        Op::Parameter { .. }
            | Op::Constant(_)
            | Op::SymbolAddress(_)
            | Op::SlotAddress(_)
            | Op::Element { .. }
            | Op::Binary(..)
            | Op::Unary(..)
            | Op::Compare(..)
            | Op::Select { .. }
            | Op::Vector(_)
            | Op::Extract { .. }
            | Op::Insert { .. }
            | Op::Shuffle { .. }
            | Op::Reduce(..)
            | Op::Result(_)
            | Op::Jump(_)
            | Op::Branch { .. }
            | Op::Switch { .. }
            | Op::Return(_)
            | Op::Unreachable
    };
}
pub(crate) use plain_op;
