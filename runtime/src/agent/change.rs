//! Applying a change: load, migrate, install, and only then evaluate.
//!
//! Up to [`Event::Installed`] every step can be undone, and a failure undoes them all. No
//! other thread sees any of them before then.

use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::activity::{Abandoned, Purpose};
use super::gathering::{Attempt, Gathering, POLL_PATIENCE};
use super::glimpse::functions_elsewhere;
use super::guards;
use super::hosted;
use super::key::owners;
use super::mailbox::{self, Letter};
use super::migration::{Affected, needs_restart};
use super::modules::{EXPRESSIONS_SYMBOL, INSTALLER_SYMBOL, ModuleId};
use super::registry::registry;
use super::resumable;
use super::values::Thunks;
use super::waiting::{self, Functions, LastingLocals, Reentry, TrialFailure};
use super::{
    Agent, Change, Ending, Event, Leaving, Next, Problem, RegistryKey, RequestId, Task, Timings,
    floor, threads,
};
use crate::guard::Cause;

const WAITS_FOR_HELD_THREAD: &str = "an initialiser waits for another thread, and those are held \
    while a layout or a constant changes; send that global in a change of its own";

/// A change that is being applied.
pub struct ChangeInProgress {
    id: RequestId,
    change: Rc<Change>,
    /// The definitions' module, then the expressions'. Either may be missing.
    modules: Vec<ModuleId>,
    /// The words that its installers wrote, each with its new value.
    written: Vec<(usize, usize)>,
    /// The frames that take it at this boundary.
    reentry: Option<Reentry>,
    /// The other threads, while a migration holds them.
    world: Option<Gathering>,
    /// Whether a migration has moved values, and so has left no frame that fits their old layout.
    has_moved_values: bool,
    attempt: Attempt,
    timings: Timings,
}

/// Why a change did not complete.
pub enum Setback {
    Refused(Problem),
    /// Another thread is in the way for now: by one of its locals, or else by its code.
    Crowded {
        problem: Problem,
        by_local: bool,
    },
    Abandoned(Abandoned),
}

impl ChangeInProgress {
    fn definitions(&self) -> Option<ModuleId> {
        self.modules.first().copied().filter(|_| self.change.definitions.is_some())
    }
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem)
    }
}

impl Agent {
    pub(super) fn apply(
        &self,
        id: RequestId,
        change: Box<Change>,
        sent: Instant,
        attempt: Attempt,
    ) -> Next {
        change.types.register();
        if change.restart_main && self.must_make_way() {
            return self.postpone(id, change, sent);
        }
        let timings = Timings { wait: sent.elapsed(), ..Timings::default() };
        let mut progress = ChangeInProgress {
            id,
            change: change.into(),
            modules: Vec::new(),
            written: Vec::new(),
            reentry: None,
            world: None,
            has_moved_values: false,
            attempt,
            timings,
        };
        let mut installed = self.install(&mut progress);
        while let Err(Setback::Crowded { by_local, .. }) = installed
            && let Some(mut attempt) = progress.attempt.next()
        {
            attempt.needs_boundaries |= by_local;
            self.release_modules(&mut progress);
            // Frames that wait here may hold what the others need, so they go on for a while.
            // And if another thread has stopped the program, its break loop takes the change.
            let waits_here =
                self.activities.borrow().last().is_some_and(|it| it.boundary.is_some());
            if waits_here || floor::is_stopped() {
                let change = Rc::into_inner(progress.change).expect("the attempt is over");
                let (task, due) = (Task::Apply(Box::new(change)), Instant::now() + attempt.pause());
                let is_cancelled = floor::request_ends(id);
                if is_cancelled || !mailbox::put_back(Letter { id, task, sent, attempt, due }) {
                    self.finish(id, Ending::Interrupted);
                }
                return Next::Stay;
            }
            threads::resting(|| std::thread::sleep(attempt.pause()));
            progress.attempt = attempt;
            installed = self.install(&mut progress);
        }
        if let Some(mut reentry) = progress.reentry.take().filter(|_| installed.is_ok()) {
            // The old frames may point to what has moved, so nothing runs until they are gone.
            self.unfinished.set(Some(Box::new(progress)));
            reentry.reserve();
            return Next::Reenter(Box::new(reentry));
        }
        self.conclude(progress, installed)
    }

