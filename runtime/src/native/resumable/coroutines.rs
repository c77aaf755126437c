//! Starting, resuming and freeing coroutines.

use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;
use core::{mem, ptr};

use super::holders::{Handle, Holder, State};
use super::{frames, watcher};
use crate::abi::Site;
use crate::abi::resumable::{HANDED_OVER, HeapFrame, NOWHERE, Passed};
use crate::native::chain::{self, Exit, Record, RecordKind};
use crate::native::conditions::builtin_string_error;
use crate::native::machine::Caller;
use crate::native::memory::Slice;

/// Signals a `CoroutineError`, in the `entry!` function that is running.
#[cold]
pub fn coroutine_error(site: Site, inlined: *const u8, reason: &'static str) -> ! {
    let reason = Slice::new(reason.as_bytes());
    builtin_string_error(site, inlined, "std/CoroutineError", ("reason", reason))
}

/// Ends a coroutine that a condition or a restart has left. On the chain, it marks one that runs.
///
/// # Safety
/// This thread has claimed it, and its frames have been unwound.
// A function that can be inlined may have several addresses.
#[inline(never)]
unsafe extern "C" fn unwound(coroutine: &'static Holder) {
    // SAFETY: as the caller promises.
    unsafe { coroutine.vacate() }
}

/// On the chain, it marks where the unwinding of a coroutine that is being freed ends. It does
/// something, so that no other function can share its address.
#[inline(never)]
extern "C" fn cancelling(exit: &Exit) {
    core::hint::black_box(exit);
}

/// The environment of a record that is a `defer` of `action`.
fn marked_by(record: &Record, action: *const ()) -> Option<usize> {
    match record.kind {
        RecordKind::Defer { action: own, environment } if own == action as usize => {
            Some(environment)
        }
        _ => None,
    }
}

/// Runs `enter` with the address of the outermost frame's code, and of what to pass to that.
///
/// # Safety
/// This thread has claimed the coroutine.
#[inline(always)]
unsafe fn entering(coroutine: &'static Holder, enter: impl FnOnce(usize, usize)) {
    let frame = coroutine.frame();
    let passed = Passed { frame, environment: 0, site: 0, result: 0 };
    let (action, environment) = (unwound as *const () as usize, ptr::from_ref(coroutine) as usize);
    // SAFETY: the caller has claimed the coroutine, so this is a frame.
    let code = unsafe { (*frame).routine.code };
    chain::with(RecordKind::Defer { action, environment }, || {
        enter(code, &raw const passed as usize)
    });
}

/// Runs a coroutine's `defer`s, and frees it.
///
/// # Safety
/// This thread has claimed it, and does not use it again.
unsafe fn cancel(coroutine: &'static Holder, caller: Caller) {
    // SAFETY: its frames are this thread's, and the exit outlives its record.
    unsafe {
        if (*coroutine.frame()).place != NOWHERE {
            frames::chain(coroutine.frame()).for_each(|frame| (*frame).is_cancelled = 1);
            let exit = Exit::new(ptr::null_mut());
            let (action, environment) =
                (cancelling as *const () as usize, &raw const exit as usize);
            entering(coroutine, |code, passed| {
                exit.run(RecordKind::Defer { action, environment }, caller, code, passed);
            });
        }
        coroutine.vacate();
    }
}

enum Claim {
    Taken,
    Finished,
    Running,
}

/// Makes a coroutine this thread's to run, in one step, since a change or a thread may want it too.
#[inline(never)]
fn claim(coroutine: &Holder, handle: Handle, site: Site) -> Claim {
    loop {
        match coroutine.state() {
            _ if coroutine.handle() != handle => return Claim::Finished,
            State::Running => return Claim::Running,
            State::Changing => watcher().wait_for_change(site),
            state @ (State::Suspended | State::Watched) => {
                if coroutine.claim(handle, state, State::Running) {
                    return Claim::Taken;
                }
            }
            State::Vacant | State::Callback => return Claim::Finished,
        }
    }
}

