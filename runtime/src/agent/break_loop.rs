//! The break loop: code has stopped with its stack intact, and tasks are taken until one of them
//! says how to go on.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::activity::Purpose;
use super::modules::Modules;
use super::registry::registry;
use super::stack::{RunningFrame, Stacks};
use super::threads::{self, ThreadId, ThreadKind};
use super::waiting_abi::NEXT_FRAME;
use super::{
    Agent, Ending, Event, Frame, Leaving, Next, Place, Problem, RequestId, Restart, Stop,
    ThreadState, ThreadSummary, Variable, floor, roster, streams, values,
};
use crate::abi::{Shape, Site, TypeView};
use crate::guard::{self, Cause, Failure, Fault, Resolution, Transfer};
use crate::storage::Type;

/// A longer backtrace keeps this many of its innermost and of its outermost frames.
const INNERMOST: usize = 900;
const OUTERMOST: usize = 100;
/// A longer value of a local is summarised.
const LOCAL_BYTES: usize = 400;
/// What is shown for a local whose copy in its frame may be out of date.
const UNKNOWN_VALUE: &str = "<unknown>";

/// One break loop that has not been left.
pub struct Level {
    stop: Stop,
    /// The frame for each entry of `stop`'s backtrace.
    frames: Vec<RunningFrame>,
    /// The restarts that the program set up. They come first among `stop`'s, before `built_in`.
    own: Vec<guard::Restart>,
    built_in: Vec<BuiltIn>,
    /// How many activities there were when it began.
    pub depth: usize,
    /// Whether the thread cannot simply go on.
    has_failed: bool,
    /// Another thread that is shown in its place, since that one cannot run a break loop.
    guest: Option<Box<Level>>,
}

/// Tells each stop from every other, on any thread.
fn next_stop_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

#[derive(Clone, Copy)]
enum BuiltIn {
    Continue,
    Abandon,
    /// Unwinds a thread other than `main`'s. Its name says what becomes of that one.
    LeaveThread,
    RestartMain,
    Abort,
}

impl BuiltIn {
    fn offered(purpose: Purpose, cause: &Cause) -> Vec<Self> {
        // A host's thread runs the program's start for the agent, on its way to its first call.
        let can_leave = !matches!(threads::own_kind(), ThreadKind::Main | ThreadKind::StandIn)
            && !matches!(purpose, Purpose::Start(_));
        let offers = [
            (Self::Continue, *cause == Cause::Interrupted),
            (Self::Abandon, matches!(purpose, Purpose::Evaluate { .. })),
            (Self::LeaveThread, can_leave),
            (Self::RestartMain, true),
            (Self::Abort, true),
        ];
        offers.into_iter().filter_map(|(restart, applies)| applies.then_some(restart)).collect()
    }

    fn describe(self) -> Restart {
        let name = match self {
            Self::Continue => "continue",
            Self::Abandon => "abandon",
            Self::LeaveThread => match threads::own_kind() {
                ThreadKind::Pool => "abandon-turn",
                ThreadKind::Foreign if guard::has_caller() => "return-to-c",
                ThreadKind::Foreign
                | ThreadKind::Spawned
                | ThreadKind::Main
                | ThreadKind::StandIn => "end-thread",
            },
            Self::RestartMain => "restart-main",
            Self::Abort => "abort",
        };
        Restart { name: name.to_owned(), parameters: Vec::new() }
    }
}

