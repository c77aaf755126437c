//! Blocks of more than `LARGEST_SMALL` bytes: `malloc`'s, noted so that `free` knows them.
//!
//! The note outlasts the block, so that a second `free` is caught. Meanwhile `malloc` may give the
//! same address to C, and `free` must leave that alone. So each block starts a little way into what
//! `malloc` gave, where C's memory seldom starts, and [`sys::could_be_mallocs`] settles the rest.

use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use super::owners::Owners;
use super::{GRAIN, LARGEST_SMALL, bad_free, machine, sys};
use crate::native::ledger;
use crate::native::memory::WIDEST_ALIGNMENT;
use crate::native::tracking::{self, Mode};

/// A block starts one grain or two into its memory, whichever aligns it to this.
const LONGEST_PREFIX: usize = WIDEST_ALIGNMENT;
/// Added to a block's mark once it is freed.
const FREED: u8 = 0x80;

/// What [`Owners::large_start`] holds for a block at this address: which grain it starts at, from 1.
fn mark(address: usize) -> u8 {
    (address % LARGEST_SMALL / GRAIN + 1) as u8
}

fn prefix(memory: *mut u8) -> usize {
    LONGEST_PREFIX - memory as usize % LONGEST_PREFIX
}

/// Makes a block of what malloc gave. If there is no memory to note it, it can never be freed.
fn adopt(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        return memory;
    }
    let block = memory.wrapping_add(prefix(memory));
    // SAFETY: the word is in the prefix.
    unsafe { block.cast::<usize>().sub(1).write(prefix(memory) / GRAIN) };
    if let Some(owners) = Owners::make_for(block as usize) {
        owners.large_start(block as usize).store(mark(block as usize), Relaxed);
    }
    block
}

/// Notes that a block is freed, and gives malloc's address for it. It stops the program if the
/// block is free already, and gives nothing for any other address.
fn disown(block: *mut u8) -> Option<*mut u8> {
    let address = Some(block as usize).filter(|address| address.is_multiple_of(GRAIN))?;
    let entry = Owners::of(address)?.large_start(address);
    if entry.load(Relaxed) == mark(address) {
        entry.store(mark(address) | FREED, Relaxed);
        // SAFETY: `adopt` wrote it.
        let grains = unsafe { block.cast::<usize>().sub(1).read() };
        return Some(block.wrapping_sub(grains * GRAIN));
    }
    if entry.load(Relaxed) == mark(address) | FREED && !sys::could_be_mallocs(address) {
        bad_free(address);
    }
    None
}

/// Forgets the freed blocks in memory that an arena has taken since: any address there is valid.
pub fn forget_freed(memory: Range<usize>) {
    for address in memory.clone().step_by(LARGEST_SMALL).chain([memory.end - 1]) {
        if let Some(entry) = Owners::of(address).map(|owners| owners.large_start(address)) {
            let _ = entry.fetch_update(Relaxed, Relaxed, |mark| (mark & FREED != 0).then_some(0));
        }
    }
}

/// Memory that is aligned for any type, or null.
#[inline(never)]
pub fn allocate(size: usize) -> *mut u8 {
    machine::probe_stack();
    adopt(sys::malloc(size.saturating_add(LONGEST_PREFIX)))
}

pub fn allocate_zeroed(size: usize) -> *mut u8 {
    machine::probe_stack();
    adopt(sys::calloc(1, size.saturating_add(LONGEST_PREFIX)))
}

/// Grows a block, or gives null and leaves it as it was.
///
/// # Safety
/// It has `old_size` bytes. If it moves, its old address is not used again.
pub unsafe fn grow(block: *mut u8, old_size: usize, size: usize) -> *mut u8 {
    machine::probe_stack();
    let Some(memory) = disown(block) else { bad_free(block as usize) };
    // SAFETY: it is malloc's.
    let moved = unsafe { sys::realloc(memory, size.saturating_add(LONGEST_PREFIX)) };
    if moved.is_null() {
        adopt(memory);
        return ptr::null_mut();
    }
    if prefix(moved) != prefix(memory) {
        // SAFETY: there is room for the longer prefix.
        unsafe { ptr::copy(moved.add(prefix(memory)), moved.add(prefix(moved)), old_size) };
    }
    adopt(moved)
}

/// Frees a large block or a typed one, and ignores any other address.
///
/// # Safety
/// It is not used again.
#[inline(never)]
pub unsafe fn free(block: *mut u8) {
    // SAFETY: as the caller promises.
    let is_typed = ledger::get().is_some_and(|ledger| unsafe { ledger.free(block) });
    if !is_typed && tracking::mode() == Mode::Valgrind {
        // SAFETY: as the caller promises.
        unsafe { tracking::free_under_valgrind(block) }
    } else if !is_typed && let Some(memory) = disown(block) {
        machine::probe_stack();
        // SAFETY: it is malloc's.
        unsafe { sys::free(memory) }
    }
}
