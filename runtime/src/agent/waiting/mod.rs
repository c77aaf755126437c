//! Moving the frames that wait at `(frame-boundary)`, and their callers, into new code.
//!
//! `plan` finds each frame's place and locals in the latest version of its function, with
//! `matching`. `entering` tries the new frames out, as part of the change, so that a failure undoes
//! it. Once the change is installed the old frames are left, without their `defer`s, and the new
//! ones are entered from the `activation` of the outermost.

mod activation;
mod block;
mod entering;
mod functions;
mod locals;
pub(super) mod matching;
mod plan;
mod succession;

use std::cell::{Cell, RefCell};
use std::mem;
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashSet;

use self::activation::Activation;
pub use self::activation::{LastingLocals, release_all, release_within};
use self::block::Block;
use self::entering::{FrameEntry, Pass};
pub use self::entering::{has_stalled, is_under_way};
use self::functions::Function;
pub use self::functions::Functions;
pub use self::locals::{Carried, name_of_local};
pub use self::plan::LocalsReport;
use self::plan::{DeadEnd, Future, WaitingFrame};
use self::succession::{Generation, Ticket};
use super::activity::{Abandoned, Purpose};
use super::key::owners;
use super::stack::{self, RunningFrame};
use super::{Agent, Event, Next, RegistryKey, RequestId, threads, verdicts};
use crate::guard::Cause;
use crate::native::chain::visits;
use crate::native::threading::presence;

/// How often frames that could not take a change are looked at again. They may have moved on to a
/// place that the new code has.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Whoever needs the modules too locks those first.
static LATEST: LazyLock<RwLock<Functions>> = LazyLock::new(RwLock::default);

/// What one thread knows of its own frames that are behind.
#[derive(Default)]
pub struct WaitingState {
    /// When to look again, if some frame is behind.
    retry_at: Cell<Option<Instant>>,
    /// The trials that have failed since the last change, so that none is repeated for ever.
    failures: RefCell<Vec<DeadEnd>>,
    /// The [`Generation::of_waiters`] that those two are about.
    seen: Cell<u64>,
    /// What a migration on another thread has left this one to enter.
    assigned: Cell<Option<Box<Reentry>>>,
    /// The old frames' `errno`, until the new ones are at their boundary.
    pub errno: Cell<Option<i32>>,
}

/// Frames, outermost first, and what is to take their place.
pub struct Reentry {
    frames: Vec<WaitingFrame>,
    entries: Vec<FrameEntry>,
    /// One for each of the first frames, which go on in the first entries. Any others are replaced.
    reports: Vec<LocalsReport>,
    /// Each local's memory before and after a migration that is not yet committed.
    moves: Vec<(Rc<Block>, Option<Rc<Block>>)>,
    ticket: Option<Ticket>,
}

/// Why a trial did not reach the boundary.
pub enum TrialFailure {
    /// The new body of the function of this name does not lead to the place.
    Lost(String),
    Abandoned(Abandoned),
}

/// Says whether this thread's frame boundaries have work, even if there is no task.
pub fn attend(attends: bool) {
    presence::own().attends.store(attends, SeqCst);
}

