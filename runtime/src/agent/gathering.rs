//! Stopping the world for a change, with every thread that it affects at a frame boundary.
//!
//! All are halted and judged. If some are in the way, those go on until they are not, and the ones
//! that nobody was waiting for go on too, since they may have what the others need. C's threads are
//! halted last, so a callback is held only for the change itself.
//!
//! A thread that is kept waiting may still be what another needs, and so may the one that has the
//! change. So an attempt has a window, after which everything runs for a moment: see [`Attempt`].

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::stack::{RunningFrame, Stacks};
use super::threads::{Judge, Order, RunState, ThreadKind, ThreadView, WorldStop};
use super::waiting::{Reentry, TrialFailure};
use super::{Agent, break_loop, floor};
use crate::native::threading::presence::{self, Rights};

/// How long a thread may take to come to its next poll, when nothing else will do.
pub const POLL_PATIENCE: Duration = Duration::from_secs(2);
/// How long threads that are in the way run for, before all are judged again.
const SLICE: Duration = Duration::from_millis(10);
/// How many times C's threads are halted before the others are let go again.
const TRIES_FOR_C: usize = 3;
/// How many frames of a thread a refusal shows.
const FRAMES_SHOWN: usize = 12;

/// Which try at a layout change this is. Each waits twice as long as the last, for 3 s in all.
#[derive(Clone, Copy, Default)]
pub struct Attempt {
    number: u32,
    /// Whether a local of some thread that was not at a boundary has been in the way.
    pub needs_boundaries: bool,
}

impl Attempt {
    const FIRST_WINDOW: Duration = Duration::from_millis(6);
    const COUNT: u32 = 9;

    pub fn window(self) -> Duration {
        Self::FIRST_WINDOW * (1 << self.number)
    }

    /// How long the whole program runs for before this attempt.
    pub fn pause(self) -> Duration {
        self.window() / 16
    }

    pub fn is_first(self) -> bool {
        self.number == 0
    }

    pub fn next(self) -> Option<Self> {
        let number = self.number + 1;
        (number < Self::COUNT).then_some(Self { number, ..self })
    }
}

/// A [`WorldStop`] during which this thread may run Flan code, and start threads or use the pool.
pub struct ExcusedStop {
    pub stop: WorldStop,
    was_excused: bool,
}

impl ExcusedStop {
    fn of(stop: WorldStop) -> Self {
        Self { stop, was_excused: presence::own().is_excused.swap(true, SeqCst) }
    }
}

impl Drop for ExcusedStop {
    fn drop(&mut self) {
        presence::own().is_excused.store(self.was_excused, SeqCst);
    }
}

/// Another thread, while the world is stopped.
pub struct HaltedThread {
    pub view: ThreadView,
    /// Innermost first.
    pub frames: Vec<RunningFrame>,
    pub reentry: Option<Reentry>,
}

/// The stopped world.
pub struct Gathering {
    /// They come first, since they share blocks with their threads, and must go before those run.
    pub threads: Vec<HaltedThread>,
    pub hold: ExcusedStop,
}

/// Plans the new frames of the thread that calls it.
type Planner<'a> = dyn Fn(&Agent) -> Option<Reentry> + 'a;

/// Where one gathering wants the other threads to be.
pub(super) struct Wish<'a> {
    /// Tells the stacks that are in the way, unless their thread is at a boundary.
    pub is_affected: Judge,
    /// Whether a thread that is blocked is never in the way.
    pub spares_blocked: bool,
    pub window: Duration,
    /// Runs on each thread that is at a boundary, as early as it can.
    pub plan: Option<&'a Planner<'a>>,
}

impl Wish<'_> {
    fn is_hindered_by(&self, thread: &ThreadView) -> bool {
        match (thread.state, &thread.stacks) {
            (_, None) => true,
            (RunState::AtBoundary, _) => false,
            (RunState::Blocked, _) if self.spares_blocked => false,
            (_, Some(stacks)) => (self.is_affected)(stacks),
        }
    }
}

/// Whether it may be a callback that has a deadline.
fn is_urgent(thread: &ThreadView) -> bool {
    thread.kind == ThreadKind::Foreign
        && !matches!(thread.state, RunState::AtBoundary | RunState::Waiting)
}

impl Gathering {
    /// None if another thread has the break loop.
    pub fn unless_stopped() -> Option<Self> {
        let stop = floor::stop_unless_stopped()?;
        Some(Self { threads: Vec::new(), hold: ExcusedStop::of(stop) })
    }

