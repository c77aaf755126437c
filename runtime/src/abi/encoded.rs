//! Type descriptors as position-independent bytes, and views that read them in place.
//!
//! The bytes are little-endian 32-bit words at any alignment. The first is the total length and
//! the second the number of nodes; then come the nodes, then the lists and texts that they name.
//! A list or a text is two words: its offset and its count.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::marker::PhantomData;

use super::{BitRange, Descriptor, Field, Node, Shape, Tag, Variant};

const WORD: usize = size_of::<u32>();
/// The total length, and the number of nodes.
const HEADER_BYTES: usize = 2 * WORD;
const NODE_BYTES: usize = (node::TAG_IS_SIGNED + 1) * WORD;
/// A field and a variant take the same room.
const ITEM_BYTES: usize = 6 * WORD;
const ABSENT: u32 = u32::MAX;

/// The index of the text that a node, a field and a variant all start with.
const NAME: usize = 0;

/// The indices of a node's words. Which of those after `KIND` it has depends on its kind.
mod node {
    pub const SIZE: usize = 2;
    pub const ALIGN: usize = 3;
    pub const KIND: usize = 4;
    /// The node of its target or of its elements, and an Array's length in two words.
    pub const INNER: usize = 5;
    pub const COUNT: usize = 6;
    /// In place of those, a text, and a list of fields or variants.
    pub const LABEL: usize = 5;
    pub const MEMBERS: usize = 7;
    pub const TAG_SIZE: usize = 9;
    pub const TAG_IS_SIGNED: usize = 10;
}

mod field {
    pub const OFFSET: usize = 2;
    pub const NODE: usize = 3;
    pub const FIRST_BIT: usize = 4;
    /// Zero unless it is a bit-field.
    pub const WIDTH: usize = 5;
}

mod variant {
    /// Two words.
    pub const TAG: usize = 2;
    pub const FIELDS: usize = 4;
}

mod kind {
    pub const UNIT: u32 = 0;
    pub const BOOL: u32 = 1;
    pub const SIGNED: u32 = 2;
    pub const UNSIGNED: u32 = 3;
    pub const FLOAT: u32 = 4;
    pub const STRING: u32 = 5;
    pub const POINTER: u32 = 6;
    pub const FUNCTION: u32 = 7;
    pub const CLOSURE: u32 = 8;
    pub const ARRAY: u32 = 9;
    pub const SLICE: u32 = 10;
    pub const VEC: u32 = 11;
    pub const MAP: u32 = 12;
    pub const ARENA: u32 = 13;
    pub const FORM: u32 = 14;
    pub const STRUCT: u32 = 15;
    pub const UNION: u32 = 16;
    pub const ENUM: u32 = 17;
    pub const CALLBACK: u32 = 18;
    pub const COROUTINE: u32 = 19;
}

struct Encoder(Vec<u8>);

impl Encoder {
    fn reserve(&mut self, bytes: usize) -> usize {
        let start = self.0.len();
        self.0.resize(start + bytes, 0);
        start
    }

    fn set(&mut self, at: usize, words: &[u32]) {
        for (bytes, word) in self.0[at..].chunks_exact_mut(WORD).zip(words) {
            bytes.copy_from_slice(&word.to_le_bytes());
        }
    }

    fn text(&mut self, text: &str) -> [u32; 2] {
        let start = self.0.len();
        self.0.extend_from_slice(text.as_bytes());
        [start as u32, text.len() as u32]
    }

    fn list<T>(&mut self, items: &[T], encode: fn(&mut Self, &T) -> [u32; 6]) -> [u32; 2] {
        let start = self.reserve(items.len() * ITEM_BYTES);
        for (index, item) in items.iter().enumerate() {
            let words = encode(self, item);
            self.set(start + index * ITEM_BYTES, &words);
        }
        [start as u32, items.len() as u32]
    }

    fn field(&mut self, field: &Field) -> [u32; 6] {
        let [name, name_len] = self.text(&field.name);
        let [start, width] = field.bits.map_or([0, 0], |bits| [bits.start, bits.width]);
        [name, name_len, field.offset, field.node, start.into(), width.into()]
    }

