//! Runs plans over the data. Storage is copied once, so what was shared stays shared.
//!
//! The elements of a Vec or Map wait in a queue, so data of any depth, or with cycles, is safe.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::address::Address;
use super::path::{self, Area, Blocked, Origin};
use super::plan::{Action, Pair, Planner, Step};
use super::types::{Depth, Type};
use super::{Obstacle, keys};
use crate::abi::{Shape, Tag};
use crate::native::map::RawMap;
use crate::native::memory::Allocator;
use crate::native::vec::RawVec;

type Outcome<'a, T = ()> = Result<T, Box<Blocked<'a>>>;

/// The storage of a Vec or Map, as the first header that led to it describes it.
#[derive(Clone, Copy)]
struct Storage<'a> {
    area: usize,
    elements: Pair<'a>,
    capacity: usize,
    /// The greatest length among its headers so far.
    len: usize,
    /// Where its elements go, unless they stay.
    copy: Option<Address>,
    table: Option<Address>,
}

/// Elements that are yet to be converted.
struct Job<'a> {
    storage: Storage<'a>,
    range: Range<usize>,
    /// A Map's old table, if its copy needs one.
    old_table: Option<Address>,
}

#[derive(Default)]
pub struct Converter<'a> {
    planner: Planner<'a>,
    areas: Vec<Area<'a>>,
    /// By the address of the elements, and whether they stay there.
    storages: FxHashMap<(Address, bool), Storage<'a>>,
    jobs: Vec<Job<'a>>,
    /// The bytes that are left behind, with the area that each range is.
    moved: Vec<(Range<usize>, usize)>,
    pub allocations: Allocations,
    /// The area of the global that is being converted, if it stays where it is.
    staying: Option<usize>,
}

/// New storage, which is freed unless it is handed over to the program.
#[derive(Debug, Default)]
pub struct Allocations(Vec<(Address, Allocator)>);

impl Allocations {
    pub fn hand_over(mut self) {
        self.0.clear();
    }
}

impl Drop for Allocations {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|(block, allocator)| block.free(allocator));
    }
}

/// The storage that a migration leaves behind.
pub struct Moved<'b, 'a> {
    /// In the order of their starts.
    ranges: &'b [(Range<usize>, usize)],
    areas: &'b [Area<'a>],
}

impl Moved<'_, '_> {
    /// The path of the global, Vec or Map whose old storage holds some of these bytes.
    #[inline]
    pub fn owner(&self, start: usize, len: usize) -> Option<String> {
        let before =
            self.ranges.partition_point(|(range, _)| range.start < start.saturating_add(len));
        let &(_, area) = self.ranges[..before].last().filter(|(range, _)| start < range.end)?;
        Some(match self.areas[area].origin {
            Origin::Root(name) => name.to_owned(),
            Origin::Held { area, holder, .. } => path::path(self.areas, area, holder, None),
        })
    }
}

fn blocked<'a, T>(address: Address, ty: Option<Type<'a>>, reason: String) -> Outcome<'a, T> {
    Err(Box::new(Blocked { address, ty, reason }))
}

impl<'a> Converter<'a> {
    /// Gives a global's new bytes and whether it moves, unless they are its old bytes.
    pub fn global(
        &mut self,
        name: &'a str,
        address: Address,
        old: Type<'a>,
        new: Type<'a>,
    ) -> Result<Option<(Vec<u8>, bool)>, Obstacle> {
        let types = Pair { old, new };
        if self.planner.same(types, Depth::Reachable) {
            return Ok(None);
        }
        let area = self.areas.len();
        self.areas.push(Area { start: address, element: old, origin: Origin::Root(name) });
        let moves = !self.planner.same(types, Depth::Inline);
        self.staying = (!moves).then_some(area);
        if moves {
            self.leave_behind(address, old.size(), area);
        }
        let mut bytes = vec![0; new.size()];
        let plan = self.planner.plan(types);
        self.run(&plan, address, Address::of(&mut bytes), area)
            .map_err(|blocked| blocked.into_obstacle(&self.areas, area))?;
        while let Some(job) = self.jobs.pop() {
            self.elements(&job)
                .map_err(|blocked| blocked.into_obstacle(&self.areas, job.storage.area))?;
        }
        Ok((!self.planner.same(types, Depth::Owned)).then_some((bytes, moves)))
    }

