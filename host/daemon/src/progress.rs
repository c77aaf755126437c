//! Shows on a terminal how far a long job has come.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use flan_runtime::guard::BlockedSignals;
use flan_session::Progress;

use crate::terminal::write_error;

/// A shorter build shows nothing.
const DELAY: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_millis(100);
const ERASE_LINE: &str = "\r\x1b[K";

/// A line on the terminal that is written over, and erased when this is dropped.
pub struct StatusLine {
    is_shown: Cell<bool>,
}

impl StatusLine {
    /// None unless standard error is a terminal that can erase a line.
    pub fn on_terminal() -> Option<Self> {
        let is_dumb = env::var_os("TERM").is_some_and(|name| name == "dumb");
        (io::stderr().is_terminal() && !is_dumb).then(|| Self { is_shown: Cell::new(false) })
    }

    pub fn show(&self, status: impl Display) {
        self.is_shown.set(true);
        write_error(&format!("{ERASE_LINE}flan: {status}"));
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if self.is_shown.get() {
            write_error(ERASE_LINE);
        }
    }
}

/// Runs `build`. Nothing of what is shown is left when it returns.
pub fn with_progress<T>(build: impl FnOnce(Progress) -> T) -> T {
    let Some(line) = StatusLine::on_terminal() else { return build(Progress::default()) };
    let progress = Progress::watched();
    thread::scope(|scope| {
        // Nothing is sent: the thread ends when `_building` is dropped.
        let (_building, ended) = mpsc::channel();
        let shown = progress.clone();
        // The build can do without the thread, if there is none to be had.
        BlockedSignals::during(|| {
            thread::Builder::new().spawn_scoped(scope, move || show(&line, &shown, &ended))
        })
        .ok();
        build(progress)
    })
}

fn show(line: &StatusLine, progress: &Progress, ended: &Receiver<()>) {
    let mut pause = DELAY;
    while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        line.show(progress);
        pause = INTERVAL;
    }
}
