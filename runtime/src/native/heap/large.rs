//! Blocks of more than `LARGEST_SMALL` bytes: `malloc`'s, noted so that `free` knows them.

use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use super::owners::Owners;
use super::{GRAIN, LARGEST_SMALL, bad_free, machine, sys};

fn mark(address: usize) -> u8 {
    (address % LARGEST_SMALL / GRAIN + 1) as u8
}

/// Notes a block of malloc's. If there is no memory even for that, it can never be freed.
fn adopt(block: *mut u8) -> *mut u8 {
    let address = block as usize;
    if address != 0
        && let Some(owners) = Owners::make_for(address)
    {
        owners.large_start(address).store(mark(address), Relaxed);
    }
    block
}

/// Forgets a block, and says whether it was one.
fn disown(block: *mut u8) -> bool {
    let address = block as usize;
    let entry = Owners::of(address).map(|owners| owners.large_start(address));
    let entry =
        entry.filter(|it| address.is_multiple_of(GRAIN) && it.load(Relaxed) == mark(address));
    entry.inspect(|entry| entry.store(0, Relaxed)).is_some()
}

/// Memory aligned to 16, or null.
#[inline(never)]
pub fn allocate(size: usize) -> *mut u8 {
    machine::probe_stack();
    adopt(sys::malloc(size))
}

pub fn allocate_zeroed(size: usize) -> *mut u8 {
    machine::probe_stack();
    adopt(sys::calloc(1, size))
}

/// Grows a block, or gives null and leaves it as it was.
///
/// # Safety
/// If it moves, its old address is not used again.
pub unsafe fn grow(block: *mut u8, size: usize) -> *mut u8 {
    machine::probe_stack();
    if !disown(block) {
        bad_free(block as usize);
    }
    // SAFETY: it is malloc's.
    let moved = unsafe { sys::realloc(block, size) };
    if moved.is_null() {
        adopt(block);
        return ptr::null_mut();
    }
    adopt(moved)
}

/// Frees a large block, and ignores any other address.
///
/// # Safety
/// It is not used again.
#[inline(never)]
pub unsafe fn free(block: *mut u8) {
    if disown(block) {
        machine::probe_stack();
        // SAFETY: it is malloc's.
        unsafe { sys::free(block) }
    }
}