    /// Tells whether the wish has come true, with every thread halted. If not, some are running.
    pub(super) fn gather(&mut self, wish: &Wish<'_>) -> bool {
        if !self.hold.stop.is_outermost() {
            return self.halt_anyway(wish, POLL_PATIENCE);
        }
        let end = Instant::now() + wish.window;
        let left = || end.saturating_duration_since(Instant::now());
        self.hold.stop.set_judge(wish.is_affected.clone());
        let mut awaited = FxHashSet::default();
        loop {
            let stop = &self.hold.stop;
            stop.order_each(Order::Run, |it| if is_urgent(it) { Order::Run } else { Order::Halt });
            stop.wait(left().max(Attempt::FIRST_WINDOW));
            let mut in_the_way = self.hindrances(wish);
            if in_the_way.is_empty() {
                self.plan(wish);
                in_the_way = self.halt_urgent(wish);
                if in_the_way.is_empty() {
                    self.plan(wish);
                    return true;
                }
            }
            self.threads.clear();
            if left().is_zero() {
                return false;
            }
            awaited.extend(in_the_way.iter().map(|thread| thread.id));
            let is_locked_out = in_the_way.iter().any(|thread| thread.wants_lock);
            let is_affected = |it: &ThreadView| it.stacks.as_ref().is_some_and(&*wish.is_affected);
            self.hold.stop.order_each(Order::Run, |thread| match thread {
                _ if in_the_way.iter().any(|it| it.id == thread.id) => Order::ToBoundary,
                _ if is_locked_out || is_urgent(thread) => Order::Run,
                _ if awaited.contains(&thread.id) || is_affected(thread) => Order::Halt,
                _ => Order::Run,
            });
            self.hold.stop.wait(left().min(SLICE));
        }
    }

    /// Halts every thread wherever it is, and tells whether the wish has come true after all.
    pub(super) fn halt_anyway(&mut self, wish: &Wish<'_>, limit: Duration) -> bool {
        self.hold.stop.halt_all(limit);
        self.plan(wish);
        self.hindrances(wish).is_empty()
    }

    /// Halts C's threads too, and lets those that are in the middle of a call finish it.
    fn halt_urgent(&self, wish: &Wish<'_>) -> Vec<ThreadView> {
        let (stop, patience) = (&self.hold.stop, wish.window / 8);
        for _ in 1..TRIES_FOR_C {
            stop.halt_all(patience);
            let in_the_way = self.hindrances(wish);
            if in_the_way.is_empty() {
                return in_the_way;
            }
            stop.order_each(Order::Run, |thread| match thread {
                _ if in_the_way.iter().any(|it| it.id == thread.id) => Order::ToBoundary,
                _ if self.threads.iter().any(|it| it.view.id == thread.id) => Order::Halt,
                _ => Order::Run,
            });
            stop.wait(patience);
        }
        stop.halt_all(patience);
        self.hindrances(wish)
    }

    /// Of the threads that have been ordered to halt, those that are in the way.
    fn hindrances(&self, wish: &Wish<'_>) -> Vec<ThreadView> {
        let mut threads = self.hold.stop.threads();
        threads.retain(|thread| thread.order == Order::Halt && wish.is_hindered_by(thread));
        threads
    }

    /// Lists the halted threads that are not yet listed, with their plans.
    fn plan(&mut self, wish: &Wish<'_>) {
        let (stop, modules) = (&self.hold.stop, Agent::for_this_thread().modules);
        let mut views = stop.threads();
        views.retain(|view| {
            view.order == Order::Halt && self.threads.iter().all(|it| it.view.id != view.id)
        });
        let errand = |view: &ThreadView| {
            let plan = wish.plan.filter(|_| view.state == RunState::AtBoundary)?;
            Some((view.id, move || plan(Agent::for_this_thread())))
        };
        let errands = Vec::from_iter(views.iter().filter_map(errand));
        let ids = Vec::from_iter(errands.iter().map(|&(id, _)| id));
        // SAFETY: a plan shares blocks with its own thread, which is held for as long as it lasts.
        let (plans, ()) = unsafe { stop.run_on_each(errands, || ()) };
        let mut plans = FxHashMap::from_iter(ids.into_iter().zip(plans));
        for view in views {
            let frames = |stacks: &Stacks| stacks.frames(&modules.read_recursive()).collect();
            let frames = view.stacks.as_ref().map(frames).unwrap_or_default();
            let reentry = plans.remove(&view.id).flatten().flatten();
            self.threads.push(HaltedThread { view, frames, reentry });
        }
    }

