//! A thread's state in a library, which is found through a TLS descriptor. glibc has room at a fixed
//! distance from the thread pointer for less than one library's state, once a process has started.
//!
//! A descriptor's function should keep every register but rax. Before 2.40, glibc's loses the vector
//! registers whenever it has to allocate.

use core::arch::asm;

use crate::native::thread::Thread;

/// No entry point takes more than one float.
macro_rules! note_caller_and_jump {
    ($body:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "sub rsp, 8",
            ".cfi_def_cfa_offset 16",
            "movq qword ptr [rsp], xmm0",
            "lea rax, [rip + flan_thread@tlsdesc]",
            "call qword ptr [rax + flan_thread@tlscall]",
            "movq xmm0, qword ptr [rsp]",
            "add rsp, 8",
            ".cfi_def_cfa_offset 8",
            "mov qword ptr fs:[rax], rbp",
            "mov qword ptr fs:[rax + 8], rsp",
            "jmp {}",
            ".cfi_endproc",
            sym $body,
        )
    };
}

/// For compiled code.
#[unsafe(no_mangle)]
extern "C" fn flan_thread_state(state: &mut *const Thread) {
    *state = thread_state();
}

#[inline(always)]
pub fn thread_state() -> *const Thread {
    let thread;
    // SAFETY: it is the psABI's sequence, and `fs:0` is the thread pointer.
    unsafe {
        asm!(
            "lea rax, [rip + flan_thread@tlsdesc]",
            "call qword ptr [rax + flan_thread@tlscall]",
            "add rax, qword ptr fs:[0]",
            out("rax") thread,
            out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
            out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
            out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
            out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
            options(pure, nomem),
        );
    }
    thread
}
