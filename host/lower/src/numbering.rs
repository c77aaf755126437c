//! Numbers things in the order in which they are first met.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// It serves as the worklist too, in a table whose rows refer to each other by number.
pub(crate) struct Numbering<T> {
    items: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Copy + Eq + Hash> Numbering<T> {
    pub fn number(&mut self, item: T) -> u32 {
        *self.numbers.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.items.len() as u32 - 1
        })
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }
}
