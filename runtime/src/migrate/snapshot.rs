//! Keeps the old values of migrated globals whole while initialisers run.
//!
//! A new value shares with the old one all storage whose layout stays, such as a `(Vec i64)` in a
//! struct that changed. Initialisers may change or free that storage, and then fail.

use rustc_hash::FxHashSet;

use super::Global;
use super::address::Address;
use super::types::Type;
use crate::abi::Shape;
use crate::native::heap::pins::Pins;
use crate::native::map::RawMap;
use crate::native::memory::Allocator;
use crate::native::vec::RawVec;

/// What the Vecs and Maps in some globals hold, and the blocks that those globals refer to.
pub struct Snapshot {
    contents: Vec<(Address, Allocator, Vec<u8>)>,
    pins: Pins,
}

impl Snapshot {
    /// Records the globals in their old layouts.
    ///
    /// # Safety
    /// As for [`prepare`](super::prepare).
    pub unsafe fn take<'a>(globals: impl Iterator<Item = Global<'a>>) -> Self {
        // SAFETY: as the caller promises.
        let root = |it: Global<'a>| (unsafe { Address::new(it.address) }, Type::root(it.old), 1);
        let mut walk = Walk { pending: globals.map(root).collect(), ..Walk::default() };
        while let Some((start, ty, count)) = walk.pending.pop() {
            (0..count).for_each(|index| walk.value(start.at(index * ty.size()), ty));
        }
        Self { contents: walk.contents, pins: Pins::new(walk.blocks) }
    }

    /// Runs `work`. If it fails, the old values are as they were recorded.
    pub fn protect<E>(self, work: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let result = self.pins.during(work);
        if result.is_ok() {
            self.pins.release();
            return result;
        }
        for (start, allocator, mut bytes) in self.contents {
            if !allocator.is_stale() {
                Address::of(&mut bytes).copy_to(start, bytes.len());
            }
        }
        result
    }
}

#[derive(Default)]
struct Walk<'a> {
    /// Runs of elements.
    pending: Vec<(Address, Type<'a>, usize)>,
    seen: FxHashSet<(Address, usize)>,
    contents: Vec<(Address, Allocator, Vec<u8>)>,
    blocks: Vec<usize>,
}

impl<'a> Walk<'a> {
    fn value(&mut self, address: Address, ty: Type<'a>) {
        match *ty.shape() {
            Shape::String | Shape::Slice(_) | Shape::Pointer(_) => self.blocks.push(address.read()),
            Shape::Array { element, count } => {
                self.pending.push((address, ty.inner(element), count as usize));
            }
            Shape::Vec(element) | Shape::Map { entry: element } => {
                let (header, start) = (address.read::<RawVec>(), address.read::<Address>());
                let is_empty = header.capacity == 0 || header.allocator.is_stale();
                if is_empty || !self.seen.insert((start, header.len)) {
                    return;
                }
                let element = ty.inner(element);
                self.save(start, header.allocator, header.len * element.size());
                if matches!(ty.shape(), Shape::Map { .. }) {
                    let table = address.at(size_of::<RawVec>()).read();
                    self.save(table, header.allocator, RawMap::table_size(header.capacity));
                }
                self.pending.push((start, element, header.len));
            }
            _ => {
                for field in ty.fields_at(address) {
                    self.value(address.at(field.offset as usize), ty.inner(field.node));
                }
            }
        }
    }

    fn save(&mut self, start: Address, allocator: Allocator, size: usize) {
        self.blocks.push(start.get());
        self.contents.push((start, allocator, start.bytes(size).to_vec()));
    }
}
