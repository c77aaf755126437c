//! Reading back what has been allocated. No other thread may allocate or free meanwhile.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::classes::Header;
use super::pages::{self, Span};
use super::slots::{self, Slots};
use super::{Kind, arenas};
use crate::native::memory::Allocator;

/// Who frees a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Program,
    /// Whoever asked for it with [`lend`](super::lend), or the arena that adopted it.
    Borrower,
    Arena(Allocator),
}

/// Blocks side by side that are all alike. Several are always single values.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub start: usize,
    pub stride: usize,
    pub blocks: usize,
    pub kind: Kind,
    /// Whether they were allocated as single values, and so may have no gaps between them.
    pub is_single: bool,
    /// How many elements each block has room for.
    pub count: usize,
    /// Whether it is a Vec's or a Map's, whose length says how many of them are values.
    pub grows: bool,
    /// For a Map's entries, its table.
    pub table: Option<usize>,
    pub owner: Owner,
    pub(super) has_free_slots: bool,
}

/// A run of one live block.
pub type Block = Run;

impl Run {
    #[inline]
    pub fn address(&self, index: usize) -> usize {
        self.start + index * self.stride
    }

    #[inline]
    pub fn is_live(&self, index: usize) -> bool {
        !self.has_free_slots || slots::is_live(self.address(index))
    }

    /// The addresses of its blocks, and of the gaps after them.
    pub fn memory(&self) -> Range<usize> {
        self.start..self.address(self.blocks)
    }

    pub fn part(&self, indices: Range<usize>) -> Self {
        Self { start: self.address(indices.start), blocks: indices.len(), ..*self }
    }

    fn block_at(&self, address: usize) -> Option<Block> {
        let index = address.checked_sub(self.start)? / self.stride;
        (index < self.blocks && self.is_live(index)).then(|| self.part(index..index + 1))
    }
}

/// What is at an address.
#[derive(Clone, Copy, Debug)]
pub enum Found {
    /// It is in this block, or in the gap after it.
    Block(Block),
    /// It is typed storage, but in no live block.
    Nothing,
    /// It is not typed storage: a stack, a global, a string, or C's.
    Elsewhere,
}

pub fn find(address: usize) -> Found {
    let Some(unit) = pages::unit(address) else { return Found::Elsewhere };
    let run = match unit.span() {
        Some(Span::Slots(slots)) => {
            let offset = address.checked_sub(slots.memory.start + slots.class.header_size());
            offset.and_then(|offset| run_of(slots, offset / slots.stride))
        }
        Some(Span::Chunk(chunk)) => chunk.run_at(address),
        Some(Span::Freed) | None => None,
    };
    run.and_then(|run| run.block_at(address)).map_or(Found::Nothing, Found::Block)
}

/// The run that has the slot at `index`: all of a span of single values, or else that block alone.
fn run_of(slots: &Slots, index: usize) -> Option<Run> {
    let (carved, slot) = (slots.carved.load(Relaxed), slots.memory.start + index * slots.stride);
    (index < carved).then_some(())?;
    let singles = Run {
        start: slots.memory.start,
        stride: slots.stride,
        blocks: carved,
        kind: slots.kind,
        is_single: true,
        count: 1,
        grows: false,
        table: None,
        owner: if slots.is_lent(slot) { Owner::Borrower } else { Owner::Program },
        has_free_slots: true,
    };
    let Some(header) = slots.header(slot) else { return Some(singles) };
    slots::is_live(slot).then(|| Run {
        start: slot + size_of::<Header>(),
        // The extra byte is its gap, so that a pointer to its end finds it.
        stride: header.count() * slots.kind.size() + 1,
        blocks: 1,
        is_single: false,
        count: header.count(),
        grows: header.has(Header::GROWS),
        table: Some(header.table).filter(|&table| table != 0),
        has_free_slots: false,
        ..singles
    })
}

/// Every block of these kinds, in no order.
pub fn runs(kinds: &[Kind]) -> Vec<Run> {
    let mut runs = Vec::new();
    for kind in kinds {
        for slots in kind.lock_bins().spans() {
            let count = if slots.class.header_size() == 0 { 1 } else { slots.carved.load(Relaxed) };
            runs.extend((0..count).filter_map(|index| run_of(slots, index)));
        }
    }
    arenas::add_runs(kinds, &mut runs);
    runs
}
