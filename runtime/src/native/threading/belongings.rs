//! What a thread has allocated for itself, and frees when it ends, whoever started it.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::c_void;

use super::errors::Caught;
use super::presence;
use super::variables::Copies;
use crate::native::any_error::LargeErrors;
use crate::native::faults::Watch;
use crate::native::{sys, thread};

#[derive(Default)]
pub struct Belongings {
    pub watch: Option<Watch>,
    /// The parts of a `print` so far.
    pub unfinished: Vec<u8>,
    pub(super) copies: Copies,
    pub(super) last_error: Option<Box<Caught>>,
    pub large_errors: LargeErrors,
    /// The state of its random numbers, once it has used them.
    pub(super) random: Option<u64>,
}

/// Calls `body` with this thread's belongings, unless it has none. It must not ask for them again.
#[inline]
pub fn if_any<R>(body: impl FnOnce(&mut Belongings) -> R) -> Option<R> {
    // SAFETY: only this thread reaches them, through one reference at a time.
    unsafe { thread::current().belongings.get().as_mut() }.map(body)
}

/// As [`if_any`], but makes them if need be.
#[inline]
pub fn with<R>(body: impl FnOnce(&mut Belongings) -> R) -> R {
    if thread::current().belongings.get().is_null() {
        make();
    }
    // SAFETY: as in `if_any`.
    body(unsafe { &mut *thread::current().belongings.get() })
}

#[cold]
fn make() {
    extern "C" fn thread_ends(_: *mut c_void) {
        release();
    }
    static RELEASE: sys::AtThreadEnd = sys::AtThreadEnd::new(thread_ends);
    RELEASE.request(1);
    thread::current().belongings.set(Box::into_raw(Box::default()));
}

pub(super) fn release() {
    presence::hooks().inspect(|hooks| (hooks.depart)());
    let own = thread::current().belongings.take();
    if !own.is_null() {
        // SAFETY: `make` boxed them, and the thread has forgotten them.
        drop(unsafe { Box::from_raw(own) });
    }
}
