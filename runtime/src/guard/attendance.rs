//! Protection for a whole thread, where no Rust code has called the Flan code on it.
//!
//! No record marks such protection, so C may jump and throw out of its calls as in an executable.
//! When Flan code is unwound, the thread's outermost Fn returns zero to its caller, whose registers
//! the door has kept in a [`Doorstep`].

use std::arch::naked_asm;
use std::cell::Cell;
use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

use super::{Call, Failure, Resolution, Stop, Way, interrupt, stacks};
use crate::native::chain::{self, Exit};
use crate::native::failure::{Incident, Protection, Reason, Supervisor};
use crate::native::machine::Caller;
use crate::native::thread;
use crate::native::threading::pool;
use crate::native::threading::presence::{self, Doorstep, Kind, OUTSIDE};

/// Who decides for a thread.
pub trait Attendant {
    /// As the hook of a [`Guard`](super::Guard).
    fn decide(stop: &Stop) -> Resolution;

    /// The thread's defers have run, and it is about to leave Flan code.
    fn has_unwound(failure: Failure);

    /// Whether `exit` ends the process, as it does where there is no protection.
    fn may_exit() -> bool;
}

struct Attendance {
    call: Call<'static>,
    has_unwound: fn(Failure),
    may_exit: bool,
    protection: Cell<Option<Protection<'static>>>,
}

thread_local! {
    static ATTENDANCE: Cell<*mut Attendance> = const { Cell::new(ptr::null_mut()) };
}

impl Supervisor for Attendance {
    fn take(&self, incident: Incident<'_>, _: &Exit) {
        if !(self.may_exit && matches!(incident.reason, Reason::Exit(_))) {
            self.call.handle(incident, Way::OutOfThread);
        }
    }

    fn take_interrupt(&self) -> bool {
        interrupt::take() || pool::owner_has_left()
    }
}

/// Protects this thread, until [`leave_thread_unattended`].
pub fn attend_thread<A: Attendant + 'static>() {
    stacks::prepare_thread();
    // A function has no size, so its box allocates nothing.
    let hook = Box::leak(Box::new(A::decide));
    let call = Call { hook: Cell::new(Some(hook)), failure: Cell::new(None) };
    let attendance = Attendance {
        call,
        has_unwound: A::has_unwound,
        may_exit: A::may_exit(),
        protection: Cell::new(None),
    };
    ATTENDANCE.set(Box::into_raw(Box::new(attendance)));
    // SAFETY: it is freed only once the thread has forgotten its protection, which is set once.
    unsafe {
        let attendance = &*ATTENDANCE.get();
        attendance.protection.set(Some(Protection {
            supervisor: attendance,
            exit: Exit::new(ptr::null_mut()),
            inherits_restarts: false,
            arena: ptr::null_mut(),
            scratch: None,
        }));
        thread::current().protection.set((*attendance.protection.as_ptr()).as_ref());
    }
}

/// Comes as the thread ends.
pub fn leave_thread_unattended() {
    let attendance = ATTENDANCE.replace(ptr::null_mut());
    if !attendance.is_null() {
        thread::current().protection.set(None);
        // SAFETY: it was boxed, and nothing leads to it now.
        drop(unsafe { Box::from_raw(attendance) });
    }
}

/// Whether unwinding this thread returns to a caller. Otherwise it ends the thread: that has failed
/// in C alone, or C has moved its stack.
pub fn has_caller() -> bool {
    let thread = thread::current();
    let Doorstep { stack, return_address, .. } = &thread.presence.doorstep;
    let is_inside = thread.kind.get() != Kind::Foreign || thread.visits.len.get() > 0;
    // SAFETY: the word is on this thread's stack.
    let is_intact =
        || unsafe { *(stack.load(SeqCst) as *const usize) } == return_address.load(SeqCst);
    is_inside && thread::own_stack().contains(&stack.load(SeqCst)) && is_intact()
}

/// Runs the pending defers, if there is a `caller` for them, and leaves Flan code.
///
/// # Safety
/// The thread is attended, and nothing depends on the destructors of the frames that are left.
pub(super) unsafe fn unwind_thread(caller: Option<Caller>) -> ! {
    let returns = has_caller();
    chain::unwind_to(ptr::null(), caller);
    // SAFETY: as the caller promises.
    let attendance = unsafe { &*ATTENDANCE.get() };
    attendance.call.failure.take().map(attendance.has_unwound);

    let doorstep = &presence::own().doorstep;
    let high = if returns { doorstep.stack.load(SeqCst) } else { thread::own_stack().end };
    chain::leave_frames(ptr::null(), high);
    let (result, size) = (doorstep.result.load(SeqCst), doorstep.result_size.load(SeqCst));
    let result = if returns && size > 0 { result } else { 0 };
    if result != 0 {
        // SAFETY: the caller lent that much for the result.
        unsafe { (result as *mut u8).write_bytes(0, size) };
    }
    presence::own().whereabouts.store(OUTSIDE, SeqCst);
    // SAFETY: the caller's frame is as it was at the door.
    unsafe { if returns { return_to(doorstep, result) } else { end_thread() } }
}

/// Gives `result` in rax, and zero in each other register that can hold a part of one.
#[unsafe(naked)]
unsafe extern "C" fn return_to(doorstep: &Doorstep, result: usize) -> ! {
    naked_asm!(
        ".set .Loffset, {saved}",
        ".irp register, rbx, rbp, r12, r13, r14, r15",
        "mov \\register, [rdi + .Loffset]",
        ".set .Loffset, .Loffset + 8",
        ".endr",
        "mov rsp, [rdi + {stack}]",
        "mov rax, rsi",
        "xor edx, edx",
        "xorps xmm0, xmm0",
        "xorps xmm1, xmm1",
        "ret",
        saved = const offset_of!(Doorstep, saved),
        stack = const offset_of!(Doorstep, stack),
    )
}

/// `pthread_exit` unwinds, so it is told that the stack ends here.
#[unsafe(naked)]
unsafe extern "C" fn end_thread() -> ! {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "and rsp, -16",
        "xor edi, edi",
        "call {exit}@PLT",
        "ud2",
        ".cfi_endproc",
        exit = sym libc::pthread_exit,
    )
}
