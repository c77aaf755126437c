//! Where each loop over a Map has got to, so that removing a key can keep the loops right.
//!
//! A loop has visited the entries before its cursor, and no others. Only a loop whose body might
//! remove a key has a cursor. Cursors belong to the thread and not to the Map, so that a loop writes
//! nothing that other readers share, and they are off the stack, so that one that is never closed
//! does no harm. A loop that can yield may go on in another thread, so its cursor is *shared* by all.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use core::{iter, ptr};

use super::lock::Lock;
use super::thread;

/// Loops that are nested deeper than this allocate their cursors.
const BUILT_IN: usize = 4;

/// Compiled code writes the first two fields on every turn, as the prelude's `MapCursor`.
#[repr(C)]
#[derive(Default)]
pub struct Cursor {
    /// The index of the first entry that has not been visited.
    pub next: Cell<usize>,
    /// The Map's identity, or 0 before the first turn.
    map: Cell<u64>,
    outer: Cell<Option<&'static Cursor>>,
    is_open: Cell<bool>,
    is_allocated: bool,
}

/// One thread's cursors. All zeros is none.
pub struct Cursors {
    innermost: Cell<Option<&'static Cursor>>,
    built_in: [Cursor; BUILT_IN],
    next_identity: Cell<u64>,
}

/// A number that no other Map has, and that is not 0.
pub fn new_identity() -> u64 {
    /// A thread takes this many at once, so that threads that make Maps seldom write the same word.
    const RUN: u64 = 1 << 16;
    static NEXT_RUN: AtomicU64 = AtomicU64::new(RUN);
    let next = &thread::current().cursors.next_identity;
    if next.get().is_multiple_of(RUN) {
        next.set(NEXT_RUN.fetch_add(RUN, Relaxed));
    }
    next.replace(next.get() + 1)
}

fn open() -> impl Iterator<Item = &'static Cursor> {
    iter::successors(thread::current().cursors.innermost.get(), |cursor| cursor.outer.get())
}

/// The addresses of the shared cursors.
static SHARED: Lock<BTreeSet<usize>> = Lock::new(BTreeSet::new());
static ANY_SHARED: AtomicBool = AtomicBool::new(false);

#[cold]
fn shared_in(map: u64) -> Vec<&'static Cursor> {
    // SAFETY: a cursor is listed until it is freed. Those in this Map are not closed while it changes.
    let cursor = |&address: &usize| unsafe { &*(address as *const Cursor) };
    SHARED.with(|all| all.iter().map(cursor).filter(|cursor| cursor.map.get() == map).collect())
}

/// The cursors in the Map with this identity: this thread's, and the shared ones.
#[inline]
pub fn of(map: u64) -> impl Iterator<Item = &'static Cursor> {
    let shared = ANY_SHARED.load(Relaxed).then(|| shared_in(map));
    open().filter(move |cursor| cursor.map.get() == map).chain(shared.into_iter().flatten())
}

/// The first cursor after the entry at `index`, among those in the Map with this identity.
#[inline]
pub fn nearest_beyond(map: u64, index: usize) -> Option<&'static Cursor> {
    #[inline(never)]
    fn search(map: u64, index: usize) -> Option<&'static Cursor> {
        of(map).filter(|cursor| cursor.next.get() > index).min_by_key(|cursor| cursor.next.get())
    }
    (open().next().is_some() || ANY_SHARED.load(Relaxed)).then(|| search(map, index))?
}

/// Starts a loop.
#[unsafe(no_mangle)]
pub extern "C" fn flan_cursor_open() -> &'static Cursor {
    #[cold]
    #[inline(never)]
    extern "C" fn open_allocated() -> &'static Cursor {
        link(Box::leak(Box::new(Cursor { is_allocated: true, ..Cursor::default() })))
    }
    match thread::current().cursors.built_in.iter().find(|cursor| !cursor.is_open.get()) {
        Some(spare) => link(spare),
        None => open_allocated(),
    }
}

/// Starts a loop that can yield.
#[unsafe(no_mangle)]
pub extern "C" fn flan_cursor_open_shared() -> *mut Cursor {
    let cursor = Box::into_raw(Box::default());
    SHARED.with(|all| {
        all.insert(cursor as usize);
        ANY_SHARED.store(true, Relaxed);
    });
    cursor
}

#[inline(always)]
fn link(cursor: &'static Cursor) -> &'static Cursor {
    cursor.next.set(0);
    cursor.map.set(0);
    cursor.is_open.set(true);
    cursor.outer.set(thread::current().cursors.innermost.replace(Some(cursor)));
    cursor
}

/// Ends a loop. It is the innermost, unless C has switched stacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_cursor_close(cursor: *mut Cursor) {
    let innermost = &thread::current().cursors.innermost;
    match innermost.get() {
        Some(last) if ptr::eq(last, cursor) && !last.is_allocated => {
            innermost.set(last.outer.get());
            last.is_open.set(false);
        }
        // SAFETY: compiled code gives what `flan_cursor_open` gave it.
        _ => unsafe { close_any(cursor) },
    }
}

/// # Safety
/// It is not used again.
#[cold]
#[inline(never)]
unsafe extern "C" fn close_any(cursor: *mut Cursor) {
    let cursors = &thread::current().cursors;
    let mut links = iter::once(&cursors.innermost).chain(open().map(|inner| &inner.outer));
    let Some(link) = links.find(|link| link.get().is_some_and(|next| ptr::eq(next, cursor))) else {
        let was_shared = SHARED.with(|all| {
            let was_shared = all.remove(&(cursor as usize));
            ANY_SHARED.store(!all.is_empty(), Relaxed);
            was_shared
        });
        if was_shared {
            // SAFETY: `flan_cursor_open_shared` made it, and nothing else leads to it now.
            drop(unsafe { Box::from_raw(cursor) });
        }
        return;
    };
    // SAFETY: it is open, and once it is unlinked nothing else leads to it.
    unsafe {
        link.set((*cursor).outer.get());
        (*cursor).is_open.set(false);
        if (*cursor).is_allocated {
            drop(Box::from_raw(cursor));
        }
    }
}
