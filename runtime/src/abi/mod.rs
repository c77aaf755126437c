//! What compiled code and the runtime agree on. The compiler writes these; the runtime reads them.

mod bits;
pub mod collections;
mod descriptor;
pub mod edge;
mod encoded;
mod form;
mod hash;
pub mod notes;
pub mod resumable;
mod spec;
mod vector_call;

pub use bits::BitRange;
pub use descriptor::{Descriptor, Field, Node, Shape, Tag, Variant};
pub use encoded::{FieldView, List, ShapeView, TypeView, VariantView};
pub use form::{Form, MACRO_ENTRY, ORIGIN_TEMPLATE, ORIGIN_UNSIGNED, Step, Template, steps, tag};
pub use hash::{FINGERPRINT_SHIFT, HASH_MIX, HASH_MULTIPLIER, Mix, hash_step};
pub use spec::{Align, Spec, Style};
pub use vector_call::{VectorCall, VectorRegisters};

/// The bytes of its stack, 8-aligned, that a caller lends to a `flan_*_push` function.
pub const RECORD_SIZE: u32 = 40;

/// The sink that is standard output. Any that is not a stream is the address of a `(Vec u8)`.
pub const STDOUT: u64 = 1;
/// The sink that is standard error.
pub const STDERR: u64 = 2;
/// Added to either stream for every write of a `print` but the last, so that it comes out whole.
pub const UNFINISHED: u64 = 4;

/// With the IR's name for an atomic operation after it, a C symbol that is lowered to that operation.
pub const ATOMIC_PREFIX: &str = "flan_atomic.";

/// The qualified name of the prelude's tuples, which their descriptors have as a label.
pub const TUPLE: &str = "std/Tuple";
/// Likewise for its Simds.
pub const SIMD: &str = "std/Simd";
/// Likewise for what a catch-all handler is given.
pub const ANY_ERROR: &str = "std/AnyError";

/// Set in a Vec's `allocator` when its storage is an arena's.
pub const ARENA_BIT: u64 = 1 << 63;
/// The low bits of such a word are the address of its region, without the zeros that alignment puts at
/// the end. The region starts with that same word, until it is reset.
pub const REGION_ALIGNMENT_BITS: u32 = 4;
/// How many bits an address of the program's has.
pub const ADDRESS_BITS: u32 = if cfg!(target_arch = "aarch64") { 48 } else { 47 };
/// The low bits of a region's word. Only dev builds, which run on the host, have this in their code.
pub const REGION_ADDRESS_MASK: u64 = (1 << (ADDRESS_BITS - REGION_ALIGNMENT_BITS)) - 1;

/// What is allocated: the size of an element, and in a dev build the number of its kind above that.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Element(u64);

impl Element {
    pub const fn typed(size: u32, kind: u32) -> Self {
        Self((kind as u64) << 32 | size as u64)
    }

    #[inline(always)]
    pub const fn size(self) -> usize {
        self.0 as u32 as usize
    }

    /// Zero if it has no type.
    #[inline(always)]
    pub const fn kind(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// The number that stands for a type, from its qualified name, such as `std/BoundsError`.
pub const fn type_id(name: &str) -> u64 {
    // FNV-1a.
    let bytes = name.as_bytes();
    let mut hash = 0xCBF2_9CE4_8422_2325;
    let mut index = 0;
    while index < bytes.len() {
        hash = (hash ^ bytes[index] as u64).wrapping_mul(0x100_0000_01B3);
        index += 1;
    }
    hash
}

/// A source position in one word: `file << 48 | line << 22 | column`. Zero is unknown.
/// The compiler packs it, and the runtime only reads it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site(pub u64);

impl Site {
    const LAST_LINE: u32 = (1 << 26) - 1;
    const LAST_COLUMN: u32 = (1 << 22) - 1;

    /// The number given to `flan_register_file`.
    pub const fn file(self) -> u16 {
        (self.0 >> 48) as u16
    }

    /// The line, from 1.
    pub const fn line(self) -> u32 {
        (self.0 >> 22) as u32 & Self::LAST_LINE
    }

    /// The column, from 1.
    pub const fn column(self) -> u32 {
        self.0 as u32 & Self::LAST_COLUMN
    }
}
