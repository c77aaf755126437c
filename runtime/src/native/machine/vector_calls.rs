//! Moves vectors between memory and System V's registers, for code whose backend cannot: it has no
//! vectors, or none of 32 bytes for this processor.
//!
//! Without AVX there is no `ymm` register, and so no C that takes one. A Flan Fn is called as C is,
//! though, so on such a processor the upper halves travel in `xmm8` to `xmm15`.

use core::arch::naked_asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicU8;

use crate::abi::{VectorCall, VectorRegisters};

/// [`UNKNOWN`] until [`test_for_avx`] has asked the processor, and then 0 or 1.
static HAS_AVX: AtomicU8 = AtomicU8::new(UNKNOWN);
const UNKNOWN: u8 = 2;

/// Sets the zero flag unless AVX can be used, and changes no register.
#[unsafe(naked)]
unsafe extern "C" fn test_for_avx() {
    naked_asm!(
        "cmp byte ptr [rip + {known}], {unknown}",
        "jne 3f",
        "push rax; push rbx; push rcx; push rdx",
        "mov eax, 1; cpuid",
        "not ecx; test ecx, {avx_and_xgetbv}",
        "jnz 2f",
        "xor ecx, ecx; xgetbv",
        "not eax; test eax, {system_saves_ymm}",
        "2: sete byte ptr [rip + {known}]",
        "pop rdx; pop rcx; pop rbx; pop rax",
        "3: cmp byte ptr [rip + {known}], 0",
        "ret",
        known = sym HAS_AVX,
        unknown = const UNKNOWN,
        avx_and_xgetbv = const 1 << 28 | 1 << 27,
        system_saves_ymm = const 0b110,
    )
}

/// Stores the vector argument registers. A C function calls it before anything else.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn flan_store_vectors(registers: *mut VectorRegisters) {
    naked_asm!(
        "call {test_for_avx}",
        "jz 2f",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "vmovups [rdi + {vectors} + 32 * \\n], ymm\\n",
        ".endr",
        "vzeroupper",
        "ret",
        "2:",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups [rdi + {vectors} + 32 * \\n], xmm\\n",
        ".endr",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "movups [rdi + {vectors} + 32 * (\\n - 8) + 16], xmm\\n",
        ".endr",
        "ret",
        test_for_avx = sym test_for_avx,
        vectors = const offset_of!(VectorRegisters, vectors),
    )
}

/// Loads them. A C function whose result is a vector calls it last.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn flan_load_vectors(registers: *const VectorRegisters) {
    naked_asm!(
        // Half by half, as they were just stored.
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movups xmm\\n, [rdi + {vectors} + 32 * \\n]",
        ".endr",
        "call {test_for_avx}",
        "jz 2f",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "vinsertf128 ymm\\n, ymm\\n, [rdi + {vectors} + 32 * \\n + 16], 1",
        ".endr",
        "ret",
        "2:",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "movups xmm\\n, [rdi + {vectors} + 32 * (\\n - 8) + 16]",
        ".endr",
        "ret",
        test_for_avx = sym test_for_avx,
        vectors = const offset_of!(VectorRegisters, vectors),
    )
}

/// Makes a call, with its stack arguments aligned to 32, and leaves the results in its registers.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn flan_vector_call(call: *mut VectorCall) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push rdi",
        // Pushing the words one by one also probes the stack.
        "mov rcx, [rdi + {stack_bytes}]",
        "sub rsp, rcx; and rsp, -32; add rsp, rcx",
        "jmp 3f",
        "2: push qword ptr [rdi + {stack} + rcx]",
        "3: sub rcx, 8",
        "jae 2b",
        "call {load_vectors}",
        "mov r11, [rdi + {function}]",
        "lea r10, [rdi + {integers}]",
        "mov rdi, [r10]; mov rsi, [r10 + 8]; mov rdx, [r10 + 16]",
        "mov rcx, [r10 + 24]; mov r8, [r10 + 32]; mov r9, [r10 + 40]",
        // For a variadic callee: at most this many vector registers are in use.
        "mov eax, 8",
        "call r11",
        "mov rdi, [rbp - 8]",
        "mov [rdi + {integers}], rax; mov [rdi + {integers} + 8], rdx",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "jmp {store_vectors}",
        ".cfi_endproc",
        load_vectors = sym flan_load_vectors,
        store_vectors = sym flan_store_vectors,
        integers = const offset_of!(VectorCall, registers.integers),
        function = const offset_of!(VectorCall, function),
        stack_bytes = const offset_of!(VectorCall, stack_bytes),
        stack = const size_of::<VectorCall>(),
    )
}

const _: () = assert!(offset_of!(VectorCall, registers) == 0, "a call is passed as its registers");
