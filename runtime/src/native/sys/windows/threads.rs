//! Threads, and the ways in which they wait.

use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::ops::Range;
use core::sync::atomic::AtomicU32;

use super::{CloseHandle, Handle, INFINITE, milliseconds};
use crate::native::lock::Lock;
use crate::native::sys::{Errno, errno};

unsafe extern "C" {
    fn _beginthreadex(
        security: usize,
        stack_size: u32,
        run: Start,
        argument: usize,
        flags: u32,
        id: usize,
    ) -> Handle;
    safe fn GetCurrentThreadId() -> u32;
    safe fn GetCurrentProcess() -> Handle;
    safe fn GetProcessAffinityMask(process: Handle, own: &mut usize, all: &mut usize) -> i32;
    safe fn GetCurrentThreadStackLimits(start: &mut usize, end: &mut usize);
    fn AcquireSRWLockExclusive(lock: *mut usize);
    fn ReleaseSRWLockExclusive(lock: *mut usize);
    safe fn TlsAlloc() -> u32;
    safe fn TlsGetValue(key: u32) -> *mut c_void;
    safe fn TlsSetValue(key: u32, value: usize) -> i32;
    fn WaitOnAddress(word: *const u32, expected: &u32, size: usize, milliseconds: u32) -> i32;
    safe fn WakeByAddressSingle(word: *const AtomicU32);
    safe fn WakeByAddressAll(word: *const AtomicU32);
    safe fn SwitchToThread() -> i32;
}

type Start = extern "C" fn(usize) -> usize;

/// Starts a thread that frees itself when it ends. It gives 0 or an error number.
pub fn start_thread(run: Start, argument: usize) -> Errno {
    // SAFETY: the zeros ask for the defaults, and the handle is closed once.
    unsafe {
        match _beginthreadex(0, 0, run, argument, 0, 0) {
            0 => return errno(),
            thread => CloseHandle(thread),
        };
    }
    0
}

/// It is never 0.
pub fn thread_id() -> usize {
    GetCurrentThreadId() as usize
}

/// Whether it is certain that no other thread has been started. One of C's shows only once it runs.
#[inline]
pub fn is_single_threaded() -> bool {
    false
}

/// How many processors this process may use.
pub fn processor_count() -> u32 {
    let mut own = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &mut own, &mut 0);
    own.count_ones()
}

/// The stack that this thread is on.
pub fn stack_bounds() -> Option<Range<usize>> {
    let mut bounds = 0..0;
    GetCurrentThreadStackLimits(&mut bounds.start, &mut bounds.end);
    Some(bounds)
}

/// An `SRWLOCK`.
pub struct Mutex(UnsafeCell<usize>);

impl Mutex {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(0))
    }

    pub fn lock(&self) {
        // SAFETY: it cannot move while a thread waits for it.
        unsafe { AcquireSRWLockExclusive(self.0.get()) };
    }

    /// # Safety
    /// This thread has locked it.
    pub unsafe fn unlock(&self) {
        // SAFETY: as the caller promises.
        unsafe { ReleaseSRWLockExclusive(self.0.get()) };
    }
}

/// A function to call as a thread ends, if that thread has asked for it.
pub struct AtThreadEnd {
    action: extern "C" fn(*mut c_void),
    /// The slot that holds each thread's argument, and the one that was first asked for before this.
    link: Lock<Option<(u32, Option<&'static Self>)>>,
}

static NEWEST: Lock<Option<&'static AtThreadEnd>> = Lock::new(None);

impl AtThreadEnd {
    pub const fn new(action: extern "C" fn(*mut c_void)) -> Self {
        Self { action, link: Lock::new(None) }
    }

    /// Has it called once, with `argument`, which is not 0.
    pub fn request(&'static self, argument: usize) {
        let (key, _) = self.link.with(|link| {
            *link.get_or_insert_with(|| (TlsAlloc(), NEWEST.with(|newest| newest.replace(self))))
        });
        TlsSetValue(key, argument);
    }
}

/// The loader calls what is in these sections as each thread starts and ends.
#[unsafe(link_section = ".CRT$XLB")]
#[unsafe(export_name = "flan_thread_notice")]
static NOTICE: extern "C" fn(usize, u32, usize) = notice;

extern "C" fn notice(_module: usize, reason: u32, _reserved: usize) {
    const DLL_THREAD_DETACH: u32 = 3;
    // One action may ask for another.
    let mut is_pending = reason == DLL_THREAD_DETACH;
    while core::mem::take(&mut is_pending) {
        let mut next = NEWEST.with(|newest| *newest);
        while let Some(hook) = next
            && let Some((key, older)) = hook.link.with(|link| *link)
        {
            let argument = TlsGetValue(key);
            if !argument.is_null() {
                TlsSetValue(key, 0);
                (hook.action)(argument);
                is_pending = true;
            }
            next = older;
        }
    }
}

/// Sleeps if `word` is `expected`. It may return early for no reason. Tells whether the limit ran out.
pub fn wait_on(word: &AtomicU32, expected: u32, nanoseconds: Option<i64>) -> bool {
    let limit = nanoseconds.map_or(INFINITE, milliseconds);
    // SAFETY: both are words of that size.
    unsafe { WaitOnAddress(word.as_ptr(), &expected, size_of::<u32>(), limit) == 0 }
}

/// Wakes at least `count` threads that sleep on `word`, if there are that many.
pub fn wake(word: *const AtomicU32, count: i32) {
    if count == 1 { WakeByAddressSingle(word) } else { WakeByAddressAll(word) }
}

pub fn yield_processor() {
    SwitchToThread();
}
