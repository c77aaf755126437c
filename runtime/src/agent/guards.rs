//! The words that tell live code when what it was compiled against has changed.
//!
//! A function may hold the bodies of others, or the values of constants. Before it runs such code it
//! asks its guard, and once that is set it calls through cells and loads the constants instead. A guard
//! lists its *premises*, numbers that the compiler gives meaning to, and a change lists those that it
//! makes untrue. So a change costs nothing for code that it does not concern.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::ops::Range;
use std::slice;

use parking_lot::Mutex;

use super::modules;
use super::registry::registry;

/// The symbol of a module's table: a count, then the address of each guard.
pub const TABLE: &str = "flan_reload_guards";

/// For a guard's first byte.
const OUTDATED: [u8; 1] = [1];

/// A guard's first bytes. Its premises follow. Code tests the first four as one word, in which a change
/// and a profile have a byte each, so that neither undoes the other.
#[repr(C)]
struct Header {
    is_outdated: u8,
    is_unfolded: u8,
    unused: u16,
    /// How many more of its inlined calls of *rough* functions, those that can be stopped midway, are to be
    /// real calls, for a profile. Such a call tests the first eight bytes, and counts this down.
    real_calls: u32,
    premise_count: u64,
}

pub const REAL_CALLS_OFFSET: u32 = offset_of!(Header, real_calls) as u32;

/// The bytes of a guard that is not set.
pub fn encode(premises: impl ExactSizeIterator<Item = u64>) -> Vec<u8> {
    let header = [0, premises.len() as u64].map(u64::to_le_bytes);
    header.into_iter().flatten().chain(premises.flat_map(u64::to_le_bytes)).collect()
}

struct Guards {
    /// The address of each guard in the loaded modules.
    all: BTreeSet<usize>,
    /// Each premise, with the address of a guard that has it.
    by_premise: BTreeSet<(u64, usize)>,
}

static GUARDS: Mutex<Guards> =
    Mutex::new(Guards { all: BTreeSet::new(), by_premise: BTreeSet::new() });

/// # Safety
/// A guard is at that address, and its module stays loaded while the result is used.
unsafe fn premises<'m>(guard: usize) -> &'m [u64] {
    let header = guard as *const Header;
    // SAFETY: as the caller promises.
    unsafe { slice::from_raw_parts(header.add(1).cast(), (*header).premise_count as usize) }
}

/// Takes in the guards of a module.
///
/// # Safety
/// `table` is its [`TABLE`], and [`forget`] is called before it is unloaded.
pub(super) unsafe fn adopt(table: usize) {
    let mut guards = GUARDS.lock();
    // SAFETY: as the caller promises.
    unsafe {
        for &guard in modules::table(table) {
            guards.all.insert(guard);
            guards.by_premise.extend(premises(guard).iter().map(|&premise| (premise, guard)));
        }
    }
}

/// Forgets the guards of the module at these addresses.
pub(super) fn forget(module: Range<usize>) {
    let Guards { all, by_premise } = &mut *GUARDS.lock();
    for guard in all.extract_if(module, |_| true) {
        // SAFETY: its module is not unloaded yet.
        unsafe { premises(guard) }.iter().for_each(|&it| _ = by_premise.remove(&(it, guard)));
    }
}

/// Sets the guards that have any of these premises. That goes in the registry's journal.
pub(super) fn outdate(premises: &[u64]) {
    let (guards, mut registry) = (GUARDS.lock(), registry());
    for &premise in premises {
        for &(_, guard) in guards.by_premise.range((premise, 0)..=(premise, usize::MAX)) {
            // SAFETY: no module is unloaded until the journal is committed or rolled back.
            unsafe { registry.write(guard, &OUTDATED) };
        }
    }
}

/// Sets for good the guards of a module whose change has failed. Some of its code may have been stored.
pub(super) fn outdate_module(module: Range<usize>) {
    for &guard in GUARDS.lock().all.range(module) {
        // SAFETY: its module is loaded.
        unsafe { (guard as *mut [u8; 1]).write_volatile(OUTDATED) };
    }
}

/// Gives each guard a new count of real calls, from its address and what it has left.
pub(super) fn update_real_calls(mut new_count: impl FnMut(usize, u32) -> u32) {
    for &guard in &GUARDS.lock().all {
        // SAFETY: its module is loaded. Any count is safe, so one that is lost in a race does no harm.
        unsafe {
            let count = &raw mut (*(guard as *mut Header)).real_calls;
            count.write_volatile(new_count(guard, count.read_volatile()));
        }
    }
}

/// Has all code run as it is written, or no longer.
pub(super) fn set_unfolded(is_unfolded: bool) {
    for &guard in &GUARDS.lock().all {
        // SAFETY: its module is loaded.
        unsafe {
            (&raw mut (*(guard as *mut Header)).is_unfolded).write_volatile(is_unfolded.into())
        };
    }
}
