//! A mutex for the core's few shared tables.

use core::cell::UnsafeCell;

use super::{machine, sys};

pub struct Lock<T> {
    mutex: UnsafeCell<sys::Mutex>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only under the mutex.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { mutex: UnsafeCell::new([0; 5]), value: UnsafeCell::new(value) }
    }

    pub fn with<R>(&'static self, body: impl FnOnce(&mut T) -> R) -> R {
        machine::probe_stack();
        // SAFETY: a static mutex never moves, and it is held while the value is borrowed.
        unsafe {
            sys::pthread_mutex_lock(self.mutex.get());
            let result = body(&mut *self.value.get());
            sys::pthread_mutex_unlock(self.mutex.get());
            result
        }
    }
}
