//! Lists the storage that is in scope, and gives each block that moves its new address.
//!
//! Blocks are found by their types, not by following pointers, so that they are converted in the
//! order of memory, and so that those that only C leads to are among them.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::link::Link;
use super::types::Pair;
use crate::native::memory::Allocator;
use crate::native::reciprocal::Reciprocal64;
use crate::native::tracking;
use crate::storage::pages::{self, UNIT};
use crate::storage::{self, Kind, NewBlock, Owner, Run};

/// Storage whose fate does not follow from its type: a root, or a block that takes another type.
#[derive(Clone)]
pub struct Special {
    pub start: usize,
    pub link: Arc<Link>,
    pub source: Source,
    /// Its index among the request's roots.
    pub root: Option<usize>,
    pub fate: Fate,
}

#[derive(Clone, Copy)]
pub enum Source {
    Typed(Run),
    /// A root that is not in typed storage.
    Outside,
    /// The bytes of a Vec that the runtime has filled.
    Untyped {
        capacity: usize,
        allocator: Allocator,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Stays,
    /// To a block that the survey allocates.
    Moves,
    /// To memory that the request has given for it.
    MovesTo(usize),
    /// A root that is to be initialised afresh.
    Ends,
}

/// Blocks side by side that share a fate.
pub struct Tract {
    pub start: usize,
    pub end: usize,
    pub stride: usize,
    /// How many elements each block has room for.
    pub count: usize,
    pub link: Arc<Link>,
    pub source: Source,
    pub root: Option<usize>,
    pub fate: Fate,
    /// Where its blocks are in [`Survey::targets`].
    pub targets: Range<usize>,
    /// Whether it is a Vec's, which is converted only as far as something leads into it.
    pub grows: bool,
}

impl Tract {
    pub fn run(&self) -> Option<&Run> {
        if let Source::Typed(run) = &self.source { Some(run) } else { None }
    }

    pub fn owner(&self) -> Owner {
        match self.source {
            _ if self.root.is_some() => Owner::Borrower,
            Source::Typed(run) => run.owner,
            Source::Untyped { allocator, .. } if !allocator.is_heap() => Owner::Arena(allocator),
            Source::Untyped { .. } | Source::Outside => Owner::Program,
        }
    }

    /// The index of the block that has an address of the tract's, and how far into that it is.
    #[inline(always)]
    pub fn block_at(&self, address: usize) -> (usize, usize) {
        let offset = address - self.start;
        (offset / self.stride, offset % self.stride)
    }

    pub fn moves(&self) -> bool {
        matches!(self.fate, Fate::Moves | Fate::MovesTo(_))
    }
}

/// What the usual pointer needs of a tract of single values.
#[derive(Clone, Copy)]
struct Row {
    start: usize,
    len: u32,
    /// Of the stride.
    reciprocal: Reciprocal64,
    first_target: usize,
    types: Pair,
}

/// Dropping it frees the new blocks, unless they have been handed over.
#[derive(Default)]
pub struct Survey {
    /// In the order of their addresses.
    pub tracts: Vec<Tract>,
    /// Where each block will be, or zero if it is not alive.
    pub targets: Vec<usize>,
    /// For each unit of typed storage from `first_unit` on, the tracts that have part of it.
    units: Vec<Range<u32>>,
    first_unit: usize,
    /// For each of those units, a row that has part of it, counted from one, or else zero.
    unit_rows: Vec<u32>,
    rows: Vec<Row>,
    is_handed_over: bool,
}

impl Survey {
    /// Fails with the size of a block that there is no memory for.
    pub fn new(runs: &[(Run, Arc<Link>)], specials: Vec<Special>) -> Result<Self, usize> {
        let typed = specials.iter().filter(|special| matches!(special.source, Source::Typed(_)));
        let excluded = BTreeSet::from_iter(typed.map(|special| special.start));
        let mut all = specials;
        for (run, link) in runs {
            let fate = if link.keeps_bytes { Fate::Stays } else { Fate::Moves };
            let gaps = excluded.range(run.memory()).map(|start| (start - run.start) / run.stride);
            // The specials cut the run into parts.
            let mut first = 0;
            for gap in gaps.chain([run.blocks]) {
                let part = run.part(std::mem::replace(&mut first, gap + 1)..gap);
                if part.blocks > 0 {
                    let (start, link, source) = (part.start, link.clone(), Source::Typed(part));
                    all.push(Special { start, link, source, root: None, fate });
                }
            }
        }
        // An empty root comes before another at its address.
        all.sort_unstable_by_key(|special| (special.start, special.link.types.old.size()));
        let mut survey = Self::default();
        let mut kinds = FxHashMap::default();
        for special in all {
            let new = special.link.types.new;
            let kind = (special.fate == Fate::Moves)
                .then(|| *kinds.entry(new).or_insert_with(|| Kind::of(new)));
            survey.add(special, kind)?;
        }
        survey.index_units();
        Ok(survey)
    }

