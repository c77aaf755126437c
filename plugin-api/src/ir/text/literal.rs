//! Constants as text.

use std::fmt;

use crate::ir::Type;

/// A constant of a type other than `void`, which prints and parses as the text form has it:
/// decimal, or else its raw bits after `0x`. That of a vector is what each lane holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Literal {
    /// Its type.
    pub ty: Type,
    /// Its bits, zero-extended.
    pub bits: u64,
}

impl Literal {
    /// Reads a constant. An integer may be written signed or unsigned, and must fit.
    pub fn parse(ty: Type, text: &str) -> Option<Self> {
        let bits = match (ty.lane(), text.strip_prefix("0x")) {
            (Type::VOID, _) => return None,
            (_, Some(digits)) => u64::from_str_radix(digits, 16).ok()?,
            (Type::F32, _) => text.parse::<f32>().ok()?.to_bits().into(),
            (Type::F64, _) => text.parse::<f64>().ok()?.to_bits(),
            _ if text.starts_with('-') => {
                let number: i64 = text.parse().ok()?;
                (ty.sign_extend(number as u64) == number).then_some(ty.truncate(number as u64))?
            }
            _ => text.parse().ok()?,
        };
        (ty.truncate(bits) == bits).then_some(Self { ty, bits })
    }

    /// Whether it is a float that is not a number.
    pub fn is_nan(self) -> bool {
        match self.ty.lane() {
            Type::F32 => f32::from_bits(self.bits as u32).is_nan(),
            Type::F64 => f64::from_bits(self.bits).is_nan(),
            _ => false,
        }
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ty, bits) = (self.ty.lane(), self.bits);
        match ty {
            Type::F32 if !self.is_nan() => write!(f, "{:?}", f32::from_bits(bits as u32)),
            Type::F64 if !self.is_nan() => write!(f, "{:?}", f64::from_bits(bits)),
            _ if ty.is_integer() => write!(f, "{}", ty.sign_extend(bits)),
            _ => write!(f, "{bits:#x}"),
        }
    }
}
