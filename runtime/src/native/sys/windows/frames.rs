//! Walking this thread's stack, by the unwind table that every function but a leaf has.

use core::cmp::Ordering;
use core::mem;
use core::ops::Range;

use super::Symbols;
use crate::native::machine::Caller;
use crate::native::sys;

/// `CONTEXT`.
#[repr(C, align(16))]
pub(super) struct Context {
    before: [usize; 19],
    pub stack: usize,
    between: [usize; 11],
    pub instruction: usize,
    after: [usize; 122],
}

const _: () = {
    assert!(mem::offset_of!(Context, stack) == 0x98);
    assert!(mem::offset_of!(Context, instruction) == 0xF8);
    assert!(size_of::<Context>() == 0x4D0);
};

/// The start of `RUNTIME_FUNCTION`.
#[repr(C)]
struct Entry {
    /// From the start of the module.
    start: u32,
}

unsafe extern "C" {
    fn RtlCaptureContext(context: &mut Context);
    fn RtlLookupFunctionEntry(
        at: usize,
        module: &mut usize,
        history: usize,
    ) -> Option<&'static Entry>;
    fn RtlVirtualUnwind(
        handler_kind: u32,
        module: usize,
        at: usize,
        entry: &Entry,
        context: &mut Context,
        handler_data: &mut usize,
        frame: &mut usize,
        saved_at: usize,
    ) -> usize;
}

struct UnwoundFrame {
    /// Where it will go on.
    instruction: usize,
    addresses: Range<usize>,
    /// The start of its function, or 0 for a leaf.
    function: usize,
}

/// Gives each frame from this one outward, while `visit` is true. The system's frames that deliver an
/// exception lead on to the one that faulted, whose stack pointer is `nil_call` if it is at address 0.
#[inline(never)]
fn walk(nil_call: usize, visit: &mut dyn FnMut(UnwoundFrame) -> bool) {
    let bounds = sys::stack_bounds().unwrap_or_default();
    // SAFETY: any bytes are a context. Each frame is unwound only while it lies within the stack.
    unsafe {
        let mut context: Context = mem::zeroed();
        RtlCaptureContext(&mut context);
        while bounds.contains(&context.stack) && context.stack.is_multiple_of(8) {
            let (instruction, bottom, mut module) = (context.instruction, context.stack, 0);
            let function = match RtlLookupFunctionEntry(instruction, &mut module, 0) {
                Some(entry) => {
                    RtlVirtualUnwind(
                        0,
                        module,
                        instruction,
                        entry,
                        &mut context,
                        &mut 0,
                        &mut 0,
                        0,
                    );
                    module + entry.start as usize
                }
                None => {
                    (context.instruction, context.stack) = (*(bottom as *const usize), bottom + 8);
                    0
                }
            };
            let frame = UnwoundFrame { instruction, addresses: bottom..context.stack, function };
            // A thread's first frame returns to 0. So may the system's, if a call of nil has faulted.
            let is_outermost = context.instruction == 0 && context.stack != nil_call;
            let is_last = context.stack <= bottom || is_outermost;
            if !visit(frame) || is_last {
                break;
            }
        }
    }
}

/// The frames that led to an incident, which is still under way on this thread.
pub struct Trace {
    /// Where it faulted, or nowhere.
    fault: Caller,
}

impl Trace {
    pub fn new(fault: Caller, _is_fault: bool, _: &mut Symbols) -> Self {
        Self { fault }
    }

    /// Gives the address just after each frame's instruction, innermost first.
    pub fn each_address(&self, mut visit: impl FnMut(usize)) {
        walk(self.fault.stack, &mut |UnwoundFrame { instruction, addresses, .. }| {
            match addresses.start.cmp(&self.fault.stack) {
                Ordering::Less => {}
                Ordering::Equal => visit(self.fault.instruction),
                Ordering::Greater => visit(instruction),
            }
            true
        });
    }
}

/// Gives the addresses and the function of each frame, innermost first, while `visit` is true.
pub fn unwind(mut visit: impl FnMut(Range<usize>, usize) -> bool) {
    walk(0, &mut |frame| visit(frame.addresses, frame.function));
}
