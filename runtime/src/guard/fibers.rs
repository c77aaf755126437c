//! The stacks that C gives Flan code to run on, and the frames that C jumps over.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use super::stacks::{STACK_BYTES, spare_stacks};
use crate::native::chain::visits;
use crate::native::threading::presence;
use crate::native::{sys, thread};

/// A range that is longer than this is taken to run from one stack to another.
const MAX_FIBER_BYTES: usize = 1 << 30;

thread_local! {
    /// The visits that the thread has switched away from: the address of each, with its lowest frame.
    static SET_ASIDE: RefCell<BTreeMap<usize, usize>> = const { RefCell::new(BTreeMap::new()) };
}

/// The end of the thread's own stack or of a spare one, whichever holds `address`, or none in a fiber.
fn stack_of(address: usize) -> Option<usize> {
    let spares = spare_stacks().map(|(_, top)| top - STACK_BYTES..top);
    let mut known = iter::once(thread::own_stack()).chain(spares);
    known.find(|stack| (stack.start..=stack.end).contains(&address)).map(|stack| stack.end)
}

fn is_on_one_stack(frames: &Range<usize>) -> bool {
    let stack = stack_of(frames.end);
    let is_mapped = || {
        let pages = (frames.start.next_multiple_of(sys::PAGE)..frames.end).step_by(sys::PAGE);
        frames.len() < MAX_FIBER_BYTES && pages.chain([frames.start]).all(sys::is_readable)
    };
    frames.start <= frames.end
        && stack_of(frames.start) == stack
        && (stack.is_some() || is_mapped())
}

/// The running frames from `low` out to `high`, innermost first. They are in two parts if the inner
/// ones are in a fiber.
pub fn stack_parts(low: usize, high: usize) -> impl Iterator<Item = Range<usize>> {
    let is_own = |visit: usize| stack_of(visit).is_some();
    let fiber_end = visits::running().take_while(|&visit| !is_own(visit)).last();
    let parts = match fiber_end.filter(|&end| !(low..end).contains(&high)) {
        Some(end) => [low..end, visits::root_departure()..high],
        None if is_on_one_stack(&(low..high)) => [low..high, 0..0],
        None => [visits::root_departure()..high, 0..0],
    };
    parts.into_iter().filter(|part| !part.is_empty() && is_on_one_stack(part))
}

/// Notes frames that this thread no longer runs in, and tells whether they are surely abandoned.
pub fn set_aside(frames: Range<usize>, now: usize) -> bool {
    let stack = stack_of(now);
    let is_abandoned =
        stack.is_some() && stack_of(frames.start) == stack && stack_of(frames.end) == stack;
    if frames.end != now {
        let _ = SET_ASIDE.try_with(|all| all.borrow_mut().insert(frames.end, frames.start));
        presence::own().has_fibers.fetch_or(!is_abandoned, SeqCst);
    }
    is_abandoned
}

/// Frames that C may yet return to. Some may have been abandoned instead; all can be read.
pub fn waiting_frames() -> Vec<Range<usize>> {
    let mut all = Vec::from_iter(visits::listed());
    // A thread that is ending may have dropped its table.
    let _ = SET_ASIDE.try_with(|set_aside| {
        let mut set_aside = set_aside.borrow_mut();
        set_aside.retain(|&visit, _| visits::is_sealed(visit));
        presence::own().has_fibers.fetch_and(!set_aside.is_empty(), SeqCst);
        all.extend(set_aside.iter().map(|(&visit, &low)| low..visit));
    });
    all.retain(is_on_one_stack);
    all
}
