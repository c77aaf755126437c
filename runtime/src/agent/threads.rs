//! Knowing whether a thread other than the program's own is inside Flan code. Its stack cannot be
//! scanned, so while one is, nothing is unloaded or migrated.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

static INSIDE: AtomicUsize = AtomicUsize::new(0);
static EVER_INSIDE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this thread is accounted for: counted already, or the program's own.
    static IS_KNOWN: Cell<bool> = const { Cell::new(false) };
}

pub fn adopt_program_thread() {
    IS_KNOWN.set(true);
}

pub fn any_inside() -> bool {
    INSIDE.load(SeqCst) > 0
}

pub fn any_ever_inside() -> bool {
    EVER_INSIDE.load(SeqCst)
}

/// Only a thread's outermost entry counts, so a restart that skips inner ones upsets nothing.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_enter() -> u64 {
    let is_outermost = !IS_KNOWN.replace(true);
    if is_outermost {
        EVER_INSIDE.store(true, SeqCst);
        INSIDE.fetch_add(1, SeqCst);
    }
    is_outermost.into()
}

#[unsafe(no_mangle)]
extern "C" fn flan_dev_leave(was_outermost: u64) {
    if was_outermost != 0 {
        IS_KNOWN.set(false);
        INSIDE.fetch_sub(1, SeqCst);
    }
}
