//! Works out layouts, from nothing but the program's declarations.
//!
//! Each `span` is where the type is used, which is blamed if the type cannot be laid out.

use std::sync::atomic::Ordering;

use flan_syntax::{MAX_NESTING, Name, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Field, Layout, MAX_SIZE, MAX_WEIGHT, Shape, Tagging, Variant};
use crate::body::require_simd_shape;
use crate::declaration::{Case, Declaration, Member};
use crate::fault::Fault;
use crate::records::RecordOptions;
use crate::{Program, Type, TypeKind};

/// Lays out a type and all that it can reach.
pub(crate) fn complete(program: &Program, ty: Type, span: Span) -> Result<(), Fault> {
    if ty.is_complete() {
        return Ok(());
    }
    let (mut seen, mut waiting) = (FxHashSet::default(), vec![ty]);
    while let Some(next) = waiting.pop() {
        if !next.is_complete() && seen.insert(next) {
            lay_out(program, next, span)?;
            let takes_sizes = matches!(next.kind(), TypeKind::Nominal(..));
            let parts = next.kind().parts().filter(|part| !(takes_sizes && part.is_size()));
            waiting.extend(parts.chain(next.member_types()));
        }
    }
    seen.iter().for_each(|ty| ty.0.complete.store(true, Ordering::Release));
    Ok(())
}

/// Lays out a type and what it holds by value.
pub(crate) fn lay_out(program: &Program, ty: Type, span: Span) -> Result<(), Fault> {
    Layouter { program, outer: Vec::new() }.lay_out(ty, span)
}

/// Refuses a struct whose fields only C knows. It must have been laid out.
#[inline]
pub(crate) fn refuse_opaque(ty: Type, span: Span) -> Result<(), Fault> {
    if !ty.is_opaque() {
        return Ok(());
    }
    let hint = format!("only C knows its fields, so use it through a (Ptr {ty})");
    Err(Fault::at(span, format!("{ty} has no known size"), hint))
}

/// Nothing declares which variables are sizes, so a mix-up shows only in the type that it makes.
#[inline]
pub(crate) fn refuse_misplaced_size(ty: Type, span: Span) -> Result<(), Fault> {
    let message = match ty.kind() {
        TypeKind::Size(count) => format!("expected a type, found the size {count}"),
        TypeKind::ArrayOf(size, _) if !matches!(size.kind(), TypeKind::Variable(_)) => {
            format!("expected an Array's length, found the type {size}")
        }
        _ => return Ok(()),
    };
    Err(Fault::at(span, message, "a variable is a size or a type, as in (Array $n $t), not both"))
}

/// The space that a run of fields takes, before it is padded to its alignment.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub end: u64,
    pub align: u64,
}

impl Footprint {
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

impl Layout {
    fn new(ty: Type, shape: Shape, footprint: Footprint, span: Span) -> Result<Self, Fault> {
        let align = if ty.is_simd() { footprint.end.max(1) } else { footprint.align };
        let size = footprint.end.next_multiple_of(align);
        if size > MAX_SIZE {
            let message = format!("{ty} is larger than {MAX_SIZE} bytes");
            return Err(Fault::at(span, message, "allocate large data with `alloc`, or use a Vec"));
        }
        let members = match &shape {
            Shape::Plain => FxHashMap::default(),
            Shape::Struct(fields) | Shape::Union(fields) => {
                fields.iter().map(|field| field.name).zip(0..).collect()
            }
            Shape::Enum(variants) => variants.iter().map(|variant| variant.name).zip(0..).collect(),
        };
        Ok(Self {
            size: size as u32,
            align: align as u32,
            shape,
            tagging: None,
            members,
            c_name: None,
            is_opaque: false,
            aliases: Box::default(),
        })
    }
}

struct Layouter<'p> {
    program: &'p Program,
    /// The types that hold the current one by value, and wait for its size.
    outer: Vec<Type>,
}

