//! Keeps track of the program's blocks: where each was allocated, and whether it is alive.
//!
//! The allocators call [`begin`] for a new block, and [`before_free`] or [`end_arena`] for one that
//! is done with. What those do depends on the [`Mode`]. `notes` has a word for each granule of
//! addresses, which leads to a block's [`Origin`], or to how it ended. `quarantine` keeps dead memory
//! from being used again too soon, and `misuse` reports a use of it.
//!
//! A macro's memory is never tracked, although macros run in the program's process.

pub mod misuse;
pub mod notes;
pub mod origins;
mod quarantine;
mod valgrind;

use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;
use core::{mem, ptr, slice};

use self::notes::{Liveness, Note};
pub use self::origins::{Contents, Ending, Form, Origin};
pub use self::quarantine::{hand_over, hold_chunk};
use super::arena::{MacroMemory, Region};
use super::heap::{self, pins};
use super::memory::{Allocator, WIDEST_ALIGNMENT, obtained};
use super::{ledger, sys, thread};
use crate::abi::{ADDRESS_BITS, Element, Site};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Mode {
    Off,
    /// A dev build. Live blocks have notes, and dead ones are filled with [`POISON`].
    Noting,
    /// Under memcheck. Untyped blocks are `malloc`'s, which it watches, and it is told of typed ones.
    Valgrind,
    /// `--check-memory`. Dead blocks have notes too, which compiled code reads.
    Checking,
}

static MODE: AtomicU8 = AtomicU8::new(Mode::Off as u8);

/// As floats of either width it is NaN, as a pointer it is no address, as text it is not UTF-8, and
/// as a length it makes a loop go on to use the pointer beside it.
pub const POISON: u64 = 0x7FF7_DEAD_7FF7_DEAD;

/// Whether an address was worked out from [`POISON`], or from the link of a free typed slot, which has
/// the same top bits.
pub fn is_poisoned(address: usize) -> bool {
    (address as u64 ^ POISON) >> ADDRESS_BITS == 0
}

/// A larger block goes back to the system, so a use of it is a fault anyway.
pub const LARGEST_POISONED: usize = 64 << 20;

/// One thread's part. All zeros is its start.
pub struct Local {
    /// The position of the `free`, `reset` or `format` that is running.
    site: Cell<Site>,
    freed: quarantine::Unsent,
}

#[inline(always)]
pub fn mode() -> Mode {
    // SAFETY: only modes are stored there.
    unsafe { mem::transmute(MODE.load(Relaxed)) }
}

/// Whether the blocks that this thread allocates now are tracked.
#[inline(always)]
pub fn is_on() -> bool {
    mode() != Mode::Off && !MacroMemory::is_in_use()
}

/// Whether dead memory must wait in the quarantine, and growing storage must always move.
#[inline(always)]
pub fn holds_back() -> bool {
    mode() >= Mode::Valgrind
}

/// Comes before a program allocates anything. It asks for at least this mode.
pub fn start(wanted: Mode) {
    let least = if valgrind::is_memcheck() { Mode::Valgrind } else { Mode::Off };
    MODE.fetch_max(wanted.max(least) as u8, Relaxed);
}

#[unsafe(no_mangle)]
pub extern "C" fn flan_check_memory() {
    if mode() != Mode::Checking {
        notes::make_readable();
        start(Mode::Checking);
    }
}

/// Comes before a call that allocates or frees, and that takes no site.
#[unsafe(no_mangle)]
pub extern "C" fn flan_note_site(site: Site) {
    thread::current().cache.tracking.site.set(site);
}

/// What [`flan_note_site`] was given last.
#[inline]
pub fn noted_site() -> Site {
    thread::current().cache.tracking.site.get()
}

/// An untyped block, or null.
#[inline(never)]
pub fn allocate(allocator: Allocator, size: usize, is_zeroed: bool, origin: Origin) -> *mut u8 {
    let has_gap = mode() == Mode::Checking && origin.contents.has_gap();
    let room = if has_gap { with_gap(size) } else { size };
    let block = match mode() {
        Mode::Valgrind => allocate_alone(allocator, size),
        _ if is_zeroed => allocator.try_untracked_zeroed(room),
        _ => allocator.try_untracked(room),
    };
    if block.is_null() {
        return block;
    }
    if is_zeroed && mode() == Mode::Valgrind {
        // SAFETY: it was just allocated with this size.
        unsafe { block.write_bytes(0, size) };
    }
    note_start(block as usize, size, origin.of(allocator));
    block
}

/// A pointer to the end of some elements is valid, so it must not be one to the next block, which
/// may be dead. The gap keeps the block as well aligned as it would have been.
fn with_gap(size: usize) -> usize {
    size.saturating_add(if size.is_multiple_of(WIDEST_ALIGNMENT) { WIDEST_ALIGNMENT } else { 1 })
}

fn allocate_alone(allocator: Allocator, size: usize) -> *mut u8 {
    match (allocator.is_heap(), size.max(1)) {
        (false, _) => Region::of(allocator).map_or(ptr::null_mut(), |it| it.allocate_alone(size)),
        (true, size) if size.is_multiple_of(WIDEST_ALIGNMENT) => {
            sys::allocate_aligned(WIDEST_ALIGNMENT, size)
        }
        (true, size) => sys::malloc(size),
    }
}

