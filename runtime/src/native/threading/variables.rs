//! Thread variables. Each is an ordinary global, which is the value of the thread that runs `main`.
//! Any other thread makes a zeroed copy when it first asks, and knows it by the global's address.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::belongings;
use crate::abi::Site;
use crate::native::lock::Lock;
use crate::native::{conditions, sys, thread};

#[derive(Clone, Copy, PartialEq)]
pub struct OwnCopy {
    pub global: usize,
    pub address: usize,
}

/// One thread's, in the order of their globals.
#[derive(Default)]
pub(super) struct Copies(Vec<OwnCopy>);

static ALL: Lock<Vec<OwnCopy>> = Lock::new(Vec::new());

/// Calls `body` with every thread's copies. None is made or freed meanwhile.
pub fn with_copies<R>(body: impl FnOnce(&[OwnCopy]) -> R) -> R {
    ALL.with(|all| body(all))
}

impl Drop for Copies {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            ALL.with(|all| all.retain(|copy| !self.0.contains(copy)));
        }
        // SAFETY: they are `calloc`'s, and their thread is ending.
        self.0.iter().for_each(|copy| unsafe { sys::free(copy.address as *mut u8) });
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
            let copies = &mut own.copies.0;
            match copies.binary_search_by_key(&global, |copy| copy.global) {
                Ok(index) => Some(copies[index].address),
                Err(index) => add_copy(copies, index, global, size),
            }
        });
        found.unwrap_or_else(|| conditions::out_of_memory(site, size as i64))
    }
}

#[cold]
fn add_copy(copies: &mut Vec<OwnCopy>, index: usize, global: usize, size: usize) -> Option<usize> {
    let address = Some(sys::calloc(1, size) as usize).filter(|&address| address != 0)?;
    copies.insert(index, OwnCopy { global, address });
    ALL.with(|all| all.push(OwnCopy { global, address }));
    Some(address)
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
