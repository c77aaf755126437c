//! A thread's state in `flan` or in the agent's shared library, which are made of the same code. Its
//! distance from the thread pointer is the same for all threads, and is read from the GOT. In `flan`, the
//! linker makes each such read a constant.

use core::arch::asm;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::native::thread::Thread;

macro_rules! note_caller_and_jump {
    ($body:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "mov rax, qword ptr [rip + flan_thread@gottpoff]",
            "mov qword ptr fs:[rax], rbp",
            "mov qword ptr fs:[rax + 8], rsp",
            "jmp {}",
            ".cfi_endproc",
            sym $body,
        )
    };
}

/// How far a thread's state is from its thread pointer.
#[unsafe(export_name = "flan_thread_offset")]
static THREAD_OFFSET: AtomicUsize = AtomicUsize::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn note_offset() {
        let offset = (thread_state() as usize).wrapping_sub(super::flan_thread_pointer());
        THREAD_OFFSET.store(offset, Relaxed);
    }
    note_offset
};

#[inline(always)]
pub fn thread_state() -> *const Thread {
    let thread;
    // SAFETY: `fs:0` is the thread pointer.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + flan_thread@gottpoff]",
            out(reg) thread,
            options(pure, nomem, nostack),
        );
    }
    thread
}