    fn variant(&mut self, variant: &Variant) -> [u32; 6] {
        let [name, name_len] = self.text(&variant.name);
        let [fields, count] = self.list(&variant.fields, Self::field);
        [name, name_len, variant.tag as u32, (variant.tag >> 32) as u32, fields, count]
    }

    fn shape(&mut self, shape: &Shape) -> [u32; 5] {
        let plain = |kind, node| [kind, node, 0, 0, 0];
        let labelled =
            |kind, label: [u32; 2], list: [u32; 2]| [kind, label[0], label[1], list[0], list[1]];
        match shape {
            Shape::Unit => plain(kind::UNIT, 0),
            Shape::Bool => plain(kind::BOOL, 0),
            Shape::Signed => plain(kind::SIGNED, 0),
            Shape::Unsigned => plain(kind::UNSIGNED, 0),
            Shape::Float => plain(kind::FLOAT, 0),
            Shape::String => plain(kind::STRING, 0),
            Shape::Pointer(target) => plain(kind::POINTER, target.unwrap_or(ABSENT)),
            Shape::Function => plain(kind::FUNCTION, 0),
            Shape::Closure => plain(kind::CLOSURE, 0),
            Shape::Callback => plain(kind::CALLBACK, 0),
            Shape::Coroutine => plain(kind::COROUTINE, 0),
            &Shape::Array { element, count } => {
                [kind::ARRAY, element, count as u32, (count >> 32) as u32, 0]
            }
            Shape::Slice(element) => plain(kind::SLICE, *element),
            Shape::Vec(element) => plain(kind::VEC, *element),
            Shape::Map { entry } => plain(kind::MAP, *entry),
            Shape::Arena => plain(kind::ARENA, 0),
            Shape::Form => plain(kind::FORM, 0),
            Shape::Struct { label, fields } => {
                labelled(kind::STRUCT, self.text(label), self.list(fields, Self::field))
            }
            Shape::Union { label, fields } => {
                labelled(kind::UNION, self.text(label), self.list(fields, Self::field))
            }
            Shape::Enum { label, variants, .. } => {
                let label = label.as_ref().map_or([ABSENT, 0], |label| self.text(label));
                labelled(kind::ENUM, label, self.list(variants, Self::variant))
            }
        }
    }
}

impl Descriptor {
    /// The bytes that compiled code hands to the runtime.
    pub fn encode(&self) -> Vec<u8> {
        let mut encoder = Encoder(Vec::new());
        encoder.reserve(HEADER_BYTES + self.nodes.len() * NODE_BYTES);
        for (index, node) in self.nodes.iter().enumerate() {
            let at = HEADER_BYTES + index * NODE_BYTES;
            let [name, name_len] = encoder.text(&node.name);
            encoder.set(at, &[name, name_len, node.size, node.align]);
            let shape = encoder.shape(&node.shape);
            encoder.set(at + node::KIND * WORD, &shape);
            if let Shape::Enum { tag, .. } = node.shape {
                encoder.set(at + node::TAG_SIZE * WORD, &[tag.size.into(), tag.signed.into()]);
            }
        }
        encoder.set(0, &[encoder.0.len() as u32, self.nodes.len() as u32]);
        encoder.0
    }

    /// The inverse of [`Descriptor::encode`].
    pub fn decode(bytes: &[u8]) -> Self {
        let root = TypeView::new(bytes).0;
        let count = Cursor { bytes, at: 0 }.word(1);
        Self { nodes: (0..count).map(|index| root.node(index).to_node()).collect() }
    }
}

/// A place in an encoded descriptor.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    fn word(self, index: usize) -> u32 {
        let bytes = &self.bytes[self.at + WORD * index..][..WORD];
        u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
    }

    fn two_words(self, index: usize) -> u64 {
        u64::from(self.word(index)) | u64::from(self.word(index + 1)) << u32::BITS
    }

    fn text(self, index: usize) -> &'a str {
        let bytes = &self.bytes[self.word(index) as usize..][..self.word(index + 1) as usize];
        str::from_utf8(bytes).unwrap_or_default()
    }

    fn list<T>(self, index: usize) -> List<'a, T> {
        let next = Cursor { at: self.word(index) as usize, ..self };
        List { next, left: self.word(index + 1), item: PhantomData }
    }

    fn node(self, index: u32) -> TypeView<'a> {
        TypeView(Cursor { at: HEADER_BYTES + index as usize * NODE_BYTES, ..self })
    }
}

