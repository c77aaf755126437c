//! Taking stacks, by a timer on the processor time of each thread that has run Flan code.
//!
//! Linux runs such a timer as its thread goes back to user code (`POSIX_CPU_TIMERS_TASK_WORK`). So the
//! signal never finds a thread waiting in a system call, and cuts none short.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicUsize};
use std::time::Duration;
use std::{io, mem, ptr};

use parking_lot::Mutex;

use super::unwinding;
use crate::guard::stacks::call_on_stack;
use crate::native::{clock, sys};

/// How many frames of a stack are kept.
const DEEPEST: usize = 200;
/// How many threads can be in the handler at once.
const BUSY_THREADS: usize = 64;
/// Enough for that many and a reader that is 64 ms late, at 250 ticks a second.
const SLOTS: usize = 1024;
/// Less than any tick, so that a timer expires at each one that finds its thread running.
const TIMER_NANOSECONDS: i64 = 100_000;

pub struct Sample {
    pub thread: i32,
    pub is_unfolded: bool,
    /// One in each frame's current instruction, innermost first.
    pub addresses: Vec<usize>,
}

struct Slot {
    state: AtomicU8,
    contents: UnsafeCell<Contents>,
}

struct Contents {
    thread: i32,
    is_unfolded: bool,
    depth: usize,
    addresses: [usize; DEEPEST],
}

// SAFETY: the state says who may use the contents.
unsafe impl Sync for Slot {}

impl Slot {
    const EMPTY: u8 = 0;
    const FILLING: u8 = 1;
    const FULL: u8 = 2;
}

// SAFETY: all zeros is an empty slot.
static RING: [Slot; SLOTS] = unsafe { mem::zeroed() };
static NEXT_SLOT: AtomicUsize = AtomicUsize::new(0);
static IS_UNFOLDED: AtomicBool = AtomicBool::new(false);
/// When the last sample was taken, which is just after a tick.
static LAST_SAMPLE: AtomicI64 = AtomicI64::new(0);

struct Threads {
    is_sampling: bool,
    /// By the kernel's number for each.
    members: BTreeMap<i32, Member>,
}

struct Member {
    clock: libc::clockid_t,
    timer: Option<Timer>,
}

static THREADS: Mutex<Threads> =
    Mutex::new(Threads { is_sampling: false, members: BTreeMap::new() });

struct Timer(usize);

impl Timer {
    fn start(thread: i32, clock: libc::clockid_t) -> io::Result<Self> {
        let period = libc::timespec { tv_sec: 0, tv_nsec: TIMER_NANOSECONDS };
        let times = libc::itimerspec { it_interval: period, it_value: period };
        // SAFETY: zeros are a valid event, and the calls only read and fill in plain data.
        unsafe {
            let (mut event, mut timer) = (mem::zeroed::<libc::sigevent>(), ptr::null_mut());
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGPROF);
            event.sigev_notify_thread_id = thread;
            if libc::timer_create(clock, &mut event, &mut timer) != 0 {
                return Err(io::Error::last_os_error());
            }
            libc::timer_settime(timer, 0, &times, ptr::null_mut());
            Ok(Self(timer as usize))
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: it is this timer's one deletion.
        unsafe { libc::timer_delete(self.0 as libc::timer_t) };
    }
}

fn own_number() -> i32 {
    // SAFETY: it only asks.
    unsafe { libc::gettid() }
}

/// Has this thread sampled by any profile, from now until [`thread_ends`].
pub fn thread_starts() {
    let (number, mut clock) = (own_number(), 0);
    // SAFETY: it only fills in the clock.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    let mut threads = THREADS.lock();
    let timer = threads.is_sampling.then(|| Timer::start(number, clock).ok()).flatten();
    threads.members.insert(number, Member { clock, timer });
}

pub fn thread_ends() {
    THREADS.lock().members.remove(&own_number());
}

/// While it lasts, threads are sampled.
pub struct Sampler {
    tick_nanoseconds: i64,
}

impl Sampler {
    pub fn start() -> Result<Self, String> {
        install_handler()?;
        let mut tick = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it only fills in the time.
        unsafe { libc::clock_getres(libc::CLOCK_MONOTONIC_COARSE, &mut tick) };
        let sampler = Self { tick_nanoseconds: tick.tv_nsec.max(TIMER_NANOSECONDS) };
        sampler.read();
        LAST_SAMPLE.store(0, Relaxed);
        let started = {
            let mut threads = THREADS.lock();
            threads.is_sampling = true;
            threads.members.iter_mut().try_for_each(|(&number, member)| {
                Timer::start(number, member.clock).map(|timer| member.timer = Some(timer))
            })
        };
        started.map(|()| sampler).map_err(|error| format!("cannot start a timer: {error}"))
    }

