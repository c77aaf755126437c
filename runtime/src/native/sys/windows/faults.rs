//! Turns the exceptions that nothing handles into incidents.

use core::{mem, ptr};

use super::frames::Context;
use super::{PAGE_GUARD, PAGE_READWRITE};
use crate::abi::Site;
use crate::native::failure::{self, Incident, Reason};
use crate::native::faults::Fault;
use crate::native::machine::Caller;
use crate::native::sys;

const ACCESS_VIOLATION: u32 = 0xC000_0005;
const IN_PAGE_ERROR: u32 = 0xC000_0006;
const ILLEGAL_INSTRUCTION: u32 = 0xC000_001D;
/// The codes from here to [`INTEGER_OVERFLOW`] are those of floats, and of dividing by zero.
const FLOAT_DENORMAL_OPERAND: u32 = 0xC000_008D;
const INTEGER_OVERFLOW: u32 = 0xC000_0095;
const PRIVILEGED_INSTRUCTION: u32 = 0xC000_0096;
const STACK_OVERFLOW: u32 = 0xC000_00FD;
const CONTINUE_SEARCH: i32 = 0;
const SIGABRT: i32 = 22;

/// The start of `EXCEPTION_RECORD`.
#[repr(C)]
struct Record {
    code: u32,
    flags: u32,
    cause: usize,
    instruction: usize,
    parameter_count: u32,
    access: usize,
    address: usize,
}

/// `EXCEPTION_POINTERS`.
#[repr(C)]
struct Exception<'a> {
    record: &'a Record,
    context: &'a Context,
}

unsafe extern "C" {
    safe fn SetUnhandledExceptionFilter(filter: extern "C" fn(&Exception<'_>) -> i32) -> usize;
    safe fn SetThreadStackGuarantee(size: &mut u32) -> i32;
    fn VirtualProtect(start: usize, size: usize, protection: u32, old: &mut u32) -> i32;
    safe fn signal(signal: i32, handler: extern "C" fn(i32)) -> usize;
}

/// Reports every later fault in this process.
pub fn watch_process() {
    extern "C" fn aborted(_: i32) {
        fail(Fault::Abort, Caller::default())
    }
    SetUnhandledExceptionFilter(handle);
    signal(SIGABRT, aborted);
    mem::forget(Watch::start());
}

/// A handler runs on the stack of the code that it broke into.
pub fn is_on_signal_stack() -> bool {
    false
}

/// Whether this thread's stack overflow should be reported, but may have no room to be reported in.
pub fn needs_watch() -> bool {
    true
}

/// A thread's readiness for faults: the end of its stack is kept for the handler.
pub struct Watch;

impl Watch {
    pub fn start() -> Self {
        const ROOM: usize = 128 << 10;
        let stack = sys::stack_bounds().unwrap_or_default();
        let room = ROOM.min(stack.len() / 4) & !(sys::PAGE - 1);
        if SetThreadStackGuarantee(&mut (room as u32)) != 0 {
            // Wine commits a whole stack and guards only its last page, which would leave no room.
            // On Windows this page is not committed yet, so the call fails and changes nothing.
            // SAFETY: the page is far below any frame.
            unsafe {
                VirtualProtect(stack.start + room, sys::PAGE, PAGE_READWRITE | PAGE_GUARD, &mut 0)
            };
        }
        Self
    }
}

extern "C" fn handle(Exception { record, context }: &Exception<'_>) -> i32 {
    let fault = match record.code {
        ACCESS_VIOLATION | IN_PAGE_ERROR => Fault::BadPointer(record.address),
        STACK_OVERFLOW => Fault::StackOverflow,
        FLOAT_DENORMAL_OPERAND..=INTEGER_OVERFLOW => Fault::Arithmetic,
        ILLEGAL_INSTRUCTION | PRIVILEGED_INSTRUCTION => Fault::IllegalInstruction,
        _ => return CONTINUE_SEARCH,
    };
    // One more, to make it like a return address: just after the instruction that it stands for.
    let instruction = context.instruction.wrapping_add(1);
    fail(fault, Caller { instruction, frame: 0, stack: context.stack })
}

fn fail(fault: Fault, caller: Caller) -> ! {
    Incident { reason: Reason::Fault(fault), site: Site(0), inlined: ptr::null(), caller }.fail()
}

/// Ends the process after this long, whatever its threads are waiting for.
pub fn fail_after(seconds: u32) {
    extern "C" fn end(seconds: usize) -> usize {
        super::Sleep(1000 * seconds as u32);
        sys::_exit(failure::FAILED)
    }
    sys::start_thread(end, seconds as usize);
}
