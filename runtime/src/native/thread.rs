//! Each thread's state.
//!
//! Stable `no_std` Rust has no thread-local statics, so [`machine`] declares it in assembly.

use core::cell::Cell;
use core::mem::offset_of;
use core::ops::Range;

use super::arena::Arena;
use super::chain::{Record, Segment, visits};
use super::cursors::Cursors;
use super::failure::Protection;
use super::heap::Cache;
use super::threading::belongings::Belongings;
use super::threading::pool::Job;
use super::threading::presence::{Presence, ThreadKind};
use super::{machine, sys};
use crate::abi::edge;

/// It starts as all zeros.
#[repr(C)]
pub struct Thread {
    /// What the last `entry!` function noted of its caller. It stores them by offset.
    pub entry: [Cell<usize>; 2],
    /// The innermost record. Read it through `visits::settled_chain`.
    pub chain: Cell<*const Record>,
    /// How far the thread may fill [`output`](super::output)'s buffer. While this is not 0, compiled
    /// code calls `flan_before_c` before it calls C.
    pub output_limit: Cell<usize>,
    /// The Fn that Flan code is calling. An entry that finds itself here was not called by C.
    pub(super) callee: Cell<usize>,
    /// In a live program, the frame that called C last.
    pub departure: Cell<usize>,
    /// What `chain` stands for while it is a light visit's word.
    pub root_chain: Cell<*const Record>,
    pub visits: visits::List,
    /// Whether `flan_adopt_thread` has nothing left to do. It is 0 or 1.
    pub is_adopted: Cell<usize>,
    pub presence: Presence,
    pub kind: Cell<ThreadKind>,
    /// The job that it is helping with, if it is one of the pool's, or null.
    pub(super) job: Cell<*const Job>,
    /// Whether its thread variables are the globals themselves: it runs `main`, or macros.
    pub owns_globals: Cell<bool>,
    /// What it frees when it ends, or null. Read it with `threading::belongings::with`.
    pub(super) belongings: Cell<*mut Belongings>,
    /// The bounds of the stack that it began on, once they have been asked for.
    pub stack: Cell<[usize; 2]>,
    /// The innermost protected call, which is also on the chain.
    pub protection: Cell<Option<&'static Protection<'static>>>,
    /// Where allocations go, or null for the heap. Read it with `chain::arena`.
    pub arena: Cell<*mut Arena>,
    /// The spare stack in use, or null on the thread's own.
    pub segment: Cell<*const Segment>,
    /// The seed of gensyms, and how many have been made.
    pub gensyms: Cell<(u64, u64)>,
    /// The loops over Maps that are under way.
    pub(super) cursors: Cursors,
    pub cache: Cache,
}

const _: () = {
    assert!(offset_of!(Thread, chain) == edge::CHAIN as usize);
    assert!(offset_of!(Thread, output_limit) == edge::BEFORE_C as usize);
    assert!(offset_of!(Thread, root_chain) == edge::ROOT_CHAIN as usize);
    assert!(offset_of!(Thread, visits.len) == edge::LISTED as usize);
    assert!(offset_of!(Thread, callee) == edge::CALLEE as usize);
    assert!(offset_of!(Thread, is_adopted) == edge::ADOPTED as usize);
    assert!(offset_of!(Thread, presence.whereabouts) == edge::WHEREABOUTS as usize);
    assert!(offset_of!(Thread, presence.is_calm) == edge::IS_CALM as usize);
    assert!(offset_of!(Thread, departure) == edge::DEPARTURE as usize);
};

/// The stack that this thread began on, or nothing if libc cannot say.
pub fn own_stack() -> Range<usize> {
    let known = &current().stack;
    if known.get() == [0, 0] {
        let Range { start, end } = sys::stack_bounds().unwrap_or(1..1);
        known.set([start, end]);
    }
    known.get()[0]..known.get()[1]
}

/// This thread's state. It is not `Sync`, so the reference cannot outlive the thread.
#[inline(always)]
pub fn current() -> &'static Thread {
    // SAFETY: it is thread-local storage of that size, which starts as zeros, and those are a `Thread`.
    unsafe { &*machine::thread_state() }
}
