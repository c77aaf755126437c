//! The opcodes and condition codes for general registers, as Intel's manual gives them.

use flan_plugin_api::ir::{Condition, Relation, Scalar, Type};

/// The REX prefix, and the same with the bit for 64-bit operands, or for a base of `r8` to `r15`.
pub const REX: u8 = 0x40;
pub const REX_W: u8 = REX | 8;
pub const REX_B: u8 = REX | 1;

/// An instruction with a ModRM byte, apart from its operands.
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    /// The opcode's bytes, the first lowest.
    pub opcode: u32,
    pub length: u8,
    /// A prefix that comes before REX, or 0.
    pub prefix: u8,
    /// `REX.W`, or 0.
    pub rex: u8,
    /// Its operands are bytes: without a REX prefix, registers 4 to 7 would mean `ah` to `bh`.
    pub bytes: bool,
}

impl Encoding {
    const fn one(opcode: u8) -> Self {
        Self { opcode: opcode as u32, length: 1, prefix: 0, rex: 0, bytes: false }
    }

    const fn two(prefix: u8, opcode: u8) -> Self {
        Self { opcode: 0x0F | (opcode as u32) << 8, length: 2, prefix, rex: 0, bytes: false }
    }

    #[inline]
    pub const fn wide(self) -> Self {
        Self { rex: REX_W, ..self }
    }

    const fn on_bytes(self) -> Self {
        Self { bytes: true, ..self }
    }

    /// In 64 bits for a type that large, and otherwise in 32. Bits above a value's type hold
    /// anything, so this is right wherever they cannot reach the lower ones.
    #[inline]
    pub const fn at_least(self, ty: Type) -> Self {
        Self { rex: if is_wide(ty) { REX_W } else { 0 }, ..self }
    }

    /// At exactly the width of an integer type, for an opcode whose low bit means "not a byte".
    #[inline]
    pub const fn exactly(self, ty: Type) -> Self {
        let bytes = matches!(ty, Type::I8);
        let prefix = if matches!(ty, Type::I16) { 0x66 } else { 0 };
        let low_bit = (bytes as u32) << (8 * (self.length - 1));
        Self { opcode: self.opcode & !low_bit, prefix, bytes, ..self.at_least(ty) }
    }
}

/// Whether an integer or pointer type has 64 bits.
#[inline]
pub const fn is_wide(ty: Type) -> bool {
    matches!(ty, Type::I64 | Type::PTR)
}

pub const LOAD: Encoding = Encoding::one(0x8B);
pub const STORE: Encoding = Encoding::one(0x89);
pub const STORE_IMMEDIATE: Encoding = Encoding::one(0xC7);
pub const LEA: Encoding = Encoding::one(0x8D);
pub const XCHG: Encoding = Encoding::one(0x87).wide();
pub const XADD: Encoding = Encoding::two(0, 0xC1);
pub const CMPXCHG: Encoding = Encoding::two(0, 0xB1);
pub const TEST: Encoding = Encoding::one(0x85);
pub const IMUL: Encoding = Encoding::two(0, 0xAF);
pub const IMUL_IMMEDIATE: Encoding = Encoding::one(0x69);
pub const IMUL_BYTE: Encoding = Encoding::one(0x6B);
pub const POPCNT: Encoding = Encoding::two(0xF3, 0xB8);
pub const ALU_IMMEDIATE: Encoding = Encoding::one(0x81);
pub const ALU_BYTE: Encoding = Encoding::one(0x83);
pub const SHIFT_IMMEDIATE: Encoding = Encoding::one(0xC1);
pub const SHIFT_BY_CL: Encoding = Encoding::one(0xD3);

/// An opcode that is completed by a number in ModRM's register field.
#[derive(Clone, Copy, Debug)]
pub struct Extended(pub Encoding, pub u8);

pub const TEST_IMMEDIATE: Extended = Extended(Encoding::one(0xF7), 0);
pub const NOT: Extended = Extended(Encoding::one(0xF7), 2);
pub const NEG: Extended = Extended(Encoding::one(0xF7), 3);
pub const MUL_WIDENING: Extended = Extended(Encoding::one(0xF7), 4);
pub const IMUL_WIDENING: Extended = Extended(Encoding::one(0xF7), 5);
pub const DIV: Extended = Extended(Encoding::one(0xF7), 6);
pub const IDIV: Extended = Extended(Encoding::one(0xF7), 7);
pub const CALL_INDIRECT: Extended = Extended(Encoding::one(0xFF), 2);
pub const JUMP_INDIRECT: Extended = Extended(Encoding::one(0xFF), 4);
pub const PUSH_MEMORY: Extended = Extended(Encoding::one(0xFF), 6);
pub const POP_MEMORY: Extended = Extended(Encoding::one(0x8F), 0);
pub const BTC_IMMEDIATE: Extended = Extended(Encoding::two(0, 0xBA), 7);