impl Layouter<'_> {
    fn lay_out(&mut self, ty: Type, span: Span) -> Result<(), Fault> {
        if ty.weight() > MAX_WEIGHT || self.outer.len() > MAX_NESTING {
            let hint = "a generic that uses itself must not do so with ever larger types";
            return Err(Fault::at(span, "a type here is nested too deeply", hint));
        }
        refuse_misplaced_size(ty, span)?;
        if !ty.is_aggregate() || ty.0.layout.get().is_some() {
            return Ok(());
        }
        if self.outer.contains(&ty) {
            let hint = format!("hold the inner one through a pointer or a Vec, as in (Ptr {ty})");
            return Err(Fault::at(span, format!("{ty} contains itself, so it has no size"), hint));
        }
        if ty.is_simd() {
            require_simd_shape(ty, span)?;
        }
        self.outer.push(ty);
        let layout = self.aggregate(ty, span)?;
        self.outer.pop();
        ty.0.layout.get_or_init(|| layout);
        Ok(())
    }

    fn aggregate(&mut self, ty: Type, span: Span) -> Result<Layout, Fault> {
        match ty.kind() {
            TypeKind::Array(count, element) => {
                self.lay_out(element, span)?;
                refuse_opaque(element, span)?;
                let end = count.saturating_mul(element.size().into()).min(MAX_SIZE + 1);
                Layout::new(
                    ty,
                    Shape::Plain,
                    Footprint { end, align: element.align().into() },
                    span,
                )
            }
            TypeKind::Nominal(nominal, elements) if nominal.is_tuple() => {
                self.tuple(ty, elements, span)
            }
            TypeKind::Nominal(nominal, _) => {
                match self.program.declaration_for(nominal.definition, span)? {
                    Declaration::Struct { members, is_union, options } => {
                        self.record(ty, members, *is_union, options, span)
                    }
                    &Declaration::Enum { ref cases, tag, numbered } => self.enumeration(
                        ty,
                        cases,
                        Tagging { ty: tag, is_numbered: numbered },
                        span,
                    ),
                    _ => unreachable!("a nominal type is declared as one"),
                }
            }
            _ => unreachable!("only aggregates are laid out"),
        }
    }

    fn tuple(&mut self, ty: Type, elements: &[Type], span: Span) -> Result<Layout, Fault> {
        elements.iter().try_for_each(|&element| self.lay_out(element, span))?;
        let field = |(index, &ty): (usize, _)| Field::new(Name::new(&index.to_string()), ty, 0);
        let mut fields: Box<[_]> = elements.iter().enumerate().map(field).collect();
        let mut footprint = Footprint { end: 0, align: 1 };
        footprint.place(&mut fields, 0);
        Layout::new(ty, Shape::Struct(fields), footprint, span)
    }

    fn record(
        &mut self,
        ty: Type,
        members: &[Member],
        is_union: bool,
        options: &RecordOptions,
        span: Span,
    ) -> Result<Layout, Fault> {
        let mut fields = self.fields(ty, members, span)?;
        let footprint = options.place(&mut fields, is_union);
        options.aliases.iter().try_for_each(|alias| alias.check(&fields))?;
        let shape = if is_union { Shape::Union(fields) } else { Shape::Struct(fields) };
        Ok(Layout {
            c_name: options.c_name,
            is_opaque: options.is_opaque,
            aliases: options.aliases.clone(),
            ..Layout::new(ty, shape, footprint, span)?
        })
    }

    /// The tag, and then a union of one struct for each variant.
    fn enumeration(
        &mut self,
        ty: Type,
        cases: &[Case],
        tagging: Tagging,
        span: Span,
    ) -> Result<Layout, Fault> {
        let variants = cases.iter().map(|&Case { name, tag, ref members }| {
            Ok(Variant { name, tag, fields: self.fields(ty, members, span)? })
        });
        let mut variants = variants.collect::<Result<Box<[_]>, Fault>>()?;
        let tag_size = u64::from(tagging.ty.size());
        let payloads = variants.iter().flat_map(|variant| &variant.fields);
        let start = payloads.map(|field| field.ty.align().into()).fold(tag_size, u64::max);
        let mut footprint = Footprint { end: tag_size, align: tag_size };
        for variant in &mut variants {
            footprint.place(&mut variant.fields, start);
        }
        let layout = Layout::new(ty, Shape::Enum(variants), footprint, span)?;
        Ok(Layout { tagging: Some(tagging), ..layout })
    }

    /// The fields that `members` are in the instance `of`, with no offsets yet.
    fn fields(&mut self, of: Type, members: &[Member], span: Span) -> Result<Box<[Field]>, Fault> {
        let TypeKind::Nominal(nominal, arguments) = of.kind() else {
            unreachable!("it has members")
        };
        let fields = members.iter().map(|member| {
            let ty = member.ty.instantiate(&nominal.parameters, arguments);
            // A fault in a type that is not generic belongs to its definition, not to each use.
            let span = if arguments.is_empty() { member.position.into() } else { span };
            self.lay_out(ty, span)?;
            refuse_opaque(ty, span)?;
            Ok(Field::new(member.name, ty, 0))
        });
        fields.collect()
    }
}
