//! The parts of Vec that do not depend on the element's type: growing and freeing.

use core::ptr;

use super::conditions::out_of_memory;
use super::memory::{Allocator, array_size, borrow, obtained};
use crate::abi::Site;

/// The prelude's `Vec`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct RawVec {
    pub items: *mut u8,
    pub len: usize,
    pub capacity: usize,
    pub allocator: Allocator,
}

impl RawVec {
    /// The allocator of its first allocation, which may be about to happen.
    pub fn settle_allocator(&mut self, site: Site) -> Allocator {
        if self.capacity == 0 {
            self.allocator = Allocator::current();
        }
        self.allocator.check(site);
        self.allocator
    }

    /// Makes room for `more` elements, in amortised constant time.
    ///
    /// # Safety
    /// It is a valid Vec whose elements have this size. So for all that follow.
    #[inline]
    pub unsafe fn reserve(&mut self, site: Site, more: usize, size: usize) {
        if more > self.capacity - self.len {
            let least = if size == 1 {
                16
            } else if size <= 256 {
                4
            } else {
                1
            };
            let capacity = self.len.saturating_add(more).max(2 * self.capacity).max(least);
            // SAFETY: as the caller promises.
            unsafe { self.grow_to(site, capacity, size) }
        }
    }

    #[inline(never)]
    pub unsafe fn grow_to(&mut self, site: Site, capacity: usize, size: usize) {
        let Ok(count) = i64::try_from(capacity) else { out_of_memory(site, i64::MAX) };
        let bytes = array_size(site, count, size);
        let allocator = self.settle_allocator(site);
        if size > 0 || self.capacity == 0 {
            // SAFETY: the storage is that allocator's, with this capacity.
            let items = unsafe { allocator.try_grow(self.items, self.capacity * size, bytes) };
            self.items = obtained(items, site, bytes);
        }
        self.capacity = capacity;
    }

    /// Appends `count` elements, which may be its own.
    #[inline]
    pub unsafe fn extend(&mut self, site: Site, mut from: *const u8, count: usize, size: usize) {
        self.allocator.check(site);
        // SAFETY: there is room after `reserve`, and a source in the old storage moves with it.
        unsafe {
            if count > self.capacity - self.len {
                let offset = (from as usize).wrapping_sub(self.items as usize);
                let is_own = offset < self.capacity * size;
                self.reserve(site, count, size);
                if is_own {
                    from = self.items.add(offset);
                }
            }
            copy_bytes(from, self.items.add(self.len * size), count * size);
        }
        self.len += count;
    }

    #[inline]
    pub unsafe fn append(&mut self, site: Site, bytes: &[u8]) {
        // SAFETY: as the caller promises.
        unsafe { self.extend(site, bytes.as_ptr(), bytes.len(), 1) }
    }

    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: it is a `(Vec u8)`.
        unsafe { borrow(self.items, self.len) }
    }

    /// Frees the storage, and leaves the Vec empty.
    pub unsafe fn free(&mut self) {
        let old = core::mem::take(self);
        // SAFETY: the storage is that allocator's.
        unsafe { old.allocator.free(old.items) }
    }
}

/// Like [`ptr::copy`], but with no call for the few bytes that formatting mostly writes.
///
/// # Safety
/// As for that function.
#[inline(always)]
pub unsafe fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    /// Copies from one to two `T`s' worth, as the first `T` and the last.
    #[inline(always)]
    unsafe fn ends<T>(from: *const u8, to: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: both are within `len`, and are read before either is written.
        unsafe {
            let pair =
                (from.cast::<T>().read_unaligned(), from.add(last).cast::<T>().read_unaligned());
            to.cast::<T>().write_unaligned(pair.0);
            to.add(last).cast::<T>().write_unaligned(pair.1);
        }
    }
    // SAFETY: as the caller promises.
    unsafe {
        match len {
            0 => {}
            1..=2 => ends::<u8>(from, to, len),
            3 => ends::<u16>(from, to, len),
            4..=8 => ends::<u32>(from, to, len),
            9..=16 => ends::<u64>(from, to, len),
            _ => ptr::copy(from, to, len),
        }
    }
}

entry! {
    /// `reserve`, and the growth of a full Vec.
    unsafe fn flan_vec_reserve(site: Site, vec: &mut RawVec, more: i64, size: usize) {
        // SAFETY: the prelude gives the element's size.
        unsafe { vec.reserve(site, more.max(0) as usize, size) }
    }
}

entry! {
    /// `extend`.
    unsafe fn flan_vec_extend(
        site: Site,
        vec: &mut RawVec,
        from: *const u8,
        count: usize,
        size: usize,
    ) {
        // SAFETY: the prelude gives a slice, and the element's size.
        unsafe { vec.extend(site, from, count, size) }
    }
}

entry! {
    /// `free` of a Vec.
    unsafe fn flan_vec_free(vec: &mut RawVec) {
        // SAFETY: the program is done with it.
        unsafe { vec.free() }
    }
}
