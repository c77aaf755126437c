//! Allocating and freeing typed blocks: for compiled code, for the core's Vec and Map, and for the
//! agent.

use std::ops::Range;
use std::ptr;

use super::arenas::{Holding, Log};
use super::classes::{Class, Header, LARGEST_SLOTTED};
use super::pages::{self, Span};
use super::{Kind, Type, bins, shelves, slots};
use crate::abi::{Element, Site};
use crate::native::arena::Region;
use crate::native::heap::{self, bad_free, pins};
use crate::native::ledger::{self, Ledger};
use crate::native::memory::{Allocator, WIDEST_ALIGNMENT, array_size, obtained};
use crate::native::tracking::{self, Ending, Form, Origin};
use crate::native::vec::{RawVec, copy_bytes};
use crate::native::{chain, thread};

/// A block to allocate.
#[derive(Clone, Copy)]
pub struct NewBlock {
    pub kind: Kind,
    pub count: usize,
    pub grows: bool,
    pub table: Option<usize>,
    /// Whether `free` leaves it alone.
    pub is_lent: bool,
}

impl NewBlock {
    #[inline]
    fn new(element: Element, count: usize) -> Self {
        Self { kind: Kind::in_element(element), count, grows: false, table: None, is_lent: false }
    }

    /// The slot of a value that is allocated by itself.
    #[inline]
    fn single(self) -> Option<usize> {
        if self.kind.size() > LARGEST_SLOTTED {
            return self.headed(false);
        }
        shelves::take(self.kind, if self.is_lent { Class::LENT } else { Class::SINGLE })
    }

    #[inline(always)]
    fn headed(self, zeroed: bool) -> Option<usize> {
        let size = self.count.checked_mul(self.kind.size())?;
        let (slot, is_zero) = match size {
            ..=LARGEST_SLOTTED => (shelves::take(self.kind, Class::headed(size))?, false),
            _ => bins::take_large(self.kind, size)?,
        };
        let block = self.with_header(slot);
        Some(if zeroed && !is_zero { cleared(block, size) } else { block })
    }

    /// As [`Self::headed`], if this thread has a slot for its `size` bytes to hand. It calls nothing.
    #[inline(always)]
    fn headed_from_cache(self, size: usize) -> Option<usize> {
        (1..=LARGEST_SLOTTED).contains(&size).then_some(())?;
        shelves::take_cached(self.kind, Class::headed(size)).map(|slot| self.with_header(slot))
    }

    #[inline(always)]
    fn with_header(self, slot: usize) -> usize {
        let flags =
            (usize::from(self.grows) * Header::GROWS) | (usize::from(self.is_lent) * Header::LENT);
        let header = Header { count_and_flags: self.count | flags, table: self.table.unwrap_or(0) };
        // SAFETY: the slot has room for it, and for the block.
        unsafe { (slot as *mut Header).write(header) };
        slot + size_of::<Header>()
    }

    /// A zeroed block of the heap, with a gap after it.
    #[inline]
    pub fn zeroed_elements(self) -> Option<usize> {
        self.headed(true)
    }

    /// A zeroed single value of the heap.
    #[inline]
    pub fn zeroed_single(self) -> Option<usize> {
        match self.kind.size() {
            size @ ..=LARGEST_SLOTTED => self.single().map(|block| cleared(block, size)),
            _ => self.headed(true),
        }
    }

    #[inline(always)]
    fn in_arena(self, arena: Allocator, holding: Holding) -> Option<usize> {
        Log::of(Region::of(arena)?).allocate(self.kind, self.count, holding)
    }
}

#[inline]
fn cleared(block: usize, size: usize) -> usize {
    // SAFETY: it was just allocated with this size.
    unsafe { (block as *mut u8).write_bytes(0, size) };
    block
}

fn pointer(block: Option<usize>) -> *mut u8 {
    block.map_or(ptr::null_mut(), |block| block as *mut u8)
}