/// Deals with all but a plain yield, and says whether the coroutine is unfinished.
///
/// # Safety
/// This thread has claimed it, and its code has returned.
#[inline(never)]
unsafe fn settle(coroutine: &'static Holder, caller: Caller) -> bool {
    let frame = coroutine.frame();
    // SAFETY: as the caller promises.
    unsafe {
        if (*frame).place == NOWHERE {
            coroutine.vacate();
            return false;
        }
        if (*frame).place == HANDED_OVER {
            coroutine.set_frame(mem::take(&mut (*frame).callee));
            frames::free_chain(frame);
        }
        if coroutine.is_abandoned.load(Relaxed) {
            cancel(coroutine, caller);
            return false;
        }
    }
    coroutine.set_state(at_rest(coroutine.is_live));
    true
}

#[inline(always)]
fn at_rest(is_live: bool) -> State {
    if is_live { State::Watched } else { State::Suspended }
}

/// Makes a Coroutine of a frame that has a function and its arguments.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_coroutine(frame: *mut HeapFrame) -> Handle {
    // SAFETY: compiled code gives a new frame.
    unsafe { Holder::occupy(frame, at_rest(frames::is_live(frame))) }
}

entry! {
    /// `resume`.
    unsafe fn flan_resume(site: Site, handle: Handle) -> bool {
        let (caller, Some(coroutine)) = (Caller::of_entry(), handle.holder()) else { return false };
        // Outside a live program no change can want it, so a plain store claims it.
        if coroutine.state() == State::Suspended {
            coroutine.set_state(State::Running);
        } else {
            match claim(coroutine, handle, site) {
                Claim::Finished => return false,
                Claim::Running => {
                    coroutine_error(site, ptr::null(), "`resume` of a coroutine that is running")
                }
                Claim::Taken if coroutine.is_live => watcher().catch_up(coroutine),
                Claim::Taken => {}
            }
        }
        // SAFETY: this thread has claimed it, and a frame's code takes what is passed.
        unsafe {
            entering(coroutine, |code, passed| _ = caller.call(code, [passed, 0], &Cell::new(0)));
            if matches!((*coroutine.frame()).place, NOWHERE | HANDED_OVER)
                || coroutine.is_abandoned.load(Relaxed)
            {
                return settle(coroutine, caller);
            }
        }
        coroutine.set_state(at_rest(coroutine.is_live));
        true
    }
}

entry! {
    /// `free` of a Coroutine.
    unsafe fn flan_free_coroutine(site: Site, handle: Handle) {
        let (caller, Some(coroutine)) = (Caller::of_entry(), handle.holder()) else { return };
        match claim(coroutine, handle, site) {
            // SAFETY: this thread has claimed it.
            Claim::Taken => unsafe { cancel(coroutine, caller) },
            Claim::Running => coroutine.is_abandoned.store(true, Relaxed),
            Claim::Finished => {}
        }
    }
}

entry! {
    /// A coroutine that is being freed has come back to its `(yield)`.
    unsafe fn flan_cancelled(_site: Site, _inlined: *const u8) -> ! {
        let caller = Caller::of_entry();
        let exit = chain::records().find_map(|record| marked_by(record, cancelling as *const ()));
        let exit = exit.expect("only `cancel` marks frames") as *const Exit;
        // SAFETY: its record is linked, and it takes no payload.
        unsafe { (*exit).transfer(1, &[], caller) }
    }
}

entry! {
    /// `(yield)`, in code that is no resumable form.
    unsafe fn flan_stray_yield(site: Site, inlined: *const u8) -> ! {
        let mut own = chain::records().take_while(|it| !matches!(it.kind, RecordKind::Protected(_)));
        let mut has_passed_c = false;
        let is_in_coroutine = own.any(|record| {
            has_passed_c |= matches!(record.kind, RecordKind::Visit);
            marked_by(record, unwound as *const ()).is_some()
        });
        let reason = match (is_in_coroutine, has_passed_c) {
            (false, _) => "`yield` outside a coroutine",
            (true, true) => "`yield` cannot suspend a call of C",
            (true, false) => "`yield` cannot suspend a `defer`, a handler or another such call",
        };
        coroutine_error(site, inlined, reason)
    }
}
