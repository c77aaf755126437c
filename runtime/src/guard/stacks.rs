//! Spare stacks, on which a failure is dealt with while the stack that failed stays as it is.

use std::arch::naked_asm;
use std::cell::OnceCell;
use std::iter;

use crate::native::chain::Segment;
use crate::native::faults::{Stack, Watch};
use crate::native::{sys, thread};

pub(super) const STACK_BYTES: usize = 8 << 20;
/// How deep failures may nest: in break loops, or in the defers of a call that is unwinding.
const MAX_STACKS: usize = 64;
/// What a leaf function may use below the stack pointer.
const RED_ZONE: usize = 128;

struct Stacks {
    _watch: Watch,
    /// By depth, each mapped when first needed.
    spares: [OnceCell<Option<Stack>>; MAX_STACKS],
}

thread_local! {
    static STACKS: Stacks =
        Stacks { _watch: Watch::start(), spares: [const { OnceCell::new() }; MAX_STACKS] };
}

/// Makes this thread ready for a fault.
pub(super) fn prepare_thread() {
    // A destructor of C's may call Flan code when they have been dropped.
    let _ = STACKS.try_with(|_| {});
}

fn segments() -> impl Iterator<Item = &'static Segment> {
    // SAFETY: a segment is alive while the thread is on its stack or on a later one.
    let borrow = |segment: *const Segment| unsafe { segment.as_ref() };
    iter::successors(borrow(thread::current().segment.get()), move |segment| borrow(segment.outer))
}

/// For each spare stack that this thread is using, innermost first: the lowest address in use on
/// the stack that it left to get there, and the spare stack's own end.
pub fn spare_stacks() -> impl Iterator<Item = (usize, usize)> {
    segments().map(|segment| (segment.departure, segment.top))
}

/// The lowest address in use on a stack that faulted with this stack pointer.
pub(super) fn lowest_readable(stack: usize) -> usize {
    let start = stack.saturating_sub(RED_ZONE) & !(size_of::<usize>() - 1);
    let pages =
        (start.next_multiple_of(sys::PAGE)..).step_by(sys::PAGE).take(STACK_BYTES / sys::PAGE);
    iter::once(start).chain(pages).find(|&address| sys::is_readable(address)).unwrap_or(stack)
}

/// Moves `body` to the next spare stack and runs it, or gives false if there is none. `departure`
/// is the lowest address in use on the stack that the program was on.
pub(super) fn on_spare_stack(departure: usize, body: impl FnOnce()) -> bool {
    let top = STACKS.try_with(|stacks| {
        let spare = stacks.spares.get(segments().count())?;
        spare.get_or_init(|| Stack::new(STACK_BYTES)).as_ref().map(Stack::top)
    });
    let Ok(Some(top)) = top else { return false };
    let mut start = Some(Start { body, departure, top });
    // SAFETY: the thread is using only the spare stacks before this one, and the entry takes `start`.
    unsafe { call_on_stack((&raw mut start).cast(), entry_for(&start), top) };
    true
}

struct Start<F> {
    body: F,
    departure: usize,
    top: usize,
}

/// The C function that takes such a start. The argument only names the closure's type.
fn entry_for<F: FnOnce()>(_: &Option<Start<F>>) -> usize {
    extern "C" fn enter<F: FnOnce()>(start: &mut Option<Start<F>>) {
        let Some(Start { body, departure, top }) = start.take() else { return };
        let current = &thread::current().segment;
        let segment = Segment { outer: current.get(), departure, top };
        current.set(&segment);
        body();
        current.set(segment.outer);
    }
    enter::<F> as *const () as usize
}

/// Calls `function` with `argument`, on the stack that ends at `top`.
///
/// # Safety
/// It is a C function of one pointer, and that stack has room for it and no other use.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn call_on_stack(argument: *mut u8, function: usize, top: usize) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}
