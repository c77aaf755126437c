//! Blocks whose freeing waits until it is known that a live change will stay.

use alloc::vec::Vec;
use core::cell::Cell;

use crate::native::thread;

/// Addresses in order, each with whether the program has freed it.
pub struct Pins(Vec<(usize, Cell<bool>)>);

impl Pins {
    pub fn new(mut addresses: Vec<usize>) -> Self {
        addresses.sort_unstable();
        addresses.dedup();
        Self(addresses.into_iter().map(|address| (address, Cell::new(false))).collect())
    }

    /// Runs `work`, during which this thread neither frees nor moves these blocks.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let current = &thread::current().cache.pins;
        let outer = current.replace(self);
        let result = work();
        current.set(outer);
        result
    }

    /// Frees the blocks that the program freed meanwhile.
    pub fn release(self) {
        for (address, _) in self.0.into_iter().filter(|(_, freed)| freed.get()) {
            // SAFETY: the program is done with it.
            unsafe { super::free(address as *mut u8) }
        }
    }

    #[cold]
    fn find(&self, block: *mut u8) -> Option<&Cell<bool>> {
        let index = self.0.binary_search_by_key(&(block as usize), |pin| pin.0).ok()?;
        Some(&self.0[index].1)
    }
}

/// If the block is pinned, the mark that says that it was freed.
#[inline(always)]
pub fn of<'a>(block: *mut u8) -> Option<&'a Cell<bool>> {
    // SAFETY: `during` keeps them alive for as long as they are current.
    unsafe { thread::current().cache.pins.get().as_ref() }?.find(block)
}
