//! Stopping a thread from another, at its next poll.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::native::failure::flan_poll_flag;

/// Stops the innermost protected call of one thread, at its next poll or blocking prelude call.
#[derive(Clone, Debug)]
pub struct Interrupter(Arc<Flags>);

#[derive(Debug, Default)]
struct Flags {
    /// Cleared by the poll that takes it.
    asked: Flag,
    /// Cleared only by `relent`, so neither a poll nor `cancel` loses it.
    insisted: Flag,
}

/// While it is set, it counts in `flan_poll_flag`.
#[derive(Debug, Default)]
struct Flag(AtomicBool);

thread_local! {
    static THIS_THREAD: Interrupter = Interrupter(Arc::default());
}

impl Interrupter {
    /// The handle for the thread that calls this.
    pub fn for_this_thread() -> Self {
        // A thread that is ending may have dropped its own.
        THIS_THREAD.try_with(Self::clone).unwrap_or_else(|_| Self(Arc::default()))
    }

    /// Asks the thread to stop, once. The request waits until it is taken or cancelled.
    pub fn interrupt(&self) {
        self.0.asked.set();
    }

    /// Withdraws a request that has not been taken.
    pub fn cancel(&self) {
        self.0.asked.take();
    }

    /// Makes the thread stop at every poll, until [`Self::relent`].
    pub fn insist(&self) {
        self.0.insisted.set();
    }

    pub fn relent(&self) {
        self.0.insisted.take();
    }

    pub fn is_insisting(&self) -> bool {
        self.0.insisted.0.load(SeqCst)
    }
}

impl Flag {
    fn set(&self) {
        if !self.0.swap(true, SeqCst) {
            flan_poll_flag.fetch_add(1, SeqCst);
        }
    }

    fn take(&self) -> bool {
        let was_set = self.0.load(SeqCst) && self.0.swap(false, SeqCst);
        if was_set {
            flan_poll_flag.fetch_sub(1, SeqCst);
        }
        was_set
    }
}

impl Drop for Flag {
    fn drop(&mut self) {
        self.take();
    }
}

/// Takes this thread's request, if there is one.
pub(super) fn take() -> bool {
    THIS_THREAD.try_with(|own| own.0.asked.take() || own.is_insisting()).unwrap_or(false)
}
