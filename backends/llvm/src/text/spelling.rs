//! How names, types and operands are spelt.

use std::fmt::{self, Display, Formatter, Write};

use flan_plugin_api::ir::{SlotId, Type, Value};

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

pub fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::I8 => "i8",
        Type::I16 => "i16",
        Type::I32 => "i32",
        Type::I64 => "i64",
        Type::PTR => "ptr",
        Type::F32 => "float",
        Type::F64 => "double",
        _ => "void",
    }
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
    /// A step on the way to a value, named by a letter.
    Step(char, Value),
}

impl Display for Operand<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Value(value) => write!(f, "%v{}", value.0),
            Self::Step(letter, value) => write!(f, "%{letter}{}", value.0),
            Self::Slot(slot) => write!(f, "%slot{}", slot.0),
            Self::Global(global) => global.fmt(f),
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

impl Display for Typed<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", type_name(self.0), self.1)
    }
}
