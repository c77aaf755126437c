//! `.flan-dev`, the file beside a program that holds the path of its daemon's socket.
//!
//! The daemon keeps it locked, so a live record is told from a stale one without a race.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

pub const RECORD: &str = ".flan-dev";

/// The right to speak for a directory. It lasts as long as this value, or the process.
pub struct Claim(File);

impl Claim {
    /// `None` if a running daemon holds it.
    pub fn take(directory: &Path) -> io::Result<Option<Self>> {
        let path = directory.join(RECORD);
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        loop {
            let file = File::from(rustix::fs::open(&path, flags, Mode::RUSR | Mode::WUSR)?);
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                locked => locked?,
            }
            // The daemon before may have removed this file between the opening and the locking.
            if file.metadata()?.nlink() > 0 {
                return Ok(Some(Self(file)));
            }
        }
    }

    pub fn record(&mut self, socket: &Path) -> io::Result<()> {
        flan_runtime::agent::keep_from_children(&self.0);
        self.0.set_len(0)?;
        self.0.write_all(socket.as_os_str().as_bytes())
    }
}

/// The socket recorded in `directory`.
pub fn recorded(directory: &Path) -> Option<PathBuf> {
    let text = fs::read(directory.join(RECORD)).ok()?;
    let path = text.strip_suffix(b"\n").unwrap_or(&text);
    (!path.is_empty()).then(|| directory.join(OsStr::from_bytes(path)))
}

/// The socket recorded in `directory`, or in the nearest directory above it that has one.
pub fn find(directory: &Path) -> Option<PathBuf> {
    directory.ancestors().find_map(recorded)
}
