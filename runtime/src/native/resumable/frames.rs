//! Making and freeing heap frames, and finding the resumable form of what a frame calls.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{iter, mem, ptr, slice};

use super::holders::Handle;
use super::watcher;
use crate::abi::Site;
use crate::abi::resumable::{HeapFrame, Lead, LeadKind, Leads, NOWHERE, Passed, Routine};
use crate::native::lock::Lock;
use crate::native::memory::{Allocator, obtained};
use crate::native::tracking::{Ending, Form, Origin};

/// Whether a frame is a live program's, and so has a description.
///
/// # Safety
/// It has been allocated, and not freed.
#[inline]
pub unsafe fn is_live(frame: *const HeapFrame) -> bool {
    // SAFETY: as the caller promises.
    unsafe { (*frame).routine.description != 0 }
}

/// A frame that has not started, or null if there is no memory. It never comes from an arena, since
/// it outlasts the code that makes it.
#[inline]
pub fn allocate(site: Site, routine: &'static Routine) -> *mut HeapFrame {
    let frame = Allocator::HEAP
        .try_allocate(routine.size, Origin::untyped(site, Form::Frame))
        .cast::<HeapFrame>();
    if frame.is_null() {
        return frame;
    }
    // SAFETY: it was just allocated with that size, which includes the header.
    unsafe {
        if routine.description != 0 {
            frame.cast::<u8>().write_bytes(0, routine.size);
            routine.frames.fetch_add(1, Relaxed);
        }
        frame.write(HeapFrame {
            routine,
            callee: ptr::null_mut(),
            place: NOWHERE,
            is_cancelled: 0,
        });
    }
    frame
}

/// Frees a frame, but neither its callee nor what its words lead to.
///
/// # Safety
/// It is not used again.
#[inline]
pub unsafe fn free_alone(frame: *mut HeapFrame) {
    // SAFETY: as the caller promises.
    unsafe {
        if is_live(frame) {
            (*frame).routine.frames.fetch_sub(1, Release);
        }
        Allocator::HEAP.free(frame.cast(), Ending::Left);
    }
}

/// Frees a frame, if it is not null, and those of its callees.
///
/// # Safety
/// They are not used again.
#[inline]
pub unsafe fn free_chain(outermost: *mut HeapFrame) {
    // SAFETY: as the caller promises. `chain` reads a frame's callee before it gives the frame.
    unsafe {
        for frame in chain(outermost) {
            if is_live(frame) {
                watcher().release_locals(frame);
            }
            free_alone(frame);
        }
    }
}

/// A frame, if it is not null, and those of its callees.
///
/// # Safety
/// Each stays as it is until it has been given.
#[inline]
pub unsafe fn chain(outermost: *mut HeapFrame) -> impl Iterator<Item = *mut HeapFrame> {
    let present = |frame: *mut HeapFrame| (!frame.is_null()).then_some(frame);
    // SAFETY: as the caller promises.
    iter::successors(present(outermost), move |&frame| present(unsafe { (*frame).callee }))
}

/// The resumable form of what the code at this address calls in the end, if that has one. It may
/// change the environment that is passed.
///
/// # Safety
/// The leads are true, and so is the environment for that code.
#[inline]
pub unsafe fn follow(
    mut code: usize,
    passed: &mut Passed,
    mut lead_of: impl FnMut(usize) -> Option<Lead>,
) -> Option<&'static Routine> {
    // SAFETY: a lead's target is what its kind says, and a cell is always an aligned word.
    let word = |at: usize| unsafe { AtomicUsize::from_ptr(at as *mut usize) }.load(Acquire);
    loop {
        let Lead { target, kind, .. } = lead_of(code)?;
        code = match kind {
            // SAFETY: the target of such a lead is a routine in a module's data.
            LeadKind::Routine => return Some(unsafe { &*(target as *const Routine) }),
            LeadKind::Cell => word(target),
            LeadKind::CellInSlot => word(word(target)),
            LeadKind::Fn => passed.environment,
            LeadKind::Callback => {
                let frame = Handle(passed.environment as u64).holder()?.frame();
                passed.environment = frame as usize;
                // SAFETY: the callback is alive.
                unsafe { (*frame).routine.code }
            }
        };
    }
}

impl Leads {
    /// # Safety
    /// It is a module's, and they are not being sorted.
    pub unsafe fn all(this: *const Self) -> &'static [Lead] {
        // SAFETY: that many follow it.
        unsafe { slice::from_raw_parts(this.add(1).cast(), (*this).count) }
    }

    /// Addresses are known only once the program has been loaded, so the first use sorts them.
    ///
    /// # Safety
    /// It is a module's, in writable data.
    unsafe fn sorted(this: *mut Self) -> &'static [Lead] {
        static SORTING: Lock<()> = Lock::new(());
        // SAFETY: one thread sorts them, under the lock, and none reads them until `is_sorted` is set.
        unsafe {
            let is_sorted = &(*this).is_sorted;
            if is_sorted.load(Acquire) == 0 {
                SORTING.with(|()| {
                    if is_sorted.load(Relaxed) == 0 {
                        let all = slice::from_raw_parts_mut(this.add(1).cast(), (*this).count);
                        all.sort_unstable_by_key(|lead: &Lead| lead.code);
                        is_sorted.store(1, Release);
                    }
                });
            }
            Self::all(this)
        }
    }
}

entry! {
    /// A frame for a callback, for a coroutine's arguments, or for a call of a known function.
    unsafe fn flan_heap_frame(site: Site, routine: &'static Routine) -> *mut HeapFrame {
        obtained(allocate(site, routine).cast(), site, routine.size).cast()
    }
}

entry! {
    /// A frame for a call of the code at an address, or null if that cannot yield.
    unsafe fn flan_heap_frame_for(
        site: Site,
        code: usize,
        passed: &mut Passed,
        leads: *mut Leads,
    ) -> *mut HeapFrame {
        // SAFETY: compiled code gives its program's leads, and the environment of that code.
        let routine = unsafe {
            let leads = Leads::sorted(leads);
            let index = |code| leads.binary_search_by_key(&code, |lead| lead.code).ok();
            follow(code, passed, |code| Some(leads[index(code)?]))
        };
        routine.map_or(ptr::null_mut(), |it| obtained(allocate(site, it).cast(), site, it.size).cast())
    }
}

/// The frame's call has ended, by returning or by being unwound.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_end_callee(frame: *mut HeapFrame) {
    // SAFETY: nothing else leads to those frames.
    unsafe { free_chain(mem::take(&mut (*frame).callee)) }
}
