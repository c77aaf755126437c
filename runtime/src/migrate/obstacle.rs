//! What is in the way, and the path to it. A walk notes only where it has been, and the text is made
//! from that if the migration is refused.

use std::fmt::{self, Write};

use rustc_hash::FxHashMap;

use super::link::{FieldFate, Link, Parts};
use super::members::Member;
use super::number::Numeric;
use super::reach::{Approach, Area, Fallback, fallback_within};
use super::types::Pair;
use super::{Request, summary};
use crate::abi::{BitRange, Shape};
use crate::native::address::Address;
use crate::storage::Type;

/// A longer path shows only this many steps at each end.
const STEPS_SHOWN: usize = 6;

/// Why a migration was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// The value that is in the way: `world.balls[3].mass`.
    pub path: String,
    /// The rest of a sentence about it.
    pub reason: String,
    /// How many other values of the same field or variable are in the way for a like reason.
    pub others: usize,
    /// Whether it is a root that must stay as it is, and would be no obstacle if it were gone.
    pub is_fixed: bool,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = if self.path.contains('`') { "" } else { "`" };
        write!(f, "{quote}{}{quote} {}", self.path, self.reason)?;
        match self.others {
            0 => Ok(()),
            others => write!(f, " (and {} more like it)", summary::grouped(others)),
        }
    }
}

/// A value that cannot be carried over, if it is a value at all.
pub struct Issue {
    pub address: Address,
    /// Where it lies from there, if it is a bit-field.
    pub bits: Option<BitRange>,
    /// Its type, and what it would have to become or be part of.
    pub types: Pair,
    pub hindrance: Hindrance,
}

/// Why a value cannot be carried over. [`Issue::reason`] has the words for each.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Hindrance {
    /// A number does not fit its new type, or these bits of that.
    Number(Option<BitRange>),
    Variant,
    /// An enum holds a number that is no variant's.
    Tag,
    Unrelated,
    NoPlace,
    RepeatedKey,
    Deleted,
    Ended,
    Empty,
    OtherType,
    Scattered,
    Shared,
    Foreign,
    /// A `(Ptr ())` leads to C's storage, which is used as this type.
    ForeignAs(Type),
    Cast,
    /// An element of a pool is used as this type.
    Pool(Type),
    Union,
    Function(usize),
    Fixed,
    FixedReference,
}

impl Issue {
    fn goal(&self) -> Goal {
        Goal { address: self.address, ty: self.types.old, bits: self.bits }
    }

    fn reason(&self, request: &Request<'_>) -> String {
        let (Pair { old, new }, address) = (self.types, self.address);
        let (old_name, new_name) = (&old.name, &new.name);
        match self.hindrance {
            Hindrance::Number(new_bits) => {
                let field =
                    self.bits.map(|bits| Numeric::Bits(bits, *old.shape() == Shape::Signed));
                let number = field.or(Numeric::of(old)).expect("it is a number").read(address);
                let width =
                    new_bits.map_or(String::new(), |bits| format!("{} bits of ", bits.width));
                format!("is {number}, which would be lost as {width}{new_name}")
            }
            Hindrance::Variant => {
                let label = old.label().map_or(String::new(), |label| format!("{label}."));
                let variant = &old.variants()[old.variant_at(address).expect("it holds one")];
                format!("holds the variant {label}{}, which would be lost", variant.name)
            }
            Hindrance::Tag => {
                let tag = old.tag_at(address).expect("it is an enum");
                format!("holds the tag {tag}, which is no variant's and would not keep its meaning")
            }
            Hindrance::Unrelated
                if matches!(
                    (old.shape(), new.shape()),
                    (Shape::Union { .. }, Shape::Union { .. })
                ) =>
            {
                format!("is the union {old_name}, which changes, and its member in use is unknown")
            }
            Hindrance::Unrelated => {
                format!("holds a value of type {old_name}, which would be lost as {new_name}")
            }
            Hindrance::NoPlace => {
                format!("holds a value that would be lost: {new_name} has no place for it")
            }
            Hindrance::RepeatedKey => {
                "would become equal to another key, so an entry would be lost".into()
            }
            Hindrance::Deleted => "points to a field or element that would be deleted".into(),
            Hindrance::Ended => {
                "points into a local that takes another type, and so starts afresh".into()
            }
            Hindrance::Empty => {
                "points to a field or element of no size, which cannot be told from its neighbours"
                    .into()
            }
            Hindrance::OtherType => {
                format!("would be a {new_name}, but what it points to would have another type")
            }
            Hindrance::Scattered => "views values that would no longer lie side by side".into(),
            Hindrance::Shared => {
                "shares its storage with another Vec or Map that would not match it".into()
            }
            Hindrance::Foreign => {
                format!("is a {old_name} into storage that C allocated, which cannot be moved")
            }
            Hindrance::Cast => {
                format!("is a {old_name} into storage that was allocated as another type")
            }
            Hindrance::ForeignAs(ty) => {
                format!(
                    "is cast to a (Ptr {}) into storage that C allocated, which cannot be moved",
                    ty.name
                )
            }
            Hindrance::Pool(ty) => {
                format!("is cast to {}, in a pool of another type that is not all zeros", ty.name)
            }
            Hindrance::Union => {
                format!("is the union {old_name}, which may point into storage that would move")
            }
            Hindrance::Function(entry) => {
                format!("holds {}", request.stale_functions[&entry])
            }
            Hindrance::Fixed => "would have to move".into(),
            Hindrance::FixedReference => "points into storage that would move".into(),
        }
    }
}

