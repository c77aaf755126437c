//! Memcheck's client requests, by the numbers in valgrind's `valgrind.h` and `memcheck.h`.

use core::ops::Range;

const MALLOCLIKE_BLOCK: usize = 0x1301;
const FREELIKE_BLOCK: usize = 0x1302;
const MAKE_MEM_NOACCESS: usize = (b'M' as usize) << 24 | (b'C' as usize) << 16;
const MAKE_MEM_DEFINED: usize = MAKE_MEM_NOACCESS + 2;
const CHECK_MEM_IS_ADDRESSABLE: usize = MAKE_MEM_NOACCESS + 4;
const GET_VBITS: usize = MAKE_MEM_NOACCESS + 8;

/// What `GET_VBITS` gives for bytes that can be used, and for those that cannot.
const ADDRESSABLE: usize = 1;
const UNADDRESSABLE: usize = 3;

/// Gives zero, and does nothing, unless a tool of valgrind's knows the request.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
#[cold]
fn request(code: usize, [first, second, third, fourth]: [usize; 4]) -> usize {
    let (words, mut result) = ([code, first, second, third, fourth, 0], 0);
    // SAFETY: the rotations come to two whole turns, and the exchange changes nothing.
    unsafe {
        core::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(),
            inout("rdx") result,
            options(nostack),
        );
    }
    result
}

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
fn request(_: usize, _: [usize; 4]) -> usize {
    0
}

fn state_of(address: usize) -> usize {
    let mut bits = 0u8;
    request(GET_VBITS, [address, &raw mut bits as usize, 1, 0])
}

/// Valgrind's other tools measure the program, which must then run as it always does.
pub fn is_memcheck() -> bool {
    let byte = 0u8;
    state_of(&raw const byte as usize) == ADDRESSABLE
}

pub fn allocated(block: usize, size: usize) {
    let (red_zone, is_defined) = (0, 1);
    request(MALLOCLIKE_BLOCK, [block, size, red_zone, is_defined]);
}

pub fn freed(block: usize) {
    request(FREELIKE_BLOCK, [block, 0, 0, 0]);
}

pub fn forbid(memory: Range<usize>) {
    request(MAKE_MEM_NOACCESS, [memory.start, memory.len(), 0, 0]);
}

pub fn allow(memory: Range<usize>) {
    request(MAKE_MEM_DEFINED, [memory.start, memory.len(), 0, 0]);
}

/// Whether an address is mapped, and yet may not be used.
pub fn is_freed(address: usize) -> bool {
    state_of(address) == UNADDRESSABLE && crate::native::sys::is_readable(address)
}

/// Has memcheck say what it knows of an address that may not be used.
pub fn report_access(address: usize) {
    request(CHECK_MEM_IS_ADDRESSABLE, [address, 1, 0, 0]);
}
