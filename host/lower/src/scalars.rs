//! Which values live in SSA, and as what.
//!
//! A value of up to [`MAX_RESULTS`] scalars is that many SSA values, and a Simd is one. An enum is its tag,
//! then the scalars of all its variants merged by offset. Arrays, which are indexed, and unions stay in
//! memory, and so do a struct with bit-fields and an enum whose variants do not line up.

use flan_check::{Shape, Type, TypeKind};
use flan_plugin_api::ir::{self, MAX_RESULTS};

use crate::Scratch;
use crate::simd::vector_type;

/// The scalars of a type, by ascending offset.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scalars {
    count: u8,
    items: [(u8, ir::Type); MAX_RESULTS],
}

impl Scalars {
    pub fn len(&self) -> usize {
        self.count.into()
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = (u32, ir::Type)> {
        self.items.into_iter().take(self.len()).map(|(offset, ty)| (offset.into(), ty))
    }

    /// The index and type of the scalar at `offset`.
    #[inline]
    pub fn at(self, offset: u32) -> (usize, ir::Type) {
        let index =
            self.iter().position(|(at, _)| at == offset).expect("a part lines up with its whole");
        (index, self.items[index].1)
    }

    /// Adds a scalar, or merges it with one that is in the same bytes.
    fn add(&mut self, offset: u32, ty: ir::Type) -> Option<()> {
        let overlaps =
            |(at, other): (u32, ir::Type)| at < offset + ty.bytes() && offset < at + other.bytes();
        if let Some(index) = self.iter().position(overlaps) {
            let (at, other) = &mut self.items[index];
            if u32::from(*at) != offset
                || other.bytes() != ty.bytes()
                || (ty.is_vector() && *other != ty)
            {
                return None;
            }
            if *other != ty {
                *other = integer_of(ty.bytes());
            }
            return Some(());
        }
        *self.items.get_mut(usize::from(self.count))? = (offset.try_into().ok()?, ty);
        self.count += 1;
        self.items[..usize::from(self.count)].sort_unstable_by_key(|&(offset, _)| offset);
        Some(())
    }
}

pub(crate) fn integer_of(bytes: u32) -> ir::Type {
    match bytes {
        1 => ir::Type::I8,
        2 => ir::Type::I16,
        4 => ir::Type::I32,
        _ => ir::Type::I64,
    }
}

/// The IR type of an enum's tag.
pub(crate) fn tag_scalar(ty: Type) -> ir::Type {
    integer_of(ty.tag_type().size())
}

/// The IR type of a number, bool, pointer, Fn, Callback or enum without payloads.
#[inline]
pub(crate) fn scalar_type(ty: Type) -> Option<ir::Type> {
    match ty.kind() {
        TypeKind::Int(integer) => Some(integer_of(u32::from(integer.bits / 8))),
        TypeKind::Bool => Some(ir::Type::I8),
        TypeKind::Float(32) => Some(ir::Type::F32),
        TypeKind::Float(_) => Some(ir::Type::F64),
        TypeKind::Ptr(_) | TypeKind::Fn(..) => Some(ir::Type::PTR),
        TypeKind::Callback(..) => Some(ir::Type::I64),
        TypeKind::Nominal(..) if ty.is_plain_enum() => Some(tag_scalar(ty)),
        _ => None,
    }
}

/// Visits every scalar in a type, those of each variant and union member too, until told to stop.
pub(crate) fn each_scalar(
    ty: Type,
    offset: u32,
    visit: &mut impl FnMut(u32, ir::Type) -> Option<()>,
) -> Option<()> {
    if let Some(scalar) = scalar_type(ty).or_else(|| vector_type(ty)) {
        return visit(offset, scalar);
    }
    match ty.kind() {
        _ if ty.size() == 0 => Some(()),
        TypeKind::String | TypeKind::Slice(_) => {
            visit(offset, ir::Type::PTR).and(visit(offset + 8, ir::Type::I64))
        }
        TypeKind::Closure(..) => visit(offset, ir::Type::PTR).and(visit(offset + 8, ir::Type::PTR)),
        TypeKind::Array(count, element) => (0..count as u32)
            .try_for_each(|index| each_scalar(element, offset + index * element.size(), visit)),
        TypeKind::Nominal(..) => {
            if let Shape::Enum(_) = ty.shape() {
                visit(offset, tag_scalar(ty))?;
            }
            let payloads = ty.variants().iter().flat_map(|variant| &variant.fields);
            ty.fields().iter().chain(payloads).try_for_each(|field| match field.bits {
                Some(range) => (0..range.bytes() as u32)
                    .try_for_each(|byte| visit(offset + field.offset + byte, ir::Type::I8)),
                None => each_scalar(field.ty, offset + field.offset, visit),
            })
        }
        TypeKind::Bool
        | TypeKind::Int(_)
        | TypeKind::Float(_)
        | TypeKind::Ptr(_)
        | TypeKind::Fn(..)
        | TypeKind::Callback(..) => unreachable!("it is one scalar"),
        TypeKind::Unit
        | TypeKind::Never
        | TypeKind::Error
        | TypeKind::Variable(_)
        | TypeKind::Size(_)
        | TypeKind::ArrayOf(..) => Some(()),
    }
}

impl Scratch {
    /// The scalars of a type, or `None` if its values live in memory.
    #[inline]
    pub(crate) fn scalars(&mut self, ty: Type) -> Option<Scalars> {
        let mut scalars = Scalars::default();
        match scalar_type(ty) {
            Some(scalar) => (scalars.count, scalars.items[0]) = (1, (0, scalar)),
            None if ty == Type::UNIT => {}
            None => return self.compound_scalars(ty),
        }
        Some(scalars)
    }

    fn compound_scalars(&mut self, ty: Type) -> Option<Scalars> {
        if let Some(&known) = self.flattened.get(&ty) {
            return known;
        }
        let mut scalars = Scalars::default();
        let is_flat = !matches!(ty.kind(), TypeKind::Array(..))
            && !matches!(ty.shape(), Shape::Union(_))
            && !ty.has_bit_fields()
            && (ty.is_simd() || ty.member_types().all(|member| self.scalars(member).is_some()))
            && each_scalar(ty, 0, &mut |offset, scalar| scalars.add(offset, scalar)).is_some();
        let scalars = is_flat.then_some(scalars);
        self.flattened.insert(ty, scalars);
        scalars
    }
}
