//! What the daemon needs of its process, and safe Rust lacks.

#![allow(unsafe_code)]

use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, set_parent_process_death_signal};

unsafe extern "C" {
    fn at_quick_exit(action: extern "C" fn()) -> i32;
}

/// Runs `action` when C's `exit` is called, as a merged program's libraries may do, or
/// `quick_exit`, as the runtime does when it cannot go on.
pub fn at_exit(action: extern "C" fn()) {
    // SAFETY: the function is part of this executable, so it is there until the end.
    unsafe {
        libc::atexit(action);
        at_quick_exit(action);
    }
}

/// Takes every signal again, in a process that one of the daemon's threads has started.
pub fn unblock_signals() {
    // SAFETY: all zeros is the empty set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
}

/// Has the process that `command` starts take every signal, and be killed when this thread ends.
pub fn tie_to_this_thread(command: &mut Command) {
    let prepare = || {
        unblock_signals();
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: it only makes system calls.
    unsafe { command.pre_exec(prepare) };
}

/// Whether the keys of a terminal send their signals to this process, and so to its children.
pub fn is_in_foreground() -> bool {
    // SAFETY: both only give a number.
    (0..=2).any(|descriptor| unsafe { libc::tcgetpgrp(descriptor) == libc::getpgrp() })
}

/// Takes the socket that the parent process left open as `descriptor`. Call it once, at the start.
pub fn inherited_socket(descriptor: RawFd) -> io::Result<UnixStream> {
    fs::symlink_metadata(format!("/proc/self/fd/{descriptor}"))?;
    // SAFETY: it is open, and this process has as yet opened nothing that could own it.
    let socket = unsafe { UnixStream::from_raw_fd(descriptor) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    Ok(socket)
}
