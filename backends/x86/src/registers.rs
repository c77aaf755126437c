//! The machine's registers, sets of them, and the two calling conventions.

use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Not};

use flan_plugin_api::ir::{Convention, MAX_RESULTS, Type};
use flan_plugin_api::sysv;

/// 0 to 15 are the general registers, by their encodings; 16 to 31 are `xmm0` to `xmm15`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Register(pub u8);

pub const REGISTER_COUNT: usize = 32;

pub const RAX: Register = Register(0);
pub const RCX: Register = Register(1);
pub const RDX: Register = Register(2);
pub const RBX: Register = Register(3);
pub const RSP: Register = Register(4);
pub const RBP: Register = Register(5);
pub const RSI: Register = Register(6);
pub const RDI: Register = Register(7);
pub const R8: Register = Register(8);
pub const R9: Register = Register(9);
pub const R10: Register = Register(10);
/// Carries no argument, so it is free for the address of a callee, and in a prologue.
pub const R11: Register = Register(11);
const XMM0: Register = Register(16);
/// `xmm15` is never allocated. No general register is set aside: loops need them more.
pub const FLOAT_SCRATCH: Register = Register(31);

impl Register {
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize % REGISTER_COUNT
    }

    #[inline]
    pub const fn is_float(self) -> bool {
        self.0 >= XMM0.0
    }

    #[inline]
    pub const fn set(self) -> Registers {
        Registers(1 << self.index())
    }

    #[inline]
    pub const fn set_if(self, condition: bool) -> Registers {
        Registers((condition as u32) << self.index())
    }
}

/// Floats and vectors share `xmm0` to `xmm15`.
#[inline(always)]
pub const fn is_in_float_register(ty: Type) -> bool {
    ty.is_float() || ty.is_vector()
}

/// How much of a register or spill slot a value takes, and so how much a move of it copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Width {
    /// Any scalar.
    #[default]
    Word,
    Xmm,
    Ymm,
}

impl Width {
    #[inline(always)]
    pub const fn of(ty: Type) -> Self {
        if !ty.is_vector() {
            Self::Word
        } else if ty.bytes() == 16 {
            Self::Xmm
        } else {
            Self::Ymm
        }
    }

    #[inline(always)]
    pub const fn bytes(self) -> u32 {
        8 << self as u32
    }

    /// Without AVX, a vector in memory can only be an operand if it is aligned to 16.
    #[inline(always)]
    pub const fn alignment(self) -> u32 {
        match self {
            Self::Word => 8,
            Self::Xmm | Self::Ymm => 16,
        }
    }
}

/// A set of registers. Iterating goes from the lowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers(u32);

impl Registers {
    pub const NONE: Self = Self(0);
    pub const GENERAL: Self = Self(0xFFFF & !(RSP.set().0 | RBP.set().0));
    pub const FLOAT: Self = Self(0xFFFF_0000 & !FLOAT_SCRATCH.set().0);
    /// What a callee keeps, in both conventions: `rbx` and `r12` to `r15`.
    pub const PRESERVED: Self = Self(RBX.set().0 | 0xF000);
    /// What a callee may overwrite.
    pub const VOLATILE: Self = Self((Self::GENERAL.0 | Self::FLOAT.0) & !Self::PRESERVED.0);
    /// What widening multiplication and division overwrite.
    pub const RAX_AND_RDX: Self = Self(RAX.set().0 | RDX.set().0);

    /// Those that can hold a value of this type.
    #[inline]
    pub const fn of(ty: Type) -> Self {
        if is_in_float_register(ty) { Self::FLOAT } else { Self::GENERAL }
    }

    #[inline]
    pub const fn has(self, register: Register) -> bool {
        self.0 & register.set().0 != 0
    }

    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub const fn size(self) -> u32 {
        self.0.count_ones()
    }

    #[inline]
    pub fn lowest(self) -> Option<Register> {
        (self.0 != 0).then(|| Register(self.0.trailing_zeros() as u8))
    }

