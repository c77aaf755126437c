//! Unix sockets that only their owner can use, at paths of any length.
//!
//! A socket address holds 108 bytes, so a path is reached through a descriptor in `/proc/self/fd`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process;

use rustix::fs::{Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// How many clients can wait to be accepted, as they do while the program is first compiled.
const BACKLOG: i32 = 1024;

/// Listens at an absolute path. A socket that nobody serves is replaced; nothing else ever is.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let directory = File::open(path.parent().ok_or(ErrorKind::IsADirectory)?)?;
    // Two daemons that start together must not both find the old socket stale.
    directory.lock()?;
    if let Ok(existing) = fs::symlink_metadata(path) {
        if !existing.file_type().is_socket() {
            return Err(io::Error::other("it exists, and is not a socket"));
        }
        if !is_stale(path) {
            return Err(io::Error::other("a daemon is already running there"));
        }
    }

    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // The file takes the socket's mode, so there is no moment when others can open it.
    rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    // `path` may be too long to bind. Renaming also means that it never names a socket that is not
    // yet listening, which would pass for a stale one.
    let temporary = format!("/proc/self/fd/{}/.flan-{}", directory.as_raw_fd(), process::id());
    net::bind(&socket, &SocketAddrUnix::new(temporary.as_str())?)?;
    net::listen(&socket, BACKLOG)?;
    fs::rename(&temporary, path).inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    Ok(socket.into())
}

/// Connects, unless the other end is another user's: code must not be sent to a stranger.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    let stream = open(path)?;
    if is_own(&stream) { Ok(stream) } else { Err(io::Error::other("it belongs to another user")) }
}

/// Whether the process at the other end runs as this one's user.
pub fn is_own(stream: &UnixStream) -> bool {
    net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// Whether `path` is a socket that is known to have no listener.
pub fn is_stale(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && open(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

fn open(path: &Path) -> io::Result<UnixStream> {
    let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    UnixStream::connect(format!("/proc/self/fd/{}", file.as_raw_fd()))
}