    /// Tries each thread's new frames on that thread, and runs `own`. Gives the threads' results in
    /// their order, with `Ok` for those that have no plan. Initialisers run one thread at a time, and
    /// none after a failure.
    pub fn try_frames(
        &mut self,
        own: impl FnOnce() -> Result<(), TrialFailure>,
        runs_code: bool,
    ) -> (Result<(), TrialFailure>, Vec<Result<(), TrialFailure>>) {
        let (stop, rights) = (&self.hold.stop, Rights::of_this_thread());
        let errands = Vec::from_iter(self.threads.iter_mut().filter_map(|thread| {
            let reentry = thread.reentry.as_mut()?;
            // SAFETY: this thread waits for the trial.
            Some((thread.view.id, move || unsafe {
                rights.assume();
                let result = Agent::for_this_thread().try_reentry(reentry, None, false);
                Rights::after_errand().assume();
                result
            }))
        }));
        // SAFETY: each plan is its thread's own.
        let (tried, own) = unsafe {
            if runs_code {
                let own = own();
                let mut goes_on = !matches!(own, Err(TrialFailure::Abandoned(_)));
                let tried = errands.into_iter().map(|(id, trial)| {
                    let result = if goes_on { stop.run_on(id, trial) } else { Some(Ok(())) };
                    goes_on &= !matches!(result, Some(Err(TrialFailure::Abandoned(_))));
                    result
                });
                (tried.collect(), own)
            } else {
                stop.run_on_each(errands, own)
            }
        };
        let mut tried = tried.into_iter().map(|result| result.expect("the thread is parked"));
        let result =
            |it: &HaltedThread| it.reentry.as_ref().and_then(|_| tried.next()).unwrap_or(Ok(()));
        (own, self.threads.iter().map(result).collect())
    }

    /// Lets C's callbacks go first, since they are the ones with deadlines.
    pub fn release_urgent(&self) {
        let stop = &self.hold.stop;
        if stop.is_outermost() && self.threads.iter().any(|thread| is_urgent(&thread.view)) {
            stop.release(is_urgent);
        }
    }

    /// Lets each thread that has a plan enter its new frames.
    pub fn dismiss(&mut self) {
        for HaltedThread { view, reentry, .. } in self.threads.drain(..) {
            let Some(reentry) = reentry else { continue };
            let leave = reentry.on_leaving_boundary();
            // SAFETY: all that the plan shares is that thread's.
            unsafe { self.hold.stop.dismiss(view.id, leave) };
        }
    }
}

/// A judge that asks `is_affected` about a thread's frames, innermost first.
pub fn judge_by(
    is_affected: impl Fn(&mut dyn Iterator<Item = RunningFrame>) -> bool + Send + Sync + 'static,
) -> Judge {
    let modules = Agent::for_this_thread().modules;
    Arc::new(move |stacks| is_affected(&mut stacks.frames(&modules.read_recursive())))
}

impl HaltedThread {
    /// The frames that stay as they are.
    pub fn staying(&self) -> impl Iterator<Item = &RunningFrame> {
        self.frames.iter().filter(|it| self.reentry.as_ref().is_none_or(|by| !by.replaces(it)))
    }

    /// Why it could not be read, if it could not.
    pub fn why_unread(&self) -> Option<String> {
        let name = self.view.name();
        self.view.stacks.is_none().then(|| match self.view.state {
            RunState::Running => {
                format!("{name} is in code that cannot be stopped, and stays there")
            }
            _ => {
                format!("{name} has Flan frames in C's fibers, and does not come back to Flan code")
            }
        })
    }

    /// Its name and its frames, as lines that each follow a line break.
    pub fn backtrace(&self) -> String {
        let doing = match self.view.state {
            RunState::Blocked if self.view.wants_lock => "waits for a lock",
            RunState::Blocked => "is blocked",
            RunState::AtBoundary | RunState::Waiting => "is at a frame boundary",
            RunState::Held | RunState::Running | RunState::Outside => "is running",
        };
        let mut text = format!("\n{} {doing}:", self.view.name());
        for (number, frame) in self.frames.iter().take(FRAMES_SHOWN).enumerate() {
            text += &format!("\n  frame {number}: {}", frame.function.name);
            if let Some(at) = break_loop::place_of(frame) {
                text += &format!(" at {}:{}:{}", at.file, at.line, at.column);
            }
        }
        if self.frames.len() > FRAMES_SHOWN {
            text += &format!("\n  and {} more frames", self.frames.len() - FRAMES_SHOWN);
        }
        text
    }

    /// Whether `restart-main` gets it out of the way.
    pub fn ends_with_main(&self) -> bool {
        self.view.is_mains || !matches!(self.view.kind, ThreadKind::Spawned | ThreadKind::Foreign)
    }
}
