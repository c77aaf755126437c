//! The System V x86-64 rules for passing aggregates (psABI, section 3.2.3).
//!
//! The host applies them while lowering, so a backend sees only scalars and
//! [`Op::ByValue`](crate::ir::Op::ByValue).

use smallvec::SmallVec;

use crate::ir::Type;

/// How many registers take integer and pointer arguments.
pub const INTEGER_REGISTERS: usize = 6;
/// How many registers take float arguments.
pub const FLOAT_REGISTERS: usize = 8;

/// How an aggregate is passed and returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Class {
    /// Copied onto the stack as an argument, and written through a hidden pointer as a result.
    Memory,
    /// One `i64` or `f64` for each eightbyte, if [`Registers::take`] finds room for them all.
    Registers(SmallVec<[Type; 2]>),
}

/// Classifies an aggregate of `size` bytes from the offset and type of each scalar in it.
/// Scalars may overlap, as a union's do. They are not read if the size alone decides.
pub fn classify(size: u32, scalars: impl IntoIterator<Item = (u32, Type)>) -> Class {
    if size > 16 {
        return Class::Memory;
    }
    let mut eightbytes = SmallVec::from_elem(Type::F64, size.div_ceil(8) as usize);
    for (offset, ty) in scalars.into_iter().filter(|&(_, ty)| ty != Type::VOID) {
        if !offset.is_multiple_of(ty.bytes()) {
            return Class::Memory;
        }
        if !ty.is_float() {
            eightbytes[offset as usize / 8] = Type::I64;
        }
    }
    Class::Registers(eightbytes)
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
        let float_count = types.iter().filter(|ty| ty.is_float()).count();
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
