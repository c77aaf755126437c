//! Arenas: bump allocation, released all at once.
//!
//! An `Arena` is one word that names a region and its generation, and every Vec and Map in it holds
//! the same word. A reset ends the generation and gives the region to a pool. Regions are never
//! freed, so any such word can be tested at any time, and an arena may be moved or forgotten.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;
use core::ptr;

use super::lock::Lock;
use super::memory::{Allocator, WIDEST_ALIGNMENT, padding};
use super::tracking::{self, Mode};
use super::{failure, heap, ledger, machine, sys, thread};
use crate::abi::{ARENA_BIT, REGION_ADDRESS_MASK, REGION_ALIGNMENT_BITS};

/// Every block is aligned as the heap's are, which C's vector loads rely on.
pub const ALIGN: usize = 16;
const FIRST_CHUNK: usize = 16 << 10;
/// Chunks double up to this size, and a pooled region keeps one that is no larger.
pub const LARGEST_CHUNK: usize = 32 << 20;
/// While dead memory is held back, a chunk's used part is never used again, so only a small chunk is
/// worth keeping.
const LARGEST_KEPT_IF_HELD_BACK: usize = 256 << 10;

/// The size of the largest chunk that a region keeps at its reset.
pub fn largest_kept() -> usize {
    if tracking::holds_back() { LARGEST_KEPT_IF_HELD_BACK } else { LARGEST_CHUNK }
}

/// Where a tracked region goes on after a reset, in the chunk that it keeps. The next blocks lie clear
/// of those that it has `used`, so that a pointer to one of those is seen to dangle.
pub fn restart_at(chunk: Range<usize>, used: Range<usize>) -> usize {
    let (room_before, room_after) = (used.start - chunk.start, chunk.end - used.end);
    // With room for as much again on neither side, it goes on, and so soon takes a larger chunk. If
    // there can be none, it goes back over what it has just used.
    let may_go_back = room_before >= used.len() || chunk.len() > LARGEST_CHUNK / 2;
    let goes_back = may_go_back && room_after < used.len() && !tracking::holds_back();
    if goes_back { chunk.start } else { used.end }
}

/// The prelude's `Arena`.
#[repr(C)]
#[derive(Default)]
pub struct Arena(Allocator);

#[repr(C)]
struct Chunk {
    older: *mut Chunk,
    size: usize,
}

#[repr(C, align(16))]
#[derive(Default)]
pub struct Region {
    /// The one word that names it now.
    name: Cell<u64>,
    next: Cell<usize>,
    end: Cell<usize>,
    newest: Cell<*mut Chunk>,
    /// In a dev build, the ledger's record of its typed blocks, or null.
    pub log: Cell<*const ()>,
    /// Whether its blocks are tracked, and then where they start in its oldest chunk.
    is_tracked: Cell<bool>,
    first: Cell<usize>,
    /// Keeps the next region, which may be another thread's, out of these fields' cache line.
    _gap: [u64; 8],
}

/// The names of idle regions. Each thread keeps the last that it reset, so an arena that is reset
/// for every job takes no lock, and its memory stays in that thread's cache.
static POOL: Lock<Vec<Allocator>> = Lock::new(Vec::new());

/// Gives the pool the region that this thread keeps, if there is one.
pub fn share_idle_region() {
    let kept = thread::current().cache.idle_region.take();
    if !kept.is_heap() {
        POOL.with(|pool| pool.push(kept));
    }
}

/// What bounds a macro's memory: every region that it starts, and their total size.
pub struct MacroMemory {
    regions: RefCell<Vec<Allocator>>,
    bytes_left: Cell<usize>,
}

impl MacroMemory {
    pub fn new(limit: usize) -> Self {
        Self { regions: RefCell::default(), bytes_left: Cell::new(limit) }
    }

    fn current() -> Option<&'static Self> {
        failure::protection()?.macro_memory
    }

    /// Whether this thread is running a macro.
    #[inline]
    pub fn is_in_use() -> bool {
        Self::current().is_some()
    }
}

impl Drop for MacroMemory {
    fn drop(&mut self) {
        self.regions.get_mut().drain(..).filter_map(Region::of).for_each(Region::release);
    }
}

