//! Calling Flan code, and being called back by it at a frame boundary or a failure.

use std::hint::black_box;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::mailbox::{self, Interrupts};
use super::registry::registry;
use super::stack::{self, Origin};
use super::workers::OutsideMain;
use super::{
    Agent, Event, Leaving, Next, Problem, RegistryKey, RequestId, break_loop, stand_in, streams,
    threads, values, verdicts, waiting,
};
use crate::guard::{self, Cause, Guard, Resolution};
use crate::native::sys;
use crate::native::threading::presence;

/// One call of Flan code that has not returned.
#[derive(Clone, Copy)]
pub struct Activity {
    pub purpose: Purpose,
    pub origin: Origin,
    /// While it waits at a frame boundary, what [`Stacks::suspend`](stack::Stacks::suspend) gave.
    pub boundary: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Main,
    /// All the Flan code on a thread that the agent did not start.
    Thread,
    /// The program's first installer, which runs its initialisers.
    Start(RequestId),
    /// A later one. It holds up every other change, so it never stops in the break loop.
    Install(RequestId),
    /// New frames that are tried out, for a change or after one.
    Trial(Option<RequestId>),
    Evaluate {
        id: RequestId,
        breaks: bool,
    },
}

/// Why an activity did not return, and where it was then.
pub struct Abandoned {
    pub cause: Cause,
    pub problem: Box<Problem>,
    /// Whether it had failed, rather than leaving of its own accord.
    pub had_failed: bool,
}

impl Activity {
    pub fn of_thread() -> Self {
        Self { purpose: Purpose::Thread, origin: Origin::of_thread(), boundary: None }
    }
}

impl Purpose {
    pub fn request(self) -> Option<RequestId> {
        match self {
            Self::Main | Self::Thread => None,
            Self::Trial(id) => id,
            Self::Start(id) | Self::Install(id) | Self::Evaluate { id, .. } => Some(id),
        }
    }

    fn breaks(self) -> bool {
        matches!(
            self,
            Self::Main | Self::Thread | Self::Start(_) | Self::Evaluate { breaks: true, .. }
        )
    }
}

impl Agent {
    pub(super) fn run_main(&self) {
        let Some(main) = registry().body(&RegistryKey::MAIN) else { return };
        self.tidy();
        // SAFETY: that cell holds a function that gives a status, and ignores an argument.
        let ending = match unsafe { self.call(Purpose::Main, false, main, 0) } {
            Ok(status) => format!("main returned {status}"),
            Err(Abandoned { cause: cause @ Cause::Exit(_), .. }) => {
                self.leaving.set(Some(Leaving::All));
                format!("the program {cause}")
            }
            Err(_) => "main was unwound".to_owned(),
        };
        streams::flush_terminal();
        if !self.enters_main.get() {
            self.report(Event::Notice(format!("{ending}; the daemon stays up")));
        }
    }

    /// Runs `function` as an activity. If `capture`, its streams are its requester's.
    ///
    /// # Safety
    /// `function` is a loaded C function of at most one integer, and gives an `i32` or nothing.
    pub(super) unsafe fn call(
        &self,
        purpose: Purpose,
        capture: bool,
        function: usize,
        argument: i64,
    ) -> Result<i32, Abandoned> {
        let mut problem = None;
        let mut hook = |stop: &guard::StoppedCall| self.decide(stop, &mut problem);
        let mut guard = Guard::default().on_failure(&mut hook);
        // Someone at a break loop can use the restarts of all that lies beneath it.
        let is_stopped = !self.levels.borrow().is_empty();
        if matches!(purpose, Purpose::Evaluate { breaks, .. } if breaks || is_stopped) {
            guard = guard.inherit_restarts();
        }
        let is_mains = matches!(purpose, Purpose::Main | Purpose::Trial(_));
        let _lineage = (!is_mains).then(OutsideMain::new);
        let outer_streams = self.direct_streams(purpose.request().filter(|_| capture));
        // SAFETY: as the caller promises, and the closure owns nothing.
        let result = unsafe {
            let function = mem::transmute::<usize, extern "C" fn(i64) -> i32>(function);
            guard.run(|| {
                self.activities.borrow_mut().push(Activity {
                    purpose,
                    origin: Origin::here(),
                    boundary: None,
                });
                // Not a tail call, which would put Flan's frames above their origin.
                super::process::end_if_forked(purpose, black_box(function(argument)))
            })
        };
        self.activities.borrow_mut().pop();
        self.direct_streams(outer_streams);
        result.map_err(|failure| {
            let had_failed = problem.is_some();
            let problem = problem.filter(|_| !matches!(failure.cause, Cause::Exit(_)));
            let problem = problem.unwrap_or_else(|| break_loop::problem_of(&failure));
            Abandoned { cause: failure.cause, problem: Box::new(problem), had_failed }
        })
    }

    /// Begins to unwind the outermost activity whose end is asked for. None if there is no such.
    pub(super) fn leave_requests(&self, is_asked: impl Fn(&RequestId) -> bool) -> Option<()> {
        let activities = self.activities.borrow();
        let mut requests = activities.iter().filter_map(|it| it.purpose.request());
        let id = requests.find(is_asked)?;
        // `requests` now has only those inside `id`. Unwinding to one of them becomes part of this.
        let goes_further = match self.leaving.get() {
            None => true,
            Some(Leaving::Through(earlier)) => requests.any(|inner| inner == earlier),
            Some(Leaving::All) => false,
        };
        if goes_further {
            self.leaving.set(Some(Leaving::Through(id)));
        }
        Some(())
    }

