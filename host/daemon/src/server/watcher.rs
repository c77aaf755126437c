//! Noticing that source files were saved, and gathering those saved together into one change.
//!
//! What has changed is decided by each path's [`Stamp`], which is looked at four times a second. That
//! sees through moved folders and repointed links, and finds files that did not exist. Events from
//! the sources' directories add what a stamp cannot: they come at once, and they tell whether a
//! writer has finished.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::mem::{self, MaybeUninit};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use flan_session::Stamp;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::terminal;

/// How often to look at the stamps, and for new sources.
const TICK: Duration = Duration::from_millis(250);

// A change is whole once the sources have been quiet for one of these times.
/// Every source has been saved, so only a formatter may follow.
const QUIET_AFTER_ALL: Duration = Duration::from_millis(15);
/// An editor that saves all its files may be on its way to the next.
const QUIET_AFTER_SOME: Duration = Duration::from_millis(50);
/// A source is still open for writing, or has been removed and may be about to come back.
const QUIET_WHILE_INCOMPLETE: Duration = Duration::from_millis(500);
/// The longest that a change is held back, by git or by files that never come to rest.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// A directory's watch descriptor, and a name in that directory.
type DirectoryEntry = (i32, OsString);

struct WatchedFile {
    stamp: Stamp,
    /// Where the file really is, past any links. None if its directory cannot be watched.
    entry: Option<DirectoryEntry>,
}

pub struct Watcher {
    inotify: OwnedFd,
    sources: BTreeMap<PathBuf, WatchedFile>,
    /// Every entry that a source has had.
    entries: HashSet<DirectoryEntry>,
    /// Those that a writer has changed and not closed.
    unfinished: HashSet<DirectoryEntry>,
    /// Those closed since the stamps were looked at. Two writes within one tick of the clock can
    /// leave the same stamp.
    closed: HashSet<DirectoryEntry>,
    /// The change that is being gathered.
    changed: BTreeSet<PathBuf>,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            sources: BTreeMap::new(),
            entries: HashSet::new(),
            unfinished: HashSet::new(),
            closed: HashSet::new(),
            changed: BTreeSet::new(),
        })
    }

    /// Follows these too. Each comes with its stamp from when the compiler looked for it.
    pub fn follow(&mut self, sources: &[(PathBuf, Stamp)]) {
        for (path, stamp) in sources {
            if !self.sources.contains_key(path) {
                let entry = watch(&self.inotify, path);
                self.entries.extend(entry.clone());
                self.sources.insert(path.clone(), WatchedFile { stamp: *stamp, entry });
            }
        }
    }

    /// Waits a little for a save, and gives the sources that it changed.
    pub fn next_save(&mut self) -> Option<BTreeSet<PathBuf>> {
        self.listen(TICK);
        if !self.compare_stamps() {
            return None;
        }
        let began = Instant::now();
        let mut stirred = began;
        while began.elapsed() < LONGEST_WAIT {
            let left = self.quiet_needed().saturating_sub(stirred.elapsed());
            if left.is_zero() && !self.is_git_at_work() {
                break;
            }
            let pause = if left.is_zero() { QUIET_AFTER_ALL } else { left.min(QUIET_AFTER_SOME) };
            if self.listen(pause) | self.compare_stamps() {
                stirred = Instant::now();
            }
        }

        let (gone, mut saved): (BTreeSet<_>, _) = mem::take(&mut self.changed)
            .into_iter()
            .partition(|path| self.sources[path].stamp.is_missing());
        // Closing it will make it a change of its own.
        saved.retain(|path| !self.is_unfinished(&self.sources[path]));
        if saved.is_empty() {
            for path in gone {
                terminal::say(format_args!("{} is gone; the program is unchanged", path.display()));
            }
            return None;
        }
        Some(saved)
    }

    fn quiet_needed(&self) -> Duration {
        let mut changed = self.changed.iter().map(|path| &self.sources[path]);
        if changed.any(|source| source.stamp.is_missing() || self.is_unfinished(source)) {
            QUIET_WHILE_INCOMPLETE
        } else if self.changed.len() < self.sources.len() {
            QUIET_AFTER_SOME
        } else {
            QUIET_AFTER_ALL
        }
    }

    fn is_unfinished(&self, source: &WatchedFile) -> bool {
        source.entry.as_ref().is_some_and(|entry| self.unfinished.contains(entry))
    }

    /// Git holds its index's lock while it writes a working tree, where large files may come between
    /// two sources. An old lock is that of a git which has crashed, or waits for a commit message.
    fn is_git_at_work(&self) -> bool {
        let age = |folder: &Path| {
            fs::metadata(folder.join(".git/index.lock")).ok()?.modified().ok()?.elapsed().ok()
        };
        let mut folders = self.changed.first().into_iter().flat_map(|path| path.ancestors());
        folders.any(|folder| age(folder).is_some_and(|age| age < LONGEST_WAIT))
    }

    /// Adds the sources that differ to the change. Whether there were any.
    fn compare_stamps(&mut self) -> bool {
        let (closed, mut found) = (mem::take(&mut self.closed), false);
        for (path, source) in &mut self.sources {
            let stamp = Stamp::of(path);
            if stamp != source.stamp || source.entry.as_ref().is_some_and(|it| closed.contains(it))
            {
                *source = WatchedFile { stamp, entry: watch(&self.inotify, path) };
                self.entries.extend(source.entry.clone());
                self.changed.insert(path.clone());
                found = true;
            }
        }
        found
    }

    /// Waits for something to happen to a source, or to an editor's copy of one. Whether it did.
    fn listen(&mut self, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let left = left.try_into().expect("it is under a second");
            poll(&mut [PollFd::new(&self.inotify, PollFlags::IN)], Some(&left)).ok();
            if self.read_events() {
                return true;
            }
        }
        false
    }

    fn read_events(&mut self) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut found = false;
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                // The event for a close may be among those that were lost.
                self.closed.extend(self.unfinished.drain());
                found = true;
            }
            let Some(name) = event.file_name() else { continue };
            let entry = (event.wd(), OsStr::from_bytes(name.to_bytes()).to_owned());
            if !self.entries.contains(&entry) {
                // An editor's copy, such as `main.flan~`, shows that a save is still under way.
                found |= name.to_string_lossy().contains(".flan");
                continue;
            }
            found = true;
            if event.events().contains(ReadFlags::MODIFY) {
                self.unfinished.insert(entry);
            } else {
                self.unfinished.remove(&entry);
                self.closed
                    .extend(event.events().contains(ReadFlags::CLOSE_WRITE).then_some(entry));
            }
        }
        found
    }
}

/// Watches the directory rather than the file, since many editors save by renaming a new file over
/// the old.
fn watch(inotify: &OwnedFd, source: &Path) -> Option<DirectoryEntry> {
    let path = fs::canonicalize(source).unwrap_or_else(|_| source.into());
    let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
    let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
    let directory = inotify::add_watch(inotify, path.parent()?, writes | names).ok()?;
    Some((directory, path.file_name()?.to_owned()))
}
