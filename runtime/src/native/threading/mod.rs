//! What `std:thread` and `defthreadvar` need below Flan: starting threads, waiting, and the pool.
//!
//! Nothing here holds a value of the program's while its thread is outside Flan code, but for the
//! copies of thread variables, which [`variables`] lists. [`presence`] serves `flan dev`.

mod atomic;
pub mod belongings;
pub mod errors;
pub mod futex;
pub mod pool;
pub mod presence;
pub mod variables;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use self::presence::{Rights, ThreadKind};
use super::lock::Lock;
use super::machine::{Caller, WordPair};
use super::{faults, output, sys, thread};
use crate::abi::Site;

/// A Fn, and two words for it. `std:thread` defines the same struct.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Task {
    call: usize,
    arguments: [usize; 2],
}

impl Task {
    /// # Safety
    /// What the words lead to is alive.
    unsafe fn run(self, caller: Caller) {
        // No C lies between, so the Fn need not guard against its jumps.
        thread::current().callee.set(self.call);
        // SAFETY: the Fn takes some or all of the words.
        unsafe { caller.call(self.call, self.arguments, &Cell::new(0)) };
    }

    /// As [`Self::run`], where the two words are one Closure.
    ///
    /// # Safety
    /// Its environment is alive.
    unsafe fn run_closure(self, caller: Caller) {
        let mut copy = WordPair(self.arguments);
        // SAFETY: as the caller promises.
        unsafe { Self { arguments: copy.as_arguments(), ..self }.run(caller) }
    }
}

/// Readies this thread to report a stack overflow.
#[unsafe(no_mangle)]
pub extern "C" fn flan_adopt_thread() {
    let errno = sys::errno();
    if thread::current().is_adopted.replace(1) == 0 && faults::needs_watch() {
        let watch = faults::Watch::start();
        belongings::with(|own| own.watch = Some(watch));
    }
    sys::set_errno(errno);
}

/// Starts a thread that frees itself when it ends. It gives 0 or an error number.
fn start(run: extern "C" fn(usize) -> usize, argument: usize) -> i32 {
    // Text that has gathered is only safe while there is one thread.
    output::flan_before_c();
    sys::start_thread(run, argument)
}

/// Threads are known by numbers, so that `join` can be given any one, any number of times.
struct Spawned {
    last: i64,
    /// Those that have not ended, in order.
    running: Vec<i64>,
}

static SPAWNED: Lock<Spawned> = Lock::new(Spawned { last: 0, running: Vec::new() });
/// Counts the threads that have ended.
static ENDINGS: AtomicU32 = AtomicU32::new(0);

fn note_end(number: i64) {
    SPAWNED.with(|Spawned { running, .. }| {
        running.binary_search(&number).map(|at| running.remove(at)).ok()
    });
    ENDINGS.fetch_add(1, SeqCst);
    futex::flan_thread_wake(&ENDINGS, i32::MAX);
}

/// Runs a task on a new thread. It gives the thread's number, or minus an error number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_thread_spawn(task: Task) -> i64 {
    extern "C" fn run(given: usize) -> usize {
        // SAFETY: it is the box made below, which is now this thread's.
        let (task, number, rights) = *unsafe { Box::from_raw(given as *mut (Task, i64, Rights)) };
        thread::current().kind.set(ThreadKind::Spawned);
        // SAFETY: `spawn` waits for `flan_thread_started`.
        unsafe { rights.assume() };
        flan_adopt_thread();
        // SAFETY: `spawn` waits until the thread has copied what it needs.
        unsafe { task.run(Caller::default()) };
        belongings::release();
        note_end(number);
        0
    }
    let number = SPAWNED.with(|Spawned { last, running }| {
        *last += 1;
        running.push(*last);
        *last
    });
    let given = Box::into_raw(Box::new((task, number, Rights::of_this_thread())));
    let error = start(run, given as usize);
    if error == 0 {
        return number;
    }
    // SAFETY: no thread has taken it.
    drop(unsafe { Box::from_raw(given) });
    note_end(number);
    -i64::from(error)
}

/// Tells the thread that spawned this one, and waits on `started`, that it can go on. Gives whether
/// this one should.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_thread_started(started: *const AtomicU32) -> bool {
    // SAFETY: those rights borrow nothing, and the word lasts until it is set.
    unsafe {
        Rights::of_this_thread().unattended().assume();
        (*started).store(1, SeqCst);
    }
    futex::flan_thread_wake(started, 1);
    presence::check_in();
    !presence::own().is_called_off.load(SeqCst)
}

entry! {
    /// Tells whether a thread has ended. If not it sleeps, and the caller passes a frame boundary next.
    unsafe fn flan_thread_join(site: Site, number: i64) -> bool {
        let (caller, endings) = (Caller::of_entry(), ENDINGS.load(SeqCst));
        let has_ended = SPAWNED.with(|Spawned { running, .. }| running.binary_search(&number).is_err());
        if !has_ended {
            futex::wait_for_boundary(&ENDINGS, endings, site, caller);
        }
        has_ended
    }
}