    /// Has those requests unwound, on whichever threads they are running.
    pub(super) fn end_requests(&self, interrupts: &Interrupts) -> Next {
        self.cancel_elsewhere(interrupts.requests.iter().map(|&(id, _)| id));
        let is_asked = |id: &RequestId| interrupts.requests.iter().any(|(asked, _)| asked == id);
        self.leave_requests(is_asked).map_or(Next::Stay, |()| Next::Unwind)
    }

    /// The innermost activity has failed or been interrupted, and its stack is intact.
    pub(super) fn decide(
        &self,
        stop: &guard::StoppedCall,
        problem: &mut Option<Problem>,
    ) -> Resolution {
        let Some(&Activity { purpose, origin, .. }) = self.activities.borrow().last() else {
            return Resolution::Unwind;
        };
        if stop.failure.cause == Cause::Interrupted {
            // The old frames are gone and the new are not all there. The boundary ahead raises it again.
            if waiting::is_under_way() {
                return Resolution::Resume;
            }
            if let Some(resolution) = self.take_verdict() {
                return resolution;
            }
            let interrupts = mailbox::take_interrupts();
            // A restart unwinds every frame, so it can be taken at any poll and needs no boundary.
            if let Some(letter) = interrupts.restart.then(mailbox::take_restart).flatten() {
                if let Next::Unwind = self.perform(letter) {
                    return Resolution::Unwind;
                }
                self.flush();
            }
            let asks_to_stop = purpose.breaks()
                && purpose.request().is_some_and(|id| interrupts.requests == [(id, true)]);
            if !asks_to_stop {
                match self.end_requests(&interrupts) {
                    Next::Unwind => return Resolution::Unwind,
                    _ if self.runs_overdue_watch() => return Resolution::Unwind,
                    // It was for a request that has since ended by itself.
                    _ if !interrupts.any => return Resolution::Resume,
                    _ => {}
                }
            }
        }

        // SAFETY: a hook runs on one spare stack, and the failed frames wait until it returns.
        let outer = unsafe { self.stacks.borrow_mut().suspend(origin, stop.stack_low, 1) };
        let (found, frames) = self.examine(&stop.failure, outer);
        let found = problem.insert(found).clone();
        let resolution = if self.leaving.get().is_some() {
            self.report(Event::Notice(format!(
                "a defer failed while unwinding: {}",
                found.message
            )));
            Resolution::Unwind
        } else if let Some(resolution) =
            self.take_verdict().filter(|it| !matches!(it, Resolution::Resume))
        {
            resolution
        } else if purpose.breaks() {
            self.break_loop(purpose, stop, found, frames)
        } else {
            Resolution::Unwind
        };
        self.stacks.borrow_mut().resume(outer);
        resolution
    }

    /// Performs the tasks that are waiting.
    fn at_boundary(&self, low: usize) -> Next {
        let origin = match self.activities.borrow().last() {
            _ if self.leaving.get().is_some() => return Next::Stay,
            Some(&Activity {
                purpose: Purpose::Main | Purpose::Thread | Purpose::Evaluate { .. },
                origin,
                ..
            }) => origin,
            Some(Activity { purpose: Purpose::Trial(_), .. }) if waiting::has_stalled() => {
                return Next::Unwind;
            }
            _ => return Next::Stay,
        };
        stack::reserve();
        // SAFETY: `low` is just below the activity's frames, which wait for this to return.
        let outer = unsafe { self.stacks.borrow_mut().suspend(origin, low, 0) };
        let note_boundary = |boundary| {
            self.activities.borrow_mut().last_mut().expect("it was found").boundary = boundary;
        };
        note_boundary(Some(outer));
        let mut next = match self.unfinished.take() {
            Some(progress) => self.finish_after_reentry(*progress),
            None => self.catch_up(low),
        };
        while matches!(next, Next::Stay)
            && !verdicts::is_due()
            && let Some((letter, _seat)) =
                mailbox::take_task().or_else(|| self.take_promised_task())
        {
            next = self.perform(letter);
            self.tidy();
        }
        let is_mains =
            self.activities.borrow().last().is_some_and(|it| it.purpose == Purpose::Main);
        if matches!(next, Next::Stay) && is_mains && values::are_watches_set() {
            next = self.run_watches();
        }
        note_boundary(None);
        self.stacks.borrow_mut().resume(outer);
        next
    }
}

#[unsafe(no_mangle)]
extern "C" fn flan_dev_frame_boundary() {
    #[cold]
    #[inline(never)]
    fn take_tasks() {
        if !presence::own().is_registered.load(Relaxed) {
            // Nobody can change this program.
            return presence::own().is_calm.store(1, Relaxed);
        }
        let errno = sys::errno();
        if threads::own_kind() != threads::ThreadKind::Main {
            stand_in::start_if_due();
        }
        let agent = Agent::for_this_thread();
        let errno = agent.waiting.errno.take().unwrap_or(errno);
        // SAFETY: only an activity gives anything but `Stay`, and nothing here is left to drop.
        unsafe {
            match agent.at_boundary(stack::pointer()) {
                Next::Stay | Next::Resume => sys::set_errno(errno),
                Next::Unwind => guard::unwind(),
                Next::Transfer(transfer) => transfer.resume(),
                Next::Reenter(reentry) => {
                    agent.waiting.errno.set(Some(errno));
                    reentry.enter()
                }
            }
        }
    }
    super::profile::note_boundary();
    let presence = presence::own();
    if mailbox::has_work()
        || values::are_watches_set()
        || presence.attends.load(Relaxed)
        || presence.is_calm.load(Relaxed) == 0
    {
        take_tasks();
        verdicts::obey_now();
    }
}

/// Follows each of the program's own initialisers.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_initialised() {
    if let Some(agent) = Agent::of_this_thread() {
        agent.initialised.update(|count| count + 1);
    }
}
