//! Compiles a pair of types to the steps that turn one value into the other.
//!
//! A plan writes into zeroed memory, so what is new needs no step. Whether something would be lost
//! depends on the value, so each refusal is a step too: a change to a type that no value uses
//! passes.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::number::Numeric;
use super::types::{Comparer, Depth, Type};
use crate::abi::{Field, Shape, Tag};

pub type Plan<'a> = Rc<[Step<'a>]>;

pub struct Step<'a> {
    /// Offsets in the old value and in the new one.
    pub from: usize,
    pub to: usize,
    pub action: Action<'a>,
}

pub enum Action<'a> {
    Copy(usize),
    Number {
        old: Numeric,
        new: Numeric,
        types: Pair<'a>,
    },
    /// The first `count` elements of an Array.
    Repeat {
        count: usize,
        elements: Pair<'a>,
        plan: Plan<'a>,
    },
    /// The cases are in the order of their old tags.
    Enum {
        cases: Vec<Case<'a>>,
        /// The old integer type and the new.
        tags: [Tag; 2],
        types: Pair<'a>,
    },
    /// A Vec or a Map. It `keeps` its storage if the elements need only be checked.
    Storage {
        elements: Pair<'a>,
        is_map: bool,
        keeps: bool,
    },
    /// Refuses unless `count` values of the old type are zero.
    RequireZero {
        count: usize,
        types: Pair<'a>,
        loss: Loss,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pair<'a> {
    pub old: Type<'a>,
    pub new: Type<'a>,
}

pub struct Case<'a> {
    pub tag: u64,
    /// The new tag and the plan for the payload, unless the variant is gone.
    pub new: Option<(u64, Plan<'a>)>,
}

/// Why a value cannot be carried over. Each says what the step's new type is.
#[derive(Clone, Copy)]
pub enum Loss {
    /// The type that it would have to become.
    Unrelated,
    /// The pointer or slice that it would be.
    Target,
    /// The shorter Array, or the other struct, that has no place for it.
    NoPlace,
    /// The union as it would be.
    Union,
}

impl Loss {
    pub fn explain(self, Pair { old, new }: Pair<'_>) -> String {
        let (old, new) = (&old.name, &new.name);
        match self {
            Self::Unrelated => format!("holds a value of type {old}, which would be lost as {new}"),
            Self::Target => {
                format!(
                    "is a {old}, and what it points to would change layout, so it cannot be kept"
                )
            }
            Self::NoPlace => format!("holds a value that would be lost: {new} has no place for it"),
            Self::Union => {
                format!("is the union {old}, which changes, and its member in use is unknown")
            }
        }
    }
}

#[derive(Default)]
pub struct Planner<'a> {
    pub comparer: Comparer<'a>,
    plans: FxHashMap<Pair<'a>, Plan<'a>>,
}

