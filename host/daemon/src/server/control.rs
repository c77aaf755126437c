//! Reaching into work that is under way: interrupts and restarts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use flan_runtime::agent::{Command, Ending, RequestId, Restart, Task, Timings};
use flan_session::Sent;
use flan_syntax::{Position, Source, outline};

use super::client::{Reply, status_of};
use super::jobs::{Job, Options, Phase, unplaced};
use super::{Daemon, Program, State};
use crate::bencode::Value;
use crate::describe;

impl Reply {
    /// Whether `asker` speaks for this request's sender: by session, or without one by connection.
    pub(super) fn belongs_to(&self, asker: &Reply) -> bool {
        match asker.session() {
            Some(session) => self.session() == Some(session),
            None => Arc::ptr_eq(&self.client, &asker.client),
        }
    }
}

impl Job {
    fn belongs_to(&self, asker: &Reply) -> bool {
        self.reply.as_ref().is_some_and(|own| !own.is_muted && own.belongs_to(asker))
    }

    /// Whether it has expressions left, or may turn out to, and is not known to wait for the program.
    fn may_evaluate(&self) -> bool {
        match self.phase {
            Phase::Compiling => true,
            Phase::Cancelled | Phase::Waiting => false,
            Phase::Sent(_) | Phase::Running | Phase::NeedsInput => {
                self.forms.iter().any(|form| matches!(form, Sent::Expression(_)))
            }
        }
    }
}

impl State {
    /// nREPL's `interrupt`, of the request `id` if one is named.
    pub(super) fn interrupt(&mut self, daemon: &Daemon, asker: Reply, id: Option<&Value>) {
        if self.end_profile(daemon, &asker, id) {
            return asker.answer(status_of(["interrupted"]));
        }
        let mut jobs = self.active.values().chain(&self.queue).chain(&self.parked.jobs);
        let has_work = jobs.any(|job| job.belongs_to(&asker));
        if id.is_some() {
            let is_meant = |job: &Job| {
                job.belongs_to(&asker)
                    && job.reply.as_ref().is_some_and(|own| own.id.as_ref() == id)
            };
            let status = match self.cancel_all(daemon, is_meant, true) {
                true => status_of(["interrupted"]),
                false if has_work => status_of(["error", "interrupt-id-mismatch"]),
                false => status_of(["session-idle"]),
            };
            return asker.answer(status);
        }

        // The asker's own evaluation comes first, unless it is known to wait for the program.
        let own =
            self.active.iter().filter(|(_, job)| job.belongs_to(&asker) && job.may_evaluate());
        if let Some((&id, _)) = own.max_by_key(|(id, job)| (job.phase.has_begun(), **id)) {
            self.cancel(daemon, id, true);
            return asker.answer(status_of(["interrupted"]));
        }
        // An idle session does not end another's evaluation, unless that one's client has gone.
        let running = self.active.values().rfind(|job| job.phase.has_begun() && job.may_evaluate());
        let is_anothers = running
            .and_then(|job| job.reply.as_ref())
            .is_some_and(|theirs| theirs.client.is_sending.load(Relaxed));
        let is_idle = is_anothers && asker.session().is_some() && !has_work;
        if is_idle || matches!(self.program, Program::Dead(_)) {
            return asker.answer(status_of(["session-idle"]));
        }
        let options = Options { interrupts: true, ..Options::default() };
        let id = self.add(Job::sent(Some(asker), options));
        self.command(daemon, Command::Interrupt(id));
    }

    /// Ends the jobs that are picked, wherever they have got to. Whether there were any. If they
    /// `may_stop`, one that was sent with `break` stops in the break loop instead.
    fn cancel_all(
        &mut self,
        daemon: &Daemon,
        picked: impl Fn(&Job) -> bool,
        may_stop: bool,
    ) -> bool {
        // What was parked behind a job that ends here need wait no longer.
        if self.parked.jobs.iter().any(&picked) {
            self.requeue_parked();
            daemon.turn.notify_one();
        }
        let (queued, kept): (VecDeque<_>, _) = self.queue.drain(..).partition(&picked);
        self.queue = kept;
        let active = self.active.iter().filter(|(_, job)| picked(job));
        let active = Vec::from_iter(active.map(|(&id, _)| id));
        let found = !queued.is_empty() || !active.is_empty();
        for job in queued {
            self.settle_watch(daemon, &job, Ok(&Ending::Interrupted));
            job.finish(Ending::Interrupted, Timings::default());
        }
        active.into_iter().for_each(|id| self.cancel(daemon, id, may_stop));
        self.update_hold(daemon);
        found
    }

