//! Allocation as programs see it: from the heap or the current arena, with failure as a condition.

use core::ops::Deref;
use core::{ptr, slice};

use super::arena::Region;
use super::conditions::{arena_reset, out_of_memory};
use super::tracking::{self, Ending, Form, Mode, Origin};
use super::{heap, ledger, thread};
use crate::abi::{ARENA_BIT, Site};

/// A Flan slice or string. Only code that vouches for its pointer makes one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice<T> {
    start: *const T,
    len: usize,
}

// SAFETY: Rust code only reads through it.
unsafe impl<T: Sync> Send for Slice<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Slice<T> {}

impl<T> Slice<T> {
    pub fn new(items: &'static [T]) -> Self {
        Self { start: items.as_ptr(), len: items.len() }
    }

    /// The two words that a Form holds.
    pub fn to_words(&self) -> [u64; 2] {
        [self.start as u64, self.len as u64]
    }
}

impl<T> Deref for Slice<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: it is from `new`, from `duplicate` or from compiled code, which gives a valid one.
        unsafe { borrow(self.start, self.len) }
    }
}

/// Like [`slice::from_raw_parts`], but an empty slice may be nil, as Flan's zero value is.
///
/// # Safety
/// As for that function.
#[inline]
pub unsafe fn borrow<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: as the caller promises.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(start, len) } }
}

/// # Safety
/// The value has no padding.
pub unsafe fn bytes_of<T>(value: &T) -> &[u8] {
    // SAFETY: every byte is initialised, as the caller promises.
    unsafe { slice::from_raw_parts(ptr::from_ref(value).cast(), size_of::<T>()) }
}

/// The most that a type can be aligned to. Its size is a multiple of its alignment, so an allocator need
/// not be told that: a block is aligned to this if its size allows, and otherwise to half of it.
pub const WIDEST_ALIGNMENT: usize = 32;

/// The bytes to skip at `address`, which is aligned to 16, for a block whose size is a multiple of `size`.
#[inline(always)]
pub fn padding(address: usize, size: usize) -> usize {
    if size.is_multiple_of(WIDEST_ALIGNMENT) { address % WIDEST_ALIGNMENT } else { 0 }
}

/// The heap, which is zero, or an arena as it was at some time between two resets.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Allocator(pub u64);

impl Allocator {
    pub const HEAP: Self = Self(0);

    /// Where this thread's allocations go.
    #[inline]
    pub fn current() -> Self {
        // SAFETY: a `with-arena` keeps its arena alive.
        unsafe { super::chain::arena().as_mut() }.map_or(Self::HEAP, |arena| arena.allocator())
    }

    #[inline]
    pub fn is_heap(self) -> bool {
        self.0 & ARENA_BIT == 0
    }

    /// Whether it is an arena that has been reset since.
    #[inline]
    pub fn is_stale(self) -> bool {
        !self.is_heap() && Region::of(self).is_none()
    }

    /// Memory that is aligned for any type of that size, or null.
    #[inline]
    pub fn try_allocate(self, size: usize, origin: Origin) -> *mut u8 {
        if tracking::is_on() {
            return tracking::allocate(self, size, false, origin);
        }
        self.try_untracked(size)
    }

    #[inline]
    pub(super) fn try_untracked(self, size: usize) -> *mut u8 {
        if self.is_heap() {
            return heap::allocate(size);
        }
        Region::of(self).map_or(ptr::null_mut(), |region| region.allocate(size))
    }

    /// Zeroed memory, or null.
    #[inline]
    pub fn try_allocate_zeroed(self, size: usize, origin: Origin) -> *mut u8 {
        if tracking::is_on() {
            return tracking::allocate(self, size, true, origin);
        }
        self.try_untracked_zeroed(size)
    }

    pub(super) fn try_untracked_zeroed(self, size: usize) -> *mut u8 {
        if self.is_heap() && size > heap::LARGEST_SMALL {
            return heap::large::allocate_zeroed(size);
        }
        let block = self.try_untracked(size);
        if !block.is_null() {
            // SAFETY: it was just allocated with this size.
            unsafe { block.write_bytes(0, size) };
        }
        block
    }

    /// Moves or extends a block, or gives null and leaves it as it was.
    ///
    /// # Safety
    /// The block is null with size 0, or is this allocator's, with at least that size.
    #[inline]
    pub unsafe fn try_grow(
        self,
        block: *mut u8,
        size: usize,
        new_size: usize,
        origin: Origin,
    ) -> *mut u8 {
        let is_tracked = tracking::is_on();
        // `realloc` would free the old block with no poison in it.
        if self.is_heap() && size > heap::LARGEST_SMALL && !is_tracked {
            // SAFETY: a heap block of this size is a large one.
            return unsafe { heap::large::grow(block, size, new_size) };
        }
        let extend = |region: &Region| region.extend(block, size, new_size);
        if !self.is_heap() && !tracking::holds_back() && Region::of(self).is_some_and(extend) {
            if is_tracked {
                tracking::begin(block as usize, new_size, origin.of(self));
            }
            return block;
        }
        // SAFETY: as the caller promises.
        unsafe { self.move_to(block, size, self.try_allocate(new_size, origin)) }
    }

