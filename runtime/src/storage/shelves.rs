//! Each thread's free slots, through which `new` and `free` take no lock.
//!
//! As in the untyped heap, a thread trades only whole batches with a kind's [`Bins`](bins::Bins). A freed
//! batch waits for the next to fill, since a pointer to a slot that is used again looks alive.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::classes::{Class, Header};
use super::kinds::MAX_KINDS;
use super::slots::{self, FreeList, Slots};
use super::{Kind, bins, pages};
use crate::native::reciprocal::Reciprocal32;
use crate::native::{machine, thread};

/// One thread's slots of one kind and class. A freed slot passes through these lists in turn.
#[derive(Default)]
struct Shelf {
    freed: FreeList,
    /// How many more make `freed` a batch.
    room: Cell<usize>,
    /// The batch before that.
    quarantined: FreeList,
    /// One that is ready to be used again.
    spare: FreeList,
    /// The one that is being allocated from.
    free: FreeList,
}

impl Shelf {
    /// # Safety
    /// The slot is of this shelf's kind and class, is on no list, and is not used again.
    #[inline(always)]
    unsafe fn put(&self, slot: usize) {
        self.room.set(self.room.get() - 1);
        // SAFETY: as the caller promises.
        unsafe { self.freed.push(slot) };
    }
}

/// One thread's slots of one kind. All zeros is none.
#[derive(Default)]
struct Shelves {
    single: Shelf,
    others: Option<Box<[Shelf; Class::COUNT]>>,
}

/// The addresses of the tables. Each has a thread's [`Shelves`] by the numbers of their kinds, and never
/// moves, so that another thread can empty it.
struct Tables {
    all: Vec<usize>,
    /// Those whose threads have ended. A new thread takes one over, with its slots.
    idle: Vec<usize>,
}

static TABLES: Mutex<Tables> = Mutex::new(Tables { all: Vec::new(), idle: Vec::new() });

#[inline(always)]
fn own_table() -> &'static Cell<*mut ()> {
    &thread::current().cache.typed
}

struct PassesTableOn;

impl Drop for PassesTableOn {
    fn drop(&mut self) {
        TABLES.lock().idle.push(own_table().take() as usize);
    }
}

thread_local! {
    static AT_EXIT: PassesTableOn = const { PassesTableOn };
}

#[inline(always)]
fn shelves(kind_number: usize) -> Option<*mut Shelves> {
    let table = own_table().get().cast::<Shelves>();
    (!table.is_null()).then(|| table.wrapping_add(kind_number))
}

#[inline(always)]
fn known_shelf(kind: Kind, class: Class) -> Option<&'static Shelf> {
    // SAFETY: a table has an entry for every kind. Only its thread uses it, but for `forget`.
    let shelves = unsafe { &*shelves(kind.number())? };
    if class == Class::SINGLE {
        Some(&shelves.single)
    } else {
        shelves.others.as_ref()?.get(class.0)
    }
}

#[cold]
fn new_shelf(kind: Kind, class: Class) -> &'static Shelf {
    machine::probe_stack();
    if own_table().get().is_null() {
        let Tables { all, idle } = &mut *TABLES.lock();
        let new = || *all.push_mut(pages::sparse_table::<Shelves>(MAX_KINDS) as usize);
        own_table().set(idle.pop().unwrap_or_else(new) as *mut ());
        // A thread that allocates while it ends keeps its table.
        let _ = AT_EXIT.try_with(|_| ());
    }
    known_shelf(kind, class).unwrap_or_else(|| {
        let empty = Box::new(std::array::from_fn(|_| Shelf::default()));
        let shelves = shelves(kind.number()).expect("there is a table");
        // SAFETY: the table is this thread's, and `others` is `None`, so nothing borrows from it.
        unsafe { &(*shelves).others.insert(empty)[class.0] }
    })
}

/// A slot, if this thread has one at hand.
#[inline(always)]
pub fn take_cached(kind: Kind, class: Class) -> Option<usize> {
    known_shelf(kind, class)?.free.pop()
}

#[inline(always)]
pub fn take(kind: Kind, class: Class) -> Option<usize> {
    #[inline(never)]
    fn refill(kind: Kind, class: Class) -> Option<usize> {
        let shelf = known_shelf(kind, class).unwrap_or_else(|| new_shelf(kind, class));
        shelf.free.replace(match shelf.spare.is_empty() {
            true => kind.lock_bins().take_batch(kind, class)?,
            false => shelf.spare.take(),
        });
        shelf.free.pop()
    }
    take_cached(kind, class).or_else(|| refill(kind, class))
}

