//! Talking to whoever started the command. A terminal that has gone is never an error.

use std::env;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::LazyLock;

use flan_syntax::Report;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Standard error as it was at first. A merged program, or an evaluation, may aim that elsewhere.
static TERMINAL: LazyLock<Option<File>> =
    LazyLock::new(|| io::stderr().as_fd().try_clone_to_owned().ok().map(File::from));

/// Notes where the terminal is, for [`say`].
pub fn keep() {
    LazyLock::force(&TERMINAL);
}

/// Tells of an event. If nobody is reading, it is dropped: the daemon must not wait.
pub fn say(message: impl Display) {
    const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
    let Some(mut terminal) = TERMINAL.as_ref() else { return };
    for piece in format!("flan: {message}\n").as_bytes().chunks(libc::PIPE_BUF) {
        if poll(&mut [PollFd::new(terminal, PollFlags::OUT)], Some(&PATIENCE)) == Ok(0) {
            return;
        }
        terminal.write_all(piece).ok();
    }
}

/// The exit status of a command, once any error has been shown.
pub fn conclude(result: Result<ExitCode, Report>) -> ExitCode {
    result.unwrap_or_else(|report| {
        write_error(&(report.render(has_colour()) + "\n"));
        ExitCode::FAILURE
    })
}

pub fn has_colour() -> bool {
    io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn write_output(text: &str) {
    try_output(text);
}

/// False if nobody is reading any more.
pub fn try_output(text: &str) -> bool {
    let mut output = io::stdout().lock();
    output.write_all(text.as_bytes()).and_then(|()| output.flush()).is_ok()
}

pub fn write_error(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}
