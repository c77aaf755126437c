//! Carries the first error of a `parallel-for` from the thread that met it to the loop's caller.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::SeqCst;

use super::{Task, belongings};
use crate::abi::Site;
use crate::native::chain::{self, Exit, Record, RecordKind};
use crate::native::conditions::{self, Clause, Error};
use crate::native::machine::Caller;
use crate::native::text::Text;

/// An error whose own frames are gone.
pub struct Caught {
    site: Site,
    inlined: *const u8,
    kind: u64,
    condition: Vec<u8>,
    name: Vec<u8>,
    /// How it printed while all that it points to was still there.
    description: Vec<u8>,
}

/// A `handler-case` around a loop's turns that takes any error, and that no signal or restart passes.
#[repr(C)]
pub struct Catcher {
    exit: Exit,
    first: *const AtomicPtr<Caught>,
}

/// A catcher's record is known by the address of these.
static CLAUSES: [Clause; 1] = [Clause { kind: 0, size: 0 }];

impl Catcher {
    pub fn of(record: &Record) -> Option<&Self> {
        let RecordKind::HandlerCase { clauses, exit } = record.kind else { return None };
        // SAFETY: the exit of such a record starts a catcher.
        ptr::eq(clauses, &CLAUSES[..]).then(|| unsafe { &*ptr::from_ref(exit).cast() })
    }

    /// The one that an unhandled error on this thread goes to.
    pub fn innermost() -> Option<&'static Self> {
        let is_own = |record: &&Record| !matches!(record.kind, RecordKind::Protected(_));
        chain::records().take_while(is_own).find_map(Self::of)
    }

    /// Keeps the error if it is the first, and unwinds the turn.
    ///
    /// # Safety
    /// This catcher's record is linked.
    pub unsafe fn catch(
        &self,
        site: Site,
        inlined: *const u8,
        error: &Error<'_>,
        caller: Caller,
    ) -> ! {
        let caught = Caught {
            site,
            inlined,
            kind: error.kind,
            condition: error.condition.to_vec(),
            name: error.name.to_vec(),
            description: error.text().to_vec(),
        };
        let caught = Box::into_raw(Box::new(caught));
        // SAFETY: the record is linked, so the loop's caller still waits with `first` in its frame.
        unsafe {
            if (*self.first).compare_exchange(ptr::null_mut(), caught, SeqCst, SeqCst).is_err() {
                drop(Box::from_raw(caught));
            }
            self.exit.transfer(1, &[], caller)
        }
    }
}

/// Frees the error before this one. A transfer still borrows this one while the defers run.
///
/// # Safety
/// `caught` is a box that nothing else has.
unsafe extern "C" fn retire(caught: *mut Caught) {
    // SAFETY: as the caller promises.
    belongings::with(|own| own.last_error = Some(unsafe { Box::from_raw(caught) }));
}

entry! {
    /// Runs a task. If it ends in an error and `first` is null, that is left there.
    unsafe fn flan_thread_catch(first: *const AtomicPtr<Caught>, task: Task) {
        extern "C" fn run(&(task, caller): &(Task, Caller)) {
            // SAFETY: the closure's maker is waiting for this call.
            unsafe { task.run_closure(caller) };
        }
        let caller = Caller::of_entry();
        let (catcher, given) = (Catcher { exit: Exit::new(ptr::null_mut()), first }, (task, caller));
        // SAFETY: the catcher outlives its record, and `run` takes that pointer.
        unsafe {
            let exit: &Exit = &*ptr::from_ref(&catcher).cast();
            let kind = RecordKind::HandlerCase { clauses: &CLAUSES, exit };
            exit.run(kind, caller, run as *const () as usize, &raw const given as usize);
        }
    }
}

entry! {
    /// Signals a caught error again.
    unsafe fn flan_thread_signal_again(caught: *mut Caught) {
        let free = RecordKind::Defer { action: retire as *const () as usize, environment: caught as usize };
        // SAFETY: `flan_thread_catch` made it, and its condition is of its kind.
        chain::with(free, || unsafe {
            let Caught { site, inlined, kind, condition, name, description } = &*caught;
            let describe = &|text: &mut Text| text.write(description);
            conditions::error(*site, *inlined, &Error { kind: *kind, condition, name, describe })
        })
    }
}
