//! Blocks whose freeing, and arenas whose reset, wait until it is known that a live change will
//! stay.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::native::arena::Region;
use crate::native::memory::Allocator;
use crate::native::thread;
use crate::native::tracking::Ending;

/// Addresses of blocks and names of arenas, in order, each with whether the program has ended it.
pub(super) struct PinTable(Vec<(usize, EndMark)>);

/// Whether the program has freed a pinned block, or reset a pinned arena. Threads that have a [`Loan`]
/// share it.
#[derive(Default)]
pub struct EndMark(AtomicBool);

impl EndMark {
    pub fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn set(&self, is_ended: bool) {
        self.0.store(is_ended, Relaxed);
    }
}

/// While it lasts, this thread neither frees nor moves what is pinned. There is one at a time.
pub struct Pins(Box<PinTable>);

impl Pins {
    pub fn new(mut blocks: Vec<usize>, arenas: impl IntoIterator<Item = Allocator>) -> Self {
        // A wild address may have `ARENA_BIT`, and would then be taken for an arena.
        blocks.retain(|&block| Allocator(block as u64).is_heap());
        blocks.extend(arenas.into_iter().map(|arena| arena.0 as usize));
        blocks.sort_unstable();
        blocks.dedup();
        let table =
            Box::new(PinTable(blocks.into_iter().map(|it| (it, EndMark::default())).collect()));
        thread::current().cache.pins.set(&raw const *table);
        Self(table)
    }

    /// Frees and resets what the program meant to.
    pub fn release(self) {
        for word in self.into_ended() {
            match Allocator(word as u64) {
                arena if !arena.is_heap() => Region::in_any_generation(arena).recycle(),
                // SAFETY: the program is done with it.
                _ => unsafe { Allocator::HEAP.free(word as *mut u8, Ending::Freed) },
            }
        }
    }

    /// Leaves all as if the program had freed and reset nothing.
    pub fn cancel(self) {
        let words = self.into_ended().into_iter().map(|word| Allocator(word as u64));
        words.filter(|word| !word.is_heap()).for_each(Region::revive);
    }

    fn into_ended(self) -> Vec<usize> {
        self.0.0.iter().filter(|(_, ended)| ended.get()).map(|&(word, _)| word).collect()
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        thread::current().cache.pins.set(ptr::null());
    }
}

/// One thread's pins, or none, for another that runs Flan code on its behalf.
#[derive(Clone, Copy, Default)]
pub struct Loan(usize);

impl Loan {
    pub fn of_this_thread() -> Self {
        Self(thread::current().cache.pins.get() as usize)
    }

    /// # Safety
    /// This thread takes another loan before the pins are dropped.
    pub unsafe fn take(self) {
        thread::current().cache.pins.set(self.0 as *const PinTable);
    }
}

impl PinTable {
    #[cold]
    fn find(&self, word: usize) -> Option<&EndMark> {
        let index = self.0.binary_search_by_key(&word, |pin| pin.0).ok()?;
        Some(&self.0[index].1)
    }
}

#[inline(always)]
fn table<'a>() -> Option<&'a PinTable> {
    // SAFETY: `Pins` keeps it alive for as long as it is current.
    unsafe { thread::current().cache.pins.get().as_ref() }
}

#[inline(always)]
pub fn any() -> bool {
    table().is_some()
}

/// If the block is pinned, the mark that says that it was freed.
#[inline(always)]
pub fn of<'a>(block: *mut u8) -> Option<&'a EndMark> {
    table()?.find(block as usize)
}

/// If the arena is pinned, the mark that says that it was reset.
pub fn of_arena<'a>(arena: Allocator) -> Option<&'a EndMark> {
    table()?.find(arena.0 as usize)
}
