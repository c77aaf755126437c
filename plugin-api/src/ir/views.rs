//! Sets of codes as enums. A `match` on one needs no catch-all, so a code that a later version of
//! the API adds is a compile error wherever it has yet to be handled.

use super::{Condition, Opcode, Type};

macro_rules! views {
    ($($(#[$doc:meta])* $view:ident of $set:ident by $method:ident { $($variant:ident = $member:ident,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $view {
            $(#[doc = concat!("[`", stringify!($set), "::", stringify!($member), "`].")]
            $variant = $set::$member.0,)*
        }

        impl $set {
            #[doc = concat!("This as a [`", stringify!($view), "`]. It panics if it is none.")]
            #[inline(always)]
            #[track_caller]
            pub const fn $method(self) -> $view {
                match self {
                    $(Self::$member => $view::$variant,)*
                    _ => panic!(concat!("this code is not a ", stringify!($view))),
                }
            }
        }

        impl From<$view> for $set {
            #[inline(always)]
            fn from(view: $view) -> Self {
                Self(view as u8)
            }
        }
    )*};
}

views! {
    /// The opcode of an [`Op::Binary`](super::Op::Binary) or an [`Op::Reduce`](super::Op::Reduce).
    BinaryOp of Opcode by binary {
        Add = ADD, Sub = SUB, Mul = MUL, Sdiv = SDIV, Udiv = UDIV, Srem = SREM, Urem = UREM,
        And = AND, Or = OR, Xor = XOR, Shl = SHL, Ushr = USHR, Sshr = SSHR, Rotl = ROTL,
        Fadd = FADD, Fsub = FSUB, Fmul = FMUL, Fdiv = FDIV,
        Smin = SMIN, Smax = SMAX, Umin = UMIN, Umax = UMAX, Fmin = FMIN, Fmax = FMAX,
    }

    /// The opcode of an [`Op::Unary`](super::Op::Unary).
    UnaryOp of Opcode by unary {
        Neg = NEG, Not = NOT, Popcount = POPCOUNT,
        Fneg = FNEG, Fabs = FABS, Sqrt = SQRT, Floor = FLOOR, Ceil = CEIL,
        Sext = SEXT, Zext = ZEXT, Trunc = TRUNC,
        SintToFloat = SINT_TO_FLOAT, UintToFloat = UINT_TO_FLOAT,
        FloatToSint = FLOAT_TO_SINT, FloatToUint = FLOAT_TO_UINT,
        FloatResize = FLOAT_RESIZE, Bitcast = BITCAST,
        Abs = ABS, Splat = SPLAT, SignBits = SIGN_BITS,
    }

    /// What a comparison asks.
    Relation of Condition by relation {
        Eq = EQ, Ne = NE, Lt = LT, Le = LE, Gt = GT, Ge = GE,
        Ult = ULT, Ule = ULE, Ugt = UGT, Uge = UGE,
    }

    /// The type of a value that is not a vector, or of a vector's lane.
    Scalar of Type by scalar {
        I8 = I8, I16 = I16, I32 = I32, I64 = I64, Ptr = PTR, F32 = F32, F64 = F64,
    }
}
