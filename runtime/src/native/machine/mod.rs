//! The few things that need assembly: finding a thread's state, noting a caller, calling back, and
//! jumping out. Each target has them in a module of its own.
//!
//! On Linux, backtraces follow the chain of frame pointers, which Rust code need not keep. So an entry
//! point notes its caller's frame before any Rust runs, and a call back into Flan links to that frame
//! again.

#[cfg_attr(all(target_arch = "x86_64", target_os = "linux"), path = "x86_64_linux.rs")]
#[cfg_attr(all(target_arch = "aarch64", target_os = "linux"), path = "aarch64_linux.rs")]
#[cfg_attr(all(target_arch = "x86_64", target_os = "windows"), path = "x86_64_windows.rs")]
#[macro_use]
mod target;
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod vector_calls;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use core::cell::Cell;
use core::mem::MaybeUninit;

pub use self::target::*;
use super::thread;

/// Exports a function that may signal or call back, and so needs [`Caller::of_entry`].
macro_rules! entry {
    (
        $(#[$doc:meta])*
        unsafe fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block
    ) => {
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) $(-> $result)? {
            note_caller_and_jump!($name::body)
        }

        mod $name {
            use super::*;
            // A C++ exception may pass through. Where Rust can unwind, it must be told so; where it
            // cannot, telling it would make it stop the exception.
            #[cfg(panic = "unwind")]
            pub unsafe extern "C-unwind" fn body($($parameter: $type),*) $(-> $result)? $body
            #[cfg(not(panic = "unwind"))]
            pub unsafe extern "C" fn body($($parameter: $type),*) $(-> $result)? $body
        }
    };
}

/// A point in the execution of compiled code. All zeros is nowhere.
#[derive(Clone, Copy, Default)]
pub struct Caller {
    pub instruction: usize,
    pub frame: usize,
    pub stack: usize,
}

impl Caller {
    /// Who called the `entry!` function that is running. Ask before calling back into Flan.
    #[inline]
    pub fn of_entry() -> Self {
        noted_caller(thread::current().entry.each_ref().map(Cell::get))
    }

    /// Calls compiled code as if from here. It gives 0, or what [`jump`] brought to `landing`.
    ///
    /// # Safety
    /// `function` is a C function that takes some or all of `arguments`.
    #[inline]
    pub unsafe fn call(self, function: usize, arguments: [usize; 2], landing: &Cell<usize>) -> i64 {
        // As in `entry!`, an exception may pass through.
        #[cfg(panic = "unwind")]
        // SAFETY: the two ABIs differ in nothing else.
        let call = unsafe {
            type Call =
                unsafe extern "C-unwind" fn(usize, usize, usize, &Cell<usize>, usize, usize) -> i64;
            core::mem::transmute::<*const (), Call>(call as *const ())
        };
        // SAFETY: as the caller promises.
        unsafe { call(arguments[0], arguments[1], function, landing, self.frame, self.instruction) }
    }
}

/// A struct of two words.
#[repr(C, align(16))]
pub struct WordPair(pub [usize; 2]);

impl WordPair {
    /// The arguments that pass it to a C function. Windows passes a struct of this size by address.
    #[inline]
    pub fn as_arguments(&mut self) -> [usize; 2] {
        if cfg!(windows) { [&raw mut *self as usize, 0] } else { self.0 }
    }
}

/// Overflows the stack now, if what follows would do so while it holds a lock, ours or libc's.
#[inline(never)]
pub fn probe_stack() {
    /// More than any code uses while it holds a lock.
    const ROOM: usize = 12 << 10;
    // Rust touches each page of a large frame.
    let room = MaybeUninit::<[u8; ROOM]>::uninit();
    core::hint::black_box(&room);
}
