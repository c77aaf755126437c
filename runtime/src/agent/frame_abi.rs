//! The frame records that a dev build keeps, as the compiler writes them and the agent reads them.
//!
//! A record is three words in its function's stack frame:
//!
//! | word | holds |
//! |---|---|
//! | 0 | the record's own address, xor [`FRAME_MAGIC`]; zero once the frame is left |
//! | 1 | the address of an encoded [`FrameDescriptor`] in the function's module |
//! | 2 | as a `u32`, the index of the current [`Point`] |
//!
//! Records are not linked, so entering a function touches no shared word. The agent finds them by
//! scanning the stack, which also carries it across C frames.

use std::{iter, slice};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::RegistryKey;
pub use crate::native::sites::{ANCHOR_COUNT, anchored_site};
use crate::storage::TypeId;

/// Its top bits keep word 0 from ever being an address or a small number.
pub const FRAME_MAGIC: u64 = 0xF1A9_F4A3_E5C0_7D35;

/// Where the frame of a closure or a handler holds the address of the enclosing function's.
pub const LINK: u32 = 24;

/// What is known of one version of a function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FrameDescriptor {
    pub name: String,
    /// The key of the function's cell, or of the global that it initialises.
    pub key: RegistryKey,
    /// Hashes of the layouts, variables and cells that its code counts on.
    pub assumptions: Vec<u64>,
    pub points: Vec<Point>,
    pub locals: Vec<Local>,
    pub inlined: Vec<InlinedCall>,
    pub loops: Vec<Loop>,
    pub reloads: Vec<Reload>,
    /// For a closure or a handler, which then has a [`LINK`].
    pub enclosing: Option<Enclosing>,
    /// If the function can wait, where the frame holds the address of its activation.
    pub activation: Option<u32>,
}

/// A place where the function can be found waiting or stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub site: u64,
    /// The last local to have come into scope. The rest follow through [`Local::outer`].
    pub innermost_local: Option<u32>,
    /// The number of the [`WaitingPlace`](super::waiting_abi::WaitingPlace) whose call this is.
    pub place: Option<u32>,
    /// The innermost [`InlinedCall`] that it is in. Its site and its locals are then the callee's.
    pub inlined: Option<u32>,
    /// The [`Loop`] that it is in, if code goes on from it there without bringing the record up to date.
    pub in_loop: Option<u32>,
}

/// A call whose callee's code is part of the function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InlinedCall {
    /// The callee's.
    pub name: String,
    /// Absent if the call never goes on once it has stopped, and so cannot outlast a change.
    pub version: Option<Version>,
    /// Where its caller is meanwhile.
    pub call: Point,
    /// For a closure.
    pub enclosing: Option<Enclosing>,
}

/// The frame that a closure was made in, which is still running.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enclosing {
    /// How many [`LINK`]s lead to its record.
    pub links: u32,
    /// How many inlined calls deep it is in that record.
    pub calls: u32,
    /// How many of its locals were in scope.
    pub locals: u32,
}

/// What an inlined function's own [`FrameDescriptor`] would say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub key: RegistryKey,
    pub assumptions: Vec<u64>,
}

/// An outermost loop. In it the record is true only during a call, and once a check has failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    /// The point that is true anywhere in it, but for the values of the locals that are `changing`.
    pub start: u32,
    pub changing: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Local {
    /// Empty for one of the compiler's own.
    pub name: String,
    /// Tells it from the other locals of its definition.
    pub number: u32,
    pub outer: Option<u32>,
    /// Where its slot is, in bytes from the record.
    pub offset: u32,
    /// Whether the slot holds the value's address rather than the value.
    pub indirect: bool,
    pub ty: TypeId,
    pub access: Access,
}

/// What a local's slot is to the function's own code.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Access {
    /// The language does not let the local be assigned.
    ReadOnly,
    /// The code has the value in registers too.
    Copy,
    /// The value lives there, or where the slot leads.
    Home,
}

/// At a point that is a poll, the code goes on with what the copy of this local then holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reload {
    pub point: u32,
    pub local: u32,
}

impl FrameDescriptor {
    /// The locals that are in scope at a point, outermost first.
    pub fn in_scope(&self, point: &Point) -> Vec<&Local> {
        let local = |index: Option<u32>| self.locals.get(index? as usize);
        let inward = iter::successors(local(point.innermost_local), |last| local(last.outer));
        let mut locals = Vec::from_iter(inward);
        locals.reverse();
        locals
    }
}

impl Local {
    /// Where its value is.
    ///
    /// # Safety
    /// It is in scope in the frame whose record is at `record`.
    pub unsafe fn address_in(&self, record: usize) -> usize {
        let slot = record + self.offset as usize;
        // SAFETY: the slot is in the frame.
        if self.indirect { unsafe { (slot as *const usize).read_volatile() } } else { slot }
    }
}

/// Position-independent bytes that need no alignment: a `u32` length, then that many more.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    bytes.extend([0; 4]);
    let mut bytes = postcard::to_extend(value, bytes).expect("a Vec has room");
    let length = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// # Safety
/// What [`encode`] gave is at `address`.
pub unsafe fn decode<T: DeserializeOwned>(address: usize) -> Option<T> {
    // SAFETY: as the caller promises.
    let bytes = unsafe {
        let length = (address as *const u32).read_unaligned();
        slice::from_raw_parts((address + size_of::<u32>()) as *const u8, length as usize)
    };
    postcard::from_bytes(bytes).ok()
}