    #[inline]
    pub fn highest(self) -> Option<Register> {
        self.0.checked_ilog2().map(|index| Register(index as u8))
    }

    /// The members that are also `wanted`, or all of them if none is.
    #[inline]
    pub fn preferring(self, wanted: Self) -> Self {
        std::hint::select_unpredictable((self & wanted).is_empty(), self, self & wanted)
    }
}

impl Iterator for Registers {
    type Item = Register;

    #[inline]
    fn next(&mut self) -> Option<Register> {
        let register = self.lowest()?;
        self.0 &= self.0 - 1;
        Some(register)
    }
}

impl DoubleEndedIterator for Registers {
    fn next_back(&mut self) -> Option<Register> {
        self.highest().inspect(|register| *self &= !register.set())
    }
}

impl BitAnd for Registers {
    type Output = Self;

    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Registers {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for Registers {
    type Output = Self;

    #[inline]
    fn not(self) -> Self {
        Self(!self.0)
    }
}

impl BitAndAssign for Registers {
    #[inline]
    fn bitand_assign(&mut self, other: Self) {
        self.0 &= other.0;
    }
}

impl BitOrAssign for Registers {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// The private convention is System V with more registers for arguments and results. Raise this
/// when it changes: the marker carries it.
pub const CONVENTION_VERSION: u32 = 1;

const ARGUMENTS: [Register; 8] = [RDI, RSI, RDX, RCX, R8, R9, R10, RAX];
const PRIVATE_FLOAT_ARGUMENTS: u8 = 14;
const RESULTS: [Register; MAX_RESULTS] = [RAX, RDX, RCX, RSI, RDI, R8, R9, R10];

/// Hands out the registers of a signature in order, and then room on the stack.
pub struct Assignment {
    general: std::slice::Iter<'static, Register>,
    floats: std::ops::Range<u8>,
    /// Saturating is enough: a function that needs this much stack is refused.
    stack_bytes: u32,
}

impl Assignment {
    #[inline]
    pub fn arguments(convention: Convention) -> Self {
        let (general, floats) = if convention == Convention::C {
            (sysv::INTEGER_REGISTERS, sysv::FLOAT_REGISTERS as u8)
        } else {
            (ARGUMENTS.len(), PRIVATE_FLOAT_ARGUMENTS)
        };
        Self { general: ARGUMENTS[..general].iter(), floats: 0..floats, stack_bytes: 0 }
    }

    /// System V's two results of each class are the first two of the private convention's eight.
    #[inline]
    pub fn results() -> Self {
        Self { general: RESULTS.iter(), floats: 0..MAX_RESULTS as u8, stack_bytes: 0 }
    }

    /// The register for the next value, or `None` if it goes on the stack.
    #[inline]
    pub fn take(&mut self, ty: Type) -> Option<Register> {
        if is_in_float_register(ty) {
            self.floats.next().map(|index| Register(XMM0.0 + index))
        } else {
            self.general.next().copied()
        }
    }

    /// Where the next argument goes: in a register, or else at an offset among the stack arguments.
    /// `copied_bytes` is the size of one that is passed by value.
    #[inline]
    pub fn place(&mut self, ty: Type, copied_bytes: Option<u32>) -> Result<Register, u32> {
        if copied_bytes.is_none()
            && let Some(register) = self.take(ty)
        {
            return Ok(register);
        }
        let width = Width::of(ty);
        let offset =
            self.stack_bytes.checked_next_multiple_of(width.alignment()).unwrap_or(u32::MAX);
        self.stack_bytes = offset.saturating_add(copied_bytes.unwrap_or(width.bytes()));
        Err(offset)
    }

    /// The size of the stack arguments, padded to keep the stack aligned.
    pub fn stack_bytes(&self) -> u32 {
        self.stack_bytes.min(u32::MAX - 15).next_multiple_of(16)
    }

    pub fn floats_taken(&self) -> u8 {
        self.floats.start
    }
}
