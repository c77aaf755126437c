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
use super::{Kind, Owner, Run, given, slots};
use crate::native::arena::{ALIGN, LARGEST_CHUNK, Region, largest_kept, restart_at};
use crate::native::machine;
use crate::native::memory::{Allocator, padding};
use crate::native::tracking::{self, Ending};

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Single values that were allocated one after another.
    Singles,
    Elements,
    /// A Vec's.
    Growing,
    /// It has been migrated.
    Ended,
}

struct Entry {
    start: usize,
    count: usize,
    kind: Kind,
    form: Form,
}

/// Only the thread that is using an arena touches its log and chunks, or else a migration does,
/// while no thread runs.
pub struct Chunk {
    memory: Range<usize>,
    log: &'static Log,
    /// In the order of their addresses.
    entries: UnsafeCell<Vec<Entry>>,
}

pub struct Log {
    region: &'static Region,
    /// What is left of the newest chunk.
    next: Cell<usize>,
    end: Cell<usize>,
    newest: Cell<Option<&'static Chunk>>,
    rest: UnsafeCell<Rest>,
}

#[derive(Default)]
struct Rest {
    chunks: Vec<&'static Span>,
    /// By a kind's number, whether it is among `kinds`.
    has_kind: Vec<bool>,
    kinds: Vec<Kind>,
    /// By the address of a Map's entries, its table.
    tables: FxHashMap<usize, usize>,
    adopted: Vec<usize>,
}

// SAFETY: as for `Chunk`.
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
fn footprint(size: usize, form: Form) -> Option<usize> {
    let size = if form == Form::Singles { size.max(1) } else { size.checked_add(1)? };
    size.checked_next_multiple_of(ALIGN)
}

impl Entry {
    fn stride(&self) -> usize {
        let size = self.kind.size() * if self.form == Form::Singles { 1 } else { self.count };
        footprint(size, self.form).expect("it was allocated")
    }

    fn memory(&self) -> Range<usize> {
        let blocks = if self.form == Form::Singles { self.count } else { 1 };
        self.start..self.start + blocks * self.stride()
    }
}

impl Chunk {
    #[allow(clippy::mut_from_ref, reason = "no borrow outlasts the function that takes it")]
    #[inline]
    fn entries(&self) -> &mut Vec<Entry> {
        // SAFETY: see the type.
        unsafe { &mut *self.entries.get() }
    }

    fn run(&self, entry: &Entry) -> Run {
        let (blocks, count) =
            if entry.form == Form::Singles { (entry.count, 1) } else { (1, entry.count) };
        Run {
            start: entry.start,
            stride: entry.stride(),
            blocks,
            kind: entry.kind,
            is_single: entry.form == Form::Singles,
            count,
            grows: entry.form == Form::Growing,
            table: self.log.rest().tables.get(&entry.start).copied(),
            owner: Owner::Arena(self.log.region.name()),
            has_free_slots: false,
        }
    }

    fn used(&self) -> Range<usize> {
        let ends = self.entries().first().zip(self.entries().last());
        ends.map_or(0..0, |(first, last)| first.start..last.memory().end.min(self.memory.end))
    }

    fn entry_at(&self, address: usize) -> Option<&mut Entry> {
        let after = self.entries().partition_point(|entry| entry.start <= address);
        let entry = self.entries()[..after].last_mut()?;
        (entry.form != Form::Ended && entry.memory().contains(&address)).then_some(entry)
    }

    pub fn run_at(&self, address: usize) -> Option<Run> {
        self.entry_at(address).map(|entry| self.run(entry))
    }

    pub fn note_table(&self, entries: usize, table: usize) {
        self.log.rest().tables.insert(entries, table);
    }

    /// Ends the block at `address`. A single value stays in its row, where nothing leads to it.
    pub fn end_block(&self, address: usize) {
        if let Some(entry) = self.entry_at(address).filter(|entry| entry.form != Form::Singles) {
            entry.form = Form::Ended;
        }
    }
}

