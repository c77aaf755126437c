//! The heap. It knows its own blocks by address, so freeing anything else does nothing.
//!
//! A small block comes from a span that holds one size. Each thread keeps up to two batches of free
//! blocks of each size, and takes a lock only to trade a whole batch with the shared pool, so memory
//! that one thread frees reaches the others. Spans keep their size for ever: that is the price of a
//! `free` with no bookkeeping. A large block is `malloc`'s, behind a header that marks it as ours.

use alloc::vec::Vec;
use core::cell::Cell;
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::{AtomicPtr, AtomicU8, Ordering::Relaxed};

use super::failure::{Incident, Reason};
use super::faults::Fault;
use super::lock::Lock;
use super::{machine, sys, thread};
use crate::abi::Site;

pub const LARGEST_SMALL: usize = 1024;
/// Class `n` has blocks of `n * GRAIN` bytes. Class 0 means "not a small block".
const GRAIN: usize = 16;
const CLASSES: usize = LARGEST_SMALL / GRAIN + 1;
const SPAN: usize = 1 << 16;
/// Spans are mapped a huge page's worth at a time.
const CHUNK: usize = 2 << 20;
const BATCH_BYTES: usize = 8 << 10;

/// Mixed with a block's address, these mark a free small block and a live large one.
const FREE_MARK: usize = 0xF4EE_B10C_5EED_D1CE;
const LARGE_MARK: usize = 0x1A46_EB10_C0FF_EE15;

#[repr(C)]
struct FreeBlock {
    next: *mut FreeBlock,
    mark: usize,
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
}

struct Pool {
    batches: [Vec<Batch>; CLASSES],
    /// What is left of each class's newest span, and of the newest chunk.
    spans: [(usize, usize); CLASSES],
    chunk: (usize, usize),
    /// The key whose destructor empties a cache when its thread ends.
    key: Option<u32>,
}

static POOL: Lock<Pool> = Lock::new(Pool {
    batches: [const { Vec::new() }; CLASSES],
    spans: [(0, 0); CLASSES],
    chunk: (0, 0),
    key: None,
});

/// The class of each span in 4 GiB of addresses.
type Classes = [AtomicU8; (1 << 32) / SPAN];

static CLASSES_BY_ADDRESS: [AtomicPtr<Classes>; 1 << 15] =
    [const { AtomicPtr::new(ptr::null_mut()) }; 1 << 15];

/// For each class, the `m` such that an offset is a multiple of its size if `offset * m < m`.
static RECIPROCALS: [u32; CLASSES] = {
    let mut table = [0; CLASSES];
    let mut class = 1;
    while class < CLASSES {
        table[class] = u32::MAX / (class * GRAIN) as u32 + 1;
        class += 1;
    }
    table
};

