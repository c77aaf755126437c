//! Typed blocks of arenas. They are bumped from chunks of their own, each with a log of its blocks.
//!
//! An arena frees nothing before its reset, so the copies that a migration makes of its blocks are
//! lent by the heap instead. The arena *adopts* them, and frees them when it is reset.

use std::cell::{Cell, UnsafeCell};
use std::ops::Range;
use std::ptr;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::allocation::end_block;
use super::pages::{self, Span, UNIT};
use super::{Kind, Owner, Run, given};
use crate::native::arena::{ALIGN, LARGEST_CHUNK, Region, largest_kept, restart_at};
use crate::native::machine;
use crate::native::memory::{Allocator, padding};
use crate::native::tracking::{self, Ending};

/// What an entry of a log stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Holding {
    /// Single values that were allocated one after another.
    Singles,
    Elements,
    /// A Vec's.
    Growing,
    /// Nothing: the block has been migrated, or its Vec has grown out of it.
    Ended,
}

struct LogEntry {
    start: usize,
    /// Of single values, or else of the one block's elements.
    count: usize,
    kind: Kind,
    holding: Holding,
}

/// Only the thread that is using an arena touches its log and chunks, or else a migration does,
/// while no thread runs.
pub struct Chunk {
    memory: Range<usize>,
    log: &'static Log,
    /// In the order of their addresses.
    entries: UnsafeCell<Vec<LogEntry>>,
}

pub struct Log {
    region: &'static Region,
    /// What is left of the newest chunk.
    next: Cell<usize>,
    end: Cell<usize>,
    newest: Cell<Option<&'static Chunk>>,
    inventory: UnsafeCell<Inventory>,
}

/// The parts of a log that the usual `new` does not need.
#[derive(Default)]
struct Inventory {
    chunks: Vec<&'static Span>,
    /// By a kind's number, whether it is among `kinds`.
    has_kind: Vec<bool>,
    kinds: Vec<Kind>,
    /// By the address of a Map's entries, its table.
    tables: FxHashMap<usize, usize>,
    adopted: Vec<usize>,
}

// SAFETY: one thread at a time touches a log, as `Chunk` says.
unsafe impl Sync for Log {}

/// Like regions, logs are never freed.
static LOGS: Mutex<Vec<&'static Log>> = Mutex::new(Vec::new());

fn logs() -> Vec<&'static Log> {
    LOGS.lock().clone()
}

