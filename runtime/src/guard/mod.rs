//! Protected calls: run Flan code, and get back a [`Failure`] where a program would have ended.
//!
//! A protected call starts with no handler, no restart and the heap allocator. When the code inside
//! fails, the thread moves to a spare stack, so that the failed one stays intact even if it is
//! full. There it asks the hook, if any, what to do; by default it runs the pending defers and
//! returns.

mod attendance;
mod failure;
mod fibers;
mod interrupt;
mod landing;
mod restarts;
mod signals;
pub(crate) mod stacks;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

pub use self::attendance::{
    Attendant, attend_thread, has_caller, leave_only_innermost_call, leave_thread_unattended,
};
pub use self::failure::{Cause, Failure};
pub use self::fibers::{stack_parts, waiting_frames};
pub use self::interrupt::Interrupter;
pub use self::landing::Landing;
pub use self::restarts::{Restart, Transfer};
pub use self::signals::BlockedSignals;
pub use self::stacks::spare_stacks;
use crate::abi::{Site, TypeView};
use crate::native::arena::{Arena, MacroMemory};
use crate::native::chain::{Exit, RecordKind, visits};
use crate::native::failure::{Incident, Protection, Reason, Supervisor, protection};
pub use crate::native::faults::Fault;
use crate::native::machine::{self, Caller};
use crate::native::text::Text;
use crate::native::threading::presence;
use crate::native::{chain, output, print, process, sites, thread};

/// What a hook is shown of a call that has stopped.
#[derive(Debug)]
pub struct StoppedCall {
    /// An unhandled error, a fault or an interrupt.
    pub failure: Failure,
    /// The lowest address in use on the stack that failed. From there up it can be read.
    pub stack_low: usize,
    /// The restarts that can be invoked, innermost first.
    pub restarts: Vec<Restart>,
}

/// What a hook decides.
#[derive(Debug)]
pub enum Resolution {
    /// Run the pending defers, and return the failure.
    Unwind,
    /// Go on after an interrupt. After anything else it means `Unwind`.
    Resume,
    /// Invoke a restart.
    Transfer(Transfer),
}

type Hook<'a> = &'a mut dyn FnMut(&StoppedCall) -> Resolution;

#[derive(Clone, Copy)]
struct MacroSettings {
    memory_limit: usize,
    gensym_seed: u64,
}

/// The settings of one protected call.
#[derive(Default)]
pub struct Guard<'a> {
    for_macro: Option<MacroSettings>,
    inherits_restarts: bool,
    hook: Option<Hook<'a>>,
}

impl<'a> Guard<'a> {
    /// Allocates from an arena of at most `limit` bytes, which is released when the call returns,
    /// and numbers gensyms from `seed`.
    pub fn scratch(self, limit: usize, seed: u64) -> Self {
        Self { for_macro: Some(MacroSettings { memory_limit: limit, gensym_seed: seed }), ..self }
    }

    /// Keeps the enclosing call's restarts visible. Invoking one gives [`Cause::Transfer`].
    pub fn inherit_restarts(self) -> Self {
        Self { inherits_restarts: true, ..self }
    }

    /// Calls `hook` at an unhandled error, a fault or an interrupt, before any unwinding.
    pub fn on_failure(self, hook: Hook<'a>) -> Self {
        Self { hook: Some(hook), ..self }
    }

