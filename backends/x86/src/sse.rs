//! The instructions on `xmm` and `ymm` registers, as Intel's manual gives them. Each has a legacy
//! encoding and a VEX one, which the assembler chooses between, unless it is listed under AVX2.

use flan_plugin_api::ir::{Condition, Relation, Scalar, Type};

use crate::encoding::{Encoding, Shift};

/// The byte before the opcode, numbered as VEX has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Prefix {
    None,
    X66,
    XF3,
    XF2,
}

/// The bytes that lead the opcode, numbered as VEX has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Map {
    X0F = 1,
    X0F38,
    X0F3A,
}

/// How many operands an instruction reads. The first of two is also its destination in the legacy
/// encoding, and has a field of its own in VEX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reads {
    One,
    Two,
    TwoInEitherOrder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sse {
    pub prefix: Prefix,
    pub map: Map,
    pub opcode: u8,
    /// `REX.W` or `VEX.W`.
    pub is_wide: bool,
    pub reads: Reads,
}

use Map::{X0F, X0F3A, X0F38};
use Reads::{One, Two, TwoInEitherOrder as Either};

const fn float(opcode: u8, reads: Reads) -> Sse {
    Sse { prefix: Prefix::None, map: X0F, opcode, is_wide: false, reads }
}

const fn packed(map: Map, opcode: u8, reads: Reads) -> Sse {
    Sse { prefix: Prefix::X66, map, ..float(opcode, reads) }
}

/// Whether a float type, or a vector's lane, is `f32`.
#[inline]
const fn is_single(ty: Type) -> bool {
    match ty.lane().scalar() {
        Scalar::F32 => true,
        Scalar::F64 => false,
        Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 | Scalar::Ptr => panic!("not a float"),
    }
}

/// The bits of a number as a float of this type, or as a vector's lane.
pub fn float_bits(ty: Type, number: f64) -> u64 {
    if is_single(ty) { (number as f32).to_bits().into() } else { number.to_bits() }
}

impl Sse {
    #[inline]
    pub const fn wide(self) -> Self {
        Self { is_wide: true, ..self }
    }

    /// The form for one float of this type.
    #[inline]
    pub const fn scalar(self, ty: Type) -> Self {
        Self { prefix: if is_single(ty) { Prefix::XF3 } else { Prefix::XF2 }, ..self }
    }

    /// The form for a vector of floats of this type.
    #[inline]
    pub const fn floats(self, ty: Type) -> Self {
        Self { prefix: if is_single(ty) { Prefix::None } else { Prefix::X66 }, ..self }
    }

    #[inline(always)]
    pub const fn legacy(self) -> Encoding {
        let (lead, length) = match self.map {
            X0F => (0x0F, 2),
            X0F38 => (0x380F, 3),
            X0F3A => (0x3A0F, 3),
        };
        let opcode = lead | (self.opcode as u32) << (8 * (length - 1));
        let prefix = [0, 0x66, 0xF3, 0xF2][self.prefix as usize];
        let encoding = Encoding { opcode, length, prefix, rex: 0, bytes: false };
        if self.is_wide { encoding.wide() } else { encoding }
    }
}

/// One instruction for each size of lane, from one byte up.
#[derive(Clone, Copy)]
pub struct ByLane(&'static [Sse]);

impl ByLane {
    /// # Panics
    /// If there is none for lanes this large.
    pub fn of(self, ty: Type) -> Sse {
        self.of_bytes(ty.lane().bytes())
    }

    pub fn of_bytes(self, bytes: u32) -> Sse {
        self.0[bytes.ilog2() as usize]
    }
}

macro_rules! by_lane {
    ($($(#[$doc:meta])* $name:ident $reads:ident: $($map:ident $opcode:literal),+;)*) => {
        $($(#[$doc])* pub const $name: ByLane = ByLane(&[$(packed($map, $opcode, $reads)),+]);)*
    };
}

// Moves. `FLOAT_LOAD` and `FLOAT_STORE` are `movups` until they are made `scalar`.
pub const FLOAT_LOAD: Sse = float(0x10, One);
pub const FLOAT_STORE: Sse = float(0x11, One);
/// Only between registers: it faults on unaligned memory, even in VEX.
pub const MOVAPS: Sse = float(0x28, One);
pub const MOVDDUP: Sse = Sse { prefix: Prefix::XF2, ..float(0x12, One) };
pub const MOVD_TO_FLOAT: Sse = packed(X0F, 0x6E, One);
/// The float register is in the register field.
pub const MOVD_FROM_FLOAT: Sse = packed(X0F, 0x7E, One);

// One float. An instruction that writes only the low lane reads the others from its first operand.
pub const INT_TO_FLOAT: Sse = float(0x2A, Two);
pub const FLOAT_TO_INT: Sse = float(0x2C, One);
pub const SQRT: Sse = float(0x51, Two);
pub const FLOAT_RESIZE: Sse = float(0x5A, Two);

/// `ucomiss` or `ucomisd`.
#[inline]
pub const fn float_compare(ty: Type) -> Sse {
    float(0x2E, One).floats(ty)
}

/// `roundss` and its like, for a float or a vector.
pub const fn round(ty: Type) -> Sse {
    let (opcode, reads) = if ty.is_vector() { (0x08, One) } else { (0x0A, Two) };
    packed(X0F3A, opcode + !is_single(ty) as u8, reads)
}

/// The immediate of [`round`]. Each also asks for no precision exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Down = 0b1001,
    Up = 0b1010,
    TowardZero = 0b1011,
}

/// Two-operand float arithmetic. `Min` and `Max` give the second operand unless the first wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatAlu {
    Add = 0x58,
    Mul = 0x59,
    Sub = 0x5C,
    Min = 0x5D,
    Div = 0x5E,
    Max = 0x5F,
}

impl FloatAlu {
    #[inline]
    pub const fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Mul)
    }

    /// For a float or a vector.
    #[inline]
    pub const fn encoding(self, ty: Type) -> Sse {
        let op = float(self as u8, if self.commutes() { Either } else { Two });
        if ty.is_vector() { op.floats(ty) } else { op.scalar(ty) }
    }
}

pub const FLOAT_COMPARE_MASK: Sse = float(0xC2, Two);

/// The immediate of [`FLOAT_COMPARE_MASK`]. Only `NotEqual` holds of NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predicate {
    Equal = 0,
    Less = 1,
    LessOrEqual = 2,
    NotEqual = 4,
}

