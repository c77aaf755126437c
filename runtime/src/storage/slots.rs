//! Typed blocks of the heap. A span has the slots of one kind and one class.
//!
//! A single value fills its slot, and any other block follows a [`Header`]. The header also keeps
//! the end of one block from being the start of the next. A large block has a span to itself.
//!
//! As in the untyped heap, each thread keeps lists of free slots and trades whole batches. A freed
//! batch waits for the next to fill, since a pointer to a slot that is used again looks alive.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Kind;
use super::kinds::MAX_KINDS;
use super::pages::{self, Span, UNIT};
use crate::native::heap::{FREE_MARK, FreeBlock, bad_free};
use crate::native::memory::padding;
use crate::native::tracking::{self, Ending, POISON};
use crate::native::{machine, thread};

const GRAIN: usize = 16;
const CLASS_BITS: u32 = 8;
pub const LARGEST_SLOTTED: usize = 32 << 10;
const BATCH_BYTES: usize = 4 << 10;
/// A class's spans double from one unit up to this size.
const LARGEST_SPAN: usize = 256 << 10;

/// What the slots of a span are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Class(usize);

impl Class {
    pub const SINGLE: Self = Self(0);
    /// A single value that `free` leaves alone.
    pub const LENT: Self = Self(1);
    const FIRST_HEADED: usize = 2;
    /// Headed classes go up by the grain to eight grains, and then in four steps to each doubling.
    const COUNT: usize =
        Self::FIRST_HEADED + 8 + 4 * (LARGEST_SLOTTED / GRAIN / 8).ilog2() as usize;
    const LARGE: Self = Self(Self::COUNT);

    #[inline]
    pub fn headed(size: usize) -> Self {
        let last_grain = size.saturating_sub(1) / GRAIN;
        let doublings = (last_grain | 4).ilog2() as usize - 2;
        Self(Self::FIRST_HEADED + 4 * doublings + (last_grain >> doublings))
    }

    #[inline(always)]
    pub fn header_size(self) -> usize {
        if self.0 < Self::FIRST_HEADED { 0 } else { size_of::<Header>() }
    }

    fn stride(self, kind: Kind) -> usize {
        let Some(step) = self.0.checked_sub(Self::FIRST_HEADED) else {
            return kind.size().max(1).next_multiple_of(GRAIN);
        };
        let doublings = (step / 4).saturating_sub(1);
        let stride = size_of::<Header>() + ((step - 4 * doublings + 1) << doublings) * GRAIN;
        stride + padding(stride, kind.size())
    }

    /// What a span skips before its first slot, so that the block after a header is aligned.
    pub fn lead(self, kind: Kind) -> usize {
        padding(self.header_size(), kind.size())
    }
}

/// It lies where a free slot has its link and its mark.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Header {
    /// The count of elements, and the two flags.
    pub count_and_flags: usize,
    /// For a Map's entries, its table.
    pub table: usize,
}

impl Header {
    /// It is a Vec's, so only some of it is in use.
    pub const GROWS: usize = 1 << 63;
    pub const LENT: usize = 1 << 62;

    pub fn count(self) -> usize {
        self.count_and_flags & (Self::LENT - 1)
    }

    pub fn has(self, flag: usize) -> bool {
        self.count_and_flags & flag != 0
    }
}

pub struct Slots {
    /// From the first slot on.
    pub memory: Range<usize>,
    pub kind: Kind,
    pub class: Class,
    pub stride: usize,
    /// An offset is a multiple of the stride if, multiplied by this, it wraps to less than this.
    reciprocal: u64,
    /// How many slots have ever been used. The rest hold rubbish.
    pub carved: AtomicUsize,
}

/// Whether a slot that has been carved holds a block.
#[inline(always)]
pub fn is_live(slot: usize) -> bool {
    // SAFETY: every slot has room for a free block's words.
    unsafe { (*(slot as *const FreeBlock)).mark != slot ^ FREE_MARK }
}

/// A list of free slots, by the address of the first.
type Batch = usize;

/// A kind's spans and free slots.
#[derive(Default)]
pub struct Bins {
    /// By their starts.
    spans: BTreeMap<usize, &'static Span>,
    classes: Vec<Bin>,
}

#[derive(Default)]
struct Bin {
    ready: Vec<Batch>,
    newest: Option<&'static Slots>,
}

