//! Asks the system's unwinder which frames are really on the stack, through those of C.
//!
//! It is opened when first needed, as glibc opens it, so that no program is linked with it for this.

use core::ffi::{CStr, c_void};
use core::mem;
use core::ops::Range;

use super::visits;
use crate::native::lock::Lock;
use crate::native::{sys, thread};

type Context = *mut c_void;
type Step = extern "C" fn(Context, &mut &mut dyn FnMut(Context) -> bool) -> i32;

/// The functions of the Itanium C++ ABI that walk a stack.
#[derive(Clone, Copy)]
#[allow(improper_ctypes_definitions, reason = "the unwinder passes the closure back unread")]
struct Unwinder {
    backtrace: extern "C" fn(Step, &mut &mut dyn FnMut(Context) -> bool) -> i32,
    /// `_Unwind_GetCFA`, which during a walk gives the frame's stack pointer.
    stack_pointer: extern "C" fn(Context) -> usize,
    function: extern "C" fn(Context) -> usize,
}

impl Unwinder {
    fn get() -> Option<Self> {
        static OPENED: Lock<Option<Option<Unwinder>>> = Lock::new(None);
        OPENED.with(|opened| *opened.get_or_insert_with(Self::open))
    }

    fn open() -> Option<Self> {
        unsafe fn find<T: Copy>(library: *mut c_void, name: &CStr) -> Option<T> {
            // SAFETY: the caller gives an open library, and the type of that function.
            unsafe { mem::transmute_copy(&sys::dlsym(library, name.as_ptr())) }
        }
        // SAFETY: those are the functions' types, and the library is never closed.
        unsafe {
            let library = sys::dlopen(c"libgcc_s.so.1".as_ptr(), sys::RTLD_NOW).as_mut()?;
            Some(Self {
                backtrace: find(library, c"_Unwind_Backtrace")?,
                stack_pointer: find(library, c"_Unwind_GetCFA")?,
                function: find(library, c"_Unwind_GetRegionStart")?,
            })
        }
    }

    /// Gives the addresses and the function of each frame, innermost first, while `visit` is true.
    fn walk(self, mut visit: impl FnMut(Range<usize>, usize) -> bool) {
        extern "C" fn step(context: Context, next: &mut &mut dyn FnMut(Context) -> bool) -> i32 {
            const GO_ON: i32 = 0;
            const STOP: i32 = 4;
            if next(context) { GO_ON } else { STOP }
        }
        let mut inner = None;
        let mut next: &mut dyn FnMut(Context) -> bool = &mut |context| {
            let bottom = (self.stack_pointer)(context);
            let inner = inner.replace((bottom, (self.function)(context)));
            inner.is_none_or(|(start, function)| visit(start..bottom, function))
        };
        (self.backtrace)(step, &mut next);
    }
}

/// Says of each visit whether it encloses the running one at `inner`, while `verdict` gives true.
/// `visits` are innermost first. Each comes with the function whose frame held it.
pub fn judge(
    (inner, inner_code): (usize, usize),
    visits: impl Iterator<Item = (usize, usize)>,
    mut verdict: impl FnMut(usize, bool) -> bool,
) {
    let mut visits = visits.peekable();
    let (mut is_past_inner, mut goes_on) = (false, true);
    if let Some(unwinder) = Unwinder::get() {
        unwinder.walk(|frame, function| {
            if !is_past_inner {
                is_past_inner = frame.contains(&inner) && function == inner_code;
                return true;
            }
            let is_passed = |&(address, _): &(usize, usize)| address < frame.end;
            while goes_on && let Some((address, code)) = visits.next_if(is_passed) {
                goes_on = verdict(address, address >= frame.start && code == function);
            }
            goes_on && visits.peek().is_some()
        });
    }
    // The walk ended at the start of a fiber, or else in code with no unwind table. Then the seal
    // is the best evidence that there is.
    while goes_on && let Some((address, _)) = visits.next() {
        let stack = thread::own_stack();
        let is_above = stack.contains(&inner) && (inner..stack.end).contains(&address);
        goes_on = verdict(address, is_above && visits::is_sealed(address));
    }
}
