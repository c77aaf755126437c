//! What happens when code cannot go on: a protected call takes over, or else the process ends.

use core::fmt::{self, Write};
use core::ptr;
use core::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

use super::chain::{self, Exit};
use super::conditions::{ActiveRestart, Error};
use super::faults::Fault;
use super::machine::Caller;
use super::text::Text;
use super::threading::presence;
use super::{backtrace, output, sites, sys};
use crate::abi::{Form, Site};

/// The status of a program that ends in an unhandled error or a fault.
pub const FAILED: i32 = 1;

/// The most bytes of a condition that a report shows.
pub const CONDITION_LIMIT: usize = 16 << 10;

#[derive(Clone, Copy)]
pub enum Reason<'a> {
    /// No handler took it.
    Error(&'a Error<'a>),
    Fault(Fault),
    Exit(i32),
    Macro {
        form: &'a Form,
        message: &'a [u8],
    },
    Interrupted,
    /// A restart outside the innermost protected call was invoked.
    Transfer {
        target: ActiveRestart,
        arguments: &'a [u8],
    },
    /// Whoever made the innermost protected call asked to leave it.
    Unwound,
}

#[derive(Clone, Copy)]
pub struct Incident<'a> {
    pub reason: Reason<'a>,
    pub site: Site,
    /// Null, or the names of inlined frames, a line each, ended by NUL.
    pub inlined: *const u8,
    pub caller: Caller,
}

/// Whoever made a protected call.
pub trait Supervisor {
    /// Deals with an incident. It returns only to go on after an interrupt.
    fn take(&self, incident: Incident<'_>, exit: &Exit);

    /// Whether this thread was asked to stop since the last time that this said so.
    fn take_interrupt(&self) -> bool;
}

/// A protected call, as the chain knows it.
pub struct Protection<'a> {
    pub supervisor: &'a dyn Supervisor,
    pub exit: Exit,
    pub inherits_restarts: bool,
    /// Where allocations go outside any `with-arena`, or null for the heap.
    pub arena: *mut super::arena::Arena,
    /// Present if it runs a macro, whose arenas all end with it.
    pub macro_memory: Option<&'a super::arena::MacroMemory>,
}

/// The innermost protected call.
pub fn protection() -> Option<&'static Protection<'static>> {
    super::thread::current().protection.get()
}

impl Incident<'_> {
    /// An incident in the `entry!` function that is running.
    pub fn here(reason: Reason<'_>, site: Site) -> Incident<'_> {
        Incident { reason, site, inlined: ptr::null(), caller: Caller::of_entry() }
    }

    #[cold]
    pub fn fail(self) -> ! {
        output::drop_unfinished();
        presence::come_back();
        // A debugger sees a fault by itself.
        let tell_debugger = || {
            if let Reason::Error(_) = self.reason {
                sys::debugger::stop_if_attached();
            }
        };
        if let Some(protection) = protection() {
            tell_debugger();
            protection.supervisor.take(self, &protection.exit);
        }
        let status = match self.reason {
            Reason::Exit(status) => status,
            _ => {
                take_turn_to_report();
                self.report();
                tell_debugger();
                FAILED
            }
        };
        if let Reason::Fault(_) = self.reason {
            // Memory may be corrupt, so no more of the program runs.
            sys::_exit(status);
        }
        let _ = REPORTING.compare_exchange(sys::thread_id(), 0, SeqCst, SeqCst);
        chain::unwind_all(self.caller);
        sys::exit(last_status(output::finish(status)))
    }

    /// Writes the report to standard error. For a fault it allocates nothing, and waits for no lock
    /// for long.
    fn report(&self) {
        let is_fault = matches!(self.reason, Reason::Fault(_));
        let out =
            &mut if is_fault { output::Stderr::after_fault() } else { output::Stderr::Stream };
        let mut headline = Text::with_limit(CONDITION_LIMIT);
        headline.write_or_elide(|text| self.reason.describe(text));
        out.write(b"error: ");
        out.write(&headline);
        let _ = write_position(out, self.site);
        let _ = out.write_str("\n");
        // A backtrace takes the dynamic linker's lock.
        if is_fault {
            end_in_any_case();
        }
        let mut first = true;
        backtrace::walk(self, &mut |line| {
            let _ = write_frame(out, core::mem::take(&mut first), line);
        });
    }
}