fn slots_of(span: &'static Span) -> &'static Slots {
    if let Span::Slots(slots) = span { slots } else { unreachable!("a kind's spans have slots") }
}

fn batch_size(stride: usize) -> usize {
    (BATCH_BYTES as u32 / stride as u32).max(4) as usize
}

impl Bins {
    pub fn has_spans(&self) -> bool {
        !self.spans.is_empty()
    }

    pub fn spans(&self) -> impl Iterator<Item = &'static Slots> {
        self.spans.values().copied().map(slots_of)
    }

    fn bin(&mut self, class: Class) -> &mut Bin {
        self.classes.resize_with(self.classes.len().max(class.0 + 1), Bin::default);
        &mut self.classes[class.0]
    }

    fn add_span(&mut self, units: Range<usize>, kind: Kind, class: Class) -> &'static Slots {
        let memory = units.start + class.lead(kind)..units.end;
        let is_large = class == Class::LARGE;
        let stride = if is_large { memory.len() } else { class.stride(kind) };
        let (reciprocal, carved) = (u64::MAX / stride as u64 + 1, usize::from(is_large).into());
        let slots = Slots { memory, kind, class, stride, reciprocal, carved };
        let span = Box::leak(Box::new(Span::Slots(slots)));
        pages::assign(units.clone(), Some(span));
        self.spans.insert(units.start, span);
        slots_of(span)
    }

    /// Forgets the span that has its first slot at `first`, and gives its memory.
    ///
    /// # Safety
    /// No reference to the span is used again.
    unsafe fn remove_span(&mut self, first: usize) -> Range<usize> {
        let span = self.spans.remove(&(first / UNIT * UNIT)).expect("it is this kind's");
        let memory = slots_of(span).units();
        pages::assign(memory.clone(), None);
        // SAFETY: `add_span` boxed it.
        drop(unsafe { Box::from_raw(ptr::from_ref(span).cast_mut()) });
        memory
    }

    fn take_batch(&mut self, kind: Kind, class: Class) -> Option<Batch> {
        if let Some(batch) = self.bin(class).ready.pop() {
            return Some(batch);
        }
        let stride = class.stride(kind);
        let room = |slots: &Slots| slots.memory.len() / stride - slots.carved.load(Relaxed);
        let slots = match self.bin(class).newest {
            Some(slots) if room(slots) > 0 => slots,
            newest => {
                let size = newest.map_or(UNIT, |it| LARGEST_SPAN.min(2 * it.memory.len()));
                self.add_span(pages::take(size.max(2 * stride))?.0, kind, class)
            }
        };
        self.bin(class).newest = Some(slots);
        let count = room(slots).min(batch_size(stride));
        let start = slots.memory.start + slots.carved.fetch_add(count, Relaxed) * stride;
        // SAFETY: the slots have never been used.
        let link = |next, index| unsafe { link(start + index * stride, next) };
        Some((0..count).rev().fold(0, link))
    }
}

/// Marks a slot as free, and puts it before a list. The link is disguised, so that a stale pointer finds
/// neither a plausible number there nor another slot.
#[inline(always)]
unsafe fn link(slot: usize, next: Batch) -> Batch {
    let free =
        FreeBlock { next: (next ^ POISON as usize) as *mut FreeBlock, mark: slot ^ FREE_MARK };
    // SAFETY: the caller gives a slot that is done with.
    unsafe { (slot as *mut FreeBlock).write(free) };
    slot
}

/// One thread's slots of one kind and class.
#[derive(Default)]
struct Shelf {
    free: Cell<Batch>,
    /// What it has freed, and how many more make that a batch.
    freed: Cell<Batch>,
    room: Cell<usize>,
    /// The batch that was freed before that, and one that is ready to be used again.
    quarantined: Cell<Batch>,
    spare: Cell<Batch>,
}

/// One thread's slots of one kind. All zeros is none.
struct Shelves {
    single: Shelf,
    others: Option<Box<[Shelf; Class::COUNT]>>,
}

/// By a kind's number, its shelves. It never moves, so another thread can empty it.
type Table = *mut Shelves;

#[inline(always)]
fn table() -> &'static Cell<*mut ()> {
    &thread::current().cache.typed
}

/// The address of every table, and of those whose threads have ended.
static TABLES: Mutex<(Vec<usize>, Vec<usize>)> = Mutex::new((Vec::new(), Vec::new()));

struct PassesTableOn;

impl Drop for PassesTableOn {
    fn drop(&mut self) {
        TABLES.lock().1.push(table().take() as usize);
    }
}

thread_local! {
    static AT_EXIT: PassesTableOn = const { PassesTableOn };
}

#[inline(always)]
fn shelves(kind_number: usize) -> Option<*mut Shelves> {
    let table: Table = table().get().cast();
    (!table.is_null()).then(|| table.wrapping_add(kind_number))
}

#[inline(always)]
fn known_shelf(kind: Kind, class: Class) -> Option<&'static Shelf> {
    // SAFETY: a table has an entry for every kind, and only its thread uses the shelves.
    let shelves = unsafe { &*shelves(kind.number())? };
    if class == Class::SINGLE {
        Some(&shelves.single)
    } else {
        shelves.others.as_ref()?.get(class.0)
    }
}

