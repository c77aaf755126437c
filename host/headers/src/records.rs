//! Writes a struct or a union so that Flan lays it out exactly as clang did.
//!
//! Its fields are written as they stand if the usual rules give the same offsets. Otherwise it is
//! `:packed`, with each gap written out, which covers every attribute and pragma at once.

use std::fmt::Write;

use clang_sys::*;
use rustc_hash::FxHashMap;

use crate::clang::{CType, Cursor};
use crate::macros::Macro;
use crate::names::{field_name, quoted};
use crate::types::{Type, Types, keyword, tag};

/// The greatest alignment that a Flan type can have.
pub const MAX_ALIGNMENT: u64 = 32;

struct Field {
    /// Nothing for a bit-field that is only a gap.
    name: Option<String>,
    written: String,
    /// These are in bits. The unit is the alignment of the field's Flan type.
    offset: u64,
    width: u64,
    unit: u64,
    is_bit_field: bool,
}

/// The name of a field, which for an anonymous struct or union comes from its place.
pub fn name_of_field(field: Cursor<'_>, index: usize) -> String {
    if is_anonymous(field) { format!("anonymous-{index}") } else { field_name(&field.name()) }
}

pub fn is_anonymous(field: Cursor<'_>) -> bool {
    field.c_type().kind() == CXType_Record && field.c_type().declaration().is_anonymous_member()
}

/// The macros that may be other names for fields, as `st_mtime` is for `st_mtim.tv_sec`. Each is
/// listed with its path, under the first name in that.
pub struct Aliases<'m>(FxHashMap<&'m str, Vec<(&'m str, Vec<&'m str>)>>);

impl<'m> Aliases<'m> {
    pub fn new(macros: impl Iterator<Item = &'m Macro>) -> Self {
        let mut aliases = FxHashMap::<_, Vec<_>>::default();
        for (name, path) in macros.filter_map(|it| Some((it.name.as_str(), it.field_path()?))) {
            aliases.entry(path[0]).or_default().push((name, path));
        }
        Self(aliases)
    }

    /// The `:alias` option of a record, if it needs one.
    fn option(&self, record: CType<'_>) -> String {
        fn field_type<'u>(record: CType<'u>, name: &str) -> Option<CType<'u>> {
            record.fields().into_iter().find(|field| field.name() == name).map(Cursor::c_type)
        }
        let candidates =
            record.fields().into_iter().filter_map(|it| self.0.get(it.name().as_str()));
        let real = candidates.flatten().filter(|(name, path)| {
            field_type(record, name).is_none()
                && path.iter().copied().try_fold(record, field_type).is_some()
        });
        let pairs = Vec::from_iter(real.map(|(name, path)| {
            let path = Vec::from_iter(path.iter().map(|step| field_name(step)));
            format!("{} {}", field_name(name), path.join("."))
        }));
        if pairs.is_empty() { String::new() } else { format!("\n  :alias [{}]", pairs.join(" ")) }
    }
}

/// What follows the name and documentation in the record's definition.
pub fn write<'u>(
    types: &mut Types<'u>,
    aliases: &Aliases<'_>,
    record: Cursor<'u>,
    name: &str,
) -> String {
    let ty = record.c_type();
    let known_as = match tag(record) {
        Some(tag) => format!("{} {tag}", keyword(record)),
        None => name.into(),
    };
    let mut text = format!(":c {}", quoted(&known_as));
    // Flan can still point to what it cannot make.
    let (Some(size), Some(align @ ..=MAX_ALIGNMENT)) = (ty.size(), ty.align()) else { return text };
    let is_union = record.kind() == CXCursor_UnionDecl;
    let fields = ty.fields().into_iter().enumerate();
    let mut fields: Vec<_> = fields.map(|(index, it)| field(types, it, index)).collect();

    let named = fields.iter().filter(|field| field.name.is_some());
    let mut own_align = named.map(|field| field.unit / 8).max().unwrap_or(1);
    let end = natural_end(&fields, is_union);
    if own_align > align || end.is_none_or(|end| end.div_ceil(8).next_multiple_of(align) != size) {
        text.push_str(" :packed");
        own_align = 1;
        fields = with_gaps(fields, size * 8, align * 8, is_union);
    }
    if align > own_align {
        _ = write!(text, " :align {align}");
    }
    let lines =
        fields.iter().map(|it| format!("{} {}", it.name.as_deref().unwrap_or("_"), it.written));
    text + &aliases.option(ty) + "\n  [" + &lines.collect::<Vec<_>>().join("\n   ") + "]"
}

fn field<'u>(types: &mut Types<'u>, cursor: Cursor<'u>, index: usize) -> Field {
    let (ty, name) = (cursor.c_type(), name_of_field(cursor, index));
    let (size, offset) = (ty.size().unwrap_or(0), cursor.bit_offset());
    let name = Some(name).filter(|name| !name.is_empty());
    let mut field = Field {
        name,
        written: String::new(),
        offset,
        width: size * 8,
        unit: alignment(ty) * 8,
        is_bit_field: false,
    };
    match (types.of(ty), cursor.bit_width()) {
        (Ok(ty), Some(width)) => {
            (field.written, field.width, field.is_bit_field) =
                (format!("(Bits {width} {ty})"), width, true);
        }
        (Ok(ty), None) if is_anonymous(cursor) => field.written = format!("(Inline {ty})"),
        (Ok(ty), None) => field.written = ty.to_string(),
        (Err(_), Some(width)) => field = gap(offset, width),
        // It keeps its place as bytes.
        (Err(_), None) => {
            (field.written, field.unit) = (Type::Array(size, Type::U8.into()).to_string(), 8)
        }
    }
    field
}

fn alignment(ty: CType<'_>) -> u64 {
    match ty.kind() {
        CXType_ConstantArray | CXType_IncompleteArray => alignment(ty.element()),
        CXType_Atomic => alignment(ty.value_type()),
        CXType_Vector => ty.size().unwrap_or(1),
        _ => ty.align().unwrap_or(1),
    }
}

/// The bit after the last field, if the usual rules put each field where it is.
fn natural_end(fields: &[Field], is_union: bool) -> Option<u64> {
    let mut end = 0;
    for field in fields {
        let next: u64 = if is_union { 0 } else { end };
        let fits_unit =
            field.is_bit_field && field.width > 0 && next % field.unit + field.width <= field.unit;
        let offset = if fits_unit { next } else { next.next_multiple_of(field.unit) };
        if offset != field.offset || field.is_bit_field && field.width > field.unit {
            return None;
        }
        end = end.max(offset + field.width);
    }
    Some(end)
}

fn gap(offset: u64, width: u64) -> Field {
    Field {
        name: None,
        written: format!("(Bits {width} u8)"),
        offset,
        width,
        unit: 8,
        is_bit_field: true,
    }
}

/// The named fields, with the gaps that a packed record needs to have them at the same offsets.
fn with_gaps(fields: Vec<Field>, size: u64, align: u64, is_union: bool) -> Vec<Field> {
    let (mut all, mut end) = (Vec::new(), 0_u64);
    for field in fields.into_iter().filter(|field| field.name.is_some()) {
        let next = if field.is_bit_field { end } else { end.next_multiple_of(8) };
        if field.offset > next {
            all.push(gap(end, field.offset - end));
        }
        end = end.max(field.offset + field.width);
        all.push(field);
    }
    if end.next_multiple_of(align) < size {
        all.push(if is_union { gap(0, size) } else { gap(end, size - end) });
    }
    all
}
