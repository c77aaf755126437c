//! Where the core meets a dev build's typed storage, which is not part of it. In any other build
//! there is no ledger, and no element asks for one.

use core::ops::Range;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::arena::Region;
use super::tracking::Origin;
use super::vec::RawVec;
use crate::abi::Element;

pub trait Ledger: Sync {
    fn owns(&self, block: *mut u8) -> bool;

    /// Moves or extends a Vec's storage, or gives null and leaves it as it was.
    ///
    /// # Safety
    /// It is a valid Vec of the origin's elements, whose allocator is settled.
    unsafe fn grow(&self, vec: &RawVec, origin: Origin, capacity: usize) -> *mut u8;

    /// Says whether the block was its own.
    ///
    /// # Safety
    /// The block is not used again.
    unsafe fn free(&self, block: *mut u8) -> bool;

    /// # Safety
    /// They are the two blocks of one Map.
    unsafe fn note_table(&self, entries: *mut u8, table: *mut u64);

    /// Has a block count as freed, though its memory is not to be used until [`Self::release`]. If it is
    /// the ledger's, this gives the bytes that say so.
    ///
    /// # Safety
    /// The block is live, and is not used again.
    unsafe fn hold(&self, block: *mut u8) -> Option<Range<usize>>;

    /// Says whether the block was its own.
    ///
    /// # Safety
    /// It has been held, and this is its one release.
    unsafe fn release(&self, block: *mut u8) -> bool;

    /// Frees a chunk that [`Self::reset`] has put in the quarantine.
    fn release_chunk(&self, memory: Range<usize>);

    /// Forgets a block that an arena's Vec has grown out of, unless the arena must yet free it itself.
    fn leave(&self, block: *mut u8) -> bool;

    /// Ends an arena's typed blocks.
    fn reset(&self, region: &'static Region);
}

static LEDGER: AtomicPtr<&'static dyn Ledger> = AtomicPtr::new(ptr::null_mut());

pub fn install(ledger: &'static &'static dyn Ledger) {
    LEDGER.store(ptr::from_ref(ledger).cast_mut(), Release);
}

#[inline]
pub fn get() -> Option<&'static dyn Ledger> {
    // SAFETY: it is null, or what `install` was given.
    unsafe { LEDGER.load(Acquire).as_ref() }.copied()
}

/// The ledger, if these elements are typed.
#[inline]
pub fn of(element: Element) -> Option<&'static dyn Ledger> {
    if element.kind() == 0 { None } else { get() }
}
