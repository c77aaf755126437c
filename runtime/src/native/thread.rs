//! Each thread's state.
//!
//! Stable `no_std` Rust has no thread-local statics, so it is declared in assembly. The runtime is
//! always part of the executable, which makes its address a constant offset from `fs`.

use core::arch::{asm, global_asm};
use core::cell::Cell;

use super::arena::Arena;
use super::chain::{Record, Segment};
use super::cursors::Cursors;
use super::failure::Protection;
use super::heap::Cache;

/// It starts as all zeros.
#[repr(C)]
pub struct Thread {
    /// The caller's `rbp` and `rsp` at the last `entry!` function, which stores them by offset.
    pub entry: [Cell<usize>; 2],
    /// The innermost record.
    pub chain: Cell<*const Record>,
    /// The innermost protected call, which is also on the chain.
    pub protection: Cell<Option<&'static Protection<'static>>>,
    /// Where allocations go, or null for the heap.
    pub arena: Cell<*mut Arena>,
    /// The spare stack in use, or null on the thread's own.
    pub segment: Cell<*const Segment>,
    /// The seed of gensyms, and how many have been made.
    pub gensyms: Cell<(u64, u64)>,
    /// The loops over Maps that are under way.
    pub(super) cursors: Cursors,
    pub cache: Cache,
}

global_asm!(
    ".pushsection .tbss.flan_thread,\"awT\",@nobits",
    ".p2align 4",
    ".globl flan_thread",
    ".hidden flan_thread",
    ".type flan_thread,@tls_object",
    "flan_thread: .zero {size}",
    ".size flan_thread,{size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

/// This thread's state. It is not `Sync`, so the reference cannot outlive the thread.
#[inline(always)]
pub fn current() -> &'static Thread {
    let thread: *const Thread;
    // SAFETY: `fs:0` is the thread pointer, and all zeros is a valid `Thread`.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "lea {0}, [{0} + flan_thread@tpoff]",
            out(reg) thread,
            options(pure, nomem, nostack, preserves_flags),
        );
        &*thread
    }
}
