//! Prints a value of any type as it would be written, by its descriptor.

use core::fmt::{self, Write};

use super::address::Address;
use super::any_error::AnyError;
use super::format;
use super::memory::{Slice, borrow};
use super::resumable;
use super::text::Text;
use super::vec::RawVec;
use crate::abi::{
    ANY_ERROR, FieldView, Form, List, ORIGIN_UNSIGNED, SIMD, ShapeView, Spec, Style, TUPLE,
    TypeView, tag,
};

/// Prints a value as `print` does: a string is quoted only inside another value.
///
/// # Safety
/// `value` points to a value of type `ty`.
pub unsafe fn value(text: &mut Text, value: *const u8, ty: TypeView, spec: Spec) -> fmt::Result {
    // SAFETY: as the caller promises, and the printer follows the descriptor.
    let place = unsafe { Address::new(value as usize) };
    if let ShapeView::String = ty.shape()
        && spec.style != Style::Debug
    {
        return text.write(&place.read::<Slice<u8>>());
    }
    Printer { text, spec, in_union: false }.value(place, ty)
}

/// Prints a value, quoting it if it is a string.
///
/// # Safety
/// `start` points to a value of type `ty`.
pub unsafe fn quoted(text: &mut Text, start: *const u8, ty: TypeView) -> fmt::Result {
    // SAFETY: as the caller promises.
    unsafe { value(text, start, ty, Spec { style: Style::Debug, ..Spec::default() }) }
}

/// The word that a struct is printed with. For any other type, its name.
pub fn type_label(ty: TypeView<'_>) -> &str {
    match ty.shape() {
        ShapeView::Struct { label: TUPLE, .. } => "tuple",
        ShapeView::Struct { label: SIMD, .. } => "simd",
        ShapeView::Struct { label, .. } => label,
        _ => ty.name(),
    }
}

pub fn string_literal(text: &mut Text, string: &[u8]) -> fmt::Result {
    text.write(b"\"")?;
    for chunk in string.utf8_chunks() {
        let (valid, mut written) = (chunk.valid(), 0);
        let is_escaped =
            |character: char| character.is_control() || matches!(character, '\\' | '"');
        for (index, character) in valid.char_indices().filter(|&(_, it)| is_escaped(it)) {
            text.write(&valid.as_bytes()[written..index])?;
            written = index + character.len_utf8();
            match character {
                '\n' => text.write(b"\\n"),
                '\t' => text.write(b"\\t"),
                '\r' => text.write(b"\\r"),
                '\0' => text.write(b"\\0"),
                '\\' => text.write(b"\\\\"),
                '"' => text.write(b"\\\""),
                _ => write!(text, "\\u{{{:x}}}", u32::from(character)),
            }?;
        }
        text.write(&valid.as_bytes()[written..])?;
        chunk.invalid().iter().try_for_each(|byte| write!(text, "\\x{byte:02x}"))?;
    }
    text.write(b"\"")
}

/// Whether `--check-memory` knows the storage of a string, slice, Vec or Map to be dead.
fn is_dead_view(view: Address) -> bool {
    view.view_len() > 0 && super::tracking::misuse::is_dead(view.read())
}

struct Printer<'a> {
    text: &'a mut Text,
    spec: Spec,
    /// Any member of a union may be the wrong one, so nothing inside is followed.
    in_union: bool,
}

