//! Keeping the cells still while some thread enters new frames.
//!
//! The real entry calls through cells, and must find there the versions that its trial found. So it
//! takes a [`Ticket`], and no change is committed while there is one.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// An entry takes microseconds. One that a stack overflow has cut short must not hold changes up.
const PATIENCE: Duration = Duration::from_secs(2);

/// How many changes have been committed.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Generation {
    of_cells: u64,
    /// Of those, the ones that brought functions which can wait.
    pub of_waiters: u64,
}

struct Commits {
    generation: Generation,
    tickets: usize,
}

static COMMITS: Mutex<Commits> =
    Mutex::new(Commits { generation: Generation { of_cells: 0, of_waiters: 0 }, tickets: 0 });
static RETURNED: Condvar = Condvar::new();

pub struct Ticket(());

pub fn generation() -> Generation {
    COMMITS.lock().generation
}

/// None if a change has been committed since `planned`.
pub fn ticket(planned: Generation) -> Option<Ticket> {
    let mut commits = COMMITS.lock();
    (commits.generation == planned).then(|| {
        commits.tickets += 1;
        Ticket(())
    })
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut commits = COMMITS.lock();
        commits.tickets = commits.tickets.saturating_sub(1);
        RETURNED.notify_all();
    }
}

/// Runs `commit` while no thread is entering frames.
pub fn between_entries(brings_waiters: bool, commit: impl FnOnce()) -> Generation {
    let mut commits = COMMITS.lock();
    RETURNED.wait_while_for(&mut commits, |commits| commits.tickets > 0, PATIENCE);
    commit();
    let Generation { of_cells, of_waiters } = commits.generation;
    let generation =
        Generation { of_cells: of_cells + 1, of_waiters: of_waiters + u64::from(brings_waiters) };
    *commits = Commits { generation, tickets: 0 };
    generation
}
