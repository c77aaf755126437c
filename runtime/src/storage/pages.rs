//! The addresses of typed storage: one reservation, handed out in whole units.
//!
//! Nothing else is ever mapped there, so a pointer into it that finds no block is surely dangling.
//! Memory that has gone back to the system is used again only when there are no fresh addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

use parking_lot::Mutex;

use super::arenas::Chunk;
use super::given;
use super::shelves::Shortcut;
use super::slots::Slots;
use crate::native::sys::PAGE;
use crate::native::tracking::{self, Mode};

pub const UNIT: usize = 16 << 10;
const LARGEST_RESERVATION: usize = 256 << 30;
const LEAST_RESERVATION: usize = 128 << 20;
const HUGE_PAGE: usize = 2 << 20;
/// So much freed memory is kept for reuse, which saves faulting it in again.
const MAX_KEPT: usize = 64 << 20;
/// A freed range up to this size waits for the next one, so that it is not reused at once.
const MAX_QUARANTINED: usize = 1 << 20;
/// Freed memory that goes back to the system reads as zeros, which look plausible. From this size it is
/// made unreadable instead. That takes a mapping, of which a process has some 65,000.
const LEAST_FORBIDDEN: usize = 256 << 10;
/// Smaller memory is made unreadable too, while fewer ranges than this have gone back.
const FEW_RANGES: usize = 2048;

/// What a unit is part of.
pub enum Span {
    Slots(Slots),
    Chunk(Chunk),
    /// The first unit of a large block that has been freed.
    Freed,
}

// SAFETY: a chunk is changed only by the thread that is using its arena.
unsafe impl Sync for Span {}

pub struct Unit {
    span: AtomicPtr<Span>,
    pub shortcut: Shortcut,
    /// Not zero once an address in it has been given to C.
    pub any_given: AtomicU8,
}

static START: AtomicUsize = AtomicUsize::new(0);
static SIZE: AtomicUsize = AtomicUsize::new(0);
static UNITS: AtomicPtr<Unit> = AtomicPtr::new(ptr::null_mut());

/// Zeroed memory that costs nothing until it is written, and is never unmapped.
pub fn sparse_table<T>(count: usize) -> *mut T {
    table(count * size_of::<T>(), libc::PROT_READ | libc::PROT_WRITE).cast()
}

fn table(size: usize, protection: i32) -> *mut u8 {
    map(size, protection, libc::MAP_NORESERVE)
        .expect("there are addresses for a dev build's tables") as *mut u8
}

/// It fails if the kernel could never supply that much, which is how typed storage runs out of memory.
fn make_writable(start: usize, size: usize) -> Option<()> {
    let (first, access) = (start / PAGE * PAGE, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the callers give part of the reservation or of its tables.
    (unsafe { libc::mprotect(first as *mut _, start + size - first, access) } == 0).then_some(())
}

fn map(size: usize, protection: i32, flags: i32) -> Option<usize> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping at an address of the kernel's choosing disturbs nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, -1, 0) };
    (start != libc::MAP_FAILED).then_some(start as usize)
}

/// Makes the reservation. Under `ulimit -v` or valgrind it is half of the most that can be had.
pub fn reserve() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let halves = (0..).map(|halvings| LARGEST_RESERVATION >> halvings);
        let mut sizes = halves.take_while(|&size| size >= LEAST_RESERVATION);
        let found = sizes.find_map(|size| Some((map(2 * size, libc::PROT_NONE, 0)?, size)));
        let (mapping, size) = found.expect("there are addresses for a dev build's storage");
        let start = mapping.next_multiple_of(HUGE_PAGE);
        // SAFETY: both ranges are in the new mapping, which nothing uses yet.
        unsafe {
            libc::munmap((start + size) as *mut _, mapping + size - start);
            // The start has small pages, so that a small program stays small.
            libc::madvise((start + HUGE_PAGE) as *mut _, size - HUGE_PAGE, libc::MADV_HUGEPAGE);
        }
        // Like the reservation, its tables become writable as it is used, so that a system which
        // counts writable memory is not asked for all of it.
        UNITS.store(table(size / UNIT * size_of::<Unit>(), libc::PROT_READ).cast(), Relaxed);
        given::MARKS.store(table(size / given::WORD, libc::PROT_READ).cast(), Relaxed);
        let mut pages = PAGES.lock();
        (pages.fresh, pages.writable_end) = (start..start + size, start);
        START.store(start, Relaxed);
        SIZE.store(size, Release);
    });
}

