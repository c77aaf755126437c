//! Keeping a host's forks out of the middle of a change. The child would be left with half of it, and
//! with locks that a thread which it lacks had taken.

use std::cell::Cell;
use std::sync::{RwLock, RwLockWriteGuard};
use std::thread;
use std::time::{Duration, Instant};

use crate::native::machine;
use crate::native::threading::presence;

/// An evaluation may be waiting for the thread that forks.
const PATIENCE: Duration = Duration::from_secs(1);
const GLANCE_INTERVAL: Duration = Duration::from_micros(200);

/// Tasks share it, and a fork has it alone. It is std's, which a child can release with no other lock.
static TURN: RwLock<()> = RwLock::new(());

thread_local! {
    static WHILE_FORKING: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
}

/// Makes forks wait until `task` is done.
pub fn put_off<T>(task: impl FnOnce() -> T) -> T {
    let _turn = TURN.read();
    task()
}

pub fn before() {
    // Flan code that forks is a part of the task, or else is what a task waits for.
    if !presence::is_outside(machine::stack_pointer()) {
        return;
    }
    let end = Instant::now() + PATIENCE;
    while Instant::now() < end {
        match TURN.try_write() {
            Ok(turn) => return WHILE_FORKING.set(Some(turn)),
            Err(_) => thread::sleep(GLANCE_INTERVAL),
        }
    }
}

/// Comes in both processes.
pub fn after() {
    WHILE_FORKING.take();
}
