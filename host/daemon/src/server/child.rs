//! The two-process shape: the agent in a child, at the other end of a socket pair.
//!
//! Each message is its length, then its `postcard` encoding. Both ends are the same executable.

use std::ffi::OsString;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, ExitCode, ExitStatus};
use std::sync::Arc;
use std::{env, thread};

use flan_runtime::agent::{self, Command, Event};
use flan_runtime::guard::BlockedSignals;
use flan_syntax::Report;
use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};
use serde::Serialize;
use serde::de::DeserializeOwned;
use signal_hook::low_level;

use super::{Daemon, spawn};
use crate::socket::Outbox;
use crate::terminal;

/// The child, until it has been waited for.
static PROCESS: Mutex<Option<process::Child>> = Mutex::new(None);

/// The daemon's end.
pub(super) struct Child {
    pub pid: u32,
    socket: Arc<Outbox>,
}

impl Child {
    pub fn start(daemon: &'static Daemon) -> Result<Self, Report> {
        let child = Self::spawn(&daemon.settings.agent)
            .map_err(|error| Report::plain(format!("cannot start the program: {error}")))?;
        let socket = child.socket.clone();
        spawn("flan-child", move || {
            let mut input = BufReader::with_capacity(1 << 16, &*socket);
            while let Some(events) = receive(&mut input) {
                daemon.handle(events);
            }
            // A child that has only closed the socket is of no more use. One that has ended
            // keeps its own status.
            if let Some(status) = kill() {
                daemon.mourn(describe_death(status));
            }
        })?;
        Ok(child)
    }

    pub fn send(&self, command: &Command) {
        self.socket.send(&encode(command));
    }

    fn spawn(settings: &agent::Settings) -> io::Result<Self> {
        let (own, theirs) = UnixStream::pair()?;
        fcntl_setfd(&theirs, FdFlags::empty())?;
        // This names the daemon's own executable, even after an upgrade has replaced its file.
        let mut command = process::Command::new("/proc/self/exe");
        command.arg0(env::args_os().next().unwrap_or_default());
        command.arg("dev-child").arg(theirs.as_raw_fd().to_string());
        command
            .args(settings.debug.then_some("--for-debugger"))
            .arg("--")
            .args(&settings.arguments);
        let pid = PROCESS.lock().insert(command.spawn()?).id();
        Ok(Self { pid, socket: Outbox::new(own) })
    }
}

/// Ends the child, if there is one, and waits for it.
pub fn kill() -> Option<ExitStatus> {
    let mut slot = PROCESS.lock();
    let mut child = slot.take()?;
    child.kill().and_then(|()| child.wait()).ok()
}

fn describe_death(status: ExitStatus) -> String {
    match (status.signal(), status.code()) {
        (Some(signal), _) => {
            let name = low_level::signal_name(signal).unwrap_or("unnamed");
            format!("the program's process was killed by signal {signal} ({name})")
        }
        (None, code) => format!("the program's process exited with status {}", code.unwrap_or(0)),
    }
}

#[derive(Debug, clap::Args)]
pub struct ChildArgs {
    /// The inherited socket that leads to the daemon
    descriptor: RawFd,
    /// Load modules so that a debugger can see them
    #[arg(long)]
    for_debugger: bool,
    /// The program's name and arguments
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

/// The child's end. Call it on the main thread.
pub fn dev_child(args: ChildArgs) -> ExitCode {
    terminal::conclude(serve(args).map_err(|error| {
        Report::plain(format!("this command is for `flan dev --two-process` to run: {error}"))
    }))
}

fn serve(args: ChildArgs) -> io::Result<ExitCode> {
    let socket: &UnixStream =
        Box::leak(Box::new(crate::process::inherited_socket(args.descriptor)?));
    // Ctrl-C reaches both processes. It is the daemon's to act on.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default())?;
    crate::process::unblock_signals();
    agent::keep_from_children(socket);
    rustix::thread::set_name(c"flan")?;
    let output: &Mutex<_> = Box::leak(Box::new(Mutex::new(socket)));
    let tell = move |events: Vec<Event>| drop(output.lock().write_all(&encode(&events)));
    let builder = thread::Builder::new().name("flan-commands".into());
    BlockedSignals::during(|| {
        builder.spawn(move || {
            let mut input = BufReader::with_capacity(1 << 16, socket);
            while let Some(command) = receive(&mut input) {
                if let Some(answer) = agent::send(command) {
                    tell(vec![answer]);
                }
            }
            // The daemon has gone, perhaps killed outright.
            low_level::exit(0)
        })
    })?;
    agent::run(&agent::Settings { arguments: args.arguments, debug: args.for_debugger }, tell)
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(message, vec![0; 8]).expect("a Vec has room");
    let length = bytes.len() as u64 - 8;
    bytes[..8].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// None once the other end has gone, or has written nonsense.
fn receive<T: DeserializeOwned>(input: &mut impl Read) -> Option<T> {
    let mut length = [0; 8];
    input.read_exact(&mut length).ok()?;
    let length = u64::from_le_bytes(length);
    let mut bytes = Vec::with_capacity(length.min(1 << 20) as usize);
    input.take(length).read_to_end(&mut bytes).ok()?;
    postcard::from_bytes(&bytes).ok()
}
