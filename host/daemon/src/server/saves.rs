//! Saved files, from the watcher to the program. A save stays pending until it is applied, and the
//! terminal is told for as long as the program differs from its files.
//!
//! A job takes the pending paths when its compiling starts, and gives them back unless it is
//! installed. So whichever job comes next has every file that differs, as it is on disk by then.

use std::collections::BTreeSet;
use std::mem;
use std::path::PathBuf;

use flan_runtime::agent::{Ending, Problem, Timings};
use flan_session::{Request, Saved, Stamp};

use super::jobs::{Job, Options, Phase};
use super::{Daemon, State, Watcher};
use crate::terminal;

/// The most names that the terminal lists in one line.
const MAX_NAMES_SHOWN: usize = 8;

#[derive(Default)]
pub struct Saves {
    is_watching: bool,
    /// The files that have been saved, and that no job has in hand.
    pending: BTreeSet<PathBuf>,
    /// Whether only running frames kept them out. A restart then applies them or fails.
    awaits_restart: bool,
    /// Whether the terminal was last told that the program differs from its files.
    was_reported: bool,
}

impl Daemon {
    /// Applies saved files, with any that were saved earlier and refused.
    pub(super) fn apply_saves(&'static self, mut watcher: Watcher) {
        self.state.lock().saves.is_watching = true;
        loop {
            // The last save may have imported a file, which must not miss the next.
            watcher.follow(&self.compiler().source_paths());
            let Some(paths) = watcher.next_save() else { continue };
            self.state.lock().saves.pending.extend(paths);
            self.submit(Job::new(None, Request::Saves, Options::default()));
        }
    }
}

impl Job {
    pub(super) fn is_save(&self) -> bool {
        matches!(self.request, Some(Request::Saves)) && self.reply.is_none()
    }
}

impl Saves {
    /// Gives a job that is about to be compiled the saves that it is to apply. A restart brings them
    /// along. They include any of the `sources` that the watcher has yet to report, as it may be with a
    /// file that the last save imported.
    pub(super) fn hand_to(
        &mut self,
        job: &mut Job,
        request: &Request,
        sources: &[(PathBuf, Stamp)],
    ) {
        let is_restart = job.options.restart_main && !matches!(request, Request::Module(_));
        if job.leaves_saves || !(is_restart || job.reply.is_none()) {
            return;
        }
        let is_newer = |(path, stamp): &&(PathBuf, Stamp)| {
            let now = Stamp::of(path);
            self.is_watching && now != *stamp && !now.is_missing()
        };
        let newer: Vec<_> = sources.iter().filter(is_newer).map(|(path, _)| path.clone()).collect();
        self.pending.extend(newer);
        job.saved = mem::take(&mut self.pending).into_iter().collect();
        // Otherwise a save that is broken, or that would lose data, would keep `main` from starting.
        if is_restart && !self.awaits_restart && !job.saved.is_empty() {
            job.without_saves = Some(request.clone());
        }
    }

    /// Takes back the saves of a job that only running frames have kept out.
    pub(super) fn await_restart(&mut self, job: &mut Job) {
        self.awaits_restart |= !job.saved.is_empty();
        self.pending.extend(mem::take(&mut job.saved));
    }

    /// A job has been installed, which did this to the files' definitions.
    pub(super) fn applied(&mut self, job: &mut Job) {
        let Saved { defined, deleted, moves, overridden } = mem::take(&mut job.summary);
        if mem::take(&mut job.saved).is_empty() {
            return;
        }
        self.awaits_restart = false;
        let was_reported = mem::take(&mut self.was_reported);
        for (verb, names) in [("applied", &defined), ("removed", &deleted)] {
            if !names.is_empty() {
                terminal::say(format_args!("{verb} {}", listed(names)));
            }
        }
        moves.iter().for_each(terminal::say);
        if !overridden.is_empty() {
            terminal::say(format_args!(
                "the program differs from its files in {}, which it has as last evaluated",
                listed(&overridden)
            ));
        } else if was_reported && defined.is_empty() && deleted.is_empty() {
            terminal::say("the program matches its files again");
        }
    }
}

impl State {
    /// Takes back the saves of a job that has ended without them, and ends it with `finish`. If it is
    /// a restart that they stood in the way of, it is queued again without them.
    ///
    /// `ending` is the agent's, and absent if the job did not compile.
    pub(super) fn end_job(
        &mut self,
        daemon: &Daemon,
        mut job: Job,
        ending: Option<&Ending>,
        finish: impl FnOnce(Job),
    ) {
        if job.saved.is_empty() {
            return finish(job);
        }
        let shown = |path: &PathBuf| {
            path.strip_prefix(&daemon.settings.directory).unwrap_or(path).display().to_string()
        };
        let files = listed(&Vec::from_iter(job.saved.iter().map(shown)));
        self.saves.pending.extend(mem::take(&mut job.saved));
        let (is_save, problem) = match ending {
            Some(Ending::Failed(problem)) => (job.reply.is_none(), Some(problem)),
            // It has given way to a restart, which will take the saves.
            Some(_) if job.reply.is_none() && self.queued_restart().is_some() => return,
            _ => (job.reply.is_none(), None),
        };
        if is_save {
            self.saves.awaits_restart =
                problem.is_some_and(|it| it.kind == Problem::RESTART_NEEDED);
        }
        let obstacle = match (ending, problem) {
            (None, _) => Some("it does not compile"),
            (_, Some(problem)) if problem.kind == Problem::MIGRATION_REFUSED => {
                Some(&*problem.message)
            }
            _ => None,
        };
        match job.without_saves.take().zip(obstacle) {
            Some(_) if job.is_cancelled || job.phase == Phase::Cancelled => {
                job.finish(Ending::Interrupted, Timings::default());
            }
            Some((request, obstacle)) => {
                self.queue.push_front(Job {
                    leaves_saves: true,
                    notes: vec![format!("the save of {files} is not applied: {obstacle}")],
                    look: job.look,
                    was_parked: job.was_parked,
                    ..Job::new(job.reply, request, job.options)
                });
                daemon.turn.notify_one();
            }
            None => finish(job),
        }
        self.saves.was_reported = true;
        let way = match self.saves.awaits_restart {
            true => "`flan eval --restart-main` applies the save, and keeps the globals",
            false => "the next save or `restart-main` tries again",
        };
        terminal::say(format_args!("the program differs from the saved {files}; {way}"));
    }
}

fn listed(names: &[String]) -> String {
    let shown = names[..names.len().min(MAX_NAMES_SHOWN)].join(", ");
    match names.len().saturating_sub(MAX_NAMES_SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