impl Predicate {
    /// The predicate for a condition on floats, and the order in which it takes their operands.
    pub fn of<T>(condition: Condition, left: T, right: T) -> (Self, [T; 2]) {
        match condition.relation() {
            Relation::Eq => (Self::Equal, [left, right]),
            Relation::Ne => (Self::NotEqual, [left, right]),
            Relation::Lt => (Self::Less, [left, right]),
            Relation::Le => (Self::LessOrEqual, [left, right]),
            Relation::Gt => (Self::Less, [right, left]),
            Relation::Ge => (Self::LessOrEqual, [right, left]),
            Relation::Ult | Relation::Ule | Relation::Ugt | Relation::Uge => {
                unreachable!("floats have no `{condition}`")
            }
        }
    }
}

// Bits. Those for floats and those for integers do the same, but in different units.
pub const ANDPS: Sse = float(0x54, Either);
/// Complements its first operand.
pub const ANDNPS: Sse = float(0x55, Two);
pub const ORPS: Sse = float(0x56, Either);
pub const XORPS: Sse = float(0x57, Either);
pub const PAND: Sse = packed(X0F, 0xDB, Either);
pub const PANDN: Sse = packed(X0F, 0xDF, Two);
pub const POR: Sse = packed(X0F, 0xEB, Either);
pub const PXOR: Sse = packed(X0F, 0xEF, Either);

// Vectors of floats.
pub const SQRTPS: Sse = float(0x51, One);
pub const MOVMSKPS: Sse = float(0x50, One);
pub const CVTDQ2PS: Sse = float(0x5B, One);
pub const CVTTPS2DQ: Sse = Sse { prefix: Prefix::XF3, ..CVTDQ2PS };
pub const CVTTPD2DQ: Sse = packed(X0F, 0xE6, One);
pub const CVTDQ2PD: Sse = Sse { prefix: Prefix::XF3, ..CVTTPD2DQ };
pub const CVTPS2PD: Sse = float(0x5A, One);
pub const CVTPD2PS: Sse = packed(X0F, 0x5A, One);

// Vectors of integers.
by_lane! {
    PADD Either: X0F 0xFC, X0F 0xFD, X0F 0xFE, X0F 0xD4;
    PSUB Two: X0F 0xF8, X0F 0xF9, X0F 0xFA, X0F 0xFB;
    PMINS Either: X0F38 0x38, X0F 0xEA, X0F38 0x39;
    PMAXS Either: X0F38 0x3C, X0F 0xEE, X0F38 0x3D;
    PMINU Either: X0F 0xDA, X0F38 0x3A, X0F38 0x3B;
    PMAXU Either: X0F 0xDE, X0F38 0x3E, X0F38 0x3F;
    PABS One: X0F38 0x1C, X0F38 0x1D, X0F38 0x1E;
    PCMPEQ Either: X0F 0x74, X0F 0x75, X0F 0x76, X0F38 0x29;
    PCMPGT Two: X0F 0x64, X0F 0x65, X0F 0x66, X0F38 0x37;
    PUNPCKL Two: X0F 0x60, X0F 0x61, X0F 0x62, X0F 0x6C;
    PUNPCKH Two: X0F 0x68, X0F 0x69, X0F 0x6A, X0F 0x6D;
    /// By the size of the result's lanes. Both saturate signed lanes of twice that size.
    PACKSS Two: X0F 0x63, X0F 0x6B;
    PACKUS Two: X0F 0x67, X0F38 0x2B;
    /// Those for four bytes are also those for eight, when `wide`.
    PINSR Two: X0F3A 0x20, X0F 0xC4, X0F3A 0x22, X0F3A 0x22;
    PEXTR One: X0F3A 0x14, X0F3A 0x15, X0F3A 0x16, X0F3A 0x16;
}
pub const PMULLW: Sse = packed(X0F, 0xD5, Either);
pub const PMULHW: Sse = packed(X0F, 0xE5, Either);
pub const PMULHUW: Sse = packed(X0F, 0xE4, Either);
pub const PMULLD: Sse = packed(X0F38, 0x40, Either);
/// These two multiply the low four bytes of each eight.
pub const PMULDQ: Sse = packed(X0F38, 0x28, Either);
pub const PMULUDQ: Sse = packed(X0F, 0xF4, Either);
/// These two multiply, and add the products in pairs.
pub const PMADDWD: Sse = packed(X0F, 0xF5, Either);
pub const PMADDUBSW: Sse = packed(X0F38, 0x04, Two);
pub const PSADBW: Sse = packed(X0F, 0xF6, Either);
pub const PMOVMSKB: Sse = packed(X0F, 0xD7, One);

