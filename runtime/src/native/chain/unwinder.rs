//! Asks the system's unwinder which frames are really on the stack, through those of C.

use super::visits::{self, VisitFrame};
use crate::native::{sys, thread};

/// Says of each visit whether it encloses the running one at `inner`, while `verdict` gives true.
/// `visits` are innermost first.
pub fn judge(
    VisitFrame { visit: inner, code: inner_code }: VisitFrame,
    visits: impl Iterator<Item = VisitFrame>,
    mut verdict: impl FnMut(usize, bool) -> bool,
) {
    let mut visits = visits.peekable();
    let (mut is_past_inner, mut goes_on) = (false, true);
    sys::frames::unwind(|frame, function| {
        if !is_past_inner {
            is_past_inner = frame.contains(&inner) && function == inner_code;
            return true;
        }
        let is_passed = |place: &VisitFrame| place.visit < frame.end;
        while goes_on && let Some(VisitFrame { visit: address, code }) = visits.next_if(is_passed) {
            goes_on = verdict(address, address >= frame.start && code == function);
        }
        goes_on && visits.peek().is_some()
    });
    // The walk ended at the start of a fiber, or else in code with no unwind table. Then the seal
    // is the best evidence that there is.
    while goes_on && let Some(VisitFrame { visit: address, .. }) = visits.next() {
        let stack = thread::own_stack();
        let is_above = stack.contains(&inner) && (inner..stack.end).contains(&address);
        goes_on = verdict(address, is_above && visits::is_sealed(address));
    }
}
