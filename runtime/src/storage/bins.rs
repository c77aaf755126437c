//! What the threads share of a kind's part of the heap: its spans, and batches of their free slots.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Kind;
use super::classes::{Class, GRAIN, Header};
use super::pages::{self, Span, UNIT};
use super::slots::{FreeList, Slots};
use crate::native::machine;
use crate::native::tracking::{self, Ending};

/// A class's spans double from one unit up to this size.
const LARGEST_SPAN: usize = 256 << 10;

#[derive(Default)]
pub struct Bins {
    /// By their starts.
    spans: BTreeMap<usize, &'static Span>,
    classes: Vec<Bin>,
}

#[derive(Default)]
struct Bin {
    ready: Vec<FreeList>,
    newest: Option<&'static Slots>,
}

fn slots_of(span: &'static Span) -> &'static Slots {
    if let Span::Slots(slots) = span { slots } else { unreachable!("a kind's spans have slots") }
}

/// How many slots a thread takes or gives back at a time.
pub fn batch_size(stride: usize) -> usize {
    const BYTES: u32 = 4 << 10;
    const FEWEST: u32 = 4;
    (BYTES / stride as u32).max(FEWEST) as usize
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
        let span =
            pages::add_span(units.clone(), Span::Slots(Slots::new(units.clone(), kind, class)));
        self.spans.insert(units.start, span);
        slots_of(span)
    }

    /// Forgets the span that has its first slot at `first`, and gives its memory.
    ///
    /// # Safety
    /// No reference to the span is used again.
    unsafe fn remove_span(&mut self, first: usize) -> Range<usize> {
        let span = self.spans.remove(&(first / UNIT * UNIT)).expect("it is this kind's");
        let units = slots_of(span).units();
        // SAFETY: as the caller promises.
        unsafe { pages::remove_span(units.clone(), span) };
        units
    }

    pub fn take_batch(&mut self, kind: Kind, class: Class) -> Option<FreeList> {
        if let Some(batch) = self.bin(class).ready.pop() {
            return Some(batch);
        }
        let stride = class.stride(kind);
        let slots = match self.bin(class).newest {
            Some(slots) if slots.uncarved() > 0 => slots,
            newest => {
                let size = newest.map_or(UNIT, |it| LARGEST_SPAN.min(2 * it.memory.len()));
                self.add_span(pages::take(size.max(2 * stride))?.0, kind, class)
            }
        };
        self.bin(class).newest = Some(slots);
        Some(slots.carve(batch_size(stride)))
    }

    pub fn give_batch(&mut self, class: Class, batch: FreeList) {
        self.bin(class).ready.push(batch);
    }

    /// Ends every block, and gives the system all memory but that in `kept`.
    ///
    /// # Safety
    /// As for [`Kind::retire`], and no thread has any of the slots on a shelf.
    pub unsafe fn retire(&mut self, kept: &[Range<usize>]) {
        self.classes.clear();
        // Spans that touch are retired together, so that huge pages go back whole.
        let mut joined = Vec::<Range<usize>>::new();
        while let Some((&start, _)) = self.spans.first_key_value() {
            // SAFETY: as the caller promises.
            let memory = unsafe { self.remove_span(start) };
            tracking::end_all(memory.clone(), Ending::Migrated);
            match joined.last_mut() {
                Some(last) if last.end == start => last.end = memory.end,
                _ => joined.push(memory),
            }
        }
        let unkept = joined.into_iter().flat_map(|memory| pages::units_between(memory, kept));
        unkept.for_each(pages::retire);
    }
}

/// With room for a lead. One more byte keeps the address of its end inside its span.
fn large_slot_size(size: usize) -> usize {
    size.saturating_add(GRAIN + size_of::<Header>() + 1)
}

/// The slot of a block of `size` bytes with a span to itself, and whether it is all zeros.
pub fn take_large(kind: Kind, size: usize) -> Option<(usize, bool)> {
    machine::probe_stack();
    let (memory, is_zero) = pages::take(large_slot_size(size))?;
    Some((kind.lock_bins().add_span(memory, kind, Class::LARGE).memory.start, is_zero))
}

/// Makes room for `size` bytes in a large block where it is, if the memory after it is free.
///
/// # Safety
/// The reference to its span is not used again.
pub unsafe fn extend_large(slots: &Slots, size: usize) -> bool {
    let (Range { start, end }, kind) = (slots.units(), slots.kind);
    let new_end = start.saturating_add(large_slot_size(size)).checked_next_multiple_of(UNIT);
    let Some(new_end) = new_end.filter(|_| slots.class == Class::LARGE) else { return false };
    if new_end <= end {
        return true;
    }
    machine::probe_stack();
    if !pages::take_at(end, new_end - end) {
        return false;
    }
    let mut bins = kind.lock_bins();
    // SAFETY: as the caller promises.
    unsafe { bins.remove_span(start) };
    bins.add_span(start..new_end, kind, Class::LARGE);
    true
}

/// # Safety
/// It is the slot of a large block of this kind, and neither it nor its span is used again.
pub unsafe fn free_large(kind: Kind, slot: usize) {
    // SAFETY: as the caller promises.
    let memory = unsafe { kind.lock_bins().remove_span(slot) };
    pages::note_freed(slot);
    pages::release(memory);
}