/// The way from the start of an area's element down to a value.
#[derive(Default)]
struct Descent {
    text: String,
    /// The identity of the innermost field, or zero.
    field: usize,
    fallback: Option<Fallback>,
}

/// A value to go down to.
#[derive(Clone, Copy)]
struct Goal {
    address: Address,
    ty: Type,
    bits: Option<BitRange>,
}

/// The index of the area's element that has the goal, and the way down from there. The text is made only
/// if it `is_shown`.
fn descend(
    area: &Area,
    Goal { address, ty: goal, bits }: Goal,
    is_shown: bool,
) -> (usize, Descent) {
    let mut link: &Link = &area.link;
    let index = (address.get() - area.start.get()).checked_div(link.types.old.size()).unwrap_or(0);
    let mut start = area.start.at(index * link.types.old.size());
    let mut descent = Descent { fallback: area.fallback, ..Descent::default() };
    while start != address || link.types.old != goal {
        let offset = address.get() - start.get();
        if let Parts::Elements { link: element, .. } = &link.parts {
            let index = offset.checked_div(element.types.old.size()).unwrap_or(0);
            if is_shown {
                let _ = write!(descent.text, "[{index}]");
            }
            start = start.at(index * element.types.old.size());
            if start == address && element.types.old == goal {
                break;
            }
            link = element;
        } else {
            let Some(record) = link.record_at(start) else { break };
            let covers = |member: &Member| match member.field.bits {
                Some(own) => (offset, bits) == (member.start(), Some(own)),
                None => offset.wrapping_sub(member.start()) < member.ty().size(),
            };
            let Some(index) = record.old.iter().rposition(covers) else { break };
            let field = &record.old[index];
            if is_shown {
                let _ = write!(descent.text, ".{}", field.name);
            }
            (descent.field, descent.fallback) =
                (field.identity(), record.fallback(index, descent.fallback));
            let FieldFate::Kept { link: inner, .. } = &record.fates[index] else { break };
            (link, start) = (inner, start.at(field.start()));
        }
        descent.fallback = fallback_within(link, descent.fallback);
    }
    (area.first + index, descent)
}

