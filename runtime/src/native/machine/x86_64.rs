//! What x86-64 has on every system.

use core::arch::asm;
use core::arch::x86_64::{__cpuid, __cpuid_count, _xgetbv};

use crate::native::sys;

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Ends the program with a message, unless the processor has all that the psABI lists for x86-64-v3.
#[unsafe(no_mangle)]
pub extern "C" fn flan_require_x86_64_v3() {
    const MESSAGE: &str = "error: this program was built for x86-64-v3, and this processor lacks \
        AVX2 or another of its features; build it again without --cpu\n";
    /// FMA, MOVBE, OSXSAVE, AVX and F16C, in leaf 1.
    const FEATURES: u32 = 1 << 12 | 1 << 22 | 1 << 27 | 1 << 28 | 1 << 29;
    /// BMI1, AVX2 and BMI2, in leaf 7.
    const LATER_FEATURES: u32 = 1 << 3 | 1 << 5 | 1 << 8;
    const LZCNT: u32 = 1 << 5;
    const SYSTEM_SAVES_YMM: u64 = 0b110;
    let is_v3 = __cpuid(1).ecx & FEATURES == FEATURES
        // SAFETY: OSXSAVE says that the instruction can be used.
        && unsafe { _xgetbv(0) } & SYSTEM_SAVES_YMM == SYSTEM_SAVES_YMM
        && __cpuid_count(7, 0).ebx & LATER_FEATURES == LATER_FEATURES
        && __cpuid(0x8000_0001).ecx & LZCNT != 0;
    if !is_v3 {
        sys::write_error(MESSAGE.as_bytes());
        sys::_exit(1);
    }
}