/// Zeroed memory for a value, which the program's `free` leaves alone. A migration may move it, so
/// the borrower makes it a root of each.
pub fn lend(ty: Type) -> Option<usize> {
    // Code that has outlasted a rename asks by the old type.
    lend_element(Kind::of(crate::migrate::current(ty.id())).element())
}

/// As [`lend`], by the word that compiled code has for the type.
pub fn lend_element(element: Element) -> Option<usize> {
    let block = NewBlock { is_lent: true, ..NewBlock::new(element, 1) }.zeroed_single();
    block.inspect(|&block| tracking::begin_variable(block, element.size()))
}

/// Frees what [`lend`] or a migration gave. It ignores memory that is not typed storage.
///
/// # Safety
/// It is not used again.
pub unsafe fn take_back(block: usize) {
    // SAFETY: as the caller promises.
    unsafe { end_block(block, Ending::Left) }
}

/// Ends a block that has migrated, whoever owns it. If it `is_kept`, its memory is never used again.
///
/// # Safety
/// The block is live, and is not used again.
pub unsafe fn discard(block: usize, is_kept: bool) {
    if is_kept {
        tracking::forget_live(block..block + 1);
    }
    // SAFETY: as the caller promises.
    unsafe {
        match span_of(block) {
            Some(Span::Slots(slots)) if is_kept => slots::abandon(slots.slot_to_free(block)),
            _ => end_block(block, Ending::Migrated),
        }
    }
}

/// # Safety
/// As for [`discard`].
pub(super) unsafe fn end_block(block: usize, ending: Ending) {
    // SAFETY: as the caller promises.
    unsafe {
        match span_of(block) {
            Some(Span::Slots(slots)) => {
                let slot = slots.slot_to_free(block);
                if tracking::before_discard(block, ending) {
                    shelves::free(slots, slot);
                }
            }
            Some(Span::Chunk(chunk)) => {
                tracking::leave_in_arena(block, ending);
                chunk.end_block(block);
            }
            Some(Span::Freed) | None => {}
        }
    }
}

#[inline]
fn span_of(address: usize) -> Option<&'static Span> {
    pages::unit(address)?.span()
}

/// The program's `free`, of an address in `unit`.
///
/// # Safety
/// A block there is not used again.
#[inline(never)]
unsafe fn free(unit: &pages::Unit, block: usize) {
    match unit.span() {
        Some(Span::Slots(slots)) if slots.class != Class::LENT => {
            let slot = slots.slot_to_free(block);
            if !slots.is_lent(slot) {
                // SAFETY: the program is done with it.
                unsafe { shelves::free(slots, slot) }
            }
        }
        // A large block starts after its header, or else after that and a lead.
        Some(Span::Freed)
            if [size_of::<Header>(), WIDEST_ALIGNMENT].contains(&(block % pages::UNIT)) =>
        {
            bad_free(block)
        }
        _ => {}
    }
}

/// The program's `free`, of any address.
///
/// # Safety
/// A block there is not used again.
#[inline(always)]
unsafe fn free_any(block: *mut u8, ending: Ending) {
    /// Apart, so that the usual case saves no register.
    #[inline(never)]
    unsafe fn otherwise(block: *mut u8) {
        // SAFETY: as for `free_any`.
        unsafe { heap::free(block) }
    }
    // SAFETY: as the caller promises.
    unsafe {
        if tracking::before_free(block as usize, ending)
            && (pins::any() || shelves::free_quickly(block as usize).is_none())
        {
            otherwise(block);
        }
    }
}

