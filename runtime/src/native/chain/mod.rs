//! The per-thread chain of records, innermost first, and unwinding along it.
//!
//! Each record lives in the frame that made it, and is unlinked before that frame ends, so every
//! record on the chain is alive. A transfer unlinks records one by one, running each `defer` after
//! it is unlinked and while every frame is still intact, and only then jumps. C can break the
//! first rule, and [`visits`] mends the chain when it does.

mod unwinder;
pub mod visits;

use core::cell::Cell;
use core::{iter, ptr};

use self::visits::Visit;
use super::arena::Arena;
use super::conditions::{Clause, Handler, RestartClause};
use super::failure::Protection;
use super::late_bound::LateBound;
use super::machine::{self, Caller};
use super::memory::borrow;
use super::thread;
use crate::abi::RECORD_SIZE;

pub struct Record {
    outer: Cell<*const Record>,
    pub kind: RecordKind,
}

const _: () = assert!(size_of::<Record>() <= RECORD_SIZE as usize);

/// References in a record last as long as it is linked, though they say `'static`.
pub enum RecordKind {
    Defer {
        action: usize,
        environment: usize,
    },
    Arena {
        arena: *mut Arena,
        outer: Cell<*mut Arena>,
    },
    Handlers {
        handlers: &'static [Handler],
        environment: usize,
    },
    HandlerCase {
        clauses: &'static [Clause],
        exit: &'static Exit,
    },
    RestartCase {
        restarts: &'static [RestartClause],
        exit: &'static Exit,
    },
    /// A handler of `record` is running, which hides every handler from here to there.
    Running {
        record: *const Record,
    },
    /// The start of a protected call, which no signal or jump passes.
    Protected(&'static Protection<'static>),
    /// The start of a call of Flan code by C. The record is the first field of a [`Visit`].
    Visit,
}

/// As `Thread::arena`, it means that the arena must be looked up on the chain, since C may have left
/// a `with-arena` unseen.
const UNKNOWN_ARENA: *mut Arena = ptr::dangling_mut();

/// A spare stack that the thread has moved to.
pub struct Segment {
    pub outer: *const Segment,
    /// The lowest address in use on the stack that was left.
    pub departure: usize,
    /// The end of this stack.
    pub top: usize,
}

/// Where a transfer lands.
pub struct Exit {
    landing: Cell<usize>,
    segment: Cell<*const Segment>,
    /// The record that leads here.
    record: Cell<*const Record>,
    /// Where the condition or the restart's arguments go.
    out: *mut u8,
}

/// Is told of each range of stack that a jump abandons.
static OBSERVER: LateBound<fn(low: usize, high: usize)> = LateBound::new();

pub fn observe_jumps(observer: fn(usize, usize)) {
    OBSERVER.set(Some(observer));
}

impl Record {
    pub fn outer(&self) -> Option<&'static Record> {
        if let Some(visit) = Visit::of(self) {
            visit.resolve();
        }
        // SAFETY: an outer record outlives an inner one.
        unsafe { self.outer.get().as_ref() }
    }
}

/// As [`arena`], unless the chain would have to be asked.
#[inline(always)]
pub fn known_arena() -> Option<*mut Arena> {
    Some(thread::current().arena.get()).filter(|&arena| arena != UNKNOWN_ARENA)
}

/// Where allocations go, or null for the heap.
#[inline]
pub fn arena() -> *mut Arena {
    #[cold]
    fn find() -> *mut Arena {
        let found = records().find_map(|record| match record.kind {
            RecordKind::Arena { arena, .. } => Some(arena),
            RecordKind::Protected(protection) => Some(protection.arena),
            _ => None,
        });
        thread::current().arena.set(found.unwrap_or_default());
        found.unwrap_or_default()
    }
    let arena = thread::current().arena.get();
    if arena == UNKNOWN_ARENA { find() } else { arena }
}

pub fn innermost() -> Option<&'static Record> {
    // SAFETY: a linked record is alive.
    unsafe { visits::settled_chain().get().as_ref() }
}

pub fn records() -> impl Iterator<Item = &'static Record> {
    // Unlike `successors`, this resolves no visit until the record after it is asked for.
    let mut last: Option<&Record> = None;
    iter::from_fn(move || Some(*last.insert(last.map_or_else(innermost, Record::outer)?)))
}

/// Runs `body` with a record linked.
#[inline]
pub fn with<T>(kind: RecordKind, body: impl FnOnce() -> T) -> T {
    let chain = visits::settled_chain();
    let record = Record { outer: Cell::new(chain.get()), kind };
    chain.set(&record);
    let result = body();
    chain.set(record.outer.get());
    result
}

impl Exit {
    pub fn new(out: *mut u8) -> Self {
        let segment = thread::current().segment.clone();
        Self { landing: Cell::new(0), segment, record: Cell::new(ptr::null()), out }
    }

    /// Calls `body` under a record that leads here. It gives 0, or a transfer's value.
    ///
    /// # Safety
    /// `body` is a C function that takes `environment`.
    #[inline]
    pub unsafe fn run(
        &self,
        kind: RecordKind,
        caller: Caller,
        body: usize,
        environment: usize,
    ) -> i64 {
        with(kind, || {
            self.record.set(thread::current().chain.get());
            // SAFETY: as the caller promises.
            unsafe { caller.call(body, [environment, 0], &self.landing) }
        })
    }