/// How far into the reservation an address is, if it is there.
#[inline(always)]
pub fn offset(address: usize) -> Option<usize> {
    let size = SIZE.load(Acquire);
    Some(address.wrapping_sub(START.load(Relaxed))).filter(|&offset| offset < size)
}

#[inline(always)]
pub fn unit(address: usize) -> Option<&'static Unit> {
    // SAFETY: the table covers the reservation, and all zeros is a `Unit`.
    offset(address).map(|offset| unsafe { &*UNITS.load(Relaxed).add(offset / UNIT) })
}

impl Unit {
    #[inline(always)]
    pub fn span(&self) -> Option<&'static Span> {
        // SAFETY: a span is dropped only after its units have forgotten it.
        unsafe { self.span.load(Acquire).as_ref() }
    }
}

/// Says what some whole units are part of.
fn assign(memory: Range<usize>, span: Option<&'static Span>) {
    let shortcut =
        if let Some(Span::Slots(slots)) = span { Shortcut::to(slots) } else { Shortcut::default() };
    let span = span.map_or(ptr::null_mut(), |span| ptr::from_ref(span).cast_mut());
    for unit in memory.step_by(UNIT).filter_map(unit) {
        unit.shortcut.copy_from(&shortcut);
        unit.span.store(span, Release);
    }
}

/// Makes some whole units a span, which lasts until [`remove_span`].
pub fn add_span(units: Range<usize>, span: Span) -> &'static Span {
    let span = Box::leak(Box::new(span));
    assign(units, Some(span));
    span
}

/// # Safety
/// [`add_span`] made the span of these units, and no reference to it is used again.
pub unsafe fn remove_span(units: Range<usize>, span: *const Span) {
    assign(units, None);
    // SAFETY: `add_span` boxed it, and its units have just forgotten it.
    drop(unsafe { Box::from_raw(span.cast_mut()) });
}

/// Marks the unit where a large block started, so that a second `free` is caught until it is used again.
pub fn note_freed(slot: usize) {
    static FREED: Span = Span::Freed;
    assign(slot..slot + 1, Some(&FREED));
}

/// The whole units of `memory` that have no part of the sorted ranges `kept`.
pub fn units_between(memory: Range<usize>, kept: &[Range<usize>]) -> Vec<Range<usize>> {
    let first = kept.partition_point(|kept| kept.end <= memory.start);
    let within = kept[first..].iter().take_while(|kept| kept.start < memory.end).cloned();
    let mut start = memory.start;
    let gaps = within.chain(std::iter::once(memory.end..memory.end)).map(|kept| {
        std::mem::replace(&mut start, kept.end).next_multiple_of(UNIT)..kept.start / UNIT * UNIT
    });
    gaps.filter(|gap| !gap.is_empty()).collect()
}

/// Free ranges, joined where they touch.
struct Ranges {
    /// Each start, with its end.
    ends: BTreeMap<usize, usize>,
    /// Each size, with its start.
    sizes: BTreeSet<(usize, usize)>,
    bytes: usize,
}

impl Ranges {
    const fn new() -> Self {
        Self { ends: BTreeMap::new(), sizes: BTreeSet::new(), bytes: 0 }
    }

    fn insert(&mut self, Range { mut start, mut end }: Range<usize>) {
        let before = self.ends.range(..start).next_back().map(|(&start, &end)| start..end);
        if let Some(before) = before.filter(|before| before.end == start) {
            start = self.remove(before.start).map_or(start, |before| before.start);
        }
        end = self.remove(end).map_or(end, |after| after.end);
        self.ends.insert(start, end);
        self.sizes.insert((end - start, start));
        self.bytes += end - start;
    }

    fn remove(&mut self, start: usize) -> Option<Range<usize>> {
        let end = self.ends.remove(&start)?;
        self.sizes.remove(&(end - start, start));
        self.bytes -= end - start;
        Some(start..end)
    }

    fn take_at(&mut self, start: usize, size: usize) -> Option<usize> {
        let end = *self.ends.get(&start).filter(|&&end| end - start >= size)?;
        self.remove(start);
        if start + size < end {
            self.insert(start + size..end);
        }
        Some(start)
    }