impl Agent {
    pub(super) fn break_loop(
        &self,
        purpose: Purpose,
        stopped: &guard::StoppedCall,
        problem: Problem,
        frames: Vec<RunningFrame>,
    ) -> Resolution {
        // Each of several nested loops offers `next-frame`, and only the innermost is meant.
        let (mut own, mut has_next_frame) = (stopped.restarts.clone(), false);
        own.retain(|it| it.name != NEXT_FRAME || !std::mem::replace(&mut has_next_frame, true));
        let built_in = BuiltIn::offered(purpose, &stopped.failure.cause);
        let restarts = own.iter().map(describe).chain(built_in.iter().map(|it| it.describe()));
        let outer = self.levels.borrow().len();
        let stop = Stop {
            number: next_stop_number(),
            level: outer + 1,
            problem,
            restarts: restarts.collect(),
            thread: threads::own_id().0.into(),
            threads: Vec::new(),
        };
        let streams = self.direct_streams(None);
        streams::flush_terminal();
        if let Purpose::Start(_) = purpose {
            self.report(Event::StartStopped(Some(self.initialised.get())));
        }
        let depth = self.activities.borrow().len();
        let has_failed = stopped.failure.cause != Cause::Interrupted || outer > 0;
        let level = Level { stop, frames, own, built_in, depth, has_failed, guest: None };
        self.levels.borrow_mut().push(level);
        self.publish_levels();

        let (mut moves, mut is_news) = (registry().anchor_moves(), true);
        let resolution = loop {
            let lacks_floor = self.hold.borrow().is_none();
            let following = match lacks_floor.then(|| self.take_floor()).transpose() {
                Ok(events) => events,
                Err(resolution) => break resolution,
            };
            if std::mem::take(&mut is_news) || following.is_some() {
                self.follow_lines(stopped.failure.site, &mut moves);
                self.show_guest(None);
                self.events.borrow_mut().extend(following.into_iter().flatten());
            }
            if let Some(resolution) = self.take_verdict() {
                break resolution;
            }
            match self.wait_and_perform() {
                Next::Stay if self.hold.borrow().is_none() => {}
                Next::Stay => {
                    let has_moved = self.follow_lines(stopped.failure.site, &mut moves);
                    self.tell_stop(|stop, is_changed| {
                        (has_moved || is_changed).then_some(Event::Moved(stop))
                    });
                }
                Next::Reenter(_) => unreachable!("stopped code is at no boundary"),
                Next::Resume => break Resolution::Resume,
                Next::Unwind => break Resolution::Unwind,
                Next::Transfer(transfer) => break Resolution::Transfer(transfer),
            }
        };
        self.keep_levels(outer);
        if outer == 0 {
            self.leave_floor();
        }
        self.flush();
        self.direct_streams(streams);
        resolution
    }

    /// Whether this thread is in a break loop that only a restart can end.
    pub(super) fn needs_restart(&self) -> bool {
        self.levels.borrow().last().is_some_and(|level| level.has_failed)
    }

    /// Lets the other threads know of the innermost level.
    fn publish_levels(&self) {
        let own = self.levels.borrow().last().map(Level::summary);
        self.publish_failure(own.filter(|_| self.needs_restart()));
    }

    /// Lists the threads afresh, and reports what `event` makes of the stop that is shown, given
    /// whether the list has changed.
    fn tell_stop(&self, event: impl FnOnce(Stop, bool) -> Option<Event>) {
        let mut levels = self.levels.borrow_mut();
        let Some(level) = levels.last_mut() else { return };
        let _listing = floor::LISTING.lock();
        let threads = self.list_threads(level.summary());
        let stop = match &mut level.guest {
            Some(guest) => &mut guest.stop,
            None => &mut level.stop,
        };
        let is_changed = std::mem::replace(&mut stop.threads, threads) != stop.threads;
        let event = event(stop.clone(), is_changed);
        drop(levels);
        event.into_iter().for_each(|event| self.report(event));
        if !threads::is_alone() {
            self.flush();
        }
    }

    /// Announces the innermost level, with that thread's frames in place of its own if one is given.
    pub(super) fn show_guest(&self, guest: Option<(ThreadId, Problem, Vec<RunningFrame>)>) {
        if let Some(level) = self.levels.borrow_mut().last_mut() {
            level.guest = guest.map(|(thread, problem, frames)| {
                let built_in = vec![BuiltIn::RestartMain, BuiltIn::Abort];
                let restarts = built_in.iter().map(|restart| restart.describe()).collect();
                let (number, thread, threads) = (next_stop_number(), thread.0.into(), Vec::new());
                let stop = Stop { number, problem, restarts, thread, threads, ..level.stop };
                Box::new(Level { stop, frames, own: Vec::new(), built_in, guest: None, ..*level })
            });
        }
        self.tell_stop(|stop, _| Some(Event::Stopped(stop)));
    }

    /// Brings the innermost stop's places up to date after a save has moved lines, and tells whether one
    /// has. `moves` is the registry's count of such saves when last seen, and `site` is the failure's.
    fn follow_lines(&self, site: Site, moves: &mut u64) -> bool {
        let now = registry().anchor_moves();
        let mut levels = self.levels.borrow_mut();
        let Some(Level { stop, frames, .. }) = levels.last_mut().filter(|_| now != *moves) else {
            return false;
        };
        *moves = now;
        let Problem { place: failed_at, backtrace, .. } = &mut stop.problem;
        let is_innermost = backtrace.first().is_some_and(|first| first.place == *failed_at);
        for (entry, frame) in backtrace.iter_mut().zip(frames) {
            entry.place = place_of(frame);
        }
        *failed_at = place(site);
        if is_innermost {
            *failed_at = failed_at.take().or(backtrace[0].place.take());
            backtrace[0].place.clone_from(failed_at);
        }
        true
    }

