//! Applying a change: load, migrate, install, and only then evaluate.
//!
//! Up to [`Event::Installed`] every step can be undone, and a failure undoes them all.

use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::activity::{Abandoned, Purpose};
use super::mailbox::{self, Letter};
use super::migration::needs_restart;
use super::modules::ModuleId;
use super::registry::registry;
use super::waiting::{self, Functions, Reentry, TrialFailure, owner};
use super::{Agent, Change, Ending, Event, Leaving, Next, Problem, RequestId, Task, Timings};
use crate::guard::Cause;

/// A change that is being applied.
pub struct Progress {
    id: RequestId,
    change: Rc<Change>,
    /// Its modules: that of the definitions, then that of the expressions, of those that it has.
    modules: Vec<ModuleId>,
    /// The words that its installers wrote, each with its new value.
    written: Vec<(usize, usize)>,
    /// The frames that take it at this boundary.
    reentry: Option<Reentry>,
    timings: Timings,
}

/// How a change ended short.
enum Setback {
    Refused(Problem),
    Abandoned(Abandoned),
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem)
    }
}

impl Agent {
    pub(super) fn apply(&self, id: RequestId, change: Box<Change>, sent: Instant) -> Next {
        change.types.register();
        if change.restart_main && !self.activities.borrow().is_empty() {
            return self.postpone(id, change, sent);
        }
        let timings = Timings { wait: sent.elapsed(), ..Timings::default() };
        let (modules, written, reentry) = Default::default();
        let mut progress =
            Progress { id, change: change.into(), modules, written, reentry, timings };
        let installed = self.install(&mut progress);
        if let Some(reentry) = progress.reentry.take().filter(|_| installed.is_ok()) {
            // The old frames may point to what has moved, so nothing runs until they are gone.
            self.unfinished.set(Some(Box::new(progress)));
            waiting::attend(true);
            return Next::Reenter(Box::new(reentry));
        }
        self.conclude(progress, installed)
    }

    pub(super) fn finish_after_reentry(&self, progress: Progress) -> Next {
        waiting::attend(true);
        // That also brings back an interrupt that came on the way here.
        let _seat = mailbox::seize();
        let next = self.conclude(progress, Ok(()));
        self.tidy();
        next
    }

    /// Evaluates the change's expressions, if it was installed, and ends its request.
    fn conclude(&self, mut progress: Progress, installed: Result<(), Setback>) -> Next {
        let (id, result) = (progress.id, installed.and_then(|()| self.evaluate(&mut progress)));
        progress.modules.iter().for_each(|&module| self.modules.write().release(module));

        if self.leaving.get() == Some(Leaving::Through(id)) {
            self.leaving.set(None);
        }
        let mut next = if self.leaving.get().is_some() { Next::Unwind } else { Next::Stay };
        let ending = match result {
            Ok(()) => Ending::Done,
            Err(Setback::Refused(problem)) => Ending::Failed(problem),
            Err(Setback::Abandoned(Abandoned { cause, problem, had_failed })) => match cause {
                Cause::Interrupted | Cause::Unwound => Ending::Interrupted,
                Cause::Transfer(transfer) => {
                    self.leave_levels_for(&transfer);
                    next = Next::Transfer(transfer);
                    if had_failed { Ending::Interrupted } else { Ending::Transferred }
                }
                _ => Ending::Failed(*problem),
            },
        };
        self.report(Event::Finished(id, ending, progress.timings));
        next
    }

    /// Unwinds everything, so that the change can be applied with no frame in its way.
    fn postpone(&self, id: RequestId, change: Box<Change>, sent: Instant) -> Next {
        // If the data is in the way too, `main` must not be disturbed for nothing.
        if let Some(Err(problem)) = change.migration.as_ref().map(|it| self.rehearse(it, &change)) {
            self.finish(id, Ending::Failed(problem));
            return Next::Stay;
        }
        self.postponed.set(Some(Letter { id, task: Task::Apply(change), sent }));
        self.leave_all(true)
    }