#[cold]
fn new_shelf(kind: Kind, class: Class) -> &'static Shelf {
    machine::probe_stack();
    if table().get().is_null() {
        let (all, idle) = &mut *TABLES.lock();
        let new = || *all.push_mut(pages::sparse_table::<Shelves>(MAX_KINDS) as usize);
        table().set(idle.pop().unwrap_or_else(new) as *mut ());
        // A thread that allocates while it ends keeps its table.
        let _ = AT_EXIT.try_with(|_| ());
    }
    known_shelf(kind, class).unwrap_or_else(|| {
        let empty = Box::new(std::array::from_fn(|_| Shelf::default()));
        // SAFETY: as for `known_shelf`.
        unsafe {
            &(*shelves(kind.number()).expect("there is a table")).others.insert(empty)[class.0]
        }
    })
}

/// Frees the block at `address`, unless that needs more than a push on a shelf.
///
/// # Safety
/// It is not used again.
#[inline(always)]
pub unsafe fn free_quickly(address: usize) -> Option<()> {
    let [bin, first, reciprocal] =
        pages::unit(address)?.blocks.each_ref().map(|it| it.load(Relaxed));
    ((address as u32).wrapping_sub(first).wrapping_mul(reciprocal) < reciprocal).then_some(())?;
    // SAFETY: as for `known_shelf`, and a slot starts there or a header before.
    unsafe {
        let shelves = &*shelves(bin as usize >> CLASS_BITS)?;
        let (shelf, slot) = match Class(bin as usize % (1 << CLASS_BITS)) {
            Class::SINGLE => (&shelves.single, address),
            class => {
                let header = (address as *const Header).sub(1);
                (!(*header).has(Header::LENT)).then_some(())?;
                (shelves.others.as_ref()?.get(class.0)?, header as usize)
            }
        };
        (shelf.room.get() > 0 && is_live(slot)).then(|| shelf.put(slot))
    }
}

impl Shelf {
    #[inline(always)]
    unsafe fn put(&self, slot: usize) {
        self.room.set(self.room.get() - 1);
        // SAFETY: the caller gives a slot that is done with.
        self.freed.set(unsafe { link(slot, self.freed.get()) });
    }
}

/// A slot, if this thread has one at hand.
#[inline(always)]
pub fn take_cached(kind: Kind, class: Class) -> Option<usize> {
    let shelf = known_shelf(kind, class)?;
    // SAFETY: a listed slot is free, and ours.
    let slot = unsafe { (shelf.free.get() as *mut FreeBlock).as_mut() }?;
    slot.mark = 0;
    Some(shelf.free.replace(slot.next as usize ^ POISON as usize))
}

#[inline(always)]
pub fn take(kind: Kind, class: Class) -> Option<usize> {
    #[inline(never)]
    fn refill(kind: Kind, class: Class) -> Option<usize> {
        let shelf = known_shelf(kind, class).unwrap_or_else(|| new_shelf(kind, class));
        shelf.free.set(match shelf.spare.take() {
            0 => kind.lock_bins().take_batch(kind, class)?,
            spare => spare,
        });
        take_cached(kind, class)
    }
    take_cached(kind, class).or_else(|| refill(kind, class))
}

/// The slot of a block of `size` bytes with a span to itself, and whether it is all zeros.
pub fn take_large(kind: Kind, size: usize) -> Option<(usize, bool)> {
    machine::probe_stack();
    let (memory, is_zero) = pages::take(large_slot_size(size))?;
    Some((kind.lock_bins().add_span(memory, kind, Class::LARGE).memory.start, is_zero))
}

/// With room for a lead. One more byte keeps the address of its end inside its span.
fn large_slot_size(size: usize) -> usize {
    size.saturating_add(GRAIN + size_of::<Header>() + 1)
}

impl Slots {
    fn units(&self) -> Range<usize> {
        self.memory.start - self.class.lead(self.kind)..self.memory.end
    }

    /// What [`pages::Unit::blocks`] holds. The test is exact in 32 bits only for small slots.
    pub fn for_units(&self) -> [u32; 3] {
        let is_exact = self.stride.saturating_mul(self.memory.len() + self.stride) <= 1 << 32;
        if !is_exact || [Class::LENT, Class::LARGE].contains(&self.class) {
            return [0; 3];
        }
        let (bin, first) = (
            self.kind.number() << CLASS_BITS | self.class.0,
            self.memory.start + self.class.header_size(),
        );
        [bin as u32, first as u32, u32::MAX / self.stride as u32 + 1]
    }

