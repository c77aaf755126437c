//! Frames on the heap, which callbacks and coroutines are made of.
//!
//! A function that can reach `(yield)` is compiled twice. Its *resumable form* keeps its locals in a
//! [`HeapFrame`], and is a C function of a [`Passed`]. It yields by returning, with the number of its
//! place in its frame, and goes on from there when it is called again. A callback's frame holds the
//! locals that it has copied.

use core::ffi::c_char;
use core::mem::offset_of;
use core::sync::atomic::AtomicUsize;

/// One version of some code that has a [`HeapFrame`].
#[repr(C)]
pub struct Routine {
    /// A callback's is a closure's code, whose environment is the frame.
    pub code: usize,
    pub name: *const c_char,
    /// In a live program an encoded `Description`, and otherwise 0.
    pub description: usize,
    /// That of its frames, in bytes.
    pub size: usize,
    /// In a live program, how many frames it has. They keep its module loaded.
    pub frames: AtomicUsize,
}

// SAFETY: its name is never written.
unsafe impl Sync for Routine {}

/// The locals follow it. In a live program each is a word instead: the address of a typed block, or
/// 0 if the local has no value yet.
#[repr(C)]
pub struct HeapFrame {
    pub routine: &'static Routine,
    /// The frame of the call that this one is in the middle of, or null.
    pub callee: *mut HeapFrame,
    /// Where it is suspended. It is [`NOWHERE`] before it starts and once it has returned.
    pub place: u32,
    /// Not 0 if it is entered only to run its `defer`s.
    pub is_cancelled: u32,
}

pub const NOWHERE: u32 = 0;
/// The place of a coroutine's first frame, once it has passed its arguments on to its callee.
pub const HANDED_OVER: u32 = u32::MAX;

/// What a resumable form is called with. A word for each scalar of its arguments follows, or for the
/// address of one that lives in memory. Only closures are passed again when it goes on.
#[repr(C)]
pub struct Passed {
    pub frame: *mut HeapFrame,
    pub environment: usize,
    /// For a prelude function, the position of the user's call.
    pub site: u64,
    /// Where the result goes, or 0 if nobody wants it.
    pub result: usize,
}

/// Says how to get from the address of some code to its resumable form.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Lead {
    pub code: usize,
    pub target: usize,
    pub kind: LeadKind,
}

#[repr(u64)]
#[derive(Clone, Copy, PartialEq)]
pub enum LeadKind {
    /// The target is the [`Routine`].
    Routine,
    /// The code calls whatever is in the cell that is the target.
    Cell,
    /// Likewise, but the target is a word with the cell's address.
    CellInSlot,
    /// It is a closure's code that calls the Fn which is its environment.
    Fn,
    /// Likewise for a Callback.
    Callback,
}

/// A module's leads follow it.
#[repr(C)]
pub struct Leads {
    pub count: usize,
    /// Not 0 once they are in the order of their code.
    pub is_sorted: AtomicUsize,
}

/// A Callback or a Coroutine is the address of its *holder*, above a count of the holder's earlier
/// uses. It is alive for as long as the holder has that very word at [`HOLDER_HANDLE`].
pub const GENERATION_BITS: u32 = 19;
/// The low bits of a holder's address, which are 0 and are left out.
pub const HOLDER_ALIGNMENT_BITS: u32 = 3;
pub const HOLDER_HANDLE: u32 = 0;
pub const HOLDER_FRAME: u32 = 8;

pub const ROUTINE_CODE: u32 = offset_of!(Routine, code) as u32;
pub const FRAME_ROUTINE: u32 = offset_of!(HeapFrame, routine) as u32;
pub const FRAME_CALLEE: u32 = offset_of!(HeapFrame, callee) as u32;
pub const FRAME_PLACE: u32 = offset_of!(HeapFrame, place) as u32;
pub const FRAME_IS_CANCELLED: u32 = offset_of!(HeapFrame, is_cancelled) as u32;
pub const FRAME_LOCALS: u32 = size_of::<HeapFrame>() as u32;
pub const PASSED_FRAME: u32 = offset_of!(Passed, frame) as u32;
pub const PASSED_ENVIRONMENT: u32 = offset_of!(Passed, environment) as u32;
pub const PASSED_SITE: u32 = offset_of!(Passed, site) as u32;
pub const PASSED_RESULT: u32 = offset_of!(Passed, result) as u32;
pub const PASSED_ARGUMENTS: u32 = size_of::<Passed>() as u32;
