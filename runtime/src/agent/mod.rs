//! The part of `flan dev` that lives beside the program, on the program's own threads.
//!
//! The daemon leaves [`Command`]s with [`send`], and [`run`] answers with [`Event`]s. A task is
//! taken in three places: when idle, at a `(frame-boundary)`, and in the break loop. Any of them
//! can run Flan code that reaches another, so the thread's stack alternates between the two:
//!
//! ```text
//! run > main > frame boundary > expression > break loop > expression ...
//! ```
//!
//! Each stretch of Flan code is an *activity*, inside a protected call (`activity`). No jump ever
//! crosses the agent's own frames: an activity that must be left returns to whoever began it, who
//! is told by [`Next`] to leave in turn.
//!
//! `change` installs and evaluates, with `registry`, `modules` and `migration`. `break_loop` stops.
//! `waiting` moves frames into new code. `stack` finds running frames for all of them.
//! `threads` knows of every thread, and `gathering` stops them for a change. The break loop can be on
//! any: `floor` says which, `roster` lists and switches them, `verdicts` unwinds one, and `workers`
//! ends those of `main`. `values` evaluates in frames, inspects, traces, watches and runs tests.
//! `observing` counts the heap and takes a `profile`. [`remote`] reaches a daemon in another process,
//! and [`hosted`] lives in another program.

mod activity;
mod break_loop;
mod change;
mod code_names;
mod constants;
mod floor;
pub mod frame_abi;
mod gathering;
mod glimpse;
pub mod guards;
pub mod hosted;
mod key;
mod libc_locks;
mod mailbox;
mod migration;
mod modules;
mod observing;
mod pool;
mod process;
mod profile;
mod protocol;
mod registry;
pub mod remote;
mod resumable;
pub mod resumable_abi;
mod roster;
mod stack;
mod staging;
mod stand_in;
mod streams;
mod thread_variables;
mod threads;
mod unattended;
mod values;
mod verdicts;
mod waiting;
pub mod waiting_abi;
mod workers;

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use parking_lot::RwLock;

pub use key::{KeyKind, RegistryKey};
pub use mailbox::{expect_task, send};
pub use modules::{EXPRESSIONS_SYMBOL, INSTALLER_SYMBOL, TRANSIENT_SYMBOL};
pub use observing::{Findings, Heap, Observation};
pub use process::{is_forked_child, keep_from_children};
pub use profile::{Call, FrameTimes, Profile, Stack};
pub use protocol::*;
pub use unattended::run_unattended;
pub use values::{
    FrameScope, MAX_KEPT_BYTES, Manner, Part, Parts, Reach, Route, ScopedLocal, Sighting,
    TestResult, Viewpoint, WatchId,
};

use crate::guard::{self, Transfer};
use crate::native::thread;
use activity::Activity;
use break_loop::Level;
use change::ChangeInProgress;
use gathering::Gathering;
use mailbox::{Letter, Seat};
use modules::Modules;
use stack::Stacks;
use streams::Streams;
use threads::ThreadKind;
use waiting::{Reentry, WaitingState};

/// For a thread of the agent's that takes the place of `main`'s. It is what a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

pub struct Settings {
    /// The program's name, then its arguments.
    pub arguments: Vec<OsString>,
    /// Whether a debugger should see the modules of changes too.
    pub debug: bool,
}

type Deliver = &'static (dyn Fn(Vec<Event>) + Sync);

/// What the agents of all threads have in common.
struct Shared {
    deliver: Deliver,
    modules: RwLock<Modules>,
}

static SHARED: OnceLock<Shared> = OnceLock::new();

/// One thread's part of the agent. Its fields are borrowed briefly, and never while Flan code runs.
struct Agent {
    deliver: Deliver,
    /// Events that are kept back, so that they go together.
    events: RefCell<Vec<Event>>,
    modules: &'static RwLock<Modules>,
    stacks: RefCell<Stacks>,
    streams: Streams,
    /// Both outermost first.
    activities: RefCell<Vec<Activity>>,
    levels: RefCell<Vec<Level>>,
    /// While this thread has the floor.
    hold: RefCell<Option<floor::FloorHold>>,
    /// The value of the expression that is ending.
    result: Cell<Option<values::Shown>>,
    recipient: RefCell<Option<values::Recipient>>,
    leaving: Cell<Option<Leaving>>,
    /// A change that waits for `main` to be unwound.
    postponed: Cell<Option<Letter>>,
    /// An installed change whose expressions wait for its frames to be entered.
    unfinished: Cell<Option<Box<ChangeInProgress>>>,
    waiting: WaitingState,
    /// The stops that the change being installed has made, to give constants new values.
    held_for_constants: RefCell<Vec<Gathering>>,
    /// Whether `main` is to be entered when the thread is next idle.
    enters_main: Cell<bool>,
    /// Whether the task in hand is the change that was postponed.
    has_made_way: Cell<bool>,
    /// How many of the program's own initialisers have finished.
    initialised: Cell<usize>,
}

/// How far activities are being unwound.
#[derive(Clone, Copy, PartialEq)]
enum Leaving {
    All,
    Through(RequestId),
}

