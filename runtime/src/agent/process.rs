//! Making the process behave for the program as an executable's would: in a child that it forks, and
//! at a broken pipe.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{mem, ptr};

use libc::{SIGHUP, SIGINT, SIGPIPE, SIGTERM};
use parking_lot::Mutex;

use super::activity::Purpose;
use super::{AGENT, hosted, mailbox, threads};
use crate::guard::{self, BlockedSignals};
use crate::native::{failure, faults, output, sys, thread};

const SIGNALS: [i32; 4] = [SIGHUP, SIGINT, SIGPIPE, SIGTERM];

/// The handlers that the daemon has for those.
static HANDLERS: OnceLock<[usize; SIGNALS.len()]> = OnceLock::new();
static PRIVATE: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());
static IS_FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// A signal that is sent to a new child waits until that has the handlers that it should.
    static WHILE_FORKING: Cell<Option<BlockedSignals>> = const { Cell::new(None) };
}

/// Keeps a descriptor that is never closed from the children that the program forks, which may
/// outlive the daemon.
pub fn keep_from_children(descriptor: impl AsFd) {
    PRIVATE.lock().push(descriptor.as_fd().as_raw_fd());
}

/// Whether this process is a child that the program forked.
pub fn is_forked_child() -> bool {
    IS_FORKED.load(Relaxed)
}

pub(super) fn prepare() {
    extern "C" fn before() {
        hosted::forks::before();
        WHILE_FORKING.set(Some(BlockedSignals::new()));
    }
    extern "C" fn in_parent() {
        WHILE_FORKING.take();
        hosted::forks::after();
    }
    // SAFETY: the functions are of the type that this asks for.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    if hosted::is_hosted() {
        // Every handler is the host's own.
        HANDLERS.get_or_init(|| SIGNALS.map(|_| libc::SIG_IGN));
        return;
    }
    // Rust ignores the signal, which the programs that this one runs would inherit.
    let flags = sys::SA_SIGINFO | sys::SA_ONSTACK | sys::SA_NODEFER;
    let handler = at_broken_pipe as *const () as usize;
    // SAFETY: the handler is of the type that this asks for.
    unsafe {
        sys::sigaction(SIGPIPE, &sys::SignalAction { handler, flags, ..Default::default() }, None);
    }
    HANDLERS.get_or_init(|| SIGNALS.map(|signal| action_of(signal).sa_sigaction));
}

pub(super) fn action_of(signal: i32) -> libc::sigaction {
    // SAFETY: it only fills in plain data.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// What would end an executable stops a live program. But the daemon outlives its terminal.
extern "C" fn at_broken_pipe(signal: i32, info: &sys::SignalInfo, context: &sys::SignalContext) {
    let has_gone = |descriptor| {
        let mut request = sys::Poll { descriptor, events: 0, returned: 0 };
        // SAFETY: there is one request.
        unsafe { sys::poll(&mut request, 1, 0) > 0 }
    };
    let errno = sys::errno();
    if failure::protection().is_some() && !has_gone(1) && !has_gone(2) {
        faults::handle(signal, info, context);
    }
    sys::set_errno(errno);
}

/// The child has none of the daemon's threads, so from here on it is a plain program.
extern "C" fn in_child() {
    if !IS_FORKED.swap(true, Relaxed) {
        let private = PRIVATE.try_lock();
        // SAFETY: nothing in the child uses them.
        private.iter().flat_map(|all| all.iter()).for_each(|&it| _ = unsafe { sys::close(it) });
    }
    for (signal, &daemons) in SIGNALS.into_iter().zip(HANDLERS.wait()) {
        if action_of(signal).sa_sigaction == daemons && daemons != libc::SIG_IGN {
            // SAFETY: it is the default action.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
    }
    AGENT.set(None);
    threads::close();
    mailbox::close();
    output::divert(None);
    thread::current().output_limit.set(0);
    guard::stop_protecting();
    WHILE_FORKING.take();
    hosted::forks::after();
}

/// Passes on what an activity gave, except in a forked child, which ends with it.
pub(super) fn end_if_forked(purpose: Purpose, result: i32) -> i32 {
    if is_forked_child() {
        sys::exit(output::finish(if purpose == Purpose::Main { result } else { 0 }));
    }
    result
}
