//! The two-process shape: the agent in a child, at the other end of a socket pair.

use std::env;
use std::ffi::OsString;
use std::io::{self, BufReader};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, ExitCode, ExitStatus};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use flan_runtime::agent::{self, Command, remote};
use flan_syntax::Report;
use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::low_level;

use super::{Daemon, spawn};
use crate::socket::Outbox;
use crate::terminal;

/// The child, until it has been waited for.
static PROCESS: Mutex<Option<process::Child>> = Mutex::new(None);

/// The daemon's end.
pub(super) struct Child {
    pub pid: u32,
    pub socket: Arc<Outbox>,
}

impl Child {
    pub fn start(daemon: &'static Daemon) -> Result<Self, Report> {
        let child = Self::spawn(&daemon.settings.agent)?;
        let socket = child.socket.clone();
        spawn("flan-child", move || {
            relay(daemon, &socket);
            // A child that has only closed the socket is of no more use. One that has ended
            // keeps its own status.
            if let Some(status) = kill() {
                daemon.mourn(describe_death("the program's process", status));
            }
        })?;
        Ok(child)
    }

    pub fn send(&self, command: &Command) {
        self.socket.send(&remote::encode(command));
    }

    /// Starts a process whose events the caller must read.
    pub fn spawn(settings: &agent::Settings) -> Result<Self, Report> {
        Self::try_spawn(settings)
            .map_err(|error| Report::plain(format!("cannot start the program: {error}")))
    }

    fn try_spawn(settings: &agent::Settings) -> io::Result<Self> {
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
        let pid = keep(command.spawn()?);
        Ok(Self { pid, socket: Outbox::new(own) })
    }
}

/// Gives the daemon the agent's events, until the socket closes.
pub(super) fn relay(daemon: &Daemon, socket: &Outbox) {
    let mut input = BufReader::with_capacity(remote::BUFFER_BYTES, socket);
    while let Some(events) = remote::receive(&mut input) {
        daemon.handle(events);
    }
}

/// Makes a process the child, and gives its id.
pub(super) fn keep(child: process::Child) -> u32 {
    PROCESS.lock().insert(child).id()
}

pub(super) fn has_ended() -> bool {
    PROCESS.lock().as_mut().is_none_or(|child| !matches!(child.try_wait(), Ok(None)))
}

/// Ends the child, if there is one, and waits for it.
pub fn kill() -> Option<ExitStatus> {
    let mut slot = PROCESS.lock();
    finish(slot.take()?)
}

fn finish(mut child: process::Child) -> Option<ExitStatus> {
    let status = child.kill().and_then(|()| child.wait()).ok();
    flan_linker::profilers::remove_perf_map(child.id());
    status
}

/// Passes on a signal that is ending the daemon, and gives the child a moment to tidy up first.
pub fn end_by(signal: i32) {
    const PATIENCE: Duration = Duration::from_secs(1);
    const GLANCE_INTERVAL: Duration = Duration::from_millis(2);
    let mut slot = PROCESS.lock();
    let Some(mut child) = slot.take() else { return };
    let pid = Pid::from_child(&child);
    let mut is_running = || matches!(child.try_wait(), Ok(None));
    // Ctrl-C has reached it already.
    let is_told = signal == libc::SIGINT && crate::process::is_in_foreground();
    if let Some(signal) = Signal::from_named_raw(signal).filter(|_| !is_told && is_running()) {
        kill_process(pid, signal).ok();
    }
    let end = Instant::now() + PATIENCE;
    while is_running() && Instant::now() < end {
        thread::sleep(GLANCE_INTERVAL);
    }
    finish(child);
}

pub(super) fn describe_death(who: &str, status: ExitStatus) -> String {
    match (status.signal(), status.code()) {
        (Some(signal), _) => {
            let name = low_level::signal_name(signal).unwrap_or("unnamed");
            format!("{who} was killed by signal {signal} ({name})")
        }
        (None, code) => format!("{who} exited with status {}", code.unwrap_or(0)),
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
    let socket = crate::process::inherited_socket(args.descriptor)?;
    // Ctrl-C reaches both processes. It is the daemon's to act on.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default())?;
    crate::process::unblock_signals();
    rustix::thread::set_name(c"flan")?;
    let settings = agent::Settings { arguments: args.arguments, debug: args.for_debugger };
    agent::run(&settings, remote::attend(socket)?)
}
