//! Sleeping until a word changes.

use core::hint;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::presence;
use crate::abi::Site;
use crate::native::machine::Caller;
use crate::native::process::POLL_MILLISECONDS;
use crate::native::{failure, sys};

/// Sleeps if `word` is `expected`. It may return early for no reason. Tells whether the limit ran out.
pub fn wait(word: &AtomicU32, expected: u32, nanoseconds: Option<i64>) -> bool {
    let errno = sys::errno();
    let has_run_out = sys::wait_on(word, expected, nanoseconds);
    sys::set_errno(errno);
    has_run_out
}

/// As [`wait`], but an interrupt from `flan dev` can stop the program here.
pub fn wait_or_stop(word: &AtomicU32, expected: u32, site: Site, caller: Caller) {
    failure::poll(site, caller);
    presence::blocking(|| wait(word, expected, poll_interval()));
    failure::poll(site, caller);
}

/// As [`wait_or_stop`], where a frame boundary follows.
pub fn wait_for_boundary(word: &AtomicU32, expected: u32, site: Site, caller: Caller) {
    failure::take_interrupt(site, caller);
    let sleep = || wait(word, expected, poll_interval());
    let has_run_out = presence::before_boundary(word, sleep);
    presence::hooks().inspect(|hooks| (hooks.has_slept)(has_run_out));
    failure::take_interrupt(site, caller);
}

/// How many nanoseconds a thread may sleep for, if it has to notice interrupts or changes.
fn poll_interval() -> Option<i64> {
    let is_watched = failure::protection().is_some() || presence::hooks().is_some();
    is_watched.then_some(POLL_MILLISECONDS * sys::MILLISECOND)
}

/// Wakes up to `count` sleepers. The word may be gone by now, which at worst wakes someone early.
#[unsafe(no_mangle)]
pub extern "C" fn flan_thread_wake(word: *const AtomicU32, count: i32) {
    sys::wake(word, count);
}

/// Passes a moment that grows with `round`, for a wait that is likely to be shorter than a sleep. It
/// gives false, at once, when it is time to sleep instead.
#[unsafe(no_mangle)]
pub extern "C" fn flan_thread_spin(round: i64) -> bool {
    const PAUSING_ROUNDS: i64 = 7;
    const YIELDING_ROUNDS: i64 = 8;
    if round < PAUSING_ROUNDS {
        (0..2 << round).for_each(|_| hint::spin_loop());
    } else if round < PAUSING_ROUNDS + YIELDING_ROUNDS {
        sys::yield_processor();
    }
    round < PAUSING_ROUNDS + YIELDING_ROUNDS
}

/// Spins while `word` is `expected`, and tells whether it changed in that time.
pub fn changes_soon(word: &AtomicU32, expected: u32) -> bool {
    (0..).take_while(|&round| flan_thread_spin(round)).any(|_| word.load(SeqCst) != expected)
}

entry! {
    /// Sleeps if `word` is `expected`.
    unsafe fn flan_thread_wait(site: Site, word: &AtomicU32, expected: u32) {
        let caller = Caller::of_entry();
        failure::poll(site, caller);
        let wants_lock = &presence::own().wants_lock;
        wants_lock.store(true, Relaxed);
        let has_run_out = presence::blocking(|| wait(word, expected, poll_interval()));
        wants_lock.store(false, Relaxed);
        presence::hooks().inspect(|hooks| (hooks.has_slept)(has_run_out));
        failure::poll(site, caller);
    }
}

entry! {
    /// As `flan_thread_wait`. The caller passes a frame boundary next.
    unsafe fn flan_thread_await(site: Site, word: &AtomicU32, expected: u32) {
        wait_for_boundary(word, expected, site, Caller::of_entry());
    }
}
