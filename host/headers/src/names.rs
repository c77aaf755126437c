//! C's names and literals, as Flan spells them.

use std::fmt::Write;

use crate::Why;
use crate::clang::Number;

/// The words that the written module relies on, which a definition of the same name would hide.
const RESERVED: &[&str] = &[
    "_", "true", "false", "nil", "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64",
    "f32", "f64", "let", "set", "when", "unless", "match", "and", "or", "not", "addr", "deref",
    "at", "cast", "the", "zero", "popcount", "Array", "Fn", "Ptr", "Simd",
];

pub fn is_reserved(name: &str) -> bool {
    RESERVED.contains(&name)
}

/// The name of a definition or a parameter: C's own, unless that is reserved. No name in C has a
/// `*`, so two never become one.
pub fn definition_name(name: &str) -> String {
    // A `$` would start a type variable.
    let name = name.replace('$', "*S");
    if is_reserved(&name) { name + "*" } else { name }
}

/// A field hides no definition, so it keeps any name that Flan can read as one.
pub fn field_name(name: &str) -> String {
    if name.starts_with('$') {
        return definition_name(name);
    }
    if matches!(name, "_" | "true" | "false" | "nil") { format!("{name}*") } else { name.into() }
}

/// `wanted`, and then `wanted-2`, `wanted-3` and so on.
pub fn numbered(wanted: &str) -> impl Iterator<Item = String> {
    std::iter::once(wanted.into()).chain((2..).map(move |number| format!("{wanted}-{number}")))
}

pub fn number(number: Number) -> String {
    match number {
        Number::Integer(value) => value.to_string(),
        // The names `nan` and `infinity` may be C's here.
        Number::Float(value) if value.is_nan() => "(/ 0.0 0.0)".into(),
        Number::Float(value) if value.is_infinite() => format!("(/ {:?} 0.0)", value.signum()),
        Number::Float(value) => format!("{value:?}"),
    }
}

pub fn quoted(text: &str) -> String {
    let mut literal = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => literal.extend(['\\', character]),
            '\n' => literal.push_str("\\n"),
            _ if character.is_control() => _ = write!(literal, "\\u{{{:x}}}", u32::from(character)),
            _ => literal.push(character),
        }
    }
    literal + "\""
}

/// The bytes of a string literal as clang prints it, with simple escapes and three-digit octal ones.
pub fn string_bytes(printed: &str) -> Result<Vec<u8>, Why> {
    let inside =
        printed.trim_start_matches("u8").strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    let mut rest = inside.ok_or("it has a wide string")?.bytes();
    let mut bytes = Vec::new();
    while let Some(byte) = rest.next() {
        bytes.push(match (byte == b'\\').then(|| rest.next()).flatten() {
            None => byte,
            Some(b'a') => 0x07,
            Some(b'b') => 0x08,
            Some(b'f') => 0x0c,
            Some(b'v') => 0x0b,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(first @ b'0'..=b'3') => {
                rest.by_ref().take(2).fold(first - b'0', |value, digit| value * 8 + (digit - b'0'))
            }
            Some(other) => other,
        });
    }
    Ok(bytes)
}

/// The same as a Flan literal, which it can be only if it is UTF-8.
pub fn string_literal(printed: &str) -> Option<String> {
    Some(quoted(&String::from_utf8(string_bytes(printed).ok()?).ok()?))
}
