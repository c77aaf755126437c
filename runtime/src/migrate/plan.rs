//! Flattens a link to the steps that turn one value into the other.
//!
//! A plan that copies writes into zeroed memory, so what is new and has no default needs no step.
//! Whether something would be lost depends on the value, so each refusal is a step too: a change to
//! a type that no value uses passes.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::link::{FieldFate, FieldLinks, Indirection, Link, Parts, Reference, VariantLink};
use super::number::Numeric;
use super::obstacle::Hindrance;
use super::scope::Scope;
use super::summary;
use super::types::Pair;
use crate::abi::{BitRange, Field, Tag};
use crate::storage::Type;

/// The plan for one pair of types.
#[derive(Default)]
pub struct Conversion {
    /// Each with its offset. They go first, since a field that moves into a nested struct overwrites one.
    pub defaults: Vec<(usize, Arc<[u8]>)>,
    /// They go next, and a step may then overwrite an address that they copied.
    pub copies: Vec<Bytes>,
    pub steps: Vec<ConversionStep>,
    /// The indices of the counts that each value adds one to.
    pub counts: Vec<usize>,
}

pub struct Bytes {
    pub from: usize,
    pub to: usize,
    pub len: usize,
}

pub struct ConversionStep {
    /// Offsets in the old value and in the new one.
    pub from: usize,
    pub to: usize,
    pub types: Pair,
    pub action: Action,
}

pub enum Action {
    Number(Numeric, Numeric),
    Reference(Reference),
    Function,
    Union,
    /// The first so many elements of an Array. The step's types are an element's.
    Repeat(usize, Rc<Conversion>),
    /// The cases are in the order of their old tags. A variant that is gone has none.
    Enum([Tag; 2], Vec<Case>),
    /// The same for an enum that keeps its bytes. Only the variants that need steps have cases.
    Payload(Tag, Vec<Case>),
    /// Refuses unless so many values of the old type are zero.
    RequireZero(usize, Hindrance),
    /// The same for one bit-field.
    RequireZeroBits(BitRange, Hindrance),
}

impl Action {
    fn require_zero(field: &Field, hindrance: Hindrance) -> Self {
        field
            .bits
            .map_or(Self::RequireZero(1, hindrance), |bits| Self::RequireZeroBits(bits, hindrance))
    }
}

pub struct Case {
    /// The old and the new.
    pub tags: [u64; 2],
    pub plan: Conversion,
}

pub struct Planner<'a> {
    scope: &'a Scope,
    /// By the types, and whether the plan copies.
    plans: FxHashMap<(Pair, bool), Rc<Conversion>>,
    /// The types whose values are counted, each with the index of its count.
    pub counted: FxHashMap<Pair, usize>,
}

impl Conversion {
    pub fn is_empty(&self) -> bool {
        self.only_counts() && self.counts.is_empty()
    }

    pub fn only_counts(&self) -> bool {
        self.defaults.is_empty() && self.copies.is_empty() && self.steps.is_empty()
    }

    /// Where the old value has a pointer, outside any Array or enum.
    pub fn pointer_offsets(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().filter_map(|step| match step.action {
            Action::Reference(it) if it.indirection == Indirection::Pointer => Some(step.from),
            _ => None,
        })
    }

    /// Adds a copy, or extends the one before.
    fn copy(&mut self, from: usize, to: usize, len: usize) {
        match self.copies.last_mut() {
            Some(last) if (last.from + last.len, last.to + last.len) == (from, to) => {
                last.len += len
            }
            _ => self.copies.push(Bytes { from, to, len }),
        }
    }
}

