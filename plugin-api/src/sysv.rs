//! The System V x86-64 rules for passing aggregates (psABI, section 3.2.3).
//!
//! The host applies them while lowering, so a backend sees only scalars, vectors and
//! [`Op::ByValue`](crate::ir::Op::ByValue).

use smallvec::{SmallVec, smallvec};

use crate::ir::Type;

/// How many registers take integer and pointer arguments.
pub const INTEGER_REGISTERS: usize = 6;
/// How many registers take float and vector arguments.
pub const FLOAT_REGISTERS: usize = 8;

/// How an aggregate is passed and returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Class {
    /// Copied onto the stack as an argument, and written through a hidden pointer as a result.
    Memory,
    /// One vector, or else one `i64` or `f64` for each eightbyte, if [`Registers::take`] finds room for them all.
    Registers(SmallVec<[Type; 2]>),
}

/// Classifies an aggregate of `size` bytes from the offset and type of each scalar or vector in it.
/// They may overlap, as a union's do. They are not read if the size alone decides.
pub fn classify(size: u32, scalars: impl IntoIterator<Item = (u32, Type)>) -> Class {
    // Above 16 bytes, only one vector of 32 can be in a register.
    if size > 16 && size != 32 {
        return Class::Memory;
    }
    let mut eightbytes = SmallVec::from_elem(Type::F64, size.div_ceil(8) as usize);
    // It stays one vector only if one fills it, and all else is a float or vector at its start.
    let (mut whole, mut may_be_whole) = (None, true);
    for (offset, ty) in scalars.into_iter().filter(|&(_, ty)| ty != Type::VOID) {
        if !offset.is_multiple_of(ty.bytes()) {
            return Class::Memory;
        }
        let is_integer = !ty.is_float() && !ty.is_vector();
        if is_integer {
            eightbytes[offset as usize / 8] = Type::I64;
        }
        may_be_whole &= !is_integer && offset < 8;
        whole = whole.or(Some(ty).filter(|ty| ty.is_vector() && ty.bytes() == size));
    }
    match whole {
        Some(vector) if may_be_whole => Class::Registers(smallvec![vector]),
        _ if size > 16 => Class::Memory,
        _ => Class::Registers(eightbytes),
    }
}

/// Counts the bytes of stack that one call's arguments have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    bytes: u64,
}

impl Stack {
    /// Adds an argument, which takes whole eightbytes, and returns how much padding its alignment
    /// needs before it. In the IR that is one more `by_value`, whose bytes mean nothing.
    pub fn place(&mut self, size: u32, align: u32) -> u32 {
        let padding = self.bytes.next_multiple_of(align.max(8).into()) - self.bytes;
        self.bytes += padding + u64::from(size).next_multiple_of(8);
        padding as u32
    }
}

/// Counts the argument registers that one call has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    integers: usize,
    floats: usize,
}

impl Registers {
    /// Takes a register for each of `types`, or none at all if they do not all fit.
    pub fn take(&mut self, types: &[Type]) -> bool {
        let float_count = types.iter().filter(|ty| ty.is_float() || ty.is_vector()).count();
        let integers = self.integers + types.len() - float_count;
        let floats = self.floats + float_count;
        let fits = integers <= INTEGER_REGISTERS && floats <= FLOAT_REGISTERS;
        if fits {
            *self = Self { integers, floats };
        }
        fits
    }

    /// How many integer registers are taken.
    pub fn integers(self) -> usize {
        self.integers
    }

    /// How many float registers are taken: what a variadic call puts in `al`.
    pub fn floats(self) -> usize {
        self.floats
    }
}
