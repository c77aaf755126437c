//! Runs plans over the data. It fills the new blocks, and only lists what must be written
//! elsewhere.
//!
//! It meets rubbish too: blocks that the program has leaked, and what lies beyond a Vec's length.
//! So it trusts no address that it reads, and what it finds in the way are only *issues*.
//! `obstacle` keeps those that the program can reach.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::link::{Indirection, Link, Links, Reference, Referent};
use super::obstacle::{Hindrance, Issue};
use super::plan::{Action, Case, Conversion, ConversionStep, Planner};
use super::scope::Scope;
use super::survey::{Fate, Survey, Tract};
use super::types::Pair;
use super::{Request, forwards};
use crate::abi::{BitRange, Shape, Tag};
use crate::native::address::Address;
use crate::storage::Type;

/// Where a pointer leads is looked up so many blocks early, so that the cache misses overlap.
const LOOKAHEAD: usize = 8;

/// A word of a value that stays where it is.
pub struct Patch {
    pub address: Address,
    pub old: usize,
    pub new: usize,
}

/// What is done with an address that changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// It is written to the value's copy.
    Copy,
    /// It is listed, to be written where the value is.
    Patch,
    /// The value must not change.
    Refuse,
}

/// How much of a Vec's storage is in use.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// Absent until something leads to it.
    pub wanted: Option<usize>,
    /// The greatest length among its headers.
    pub len: Option<usize>,
    converted: usize,
}

pub struct Converter<'a, 'l> {
    pub(super) request: &'a Request<'a>,
    pub(super) links: &'a mut Links<'l>,
    pub(super) scope: &'a Scope,
    pub(super) survey: &'a Survey,
    planner: Planner<'a>,
    pub(super) mode: Mode,
    /// Whether the values that are being converted are the program's, and so are counted.
    counts_values: bool,
    /// The tracts whose extents have grown since they were converted.
    growing: Vec<usize>,
    /// Values in storage that is not Flan's: those that wait, and all that have been met.
    pub(super) foreign: Vec<(Address, usize, Pair)>,
    pub(super) met_foreign: FxHashSet<(Address, usize, Pair)>,
    pub(super) route: Vec<usize>,
    counts: Vec<usize>,
    pub(super) outcome: Outcome,
}

#[derive(Default)]
pub struct Outcome {
    pub patches: Vec<Patch>,
    pub issues: Vec<Issue>,
    /// One for each tract.
    pub extents: Vec<Extent>,
    /// How many values there are of each type that is edited.
    pub counts: FxHashMap<Pair, usize>,
}

impl<'a, 'l> Converter<'a, 'l> {
    pub fn new(
        request: &'a Request<'a>,
        links: &'a mut Links<'l>,
        scope: &'a Scope,
        survey: &'a Survey,
    ) -> Self {
        let outcome =
            Outcome { extents: vec![Extent::default(); survey.tracts.len()], ..Outcome::default() };
        Self {
            request,
            links,
            scope,
            survey,
            planner: Planner::new(scope),
            mode: Mode::Copy,
            counts_values: true,
            growing: Vec::new(),
            foreign: Vec::new(),
            met_foreign: FxHashSet::default(),
            route: Vec::new(),
            counts: Vec::new(),
            outcome,
        }
    }

    /// Checks a value that must stay as it is.
    pub fn fixed(&mut self, address: Address, link: &Link) {
        let tract = self.survey.tract_at(address.get()).map(|index| &self.survey.tracts[index]);
        if !link.keeps_bytes
            || tract.is_some_and(|tract| tract.moves() && link.types.old.size() > 0)
        {
            return self.issue(address, link.types, Hindrance::Fixed);
        }
        let plan = self.start(link, Mode::Refuse);
        self.counts_values = tract.is_none();
        self.run(&plan, address, address);
    }

