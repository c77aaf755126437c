//! What a thread of a live program shows of itself, so that another can stop it, or read its stack.
//!
//! A thread writes where it is, and then reads whether it is wanted, with no fence between. The
//! agent writes that it is wanted, has the kernel fence every thread, and then reads where it is.
//! So either the agent sees the thread in Flan code, or the thread sees that it must check in.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, compiler_fence};

use crate::abi::edge::RUNNING;
use crate::native::heap::pins::Loan;
use crate::native::late_bound::LateBound;
use crate::native::{machine, sys, thread};

/// The whereabouts of a thread that has no frame of Flan code.
pub const OUTSIDE: usize = 0;

#[repr(C)]
pub struct Presence {
    /// [`OUTSIDE`], [`RUNNING`], or else the end of Flan frames that wait for C or for the system.
    pub whereabouts: AtomicUsize,
    /// Zero if it must check in before it runs any more Flan code.
    pub is_calm: AtomicUsize,
    /// How many Fns it has called through the door whose own code has not yet noted that it is running.
    pub at_door: AtomicUsize,
    /// Code that it may still be running, though it has said that it has left.
    pub last_left: AtomicUsize,
    /// The word that it sleeps on, if it is at a frame boundary as soon as it wakes.
    pub awaited: AtomicUsize,
    /// Whether it sleeps on a Mutex.
    pub wants_lock: AtomicBool,
    /// Whether the agent's registry has it.
    pub is_registered: AtomicBool,
    /// Whether its next frame boundary has work.
    pub attends: AtomicBool,
    /// Whether it calls the functions of a change that is not yet committed.
    pub sees_staged: AtomicBool,
    /// Whether it is doing the agent's work, during which it is never held.
    pub is_excused: AtomicBool,
    /// Whether the change whose initialiser spawned it has been undone, while it was held at its start.
    pub is_called_off: AtomicBool,
    /// Whether it has left Flan frames in a fiber of C's, which only it can find.
    pub has_fibers: AtomicBool,
    /// Whether what it waits for is one of the runtime's own system calls, and not the program's C.
    pub is_dozing: AtomicBool,
    pub doorstep: Doorstep,
    /// Null, or where the door notes the calls inside that one, each at the index that its visit gets.
    pub inner_doorsteps: AtomicPtr<[Doorstep; MOST_DOORSTEPS]>,
}

/// Engines and their modules seldom call each other more than a few deep.
pub const MOST_DOORSTEPS: usize = 16;

/// What it takes to return from a Fn that C has called. The door fills it in.
#[derive(Default)]
#[repr(C)]
pub struct Doorstep {
    /// The caller's rbx, rbp and r12 to r15.
    pub saved: [AtomicUsize; 6],
    pub stack: AtomicUsize,
    pub return_address: AtomicUsize,
    /// Where the result goes, if it has a size: that is, if it is returned in memory.
    pub result: AtomicUsize,
    pub result_size: AtomicUsize,
    /// Not zero once changes have given up waiting for this call to return.
    pub is_overdue: AtomicUsize,
    /// The thread's, before an inner call. Before the outermost they are [`OUTSIDE`].
    pub whereabouts: AtomicUsize,
}

impl Doorstep {
    /// Whether the call's return address is still in its place, if that is on the thread's own `stack`.
    pub fn is_intact(&self, stack: &Range<usize>) -> Option<bool> {
        let place = self.stack.load(SeqCst);
        // SAFETY: a thread's stack is mapped for as long as its state is.
        let word = || unsafe { (place as *const usize).read_volatile() };
        stack.contains(&place).then(|| word() == self.return_address.load(SeqCst))
    }
}

impl Presence {
    /// Whether a thread has no frame of Flan code, going by its `whereabouts`. C may have jumped or thrown
    /// out of the outermost, unseen. Then the thread has used that part of its `stack` again, or is `now` above it.
    pub fn is_outside(
        &self,
        whereabouts: usize,
        kind: ThreadKind,
        stack: &Range<usize>,
        now: Option<usize>,
    ) -> bool {
        let is_above =
            now.is_some_and(|now| (self.doorstep.stack.load(SeqCst)..stack.end).contains(&now));
        match whereabouts {
            OUTSIDE => true,
            RUNNING => false,
            _ if kind != ThreadKind::Foreign => false,
            _ => self.doorstep.is_intact(stack).is_some_and(|is_intact| is_above || !is_intact),
        }
    }

    /// That of the inner call whose visit has this index, if the thread keeps one.
    pub fn inner_doorstep(&self, index: usize) -> Option<&Doorstep> {
        // SAFETY: the thread frees them only as it ends, after it has stored null.
        unsafe { self.inner_doorsteps.load(Relaxed).as_ref() }?.get(index)
    }

    /// Whether it is in the program's own C, rather than in Flan code or one of the runtime's waits.
    pub fn is_in_c(&self) -> bool {
        // A doze begins before the thread says that it is away, and ends after it is back.
        let is_away = || self.whereabouts.load(SeqCst) != RUNNING;
        is_away() && !self.is_dozing.load(SeqCst) && is_away()
    }
}

