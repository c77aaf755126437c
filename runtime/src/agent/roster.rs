//! The threads of a stopped program: listing them, and moving the break loop among them.
//!
//! A thread that has failed is in a break loop already. One that is parked is *visited*: it runs a
//! break loop where it stands. One that is in C can run nothing, so its frames are only shown.

use std::time::{Duration, Instant};

use super::break_loop::{describe_frames, problem_of};
use super::floor::{self, PATIENCE};
use super::stack::{self, Stacks};
use super::threads::{self, Order, RunState, ThreadId, ThreadKind, ThreadView};
use super::verdicts::{self, Verdict};
use super::{Agent, Ending, Frame, Leaving, Next, Problem, RequestId, ThreadState, ThreadSummary};
use crate::guard::{self, Resolution};

/// `backtrace` is innermost first.
pub fn summary(id: ThreadId, state: ThreadState, backtrace: &[Frame]) -> ThreadSummary {
    let is_programs = |frame: &&Frame| frame.place.as_ref().is_none_or(|at| !at.is_in_library());
    let name = match backtrace.iter().rfind(is_programs) {
        _ if id == ThreadId::MAIN => "main",
        Some(outermost) => &outermost.function,
        None if backtrace.is_empty() && matches!(state, ThreadState::Failed(_)) => "C",
        None => "?",
    };
    let frame = backtrace.iter().find(is_programs).or(backtrace.first()).cloned();
    ThreadSummary { number: id.0.into(), name: name.to_owned(), state, frame }
}

impl Agent {
    /// Every thread that there is something to say of, with `own` for this one.
    pub(super) fn list_threads(&self, own: ThreadSummary) -> Vec<ThreadSummary> {
        let mut failures = floor::failures();
        failures.insert(threads::own_id(), own);
        let describe = |thread: ThreadView| {
            if let Some(failure) = failures.remove(&thread.id) {
                return Some(failure);
            }
            let stacks = thread.stacks.as_ref();
            let backtrace = stacks.map(|it| self.read_frames(it).0.backtrace).unwrap_or_default();
            let state = match thread.state {
                RunState::Outside => return None,
                _ if thread.kind == ThreadKind::StandIn && backtrace.is_empty() => return None,
                RunState::Blocked if thread.is_in_c => ThreadState::InC,
                RunState::Held if backtrace.is_empty() && thread.kind == ThreadKind::Main => {
                    ThreadState::Idle
                }
                RunState::Held | RunState::AtBoundary if thread.order != Order::Run => {
                    ThreadState::Paused
                }
                _ if stacks.is_some() => ThreadState::Paused,
                _ => ThreadState::Running,
            };
            Some(summary(thread.id, state, &backtrace))
        };
        threads::all().into_iter().filter_map(describe).collect()
    }

    fn read_frames(&self, stacks: &Stacks) -> (Problem, Vec<stack::RunningFrame>) {
        describe_frames(Problem::default(), stacks, &self.modules.read_recursive())
    }

    pub(super) fn switch_thread(&self, id: RequestId, stop: u64, thread: u64) -> Next {
        // No thread has the greatest number.
        let to = ThreadId(thread.try_into().unwrap_or(u32::MAX));
        // Inside an evaluation's frame boundary, this thread cannot wait for the floor again.
        let depth = self.activities.borrow().len();
        if self.with_level(id, stop, |level| (level.depth == depth).then_some(())).is_none() {
            return Next::Stay;
        }
        let found = match to == threads::own_id() {
            true => None,
            false => self.bring_to_rest(to),
        };
        let kept = self.events.borrow().len();
        self.finish(id, Ending::Done);
        let shown = found.as_ref().and_then(|it| it.stacks.as_ref()).map(|it| self.read_frames(it));
        let has_frames = shown.as_ref().is_some_and(|(_, frames)| !frames.is_empty());
        if found.is_some() && self.pass_floor(to, has_frames.then_some(visit)) {
            return if self.needs_restart() { Next::Stay } else { Next::Resume };
        }

        // The news comes before the end of the request.
        self.events.borrow_mut().truncate(kept);
        let ending = match shown {
            Some((problem, frames)) => {
                let message = match has_frames {
                    true => "it is calling C",
                    false => "it is running no Flan code",
                };
                let own = threads::own_id().0;
                let message = format!("{message}, so evaluations stay on thread {own}");
                self.show_guest(Some((to, Problem { message, ..problem }, frames)));
                Ending::Done
            }
            None if to == threads::own_id() => {
                self.show_guest(None);
                Ending::Done
            }
            None => {
                let why = if found.is_some() { "has not come to a poll" } else { "has ended" };
                Ending::Failed(Problem::new("NotStopped", format!("thread {thread} {why}")))
            }
        };
        self.finish(id, ending);
        Next::Stay
    }

    /// Halts a thread, and waits a while for it to park, unless it is in C. None if it has ended.
    fn bring_to_rest(&self, id: ThreadId) -> Option<ThreadView> {
        let (hold, end) = (self.hold.borrow(), Instant::now() + PATIENCE);
        let stop = &hold.as_ref()?.stop;
        stop.order(id, Order::Halt);
        loop {
            stop.wait(Duration::ZERO);
            let thread = stop.threads().into_iter().find(|thread| thread.id == id)?;
            let will_park = match thread.state {
                RunState::Running | RunState::Waiting => true,
                RunState::Blocked => !thread.is_in_c,
                RunState::Outside | RunState::AtBoundary | RunState::Held => false,
            };
            if !will_park || Instant::now() > end {
                return Some(thread);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Runs the break loop on a parked thread, which has just been passed the floor.
fn visit() {
    let agent = Agent::for_this_thread();
    guard::pause(|stopped| {
        let mut activities = agent.activities.borrow_mut();
        let Some(activity) = activities.last_mut() else { return };
        // No frame can be replaced under a break loop. Those at a boundary are suspended already.
        let (purpose, origin, boundary) =
            (activity.purpose, activity.origin, activity.boundary.take());
        drop(activities);
        // SAFETY: this runs on one spare stack, and the thread's frames wait until it returns.
        let suspend = || unsafe { agent.stacks.borrow_mut().suspend(origin, stopped.stack_low, 1) };
        let outer = boundary.is_none().then(suspend);

        let paused = Problem { message: "paused".into(), ..problem_of(&stopped.failure) };
        let modules = agent.modules.read_recursive();
        let (mut problem, frames) = describe_frames(paused, &agent.stacks.borrow(), &modules);
        drop(modules);
        problem.place = problem.backtrace.first().and_then(|frame| frame.place.clone());
        match agent.break_loop(purpose, stopped, problem, frames) {
            Resolution::Resume => {}
            // No later verdict may take the place of this one.
            _ if agent.leaving.get() == Some(Leaving::All) => {
                verdicts::give(threads::own_id(), Verdict::End);
            }
            restart => verdicts::give(threads::own_id(), Verdict::Restart(restart)),
        }

        outer.into_iter().for_each(|outer| agent.stacks.borrow_mut().resume(outer));
        agent.activities.borrow_mut().last_mut().expect("it was found").boundary = boundary;
    });
}