impl Log {
    #[inline]
    pub fn of(region: &'static Region) -> &'static Self {
        #[cold]
        fn start(region: &'static Region) -> &'static Log {
            machine::probe_stack();
            let (next, end, newest, rest) = Default::default();
            let log = &*Box::leak(Box::new(Log { region, next, end, newest, rest }));
            region.log.set(ptr::from_ref(log).cast());
            LOGS.lock().push(log);
            log
        }
        // SAFETY: only `start` sets it.
        unsafe { region.log.get().cast::<Self>().as_ref() }.unwrap_or_else(|| start(region))
    }

    #[allow(clippy::mut_from_ref, reason = "no borrow outlasts the function that takes it")]
    #[inline]
    fn rest(&self) -> &mut Rest {
        // SAFETY: see `Chunk`.
        unsafe { &mut *self.rest.get() }
    }

    fn chunks(&self) -> impl Iterator<Item = &'static Chunk> {
        self.rest().chunks.iter().copied().map(chunk_of)
    }

    #[inline(always)]
    pub fn allocate(&'static self, kind: Kind, count: usize, form: Form) -> Option<usize> {
        let size = footprint(count.checked_mul(kind.size())?, form)?;
        let mut start = self.next.get() + padding(self.next.get(), kind.size());
        if size > self.end.get().saturating_sub(start) {
            self.add_chunk(size)?;
            start = self.next.get();
        }
        self.next.set(start + size);
        let entries = self.newest.get()?.entries();
        match entries.last_mut() {
            Some(last) if (last.kind, last.form, form) == (kind, Form::Singles, Form::Singles) => {
                last.count += 1;
            }
            _ => {
                if self.rest().has_kind.get(kind.number()) != Some(&true) {
                    self.note_kind(kind);
                }
                entries.push(Entry { start, count, kind, form });
            }
        }
        Some(start)
    }

    /// A single value, if it fits after others of its kind. It calls nothing, unlike [`Self::allocate`].
    #[inline(always)]
    pub fn add_to_row(region: &Region, kind: Kind) -> Option<usize> {
        // SAFETY: only `of` sets it.
        let log = unsafe { region.log.get().cast::<Self>().as_ref() }?;
        let (row, start) = (log.newest.get()?.entries().last_mut()?, log.next.get());
        let end = start + footprint(kind.size(), Form::Singles)?;
        (row.kind == kind && row.form == Form::Singles && end <= log.end.get()).then(|| {
            row.count += 1;
            log.next.set(end);
            start
        })
    }

    #[cold]
    fn note_kind(&self, kind: Kind) {
        let Rest { has_kind, kinds, .. } = self.rest();
        has_kind.resize(has_kind.len().max(kind.number() + 1), false);
        has_kind[kind.number()] = true;
        kinds.push(kind);
    }

    /// Makes a Vec's block longer where it is, if it is the last one and there is room.
    pub fn extend(&self, block: usize, count: usize) -> Option<()> {
        let last = self.newest.get()?.entries().last_mut();
        let last = last.filter(|last| (last.start, last.form) == (block, Form::Growing))?;
        let size = footprint(count.checked_mul(last.kind.size())?, last.form)?;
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
        let span = Box::leak(Box::new(Span::Chunk(chunk)));
        pages::assign(memory, Some(span));
        self.allocate_from(span);
        Some(())
    }

    fn allocate_from(&self, span: &'static Span) {
        let chunk = chunk_of(span);
        self.rest().chunks.push(span);
        self.newest.set(Some(chunk));
        self.next.set(chunk.memory.start);
        self.end.set(chunk.memory.end);
    }

    /// Ends every block. Like the untyped part of the arena, it keeps its newest chunk.
    pub fn reset(&self) {
        // A macro's arena may be given this region, and must not write what a migration is reading.
        let is_unused = self.newest.get().is_none_or(|newest| newest.entries().is_empty());
        if is_unused && self.rest().adopted.is_empty() {
            return;
        }
        let Rest { chunks, has_kind, kinds, tables, adopted } = self.rest();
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
            pages::assign(memory.clone(), None);
            if tracking::holds_back() {
                tracking::hold_chunk(memory)
            } else {
                pages::release(memory)
            }
            // SAFETY: `add_chunk` boxed it, and its units have forgotten it.
            drop(unsafe { Box::from_raw(ptr::from_ref(span).cast_mut()) });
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
    logs().into_iter().flat_map(|log| log.rest().kinds.clone()).collect()
}

/// The arenas that have typed blocks.
pub fn arenas_in_use() -> Vec<Allocator> {
    let is_used = |log: &&Log| !log.rest().kinds.is_empty() || !log.rest().adopted.is_empty();
    logs().into_iter().filter(is_used).map(|log| log.region.name()).collect()
}

fn each_entry(kinds: &[Kind], mut visit: impl FnMut(&Chunk, &mut Entry)) {
    let kinds = FxHashSet::from_iter(kinds);
    let has_any = |log: &&Log| log.rest().kinds.iter().any(|kind| kinds.contains(kind));
    for chunk in logs().into_iter().filter(has_any).flat_map(Log::chunks) {
        let entries = chunk.entries().iter_mut();
        entries
            .filter(|entry| entry.form != Form::Ended && kinds.contains(&entry.kind))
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
            slots::units_between(entry.memory(), kept).into_iter().for_each(pages::zero);
        }
        entry.form = Form::Ended;
    });
    for log in logs() {
        let Rest { has_kind, kinds: listed, .. } = log.rest();
        listed
            .retain(|kind| !kinds.contains(kind) || !std::mem::take(&mut has_kind[kind.number()]));
    }
}

/// Has an arena free a lent block at its next reset.
pub fn adopt(arena: Allocator, block: usize) {
    Log::of(Region::in_any_generation(arena)).rest().adopted.push(block);
}

/// Has each arena follow its adopted blocks to where they have moved, or forget those that ended.
pub fn replace_adopted(successor: impl Fn(usize) -> Option<usize>) {
    for log in logs() {
        let adopted = &mut log.rest().adopted;
        adopted.retain_mut(|block| successor(*block).inspect(|&to| *block = to).is_some());
    }
}