/// Makes a large Vec's storage longer where it is, if it can.
///
/// # Safety
/// The block is a Vec's, on the heap.
unsafe fn extend(block: *mut u8, capacity: usize) -> bool {
    let span = span_of(block as usize).filter(|_| !tracking::holds_back());
    let Some(Span::Slots(slots)) = span.filter(|_| pins::of(block).is_none()) else { return false };
    let header = slots.slot_to_free(block as usize) as *mut Header;
    // SAFETY: a Vec's block follows a header, and the span is not used once it has grown.
    unsafe {
        let fits = bins::extend_large(slots, capacity * slots.kind.size());
        if fits {
            (*header).count_and_flags = capacity | Header::GROWS;
        }
        fits
    }
}

/// Gives a Vec room for `capacity` elements, wherever its storage is.
///
/// # Safety
/// As for [`Ledger::grow`].
#[inline(never)]
unsafe fn grow_anyhow(vec: &RawVec, element: Element, capacity: usize) -> *mut u8 {
    let request = NewBlock { grows: true, ..NewBlock::new(element, capacity) };
    let &RawVec { items: block, allocator, .. } = vec;
    let size = vec.capacity * element.size();
    // SAFETY: as the caller promises.
    unsafe {
        if !allocator.is_heap() {
            let extend = |region| Log::of(region).extend(block as usize, capacity);
            let may_extend = !pins::any() && !tracking::holds_back();
            return match Region::of(allocator).filter(|_| may_extend).and_then(extend) {
                Some(()) => block,
                None => allocator.move_to(
                    block,
                    size,
                    pointer(request.in_arena(allocator, Holding::Growing)),
                ),
            };
        }
        if size > LARGEST_SLOTTED && extend(block, capacity) {
            return block;
        }
        let moved = pointer(request.headed(false));
        if !moved.is_null() && !block.is_null() {
            copy_bytes(block, moved, size);
            free_any(block, Ending::Moved);
        }
        moved
    }
}

struct Storage;

/// Has the core's Vec, Map and arenas use typed storage for the elements that ask for it.
pub(super) fn serve_the_core() {
    static STORAGE: &dyn Ledger = &Storage;
    ledger::install(&STORAGE);
}

impl Ledger for Storage {
    fn owns(&self, block: *mut u8) -> bool {
        pages::offset(block as usize).is_some()
    }

    unsafe fn grow(&self, vec: &RawVec, origin: Origin, capacity: usize) -> *mut u8 {
        let element = origin.contents.element();
        let request = NewBlock { grows: true, ..NewBlock::new(element, capacity) };
        let size = capacity * element.size();
        let cached = vec.allocator.is_heap().then(|| request.headed_from_cache(size)).flatten();
        // SAFETY: as the caller promises.
        let moved = unsafe {
            match cached {
                Some(moved) if !vec.items.is_null() => {
                    copy_bytes(vec.items, moved as *mut u8, vec.capacity * element.size());
                    free_any(vec.items, Ending::Moved);
                    moved as *mut u8
                }
                Some(first) => first as *mut u8,
                None => grow_anyhow(vec, element, capacity),
            }
        };
        if !moved.is_null() {
            tracking::begin(moved as usize, size, origin.of(vec.allocator));
        }
        moved
    }

    unsafe fn free(&self, block: *mut u8) -> bool {
        // SAFETY: as the caller promises.
        let free = |unit| unsafe {
            shelves::free_quickly(block as usize).unwrap_or_else(|| free(unit, block as usize))
        };
        pages::unit(block as usize).map(free).is_some()
    }

    unsafe fn hold(&self, block: *mut u8) -> Option<Range<usize>> {
        let Some(Span::Slots(slots)) = span_of(block as usize) else { return None };
        let slot = block as usize - slots.class.header_size();
        // SAFETY: as the caller promises.
        unsafe { slots::abandon(slot) };
        Some(slots::mark_of(slot))
    }

    unsafe fn release(&self, block: *mut u8) -> bool {
        // A migration may have retired its span meanwhile.
        if let Some(Span::Slots(slots)) = span_of(block as usize) {
            // SAFETY: as the caller promises.
            unsafe { shelves::free(slots, block as usize - slots.class.header_size()) };
        }
        self.owns(block)
    }