    /// Converts everything in the survey.
    pub fn finish(mut self) -> Outcome {
        let survey = self.survey;
        self.counts_values = true;
        for tract in survey.tracts.iter().filter(|tract| !tract.grows && tract.fate != Fate::Ends) {
            let plan = self.start_tract(tract);
            let pointers = Vec::from_iter(plan.pointer_offsets());
            for (from, to) in survey.blocks(tract) {
                let ahead = from + LOOKAHEAD * tract.stride;
                for offset in pointers.iter().filter(|_| ahead < tract.end) {
                    // SAFETY: it is in a block of the tract, which need not be alive.
                    survey.prefetch(unsafe { Address::new(ahead + offset) }.read());
                }
                self.elements(&plan, tract.link.types, [from, to], 0..tract.count);
            }
        }
        // Without a header nothing says how much of a Vec's storage is in use, so all of it is
        // kept.
        let mut headless =
            Vec::from_iter((0..survey.tracts.len()).filter(|&index| survey.tracts[index].grows));
        loop {
            self.drain();
            headless.retain(|&index| {
                let (tract, extent) = (&survey.tracts[index], &mut self.outcome.extents[index]);
                let is_held = || {
                    forwards::is_reached_by_c(
                        self.request,
                        tract.start..tract.end,
                        tract.link.types.old,
                    )
                };
                if extent.len.is_none() && (extent.wanted.is_some() || is_held()) {
                    extent.len = Some(extent.converted);
                    self.want(index, tract.count);
                }
                self.outcome.extents[index].len.is_none()
            });
            if self.growing.is_empty() {
                break;
            }
        }
        let counts =
            self.planner.counted.iter().map(|(&types, &index)| (types, self.counts[index]));
        Outcome { counts: counts.collect(), ..self.outcome }
    }

    fn start_tract(&mut self, tract: &Tract) -> Rc<Conversion> {
        self.start(&tract.link, if tract.moves() { Mode::Copy } else { Mode::Patch })
    }

    /// Sets the mode, and gives the conversion for it.
    fn start(&mut self, link: &Link, mode: Mode) -> Rc<Conversion> {
        self.mode = mode;
        let plan = self.planner.plan(link, mode == Mode::Copy);
        self.counts.resize(self.planner.counted.len(), 0);
        plan
    }

    /// Has the first `count` elements of a Vec's storage converted.
    #[inline]
    pub(super) fn want(&mut self, tract: usize, count: usize) {
        let extent = &mut self.outcome.extents[tract];
        if extent.wanted < Some(count) {
            // Otherwise it is in the queue already.
            if extent.wanted.unwrap_or(0) == extent.converted {
                self.growing.push(tract);
            }
            extent.wanted = Some(count);
        }
    }

    /// Converts all that is waiting. It waits in queues, so data of any depth, or with cycles, is safe.
    fn drain(&mut self) {
        loop {
            if let Some(index) = self.growing.pop() {
                let (tract, extent) =
                    (&self.survey.tracts[index], &mut self.outcome.extents[index]);
                let (first, end) = (extent.converted, extent.wanted.unwrap_or(0));
                let len = extent.len.unwrap_or(end).clamp(first, end);
                extent.converted = end;
                let plan = self.start_tract(tract);
                let addresses = [tract.start, self.survey.targets[tract.targets.start]];
                // What lies beyond the length is carried over for a pointer's sake, but is not counted.
                for (indices, counts_values) in [(first..len, true), (len..end, false)] {
                    self.counts_values = counts_values;
                    self.elements(&plan, tract.link.types, addresses, indices);
                }
            } else if let Some((start, count, types)) = self.foreign.pop() {
                let link = self.links.of(types);
                let plan = self.start(&link, Mode::Patch);
                self.counts_values = true;
                self.elements(&plan, types, [start.get(); 2], 0..count);
            } else {
                return;
            }
        }
    }

    #[inline(always)]
    fn elements(
        &mut self,
        plan: &Conversion,
        types: Pair,
        [from, to]: [usize; 2],
        indices: std::ops::Range<usize>,
    ) {
        // SAFETY: they are blocks of these types, with room for those elements.
        let (from, to) = unsafe { (Address::new(from), Address::new(to)) };
        let (old_size, new_size) = (types.old.size(), types.new.size());
        self.count(plan, indices.len());
        if !plan.only_counts() {
            for index in indices {
                self.convert(plan, from.at(index * old_size), to.at(index * new_size));
            }
        }
    }

    #[inline(always)]
    fn run(&mut self, plan: &Conversion, old: Address, new: Address) {
        self.count(plan, 1);
        self.convert(plan, old, new);
    }

    #[inline(always)]
    fn count(&mut self, plan: &Conversion, values: usize) {
        let values = if self.counts_values { values } else { 0 };
        plan.counts.iter().for_each(|&index| self.counts[index] += values);
    }

