//! Where the core meets a dev build's typed storage, which is not part of it. In any other build
//! there is no ledger, and no element asks for one.

use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::arena::Region;
use super::vec::RawVec;
use crate::abi::Element;

pub trait Ledger: Sync {
    fn owns(&self, block: *mut u8) -> bool;

    /// Moves or extends a Vec's storage, or gives null and leaves it as it was.
    ///
    /// # Safety
    /// It is a valid Vec of such elements, whose allocator is settled.
    unsafe fn grow(&self, vec: &RawVec, element: Element, capacity: usize) -> *mut u8;

    /// Says whether the block was its own.
    ///
    /// # Safety
    /// The block is not used again.
    unsafe fn free(&self, block: *mut u8) -> bool;

    /// # Safety
    /// They are the two blocks of one Map.
    unsafe fn note_table(&self, entries: *mut u8, table: *mut u64);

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
