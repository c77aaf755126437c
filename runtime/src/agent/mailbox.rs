//! Where commands wait for the program. Any thread may leave one.
//!
//! Tasks are taken in order, so while a thread performs one it has the [`Seat`], and no other takes any.

use std::collections::VecDeque;
use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::gathering::Attempt;
use super::threads::{self, RunState, ThreadId, ThreadKind};
use super::{Command, Ending, Event, RequestId, Task, Timings, observing, stand_in, verdicts};
use crate::abi::edge::RUNNING;
use crate::guard::Interrupter;
use crate::native::threading::presence::{self, Presence};

/// How long a task waits for `main` before a stand-in may take it. One that is running is more likely
/// to be in a slow frame, where an expression would race with it.
const PATIENCE_WHILE_BLOCKED: Duration = Duration::from_millis(250);
const PATIENCE_WHILE_RUNNING: Duration = Duration::from_secs(1);

static MAILBOX: Mutex<Mailbox> = Mutex::new(Mailbox {
    tasks: VecDeque::new(),
    interrupts: Interrupts { any: false, restart: false, requests: Vec::new() },
    input: VecDeque::new(),
    is_resting: false,
    expects_task: false,
    is_held: false,
    seats: Vec::new(),
    seats_given: 0,
    has_stand_in: false,
    is_main_absent: false,
    is_stopped: false,
    deputies: Vec::new(),
});
static CHANGED: Condvar = Condvar::new();
/// Whether there is a task, or other work: all that a frame boundary looks at.
static HAS_WORK: AtomicBool = AtomicBool::new(false);
static LAST_TAKEN: AtomicU64 = AtomicU64::new(0);
static PROGRAM_THREAD: OnceLock<(Interrupter, &Presence)> = OnceLock::new();

struct Mailbox {
    tasks: VecDeque<Letter>,
    interrupts: Interrupts,
    input: VecDeque<Vec<u8>>,
    /// Whether the program's thread is idle or in the break loop, with nothing to interrupt.
    is_resting: bool,
    /// Whether a task is being compiled, so that a resting thread should stay awake for it.
    expects_task: bool,
    /// As [`Command::Hold`] last said.
    is_held: bool,
    /// The last is the thread that takes tasks and interrupts. With none, that is `main`'s.
    seats: Vec<Occupant>,
    seats_given: u64,
    has_stand_in: bool,
    /// Whether `main` has passed no frame boundary since a stand-in last took a task.
    is_main_absent: bool,
    /// Whether the program is in the break loop, so that only a seat gets a thread served.
    is_stopped: bool,
    /// The other threads that are asked to stop the program, in case the one that is served cannot.
    deputies: Vec<Interrupter>,
}

/// While it lasts, and no later one does, tasks and interrupts go to the thread that has it.
#[must_use]
pub struct Seat(u64);

struct Occupant {
    /// A thread's seats may end in any order, with other threads' between them, so each has a number.
    seat: u64,
    thread: ThreadId,
    interrupter: Interrupter,
}

/// A task that waits to be taken.
pub struct Letter {
    pub id: RequestId,
    pub task: Task,
    pub sent: Instant,
    pub attempt: Attempt,
    /// Until then, frame boundaries leave it.
    pub due: Instant,
}

impl Letter {
    pub fn new(id: RequestId, task: Task) -> Self {
        let sent = Instant::now();
        Self { id, task, sent, attempt: Attempt::default(), due: sent }
    }

    fn restarts_main(&self) -> bool {
        matches!(&self.task, Task::Apply(change) if change.restart_main)
    }
}

#[derive(Default)]
pub struct Interrupts {
    /// Whether whatever is running should stop.
    pub any: bool,
    /// Whether a restart of `main` has waited long enough for a frame boundary.
    pub restart: bool,
    /// The requests that should end, each with whether it may stop in the break loop instead.
    pub requests: Vec<(RequestId, bool)>,
}

impl Interrupts {
    fn is_empty(&self) -> bool {
        !self.any && !self.restart && self.requests.is_empty()
    }
}

