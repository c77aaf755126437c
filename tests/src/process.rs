//! Running a command to its end, with a limit on time.

use std::fmt;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

/// How long a test waits for anything. It catches hangs, and says nothing about speed.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// What a command did.
#[derive(Clone, Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub timed_out: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The exit code, unless a signal ended the command.
    pub fn code(&self) -> Option<i32> {
        self.status.code()
    }

    /// The standard output. Panics, showing everything, unless the command exited with 0.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self}");
        self.stdout
    }

    /// The standard error. Panics, showing everything, unless the command exited with `code`.
    #[track_caller]
    pub fn failure(self, code: i32) -> String {
        assert!(self.code() == Some(code), "expected exit status {code}, but: {self}");
        self.stderr
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.timed_out {
            write!(formatter, "timed out; ")?;
        }
        write!(formatter, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

/// Runs a [`Command`] and collects its output.
pub trait Run {
    /// Feeds it `input`, and kills it and its children after `limit`.
    fn run_within(&mut self, input: &[u8], limit: Duration) -> Output;

    fn run_with_input(&mut self, input: impl AsRef<[u8]>) -> Output {
        self.run_within(input.as_ref(), TIMEOUT)
    }

    fn run(&mut self) -> Output {
        self.run_with_input("")
    }
}

impl Run for Command {
    fn run_within(&mut self, input: &[u8], limit: Duration) -> Output {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = self.spawn().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"));
        let group = Pid::from_child(&child);
        let mut stdin = child.stdin.take().expect("stdin is piped");
        let (finished, watch) = mpsc::channel::<()>();
        thread::scope(|scope| {
            // A command may end without reading all of its input.
            scope.spawn(move || stdin.write_all(input).ok());
            let watchdog = scope.spawn(move || {
                watch.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout)
                    && kill_process_group(group, Signal::KILL).is_ok()
            });
            let output = child.wait_with_output().expect("a child can be waited for");
            drop(finished);
            Output {
                status: output.status,
                timed_out: watchdog.join().expect("the watchdog does not panic"),
                stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
                stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            }
        })
    }
}