    /// Delivers `payload`, runs the pending defers, and makes [`Exit::run`] give `value`.
    ///
    /// # Safety
    /// This exit's record is linked, and the payload is of the type that it expects with `value`.
    pub unsafe fn transfer(&self, value: i64, payload: &[u8], caller: Caller) -> ! {
        let mut unwind = || unwind_to(self.record.get(), Some(caller));
        // SAFETY: as the caller promises.
        unsafe {
            deliver(payload, self.out, &mut unwind);
            self.jump(value)
        }
    }

    /// Makes [`Exit::run`] give `value`, dropping the pending defers.
    ///
    /// # Safety
    /// This exit's record is linked.
    pub unsafe fn abandon(&self, value: i64) -> ! {
        unwind_to(self.record.get(), None);
        // SAFETY: as the caller promises.
        unsafe { self.jump(value) }
    }

    /// Makes [`Exit::run`] give `value`, with no unwinding.
    ///
    /// # Safety
    /// That call is still running on this thread.
    pub unsafe fn jump(&self, value: i64) -> ! {
        leave_frames(self.segment.get(), self.landing.get());
        // SAFETY: as the caller promises.
        unsafe { machine::jump(self.landing.get(), value) }
    }
}

/// Comes just before a jump to `high`, on the spare stack `segment` or else on the thread's own.
#[inline(always)]
pub fn leave_frames(segment: *const Segment, high: usize) {
    let observer = OBSERVER.get();
    let abandon = |low, high| observer.map_or((), |observer| observer(low, high));
    let current = &thread::current().segment;
    let mut low = machine::stack_pointer();
    while current.get() != segment {
        // SAFETY: a segment lives on its own stack, which is in use until now.
        let segment = unsafe { &*current.get() };
        abandon(low, segment.top);
        low = segment.departure;
        current.set(segment.outer);
    }
    abandon(low, high);
}

/// Writes `payload` to `out` as it was before `unwind`, since a defer may change either. It is kept
/// on the stack, a piece a frame, so that a defer that transfers elsewhere leaks nothing.
///
/// # Safety
/// `out` has room for the payload.
unsafe fn deliver(payload: &[u8], out: *mut u8, unwind: &mut dyn FnMut()) {
    if payload.is_empty() {
        return unwind();
    }
    let mut kept = [0; 256];
    let (piece, rest) = payload.split_at(payload.len().min(kept.len()));
    kept[..piece.len()].copy_from_slice(piece);
    // SAFETY: as the caller promises.
    unsafe {
        deliver(rest, out.add(piece.len()), unwind);
        ptr::copy_nonoverlapping(kept.as_ptr(), out, piece.len());
    }
}

/// Unlinks every record, running the defers.
pub fn unwind_all(caller: Caller) {
    unwind_to(ptr::null(), Some(caller));
}

/// Unlinks the records inside `last`. Their defers run only if there is a `caller` for them.
pub fn unwind_to(last: *const Record, caller: Option<Caller>) {
    while let Some(record) = innermost().filter(|&record| !ptr::eq(record, last)) {
        if let Some(visit) = Visit::of(record) {
            visit.unwind();
            continue;
        }
        flan_pop(record);
        if let (&RecordKind::Defer { action, environment }, Some(caller)) = (&record.kind, caller) {
            // SAFETY: compiled code gave the pair, and its frame is intact.
            unsafe { caller.call(action, [environment, 0], &Cell::new(0)) };
        }
    }
}

/// # Safety
/// The record can be written, and stays where it is until it is unlinked.
#[inline(always)]
unsafe fn push(record: *mut Record, kind: RecordKind) {
    let chain = visits::settled_chain();
    // SAFETY: as the caller promises.
    unsafe { record.write(Record { outer: chain.clone(), kind }) };
    chain.set(record);
}

/// Unlinks the innermost record, `record`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_pop(record: &Record) {
    let thread = thread::current();
    thread.chain.set(record.outer.get());
    if let RecordKind::Arena { outer, .. } = &record.kind {
        thread.arena.set(outer.get());
    }
}

/// Links a `defer`, to be run if a transfer passes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_defer_push(record: *mut Record, action: usize, environment: usize) {
    // Apart, so that the usual case saves no registers.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn in_light_visit(record: *mut Record, action: usize, environment: usize) {
        // SAFETY: compiled code lends the record.
        unsafe { push(record, RecordKind::Defer { action, environment }) }
    }
    // SAFETY: compiled code lends the record.
    unsafe {
        match visits::is_light(thread::current().chain.get()) {
            true => in_light_visit(record, action, environment),
            false => push(record, RecordKind::Defer { action, environment }),
        }
    }
}

/// Links the clauses of a `handler-bind`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_handler_push(
    record: *mut Record,
    handlers: *const Handler,
    count: usize,
    environment: usize,
) {
    // SAFETY: compiled code lends the record and the handlers.
    unsafe { push(record, RecordKind::Handlers { handlers: borrow(handlers, count), environment }) }
}

/// Starts a `with-arena`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_arena_push(record: *mut Record, arena: *mut Arena) {
    // A visit notes the arena that it began in.
    visits::settled_chain();
    let outer = Cell::new(thread::current().arena.replace(arena));
    // SAFETY: compiled code lends the record.
    unsafe { push(record, RecordKind::Arena { arena, outer }) }
}
