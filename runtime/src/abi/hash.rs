//! The hash of a Map's key, and how a Map's table holds it.
//!
//! It starts as the process's seed, `flan_hash_seed`, and takes in each scalar of the key in turn:
//! an enum's tag before its fields, and a string as its `flan_hash_bytes`. Its high half is the
//! key's *fingerprint*. A *slot* of the table is 0 if it is free, and otherwise a key's hash with one more than
//! its entry's index in place of the low half.
//!
//! Two pieces of code go through a key: lowering's `content.rs` by its type, to emit code, and
//! `migrate/keys.rs` by its descriptor. Both take the arithmetic from here. The prelude has its own
//! `fingerprint-shift`, which `host/lower/tests/lower/runtime.rs` checks.

/// An odd number with no pattern in its bits: 2⁶⁴ over the golden ratio.
pub const HASH_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// How far a hash, or a slot, is shifted down to leave its fingerprint.
pub const FINGERPRINT_SHIFT: u32 = 32;

/// One operation on the hash.
#[derive(Clone, Copy)]
pub enum Mix {
    /// Multiplies by this.
    Multiply(u64),
    /// XORs it with itself, shifted down this far.
    FoldDown(u32),
}

/// What follows the XOR of a scalar into the hash. One multiplication would leave a change of the
/// top bit the same under every seed, so that the next scalar could cancel it.
pub const HASH_MIX: [Mix; 3] =
    [Mix::Multiply(HASH_MULTIPLIER), Mix::FoldDown(32), Mix::Multiply(HASH_MULTIPLIER)];

/// Takes one zero-extended scalar into a hash.
#[inline]
pub fn hash_step(hash: u64, word: u64) -> u64 {
    HASH_MIX.iter().fold(hash ^ word, |hash, mix| match *mix {
        Mix::Multiply(factor) => hash.wrapping_mul(factor),
        Mix::FoldDown(shift) => hash ^ hash >> shift,
    })
}
