//! x86-64 under Microsoft's convention. Every function there has an unwind table, and backtraces use
//! those, so no caller is noted.

use core::arch::{asm, global_asm, naked_asm};
use core::cell::Cell;

use super::Caller;
pub use super::x86_64::stack_pointer;
use crate::native::thread::Thread;

macro_rules! note_caller_and_jump {
    ($body:path) => {
        core::arch::naked_asm!("jmp {}", sym $body)
    };
}

#[inline]
pub(super) fn noted_caller(_: [usize; 2]) -> Caller {
    Caller::default()
}

global_asm!(
    ".section .tls$,\"dw\"",
    ".p2align 4",
    ".globl flan_thread",
    "flan_thread: .zero {size}",
    ".text",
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
    // SAFETY: `gs:0x58` leads to the thread's block of variables for each module, and the loader has
    // stored this module's number in `_tls_index`.
    unsafe {
        asm!(
            "movl _tls_index(%rip), {0:e}",
            "movq %gs:0x58, {1}",
            "movq ({1}, {0}, 8), {0}",
            "leaq flan_thread@SECREL32({0}), {0}",
            out(reg) thread,
            out(reg) _,
            options(att_syntax, pure, nomem, nostack, preserves_flags),
        );
    }
    thread
}

// Below the registers that a callee preserves, its frame has the 32 bytes that a callee may use.
global_asm!(
    ".text",
    ".def flan_call_back; .scl 2; .type 32; .endef",
    ".globl flan_call_back",
    ".seh_proc flan_call_back",
    "flan_call_back:",
    ".irp register, rbp, rbx, rsi, rdi, r12, r13, r14, r15",
    "push \\register",
    ".seh_pushreg \\register",
    ".endr",
    "sub rsp, 200",
    ".seh_stackalloc 200",
    ".seh_endprologue",
    ".irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "movaps [rsp + 32 + 16 * (\\n - 6)], xmm\\n",
    ".endr",
    "mov [r9], rsp",
    "call r8",
    "xor eax, eax",
    "add rsp, 264",
    "ret",
    ".seh_endproc",
);

unsafe extern "C" {
    #[link_name = "flan_call_back"]
    pub(super) fn call(
        first: usize,
        second: usize,
        function: usize,
        landing: &Cell<usize>,
        frame: usize,
        instruction: usize,
    ) -> i64;
}

/// Makes the [`Caller::call`] that stored `landing` return `value`.
///
/// # Safety
/// That call is still running on this thread, and no frame inside it needs its destructors.
#[unsafe(naked)]
pub unsafe extern "C" fn jump(landing: usize, value: i64) -> ! {
    naked_asm!(
        "mov rsp, rcx",
        "mov rax, rdx",
        ".irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps xmm\\n, [rsp + 32 + 16 * (\\n - 6)]",
        ".endr",
        "add rsp, 200",
        ".irp register, r15, r14, r13, r12, rdi, rsi, rbx, rbp",
        "pop \\register",
        ".endr",
        "ret",
    )
}