    #[inline(always)]
    fn convert(&mut self, plan: &Conversion, old: Address, new: Address) {
        plan.defaults.iter().for_each(|(to, bytes)| new.at(*to).write_bytes(bytes));
        plan.copies.iter().for_each(|it| old.at(it.from).copy_to(new.at(it.to), it.len));
        for step in &plan.steps {
            let (from, to) = (old.at(step.from), new.at(step.to));
            // The usual step is a pointer to a whole block, in a value that is being copied.
            if let Action::Reference(Reference {
                indirection: Indirection::Pointer,
                referent: Referent::Values(wanted),
                ..
            }) = step.action
                && self.mode == Mode::Copy
                && let Some((&target, types)) = self.survey.single_at(from.read())
                && types == wanted
                && target != 0
            {
                to.write(target);
            } else {
                self.step(step, from, to);
            }
        }
    }

    /// What the value at `from` becomes, if it is a Fn whose function has taken the new type too.
    fn heir(&self, from: Address, types: Pair) -> Option<usize> {
        let function = (*types.old.shape() == Shape::Function).then(|| from.read())?;
        let &(heir, ty) = self.request.heirs.get(&function)?;
        (Type::of(ty) == types.new).then_some(heir)
    }

    #[inline(never)]
    fn step(&mut self, step: &ConversionStep, from: Address, to: Address) {
        let types = step.types;
        match step.action {
            Action::Number(old, new) => {
                if new.write(old.read(from), to).is_none() {
                    self.issue_in_bits(from, old.bits(), types, Hindrance::Number(new.bits()));
                }
            }
            Action::Reference(ref reference) => self.reference(reference, types, from, to),
            Action::Function => self.function(from, from, types),
            Action::Union => self.union(from, types),
            Action::Repeat(count, ref plan) => {
                self.elements(plan, types, [from.get(), to.get()], 0..count)
            }
            Action::Enum(tags, ref cases) => match case_at(from, tags[0], cases) {
                Some(case) => {
                    to.write_unsigned(case.tags[1], tags[1].size.into());
                    self.run(&case.plan, from, to);
                }
                None => self.unmatched_tag(types, tags, from, to),
            },
            Action::Payload(tag, ref cases) => {
                if let Some(case) = case_at(from, tag, cases) {
                    self.run(&case.plan, from, to);
                }
            }
            Action::RequireZero(1, Hindrance::Unrelated)
                if let Some(heir) = self.heir(from, types) =>
            {
                to.write(heir)
            }
            Action::RequireZeroBits(range, hindrance) => {
                if range.read(from.bytes(range.bytes()), false) != 0 {
                    self.issue_in_bits(from, Some(range), types, hindrance);
                }
            }
            Action::RequireZero(count, _)
                if from.bytes(count * types.old.size()).iter().all(|&byte| byte == 0) => {}
            Action::RequireZero(count, hindrance) => {
                let places = (0..count).map(|index| from.at(index * types.old.size()));
                for place in places.filter(|&place| !types.old.is_zero(place)) {
                    self.issue(place, types, hindrance);
                }
            }
        }
    }

    /// An enum whose variant is gone, or whose tag never was a variant's: C's, or a zero that none
    /// has.
    #[cold]
    fn unmatched_tag(&mut self, types: Pair, [old, new]: [Tag; 2], from: Address, to: Address) {
        if types.old.variant_at(from).is_some() {
            return self.issue(from, types, Hindrance::Variant);
        }
        let bits = new.bits(old.number(from.unsigned(old.size.into())));
        to.write_unsigned(bits.unwrap_or(0), new.size.into());
        if bits != Some(0) && (bits.is_none() || types.new.variant_at(to).is_some()) {
            self.issue(from, types, Hindrance::Tag);
        }
    }

    #[cold]
    pub(super) fn issue(&mut self, address: Address, types: Pair, hindrance: Hindrance) {
        self.issue_in_bits(address, None, types, hindrance);
    }

    #[cold]
    fn issue_in_bits(
        &mut self,
        address: Address,
        bits: Option<BitRange>,
        types: Pair,
        hindrance: Hindrance,
    ) {
        self.outcome.issues.push(Issue { address, bits, types, hindrance });
    }
}

#[inline]
fn case_at(address: Address, tag: Tag, cases: &[Case]) -> Option<&Case> {
    let tag = address.unsigned(tag.size.into());
    cases.binary_search_by_key(&tag, |case| case.tags[0]).ok().map(|index| &cases[index])
}
