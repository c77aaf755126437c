//! A word for each granule of addresses, as [`crate::abi::notes`] lays them out.
//!
//! | granule | bit 31 | bit 30 | 16 bits | 14 bits |
//! |---|---|---|---|---|
//! | the first of a live block | 0 | `free` leaves it alone | its origin | its size, or `LARGE` |
//! | the next three of a large one | 0 | 0 | 0 | a part of its size |
//! | any of a dead block, when checking | 1 | likewise | its history | 0 |
//! | any other | 0 | 0 | 0 | 0 |
//!
//! A block's notes are written only by the thread that allocates or frees it, and are read with no lock.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use core::{ptr, slice};

use super::origins::Id;
use super::{Mode, mode};
use crate::abi::notes::{GRANULE_BITS, LEAF_BITS, LEAVES};
use crate::native::lock::Lock;
use crate::native::{failure, sys};

const GRANULE: usize = 1 << GRANULE_BITS;
const LEAF: usize = 1 << LEAF_BITS;
/// The notes of so many addresses fill a huge page, and become writable together. Until then they
/// are no burden to a system that counts writable memory, nor to valgrind's search for leaks.
const PIECE: usize = 8 << 20;
const NOTES_OF_PIECE: usize = PIECE / GRANULE * size_of::<Note>();
/// A search for live blocks skips so many addresses at a time.
const STRETCH: usize = 64 << 10;
/// The rest of a larger block is not marked as dead, which would cost a quarter of its size.
const LONGEST_DEAD: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Note(u32);

pub enum Liveness {
    /// The first granule of a live block.
    Start(Note),
    Dead(Note),
    /// The rest of a live block, or memory that is not tracked.
    Other,
}

impl Note {
    const DEAD: u32 = 1 << 31;
    const KEPT: u32 = 1 << 30;
    const SIZE_BITS: u32 = 14;
    const LARGE: usize = (1 << Self::SIZE_BITS) - 1;
    const PARTS_OF_SIZE: usize = 3;

    #[inline(always)]
    fn new(id: Id, is_kept: bool, low_bits: u32) -> Self {
        Self((u32::from(is_kept) * Self::KEPT) | (u32::from(id.0) << Self::SIZE_BITS) | low_bits)
    }

    #[inline(always)]
    pub fn liveness(self) -> Liveness {
        match self.0 {
            Self::DEAD.. => Liveness::Dead(self),
            // An origin's number is never zero, and a part of a size has nothing above it.
            bits if bits as usize > Self::LARGE => Liveness::Start(self),
            _ => Liveness::Other,
        }
    }

    #[inline(always)]
    pub fn is_kept(self) -> bool {
        self.0 & Self::KEPT != 0
    }

    /// Whether the program's `free` of an address that has this note ends a block.
    #[inline(always)]
    pub fn is_freed_by(self, address: usize) -> bool {
        !self.is_kept() && address.is_multiple_of(GRANULE)
    }

    /// Of a live block's origin, or of a dead one's history.
    #[inline(always)]
    pub fn id(self) -> Id {
        Id((self.0 >> Self::SIZE_BITS) as u16)
    }

    #[inline(always)]
    fn size_bits(self) -> usize {
        self.0 as usize & Self::LARGE
    }
}

#[repr(C)]
pub struct Leaf {
    notes: [AtomicU32; LEAF / GRANULE],
    /// Whether a block has ever started in each stretch, whose piece is then writable.
    has_starts: [AtomicBool; LEAF / STRETCH],
    is_writable: [AtomicBool; LEAF / PIECE],
}

#[unsafe(export_name = "flan_memory_notes")]
static TABLE: [AtomicPtr<Leaf>; LEAVES] = [const { AtomicPtr::new(ptr::null_mut()) }; LEAVES];

struct Leaves {
    /// The first address of each that has been made.
    starts: Vec<usize>,
    /// Whether the system has refused one, so that asking again would only waste time.
    is_refused: bool,
}

static MADE: Lock<Leaves> = Lock::new(Leaves { starts: Vec::new(), is_refused: false });

#[inline(always)]
fn entry(address: usize) -> &'static AtomicPtr<Leaf> {
    &TABLE[address / LEAF % LEAVES]
}

#[inline(always)]
fn leaf(address: usize) -> Option<&'static Leaf> {
    // SAFETY: a leaf is never unmapped.
    unsafe { entry(address).load(Acquire).as_ref() }
}

