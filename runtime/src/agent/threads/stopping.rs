//! Bringing other threads to rest, and letting them go.
//!
//! One thread at a time holds a [`WorldStop`], and gives each of the others an [`Order`]. A thread reads
//! its order when it *checks in*: at a poll, a frame boundary, a return from C, or the door.

use std::cell::Cell;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, MutexGuard};

use super::{
    Member, Rest, RunState, ThreadId, ThreadKind, ThreadView, WORLD, World, fence_all_threads,
    gate, own_id,
};
use crate::agent::stack::{self, Stacks};
use crate::guard::{self, BlockedSignals};
use crate::native::failure::{self, flan_poll_flag};
use crate::native::process::POLL_MILLISECONDS;
use crate::native::threading::presence;

/// A thread that leaves Flan code tells nobody, so whoever waits for that looks this often.
const GLANCE_INTERVAL: Duration = Duration::from_micros(100);
/// How long a call from C waits at the door for a halt that may follow.
const DOOR_PATIENCE: Duration = Duration::from_micros(300);
/// How many waits of the stopper's Flan code may time out in a row while the others are held. It comes to
/// a second, after which that code is taken to be waiting for one of them.
const MAX_VAIN_SLEEPS: i64 = 1000 / POLL_MILLISECONDS;

/// Told when a thread parks or ends an errand, and when a stop ends.
static PROGRESS: Condvar = Condvar::new();

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Run,
    /// Go on, but park at the next frame boundary, or where the stop's [`Judge`] has no objection.
    ToBoundary,
    /// Park at once.
    Halt,
}

/// Tells whether a thread with these stacks is in the way. Any thread may ask.
pub type Judge = Arc<dyn Fn(&Stacks) -> bool + Send + Sync>;

pub(super) struct Stopper {
    id: ThreadId,
    /// How many [`WorldStop`]s it holds.
    depth: usize,
    /// The order for threads that are not yet registered.
    pub newcomers: Order,
    judge: Option<Judge>,
}

pub(super) struct Errand {
    work: Box<dyn FnOnce() + Send>,
    /// Whether the thread then goes on, excused, whatever its order.
    dismisses: bool,
}

/// The right to give orders. When a thread's outermost one is dropped, all the others go on.
#[must_use]
pub struct WorldStop {
    is_outermost: bool,
}

thread_local! {
    /// While this thread runs Flan code for a change, how many of its sleeps in a row have run out.
    static VAIN_SLEEPS: Cell<Option<i64>> = const { Cell::new(None) };
}

/// None while another thread is stopping the world.
pub fn try_stop() -> Option<WorldStop> {
    let mut world = WORLD.lock();
    let stopper = world.stopper.get_or_insert_with(|| {
        flan_poll_flag.fetch_add(1, SeqCst);
        Stopper { id: own_id(), depth: 0, newcomers: Order::Run, judge: None }
    });
    (stopper.id == own_id()).then(|| {
        stopper.depth += 1;
        WorldStop { is_outermost: stopper.depth == 1 }
    })
}

/// Obeys the thread that is stopping the world, or waits a moment for it to finish.
pub fn await_stopper() {
    resting(|| _ = PROGRESS.wait_for(&mut WORLD.lock(), 10 * GLANCE_INTERVAL));
}

/// Whether this thread holds a [`WorldStop`], or has been passed one.
pub fn is_stopper() -> bool {
    WORLD.lock().stopper.as_ref().is_some_and(|stopper| stopper.id == own_id())
}

/// Gives this thread the order to halt, if another is stopping the world.
pub fn halt_self() {
    let mut world = WORLD.lock();
    if world.stopper.as_ref().is_some_and(|stopper| stopper.id != own_id()) {
        world.own().give(Order::Halt);
    }
}

impl WorldStop {
    /// If not, the threads are held for another purpose too, and none should be let go.
    pub fn is_outermost(&self) -> bool {
        self.is_outermost
    }

    /// Holds every other thread, and those that are yet to come. Tells whether all were at rest
    /// within `limit`.
    pub fn halt_all(&self, limit: Duration) -> bool {
        self.order_each(Order::Halt, |_| Order::Halt);
        self.wait(limit)
    }

