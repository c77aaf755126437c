//! What the registry uses of `parking_lot`, on pthreads, which the sanitizer understands.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::native::sys::{self, Time};

/// `pthread_cond_t`. All zeros is a new one.
type Condition = [u64; 6];

unsafe extern "C" {
    fn pthread_cond_wait(condition: *mut Condition, mutex: &sys::Mutex) -> i32;
    fn pthread_cond_timedwait(condition: *mut Condition, mutex: &sys::Mutex, end: &Time)
    -> i32;
    fn pthread_cond_signal(condition: *mut Condition) -> i32;
    fn pthread_cond_broadcast(condition: *mut Condition) -> i32;
}

pub struct Mutex<T>(sys::Mutex, UnsafeCell<T>);
pub struct MutexGuard<'a, T>(&'a Mutex<T>);
#[derive(Default)]
pub struct Condvar(UnsafeCell<Condition>);

// SAFETY: they are pthreads' own, and none is moved while it is in use. So for each call below.
unsafe impl<T> Sync for Mutex<T> {}
unsafe impl Sync for Condvar {}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(sys::Mutex::new(), UnsafeCell::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock();
        MutexGuard(self)
    }
}

impl<T> MutexGuard<'_, T> {
    pub fn unlocked<R>(guard: &mut Self, work: impl FnOnce() -> R) -> R {
        unsafe { guard.0.0.unlock() };
        let result = work();
        guard.0.0.lock();
        result
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        unsafe { self.0.0.unlock() };
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        unsafe { &*self.0.1.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        unsafe { &mut *self.0.1.get() }
    }
}

impl Condvar {
    pub const fn new() -> Self {
        Self(UnsafeCell::new([0; 6]))
    }

    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        unsafe { pthread_cond_wait(self.0.get(), &guard.0.0) };
    }

    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, limit: Duration) {
        let end = SystemTime::now().duration_since(UNIX_EPOCH).unwrap() + limit;
        let end = Time { seconds: end.as_secs() as i64, nanoseconds: end.subsec_nanos().into() };
        unsafe { pthread_cond_timedwait(self.0.get(), &guard.0.0, &end) };
    }

    pub fn wait_until<T>(&self, guard: &mut MutexGuard<'_, T>, end: Instant) {
        self.wait_for(guard, end.saturating_duration_since(Instant::now()));
    }

    pub fn notify_one(&self) {
        unsafe { pthread_cond_signal(self.0.get()) };
    }

    pub fn notify_all(&self) {
        unsafe { pthread_cond_broadcast(self.0.get()) };
    }
}
