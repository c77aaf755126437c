//! Turns the signals of a crash into incidents.

use core::sync::atomic::{AtomicBool, Ordering};
use core::{mem, ptr};

use crate::abi::Site;
use crate::native::failure::{self, Incident, Reason};
use crate::native::faults::Fault;
use crate::native::late_bound::LateBound;
use crate::native::lock::Lock;
use crate::native::machine::Caller;
use crate::native::sys::{self, SignalAction, SignalContext, SignalInfo, SignalStack};
use crate::native::tracking;

const SIGNALS: [i32; 5] = [sys::SIGSEGV, sys::SIGBUS, sys::SIGFPE, sys::SIGILL, sys::SIGABRT];

const HANDLER_STACK_BYTES: usize = 256 << 10;

/// The actions that ours replaced, once it is installed.
static REPLACED: Lock<Option<[SignalAction; SIGNALS.len()]>> = Lock::new(None);

/// Whether the process is a Flan program, so that a fault on any thread is its own.
static WHOLE_PROCESS: AtomicBool = AtomicBool::new(false);

/// Is told of a fault, and its instruction, on a thread that has no protection. It may give it some.
type Adopter = fn(Fault, usize);

static ADOPTER: LateBound<Adopter> = LateBound::new();

pub fn on_stray(adopt: Adopter) {
    ADOPTER.set(Some(adopt));
}

/// Reports every later fault in this process.
pub fn watch_process() {
    report_all();
    mem::forget(Watch::start());
}

/// As [`watch_process`], for a thread that has a [`Watch`].
pub fn report_all() {
    WHOLE_PROCESS.store(true, Ordering::Relaxed);
}

fn signal_stack_flags() -> i32 {
    let mut stack = SignalStack::default();
    // SAFETY: with no new stack it only reads the current one.
    unsafe { sys::sigaltstack(None, Some(&mut stack)) };
    stack.flags
}

pub fn is_on_signal_stack() -> bool {
    signal_stack_flags() & sys::SS_ONSTACK != 0
}

/// Whether this thread's stack overflow should be reported, but has no stack to be reported on.
pub fn needs_watch() -> bool {
    WHOLE_PROCESS.load(Ordering::Relaxed) && signal_stack_flags() & sys::SS_DISABLE != 0
}

/// A thread's readiness for faults: a stack for the handler, since its own may be full.
pub struct Watch {
    stack: Option<Stack>,
}

impl Watch {
    pub fn start() -> Self {
        REPLACED.with(|replaced| {
            replaced.get_or_insert_with(|| SIGNALS.map(install));
        });
        let stack = Stack::new(HANDLER_STACK_BYTES);
        if let Some(stack) = &stack {
            let new = SignalStack { start: stack.start as usize, flags: 0, size: stack.size };
            // SAFETY: the stack is mapped until `drop` has disabled it.
            unsafe { sys::sigaltstack(Some(&new), None) };
        }
        Self { stack }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.stack.is_some() {
            let none = SignalStack { flags: sys::SS_DISABLE, ..SignalStack::default() };
            // SAFETY: disabling needs no memory.
            unsafe { sys::sigaltstack(Some(&none), None) };
        }
    }
}

/// Memory for a stack, with a guard below it.
pub struct Stack {
    start: *mut u8,
    size: usize,
}

impl Stack {
    const GUARD: usize = 16 * sys::PAGE;

    pub fn new(size: usize) -> Option<Self> {
        let start = sys::map_pages(size)?;
        // SAFETY: the pages are ours, and unused.
        unsafe { sys::mprotect(start, Self::GUARD, sys::PROT_NONE) };
        Some(Self { start, size })
    }

    pub fn top(&self) -> usize {
        self.start as usize + self.size
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { sys::munmap(self.start, self.size) };
    }
}

fn install(signal: i32) -> SignalAction {
    // The handler never returns from a fault that it takes, so the signal must not be blocked.
    let flags = sys::SA_SIGINFO | sys::SA_ONSTACK | sys::SA_NODEFER;
    let ours = SignalAction { handler: handle as *const () as usize, flags, ..Default::default() };
    let mut replaced = SignalAction::default();
    // SAFETY: `handle` has the signature that SA_SIGINFO asks for.
    unsafe { sys::sigaction(signal, &ours, Some(&mut replaced)) };
    replaced
}

pub extern "C" fn handle(signal: i32, info: &SignalInfo, context: &SignalContext) {
    let Caller { instruction, frame, stack } = context.place();
    let fault = match signal {
        sys::SIGFPE => Fault::Arithmetic,
        sys::SIGILL => Fault::IllegalInstruction,
        sys::SIGABRT => Fault::Abort,
        sys::SIGPIPE => Fault::BrokenPipe,
        // Frames are probed a page at a time, so an overflow faults close to the stack pointer.
        _ if info.address.abs_diff(stack) < Stack::GUARD => Fault::StackOverflow,
        _ => {
            let mut unreported = context.unreported_addresses(info).iter().copied();
            Fault::BadPointer(
                unreported.find(|&it| tracking::is_poisoned(it)).unwrap_or(info.address),
            )
        }
    };
    let is_stray = || failure::protection().is_none() && !WHOLE_PROCESS.load(Ordering::Relaxed);
    if is_stray() {
        ADOPTER.get().inspect(|adopt| adopt(fault, instruction));
        if is_stray() {
            return pass_on(signal, info);
        }
    }
    context.take_over();
    // One more, to make it like a return address: just after the instruction that it stands for.
    let caller = Caller { instruction: instruction.wrapping_add(1), frame, stack };
    Incident { reason: Reason::Fault(fault), site: Site(0), inlined: ptr::null(), caller }.fail()
}

/// Leaves a fault outside Flan code to whoever would have had it.
fn pass_on(signal: i32, info: &SignalInfo) {
    let index = SIGNALS.iter().position(|&known| known == signal).unwrap_or(0);
    let action = REPLACED.with(|replaced| replaced.map(|actions| actions[index]));
    // SAFETY: it is the action that was there before.
    unsafe { sys::sigaction(signal, &action.unwrap_or_default(), None) };
    // A real fault happens again by itself; a signal that was sent does not.
    if info.code <= 0 {
        sys::raise(signal);
    }
}

/// Ends the process after this long, whatever its threads are waiting for.
pub fn fail_after(seconds: u32) {
    extern "C" fn end(_: i32) {
        sys::_exit(failure::FAILED)
    }
    let action = SignalAction { handler: end as *const () as usize, ..Default::default() };
    let mut alarm = [0; 16];
    alarm[0] = 1 << (sys::SIGALRM - 1);
    // SAFETY: `end` is a signal handler.
    unsafe { sys::sigaction(sys::SIGALRM, &action, None) };
    sys::sigprocmask(sys::SIG_UNBLOCK, &alarm, None);
    sys::alarm(seconds);
}