impl Leaf {
    /// One whose notes can only be read.
    fn map() -> Option<*mut Self> {
        let mapping = sys::map_readable(size_of::<Self>() + NOTES_OF_PIECE)?;
        let leaf = mapping.wrapping_add(mapping.align_offset(NOTES_OF_PIECE));
        let flags = core::mem::offset_of!(Self, has_starts);
        // SAFETY: that is part of the new mapping.
        unsafe { sys::make_writable(leaf.add(flags), size_of::<Self>() - flags) }
            .then_some(leaf.cast())
    }

    #[inline(always)]
    fn note(&self, address: usize) -> &AtomicU32 {
        &self.notes[address % LEAF / GRANULE]
    }

    #[inline(always)]
    fn has_starts(&self, address: usize) -> &AtomicBool {
        &self.has_starts[address % LEAF / STRETCH]
    }

    #[inline(always)]
    fn is_writable(&self, address: usize) -> &AtomicBool {
        &self.is_writable[address % LEAF / PIECE]
    }

    /// Gives one note to memory that is within a writable piece, and that the caller owns.
    #[inline(always)]
    fn fill(&self, memory: Range<usize>, note: u32) {
        let first = self.note(memory.start).as_ptr();
        // SAFETY: the notes are in this leaf, and whoever reads them meanwhile expects any value.
        unsafe { slice::from_raw_parts_mut(first, memory.len().div_ceil(GRANULE)) }.fill(note);
    }
}

/// Has every entry of the table lead to a leaf, so that compiled code need not test it.
pub fn make_readable() {
    let blank = Leaf::map().unwrap_or_else(|| no_room());
    for entry in &TABLE {
        let _ = entry.compare_exchange(ptr::null_mut(), blank, Release, Relaxed);
    }
}

fn no_room() -> ! {
    failure::end_now("there is not enough memory for --check-memory")
}

/// The leaf of an address, with its piece writable.
#[inline(always)]
fn writable_leaf(address: usize) -> Option<&'static Leaf> {
    #[cold]
    fn open(address: usize, made: &mut Leaves) -> Option<&'static Leaf> {
        if !made.starts.contains(&(address / LEAF * LEAF)) {
            entry(address).store(Leaf::map()?, Release);
            made.starts.push(address / LEAF * LEAF);
        }
        let leaf = leaf(address)?;
        let notes = leaf.note(address / PIECE * PIECE).as_ptr().cast();
        // SAFETY: they are part of the leaf.
        unsafe { sys::make_writable(notes, NOTES_OF_PIECE) }.then_some(())?;
        // A heap that has come this far is large enough for huge pages.
        let sides = [address.wrapping_sub(PIECE), address.wrapping_add(PIECE)];
        if sides.into_iter().any(|side| leaf.is_writable(side).load(Relaxed)) {
            sys::prefer_huge_pages(notes, NOTES_OF_PIECE);
        }
        leaf.is_writable(address).store(true, Release);
        Some(leaf)
    }
    #[cold]
    fn otherwise(address: usize) -> Option<&'static Leaf> {
        let opened = MADE.with(|made| {
            let opened = if made.is_refused { None } else { open(address, made) };
            made.is_refused = opened.is_none();
            opened
        });
        opened.or_else(|| (mode() == Mode::Checking).then(|| no_room()))
    }
    leaf(address).filter(|it| it.is_writable(address).load(Acquire)).or_else(|| otherwise(address))
}

/// The parts of `memory` that lie between multiples of `step`.
#[inline(always)]
fn parts(memory: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = (memory.start / step..memory.end.div_ceil(step)).map(move |index| index * step);
    starts.map(move |start| start.max(memory.start)..memory.end.min(start + step))
}

#[inline(always)]
pub fn read(address: usize) -> Note {
    Note(leaf(address).map_or(0, |leaf| leaf.note(address).load(Relaxed)))
}

fn write(address: usize, note: u32) {
    writable_leaf(address).inspect(|leaf| leaf.note(address).store(note, Relaxed));
}

fn parts_of_size(block: usize) -> impl Iterator<Item = (usize, u32)> {
    (0..Note::PARTS_OF_SIZE)
        .map(move |index| (block + (index + 1) * GRANULE, index as u32 * Note::SIZE_BITS))
}

#[inline(always)]
pub fn set_start(block: usize, origin: Id, is_kept: bool, size: usize) {
    #[inline(never)]
    fn otherwise(block: usize, origin: Id, is_kept: bool, size: usize) {
        let Some(leaf) = writable_leaf(block) else { return };
        leaf.has_starts(block).store(true, Release);
        for (address, shift) in parts_of_size(block).filter(|_| size >= Note::LARGE) {
            write(address, (size >> shift & Note::LARGE) as u32);
        }
        write(block, Note::new(origin, is_kept, size.min(Note::LARGE) as u32).0);
    }
    match leaf(block).filter(|leaf| size < Note::LARGE && leaf.has_starts(block).load(Acquire)) {
        Some(leaf) => leaf.note(block).store(Note::new(origin, is_kept, size as u32).0, Relaxed),
        None => otherwise(block, origin, is_kept, size),
    }
}

