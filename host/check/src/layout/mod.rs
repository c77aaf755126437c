//! Sizes, alignments and offsets, as C has them.
//!
//! Every type in a checked tree is *complete*: it and all that it can reach are laid out, so later
//! passes read layouts straight from the type.

mod compute;

use std::sync::atomic::Ordering;

use flan_runtime::abi::BitRange;
use flan_syntax::Name;
use rustc_hash::FxHashMap;

pub(crate) use self::compute::{
    Footprint, complete, lay_out, refuse_misplaced_size, refuse_opaque,
};
use crate::records::FieldAlias;
use crate::{Type, TypeKind};

/// The largest value, in bytes. Offsets within one stay well inside 32 bits.
pub(crate) const MAX_SIZE: u64 = 1 << 30;
/// The most parts that a type may have when it is written out.
pub(crate) const MAX_WEIGHT: u32 = 250;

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
    aliases: Box<[FieldAlias]>,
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
            Shape::Plain | Shape::Enum(_) => &[],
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

    pub(crate) fn aliases(self) -> &'static [FieldAlias] {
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
