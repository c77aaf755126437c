//! What outlives every module: cells, globals, Fn entries and interned bytes.
//!
//! Installers reach it through the `flan_dev_*` functions here. All that an installer changes goes
//! in a journal, so that a change which fails half way can be taken back. Other threads see
//! no cell change until it is committed: see [`staging`](super::staging).

use std::alloc::{self, Layout};
use std::collections::hash_map::Entry;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{mem, ptr, slice};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};

use super::pool::Pool;
use super::staging::Fork;
use super::{Lasting, Problem, RegistryKey, threads};
use crate::abi::Site;
use crate::native::sites;

const WORD: usize = size_of::<u64>();

pub fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
        Mutex::new(Registry {
            addresses: FxHashMap::default(),
            entries: FxHashMap::default(),
            forks: FxHashMap::default(),
            code: Pool::executable(),
            interned: FxHashSet::default(),
            constants: Pool::read_only(),
            journal: Vec::new(),
            allocated: FxHashSet::default(),
            anchor_moves: 0,
            setback: None,
        })
    });
    REGISTRY.lock()
}

pub struct Registry {
    /// Of cells and of globals, by the text of a [`RegistryKey`].
    addresses: FxHashMap<Box<[u8]>, usize>,
    /// The Fn values, by the address of the cell that each jumps through.
    entries: FxHashMap<usize, usize>,
    /// By the address of each cell that has ever been staged.
    forks: FxHashMap<usize, Fork>,
    code: Pool,
    interned: FxHashSet<&'static [u8]>,
    constants: Pool,
    journal: Vec<Undo>,
    /// The addresses that the current change has allocated.
    allocated: FxHashSet<usize>,
    anchor_moves: u64,
    /// Why the current installer could not be given what it asked for.
    setback: Option<Problem>,
}

enum Undo {
    Write { address: usize, old: Vec<u8> },
    Stage { cell: usize, fork: Fork },
    Bind { key: Box<[u8]>, old: Option<usize> },
    Anchor { anchor: usize, old: Site },
}

impl Registry {
    pub fn address(&self, key: &RegistryKey) -> Option<usize> {
        self.address_by_text(&key.to_string())
    }

    pub fn address_by_text(&self, key: &str) -> Option<usize> {
        self.addresses.get(key.as_bytes()).copied()
    }

    /// The code that a cell leads to, if it is filled.
    pub fn body(&self, key: &RegistryKey) -> Option<usize> {
        // SAFETY: a cell is an aligned word that is never freed, and only this lock's holder writes
        // it.
        Some(unsafe { *(self.address(key)? as *const usize) }).filter(|&body| body != 0)
    }

    /// Empties a cell that nothing can call any more, and gives its address.
    pub fn empty_cell(&mut self, key: &RegistryKey) -> Option<usize> {
        // SAFETY: a cell is an aligned word that is never freed.
        self.address(key).inspect(|&cell| unsafe { store(cell, &[0; WORD]) })
    }

    /// The Fn value of the function with that key, if one was ever made.
    pub fn entry(&self, key: &RegistryKey) -> Option<usize> {
        self.entries.get(&self.address(key)?).copied()
    }

    /// The cell that the code at this address jumps through, if it is a Fn value.
    pub fn cell_of_entry(&self, code: usize) -> Option<usize> {
        self.entries.iter().find_map(|(&cell, &entry)| (entry == code).then_some(cell))
    }

    pub fn fork_at(&self, code: usize) -> Option<Fork> {
        self.forks.values().find(|fork| fork.address == code).copied()
    }

    /// How many changes have moved definitions in their files.
    pub fn anchor_moves(&self) -> u64 {
        self.anchor_moves
    }

    /// The address that an installer would be given for it, unless there is no memory.
    pub fn address_of(&mut self, lasting: &Lasting) -> Option<usize> {
        match lasting {
            Lasting::Bytes(bytes) => self.intern(bytes),
            Lasting::Entry(key) => self.make_entry(&key.to_string()),
        }
    }

    /// The Fn value whose key has this text, which is made if need be.
    pub fn make_entry(&mut self, key: &str) -> Option<usize> {
        let cell = self.find_or_allocate(key.as_bytes(), WORD, WORD);
        self.entry_through(cell)
    }

    pub fn setback(&self) -> Option<Problem> {
        self.setback.clone()
    }

    /// Makes the current installer write no more, and its change fail.
    pub fn give_up(&mut self, kind: &str, message: impl ToString) {
        self.setback.get_or_insert_with(|| Problem::new(kind, message));
    }