impl<'a> Planner<'a> {
    /// Elements of Vecs and Maps are planned when first met, so a cyclic type ends here.
    pub fn plan(&mut self, types: Pair<'a>) -> Plan<'a> {
        if let Some(plan) = self.plans.get(&types) {
            return plan.clone();
        }
        let mut steps = Vec::new();
        self.value(&mut steps, (0, 0), types);
        self.plans.entry(types).or_insert(steps.into()).clone()
    }

    pub fn same(&mut self, types: Pair<'a>, depth: Depth) -> bool {
        self.comparer.same(types.old, types.new, depth)
    }

    fn value(&mut self, steps: &mut Vec<Step<'a>>, (from, to): (usize, usize), types: Pair<'a>) {
        let Pair { old, new } = types;
        let inner = |a: u32, b: u32| Pair { old: old.inner(a), new: new.inner(b) };
        let require_zero = |loss| Action::RequireZero { count: 1, types, loss };
        let action = match (old.shape(), new.shape()) {
            _ if self.same(types, Depth::Reachable) => return copy(steps, from, to, old.size()),
            (
                Shape::Struct { label, fields },
                Shape::Struct { label: new_label, fields: new_fields },
            ) => {
                return self.fields(
                    steps,
                    (from, to),
                    types,
                    [fields, new_fields],
                    label == new_label,
                );
            }
            (
                &Shape::Enum { ref label, tag, ref variants },
                &Shape::Enum { label: ref new_label, tag: new_tag, variants: ref new_variants },
            ) => {
                let by_name: FxHashMap<_, _> =
                    new_variants.iter().map(|it| (&it.name, it)).collect();
                let mut cases = Vec::new();
                for variant in variants {
                    let new = by_name.get(&variant.name).map(|new| {
                        let mut steps = Vec::new();
                        let fields = [&variant.fields[..], &new.fields];
                        self.fields(&mut steps, (0, 0), types, fields, label == new_label);
                        (new.tag, steps.into())
                    });
                    cases.push(Case { tag: variant.tag, new });
                }
                cases.sort_by_key(|case| case.tag);
                Action::Enum { cases, tags: [tag, new_tag], types }
            }
            (
                &Shape::Array { element, count },
                &Shape::Array { element: new_element, count: room },
            ) => {
                let (elements, kept) = (inner(element, new_element), count.min(room) as usize);
                if count > room {
                    let types = Pair { old: elements.old, new };
                    let action = Action::RequireZero {
                        count: (count - room) as usize,
                        types,
                        loss: Loss::NoPlace,
                    };
                    steps.push(Step { from: from + kept * elements.old.size(), to, action });
                }
                if self.same(elements, Depth::Reachable) {
                    return copy(steps, from, to, kept * elements.old.size());
                }
                Action::Repeat { count: kept, elements, plan: self.plan(elements) }
            }
            (&Shape::Vec(a), &Shape::Vec(b))
            | (&Shape::Map { entry: a }, &Shape::Map { entry: b }) => {
                let is_map = matches!(old.shape(), Shape::Map { .. });
                Action::Storage {
                    elements: inner(a, b),
                    is_map,
                    keeps: self.same(types, Depth::Owned),
                }
            }
            (Shape::Pointer(_), Shape::Pointer(_)) | (Shape::Slice(_), Shape::Slice(_)) => {
                require_zero(Loss::Target)
            }
            (Shape::Union { .. }, Shape::Union { .. }) => require_zero(Loss::Union),
            _ => match Numeric::of(old).zip(Numeric::of(new)) {
                Some((old, new)) => Action::Number { old, new, types },
                None => require_zero(Loss::Unrelated),
            },
        };
        steps.push(Step { from, to, action });
    }

    /// Deleting a field from a type is taken as meant. Losing one to another type is not.
    fn fields(
        &mut self,
        steps: &mut Vec<Step<'a>>,
        (from, to): (usize, usize),
        owners: Pair<'a>,
        [old_fields, new_fields]: [&'a [Field]; 2],
        is_one_type: bool,
    ) {
        let by_name: FxHashMap<_, _> = new_fields.iter().map(|it| (&it.name, it)).collect();
        for field in old_fields {
            let (old, from) = (owners.old.inner(field.node), from + field.offset as usize);
            match by_name.get(&field.name) {
                Some(new) => {
                    let types = Pair { old, new: owners.new.inner(new.node) };
                    self.value(steps, (from, to + new.offset as usize), types);
                }
                None if is_one_type => {}
                None => {
                    let types = Pair { old, new: owners.new };
                    let action = Action::RequireZero { count: 1, types, loss: Loss::NoPlace };
                    steps.push(Step { from, to, action });
                }
            }
        }
    }
}

/// Adds a copy, or extends the one before.
fn copy(steps: &mut Vec<Step<'_>>, from: usize, to: usize, len: usize) {
    match steps.last_mut() {
        Some(Step { from: start, to: target, action: Action::Copy(before) })
            if (*start + *before, *target + *before) == (from, to) =>
        {
            *before += len;
        }
        _ => steps.push(Step { from, to, action: Action::Copy(len) }),
    }
}