/// Notes a new typed block, or the new size of one that has grown where it is.
#[inline(always)]
pub fn begin(block: usize, size: usize, origin: Origin) {
    #[inline(never)]
    fn otherwise(block: usize, size: usize, site: Site, contents: Contents) {
        if mode() == Mode::Valgrind {
            valgrind::allocated(block, size);
        }
        if mode() != Mode::Off {
            note_start(block, size, Origin { site, contents });
        }
    }
    match mode() {
        Mode::Noting => notes::set_start(block, origin.id(), origin.contents.is_kept(), size),
        Mode::Off | Mode::Valgrind | Mode::Checking => {
            otherwise(block, size, origin.site, origin.contents);
        }
    }
}

/// Notes a migration's copy of a block, as if the place that made that one had made it.
pub fn begin_copy(old: usize, block: usize, size: usize, element: Element) {
    match notes::read(old).liveness() {
        Liveness::Start(note) => {
            let Origin { site, contents } = Origin::with_id(note.id());
            begin(block, size, Origin { site, contents: contents.with_element(element) });
        }
        Liveness::Dead(_) | Liveness::Other => begin_variable(block, size),
    }
}

/// Where a live block was allocated.
pub fn site_of(block: usize) -> Site {
    match notes::read(block).liveness() {
        Liveness::Start(note) => Origin::with_id(note.id()).site,
        Liveness::Dead(_) | Liveness::Other => Site(0),
    }
}

/// Notes a block that is not the program's to free, and so matters only once it is dead.
#[inline]
pub fn begin_variable(block: usize, size: usize) {
    if holds_back() {
        begin(block, size, Origin::untyped(Site(0), Form::Variable));
    }
}

#[inline(always)]
pub(super) fn note_start(block: usize, size: usize, origin: Origin) {
    if mode() == Mode::Checking {
        notes::revive(block, size, origin.contents.has_gap());
    }
    notes::set_start(block, origin.id(), origin.contents.is_kept(), size);
}

/// The first step of the program's `free`, of any address. It says whether the allocator is to go on.
///
/// # Safety
/// A block is not used again.
#[inline(always)]
pub unsafe fn before_free(block: usize, ending: Ending) -> bool {
    match notes::read(block).liveness() {
        Liveness::Start(note) if note.is_freed_by(block) => {
            // The heap ends these itself: in `free_under_valgrind`, or once the pins are released.
            let is_mallocs = mode() == Mode::Valgrind && !is_typed(block);
            // SAFETY: the note is this block's, and the caller is done with it.
            is_mallocs
                || pins::of(block as *mut u8).is_some()
                || unsafe { end(block, note, ending) }
        }
        Liveness::Dead(note) if !note.is_kept() => misuse::freed_again(note),
        Liveness::Start(_) | Liveness::Dead(_) | Liveness::Other => true,
    }
}

/// As [`before_free`], for a block that the runtime ends, whoever owns it.
///
/// # Safety
/// As for that function.
#[inline]
pub unsafe fn before_discard(block: usize, ending: Ending) -> bool {
    match notes::read(block).liveness() {
        // SAFETY: as the caller promises.
        Liveness::Start(note) => unsafe { end(block, note, ending) },
        Liveness::Dead(_) | Liveness::Other => true,
    }
}

fn is_typed(block: usize) -> bool {
    ledger::get().is_some_and(|ledger| ledger.owns(block as *mut u8))
}

/// Ends a block of the heap's, and says whether it can be freed at once.
///
/// # Safety
/// The block is live and has this note, and is not used again.
#[inline(always)]
unsafe fn end(block: usize, note: Note, ending: Ending) -> bool {
    /// Apart, so that a dev build's usual `free` saves no register.
    #[inline(never)]
    unsafe fn hold_apart(block: usize, note: Note, size: usize, ending: Ending) {
        // SAFETY: as for `end`.
        unsafe { hold(block, note, size, ending) }
    }
    let size = notes::size(block, note);
    // SAFETY: the block has that size, and is done with.
    unsafe {
        poison(block, size);
        if holds_back() {
            hold_apart(block, note, size, ending);
            return false;
        }
    }
    notes::erase_start(block);
    true
}

/// Puts a block of the heap's in the quarantine.
///
/// # Safety
/// As for [`end`].
#[inline(always)]
unsafe fn hold(block: usize, note: Note, size: usize, ending: Ending) {
    // SAFETY: as the caller promises.
    let free_word = ledger::get().and_then(|ledger| unsafe { ledger.hold(block as *mut u8) });
    mark_dead(block, note, size, ending);
    // Typed storage reads that word to tell which of its slots are in use.
    free_word.filter(|_| mode() == Mode::Valgrind).into_iter().for_each(valgrind::allow);
    quarantine::hold_block(block, size);
}

