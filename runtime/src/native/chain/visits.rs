//! Keeping the chain true while C jumps, throws and switches stacks.
//!
//! A *visit* is one call of a Fn by C. C can end a visit unseen, by `longjmp` or an exception, or
//! suspend it in a fiber, and its records are then on the chain but must not be read. Flan code
//! runs next in one of two ways:
//!
//! - A call of C returns. Compiled code compares the chain with what it was before the call, and if
//!   they differ [`flan_after_c`] goes back to that.
//! - Another visit begins. Whether the earlier ones enclose it or are gone, only the unwinder can
//!   tell, since their frames may lie untouched in some buffer of C's. That takes microseconds, so
//!   it is *resolved* only when a signal or an allocation needs to know.
//!
//! What is needed to pass over a visit is kept off the stack, in the thread's list. The *root* is
//! the code outside every visit, which C cannot leave. A fiber is enclosed by the root alone.
//!
//! Most visits, such as a comparison's, never touch the chain. So in a plain build one that the root
//! encloses starts *light*: its entry only puts a word of its own in the chain's place, and back. It
//! is listed when the chain is first needed.

use core::cell::Cell;
use core::ffi::c_void;
use core::ops::Range;
use core::{iter, mem, ptr, slice};

use super::{Record, RecordKind, UNKNOWN_ARENA, unwinder};
use crate::abi::edge::{LIGHT, VISIT_CODE, VISIT_OUTER, VISIT_SIZE};
use crate::native::arena::Arena;
use crate::native::late_bound::LateBound;
use crate::native::{failure, faults, output, sys, thread};

/// More than an 8 MB stack can nest. Past it, a visit does not see the one that encloses it.
const MAX_ENTRIES: usize = 1 << 16;
const LIST_BYTES: usize = MAX_ENTRIES * size_of::<Listing>();
/// A visit that has not been left holds its address xor this. The top bits keep that from being
/// an address or a small number.
const SEAL: usize = 0xC5EA_1ED0_715E_7000;

/// What a thread was doing when a visit began.
#[derive(Clone, Copy)]
struct Surroundings {
    chain: *const Record,
    arena: *mut Arena,
    departure: usize,
}

/// Where a visit is or was. It can be compared with the stack even after C has ended the visit.
#[derive(Clone, Copy, Default)]
pub(super) struct VisitFrame {
    /// Its address, or 0 for none.
    pub visit: usize,
    /// The function whose frame holds it.
    pub code: usize,
}

/// A visit that has not been seen to end.
#[derive(Clone, Copy)]
struct Listing {
    place: VisitFrame,
    before: Surroundings,
    /// Whether this and every earlier entry have the same arena in `before`. That is then the visit's
    /// own, whichever of them enclose it.
    has_root_arena: bool,
}

/// It lives in the frame of a Fn's entry.
#[repr(C)]
pub struct Visit {
    /// Until it is resolved, it leads straight to the root's records.
    record: Record,
    /// Its address xor [`SEAL`], until it is left.
    seal: Cell<usize>,
    before: Cell<Surroundings>,
    code: usize,
    /// If it began light, the chain's word before it.
    outer: *const Record,
    /// The visit before it in the list, for a fiber that comes back after the list has moved on.
    earlier: Cell<VisitFrame>,
    index: Cell<u32>,
    is_resolved: Cell<bool>,
    /// Whether it is a signal handler that broke into code with output in hand.
    interrupts_output: bool,
}

const _: () = {
    assert!(size_of::<Visit>() <= VISIT_SIZE as usize);
    assert!(mem::offset_of!(Visit, code) == VISIT_CODE as usize);
    assert!(mem::offset_of!(Visit, outer) == VISIT_OUTER as usize);
};

/// A thread's entries, oldest first. They are mapped, not allocated, as a signal handler is a visit.
#[repr(C)]
pub struct List {
    pub len: Cell<usize>,
    entries: Cell<*mut Listing>,
    /// How many belong to code outside the innermost protected call.
    base: Cell<usize>,
}

