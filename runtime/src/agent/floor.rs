//! Which thread has the break loop, when several may need it.
//!
//! A thread that fails waits for *the floor*: the right to stop the other threads, and the seat to
//! which tasks go. The first to get it halts the rest. It passes the floor on when it is told to, or
//! when it takes a restart and another has failed too. The program resumes when the last lets go.
//!
//! A thread that is in the middle of a request goes on until that ends, or until a frame boundary.
//! So the evaluation that sent a bad job still gets its reply.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::mailbox::{self, Seat};
use super::threads::{self, Order, RunState, ThreadId, ThreadKind, ThreadView};
use super::verdicts::{self, Verdict};
use super::{Agent, Event, RequestId, ThreadSummary};
use crate::guard::Resolution;
use crate::native::clock;

/// How long the news of a stop waits for a request on another thread to end.
const SETTLING: Duration = Duration::from_millis(100);
/// How long a halted thread has to come to rest.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

static FLOOR: Mutex<Floor> = Mutex::new(Floor {
    failures: BTreeMap::new(),
    requests: BTreeMap::new(),
    cancelled: BTreeSet::new(),
    passed: None,
    is_stopped: false,
    holder: None,
});

/// Held from listing the threads until the list has been delivered, so no failure falls between.
pub(super) static LISTING: Mutex<()> = Mutex::new(());

struct Floor {
    /// The threads that need a restart.
    failures: BTreeMap<ThreadId, ThreadSummary>,
    /// The thread that each unfinished request is running on.
    requests: BTreeMap<RequestId, ThreadId>,
    /// The requests that are to be unwound. One may have left the mailbox, and not yet begun.
    cancelled: BTreeSet<RequestId>,
    /// While the floor is on its way to a thread: whose it was, and the events that must follow the
    /// news.
    passed: Option<(ThreadId, Vec<Event>)>,
    is_stopped: bool,
    /// The thread that took it last.
    holder: Option<ThreadId>,
}

impl Floor {
    /// The threads that have a cancelled request to unwind.
    fn unwinding_threads(&self) -> impl Iterator<Item = ThreadId> {
        self.cancelled.iter().filter_map(|id| self.requests.get(id).copied())
    }
}

/// What the thread that has the floor holds.
pub struct FloorHold {
    pub stop: threads::WorldStop,
    _seat: Seat,
}

pub fn failures() -> BTreeMap<ThreadId, ThreadSummary> {
    FLOOR.lock().failures.clone()
}

/// The threads that have failed or are running a request. They are unwound along with `main`.
pub fn entangled_threads() -> Vec<ThreadId> {
    let floor = FLOOR.lock();
    floor.failures.keys().chain(floor.requests.values()).copied().collect()
}

pub fn runs_request(thread: ThreadId) -> bool {
    FLOOR.lock().requests.values().any(|&owner| owner == thread)
}

/// Nothing needs a restart any more, since every thread that did is about to be unwound.
pub fn forget_failures() {
    FLOOR.lock().failures.clear();
}

/// Stops the world for some other purpose, unless another thread has the break loop: that may last
/// until this thread's request has ended.
pub fn stop_unless_stopped() -> Option<threads::WorldStop> {
    loop {
        let stop = threads::try_stop();
        if stop.is_some() || is_stopped() {
            return stop;
        }
        threads::await_stopper();
    }
}

/// Has the thread that has the break loop go on, if it has not failed.
pub fn end_interrupt() {
    let floor = FLOOR.lock();
    if let Some(holder) = floor.holder.filter(|_| floor.is_stopped && floor.failures.is_empty()) {
        verdicts::give(holder, Verdict::Restart(Resolution::Resume));
    }
}

pub fn is_stopped() -> bool {
    FLOOR.lock().is_stopped
}

/// False if the request was cancelled on its way here from the mailbox.
pub fn request_begins(id: RequestId) -> bool {
    let mut floor = FLOOR.lock();
    let had_begun = floor.requests.insert(id, threads::own_id()).is_some();
    had_begun || !floor.cancelled.contains(&id)
}

/// Tells whether it had been cancelled.
pub fn request_ends(id: RequestId) -> bool {
    let (mut floor, own) = (FLOOR.lock(), threads::own_id());
    let was_own = floor.requests.remove(&id) == Some(own);
    let was_cancelled = floor.cancelled.remove(&id);
    if was_own && floor.is_stopped && floor.unwinding_threads().all(|thread| thread != own) {
        threads::halt_self();
    }
    was_cancelled
}

/// Makes this thread pause when it can, if the program is stopped.
pub fn pause_if_stopped() {
    if FLOOR.lock().is_stopped {
        threads::halt_self();
    }
}

impl Agent {
    /// Says whether this thread needs a restart, and for what.
    pub(super) fn publish_failure(&self, failure: Option<ThreadSummary>) {
        let Some(failure) = failure else {
            FLOOR.lock().failures.remove(&threads::own_id());
            return;
        };
        let _listing = LISTING.lock();
        let mut floor = FLOOR.lock();
        let is_new = floor.failures.insert(threads::own_id(), failure.clone()).is_none();
        if is_new && floor.is_stopped && self.hold.borrow().is_none() {
            drop(floor);
            self.report(Event::AlsoFailed(failure));
            self.flush();
        }
    }

