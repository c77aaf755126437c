//! How code that is built with `--check-memory` asks whether an address is dead.
//!
//! Each granule of addresses has an `i32` *note*, which is negative while it is dead:
//!
//! ```text
//! leaf = flan_memory_notes[(address >> LEAF_BITS) % LEAVES]
//! note = leaf[(address % (1 << LEAF_BITS)) >> GRANULE_BITS]
//! ```
//!
//! Once `flan_check_memory` has been called, both loads succeed for any address.

/// Every block starts at a granule, and no two share one.
pub const GRANULE_BITS: u32 = 4;
/// A leaf has the notes of 1 GiB.
pub const LEAF_BITS: u32 = 30;
/// Enough for the 48 bits of any target's addresses.
pub const LEAVES: usize = 1 << (48 - LEAF_BITS);