/// Is told of frames that the thread no longer runs in, and of the address that it runs at now.
/// They have been abandoned, or else they are in a fiber that waits.
pub type Observer = fn(frames: Range<usize>, now: usize);

static OBSERVER: LateBound<Observer> = LateBound::new();

pub fn observe(observer: Observer) {
    OBSERVER.set(Some(observer));
}

fn tell(frames: Range<usize>, now: usize) {
    if let Some(observer) = OBSERVER.get() {
        observer(frames, now);
    }
}

impl Surroundings {
    #[inline]
    fn current() -> Self {
        let thread = thread::current();
        let (chain, arena) = (thread.chain.get(), thread.arena.get());
        Self { chain, arena, departure: thread.departure.get() }
    }

    #[inline]
    fn restore(self) {
        let thread = thread::current();
        thread.chain.set(self.chain);
        thread.arena.set(self.arena);
        thread.departure.set(self.departure);
    }
}

impl List {
    #[inline]
    fn of_thread() -> &'static Self {
        &thread::current().visits
    }

    #[inline]
    fn all(&self) -> &[Listing] {
        match self.len.get() {
            0 => &[],
            // SAFETY: that many have been written.
            len => unsafe { slice::from_raw_parts(self.entries.get(), len) },
        }
    }

    /// Those of the innermost protected call.
    #[inline]
    fn own(&self) -> &[Listing] {
        self.all().get(self.base.get()..).unwrap_or_default()
    }

    /// From the last frame of an entry's visit that called C, up to the visit.
    fn frames(&self, index: usize) -> Range<usize> {
        let state =
            self.all().get(index + 1).map_or_else(Surroundings::current, |next| next.before);
        state.departure..self.all()[index].place.visit
    }

    /// Goes back to the state before the entry at `len`, if there is one.
    fn truncate(&self, len: usize, now: usize) {
        if let Some(&Listing { before, .. }) = self.all().get(len) {
            (len..self.len.get()).for_each(|index| tell(self.frames(index), now));
            self.len.set(len);
            before.restore();
        }
    }

    /// Adds a visit that begins in the thread's present state.
    ///
    /// # Safety
    /// `visit` can be written, and there is room in the list.
    #[inline(always)]
    unsafe fn push(&self, visit: *mut Visit, code: usize) {
        let (thread, before, own) = (thread::current(), Surroundings::current(), self.own());
        let (place, index) = (VisitFrame { visit: visit as usize, code }, self.len.get());
        let has_root_arena =
            own.last().is_none_or(|last| last.has_root_arena && last.before.arena == before.arena);
        let root = own.first().map_or(before.chain, |first| first.before.chain);
        // SAFETY: as the caller promises. No field has anything to drop.
        unsafe {
            (*visit).record.outer = Cell::new(root);
            (*visit).before = Cell::new(before);
            (*visit).earlier =
                Cell::new(own.last().map_or(VisitFrame::default(), |last| last.place));
            (*visit).is_resolved = Cell::new(own.is_empty());
            (*visit).index = Cell::new(index as u32);
            self.entries.get().add(index).write(Listing { place, before, has_root_arena });
        }
        self.len.set(index + 1);
        thread.chain.set(visit.cast());
        thread.departure.set(place.visit);
        if !has_root_arena {
            thread.arena.set(UNKNOWN_ARENA);
        }
    }

    /// Drops the visits that cannot enclose one at `address`, so that errors do not pile them up.
    #[cold]
    fn make_room(&self, address: usize) {
        if self.entries.get().is_null() {
            return self.map();
        }
        let below = |entry: &&Listing| entry.place.visit <= address;
        let mut dropped = self.own().iter().rev().take_while(below).count();
        // A signal's own stack may lie anywhere, and the code that it broke into goes on afterwards.
        if dropped > 0 && faults::is_on_signal_stack() {
            dropped = 0;
        }
        self.truncate((self.len.get() - dropped).min(MAX_ENTRIES - 1), address);
    }

    fn map(&self) {
        extern "C" fn unmap(entries: *mut c_void) {
            List::of_thread().entries.set(ptr::null_mut());
            List::of_thread().len.set(0);
            // SAFETY: the thread is ending, so it has left all its visits.
            unsafe { sys::unmap_pages(entries.cast(), LIST_BYTES) };
        }
        static UNMAP: sys::AtThreadEnd = sys::AtThreadEnd::new(unmap);
        let Some(entries) = sys::map_pages(LIST_BYTES) else {
            failure::end_now("there is no memory for C to call Flan code")
        };
        self.entries.set(entries.cast());
        UNMAP.request(entries as usize);
    }
}