    /// Whether the current installer has allocated what is at `address`, so that no old code has it.
    pub fn is_new(&self, address: usize) -> bool {
        self.allocated.contains(&address)
    }

    /// Gives a cell a body, for the threads that see what is staged.
    ///
    /// # Safety
    /// `cell` is a cell.
    unsafe fn stage(&mut self, cell: usize, body: usize) -> Option<()> {
        // SAFETY: as the caller promises.
        let old = unsafe { *(cell as *const usize) };
        if old == 0 {
            // SAFETY: as above. No code that is running calls through an empty cell.
            unsafe { self.write(cell, &body.to_ne_bytes()) };
            return Some(());
        }
        let fork = match self.forks.entry(cell) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(room) => *room.insert(Fork::new(&mut self.code).ok()?),
        };
        if old == fork.address {
            fork.set(fork.current(), body);
        } else {
            fork.set(old, body);
            self.journal.push(Undo::Stage { cell, fork });
            // SAFETY: as above.
            unsafe { store(cell, &fork.address.to_ne_bytes()) };
        }
        Some(())
    }

    /// Gives `key` new, zeroed storage, which is never freed.
    fn allocate(&mut self, key: &[u8], size: usize, align: usize) -> usize {
        let address = self.or_null(lasting_memory(size, align));
        self.bind(key, address);
        self.allocated.insert(address);
        address
    }

    /// Overwrites a cell, a constant or a global.
    ///
    /// # Safety
    /// `address` is of `bytes.len()` writable bytes that are never freed.
    pub unsafe fn write(&mut self, address: usize, bytes: &[u8]) {
        // SAFETY: as the caller promises.
        unsafe {
            let old = slice::from_raw_parts(address as *const u8, bytes.len()).to_vec();
            self.journal.push(Undo::Write { address, old });
            store(address, bytes);
        }
    }

    /// The address and the value of each word that the journal has as written.
    pub fn written_words(&self) -> Vec<(usize, usize)> {
        let word = |undo: &Undo| match *undo {
            Undo::Write { address, ref old } if old.len() == WORD => {
                // SAFETY: it was written, so it is never freed.
                Some((address, unsafe { (address as *const usize).read_unaligned() }))
            }
            Undo::Stage { cell, fork } => Some((cell, fork.staged())),
            Undo::Write { .. } | Undo::Bind { .. } | Undo::Anchor { .. } => None,
        };
        self.journal.iter().filter_map(word).collect()
    }

    pub fn commit(&mut self) {
        self.allocated = FxHashSet::default();
        for undo in mem::take(&mut self.journal) {
            if let Undo::Stage { cell, fork } = undo {
                // SAFETY: it was staged.
                unsafe { settle(cell, fork, fork.staged()) };
            }
        }
    }

    /// Undoes the journal. With `keep_new`, the cells that the change has made lose their keys but stay
    /// filled, since a stored Fn may lead to them. Gives their addresses.
    pub fn roll_back(&mut self, keep_new: bool) -> FxHashSet<usize> {
        self.setback = None;
        self.allocated = FxHashSet::default();
        let kept = FxHashSet::from_iter(self.journal.iter().filter_map(|undo| match undo {
            Undo::Bind { key, old: None } if keep_new => self.addresses.get(key).copied(),
            _ => None,
        }));
        for undo in mem::take(&mut self.journal).into_iter().rev() {
            match undo {
                Undo::Write { address, .. } if kept.contains(&address) => {}
                // SAFETY: the same bytes were written before.
                Undo::Write { address, old } => unsafe { store(address, &old) },
                // SAFETY: it was staged.
                Undo::Stage { cell, fork } => unsafe { settle(cell, fork, fork.current()) },
                Undo::Bind { key, old: Some(old) } => drop(self.addresses.insert(key, old)),
                Undo::Bind { key, old: None } => drop(self.addresses.remove(&key)),
                Undo::Anchor { anchor, old } => _ = sites::set_anchor(anchor, old),
            }
        }
        kept
    }

    /// Gives `key` storage that is somewhere else.
    pub fn bind(&mut self, key: &[u8], address: usize) {
        let old = self.addresses.insert(key.into(), address);
        self.journal.push(Undo::Bind { key: key.into(), old });
    }

    fn find_or_allocate(&mut self, key: &[u8], size: usize, align: usize) -> usize {
        self.addresses.get(key).copied().unwrap_or_else(|| self.allocate(key, size, align))
    }

    fn entry_through(&mut self, cell: usize) -> Option<usize> {
        if let Some(&entry) = self.entries.get(&cell) {
            return Some(entry);
        }
        let entry = self.code.add(&threads::entry_code(cell)).ok()?.as_ptr() as usize;
        self.entries.insert(cell, entry);
        Some(entry)
    }

    fn intern(&mut self, bytes: &[u8]) -> Option<usize> {
        let copy = match self.interned.get(bytes) {
            Some(copy) => copy,
            None => self.constants.add(bytes).ok()?,
        };
        self.interned.insert(copy);
        Some(copy.as_ptr() as usize)
    }

    fn or_null(&mut self, address: Option<usize>) -> usize {
        if address.is_none() {
            self.give_up_for_memory();
        }
        address.unwrap_or(0)
    }

    fn give_up_for_memory(&mut self) {
        self.give_up("OutOfMemory", "there is no memory for a new global");
    }
}

