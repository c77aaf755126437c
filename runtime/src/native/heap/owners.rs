//! Which addresses are the heap's: a table in two levels, read with no lock.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::sync::atomic::{AtomicPtr, AtomicU8};

use super::{LARGEST_SMALL, SPAN, sys};
use crate::abi::ADDRESS_BITS;

/// A table covers 4 GiB of addresses.
const TABLE_BITS: u32 = u32::BITS;

/// What is known of one table's addresses. Only the pages that are written take memory.
pub struct Owners {
    classes: [AtomicU8; (1 << TABLE_BITS) / SPAN],
    large_starts: [AtomicU8; (1 << TABLE_BITS) / LARGEST_SMALL],
}

const TABLE_COUNT: usize = 1 << (ADDRESS_BITS - TABLE_BITS);

static TABLES: [AtomicPtr<Owners>; TABLE_COUNT] = [const { AtomicPtr::new(ptr::null_mut()) }; _];

impl Owners {
    #[inline]
    pub fn of(address: usize) -> Option<&'static Self> {
        // SAFETY: a table is never unmapped once it is stored.
        unsafe { TABLES.get(address >> TABLE_BITS)?.load(Acquire).as_ref() }
    }

    #[inline]
    pub fn make_for(address: usize) -> Option<&'static Self> {
        Self::of(address).or_else(|| {
            let entry = TABLES.get(address >> TABLE_BITS)?;
            let table = sys::map_pages(size_of::<Self>())?;
            if entry.compare_exchange(ptr::null_mut(), table.cast(), AcqRel, Acquire).is_err() {
                // SAFETY: another thread's table was stored, so nothing has seen this one.
                unsafe { sys::unmap_pages(table, size_of::<Self>()) };
            }
            Self::of(address)
        })
    }

    /// The class of the span that holds `address`, or 0.
    #[inline]
    pub fn class(&self, address: usize) -> &AtomicU8 {
        &self.classes[address as u32 as usize / SPAN]
    }

    /// Says where a large block starts near `address`, or is 0. No two start that close together.
    #[inline]
    pub fn large_start(&self, address: usize) -> &AtomicU8 {
        &self.large_starts[address as u32 as usize / LARGEST_SMALL]
    }
}