    /// Describes a failure of the code whose stack was suspended after `outer`, with its frames.
    pub(super) fn examine(&self, failure: &Failure, outer: usize) -> (Problem, Vec<RunningFrame>) {
        let (stacks, modules) = (self.stacks.borrow(), self.modules.read_recursive());
        let (mut problem, mut frames) = describe_frames(problem_of(failure), &stacks, &modules);
        let is_own = frames.first().is_some_and(|frame| stacks.is_within(frame, outer));
        let is_unchecked =
            failure.site == Site(0) && matches!(failure.cause, Cause::Fault(Fault::BadPointer(_)));
        if is_own && is_unchecked {
            RunningFrame::allow_for_fault(&mut frames);
            problem.backtrace = frames.iter().map(describe_frame).collect();
        }
        // The failure knows its place exactly, where its frame knows only the last point passed.
        if is_own {
            let innermost = &mut problem.backtrace[0].place;
            problem.place = problem.place.take().or(innermost.take());
            innermost.clone_from(&problem.place);
        }
        (problem, frames)
    }

    pub(super) fn list_locals(&self, id: RequestId, stop: u64, frame: usize) -> Next {
        let frame = self.with_level(id, stop, |level| level.frames.get(frame).cloned());
        let Some(frame) = frame else { return Next::Stay };
        // SAFETY: the level has not been left, so its frames are there. Printing survives bad
        // pointers.
        let named = unsafe { frame.locals() }.into_iter().filter(|(it, _)| !it.name.is_empty());
        let variables = named.map(|(local, address)| {
            let descriptor = Type::of(local.ty).encode();
            let kind = TypeView::new(&descriptor);
            let value = frame.knows(local).then(|| values::summary(address, kind, LOCAL_BYTES));
            let value = value.unwrap_or_else(|| UNKNOWN_VALUE.into());
            Variable { name: local.name.clone(), type_name: kind.name().to_owned(), value }
        });
        self.report(Event::Locals(id, variables.collect()));
        self.finish(id, Ending::Done);
        Next::Stay
    }

    pub(super) fn take_restart(&self, id: RequestId, stop: u64, index: usize) -> Next {
        let chosen = self.with_level(id, stop, |level| match level.own.get(index) {
            // This is a frame boundary of some evaluation inside the level.
            _ if level.depth < self.activities.borrow().len() => None,
            Some(restart) => restart.with_arguments(&[]).map(Ok),
            None => level.built_in.get(index - level.own.len()).copied().map(Err),
        });
        let Some(chosen) = chosen else { return Next::Stay };
        let outer = self.levels.borrow().len() - 1;
        let next = match chosen {
            Ok(transfer) => {
                self.leave_levels_for(&transfer);
                Next::Transfer(transfer)
            }
            Err(BuiltIn::Continue) => Next::Resume,
            Err(BuiltIn::Abandon) => Next::Unwind,
            Err(BuiltIn::LeaveThread) => {
                guard::leave_only_innermost_call();
                self.leaving.set(Some(Leaving::All));
                self.keep_levels(0);
                Next::Unwind
            }
            Err(BuiltIn::RestartMain) => self.end_program(None, true),
            Err(BuiltIn::Abort) => self.end_program(None, false),
        };
        // Clients hear of the new state before the restart is done, however long unwinding takes.
        self.keep_levels(outer);
        self.finish(id, Ending::Done);
        next
    }

    /// A transfer leaves every level that could see its restart.
    pub(super) fn leave_levels_for(&self, transfer: &Transfer) {
        let offers = |level: &Level| level.own.iter().any(|restart| restart.is_target_of(transfer));
        let outermost = self.levels.borrow().iter().position(offers);
        outermost.into_iter().for_each(|count| self.keep_levels(count));
    }

    pub(super) fn keep_levels(&self, count: usize) {
        if count < self.levels.borrow().len() {
            self.levels.borrow_mut().truncate(count);
            self.publish_levels();
            match count {
                0 => self.resume_if_clear(),
                _ if self.hold.borrow().is_some() => self.show_guest(None),
                _ => {}
            }
        }
    }

