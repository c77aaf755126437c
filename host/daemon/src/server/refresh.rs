//! Rebuilds, while nobody is asking for anything, the functions that had inlined one that has changed.
//! Until then they call it through its cell.

use std::thread;
use std::time::Duration;

use flan_session::Request;
use parking_lot::MutexGuard;

use super::jobs::{Job, Options};
use super::{Daemon, Program, State};

/// How long the program must have gone unchanged. Changes that come in a burst are then refreshed once.
const QUIET: Duration = Duration::from_millis(30);

impl Daemon {
    pub(super) fn refresh(&'static self) {
        loop {
            let mut state = self.state.lock();
            self.slowed.wait_while(&mut state, |state| !state.has_slow_code);
            let last_change = state.last_change;
            MutexGuard::unlocked(&mut state, || thread::sleep(QUIET));
            if let Program::Dead(_) = state.program {
                state.has_slow_code = false;
            }
            let is_quiet = state.last_change == last_change
                && state.transaction.is_none()
                && state.queue.is_empty()
                && state.parked.jobs.is_empty();
            if is_quiet && std::mem::take(&mut state.has_slow_code) {
                let job = Job::new(None, Request::Refresh, Options::default());
                state.queue.push_back(Job { leaves_saves: true, ..job });
                self.compile_next(state);
            }
        }
    }
}

impl Job {
    pub(super) fn is_refresh(&self) -> bool {
        matches!(self.request, Some(Request::Refresh))
    }
}

impl State {
    pub(super) fn note_slow_code(&mut self, daemon: &Daemon) {
        if !std::mem::replace(&mut self.has_slow_code, true) {
            daemon.slowed.notify_one();
        }
    }
}
