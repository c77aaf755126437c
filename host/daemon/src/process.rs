//! The two things that the daemon needs of its process and that safe Rust lacks.

#![allow(unsafe_code)]

use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::{fs, io};

use rustix::io::{FdFlags, fcntl_setfd};

/// Runs `action` when C's `exit` is called, as a merged program's libraries may do.
pub fn at_exit(action: extern "C" fn()) {
    // SAFETY: the function is part of this executable, so it is there until the end.
    unsafe { libc::atexit(action) };
}

/// Takes the socket that the parent process left open as `descriptor`. Call it once, at the start.
pub fn inherited_socket(descriptor: RawFd) -> io::Result<UnixStream> {
    fs::symlink_metadata(format!("/proc/self/fd/{descriptor}"))?;
    // SAFETY: it is open, and this process has as yet opened nothing that could own it.
    let socket = unsafe { UnixStream::from_raw_fd(descriptor) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    Ok(socket)
}
