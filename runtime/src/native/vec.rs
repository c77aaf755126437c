//! The parts of Vec that do not depend on the element's type: growing and freeing.

use core::ptr;

use super::conditions::out_of_memory;
use super::ledger;
use super::memory::{Allocator, array_size, borrow, obtained};
use super::tracking::{self, Ending, Form, Mode, Origin, misuse};
use crate::abi::{Element, Site};

const BYTE: Element = Element::typed(1, 0);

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

    /// Makes room for `more` bytes in a `(Vec u8)`.
    ///
    /// # Safety
    /// It is a valid Vec with such elements. The methods below ask the same.
    #[inline]
    pub unsafe fn reserve_bytes(&mut self, site: Site, more: usize) {
        // SAFETY: as the caller promises.
        unsafe { self.reserve(site, more, BYTE) }
    }

    /// Makes room for `more` elements, in amortised constant time.
    #[inline]
    unsafe fn reserve(&mut self, site: Site, more: usize, element: Element) {
        if more > self.capacity - self.len {
            // The first few pushes share one allocation, unless that would waste much room.
            let least = match element.size() {
                1 => 16,
                ..=256 => 4,
                _ => 1,
            };
            let capacity = self.len.saturating_add(more).max(2 * self.capacity).max(least);
            // SAFETY: as the caller promises.
            unsafe { self.grow_to(site, capacity, Form::Vec, element) }
        }
    }

    #[inline(never)]
    pub unsafe fn grow_to(&mut self, site: Site, capacity: usize, form: Form, element: Element) {
        let Ok(count) = i64::try_from(capacity) else { out_of_memory(site, i64::MAX) };
        let (used, bytes) =
            (self.capacity * element.size(), array_size(site, count, element.size()));
        let allocator = self.settle_allocator(site);
        let mut origin = Origin::new(site, form, element);
        if tracking::mode() != Mode::Off {
            // A write of text has no site of its own.
            origin.site = if site == Site(0) { tracking::noted_site() } else { site };
            tracking::flan_note_site(origin.site);
            misuse::check(origin.site, self.items);
        }
        // SAFETY: the storage is that allocator's, with this capacity.
        let items = unsafe {
            match ledger::of(element) {
                Some(ledger) => ledger.grow(self, origin, capacity),
                None if element.size() == 0 && self.capacity > 0 => self.items,
                None => allocator.try_grow(self.items, used, bytes, origin),
            }
        };
        (self.items, self.capacity) = (obtained(items, site, bytes), capacity);
    }

    /// Appends `count` elements, which may be its own.
    #[inline]
    pub unsafe fn extend(
        &mut self,
        site: Site,
        mut from: *const u8,
        count: usize,
        element: Element,
    ) {
        let size = element.size();
        self.allocator.check(site);
        // SAFETY: there is room after `reserve`, and a source in the old storage moves with it.
        unsafe {
            if count > self.capacity - self.len {
                let offset = (from as usize).wrapping_sub(self.items as usize);
                let is_own = offset < self.capacity * size;
                self.reserve(site, count, element);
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
        unsafe { self.extend(site, bytes.as_ptr(), bytes.len(), BYTE) }
    }

    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: it is a `(Vec u8)`.
        unsafe { borrow(self.items, self.len) }
    }

    /// Frees the storage, and leaves the Vec empty.
    pub unsafe fn free(&mut self) {
        let old = core::mem::take(self);
        // SAFETY: the storage is that allocator's.
        unsafe { old.allocator.free(old.items, Ending::Freed) }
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
            17..=32 => ends::<[u64; 2]>(from, to, len),
            33..=64 => ends::<[u64; 4]>(from, to, len),
            _ => ptr::copy(from, to, len),
        }
    }
}

entry! {
    /// `reserve`, and the growth of a full Vec.
    unsafe fn flan_vec_reserve(site: Site, vec: &mut RawVec, more: i64, element: Element) {
        // SAFETY: the prelude gives the type of its elements.
        unsafe { vec.reserve(site, more.max(0) as usize, element) }
    }
}

entry! {
    /// `extend`.
    unsafe fn flan_vec_extend(
        site: Site,
        vec: &mut RawVec,
        from: *const u8,
        count: usize,
        element: Element,
    ) {
        vec.allocator.check(site);
        misuse::check(site, vec.items);
        // SAFETY: the prelude gives a slice, and the type of its elements.
        unsafe { vec.extend(site, from, count, element) }
    }
}

entry! {
    /// `free` of a Vec.
    unsafe fn flan_vec_free(vec: &mut RawVec) {
        // SAFETY: the program is done with it.
        unsafe { vec.free() }
    }
}