/// Names a value by following its area's approach back to a root, so the steps are found last first.
fn path(request: &Request<'_>, areas: &[Area], mut area: usize, mut goal: Goal) -> String {
    let mut steps = Vec::new();
    // The types of the blocks that were reached through a pointer to a part of them.
    let mut within = Vec::new();
    // What follows the root's name, if that is in backticks.
    let mut place = None;
    loop {
        let (index, Descent { text, .. }) = descend(&areas[area], goal, true);
        let Area { approach, count, ref link, .. } = areas[area];
        let index = |is_shown| {
            if is_shown || index > 0 || count > 1 { format!("[{index}]") } else { String::new() }
        };
        match approach {
            Approach::Root(root) => {
                let name = request.roots[root].name;
                let quoted = name.strip_prefix('`').and_then(|rest| rest.split_once('`'));
                place = quoted.map(|(_, place)| place);
                break steps.push(match quoted {
                    Some((name, _)) => format!("{name}{text}"),
                    None if name.contains('`') && !(text.is_empty() && steps.is_empty()) => {
                        format!("({name}){text}")
                    }
                    None => format!("{name}{text}"),
                });
            }
            Approach::Given => {
                break steps.push(format!(
                    "(the {} that C holds){}{text}",
                    link.types.old.name,
                    index(false)
                ));
            }
            Approach::Held { area: outer, holder, types, is_within } => {
                let is_sequence = !is_within && !matches!(types.old.shape(), Shape::Pointer(_));
                steps.push(format!(
                    "{}{}{text}",
                    if is_within { ")" } else { "" },
                    index(is_sequence)
                ));
                within.extend(is_within.then_some(&link.types.old.name));
                (area, goal) = (outer, Goal { address: holder, ty: types.old, bits: None });
            }
        }
    }
    if steps.len() > 2 * STEPS_SHOWN + 1 && within.is_empty() {
        steps.splice(STEPS_SHOWN..steps.len() - STEPS_SHOWN, ["(...)".to_owned()]);
    }
    let opening = within.into_iter().map(|name| format!("(the {name} around "));
    let path = String::from_iter(opening.chain(steps.into_iter().rev()));
    place.map_or(path.clone(), |place| format!("`{path}`{place}"))
}

/// The issues that lie in areas: the obstacles among them, and what could start afresh to get past
/// the others.
pub fn judge(
    request: &Request<'_>,
    areas: &[Area],
    mut issues: Vec<Issue>,
) -> (Vec<Obstacle>, Vec<Fallback>) {
    issues.sort_by_key(|issue| issue.address);
    let (mut obstacles, mut fallbacks) = (Vec::<Obstacle>::new(), Vec::new());
    // Areas may overlap, and the first has the shortest path.
    let mut is_judged = vec![false; issues.len()];
    // Issues that are alike make one obstacle. This has its index.
    let mut groups = FxHashMap::default();
    for (index, area) in areas.iter().enumerate() {
        // An area of values with no size still has their address.
        let end = area.start.at((area.count * area.link.types.old.size()).max(area.count.min(1)));
        let first = issues.partition_point(|issue| issue.address < area.start);
        for (issue, is_judged) in
            issues[first..].iter().zip(&mut is_judged[first..]).take_while(|it| it.0.address < end)
        {
            let is_fixed = matches!(issue.hindrance, Hindrance::Fixed | Hindrance::FixedReference);
            let root = if let Approach::Root(root) = area.approach { Some(root) } else { None };
            if (is_fixed && !root.is_some_and(|root| request.roots[root].is_fixed()))
                || std::mem::replace(is_judged, true)
            {
                continue;
            }
            let (_, Descent { field, fallback, .. }) = descend(area, issue.goal(), false);
            if let Some(fallback) = fallback.filter(|_| !is_fixed) {
                fallbacks.extend(Some(fallback).filter(|it| !fallbacks.contains(it)));
                continue;
            }
            let variant = issue
                .types
                .old
                .tag_at(issue.address)
                .filter(|_| issue.hindrance == Hindrance::Variant);
            let root_name = root.filter(|_| field == 0).map(|root| request.roots[root].name);
            let group = *groups
                .entry((issue.hindrance, issue.types, field, variant, root_name))
                .or_insert(obstacles.len());
            match obstacles.get_mut(group) {
                Some(first) => first.others += 1,
                None => obstacles.push(Obstacle {
                    path: path(request, areas, index, issue.goal()),
                    reason: issue.reason(request),
                    others: 0,
                    is_fixed,
                }),
            }
        }
    }
    (obstacles, fallbacks)
}
