//! The heap. It knows its own blocks by address, so freeing anything else does nothing.
//!
//! A small block comes from a span that holds one size. Each thread keeps up to two batches of free
//! blocks of each size, and takes a lock only to trade a whole batch with the shared pool, so
//! memory that one thread frees reaches the others. Spans keep their size for ever: that is the
//! price of a `free` with no bookkeeping. A large block is `malloc`'s.

pub mod large;
mod owners;
pub mod pins;

use alloc::vec::Vec;
use core::cell::Cell;
use core::ffi::c_void;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use self::owners::Owners;
use super::failure::{Incident, Reason};
use super::faults::Fault;
use super::lock::Lock;
use super::memory::Allocator;
use super::reciprocal::Reciprocal32;
use super::{arena, machine, sys, thread, tracking};
use crate::abi::Site;

pub const LARGEST_SMALL: usize = 1024;
/// Class `n` has blocks of `n * GRAIN` bytes. Class 0 means "not a small block".
const GRAIN: usize = 16;
const CLASSES: usize = LARGEST_SMALL / GRAIN + 1;
const SPAN: usize = 1 << 16;
/// Spans are mapped a huge page's worth at a time.
const CHUNK: usize = 2 << 20;
const BATCH_BYTES: usize = 8 << 10;

/// Mixed with a block's address, this marks it as free.
pub const FREE_MARK: usize = 0xF4EE_B10C_5EED_D1CE;

#[repr(C)]
pub struct FreeBlock {
    pub next: *mut FreeBlock,
    pub mark: usize,
}

/// A list of free blocks of one class.
struct Batch {
    first: *mut FreeBlock,
    count: usize,
}

// SAFETY: whoever holds a batch owns its blocks.
unsafe impl Send for Batch {}

struct Shelf {
    first: Cell<*mut FreeBlock>,
    /// How many more blocks the list may take. It starts at 0, so a thread's first use is noticed.
    room: Cell<usize>,
}

/// One thread's free blocks.
pub struct Cache {
    shelves: [Shelf; CLASSES],
    /// A full batch, so that a list at its limit does not trade at every call.
    spares: [Cell<*mut FreeBlock>; CLASSES],
    registered: Cell<bool>,
    pins: Cell<*const pins::PinTable>,
    /// In a dev build, the ledger's free blocks for this thread, or null.
    pub typed: Cell<*mut ()>,
    /// The arena's region that it reset last, or the heap for none.
    pub idle_region: Cell<Allocator>,
    pub tracking: tracking::Local,
}

struct Pool {
    batches: [Vec<Batch>; CLASSES],
    /// What is left of each class's newest span, and of the newest chunk.
    spans: [Range<usize>; CLASSES],
    chunk: Range<usize>,
}

static POOL: Lock<Pool> = Lock::new(Pool {
    batches: [const { Vec::new() }; CLASSES],
    spans: [const { 0..0 }; CLASSES],
    chunk: 0..0,
});

/// Of each class's size.
static RECIPROCALS: [Reciprocal32; CLASSES] = {
    assert!(Reciprocal32::is_exact(LARGEST_SMALL, SPAN));
    let mut table = [Reciprocal32(0); CLASSES];
    let mut class = 1;
    while class < CLASSES {
        table[class] = Reciprocal32::of(class * GRAIN);
        class += 1;
    }
    table
};

#[inline]
fn class_at(address: usize) -> usize {
    Owners::of(address).map_or(0, |owners| owners.class(address).load(Relaxed).into())
}

#[inline]
fn class_for(size: usize) -> usize {
    size.max(1).div_ceil(GRAIN)
}

fn batch_limit(class: usize) -> usize {
    BATCH_BYTES / (class * GRAIN)
}

impl Pool {
    fn new_span(&mut self, class: usize) -> Option<usize> {
        if self.chunk.is_empty() {
            let start = sys::map_aligned_pages(CHUNK)? as usize;
            if self.chunk.end != 0 {
                // Not for the first chunk, so that a small program stays small.
                sys::prefer_huge_pages(start as *mut u8, CHUNK);
            }
            self.chunk = start..start + CHUNK;
        }
        let span = self.chunk.start;
        Owners::make_for(span)?.class(span).store(class as u8, Relaxed);
        self.chunk.start += SPAN;
        Some(span)
    }

    fn take(&mut self, class: usize) -> Option<Batch> {
        if let Some(batch) = self.batches[class].pop() {
            return Some(batch);
        }
        let size = class * GRAIN;
        if self.spans[class].len() < size {
            let span = self.new_span(class)?;
            self.spans[class] = span..span + SPAN;
        }
        let Range { start, end } = self.spans[class];
        let count = ((end - start) / size).min(batch_limit(class));
        self.spans[class].start += count * size;
        let mut first = ptr::null_mut();
        for index in (0..count).rev() {
            let block = (start + index * size) as *mut FreeBlock;
            // SAFETY: the block is in the unused part of the span.
            unsafe { (*block).next = first };
            first = block;
        }
        Some(Batch { first, count })
    }
}

