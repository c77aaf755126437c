//! Stopping in a debugger.

use crate::native::lock::Lock;
use crate::native::sys::{self, SignalAction};

const SIGTRAP: i32 = 5;
const SIG_IGN: usize = 1;

/// Stops here if a debugger is attached. Linux shows a tracer even the signals that are ignored, so there
/// is no need to ask whether one is.
pub fn stop_if_attached() {
    static TURN: Lock<()> = Lock::new(());
    TURN.with(|()| {
        let ignored = SignalAction { handler: SIG_IGN, ..SignalAction::default() };
        let mut before = SignalAction::default();
        // SAFETY: the one action needs no handler, and the other is the process's own.
        unsafe {
            sys::sigaction(SIGTRAP, &ignored, Some(&mut before));
            sys::raise(SIGTRAP);
            // If this thread blocks the signal, it is pending, and that discards it.
            sys::sigaction(SIGTRAP, &ignored, None);
            sys::sigaction(SIGTRAP, &before, None);
        }
    });
}
