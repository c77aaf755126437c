//! The parts of Map that do not depend on the key's type.
//!
//! Entries are dense, in a Vec. A table of twice their capacity finds them by linear probing, and
//! `abi/hash.rs` says what its slots hold. A fingerprint's low bits are its home slot, so the table grows
//! and closes gaps without looking at any key.

use core::slice;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::conditions::out_of_memory;
use super::memory::obtained;
use super::tracking::{Ending, Form, Origin, misuse};
use super::vec::{RawVec, copy_bytes};
use super::{cursors, ledger, sys};
use crate::abi::{Element, FINGERPRINT_SHIFT, Site};

const LEAST_CAPACITY: usize = 4;
/// With more, a fingerprint would have too few bits to name every slot.
const MAX_ENTRIES: usize = 1 << (u64::BITS - FINGERPRINT_SHIFT - 1);
const LEAST_FOR_HUGE_PAGES: usize = 4 << 20;

/// The prelude's `Map`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct RawMap {
    /// Its capacity is a power of two.
    pub entries: RawVec,
    pub slots: *mut u64,
    /// Tells its loops from those over other Maps, wherever it or its storage moves. It is 0 until
    /// there is storage.
    pub identity: u64,
}

/// What every hash starts from. It is set before any Map has storage, and so before any key is
/// hashed.
#[unsafe(export_name = "flan_hash_seed")]
static SEED: AtomicU64 = AtomicU64::new(0);

/// This process's seed. Threads that race to set it agree on its value.
#[inline]
pub fn seed() -> u64 {
    #[cold]
    fn choose() -> u64 {
        let seed = sys::process_secret() | 1;
        SEED.store(seed, Relaxed);
        seed
    }
    match SEED.load(Relaxed) {
        0 => choose(),
        seed => seed,
    }
}

/// The fingerprint in a key's hash, or in its slot.
#[inline]
pub fn fingerprint(hash: u64) -> u64 {
    hash >> FINGERPRINT_SHIFT
}

/// One more than the index of a slot's entry, or 0 if it is free.
#[inline]
fn entry_number(slot: u64) -> usize {
    (slot & ((1 << FINGERPRINT_SHIFT) - 1)) as usize
}

/// The indices of the entries whose keys have this fingerprint.
#[inline]
pub fn candidates(slots: &[u64], wanted: u64) -> impl Iterator<Item = usize> {
    let probes = (wanted as usize..).map(|position| slots[position & (slots.len() - 1)]);
    let matches =
        probes.take_while(|&slot| slot != 0).filter(move |&slot| fingerprint(slot) == wanted);
    matches.map(|slot| entry_number(slot) - 1)
}

/// Files an entry, whose key is not there yet, in a table with a free slot.
#[inline]
pub fn file(slots: &mut [u64], fingerprint: u64, index: usize) {
    place(slots, fingerprint << FINGERPRINT_SHIFT | (index as u64 + 1));
}

#[inline]
fn place(slots: &mut [u64], slot: u64) {
    let mask = slots.len() - 1;
    let mut position = fingerprint(slot) as usize & mask;
    while slots[position] != 0 {
        position = (position + 1) & mask;
    }
    slots[position] = slot;
}

/// A large Map is read all over, so with small pages most look-ups would miss the TLB too.
fn prefer_huge_pages(start: *mut u8, size: usize) {
    if size >= LEAST_FOR_HUGE_PAGES {
        sys::prefer_huge_pages(start, size);
    }
}

impl RawMap {
    /// The bytes of the table for a Map of this capacity.
    pub fn table_size(capacity: usize) -> usize {
        2 * capacity * size_of::<u64>()
    }

    /// # Safety
    /// It is a valid Map, and no other reference to its table is in use.
    pub unsafe fn table<'a>(&self) -> &'a mut [u64] {
        match self.entries.capacity {
            0 => &mut [],
            // SAFETY: as the caller promises.
            capacity => unsafe { slice::from_raw_parts_mut(self.slots, 2 * capacity) },
        }
    }

    /// Once it is emptied, whatever is added is new to its loops.
    fn rewind_loops(&self) {
        cursors::of(self.identity).for_each(|cursor| cursor.next.set(0));
    }

