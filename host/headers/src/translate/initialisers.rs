//! Translates initialisers: an expression, a string for an array, or a list in braces.
//!
//! libclang shows a list as it is written. So its items are put in their places here, by C's rules
//! for designators and for braces that are left out.

use std::collections::BTreeMap;

use clang_sys::*;

use super::expressions::convert;
use super::{Code, Translator};
use crate::Why;
use crate::clang::{CType, Cursor, Number};
use crate::names::string_bytes;
use crate::records::{is_anonymous, name_of_field};
use crate::types::Type;

/// What has been given to an object so far. The rest of it is zero.
enum Given {
    Whole(Code),
    /// By the index of an element, or of a field among the [`named_fields`].
    Parts(BTreeMap<usize, Given>),
}

/// The way from a list's object to the part that its next item goes to: each aggregate on the way,
/// with the index of the part in it.
type Route<'u> = Vec<(CType<'u>, usize)>;

/// A record's fields with their names, but for the bit-fields that are only gaps.
fn named_fields(record: CType<'_>) -> Vec<(String, Cursor<'_>)> {
    let all = record.fields().into_iter().enumerate();
    let named = all.map(|(index, field)| (name_of_field(field, index), field));
    named.filter(|(name, _)| !name.is_empty()).collect()
}

fn is_aggregate(ty: CType<'_>) -> bool {
    matches!(ty.kind(), CXType_Record | CXType_ConstantArray | CXType_IncompleteArray)
}

fn is_union(ty: CType<'_>) -> bool {
    ty.kind() == CXType_Record && ty.declaration().kind() == CXCursor_UnionDecl
}

