//! Leaving a host its own faults. Only one inside a call of Flan code goes to the break loop.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{mem, ptr};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, sigaction, siginfo_t};

use crate::agent::process::action_of;
use crate::native::faults::Watch;
use crate::native::threading::presence;

const SIGNALS: [i32; 5] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT];

struct Actions {
    hosts: sigaction,
    flans: sigaction,
}

static ACTIONS: OnceLock<[Actions; SIGNALS.len()]> = OnceLock::new();

/// Comes once, before any thread has run Flan code.
pub fn share_with_host() {
    let hosts = SIGNALS.map(action_of);
    // That installs Flan's handlers. The thread gets a watch that lasts when it is first protected.
    drop(Watch::start());
    let both = |index: usize| Actions { hosts: hosts[index], flans: action_of(SIGNALS[index]) };
    for (signal, Actions { flans, .. }) in
        SIGNALS.into_iter().zip(ACTIONS.get_or_init(|| std::array::from_fn(both)))
    {
        let shared = sigaction { sa_sigaction: at_fault as *const () as usize, ..*flans };
        // SAFETY: `at_fault` takes what the handler that it replaces does.
        unsafe { sigaction(signal, &shared, ptr::null_mut()) };
    }
}

extern "C" fn at_fault(signal: i32, info: *mut siginfo_t, context: *mut c_void) {
    type Handler = extern "C" fn(i32, *mut siginfo_t, *mut c_void);
    let index = SIGNALS.iter().position(|&known| known == signal).unwrap_or(0);
    let Actions { hosts, flans } = &ACTIONS.wait()[index];
    // SAFETY: the kernel gives a handler its context.
    let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    let is_hosts = presence::is_outside(registers[libc::REG_RSP as usize] as usize);
    let action = if is_hosts { hosts } else { flans };
    // SAFETY: each action was in force for this signal. A handler of one argument ignores the others.
    unsafe {
        if ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) {
            if action.sa_flags & libc::SA_RESETHAND != 0 {
                libc::signal(signal, libc::SIG_DFL);
            }
            return mem::transmute::<usize, Handler>(action.sa_sigaction)(signal, info, context);
        }
        // A real fault happens again by itself; a signal that was sent does not.
        sigaction(signal, action, ptr::null_mut());
        if (*info).si_code <= 0 {
            libc::raise(signal);
        }
    }
}
