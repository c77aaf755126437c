//! Protection for a whole thread, where no Rust code has called the Flan code on it.
//!
//! No record marks such protection, so C may jump and throw out of its calls as in an executable.
//! When Flan code is unwound, the thread's outermost Fn returns zero to its caller, whose registers
//! the door has kept in a [`Doorstep`]. A host's thread can also return from an inner one, so that the
//! host's frames between the two finish, and release their locks.

use std::arch::naked_asm;
use std::cell::Cell;
use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

use super::{Call, Failure, Resolution, StoppedCall, WayOut, interrupt, stacks};
use crate::native::chain::visits::{self, Visit};
use crate::native::chain::{self, Exit};
use crate::native::failure::{Incident, Protection, Reason, Supervisor};
use crate::native::machine::Caller;
use crate::native::thread;
use crate::native::threading::pool;
use crate::native::threading::presence::{self, Doorstep, MOST_DOORSTEPS, ThreadKind};

/// Who decides for a thread.
pub trait Attendant {
    /// As the hook of a [`Guard`](super::Guard).
    fn decide(stop: &StoppedCall) -> Resolution;

    /// The thread's defers have run, and it is about to leave Flan code.
    fn has_unwound(failure: Failure);

    /// Whether `exit` ends the process, as it does where there is no protection.
    fn may_exit() -> bool;

    /// Whether [`leave_only_innermost_call`] counts on this thread. It makes inner calls a little slower.
    fn can_leave_inner_calls() -> bool;
}

struct Attendance {
    call: Call<'static>,
    has_unwound: fn(Failure),
    may_exit: bool,
    inner_doorsteps: Option<Box<[Doorstep; MOST_DOORSTEPS]>>,
    leaves_only_innermost: Cell<bool>,
    protection: Cell<Option<Protection<'static>>>,
}

thread_local! {
    static ATTENDANCE: Cell<*mut Attendance> = const { Cell::new(ptr::null_mut()) };
}

impl Supervisor for Attendance {
    fn take(&self, incident: Incident<'_>, _: &Exit) {
        if !(self.may_exit && matches!(incident.reason, Reason::Exit(_))) {
            self.call.handle(incident, WayOut::OfThread);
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
        inner_doorsteps: A::can_leave_inner_calls().then(Box::default),
        leaves_only_innermost: Cell::new(false),
        protection: Cell::new(None),
    };
    ATTENDANCE.set(Box::into_raw(Box::new(attendance)));
    // SAFETY: `leave_thread_unattended` has the thread forget the protection before it frees the box,
    // and the cell is not set again while the thread borrows from it.
    unsafe {
        let attendance = &*ATTENDANCE.get();
        let inner = attendance.inner_doorsteps.as_deref().map_or(ptr::null(), ptr::from_ref);
        presence::own().inner_doorsteps.store(inner.cast_mut(), SeqCst);
        attendance.protection.set(Some(Protection {
            supervisor: attendance,
            exit: Exit::new(ptr::null_mut()),
            inherits_restarts: false,
            arena: ptr::null_mut(),
            macro_memory: None,
        }));
        thread::current().protection.set((*attendance.protection.as_ptr()).as_ref());
    }
}

/// Comes as the thread ends.
pub fn leave_thread_unattended() {
    let attendance = ATTENDANCE.replace(ptr::null_mut());
    if !attendance.is_null() {
        thread::current().protection.set(None);
        presence::own().inner_doorsteps.store(ptr::null_mut(), SeqCst);
        // SAFETY: it was boxed, and nothing leads to it now.
        drop(unsafe { Box::from_raw(attendance) });
    }
}

/// Whether unwinding this thread returns to a caller. Otherwise it ends the thread: that has failed
/// in C alone, or C has moved its stack.
pub fn has_caller() -> bool {
    let thread = thread::current();
    let is_inside = thread.kind.get() != ThreadKind::Foreign || thread.visits.len.get() > 0;
    is_inside && is_intact(&thread.presence.doorstep)
}

fn is_intact(doorstep: &Doorstep) -> bool {
    doorstep.is_intact(&thread::own_stack()) == Some(true)
}

/// Has the unwinding that is about to begin end at the nearest C code that has called a Fn.
pub fn leave_only_innermost_call() {
    // SAFETY: it is this thread's, and is freed only as that ends.
    unsafe { ATTENDANCE.get().as_ref() }.inspect(|it| it.leaves_only_innermost.set(true));
}

/// The innermost call of a Fn by C, if it is inside another and can be returned from.
fn inner_call() -> Option<(&'static Visit, &'static Doorstep)> {
    let (visit, index) = visits::innermost_enclosed()?;
    let doorstep = presence::own().inner_doorstep(index)?;
    // If C has jumped out of an earlier visit, the door did not know this one's index.
    let frames = ptr::from_ref(visit) as usize..visit.departure_before();
    (frames.contains(&doorstep.stack.load(SeqCst)) && is_intact(doorstep))
        .then_some((visit, doorstep))
}

/// Runs the pending defers, if there is a `caller` for them, and returns to C.
///
/// # Safety
/// The thread is attended, and nothing depends on the destructors of the frames that are left.
pub(super) unsafe fn unwind_thread(caller: Option<Caller>) -> ! {
    // SAFETY: as the caller promises.
    let attendance = unsafe { &*ATTENDANCE.get() };
    let inner = attendance.leaves_only_innermost.get().then(inner_call).flatten();
    let returns = inner.is_some() || has_caller();
    chain::unwind_to(inner.map_or(ptr::null(), |(visit, _)| ptr::from_ref(visit).cast()), caller);
    attendance.leaves_only_innermost.set(false);
    attendance.call.failure.take().map(attendance.has_unwound);
    inner.inspect(|(visit, _)| visits::flan_visit_end(visit));

    let doorstep = inner.map_or(&presence::own().doorstep, |(_, doorstep)| doorstep);
    let high = if returns { doorstep.stack.load(SeqCst) } else { thread::own_stack().end };
    chain::leave_frames(ptr::null(), high);
    let (result, size) = (doorstep.result.load(SeqCst), doorstep.result_size.load(SeqCst));
    let result = if returns && size > 0 { result } else { 0 };
    if result != 0 {
        // SAFETY: the caller lent that much for the result.
        unsafe { (result as *mut u8).write_bytes(0, size) };
    }
    presence::own().whereabouts.store(doorstep.whereabouts.load(SeqCst), SeqCst);
    // SAFETY: the caller's frame is as it was at the door.
    unsafe { if returns { return_to(doorstep, result) } else { end_thread() } }
}

/// Returns from the Fn that passed the door, with `result` in rax, and zero in each other register that
/// can hold a part of one.
///
/// # Safety
/// The doorstep is intact, and nothing depends on the frames inside that call.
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
///
/// # Safety
/// Nothing depends on this thread's frames.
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
