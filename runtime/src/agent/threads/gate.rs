//! Holding a host's threads between their calls of Flan code.
//!
//! A thread that is *barred* finishes the call that it is in, and waits at the door of its next one, or
//! at a frame boundary. That is apart from any [`WorldStop`](super::WorldStop): a change can stop the world, and
//! an evaluation can fail, while the gate is closed.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::{Member, RunState, ThreadId, ThreadKind, WORLD, World, fence_all_threads};

const GLANCE_INTERVAL: Duration = Duration::from_micros(100);
/// How often a barred thread looks whether the gate should give way.
pub(super) const RELIEF_INTERVAL: Duration = Duration::from_millis(100);
/// How long the gate stays closed for an evaluation that is inside C, which may be waiting for the host.
const PATIENCE_WITH_C: Duration = Duration::from_secs(1);

/// Why the gate is closed.
pub(super) struct Reasons {
    /// A task is being performed.
    for_task: bool,
    /// A change is sure to come.
    for_promise: bool,
    /// Since when the thread with the task has been seen in C each time.
    in_c_since: Option<Instant>,
}

/// While it lasts, the host's threads are barred.
#[must_use]
pub struct Gate(());

impl Reasons {
    pub const NONE: Self = Self { for_task: false, for_promise: false, in_c_since: None };

    pub fn any(&self) -> bool {
        self.for_task || self.for_promise
    }
}

impl Member {
    pub(super) fn is_hosts(&self) -> bool {
        self.kind == ThreadKind::Foreign && self.is_mains
    }

    /// Whether it is in the middle of a call that a change should wait for.
    fn is_in_call(&self) -> bool {
        let state = self.rest.as_ref().map_or_else(|| self.glance().0, |rest| rest.state);
        self.is_hosts()
            && matches!(state, RunState::Running | RunState::Blocked | RunState::Held)
            && self.presence.doorstep.is_overdue.load(SeqCst) == 0
    }
}

impl World {
    /// Bars those of the host's threads that are `chosen`, or all if there is a reason to.
    fn bar(&mut self, chosen: impl Fn(&Member) -> bool) {
        let is_closed = self.gate.any();
        for member in self.members.iter_mut().filter(|member| member.is_hosts()) {
            member.is_barred = is_closed || chosen(member);
            member.signal();
            member.bell.notify_one();
        }
        if self.members.len() > 1 {
            fence_all_threads();
        }
    }

    /// Opens the gate if the task's thread stays in C, where it may need a lock that the host holds.
    pub(super) fn relieve_gate(&mut self) {
        let is_in_c = self.member(ThreadId::MAIN).is_some_and(|main| main.presence.is_in_c());
        let since = self.gate.in_c_since.unwrap_or_else(Instant::now);
        self.gate.in_c_since = is_in_c.then_some(since);
        if is_in_c && since.elapsed() >= PATIENCE_WITH_C {
            self.gate = Reasons::NONE;
            self.bar(|_| false);
        }
    }
}

/// Bars the host's threads, and waits for up to `window` until none is in a call, or until it
/// `gives_up`. Those that are between calls go on until the others have caught up, since one may have
/// a deadline.
pub fn close_gate(window: Duration, gives_up: impl Fn() -> bool) -> Gate {
    let end = Instant::now() + window;
    let wait = || {
        let is_awaited = |member: &Member| member.is_barred && member.is_in_call();
        while WORLD.lock().members.iter().any(is_awaited) && Instant::now() < end && !gives_up() {
            std::thread::sleep(GLANCE_INTERVAL);
        }
    };
    WORLD.lock().bar(Member::is_in_call);
    wait();
    let mut world = WORLD.lock();
    (world.gate.for_task, world.gate.in_c_since) = (true, None);
    world.bar(|_| false);
    drop(world);
    wait();
    Gate(())
}

/// Keeps the gate closed from one task to the next, or no longer.
pub fn hold_gate(is_held: bool) {
    let mut world = WORLD.lock();
    world.gate.for_promise = is_held;
    world.bar(|_| false);
}

impl Gate {
    pub fn is_clear(&self) -> bool {
        !WORLD.lock().members.iter().any(Member::is_in_call)
    }

    /// Lets no later change wait for the calls that are running now, and names their threads.
    pub fn excuse_the_rest(&self) -> Vec<String> {
        let world = WORLD.lock();
        let overdue = world.members.iter().filter(|member| member.is_in_call());
        let overdue =
            overdue.inspect(|member| member.presence.doorstep.is_overdue.store(1, SeqCst));
        overdue.map(|member| member.view().name()).collect()
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let mut world = WORLD.lock();
        world.gate.for_task = false;
        world.bar(|_| false);
    }
}