/// What the place that took a task must do after it.
enum Next {
    Stay,
    Unwind,
    Transfer(Transfer),
    /// Replace the frames that wait at this boundary.
    Reenter(Box<Reentry>),
    /// Go on from an interrupt.
    Resume,
}

thread_local! {
    static AGENT: Cell<Option<&'static Agent>> = const { Cell::new(None) };
}

/// Makes this the program's thread, for ever. `deliver` must not wait long.
pub fn run(settings: &Settings, deliver: impl Fn(Vec<Event>) + Sync + 'static) -> ! {
    SHARED.get_or_init(|| Shared {
        deliver: Box::leak(Box::new(deliver)),
        modules: RwLock::new(Modules::new(settings.debug)),
    });
    streams::prepare();
    thread::current().owns_globals.set(true);
    threads::adopt(ThreadKind::Main);
    let agent = Agent::for_this_thread();
    mailbox::open();
    process::prepare();
    libc_locks::watch(agent.deliver);
    guard::on_stray_fault(workers::adopt_at_fault);
    guard::set_arguments(settings.arguments.iter().skip(1).map(|argument| argument.as_bytes()));
    hosted::agent_is_ready();
    loop {
        agent.take_verdict();
        if agent.leaving.take() == Some(Leaving::All) {
            agent.end_remaining_threads();
        }
        if let Some(letter) = agent.postponed.take() {
            agent.has_made_way.set(true);
            let _seat = mailbox::seize();
            agent.perform_in_turn(letter);
        } else if agent.enters_main.get()
            && let Some((letter, _seat)) = agent.take_promised_task()
        {
            agent.perform_in_turn(letter);
        } else if agent.enters_main.take() {
            agent.run_main();
        } else {
            agent.wait_and_perform();
        }
    }
}

impl Agent {
    fn of_this_thread() -> Option<&'static Self> {
        AGENT.get()
    }

    /// Makes this registered thread's agent, if it has none. That lasts until the thread ends.
    fn for_this_thread() -> &'static Self {
        if let Some(agent) = AGENT.get() {
            return agent;
        }
        let Shared { deliver, modules } = SHARED.wait();
        // On any other thread, it is not the agent that calls Flan code.
        let is_agents_own = matches!(threads::own_kind(), ThreadKind::Main | ThreadKind::StandIn);
        let agent = Box::leak(Box::new(Self {
            deliver: *deliver,
            events: RefCell::default(),
            modules,
            stacks: RefCell::default(),
            streams: Streams::new(),
            activities: RefCell::new(Vec::from_iter((!is_agents_own).then(Activity::of_thread))),
            levels: RefCell::default(),
            hold: RefCell::default(),
            result: Cell::new(None),
            recipient: RefCell::default(),
            leaving: Cell::new(None),
            postponed: Cell::new(None),
            unfinished: Cell::new(None),
            waiting: WaitingState::default(),
            held_for_constants: RefCell::default(),
            enters_main: Cell::new(false),
            has_made_way: Cell::new(false),
            initialised: Cell::new(0),
        }));
        AGENT.set(Some(agent));
        agent
    }

    fn forget_this_thread() {
        // SAFETY: it was boxed, and the thread is ending, so no frame of the agent's is left.
        drop(AGENT.take().map(|it| unsafe { Box::from_raw(std::ptr::from_ref(it).cast_mut()) }));
    }

    fn perform(&self, Letter { id, task, sent, attempt, .. }: Letter) -> Next {
        match task {
            Task::Apply(change) => {
                if !floor::request_begins(id) {
                    self.finish(id, Ending::Interrupted);
                    return Next::Stay;
                }
                self.free_new_threads();
                self.apply(id, change, sent, attempt)
            }
            Task::Switch { stop, thread } => self.switch_thread(id, stop, thread),
            Task::Locals { stop, frame } => self.list_locals(id, stop, frame),
            Task::Scope(viewpoint) => self.tell_scope(id, viewpoint),
            Task::Unwatch(number) => self.end_watch(id, number),
            Task::Restart { stop, index } => self.take_restart(id, stop, index),
        }
    }

    fn wait_and_perform(&self) -> Next {
        self.free_unwinding_threads();
        mailbox::rest();
        self.tidy();
        match threads::resting(mailbox::wait) {
            Ok((letter, _seat)) => self.perform_in_turn(letter),
            Err(interrupts) => self.end_requests(&interrupts),
        }
    }

    /// While the program is stopped, the change that is promised waits for a restart.
    fn take_promised_task(&self) -> Option<(Letter, Seat)> {
        self.flush();
        self.levels.borrow().is_empty().then(mailbox::take_promised_task).flatten()
    }

    /// Replies first: nobody need wait for modules to be unloaded.
    fn tidy(&self) {
        self.flush();
        Modules::collect(self.modules, &self.stacks.borrow());
    }

    fn report(&self, event: Event) {
        if let Event::Finished(id, ..) = event {
            floor::request_ends(id);
        }
        self.events.borrow_mut().push(event);
    }

    fn finish(&self, id: RequestId, ending: Ending) {
        self.report(Event::Finished(id, ending, Timings::default()));
    }

    fn flush(&self) {
        let events = self.events.take();
        if !events.is_empty() {
            (self.deliver)(events);
        }
    }
}