impl Cache {
    /// Has it emptied when its thread ends.
    pub fn register(&self) {
        if !self.registered.replace(true) {
            static EMPTY: sys::AtThreadEnd = sys::AtThreadEnd::new(thread_ends);
            EMPTY.request(1);
        }
    }

    /// Fills an empty shelf.
    #[cold]
    fn refill(&self, class: usize) -> Option<()> {
        self.register();
        let spare = self.spares[class].take();
        let batch = match spare.is_null() {
            true => POOL.with(|pool| pool.take(class))?,
            false => Batch { first: spare, count: batch_limit(class) },
        };
        self.shelves[class].first.set(batch.first);
        self.shelves[class].room.set(batch_limit(class) - batch.count);
        Some(())
    }

    /// Empties a shelf that has no room, and puts `block` on it.
    ///
    /// # Safety
    /// As for [`Shelf::put`].
    #[cold]
    #[inline(never)]
    unsafe fn make_room(&self, class: usize, block: *mut FreeBlock) {
        self.register();
        let shelf = &self.shelves[class];
        let older = self.spares[class].get();
        if !older.is_null() {
            POOL.with(|pool| {
                pool.batches[class].push(Batch { first: older, count: batch_limit(class) })
            });
        }
        self.spares[class].set(shelf.first.take());
        shelf.room.set(batch_limit(class));
        // SAFETY: as the caller promises.
        unsafe { shelf.put(block) }
    }
}

impl Shelf {
    /// # Safety
    /// The block is of this shelf's class, is on no list, and is not used again.
    #[inline]
    unsafe fn put(&self, block: *mut FreeBlock) {
        self.room.set(self.room.get() - 1);
        let next = self.first.replace(block);
        // SAFETY: as the caller promises, and the least block has room for these words.
        unsafe { block.write(FreeBlock { next, mark: block as usize ^ FREE_MARK }) }
    }
}

extern "C" fn thread_ends(_: *mut c_void) {
    let cache = &thread::current().cache;
    cache.registered.set(false);
    tracking::hand_over();
    arena::share_idle_region();
    POOL.with(|pool| {
        for class in 1..CLASSES {
            let (shelf, limit) = (&cache.shelves[class], batch_limit(class));
            let listed = Batch { first: shelf.first.take(), count: limit - shelf.room.take() };
            let spare = Batch { first: cache.spares[class].take(), count: limit };
            pool.batches[class]
                .extend([listed, spare].into_iter().filter(|it| !it.first.is_null()));
        }
    });
}

/// A small block, if this thread has one at hand.
#[inline(always)]
pub fn take_cached(size: usize) -> Option<*mut u8> {
    let shelf = thread::current().cache.shelves.get(class_for(size))?;
    // SAFETY: a listed block is free, and ours.
    let block = unsafe { shelf.first.get().as_mut() }?;
    shelf.first.set(block.next);
    shelf.room.set(shelf.room.get() + 1);
    block.mark = 0;
    Some(ptr::from_mut(block).cast())
}

/// Memory aligned to 16, or null.
#[inline]
pub fn allocate(size: usize) -> *mut u8 {
    if size > LARGEST_SMALL {
        return large::allocate(size);
    }
    let refilled =
        || thread::current().cache.refill(class_for(size)).and_then(|()| take_cached(size));
    take_cached(size).or_else(refilled).unwrap_or(ptr::null_mut())
}

/// Frees a block of the heap's, and ignores any other address.
///
/// # Safety
/// A block of the heap's is not used again.
#[inline(always)]
pub unsafe fn free(block: *mut u8) {
    if let Some(freed) = pins::of(block) {
        return freed.set(true);
    }
    let address = block as usize;
    let class = class_at(address);
    if !(1..CLASSES).contains(&class) {
        // SAFETY: as the caller promises.
        return unsafe { large::free(block) };
    }
    let block = block.cast::<FreeBlock>();
    let starts_block = RECIPROCALS[class].divides((address % SPAN) as u32);
    let cache = &thread::current().cache;
    // SAFETY: a span is never unmapped, and what is put on a shelf has just been found to start a
    // block of this class that is not free.
    unsafe {
        if !starts_block || (*block).mark == address ^ FREE_MARK {
            bad_free(address)
        } else if cache.shelves[class].room.get() == 0 {
            cache.make_room(class, block);
        } else {
            cache.shelves[class].put(block);
        }
    }
}

#[cold]
pub fn bad_free(address: usize) -> ! {
    Incident::here(Reason::Fault(Fault::BadFree(address)), Site(0)).fail()
}