    fn cancel(&mut self, daemon: &Daemon, id: RequestId, may_stop: bool) {
        let Some(job) = self.active.get_mut(&id) else { return };
        if let Phase::Compiling | Phase::Cancelled = job.phase {
            job.phase = Phase::Cancelled;
        } else {
            job.is_cancelled = true;
            self.command(daemon, Command::Cancel { id, may_stop });
        }
    }

    pub(super) fn close_session(&mut self, daemon: &Daemon, asker: &Reply) {
        if let Some(session) = asker.session() {
            self.sessions.remove(session);
            self.forget_values_of(session);
            self.cancel_all(daemon, |job| job.belongs_to(asker), false);
        }
    }
}

impl Phase {
    fn has_begun(self) -> bool {
        matches!(self, Self::Running | Self::NeedsInput)
    }
}

impl Daemon {
    /// Takes the restart at `index` in the list that `break-state` gives, or else the first called
    /// `name`. `arguments` is source text.
    pub(super) fn invoke_restart(
        &'static self,
        reply: Reply,
        name: Option<&str>,
        index: Option<i64>,
        arguments: String,
    ) {
        let mut state = self.state.lock();
        let mut offered = state.stop.iter().flat_map(|stop| &stop.restarts).enumerate();
        let chosen = offered.find(|(number, restart)| {
            index.is_none_or(|index| index == *number as i64)
                && name.map_or(index.is_some(), |name| name == restart.name)
        });
        // `main` can be entered again from anywhere: from idleness, or in a new child.
        if chosen.map(|(_, restart)| restart.name.as_str()).or(name) == Some("restart-main") {
            drop(state);
            return self.restart_main(reply);
        }
        let Some(stop) = &state.stop else {
            return reply
                .refuse("not-stopped", "the program is not stopped, so it has no restarts");
        };
        let Some((index, restart)) = chosen else {
            let names = Vec::from_iter(stop.restarts.iter().map(describe::restart)).join(", ");
            return reply.refuse("bad-restart", format!("there is no such restart, only {names}"));
        };

        let arguments = split(arguments);
        if arguments.len() != restart.parameters.len() {
            let (signature, count) = (describe::restart(restart), arguments.len());
            let reason = format!("the restart `{signature}` was given {count} arguments");
            reply.refuse("bad-restart", reason);
        } else if arguments.is_empty() {
            let task = Task::Restart { stop: stop.number, index };
            state.start_task(self, Some(reply), task);
        } else if stop.restarts[..index].iter().any(|inner| inner.name == restart.name) {
            reply.refuse("bad-restart", "only the innermost restart of a name can take arguments");
        } else {
            let code = unplaced(call(restart, &arguments));
            drop(state);
            let options = Options { invokes_restart: true, ..Options::default() };
            self.submit(Job::new(Some(reply), code, options));
        }
    }
}

/// The text of each form. One that is broken is left for the compiler to explain.
fn split(text: String) -> Vec<String> {
    let source = Source::new(String::new(), text, Position::default());
    let extents = outline(&source, &mut Vec::new());
    extents.into_iter().map(|extent| source.text[extent.range()].to_owned()).collect()
}

/// `(invoke-restart :use-value (the i32 7))`: each argument is told what type it must have.
fn call(restart: &Restart, arguments: &[String]) -> String {
    let typed = restart.parameters.iter().zip(arguments);
    let typed: String = typed.map(|((_, kind), text)| format!(" (the {kind} {text})")).collect();
    format!("(invoke-restart :{}{typed})", restart.name)
}