impl Visit {
    /// The visit that a record starts, if it is of that kind.
    #[inline]
    pub(super) fn of(record: &Record) -> Option<&Self> {
        // SAFETY: only `begin` makes a record of this kind, as the first field of a `Visit`.
        matches!(record.kind, RecordKind::Visit).then(|| unsafe { &*ptr::from_ref(record).cast() })
    }

    #[inline]
    fn place(&self) -> VisitFrame {
        VisitFrame { visit: ptr::from_ref(self) as usize, code: self.code }
    }

    /// In a live program, the frame whose call of C has led to it.
    pub fn departure_before(&self) -> usize {
        self.before.get().departure
    }

    #[inline]
    fn leave(&self) {
        self.seal.set(0);
        self.before.get().restore();
        List::of_thread().len.set(self.index.get() as usize);
    }

    /// Leaves it for the Flan code that encloses it, past C and any visits that C has ended.
    pub(super) fn unwind(&self) {
        let (list, thread) = (List::of_thread(), thread::current());
        self.resolve();
        self.leave();
        let outer = self.record.outer.get();
        let own = list.own().iter().rposition(|entry| entry.before.chain == outer);
        if let Some(first_ended) = own.filter(|_| thread.chain.get() != outer) {
            list.truncate(list.base.get() + first_ended, self.place().visit);
        }
        thread.chain.set(outer);
    }

    /// Links it to the visit that encloses it, and that one to the next.
    pub(super) fn resolve(&self) {
        // Said first, in case the unwinder faults.
        if self.is_resolved.replace(true) {
            return;
        }
        let list = List::of_thread();
        let (base, mut inner) = (list.base.get(), self);
        let Some(earlier) = list.all().get(base..self.index.get() as usize) else { return };
        let places = earlier.iter().rev().map(|entry| entry.place);
        let mut index = self.index.get() as usize;
        unwinder::judge(self.place(), places, |address, is_running| {
            index -= 1;
            if !is_running {
                // Where a later visit has taken their place, the frames are that one's.
                let frames = list.frames(index);
                let start = frames.start.max(list.all()[index + 1].place.visit);
                tell(start..frames.end, inner.place().visit);
                return true;
            }
            inner.record.outer.set(list.all()[index + 1].before.chain);
            // SAFETY: its frame is running.
            inner = unsafe { &*(address as *const Self) };
            !inner.is_resolved.replace(true)
        });
    }

