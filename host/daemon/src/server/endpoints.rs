//! Where the daemon listens, and the files that say so. None of them outlives the process.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{self, Path, PathBuf};
use std::{env, mem};

use flan_runtime::agent::keep_from_children;
use parking_lot::Mutex;

use crate::socket::project::{self, Claim};
use crate::socket::unix;
use crate::terminal;

/// Starts the name of the private directory that holds the socket, unless `--socket` places it.
const DIRECTORY_PREFIX: &str = "flan-dev-";

/// What this process has made, oldest first, with each file's inode.
static MADE: Mutex<Vec<(PathBuf, u64)>> = Mutex::new(Vec::new());

pub struct Endpoints {
    pub socket: UnixListener,
    pub tcp: Option<TcpListener>,
    path: PathBuf,
}

impl Endpoints {
    /// Listens for the project in `directory`. Clients that come early wait to be accepted.
    pub fn open(
        directory: &Path,
        socket: Option<&Path>,
        port: Option<u16>,
    ) -> Result<Self, String> {
        let claim = claim(directory, socket.is_some())?;
        let path = match socket {
            Some(path) => path::absolute(path),
            None => private_directory().map(|directory| directory.join("socket")),
        }
        .map_err(|error| format!("cannot find a place for the socket: {error}"))?;
        let socket = unix::listen(&path)
            .map_err(|error| format!("cannot listen on {}: {error}", path.display()))?;
        remove_at_exit(&path);
        let listen_on = |port| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                .map_err(|error| format!("cannot listen on port {port}: {error}"))
        };
        let endpoints = Self { socket, tcp: port.map(listen_on).transpose()?, path };
        keep_from_children(&endpoints.socket);
        endpoints.tcp.iter().for_each(keep_from_children);
        if let Some(claim) = claim {
            endpoints
                .record(directory, claim)
                .map_err(|error| format!("cannot write in {}: {error}", directory.display()))?;
        }
        Ok(endpoints)
    }

    /// Prints the lines that editors wait for.
    pub fn announce(&self) {
        let mut text =
            format!("nREPL server started on socket nrepl+unix:{}\n", self.path.display());
        if let Some(port) = self.port() {
            text += &format!(
                "nREPL server started on port {port} on host 127.0.0.1 - nrepl://127.0.0.1:{port}\n"
            );
        }
        io::stdout().write_all(text.as_bytes()).ok();
    }

    fn port(&self) -> Option<u16> {
        Some(self.tcp.as_ref()?.local_addr().ok()?.port())
    }

    fn record(&self, directory: &Path, mut claim: Claim) -> io::Result<()> {
        claim.record(&self.path)?;
        // It is held until the process ends.
        mem::forget(claim);
        if let Some(port) = self.port() {
            let path = directory.join(".nrepl-port");
            flan_linker::replace_file(&path, 0o600, |file| write!(file, "{port}"))?;
            remove_at_exit(&path);
        }
        Ok(())
    }
}

/// Claims the project's record. With `None` the daemon runs without it, and clients need `--socket`.
fn claim(directory: &Path, has_own_socket: bool) -> Result<Option<Claim>, String> {
    let record = directory.join(project::RECORD);
    let obstacle = match Claim::take(directory) {
        Ok(Some(claim)) => {
            remove_abandoned_socket(directory);
            remove_at_exit(&record);
            return Ok(Some(claim));
        }
        Ok(None) if has_own_socket => format!("another daemon keeps {}", record.display()),
        Ok(None) => {
            return Err(format!(
                "a daemon is already running in {}; use it with `flan repl`, \
                 or give this one a `--socket` of its own",
                directory.display()
            ));
        }
        Err(error) => format!("cannot write {}: {error}", record.display()),
    };
    terminal::say(format_args!("{obstacle}, so clients of this one need `--socket`"));
    Ok(None)
}

fn private_directory() -> io::Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(DIRECTORY_PREFIX).permissions(Permissions::from_mode(0o700));
    let base = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|base| base.is_dir());
    let directory = builder.tempdir_in(base.unwrap_or_else(env::temp_dir))?.keep();
    remove_at_exit(&directory);
    Ok(directory)
}

/// Removes the private directory of a daemon that was killed before it could.
fn remove_abandoned_socket(project: &Path) -> Option<()> {
    let socket = project::recorded(project)?;
    let directory = socket.parent()?;
    let is_private = directory.file_name()?.to_str()?.starts_with(DIRECTORY_PREFIX);
    if !is_private || !unix::is_stale(&socket) {
        return None;
    }
    fs::remove_file(&socket).ok()?;
    fs::remove_dir(directory).ok()
}

fn remove_at_exit(path: &Path) {
    let made = fs::symlink_metadata(path).map(|file| (path.to_owned(), file.ino()));
    MADE.lock().extend(made);
}

/// Removes what the daemon made, except where another file has since taken its place.
pub fn remove_files() {
    flan_linker::profilers::remove_perf_map(std::process::id());
    for (path, inode) in MADE.lock().drain(..).rev() {
        match fs::symlink_metadata(&path) {
            Ok(file) if file.ino() == inode && file.is_dir() => fs::remove_dir(path).ok(),
            Ok(file) if file.ino() == inode => fs::remove_file(path).ok(),
            _ => None,
        };
    }
}