impl Agent {
    /// The frames that can go on in their latest versions, given a change that brings `incoming`
    /// and fills the cells `published`. Unless `moves_data`, none if all are in those versions.
    pub(super) fn plan_reentry(
        &self,
        incoming: &Functions,
        published: &[RegistryKey],
        moves_data: bool,
    ) -> Option<Reentry> {
        let boundary = self.activities.borrow().last()?.boundary?;
        let (stacks, modules) = (self.stacks.borrow(), self.modules.read_recursive());
        // C's frames cannot be entered again, and so neither can those that called C.
        let called_by_c = visits::running().next().map(|visit| stack::pointer()..visit);
        let own = stacks.frames(&modules).take_while(|frame| {
            stacks.is_within(frame, boundary)
                && called_by_c.as_ref().is_none_or(|frames| frames.contains(&frame.record))
        });
        // SAFETY: they wait at the boundary that is taking this change.
        let mut frames = unsafe { WaitingFrame::chain(own) };

        let (known, replaced) = (LATEST.read_recursive(), FxHashSet::from_iter(owners(published)));
        let latest = |owner: &str| {
            let unchanged = || known.of(owner).filter(|_| !replaced.contains(owner));
            incoming.of(owner).or_else(unchanged).unwrap_or_default()
        };
        let future = Future { latest: &latest, failures: &self.waiting.failures.borrow() };
        let (first, paired, route) = future.route(&frames);
        frames.drain(..first);
        let is_behind = frames.iter().zip(&route).any(|(frame, (new, _))| !frame.is_version(new));
        if frames.is_empty() || !(is_behind || moves_data) {
            return None;
        }
        let (mut entries, reports): (Vec<_>, _) = (0..paired)
            .map(|index| {
                let calls = index.checked_sub(1).map(|caller| {
                    let (old, (new, place)) = (&frames[caller], &route[caller]);
                    [old.function.place(old.place), new.place(*place)]
                });
                frames[index].entry(route[index].clone(), calls)
            })
            .unzip();
        let orphans = frames[paired..].iter().flat_map(WaitingFrame::pointed_to);
        entries[paired - 1].storage.inherited.extend(orphans.map(|(_, block)| block));
        entries.extend(route[paired..].iter().cloned().map(|(function, place)| FrameEntry {
            function,
            place,
            carried: Default::default(),
            storage: Default::default(),
        }));
        Some(Reentry { frames, entries, reports, moves: Vec::new(), ticket: None })
    }

    /// Lets a new change try what has failed before.
    pub(super) fn forget_failed_trials(&self) {
        self.waiting.failures.take();
    }

    /// Runs the new frames up to their places, for the request `id` if there is one.
    pub(super) fn try_reentry(
        &self,
        reentry: &mut Reentry,
        id: Option<RequestId>,
        capture: bool,
    ) -> Result<(), TrialFailure> {
        extern "C" fn enter(old: &Activation) {
            old.landing.restore_allocator();
            // SAFETY: the version that is entered has this one's signature.
            unsafe { activation::flan_dev_wait_in(old.version.get(), old.arguments) }
        }
        let fresh = Vec::from_iter(reentry.entries.iter_mut().map(FrameEntry::fit_types));
        reentry
            .reports
            .iter_mut()
            .zip(fresh)
            .for_each(|(report, fresh)| report.initialised = fresh);
        // A boundary inside an initialiser looks at the clock.
        attend(true);
        entering::start(mem::take(&mut reentry.entries), Pass::Trial);
        let outermost = std::ptr::from_ref(reentry.frames[0].activation) as i64;
        // SAFETY: `enter` takes that address.
        let (result, _) = threads::without_deadlock(|| unsafe {
            self.call(Purpose::Trial(id), capture, enter as *const () as _, outermost)
        });
        let trial = entering::end_trial();
        reentry.entries = trial.entries;
        if trial.has_arrived {
            return Ok(());
        }
        let index = trial.begun.clamp(1, reentry.reports.len()) - 1;
        let (frame, entry) = (&reentry.frames[index], &reentry.entries[index]);
        let spot = (entry.function.clone(), entry.place);
        self.waiting.failures.borrow_mut().push((frame.running.record, spot));
        Err(match result {
            Err(abandoned) if abandoned.cause != Cause::Unwound => {
                TrialFailure::Abandoned(abandoned)
            }
            _ => TrialFailure::Lost(frame.name().to_owned()),
        })
    }

    /// Commits a change, by `commit`, and takes in its functions.
    pub(super) fn adopt_functions(
        &self,
        incoming: Functions,
        published: &[RegistryKey],
        commit: impl FnOnce(),
    ) {
        if incoming.is_empty() && published.is_empty() {
            return commit();
        }
        let brings_waiters = !incoming.is_empty();
        let generation = succession::between_entries(brings_waiters, || {
            commit();
            let (mut modules, mut latest) = (self.modules.write(), LATEST.write());
            latest.update(incoming, owners(published), &mut modules);
        });
        if brings_waiters {
            // This thread's trials were of this very change.
            self.waiting.seen.set(generation.of_waiters);
            self.waiting.retry_at.set(Some(Instant::now()));
            threads::announce_new_code();
        }
    }

