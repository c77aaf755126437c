//! The root of the object that executables are linked with: the core, and what `std` would supply.

#![no_std]

extern crate alloc;

#[path = "abi/mod.rs"]
mod abi;
#[path = "native/mod.rs"]
mod native;

use core::alloc::{GlobalAlloc, Layout};

use native::sys;

struct Malloc;

// SAFETY: malloc aligns to 16 bytes, and the core asks for no more.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        sys::malloc(layout.size())
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block is malloc's.
        unsafe { sys::free(block) }
    }

    unsafe fn realloc(&self, block: *mut u8, _: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block is malloc's.
        unsafe { sys::realloc(block, size) }
    }
}

#[global_allocator]
static ALLOCATOR: Malloc = Malloc;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}

/// An undefined instruction: `udf`, or `ud2` twice.
const TRAP: u32 = if cfg!(target_arch = "aarch64") { 0 } else { 0x0B0F_0B0F };

// The precompiled `core` and `alloc` name these, but nothing unwinds. They are local symbols, so
// that the object needs no unwinder and takes the place of none.
core::arch::global_asm!(".text", ".p2align 2", "_Unwind_Resume:", "rust_eh_personality:", ".long {}", const TRAP);
