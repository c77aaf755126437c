//! The layouts of a Vec and a Map, as offsets in bytes.
//!
//! The runtime's structs are the one statement of them in Rust. The prelude has to declare both again, and
//! `host/lower/tests/lower/runtime.rs` checks that it agrees.

use core::mem::offset_of;

use crate::native::map::RawMap;
use crate::native::vec::RawVec;

/// A string and a slice are just these two words, so a Vec can be read as either.
pub const ITEMS: u32 = offset_of!(RawVec, items) as u32;
pub const LEN: u32 = offset_of!(RawVec, len) as u32;
const _: () = assert!(ITEMS == 0 && LEN == 8);

pub const VEC_CAPACITY: u32 = offset_of!(RawVec, capacity) as u32;
pub const VEC_ALLOCATOR: u32 = offset_of!(RawVec, allocator) as u32;
pub const VEC_SIZE: u32 = size_of::<RawVec>() as u32;

/// A Map starts with the Vec of its entries, so it can be read as that.
pub const MAP_ENTRIES: u32 = offset_of!(RawMap, entries) as u32;
const _: () = assert!(MAP_ENTRIES == 0);

pub const MAP_SLOTS: u32 = offset_of!(RawMap, slots) as u32;
pub const MAP_IDENTITY: u32 = offset_of!(RawMap, identity) as u32;
pub const MAP_SIZE: u32 = size_of::<RawMap>() as u32;
