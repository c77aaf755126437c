//! The daemon. One request goes like this:
//!
//! 1. Its client's thread reads it (`client`) and finds its op (`ops`).
//! 2. Code becomes a job. That same thread compiles it, unless an earlier change is still
//!    undecided: then it queues for the worker (`jobs`).
//! 3. The module goes to the agent, by a call or over a socket (`child`, `host`).
//! 4. The thread that brings the agent's events writes the reply (`events`). In a merged daemon
//!    that is the program's own, so a redefinition passes between threads just once.
//!
//! Hence the rule: **handling an event never waits**, for the compiler or for a client. The
//! compiler's lock is taken before the state's, and the state's is only ever held briefly.

mod advice;
pub mod child;
mod client;
mod control;
mod endpoints;
mod events;
mod host;
mod input;
mod jobs;
mod observers;
mod ops;
mod parked;
mod refresh;
mod saves;
pub mod test_run;
mod values;
mod watcher;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use flan_runtime::agent::{self, Command, RequestId, Stop};
use flan_runtime::guard::BlockedSignals;
use flan_session::{Change, Live};
use flan_syntax::Report;
use parking_lot::{Condvar, Mutex};

pub use endpoints::{Endpoints, remove_files};
pub use host::Host;
pub use watcher::Watcher;

use crate::socket::{Outbox, loopback, unix};
use child::Child;
use client::{Audience, Client};
use input::Input;
use jobs::{Job, Verdict};
use parked::Parked;
use saves::Saves;

pub struct Settings {
    pub backend: String,
    /// What relative paths mean, even after a merged program has changed directory.
    pub directory: PathBuf,
    pub two_process: bool,
    /// The other program that the second process runs, if it does.
    pub host: Option<Host>,
    /// Whether the terminal is told of the break loop.
    pub describe_stops: bool,
    pub agent: agent::Settings,
}

pub struct Daemon {
    settings: Settings,
    /// Use [`Daemon::compiler`], which first settles the last change.
    live: Mutex<Live>,
    state: Mutex<State>,
    /// Signalled when the job at the head of the queue can be compiled.
    turn: Condvar,
    /// Signalled when a change leaves slow code.
    slowed: Condvar,
}

#[derive(Default)]
struct State {
    last_request: RequestId,
    /// Jobs that have not been compiled, oldest first.
    queue: VecDeque<Job>,
    /// Jobs that are being compiled, or that the agent has.
    active: BTreeMap<RequestId, Job>,
    /// The job whose change is staged in the compiler, and not yet installed or refused.
    transaction: Option<RequestId>,
    /// What became of the last change, until the compiler has been told.
    verdict: Option<Verdict>,
    /// The argument for [`Live::start_stopped`], until the compiler has been given it.
    start_stopped: Option<Option<usize>>,
    saves: Saves,
    parked: Parked,
    values: values::Values,
    observers: observers::Observers,
    /// Whether a refresh may have something to do.
    has_slow_code: bool,
    /// The last request that redefined anything.
    last_change: RequestId,

    program: Program,
    stop: Option<Stop>,
    /// The clients that have asked for `break-state`.
    listeners: Audience,
    sessions: BTreeMap<String, Input>,
}

#[derive(Default)]
enum Program {
    #[default]
    Merged,
    Child(Child),
    /// A host that has yet to load the library, and the commands that wait for that.
    Awaited(Vec<Command>),
    /// It was a child, and this is how it ended.
    Dead(String),
}

impl Daemon {
    /// The daemon lasts as long as its process.
    pub fn new(settings: Settings, live: Live) -> &'static Self {
        Box::leak(Box::new(Self {
            settings,
            live: Mutex::new(live),
            state: Mutex::default(),
            turn: Condvar::new(),
            slowed: Condvar::new(),
        }))
    }

    /// Starts `program` and serves clients for ever.
    pub fn serve(
        &'static self,
        endpoints: Endpoints,
        program: Change,
        mut watcher: Option<Watcher>,
    ) -> Result<ExitCode, Report> {
        watcher.iter_mut().for_each(|watcher| watcher.follow(&self.compiler().source_paths()));
        endpoints.announce();
        self.launch(program, true)?;

        let Endpoints { socket, tcp, .. } = endpoints;
        self.accept(move || {
            let (stream, _) = socket.accept()?;
            Ok(unix::is_own(&stream).then(|| Outbox::new(stream)))
        })?;
        if let Some(tcp) = tcp {
            self.accept(move || {
                let (stream, _) = tcp.accept()?;
                stream.set_nodelay(true)?;
                Ok(loopback::is_own(&stream).then(|| Outbox::new(stream)))
            })?;
        }
        if let Some(watcher) = watcher {
            spawn_compiler("flan-watch", || self.apply_saves(watcher))?;
        }
        spawn_compiler("flan-compile", || self.work())?;
        spawn_compiler("flan-refresh", || self.refresh())?;
        spawn("flan-remind", || self.remind())?;

        if self.settings.two_process {
            loop {
                thread::park();
            }
        }
        agent::run(&self.settings.agent, |events| self.handle(events))
    }

    /// `next` waits for a connection, and gives none if it is another user's.
    fn accept(
        &'static self,
        next: impl Fn() -> io::Result<Option<Arc<Outbox>>> + Send + 'static,
    ) -> Result<(), Report> {
        spawn("flan-accept", move || {
            loop {
                match next() {
                    Ok(Some(socket)) => Client::admit(self, socket),
                    Ok(None) => {}
                    // Out of descriptors, most likely: give some client time to leave.
                    Err(_) => thread::sleep(Duration::from_millis(50)),
                }
            }
        })
    }
}

impl State {
    fn new_request_id(&mut self) -> RequestId {
        self.last_request += 1;
        self.last_request
    }

    /// Gives the agent a command. What a merged one answers at once is handled here.
    fn command(&mut self, daemon: &Daemon, command: Command) {
        match &mut self.program {
            Program::Awaited(kept) => {
                let answers = host::keep_or_answer(kept, command);
                self.handle(daemon, answers);
            }
            Program::Merged => self.handle(daemon, agent::send(command)),
            Program::Child(child) => child.send(&command),
            Program::Dead(_) => {}
        }
    }
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<(), Report> {
    BlockedSignals::during(|| thread::Builder::new().name(name.into()).spawn(body))
        .map(drop)
        .map_err(no_thread)
}

fn spawn_compiler(name: &str, body: impl FnOnce() + Send + 'static) -> Result<(), Report> {
    BlockedSignals::during(|| compiler_thread(name).spawn(body)).map(drop).map_err(no_thread)
}

/// Runs the compiler from the main thread, whose own stack is too small for it.
pub fn with_compiler_stack<T: Send>(
    work: impl FnOnce() -> Result<T, Report> + Send,
) -> Result<T, Report> {
    thread::scope(|scope| {
        let started = BlockedSignals::during(|| {
            compiler_thread("flan-compile").spawn_scoped(scope, || jobs::compile(work))
        });
        started.map_err(no_thread)?.join().expect("a panic of the compiler's is caught")
    })
}

fn compiler_thread(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.into()).stack_size(flan_session::STACK_SIZE)
}

fn no_thread(error: io::Error) -> Report {
    Report::plain(format!("cannot start a thread: {error}"))
}