/// Of the live block that has this note.
#[inline(always)]
pub fn size(block: usize, note: Note) -> usize {
    #[inline(never)]
    fn large(block: usize) -> usize {
        parts_of_size(block).map(|(address, shift)| read(address).size_bits() << shift).sum()
    }
    if note.size_bits() == Note::LARGE { large(block) } else { note.size_bits() }
}

/// Takes away a live block's note. The parts of its size mean nothing without that.
#[inline(always)]
pub fn erase_start(block: usize) {
    leaf(block).inspect(|leaf| leaf.note(block).store(0, Relaxed));
}

/// Gives one note to each granule of a block.
#[inline(never)]
fn fill(block: usize, size: usize, note: u32) {
    #[inline(never)]
    fn in_pieces(memory: Range<usize>, note: u32) {
        for part in parts(memory, PIECE) {
            writable_leaf(part.start).inspect(|leaf| leaf.fill(part, note));
        }
    }
    // Most blocks have one granule or two, which need no loop.
    let last = block + size.saturating_sub(1);
    match writable_leaf(block).filter(|_| size <= 2 * GRANULE && block / PIECE == last / PIECE) {
        Some(leaf) => [block, last].into_iter().for_each(|it| leaf.note(it).store(note, Relaxed)),
        None => in_pieces(block..last + 1, note),
    }
}

#[inline(always)]
pub fn set_dead(block: usize, size: usize, history: Id, is_kept: bool) {
    let note = Note::new(history, is_kept, Note::DEAD).0;
    match leaf(block).filter(|_| size <= GRANULE) {
        // The block's own note shows that this one can be written.
        Some(leaf) => leaf.note(block).store(note, Relaxed),
        None => fill(block, size.min(LONGEST_DEAD), note),
    }
}

/// Clears what an earlier block has left after this one's first granule, and in its gap if it `has_gap`.
#[inline(always)]
pub fn revive(block: usize, size: usize, has_gap: bool) {
    // The notes of a block that waits in the quarantine by itself are erased when it leaves.
    if size > GRANULE {
        fill(block, size.min(super::quarantine::LARGEST_BATCHED), 0);
    }
    if has_gap && matches!(read(block + size).liveness(), Liveness::Dead(_)) {
        write(block + size, 0);
    }
}

/// Clears every note of some memory.
pub fn erase(memory: Range<usize>) {
    for part in parts(memory, PIECE) {
        let written = leaf(part.start).filter(|leaf| leaf.is_writable(part.start).load(Acquire));
        written.inspect(|leaf| leaf.fill(part, 0));
    }
}

/// Where the notes of some memory are, as far as any has been written.
pub fn addresses(memory: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    parts(memory, PIECE).filter_map(|part| {
        let leaf = leaf(part.start).filter(|leaf| leaf.is_writable(part.start).load(Acquire))?;
        let first = leaf.note(part.start).as_ptr() as usize;
        Some(first..first + part.len() / GRANULE * size_of::<Note>())
    })
}

fn stretches_with_starts(
    memory: Range<usize>,
) -> impl Iterator<Item = (&'static Leaf, Range<usize>)> {
    parts(memory, STRETCH).filter_map(|part| {
        leaf(part.start).filter(|it| it.has_starts(part.start).load(Acquire)).zip(Some(part))
    })
}

/// As [`erase`], for memory in which nothing is dead.
pub fn erase_starts(memory: Range<usize>) {
    stretches_with_starts(memory).for_each(|(leaf, part)| leaf.fill(part, 0));
}

/// Visits the live blocks that start in some memory, in order.
#[inline]
pub fn each_start(memory: Range<usize>, mut visit: impl FnMut(usize, Note)) {
    for (leaf, part) in stretches_with_starts(memory) {
        for address in part.step_by(GRANULE) {
            if let Liveness::Start(note) = Note(leaf.note(address).load(Relaxed)).liveness() {
                visit(address, note);
            }
        }
    }
}

/// Visits every live block, in order. One that begins or ends meanwhile may be left out.
pub fn each_block(mut visit: impl FnMut(usize, Note)) {
    let mut starts = MADE.with(|made| made.starts.clone());
    starts.sort_unstable();
    starts.into_iter().for_each(|start| each_start(start..start + LEAF, &mut visit));
}
