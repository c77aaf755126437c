//! Types, comparison conditions and typed indices.

use super::Relation;

/// Declares a set of named codes. An integer, unlike an enum, can gain members in a later minor
/// version without changing its layout.
macro_rules! codes {
    ($(#[$doc:meta])* $set:ident { $($(#[$member_doc:meta])* $member:ident = $code:literal $name:literal,)* }) => {
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, abi_stable::StableAbi)]
        pub struct $set(pub u8);

        impl $set {
            $($(#[$member_doc])* pub const $member: Self = Self($code);)*

            /// Every member that this version of the API knows.
            pub const ALL: &[Self] = &[$(Self::$member),*];

            /// The name in the text form, or `None` for a code from a newer API.
            pub const fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($code => Some($name),)*
                    _ => None,
                }
            }

            /// The member with this name in the text form.
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$member),)*
                    _ => None,
                }
            }
        }

        impl std::fmt::Debug for $set {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "#{}", self.0),
                }
            }
        }

        impl std::fmt::Display for $set {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(self, f)
            }
        }
    };
}
pub(crate) use codes;

macro_rules! indices {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, abi_stable::StableAbi)]
        pub struct $name(pub u32);

        impl $name {
            /// The position in its array.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

indices! {
    /// An instruction, and the value that it defines.
    Value,
    /// A block of a function.
    BlockId,
    /// An edge of a function.
    EdgeId,
    /// A stack slot of a function.
    SlotId,
    /// A symbol of a module.
    SymbolId,
}

codes! {
    /// The type of a value. Integers have no sign: operations have. The vectors are since API 1.4.
    Type {
        /// No value.
        VOID = 0 "void",
        /// An 8-bit integer. A truth value is an `i8` that is 0 or 1.
        I8 = 1 "i8",
        /// A 16-bit integer.
        I16 = 2 "i16",
        /// A 32-bit integer.
        I32 = 3 "i32",
        /// A 64-bit integer.
        I64 = 4 "i64",
        /// An address.
        PTR = 5 "ptr",
        /// An IEEE 754 single.
        F32 = 6 "f32",
        /// An IEEE 754 double.
        F64 = 7 "f64",

        /// 16 8-bit integers.
        I8X16 = 0x11 "i8x16",
        /// 8 16-bit integers.
        I16X8 = 0x12 "i16x8",
        /// 4 32-bit integers.
        I32X4 = 0x13 "i32x4",
        /// 2 64-bit integers.
        I64X2 = 0x14 "i64x2",
        /// 4 singles.
        F32X4 = 0x16 "f32x4",
        /// 2 doubles.
        F64X2 = 0x17 "f64x2",
        /// 32 8-bit integers.
        I8X32 = 0x21 "i8x32",
        /// 16 16-bit integers.
        I16X16 = 0x22 "i16x16",
        /// 8 32-bit integers.
        I32X8 = 0x23 "i32x8",
        /// 4 64-bit integers.
        I64X4 = 0x24 "i64x4",
        /// 8 singles.
        F32X8 = 0x26 "f32x8",
        /// 4 doubles.
        F64X4 = 0x27 "f64x4",
    }
}

impl Type {
    /// A vector's code is its size in bytes plus its lane's code, which is in these bits.
    const LANE_BITS: u8 = 0xF;

    /// The vector of this many bytes with this lane, if there is one.
    #[inline]
    pub const fn vector(lane: Self, bytes: u32) -> Option<Self> {
        let exists = matches!(bytes, 16 | 32) && (lane.is_integer() || lane.is_float());
        if exists { Some(Self(bytes as u8 | lane.0)) } else { None }
    }

    /// Whether this is a vector. No vector is an integer or a float: ask that of its lane.
    #[inline]
    pub const fn is_vector(self) -> bool {
        self.0 > Self::LANE_BITS
    }

    /// The type of a vector's lanes. A scalar is its own lane.
    #[inline]
    pub const fn lane(self) -> Self {
        Self(self.0 & Self::LANE_BITS)
    }

    /// The number of lanes, which for a scalar is 1.
    #[inline]
    pub const fn lanes(self) -> u32 {
        if self.is_vector() { self.bytes() / self.lane().bytes() } else { 1 }
    }

    /// The integer type, or vector of integers, with lanes of the same number and size. It is what
    /// a comparison of two vectors gives.
    #[inline]
    pub const fn mask(self) -> Self {
        let lane = match self.lane() {
            Self::F32 => Self::I32,
            Self::F64 | Self::PTR => Self::I64,
            integer => integer,
        };
        Self(self.0 & !Self::LANE_BITS | lane.0)
    }

    /// The size in bytes.
    #[inline]
    pub const fn bytes(self) -> u32 {
        match self {
            Self::VOID => 0,
            Self::I8 => 1,
            Self::I16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::PTR | Self::F64 => 8,
            vector => (vector.0 & !Self::LANE_BITS) as u32,
        }
    }

    /// The size in bits.
    #[inline]
    pub const fn bits(self) -> u32 {
        self.bytes() * 8
    }

    /// Whether this is `i8`, `i16`, `i32` or `i64`.
    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is `f32` or `f64`.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Keeps the low bits that fit one lane of this type, which is not `void`.
    #[inline]
    pub const fn truncate(self, bits: u64) -> u64 {
        bits & (u64::MAX >> (64 - self.lane().bits()))
    }

    /// Reads the low bits that fit one lane of this type, which is not `void`, as a signed integer.
    #[inline]
    pub const fn sign_extend(self, bits: u64) -> i64 {
        let unused = 64 - self.lane().bits();
        (bits as i64) << unused >> unused
    }
}

codes! {
    /// What `compare` asks. On floats every condition but `ne` is false if either side is NaN.
    Condition {
        /// Equal.
        EQ = 0 "eq",
        /// Not equal.
        NE = 1 "ne",
        /// Less: signed integers or floats.
        LT = 2 "lt",
        /// Less or equal: signed integers or floats.
        LE = 3 "le",
        /// Greater: signed integers or floats.
        GT = 4 "gt",
        /// Greater or equal: signed integers or floats.
        GE = 5 "ge",
        /// Less: unsigned integers or pointers.
        ULT = 6 "ult",
        /// Less or equal: unsigned integers or pointers.
        ULE = 7 "ule",
        /// Greater: unsigned integers or pointers.
        UGT = 8 "ugt",
        /// Greater or equal: unsigned integers or pointers.
        UGE = 9 "uge",
    }
}

codes! {
    /// The part of memory that a load or store is in. An access of `header` never overlaps an
    /// access of `content`. This is a hint, which a backend may ignore.
    Region {
        /// Anywhere.
        ANY = 0 "any",
        /// Words that say where other data is and how long it is.
        HEADER = 1 "header",
        /// Data that holds no such words.
        CONTENT = 2 "content",
    }
}

impl Condition {
    /// The condition that gives the same answer with the operands exchanged.
    #[inline]
    pub const fn swapped(self) -> Self {
        match self.relation() {
            Relation::Eq | Relation::Ne => self,
            Relation::Lt => Self::GT,
            Relation::Le => Self::GE,
            Relation::Gt => Self::LT,
            Relation::Ge => Self::LE,
            Relation::Ult => Self::UGT,
            Relation::Ule => Self::UGE,
            Relation::Ugt => Self::ULT,
            Relation::Uge => Self::ULE,
        }
    }

    /// The opposite condition. Because of NaN, it is opposite on floats only for `eq` and `ne`.
    #[inline]
    pub const fn negated(self) -> Self {
        match self.relation() {
            Relation::Eq => Self::NE,
            Relation::Ne => Self::EQ,
            Relation::Lt => Self::GE,
            Relation::Le => Self::GT,
            Relation::Gt => Self::LE,
            Relation::Ge => Self::LT,
            Relation::Ult => Self::UGE,
            Relation::Ule => Self::UGT,
            Relation::Ugt => Self::ULE,
            Relation::Uge => Self::ULT,
        }
    }
}
