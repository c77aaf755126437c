//! Moving suspended coroutines and stored callbacks into new code.
//!
//! Their frames are data, so no code runs for that. `plan` finds each frame's place and locals in the
//! latest version of its routine, as for a frame that waits at a boundary, and `moving` gives it a new
//! frame whose words lead to the same blocks. A new local's word is 0, and the frame runs its initialiser
//! when it is next resumed. `catalogue` knows the versions, and `layouts` takes part in a migration.
//!
//! A change moves every coroutine that is suspended. One that is running then, or that has lost its
//! place, is looked at again before each `resume`.

mod catalogue;
mod layouts;
mod moving;
mod notes;
mod plan;

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{ptr, thread};

use parking_lot::Mutex;

use self::catalogue::{Incoming, catalogue, catalogue_mut};
pub use self::catalogue::{loaded, release_unused};
pub use self::layouts::HeapFrames;
use self::moving::Journal;
use self::notes::Tally;
use self::plan::Planner;
use super::modules::ModuleId;
use crate::abi::resumable::{HeapFrame, Passed};
use crate::abi::{Element, Site};
use crate::native::machine;
use crate::native::memory::obtained;
use crate::native::resumable::holders::{self, Holder, State};
use crate::native::resumable::{Watcher, coroutine_error, frames};
use crate::storage;

/// How many changes have left some frame behind its routine's latest version.
static CHANGES: AtomicU32 = AtomicU32::new(0);

/// The plans for coroutines that catch up by themselves. They last until the catalogue changes.
static LATE_PLANS: LazyLock<Mutex<Planner>> = LazyLock::new(Mutex::default);

thread_local! {
    /// Whether this thread has claimed every holder, for a migration that is not yet committed.
    static HAS_CLAIMED_ALL: Cell<bool> = const { Cell::new(false) };
}

/// Claims a holder that is at rest, and gives the state to put it back in.
fn claim(holder: &Holder) -> Option<State> {
    let state = holder.state();
    (matches!(state, State::Watched | State::Callback)
        && holder.claim(holder.handle(), state, State::Changing))
    .then_some(state)
}

/// Takes in a change that has installed the definitions in `module`, and has given the `replaced` ones
/// new code. Gives what the user should know. If it `was_migrated`, its frames have moved already.
pub fn adopt(module: Option<ModuleId>, replaced: &[&str], was_migrated: bool) -> Vec<String> {
    let incoming = Incoming::new(module, replaced);
    if incoming.is_empty() {
        return Vec::new();
    }
    let (mut planner, mut tally) = (Planner::default(), Tally::default());
    let leaves_frames_behind = catalogue_mut().adopt(&incoming);
    *LATE_PLANS.lock() = Planner::default();
    if !leaves_frames_behind {
        return Vec::new();
    }
    let changes = CHANGES.fetch_add(1, Release) + 1;
    if was_migrated {
        return Vec::new();
    }
    let (catalogue, mut journal) = (catalogue(), Journal::default());
    for holder in holders::of_live_program() {
        let Some(state) = claim(holder) else { continue };
        // SAFETY: it has been claimed.
        unsafe {
            let plan = planner.plan(holder.frame(), &catalogue.future(&incoming));
            let outcome = journal.apply(holder, &plan);
            journal.commit();
            if outcome.is_ok() && !plan.is_behind() {
                holder.changes_taken.store(changes, Relaxed);
            }
            tally.add(&plan, outcome);
        }
        holder.set_state(state);
    }
    tally.notes(&incoming)
}

struct Live;

impl Watcher for Live {
    fn catch_up(&self, coroutine: &Holder) {
        let changes = CHANGES.load(Acquire);
        if coroutine.changes_taken.load(Relaxed) == changes {
            return;
        }
        machine::probe_stack();
        let (catalogue, mut journal) = (catalogue(), Journal::default());
        // SAFETY: this thread has claimed it.
        unsafe {
            let plan =
                LATE_PLANS.lock().plan(coroutine.frame(), &catalogue.future(&Incoming::NONE));
            if journal.apply(coroutine, &plan).is_ok() && !plan.is_behind() {
                coroutine.changes_taken.store(changes, Relaxed);
            }
            journal.commit();
        }
    }

    unsafe fn release_locals(&self, frame: *mut HeapFrame) {
        // SAFETY: as the caller promises, and a word owns its block.
        unsafe {
            let blocks = moving::words(frame).iter().map(Cell::get).filter(|&block| block != 0);
            blocks.for_each(|block| storage::take_back(block));
            moving::release_leftovers(frame);
        }
    }

    fn wait_for_change(&self, site: Site) {
        if HAS_CLAIMED_ALL.get() {
            let reason = "the initialisers of a layout change cannot resume or free what was there";
            coroutine_error(site, ptr::null(), reason);
        }
        thread::yield_now();
    }
}

static WATCHER: &dyn Watcher = &Live;

entry! {
    /// Gives a frame's word a block.
    unsafe fn flan_dev_keep(word: &mut *mut u8, element: Element) {
        let block = storage::lend_element(element).map_or(ptr::null_mut(), |it| it as *mut u8);
        *word = obtained(block, Site(0), element.size());
    }
}

entry! {
    /// A frame for a call of the code at an address, or null if that cannot yield.
    unsafe fn flan_dev_heap_frame_for(site: Site, code: usize, passed: &mut Passed) -> *mut HeapFrame {
        machine::probe_stack();
        // SAFETY: compiled code gives the environment of that code.
        let made = unsafe { catalogue::with_resumable(code, passed, |it| (frames::allocate(site, it), it.size)) };
        made.map_or(ptr::null_mut(), |(frame, size)| obtained(frame.cast(), site, size).cast())
    }
}