    /// The slot of the live block at `address`. Any other address stops the program.
    #[inline(always)]
    pub fn slot_to_free(&self, address: usize) -> usize {
        let slot = address - self.class.header_size();
        let offset = slot.wrapping_sub(self.memory.start);
        let starts_slot = (offset as u64).wrapping_mul(self.reciprocal) < self.reciprocal;
        if !starts_slot || offset >= self.carved.load(Relaxed) * self.stride || !is_live(slot) {
            bad_free(address);
        }
        slot
    }

    #[inline(always)]
    pub fn is_lent(&self, slot: usize) -> bool {
        self.class == Class::LENT || self.header(slot).is_some_and(|it| it.has(Header::LENT))
    }

    #[inline(always)]
    pub fn header(&self, slot: usize) -> Option<Header> {
        // SAFETY: a live slot of such a class starts with one.
        (self.class.header_size() > 0).then(|| unsafe { (slot as *const Header).read() })
    }

    /// # Safety
    /// The slot is live, and neither it nor this span is used again.
    #[inline(always)]
    pub unsafe fn free(&self, slot: usize) {
        // SAFETY: as the caller promises.
        unsafe {
            match known_shelf(self.kind, self.class).filter(|shelf| shelf.room.get() > 0) {
                Some(shelf) => shelf.put(slot),
                None => free_slowly(self.kind, self.class, slot),
            }
        }
    }

    /// Ends a block, whose slot is never used again.
    ///
    /// # Safety
    /// The slot is live.
    pub unsafe fn abandon(&self, slot: usize) {
        // SAFETY: as the caller promises.
        unsafe { (*(slot as *mut FreeBlock)).mark = slot ^ FREE_MARK };
    }

    /// The bytes that [`is_live`] reads.
    pub fn mark_of(slot: usize) -> Range<usize> {
        slot + std::mem::offset_of!(FreeBlock, mark)..slot + size_of::<FreeBlock>()
    }

    /// Makes room for `size` bytes in a large block where it is, if the memory after it is free.
    ///
    /// # Safety
    /// This span is not used again.
    pub unsafe fn extend(&self, size: usize) -> bool {
        let (Range { start, end }, kind) = (self.units(), self.kind);
        let new_end = start.saturating_add(large_slot_size(size)).checked_next_multiple_of(UNIT);
        let Some(new_end) = new_end.filter(|_| self.class == Class::LARGE) else { return false };
        if new_end <= end {
            return true;
        }
        machine::probe_stack();
        pages::take_at(end, new_end - end) && {
            let mut bins = kind.lock_bins();
            // SAFETY: as the caller promises.
            unsafe { bins.remove_span(start) };
            bins.add_span(start..new_end, kind, Class::LARGE);
            true
        }
    }
}

/// Frees a large block, or a slot that starts a new batch.
#[inline(never)]
unsafe fn free_slowly(kind: Kind, class: Class, slot: usize) {
    if class == Class::LARGE {
        // SAFETY: as for `Slots::free`.
        let memory = unsafe { kind.lock_bins().remove_span(slot) };
        pages::assign(slot..slot + UNIT, Some(&pages::FREED));
        return pages::release(memory);
    }
    let shelf = known_shelf(kind, class).unwrap_or_else(|| new_shelf(kind, class));
    let ready = shelf.quarantined.replace(shelf.freed.take());
    shelf.room.set(batch_size(class.stride(kind)));
    // SAFETY: as for `Slots::free`.
    unsafe { shelf.put(slot) };
    if ready != 0 && shelf.spare.get() != 0 {
        kind.lock_bins().bin(class).ready.push(shelf.spare.get());
    }
    if ready != 0 {
        shelf.spare.set(ready);
    }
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

/// # Safety
/// As for [`Kind::retire`].
pub unsafe fn retire(kind: Kind, kept: &[Range<usize>]) {
    for &table in &TABLES.lock().0 {
        // SAFETY: no thread is using this kind's shelves.
        let shelves = unsafe { &mut *(table as Table).add(kind.number()) };
        *shelves = Shelves { single: Shelf::default(), others: None };
    }
    let mut bins = kind.lock_bins();
    bins.classes.clear();
    // Spans that touch are retired together, so that huge pages go back whole.
    let mut joined = Vec::<Range<usize>>::new();
    while let Some((&start, _)) = bins.spans.first_key_value() {
        // SAFETY: as the caller promises.
        let memory = unsafe { bins.remove_span(start) };
        tracking::end_all(memory.clone(), Ending::Migrated);
        match joined.last_mut() {
            Some(last) if last.end == start => last.end = memory.end,
            _ => joined.push(memory),
        }
    }
    joined.into_iter().flat_map(|memory| units_between(memory, kept)).for_each(pages::retire);
}