/// Gives the agent a command. It never waits, and gives back whatever can be answered at once.
pub fn send(command: Command) -> Option<Event> {
    let mut mailbox = MAILBOX.lock();
    let finished = |id, ending| Some(Event::Finished(id, ending, Timings::default()));
    let (mut answer, is_inquiry) = (None, matches!(command, Command::Inquire(_)));
    match command {
        Command::Task(id, task) => {
            let letter = Letter::new(id, task);
            // An interrupt that has not yet taken effect was for the run that a restart ends.
            mailbox.interrupts.any &= !letter.restarts_main();
            mailbox.tasks.push_back(letter);
        }
        Command::Hold(is_held) => mailbox.is_held = is_held,
        Command::Input(bytes) => mailbox.input.push_back(bytes),
        Command::Observe(id, observation) => {
            drop(mailbox);
            return observing::begin(id, observation);
        }
        Command::Inquire(id) => {
            answer = mailbox.position(id).map(|_| Event::Waiting(id));
            mailbox.interrupts.restart |= mailbox.tasks.iter().any(Letter::restarts_main);
        }
        Command::Cancel { id, may_stop } => match mailbox.position(id) {
            Some(index) => {
                mailbox.tasks.remove(index);
                answer = finished(id, Ending::Interrupted);
            }
            None => mailbox.interrupts.requests.push((id, may_stop)),
        },
        Command::Interrupt(id) => {
            let is_at_work = |thread: &threads::ThreadView| {
                !matches!(thread.kind, ThreadKind::Main | ThreadKind::StandIn)
                    && thread.state != RunState::Outside
            };
            let workers = threads::all().into_iter().filter(is_at_work).map(|it| it.interrupter);
            if !mailbox.is_stopped {
                mailbox.deputies.extend(workers.inspect(Interrupter::interrupt));
            }
            let is_running =
                !mailbox.is_resting || !mailbox.tasks.is_empty() || !mailbox.deputies.is_empty();
            mailbox.interrupts.any |= is_running;
            answer = finished(id, if is_running { Ending::Interrupted } else { Ending::Done });
        }
    }
    mailbox.update_flags();
    let is_restart_overdue = is_inquiry && mailbox.interrupts.restart;
    drop(mailbox);
    CHANGED.notify_all();
    if is_restart_overdue {
        stand_in::start_if_due();
    }
    PROGRAM_THREAD.get().inspect(|(_, presence)| threads::wake(presence));
    answer
}

/// Says that a task is being compiled. Waking a thread takes as long as compiling a function, so a
/// resting one wakes meanwhile. Tells whether the program is idle: only a task can have it run any code.
pub fn expect_task() -> bool {
    let mut mailbox = MAILBOX.lock();
    mailbox.expects_task = mailbox.is_resting;
    let is_idle = mailbox.is_resting && !mailbox.is_stopped && mailbox.tasks.is_empty();
    drop(mailbox);
    CHANGED.notify_all();
    is_idle && threads::is_alone()
}

/// Stays awake for about as long as a small change takes to compile.
fn linger() {
    let end = Instant::now() + Duration::from_micros(200);
    while !has_work() && Instant::now() < end {
        std::thread::yield_now();
    }
}

impl Mailbox {
    fn position(&self, id: RequestId) -> Option<usize> {
        self.tasks.iter().position(|letter| letter.id == id)
    }

    fn update_flags(&mut self) {
        if !self.interrupts.any {
            self.deputies.drain(..).for_each(|deputy| deputy.cancel());
        }
        HAS_WORK.store(!self.tasks.is_empty() || self.is_held, Relaxed);
        match self.interrupter() {
            Some(thread) if self.interrupts.is_empty() => thread.cancel(),
            Some(thread) => thread.interrupt(),
            None => {}
        }
    }

    fn interrupter(&self) -> Option<&Interrupter> {
        let seated = self.seats.last().map(|it| &it.interrupter);
        seated.or_else(|| Some(&PROGRAM_THREAD.get()?.0))
    }

    fn serves_this_thread(&self) -> bool {
        let seated = self.seats.last().map(|it| it.thread);
        seated.or((!self.is_stopped).then_some(ThreadId::MAIN)) == Some(threads::own_id())
    }

    /// Changes the seats, and passes any interrupt on to whoever is then served.
    fn reseat(&mut self, change: impl FnOnce(&mut Vec<Occupant>)) {
        self.interrupter().inspect(|thread| thread.cancel());
        change(&mut self.seats);
        self.update_flags();
    }

    fn seize(&mut self) -> Seat {
        self.seat_at(self.seats.len())
    }

    fn seat_at(&mut self, index: usize) -> Seat {
        self.seats_given += 1;
        let (seat, thread) = (self.seats_given, threads::own_id());
        let occupant = Occupant { seat, thread, interrupter: Interrupter::for_this_thread() };
        self.reseat(|seats| seats.insert(index, occupant));
        Seat(seat)
    }