/// `pmovsx` or `pmovzx`, between lanes of these sizes.
pub fn extend_lanes(signed: bool, from_bytes: u32, to_bytes: u32) -> Sse {
    const SIZES: [(u32, u32); 6] = [(1, 2), (1, 4), (1, 8), (2, 4), (2, 8), (4, 8)];
    let index = SIZES.iter().position(|&it| it == (from_bytes, to_bytes)).expect("it widens");
    packed(X0F38, if signed { 0x20 } else { 0x30 } + index as u8, One)
}

/// Shifts of lanes of two bytes or more, but for `Arithmetic` on eight. Each is numbered by its opcode
/// extension, and its other opcodes are evenly spaced by that number and the lane's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LaneShift {
    Right = 2,
    Arithmetic = 4,
    Left = 6,
}

impl LaneShift {
    /// By an immediate. The shift's own number goes in ModRM's register field.
    pub fn by_immediate(ty: Type) -> Sse {
        packed(X0F, 0x70 + ty.lane().bytes().ilog2() as u8, Two)
    }

    /// By the low eight bytes of its second operand.
    pub fn by_register(self, ty: Type) -> Sse {
        packed(X0F, 0xC0 + 8 * self as u8 + ty.lane().bytes().ilog2() as u8, Two)
    }

    /// By each lane's own count, for lanes of four or eight bytes, in AVX2.
    pub fn by_lanes(self, ty: Type) -> Sse {
        Sse { is_wide: ty.lane().bytes() == 8, ..packed(X0F38, 0x44 + self as u8 / 2, Two) }
    }
}

/// `psrldq`, which shifts by whole bytes, and its number in ModRM's register field.
pub const PSRLDQ: (Sse, u8) = (packed(X0F, 0x73, Two), 3);

// Shuffles. On 32 bytes, each half is shuffled by itself.
pub const PSHUFB: Sse = packed(X0F38, 0x00, Two);
pub const PSHUFD: Sse = packed(X0F, 0x70, One);
pub const SHUFPS: Sse = float(0xC6, Two);
pub const PALIGNR: Sse = packed(X0F3A, 0x0F, Two);
/// These two take the lanes of their second operand whose bits are set in the immediate.
pub const BLENDPS: Sse = packed(X0F3A, 0x0C, Two);
pub const PBLENDW: Sse = packed(X0F3A, 0x0E, Two);
pub const INSERTPS: Sse = packed(X0F3A, 0x21, Two);

/// The immediate of [`INSERTPS`], which copies lane `from` of its second operand to lane `to`.
pub const fn insertion(from: u8, to: u8) -> u8 {
    from << 6 | to << 4
}

// AVX2.
by_lane! {
    VPBROADCAST One: X0F38 0x78, X0F38 0x79, X0F38 0x58, X0F38 0x59;
}
pub const VINSERTI128: Sse = packed(X0F3A, 0x38, Two);
pub const VEXTRACTI128: Sse = packed(X0F3A, 0x39, One);
pub const VPERM2I128: Sse = packed(X0F3A, 0x46, Two);
pub const VPERMQ: Sse = packed(X0F3A, 0x00, One).wide();
/// Its first operand has the indices.
pub const VPERMD: Sse = packed(X0F38, 0x36, Two);
/// These two take the second operand where a mask is set, whose register is in the immediate.
pub const VBLENDVPS: Sse = packed(X0F3A, 0x4A, Two);
pub const VPBLENDVB: Sse = packed(X0F3A, 0x4C, Two);

/// `shlx`, `shrx` or `sarx`, which BMI2 encodes in VEX although they are on general registers.
pub const fn shift_without_flags(shift: Shift, ty: Type) -> Option<Sse> {
    let prefix = match shift {
        Shift::Shl => Prefix::X66,
        Shift::Shr => Prefix::XF2,
        Shift::Sar => Prefix::XF3,
        Shift::Rol => return None,
    };
    let op = Sse { prefix, is_wide: ty.bytes() == 8, ..packed(X0F38, 0xF7, Two) };
    if ty.bytes() >= 4 { Some(op) } else { None }
}
