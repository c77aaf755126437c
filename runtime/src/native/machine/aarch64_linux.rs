//! AArch64 under AAPCS64. The runtime is part of the executable, which puts a thread's state at a
//! constant offset from `tpidr_el0`.

use core::arch::{asm, global_asm, naked_asm};
use core::cell::Cell;

use super::Caller;
use crate::native::thread::Thread;

macro_rules! note_caller_and_jump {
    ($body:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "mrs x9, tpidr_el0",
            "add x9, x9, :tprel_hi12:flan_thread",
            "add x9, x9, :tprel_lo12_nc:flan_thread",
            "stp x29, x30, [x9]",
            "b {}",
            ".cfi_endproc",
            sym $body,
        )
    };
}

/// The caller's stack pointer is not noted. A backtrace needs only an address below its frames.
#[inline]
pub(super) fn noted_caller([frame, instruction]: [usize; 2]) -> Caller {
    Caller { instruction, frame, stack: stack_pointer() }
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

/// Compiled code adds this to what [`flan_thread_pointer`] gives, which here is the state itself.
#[unsafe(export_name = "flan_thread_offset")]
static THREAD_OFFSET: i64 = 0;

#[unsafe(no_mangle)]
pub extern "C" fn flan_thread_pointer() -> *const Thread {
    thread_state()
}

#[inline(always)]
pub fn thread_state() -> *const Thread {
    let thread;
    // SAFETY: `tpidr_el0` is the thread pointer.
    unsafe {
        asm!(
            "mrs {0}, tpidr_el0",
            "add {0}, {0}, :tprel_hi12:flan_thread",
            "add {0}, {0}, :tprel_lo12_nc:flan_thread",
            out(reg) thread,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    thread
}

/// Its frame starts with a frame record for the caller that it stands in for. Its own comes next,
/// and then the registers that a callee preserves, for [`jump`].
#[unsafe(naked)]
pub(super) unsafe extern "C" fn call(
    first: usize,
    second: usize,
    function: usize,
    landing: &Cell<usize>,
    frame: usize,
    instruction: usize,
) -> i64 {
    naked_asm!(
        ".cfi_startproc",
        "stp x4, x5, [sp, -176]!",
        ".cfi_def_cfa_offset 176",
        "stp x29, x30, [sp, 16]",
        ".cfi_offset x29, -160",
        ".cfi_offset x30, -152",
        "stp x19, x20, [sp, 32]",
        "stp x21, x22, [sp, 48]",
        "stp x23, x24, [sp, 64]",
        "stp x25, x26, [sp, 80]",
        "stp x27, x28, [sp, 96]",
        "stp d8, d9, [sp, 112]",
        "stp d10, d11, [sp, 128]",
        "stp d12, d13, [sp, 144]",
        "stp d14, d15, [sp, 160]",
        "mov x29, sp",
        "str x29, [x3]",
        "blr x2",
        "mov x0, 0",
        "ldp x29, x30, [sp, 16]",
        "add sp, sp, 176",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

/// Makes the [`Caller::call`] that stored `landing` return `value`.
///
/// # Safety
/// That call is still running on this thread, and no frame inside it needs its destructors.
#[unsafe(naked)]
pub unsafe extern "C" fn jump(landing: usize, value: i64) -> ! {
    naked_asm!(
        "mov sp, x0",
        "mov x0, x1",
        "ldp x29, x30, [sp, 16]",
        "ldp x19, x20, [sp, 32]",
        "ldp x21, x22, [sp, 48]",
        "ldp x23, x24, [sp, 64]",
        "ldp x25, x26, [sp, 80]",
        "ldp x27, x28, [sp, 96]",
        "ldp d8, d9, [sp, 112]",
        "ldp d10, d11, [sp, 128]",
        "ldp d12, d13, [sp, 144]",
        "ldp d14, d15, [sp, 160]",
        "add sp, sp, 176",
        "ret",
    )
}

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}