impl<'a> Planner<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        Self { scope, plans: FxHashMap::default(), counted: FxHashMap::default() }
    }

    /// A plan that does not copy is for a value that keeps its bytes, and stays where it is.
    pub fn plan(&mut self, link: &Link, copies: bool) -> Rc<Conversion> {
        if let Some(plan) = self.plans.get(&(link.types, copies)) {
            return plan.clone();
        }
        let mut plan = Conversion::default();
        self.value(&mut plan, [0, 0], link, copies);
        self.plans.entry((link.types, copies)).or_insert(plan.into()).clone()
    }

    fn value(&mut self, plan: &mut Conversion, [from, to]: [usize; 2], link: &Link, copies: bool) {
        if copies && link.keeps_bytes {
            plan.copy(from, to, link.types.old.size());
        }
        if !self.scope.has(link.types) {
            return;
        }
        let (copies, types) = (!link.keeps_bytes, link.types);
        if !summary::edits(link).is_empty() {
            let next = self.counted.len();
            plan.counts.push(*self.counted.entry(types).or_insert(next));
        }
        let action = match link.parts {
            Parts::Plain => return,
            Parts::Function => Action::Function,
            Parts::Union => Action::Union,
            Parts::Number(old, new) => Action::Number(old, new),
            Parts::Reference(reference) => Action::Reference(reference),
            Parts::Unrelated => Action::RequireZero(1, Hindrance::Unrelated),
            Parts::Fields(ref record) => {
                return self.fields(plan, [from, to], record, types.new, copies);
            }
            Parts::Elements { count, kept, link: ref element } => {
                let size = element.types.old.size();
                if count > kept {
                    let types = Pair { old: element.types.old, ..types };
                    let from = from + kept * size;
                    let action = Action::RequireZero(count - kept, Hindrance::NoPlace);
                    plan.steps.push(ConversionStep { from, to, types, action });
                }
                if copies && element.keeps_bytes {
                    plan.copy(from, to, kept * size);
                }
                let each = self.plan(element, !element.keeps_bytes);
                if !each.is_empty() {
                    plan.steps.push(ConversionStep {
                        from,
                        to,
                        types: element.types,
                        action: Action::Repeat(kept, each),
                    });
                }
                return;
            }
            Parts::Variants(tags, ref variants) => match self.cases(variants, types.new, copies) {
                cases if copies => Action::Enum(tags, cases),
                cases if cases.is_empty() => return,
                cases => Action::Payload(tags[0], cases),
            },
        };
        plan.steps.push(ConversionStep { from, to, types, action });
    }

    fn cases(&mut self, variants: &[VariantLink], owner: Type, copies: bool) -> Vec<Case> {
        let mut cases = Vec::new();
        for variant in variants {
            let Some((place, record)) = &variant.new else { continue };
            let mut plan = Conversion::default();
            self.fields(&mut plan, [0, 0], record, owner, copies);
            if copies || !plan.is_empty() {
                cases.push(Case { tags: [variant.old.tag, owner.variants()[*place].tag], plan });
            }
        }
        cases.sort_by_key(|case| case.tags[0]);
        cases
    }

    fn fields(
        &mut self,
        plan: &mut Conversion,
        [from, to]: [usize; 2],
        record: &FieldLinks,
        owner: Type,
        copies: bool,
    ) {
        for (old, new, link) in record.kept() {
            let (from, to, types) = (from + old.start(), to + new.start(), link.types);
            if old.field.bits.or(new.field.bits).is_none() {
                self.value(plan, [from, to], link, copies);
            } else if copies {
                // A bit-field shares its bytes, so it is never copied by them.
                let numbers = Numeric::of_field(old.field).zip(Numeric::of_field(new.field));
                let unrelated = Action::require_zero(old.field, Hindrance::Unrelated);
                let action = numbers.map_or(unrelated, |(old, new)| Action::Number(old, new));
                plan.steps.push(ConversionStep { from, to, types, action });
            }
        }
        for (old, _) in
            record.old.iter().zip(&record.fates).filter(|it| matches!(it.1, FieldFate::Homeless))
        {
            let types = Pair { old: old.ty(), new: owner };
            let action = Action::require_zero(old.field, Hindrance::NoPlace);
            plan.steps.push(ConversionStep { from: from + old.start(), to, types, action });
        }
        for (new, default) in &record.fresh {
            plan.defaults.extend(default.clone().map(|bytes| (to + new.start(), bytes)));
        }
    }
}