/// What the usual `free` needs to know of a span. Each of its units has a copy, which saves that `free`
/// a cache miss. With all zeros no address passes for a block.
#[derive(Default)]
pub struct Shortcut {
    /// The number of the kind, above the class.
    shelf: AtomicU32,
    /// The low bits of the first block's address.
    first: AtomicU32,
    /// The bits of the stride's [`Reciprocal32`].
    reciprocal: AtomicU32,
}

impl Shortcut {
    const CLASS_BITS: u32 = 8;

    pub fn to(slots: &Slots) -> Self {
        const {
            assert!(
                Class::COUNT < 1 << Self::CLASS_BITS
                    && MAX_KINDS <= 1 << (u32::BITS - Self::CLASS_BITS)
            )
        };
        if [Class::LENT, Class::LARGE].contains(&slots.class)
            || !Reciprocal32::is_exact(slots.stride, slots.memory.len())
        {
            return Self::default();
        }
        Self {
            shelf: AtomicU32::new((slots.kind.number() << Self::CLASS_BITS | slots.class.0) as u32),
            first: AtomicU32::new((slots.memory.start + slots.class.header_size()) as u32),
            reciprocal: AtomicU32::new(Reciprocal32::of(slots.stride).0),
        }
    }

    pub fn copy_from(&self, other: &Self) {
        self.shelf.store(other.shelf.load(Relaxed), Relaxed);
        self.first.store(other.first.load(Relaxed), Relaxed);
        self.reciprocal.store(other.reciprocal.load(Relaxed), Relaxed);
    }

    /// The number of the kind, and the class, if a block can start at this address.
    #[inline(always)]
    fn shelf_for(&self, address: usize) -> Option<(usize, Class)> {
        let shelf = self.shelf.load(Relaxed) as usize;
        let offset = (address as u32).wrapping_sub(self.first.load(Relaxed));
        let starts_block = Reciprocal32(self.reciprocal.load(Relaxed)).divides(offset);
        starts_block.then_some((shelf >> Self::CLASS_BITS, Class(shelf % (1 << Self::CLASS_BITS))))
    }
}

/// Frees the block at `address`, unless that needs more than a push on a shelf.
///
/// # Safety
/// It is not used again.
#[inline(always)]
pub unsafe fn free_quickly(address: usize) -> Option<()> {
    let (kind_number, class) = pages::unit(address)?.shortcut.shelf_for(address)?;
    // SAFETY: the table is as in `known_shelf`. A slot of this class starts at the address, or else a
    // header before it, and is put on the shelf only if it is live.
    unsafe {
        let shelves = &*shelves(kind_number)?;
        let (shelf, slot) = match class {
            Class::SINGLE => (&shelves.single, address),
            class => {
                let header = (address as *const Header).sub(1);
                (!(*header).has(Header::LENT)).then_some(())?;
                (shelves.others.as_ref()?.get(class.0)?, header as usize)
            }
        };
        (shelf.room.get() > 0 && slots::is_live(slot)).then(|| shelf.put(slot))
    }
}

/// # Safety
/// The slot is this span's and is on no list. Neither it nor the reference to the span is used again.
#[inline(always)]
pub unsafe fn free(&Slots { kind, class, .. }: &Slots, slot: usize) {
    // SAFETY: as the caller promises.
    unsafe {
        match known_shelf(kind, class).filter(|shelf| shelf.room.get() > 0) {
            Some(shelf) => shelf.put(slot),
            None => free_slowly(kind, class, slot),
        }
    }
}

/// Frees a large block, or a slot that starts a new batch.
///
/// # Safety
/// As for [`free`].
#[inline(never)]
unsafe fn free_slowly(kind: Kind, class: Class, slot: usize) {
    if class == Class::LARGE {
        // SAFETY: as the caller promises.
        return unsafe { bins::free_large(kind, slot) };
    }
    let shelf = known_shelf(kind, class).unwrap_or_else(|| new_shelf(kind, class));
    let ready = shelf.quarantined.replace(shelf.freed.take());
    shelf.room.set(bins::batch_size(class.stride(kind)));
    // SAFETY: as the caller promises.
    unsafe { shelf.put(slot) };
    if !ready.is_empty() {
        if !shelf.spare.is_empty() {
            kind.lock_bins().give_batch(class, shelf.spare.take());
        }
        shelf.spare.replace(ready);
    }
}

/// Has every thread forget its slots of a kind.
///
/// # Safety
/// No thread is allocating or freeing them.
pub unsafe fn forget(kind: Kind) {
    for &table in &TABLES.lock().all {
        // SAFETY: a table has an entry for every kind, and the caller promises that this one is idle.
        unsafe { *(table as *mut Shelves).add(kind.number()) = Shelves::default() };
    }
}