    fn take(&mut self, size: usize) -> Option<usize> {
        let &(_, start) = self.sizes.range((size, 0)..).next()?;
        self.take_at(start, size)
    }
}

struct Pages {
    /// The addresses that have never been used.
    fresh: Range<usize>,
    writable_end: usize,
    quarantined: Option<Range<usize>>,
    /// What is free and still has its memory.
    kept: Ranges,
    /// What is free and has gone back to the system.
    returned: Ranges,
}

static PAGES: Mutex<Pages> = Mutex::new(Pages {
    fresh: 0..0,
    writable_end: 0,
    quarantined: None,
    kept: Ranges::new(),
    returned: Ranges::new(),
});

impl Pages {
    fn take_fresh(&mut self, size: usize) -> Option<usize> {
        let end = self.fresh.start.checked_add(size).filter(|&end| end <= self.fresh.end)?;
        if end > self.writable_end {
            let more = end.next_multiple_of(HUGE_PAGE) - self.writable_end;
            let (used, entry) = (self.writable_end - START.load(Relaxed), size_of::<Unit>());
            make_writable(self.writable_end, more)?;
            make_writable(UNITS.load(Relaxed) as usize + used / UNIT * entry, more / UNIT * entry)?;
            make_writable(
                given::MARKS.load(Relaxed) as usize + used / given::WORD,
                more / given::WORD,
            )?;
            self.writable_end += more;
        }
        Some(std::mem::replace(&mut self.fresh.start, end))
    }

    fn take_returned(&mut self, size: usize) -> Option<usize> {
        let start = self.returned.take(size)?;
        tracking::forget_dead(start..start + size);
        make_writable(start, size).map(|()| start)
    }

    fn give_to_system(&mut self, memory: Range<usize>) {
        if memory.len() >= LEAST_FORBIDDEN || self.returned.ends.len() < FEW_RANGES {
            // SAFETY: nothing that is alive is there.
            unsafe { libc::mprotect(memory.start as *mut _, memory.len(), libc::PROT_NONE) };
        }
        zero(memory.clone());
        self.returned.insert(memory);
    }
}

/// Gives the system the memory of whole units. They read as zeros afterwards.
pub fn zero(memory: Range<usize>) {
    // A unit's notes fill a page. They are blank too, unless they say that the memory is dead.
    let notes =
        tracking::notes::addresses(memory.clone()).filter(|_| tracking::mode() != Mode::Checking);
    for pages in notes.chain([memory]) {
        // SAFETY: the callers own the range, and are done with what it holds.
        unsafe { libc::madvise(pages.start as *mut _, pages.len(), libc::MADV_DONTNEED) };
    }
}

/// Whole units for at least `size` bytes, and whether they are all zeros.
pub fn take(size: usize) -> Option<(Range<usize>, bool)> {
    let (size, mut pages) = (size.checked_next_multiple_of(UNIT)?, PAGES.lock());
    let kept = pages.kept.take(size);
    let start = kept.or_else(|| pages.take_fresh(size)).or_else(|| pages.take_returned(size))?;
    Some((start..start + size, kept.is_none()))
}

/// Takes the `size` bytes of whole units at `start`, if they are free.
pub fn take_at(start: usize, size: usize) -> bool {
    let mut pages = PAGES.lock();
    match pages.fresh.start == start {
        true => pages.take_fresh(size).is_some(),
        false => pages.kept.take_at(start, size).is_some(),
    }
}

/// Frees whole units that are part of no span any more.
pub fn release(memory: Range<usize>) {
    given::forget(memory.clone());
    let mut pages = PAGES.lock();
    let ready = match memory.len() <= MAX_QUARANTINED {
        true => pages.quarantined.replace(memory),
        false => Some(memory),
    };
    match ready {
        Some(memory) if pages.kept.bytes + memory.len() > MAX_KEPT => pages.give_to_system(memory),
        Some(memory) => pages.kept.insert(memory),
        None => {}
    }
}

/// As [`release`], for memory that many pointers may still lead to.
pub fn retire(memory: Range<usize>) {
    given::forget(memory.clone());
    PAGES.lock().give_to_system(memory);
}