    fn take_task(&mut self) -> Option<(Letter, Seat)> {
        self.serves_this_thread().then(|| self.take_first())?
    }

    /// Whether the first task has waited for `main` for long enough, and another thread can do it.
    fn needs_stand_in(&self) -> bool {
        let Some((letter, (_, main))) = self.tasks.front().zip(PROGRAM_THREAD.get()) else {
            return false;
        };
        if self.is_stopped {
            return false;
        }
        // `main` takes a restart at any poll, but a call of C may never return to one.
        if letter.restarts_main() {
            return self.interrupts.restart && main.is_in_c();
        }
        let patience = match main.whereabouts.load(Relaxed) {
            _ if self.is_main_absent => Duration::ZERO,
            RUNNING => PATIENCE_WHILE_RUNNING,
            _ => PATIENCE_WHILE_BLOCKED,
        };
        let is_free = self.seats.is_empty() && !self.is_resting && main.awaited.load(Relaxed) == 0;
        is_free && Instant::now() >= letter.due + patience
    }

    fn take_first(&mut self) -> Option<(Letter, Seat)> {
        let letter = self.tasks.pop_front()?;
        (self.is_resting, self.expects_task) = (false, false);
        LAST_TAKEN.store(letter.id, Relaxed);
        Some((letter, self.seize()))
    }

    fn take_interrupts(&mut self) -> Interrupts {
        let interrupts = mem::take(&mut self.interrupts);
        self.update_flags();
        interrupts
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        MAILBOX.lock().reseat(|seats| seats.retain(|it| it.seat != self.0));
        CHANGED.notify_all();
    }
}

/// Takes the seat, from whichever thread has it, unless that has the break loop.
pub fn seize() -> Seat {
    let mut mailbox = MAILBOX.lock();
    if mailbox.is_stopped && !mailbox.serves_this_thread() {
        return mailbox.seat_at(0);
    }
    mailbox.seize()
}

/// Takes the seat for the break loop. The program has stopped, as any interrupt was asking it to.
pub fn seize_for_stop() -> Seat {
    let mut mailbox = MAILBOX.lock();
    (mailbox.is_stopped, mailbox.interrupts.any) = (true, false);
    CHANGED.notify_all();
    mailbox.seize()
}

pub fn end_stop() {
    MAILBOX.lock().is_stopped = false;
}

pub fn seated_threads() -> Vec<ThreadId> {
    MAILBOX.lock().seats.iter().map(|it| it.thread).collect()
}

/// Has each thread that waits here look for a verdict.
pub fn wake_all() {
    let _mailbox = MAILBOX.lock();
    CHANGED.notify_all();
}

/// Makes this thread the one that is served while no other has the seat.
pub fn open() {
    PROGRAM_THREAD.get_or_init(|| (Interrupter::for_this_thread(), presence::own()));
    MAILBOX.lock().update_flags();
}

/// In a forked child, where no command can come, forgets those that were waiting.
pub fn close() {
    HAS_WORK.store(false, Relaxed);
    PROGRAM_THREAD.get().inspect(|(thread, _)| thread.cancel());
}

#[inline]
pub fn has_work() -> bool {
    HAS_WORK.load(Relaxed)
}

pub fn take_task() -> Option<(Letter, Seat)> {
    let mut mailbox = MAILBOX.lock();
    mailbox.is_main_absent &= threads::own_id() != ThreadId::MAIN;
    (mailbox.tasks.front()?.due <= Instant::now()).then(|| mailbox.take_task())?
}

/// Leaves a task for a later frame boundary. Tells whether it did, which it does not if the task has
/// been cancelled meanwhile.
pub fn put_back(letter: Letter) -> bool {
    let mut mailbox = MAILBOX.lock();
    let is_wanted = mailbox.interrupts.requests.iter().all(|&(id, _)| id != letter.id);
    if is_wanted {
        mailbox.tasks.push_front(letter);
        mailbox.update_flags();
    }
    is_wanted
}

/// Tells whether the caller should start a stand-in.
pub fn appoint_stand_in() -> bool {
    let mut mailbox = MAILBOX.lock();
    mailbox.needs_stand_in() && !mem::replace(&mut mailbox.has_stand_in, true)
}

pub fn dismiss_stand_in() {
    MAILBOX.lock().has_stand_in = false;
}