    fn install(&self, progress: &mut Progress) -> Result<(), Setback> {
        let (id, change) = (progress.id, &*progress.change.clone());
        let is_program = self.modules.read_recursive().is_empty();
        timed(&mut progress.timings.load, || self.load(change, &mut progress.modules))?;

        let definitions = progress.modules.first().filter(|_| change.definitions.is_some());
        let incoming =
            definitions.map(|&it| Functions::in_module(&self.modules.read_recursive(), it));
        let incoming = incoming.unwrap_or_default();
        let result = self.publish(progress, &incoming, is_program);
        let words = std::mem::take(&mut progress.written);
        // The program's own definitions stay, whatever became of its initialisers.
        if result.is_ok() || is_program {
            registry().commit();
            self.adopt_functions(incoming, &change.published);
            words.into_iter().for_each(|(cell, to)| self.modules.write().published(cell, to));
        } else {
            // An initialiser may have stored a new function somewhere that outlasts the change.
            let kept = registry().roll_back(matches!(result, Err(Setback::Abandoned(_))));
            let kept = words.into_iter().filter(|(cell, _)| kept.contains(cell));
            kept.for_each(|(cell, to)| self.modules.write().published(cell, to));
            progress.modules.iter().for_each(|&module| self.modules.write().exposed(module));
        }
        let note = |text: &str| self.report(Event::Note(id, text.to_owned()));
        match result {
            Ok(()) if is_program => self.report(Event::StartStopped(None)),
            Err(_) if is_program => {
                self.report(Event::StartStopped(Some(self.initialised.get())));
                note(
                    "the program's start was cut short; `restart-main` initialises the other globals",
                );
            }
            Err(Setback::Abandoned(_)) => note(
                "an initialiser did not finish, so no definition changed, but its side effects stay",
            ),
            _ => {}
        }
        result?;

        self.report(Event::Installed(id));
        let reentry = progress.reentry.as_ref();
        let notes = reentry.into_iter().flat_map(Reentry::notes);
        notes.chain(self.running_old_bodies(&change.published, reentry)).for_each(|it| note(&it));
        if change.restart_main {
            self.enters_main.set(true);
            if !is_program && registry().body("main").is_none() {
                note("there is no `main` to enter");
            }
        }
        Ok(())
    }

    fn load(&self, change: &Change, loaded: &mut Vec<ModuleId>) -> Result<(), Problem> {
        for image in [&change.definitions, &change.expressions].into_iter().flatten() {
            let module = self.modules.write().load(image);
            loaded.push(module.map_err(|reason| Problem::new("LoadError", reason))?);
        }
        Ok(())
    }

    /// Moves the data, runs the installers, and tries the new frames. All of it can be undone.
    fn publish(
        &self,
        progress: &mut Progress,
        incoming: &Functions,
        is_program: bool,
    ) -> Result<(), Setback> {
        let change = &*progress.change.clone();
        if !incoming.is_empty() || change.migration.is_some() {
            self.forget_failed_trials();
        }
        let Some(migration) = &change.migration else {
            self.run_within_limits(progress, is_program)?;
            // A frame that is lost keeps its old body, and those inside it are tried without it.
            while !incoming.is_empty() {
                progress.reentry = self.plan_reentry(incoming, &change.published, false);
                match self.try_frames(progress) {
                    Err(TrialFailure::Lost(_)) => {}
                    Err(TrialFailure::Abandoned(why)) => return Err(Setback::Abandoned(why)),
                    Ok(()) => break,
                }
            }
            return Ok(());
        };
        progress.reentry = self.plan_reentry(incoming, &change.published, true);
        let migrate = || self.migrate(migration, change, progress.reentry.as_mut());
        let data = timed(&mut progress.timings.migrate, migrate)?;
        let result = self.run_within_limits(progress, is_program).and_then(|()| {
            self.try_frames(progress).or_else(|failure| match failure {
                TrialFailure::Abandoned(why) => Err(Setback::Abandoned(why)),
                TrialFailure::Lost(name) if data.moves_bytes() => {
                    Err(needs_restart(&format!("the place where `{name}` waits is gone")).into())
                }
                TrialFailure::Lost(_) => {
                    progress.reentry = None;
                    Ok(())
                }
            })
        });
        if result.is_err() {
            // The trial's blocks go first, since undoing ends all that are of the new types.
            progress.reentry = None;
            timed(&mut progress.timings.migrate, || data.undo());
            return result;
        }
        data.summary().iter().for_each(|line| self.report(Event::Note(progress.id, line.clone())));
        timed(&mut progress.timings.migrate, || data.commit());
        waiting::locals_migrated(progress.reentry.as_mut());
        Ok(())
    }

