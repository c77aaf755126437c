//! A temporary working directory, with a cache and a data directory of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Backend, Run, binaries};

/// Where a test keeps its files. Everything in it goes when it is dropped.
pub struct Sandbox {
    directory: TempDir,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let directory = TempDir::with_prefix("flan-").expect("a temporary directory can be made");
        Self { directory }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// `XDG_CACHE_HOME` for this sandbox's commands.
    pub fn cache_home(&self) -> PathBuf {
        self.path().join(".cache")
    }

    /// `XDG_DATA_HOME` for this sandbox's commands.
    pub fn data_home(&self) -> PathBuf {
        self.path().join(".data")
    }

    /// Writes a file, and the directories above it. Returns its full path.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().expect("it is inside the sandbox"))
            .and_then(|()| fs::write(&path, contents))
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }

    /// Makes what `write` does one change to a daemon, whose watcher waits while git holds its lock.
    pub fn save_together(&self, write: impl FnOnce()) {
        let lock = self.write(".git/index.lock", "");
        write();
        fs::remove_file(lock).expect("it was just written");
    }

    /// `flan`, run in this directory and away from the user's cache, plugins and history.
    pub fn flan(&self) -> Command {
        self.command(binaries::flan())
    }

    /// Any program, run as [`Self::flan`] is.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path())
            .env("XDG_CACHE_HOME", self.cache_home())
            .env("XDG_DATA_HOME", self.data_home())
            .env("XDG_STATE_HOME", self.path().join(".state"))
            .env_remove("FLAN_BACKEND_PATH");
        command
    }

    /// Runs gcc with these words, and panics if it fails.
    #[track_caller]
    pub fn gcc(&self, words: &str) {
        self.tool("gcc", "gcc").args(words.split_whitespace()).run().success();
    }

    /// An outside program, run as [`Self::flan`] is. See [`binaries::tool`].
    pub fn tool(&self, program: &str, package: &str) -> Command {
        self.command(binaries::tool(program, package).get_program())
    }

    /// [`Self::flan`] with the options that select `backend`.
    pub fn flan_on(&self, backend: Backend) -> Command {
        let mut command = self.flan();
        command.args(backend.options());
        command
    }
}
