//! The threads that help with `parallel-for`.
//!
//! A job is a task that takes turns from a counter until none is left. Its owner runs it, and so does
//! any helper that is free, so a loop needs no helper to finish, and loops can nest. An idle helper
//! has no frame of Flan code.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

use super::presence::{self, Rights};
use super::{Task, flan_adopt_thread, futex, start};
use crate::abi::Site;
use crate::native::chain::{self, RecordKind};
use crate::native::failure::flan_poll_flag;
use crate::native::lock::Lock;
use crate::native::machine::Caller;
use crate::native::{sys, thread};

/// It lives in its owner's frame.
pub struct Job {
    task: Task,
    rights: Rights,
    /// How many helpers are in it, plus [`OWNER_SLEEPS`].
    helpers: AtomicU32,
    /// Whether its owner is being unwound, so that in a live program its helpers are too.
    is_left: AtomicBool,
    /// Whether a helper was unwound in the middle of a turn.
    is_cut_short: AtomicBool,
}

const OWNER_SLEEPS: u32 = 1 << 31;

/// The addresses of the jobs that may have turns left.
static OPEN: Lock<Vec<usize>> = Lock::new(Vec::new());
/// Counts the jobs that have been opened. Idle helpers sleep on it.
static OPENINGS: AtomicU32 = AtomicU32::new(0);
/// How many do, so that opening a job need not always call the kernel.
static SLEEPERS: AtomicU32 = AtomicU32::new(0);
/// The helpers and one more, or 0 before they are started.
static SIZE: AtomicI64 = AtomicI64::new(0);

impl Job {
    fn address(&self) -> usize {
        core::ptr::from_ref(self) as usize
    }

    fn close(&self) {
        OPEN.with(|open| open.retain(|&job| job != self.address()));
    }

    /// Closes the job, and waits with `sleep` until its helpers have left.
    fn finish(&self, sleep: impl Fn(&AtomicU32, u32)) {
        self.close();
        while let count @ 1.. = self.helpers.load(SeqCst) & !OWNER_SLEEPS {
            if !futex::changes_soon(&self.helpers, count)
                || self.helpers.load(SeqCst) & OWNER_SLEEPS != 0
            {
                self.helpers.fetch_or(OWNER_SLEEPS, SeqCst);
                sleep(&self.helpers, count | OWNER_SLEEPS);
            }
        }
    }
}

fn own_job() -> Option<&'static Job> {
    // SAFETY: a job lasts while it has helpers.
    unsafe { thread::current().job.get().as_ref() }
}

/// Whether this thread is helping with a loop that has been left.
pub fn owner_has_left() -> bool {
    own_job().is_some_and(|job| job.is_left.load(SeqCst))
}

/// Tells the loop that this thread is helping with, if any, that a turn will not finish.
pub fn cut_short() {
    own_job().inspect(|job| job.is_cut_short.store(true, SeqCst));
}

extern "C" fn help(_: usize) -> usize {
    thread::current().kind.set(presence::ThreadKind::Pool);
    flan_adopt_thread();
    loop {
        let openings = OPENINGS.load(SeqCst);
        let joined = OPEN.with(|open| {
            let job = *open.first()? as *const Job;
            // SAFETY: a job lasts while it is open or has helpers.
            unsafe { (*job).helpers.fetch_add(1, SeqCst) };
            Some(job)
        });
        if let Some(job) = joined {
            // SAFETY: the owner waits, with the job, its rights and its closure, until this helper is
            // counted out. After that only the word's address is used.
            unsafe {
                (*job).rights.assume();
                thread::current().job.set(job);
                (*job).task.run_closure(Caller::default());
                thread::current().job.take();
                Rights::default().assume();
                (*job).close();
                let helpers = &raw const (*job).helpers;
                if (*helpers).fetch_sub(1, SeqCst) == OWNER_SLEEPS + 1 {
                    futex::flan_thread_wake(helpers, 1);
                }
            }
        } else if !futex::changes_soon(&OPENINGS, openings) {
            SLEEPERS.fetch_add(1, SeqCst);
            futex::wait(&OPENINGS, openings, None);
            SLEEPERS.fetch_sub(1, SeqCst);
        }
    }
}

/// How many threads may run a job. The first call starts the helpers.
#[unsafe(no_mangle)]
pub extern "C" fn flan_pool_size() -> i64 {
    if SIZE.load(SeqCst) == 0 && SIZE.compare_exchange(0, 1, SeqCst, SeqCst).is_ok() {
        let count = sys::processor_count();
        SIZE.fetch_add((1..count).filter(|_| start(help, 0) == 0).count() as i64, SeqCst);
    }
    SIZE.load(SeqCst)
}

entry! {
    /// Runs a task here and on each helper that is free, until all have returned from it. False
    /// if the break loop unwound one.
    unsafe fn flan_pool_run(site: Site, task: Task) -> bool {
        /// The helpers use the frames that are being left, so nothing may cut this wait short.
        extern "C" fn unwinding(job: &Job) {
            job.is_left.store(true, SeqCst);
            flan_poll_flag.fetch_add(1, SeqCst);
            job.finish(|word, expected| _ = presence::blocking(|| futex::wait(word, expected, None)));
            flan_poll_flag.fetch_sub(1, SeqCst);
        }
        let (caller, rights) = (Caller::of_entry(), Rights::of_this_thread());
        let job = Job {
            task,
            rights,
            helpers: AtomicU32::new(0),
            is_left: AtomicBool::new(false),
            is_cut_short: AtomicBool::new(false),
        };
        let action = unwinding as *const () as usize;
        chain::with(RecordKind::Defer { action, environment: job.address() }, || {
            OPEN.with(|open| open.push(job.address()));
            OPENINGS.fetch_add(1, SeqCst);
            if SLEEPERS.load(SeqCst) > 0 {
                futex::flan_thread_wake(&OPENINGS, i32::MAX);
            }
            // SAFETY: the closure's maker is waiting for this call.
            unsafe { task.run_closure(caller) };
            job.finish(|word, expected| futex::wait_or_stop(word, expected, site, caller));
        });
        !job.is_cut_short.load(SeqCst)
    }
}