    fn try_frames(&self, progress: &mut Progress) -> Result<(), TrialFailure> {
        let Progress { id, change, reentry: Some(reentry), timings, .. } = progress else {
            return Ok(());
        };
        timed(&mut timings.install, || self.try_reentry(reentry, Some(*id), change.capture))
    }

    fn run_within_limits(&self, progress: &mut Progress, is_program: bool) -> Result<(), Setback> {
        let installed = self.run_installers(progress, is_program);
        progress.written = registry().written_words();
        if registry().is_out_of_memory() {
            return Err(Problem::new("OutOfMemory", "there is no memory for a new global").into());
        }
        installed?;
        let allowed = self.modules.read_recursive().check_limit(&progress.written);
        allowed.map_err(|reason| Problem::new("TooManyChanges", reason).into())
    }

    fn run_installers(&self, progress: &mut Progress, is_program: bool) -> Result<(), Setback> {
        let (id, change) = (progress.id, &*progress.change.clone());
        let purpose = if is_program { Purpose::Start(id) } else { Purpose::Install(id) };
        for &module in &progress.modules {
            let installer = self.entry_point(module, "flan_reload_install")?;
            // SAFETY: an installer takes nothing.
            let install = || unsafe { self.call(purpose, change.capture, installer, 0) };
            timed(&mut progress.timings.install, install).map_err(Setback::Abandoned)?;
        }
        Ok(())
    }

    fn evaluate(&self, progress: &mut Progress) -> Result<(), Setback> {
        let (id, change) = (progress.id, &*progress.change.clone());
        let module = progress.modules.last().filter(|_| change.expressions.is_some());
        let Some(&module) = module else { return Ok(()) };
        let thunk = self.entry_point(module, "flan_reload_call")?;
        let purpose = Purpose::Evaluate { id, breaks: change.break_on_failure };
        for index in 0..change.expression_count {
            // It may run for ever, and others can have their turn at its frame boundaries.
            self.flush();
            // SAFETY: the thunk takes the number of one of its expressions.
            let run = || unsafe { self.call(purpose, change.capture, thunk, index as i64) };
            timed(&mut progress.timings.run, run).map_err(Setback::Abandoned)?;
            self.report(Event::Value(id, self.result.take().unwrap_or_default()));
        }
        Ok(())
    }

    fn entry_point(&self, module: ModuleId, name: &str) -> Result<usize, Problem> {
        let found = self.modules.read_recursive().symbol(module, name);
        found.ok_or_else(|| Problem::new("LoadError", format!("the module has no `{name}`")))
    }

    /// A sentence about each of those functions that has a frame which does not take the change.
    fn running_old_bodies(&self, published: &[String], reentry: Option<&Reentry>) -> Vec<String> {
        if published.is_empty() || self.activities.borrow().is_empty() {
            return Vec::new();
        }
        let mut owners = FxHashSet::from_iter(published.iter().map(|key| owner(key)));
        let (stacks, modules) = (self.stacks.borrow(), self.modules.read_recursive());
        let left = stacks.frames(&modules).filter(|it| reentry.is_none_or(|by| !by.replaces(it)));
        let old = left.filter(|frame| owners.remove(owner(&frame.function.key)));
        old.map(|frame| self.fate_of(&frame)).collect()
    }
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}
