//! Where dead memory waits before it is used again, since a pointer to it then looks alive.
//!
//! There are two queues, so that a few large blocks do not push out all the small ones. Small blocks
//! come in batches, for one lock to serve many, and stay dead until they are allocated again. Other
//! memory may go back to `malloc`, and so to C, so its notes are erased as it leaves.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::cell::Cell;
use core::ops::Range;
use core::ptr;

use super::{Mode, forget_dead, mode};
use crate::native::heap::{self, pins};
use crate::native::lock::Lock;
use crate::native::memory::WIDEST_ALIGNMENT;
use crate::native::{ledger, sys, thread};

/// With its gap, a block of this size is still one of the heap's small ones.
pub const LARGEST_BATCHED: usize = heap::LARGEST_SMALL - WIDEST_ALIGNMENT;
/// How much dead memory each queue holds.
const SMALL_BYTES: usize = 32 << 20;
const OTHER_BYTES: usize = 256 << 20;
/// What any block counts for at least.
const LEAST_BYTES: usize = 16;
/// With its two counts, a batch takes 2 KiB.
const BATCH: usize = 254;

struct Batch {
    count: usize,
    bytes: usize,
    blocks: [usize; BATCH],
}

/// The batch that a thread is filling, or null.
pub struct Unsent(Cell<*mut Batch>);

enum Held {
    Block(Range<usize>),
    /// An arena's.
    Chunk(Range<usize>),
}

struct Queue<T> {
    /// Oldest first, each with its bytes.
    items: VecDeque<(T, usize)>,
    bytes: usize,
}

static SMALL: Lock<Queue<Box<Batch>>> = Lock::new(Queue::new());
static OTHER: Lock<Queue<Held>> = Lock::new(Queue::new());

impl<T> Queue<T> {
    const fn new() -> Self {
        Self { items: VecDeque::new(), bytes: 0 }
    }

    fn push(&mut self, item: T, bytes: usize) {
        self.items.push_back((item, bytes));
        self.bytes += bytes;
    }

    /// The oldest, if there is more than `limit`. The newest always stays.
    fn pop_beyond(&mut self, limit: usize) -> Option<T> {
        // A change that may yet be undone holds back every `free`.
        (self.bytes > limit && self.items.len() > 1 && !pins::any()).then_some(())?;
        let (item, bytes) = self.items.pop_front()?;
        self.bytes -= bytes;
        Some(item)
    }
}

#[inline(always)]
fn unsent() -> &'static Cell<*mut Batch> {
    &thread::current().cache.tracking.freed.0
}

/// Frees a dead block later.
#[inline(always)]
pub fn hold_block(block: usize, size: usize) {
    if size > LARGEST_BATCHED || mode() == Mode::Valgrind {
        return hold(Held::Block(block..block + size), size.max(LARGEST_BATCHED));
    }
    // SAFETY: `next_batch` boxed it, and only this thread has it until `hand_over`.
    let batch = unsafe { unsent().get().as_mut() }.filter(|batch| batch.count < BATCH);
    let batch = batch.unwrap_or_else(next_batch);
    batch.blocks[batch.count] = block;
    batch.count += 1;
    batch.bytes += size.max(LEAST_BYTES);
}

#[cold]
#[inline(never)]
fn next_batch() -> &'static mut Batch {
    thread::current().cache.register();
    hand_over();
    let mut spare = None;
    while let Some(oldest) = SMALL.with(|queue| queue.pop_beyond(SMALL_BYTES)) {
        oldest.blocks[..oldest.count].iter().copied().for_each(release_block);
        spare = Some(oldest);
    }
    let new = || Box::new(Batch { count: 0, bytes: 0, blocks: [0; BATCH] });
    let batch = Box::leak(spare.unwrap_or_else(new));
    (batch.count, batch.bytes) = (0, 0);
    unsent().set(batch);
    batch
}

/// Puts this thread's batch in the queue, as it must before the thread ends.
pub fn hand_over() {
    let batch = unsent().replace(ptr::null_mut());
    if !batch.is_null() {
        // SAFETY: `next_batch` boxed it.
        let batch = unsafe { Box::from_raw(batch) };
        let bytes = batch.bytes.max(size_of::<Batch>());
        SMALL.with(|queue| queue.push(batch, bytes));
    }
}

/// Frees an arena's chunk later. It is `malloc`'s, or else whole units of typed storage.
pub fn hold_chunk(memory: Range<usize>) {
    hold(Held::Chunk(memory.clone()), memory.len().max(LARGEST_BATCHED));
}

pub fn has_chunk_at(address: usize) -> bool {
    let has_it = |(held, _): &(Held, _)| matches!(held, Held::Chunk(it) if it.contains(&address));
    OTHER.with(|queue| queue.items.iter().any(has_it))
}

#[inline(never)]
fn hold(held: Held, bytes: usize) {
    OTHER.with(|queue| queue.push(held, bytes));
    while let Some(oldest) = OTHER.with(|queue| queue.pop_beyond(OTHER_BYTES)) {
        release(oldest);
    }
}

fn release(held: Held) {
    let (Held::Block(memory) | Held::Chunk(memory)) = &held;
    forget_dead(memory.clone());
    match held {
        Held::Block(memory) => release_block(memory.start),
        // SAFETY: it has left the queue, which alone had it. What is not typed storage is `malloc`'s.
        Held::Chunk(memory) => unsafe {
            match ledger::get().filter(|ledger| ledger.owns(memory.start as *mut u8)) {
                Some(ledger) => ledger.release_chunk(memory),
                None => sys::free(memory.start as *mut u8),
            }
        },
    }
}

#[inline]
fn release_block(block: usize) {
    let block = block as *mut u8;
    // SAFETY: it was held, and has just left the queue, which alone had it.
    unsafe {
        if !ledger::get().is_some_and(|ledger| ledger.release(block)) {
            heap::free(block);
        }
    }
}
