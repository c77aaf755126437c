//! Converts a number to another type, when that keeps its value exactly.

use std::fmt;

use crate::abi::{BitRange, Field, Shape};
use crate::native::address::Address;
use crate::storage::Type;

/// A numeric type, with its size in bytes.
#[derive(Clone, Copy)]
pub enum Numeric {
    Signed(u8),
    Unsigned(u8),
    Float(u8),
    /// A bit-field, and whether it is signed.
    Bits(BitRange, bool),
}

#[derive(Clone, Copy)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Numeric {
    pub fn of(ty: Type) -> Option<Self> {
        let size = ty.size as u8;
        match ty.shape() {
            Shape::Signed => Some(Self::Signed(size)),
            Shape::Unsigned => Some(Self::Unsigned(size)),
            Shape::Float => Some(Self::Float(size)),
            _ => None,
        }
    }

    /// How a field holds a number. Here a `bool` is one too, since a bit-field can be a `bool`.
    pub fn of_field(field: &Field) -> Option<Self> {
        match (field.bits, field.ty().shape()) {
            (Some(range), shape) => Some(Self::Bits(range, *shape == Shape::Signed)),
            (None, Shape::Bool) => Some(Self::Bits(BitRange { start: 0, width: 1 }, false)),
            (None, _) => Self::of(field.ty()),
        }
    }

    pub fn bits(self) -> Option<BitRange> {
        if let Self::Bits(range, _) = self { Some(range) } else { None }
    }

    #[inline]
    pub fn read(self, from: Address) -> Number {
        match self {
            Self::Signed(size) => Number::Integer(from.signed(size.into()).into()),
            Self::Unsigned(size) => Number::Integer(from.unsigned(size.into()).into()),
            Self::Bits(range, is_signed) => {
                Number::Integer(range.read(from.bytes(range.bytes()), is_signed))
            }
            Self::Float(4) => Number::Float(from.read::<f32>().into()),
            Self::Float(_) => Number::Float(from.read()),
        }
    }

    /// Writes the number, or gives `None` if this type cannot hold it.
    #[inline]
    pub fn write(self, number: Number, to: Address) -> Option<()> {
        let (size, range) = match self {
            Self::Signed(size) => (size, -1 << (8 * size - 1)..1 << (8 * size - 1)),
            Self::Unsigned(size) => (size, 0..1 << (8 * size)),
            Self::Bits(range, is_signed) => {
                let (integer, mut bytes) = (number.to_integer()?, to.bytes(range.bytes()).to_vec());
                range.write(&mut bytes, integer);
                return (range.read(&bytes, is_signed) == integer).then(|| to.write_bytes(&bytes));
            }
            Self::Float(4) => {
                let wide = number.to_float()?;
                return (f64::from(wide as f32) == wide || wide.is_nan())
                    .then(|| to.write(wide as f32));
            }
            Self::Float(_) => return number.to_float().map(|wide| to.write(wide)),
        };
        let integer = number.to_integer().filter(|integer| range.contains(integer))?;
        to.write_unsigned(integer as u64, size.into());
        Some(())
    }
}

impl Number {
    #[inline]
    fn to_float(self) -> Option<f64> {
        match self {
            Self::Float(float) => Some(float),
            // The usual case, without 128-bit conversions.
            Self::Integer(integer) if integer.abs() <= 1 << f64::MANTISSA_DIGITS => {
                Some(integer as i64 as f64)
            }
            Self::Integer(integer) => {
                Some(integer as f64).filter(|&float| float as i128 == integer)
            }
        }
    }

    #[inline]
    fn to_integer(self) -> Option<i128> {
        match self {
            Self::Integer(integer) => Some(integer),
            // A float too large for this saturates, and is then outside every range.
            Self::Float(float) => (float.fract() == 0.0).then_some(float as i128),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Float(float) => write!(f, "{float:?}"),
        }
    }
}

/// Copies a value to another type, if both are numbers and it survives.
///
/// # Safety
/// Each address is of a value of the type beside it.
pub unsafe fn convert_number((from, old): (usize, Type), (to, new): (usize, Type)) -> Option<()> {
    // SAFETY: as the caller promises.
    let (from, to) = unsafe { (Address::new(from), Address::new(to)) };
    Numeric::of(new)?.write(Numeric::of(old)?.read(from), to)
}
