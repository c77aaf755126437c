//! Talking to whoever started the command. A terminal that has gone is never an error.

use std::env;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use flan_syntax::Report;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Tells of an event. If nobody is reading, it is dropped: the daemon must not wait.
pub fn say(message: impl Display) {
    const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
    for piece in format!("flan: {message}\n").as_bytes().chunks(libc::PIPE_BUF) {
        if poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], Some(&PATIENCE)) == Ok(0) {
            return;
        }
        io::stderr().write_all(piece).ok();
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
    let mut output = io::stdout().lock();
    output.write_all(text.as_bytes()).and_then(|()| output.flush()).ok();
}

pub fn write_error(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}
