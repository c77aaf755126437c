//! The agent inside another program's process, which is its *host*.
//!
//! The library that the host loads has no Flan code. Its constructor loads this crate and calls
//! [`flan_hosted_connect`], which leads each export to a Fn value, so the host's threads come in by the
//! door as any of C's do. A thread of the agent's own stands for `main`'s: it takes the changes, while
//! the [gate](super::threads::close_gate) holds the host's threads between their calls.
//!
//! The constructor may hold the dynamic linker's lock, so it waits for no other thread.

mod faults;
pub(super) mod forks;

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{io, mem, process, thread};

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::mailbox::{self, Letter};
use super::registry::registry;
use super::threads::{self, Gate, ThreadKind};
use super::{
    Agent, Command, Ending, Event, Next, RequestId, Settings, Task, floor, remote, workers,
};
use crate::guard::BlockedSignals;
use crate::native::failure;

/// The runtime's function that such a library's constructor calls, with its table and the daemon's name.
pub const GO_LIVE: &str = "flan_library_go_live";

/// How long the host's first call waits for the agent's thread to start.
const START_PATIENCE: Duration = Duration::from_secs(20);
/// How long a change waits for the host's calls before its sender is told.
const SILENCE: Duration = Duration::from_secs(1);
/// How long before it is made although a call is running.
const CALL_PATIENCE: Duration = Duration::from_secs(3);
/// The least and the most time for which some threads are held while others finish their calls. Then
/// all go on for a moment, since those may be waiting for these.
const WINDOWS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_millis(500));
const PAUSE: Duration = Duration::from_millis(5);

/// The daemon's first message. Its second is the command that applies the program.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    /// The text of the key of each export's Fn value, in the order of the library's table.
    pub exports: Vec<String>,
    pub debug: bool,
}

struct Connection {
    process: u32,
    entries: Vec<usize>,
}

static CONNECTION: OnceLock<Connection> = OnceLock::new();

/// The program is started by whoever needs it first. That is usually the host's first call, so
/// initialisers run when and where they do in a plain library.
enum Start {
    Pending(Box<Letter>),
    UnderWay,
    Done,
}

struct Startup {
    has_agent: bool,
    start: Start,
}

static STARTUP: Mutex<Startup> = Mutex::new(Startup { has_agent: false, start: Start::UnderWay });
static STARTUP_CHANGED: Condvar = Condvar::new();

/// How long a change has been tried for, while calls kept it out.
#[derive(Clone, Copy)]
struct Wait {
    id: RequestId,
    since: Instant,
    /// Whether its sender knows.
    has_told: bool,
}

thread_local! {
    static LAST_WAIT: Cell<Option<Wait>> = const { Cell::new(None) };
}

pub(super) fn is_hosted() -> bool {
    CONNECTION.get().is_some()
}

/// Joins the daemon that listens under `name`, unless the library has been loaded before, and fills
/// the library's table.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_hosted_connect(table: *mut usize, name: *const c_char) {
    // SAFETY: the library passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    if !is_hosted()
        && let Err(error) = connect(name.to_bytes())
    {
        failure::end_now(&format!(
            "a live library cannot join `flan dev`, which serves the first process that loads it: {error}"
        ));
    }
    let entries = &CONNECTION.wait().entries;
    // SAFETY: the daemon that listens under that name wrote the library, with a word for each export.
    unsafe { table.copy_from_nonoverlapping(entries.as_ptr(), entries.len()) };
}

fn connect(name: &[u8]) -> io::Result<()> {
    let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    let (Some(Greeting { exports, debug }), Some(Command::Task(id, program))) =
        (remote::receive(&mut socket), remote::receive(&mut socket))
    else {
        return Err(io::ErrorKind::ConnectionReset.into());
    };
    STARTUP.lock().start = Start::Pending(Box::new(Letter::new(id, program)));
    let entries = exports.into_iter().map(|key| registry().make_entry(&key));
    let entries = entries.collect::<Option<_>>().ok_or(io::ErrorKind::OutOfMemory)?;
    CONNECTION.get_or_init(|| Connection { process: process::id(), entries });

    let (tell, settings) = (remote::attend(socket)?, Settings { arguments: Vec::new(), debug });
    let builder = thread::Builder::new().name("flan-main".into()).stack_size(super::STACK_BYTES);
    BlockedSignals::during(|| builder.spawn(move || super::run(&settings, tell)).map(drop))
}

/// Says that the agent's thread is ready for others to be registered.
pub(super) fn agent_is_ready() {
    STARTUP.lock().has_agent = true;
    STARTUP_CHANGED.notify_all();
}

/// Keeps the host between its calls while a change is sure to come: the old code would only fail again.
pub(super) fn hold(is_held: bool) {
    if is_hosted() {
        threads::hold_gate(is_held);
    }
}

