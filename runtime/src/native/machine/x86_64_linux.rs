//! x86-64 under System V. How a thread's state is found depends on what the runtime is a part of.

#[cfg_attr(flan_library, path = "x86_64_linux/library.rs")]
#[cfg_attr(flan_loadable, path = "x86_64_linux/loadable.rs")]
#[cfg_attr(not(any(flan_library, flan_loadable)), path = "x86_64_linux/executable.rs")]
#[macro_use]
mod thread_local;

use core::arch::{global_asm, naked_asm};
use core::cell::Cell;

pub use self::thread_local::thread_state;
use super::Caller;
pub use super::x86_64::stack_pointer;
use crate::native::thread::Thread;

#[inline]
pub(super) fn noted_caller([frame, stack]: [usize; 2]) -> Caller {
    if stack == 0 {
        return Caller::default();
    }
    // SAFETY: an entry stored its stack pointer, which points to its return address.
    Caller { instruction: unsafe { *(stack as *const usize) }, frame, stack }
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

/// For a backend that does not read the thread pointer itself.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub extern "C" fn flan_thread_pointer() -> usize {
    naked_asm!(".cfi_startproc", "mov rax, qword ptr fs:[0]", "ret", ".cfi_endproc")
}

/// Its frame starts with a frame record for the caller that it stands in for. The registers that a
/// callee preserves come next, for [`jump`].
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
        "sub rsp, 72",
        ".cfi_def_cfa_offset 80",
        "mov [rsp], r8",
        "mov [rsp + 8], r9",
        "mov [rsp + 16], rbp",
        ".cfi_offset rbp, -64",
        "mov [rsp + 24], rbx",
        "mov [rsp + 32], r12",
        "mov [rsp + 40], r13",
        "mov [rsp + 48], r14",
        "mov [rsp + 56], r15",
        "mov rbp, rsp",
        "mov [rcx], rsp",
        "call rdx",
        "xor eax, eax",
        "mov rbp, [rsp + 16]",
        "add rsp, 72",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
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
        "mov rsp, rdi",
        "mov rax, rsi",
        "mov rbp, [rsp + 16]",
        "mov rbx, [rsp + 24]",
        "mov r12, [rsp + 32]",
        "mov r13, [rsp + 40]",
        "mov r14, [rsp + 48]",
        "mov r15, [rsp + 56]",
        "add rsp, 72",
        "ret",
    )
}
