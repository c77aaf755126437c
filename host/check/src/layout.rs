//! Sizes, alignments and offsets, as C has them.
//!
//! Every type in a checked tree is *complete*: it and all that it can reach are laid out, so later
//! passes read layouts straight from the type.

use std::sync::atomic::Ordering;

use flan_runtime::abi::BitRange;
use flan_syntax::{Name, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::checker::{Checked, Checker};
use crate::declaration::{Declaration, Member};
use crate::records::Alias;
use crate::{Definition, Type, TypeKind};

/// The largest value, in bytes. Offsets within one stay well inside 32 bits.
pub(crate) const MAX_SIZE: u64 = 1 << 30;
const MAX_WEIGHT: u32 = 250;

pub(crate) struct Layout {
    size: u32,
    align: u32,
    shape: Shape,
    tagging: Option<Tagging>,
    /// The index of each field or variant.
    members: FxHashMap<Name, u32>,
    /// What C calls it.
    c_name: Option<Name>,
    is_opaque: bool,
    aliases: Box<[Alias]>,
}

/// How an enum tells its variants apart.
#[derive(Clone, Copy)]
struct Tagging {
    ty: Type,
    is_numbered: bool,
}

pub enum Shape {
    /// Not a struct, union or enum.
    Plain,
    Struct(Box<[Field]>),
    Union(Box<[Field]>),
    Enum(Box<[Variant]>),
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: Name,
    pub ty: Type,
    /// From the start of the whole value, for a variant's field too.
    pub offset: u32,
    /// For a bit-field, its bits from that byte on.
    pub bits: Option<BitRange>,
    /// Its own fields can be named as if they were those of the struct around it.
    pub is_inline: bool,
}

impl Field {
    pub fn new(name: Name, ty: Type, offset: u32) -> Self {
        Self { name, ty, offset, bits: None, is_inline: false }
    }
}

pub struct Variant {
    pub name: Name,
    /// The bits of its number in the enum's integer type, zero-extended.
    pub tag: u64,
    pub fields: Box<[Field]>,
}

impl Type {
    fn layout(self) -> &'static Layout {
        self.0.layout.get().unwrap_or_else(|| panic!("{self} is used before it is laid out"))
    }

    #[inline]
    pub fn size(self) -> u32 {
        match self.kind() {
            TypeKind::Unit | TypeKind::Never | TypeKind::Error => 0,
            TypeKind::Variable(_) | TypeKind::Size(_) | TypeKind::ArrayOf(..) => 0,
            TypeKind::Bool => 1,
            TypeKind::Int(integer) => u32::from(integer.bits / 8),
            TypeKind::Float(bits) => u32::from(bits / 8),
            TypeKind::Ptr(_) | TypeKind::Fn(..) | TypeKind::Callback(..) => 8,
            TypeKind::String | TypeKind::Slice(_) | TypeKind::Closure(..) => 16,
            TypeKind::Array(..) | TypeKind::Nominal(..) => self.layout().size,
        }
    }

    pub fn align(self) -> u32 {
        if self.is_aggregate() { self.layout().align } else { self.size().clamp(1, 8) }
    }

    /// Whether it is an Array, struct, union or enum.
    pub fn is_aggregate(self) -> bool {
        matches!(self.kind(), TypeKind::Array(..) | TypeKind::Nominal(..))
    }

    pub fn shape(self) -> &'static Shape {
        if self.is_aggregate() { &self.layout().shape } else { &Shape::Plain }
    }

    /// The fields of a struct or union.
    pub fn fields(self) -> &'static [Field] {
        match self.shape() {
            Shape::Struct(fields) | Shape::Union(fields) => fields,
            _ => &[],
        }
    }

    pub fn variants(self) -> &'static [Variant] {
        if let Shape::Enum(variants) = self.shape() { variants } else { &[] }
    }

    pub(crate) fn member_index(self, name: Name) -> Option<usize> {
        self.is_aggregate().then(|| self.layout().members.get(&name))?.map(|&index| index as usize)
    }

    pub fn field(self, name: Name) -> Option<&'static Field> {
        self.fields().get(self.member_index(name)?)
    }

    pub fn variant(self, name: Name) -> Option<&'static Variant> {
        self.variants().get(self.member_index(name)?)
    }

    pub fn has_bit_fields(self) -> bool {
        self.fields().iter().any(|field| field.bits.is_some())
    }

    /// What C calls a type that C itself declares.
    pub fn c_name(self) -> Option<Name> {
        self.0.layout.get()?.c_name
    }

    pub(crate) fn aliases(self) -> &'static [Alias] {
        self.0.layout.get().map_or(&[], |layout| &layout.aliases)
    }

    /// Whether it is a struct whose fields only C knows. It must have been laid out.
    pub(crate) fn is_opaque(self) -> bool {
        self.0.layout.get().is_some_and(|layout| layout.is_opaque)
    }

    /// The integer type that an enum starts with.
    pub fn tag_type(self) -> Type {
        self.layout().tagging.expect("it is an enum").ty
    }

    /// Whether it is an enum that gives its variants numbers, and so may hold a number that is none
    /// of theirs: zero, or one from C.
    pub(crate) fn is_numbered(self) -> bool {
        self.is_aggregate() && self.layout().tagging.is_some_and(|tagging| tagging.is_numbered)
    }

    /// Whether it is an enum with no payloads, and so just its tag.
    pub fn is_plain_enum(self) -> bool {
        matches!(self.shape(), Shape::Enum(_)) && self.size() == self.tag_type().size()
    }

    /// The type that it converts as: an enum without payloads is its tag.
    pub fn as_number(self) -> Type {
        if self.is_plain_enum() { self.tag_type() } else { self }
    }

    /// The number of one of an enum's variants.
    pub fn number_of(self, variant: &Variant) -> i128 {
        self.tag_type().integer().expect("a tag is an integer").value(variant.tag)
    }

    /// The types of its fields, in every variant.
    pub fn member_types(self) -> impl Iterator<Item = Type> {
        let payloads = self.variants().iter().flat_map(|variant| &variant.fields);
        self.fields().iter().chain(payloads).map(|field| field.ty)
    }

    #[inline]
    pub fn is_complete(self) -> bool {
        self.0.complete.load(Ordering::Acquire)
    }
}

