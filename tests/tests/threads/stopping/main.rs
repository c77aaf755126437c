//! Drives the registry of threads for ThreadSanitizer. `races.rs` compiles and runs it.
//!
//! The core and `agent/threads` are the runtime's own files. Workers write plain cells whenever they
//! count as running, and two rival stoppers write them all whenever the registry says that the world
//! has stopped. So any moment in which both believe that they may is a data race. With the argument
//! `hasty` the stoppers do not wait, which shows that it would be seen.

extern crate alloc;
extern crate self as libc;
extern crate self as parking_lot;

#[path = "../../../../runtime/src/abi/mod.rs"]
mod abi;
#[macro_use]
#[path = "../../../../runtime/src/native/mod.rs"]
mod native;
#[path = "../../../../runtime/src/agent/threads/mod.rs"]
pub mod registry;

mod locks;
mod stand_ins;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::Duration;
use std::{mem, ptr};

pub use locks::{Condvar, Mutex, MutexGuard};
pub use stand_ins::*;

use abi::edge::RUNNING;
use native::machine::{self, Caller};
use native::threading::{futex, presence};
use registry::{ThreadKind, Order, WorldStop};

const WORKERS: usize = 4;
const STOPS: usize = 150;
const LONG: Duration = Duration::from_secs(30);

static mut CELLS: [u64; WORKERS] = [0; WORKERS];
static IS_OVER: AtomicBool = AtomicBool::new(false);
static IS_HASTY: AtomicBool = AtomicBool::new(false);
static VISITS: AtomicUsize = AtomicUsize::new(0);
/// A Fn value for [`job`].
static JOB: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    safe fn flan_dev_enter() -> usize;
    safe fn flan_dev_leave(before: usize);
    safe fn __tsan_acquire(word: &AtomicUsize);
    safe fn __tsan_release(word: &AtomicUsize);
    safe fn usleep(microseconds: u32) -> i32;
    safe fn pthread_create(
        thread: &mut usize,
        _: usize,
        run: extern "C" fn(usize),
        with: usize,
    ) -> i32;
    safe fn pthread_join(thread: usize, result: usize) -> i32;
}

fn touch(cell: usize) {
    // SAFETY: that it is no race is what is being tested.
    unsafe { ptr::write_volatile(&raw mut CELLS[cell], CELLS[cell] + 1) };
}

/// Does what a Fn of a live program does, at each kind of place where it can be stopped. The door and
/// `flan_dev_leave` are assembly, so the sanitizer is told how the processor orders them.
extern "C" fn job(cell: usize) {
    // A thread can be put to sleep between the door and its entry too.
    usleep(20);
    let (own, before) = (presence::own(), flan_dev_enter());
    __tsan_acquire(&own.is_calm);
    touch(cell);
    native::failure::poll(abi::Site(0), Caller::default());
    touch(cell);

    own.whereabouts.store(machine::stack_pointer(), Release);
    usleep(20);
    own.whereabouts.store(RUNNING, Relaxed);
    presence::check_in();
    touch(cell);

    presence::blocking(|| usleep(20));
    touch(cell);

    let (word, limit) = (AtomicU32::new(0), 50_000);
    presence::before_boundary(&word, || futex::wait(&word, 0, Some(limit)));
    registry::rest_at_boundary(machine::stack_pointer());
    touch(cell);

    __tsan_release(&own.whereabouts);
    flan_dev_leave(before);
}

fn start(run: extern "C" fn(usize), argument: usize) -> usize {
    let mut thread = 0;
    assert_eq!(pthread_create(&mut thread, 0, run, argument), 0);
    thread
}

/// Each cell has one thread after another, so that threads join and leave in the middle of stops.
extern "C" fn employ(cell: usize) {
    extern "C" fn work(cell: usize) {
        // SAFETY: it is the code of that Fn.
        let job: extern "C" fn(usize) = unsafe { mem::transmute(JOB.load(Acquire)) };
        (0..1 + 7 * cell).for_each(|_| job(cell));
    }
    while !IS_OVER.load(SeqCst) {
        pthread_join(start(work, cell), 0);
    }
}

fn touch_all() {
    (0..WORKERS).for_each(touch);
}

fn halt(stop: &WorldStop) {
    let is_hasty = IS_HASTY.load(Relaxed);
    assert!(stop.halt_all(if is_hasty { Duration::ZERO } else { LONG }) || is_hasty);
}

/// As the break loop on a thread that has been switched to.
fn visit() {
    let stop = registry::try_stop().expect("it was passed to this thread");
    halt(&stop);
    touch_all();
    VISITS.fetch_add(1, SeqCst);
}

extern "C" fn keep_stopping(_: usize) {
    for round in 0..STOPS {
        let stop = loop {
            match registry::try_stop() {
                Some(stop) => break stop,
                None => registry::await_stopper(),
            }
        };
        if round % 3 == 0 {
            stop.order_each(Order::Run, |_| Order::ToBoundary);
            stop.wait(Duration::from_micros(300));
        }
        halt(&stop);
        touch_all();
        let is_parked =
            |it: &&registry::ThreadView| it.kind == ThreadKind::Foreign && stop.is_parked(it.id);
        if let Some(thread) = stop.threads().iter().find(is_parked).cloned() {
            // SAFETY: the work is tied to no thread.
            unsafe { stop.run_on(thread.id, touch_all) }.expect("it is parked");
            touch_all();
            if round % 2 == 0 {
                stop.pass_to(thread.id, Some(visit), Order::Halt);
                registry::resting(|| usleep(200));
                continue;
            }
        }
        drop(stop);
        registry::resting(|| usleep(300));
        registry::unmentioned(vec![1..2], round % 2 == 0);
    }
}

fn main() {
    extern "C" fn rival(_: usize) {
        registry::adopt(ThreadKind::StandIn);
        keep_stopping(0);
    }
    IS_HASTY.store(std::env::args().any(|argument| argument == "hasty"), Relaxed);
    registry::adopt(ThreadKind::Main);

    const PROT_ALL: i32 = 7;
    let cell = Box::leak(Box::new(job as *const () as usize));
    let (code, page) =
        (registry::entry_code(ptr::from_mut(cell) as usize), native::sys::map_pages(4096).unwrap());
    // SAFETY: the page is new, and has room.
    unsafe {
        page.copy_from(code.as_ptr(), code.len());
        native::sys::mprotect(page, 4096, PROT_ALL);
    }
    JOB.store(page as usize, Release);

    let employers = Vec::from_iter((0..WORKERS).map(|cell| start(employ, cell)));
    let rival = start(rival, 0);
    keep_stopping(0);
    registry::resting(|| pthread_join(rival, 0));
    IS_OVER.store(true, SeqCst);
    registry::resting(|| employers.into_iter().for_each(|thread| _ = pthread_join(thread, 0)));
    assert!(VISITS.load(SeqCst) > 0, "some thread was found parked");
}
