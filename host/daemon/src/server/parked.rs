//! Changes that wait for the program to leave the break loop.
//!
//! A layout change that stopped frames are in the way of is *parked*, and so is every definition
//! sent after it, to keep their order. Expressions pass, so the stop can still be looked into. When
//! the stop changes they are all queued again. Until they are through, the agent is told to hold at
//! its next frame boundary: the old code would only fail again.

use std::collections::VecDeque;

use flan_runtime::agent::{Command, Ending, Problem};

use super::jobs::{Job, Phase};
use super::{Daemon, State};

#[derive(Default)]
pub struct Parked {
    /// Oldest first.
    pub jobs: VecDeque<Job>,
    /// What the agent was last told.
    is_holding: bool,
}

pub(super) fn is_blocked(ending: &Ending) -> bool {
    matches!(ending, Ending::Failed(problem) if problem.kind == Problem::RESTART_NEEDED)
}

impl State {
    /// Parks a job that has ended so, if a restart may let it through. Otherwise gives it back.
    pub(super) fn park_if_blocked(&mut self, mut job: Job, ending: &Ending) -> Option<Job> {
        if !is_blocked(ending)
            || self.stop.is_none()
            || job.request.is_none()
            || job.options.restart_main
        {
            return Some(job);
        }
        self.saves.await_restart(&mut job);
        job.notes.clear();
        self.park(job, "stopped frames are in its way");
        None
    }

    fn park(&mut self, mut job: Job, why: &str) {
        if !std::mem::replace(&mut job.was_parked, true) {
            job.say_parked(&format!("the change waits for a restart, since {why}"));
        }
        job.phase = Phase::Compiling;
        self.parked.jobs.push_back(job);
    }

    /// The next job to compile. Those that must not pass a parked one are parked on the way.
    pub(super) fn next_job(&mut self) -> Option<Job> {
        loop {
            let mut job = self.queue.pop_front()?;
            // A save takes the files as they are by then, so it stands for the saves before it.
            if job.reply.is_none() && self.parked.jobs.iter().all(|parked| parked.reply.is_none()) {
                job.was_parked |= self.parked.jobs.drain(..).count() > 0;
            }
            let Some(first) = self.parked.jobs.front_mut() else { return Some(job) };
            if job.options.restart_main {
                // The frames have to go before the first change can be made.
                (first.options.restart_main, job.was_parked) = (true, true);
                self.queue.push_front(job);
                self.requeue_parked();
            } else if first.is_save() && job.is_save() {
                // The files may no longer hold what stopped frames were in the way of.
                *first = job;
                self.requeue_parked();
            } else if job.request.as_ref().is_some_and(|request| request.may_define()) {
                self.park(job, "an earlier one does");
            } else {
                return Some(job);
            }
        }
    }

    /// Puts the parked jobs back, at the head of the queue.
    pub(super) fn requeue_parked(&mut self) {
        self.parked.jobs.append(&mut self.queue);
        std::mem::swap(&mut self.parked.jobs, &mut self.queue);
    }

    /// Tells the agent whether to hold, if that has changed.
    pub(super) fn update_hold(&mut self, daemon: &Daemon) {
        let current = self.transaction.and_then(|id| self.active.get(&id));
        let mut jobs = self.parked.jobs.iter().chain(current).chain(&self.queue);
        let holds = jobs.any(|job| job.was_parked);
        if std::mem::replace(&mut self.parked.is_holding, holds) != holds {
            self.command(daemon, Command::Hold(holds));
        }
    }
}
