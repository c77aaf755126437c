//! Keeps MinGW's own versions of libm's functions out of an executable. They use the x87, whose sine
//! has few right digits near a multiple of pi, and their `round` takes 0.49999999999999994 to 1.

use core::arch::global_asm;

// The system's C library has these, but MinGW's import library gives only their addresses.
global_asm!(
    ".text",
    ".irp name, sin, sinf, cos, cosf, tanf, asinf, acosf, atanf, atan2, atan2f, exp, expf, log, logf, log10f, pow, powf",
    ".globl \\name",
    "\\name: jmpq *__imp_\\name(%rip)",
    ".endr",
    options(att_syntax),
);

unsafe extern "C" {
    safe fn trunc(number: f64) -> f64;
    safe fn truncf(number: f32) -> f32;
}

#[unsafe(no_mangle)]
extern "C" fn round(number: f64) -> f64 {
    // With the number just below a half, the sum is never rounded up to the next whole one.
    trunc(number + 0.5_f64.next_down().copysign(number))
}

#[unsafe(no_mangle)]
extern "C" fn roundf(number: f32) -> f32 {
    truncf(number + 0.5_f32.next_down().copysign(number))
}