impl Printer<'_> {
    fn value(&mut self, place: Address, ty: TypeView) -> fmt::Result {
        use ShapeView as Shape;
        let (size, spec) = (ty.size(), self.spec);
        match ty.shape() {
            Shape::String
            | Shape::Slice(_)
            | Shape::Vec(_)
            | Shape::Map { .. }
            | Shape::Form
            | Shape::Callback
            | Shape::Coroutine
                if self.in_union =>
            {
                self.text.write(b"...")
            }
            Shape::String | Shape::Slice(_) | Shape::Vec(_) | Shape::Map { .. }
                if is_dead_view(place) =>
            {
                self.text.write(b"#<freed>")
            }
            Shape::Unit => self.text.write(b"()"),
            Shape::Bool => write!(self.text, "{}", place.read::<u8>() != 0),
            Shape::Signed if !is_radix(spec.style) => {
                let value = place.signed(size);
                format::integer(self.text, value < 0, value.unsigned_abs(), spec).map(drop)
            }
            Shape::Signed | Shape::Unsigned => {
                format::integer(self.text, false, place.unsigned(size), spec).map(drop)
            }
            Shape::Float if size == 4 => {
                format::float(self.text, place.read::<f32>(), spec).map(drop)
            }
            Shape::Float => format::float(self.text, place.read::<f64>(), spec).map(drop),
            Shape::String => string_literal(self.text, &place.read::<Slice<u8>>()),
            Shape::Pointer(_) | Shape::Function | Shape::Closure => match place.read::<usize>() {
                0 => self.text.write(b"nil"),
                address => write!(self.text, "{address:#x}"),
            },
            Shape::Array { element, count } => self.elements(place, count as usize, element),
            Shape::Vec(_) | Shape::Map { .. } if place.read::<RawVec>().allocator.is_stale() => {
                self.text.write(b"#<its arena was reset>")
            }
            Shape::Slice(element) | Shape::Vec(element) => {
                self.elements(place.read(), place.view_len(), element)
            }
            Shape::Map { entry } => self.entries(place, entry),
            Shape::Callback => resumable::print_callback(self.text, place.read()),
            Shape::Coroutine => resumable::print_coroutine(self.text, place.read()),
            Shape::Arena => self.text.write(b"#<Arena>"),
            Shape::Form => self.form(&place.read()),
            Shape::Struct { label: TUPLE, fields } => {
                self.spaced(["(tuple ", ")"], fields, |this, field| this.field(place, field))
            }
            Shape::Struct { label: SIMD, fields } => {
                self.spaced(["(simd ", ")"], fields, |this, field| this.field(place, field))
            }
            Shape::Struct { label: ANY_ERROR, .. } => {
                self.text.write(place.read::<AnyError>().text())
            }
            Shape::Struct { label, fields } => self.fields(place, label, fields),
            Shape::Union { label, fields } => {
                Printer { text: self.text, spec, in_union: true }.fields(place, label, fields)
            }
            Shape::Enum { label, tag, mut variants } => {
                let bits = place.unsigned(tag.size.into());
                let Some(variant) = variants.find(|variant| variant.tag() == bits) else {
                    return write!(self.text, "#<{} {}>", ty.name(), tag.number(bits));
                };
                let (open, close) = if variant.fields().is_empty() { ("", "") } else { ("(", ")") };
                let dot = if label.is_some() { "." } else { "" };
                self.words(&[open, label.unwrap_or(""), dot, variant.name()])?;
                for field in variant.fields() {
                    self.text.write(b" ")?;
                    self.field(place, field)?;
                }
                self.text.write_str(close)
            }
        }
    }

    fn words(&mut self, words: &[&str]) -> fmt::Result {
        words.iter().try_for_each(|word| self.text.write_str(word))
    }

    fn spaced<T>(
        &mut self,
        [open, close]: [&str; 2],
        items: impl Iterator<Item = T>,
        mut print: impl FnMut(&mut Self, T) -> fmt::Result,
    ) -> fmt::Result {
        self.text.write_str(open)?;
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.text.write(b" ")?;
            }
            print(self, item)?;
        }
        self.text.write_str(close)
    }

    fn field(&mut self, whole: Address, field: FieldView) -> fmt::Result {
        let (place, ty) = (whole.at(field.offset()), field.ty());
        let Some(bits) = field.bits() else { return self.value(place, ty) };
        let is_signed = matches!(ty.shape(), ShapeView::Signed);
        let number = bits.read(place.bytes(bits.bytes()), is_signed).to_le_bytes();
        // SAFETY: a bit-field's type is an integer or `bool`, which the low bytes of the number are.
        self.value(unsafe { Address::new(number.as_ptr() as usize) }, ty)
    }

    fn fields(&mut self, place: Address, label: &str, fields: List<FieldView>) -> fmt::Result {
        self.words(&["(", label])?;
        self.spaced([" {", "})"], fields, |this, field| {
            this.words(&[":", field.name(), " "])?;
            this.field(place, field)
        })
    }

    fn elements(&mut self, first: Address, count: usize, element: TypeView) -> fmt::Result {
        let size = element.size();
        self.spaced(["[", "]"], 0..count, |this, index| this.value(first.at(index * size), element))
    }

    fn entries(&mut self, map: Address, entry: TypeView) -> fmt::Result {
        let ShapeView::Struct { fields, .. } = entry.shape() else { return Ok(()) };
        let places =
            (0..map.view_len()).map(|index| map.read::<Address>().at(index * entry.size()));
        let halves = places.flat_map(|place| fields.take(2).map(move |field| (place, field)));
        self.spaced(["{", "}"], halves, |this, (place, field)| this.field(place, field))
    }

    fn form(&mut self, form: &Form) -> fmt::Result {
        let [first, second] = form.payload;
        // SAFETY: used only for the tags whose payload is a string.
        let name = || unsafe { borrow(first as *const u8, second as usize) };
        let brackets = match form.tag {
            tag::SYMBOL => return self.text.write(name()),
            tag::KEYWORD => return self.text.write(b":").and_then(|()| self.text.write(name())),
            tag::INT if form.origin & ORIGIN_UNSIGNED != 0 => return write!(self.text, "{first}"),
            tag::INT => return write!(self.text, "{}", first as i64),
            tag::FLOAT => return write!(self.text, "{:?}", f64::from_bits(first)),
            tag::STRING => return string_literal(self.text, name()),
            tag::LIST => ["(", ")"],
            tag::VECTOR => ["[", "]"],
            tag::BRACES => ["{", "}"],
            other => return write!(self.text, "#<Form {other}>"),
        };
        // SAFETY: a collection's payload is its forms.
        let forms = unsafe { borrow(first as *const Form, second as usize) };
        self.spaced(brackets, forms.iter(), Self::form)
    }
}

fn is_radix(style: Style) -> bool {
    matches!(style, Style::LowerHex | Style::UpperHex | Style::Binary | Style::Octal)
}
