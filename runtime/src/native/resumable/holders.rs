//! What a Callback or a Coroutine leads to. Holders are never given back to the heap, so any copy of a
//! handle can tell whether it is still alive, and a live program can list them all.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64};
use core::{mem, ptr};

use super::frames;
use crate::abi::resumable::{
    GENERATION_BITS, HOLDER_ALIGNMENT_BITS, HOLDER_FRAME, HOLDER_HANDLE, HeapFrame,
};
use crate::native::lock::Lock;

/// How many holders are allocated at a time.
const BATCH: usize = 512;
const LAST_GENERATION: u64 = (1 << GENERATION_BITS) - 1;

/// A Callback or a Coroutine.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq)]
pub struct Handle(pub u64);

#[repr(u8)]
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Vacant,
    Callback,
    Suspended,
    /// Suspended in a live program, where a change may claim it at any time.
    Watched,
    /// Some thread runs it, or is freeing it.
    Running,
    /// A change is moving it into new code.
    Changing,
}

#[repr(C)]
#[derive(Default)]
pub struct Holder {
    handle: AtomicU64,
    /// The outermost frame. A vacant holder has the next vacant one here.
    frame: AtomicPtr<HeapFrame>,
    state: AtomicU8,
    /// It was freed while it ran, so it ends when it next yields.
    pub is_abandoned: AtomicBool,
    /// Whether it is a live program's. It says nothing of its state.
    pub is_live: bool,
    /// For a live program: the count of changes that its frames are known to have taken.
    pub changes_taken: AtomicU32,
}

const _: () = {
    assert!(offset_of!(Holder, handle) == HOLDER_HANDLE as usize);
    assert!(offset_of!(Holder, frame) == HOLDER_FRAME as usize);
    assert!(align_of::<Holder>() == 1 << HOLDER_ALIGNMENT_BITS);
};

struct Table {
    batches: Vec<&'static [Holder]>,
    vacant: Option<&'static Holder>,
}

/// Those of a live program are apart, since the compiler's macros may run in its process.
fn table(is_live: bool) -> &'static Lock<Table> {
    static TABLES: [Lock<Table>; 2] =
        [const { Lock::new(Table { batches: Vec::new(), vacant: None }) }; 2];
    &TABLES[usize::from(is_live)]
}

impl Table {
    fn take(&mut self, is_live: bool) -> &'static Holder {
        if self.vacant.is_none() {
            let batch = (0..BATCH).map(|_| Holder { is_live, ..Holder::default() });
            let batch: &'static [Holder] = Box::leak(batch.collect());
            self.batches.push(batch);
            for holder in batch.iter().rev() {
                let address = ptr::from_ref(holder) as u64;
                holder.handle.store(address >> HOLDER_ALIGNMENT_BITS << GENERATION_BITS, Relaxed);
                self.give_back(holder);
            }
        }
        let holder = self.vacant.expect("there is a batch of them");
        // SAFETY: `give_back` put a holder or null there.
        self.vacant = unsafe { holder.frame().cast::<Holder>().as_ref() };
        holder
    }

    fn give_back(&mut self, holder: &'static Holder) {
        let next = self.vacant.replace(holder).map_or(ptr::null(), ptr::from_ref);
        holder.set_frame(next.cast_mut().cast());
    }
}

/// Every holder of a live program, in any state.
pub fn of_live_program() -> impl Iterator<Item = &'static Holder> {
    table(true).with(|table| table.batches.clone()).into_iter().flatten()
}

impl Handle {
    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// None if it is zero, or has finished or been freed.
    #[inline]
    pub fn holder(self) -> Option<&'static Holder> {
        let address = self.0 >> GENERATION_BITS << HOLDER_ALIGNMENT_BITS;
        // SAFETY: a handle that is not zero was made from a holder, and those last.
        unsafe { (address as *const Holder).as_ref() }.filter(|holder| holder.handle() == self)
    }
}

impl Holder {
    /// # Safety
    /// Nothing else owns the frame.
    pub unsafe fn occupy(frame: *mut HeapFrame, state: State) -> Handle {
        // SAFETY: as the caller promises.
        let is_live = unsafe { frames::is_live(frame) };
        let holder = table(is_live).with(|table| table.take(is_live));
        holder.set_frame(frame);
        holder.is_abandoned.store(false, Relaxed);
        holder.changes_taken.store(0, Relaxed);
        let handle = holder.handle();
        holder.set_state(state);
        handle
    }

    /// Frees its frames, and ends every copy of its handle.
    ///
    /// # Safety
    /// This thread has claimed it, and its frames are not used again.
    pub unsafe fn vacate(&'static self) {
        let (handle, frame) = (self.handle().0, self.frame());
        // One that has run out of numbers is never used again, so no old handle comes back to life.
        let is_worn_out = handle & LAST_GENERATION == LAST_GENERATION;
        self.handle.store(if is_worn_out { 0 } else { handle + 1 }, Relaxed);
        self.set_state(State::Vacant);
        // SAFETY: as the caller promises.
        unsafe { frames::free_chain(frame) };
        if !is_worn_out {
            table(self.is_live).with(|table| table.give_back(self));
        }
    }

    #[inline]
    pub fn handle(&self) -> Handle {
        Handle(self.handle.load(Relaxed))
    }

    #[inline]
    pub fn frame(&self) -> *mut HeapFrame {
        self.frame.load(Acquire)
    }

    #[inline]
    pub fn set_frame(&self, frame: *mut HeapFrame) {
        self.frame.store(frame, Release);
    }

    #[inline]
    pub fn state(&self) -> State {
        // SAFETY: only a `State` is stored there, and 0 is one.
        unsafe { mem::transmute::<u8, State>(self.state.load(Acquire)) }
    }

    #[inline]
    pub fn set_state(&self, state: State) {
        self.state.store(state as u8, Release);
    }

    /// Takes it from one state to another, if it is in the first and still has this handle.
    pub fn claim(&self, handle: Handle, from: State, to: State) -> bool {
        if self.state.compare_exchange(from as u8, to as u8, Acquire, Relaxed).is_err() {
            return false;
        }
        let is_same = self.handle() == handle;
        if !is_same {
            self.set_state(from);
        }
        is_same
    }
}