    /// Copies a block to a new one and frees it, unless the new one is null. Gives the new one.
    ///
    /// # Safety
    /// As for [`Self::try_grow`], and the new block has room.
    #[inline]
    pub unsafe fn move_to(self, block: *mut u8, size: usize, moved: *mut u8) -> *mut u8 {
        if !moved.is_null() && size > 0 {
            // SAFETY: both blocks hold `size` bytes, and the old one is done with.
            unsafe {
                ptr::copy_nonoverlapping(block, moved, size);
                self.free(block, Ending::Moved);
            }
        }
        moved
    }

    /// # Safety
    /// The block is this allocator's or null, and is not used again.
    #[inline]
    pub unsafe fn free(self, block: *mut u8, ending: Ending) {
        // SAFETY: as the caller promises.
        unsafe {
            if tracking::mode() != Mode::Off {
                self.free_tracked(block, ending);
            } else if self.is_heap() {
                heap::free(block);
            }
        }
    }

    /// # Safety
    /// As for [`Self::free`].
    #[inline(never)]
    unsafe fn free_tracked(self, block: *mut u8, ending: Ending) {
        // SAFETY: as the caller promises.
        unsafe {
            if self.is_heap() {
                if tracking::before_free(block as usize, ending) {
                    heap::free(block);
                }
            } else if ending == Ending::Moved
                && !heap::pins::any()
                && ledger::get().is_none_or(|ledger| ledger.leave(block))
            {
                tracking::leave_in_arena(block as usize, ending);
            }
        }
    }

    /// Signals ArenaReset if it is stale.
    #[inline]
    pub fn check(self, site: Site) {
        if self.is_stale() {
            arena_reset(site);
        }
    }
}

/// Signals OutOfMemory if an allocation failed.
#[inline]
pub fn obtained(block: *mut u8, site: Site, size: usize) -> *mut u8 {
    if block.is_null() {
        out_of_memory(site, size as i64);
    }
    block
}

/// The bytes that `count` elements take. A negative count, or too large a one, is OutOfMemory.
#[inline]
pub fn array_size(site: Site, count: i64, size: usize) -> usize {
    match count.checked_mul(size as i64) {
        Some(bytes) if count >= 0 => bytes as usize,
        _ => out_of_memory(site, count.saturating_mul(size as i64)),
    }
}

/// A copy in the current allocator's memory.
pub fn duplicate<T: Copy>(site: Site, items: &[T]) -> Slice<T> {
    if items.is_empty() {
        return Slice { start: ptr::dangling(), len: 0 };
    }
    let size = size_of_val(items);
    let origin = Origin::untyped(site, Form::Elements);
    let start = obtained(Allocator::current().try_allocate(size, origin), site, size).cast();
    // SAFETY: it was just allocated with this size.
    unsafe { ptr::copy_nonoverlapping(items.as_ptr(), start, items.len()) };
    Slice { start, len: items.len() }
}

entry! {
    /// `new`.
    unsafe fn flan_allocate(site: Site, size: usize) -> *mut u8 {
        /// Apart, so that the usual case saves no register.
        #[inline(never)]
        fn otherwise(site: Site, size: usize) -> *mut u8 {
            let origin = Origin::untyped(site, Form::Single);
            obtained(Allocator::current().try_allocate(size, origin), site, size)
        }
        if thread::current().arena.get().is_null()
            && let Some(block) = heap::take_cached(size)
        {
            return block;
        }
        otherwise(site, size)
    }
}

entry! {
    /// `alloc`.
    unsafe fn flan_allocate_zeroed(site: Site, count: i64, size: usize) -> *mut u8 {
        let origin = Origin::untyped(site, Form::Elements);
        match array_size(site, count, size) {
            0 => ptr::dangling_mut::<u64>().cast(),
            size => obtained(Allocator::current().try_allocate_zeroed(size, origin), site, size),
        }
    }
}

entry! {
    /// `free`. What is not the heap's, such as a literal or an arena's memory, is left alone.
    unsafe fn flan_free(block: *mut u8) {
        // SAFETY: the program is done with it.
        unsafe { heap::free(block) }
    }
}

entry! {
    /// Signals ArenaReset if a Vec's arena was reset.
    unsafe fn flan_check_allocator(site: Site, allocator: Allocator) {
        allocator.check(site);
    }
}
