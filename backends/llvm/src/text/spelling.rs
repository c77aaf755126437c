//! How names, types and operands are spelt.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter, Write};

use flan_plugin_api::ir::{Scalar, SlotId, Type, Value};

/// Bytes between quotes.
pub struct Escaped<'a>(pub &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&byte| match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => f.write_char(byte.into()),
            _ => write!(f, "\\{byte:02X}"),
        })
    }
}

/// A symbol.
#[derive(Clone, Copy)]
pub struct Global<'a>(pub &'a str);

impl Display for Global<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // LLVM drops a first byte of 1, and then gives the rest no meaning of its own.
        let is_special = self.0.starts_with("llvm.") || self.0.starts_with('\u{1}');
        write!(f, "@\"{}{}\"", if is_special { "\\01" } else { "" }, Escaped(self.0.as_bytes()))
    }
}

pub fn type_name(ty: Type) -> Cow<'static, str> {
    match ty {
        Type::VOID => "void".into(),
        _ if ty.is_vector() => vector_name(ty.lanes(), lane_name(ty)).into(),
        _ => lane_name(ty).into(),
    }
}

pub fn lane_name(ty: Type) -> &'static str {
    match ty.lane().scalar() {
        Scalar::I8 => "i8",
        Scalar::I16 => "i16",
        Scalar::I32 => "i32",
        Scalar::I64 => "i64",
        Scalar::Ptr => "ptr",
        Scalar::F32 => "float",
        Scalar::F64 => "double",
    }
}

pub fn vector_name(lanes: u32, lane: &str) -> String {
    format!("<{lanes} x {lane}>")
}

/// The type of a comparison of two values of this type.
pub fn truth_name(ty: Type) -> Cow<'static, str> {
    if ty.is_vector() { vector_name(ty.lanes(), "i1").into() } else { "i1".into() }
}

/// A type as it ends an intrinsic's name.
pub fn suffix(ty: Type) -> String {
    if ty.is_vector() { format!("v{}{}", ty.lanes(), ty.lane()) } else { ty.to_string() }
}

/// A vector constant with these lanes.
pub fn lanes(lanes: impl IntoIterator<Item: Display>) -> String {
    format!("<{}>", lanes.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(", "))
}

/// The type of a function's results: none, one, or a struct.
pub fn result_type(types: &[Type]) -> String {
    match types {
        [] => "void".into(),
        [only] => type_name(*only).into(),
        _ => format!(
            "{{ {} }}",
            types.iter().map(|&ty| type_name(ty)).collect::<Vec<_>>().join(", ")
        ),
    }
}

/// A value where it is used. Constants and addresses have no instruction: they are written in
/// place.
#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Constant(Type, u64),
    Global(Global<'a>),
    Slot(SlotId),
    Value(Value),
    /// An intermediate result of an instruction. The letter tells that instruction's steps apart.
    Step(char, Value),
    /// A lane that a reduction has taken from its operand.
    Lane(Value, u32),
}

impl Display for Operand<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Value(value) => write!(f, "%v{}", value.0),
            Self::Step(letter, value) => write!(f, "%{letter}{}", value.0),
            Self::Lane(value, lane) => write!(f, "%v{}.lane{lane}", value.0),
            Self::Slot(slot) => write!(f, "%slot{}", slot.0),
            Self::Global(global) => global.fmt(f),
            Self::Constant(ty, 0) if ty.is_vector() => f.write_str("zeroinitializer"),
            Self::Constant(ty, bits) if ty.is_vector() => {
                lanes((0..ty.lanes()).map(|_| Typed::constant(ty.lane(), bits))).fmt(f)
            }
            Self::Constant(Type::PTR, 0) => f.write_str("null"),
            Self::Constant(Type::PTR, bits) => write!(f, "inttoptr (i64 {} to ptr)", bits as i64),
            Self::Constant(Type::F64, bits) => write!(f, "0x{bits:016X}"),
            // A `float` literal is written as a double, which would not keep every NaN's bits.
            Self::Constant(Type::F32, bits) => write!(f, "bitcast (i32 {} to float)", bits as i32),
            Self::Constant(ty, bits) => ty.sign_extend(bits).fmt(f),
        }
    }
}

/// An operand after its type.
#[derive(Clone, Copy)]
pub struct Typed<'a>(pub Type, pub Operand<'a>);

impl Typed<'_> {
    pub fn constant(ty: Type, bits: u64) -> Self {
        Self(ty, Operand::Constant(ty, ty.truncate(bits)))
    }
}

impl Display for Typed<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", type_name(self.0), self.1)
    }
}