    pub fn set_judge(&self, judge: Judge) {
        WORLD.lock().stopper.as_mut().expect("this is one of its stops").judge = Some(judge);
    }

    pub fn order(&self, id: ThreadId, order: Order) {
        WORLD.lock().member(id).into_iter().for_each(|member| member.give(order));
        fence_all_threads();
    }

    /// Lets these threads go on.
    pub fn release(&self, is_released: impl Fn(&ThreadView) -> bool) {
        let mut world = WORLD.lock();
        world.others().filter(|it| is_released(&it.view())).for_each(|it| it.give(Order::Run));
    }

    /// Gives each of the other threads its order.
    pub fn order_each(&self, newcomers: Order, order: impl Fn(&ThreadView) -> Order) {
        let mut world = WORLD.lock();
        world.stopper.iter_mut().for_each(|stopper| stopper.newcomers = newcomers);
        world.others().for_each(|member| member.give(order(&member.view())));
        if world.members.len() > 1 {
            drop(world);
            fence_all_threads();
        }
    }

    /// Tells whether every thread has obeyed its order within `limit`.
    pub fn wait(&self, limit: Duration) -> bool {
        let (end, mut world) = (Instant::now() + limit, WORLD.lock());
        loop {
            let pending = world.others().map(Member::has_obeyed).filter(|has| !has).count();
            if pending == 0 || Instant::now() >= end {
                return pending == 0;
            }
            PROGRESS.wait_until(&mut world, end.min(Instant::now() + GLANCE_INTERVAL));
        }
    }

    /// The other threads.
    pub fn threads(&self) -> Vec<ThreadView> {
        WORLD.lock().others().map(|member| member.view()).collect()
    }

    /// Whether a thread is halted in Flan code, where it can be given work.
    pub fn is_parked(&self, id: ThreadId) -> bool {
        WORLD.lock().member(id).is_some_and(|member| {
            let is_ready = |rest: &Rest| rest.takes_errands && rest.state != RunState::Outside;
            member.rest.as_ref().is_some_and(is_ready) && member.order == Order::Halt
        })
    }

    /// Makes another thread the stopper, with no moment between, and gives this one `own_order`. The
    /// other must be about to ask for a stop: by itself, or in `visit` if it [`Self::is_parked`].
    pub fn pass_to(self, id: ThreadId, visit: Option<fn()>, own_order: Order) {
        assert!(self.is_outermost, "no other purpose holds the threads");
        mem::forget(self);
        let mut world = WORLD.lock();
        let stopper = world.stopper.as_mut().expect("that was its stop");
        (stopper.id, stopper.depth) = (id, 0);
        world.own().give(own_order);
        let member = world.member(id).expect("a thread that waits is registered");
        member.visit = visit;
        member.give(Order::Run);
        PROGRESS.notify_all();
    }

    /// Runs `work` on a thread that is parked, and waits for it. None if the thread is not.
    ///
    /// # Safety
    /// Nothing that `work` uses or gives is tied to a thread, but for needing one user at a time.
    pub unsafe fn run_on<T>(&self, id: ThreadId, work: impl FnOnce() -> T) -> Option<T> {
        // SAFETY: as the caller promises.
        unsafe { self.run_on_each(vec![(id, work)], || ()) }.0.pop()?
    }

