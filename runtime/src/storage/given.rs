//! Which addresses of typed storage have been given to C, or cast so that their type is lost.
//!
//! Each word has a byte: the size of the largest value whose address was given there, and whether
//! one of another size was too. That tells a struct from its first field when the address comes
//! back with no type. A mark outlasts its block, which at worst keeps old storage that nobody
//! needs.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU8};

use super::pages::{self, UNIT};

pub(super) const WORD: usize = size_of::<usize>();

pub(super) static MARKS: AtomicPtr<AtomicU8> = AtomicPtr::new(ptr::null_mut());

#[inline]
fn mark(address: usize) -> Option<&'static AtomicU8> {
    // SAFETY: the table covers the reservation.
    pages::offset(address).map(|offset| unsafe { &*MARKS.load(Relaxed).add(offset / WORD) })
}

/// Set in a mark once values of different sizes have been given there. The other bits are the largest.
const SEVERAL: u8 = 0x80;

fn mark_for(size: usize) -> u8 {
    size.clamp(1, usize::from(!SEVERAL)) as u8
}

/// Notes that the address of a value of `size` bytes has been given away.
#[unsafe(export_name = "flan_dev_give")]
pub extern "C" fn give(address: usize, size: usize) {
    let Some((mark, unit)) = mark(address).zip(pages::unit(address)) else { return };
    let (old, size) = (mark.load(Relaxed), mark_for(size));
    let new = if old == 0 || old == size { size } else { SEVERAL | size.max(old & !SEVERAL) };
    if new != old && unit.span().is_some() {
        mark.fetch_max(new, Relaxed);
        unit.any_given.store(1, Relaxed);
    }
}

/// Notes that an address with no type, for a value of `size` bytes, has been forwarded.
pub fn pass_on(old: usize, new: usize, size: usize) {
    give(new, size);
    if is_ambiguous(old) {
        // Giving any other size sets `SEVERAL`.
        give(new, if size > 1 { 1 } else { 2 });
    }
}

/// Whether a value of this size is too large to be what was given at `address`.
pub fn is_too_large(address: usize, size: usize) -> bool {
    mark(address).is_some_and(|mark| (1..mark_for(size)).contains(&(mark.load(Relaxed) & !SEVERAL)))
}

/// Whether any of the values that start at `address` could be the one that was given.
pub fn is_ambiguous(address: usize) -> bool {
    mark(address).is_none_or(|mark| mark.load(Relaxed) & SEVERAL != 0)
}

/// The parts of `memory`, a unit at a time, that may have marks.
fn marked_parts(memory: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let units = (memory.start / UNIT * UNIT..memory.end).step_by(UNIT);
    units
        .filter(|&start| pages::unit(start).is_some_and(|unit| unit.any_given.load(Relaxed) != 0))
        .map(move |start| start.max(memory.start)..memory.end.min(start + UNIT))
}

pub fn any_in(memory: Range<usize>) -> bool {
    let mut marks = marked_parts(memory).flat_map(|part| part.step_by(WORD)).filter_map(mark);
    marks.any(|mark| mark.load(Relaxed) != 0)
}

/// Clears the marks of whole units.
pub(super) fn forget(memory: Range<usize>) {
    for part in marked_parts(memory) {
        part.clone().step_by(WORD).filter_map(mark).for_each(|mark| mark.store(0, Relaxed));
        pages::unit(part.start).inspect(|unit| unit.any_given.store(0, Relaxed));
    }
}
