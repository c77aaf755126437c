//! What another process shows, and a pseudo-terminal for it to show that on.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::live::eventually;

/// Text that one thread adds to while a test reads it in order. Clones share it.
#[derive(Clone, Default)]
pub struct Transcript(Arc<Mutex<Shown>>);

#[derive(Default)]
struct Shown {
    text: String,
    /// Where the last text that was waited for ends.
    read: usize,
}

impl Transcript {
    pub fn push(&self, text: &str) {
        self.lock().text.push_str(text);
    }

    pub fn whole(&self) -> String {
        self.lock().text.clone()
    }

    /// What has come after the last text that was waited for.
    pub fn unread(&self) -> String {
        let shown = self.lock();
        shown.text[shown.read..].to_owned()
    }

    /// Waits until `text` is in the unread part, and reads up to its end.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        eventually(&format!("the terminal shows {text:?}"), || {
            let mut shown = self.lock();
            let Some(start) = shown.text[shown.read..].find(text) else { return false };
            shown.read += start + text.len();
            true
        });
    }

    fn lock(&self) -> MutexGuard<'_, Shown> {
        self.0.lock().expect("nothing panics while it is held")
    }
}

/// The test's end of a new pseudo-terminal, and the path of the program's end.
pub fn pseudo_terminal() -> (File, PathBuf) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let own_end = File::from(openpt(flags).expect("a pseudo-terminal is free"));
    unlockpt(&own_end).expect("it is a pseudo-terminal");
    let name = ptsname(&own_end, Vec::new()).expect("it is a pseudo-terminal");
    (own_end, OsString::from_vec(name.into_bytes()).into())
}