/// Whether this thread is one that the host has started, rather than Flan code.
pub(super) fn is_hosts_thread() -> bool {
    is_hosted() && threads::own_kind() == ThreadKind::Foreign && workers::is_of_main()
}

/// Comes before the first call on one of the host's threads, and returns once the program has started.
/// It calls `register` if this is the thread to start it.
pub(super) fn await_start(register: fn()) {
    let mut startup = STARTUP.lock();
    if !matches!(startup.start, Start::Done) && CONNECTION.wait().process != process::id() {
        failure::end_now(
            "a process that was forked before the first call of a live library cannot call it",
        );
    }
    if STARTUP_CHANGED.wait_while_for(&mut startup, |it| !it.has_agent, START_PATIENCE).timed_out()
    {
        failure::end_now(
            "a live library cannot be called from a constructor that `dlopen` is running",
        );
    }
    STARTUP_CHANGED.wait_while(&mut startup, |it| matches!(it.start, Start::UnderWay));
    if let Some(program) = startup.take_program() {
        drop(startup);
        faults::share_with_host();
        register();
        Agent::for_this_thread().start_program(program);
    }
}

impl Startup {
    fn take_program(&mut self) -> Option<Letter> {
        match mem::replace(&mut self.start, Start::UnderWay) {
            Start::Pending(program) => Some(*program),
            other => {
                self.start = other;
                None
            }
        }
    }
}

impl Agent {
    fn start_program(&self, program: Letter) {
        let seat = mailbox::seize();
        self.perform(program);
        self.leaving.set(None);
        drop(seat);
        self.tidy();
        if self.modules.read_recursive().is_empty() {
            failure::end_now("the live library could not be loaded");
        }
        STARTUP.lock().start = Start::Done;
        STARTUP_CHANGED.notify_all();
    }

    /// Performs a task. In a host, a change that no Flan code waits beneath comes between the host's
    /// calls. If it cannot yet, it goes back to the mailbox.
    pub(super) fn perform_in_turn(&self, letter: Letter) -> Next {
        match &letter.task {
            Task::Apply(change) if is_hosted() && self.activities.borrow().is_empty() => {
                // A restart ends the calls itself.
                let waits = !change.restart_main || self.has_made_way.get();
                self.between_calls(letter, waits)
                    .map_or(Next::Stay, |(letter, _gate)| forks::put_off(|| self.perform(letter)))
            }
            _ => self.perform(letter),
        }
    }

    /// Gives the task back once it can be performed, with what keeps the host away meanwhile.
    fn between_calls(&self, letter: Letter, waits: bool) -> Option<(Letter, Option<Gate>)> {
        let mut startup = STARTUP.lock();
        if !matches!(startup.start, Start::Done) {
            let program = startup.take_program();
            drop(startup);
            self.try_later(letter);
            match program {
                Some(program) => {
                    faults::share_with_host();
                    self.start_program(program);
                }
                None => threads::resting(|| thread::sleep(PAUSE)),
            }
            return None;
        }
        drop(startup);
        if waits { self.close_gate_for(letter) } else { Some((letter, None)) }
    }

    fn close_gate_for(&self, letter: Letter) -> Option<(Letter, Option<Gate>)> {
        let id = letter.id;
        let first = Wait { id, since: Instant::now(), has_told: false };
        let wait = LAST_WAIT.get().filter(|wait| wait.id == id).unwrap_or(first);
        let waited = wait.since.elapsed();
        let window = (waited / 2).clamp(WINDOWS.0, WINDOWS.1);
        // The task goes back before this thread can be halted, so that a break loop finds it.
        threads::resting(|| {
            let gate = threads::close_gate(window, floor::is_stopped);
            if gate.is_clear() || (waited >= CALL_PATIENCE && !floor::is_stopped()) {
                for name in gate.excuse_the_rest() {
                    let note = format!(
                        "{name} has been inside one call for {} s, so changes no longer wait for that to return",
                        CALL_PATIENCE.as_secs()
                    );
                    self.report(Event::Note(id, note));
                }
                return Some((letter, Some(gate)));
            }
            drop(gate);
            let is_due = wait.since.elapsed() >= SILENCE;
            LAST_WAIT.set(Some(Wait { has_told: is_due, ..wait }));
            if is_due && !wait.has_told {
                self.report(Event::Waiting(id));
            }
            self.try_later(letter);
            thread::sleep(PAUSE);
            None
        })
    }

    fn try_later(&self, letter: Letter) {
        let id = letter.id;
        if !mailbox::put_back(Letter { due: Instant::now(), ..letter }) {
            self.finish(id, Ending::Interrupted);
        }
        self.flush();
    }
}