    /// As [`Self::run_on`], on several threads at once, while this one runs `meanwhile`.
    ///
    /// # Safety
    /// As for that, and `meanwhile` returns.
    pub unsafe fn run_on_each<T, M>(
        &self,
        errands: Vec<(ThreadId, impl FnOnce() -> T)>,
        meanwhile: impl FnOnce() -> M,
    ) -> (Vec<Option<T>>, M) {
        let (mut results, mut sent) = (Vec::from_iter(errands.iter().map(|_| None)), Vec::new());
        let mut world = WORLD.lock();
        for ((id, work), result) in errands.into_iter().zip(&mut results) {
            let work: Box<dyn FnOnce() + '_> = Box::new(move || *result = Some(work()));
            // SAFETY: as the caller promises, and this waits until the work has ended.
            let work =
                unsafe { mem::transmute::<Box<dyn FnOnce() + '_>, Box<dyn FnOnce() + Send>>(work) };
            let errand = Errand { work, dismisses: false };
            sent.extend(world.member(id).and_then(|member| member.send(errand)).map(|()| id));
        }
        let own = MutexGuard::unlocked(&mut world, meanwhile);
        while sent.iter().any(|&id| world.member(id).is_some_and(|member| member.is_excused())) {
            PROGRESS.wait(&mut world);
        }
        (results, own)
    }

    /// Has a thread that is parked run `work`, and go on. Until it ends its own excuse, it is not
    /// held again.
    ///
    /// # Safety
    /// Nothing that `work` owns is tied to a thread, or shared with this one.
    pub unsafe fn dismiss(&self, id: ThreadId, work: impl FnOnce() + 'static) {
        let work: Box<dyn FnOnce()> = Box::new(work);
        // SAFETY: as the caller promises.
        let work = unsafe { mem::transmute::<Box<dyn FnOnce()>, Box<dyn FnOnce() + Send>>(work) };
        let mut world = WORLD.lock();
        let sent = world.member(id).and_then(|it| it.send(Errand { work, dismisses: true }));
        sent.expect("the thread is parked");
    }
}

impl Drop for WorldStop {
    fn drop(&mut self) {
        let mut world = WORLD.lock();
        let stopper = world.stopper.as_mut().expect("this is one of its stops");
        stopper.depth -= 1;
        if stopper.depth == 0 {
            world.stopper = None;
            flan_poll_flag.fetch_sub(1, SeqCst);
            // C's threads are the ones with deadlines.
            let (foreign, own): (Vec<_>, _) =
                world.others().partition(|member| member.kind == ThreadKind::Foreign);
            foreign.into_iter().chain(own).for_each(|member| member.give(Order::Run));
            PROGRESS.notify_all();
        }
    }
}

impl Member {
    fn give(&mut self, order: Order) {
        if mem::replace(&mut self.order, order) != order {
            self.seen = None;
            self.signal();
            self.bell.notify_one();
        }
    }

    fn send(&mut self, errand: Errand) -> Option<()> {
        let is_parked = self.rest.as_ref().is_some_and(|rest| rest.takes_errands);
        (is_parked && self.order == Order::Halt && !self.is_excused()).then(|| {
            self.presence.is_excused.store(true, SeqCst);
            self.rest.take_if(|_| errand.dismisses);
            self.errand = Some(errand);
            self.bell.notify_one();
        })
    }

    fn has_obeyed(&mut self) -> bool {
        match (self.order, self.rest.as_ref().or(self.seen.as_ref())) {
            (Order::Run, _) | (Order::Halt, Some(_)) => true,
            (Order::ToBoundary, Some(rest)) => rest.is_clear,
            (order, None) => match self.glance() {
                (RunState::Waiting, _) => {
                    self.nudge();
                    false
                }
                (state, Some(stacks)) if order == Order::Halt => {
                    self.seen = Some(Rest { state, stacks, takes_errands: false, is_clear: false });
                    true
                }
                (state, _) => order == Order::ToBoundary && state == RunState::Outside,
            },
        }
    }
}

/// Does this thread's part, in the given state, and comes back once it may run. Its frames end at
/// `low`, if it has any.
fn obey(state: RunState, low: Option<usize>) -> MutexGuard<'static, World> {
    let (presence, mut world) = (presence::own(), WORLD.lock());
    let member = world.own();
    if member.is_excused() || member.is_calm() {
        return world;
    }
    // SAFETY: they are read only while this thread is here.
    let stacks = low.map(|low| unsafe { Stacks::of_this_thread(low) }).unwrap_or_default();
    world.answer_census(own_id(), &stacks);
    let is_between_calls = matches!(state, RunState::AtBoundary | RunState::Outside);
    let mut is_clear = is_between_calls;
    if !is_clear
        && world.own().order == Order::ToBoundary
        && let Some(judge) = world.stopper.as_ref().and_then(|stopper| stopper.judge.clone())
    {
        is_clear = !MutexGuard::unlocked(&mut world, || judge(&stacks));
    }
    let member = world.own();
    let is_urgent = member.kind == ThreadKind::Foreign && state != RunState::AtBoundary;
    let door_closes = is_urgent.then(|| Instant::now() + DOOR_PATIENCE);
    let is_at_gate = |member: &Member| member.is_barred && is_between_calls;
    let stays = |member: &Member| match member.order {
        _ if is_at_gate(member) => true,
        Order::Run => false,
        Order::ToBoundary => is_clear && door_closes.is_none_or(|end| Instant::now() < end),
        Order::Halt => true,
    };
    if !stays(member) {
        return world;
    }