    /// Puts a fiber's visit back in the list. `chain` is the innermost record that it has made.
    fn resume(&self, chain: *const Record) {
        let (list, earlier) = (List::of_thread(), self.earlier.get());
        let before = self.before.get();
        let mut is_enclosed = false;
        if earlier.visit != 0 {
            unwinder::judge(self.place(), iter::once(earlier), |_, is_running| {
                is_enclosed = is_running;
                false
            });
        }
        if is_enclosed {
            // SAFETY: its frame is running.
            unsafe { &*(earlier.visit as *const Self) }.resume(before.chain);
            thread::current().departure.set(before.departure);
        } else {
            list.truncate(list.base.get(), self.place().visit);
        }
        if list.entries.get().is_null() {
            list.map();
        }
        // SAFETY: the list is mapped, and what `push` writes is in cells.
        unsafe { list.push(ptr::from_ref(self).cast_mut(), self.code) };
        self.record.outer.set(self.before.get().chain);
        self.is_resolved.set(true);

        // What these noted of their surroundings was true of the fiber's last turn.
        let thread = thread::current();
        // SAFETY: the fiber is running again, so the records that it has made are alive.
        let records = unsafe { unresolved(chain) };
        for record in records.take_while(|&record| !ptr::eq(record, &self.record)) {
            match record.kind {
                RecordKind::Arena { ref outer, .. } => outer.set(UNKNOWN_ARENA),
                RecordKind::HandlerCase { exit, .. } | RecordKind::RestartCase { exit, .. } => {
                    exit.segment.set(thread.segment.get());
                }
                _ => {}
            }
        }
        thread.chain.set(chain);
        thread.arena.set(UNKNOWN_ARENA);
    }
}

/// The records from `chain` on, by their links as they are.
///
/// # Safety
/// They are alive as far as they are read.
unsafe fn unresolved(chain: *const Record) -> impl Iterator<Item = &'static Record> {
    // SAFETY: as the caller promises.
    let borrow = |record: *const Record| unsafe { record.as_ref() };
    iter::successors(borrow(chain), move |record| borrow(record.outer.get()))
}

/// Whether there seems to be a visit at this address that has not been left.
pub fn is_sealed(address: usize) -> bool {
    let seal = address + mem::offset_of!(Visit, seal);
    // SAFETY: it is aligned and readable.
    sys::is_readable(seal) && unsafe { (seal as *const usize).read_volatile() } == address ^ SEAL
}

/// The frames of each visit that the thread has not been seen to leave, as an [`Observer`] is told.
pub fn listed() -> impl Iterator<Item = Range<usize>> {
    let list = List::of_thread();
    (0..list.len.get()).map(|index| list.frames(index))
}

/// The addresses of the visits that are running in the innermost protected call, innermost first.
pub fn running() -> impl Iterator<Item = usize> {
    let own =
        super::records().take_while(|record| !matches!(record.kind, RecordKind::Protected(_)));
    let visits = own.filter(|record| matches!(record.kind, RecordKind::Visit));
    visits.map(|record| ptr::from_ref(record) as usize)
}

/// The innermost visit that is running, with its index in the list, if another encloses it.
pub fn innermost_enclosed() -> Option<(&'static Visit, usize)> {
    let mut running = running();
    // SAFETY: its frame is running.
    let visit = unsafe { &*(running.next()? as *const Visit) };
    running.next().map(|_| (visit, visit.index.get() as usize))
}

/// The frame of the root that called C last.
pub fn root_departure() -> usize {
    let first = List::of_thread().own().first();
    first.map_or_else(Surroundings::current, |first| first.before).departure
}

/// Runs a protected call, which is a root of its own.
pub fn as_root<T>(call: impl FnOnce() -> T) -> T {
    let (list, departure) = (List::of_thread(), thread::current().departure.get());
    // The call may follow the chain outward, to restarts, so the visits there are resolved first.
    if list.own().len() > 1 {
        running().for_each(drop);
    }
    let outer = list.base.replace(list.len.get());
    let result = call();
    list.len.set(list.base.replace(outer));
    thread::current().departure.set(departure);
    result
}

#[inline]
pub(super) fn is_light(chain: *const Record) -> bool {
    chain as usize & LIGHT as usize != 0
}