    /// At a frame boundary, below which the frames end at `low`: waits there if another thread is
    /// stopping the world, and moves the frames that changes have left behind.
    pub(super) fn catch_up(&self, low: usize) -> Next {
        loop {
            threads::rest_at_boundary(low);
            if let Some(reentry) = self.waiting.assigned.take() {
                return Next::Reenter(reentry);
            }
            // The verdict is for the frames that wait here, so no trial or task may poll first.
            if verdicts::is_due() {
                return Next::Stay;
            }
            // A verdict that came during a trial has unwound only that.
            if self.leaving.get().is_some() {
                return Next::Unwind;
            }
            // It is cleared first, so that a change which comes meanwhile sets it again.
            attend(false);
            let generation = succession::generation();
            if self.waiting.seen.replace(generation.of_waiters) != generation.of_waiters {
                self.forget_failed_trials();
                self.waiting.retry_at.set(Some(Instant::now()));
            }
            let Some(due) = self.waiting.retry_at.get() else { return Next::Stay };
            if due > Instant::now() {
                attend(true);
                return Next::Stay;
            }
            // A plan has copies of locals that a migration would miss, and code that must stay loaded.
            let is_excused = &presence::own().is_excused;
            let was_excused = is_excused.swap(true, SeqCst);
            if let Some(reentry) = self.follow_changes(generation) {
                return Next::Reenter(Box::new(reentry));
            }
            is_excused.store(was_excused, SeqCst);
        }
    }

    /// Plans and tries the frames that were stopped or busy when a change came, or were at a place
    /// that is gone.
    fn follow_changes(&self, generation: Generation) -> Option<Reentry> {
        while let Some(mut reentry) = self.plan_reentry(&Functions::default(), &[], false) {
            let result = self.try_reentry(&mut reentry, None, false);
            // It was cut short because the old frames are to be unwound.
            if self.leaving.get().is_some() {
                return None;
            }
            reentry.ticket = succession::ticket(generation);
            if reentry.ticket.is_none() {
                // Another change has come, so the trial shows nothing.
                self.forget_failed_trials();
                return None;
            }
            match result {
                Ok(()) => {
                    self.tell_once(generation, reentry.notes());
                    return Some(reentry);
                }
                Err(TrialFailure::Lost(_)) => {}
                Err(TrialFailure::Abandoned(Abandoned { problem, .. })) => {
                    let why = "a waiting frame keeps its old body, since a new local's initialiser";
                    self.tell_once(generation, vec![format!("{why} failed: {}", problem.message)]);
                }
            }
        }
        let (stacks, modules) = (self.stacks.borrow(), self.modules.read_recursive());
        let behind = Vec::from_iter(stacks.frames(&modules).filter(|it| self.has_successor(it)));
        self.waiting.retry_at.set((!behind.is_empty()).then(|| Instant::now() + RETRY_INTERVAL));
        // No reply has said this, as it does for the thread that takes a change.
        if threads::own_kind() != threads::ThreadKind::Main {
            let fates = behind.iter().map(|it| format!("on another thread, {}", self.fate_of(it)));
            self.tell_once(generation, fates.collect());
        }
        None
    }

    /// Tells the terminal, unless another worker of the same pool has.
    fn tell_once(&self, generation: Generation, mut notices: Vec<String>) {
        static TOLD: Mutex<(u64, Vec<String>)> = Mutex::new((0, Vec::new()));
        let (about, told) = &mut *TOLD.lock();
        if mem::replace(about, generation.of_waiters) != generation.of_waiters {
            told.clear();
        }
        notices.retain(|notice| !told.contains(notice));
        told.extend_from_slice(&notices);
        notices.into_iter().for_each(|notice| self.report(Event::Notice(notice)));
        self.flush();
    }

