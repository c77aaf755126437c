//! Callbacks and coroutines. [`crate::abi::resumable`] says what they are made of.
//!
//! A coroutine has no stack. `resume` calls its outermost frame, which calls the next, and each puts
//! its `defer`s and handlers back on the chain on the way. So while it runs it is like any other code
//! on the resumer's stack, and while it is suspended it is only data.

mod coroutines;
pub mod frames;
pub mod holders;

use core::ffi::CStr;
use core::fmt::{self, Write};

pub use self::coroutines::coroutine_error;
use self::holders::{Handle, Holder, State};
use super::conditions::builtin_error;
use super::late_bound::LateBound;
use super::text::Text;
use crate::abi::Site;
use crate::abi::resumable::{HeapFrame, NOWHERE};

/// The part of a live program that moves frames into new code. No other build has one.
pub trait Watcher: Sync {
    /// Comes before a coroutine runs. This thread has claimed it.
    fn catch_up(&self, coroutine: &Holder);

    /// Frees what a frame's words lead to.
    ///
    /// # Safety
    /// The frame is a live program's, and is not used again.
    unsafe fn release_locals(&self, frame: *mut HeapFrame);

    /// Waits a little for a change to let go of a holder. Signals an error if this thread is making it.
    fn wait_for_change(&self, site: Site);
}

static WATCHER: LateBound<&&dyn Watcher> = LateBound::new();

pub fn install(watcher: &'static &'static dyn Watcher) {
    WATCHER.set(Some(watcher));
}

fn watcher() -> &'static dyn Watcher {
    *WATCHER.get().expect("a live module has been loaded")
}

/// Makes a Callback of a frame that has its values.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_callback(frame: *mut HeapFrame) -> Handle {
    // SAFETY: compiled code gives a new frame.
    unsafe { Holder::occupy(frame, State::Callback) }
}

entry! {
    /// `free` of a Callback.
    unsafe fn flan_free_callback(site: Site, callback: Handle) {
        while let Some(holder) = callback.holder() {
            if holder.claim(callback, State::Callback, State::Running) {
                // SAFETY: the program is done with it.
                return unsafe { holder.vacate() };
            }
            if holder.state() == State::Changing {
                watcher().wait_for_change(site);
            }
        }
    }
}

entry! {
    /// A call of a Callback that has been freed.
    unsafe fn flan_freed_call(site: Site, inlined: *const u8) -> ! {
        builtin_error(site, inlined, "std/FreedCallback", [])
    }
}

pub fn print_callback(text: &mut Text, callback: Handle) -> fmt::Result {
    match callback.holder() {
        _ if callback.is_zero() => text.write_str("nil"),
        Some(_) => text.write_str("#<Callback>"),
        None => text.write_str("#<Callback, freed>"),
    }
}

/// A suspended one shows the functions that it is in, outermost first.
pub fn print_coroutine(text: &mut Text, coroutine: Handle) -> fmt::Result {
    const MOST_NAMES: usize = 8;
    let Some(holder) = coroutine.holder() else { return text.write_str("#<Coroutine, finished>") };
    if !matches!(holder.state(), State::Suspended | State::Watched) {
        return text.write_str("#<Coroutine, running>");
    }
    // SAFETY: it is suspended, and the program does not resume it while it prints it.
    let chain = unsafe { frames::chain(holder.frame()) }.map(|frame| unsafe { &*frame });
    text.write_str("#<Coroutine")?;
    for (depth, frame) in chain.enumerate() {
        match depth {
            _ if frame.place == NOWHERE => {
                return text.write_str(if depth == 0 { ", not started>" } else { ">" });
            }
            MOST_NAMES => return text.write_str(" ...>"),
            0 => text.write_str(" in ")?,
            _ => text.write_str(" > ")?,
        }
        // SAFETY: a routine's name is a C string.
        text.write(unsafe { CStr::from_ptr(frame.routine.name) }.to_bytes())?;
    }
    text.write_str(">")
}
