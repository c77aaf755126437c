//! Tells whether a path still leads to the text that was read from it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// What a path led to at one moment. It differs once the file is written, made or removed, or a
/// link or a folder on the way leads elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(Option<Version>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Version {
    device: u64,
    inode: u64,
    size: u64,
    /// Unlike the time of modification, no program can set this one back.
    changed_at: (i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> Self {
        Self(fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| Version {
            device: file.dev(),
            inode: file.ino(),
            size: file.size(),
            changed_at: (file.ctime(), file.ctime_nsec()),
        }))
    }

    pub(crate) fn has_changed_since(self, time: SystemTime) -> bool {
        self.0.is_some_and(|Version { changed_at: (seconds, nanoseconds), .. }| {
            SystemTime::UNIX_EPOCH + Duration::new(seconds as u64, nanoseconds as u32) >= time
        })
    }

    pub fn is_missing(self) -> bool {
        self.0.is_none()
    }
}
