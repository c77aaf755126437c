//! The start and end of a program, its arguments, and time.

use alloc::vec::Vec;
use core::arch::x86_64::{__cpuid, __cpuid_count, _xgetbv};
use core::cell::Cell;
use core::ffi::{CStr, c_char};

use super::failure::{self, Incident, Reason};
use super::lock::Lock;
use super::machine::Caller;
use super::memory::{Slice, borrow};
use super::sys::{self, Time};
use super::threading::presence;
use super::{clock, faults, output};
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

/// Ends the program with a message, unless the processor has all that the psABI lists for x86-64-v3.
#[unsafe(no_mangle)]
pub extern "C" fn flan_require_x86_64_v3() {
    const MESSAGE: &str = "error: this program was built for x86-64-v3, and this processor lacks \
        AVX2 or another of its features; build it again without --cpu\n";
    /// FMA, MOVBE, OSXSAVE, AVX and F16C, in leaf 1.
    const FEATURES: u32 = 1 << 12 | 1 << 22 | 1 << 27 | 1 << 28 | 1 << 29;
    /// BMI1, AVX2 and BMI2, in leaf 7.
    const LATER_FEATURES: u32 = 1 << 3 | 1 << 5 | 1 << 8;
    const LZCNT: u32 = 1 << 5;
    const SYSTEM_SAVES_YMM: u64 = 0b110;
    let is_v3 = __cpuid(1).ecx & FEATURES == FEATURES
        // SAFETY: OSXSAVE says that the instruction can be used.
        && unsafe { _xgetbv(0) } & SYSTEM_SAVES_YMM == SYSTEM_SAVES_YMM
        && __cpuid_count(7, 0).ebx & LATER_FEATURES == LATER_FEATURES
        && __cpuid(0x8000_0001).ecx & LZCNT != 0;
    if !is_v3 {
        // SAFETY: the message has that length, and nothing has started that must be finished.
        unsafe {
            sys::write(2, MESSAGE.as_ptr(), MESSAGE.len());
            sys::_exit(1);
        }
    }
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
    output::start();
    let mut status = 0;
    // SAFETY: these are `main`'s arguments, and `run` takes the two that it is given.
    unsafe {
        // A closed pipe ends the program quietly, even if its parent ignores the signal.
        sys::sigaction(sys::SIGPIPE, &sys::SignalAction::default(), None);
        let arguments = borrow(arguments, count as usize).iter().skip(1);
        set_arguments(arguments.map(|&argument| CStr::from_ptr(argument).to_bytes()));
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
        let longest = failure::protection().map_or(i64::MAX, |_| POLL_MILLISECONDS * 1_000_000);
        let end = clock::system().saturating_add(milliseconds.max(0).saturating_mul(1_000_000));
        loop {
            failure::poll(site, caller);
            let step @ 1.. = (end - clock::system()).min(longest) else { break };
            let time = Time { seconds: step / 1_000_000_000, nanoseconds: step % 1_000_000_000 };
            presence::blocking(|| sys::nanosleep(&time, None));
        }
    }
}

/// libc's words for an error number.
#[unsafe(no_mangle)]
pub extern "C" fn flan_describe_errno(errno: i32) -> Slice<u8> {
    // SAFETY: for a number that the kernel gives, the text is static.
    Slice::new(unsafe { CStr::from_ptr(sys::strerror(errno)) }.to_bytes())
}
