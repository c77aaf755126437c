//! The threads that the program starts: their failures, and their end when `main` is unwound.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::mailbox::Letter;
use super::threads::{self, Order, RunState, ThreadId, ThreadKind, ThreadView};
use super::verdicts::{self, Verdict};
use super::{Agent, Event, Leaving, Next, floor, hosted, process};
use crate::guard::{self, Attendant, BlockedSignals, Cause, Failure, Resolution};
use crate::native::threading::pool;

/// How long a call from C has to return by itself. A thread that stays longer is one that C started
/// in order to run that Fn.
const CALLBACK_PATIENCE: Duration = Duration::from_millis(100);
/// How long a thread in C is tried with signals, before its call is taken to ignore them.
const SIGNAL_PATIENCE: Duration = Duration::from_millis(200);
/// How long threads have for their defers while `main`'s frames are there. They may need its locks.
const PATIENCE_BEFORE_MAIN: Duration = Duration::from_secs(1);
const PATIENCE_AFTER_MAIN: Duration = Duration::from_secs(3);
const GLANCE_INTERVAL: Duration = Duration::from_micros(200);

/// The threads that have been told to end, and are still in Flan code.
static DOOMED: Mutex<BTreeSet<ThreadId>> = Mutex::new(BTreeSet::new());

/// Whether `main` and its threads are being unwound.
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// The low byte of the timer slack under [`OutsideMain`]. Programs set round numbers, or 1, and none of
/// those ends in it.
const SLACK_MARK: u8 = 0x5B;

/// While it lasts, the threads that this one starts are not `main`'s.
///
/// C does not say who has started a thread. But a thread inherits its timer slack, a number of
/// nanoseconds whose last byte matters to nobody, so that byte carries the mark.
pub struct OutsideMain(libc::c_ulong);

impl OutsideMain {
    pub fn new() -> Self {
        let slack = timer_slack();
        set_timer_slack(slack & !0xFF | libc::c_ulong::from(SLACK_MARK));
        Self(slack)
    }
}

impl Drop for OutsideMain {
    fn drop(&mut self) {
        set_timer_slack(self.0);
    }
}

/// Whether this thread was started with no [`OutsideMain`].
pub fn is_of_main() -> bool {
    timer_slack() as u8 != SLACK_MARK
}

fn timer_slack() -> libc::c_ulong {
    // SAFETY: it only gives a number.
    unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) }.max(0) as libc::c_ulong
}

fn set_timer_slack(nanoseconds: libc::c_ulong) {
    // SAFETY: it concerns this thread alone.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, nanoseconds) };
}

/// Attends each thread that the agent did not start.
pub struct Worker;

impl Attendant for Worker {
    fn decide(stop: &guard::StoppedCall) -> Resolution {
        Agent::for_this_thread().decide(stop, &mut None)
    }

    fn has_unwound(failure: Failure) {
        let agent = Agent::for_this_thread();
        if matches!(failure.cause, Cause::Exit(_)) && agent.leaving.get().is_none() {
            let (cause, thread) = (failure.cause, threads::own_id().0);
            agent.report(Event::Notice(format!("the program {cause}, on thread {thread}")));
            agent.end_program(None, false);
        }
        agent.flush();
        agent.leaving.set(None);
        pool::cut_short();
        // A spawned thread stays doomed until it has gone.
        if threads::own_kind() != ThreadKind::Spawned {
            DOOMED.lock().remove(&threads::own_id());
        }
        floor::pause_if_stopped();
    }

    fn may_exit() -> bool {
        hosted::is_hosted()
    }

    fn can_leave_inner_calls() -> bool {
        hosted::is_hosts_thread()
    }
}

/// Whether this thread is helping with a loop that has been left, or that is about to be.
pub fn is_orphaned() -> bool {
    pool::owner_has_left() || (threads::own_kind() == ThreadKind::Pool && IS_ENDING.load(SeqCst))
}

pub fn forget_this_thread() {
    guard::leave_thread_unattended();
    verdicts::withdraw(threads::own_id());
    DOOMED.lock().remove(&threads::own_id());
}

/// Takes on a thread that has faulted without ever calling Flan code, unless it is the daemon's.
pub fn adopt_at_fault() {
    if !process::is_forked_child() && !BlockedSignals::are_in_force() {
        threads::adopt(ThreadKind::Foreign);
    }
}

impl Agent {
    /// Begins to unwind every activity, and the threads that `main` has started. Then `main`'s thread
    /// applies `change`, if there is one, and perhaps enters `main` again.
    pub(super) fn end_program(&self, change: Option<Letter>, enters_main: bool) -> Next {
        self.leaving.set(Some(Leaving::All));
        IS_ENDING.store(true, SeqCst);
        // Held throughout, or `main` would go on as if its threads had finished.
        let stop = stop_for_ending();
        // One that is left from an earlier time is told again.
        DOOMED.lock().clear();
        let entangled = floor::entangled_threads();
        floor::forget_failures();
        self.keep_levels(0);
        self.end_threads(&stop, &entangled, PATIENCE_BEFORE_MAIN);
        let is_main = threads::own_kind() == ThreadKind::Main;
        if is_main {
            self.postponed.set(change.or(self.postponed.take()));
            self.enters_main.set(enters_main);
        } else {
            DOOMED.lock().insert(threads::own_id());
            verdicts::give(ThreadId::MAIN, Verdict::EndProgram { change, enters_main });
        }
        drop(stop);
        self.leave_floor();
        if !is_main {
            let is_unaware =
                |it: &ThreadView| it.id == ThreadId::MAIN && verdicts::is_pending(it.id);
            wait_for(is_unaware, PATIENCE_BEFORE_MAIN);
        }
        Next::Unwind
    }