    fn add(
        &mut self,
        Special { start, link, source, root, fate }: Special,
        kind: Option<Kind>,
    ) -> Result<(), usize> {
        let size = link.types.old.size();
        let (blocks, stride, count, grows) = match source {
            Source::Typed(run) => (run.blocks, run.stride, run.count, run.grows),
            // A global of no size has a byte to itself.
            Source::Outside => (1, size.max(1), 1, false),
            Source::Untyped { capacity, .. } => (1, capacity * size, capacity, true),
        };
        let end = start + blocks * stride;
        let targets = self.targets.len()..self.targets.len() + blocks;
        self.targets.resize(targets.end, 0);
        self.tracts.push(Tract {
            start,
            end,
            stride,
            count,
            link,
            source,
            root,
            fate,
            targets,
            grows,
        });
        let tract = self.tracts.last().expect("it was just added");
        let (run, is_lent) = (tract.run(), tract.owner() != Owner::Program);
        let request = kind.map(|kind| NewBlock {
            kind,
            count,
            grows,
            table: run.and_then(|it| it.table),
            is_lent,
        });
        let is_single = root.is_some() || run.is_some_and(|run| run.is_single);
        for (index, target) in self.targets[tract.targets.clone()].iter_mut().enumerate() {
            *target = match (request, fate) {
                _ if run.is_some_and(|run| !run.is_live(index)) => continue,
                (Some(request), _) => {
                    let block =
                        if is_single { request.zeroed_single() } else { request.zeroed_elements() };
                    let old = start + index * stride;
                    let size = count.saturating_mul(request.kind.size());
                    let block = block.ok_or(size)?;
                    tracking::begin_copy(old, block, size, request.kind.element());
                    block
                }
                (None, Fate::MovesTo(destination)) => destination,
                (None, _) => start + index * stride,
            };
        }
        Ok(())
    }

    fn index_units(&mut self) {
        let typed = || (0..).zip(&self.tracts).filter(|(_, tract)| tract.run().is_some());
        let (Some((_, first)), Some((_, last))) = (typed().next(), typed().last()) else { return };
        self.first_unit = first.start / UNIT;
        self.units = vec![0..0; last.end.div_ceil(UNIT) - self.first_unit];
        self.unit_rows = vec![0; self.units.len()];
        for (index, tract) in typed() {
            if tract.targets.len() > 1
                && let Ok(len) = u32::try_from(tract.end - tract.start)
            {
                self.rows.push(Row {
                    start: tract.start,
                    len,
                    reciprocal: Reciprocal64::of(tract.stride),
                    first_target: tract.targets.start,
                    types: tract.link.types,
                });
                let units = tract.start / UNIT - self.first_unit
                    ..tract.end.div_ceil(UNIT) - self.first_unit;
                self.unit_rows[units].fill(self.rows.len() as u32);
            }
            for unit in tract.start / UNIT..tract.end.div_ceil(UNIT) {
                let tracts = &mut self.units[unit - self.first_unit];
                *tracts = if tracts.end == 0 { index } else { tracts.start }..index + 1;
            }
        }
    }

    /// The index of the tract that has this address.
    #[inline]
    pub fn tract_at(&self, address: usize) -> Option<usize> {
        let Range { start, end } = match pages::offset(address) {
            Some(_) => self.units.get((address / UNIT).wrapping_sub(self.first_unit))?.clone(),
            None => 0..self.tracts.len() as u32,
        };
        let near = &self.tracts[start as usize..end as usize];
        let index = near.partition_point(|tract| tract.start <= address).checked_sub(1)?;
        (address < near[index].end).then_some(start as usize + index)
    }

    /// The entry of [`Self::targets`] for a single value at `address`, with its types. This is the
    /// quick way for the usual pointer, and may find nothing where there is something.
    #[inline(always)]
    pub fn single_at(&self, address: usize) -> Option<(&usize, Pair)> {
        let row = *self.unit_rows.get((address / UNIT).wrapping_sub(self.first_unit))?;
        let row = self.rows.get((row as usize).wrapping_sub(1))?;
        let offset = Some(address.wrapping_sub(row.start)).filter(|&it| it < row.len as usize)?;
        let target = self.targets.get(row.first_target + row.reciprocal.quotient(offset))?;
        row.reciprocal.divides(offset).then_some((target, row.types))
    }

    /// Starts to fetch where the block at `address` will be.
    #[inline(always)]
    pub fn prefetch(&self, address: usize) {
        if let Some((target, _)) = self.single_at(address) {
            // SAFETY: it is only a hint.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(target).cast()) };
        }
    }

    /// The old address and the new of each of a tract's live blocks.
    pub fn blocks(&self, tract: &Tract) -> impl Iterator<Item = (usize, usize)> {
        let (start, stride) = (tract.start, tract.stride);
        let all = self.targets[tract.targets.clone()].iter().enumerate();
        all.filter(|&(_, &to)| to != 0).map(move |(index, &to)| (start + index * stride, to))
    }

    /// The tract of the block that starts at `address`, and where that block will be, unless it
    /// ends.
    pub fn successor(&self, address: usize) -> Option<(&Tract, Option<usize>)> {
        let tract = &self.tracts[self.tract_at(address)?];
        let (index, offset) = tract.block_at(address);
        let to = self.targets[tract.targets.start + index];
        Some((tract, Some(to).filter(|_| to != 0 && offset == 0 && tract.fate != Fate::Ends)))
    }

    /// The blocks that have been allocated.
    pub fn copies(&self) -> impl Iterator<Item = usize> {
        let moved = self.tracts.iter().filter(|tract| tract.fate == Fate::Moves);
        moved.flat_map(|tract| self.blocks(tract)).map(|(_, to)| to)
    }

    /// Frees the copy of a Vec's storage that nothing leads to.
    pub fn drop_copy(&mut self, tract: usize) {
        let copy = std::mem::take(&mut self.targets[self.tracts[tract].targets.start]);
        // SAFETY: nothing has been given its address.
        unsafe { storage::take_back(copy) };
    }

    pub fn hand_over(&mut self) {
        self.is_handed_over = true;
    }
}

impl Drop for Survey {
    fn drop(&mut self) {
        if !self.is_handed_over {
            // SAFETY: whatever led to them has been put back as it was.
            self.copies().for_each(|copy| unsafe { storage::take_back(copy) });
        }
    }
}