fn chunk_of(span: &'static Span) -> &'static Chunk {
    if let Span::Chunk(chunk) = span { chunk } else { unreachable!("an arena's spans are chunks") }
}

/// The bytes that a block takes. One more keeps the end of elements from being another's start.
#[inline(always)]
fn footprint(size: usize, holding: Holding) -> Option<usize> {
    let size = if holding == Holding::Singles { size.max(1) } else { size.checked_add(1)? };
    size.checked_next_multiple_of(ALIGN)
}

impl LogEntry {
    fn stride(&self) -> usize {
        let size = self.kind.size() * if self.holding == Holding::Singles { 1 } else { self.count };
        footprint(size, self.holding).expect("it was allocated")
    }

    fn memory(&self) -> Range<usize> {
        let blocks = if self.holding == Holding::Singles { self.count } else { 1 };
        self.start..self.start + blocks * self.stride()
    }
}

impl Chunk {
    #[allow(clippy::mut_from_ref, reason = "no borrow outlasts the function that takes it")]
    #[inline]
    fn entries(&self) -> &mut Vec<LogEntry> {
        // SAFETY: one thread at a time touches a chunk, and no caller keeps an earlier borrow in use.
        unsafe { &mut *self.entries.get() }
    }

    fn run(&self, entry: &LogEntry) -> Run {
        let (blocks, count) =
            if entry.holding == Holding::Singles { (entry.count, 1) } else { (1, entry.count) };
        Run {
            start: entry.start,
            stride: entry.stride(),
            blocks,
            kind: entry.kind,
            is_single: entry.holding == Holding::Singles,
            count,
            grows: entry.holding == Holding::Growing,
            table: self.log.inventory().tables.get(&entry.start).copied(),
            owner: Owner::Arena(self.log.region.name()),
            has_free_slots: false,
        }
    }

    fn used(&self) -> Range<usize> {
        let ends = self.entries().first().zip(self.entries().last());
        ends.map_or(0..0, |(first, last)| first.start..last.memory().end.min(self.memory.end))
    }

    fn entry_at(&self, address: usize) -> Option<&mut LogEntry> {
        let after = self.entries().partition_point(|entry| entry.start <= address);
        let entry = self.entries()[..after].last_mut()?;
        (entry.holding != Holding::Ended && entry.memory().contains(&address)).then_some(entry)
    }

    pub fn run_at(&self, address: usize) -> Option<Run> {
        self.entry_at(address).map(|entry| self.run(entry))
    }

    pub fn note_table(&self, entries: usize, table: usize) {
        self.log.inventory().tables.insert(entries, table);
    }

    /// Ends the block at `address`. A single value stays in its row, where nothing leads to it.
    pub fn end_block(&self, address: usize) {
        if let Some(entry) =
            self.entry_at(address).filter(|entry| entry.holding != Holding::Singles)
        {
            entry.holding = Holding::Ended;
        }
    }
}

impl Log {
    #[inline]
    pub fn of(region: &'static Region) -> &'static Self {
        #[cold]
        fn start(region: &'static Region) -> &'static Log {
            machine::probe_stack();
            let log = &*Box::leak(Box::new(Log {
                region,
                next: Cell::new(0),
                end: Cell::new(0),
                newest: Cell::new(None),
                inventory: UnsafeCell::default(),
            }));
            region.log.set(ptr::from_ref(log).cast());
            LOGS.lock().push(log);
            log
        }
        Self::if_started(region).unwrap_or_else(|| start(region))
    }

    #[inline(always)]
    fn if_started(region: &Region) -> Option<&'static Self> {
        // SAFETY: only `of` sets the pointer, to a log that it has leaked.
        unsafe { region.log.get().cast::<Self>().as_ref() }
    }

    #[allow(clippy::mut_from_ref, reason = "no borrow outlasts the function that takes it")]
    #[inline]
    fn inventory(&self) -> &mut Inventory {
        // SAFETY: as in `Chunk::entries`.
        unsafe { &mut *self.inventory.get() }
    }

    fn chunks(&self) -> impl Iterator<Item = &'static Chunk> {
        self.inventory().chunks.iter().copied().map(chunk_of)
    }

    #[inline(always)]
    pub fn allocate(&'static self, kind: Kind, count: usize, holding: Holding) -> Option<usize> {
        let size = footprint(count.checked_mul(kind.size())?, holding)?;
        let mut start = self.next.get() + padding(self.next.get(), kind.size());
        if size > self.end.get().saturating_sub(start) {
            self.add_chunk(size)?;
            start = self.next.get();
        }
        self.next.set(start + size);
        let entries = self.newest.get()?.entries();
        match entries.last_mut() {
            Some(last)
                if (last.kind, last.holding, holding)
                    == (kind, Holding::Singles, Holding::Singles) =>
            {
                last.count += 1;
            }
            _ => {
                if self.inventory().has_kind.get(kind.number()) != Some(&true) {
                    self.note_kind(kind);
                }
                entries.push(LogEntry { start, count, kind, holding });
            }
        }
        Some(start)
    }

    /// A single value, if it fits after others of its kind. It calls nothing, unlike [`Self::allocate`].
    #[inline(always)]
    pub fn add_to_row(region: &Region, kind: Kind) -> Option<usize> {
        let log = Self::if_started(region)?;
        let (row, start) = (log.newest.get()?.entries().last_mut()?, log.next.get());
        let end = start + footprint(kind.size(), Holding::Singles)?;
        (row.kind == kind && row.holding == Holding::Singles && end <= log.end.get()).then(|| {
            row.count += 1;
            log.next.set(end);
            start
        })
    }

    #[cold]
    fn note_kind(&self, kind: Kind) {
        let Inventory { has_kind, kinds, .. } = self.inventory();
        has_kind.resize(has_kind.len().max(kind.number() + 1), false);
        has_kind[kind.number()] = true;
        kinds.push(kind);
    }

    /// Makes a Vec's block longer where it is, if it is the last one and there is room.
    pub fn extend(&self, block: usize, count: usize) -> Option<()> {
        let last = self.newest.get()?.entries().last_mut();
        let last = last.filter(|last| (last.start, last.holding) == (block, Holding::Growing))?;
        let size = footprint(count.checked_mul(last.kind.size())?, last.holding)?;
        (size <= self.end.get() - block).then(|| {
            last.count = count;
            self.next.set(block + size);
        })
    }

    #[cold]
    fn add_chunk(&'static self, wanted: usize) -> Option<()> {
        machine::probe_stack();
        let doubled = self.newest.get().map_or(UNIT, |newest| 2 * newest.memory.len());
        let (memory, _) = pages::take(doubled.min(LARGEST_CHUNK).max(wanted))?;
        let chunk = Chunk { memory: memory.clone(), log: self, entries: UnsafeCell::default() };
        self.allocate_from(pages::add_span(memory, Span::Chunk(chunk)));
        Some(())
    }

    fn allocate_from(&self, span: &'static Span) {
        let chunk = chunk_of(span);
        self.inventory().chunks.push(span);
        self.newest.set(Some(chunk));
        self.next.set(chunk.memory.start);
        self.end.set(chunk.memory.end);
    }

    /// Ends every block. Like the untyped part of the arena, it keeps its newest chunk.
    pub fn reset(&self) {
        // A macro's arena may be given this region, and must not write what a migration is reading.
        let is_unused = self.newest.get().is_none_or(|newest| newest.entries().is_empty());
        if is_unused && self.inventory().adopted.is_empty() {
            return;
        }
        let Inventory { chunks, has_kind, kinds, tables, adopted } = self.inventory();
        kinds.drain(..).for_each(|kind| has_kind[kind.number()] = false);
        tables.clear();
        // SAFETY: the program is done with all that is in the arena.
        unsafe {
            std::mem::take(adopted).into_iter().for_each(|it| end_block(it, Ending::Reset));
            chunks.iter().for_each(|&span| tracking::end_arena(chunk_of(span).used()));
        }
        let kept = chunks.pop_if(|newest| chunk_of(newest).memory.len() <= largest_kept());
        for span in chunks.drain(..) {
            let memory = chunk_of(span).memory.clone();
            // SAFETY: `add_chunk` made it, and it has left the list. `newest` is replaced below.
            unsafe { pages::remove_span(memory.clone(), span) };
            if tracking::holds_back() {
                tracking::hold_chunk(memory)
            } else {
                pages::release(memory)
            }
        }
        if let Some(span) = kept {
            let chunk = chunk_of(span);
            let (memory, end) = (&chunk.memory, self.next.get());
            let used = chunk.entries().first().map_or(end, |first| first.start)..end;
            chunk.entries().clear();
            given::forget(used.start / UNIT * UNIT..end.next_multiple_of(UNIT));
            self.allocate_from(span);
            self.next.set(restart_at(memory.clone(), used));
        } else {
            self.newest.set(None);
            self.end.set(self.next.get());
        }
    }
}

pub fn kinds_in_use() -> FxHashSet<Kind> {
    logs().into_iter().flat_map(|log| log.inventory().kinds.clone()).collect()
}

/// The arenas that have typed blocks.
pub fn arenas_in_use() -> Vec<Allocator> {
    let is_used =
        |log: &&Log| !log.inventory().kinds.is_empty() || !log.inventory().adopted.is_empty();
    logs().into_iter().filter(is_used).map(|log| log.region.name()).collect()
}

fn each_entry(kinds: &[Kind], mut visit: impl FnMut(&Chunk, &mut LogEntry)) {
    let kinds = FxHashSet::from_iter(kinds);
    let has_any = |log: &&Log| log.inventory().kinds.iter().any(|kind| kinds.contains(kind));
    for chunk in logs().into_iter().filter(has_any).flat_map(Log::chunks) {
        let entries = chunk.entries().iter_mut();
        entries
            .filter(|entry| entry.holding != Holding::Ended && kinds.contains(&entry.kind))
            .for_each(|entry| visit(chunk, entry));
    }
}

pub fn add_runs(kinds: &[Kind], runs: &mut Vec<Run>) {
    each_entry(kinds, |chunk, entry| runs.push(chunk.run(entry)));
}

/// The arenas' part of [`Kind::retire`].
pub fn retire(kinds: &[Kind], kept: &[Range<usize>]) {
    each_entry(kinds, |_, entry| {
        tracking::end_all(entry.memory(), Ending::Migrated);
        if entry.memory().len() >= UNIT {
            pages::units_between(entry.memory(), kept).into_iter().for_each(pages::zero);
        }
        entry.holding = Holding::Ended;
    });
    for log in logs() {
        let Inventory { has_kind, kinds: listed, .. } = log.inventory();
        for kind in listed.extract_if(.., |kind| kinds.contains(kind)) {
            has_kind[kind.number()] = false;
        }
    }
}

/// Has an arena free a lent block at its next reset.
pub fn adopt(arena: Allocator, block: usize) {
    Log::of(Region::in_any_generation(arena)).inventory().adopted.push(block);
}

/// Has each arena follow its adopted blocks to where they have moved, or forget those that ended.
pub fn replace_adopted(successor: impl Fn(usize) -> Option<usize>) {
    for log in logs() {
        let adopted = &mut log.inventory().adopted;
        adopted.retain_mut(|block| successor(*block).inspect(|&to| *block = to).is_some());
    }
}
