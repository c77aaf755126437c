//! Threads, and the ways in which they wait.

#[cfg(flan_library)]
#[path = "library.rs"]
mod library;

use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::processor::{SYS_FUTEX, SYS_SCHED_YIELD};
use super::{__libc_single_threaded, Time, syscall};
use crate::native::lock::Lock;
use crate::native::sys::{Errno, errno};

/// Room for a `pthread_attr_t` on any processor.
type Attributes = [u64; 8];

unsafe extern "C" {
    pub safe fn pthread_self() -> usize;
    fn pthread_create(thread: &mut usize, attributes: usize, run: Start, argument: usize) -> Errno;
    fn pthread_detach(thread: usize) -> Errno;
    safe fn pthread_getattr_np(thread: usize, attributes: &mut Attributes) -> Errno;
    fn pthread_attr_getstack(attributes: &Attributes, start: &mut usize, size: &mut usize)
    -> Errno;
    fn pthread_attr_destroy(attributes: &mut Attributes) -> Errno;
    fn pthread_mutex_lock(mutex: *mut Mutex) -> Errno;
    fn pthread_mutex_unlock(mutex: *mut Mutex) -> Errno;
    safe fn pthread_key_create(key: &mut u32, at_exit: extern "C" fn(*mut c_void)) -> Errno;
    safe fn pthread_setspecific(key: u32, value: usize) -> Errno;
    fn sched_getaffinity(process: i32, size: usize, processors: &mut [u64; 64]) -> i32;
}

type Start = extern "C" fn(usize) -> usize;

/// Starts a thread that frees itself when it ends. It gives 0 or an error number.
pub fn start_thread(run: Start, argument: usize) -> Errno {
    #[cfg(flan_library)]
    library::stay_loaded();
    let mut thread = 0;
    // SAFETY: the default attributes are null, and the thread is detached once.
    unsafe {
        match pthread_create(&mut thread, 0, run, argument) {
            0 => pthread_detach(thread),
            error => error,
        }
    }
}

/// It is never 0.
pub fn thread_id() -> usize {
    pthread_self()
}

/// Whether it is certain that no other thread has been started.
#[inline]
pub fn is_single_threaded() -> bool {
    __libc_single_threaded.load(Relaxed) != 0
}

/// How many processors this process may use.
pub fn processor_count() -> u32 {
    let mut processors = [0; 64];
    // SAFETY: that is the size of the set.
    unsafe { sched_getaffinity(0, size_of_val(&processors), &mut processors) };
    processors.iter().map(|word| word.count_ones()).sum()
}

/// The stack that this thread began on.
pub fn stack_bounds() -> Option<Range<usize>> {
    let (mut attributes, mut start, mut size) = (Attributes::default(), 0, 0);
    (pthread_getattr_np(pthread_self(), &mut attributes) == 0).then(|| {
        // SAFETY: they have just been filled in.
        unsafe {
            pthread_attr_getstack(&attributes, &mut start, &mut size);
            pthread_attr_destroy(&mut attributes);
        }
        start..start + size
    })
}

/// Room for a `pthread_mutex_t` on any processor. All zeros is an unlocked one.
#[repr(transparent)]
pub struct Mutex(UnsafeCell<[u64; 6]>);

impl Mutex {
    pub const fn new() -> Self {
        Self(UnsafeCell::new([0; 6]))
    }

    pub fn lock(&self) {
        // SAFETY: it cannot move while a thread waits for it.
        unsafe { pthread_mutex_lock(self.0.get().cast()) };
    }

    /// # Safety
    /// This thread has locked it.
    pub unsafe fn unlock(&self) {
        // SAFETY: as the caller promises.
        unsafe { pthread_mutex_unlock(self.0.get().cast()) };
    }
}

/// A function to call as a thread ends, if that thread has asked for it.
pub struct AtThreadEnd {
    action: extern "C" fn(*mut c_void),
    key: Lock<Option<u32>>,
}

impl AtThreadEnd {
    pub const fn new(action: extern "C" fn(*mut c_void)) -> Self {
        Self { action, key: Lock::new(None) }
    }

    /// Has it called once, with `argument`, which is not 0.
    pub fn request(&'static self, argument: usize) {
        let key = self.key.with(|key| {
            *key.get_or_insert_with(|| {
                let mut new = u32::MAX;
                pthread_key_create(&mut new, self.action);
                #[cfg(flan_library)]
                library::delete_when_unloaded(new);
                new
            })
        });
        pthread_setspecific(key, argument);
    }
}

/// Sleeps if `word` is `expected`. It may return early for no reason. Tells whether the limit ran out.
pub fn wait_on(word: &AtomicU32, expected: u32, nanoseconds: Option<i64>) -> bool {
    const WAIT_PRIVATE: usize = 128;
    const ETIMEDOUT: Errno = 110;
    let limit = nanoseconds.map(Time::from_nanoseconds);
    let limit = limit.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the kernel only reads the word and the limit.
    let status =
        unsafe { syscall(SYS_FUTEX, word.as_ptr(), WAIT_PRIVATE, expected as usize, limit) };
    status < 0 && errno() == ETIMEDOUT
}

/// Wakes up to `count` threads that sleep on `word`.
pub fn wake(word: *const AtomicU32, count: i32) {
    const WAKE_PRIVATE: usize = 129;
    // SAFETY: the kernel does not touch the word.
    unsafe { syscall(SYS_FUTEX, word, WAKE_PRIVATE, count as usize) };
}

pub fn yield_processor() {
    // SAFETY: it takes no arguments.
    unsafe { syscall(SYS_SCHED_YIELD) };
}
