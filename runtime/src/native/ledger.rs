//! Where the core meets a dev build's typed storage, which is not part of it. In any other build
//! there is no ledger, and no element asks for one.

use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::arena::Region;
use super::memory::Allocator;
use crate::abi::Element;

pub trait Ledger: Sync {
    fn owns(&self, block: *mut u8) -> bool;

    /// A Vec's storage, or null.
    fn allocate(&self, allocator: Allocator, element: Element, capacity: usize) -> *mut u8;

    /// Makes a Vec's storage longer where it is, if it can.
    ///
    /// # Safety
    /// The block is a Vec's, or null.
    unsafe fn extend(&self, allocator: Allocator, block: *mut u8, capacity: usize) -> bool;

    /// # Safety
    /// The block is not used again.
    unsafe fn free(&self, block: *mut u8);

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

/// The ledger, if the block is typed storage.
#[inline]
pub fn owner(block: *mut u8) -> Option<&'static dyn Ledger> {
    get().filter(|ledger| ledger.owns(block))
}
