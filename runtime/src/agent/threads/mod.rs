//! The registry of the threads that run Flan code: `main`'s, those of `std:thread`, and C's.
//!
//! A thread joins it at the `door`, by which every Fn is entered, and leaves when it ends. Only a
//! thread that is *at rest* can be read by another: one that has parked itself, or that is outside
//! Flan code or blocked in C, and will check in before it comes back. That takes no signal.
//!
//! `stopping` brings threads to rest, and `census` asks which modules they are in without doing so.
//! `gate` holds a host's threads between their calls.

mod census;
mod door;
mod gate;
mod stopping;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use parking_lot::{Condvar, Mutex};

use self::census::Census;
pub use self::census::{is_counting, unmentioned};
pub use self::door::entry_code;
pub use self::gate::{Gate, close_gate, hold_gate};
use self::stopping::{Errand, Stopper};
pub use self::stopping::{
    Judge, Order, WorldStop, await_stopper, halt_self, is_stopper, rest_at_boundary, resting,
    try_stop, without_deadlock,
};
use super::stack::{self, Stacks};
use super::waiting::{self, LastingLocals};
use super::{Agent, process, profile, workers};
use crate::abi::edge::RUNNING;
use crate::guard::{self, Interrupter};
pub use crate::native::threading::presence::ThreadKind;
use crate::native::threading::presence::{self, Hooks, OUTSIDE, Presence};
use crate::native::threading::{belongings, futex, variables};
use crate::native::{sys, thread};

/// Counts from 1, which is `main`'s, and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunState {
    /// It has no frame of Flan code.
    Outside,
    Running,
    /// In a call of C, a sleep or a wait for a lock.
    Blocked,
    /// In `receive` or `join`, from where it comes to a boundary as soon as it is asked.
    Waiting,
    /// Parked where its waiting frames can be replaced.
    AtBoundary,
    /// Parked anywhere else.
    Held,
}

/// A thread as it was at one moment.
#[derive(Clone)]
pub struct ThreadView {
    pub id: ThreadId,
    pub kind: ThreadKind,
    pub interrupter: Interrupter,
    pub state: RunState,
    /// Whether it is `Blocked` in the program's own C.
    pub is_in_c: bool,
    pub order: Order,
    /// Whether `main` has started it, directly or not, rather than an evaluation or an initialiser.
    pub is_mains: bool,
    pub wants_lock: bool,
    /// If it is stopped. They can be read until it is let go.
    pub stacks: Option<Stacks>,
    pub(super) locals: LastingLocals,
}

struct Member {
    id: ThreadId,
    kind: ThreadKind,
    pthread: usize,
    interrupter: Interrupter,
    /// It lasts as long as the thread does, which is longer than this.
    presence: &'static Presence,
    stack: Range<usize>,
    locals: LastingLocals,
    is_mains: bool,
    order: Order,
    /// What the thread itself has said, for as long as it stays there.
    rest: Option<Rest>,
    /// Where it was seen to be blocked, since it was ordered to halt.
    seen: Option<Rest>,
    errand: Option<Errand>,
    /// What it is to run where it is parked, as the stopper, before it obeys its order again.
    visit: Option<fn()>,
    /// Wakes it where it is parked.
    bell: Arc<Condvar>,
    owes_census: bool,
    /// Whether it waits at the gate.
    is_barred: bool,
}

#[derive(Clone)]
struct Rest {
    state: RunState,
    stacks: Stacks,
    takes_errands: bool,
    /// Whether it is where [`Order::ToBoundary`] sends a thread.
    is_clear: bool,
}

struct World {
    /// In the order of their ids.
    members: Vec<Member>,
    last_id: u32,
    stopper: Option<Stopper>,
    census: Option<Census>,
    gate: gate::Reasons,
}

static WORLD: Mutex<World> = Mutex::new(World {
    members: Vec::new(),
    last_id: 0,
    stopper: None,
    census: None,
    gate: gate::Reasons::NONE,
});

thread_local! {
    static OWN_ID: Cell<ThreadId> = const { Cell::new(ThreadId(0)) };
}

impl ThreadId {
    pub const MAIN: Self = Self(1);
}

impl ThreadView {
    pub fn name(&self) -> String {
        let ThreadId(number) = self.id;
        match self.kind {
            ThreadKind::Main => "the main thread".into(),
            ThreadKind::Spawned | ThreadKind::StandIn => format!("thread {number}"),
            ThreadKind::Pool => format!("pool thread {number}"),
            ThreadKind::Foreign => format!("C's thread {number}"),
        }
    }
}

impl World {
    fn member(&mut self, id: ThreadId) -> Option<&mut Member> {
        let index = self.members.binary_search_by_key(&id, |member| member.id).ok()?;
        Some(&mut self.members[index])
    }

