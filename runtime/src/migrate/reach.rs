//! Walks all that the program can reach, nearest first, and notes how it got to each part.
//!
//! It is much slower than converting, so it is kept for what needs it: finding the blocks that a
//! reference gives another type, naming obstacles, and recording what an initialiser could change.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::link::{FieldFate, FieldLinks, Indirection, Link, Links, Parts, Reference, Referent};
use super::survey::{Fate, Source, Special};
use super::types::Pair;
use super::{Request, dangling, forwards};
use crate::abi::Shape;
use crate::native::address::Address;
use crate::native::memory::Allocator;
use crate::native::vec::RawVec;
use crate::storage::{self, Block, Found, Run};

/// Values side by side: a root, or elements of a block or of storage that is not Flan's.
pub struct Area {
    pub start: Address,
    /// The index of the first in its block, and how many there are.
    pub first: usize,
    pub count: usize,
    pub link: Arc<Link>,
    pub approach: Approach,
    /// What could start afresh if one of the values would be lost.
    pub fallback: Option<Fallback>,
    pub is_foreign: bool,
}

/// How the walk came to an area.
#[derive(Clone, Copy)]
pub enum Approach {
    Root(usize),
    /// Nothing leads to it, but C may.
    Given,
    /// Reached through the reference at `holder`, in the area with this index.
    Held {
        area: usize,
        holder: Address,
        types: Pair,
        /// Whether it led only to a part of the area.
        is_within: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fallback {
    /// The new field of this identity takes its default.
    Field(usize),
    /// The local at this index is initialised afresh.
    Root(usize),
}

/// A reference to part of a block. It waits, since one to the whole gives a better path.
struct PartReference {
    block: Block,
    bytes: Range<usize>,
    link: Arc<Link>,
    approach: Approach,
    fallback: Option<Fallback>,
}

pub struct Walk<'a, 'l> {
    request: &'a Request<'a>,
    links: &'a mut Links<'l>,
    follows: &'a dyn Fn(Pair) -> bool,
    /// The roots that can move, by their addresses.
    roots: BTreeMap<usize, (usize, Arc<Link>)>,
    /// How many of the areas have been walked.
    walked: usize,
    parts: VecDeque<PartReference>,
    /// By the address of a root or block, how many of its elements have areas.
    seen: FxHashMap<usize, usize>,
    seen_parts: FxHashSet<(usize, usize, Pair)>,
    found: Reached,
}

#[derive(Default)]
pub struct Reached {
    pub areas: Vec<Area>,
    /// The blocks that take another type.
    pub retyped: Vec<Special>,
    /// The typed blocks, and every other address that a reference holds.
    pub blocks: Vec<Block>,
    pub untyped: Vec<usize>,
    pub arenas: Vec<Allocator>,
}

/// The fallback inside a value, given the one outside. A loss in a value that keeps its type is due to
/// that type's own edit, and is no reason to start what holds it afresh.
pub fn fallback_within(link: &Link, outer: Option<Fallback>) -> Option<Fallback> {
    outer.filter(|_| !link.is_succession)
}

impl FieldLinks {
    /// The fallback for the old field at `index`.
    pub fn fallback(&self, index: usize, outer: Option<Fallback>) -> Option<Fallback> {
        match self.fates[index] {
            FieldFate::Kept { place, can_reset: true, .. } => {
                Some(Fallback::Field(self.new[place].identity()))
            }
            _ => outer,
        }
    }
}

impl<'a, 'l> Walk<'a, 'l> {
    /// It goes only into values whose types it `follows`. `roots` has a link for each of the
    /// request's.
    pub fn new(
        request: &'a Request<'a>,
        links: &'a mut Links<'l>,
        roots: &[Arc<Link>],
        follows: &'a dyn Fn(Pair) -> bool,
    ) -> Self {
        let movable = request
            .roots
            .iter()
            .zip(roots)
            .enumerate()
            .filter(|(_, (root, link))| !root.is_fixed() && link.types.old.size() > 0);
        let roots =
            movable.map(|(index, (root, link))| (root.address, (index, link.clone()))).collect();
        Self {
            request,
            links,
            follows,
            roots,
            walked: 0,
            parts: VecDeque::new(),
            seen: FxHashMap::default(),
            seen_parts: FxHashSet::default(),
            found: Reached::default(),
        }
    }

    pub fn add_root(&mut self, index: usize, link: Arc<Link>) {
        let root = &self.request.roots[index];
        if !root.is_fixed()
            && link.types.old.size() > 0
            && self.seen.insert(root.address, 1).is_some()
        {
            return;
        }
        let fallback = root.is_local().then_some(Fallback::Root(index));
        self.add(root.address, 0..1, link, Approach::Root(index), fallback);
    }

    /// Has a root's values left out, although something leads to them.
    pub fn skip_root(&mut self, index: usize) {
        self.seen.insert(self.request.roots[index].address, 1);
    }

    /// Walks from the roots, and then from those of `runs` that C may hold.
    pub fn finish(mut self, runs: impl Iterator<Item = Run>) -> Reached {
        self.drain();
        for run in runs.filter(|run| !run.grows) {
            let ty = run.kind.ty();
            for block in
                (0..run.blocks).filter(|&at| run.is_live(at)).map(|at| run.part(at..at + 1))
            {
                if !self.seen.contains_key(&block.start)
                    && forwards::is_reached_by_c(self.request, block.memory(), ty)
                {
                    let link = self.links.of_type(ty);
                    self.add_block(block, block.count, link, Approach::Given, None);
                    self.drain();
                }
            }
        }
        self.found
    }

    fn add(
        &mut self,
        block: usize,
        indices: Range<usize>,
        link: Arc<Link>,
        approach: Approach,
        fallback: Option<Fallback>,
    ) {
        // SAFETY: it is a root or a block, with room for those elements.
        let start = unsafe { Address::new(block + indices.start * link.types.old.size()) };
        let fallback = fallback_within(&link, fallback);
        self.found.areas.push(Area {
            start,
            first: indices.start,
            count: indices.len(),
            link,
            approach,
            fallback,
            is_foreign: false,
        });
    }

    fn add_block(
        &mut self,
        block: Block,
        len: usize,
        link: Arc<Link>,
        approach: Approach,
        fallback: Option<Fallback>,
    ) {
        let done = self.seen.get(&block.start).copied();
        if done.is_none() {
            self.note_block(block, &link);
        }
        if done < Some(len) {
            self.seen.insert(block.start, len);
            self.add(block.start, done.unwrap_or(0)..len, link, approach, fallback);
        }
    }

    fn note_block(&mut self, block: Block, link: &Arc<Link>) {
        self.found.blocks.push(block);
        if !link.is_succession {
            self.retype(block.start, Source::Typed(block), link.clone());
        }
    }

    fn retype(&mut self, start: usize, source: Source, link: Arc<Link>) {
        self.found.retyped.push(Special { start, link, source, root: None, fate: Fate::Moves });
    }

    fn drain(&mut self) {
        loop {
            if let Some(area) = self.found.areas.get(self.walked) {
                let (start, count, link, fallback) =
                    (area.start, area.count, area.link.clone(), area.fallback);
                self.elements(start, count, &link, fallback);
                self.walked += 1;
            } else if let Some(part) = self.parts.pop_front() {
                self.add_part(part);
            } else {
                return;
            }
        }
    }

    fn add_part(
        &mut self,
        PartReference { block, bytes, link, approach, fallback }: PartReference,
    ) {
        if !block.grows {
            return self.add_block(block, block.count, link, approach, fallback);
        }
        // What lies beyond the length of a Vec is no value. If no header is left, a view must tell.
        let size = link.types.old.size().max(1);
        let indices = (bytes.start - block.start) / size
            ..(bytes.end - block.start).div_ceil(size).min(block.count);
        if !self.seen.contains_key(&block.start)
            && self.seen_parts.insert((bytes.start, bytes.end, link.types))
        {
            self.note_block(block, &link);
            self.add(block.start, indices, link, approach, fallback);
        }
    }

    fn elements(&mut self, start: Address, count: usize, link: &Link, fallback: Option<Fallback>) {
        let is_leaf = matches!(link.parts, Parts::Plain | Parts::Number(..))
            && *link.types.old.shape() != Shape::Arena;
        if !is_leaf && (self.follows)(link.types) {
            let (size, fallback) = (link.types.old.size(), fallback_within(link, fallback));
            (0..count).for_each(|index| self.value(start.at(index * size), link, fallback));
        }
    }

    fn value(&mut self, address: Address, link: &Link, fallback: Option<Fallback>) {
        match &link.parts {
            Parts::Reference(reference) => self.reference(address, link.types, reference, fallback),
            Parts::Elements { kept, link, .. } => self.elements(address, *kept, link, fallback),
            // `elements` has passed over every other plain type.
            Parts::Plain => self.found.arenas.push(address.read()),
            Parts::Function | Parts::Union | Parts::Number(..) | Parts::Unrelated => {}
            Parts::Fields(_) | Parts::Variants(..) => {
                let Some(record) = link.record_at(address) else { return };
                for (index, (field, fate)) in record.old.iter().zip(&record.fates).enumerate() {
                    if let FieldFate::Kept { link, .. } = fate {
                        self.elements(
                            address.at(field.start()),
                            1,
                            link,
                            record.fallback(index, fallback),
                        );
                    }
                }
            }
        }
    }

    fn reference(
        &mut self,
        holder: Address,
        types: Pair,
        reference: &Reference,
        fallback: Option<Fallback>,
    ) {
        let address = holder.read::<usize>();
        let len = if reference.indirection == Indirection::Pointer { 1 } else { holder.view_len() };
        if address == 0 || (len == 0 && reference.indirection == Indirection::View) {
            return;
        }
        let approach = |is_within| Approach::Held { area: self.walked, holder, types, is_within };
        let (whole, within) = (approach(false), approach(true));
        let root = self.roots.range(..=address).next_back();
        if let Some((_, (index, link))) =
            root.filter(|(start, it)| address - **start < it.1.types.old.size())
        {
            return self.add_root(*index, link.clone());
        }
        let size = len.saturating_mul(reference.referent.sizes()[0]);
        let block = match storage::find(address) {
            Found::Block(block) => block,
            Found::Nothing => return,
            Found::Elsewhere => return self.foreign(holder, len, reference, whole, fallback),
        };
        let ty = block.kind.ty();
        let element = match reference.referent {
            Referent::Values(pair) if pair.old == ty => Some(self.links.of(pair)),
            _ => None,
        };
        let is_at_end =
            !block.grows && !block.is_single && address == block.start + block.count * ty.size();
        if reference.indirection == Indirection::Storage {
            if let Some(link) = element.filter(|_| dangling::is_storage_of(&block, holder.read())) {
                self.add_block(block, len.min(block.count), link, whole, fallback);
            }
        } else if let Some(link) = element.clone().filter(|_| is_at_end) {
            // From its end the program can step back.
            self.parts.push_back(PartReference {
                block,
                bytes: address..address,
                link,
                approach: within,
                fallback,
            });
        } else if dangling::holds(&block, address, reference.referent)
            || matches!(reference.referent, Referent::Unknown)
        {
            let is_whole = element.is_some() && address == block.start;
            let link = element.unwrap_or_else(|| self.links.of_type(ty));
            if is_whole && !block.grows {
                return self.add_block(block, block.count, link, whole, fallback);
            }
            let bytes = address..address.saturating_add(size.max(1));
            let approach = if is_whole { whole } else { within };
            self.parts.push_back(PartReference { block, bytes, link, approach, fallback });
        } else if let Referent::Values(pair) = reference.referent
            && self.request.may_be_cast(&block, &pair.old.name)
        {
            self.foreign(holder, len, reference, whole, fallback);
        }
    }

    /// Values in storage that was not allocated for them by Flan.
    fn foreign(
        &mut self,
        holder: Address,
        len: usize,
        reference: &Reference,
        approach: Approach,
        fallback: Option<Fallback>,
    ) {
        let address = holder.read::<usize>();
        self.found.untyped.push(address);
        let Referent::Values(pair) = reference.referent else { return };
        let link = self.links.of(pair);
        let is_walked = match reference.indirection {
            Indirection::Storage => reference.retypes && pair.old.is_byte(),
            _ => link.keeps_bytes && (self.follows)(pair),
        };
        if !is_walked
            || !self.seen_parts.insert((address, len, pair))
            || !dangling::may_hold_values(address, len.saturating_mul(pair.old.size()))
        {
            return;
        }
        if reference.indirection == Indirection::Storage {
            let RawVec { capacity, allocator, .. } = holder.read();
            if allocator.is_stale() {
                return;
            }
            self.retype(address, Source::Untyped { capacity, allocator }, link.clone());
        }
        self.add(address, 0..len, link, approach, fallback);
        self.found.areas.last_mut().expect("it was just added").is_foreign = true;
    }
}