    pub fn interval(&self) -> Duration {
        Duration::from_nanos(self.tick_nanoseconds as u64)
    }

    /// When the first tick after `time` will come, if the program has been running lately.
    pub fn tick_after(&self, time: i64) -> Option<i64> {
        const LATELY_NANOSECONDS: i64 = 100_000_000;
        let last =
            Some(LAST_SAMPLE.load(Relaxed)).filter(|last| time - last < LATELY_NANOSECONDS)?;
        Some(last + ((time - last) / self.tick_nanoseconds + 1) * self.tick_nanoseconds)
    }

    pub fn mark_unfolded(&self, is_unfolded: bool) {
        IS_UNFOLDED.store(is_unfolded, Relaxed);
    }

    /// The samples that have been taken since the last reading.
    pub fn read(&self) -> Vec<Sample> {
        take_samples()
    }

    pub fn finish(self) -> Vec<Sample> {
        drop(self);
        take_samples()
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        let mut threads = THREADS.lock();
        threads.is_sampling = false;
        threads.members.values_mut().for_each(|member| member.timer = None);
    }
}

fn take_samples() -> Vec<Sample> {
    let full = RING.iter().filter(|slot| slot.state.load(Acquire) == Slot::FULL);
    let take = |slot: &Slot| {
        // SAFETY: no handler writes a slot that is full.
        let &Contents { thread, is_unfolded, depth, ref addresses } =
            unsafe { &*slot.contents.get() };
        let sample = Sample { thread, is_unfolded, addresses: addresses[..depth].to_vec() };
        slot.state.store(Slot::EMPTY, Release);
        sample
    };
    full.map(take).collect()
}

/// It stays afterwards, since a signal may be on its way.
fn install_handler() -> Result<(), String> {
    let (own, mut old) = (take_sample as *const () as usize, sys::SignalAction::default());
    // SAFETY: the first call only reads, and the handler has the signature that SA_SIGINFO asks for.
    unsafe {
        libc::sigaction(libc::SIGPROF, ptr::null(), (&raw mut old).cast());
        if ![libc::SIG_DFL, libc::SIG_IGN, own].contains(&old.handler) {
            return Err("the program has its own handler for SIGPROF, which sampling needs".into());
        }
        unwinding::prepare();
        let flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        // With every signal blocked, no other handler can jump out of it.
        let action =
            sys::SignalAction { handler: own, flags, mask: [u64::MAX; 16], ..Default::default() };
        sys::sigaction(libc::SIGPROF, &action, None);
    }
    Ok(())
}

/// A thread's signal stack may be as small as 8 KB, of which the kernel takes half. So a handler borrows one of these.
#[repr(C, align(16))]
struct WalkingStack {
    bytes: UnsafeCell<[u8; 32 << 10]>,
    is_taken: AtomicBool,
}

// SAFETY: only the handler that has taken it uses its bytes.
unsafe impl Sync for WalkingStack {}

// SAFETY: all zeros is a free stack.
static WALKING_STACKS: [WalkingStack; BUSY_THREADS] = unsafe { mem::zeroed() };

extern "C" fn take_sample(_: c_int, _: &sys::SignalInfo, context: &sys::SignalContext) {
    let free = WALKING_STACKS.iter().find(|stack| !stack.is_taken.swap(true, Acquire));
    let Some(WalkingStack { bytes, is_taken }) = free else { return };
    let (context, top) = (ptr::from_ref(context).cast_mut(), bytes.get().wrapping_add(1));
    // SAFETY: the stack is this handler's, and no other signal can come meanwhile.
    unsafe { call_on_stack(context.cast(), fill_slot as *const () as usize, top as usize) };
    is_taken.store(false, Release);
}

extern "C" fn fill_slot(context: &sys::SignalContext) {
    let (errno, is_unfolded) = (sys::errno(), IS_UNFOLDED.load(Relaxed));
    LAST_SAMPLE.store(clock::system(), Relaxed);
    let slot = &RING[NEXT_SLOT.fetch_add(1, Relaxed) % SLOTS];
    if slot.state.compare_exchange(Slot::EMPTY, Slot::FILLING, Acquire, Relaxed).is_ok() {
        // SAFETY: the slot is this handler's until it is full.
        let contents = unsafe { &mut *slot.contents.get() };
        (contents.thread, contents.is_unfolded) = (own_number(), is_unfolded);
        contents.depth = unwinding::walk(context.place(), &mut contents.addresses);
        slot.state.store(Slot::FULL, Release);
    }
    sys::set_errno(errno);
}