/// Who started a thread.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum ThreadKind {
    /// A thread's state starts as zeros.
    Foreign = 0,
    Main,
    Spawned,
    Pool,
    /// The agent's own, which takes changes while `main` comes to no frame boundary.
    StandIn,
}

/// Whether this thread, whose stack pointer was `now`, has no frame of Flan code.
pub fn is_outside(now: usize) -> bool {
    let thread::Thread { presence, kind, stack, .. } = thread::current();
    let (whereabouts, [start, end]) = (presence.whereabouts.load(Relaxed), stack.get());
    presence.is_outside(whereabouts, kind.get(), &(start..end), Some(now))
}

/// What a thread passes on to those that it starts or lends work to, since it may wait for them.
#[derive(Clone, Copy, Default)]
pub struct Rights {
    sees_staged: bool,
    is_excused: bool,
    pins: Loan,
}

/// The agent's functions.
pub struct Hooks {
    /// Takes an address just below the thread's frames.
    pub check_in: fn(usize),
    /// The thread has slept on a lock, a channel or a thread: to the end of its interval, or not.
    pub has_slept: fn(bool),
    /// The thread is ending.
    pub depart: fn(),
}

static HOOKS: LateBound<&Hooks> = LateBound::new();

pub fn set_hooks(hooks: &'static Hooks) {
    HOOKS.set(Some(hooks));
}

/// None, unless this thread is registered.
#[inline]
pub(super) fn hooks() -> Option<&'static Hooks> {
    if own().is_registered.load(Relaxed) { HOOKS.get() } else { None }
}

#[inline(always)]
pub fn own() -> &'static Presence {
    &thread::current().presence
}

impl Rights {
    pub fn of_this_thread() -> Self {
        let Presence { sees_staged, is_excused, .. } = own();
        let (sees_staged, is_excused) = (sees_staged.load(Relaxed), is_excused.load(Relaxed));
        Self { sees_staged, is_excused, pins: Loan::of_this_thread() }
    }

    /// Those of a thread that goes on by itself, but has to find the code that it was started for.
    pub fn unattended(self) -> Self {
        Self { sees_staged: self.sees_staged, ..Self::default() }
    }

    /// Those of a thread that has done an errand, and is excused until the agent says otherwise.
    pub fn after_errand() -> Self {
        Self { is_excused: true, ..Self::default() }
    }

    /// # Safety
    /// The thread that they are from waits until this one has assumed others.
    pub unsafe fn assume(self) {
        // SAFETY: as the caller promises.
        unsafe { self.pins.take() };
        own().sees_staged.store(self.sees_staged, SeqCst);
        own().is_excused.store(self.is_excused, SeqCst);
    }
}

/// Does what the agent has asked of this thread, if anything. It may wait here.
#[inline]
pub fn check_in() {
    compiler_fence(SeqCst);
    if own().is_calm.load(Acquire) == 0 {
        consult_agent();
    }
}

#[inline(never)]
fn consult_agent() {
    if let Some(hooks) = hooks() {
        let errno = sys::errno();
        machine::probe_stack();
        (hooks.check_in)(machine::stack_pointer());
        sys::set_errno(errno);
    }
}

#[inline(always)]
fn while_away<T>(call: impl FnOnce() -> T) -> T {
    let whereabouts = &own().whereabouts;
    let before = whereabouts.load(Relaxed);
    compiler_fence(SeqCst);
    own().is_dozing.store(true, Relaxed);
    whereabouts.store(machine::stack_pointer(), Release);
    let result = call();
    whereabouts.store(before, Relaxed);
    own().is_dozing.store(false, Relaxed);
    result
}

/// Makes a system call that may block. The thread counts as stopped meanwhile, so the call must not
/// touch the program's data.
pub fn blocking<T>(call: impl FnOnce() -> T) -> T {
    let result = while_away(call);
    check_in();
    result
}

/// As [`blocking`], for a sleep on `word` that a frame boundary follows at once. The thread checks
/// in there, where its frames can be replaced.
pub fn before_boundary<T>(word: &AtomicU32, sleep: impl FnOnce() -> T) -> T {
    own().awaited.store(word.as_ptr() as usize, Relaxed);
    let result = while_away(sleep);
    compiler_fence(SeqCst);
    own().awaited.store(0, Relaxed);
    result
}

/// The thread has failed, perhaps inside C, and will not go on from there. It checks in before its
/// defers run.
pub fn come_back() {
    if hooks().is_some() {
        own().whereabouts.store(RUNNING, Relaxed);
        own().at_door.store(0, Relaxed);
        // The code that it runs now is no sign that C has jumped out of an earlier call.
        if own().doorstep.is_intact(&thread::own_stack()) == Some(false) {
            own().doorstep.stack.store(0, SeqCst);
        }
    }
}