/// Zeroed storage that is never freed.
pub fn lasting_memory(size: usize, align: usize) -> Option<usize> {
    let layout = Layout::from_size_align(size.max(1), align.max(WORD)).ok()?;
    // SAFETY: the size is not zero.
    Some(unsafe { alloc::alloc_zeroed(layout) } as usize).filter(|&address| address != 0)
}

/// Takes a fork out of its cell. A thread that is in the middle of it comes to `body` too.
unsafe fn settle(cell: usize, fork: Fork, body: usize) {
    fork.set(body, body);
    // SAFETY: the caller gives a cell.
    unsafe { store(cell, &body.to_ne_bytes()) };
}

/// Writes a word in one step, since another thread may be calling through it.
unsafe fn store(address: usize, bytes: &[u8]) {
    match bytes.try_into() {
        Ok(word) if address.is_multiple_of(WORD) => {
            // SAFETY: the caller gives a writable word, and it is aligned.
            let cell = unsafe { AtomicU64::from_ptr(address as *mut u64) };
            cell.store(u64::from_ne_bytes(word), Ordering::SeqCst);
        }
        // SAFETY: the caller gives that many writable bytes.
        _ => unsafe { ptr::copy(bytes.as_ptr(), address as *mut u8, bytes.len()) },
    }
}

/// # Safety
/// `start` is of `length` readable bytes. If there are none it may be null.
pub unsafe fn bytes<'a>(start: *const u8, length: usize) -> &'a [u8] {
    // SAFETY: as the caller promises.
    if length == 0 { &[] } else { unsafe { slice::from_raw_parts(start, length) } }
}

/// The cell of a function, null until something is published in it.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_cell(key: *const u8, length: usize) -> usize {
    // SAFETY: an installer passes text of its own.
    registry().find_or_allocate(unsafe { bytes(key, length) }, WORD, WORD)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_global(
    key: *const u8,
    length: usize,
    size: usize,
    align: usize,
) -> usize {
    // SAFETY: an installer passes text of its own.
    registry().find_or_allocate(unsafe { bytes(key, length) }, size, align)
}

/// Registers a cell or a global that is part of the program's own module.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_adopt(key: *const u8, length: usize, address: usize) {
    // SAFETY: an installer passes text of its own.
    registry().bind(unsafe { bytes(key, length) }, address);
}

/// Permanent code that jumps through `cell`: the function as a Fn value.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_entry(cell: usize) -> usize {
    let mut registry = registry();
    let entry = registry.entry_through(cell);
    registry.or_null(entry)
}

/// A permanent, read-only copy, shared with all others like it.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_bytes(start: *const u8, length: usize) -> usize {
    let mut registry = registry();
    // SAFETY: an installer passes data of its own.
    let copy = registry.intern(unsafe { bytes(start, length) });
    registry.or_null(copy)
}

/// Takes pairs of words: the number of a definition, and the site where it now starts.
#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_anchors(start: *const u8, length: usize) {
    let mut registry = registry();
    registry.anchor_moves += 1;
    // SAFETY: an installer passes data of its own.
    let (words, _) = unsafe { bytes(start, length) }.as_chunks();
    for &[anchor, site] in words.as_chunks().0 {
        let anchor = usize::from_ne_bytes(anchor);
        let old = sites::set_anchor(anchor, Site(u64::from_ne_bytes(site)));
        registry.journal.push(Undo::Anchor { anchor, old });
    }
}

/// Keeps what the program's own installer has done so far.
#[unsafe(no_mangle)]
extern "C" fn flan_dev_commit() {
    registry().commit();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn flan_dev_publish(cell: usize, body: usize) {
    let mut registry = registry();
    // SAFETY: an installer passes a cell.
    if registry.setback.is_none() && unsafe { registry.stage(cell, body) }.is_none() {
        registry.give_up_for_memory();
    }
}