/// The thread that is writing a report or ending the process, or 0.
static REPORTING: AtomicUsize = AtomicUsize::new(0);
/// The last thread that wrote a report, or 0.
static LAST_FAILED: AtomicUsize = AtomicUsize::new(0);

/// Waits until no other thread is reporting or ending the process, but not for long: that one may
/// be waiting for this one.
fn take_turn() {
    const PATIENCE_MILLISECONDS: usize = 2000;
    let own = sys::thread_id();
    for _ in 0..PATIENCE_MILLISECONDS {
        if !REPORTING.compare_exchange(0, own, SeqCst, SeqCst).is_err_and(|holder| holder != own) {
            return;
        }
        sys::sleep(sys::MILLISECOND);
    }
}

fn take_turn_to_report() {
    take_turn();
    LAST_FAILED.store(sys::thread_id(), SeqCst);
}

/// Comes just before C's `exit`, which two threads must not run at once. A failing thread's defers
/// may be what let this one finish, so that failure decides the status.
pub fn last_status(status: i32) -> i32 {
    take_turn();
    if [0, sys::thread_id()].contains(&LAST_FAILED.load(SeqCst)) { status } else { FAILED }
}

/// Ends the process in a few seconds, in case this thread comes to wait on a lock that a fault has
/// left held.
pub fn end_in_any_case() {
    const PATIENCE_SECONDS: u32 = 5;
    sys::faults::fail_after(PATIENCE_SECONDS);
}

/// Ends a process in which nothing can go on, not even a break loop.
#[cold]
pub fn end_now(reason: &str) -> ! {
    let _ = writeln!(output::Stderr::after_fault(), "error: {reason}");
    sys::quick_exit(FAILED)
}

impl Reason<'_> {
    /// One line that says what happened.
    pub fn describe(&self, text: &mut Text) -> fmt::Result {
        match *self {
            Self::Error(error) => {
                text.write_str(UNHANDLED)?;
                (error.describe)(text)
            }
            Self::Fault(fault) => write!(text, "{fault}"),
            Self::Macro { message, .. } => text.write(message),
            // Only a protected call has these, or else they are no failure.
            Self::Exit(_) | Self::Interrupted | Self::Transfer { .. } | Self::Unwound => Ok(()),
        }
    }
}

/// What comes before the condition in a report.
pub const UNHANDLED: &str = "unhandled ";

/// Writes a report's second line, if the site is known.
pub fn write_position(out: &mut dyn Write, site: Site) -> fmt::Result {
    sites::Position::of(site).map_or(Ok(()), |position| write!(out, "\n  at {position}"))
}

/// Writes one line of a report's backtrace.
pub fn write_frame(out: &mut dyn Write, first: bool, line: &dyn fmt::Display) -> fmt::Result {
    writeln!(out, "{}  {line}", if first { "backtrace:\n" } else { "" })
}

/// How many threads have been asked to stop. Dev and macro builds poll it.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub static flan_poll_flag: AtomicI32 = AtomicI32::new(0);

/// Stops here if this thread was asked to.
pub fn poll(site: Site, caller: Caller) {
    presence::check_in();
    take_interrupt(site, caller);
}

/// As [`poll`], for a thread that is about to check in somewhere better.
pub fn take_interrupt(site: Site, caller: Caller) {
    if let Some(protection) = protection()
        && protection.supervisor.take_interrupt()
    {
        let incident = Incident { reason: Reason::Interrupted, site, inlined: ptr::null(), caller };
        let errno = sys::errno();
        protection.supervisor.take(incident, &protection.exit);
        sys::set_errno(errno);
    }
}

entry! {
    /// Called when `flan_poll_flag` is not zero.
    unsafe fn flan_poll(site: Site) {
        poll(site, Caller::of_entry());
    }
}

entry! {
    /// Called when C has returned to a thread that the agent wants: its `is_calm` is zero.
    unsafe fn flan_back_from_c() {
        // The call may have been cut short so that the thread can be unwound, and then the program
        // must not see its result. After any other, it may be about to `defer` something.
        match sys::errno() {
            sys::EINTR => poll(Site(0), Caller::of_entry()),
            _ => presence::check_in(),
        }
    }
}