// These three have their register in the opcode's low bits.
pub const MOVE_IMMEDIATE: u8 = 0xB8;
pub const PUSH: u8 = 0x50;
pub const POP: u8 = 0x58;

pub const CALL: u8 = 0xE8;
pub const JUMP: u8 = 0xE9;
pub const JUMP_SHORT: u8 = 0xEB;
pub const LOCK: &[u8] = &[0xF0];
pub const RET: &[u8] = &[0xC3];
pub const LEAVE: &[u8] = &[0xC9];
pub const UD2: &[u8] = &[0x0F, 0x0B];
pub const CDQ: &[u8] = &[0x99];
pub const CQO: &[u8] = &[REX_W, 0x99];
pub const VZEROUPPER: &[u8] = &[0xC5, 0xF8, 0x77];
pub const REP_MOVSB: &[u8] = &[0xF3, 0xA4];
pub const REP_STOSB: &[u8] = &[0xF3, 0xAA];

/// The recommended no-operation of each length.
pub const NOPS: [&[u8]; 10] = [
    &[],
    &[0x90],
    &[0x66, 0x90],
    &[0x0F, 0x1F, 0x00],
    &[0x0F, 0x1F, 0x40, 0x00],
    &[0x0F, 0x1F, 0x44, 0x00, 0x00],
    &[0x66, 0x0F, 0x1F, 0x44, 0x00, 0x00],
    &[0x0F, 0x1F, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0F, 0x1F, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
    &[0x66, 0x0F, 0x1F, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

/// Reads a value of an integer type into all 64 bits of a register.
#[inline]
pub const fn extend(from: Type, signed: bool) -> Encoding {
    match (from.scalar(), signed) {
        (Scalar::I8, false) => Encoding::two(0, 0xB6).on_bytes(),
        (Scalar::I16, false) => Encoding::two(0, 0xB7),
        (Scalar::I32, false) => LOAD,
        (Scalar::I8, true) => Encoding::two(0, 0xBE).wide(),
        (Scalar::I16, true) => Encoding::two(0, 0xBF).wide(),
        (Scalar::I32, true) => Encoding::one(0x63).wide(),
        (Scalar::I64 | Scalar::Ptr, _) => LOAD.wide(),
        (Scalar::F32 | Scalar::F64, _) => panic!("a float is not extended"),
    }
}

/// Two-operand integer arithmetic, numbered as the opcodes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alu {
    Add = 0,
    Or = 1,
    And = 4,
    Sub = 5,
    Xor = 6,
    Cmp = 7,
}

impl Alu {
    /// `op register, place`.
    #[inline]
    pub const fn on_register(self) -> Encoding {
        Encoding::one(self as u8 * 8 + 3)
    }

    /// `op place, register`.
    #[inline]
    pub const fn on_place(self) -> Encoding {
        Encoding::one(self as u8 * 8 + 1)
    }
}

/// Shifts, numbered as ModRM's register field has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    Rol = 0,
    Shl = 4,
    Shr = 5,
    Sar = 7,
}

/// A condition code: a test of the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flags(u8);

impl Flags {
    pub const OVERFLOW: Self = Self(0);
    pub const BELOW: Self = Self(2);
    pub const ABOVE_OR_EQUAL: Self = Self(3);
    pub const EQUAL: Self = Self(4);
    pub const NOT_EQUAL: Self = Self(5);
    pub const BELOW_OR_EQUAL: Self = Self(6);
    pub const ABOVE: Self = Self(7);
    pub const SIGN: Self = Self(8);
    pub const PARITY: Self = Self(10);
    const LESS: Self = Self(12);
    const LESS_OR_EQUAL: Self = Self(14);

    /// What `condition` leaves after a `cmp` of integers.
    #[inline]
    pub const fn of(condition: Condition) -> Self {
        match condition.relation() {
            Relation::Eq => Self::EQUAL,
            Relation::Ne => Self::NOT_EQUAL,
            Relation::Lt => Self::LESS,
            Relation::Le => Self::LESS_OR_EQUAL,
            Relation::Gt => Self::LESS_OR_EQUAL.negated(),
            Relation::Ge => Self::LESS.negated(),
            Relation::Ult => Self::BELOW,
            Relation::Ule => Self::BELOW_OR_EQUAL,
            Relation::Ugt => Self::ABOVE,
            Relation::Uge => Self::ABOVE_OR_EQUAL,
        }
    }

    #[inline]
    pub const fn negated(self) -> Self {
        Self(self.0 ^ 1)
    }

    #[inline]
    pub const fn set(self) -> Extended {
        Extended(Encoding::two(0, 0x90 + self.0).on_bytes(), 0)
    }

    #[inline]
    pub const fn cmov(self) -> Encoding {
        Encoding::two(0, 0x40 + self.0)
    }

    #[inline]
    pub const fn jump_short(self) -> u8 {
        0x70 + self.0
    }

    #[inline]
    pub const fn jump(self) -> [u8; 2] {
        [0x0F, 0x80 + self.0]
    }
}