    pub fn moved(&mut self) -> Moved<'_, 'a> {
        self.moved.sort_unstable_by_key(|(range, _)| range.start);
        Moved { ranges: &self.moved, areas: &self.areas }
    }

    fn leave_behind(&mut self, start: Address, size: usize, area: usize) {
        if size > 0 {
            self.moved.push((start.get()..start.get() + size, area));
        }
    }

    fn run(&mut self, plan: &[Step<'a>], old: Address, new: Address, area: usize) -> Outcome<'a> {
        for step in plan {
            let (from, to) = (old.at(step.from), new.at(step.to));
            match step.action {
                Action::Copy(len) => from.copy_to(to, len),
                Action::Number { old, new, types } => {
                    if new.write(old.read(from), to).is_none() {
                        let reason = format!(
                            "is {}, which would be lost as {}",
                            old.read(from),
                            types.new.name
                        );
                        return blocked(from, None, reason);
                    }
                }
                Action::Repeat { count, elements, ref plan } => {
                    let (old_size, new_size) = (elements.old.size(), elements.new.size());
                    for index in 0..count {
                        self.run(plan, from.at(index * old_size), to.at(index * new_size), area)?;
                    }
                }
                Action::Enum { ref cases, tags, types } => {
                    let tag = from.unsigned(tags[0].size.into());
                    let case = cases.binary_search_by_key(&tag, |case| case.tag);
                    match case.map(|index| &cases[index].new) {
                        Ok(Some((tag, plan))) => {
                            to.write_unsigned(*tag, tags[1].size.into());
                            self.run(plan, from, to, area)?;
                        }
                        _ => unmatched_tag(types, tags, from, to)?,
                    }
                }
                Action::Storage { elements, is_map, keeps } => {
                    from.copy_to(
                        to,
                        if is_map { size_of::<RawMap>() } else { size_of::<RawVec>() },
                    );
                    self.storage(from, to, elements, is_map, keeps, area)?;
                }
                Action::RequireZero { count, types, loss } => {
                    let mut places = (0..count).map(|index| from.at(index * types.old.size()));
                    if let Some(place) = places.find(|&place| !types.old.is_zero(place)) {
                        return blocked(place, Some(types.old), loss.explain(types));
                    }
                }
            }
        }
        Ok(())
    }

    /// Points the copy of a header, at `to`, to the new storage, and queues its elements.
    fn storage(
        &mut self,
        from: Address,
        to: Address,
        elements: Pair<'a>,
        is_map: bool,
        keeps: bool,
        area: usize,
    ) -> Outcome<'a> {
        if !keeps && self.staying == Some(area) {
            // The header changes its meaning where it is, so a pointer to it would have the wrong
            // type.
            self.leave_behind(from, size_of::<RawVec>(), area);
        }
        let header = from.read::<RawVec>();
        // After its arena's reset there is nothing to read, and any use of it stays an error.
        if header.capacity == 0 || header.allocator.is_stale() {
            return Ok(());
        }
        let start = from.read::<Address>();
        let table_offset = size_of::<RawVec>();
        let (storage, done) = match self.storages.get(&(start, keeps)) {
            Some(&known) => {
                let olds = Pair { old: known.elements.old, new: elements.old };
                let news = Pair { old: known.elements.new, new: elements.new };
                let agree =
                    [olds, news].into_iter().all(|it| self.planner.same(it, Depth::Reachable))
                        && known.capacity == header.capacity
                        && (!is_map || known.len == header.len);
                if !agree {
                    let reason =
                        "shares its storage with another Vec or Map that would not match it";
                    return blocked(from, None, reason.to_owned());
                }
                (Storage { len: known.len.max(header.len), ..known }, Some(known.len))
            }
            None => {
                let origin = Origin::Held { area, holder: from, is_sequence: true };
                let area = self.areas.len();
                self.areas.push(Area { start, element: elements.old, origin });
                let (len, capacity) = (header.len, header.capacity);
                let mut storage =
                    Storage { area, elements, capacity, len, copy: None, table: None };
                if !keeps {
                    self.leave_behind(start, capacity * elements.old.size(), area);
                    let size = elements.new.size();
                    storage.copy =
                        Some(self.allocate(from, capacity.saturating_mul(size), len * size)?);
                    let size = RawMap::table_size(capacity);
                    storage.table = is_map.then(|| self.allocate(from, size, size)).transpose()?;
                }
                (storage, None)
            }
        };
        if done != Some(storage.len) {
            self.storages.insert((start, keeps), storage);
            let old_table = storage.table.map(|_| from.at(table_offset).read());
            self.jobs.push(Job { storage, range: done.unwrap_or(0)..storage.len, old_table });
        }
        storage.copy.into_iter().for_each(|copy| to.write(copy));
        storage.table.into_iter().for_each(|table| to.at(table_offset).write(table));
        Ok(())
    }

    /// Allocates from the allocator of the Vec or Map at `header`.
    fn allocate(&mut self, header: Address, size: usize, used: usize) -> Outcome<'a, Address> {
        let allocator = header.read::<RawVec>().allocator;
        let Some(block) = Address::allocate(allocator, size, used) else {
            return blocked(
                header,
                None,
                format!("would need {size} bytes, which cannot be allocated"),
            );
        };
        self.allocations.0.push((block, allocator));
        Ok(block)
    }