#[inline(always)]
fn mark_dead(block: usize, note: Note, size: usize, ending: Ending) {
    if mode() == Mode::Checking {
        let history = origins::history_id(note.id(), ending, noted_site());
        return notes::set_dead(block, size, history, note.is_kept());
    }
    notes::erase_start(block);
    if mode() == Mode::Valgrind {
        if is_typed(block) { valgrind::freed(block) } else { valgrind::forbid(block..block + size) }
    }
}

/// # Safety
/// The block has that size, and is done with.
#[inline(always)]
unsafe fn poison(block: usize, size: usize) {
    const GRANULE: usize = 2 * size_of::<u64>();
    let first = block as *mut [u64; 2];
    // SAFETY: a block has all of its last granule, but for a large one, which has all of its last
    // word. Most have one granule or two, which need no loop.
    unsafe {
        if size <= 2 * GRANULE {
            first.write([POISON; 2]);
            first.add(usize::from(size > GRANULE)).write([POISON; 2]);
        } else if size <= LARGEST_POISONED {
            slice::from_raw_parts_mut(first, size / GRANULE).fill([POISON; 2]);
            first.byte_add(size.next_multiple_of(size_of::<u64>()) - GRANULE).write([POISON; 2]);
        }
    }
}

/// Frees a block that [`allocate`] took from `malloc`, and ignores any other address that is valid.
///
/// # Safety
/// It is not used again.
#[cold]
pub unsafe fn free_under_valgrind(block: *mut u8) {
    let address = block as usize;
    match notes::read(address).liveness() {
        Liveness::Start(note) if note.is_freed_by(address) => {
            notes::erase_start(address);
            // SAFETY: as the caller promises.
            unsafe { sys::free(block) }
        }
        // An arena's memory may be freed, to no effect, even after its reset.
        _ if valgrind::is_freed(address) && !quarantine::has_chunk_at(address) => {
            valgrind::report_access(address);
            heap::bad_free(address)
        }
        Liveness::Start(_) | Liveness::Dead(_) | Liveness::Other => {}
    }
}

/// Ends a block of an arena before the arena's reset, since its contents have moved.
///
/// # Safety
/// It is not used again.
pub unsafe fn leave_in_arena(block: usize, ending: Ending) {
    if let Liveness::Start(note) = notes::read(block).liveness() {
        let size = notes::size(block, note);
        // A single value that has migrated stays in the arena's log, so a later migration may read it.
        if ending != Ending::Migrated && mode() != Mode::Valgrind {
            // SAFETY: as the caller promises.
            unsafe { poison(block, size) };
        }
        mark_dead(block, note, size, ending);
    }
}

/// Ends the blocks in the memory that an arena has used since its last reset.
///
/// # Safety
/// It is the arena's, and is done with.
pub unsafe fn end_arena(memory: Range<usize>) {
    if mode() != Mode::Valgrind {
        for start in memory.clone().step_by(LARGEST_POISONED) {
            // SAFETY: as the caller promises.
            unsafe { poison(start, (memory.end - start).min(LARGEST_POISONED)) };
        }
    }
    end_all(memory, Ending::Reset);
}

/// Ends every block that starts in this memory, and leaves its bytes alone.
pub fn end_all(memory: Range<usize>, ending: Ending) {
    match mode() {
        Mode::Off | Mode::Noting => notes::erase_starts(memory),
        Mode::Valgrind | Mode::Checking => notes::each_start(memory, |block, note| {
            mark_dead(block, note, notes::size(block, note), ending);
        }),
    }
}

/// Forgets the blocks in memory that stays as it is for ever, since C may still use it.
pub fn forget_live(memory: Range<usize>) {
    notes::erase_starts(memory);
}

/// Forgets what has died in memory that is about to be used for something else.
pub fn forget_dead(memory: Range<usize>) {
    match mode() {
        Mode::Checking => notes::erase(memory),
        Mode::Valgrind if is_typed(memory.start) => valgrind::allow(memory),
        Mode::Off | Mode::Noting | Mode::Valgrind => {}
    }
}

entry! {
    /// `new`, in a plain build that checks memory.
    unsafe fn flan_checked_allocate(site: Site, size: usize) -> *mut u8 {
        let origin = Origin::untyped(site, Form::Single);
        if thread::current().arena.get().is_null()
            && let Some(block) = heap::take_cached(size)
        {
            note_start(block as usize, size, origin);
            return block;
        }
        obtained(allocate(Allocator::current(), size, false, origin), site, size)
    }
}

entry! {
    /// `free`, in any build that checks memory.
    unsafe fn flan_checked_free(site: Site, block: *mut u8) {
        flan_note_site(site);
        let address = block as usize;
        // SAFETY: the program is done with it.
        unsafe {
            match notes::read(address).liveness() {
                Liveness::Start(note) if note.is_freed_by(address) && !pins::any() => {
                    let size = notes::size(address, note);
                    poison(address, size);
                    hold(address, note, size, Ending::Freed);
                }
                Liveness::Start(_) | Liveness::Dead(_) | Liveness::Other => {
                    Allocator::HEAP.free(block, Ending::Freed);
                }
            }
        }
    }
}