    /// Runs `body` on this thread.
    ///
    /// # Safety
    /// A failure abandons the body's frames, so nothing may depend on their destructors.
    pub unsafe fn run<T>(self, body: impl FnOnce() -> T) -> Result<T, Failure> {
        let (mut body, mut result) = (Some(body), None);
        let mut once =
            || result = body.take().map(|body| panic::catch_unwind(AssertUnwindSafe(body)));
        // SAFETY: as the caller promises.
        unsafe { self.protect(&mut once) }?;
        let result = result.expect("a body that did not fail has returned");
        Ok(result.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }

    /// The part of [`Self::run`] that is not generic.
    ///
    /// # Safety
    /// As for that.
    unsafe fn protect(self, mut body: &mut dyn FnMut()) -> Result<(), Failure> {
        stacks::prepare_thread();
        let call = Call { hook: Cell::new(self.hook), failure: Cell::new(None) };
        let macro_memory = self.for_macro.map(|it| MacroMemory::new(it.memory_limit));
        let mut arena = Arena::default();
        let arena = if macro_memory.is_some() { &raw mut arena } else { ptr::null_mut() };
        let protection = Protection {
            supervisor: &call,
            exit: Exit::new(ptr::null_mut()),
            inherits_restarts: self.inherits_restarts,
            arena,
            macro_memory: macro_memory.as_ref(),
        };
        // SAFETY: only the lifetime changes, and the thread forgets it before this function returns.
        let protection: &'static Protection<'static> = unsafe { mem::transmute(&protection) };

        let thread = thread::current();
        // The program's other threads have thread variables of their own.
        if !thread.presence.is_registered.load(Relaxed) {
            thread.owns_globals.set(true);
        }
        let outer_arena = thread.arena.replace(arena);
        let outer_gensyms = self.for_macro.map(|it| thread.gensyms.replace((it.gensym_seed, 0)));
        let outer_entry = thread.entry.each_ref().map(Cell::take);
        let outer_protection = thread.protection.replace(Some(protection));
        // SAFETY: `call_closure` takes that pointer.
        let failed = visits::as_root(|| unsafe {
            let (function, closure) = (call_closure as *const () as usize, &raw mut body as usize);
            let kind = RecordKind::Protected(protection);
            protection.exit.run(kind, Caller::default(), function, closure) != 0
        });
        thread.protection.set(outer_protection);
        thread.entry.iter().zip(outer_entry).for_each(|(word, outer)| word.set(outer));
        thread.gensyms.set(outer_gensyms.unwrap_or(thread.gensyms.get()));
        thread.arena.set(outer_arena);
        // A defer may have cancelled a failure, by invoking a restart inside the call.
        call.failure.take().filter(|_| failed).map_or(Ok(()), Err)
    }
}

extern "C" fn call_closure(closure: &mut &mut dyn FnMut()) {
    closure();
}

/// A protected call that is running.
struct Call<'a> {
    /// Taken while it runs, so that a failure in the hook itself just unwinds.
    hook: Cell<Option<Hook<'a>>>,
    failure: Cell<Option<Failure>>,
}

impl Call<'_> {
    /// Asks the hook. This is a function of its own so that its locals are dropped before the unwinding.
    fn decide(&self, incident: &Incident<'_>, stack_low: usize) -> Resolution {
        if let (Reason::Fault(fault), Some(observer)) = (incident.reason, FAULT_OBSERVER.get()) {
            observer(fault, incident.caller.instruction, incident.caller.stack);
        }
        let mut failure = Failure::of(incident);
        if let Reason::Error(_) | Reason::Fault(_) | Reason::Interrupted = incident.reason
            && let Some(hook) = self.hook.take()
        {
            let stop = StoppedCall { failure, stack_low, restarts: restarts::visible() };
            let resolution = hook(&stop);
            self.hook.set(Some(hook));
            match resolution {
                Resolution::Resume if stop.failure.cause == Cause::Interrupted => {
                    return resolution;
                }
                Resolution::Transfer(_) => return resolution,
                Resolution::Resume | Resolution::Unwind => failure = stop.failure,
            }
        }
        self.failure.set(Some(failure));
        Resolution::Unwind
    }
}

/// Where code that has failed is unwound to.
#[derive(Clone, Copy)]
enum WayOut<'a> {
    OfCall(&'a Exit),
    OfThread,
}

impl WayOut<'_> {
    /// The defers run only if there is a `caller` for them.
    ///
    /// # Safety
    /// Nothing depends on the destructors of the frames that are left.
    unsafe fn unwind(self, caller: Option<Caller>) -> ! {
        // SAFETY: as the caller promises.
        unsafe {
            match (self, caller) {
                (Self::OfCall(exit), Some(caller)) => exit.transfer(1, &[], caller),
                (Self::OfCall(exit), None) => exit.jump(1),
                (Self::OfThread, _) => attendance::unwind_thread(caller),
            }
        }
    }
}

impl Call<'_> {
    fn handle(&self, incident: Incident<'_>, way: WayOut<'_>) {
        let stack_low = match incident.reason {
            Reason::Fault(_) => stacks::lowest_readable(incident.caller.stack),
            _ => machine::stack_pointer(),
        };
        // The incident is moved, since a fault's is on the signal stack, which the next one reuses.
        let has_resumed = stacks::on_spare_stack(stack_low, move || {
            let resolution = self.decide(&incident, stack_low);
            // After a fault in C, another thread may be counting on this one to stay at rest.
            presence::check_in();
            // SAFETY: whoever made the call allows its frames to be abandoned.
            unsafe {
                match resolution {
                    Resolution::Resume => {}
                    Resolution::Unwind => way.unwind(Some(incident.caller)),
                    Resolution::Transfer(transfer) => transfer.resume(),
                }
            }
        });
        if !has_resumed {
            // Failures in defers have used every spare stack, so the remaining defers are skipped.
            self.failure.set(self.failure.take().or_else(|| Some(Failure::of(&incident))));
            // SAFETY: whoever made the call allows its frames to be abandoned.
            unsafe { way.unwind(None) }
        }
    }
}