/// A [`Node`], read in place.
#[derive(Clone, Copy)]
pub struct TypeView<'a>(Cursor<'a>);

/// A [`Shape`], read in place.
#[derive(Clone, Copy)]
pub enum ShapeView<'a> {
    Unit,
    Bool,
    Signed,
    Unsigned,
    Float,
    String,
    Pointer(Option<TypeView<'a>>),
    Function,
    Closure,
    Callback,
    Coroutine,
    Array { element: TypeView<'a>, count: u64 },
    Slice(TypeView<'a>),
    Vec(TypeView<'a>),
    Map { entry: TypeView<'a> },
    Arena,
    Form,
    Struct { label: &'a str, fields: List<'a, FieldView<'a>> },
    Union { label: &'a str, fields: List<'a, FieldView<'a>> },
    Enum { label: Option<&'a str>, tag: Tag, variants: List<'a, VariantView<'a>> },
}

impl<'a> TypeView<'a> {
    /// The root of the bytes that [`Descriptor::encode`] made.
    pub fn new(bytes: &'a [u8]) -> Self {
        Cursor { bytes, at: 0 }.node(0)
    }

    /// The root of the encoded descriptor at `start`.
    ///
    /// # Safety
    /// `start` points to what [`Descriptor::encode`] made, which lasts for `'a`.
    pub unsafe fn from_raw(start: *const u8) -> Self {
        // SAFETY: the first word is the length of the whole.
        Self::new(unsafe {
            core::slice::from_raw_parts(start, start.cast::<u32>().read_unaligned() as usize)
        })
    }

    /// The whole descriptor that this type is part of.
    pub fn descriptor(self) -> &'a [u8] {
        self.0.bytes
    }

    /// The name, as written.
    pub fn name(self) -> &'a str {
        self.0.text(NAME)
    }

    /// The size in bytes.
    pub fn size(self) -> usize {
        self.0.word(node::SIZE) as usize
    }

    /// What its bytes mean.
    pub fn shape(self) -> ShapeView<'a> {
        let words = self.0;
        // A label is marked absent in the same word as a target is.
        let present = words.word(node::INNER) != ABSENT;
        let inner = words.node(words.word(node::INNER));
        match words.word(node::KIND) {
            kind::BOOL => ShapeView::Bool,
            kind::SIGNED => ShapeView::Signed,
            kind::UNSIGNED => ShapeView::Unsigned,
            kind::FLOAT => ShapeView::Float,
            kind::STRING => ShapeView::String,
            kind::POINTER => ShapeView::Pointer(present.then_some(inner)),
            kind::FUNCTION => ShapeView::Function,
            kind::CLOSURE => ShapeView::Closure,
            kind::CALLBACK => ShapeView::Callback,
            kind::COROUTINE => ShapeView::Coroutine,
            kind::ARRAY => ShapeView::Array { element: inner, count: words.two_words(node::COUNT) },
            kind::SLICE => ShapeView::Slice(inner),
            kind::VEC => ShapeView::Vec(inner),
            kind::MAP => ShapeView::Map { entry: inner },
            kind::ARENA => ShapeView::Arena,
            kind::FORM => ShapeView::Form,
            kind::STRUCT => ShapeView::Struct {
                label: words.text(node::LABEL),
                fields: words.list(node::MEMBERS),
            },
            kind::UNION => ShapeView::Union {
                label: words.text(node::LABEL),
                fields: words.list(node::MEMBERS),
            },
            kind::ENUM => {
                let tag = Tag {
                    size: words.word(node::TAG_SIZE) as u8,
                    signed: words.word(node::TAG_IS_SIGNED) != 0,
                };
                ShapeView::Enum {
                    label: present.then(|| words.text(node::LABEL)),
                    tag,
                    variants: words.list(node::MEMBERS),
                }
            }
            _ => ShapeView::Unit,
        }
    }

    fn index(self) -> u32 {
        ((self.0.at - HEADER_BYTES) / NODE_BYTES) as u32
    }

    fn to_node(self) -> Node {
        let own = |fields: List<'a, FieldView<'a>>| {
            let own = |field: FieldView| Field {
                name: field.name().to_string(),
                offset: field.offset() as u32,
                bits: field.bits(),
                node: field.ty().index(),
            };
            fields.map(own).collect()
        };
        let shape = match self.shape() {
            ShapeView::Unit => Shape::Unit,
            ShapeView::Bool => Shape::Bool,
            ShapeView::Signed => Shape::Signed,
            ShapeView::Unsigned => Shape::Unsigned,
            ShapeView::Float => Shape::Float,
            ShapeView::String => Shape::String,
            ShapeView::Pointer(target) => Shape::Pointer(target.map(Self::index)),
            ShapeView::Function => Shape::Function,
            ShapeView::Closure => Shape::Closure,
            ShapeView::Callback => Shape::Callback,
            ShapeView::Coroutine => Shape::Coroutine,
            ShapeView::Array { element, count } => Shape::Array { element: element.index(), count },
            ShapeView::Slice(element) => Shape::Slice(element.index()),
            ShapeView::Vec(element) => Shape::Vec(element.index()),
            ShapeView::Map { entry } => Shape::Map { entry: entry.index() },
            ShapeView::Arena => Shape::Arena,
            ShapeView::Form => Shape::Form,
            ShapeView::Struct { label, fields } => {
                Shape::Struct { label: label.to_string(), fields: own(fields) }
            }
            ShapeView::Union { label, fields } => {
                Shape::Union { label: label.to_string(), fields: own(fields) }
            }
            ShapeView::Enum { label, tag, variants } => {
                let variants = variants.map(|variant| Variant {
                    name: variant.name().to_string(),
                    tag: variant.tag(),
                    fields: own(variant.fields()),
                });
                Shape::Enum { label: label.map(str::to_string), tag, variants: variants.collect() }
            }
        };
        let (size, align) = (self.0.word(node::SIZE), self.0.word(node::ALIGN));
        Node { name: self.name().to_string(), size, align, shape }
    }
}

/// A [`Field`], read in place.
#[derive(Clone, Copy)]
pub struct FieldView<'a>(Cursor<'a>);

impl<'a> FieldView<'a> {
    /// Its name.
    pub fn name(self) -> &'a str {
        self.0.text(NAME)
    }

    /// Its offset from the start of the struct, union or enum.
    pub fn offset(self) -> usize {
        self.0.word(field::OFFSET) as usize
    }

    /// For a bit-field, its bits from that byte on.
    pub fn bits(self) -> Option<BitRange> {
        let (start, width) = (self.0.word(field::FIRST_BIT) as u8, self.0.word(field::WIDTH) as u8);
        (width > 0).then_some(BitRange { start, width })
    }

    /// Its type.
    pub fn ty(self) -> TypeView<'a> {
        self.0.node(self.0.word(field::NODE))
    }
}

/// A [`Variant`], read in place.
#[derive(Clone, Copy)]
pub struct VariantView<'a>(Cursor<'a>);

impl<'a> VariantView<'a> {
    /// Its name, without the enum's.
    pub fn name(self) -> &'a str {
        self.0.text(NAME)
    }

    /// The bits of the tag that selects it, zero-extended.
    pub fn tag(self) -> u64 {
        self.0.two_words(variant::TAG)
    }

    /// Its payload.
    pub fn fields(self) -> List<'a, FieldView<'a>> {
        self.0.list(variant::FIELDS)
    }
}

/// The fields or the variants of a type.
#[derive(Clone, Copy)]
pub struct List<'a, T> {
    next: Cursor<'a>,
    left: u32,
    item: PhantomData<T>,
}

impl<'a, T> List<'a, T> {
    /// Whether no item is left.
    pub fn is_empty(&self) -> bool {
        self.left == 0
    }

    fn advance(&mut self) -> Option<Cursor<'a>> {
        self.left = self.left.checked_sub(1)?;
        let item = self.next;
        self.next.at += ITEM_BYTES;
        Some(item)
    }
}

impl<'a> Iterator for List<'a, FieldView<'a>> {
    type Item = FieldView<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().map(FieldView)
    }
}

impl<'a> Iterator for List<'a, VariantView<'a>> {
    type Item = VariantView<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().map(VariantView)
    }
}