    /// Whether anything has to be unwound before `main` can be entered again.
    pub(super) fn must_make_way(&self) -> bool {
        let is_bare = self.activities.borrow().is_empty() && threads::is_alone();
        !self.has_made_way.take() && !is_bare
    }

    /// `main` has been unwound, or has exited. Ends what threads are left of it.
    pub(super) fn end_remaining_threads(&self) {
        let left = match threads::is_alone() {
            true => Vec::new(),
            false => self.end_threads(&stop_for_ending(), &[], PATIENCE_AFTER_MAIN),
        };
        IS_ENDING.store(false, SeqCst);
        for thread in left {
            self.report(Event::Notice(match verdicts::is_pending(thread.id) {
                true => format!("{} is inside C, and ends when that call returns", thread.name()),
                false => format!("{} has not yet finished its defers", thread.name()),
            }));
        }
    }

    /// Ends `main`'s threads and `others`, and gives those that are still there after `patience`.
    fn end_threads(
        &self,
        stop: &threads::WorldStop,
        others: &[ThreadId],
        patience: Duration,
    ) -> Vec<ThreadView> {
        let is_callback = |thread: &ThreadView| {
            thread.kind == ThreadKind::Foreign && !others.contains(&thread.id) && thread.is_mains
        };
        // A wait at the door shows each return of a callback, however soon the next call comes.
        stop.order_each(Order::Halt, |thread| match is_callback(thread) {
            true if !DOOMED.lock().contains(&thread.id) => Order::ToBoundary,
            _ => Order::Halt,
        });
        let mut inside = BTreeSet::from_iter(stop.threads().iter().map(|thread| thread.id));
        let end = Instant::now() + CALLBACK_PATIENCE;
        loop {
            let threads = stop.threads();
            let has_returned =
                |it: &&ThreadView| it.kind == ThreadKind::Foreign && it.state == RunState::Outside;
            threads.iter().filter(has_returned).for_each(|thread| _ = inside.remove(&thread.id));
            let may_return =
                |it: &ThreadView| it.order == Order::ToBoundary && inside.contains(&it.id);
            if !threads.iter().any(may_return) || Instant::now() > end {
                break;
            }
            std::thread::sleep(GLANCE_INTERVAL);
        }

        for thread in stop.threads().iter().filter(|thread| thread.kind != ThreadKind::Main) {
            if others.contains(&thread.id) || (thread.is_mains && inside.contains(&thread.id)) {
                doom(thread.id);
            }
        }
        let order =
            |it: &ThreadView| if it.kind == ThreadKind::Main { Order::Halt } else { Order::Run };
        stop.order_each(Order::Run, order);
        let is_left = |thread: &ThreadView| {
            // It may have been started just now.
            if thread.kind == ThreadKind::Spawned && thread.is_mains {
                doom(thread.id);
            }
            let mut doomed = DOOMED.lock();
            // It has returned to C before it came to a poll, and its next call is a new matter.
            if thread.kind == ThreadKind::Foreign
                && thread.state == RunState::Outside
                && doomed.remove(&thread.id)
            {
                verdicts::withdraw(thread.id);
            }
            doomed.contains(&thread.id)
        };
        wait_for(is_left, patience)
    }
}

/// Stops the world. A break loop that has just begun on another thread is ended first.
fn stop_for_ending() -> threads::WorldStop {
    loop {
        if let Some(stop) = floor::stop_unless_stopped() {
            return stop;
        }
        let failures = floor::failures();
        for &id in failures.keys().filter(|&&id| id != threads::own_id()) {
            if id == ThreadId::MAIN { verdicts::give(id, Verdict::End) } else { doom(id) }
        }
        if failures.is_empty() {
            floor::end_interrupt();
        }
        threads::await_stopper();
    }
}

fn doom(id: ThreadId) {
    if DOOMED.lock().insert(id) {
        verdicts::give(id, Verdict::End);
    }
}

/// Waits for up to `patience` until no other thread `is_left`, and gives those that are.
fn wait_for(is_left: impl Fn(&ThreadView) -> bool, patience: Duration) -> Vec<ThreadView> {
    let start = Instant::now();
    loop {
        let mut left = threads::all();
        left.retain(|thread| thread.id != threads::own_id() && is_left(thread));
        let is_deaf = |thread: &ThreadView| {
            thread.is_in_c && verdicts::is_pending(thread.id) && start.elapsed() > SIGNAL_PATIENCE
        };
        if left.iter().all(is_deaf) || start.elapsed() > patience {
            return left;
        }
        let asleep =
            left.iter().filter(|it| matches!(it.state, RunState::Blocked | RunState::Waiting));
        asleep.for_each(|thread| verdicts::hurry(thread.id));
        std::thread::sleep(GLANCE_INTERVAL);
    }
}