    pub(super) fn finish_after_reentry(&self, progress: ChangeInProgress) -> Next {
        waiting::attend(true);
        // Taking the seat also raises again an interrupt that was put off during the entry.
        let _seat = mailbox::seize();
        let next = self.conclude(progress, Ok(()));
        self.tidy();
        next
    }

    /// Evaluates the change's expressions, if it was installed, and ends its request.
    fn conclude(&self, mut progress: ChangeInProgress, installed: Result<(), Setback>) -> Next {
        let (id, result) = (progress.id, installed.and_then(|()| self.evaluate(&mut progress)));
        self.release_modules(&mut progress);

        if self.leaving.get() == Some(Leaving::Through(id)) {
            self.leaving.set(None);
        }
        let mut next = if self.leaving.get().is_some() { Next::Unwind } else { Next::Stay };
        let ending = match result {
            Ok(()) => Ending::Done,
            Err(Setback::Refused(problem) | Setback::Crowded { problem, .. }) => {
                Ending::Failed(problem)
            }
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

    fn release_modules(&self, progress: &mut ChangeInProgress) {
        progress.modules.drain(..).for_each(|module| self.modules.write().release(module));
    }

    /// Unwinds everything, so that the change can be applied with no frame in its way.
    fn postpone(&self, id: RequestId, change: Box<Change>, sent: Instant) -> Next {
        // If the data is in the way too, `main` must not be disturbed for nothing.
        if let Some(Err(problem)) = change.migration.as_ref().map(|it| self.rehearse(it, &change)) {
            self.finish(id, Ending::Failed(problem));
            return Next::Stay;
        }
        self.end_program(Some(Letter { sent, ..Letter::new(id, Task::Apply(change)) }), true)
    }

    fn install(&self, progress: &mut ChangeInProgress) -> Result<(), Setback> {
        let (id, change) = (progress.id, &*progress.change.clone());
        let is_program = self.modules.read_recursive().is_empty();
        timed(&mut progress.timings.load, || self.load(change, &mut progress.modules))?;

        let definitions = progress.definitions();
        let incoming =
            definitions.map(|it| Functions::in_module(&self.modules.read_recursive(), it));
        let incoming = incoming.unwrap_or_default();
        // The program's own initialisers may stop in the break loop, and it replaces nothing.
        if !is_program {
            threads::show_staged_here();
        }
        // The initialisers must already call new code. The change's own guards are not concerned.
        guards::outdate(&change.broken_premises);
        progress.modules.iter().for_each(|&it| self.modules.read_recursive().adopt_guards(it));
        let result = self.publish(progress, &incoming, is_program);
        let words = std::mem::take(&mut progress.written);
        // The program's own definitions stay, whatever became of its initialisers.
        if result.is_ok() || is_program {
            let commit = || threads::with_staged_shown(|| registry().commit());
            self.adopt_functions(incoming, &change.published, commit);
            words.into_iter().for_each(|(cell, to)| self.modules.write().published(cell, to));
            let replaced = Vec::from_iter(owners(&change.published));
            let notes = resumable::adopt(definitions, &replaced, change.migration.is_some());
            notes.into_iter().for_each(|note| self.report(Event::Note(id, note)));
        } else {
            // An initialiser may have stored a new function somewhere that outlasts the change.
            let kept = registry().roll_back(matches!(result, Err(Setback::Abandoned(_))));
            let kept = words.into_iter().filter(|(cell, _)| kept.contains(cell));
            kept.for_each(|(cell, to)| self.modules.write().published(cell, to));
            progress.modules.iter().for_each(|&module| self.modules.write().exposed(module));
            threads::hide_staged();
        }
        self.release_readers();
        let world = progress.world.take().filter(|_| result.is_ok());
        let elsewhere = world.map(release).unwrap_or_default();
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

        if change.migration.is_some() {
            self.end_all_watches();
        }
        let migration = change.migration.as_ref().filter(|_| progress.has_moved_values);
        for key in migration.iter().flat_map(|it| &it.stale.spent_cells) {
            let cell = registry().empty_cell(key);
            cell.into_iter().for_each(|cell| self.modules.write().published(cell, 0));
        }
        self.report(Event::Installed { id, has_emptied_cells: migration.is_some() });
        let reentry = progress.reentry.as_ref();
        let notes = reentry.into_iter().flat_map(Reentry::notes).chain(elsewhere);
        let mut seen = FxHashSet::default();
        let notes = notes.chain(self.running_old_bodies(&change.published, reentry));
        let notes = notes
            .chain(self.old_bodies_elsewhere(&change.published, progress.modules.first().copied()));
        notes.filter(|it| seen.insert(it.clone())).for_each(|it| note(&it));
        if change.restart_main {
            self.enters_main.set(true);
            if !is_program && registry().body(&RegistryKey::MAIN).is_none() && !hosted::is_hosted()
            {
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
        progress: &mut ChangeInProgress,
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
        let plan = |agent: &Self| {
            agent.forget_failed_trials();
            agent.plan_reentry(incoming, &change.published, true)
        };
        let module = progress.definitions();
        let affected = Affected::new(migration, incoming);
        let problem = needs_restart("another thread has stopped the program");
        let world =
            Gathering::unless_stopped().ok_or(Setback::Crowded { problem, by_local: false })?;
        let world = progress.world.insert(world);
        progress.reentry = plan(self);
        let result = self.gather(world, affected.clone(), progress.attempt, &plan).and_then(|()| {
            let migrate = || {
                self.migrate(
                    migration,
                    change,
                    module,
                    progress.reentry.as_mut(),
                    (world, &affected),
                )
            };
            timed(&mut progress.timings.migrate, migrate)
        });
        let data = result.inspect_err(|_| progress.reentry = None)?;
        let result = self.run_within_limits(progress, is_program);
        let result = result.and_then(|()| self.try_all_frames(progress, data.moves_bytes()));
        let world = progress.world.as_mut().expect("it was gathered");
        // An initialiser may have started a thread, which runs until it has its argument.
        world.hold.stop.wait(POLL_PATIENCE);
        if result.is_err() {
            // The trials' blocks are freed first, since undoing frees every block of a new type.
            let others = world.threads.drain(..).filter_map(|thread| thread.reentry);
            let plans = progress.reentry.take().into_iter().chain(others);
            let originals = Vec::from_iter(plans.map(Reentry::into_originals));
            timed(&mut progress.timings.migrate, || data.undo());
            drop(originals);
            return result;
        }
        progress.has_moved_values = data.moves_bytes();
        data.summary().iter().for_each(|line| self.report(Event::Note(progress.id, line.clone())));
        let notes = timed(&mut progress.timings.migrate, || data.commit());
        notes.into_iter().for_each(|note| self.report(Event::Note(progress.id, note)));
        let others = world.threads.iter_mut().filter_map(|thread| thread.reentry.as_mut());
        progress.reentry.iter_mut().chain(others).for_each(Reentry::settle_moves);
        let others = world.threads.iter().map(|thread| thread.view.locals);
        // SAFETY: the other threads are stopped.
        others.chain([LastingLocals::of_this_thread()]).for_each(|it| unsafe { it.forget_moved() });
        Ok(())
    }

    /// Tries every thread's new frames, each on its own thread.
    fn try_all_frames(
        &self,
        progress: &mut ChangeInProgress,
        moves_bytes: bool,
    ) -> Result<(), Setback> {
        let ChangeInProgress { id, change, reentry, world, timings, .. } = progress;
        let world = world.as_mut().expect("it was gathered");
        let others = world.threads.iter().filter_map(|thread| thread.reentry.as_ref());
        let runs_code = reentry.iter().chain(others).any(Reentry::may_run_code);
        let try_own = |frames: &mut Reentry| self.try_reentry(frames, Some(*id), change.capture);
        let own = || reentry.as_mut().map_or(Ok(()), try_own);
        let (own, others) = timed(&mut timings.install, || world.try_frames(own, runs_code));

        let others = others.into_iter().zip(&mut world.threads);
        let others = others.map(|(result, it)| (result, &mut it.reentry, Some(&it.view)));
        let mut lost = Vec::new();
        for (result, reentry, thread) in [(own, reentry, None)].into_iter().chain(others) {
            match result {
                Ok(()) => {}
                Err(TrialFailure::Abandoned(why)) => return Err(Setback::Abandoned(why)),
                Err(TrialFailure::Lost(name)) if moves_bytes => {
                    let on = thread.map(|it| format!(" on {}", it.name())).unwrap_or_default();
                    let gone = format!("the place where `{name}` waits{on} is gone");
                    return Err(needs_restart(&gone).into());
                }
                Err(TrialFailure::Lost(_)) => lost.push(reentry),
            }
        }
        // Old frames still fit data that has not moved.
        lost.into_iter().for_each(|reentry| *reentry = None);
        Ok(())
    }

    fn try_frames(&self, progress: &mut ChangeInProgress) -> Result<(), TrialFailure> {
        let ChangeInProgress { id, change, reentry: Some(reentry), timings, .. } = progress else {
            return Ok(());
        };
        timed(&mut timings.install, || self.try_reentry(reentry, Some(*id), change.capture))
    }

    fn run_within_limits(
        &self,
        progress: &mut ChangeInProgress,
        is_program: bool,
    ) -> Result<(), Setback> {
        let installed = self.run_installers(progress, is_program);
        progress.written = registry().written_words();
        if let Some(problem) = registry().setback() {
            return Err(problem.into());
        }
        installed?;
        let allowed = self.modules.read_recursive().check_limit(&progress.written);
        allowed.map_err(|reason| Problem::new("TooManyChanges", reason).into())
    }

    fn run_installers(
        &self,
        progress: &mut ChangeInProgress,
        is_program: bool,
    ) -> Result<(), Setback> {
        let (id, change) = (progress.id, &*progress.change.clone());
        let purpose = if is_program { Purpose::Start(id) } else { Purpose::Install(id) };
        for &module in &progress.modules {
            let installer = self.entry_point(module, INSTALLER_SYMBOL)?;
            // SAFETY: an installer takes nothing.
            let install = || unsafe { self.call(purpose, change.capture, installer, 0) };
            match timed(&mut progress.timings.install, || threads::without_deadlock(install)) {
                (Err(_), true) => {
                    return Err(Problem::new("Deadlock", WAITS_FOR_HELD_THREAD).into());
                }
                (result, _) => result.map_err(Setback::Abandoned)?,
            };
        }
        Ok(())
    }

    fn evaluate(&self, progress: &mut ChangeInProgress) -> Result<(), Setback> {
        let (id, change) = (progress.id, &progress.change.clone());
        let module = progress.modules.last().filter(|_| change.expressions.is_some());
        let Some(&module) = module else { return Ok(()) };
        let entry = self.entry_point(module, EXPRESSIONS_SYMBOL)?;
        timed(&mut progress.timings.run, || {
            self.run_expressions(Thunks { id, change, module, entry })
        })
    }

    fn entry_point(&self, module: ModuleId, name: &str) -> Result<usize, Problem> {
        let found = self.modules.read_recursive().symbol(module, name);
        found.ok_or_else(|| Problem::new("LoadError", format!("the module has no `{name}`")))
    }

    /// A sentence about each of those functions that another thread is in, and will finish as it is.
    /// A thread whose frames can wait says itself what becomes of them.
    fn old_bodies_elsewhere(
        &self,
        published: &[RegistryKey],
        new: Option<ModuleId>,
    ) -> Vec<String> {
        if published.is_empty() || threads::is_alone() {
            return Vec::new();
        }
        let owners = FxHashSet::from_iter(owners(published));
        let mut running = functions_elsewhere(self.modules, new);
        running.retain(|it| it.activation.is_none() && owners.contains(&*it.key.owner));
        let fate =
            |name| format!("a running frame of `{name}` on another thread finishes its old body");
        running.into_iter().map(|function| fate(function.name)).collect()
    }

    /// A sentence about each of those functions that has a frame which does not take the change.
    fn running_old_bodies(
        &self,
        published: &[RegistryKey],
        reentry: Option<&Reentry>,
    ) -> Vec<String> {
        if published.is_empty() || self.activities.borrow().is_empty() {
            return Vec::new();
        }
        let mut owners = FxHashSet::from_iter(owners(published));
        let (stacks, modules) = (self.stacks.borrow(), self.modules.read_recursive());
        let left = stacks.frames(&modules).filter(|it| reentry.is_none_or(|by| !by.replaces(it)));
        let old = left.filter(|frame| owners.remove(&*frame.key().owner));
        old.map(|frame| self.fate_of(&frame)).collect()
    }
}

/// Lets the other threads go on after a migration, and gives sentences about their new frames.
fn release(mut world: Gathering) -> Vec<String> {
    world.release_urgent();
    let entered = world.threads.iter().filter_map(|thread| thread.reentry.as_ref());
    let notes = entered.flat_map(Reentry::notes).collect();
    world.dismiss();
    notes
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}