    unsafe fn grow_to(&mut self, site: Site, capacity: usize, entry: Element) {
        if capacity > MAX_ENTRIES {
            out_of_memory(site, (capacity * entry.size()) as i64);
        }
        if self.identity == 0 {
            seed();
            self.identity = cursors::new_identity();
        }
        let allocator = self.entries.settle_allocator(site);
        let bytes = Self::table_size(capacity);
        let slots = allocator.try_allocate_zeroed(bytes, Origin::new(site, Form::Map, entry));
        let slots = obtained(slots, site, bytes).cast::<u64>();
        // SAFETY: the Map changes only once both allocations have succeeded.
        unsafe {
            let old = self.table();
            self.entries.grow_to(site, capacity, Form::Map, entry);
            prefer_huge_pages(slots.cast(), bytes);
            prefer_huge_pages(self.entries.items, capacity * entry.size());
            ledger::of(entry).inspect(|ledger| ledger.note_table(self.entries.items, slots));
            let old_start = core::mem::replace(&mut self.slots, slots);
            let new = self.table();
            old.iter().filter(|&&slot| slot != 0).for_each(|&slot| place(new, slot));
            allocator.free(old_start.cast(), Ending::Moved);
        }
    }
}

entry! {
    /// Doubles a full Map.
    unsafe fn flan_map_grow(site: Site, map: &mut RawMap, entry: Element) {
        // SAFETY: the prelude gives the type of its entries.
        unsafe { map.grow_to(site, (2 * map.entries.capacity).max(LEAST_CAPACITY), entry) }
    }
}

/// What [`flan_map_remove`] gives when it has finished.
const REMOVED: i64 = -1;

/// Removes the entry whose slot is at `position`, and fills the hole with the last entry.
///
/// That entry must not cross a loop's cursor. So the hole first passes each cursor beyond it, nearest
/// first: the last entry that the loop has visited fills it, and the cursor steps back.
///
/// Moving an entry takes its key's fingerprint, which only the prelude can work out. The prelude
/// offers that of the entry `offered`, and calls again for as long as this gives another's index.
/// Meanwhile the slot at `position` holds the hole's index.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_map_remove(
    map: &mut RawMap,
    position: usize,
    offered: usize,
    offered_fingerprint: u64,
    size: usize,
) -> i64 {
    // SAFETY: the prelude gives a valid Map.
    let slots = unsafe { map.table() };
    let (mask, last) = (slots.len() - 1, map.entries.len - 1);
    loop {
        let hole = entry_number(slots[position]) - 1;
        let nearest = cursors::nearest_beyond(map.identity, hole);
        let filler = nearest.map_or(last, |cursor| last.min(cursor.next.get() - 1));
        if filler != hole {
            if filler != offered {
                return filler as i64;
            }
            // The search goes past gaps, in case the bytes of a string key have been changed.
            let mut probes =
                (0..slots.len()).map(|step| (offered_fingerprint as usize + step) & mask);
            if let Some(found) = probes.find(|&at| entry_number(slots[at]) == filler + 1) {
                slots[found] -= (filler - hole) as u64;
            }
            slots[position] += (filler - hole) as u64;
            let items = map.entries.items;
            // SAFETY: both are entries.
            unsafe { copy_bytes(items.add(filler * size), items.add(hole * size), size) };
        }
        let Some(cursor) = nearest else { break };
        cursor.next.set(filler);
    }
    map.entries.len = last;

    // Move back each later slot that the gap would cut off from its home.
    let (mut gap, mut next) = (position, (position + 1) & mask);
    while slots[next] != 0 {
        let from_home = next.wrapping_sub(fingerprint(slots[next]) as usize) & mask;
        if from_home >= next.wrapping_sub(gap) & mask {
            slots[gap] = slots[next];
            gap = next;
        }
        next = (next + 1) & mask;
    }
    slots[gap] = 0;
    REMOVED
}

entry! {
    /// `clear` of a Map.
    unsafe fn flan_map_clear(site: Site, map: &mut RawMap) {
        map.entries.allocator.check(site);
        misuse::check(site, map.entries.items);
        map.rewind_loops();
        if core::mem::take(&mut map.entries.len) > 0 {
            // SAFETY: the prelude gives a valid Map.
            unsafe { map.table() }.fill(0);
        }
    }
}

entry! {
    /// `clone` of a Map, into an empty one.
    unsafe fn flan_map_clone(site: Site, copy: &mut RawMap, map: &RawMap, entry: Element) {
        map.entries.allocator.check(site);
        misuse::check(site, map.entries.items);
        if map.entries.len > 0 {
            // SAFETY: the prelude gives a valid Map, and the type of its entries.
            unsafe {
                copy.grow_to(site, map.entries.capacity, entry);
                copy.entries.extend(site, map.entries.items, map.entries.len, entry);
                copy.table().copy_from_slice(map.table());
            }
        }
    }
}

entry! {
    /// `free` of a Map.
    unsafe fn flan_map_free(map: &mut RawMap) {
        let allocator = map.entries.allocator;
        map.rewind_loops();
        map.identity = 0;
        // SAFETY: the program is done with it.
        unsafe {
            map.entries.free();
            allocator.free(core::mem::take(&mut map.slots).cast(), Ending::Freed);
        }
    }
}