/// The thread's chain, once it leads to a record or is null.
#[inline(always)]
pub fn settled_chain() -> &'static Cell<*const Record> {
    #[cold]
    #[inline(never)]
    fn list_light_visit() {
        let thread = thread::current();
        let space = thread.chain.get().wrapping_byte_sub(LIGHT as usize).cast::<Visit>().cast_mut();
        thread.chain.set(thread.root_chain.get());
        // SAFETY: the code that is running is that visit's, whose entry wrote these two fields.
        unsafe { begin(space, (*space).code, (*space).outer) }
    }
    let chain = &thread::current().chain;
    if is_light(chain.get()) {
        list_light_visit();
    }
    chain
}

/// Begins a visit, in the function at `code`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_visit(space: *mut Visit, code: usize) {
    // SAFETY: compiled code lends the space until it calls `flan_visit_end`.
    unsafe { begin(space, code, ptr::null()) }
}

/// # Safety
/// `space` can be written, and lasts until the visit ends.
#[inline(always)]
unsafe fn begin(space: *mut Visit, code: usize, outer: *const Record) {
    let (thread, list, address) = (thread::current(), List::of_thread(), space as usize);
    if list.entries.get().is_null()
        || list.len.get() == MAX_ENTRIES
        || list.own().last().is_some_and(|last| last.place.visit <= address)
    {
        list.make_room(address);
    }
    if thread.departure.get() < address && !list.own().is_empty() {
        tell(thread.departure.get()..address, address);
    }
    // SAFETY: the caller lends the space, `make_room` has left room in the list, and `push` writes the
    // other fields.
    unsafe {
        (&raw mut (*space).record.kind).write(RecordKind::Visit);
        (&raw mut (*space).seal).write(Cell::new(address ^ SEAL));
        ((*space).code, (*space).outer) = (code, outer);
        (*space).interrupts_output = thread.output_limit.get() != 0;
        list.push(space, code);
    }
}

/// Ends a visit, as its Fn returns to C.
#[unsafe(no_mangle)]
pub extern "C" fn flan_visit_end(visit: &Visit) {
    visit.leave();
    if is_light(visit.outer) {
        // A signal handler returns straight to the light visit that it broke into.
        thread::current().root_chain.set(thread::current().chain.replace(visit.outer));
    }
    if thread::current().output_limit.get() != 0 && !visit.interrupts_output {
        output::flan_before_c();
    }
}

/// A call of C has returned, and the chain is no longer `chain`, as it was before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_after_c(chain: *const Record) {
    let (thread, list) = (thread::current(), List::of_thread());
    let errno = sys::errno();
    let now = crate::native::machine::stack_pointer();
    if is_light(thread.chain.get()) {
        thread.chain.set(thread.root_chain.get());
    }
    if is_light(chain) {
        list.truncate(list.base.get(), now);
        thread.root_chain.set(thread.chain.replace(chain));
        return sys::set_errno(errno);
    }
    // SAFETY: C has returned to the code that made these records, as far as its visit or root.
    let start = unsafe { unresolved(chain) }
        .find(|record| matches!(record.kind, RecordKind::Visit | RecordKind::Protected(_)));
    let is_in_reach = match start.map(|record| (Visit::of(record), &record.kind)) {
        Some((Some(visit), _)) => {
            let index = visit.index.get() as usize;
            match list.all().get(index).filter(|entry| entry.place.visit == visit.place().visit) {
                Some(_) if index < list.base.get() => false,
                Some(_) => {
                    list.truncate(index + 1, now);
                    true
                }
                None => {
                    visit.resume(chain);
                    true
                }
            }
        }
        Some((_, &RecordKind::Protected(protection))) => {
            list.truncate(list.base.get(), now);
            failure::protection().is_none_or(|innermost| ptr::eq(innermost, protection))
        }
        _ => {
            list.truncate(list.base.get(), now);
            true
        }
    };
    if !is_in_reach {
        failure::end_now("C jumped out of an evaluation, into the program that waits beneath it");
    }
    thread.chain.set(chain);
    thread.arena.set(UNKNOWN_ARENA);
    sys::set_errno(errno);
}
