//! Starting `flan dev`, watching its terminal and its process, and ending it.

use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rustix::process::{Pid, Signal, kill_process};

use super::Client;
use crate::terminal::Transcript;
use crate::{Backend, Sandbox, TIMEOUT};

/// A way to run the daemon. All must behave alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setup {
    pub backend: Backend,
    pub two_process: bool,
}

impl Setup {
    /// What `flan dev` does unasked.
    pub const DEFAULT: Self = Self { backend: Backend::X86, two_process: false };

    /// The backends that come with Flan, each in both shapes.
    pub const SHIPPED: [Self; 4] = [
        Self::DEFAULT,
        Self { backend: Backend::X86, two_process: true },
        Self { backend: Backend::Llvm, two_process: false },
        Self { backend: Backend::Llvm, two_process: true },
    ];

    /// `flan dev`, with the options that choose this setup.
    pub fn command(self, sandbox: &Sandbox) -> Command {
        let mut command = sandbox.flan_on(self.backend);
        command.env("XDG_RUNTIME_DIR", sandbox.path()).arg("dev");
        command.args(self.two_process.then_some("--two-process"));
        command
    }

    /// Runs the sandbox's `main.flan` live, and connects to it.
    #[track_caller]
    pub fn start(self, sandbox: &Sandbox) -> (Daemon, Client) {
        let daemon = Daemon::start(self.command(sandbox).arg("main.flan"));
        let client = daemon.connect();
        (daemon, client)
    }

    pub fn shape(self) -> &'static str {
        if self.two_process { "two-process" } else { "merged" }
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{}-{}", self.backend, self.shape()))
    }
}

/// A daemon that is ready. Dropping it ends it.
pub struct Daemon {
    process: Child,
    pub socket: PathBuf,
    /// Its standard output and error, together.
    terminal: Transcript,
}

impl Daemon {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let (reader, writer) = io::pipe().expect("a pipe can be made");
        command.stdout(writer.try_clone().expect("a pipe can be shared")).stderr(writer);
        let process = command.stdin(Stdio::piped()).spawn().expect("flan can be run");
        // The command must let go of the pipe, or it would never end.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut daemon = Self { process, socket: PathBuf::new(), terminal: Transcript::default() };
        let terminal = daemon.terminal.clone();
        let show = move |line: String| terminal.push(&(line + "\n"));
        let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
        daemon.socket = loop {
            let line = lines.next().expect("the daemon starts");
            match line.strip_prefix("nREPL server started on socket nrepl+unix:") {
                Some(socket) => break socket.into(),
                None => show(line),
            }
        };
        thread::spawn(move || lines.for_each(show));
        daemon
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.socket)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// What the terminal has shown since the last text that was waited for.
    pub fn terminal(&self) -> String {
        self.terminal.unread()
    }

    /// All that the terminal has shown. This is the one in which to look for a text's absence.
    pub fn whole_terminal(&self) -> String {
        self.terminal.whole()
    }

    /// Waits until [`Self::terminal`] has `text`, and reads up to its end.
    #[track_caller]
    pub fn wait_for_terminal(&self, text: &str) {
        self.terminal.wait_for(text);
    }

    pub fn end_with(&mut self, signal: Signal) -> ExitStatus {
        if self.process.try_wait().is_ok_and(|status| status.is_none()) {
            kill_process(Pid::from_child(&self.process), signal)
                .expect("it is this process's child");
        }
        self.process.wait().expect("a child can be waited for")
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let status = self.end_with(Signal::TERM);
        if thread::panicking() {
            eprintln!("--- the daemon's terminal ({status})\n{}", self.whole_terminal());
        }
    }
}

/// Waits for something that another process will bring about.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}