    fn own(&mut self) -> &mut Member {
        self.member(own_id()).expect("this thread is registered")
    }

    fn others(&mut self) -> impl Iterator<Item = &mut Member> {
        let own = own_id();
        self.members.iter_mut().filter(move |member| member.id != own)
    }
}

impl Member {
    /// Tells the thread whether it must check in.
    fn signal(&self) {
        self.presence.is_calm.store(self.is_calm().into(), SeqCst);
    }

    fn is_calm(&self) -> bool {
        self.order == Order::Run && !self.owes_census && !self.is_barred
    }

    fn is_excused(&self) -> bool {
        self.presence.is_excused.load(SeqCst)
    }

    /// Ends its sleep in `receive` or `join`. Any other sleeper on that word only looks again.
    fn nudge(&self) {
        wake(self.presence);
    }

    /// Where it is, as far as it shows. It has stacks if it is out of Flan code and they can be found.
    fn glance(&self) -> (RunState, Option<Stacks>) {
        let Presence { at_door, awaited, whereabouts, has_fibers, .. } = self.presence;
        let was_excused = self.is_excused();
        // Each is set before the next is cleared, so the order matters.
        let (is_entering, was_waiting) = (at_door.load(SeqCst) > 0, awaited.load(SeqCst) != 0);
        let (state, frames) = match whereabouts.load(SeqCst) {
            _ if is_entering => return (RunState::Running, None),
            RUNNING => return (RunState::Running, None),
            low if self.presence.is_outside(low, self.kind, &self.stack, None) => {
                (RunState::Outside, self.stack.end..self.stack.end)
            }
            low if was_waiting || awaited.load(SeqCst) != 0 => {
                (RunState::Waiting, low..self.stack.end)
            }
            low => (RunState::Blocked, low..self.stack.end),
        };
        let is_on_own_stack = (self.stack.start..=self.stack.end).contains(&frames.start);
        let is_whole =
            is_on_own_stack && !has_fibers.load(SeqCst) && !was_excused && !self.is_excused();
        // SAFETY: a thread's stack is mapped for as long as it is registered.
        (state, is_whole.then(|| unsafe { Stacks::over(vec![frames]) }))
    }

    fn view(&self) -> ThreadView {
        let rest = self.rest.as_ref().or(self.seen.as_ref());
        let state = rest.map_or_else(|| self.glance().0, |rest| rest.state);
        ThreadView {
            id: self.id,
            kind: self.kind,
            interrupter: self.interrupter.clone(),
            state,
            is_in_c: state == RunState::Blocked && self.presence.is_in_c(),
            order: self.order,
            is_mains: self.is_mains,
            wants_lock: self.presence.wants_lock.load(SeqCst),
            stacks: rest.filter(|_| self.order == Order::Halt).map(|rest| rest.stacks.clone()),
            locals: self.locals,
        }
    }
}

/// Ends that thread's sleep in `receive` or `join`, if it is in one.
pub(super) fn wake(presence: &Presence) {
    if let word @ 1.. = presence.awaited.load(SeqCst) {
        futex::flan_thread_wake(word as *const _, i32::MAX);
    }
}

/// Signals a thread, if it has not ended.
pub fn send_signal(id: ThreadId, signal: i32) {
    // SAFETY: a thread is alive for as long as it is registered.
    WORLD.lock().member(id).map(|it| unsafe { libc::pthread_kill(it.pthread as _, signal) });
}

/// Lets this thread be calm again, after a signal's handler has told it to check in.
pub fn forget_signal() {
    WORLD.lock().own().signal();
}

/// Orders this thread's earlier stores before its later loads, and every other thread's likewise.
fn fence_all_threads() {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

fn membarrier(command: i32) {
    // SAFETY: it touches no memory.
    let status = unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) };
    assert!(status == 0, "threads under `flan dev` need membarrier, which Linux has from 4.14");
}

/// Zero on a thread that is not registered.
pub fn own_id() -> ThreadId {
    OWN_ID.get()
}

pub fn own_kind() -> ThreadKind {
    thread::current().kind.get()
}

/// Every thread, this one included.
pub fn all() -> Vec<ThreadView> {
    WORLD.lock().members.iter().map(Member::view).collect()
}

/// Shows `read` up to `bytes` of the outer end of the Flan frames of each other thread that is running
/// or blocked. They stay mapped meanwhile, but may change.
pub fn read_outer_frames(bytes: usize, mut read: impl FnMut(Range<usize>)) {
    let is_busy = |it: &&mut Member| matches!(it.glance().0, RunState::Running | RunState::Blocked);
    for Member { presence, stack, .. } in WORLD.lock().others().filter(is_busy) {
        let entered_at = presence.doorstep.stack.load(Relaxed);
        let end = if stack.contains(&entered_at) { entered_at } else { stack.end };
        read(end.saturating_sub(bytes).max(stack.start)..end);
    }
}

