//! Shows on a terminal how far a long build has come.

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

/// Runs `build`. Nothing of what is shown is left when it returns.
pub fn with_progress<T>(build: impl FnOnce(Progress) -> T) -> T {
    if !io::stderr().is_terminal() || env::var_os("TERM").is_some_and(|name| name == "dumb") {
        return build(Progress::default());
    }
    let progress = Progress::watched();
    thread::scope(|scope| {
        let ((_building, ended), shown) = (mpsc::channel(), progress.clone());
        // The build can do without it.
        BlockedSignals::during(|| {
            thread::Builder::new().spawn_scoped(scope, move || show(&shown, &ended))
        })
        .ok();
        build(progress)
    })
}

fn show(progress: &Progress, ended: &Receiver<()>) {
    let goes_on_after = |pause| ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
    let mut goes_on = goes_on_after(DELAY);
    while goes_on {
        write_error(&format!("{ERASE_LINE}flan: {progress}"));
        goes_on = goes_on_after(INTERVAL);
        if !goes_on {
            write_error(ERASE_LINE);
        }
    }
}
