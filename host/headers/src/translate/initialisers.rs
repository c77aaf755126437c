//! Translates initialisers: an expression, a string for an array, or a list in braces.

use clang_sys::*;

use super::expressions::convert;
use super::{Code, Translator};
use crate::Why;
use crate::clang::{CType, Cursor, Number};
use crate::names::string_bytes;
use crate::records::name_of_field;
use crate::types::Type;

/// What a list gives to one field or element.
struct Part {
    index: usize,
    value: Code,
}

fn is_zero(value: Cursor<'_>) -> bool {
    match value.kind() {
        CXCursor_InitListExpr => value.operands().into_iter().all(is_zero),
        _ => {
            value.stripped().kind() == CXCursor_IntegerLiteral
                && matches!(value.stripped().number(), Some(Number::Integer(0)))
        }
    }
}

impl<'u> Translator<'_, 'u> {
    pub(super) fn initialiser(
        &mut self,
        value: Cursor<'u>,
        c_type: CType<'u>,
    ) -> Result<Code, Why> {
        let ty = self.types.of(c_type)?;
        let text = match (&ty, value.kind()) {
            (_, CXCursor_InitListExpr) if is_zero(value) => format!("(zero {ty})"),
            (Type::Array(count, element), _)
                if value.stripped().kind() == CXCursor_StringLiteral =>
            {
                let bytes =
                    string_bytes(&value.stripped().name())?.into_iter().take(*count as usize);
                let part = |(index, byte)| {
                    let value =
                        convert(Code { text: format!("(u8 {byte})"), ty: Type::U8 }, element)?;
                    Ok(Part { index, value })
                };
                self.array(&ty, bytes.enumerate().map(part).collect::<Result<_, Why>>()?)
            }
            (Type::Array(_, element), CXCursor_InitListExpr) => {
                let parts = self.parts(value, &[], |this, _, item| {
                    convert(this.initialiser(item, c_type.element())?, element)
                })?;
                self.array(&ty, parts)
            }
            (Type::Record(name), CXCursor_InitListExpr) => {
                // A list skips the bit-fields that are only gaps.
                let all = c_type.fields().into_iter().enumerate();
                let named = all.map(|(index, field)| (name_of_field(field, index), field));
                let (names, fields): (Vec<_>, Vec<_>) =
                    named.filter(|(name, _)| !name.is_empty()).unzip();
                let parts = self.parts(value, &fields, |this, index, item| {
                    this.initialiser(
                        item,
                        fields.get(index).ok_or("it has too long an initialiser")?.c_type(),
                    )
                })?;
                let pairs =
                    parts.iter().map(|part| format!(":{} {}", names[part.index], part.value));
                format!("({name} {{{}}})", pairs.collect::<Vec<_>>().join(" "))
            }
            (_, CXCursor_InitListExpr) => match value.operands()[..] {
                [only] if !matches!(ty, Type::Simd(..)) => return self.initialiser(only, c_type),
                _ => return Err(self.unsupported(value)),
            },
            _ => return self.value_as(value, &ty),
        };
        Ok(Code { text, ty })
    }

    /// The items of a list, each with the index of its element, or of its field among `fields`.
    fn parts(
        &mut self,
        list: Cursor<'u>,
        fields: &[Cursor<'u>],
        mut translate: impl FnMut(&mut Self, usize, Cursor<'u>) -> Result<Code, Why>,
    ) -> Result<Vec<Part>, Why> {
        let (mut parts, mut index) = (Vec::<Part>::new(), 0);
        for mut item in list.operands() {
            let text = self.text(item);
            if item.kind() == CXCursor_UnexposedExpr
                && text.starts_with(['.', '['])
                && item.converted().is_none()
            {
                let [designator, value] = item.children()[..] else {
                    return Err(self.unsupported(item));
                };
                let named = match designator.kind() {
                    CXCursor_MemberRef => {
                        fields.iter().position(|field| designator.referenced() == Some(*field))
                    }
                    _ => match designator.number() {
                        Some(Number::Integer(index)) => usize::try_from(index).ok(),
                        _ => None,
                    },
                };
                (index, item) = (named.ok_or_else(|| self.unsupported(item))?, value);
                parts.retain(|earlier| earlier.index != index);
            }
            parts.push(Part { index, value: translate(self, index, item)? });
            index += 1;
        }
        Ok(parts)
    }

    fn array(&mut self, ty: &Type, parts: Vec<Part>) -> String {
        let Type::Array(count, _) = ty else { unreachable!("{ty} is an array") };
        if parts.len() as u64 == *count
            && parts.iter().enumerate().all(|(place, part)| place == part.index)
        {
            let values: Vec<_> = parts.into_iter().map(|part| part.value.text).collect();
            return format!("(the {ty} [{}])", values.join(" "));
        }
        let name = self.fresh("array");
        let stores =
            parts.iter().map(|Part { index, value }| format!(" (set (at {name} {index}) {value})"));
        format!("(let [{name} (zero {ty})]{} {name})", stores.collect::<String>())
    }
}
