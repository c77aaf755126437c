//! Keeping Flan's own threads out of the way of a program's signals.
//!
//! The kernel gives a signal to any thread that has not blocked it. So a program that blocks one, to
//! wait for it, relies on every other thread in its process having blocked it too.

use std::{mem, ptr};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

/// While it lasts, this thread takes no signal but a fault's. A thread that is started meanwhile
/// never takes one.
#[must_use]
pub struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    pub fn new() -> Self {
        // SAFETY: a set is plain data, and a mask concerns this thread alone.
        unsafe {
            let (mut blocked, mut old) = mem::zeroed();
            libc::sigfillset(&mut blocked);
            for fault in [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS] {
                libc::sigdelset(&mut blocked, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut old);
            Self(old)
        }
    }

    /// Whether this thread was started under one of these, as each of Flan's own is. It goes by a sample:
    /// two signals that programs seldom block, and one that blocking everything would not spare.
    pub fn are_in_force() -> bool {
        let mask = Self::new().0;
        // SAFETY: it only reads the set.
        let is_blocked = |signal| unsafe { libc::sigismember(&mask, signal) == 1 };
        is_blocked(libc::SIGWINCH) && is_blocked(libc::SIGRTMAX()) && !is_blocked(SIGSYS)
    }

    /// Runs `start`, so that the threads that it starts take no signal.
    pub fn during<T>(start: impl FnOnce() -> T) -> T {
        let _blocked = Self::new();
        start()
    }
}

impl Default for BlockedSignals {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: it is the mask that this thread had.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}