/// The type of a part, if the aggregate has one with that index.
fn part_type(aggregate: CType<'_>, index: usize) -> Option<CType<'_>> {
    match aggregate.kind() {
        CXType_Record => named_fields(aggregate).get(index).map(|(_, field)| field.c_type()),
        _ => ((index as u64) < aggregate.count()).then(|| aggregate.element()),
    }
}

pub fn is_zero(value: Cursor<'_>) -> bool {
    match value.kind() {
        CXCursor_InitListExpr => value.operands().into_iter().all(is_zero),
        _ => {
            value.stripped().kind() == CXCursor_IntegerLiteral
                && matches!(value.stripped().number(), Some(Number::Integer(0)))
        }
    }
}

fn is_string_for(value: Cursor<'_>, ty: CType<'_>) -> bool {
    value.stripped().kind() == CXCursor_StringLiteral
        && ty.kind() == CXType_ConstantArray
        && !is_aggregate(ty.element())
        && ty.element().kind() != CXType_Pointer
}

/// Whether an item is for the whole of a part, and not for the first thing inside it.
fn fills(item: Cursor<'_>, ty: CType<'_>) -> bool {
    let own = item.c_type();
    !is_aggregate(ty)
        || item.kind() == CXCursor_InitListExpr
        || is_string_for(item, ty)
        || own.kind() == CXType_Record && own.declaration() == ty.declaration()
}

/// The route to a field, through any anonymous members.
fn route_to_field<'u>(record: CType<'u>, wanted: Cursor<'u>) -> Option<Route<'u>> {
    named_fields(record).into_iter().enumerate().find_map(|(index, (_, field))| {
        let rest = match field {
            _ if field == wanted => Vec::new(),
            _ if is_anonymous(field) => route_to_field(field.c_type(), wanted)?,
            _ => return None,
        };
        Some([vec![(record, index)], rest].concat())
    })
}

/// Where `.a[2].b` leads in an object.
fn designated<'u>(mut ty: CType<'u>, designators: &[Cursor<'u>]) -> Option<Route<'u>> {
    let mut route = Route::new();
    for designator in designators {
        match designator.kind() {
            CXCursor_MemberRef => route.extend(route_to_field(ty, designator.referenced()?)?),
            _ => match designator.number()? {
                Number::Integer(index) => route.push((ty, index.try_into().ok()?)),
                Number::Float(_) => return None,
            },
        }
        let &(aggregate, index) = route.last()?;
        ty = part_type(aggregate, index)?;
    }
    Some(route)
}

/// Moves on to the part after the one that has been filled. The route is empty if there is none.
fn advance(route: &mut Route<'_>) {
    while let Some((aggregate, index)) = route.pop() {
        if !is_union(aggregate) && part_type(aggregate, index + 1).is_some() {
            return route.push((aggregate, index + 1));
        }
    }
}

impl Given {
    fn nothing() -> Self {
        Self::Parts(BTreeMap::new())
    }

    /// What is given to a part. Nothing if that is inside one that an expression has filled.
    fn part(&mut self, route: &[(CType<'_>, usize)]) -> Option<&mut Self> {
        route.iter().try_fold(self, |given, &(aggregate, index)| {
            let Self::Parts(parts) = given else { return None };
            if is_union(aggregate) {
                parts.retain(|&other, _| other == index);
            }
            Some(parts.entry(index).or_insert_with(Self::nothing))
        })
    }
}

impl<'u> Translator<'_, 'u> {
    pub(super) fn initialiser(&mut self, value: Cursor<'u>, ty: CType<'u>) -> Result<Code, Why> {
        let given = self.given(value, ty)?;
        self.assemble(given, ty)
    }

    fn given(&mut self, value: Cursor<'u>, ty: CType<'u>) -> Result<Given, Why> {
        if is_string_for(value, ty) {
            let bytes = string_bytes(&value.stripped().name())?.into_iter();
            let byte = |byte| Given::Whole(Code { text: format!("(u8 {byte})"), ty: Type::U8 });
            return Ok(Given::Parts(
                bytes.take(ty.count() as usize).map(byte).enumerate().collect(),
            ));
        }
        if value.kind() != CXCursor_InitListExpr {
            return self.value(value).map(Given::Whole);
        }
        match value.operands()[..] {
            _ if is_zero(value) => Ok(Given::nothing()),
            [only] if is_string_for(only, ty) => self.given(only, ty),
            _ if is_aggregate(ty) => self.list(value, ty),
            [only] if ty.kind() != CXType_Vector => self.given(only, ty),
            _ => Err(self.unsupported(value)),
        }
    }

    /// The designators and the value of an item such as `.a[2] = 1`.
    fn designation(&self, item: Cursor<'u>) -> Option<(Vec<Cursor<'u>>, Cursor<'u>)> {
        if item.kind() != CXCursor_UnexposedExpr || item.converted().is_some() {
            return None;
        }
        let mut designators = item.children();
        let value = designators.pop()?;
        // clang 15 gives no text for one that starts with an anonymous member.
        let is_one =
            designators.first()?.kind() == CXCursor_MemberRef || self.text(item).starts_with('[');
        is_one.then_some((designators, value))
    }

    fn list(&mut self, list: Cursor<'u>, ty: CType<'u>) -> Result<Given, Why> {
        let (mut given, mut route) = (Given::nothing(), vec![(ty, 0)]);
        for written in list.operands() {
            let mut item = written;
            if let Some((designators, value)) = self.designation(written) {
                let starts_range = |it: &Cursor<'_>| {
                    it.is_expression()
                        && self.source[it.extent().end..].trim_start().starts_with("...")
                };
                let found =
                    designated(ty, &designators).filter(|_| !designators.iter().any(starts_range));
                (route, item) = (found.ok_or_else(|| self.unsupported(list))?, value);
            }
            let part = loop {
                let part = route.last().and_then(|&(aggregate, index)| part_type(aggregate, index));
                match part.ok_or("it has too long an initialiser")? {
                    part if fills(item, part) => break part,
                    part => route.push((part, 0)),
                }
            };
            let value = self.given(item, part)?;
            *given.part(&route).ok_or_else(|| self.unsupported(written))? = value;
            advance(&mut route);
        }
        Ok(given)
    }

    fn assemble(&mut self, given: Given, c_type: CType<'u>) -> Result<Code, Why> {
        let ty = self.types.of(c_type)?;
        let text = match (given, &ty) {
            (Given::Whole(code), _) => return convert(code, &ty),
            (Given::Parts(parts), _) if parts.is_empty() => format!("(zero {ty})"),
            (Given::Parts(parts), Type::Array(count, element)) => {
                let mut values = Vec::new();
                for (index, part) in parts {
                    values.push((index, convert(self.assemble(part, c_type.element())?, element)?));
                }
                self.array(&ty, *count, values)
            }
            (Given::Parts(parts), _) => {
                let (fields, mut pairs) = (named_fields(c_type), Vec::new());
                for (index, part) in parts {
                    let (name, field) = &fields[index];
                    pairs.push(format!(":{name} {}", self.assemble(part, field.c_type())?));
                }
                format!("({ty} {{{}}})", pairs.join(" "))
            }
        };
        Ok(Code { text, ty })
    }

    /// `values` has some of the elements, in order, with their indices.
    fn array(&mut self, ty: &Type, count: u64, values: Vec<(usize, Code)>) -> String {
        if values.len() as u64 == count {
            let values: Vec<_> = values.into_iter().map(|(_, value)| value.text).collect();
            return format!("(the {ty} [{}])", values.join(" "));
        }
        let name = self.fresh("array");
        let stores =
            values.iter().map(|(index, value)| format!(" (set (at {name} {index}) {value})"));
        format!("(let [{name} (zero {ty})]{} {name})", stores.collect::<String>())
    }
}