impl Supervisor for Call<'_> {
    fn take(&self, incident: Incident<'_>, exit: &Exit) {
        self.handle(incident, WayOut::OfCall(exit));
    }

    fn take_interrupt(&self) -> bool {
        interrupt::take()
    }
}

/// Shows `look` this thread as a hook would be shown it at an interrupt, on a spare stack.
pub fn pause(look: impl Fn(&StoppedCall)) {
    let stack_low = machine::stack_pointer();
    let show = || {
        let failure = Failure { cause: Cause::Interrupted, site: Site(0), backtrace: Vec::new() };
        look(&StoppedCall { failure, stack_low, restarts: restarts::visible() });
    };
    if !stacks::on_spare_stack(stack_low, show) {
        show();
    }
}

/// Has `adopt` called at a fault on a thread with no protection, which it may [`attend_thread`].
pub fn on_stray_fault(adopt: fn()) {
    static ADOPT: OnceLock<fn()> = OnceLock::new();
    ADOPT.get_or_init(|| adopt);
    crate::native::faults::on_stray(|fault, instruction| {
        // Adopting calls `malloc`, which the fault may have left locked.
        FAULT_OBSERVER.get().inspect(|observer| observer(fault, instruction, usize::MAX));
        ADOPT.wait()();
    });
}

/// Leaves the innermost protected call, running its defers. It gives [`Cause::Unwound`].
///
/// # Safety
/// There is one, and nothing depends on the destructors of the frames inside it.
pub unsafe fn unwind() -> ! {
    assert!(protection().is_some(), "there is a protected call to leave");
    let caller = Caller::default();
    Incident { reason: Reason::Unwound, site: Site(0), inlined: ptr::null(), caller }.fail()
}

/// Has `observer` told each range of this thread's stacks that is abandoned: just before a jump of
/// Flan's, or when one of C's is noticed. From now on the thread also keeps [`waiting_frames`].
pub fn on_unwind(observer: fn(usize, usize)) {
    type Observer = fn(usize, usize);
    thread_local!(static OBSERVER: Cell<Option<Observer>> = const { Cell::new(None) });
    OBSERVER.set(Some(observer));
    // Each calls `malloc` the first time, which a fault may have left locked.
    thread::own_stack();
    waiting_frames();
    chain::observe_jumps(|low, high| {
        if let Some(observer) = OBSERVER.get() {
            stack_parts(low, high).for_each(|part| observer(part.start, part.end));
        }
    });
    visits::observe(|frames, now| {
        if let Some(observer) = OBSERVER.get()
            && fibers::set_aside(frames.clone(), now)
        {
            observer(frames.start, frames.end);
        }
    });
}

static FAULT_OBSERVER: OnceLock<fn(Fault, usize, usize)> = OnceLock::new();

/// Has `observer` told of each fault in a protected call, with its instruction and stack pointers. For
/// a stray fault the stack pointer is `usize::MAX`.
pub fn on_fault(observer: fn(Fault, usize, usize)) {
    FAULT_OBSERVER.get_or_init(|| observer);
}

/// Makes a failure end the process, as in an executable, though protected calls are under way.
pub fn stop_protecting() {
    thread::current().protection.set(None);
    crate::native::faults::report_all();
}

/// Sets what `args` gives.
pub fn set_arguments(arguments: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    process::set_arguments(arguments);
}

/// The path that was registered for a site's file.
pub fn file_path(file: u16) -> Option<String> {
    sites::path(file).map(|path| String::from_utf8_lossy(path).into_owned())
}

/// Lets programs print without locking `stdout`, which is most of the cost of a short write.
///
/// # Safety
/// No other thread uses `stdout` from now on: so it is for a program that calls no C of its own.
pub unsafe fn assume_one_writer() {
    output::ONE_WRITER.store(true, Relaxed);
}

/// Sends what programs have buffered for standard output.
pub fn flush() {
    output::flush();
}

/// Prints a value, with strings quoted, ending in `...` after `limit` bytes. One that leads to a
/// bad pointer prints as far as it can be read.
///
/// # Safety
/// Reading what the value points to has no side effect.
pub unsafe fn print_value(value: *const u8, ty: TypeView<'_>, limit: usize) -> String {
    let mut text = Text::with_limit(limit);
    // SAFETY: the text lives outside the call, which catches any fault.
    let printed = unsafe {
        Guard::default().run(|| text.write_or_elide(|text| print::quoted(text, value, ty)))
    };
    let mut result = String::from_utf8_lossy(&text).into_owned();
    if printed.is_err() {
        result.push_str("#<unreadable>");
    }
    result
}
