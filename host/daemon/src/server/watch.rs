//! Noticing that a source file was saved.
//!
//! Directories are watched rather than files, since many editors save by renaming a new file over
//! the old. Only a file that was closed or moved into place counts, never one still being written.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::terminal;

/// Saves this close together are one change: "save all", or a formatter that runs after a save.
const SETTLE: Timespec = Timespec { tv_sec: 0, tv_nsec: 15_000_000 };
/// How often to look for new sources, and at those that no event will come for.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

pub struct Watcher {
    inotify: OwnedFd,
    /// No source was read before this.
    started: SystemTime,
    known: HashSet<PathBuf>,
    /// By watch and file name, the sources that go by that name.
    names: HashMap<i32, HashMap<OsString, BTreeSet<PathBuf>>>,
    /// Those that may have changed unseen: just before they were watched, or after their directory
    /// was removed, as a change of branch can do.
    unseen: BTreeSet<PathBuf>,
}

impl Watcher {
    /// Make it before any source is read.
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // Files are stamped by a clock that lags by a few milliseconds.
        let started = SystemTime::now() - Duration::from_millis(20);
        let (known, names, unseen) = Default::default();
        Ok(Self { inotify, started, known, names, unseen })
    }

    /// Follows these too.
    pub fn follow(&mut self, paths: &[PathBuf]) {
        for path in paths {
            if self.known.contains(path) {
                continue;
            }
            self.known.insert(path.clone());
            if let Err(error) = self.watch(path) {
                terminal::say(format_args!("cannot watch {}: {error}", path.display()));
            }
            let modified = fs::metadata(path).and_then(|file| file.modified());
            if modified.is_ok_and(|time| time >= self.started) {
                self.unseen.insert(path.clone());
            }
        }
    }

    /// Waits a little for a save, and gives the sources that it changed. That is the empty set if
    /// only some other Flan file was saved, which may be the import that an earlier save lacked.
    pub fn next_save(&mut self) -> Option<BTreeSet<PathBuf>> {
        let (mut saved, mut seen) = (BTreeSet::new(), false);
        loop {
            let patience = if seen { SETTLE } else { TICK };
            poll(&mut [PollFd::new(&self.inotify, PollFlags::IN)], Some(&patience)).ok();
            if !self.read_events(&mut saved) {
                return seen.then_some(saved);
            }
            seen = true;
        }
    }

    /// Whether any event was of interest.
    fn read_events(&mut self, saved: &mut BTreeSet<PathBuf>) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut found = false;
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                saved.extend(self.known.iter().cloned());
                found = true;
            } else if event.events().intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF) {
                let names = self.names.remove(&event.wd()).unwrap_or_default();
                self.unseen.extend(names.into_values().flatten());
            } else if let Some(name) = event.file_name() {
                let name = OsStr::from_bytes(name.to_bytes());
                let paths = self.names.get(&event.wd()).and_then(|names| names.get(name));
                found |= paths.is_some() || Path::new(name).extension() == Some("flan".as_ref());
                saved.extend(paths.into_iter().flatten().cloned());
            }
        }
        for path in self.unseen.clone() {
            if self.watch(&path).is_ok() {
                self.unseen.remove(&path);
                saved.insert(path);
                found = true;
            }
        }
        found
    }

    /// A symbolic link can be saved through or replaced, so both of its ends are watched.
    fn watch(&mut self, source: &Path) -> io::Result<()> {
        for path in [path::absolute(source)?, fs::canonicalize(source)?] {
            let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { continue };
            let events = WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::MOVE_SELF;
            let watch = inotify::add_watch(&self.inotify, directory, events)?;
            let names = self.names.entry(watch).or_default();
            names.entry(name.to_owned()).or_default().insert(source.to_owned());
        }
        Ok(())
    }
}
