//! The hosted shape: the agent in somebody else's program, once that has loaded the live library.
//!
//! The environment has one variable for this daemon. Its name is that of a socket, and its value leads
//! to the agent's shared library. So the host can be started through a script or a debugger.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, process, thread};

use flan_runtime::agent::hosted::Greeting;
use flan_runtime::agent::{Command, Ending, Event, Findings, remote};
use flan_syntax::Report;
use rustix::fs::{MemfdFlags, memfd_create};

use super::child::{self, Child};
use super::jobs::finished;
use super::{Daemon, Program, State, spawn};
use crate::socket::{Outbox, unix};
use crate::terminal;

/// The agent's thread-local variables lie at a fixed distance from each thread, as may those of the
/// program's libraries. glibc sets such room aside only when a process starts.
const THREAD_ROOM: &str = "glibc.rtld.optional_static_tls=32768";
const GLANCE_INTERVAL: Duration = Duration::from_millis(5);
/// How long the host may take to load the library before the terminal is told.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long the process that was started may outlive the one that had the agent.
const GRACE: Duration = Duration::from_secs(2);

pub struct Host {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// The absolute path of the live library.
    pub library: PathBuf,
    pub variable: String,
    /// The keys of its exports.
    pub exports: Vec<String>,
    /// The agent's shared library.
    pub agent: &'static [u8],
}

impl Host {
    /// A name that no other daemon has had, so a library that one has left behind does not find this one.
    pub fn new_variable() -> String {
        format!("FLAN_HOST_{}_{:016X}", process::id(), fastrand::u64(..))
    }

    /// Starts the host. Until it has loaded the library, commands are kept in a [`Program::Awaited`].
    pub(super) fn start(&'static self, daemon: &'static Daemon) -> Result<(), Report> {
        let (started, outcome) = mpsc::channel();
        // The host is tied to the thread that starts it, which lasts as long as it does.
        spawn("flan-host", move || match self.spawn() {
            Ok((listener, _agent)) => {
                started.send(Ok(())).ok();
                self.attend(daemon, listener);
            }
            Err(error) => drop(started.send(Err(error))),
        })?;
        outcome.recv().expect("the thread says how it went").map_err(|error| {
            let is_here =
                Path::new(&self.program).is_file() && error.kind() == io::ErrorKind::NotFound;
            let name = self.program.display();
            let hint = if is_here {
                format!("; for the one in this folder, write ./{name}")
            } else {
                String::new()
            };
            Report::plain(format!("cannot start the host `{name}`: {error}{hint}"))
        })
    }

    fn spawn(&self) -> io::Result<(UnixListener, File)> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&self.variable)?)?;
        listener.set_nonblocking(true)?;
        let mut agent = File::from(memfd_create("flan-agent", MemfdFlags::CLOEXEC)?);
        agent.write_all(self.agent)?;

        let mut command = process::Command::new(&self.program);
        command.args(&self.arguments);
        command.env(&self.variable, format!("/proc/{}/fd/{}", process::id(), agent.as_raw_fd()));
        let folder = self.library.parent().unwrap_or(&self.library).as_os_str();
        // The user's own tunables come later, and so count for more.
        for (variable, first) in
            [("GLIBC_TUNABLES", THREAD_ROOM.as_ref()), ("LD_LIBRARY_PATH", folder)]
        {
            let old = env::var_os(variable).filter(|old| !old.is_empty());
            let parts = Vec::from_iter([first].into_iter().chain(old.as_deref()));
            command.env(variable, parts.join(":".as_ref()));
        }
        crate::process::tie_to_this_thread(&mut command);
        child::keep(command.spawn()?);
        Ok((listener, agent))
    }

    /// Serves the host until it has ended, and then says how.
    fn attend(&self, daemon: &'static Daemon, listener: UnixListener) {
        let connection = self.await_library(listener);
        let mut ending = format!(", and never loaded {}", self.library.display());
        if let Some(stream) = connection {
            let peer = rustix::net::sockopt::socket_peercred(&stream);
            let pid = peer.map_or(0, |peer| peer.pid.as_raw_nonzero().get() as u32);
            let socket = Outbox::new(stream);
            let greeting =
                Greeting { exports: self.exports.clone(), debug: daemon.settings.agent.debug };
            socket.send(&remote::encode(&greeting));
            daemon.state.lock().welcome(Child { pid, socket: socket.clone() });
            child::relay(daemon, &socket);
            let end = Instant::now() + GRACE;
            while !child::has_ended() && Instant::now() < end {
                thread::sleep(GLANCE_INTERVAL);
            }
            ending = match child::has_ended() {
                true => String::new(),
                false => {
                    ", since the process that had the library has ended or called `exec`".into()
                }
            };
        }
        if let Some(status) = child::kill() {
            daemon.mourn(child::describe_death("the host", status) + &ending);
        }
    }

    /// None if the host ends first.
    fn await_library(&self, listener: UnixListener) -> Option<UnixStream> {
        let mut reminder = Some(Instant::now() + PATIENCE);
        loop {
            let has_ended = child::has_ended();
            match listener.accept() {
                Ok((stream, _)) if unix::is_own(&stream) => return Some(stream),
                _ if has_ended => return None,
                _ => thread::sleep(GLANCE_INTERVAL),
            }
            if reminder.take_if(|due| Instant::now() >= *due).is_some() {
                terminal::say(format_args!(
                    "the host has not loaded {} yet",
                    self.library.display()
                ));
            }
        }
    }
}

impl State {
    fn welcome(&mut self, child: Child) {
        if let Program::Awaited(commands) = &self.program {
            commands.iter().for_each(|command| child.send(command));
        }
        self.program = Program::Child(child);
    }
}

/// Keeps a command for an agent that is yet to come, or gives the answer that is due now. The first
/// that is `kept` installs the program itself, so it is never cancelled or said to be held up.
pub(super) fn keep_or_answer(kept: &mut Vec<Command>, command: Command) -> Vec<Event> {
    let position =
        |id| kept.iter().position(|it| matches!(it, Command::Task(task, _) if *task == id));
    match command {
        Command::Inquire(id) if position(id).is_some_and(|index| index > 0) => {
            vec![Event::HeldUp(id, "this waits for the host to load the library".into())]
        }
        Command::Cancel { id, .. } if let Some(index @ 1..) = position(id) => {
            kept.remove(index);
            vec![finished(id, Ending::Interrupted)]
        }
        Command::Interrupt(id) => vec![finished(id, Ending::Done)],
        Command::Inquire(_) | Command::Cancel { .. } => Vec::new(),
        Command::Observe(id, _) => {
            let reason = "the host has not loaded the library yet".into();
            vec![Event::Observed(id, Findings::Refused(reason))]
        }
        Command::Task(..) | Command::Hold(_) | Command::Input(_) => {
            kept.push(command);
            Vec::new()
        }
    }
}
