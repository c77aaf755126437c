//! Walking this thread's stack: by its frame pointers for a backtrace, or else with the unwinder.
//!
//! C code need not keep frame pointers, and after a fault nothing can be trusted, so a backtrace
//! tests each page before it reads it.

use core::ffi::{CStr, c_void};
use core::mem;
use core::ops::Range;

use super::{Symbols, processor};
use crate::native::lock::Lock;
use crate::native::machine::Caller;
use crate::native::sys;

/// The frames that led to an incident.
pub struct Trace {
    start: Caller,
    /// The caller of a function that faulted with no frame of its own.
    hidden: Option<usize>,
}

impl Trace {
    pub fn new(start: Caller, is_fault: bool, symbols: &mut Symbols) -> Self {
        let hidden = is_fault.then(|| processor::frameless_caller(start, symbols)).flatten();
        Self { start, hidden }
    }

    /// Gives the address just after each frame's instruction, innermost first.
    pub fn each_address(&self, visit: impl FnMut(usize)) {
        let first = [self.start.instruction].into_iter().chain(self.hidden);
        first.chain(return_addresses(self.start)).for_each(visit);
    }
}

/// Reads words that may not be there.
#[derive(Default)]
pub struct Reader {
    good_page: Option<usize>,
}

impl Reader {
    pub fn word(&mut self, address: usize) -> Option<usize> {
        let page = Some(address / sys::PAGE);
        if !address.is_multiple_of(8) || (page != self.good_page && !sys::is_readable(address)) {
            return None;
        }
        self.good_page = page;
        // SAFETY: it is aligned, and its page is readable.
        Some(unsafe { (address as *const usize).read_volatile() })
    }
}

fn return_addresses(start: Caller) -> impl Iterator<Item = usize> {
    let mut reader = Reader::default();
    let (mut floor, mut frame) = (start.stack, start.frame);
    core::iter::from_fn(move || {
        let outer = reader.word(frame).filter(|_| frame >= floor)?;
        let address = reader.word(frame + 8)?;
        (floor, frame) = (frame + 16, outer);
        Some(address)
    })
}

/// Gives the addresses and the function of each frame, innermost first, while `visit` is true.
pub fn unwind(visit: impl FnMut(Range<usize>, usize) -> bool) {
    if let Some(unwinder) = Unwinder::get() {
        unwinder.walk(visit);
    }
}

type Context = *mut c_void;
type Step = extern "C" fn(Context, &mut &mut dyn FnMut(Context) -> bool) -> i32;

/// The functions of the Itanium C++ ABI that walk a stack. They are opened when first needed, as glibc
/// opens them, so that no program is linked with their library for this.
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
