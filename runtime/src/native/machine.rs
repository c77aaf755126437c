//! The few things that need assembly: noting a caller, calling back, and jumping out.
//!
//! Backtraces follow the `rbp` chain, which Rust code need not keep. So an entry point notes its
//! caller's frame before any Rust runs, and a call back into Flan links to that frame again.

use core::arch::{asm, naked_asm};
use core::cell::Cell;
use core::mem::MaybeUninit;

use super::{sys, thread};

/// Exports a function that may signal or call back, and so needs [`Caller::of_entry`].
macro_rules! entry {
    (
        $(#[$doc:meta])*
        unsafe fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block
    ) => {
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) $(-> $result)? {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "mov qword ptr fs:[flan_thread@tpoff], rbp",
                "mov qword ptr fs:[flan_thread@tpoff + 8], rsp",
                "jmp {}",
                ".cfi_endproc",
                sym $name::body,
            )
        }

        mod $name {
            use super::*;
            // A C++ exception may pass through. Where Rust can unwind, it must be told so; where it
            // cannot, telling it would make it stop the exception.
            #[cfg(panic = "unwind")]
            pub unsafe extern "C-unwind" fn body($($parameter: $type),*) $(-> $result)? $body
            #[cfg(not(panic = "unwind"))]
            pub unsafe extern "C" fn body($($parameter: $type),*) $(-> $result)? $body
        }
    };
}

/// A point in the execution of compiled code. All zeros is nowhere.
#[derive(Clone, Copy, Default)]
pub struct Caller {
    pub instruction: usize,
    pub frame: usize,
    pub stack: usize,
}

impl Caller {
    /// Who called the `entry!` function that is running. Ask before calling back into Flan.
    #[inline]
    pub fn of_entry() -> Self {
        let [frame, stack] = thread::current().entry.each_ref().map(Cell::get);
        if stack == 0 {
            return Self::default();
        }
        // SAFETY: an entry stored its stack pointer, which points to its return address.
        Self { instruction: unsafe { *(stack as *const usize) }, frame, stack }
    }

    /// Calls compiled code as if from here. It gives 0, or what [`jump`] brought to `landing`.
    ///
    /// # Safety
    /// `function` is a C function that takes some or all of `arguments`.
    #[inline]
    pub unsafe fn call(self, function: usize, arguments: [usize; 2], landing: &Cell<usize>) -> i64 {
        // As in `entry!`, an exception may pass through.
        #[cfg(panic = "unwind")]
        // SAFETY: the two ABIs differ in nothing else.
        let call = unsafe {
            type Call =
                unsafe extern "C-unwind" fn(usize, usize, usize, &Cell<usize>, usize, usize) -> i64;
            core::mem::transmute::<*const (), Call>(call as *const ())
        };
        // SAFETY: as the caller promises.
        unsafe { call(arguments[0], arguments[1], function, landing, self.frame, self.instruction) }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn call(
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

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Sets how floats are rounded and flushed, as it was in a saved state.
pub fn restore_float_modes(saved: &sys::FloatState) {
    // SAFETY: the thread had these modes a moment ago.
    unsafe {
        asm!("fldcw [{}]", "ldmxcsr [{}]", in(reg) &saved.x87_control, in(reg) &saved.mxcsr, options(nostack));
    }
}

/// Overflows the stack now, if what follows would do so while it holds a lock, ours or libc's.
#[inline(never)]
pub fn probe_stack() {
    // Rust touches each page of a large frame.
    let room = MaybeUninit::<[u8; 12 << 10]>::uninit();
    core::hint::black_box(&room);
}
