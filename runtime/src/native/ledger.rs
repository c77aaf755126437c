//! Where the core meets a dev build's typed storage, which is not part of it. In any other build
//! there is no ledger, and no element asks for one.

use core::ops::Range;

use super::arena::Region;
use super::late_bound::LateBound;
use super::tracking::Origin;
use super::vec::RawVec;
use crate::abi::Element;

pub trait Ledger: Sync {
    /// Whether an address is in typed storage.
    fn owns(&self, block: *mut u8) -> bool;

    /// Moves or extends a Vec's storage, or gives null and leaves it as it was.
    ///
    /// # Safety
    /// It is a valid Vec of the origin's elements, whose allocator is settled.
    unsafe fn grow(&self, vec: &RawVec, origin: Origin, capacity: usize) -> *mut u8;

    /// The program's `free`. It does nothing, and gives false, for a block that is not the ledger's.
    ///
    /// # Safety
    /// The block is not used again.
    unsafe fn free(&self, block: *mut u8) -> bool;

    /// Notes where a Map's table is, so that a migration can rebuild it.
    ///
    /// # Safety
    /// They are the two blocks of one Map.
    unsafe fn note_table(&self, entries: *mut u8, table: *mut u64);

    /// Has a block count as freed, though its memory is not to be used until [`Self::release`]. If it is
    /// the ledger's, this gives the bytes that say so.
    ///
    /// # Safety
    /// The block is live, and is not used again.
    unsafe fn hold(&self, block: *mut u8) -> Option<Range<usize>>;

    /// Lets a block that has been held be used again, or gives false if it is not the ledger's.
    ///
    /// # Safety
    /// It has been held, and this is its one release.
    unsafe fn release(&self, block: *mut u8) -> bool;

    /// Frees a chunk that [`Self::reset`] has put in the quarantine.
    fn release_chunk(&self, memory: Range<usize>);

    /// Forgets a block that an arena's Vec has grown out of. It gives false for a migration's copy,
    /// which stays until the arena frees it.
    fn leave(&self, block: *mut u8) -> bool;

    /// Ends an arena's typed blocks.
    fn reset(&self, region: &'static Region);
}

static LEDGER: LateBound<&&dyn Ledger> = LateBound::new();

pub fn install(ledger: &'static &'static dyn Ledger) {
    LEDGER.set(Some(ledger));
}

#[inline]
pub fn get() -> Option<&'static dyn Ledger> {
    LEDGER.get().copied()
}

/// The ledger, if these elements are typed.
#[inline]
pub fn of(element: Element) -> Option<&'static dyn Ledger> {
    if element.kind() == 0 { None } else { get() }
}