    /// Waits for the floor, and gives the events that are to follow the news that this thread has it.
    /// A verdict ends the wait.
    pub(super) fn take_floor(&self) -> Result<Vec<Event>, Resolution> {
        let (stop, passed) = loop {
            // Under the lock, so that nobody passes the floor to a thread that has stopped waiting.
            let mut floor = FLOOR.lock();
            if !threads::is_stopper()
                && let Some(resolution) = self.take_verdict()
            {
                floor.failures.remove(&threads::own_id());
                return Err(resolution);
            }
            if let Some(stop) = threads::try_stop() {
                (floor.is_stopped, floor.holder) = (true, Some(threads::own_id()));
                break (stop, floor.passed.take());
            }
            drop(floor);
            // A request that has just been unwound here must not wait for a restart to be answered.
            self.flush();
            threads::await_stopper();
        };
        clock::set_stopped(true);
        let hold = FloorHold { stop, _seat: mailbox::seize_for_stop() };
        let events = match passed {
            Some((last_holder, events)) => {
                await_rest(&hold.stop, |thread| thread.id == last_holder);
                events
            }
            None => halt_others(&hold.stop),
        };
        self.hold.replace(Some(hold));
        Ok(events)
    }

    /// Tells of the program's resuming, if this thread's failure was the last.
    pub(super) fn resume_if_clear(&self) {
        let mut floor = FLOOR.lock();
        if self.hold.borrow().is_some() && floor.failures.is_empty() && floor.is_stopped {
            floor.is_stopped = false;
            clock::set_stopped(false);
            mailbox::end_stop();
            self.report(Event::Resumed);
        }
    }

    /// Gives the floor to the next thread that has failed, or else lets the program go on.
    pub(super) fn leave_floor(&self) {
        while self.hold.borrow().is_some() {
            self.resume_if_clear();
            let next = FLOOR.lock().failures.keys().next().copied();
            match next {
                Some(next) => _ = self.pass_floor(next, None),
                None if FLOOR.lock().is_stopped => {}
                None => {
                    self.flush();
                    self.hold.take();
                }
            }
        }
    }

    /// Passes the floor to a thread that has failed, or else has a parked one run `visit` with it.
    /// False if it can do neither.
    pub(super) fn pass_floor(&self, to: ThreadId, visit: Option<fn()>) -> bool {
        let mut floor = FLOOR.lock();
        let has_failed = floor.failures.contains_key(&to);
        let Some(FloorHold { stop, _seat }) = self.hold.take() else { return false };
        if !has_failed && (visit.is_none() || !stop.is_parked(to)) {
            self.hold.replace(Some(FloorHold { stop, _seat }));
            return false;
        }
        // It comes to rest again once it has left Flan code, or ended the request.
        let order = if self.leaving.get().is_some() { Order::Run } else { Order::Halt };
        floor.passed = Some((threads::own_id(), self.events.take()));
        drop(_seat);
        stop.pass_to(to, visit.filter(|_| !has_failed), order);
        true
    }

    /// Has each of these requests that another thread is running unwound there.
    pub(super) fn cancel_elsewhere(&self, ids: impl Iterator<Item = RequestId>) {
        let mut floor = FLOOR.lock();
        for id in ids {
            floor.cancelled.insert(id);
            if let Some(&owner) = floor.requests.get(&id).filter(|&&it| it != threads::own_id()) {
                verdicts::give(owner, Verdict::Cancel(vec![id]));
            }
        }
        drop(floor);
        self.free_unwinding_threads();
    }

    /// Lets threads unwind their cancelled requests, although the program is stopped. A change or
    /// a new stop halts them again, so the thread that has the floor does this before each wait.
    pub(super) fn free_unwinding_threads(&self) {
        if let Some(FloorHold { stop, .. }) = &*self.hold.borrow() {
            let floor = FLOOR.lock();
            floor.unwinding_threads().for_each(|thread| stop.order(thread, Order::Run));
        }
    }

    /// Lets an evaluation in the break loop start threads, and use the pool's.
    pub(super) fn free_new_threads(&self) {
        if let Some(FloorHold { stop, .. }) = &*self.hold.borrow() {
            stop.order_each(Order::Run, |thread| match (thread.kind, thread.state) {
                (ThreadKind::Pool, RunState::Outside) => Order::Run,
                _ => thread.order,
            });
        }
    }
}

/// Gives a note for each request that the stop has caught unfinished.
fn halt_others(stop: &threads::WorldStop) -> Vec<Event> {
    {
        // A request that ends after this halts its own thread.
        let (floor, mut busy) = (FLOOR.lock(), mailbox::seated_threads());
        busy.extend(floor.requests.values());
        stop.order_each(Order::Halt, |thread| {
            let goes_on = busy.contains(&thread.id) && !floor.failures.contains_key(&thread.id);
            if goes_on { Order::ToBoundary } else { Order::Halt }
        });
    }
    stop.wait(SETTLING);
    await_rest(stop, |thread| thread.order == Order::Halt);
    let (own, floor) = (threads::own_id(), FLOOR.lock());
    let held_up = floor.requests.iter().filter(|&(_, &thread)| thread != own);
    let why = format!("thread {} has stopped the program, so this may wait for a restart", own.0);
    held_up.map(|(&id, _)| Event::HeldUp(id, why.clone())).collect()
}

/// Waits a while until the threads that are `awaited` can be read, or have ended.
fn await_rest(stop: &threads::WorldStop, awaited: impl Fn(&ThreadView) -> bool) {
    let end = Instant::now() + PATIENCE;
    let is_late =
        |it: &ThreadView| awaited(it) && it.stacks.is_none() && it.state != RunState::Outside;
    loop {
        stop.wait(Duration::ZERO);
        if !stop.threads().iter().any(is_late) || Instant::now() > end {
            return;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
}
