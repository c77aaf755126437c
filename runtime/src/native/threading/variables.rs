//! Thread variables. Each is an ordinary global, which is the value of the thread that runs `main`.
//! Any other thread makes a zeroed copy when it first asks, and knows it by the global's address.

use alloc::vec::Vec;
use core::mem::{self, ManuallyDrop};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::belongings;
use crate::abi::Site;
use crate::native::lock::Lock;
use crate::native::memory::WIDEST_ALIGNMENT;
use crate::native::{conditions, sys, thread};

#[derive(Clone, Copy, PartialEq)]
pub struct OwnCopy {
    pub global: usize,
    pub address: usize,
}

/// One thread's, in the order of their globals. It is in [`OWNERS`] just while the Vec has capacity.
#[derive(Default)]
pub(super) struct Copies(Vec<OwnCopy>);

/// The address of each thread's [`Copies`], if it has any. A thread changes its own under this lock.
static OWNERS: Lock<Vec<usize>> = Lock::new(Vec::new());

/// Zeroed memory for a copy.
pub struct Room(usize);

impl Room {
    pub fn new(size: usize) -> Option<Self> {
        let size = size.max(1).next_multiple_of(WIDEST_ALIGNMENT);
        let room = sys::allocate_aligned(WIDEST_ALIGNMENT, size);
        (!room.is_null()).then(|| {
            // SAFETY: it was just allocated with this size.
            unsafe { room.write_bytes(0, size) };
            Self(room as usize)
        })
    }

    pub fn address(&self) -> usize {
        self.0
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // SAFETY: `new` had it from `allocate_aligned`, and a room has one owner.
        unsafe { sys::free_aligned(self.0 as *mut u8) };
    }
}

/// Every thread's copies.
pub fn all_copies() -> Vec<OwnCopy> {
    // SAFETY: an owner's list lasts while it is listed, and changes only under the lock.
    let copies = |&owner: &usize| unsafe { (*(owner as *const Copies)).0.iter().copied() };
    OWNERS.with(|owners| owners.iter().flat_map(copies).collect())
}

/// Replaces each thread's copies, and forgets those that have no successor.
///
/// # Safety
/// No other thread runs Flan code meanwhile, and each new address is a [`Room`]'s.
pub unsafe fn replace_copies(successor: impl Fn(OwnCopy) -> Option<OwnCopy>) {
    OWNERS.with(|owners| {
        for &owner in owners.iter() {
            // SAFETY: as the caller promises.
            let Copies(copies) = unsafe { &mut *(owner as *mut Copies) };
            copies.retain_mut(|copy| successor(*copy).map(|new| *copy = new).is_some());
            copies.sort_unstable_by_key(|copy| copy.global);
        }
    });
}

/// Frees this thread's copies, as it ends.
pub fn release() {
    belongings::if_any(|own| own.copies.release());
}

impl Copies {
    fn address(&self) -> usize {
        core::ptr::from_ref(self) as usize
    }

    #[cold]
    fn add(&mut self, index: usize, global: usize, size: usize) -> Option<usize> {
        let address = ManuallyDrop::new(Room::new(size)?).address();
        OWNERS.with(|owners| {
            if self.0.capacity() == 0 {
                owners.push(self.address());
            }
            self.0.insert(index, OwnCopy { global, address });
        });
        Some(address)
    }

    fn release(&mut self) {
        if self.0.capacity() > 0 {
            OWNERS.with(|owners| owners.retain(|&owner| owner != self.address()));
            mem::take(&mut self.0).into_iter().for_each(|copy| drop(Room(copy.address)));
        }
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        self.release();
    }
}

entry! {
    /// The address of this thread's value of a thread variable.
    unsafe fn flan_thread_variable(site: Site, global: usize, size: usize) -> usize {
        // What has no size may share its address with another variable.
        if thread::current().owns_globals.get() || size == 0 {
            return global;
        }
        let found = belongings::with(|own| {
            match own.copies.0.binary_search_by_key(&global, |copy| copy.global) {
                Ok(index) => Some(own.copies.0[index].address),
                Err(index) => own.copies.add(index, global, size),
            }
        });
        found.unwrap_or_else(|| conditions::out_of_memory(site, size as i64))
    }
}

/// The state of this thread's random numbers. As a thread variable, but a copy starts with a seed
/// of its own, so that threads do not repeat each other.
#[unsafe(no_mangle)]
pub extern "C" fn flan_thread_random(global: *mut u64) -> *mut u64 {
    /// Odd, and unrelated to the generator's own step, so the sequences start far apart.
    const SEED_STEP: u64 = 0xD1B5_4A32_D192_ED03;
    static NEXT_SEED: AtomicU64 = AtomicU64::new(SEED_STEP);
    if thread::current().owns_globals.get() {
        return global;
    }
    let seed = || NEXT_SEED.fetch_add(SEED_STEP, Relaxed);
    belongings::with(|own| core::ptr::from_mut(own.random.get_or_insert_with(seed)))
}