/// The space that a run of fields takes.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub end: u64,
    pub align: u64,
}

impl Extent {
    /// Gives each field its offset: one after another from `start`.
    fn place(&mut self, fields: &mut [Field], start: u64) {
        let mut next = start;
        for field in fields {
            let align = u64::from(field.ty.align());
            let offset = next.next_multiple_of(align);
            field.offset = offset as u32;
            next = offset + u64::from(field.ty.size());
            *self = Self { end: self.end.max(next), align: self.align.max(align) };
        }
    }
}

impl Checker<'_> {
    /// Lays out a type and all that it can reach.
    pub(crate) fn complete(&mut self, ty: Type, span: Span) -> Checked<()> {
        if ty.is_complete() {
            return Ok(());
        }
        let (mut seen, mut waiting) = (FxHashSet::default(), vec![ty]);
        while let Some(next) = waiting.pop() {
            if !next.is_complete() && seen.insert(next) {
                self.lay_out(next, span)?;
                let takes_sizes = matches!(next.kind(), TypeKind::Nominal(..));
                let parts = next.kind().parts().filter(|part| !(takes_sizes && part.is_size()));
                waiting.extend(parts.chain(next.member_types()));
            }
        }
        seen.iter().for_each(|ty| ty.0.complete.store(true, Ordering::Release));
        Ok(())
    }

    /// Aliases of aliases can double a type's size at each step, before it is ever laid out.
    pub(crate) fn limit_weight(&mut self, ty: Type, span: Span) -> Checked<()> {
        if ty.weight() <= MAX_WEIGHT {
            return Ok(());
        }
        let message = format!("this type has more than {MAX_WEIGHT} parts, written out");
        Err(self.error(span, message, "make some of it a struct"))
    }

    /// Lays out a type and what it holds by value.
    pub(crate) fn lay_out(&mut self, ty: Type, span: Span) -> Checked<()> {
        self.lay_out_within(ty, span, &mut Vec::new())
    }

    fn lay_out_within(&mut self, ty: Type, span: Span, outer: &mut Vec<Type>) -> Checked<()> {
        if ty.weight() > MAX_WEIGHT || outer.len() > flan_syntax::MAX_NESTING {
            let message = "a type here is nested too deeply";
            let hint = "a generic that uses itself must not do so with ever larger types";
            return Err(self.error(span, message, hint));
        }
        self.refuse_misplaced_size(ty, span)?;
        if !ty.is_aggregate() || ty.0.layout.get().is_some() {
            return Ok(());
        }
        if outer.contains(&ty) {
            let hint = format!("hold the inner one through a pointer or a Vec, as in (Ptr {ty})");
            return Err(self.error(span, format!("{ty} contains itself, so it has no size"), hint));
        }
        if ty.is_simd() {
            self.require_simd_shape(ty, span)?;
        }
        outer.push(ty);
        let (shape, mut extent, tagging) = self.shape_of(ty, span, outer)?;
        outer.pop();
        if ty.is_simd() {
            extent.align = extent.end.max(1);
        }

        let size = extent.end.next_multiple_of(extent.align);
        if size > MAX_SIZE {
            let message = format!("{ty} is larger than {MAX_SIZE} bytes");
            return Err(self.error(
                span,
                message,
                "allocate large data with `alloc`, or use a Vec",
            ));
        }
        let members = match &shape {
            Shape::Plain => FxHashMap::default(),
            Shape::Struct(fields) | Shape::Union(fields) => {
                fields.iter().map(|field| field.name).zip(0..).collect()
            }
            Shape::Enum(variants) => variants.iter().map(|variant| variant.name).zip(0..).collect(),
        };
        let (size, align) = (size as u32, extent.align as u32);
        let declaration = match ty.kind() {
            TypeKind::Nominal(nominal, _) => {
                self.program.get(nominal.definition).and_then(Definition::checked_declaration)
            }
            _ => None,
        };
        let (c_name, is_opaque, aliases) = match declaration {
            Some(Declaration::Struct { options, .. }) => {
                (options.c_name, options.is_opaque, options.aliases.clone())
            }
            _ => (None, false, Box::default()),
        };
        if let Shape::Struct(fields) | Shape::Union(fields) = &shape {
            self.check_aliases(&aliases, fields)?;
        }
        ty.0.layout.get_or_init(|| Layout {
            size,
            align,
            shape,
            tagging,
            members,
            c_name,
            is_opaque,
            aliases,
        });
        Ok(())
    }

    fn shape_of(
        &mut self,
        ty: Type,
        span: Span,
        outer: &mut Vec<Type>,
    ) -> Checked<(Shape, Extent, Option<Tagging>)> {
        let (nominal, arguments) = match ty.kind() {
            TypeKind::Nominal(nominal, elements) if nominal.is_tuple() => {
                elements
                    .iter()
                    .try_for_each(|&element| self.lay_out_within(element, span, outer))?;
                let field =
                    |(index, &ty): (usize, _)| Field::new(Name::new(&index.to_string()), ty, 0);
                let mut fields: Box<[_]> = elements.iter().enumerate().map(field).collect();
                let mut extent = Extent { end: 0, align: 1 };
                extent.place(&mut fields, 0);
                return Ok((Shape::Struct(fields), extent, None));
            }
            TypeKind::Nominal(nominal, arguments) => (nominal, arguments),
            TypeKind::Array(count, element) => {
                self.lay_out_within(element, span, outer)?;
                self.refuse_opaque(element, span)?;
                let end = count.saturating_mul(element.size().into()).min(MAX_SIZE + 1);
                return Ok((Shape::Plain, Extent { end, align: element.align().into() }, None));
            }
            _ => unreachable!("only aggregates are laid out"),
        };
        let declaration = self.declaration(nominal.definition, span)?;
        let mut fields_of = |members: &[Member]| -> Checked<Box<[Field]>> {
            let fields = members.iter().map(|member| {
                let ty = member.ty.instantiate(&nominal.parameters, arguments);
                // A fault in a plain type belongs to its definition, not to each use.
                let span = if arguments.is_empty() { member.position.into() } else { span };
                self.lay_out_within(ty, span, outer)?;
                self.refuse_opaque(ty, span)?;
                Ok(Field::new(member.name, ty, 0))
            });
            fields.collect()
        };
        Ok(match declaration {
            Declaration::Struct { members, is_union, options } => {
                let mut fields = fields_of(members)?;
                let extent = options.place(&mut fields, *is_union);
                (if *is_union { Shape::Union(fields) } else { Shape::Struct(fields) }, extent, None)
            }
            Declaration::Enum { cases, tag, numbered } => {
                let tag_size = u64::from(tag.size());
                let tagging = Some(Tagging { ty: *tag, is_numbered: *numbered });
                let variants = cases.iter().map(|case| {
                    Ok(Variant {
                        name: case.name,
                        tag: case.tag,
                        fields: fields_of(&case.members)?,
                    })
                });
                let mut variants = variants.collect::<Checked<Box<[_]>>>()?;
                let payloads = variants.iter().flat_map(|variant| &variant.fields);
                let start = payloads.map(|field| field.ty.align().into()).fold(tag_size, u64::max);
                let mut extent = Extent { end: tag_size, align: tag_size };
                for variant in &mut variants {
                    extent.place(&mut variant.fields, start);
                }
                (Shape::Enum(variants), extent, tagging)
            }
            _ => unreachable!("a nominal type is declared as one"),
        })
    }
}