/// The stand-in's next task. If there is none, it is dismissed.
pub fn take_as_stand_in() -> Option<(Letter, Seat)> {
    let mut mailbox = MAILBOX.lock();
    mailbox.has_stand_in = mailbox.needs_stand_in();
    mailbox.has_stand_in.then(|| {
        (mailbox.is_main_absent, mailbox.interrupts.restart) = (true, false);
        // Its next boundary will say that it is back.
        PROGRAM_THREAD.wait().1.attends.store(true, Relaxed);
        mailbox.take_first()
    })?
}

/// The request that the program's thread is working on, if it has not finished. It takes no lock.
pub fn last_taken() -> RequestId {
    LAST_TAKEN.load(Relaxed)
}

/// The next task, if the daemon has said that one is sure to come.
pub fn take_promised_task() -> Option<(Letter, Seat)> {
    let mut mailbox = MAILBOX.lock();
    CHANGED.wait_while(&mut mailbox, |it| {
        it.is_held && it.tasks.is_empty() && it.serves_this_thread() && !verdicts::is_due()
    });
    mailbox.is_held.then(|| mailbox.take_task()).flatten()
}

pub fn take_restart() -> Option<Letter> {
    let mut mailbox = MAILBOX.lock();
    let index = mailbox.tasks.iter().position(Letter::restarts_main)?;
    let letter = mailbox.tasks.remove(index);
    mailbox.update_flags();
    letter
}

/// A thread that is not served gets only an interrupt of the whole program, and only if the one that
/// is served leaves it: because that is idle, or in C.
pub fn take_interrupts() -> Interrupts {
    /// How long the interrupt is left to `main` while that is in C.
    const DEFERENCE_TO_C: Duration = Duration::from_millis(100);
    /// Otherwise `main` is about to poll, unless it is in a loop of the prelude's.
    const DEFERENCE_TO_FLAN: Duration = Duration::from_secs(1);
    let mut mailbox = MAILBOX.lock();
    if mailbox.serves_this_thread() {
        return mailbox.take_interrupts();
    }
    drop(mailbox);
    let (start, (_, main)) = (Instant::now(), PROGRAM_THREAD.wait());
    loop {
        mailbox = MAILBOX.lock();
        let is_open = mailbox.interrupts.any && !mailbox.is_stopped;
        let deference = if main.is_in_c() { DEFERENCE_TO_C } else { DEFERENCE_TO_FLAN };
        if !is_open || mailbox.is_resting || start.elapsed() > deference {
            mailbox.interrupts.any &= !is_open;
            mailbox.update_flags();
            return Interrupts { any: is_open, ..Interrupts::default() };
        }
        drop(mailbox);
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Says that no code is running. An interrupt that came too late for it is forgotten.
pub fn rest() {
    let mut mailbox = MAILBOX.lock();
    if mailbox.serves_this_thread() {
        mailbox.is_resting = true;
        mailbox.interrupts.any &= !mailbox.tasks.is_empty() || !mailbox.deputies.is_empty();
        mailbox.update_flags();
    }
}

/// Waits for a task, for the end of some request to be asked for, or for a verdict.
pub fn wait() -> Result<(Letter, Seat), Interrupts> {
    let mut mailbox = MAILBOX.lock();
    loop {
        if verdicts::is_due() {
            mailbox.is_resting &= !mailbox.serves_this_thread();
            return Err(Interrupts::default());
        }
        // Another thread may have had the seat meanwhile.
        mailbox.is_resting |= mailbox.serves_this_thread();
        if !mailbox.interrupts.requests.is_empty() && mailbox.serves_this_thread() {
            mailbox.is_resting = false;
            return Err(mailbox.take_interrupts());
        }
        if let Some(letter) = mailbox.take_task() {
            return Ok(letter);
        }
        if mem::take(&mut mailbox.expects_task) {
            MutexGuard::unlocked(&mut mailbox, linger);
        } else {
            CHANGED.wait(&mut mailbox);
        }
    }
}

/// Waits for standard input. None if an interrupt comes first.
pub fn wait_for_input() -> Option<Vec<u8>> {
    let mut mailbox = MAILBOX.lock();
    let is_interrupted = |all: &Mailbox| !all.interrupts.is_empty() && all.serves_this_thread();
    CHANGED.wait_while(&mut mailbox, |all| {
        all.input.is_empty() && !is_interrupted(all) && !verdicts::is_due()
    });
    mailbox.input.pop_front()
}
