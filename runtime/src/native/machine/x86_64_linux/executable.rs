//! A thread's state in an executable, where the linker knows its distance from the thread pointer.

use core::arch::{asm, naked_asm};

use crate::native::thread::Thread;

macro_rules! note_caller_and_jump {
    ($body:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "mov qword ptr fs:[flan_thread@tpoff], rbp",
            "mov qword ptr fs:[flan_thread@tpoff + 8], rsp",
            "jmp {}",
            ".cfi_endproc",
            sym $body,
        )
    };
}

/// Not code, but an `i64`: how far a thread's state is from its thread pointer. Stable Rust has no
/// other way to export a word that only the linker knows. It is negative, so its upper half is -1.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn flan_thread_offset() {
    naked_asm!(".long flan_thread@tpoff", ".long -1")
}

#[inline(always)]
pub fn thread_state() -> *const Thread {
    let thread;
    // SAFETY: `fs:0` is the thread pointer.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "lea {0}, [{0} + flan_thread@tpoff]",
            out(reg) thread,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    thread
}
