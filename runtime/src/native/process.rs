//! The start and end of a program, its arguments, and time.

use alloc::vec::Vec;
use core::cell::Cell;
use core::ffi::{CStr, c_char};

use super::failure::{self, Incident, Reason};
use super::lock::Lock;
use super::machine::Caller;
use super::memory::Slice;
use super::threading::presence;
use super::{clock, faults, output, sys};
use crate::abi::Site;

/// How long a blocking call may take to notice an interrupt.
pub const POLL_MILLISECONDS: i64 = 10;

static ARGUMENTS: Lock<Option<Slice<Slice<u8>>>> = Lock::new(None);

/// Sets what `args` gives. The copies last for ever, as literals do.
pub fn set_arguments(arguments: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    let copy = |argument: &[u8]| {
        let terminated = [argument, b"\0"].concat().leak();
        Slice::new(&terminated[..argument.len()])
    };
    let copies: Vec<_> = arguments.into_iter().map(|argument| copy(argument.as_ref())).collect();
    ARGUMENTS.with(|current| *current = Some(Slice::new(copies.leak())));
}

/// `args`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_arguments() -> Slice<Slice<u8>> {
    ARGUMENTS.with(|arguments| *arguments).unwrap_or(Slice::new(&[]))
}

/// Runs a program from its C `main`, and gives its exit status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_run_main(
    count: i32,
    arguments: *const *const c_char,
    start: extern "C" fn() -> i32,
) -> i32 {
    extern "C" fn run(start: extern "C" fn() -> i32, status: &mut i32) {
        *status = start();
    }
    faults::watch_process();
    super::thread::current().owns_globals.set(true);
    sys::start_program();
    super::tracking::start(super::tracking::Mode::Off);
    output::start();
    let mut status = 0;
    // SAFETY: these are `main`'s arguments, and `run` takes the two that it is given.
    unsafe {
        set_arguments(sys::arguments(count, arguments).skip(1));
        let words = [start as usize, &raw mut status as usize];
        Caller::default().call(run as *const () as usize, words, &Cell::new(0));
    }
    failure::last_status(output::finish(status))
}

entry! {
    /// `exit`.
    unsafe fn flan_exit(site: Site, status: i32) -> ! {
        Incident::here(Reason::Exit(status), site).fail()
    }
}

entry! {
    /// `sleep-ms`.
    unsafe fn flan_sleep(site: Site, milliseconds: i64) {
        let caller = Caller::of_entry();
        output::flush();
        let longest = failure::protection().map_or(i64::MAX, |_| POLL_MILLISECONDS * sys::MILLISECOND);
        let end = clock::system().saturating_add(milliseconds.max(0).saturating_mul(sys::MILLISECOND));
        loop {
            failure::poll(site, caller);
            let step @ 1.. = (end - clock::system()).min(longest) else { break };
            presence::blocking(|| sys::sleep(step));
        }
    }
}

/// libc's words for an error number.
#[unsafe(no_mangle)]
pub extern "C" fn flan_describe_errno(errno: i32) -> Slice<u8> {
    // SAFETY: for a number that the kernel gives, the text is static.
    Slice::new(unsafe { CStr::from_ptr(sys::strerror(errno)) }.to_bytes())
}
