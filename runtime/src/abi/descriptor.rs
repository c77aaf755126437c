//! Type descriptors as a graph that can be built and compared.

use alloc::string::String;
use alloc::vec::Vec;

use super::BitRange;

/// A type and all that it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Descriptor {
    /// Node 0 is the type itself. Nodes refer to each other by index, and may form cycles.
    pub nodes: Vec<Node>,
}

/// One type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// As written: `(Vec Ball)`.
    pub name: String,
    /// The size in bytes.
    pub size: u32,
    /// The alignment in bytes.
    pub align: u32,
    /// What its bytes mean.
    pub shape: Shape,
}

/// What a type's bytes mean. Each `u32` is the index of a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    /// `()`.
    Unit,
    /// `bool`.
    Bool,
    /// A signed integer of the node's size.
    Signed,
    /// An unsigned integer of the node's size.
    Unsigned,
    /// `f32` or `f64`.
    Float,
    /// `string`.
    String,
    /// A pointer, with its target if that is described.
    Pointer(Option<u32>),
    /// A Fn.
    Function,
    /// A Closure.
    Closure,
    /// A Callback.
    Callback,
    /// A Coroutine.
    Coroutine,
    /// An Array.
    Array {
        /// The type of its elements.
        element: u32,
        /// How many there are.
        count: u64,
    },
    /// A slice of these elements.
    Slice(u32),
    /// A Vec of these elements.
    Vec(u32),
    /// A Map.
    Map {
        /// A struct whose first two fields are the key and the value.
        entry: u32,
    },
    /// An Arena.
    Arena,
    /// A Form.
    Form,
    /// A struct.
    Struct {
        /// The name that it prints with.
        label: String,
        /// Its fields, in order.
        fields: Vec<Field>,
    },
    /// A C union.
    Union {
        /// The name that it prints with.
        label: String,
        /// Its members.
        fields: Vec<Field>,
    },
    /// A tag, then the fields of the variant that has it.
    Enum {
        /// The name before each variant's. Option has none: it prints as `(Some 3)`.
        label: Option<String>,
        /// The integer that it starts with.
        tag: Tag,
        /// Its variants, in order.
        variants: Vec<Variant>,
    },
}

/// The integer type of an enum's tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag {
    /// The size in bytes.
    pub size: u8,
    /// Whether it is signed.
    pub signed: bool,
}

impl Tag {
    /// The number that these zero-extended bits stand for.
    pub fn number(self, bits: u64) -> i128 {
        let unused = 64 - 8 * u32::from(self.size);
        if self.signed { ((bits << unused) as i64 >> unused).into() } else { bits.into() }
    }

    /// The inverse of [`Tag::number`], if the type holds that number.
    pub fn bits(self, number: i128) -> Option<u64> {
        let bits = number as u64 & u64::MAX >> (64 - 8 * u32::from(self.size));
        (self.number(bits) == number).then_some(bits)
    }
}

/// A field of a struct, a union or a variant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// Its name.
    pub name: String,
    /// Its offset from the start of the struct, union or enum.
    pub offset: u32,
    /// For a bit-field, its bits from that byte on.
    pub bits: Option<BitRange>,
    /// Its type.
    pub node: u32,
}

/// A variant of an enum.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    /// Its name, without the enum's.
    pub name: String,
    /// The bits of the tag that selects it, zero-extended.
    pub tag: u64,
    /// Its payload.
    pub fields: Vec<Field>,
}