    /// Of a frame that is not entered again, whether it has come to this boundary in vain.
    pub(super) fn has_lost_its_place(&self, frame: &RunningFrame) -> bool {
        let boundary = self.activities.borrow().last().and_then(|activity| activity.boundary);
        frame.function.activation.is_some()
            && boundary.is_some_and(|boundary| self.stacks.borrow().is_within(frame, boundary))
    }

    /// A sentence about a frame whose function has just changed under it.
    pub(super) fn fate_of(&self, frame: &RunningFrame) -> String {
        let name = frame.owner_name();
        if self.has_lost_its_place(frame) {
            format!(
                "the running `{name}` finishes its old body, since it cannot go on in the new one \
                 from where it waits; `restart-main` enters that"
            )
        } else if !frame.is_guest() && self.has_successor(frame) {
            format!("the running `{name}` leaves its old body at its next frame boundary")
        } else {
            format!("a running frame of `{name}` finishes its old body")
        }
    }

    /// Whether a frame's function has a later version that can wait.
    fn has_successor(&self, frame: &RunningFrame) -> bool {
        // SAFETY: the frame is running, which keeps its module loaded.
        let own = unsafe { Activation::of(frame).map(|it| Function::of(it.version.get())) };
        own.is_some_and(|own| {
            let latest = LATEST.read_recursive();
            let new = latest.of(&own.waiting.owner).and_then(|latest| own.successor(latest));
            new.is_some_and(|new| !std::ptr::eq(new.version, own.version))
        })
    }
}

impl Reentry {
    pub fn replaces(&self, frame: &RunningFrame) -> bool {
        let [outermost, innermost] =
            [0, self.frames.len() - 1].map(|at| self.frames[at].running.record);
        (innermost..=outermost).contains(&frame.record)
    }

    /// Keeps the cells as they are until it has been entered. They must be as its trial found them.
    pub fn reserve(&mut self) {
        self.ticket = succession::ticket(succession::generation());
    }

    /// What the thread whose frames these are must run, as it leaves the boundary where it is parked.
    pub fn on_leaving_boundary(mut self) -> impl FnOnce() {
        self.reserve();
        move || Agent::for_this_thread().waiting.assigned.set(Some(Box::new(self)))
    }

    /// A sentence about each function that goes on in another version.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for ((frame, entry), report) in self.frames.iter().zip(&self.entries).zip(&self.reports) {
            let LocalsReport { initialised, edited, .. } = report;
            let locals = report.summary();
            let name = &entry.function.frame.name;
            if entry.function.waiting.is_library {
                continue;
            }
            let is_news = !(entry.function.waiting.is_refreshed && locals.is_empty());
            if !frame.is_version(&entry.function) && is_news {
                notes.push(format!("`{name}` goes on in its new body{locals}"));
            }
            notes.extend(edited.iter().filter(|local| !initialised.contains(local)).map(|local| {
                format!(
                    "`{local}` keeps its value in the running `{name}`; \
                     under another name it would run its new initialiser"
                )
            }));
        }
        // A recursion has many frames of one function.
        let mut seen = FxHashSet::default();
        notes.retain(|note| seen.insert(note.clone()));
        notes
    }

    /// All else that it holds is dropped here, since a jump drops nothing.
    #[expect(clippy::boxed_local, reason = "the box must be freed too")]
    fn start_entering(self: Box<Self>) {
        self.frames.iter().for_each(|frame| frame.activation.release());
        // No other thread may hold this one, and read its stack, until the new frames are all there.
        presence::own().is_excused.store(true, SeqCst);
        attend(true);
        entering::start(self.entries, Pass::Real { _ticket: self.ticket });
    }

    /// Leaves the old frames, and enters the new ones.
    ///
    /// # Safety
    /// Its trial has arrived, and nothing between here and the old frames is left to drop.
    pub unsafe fn enter(self: Box<Self>) -> ! {
        let outermost = self.frames[0].activation;
        self.start_entering();
        // SAFETY: as the caller promises.
        unsafe { outermost.landing.jump() }
    }
}