#[inline]
fn class_at(address: usize) -> usize {
    let classes =
        CLASSES_BY_ADDRESS.get(address >> 32).map_or(ptr::null_mut(), |it| it.load(Relaxed));
    // SAFETY: a table is never unmapped.
    unsafe { classes.as_ref() }
        .map_or(0, |it| it[address as u32 as usize / SPAN].load(Relaxed).into())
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
        if self.chunk.0 == self.chunk.1 {
            let start = map_chunk()?;
            if self.chunk.1 != 0 {
                // SAFETY: only advice. The first chunk has none, so a small program stays small.
                unsafe { sys::madvise(start as *mut u8, CHUNK, sys::MADV_HUGEPAGE) };
            }
            self.chunk = (start, start + CHUNK);
        }
        let span = self.chunk.0;
        let table = CLASSES_BY_ADDRESS.get(span >> 32)?;
        if table.load(Relaxed).is_null() {
            table.store(sys::map_pages(size_of::<Classes>())?.cast(), Relaxed);
        }
        // SAFETY: it was mapped just now or earlier.
        let classes = unsafe { &*table.load(Relaxed) };
        classes[span as u32 as usize / SPAN].store(class as u8, Relaxed);
        self.chunk.0 += SPAN;
        Some(span)
    }

    fn take(&mut self, class: usize) -> Option<Batch> {
        if let Some(batch) = self.batches[class].pop() {
            return Some(batch);
        }
        let size = class * GRAIN;
        if self.spans[class].1 - self.spans[class].0 < size {
            let span = self.new_span(class)?;
            self.spans[class] = (span, span + SPAN);
        }
        let (start, end) = self.spans[class];
        let count = ((end - start) / size).min(batch_limit(class));
        self.spans[class].0 += count * size;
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

fn map_chunk() -> Option<usize> {
    let mapping = sys::map_pages(2 * CHUNK)? as usize;
    let start = mapping.next_multiple_of(CHUNK);
    // SAFETY: both ends are ours and unused.
    unsafe {
        sys::munmap(mapping as *mut u8, start - mapping);
        sys::munmap((start + CHUNK) as *mut u8, mapping + CHUNK - start);
    }
    Some(start)
}

impl Cache {
    fn register(&self) {
        if !self.registered.replace(true) {
            let key = POOL.with(|pool| {
                *pool.key.get_or_insert_with(|| {
                    let mut key = u32::MAX;
                    sys::pthread_key_create(&mut key, thread_ends);
                    key
                })
            });
            sys::pthread_setspecific(key, 1);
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
        // SAFETY: as for `free`.
        unsafe { shelf.put(block) }
    }
}

impl Shelf {
    #[inline]
    unsafe fn put(&self, block: *mut FreeBlock) {
        self.room.set(self.room.get() - 1);
        let next = self.first.replace(block);
        // SAFETY: the block is free, and of this shelf's class.
        unsafe { block.write(FreeBlock { next, mark: block as usize ^ FREE_MARK }) }
    }
}

extern "C" fn thread_ends(_: *mut c_void) {
    let cache = &thread::current().cache;
    cache.registered.set(false);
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
        machine::probe_stack();
        // SAFETY: it is fresh from malloc, with the slack.
        return unsafe { mark_large(sys::malloc(size.saturating_add(SLACK))) };
    }
    let refilled =
        || thread::current().cache.refill(class_for(size)).and_then(|()| take_cached(size));
    take_cached(size).or_else(refilled).unwrap_or(ptr::null_mut())
}

/// Frees a block of the heap's, and ignores any other address.
///
/// # Safety
/// A block of the heap's is not used again. Any other address is nil or was once valid.
#[inline(always)]
pub unsafe fn free(block: *mut u8) {
    let address = block as usize;
    let class = class_at(address);
    if !(1..CLASSES).contains(&class) {
        // SAFETY: as the caller promises.
        return unsafe { free_large(block) };
    }
    let block = block.cast::<FreeBlock>();
    let starts_block =
        ((address % SPAN) as u32).wrapping_mul(RECIPROCALS[class]) < RECIPROCALS[class];
    let cache = &thread::current().cache;
    // SAFETY: it is the start of a block of this class, and was not free already.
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
fn bad_free(address: usize) -> ! {
    Incident::here(Reason::Fault(Fault::BadFree(address)), Site(0)).fail()
}

/// What comes just before a large block, and always in the same page, so that `free` can look for
/// it before any address without touching a page that is not mapped.
#[repr(C)]
struct Header {
    allocation: *mut u8,
    mark: usize,
}

/// Room for a header, and for stepping past the start of a page.
const SLACK: usize = 2 * size_of::<Header>();

fn large_offset(allocation: *mut u8) -> usize {
    let starts_page = (allocation as usize + size_of::<Header>()).is_multiple_of(sys::PAGE);
    if starts_page { SLACK } else { size_of::<Header>() }
}

/// Turns malloc's block, or null, into ours.
unsafe fn mark_large(allocation: *mut u8) -> *mut u8 {
    if allocation.is_null() {
        return allocation;
    }
    // SAFETY: the allocation has the slack.
    unsafe {
        let block = allocation.add(large_offset(allocation));
        block
            .cast::<Header>()
            .sub(1)
            .write(Header { allocation, mark: block as usize ^ LARGE_MARK });
        block
    }
}

/// Turns our block into malloc's, if it is one.
unsafe fn unmark_large(block: *mut u8) -> Option<*mut u8> {
    let address = block as usize;
    if address < sys::PAGE || !address.is_multiple_of(GRAIN) || address.is_multiple_of(sys::PAGE) {
        return None;
    }
    // SAFETY: the header is in the block's own page. Volatile, since the block is about to be freed.
    unsafe {
        let header = block.cast::<Header>().sub(1);
        ((*header).mark == address ^ LARGE_MARK).then(|| {
            (&raw mut (*header).mark).write_volatile(0);
            (*header).allocation
        })
    }
}

pub fn allocate_large_zeroed(size: usize) -> *mut u8 {
    machine::probe_stack();
    // SAFETY: it is fresh from calloc, with the slack.
    unsafe { mark_large(sys::calloc(1, size.saturating_add(SLACK))) }
}

/// Grows a large block, keeping `size` bytes, or gives null and leaves it as it was.
///
/// # Safety
/// It is a large block of at least that size, or was one.
pub unsafe fn grow_large(block: *mut u8, size: usize, new_size: usize) -> *mut u8 {
    machine::probe_stack();
    // SAFETY: the allocation is malloc's, and both offsets are within the slack.
    unsafe {
        let Some(old) = unmark_large(block) else { bad_free(block as usize) };
        let new = sys::realloc(old, new_size.saturating_add(SLACK));
        if new.is_null() {
            mark_large(old);
            return new;
        }
        if large_offset(new) != large_offset(old) {
            ptr::copy(new.add(large_offset(old)), new.add(large_offset(new)), size);
        }
        mark_large(new)
    }
}

#[inline(never)]
unsafe fn free_large(block: *mut u8) {
    // SAFETY: an unmarked allocation is malloc's.
    unsafe {
        if let Some(allocation) = unmark_large(block) {
            machine::probe_stack();
            sys::free(allocation);
        }
    }
}