impl Arena {
    /// Its region, if it has allocated since it was last reset.
    #[inline(always)]
    pub fn region(&self) -> Option<&'static Region> {
        if self.0.is_heap() { None } else { Region::of(self.0) }
    }

    #[inline]
    pub fn allocator(&mut self) -> Allocator {
        if self.0.is_heap() || self.0.is_stale() {
            self.0 = Region::start();
        }
        self.0
    }
}

/// `reset`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_arena_reset(arena: &mut Arena) {
    if let Some(region) = core::mem::take(arena).region() {
        region.release();
    }
}

impl Region {
    /// The region that an arena's word names, unless it was reset since.
    #[inline]
    pub fn of(allocator: Allocator) -> Option<&'static Self> {
        Some(Self::in_any_generation(allocator)).filter(|region| region.name() == allocator)
    }

    #[inline]
    pub fn in_any_generation(allocator: Allocator) -> &'static Self {
        // SAFETY: an arena's word has the address that `start` leaked, and regions are never freed.
        unsafe { &*(((allocator.0 & REGION_ADDRESS_MASK) << REGION_ALIGNMENT_BITS) as *const Self) }
    }

    #[inline]
    pub fn name(&self) -> Allocator {
        Allocator(self.name.get())
    }

    #[cold]
    fn start() -> Allocator {
        let kept = Some(thread::current().cache.idle_region.take()).filter(|it| !it.is_heap());
        let allocator = kept.or_else(|| POOL.with(Vec::pop)).unwrap_or_else(|| {
            let region = Box::leak(Box::<Self>::default());
            region.name.set(ARENA_BIT | ptr::from_ref(region) as u64 >> REGION_ALIGNMENT_BITS);
            if tracking::mode() == Mode::Valgrind {
                // No word that names a region looks like its address, so it would seem to have leaked.
                static ALL: Lock<Vec<usize>> = Lock::new(Vec::new());
                ALL.with(|all| all.push(ptr::from_ref(region) as usize));
            }
            Allocator(region.name.get())
        });
        let region = Self::in_any_generation(allocator);
        region.is_tracked.set(tracking::is_on());
        region.first.set(region.next.get());
        if let Some(macro_memory) = MacroMemory::current() {
            let mut regions = macro_memory.regions.borrow_mut();
            regions.pop_if(|last| last.is_stale());
            regions.push(allocator);
        }
        allocator
    }

    fn release(&'static self) {
        let pin = heap::pins::of_arena(self.name());
        // The generation is in the bits between the address and `ARENA_BIT`, and wraps round.
        self.name.set(self.name.get().wrapping_add(REGION_ADDRESS_MASK + 1) | ARENA_BIT);
        match pin {
            Some(is_reset) => is_reset.set(true),
            None => self.recycle(),
        }
    }

    /// Takes back the reset of an arena that was pinned.
    pub fn revive(allocator: Allocator) {
        Self::in_any_generation(allocator).name.set(allocator.0);
    }

    /// Frees the memory of a generation that has ended.
    pub fn recycle(&'static self) {
        machine::probe_stack();
        ledger::get().filter(|_| !self.log.get().is_null()).inspect(|ledger| ledger.reset(self));
        let (mut chunk, is_tracked) = (self.newest.get(), self.is_tracked.get());
        let used = if is_tracked { self.end_blocks() } else { 0..0 };
        self.newest.take();
        self.next.set(0);
        self.end.set(0);
        let may_keep = match tracking::mode() {
            Mode::Off | Mode::Noting => true,
            Mode::Valgrind => false,
            Mode::Checking => is_tracked,
        };
        // SAFETY: the chunks are malloc's, and this region's alone.
        unsafe {
            // Keeping the newest means that an arena reset every frame soon stops calling malloc.
            if let Some(newest) = chunk.as_ref().filter(|it| may_keep && it.size <= largest_kept())
            {
                let older = newest.older;
                self.adopt(chunk, newest.size);
                if is_tracked {
                    self.next.set(restart_at(self.next.get()..self.end.get(), used));
                }
                chunk = older;
            }
            while let Some(&Chunk { older, size }) = chunk.as_ref() {
                let memory = chunk as usize..chunk as usize + size;
                if is_tracked && tracking::holds_back() {
                    tracking::hold_chunk(memory);
                } else {
                    tracking::forget_dead(memory);
                    sys::free(chunk.cast());
                }
                chunk = older;
                if let Some(macro_memory) = MacroMemory::current() {
                    macro_memory.bytes_left.set(macro_memory.bytes_left.get().saturating_add(size));
                }
            }
        }
        share_idle_region();
        let cache = &thread::current().cache;
        cache.register();
        cache.idle_region.set(self.name());
    }

    /// Tells the tracker that every untyped block has ended. Gives what they took of the newest chunk.
    #[inline(never)]
    fn end_blocks(&self) -> Range<usize> {
        let (mut chunk, mut newest) = (self.newest.get(), None);
        // SAFETY: a region's chunks last until `recycle` frees them, after this.
        while let Some(&Chunk { older, size }) = unsafe { chunk.as_ref() } {
            let all = chunk as usize + size_of::<Chunk>()..chunk as usize + size;
            let within = |at: usize| Some(at).filter(|at| (all.start..=all.end).contains(at));
            let start = within(self.first.get()).unwrap_or(all.start);
            let used = start..within(self.next.get()).unwrap_or(all.end);
            // SAFETY: that is the chunk's own memory, and the arena has been reset.
            unsafe { tracking::end_arena(used.clone()) };
            newest.get_or_insert(used);
            chunk = older;
        }
        newest.unwrap_or_default()
    }

    /// A block in a chunk of its own, so that valgrind can say who allocated it, or null.
    pub fn allocate_alone(&self, size: usize) -> *mut u8 {
        let with_header = size.max(1).saturating_add(WIDEST_ALIGNMENT);
        let Some(size) = with_header.checked_next_multiple_of(WIDEST_ALIGNMENT) else {
            return ptr::null_mut();
        };
        let chunk = sys::allocate_aligned(WIDEST_ALIGNMENT, size);
        if chunk.is_null() {
            return chunk;
        }
        // SAFETY: it was just allocated with this size.
        unsafe { self.adopt(chunk.cast(), size) };
        self.next.set(self.end.get());
        chunk.wrapping_add(WIDEST_ALIGNMENT)
    }

    /// Allocates from `chunk` from now on.
    ///
    /// # Safety
    /// It is `size` bytes from `malloc`, more than its header, and is this region's alone.
    unsafe fn adopt(&self, chunk: *mut Chunk, size: usize) {
        // SAFETY: as the caller promises.
        unsafe { chunk.write(Chunk { older: self.newest.replace(chunk), size }) };
        self.next.set(chunk as usize + size_of::<Chunk>());
        self.end.set(chunk as usize + size);
    }

    /// Memory that is aligned for any type of that size, or null.
    #[inline]
    pub fn allocate(&self, size: usize) -> *mut u8 {
        // Strictly less, so that even an empty block has an address in a chunk.
        let with_padding = size.saturating_add(ALIGN);
        if with_padding >= self.end.get() - self.next.get() && !self.add_chunk(with_padding) {
            return ptr::null_mut();
        }
        let start = self.next.get() + padding(self.next.get(), size);
        self.next.set(start + size.max(1).next_multiple_of(ALIGN));
        start as *mut u8
    }

    /// Makes a block longer where it is, if it is the last one and there is room.
    pub fn extend(&self, block: *mut u8, size: usize, new_size: usize) -> bool {
        let start = block as usize;
        let is_last = size > 0 && start + size.next_multiple_of(ALIGN) == self.next.get();
        let fits = is_last && new_size <= self.end.get() - start;
        if fits {
            self.next.set(start + new_size.next_multiple_of(ALIGN));
        }
        fits
    }

    #[cold]
    fn add_chunk(&self, wanted: usize) -> bool {
        machine::probe_stack();
        // SAFETY: the newest chunk is alive.
        let doubled = unsafe { self.newest.get().as_ref() }.map_or(0, |newest| newest.size * 2);
        let needed = wanted.saturating_add(size_of::<Chunk>() + ALIGN) & !(ALIGN - 1);
        let size = doubled.clamp(FIRST_CHUNK, LARGEST_CHUNK).max(needed);
        if let Some(macro_memory) = MacroMemory::current() {
            let Some(left) = macro_memory.bytes_left.get().checked_sub(size) else { return false };
            macro_memory.bytes_left.set(left);
        }
        let chunk = sys::malloc(size);
        if !chunk.is_null() {
            heap::large::forget_freed(chunk as usize..chunk as usize + size);
            // SAFETY: it was just allocated with this size.
            unsafe { self.adopt(chunk.cast(), size) };
        }
        !chunk.is_null()
    }
}
