//! Typed blocks of the heap. A span has the slots of one kind and one class, so a slot need only say
//! whether it is free. A large block is the one slot of its span.

use std::cell::Cell;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Kind;
use super::classes::{Class, Header};
use crate::native::heap::{FREE_MARK, FreeBlock, bad_free};
use crate::native::reciprocal::Reciprocal64;
use crate::native::tracking::POISON;

pub struct Slots {
    /// From the first slot on.
    pub memory: Range<usize>,
    pub kind: Kind,
    pub class: Class,
    pub stride: usize,
    /// Of the stride.
    reciprocal: Reciprocal64,
    /// How many slots have ever been used. The rest hold rubbish.
    pub carved: AtomicUsize,
}

impl Slots {
    /// Divides up some whole units. A large block's slot counts as carved already.
    pub fn new(units: Range<usize>, kind: Kind, class: Class) -> Self {
        let memory = units.start + class.lead(kind)..units.end;
        let is_large = class == Class::LARGE;
        let stride = if is_large { memory.len() } else { class.stride(kind) };
        let carved = AtomicUsize::new(is_large.into());
        Self { memory, kind, class, stride, reciprocal: Reciprocal64::of(stride), carved }
    }

    pub fn units(&self) -> Range<usize> {
        self.memory.start - self.class.lead(self.kind)..self.memory.end
    }

    /// How many slots have never been used.
    #[inline]
    pub fn uncarved(&self) -> usize {
        self.memory.len() / self.stride - self.carved.load(Relaxed)
    }

    /// Lists up to `count` slots that have never been used. The kind's bins must be locked.
    pub fn carve(&self, count: usize) -> FreeList {
        let (count, list) = (count.min(self.uncarved()), FreeList::default());
        let start = self.memory.start + self.carved.fetch_add(count, Relaxed) * self.stride;
        // SAFETY: the slots are within the span, and `carved` has just moved past them.
        (0..count).rev().for_each(|index| unsafe { list.push(start + index * self.stride) });
        list
    }

    /// The slot of the live block at `address`. Any other address stops the program.
    #[inline(always)]
    pub fn slot_to_free(&self, address: usize) -> usize {
        let slot = address - self.class.header_size();
        let offset = slot.wrapping_sub(self.memory.start);
        let is_carved = || offset < self.carved.load(Relaxed) * self.stride;
        if !self.reciprocal.divides(offset) || !is_carved() || !is_live(slot) {
            bad_free(address);
        }
        slot
    }

    #[inline(always)]
    pub fn is_lent(&self, slot: usize) -> bool {
        self.class == Class::LENT || self.header(slot).is_some_and(|it| it.has(Header::LENT))
    }

    /// What a slot of this span starts with. It means nothing if the slot is free.
    #[inline(always)]
    pub fn header(&self, slot: usize) -> Option<Header> {
        // SAFETY: every slot has room for two words, and any two are a header.
        (self.class.header_size() > 0).then(|| unsafe { (slot as *const Header).read() })
    }
}

/// Whether a slot that has been carved holds a block.
#[inline(always)]
pub fn is_live(slot: usize) -> bool {
    // SAFETY: every slot has room for a free block's words.
    unsafe { (*(slot as *const FreeBlock)).mark != slot ^ FREE_MARK }
}

/// The bytes that [`is_live`] reads.
pub fn mark_of(slot: usize) -> Range<usize> {
    slot + offset_of!(FreeBlock, mark)..slot + size_of::<FreeBlock>()
}

/// Marks a slot as free, but puts it on no list.
///
/// # Safety
/// The slot is live, and the program does not use its block again.
pub unsafe fn abandon(slot: usize) {
    // SAFETY: as the caller promises, and every slot has room for a free block's words.
    unsafe { (*(slot as *mut FreeBlock)).mark = slot ^ FREE_MARK };
}

/// Free slots, each of which leads to the next. It is the address of the first, or 0.
///
/// A link is disguised with [`POISON`], so that a stale pointer finds neither a plausible number there
/// nor another slot.
#[derive(Default)]
#[repr(transparent)]
pub struct FreeList(Cell<usize>);

impl FreeList {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.get() == 0
    }

    #[inline]
    pub fn replace(&self, other: Self) -> Self {
        Self(Cell::new(self.0.replace(other.0.get())))
    }

    #[inline]
    pub fn take(&self) -> Self {
        self.replace(Self::default())
    }

    /// # Safety
    /// The slot has been carved and is on no list, and nothing else uses it until it is popped.
    #[inline(always)]
    pub unsafe fn push(&self, slot: usize) {
        let next = (self.0.get() ^ POISON as usize) as *mut FreeBlock;
        // SAFETY: as the caller promises, and every slot has room for these words.
        unsafe { (slot as *mut FreeBlock).write(FreeBlock { next, mark: slot ^ FREE_MARK }) };
        self.0.set(slot);
    }

    /// Takes the first slot, which then counts as live.
    #[inline(always)]
    pub fn pop(&self) -> Option<usize> {
        // SAFETY: `push` was given the slot, for this list alone.
        let first = unsafe { (self.0.get() as *mut FreeBlock).as_mut() }?;
        first.mark = 0;
        Some(self.0.replace(first.next as usize ^ POISON as usize))
    }
}
