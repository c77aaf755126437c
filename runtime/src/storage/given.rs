//! Which addresses of typed storage have been given to C, or cast so that their type is lost.
//!
//! Each word has a byte: the size of the largest value whose address was given there. That tells a
//! struct from its first field when the address comes back with no type. A mark outlasts its block,
//! which at worst keeps old storage that nobody needs.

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

fn mark_for(size: usize) -> u8 {
    size.clamp(1, u8::MAX.into()) as u8
}

/// Notes that the address of a value of `size` bytes has been given away.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_give(address: usize, size: usize) {
    if let Some((mark, unit)) = mark(address).zip(pages::unit(address))
        && mark.load(Relaxed) < mark_for(size)
        && unit.span().is_some()
    {
        mark.fetch_max(mark_for(size), Relaxed);
        unit.any_given.store(1, Relaxed);
    }
}

/// Whether a value of this size is too large to be what was given at `address`.
pub fn is_too_large(address: usize, size: usize) -> bool {
    mark(address).is_some_and(|mark| (1..mark_for(size)).contains(&mark.load(Relaxed)))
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