    fn elements(&mut self, job: &Job<'a>) -> Outcome<'a> {
        let Storage { area, elements, capacity, len, copy, table } = job.storage;
        let (start, plan) = (self.areas[area].start, self.planner.plan(elements));
        let (old_size, new_size) = (elements.old.size(), elements.new.size());
        // Elements that stay are converted only for the checks, and the result is dropped.
        let mut dropped = vec![0; if copy.is_none() { new_size } else { 0 }];
        let (to, stride) = copy.map_or((Address::of(&mut dropped), 0), |copy| (copy, new_size));
        for index in job.range.clone() {
            self.run(&plan, start.at(index * old_size), to.at(index * stride), area)?;
        }

        let Some((table, old_table)) = table.zip(job.old_table) else { return Ok(()) };
        let keys = Pair { old: keys::key_type(elements.old), new: keys::key_type(elements.new) };
        if self.planner.same(keys, Depth::Inline) {
            old_table.copy_to(table, RawMap::table_size(capacity));
            return Ok(());
        }
        // SAFETY: the table was allocated for this capacity, and nothing else has seen it.
        let table = unsafe { std::slice::from_raw_parts_mut(table.pointer(), 2 * capacity) };
        keys::rehash(table, to, len, elements.new).or_else(|index| {
            let reason = "would become equal to another key, so an entry would be lost";
            blocked(start.at(index * old_size), Some(keys.old), reason.to_owned())
        })
    }
}

/// An enum whose variant is gone, or whose tag never was a variant's: C's, or a zero that none has.
#[cold]
fn unmatched_tag<'a>(
    types: Pair<'a>,
    [old, new]: [Tag; 2],
    from: Address,
    to: Address,
) -> Outcome<'a> {
    let tag = old.number(from.unsigned(old.size.into()));
    let bits = new.bits(tag);
    to.write_unsigned(bits.unwrap_or(0), new.size.into());
    let reason = match (types.old.variant_at(from), types.new.variant_at(to)) {
        (Some(gone), _) => {
            let label = match types.old.shape() {
                Shape::Enum { label: Some(label), .. } => format!("{label}."),
                _ => String::new(),
            };
            format!("holds the variant {label}{}, which would be lost", gone.name)
        }
        (None, _) if bits.is_none() => format!("holds the tag {tag}, which would not fit"),
        (None, Some(new)) if tag != 0 => {
            format!("holds the tag {tag}, which would come to mean {}", new.name)
        }
        (None, _) => return Ok(()),
    };
    blocked(from, Some(types.old), reason)
}
