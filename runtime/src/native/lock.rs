//! A mutex for the core's few shared tables.

use core::cell::UnsafeCell;

use super::{machine, sys};

pub struct Lock<T> {
    mutex: sys::Mutex,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only under the mutex.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { mutex: sys::Mutex::new(), value: UnsafeCell::new(value) }
    }

    /// `body` must not signal, since the jump would leave the mutex locked.
    pub fn with<R>(&'static self, body: impl FnOnce(&mut T) -> R) -> R {
        machine::probe_stack();
        self.mutex.lock();
        // SAFETY: the mutex is held while the value is borrowed.
        unsafe {
            let result = body(&mut *self.value.get());
            self.mutex.unlock();
            result
        }
    }
}
