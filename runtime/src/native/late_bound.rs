//! How the core calls the parts of a live program or of the compiler that it is not built with.

use core::marker::PhantomData;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, SeqCst};
use core::{mem, ptr};

/// A function pointer or a `&'static` reference, or none. Reading it takes no lock, so a signal
/// handler may.
pub struct LateBound<T>(AtomicPtr<()>, PhantomData<T>);

impl<T: Copy + Send + Sync> LateBound<T> {
    pub const fn new() -> Self {
        const { assert!(size_of::<T>() == size_of::<*mut ()>()) };
        const { assert!(size_of::<Option<T>>() == size_of::<T>(), "it is never null") };
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    pub fn set(&self, value: Option<T>) {
        // SAFETY: a `T` is one pointer, as `new` has checked by its size.
        let word = value.map_or(ptr::null_mut(), |value| unsafe { mem::transmute_copy(&value) });
        self.0.store(word, SeqCst);
    }

    #[inline(always)]
    pub fn get(&self) -> Option<T> {
        let word = self.0.load(Acquire);
        // SAFETY: a word that is not null is a `T` that `set` was given, and a `T` can be copied.
        (!word.is_null()).then(|| unsafe { mem::transmute_copy(&word) })
    }
}