    /// The number of the stop whose frames are shown.
    pub(super) fn shown_stop(&self) -> Option<u64> {
        self.levels.borrow().last().map(|level| level.guest.as_deref().unwrap_or(level).stop.number)
    }

    /// Asks something of the innermost level, or refuses the request if that has no answer.
    pub(super) fn with_level<T>(
        &self,
        id: RequestId,
        stop: u64,
        ask: impl FnOnce(&Level) -> Option<T>,
    ) -> Option<T> {
        let levels = self.levels.borrow();
        let shown = levels.last().map(|level| level.guest.as_deref().unwrap_or(level));
        let answer = shown.filter(|level| level.stop.number == stop).and_then(ask);
        if answer.is_none() {
            let problem =
                Problem::new("NotStopped", "the program is running, or has stopped elsewhere");
            self.finish(id, Ending::Failed(problem));
        }
        answer
    }
}

impl Level {
    pub(super) fn frame(&self, index: usize) -> Option<&RunningFrame> {
        self.frames.get(index)
    }

    /// Whether more of a frame's code could run, other than its `defer`s. `stacks` are this thread's.
    pub(super) fn may_resume(&self, frame: &RunningFrame, stacks: &Stacks) -> bool {
        let can_continue = self.built_in.iter().any(|it| matches!(it, BuiltIn::Continue));
        // What is on another stack is another thread's, or lies beneath the code that has failed.
        let Some(inner) = stacks.innermost_part_below(frame) else { return true };
        can_continue || self.own.iter().any(|restart| inner.contains(&restart.address()))
    }

    fn summary(&self) -> ThreadSummary {
        let Problem { message, backtrace, .. } = &self.stop.problem;
        let state = if self.has_failed {
            ThreadState::Failed(message.clone())
        } else {
            ThreadState::Paused
        };
        roster::summary(threads::own_id(), state, backtrace)
    }
}

/// Gives `problem` the backtrace of these stacks, and gives its frames too.
pub fn describe_frames(
    mut problem: Problem,
    stacks: &Stacks,
    modules: &Modules,
) -> (Problem, Vec<RunningFrame>) {
    let mut all = stacks.frames(modules);
    let mut frames = Vec::from_iter(all.by_ref().take(INNERMOST));
    let mut outermost = VecDeque::new();
    for frame in all {
        if outermost.len() == OUTERMOST {
            outermost.pop_front();
            problem.omitted_frames += 1;
        }
        outermost.push_back(frame);
    }
    frames.extend(outermost);
    problem.backtrace = frames.iter().map(describe_frame).collect();
    (problem, frames)
}

fn describe_frame(frame: &RunningFrame) -> Frame {
    Frame { function: frame.name().to_owned(), place: place_of(frame) }
}

/// A failure, without its backtrace.
pub fn problem_of(failure: &Failure) -> Problem {
    let kind = match &failure.cause {
        Cause::Error { name, .. } => name,
        Cause::Fault(Fault::StackOverflow) => "StackOverflow",
        Cause::Fault(Fault::BadPointer(_)) => "BadPointer",
        Cause::Fault(Fault::Misuse(_)) => "BadMemory",
        Cause::Fault(_) => "Fault",
        Cause::Exit(_) => "Exit",
        Cause::Macro { .. } => "MacroError",
        Cause::Interrupted | Cause::Transfer(_) | Cause::Unwound => "Interrupted",
    };
    let message = match &failure.cause {
        Cause::Error { text, .. } => text.clone() + &values::compared_values(failure.site),
        cause => cause.to_string(),
    };
    Problem { place: place(failure.site), ..Problem::new(kind, message) }
}

pub(super) fn place_of(frame: &RunningFrame) -> Option<Place> {
    frame.point.and_then(|point| place(Site(point.site)))
}

fn place(site: Site) -> Option<Place> {
    let site = crate::native::sites::absolute(site);
    let file = guard::file_path(site.file()).filter(|_| site.line() > 0)?;
    Some(Place { file, line: site.line(), column: site.column() })
}

fn describe(restart: &guard::Restart) -> Restart {
    let nodes = &restart.parameters.nodes;
    let fields = match nodes.first().map(|node| &node.shape) {
        Some(Shape::Struct { fields, .. }) => &fields[..],
        _ => &[],
    };
    let parameters =
        fields.iter().map(|it| (it.name.clone(), nodes[it.node as usize].name.clone()));
    Restart { name: restart.name.clone(), parameters: parameters.collect() }
}