pub fn is_alone() -> bool {
    WORLD.lock().members.len() == 1
}

/// Shows what is about to be staged to this thread, and to no other. One that was being started as the
/// last change was committed may have inherited the view of that.
pub fn show_staged_here() {
    let (world, own) = (WORLD.lock(), own_id());
    world.members.iter().for_each(|it| it.presence.sees_staged.store(it.id == own, SeqCst));
}

/// Runs `commit` once every thread calls the staged bodies, so that each sees all of a change at once.
pub fn with_staged_shown(commit: impl FnOnce()) {
    let world = WORLD.lock();
    world.members.iter().for_each(|member| member.presence.sees_staged.store(true, SeqCst));
    commit();
    world.members.iter().for_each(|member| member.presence.sees_staged.store(false, SeqCst));
}

/// Ends the view of a change that has been undone. A thread that it spawned, and that has been held
/// since, does not start: its argument may be of a layout that is gone.
pub fn hide_staged() {
    let world = WORLD.lock();
    for Member { presence, order, .. } in &world.members {
        let was_shown = presence.sees_staged.swap(false, SeqCst);
        presence.is_called_off.store(was_shown && *order == Order::Halt, SeqCst);
    }
}

/// Has every thread look for newer code at its next frame boundary.
pub fn announce_new_code() {
    WORLD.lock().members.iter().for_each(|member| member.presence.attends.store(true, SeqCst));
}

/// Registers a thread of the agent's own, which counts as running Flan code unless it is [`resting`].
pub fn adopt(kind: ThreadKind) {
    presence::set_hooks(&Hooks {
        check_in: stopping::check_in,
        has_slept: stopping::has_slept,
        depart,
    });
    thread::current().kind.set(kind);
    presence::own().whereabouts.store(RUNNING, Relaxed);
    door::open();
    register();
}

fn register() {
    guard::on_unwind(|low, high| {
        // SAFETY: the range is of the stack of the thread that is jumping.
        unsafe { stack::clear_records(low..high) };
        waiting::release_within(low..high);
    });
    // They are what calls `depart`.
    belongings::with(|_| ());
    let (presence, stack) = (presence::own(), thread::own_stack());
    let is_mains =
        matches!(own_kind(), ThreadKind::Spawned | ThreadKind::Foreign) && workers::is_of_main();
    let mut world = WORLD.lock();
    if world.last_id == ThreadId::MAIN.0 {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    }
    world.last_id += 1;
    let mut member = Member {
        id: ThreadId(world.last_id),
        kind: own_kind(),
        pthread: sys::pthread_self(),
        interrupter: Interrupter::for_this_thread(),
        presence,
        stack,
        locals: LastingLocals::of_this_thread(),
        is_mains,
        order: world.stopper.as_ref().map_or(Order::Run, |stopper| stopper.newcomers),
        rest: None,
        seen: None,
        errand: None,
        visit: None,
        bell: Arc::default(),
        owes_census: false,
        is_barred: false,
    };
    member.is_barred = world.gate.any() && member.is_hosts();
    OWN_ID.set(member.id);
    presence.is_registered.store(true, SeqCst);
    // Its first frame boundary looks for newer code.
    presence.attends.store(true, SeqCst);
    member.signal();
    world.members.push(member);
    drop(world);
    profile::thread_starts();
    if !matches!(own_kind(), ThreadKind::Main | ThreadKind::StandIn) {
        guard::attend_thread::<workers::Worker>();
    }
}

fn depart() {
    if process::is_forked_child() {
        return;
    }
    let presence = presence::own();
    presence.is_excused.store(false, SeqCst);
    // A migration may be using what the thread is about to free.
    let mut world = stopping::check_in_outside();
    presence.is_excused.store(true, SeqCst);
    world.own().seen = None;
    drop(world);
    profile::thread_ends();
    workers::forget_this_thread();
    Agent::forget_this_thread();
    waiting::release_all();
    variables::release();

    WORLD.lock().members.retain(|member| member.id != own_id());
    presence.is_registered.store(false, SeqCst);
    presence.is_excused.store(false, SeqCst);
    presence.whereabouts.store(OUTSIDE, SeqCst);
    // A later destructor of C's may call a Fn, which registers the thread again.
    presence.is_calm.store(0, SeqCst);
}

/// In a forked child, which has no other thread and takes no change.
pub fn close() {
    let presence = presence::own();
    presence.is_registered.store(false, SeqCst);
    presence.attends.store(false, SeqCst);
    presence.is_calm.store(1, SeqCst);
    door::close();
}