    // A signal handler may be a Fn.
    let (bell, blocked) = (member.bell.clone(), BlockedSignals::new());
    (member.rest, member.seen) =
        (Some(Rest { state, stacks, takes_errands: true, is_clear }), None);
    PROGRESS.notify_all();
    loop {
        let member = world.own();
        if let Some(visit) = member.visit.take() {
            member.rest = None;
            drop((world, blocked, bell));
            visit();
            return obey(state, low);
        }
        if let Some(Errand { work, dismisses }) = member.errand.take() {
            MutexGuard::unlocked(&mut world, work);
            if dismisses {
                break;
            }
            presence.is_excused.store(false, SeqCst);
            PROGRESS.notify_all();
            continue;
        }
        match (member.order, door_closes) {
            _ if !stays(member) => break,
            _ if is_at_gate(member) => {
                bell.wait_for(&mut world, gate::RELIEF_INTERVAL);
                world.relieve_gate();
            }
            (Order::ToBoundary, Some(end)) => _ = bell.wait_until(&mut world, end),
            _ => bell.wait(&mut world),
        }
    }
    world.own().rest = None;
    drop(blocked);
    world
}

pub(super) fn check_in(low: usize) {
    if !presence::own().is_excused.load(Relaxed) {
        drop(obey(RunState::Held, Some(low)));
    }
}

/// For a thread that has no frames. No order comes between this and the end of the lock.
pub(super) fn check_in_outside() -> MutexGuard<'static, World> {
    obey(RunState::Outside, None)
}

/// Checks in at a frame boundary, below which the thread's frames end at `low`.
pub fn rest_at_boundary(low: usize) {
    if presence::own().is_calm.load(SeqCst) == 0 {
        drop(obey(RunState::AtBoundary, Some(low)));
    }
}

/// Counts this thread as stopped while it does something that leaves the program alone.
pub fn resting<T>(wait: impl FnOnce() -> T) -> T {
    // SAFETY: they are read only until the thread has checked in.
    let stacks = unsafe { Stacks::of_this_thread(stack::pointer()) };
    let rest = Rest { state: RunState::Held, stacks, takes_errands: false, is_clear: false };
    let outer = WORLD.lock().own().rest.replace(rest);
    PROGRESS.notify_all();
    let result = wait();
    let mut world = WORLD.lock();
    let member = world.own();
    let rest = mem::replace(&mut member.rest, outer);
    // Whoever has counted on it must go on seeing it at rest, until it has parked.
    member.seen = rest.filter(|_| member.order == Order::Halt && !member.is_excused());
    drop(world);
    presence::check_in();
    result
}

/// Runs Flan code for a change that may hold other threads. If it sleeps for long on a lock or a
/// channel while they are held, it is unwound, and this says so.
pub fn without_deadlock<T>(run: impl FnOnce() -> T) -> (T, bool) {
    let outer = VAIN_SLEEPS.replace(Some(0));
    let result = run();
    (result, VAIN_SLEEPS.replace(outer) > Some(MAX_VAIN_SLEEPS))
}

pub(super) fn has_slept(has_run_out: bool) {
    let Some(count) = VAIN_SLEEPS.get().filter(|_| presence::own().is_excused.load(Relaxed)) else {
        return;
    };
    let count = if has_run_out || count > MAX_VAIN_SLEEPS { count + 1 } else { 0 };
    VAIN_SLEEPS.set(Some(count));
    if count > MAX_VAIN_SLEEPS && failure::protection().is_some() {
        // SAFETY: the sleeper is Flan code in a protected call, and nothing here is left to drop.
        unsafe { guard::unwind() }
    }
}