    fn release_chunk(&self, memory: Range<usize>) {
        pages::release(memory);
    }

    fn leave(&self, block: *mut u8) -> bool {
        match span_of(block as usize) {
            Some(Span::Slots(_)) => return false,
            Some(Span::Chunk(chunk)) => chunk.end_block(block as usize),
            Some(Span::Freed) | None => {}
        }
        true
    }

    unsafe fn note_table(&self, entries: *mut u8, table: *mut u64) {
        match span_of(entries as usize) {
            // SAFETY: a Map's entries follow a header.
            Some(Span::Slots(_)) => unsafe {
                (*entries.cast::<Header>().sub(1)).table = table as usize
            },
            Some(Span::Chunk(chunk)) => chunk.note_table(entries as usize, table as usize),
            Some(Span::Freed) | None => {}
        }
    }

    fn reset(&self, region: &'static Region) {
        Log::of(region).reset();
    }
}

/// Notes a block of the program's, or signals OutOfMemory if there is none.
#[inline(always)]
fn noted(block: Option<usize>, size: usize, origin: Origin) -> *mut u8 {
    let block = obtained(pointer(block), origin.site, size);
    tracking::begin(block as usize, size, origin);
    block
}

entry! {
    /// `new`.
    unsafe fn flan_dev_allocate(site: Site, element: Element) -> *mut u8 {
        /// Apart, so that the usual case saves no register.
        #[inline(never)]
        fn otherwise(site: Site, element: Element) -> *mut u8 {
            let (allocator, request) = (Allocator::current(), NewBlock::new(element, 1));
            let block = match allocator.is_heap() {
                true => request.single(),
                false => request.in_arena(allocator, Holding::Singles),
            };
            let origin = Origin::new(site, Form::Single, element);
            noted(block, element.size(), origin.of(allocator))
        }
        let kind = Kind::in_element(element);
        let origin = Origin::new(site, Form::Single, element);
        // SAFETY: a `with-arena` keeps its arena alive.
        let block = chain::known_arena().and_then(|arena| match unsafe { arena.as_ref() } {
            None => Some((shelves::take_cached(kind, Class::SINGLE)?, origin)),
            Some(arena) => {
                let region = arena.region()?;
                Some((Log::add_to_row(region, kind)?, origin.of(region.name())))
            }
        });
        match block {
            Some((block, origin)) => noted(Some(block), element.size(), origin),
            None => otherwise(site, element),
        }
    }
}

entry! {
    /// `alloc`.
    unsafe fn flan_dev_allocate_zeroed(site: Site, count: i64, element: Element) -> *mut u8 {
        /// Apart, so that the usual case saves no register.
        #[inline(never)]
        fn otherwise(site: Site, count: i64, element: Element) -> *mut u8 {
            let size = array_size(site, count, element.size());
            let request = NewBlock::new(element, count as usize);
            let allocator = Allocator::current();
            let block = match allocator {
                _ if count == 0 => return ptr::dangling_mut::<u64>().cast(),
                heap if heap.is_heap() => request.zeroed_elements(),
                arena => request.in_arena(arena, Holding::Elements).map(|block| cleared(block, size)),
            };
            noted(block, size, Origin::new(site, Form::Elements, element).of(allocator))
        }
        if thread::current().arena.get().is_null()
            && let Some(size) = (count as usize).checked_mul(element.size())
            && let Some(block) = NewBlock::new(element, count as usize).headed_from_cache(size)
        {
            let origin = Origin::new(site, Form::Elements, element);
            return noted(Some(cleared(block, size)), size, origin);
        }
        otherwise(site, count, element)
    }
}

entry! {
    /// `free`.
    unsafe fn flan_dev_free(block: *mut u8) {
        // SAFETY: the program is done with it.
        unsafe { free_any(block, Ending::Freed) }
    }
}
