//! Which values a migration must look at, judged by their types alone: those that change, those
//! that could hold the address of something that moves, and those that lead to either. This is what
//! keeps its work from growing with the rest of the program's data.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::casts::{self, Cast};
use super::link::{Indirection, Link, Links, Parts, Reference, Referent};
use super::types::Pair;
use super::{Request, summary};
use crate::abi::Shape;
use crate::storage::Type;

pub struct Scope {
    pairs: FxHashSet<Pair>,
    /// Whether some reference gives what it leads to another type.
    pub retypes: bool,
    /// In the order of their addresses.
    pub casts: Vec<Cast>,
}

/// The types of the values that may move.
#[derive(Default)]
struct Moving {
    whole: FxHashSet<Type>,
    /// With all that lies in their own bytes.
    parts: FxHashSet<Type>,
}

impl Moving {
    fn add(&mut self, ty: Type) {
        self.whole.insert(ty);
        let mut waiting = vec![ty];
        while let Some(part) = waiting.pop() {
            if self.parts.insert(part) {
                waiting.extend(part.members());
            }
        }
    }

    fn may_hold(&self, reference: &Reference, request: &Request<'_>) -> bool {
        let is_anywhere =
            |name: &str| !self.whole.is_empty() && request.cast_targets.contains(name);
        match reference.referent {
            Referent::Unknown | Referent::Innermost => !self.whole.is_empty(),
            Referent::Bytes => is_anywhere("u8") || self.parts.iter().any(|part| part.is_byte()),
            Referent::Values(pair) if reference.indirection == Indirection::Storage => {
                self.whole.contains(&pair.old)
            }
            Referent::Values(pair) => self.parts.contains(&pair.old) || is_anywhere(&pair.old.name),
        }
    }
}

/// Whether a value may have the address of typed storage, or of code that can be stale.
fn holds_addresses(ty: Type) -> bool {
    match ty.shape() {
        Shape::String
        | Shape::Pointer(_)
        | Shape::Function
        | Shape::Callback
        | Shape::Coroutine
        | Shape::Slice(_)
        | Shape::Vec(_)
        | Shape::Map { .. } => true,
        Shape::Array { .. } | Shape::Struct { .. } | Shape::Union { .. } | Shape::Enum { .. } => {
            ty.members().into_iter().any(holds_addresses)
        }
        Shape::Unit
        | Shape::Bool
        | Shape::Signed
        | Shape::Unsigned
        | Shape::Float
        | Shape::Closure
        | Shape::Arena
        | Shape::Form => false,
    }
}

impl Scope {
    /// `blocks` are the types of all that there is, and `displaced` those of roots that move
    /// whatever their types.
    pub fn new(
        links: &mut Links<'_>,
        blocks: Vec<Pair>,
        displaced: &[Type],
        request: &Request<'_>,
    ) -> Self {
        // First every pair that there could be a value of, with the pairs that hold it or lead to it.
        let mut all = Vec::<Arc<Link>>::new();
        let mut holders = FxHashMap::<Pair, Vec<Pair>>::default();
        let casts = casts::all(links.succession);
        let blocks = blocks.into_iter().chain(casts.iter().map(|cast| cast.types));
        let mut waiting = Vec::from_iter(blocks.map(|pair| (pair, None)));
        let (mut moving, mut retypes) = (Moving::default(), false);
        displaced.iter().for_each(|&ty| moving.add(ty));
        while let Some((pair, holder)) = waiting.pop() {
            let is_new = !holders.contains_key(&pair);
            holders.entry(pair).or_default().extend(holder);
            if !is_new {
                continue;
            }
            let link = links.of(pair);
            if !link.keeps_bytes {
                moving.add(pair.old);
            }
            let mut hold = |part| waiting.push((part, Some(pair)));
            match link.parts {
                Parts::Reference(Reference {
                    referent: Referent::Values(referent),
                    retypes: it,
                    ..
                }) => {
                    hold(referent);
                    if it {
                        retypes = true;
                        moving.add(referent.old);
                    }
                }
                Parts::Elements { link: ref element, .. } => hold(element.types),
                _ => link.kept_fields().for_each(|field| hold(field.types)),
            }
            all.push(link);
        }

        // Then those that matter by themselves, and all their holders.
        let any_stale = !request.stale_functions.is_empty();
        let matters = |link: &&Arc<Link>| match &link.parts {
            _ if !link.keeps_bytes || !summary::edits(link).is_empty() => true,
            Parts::Reference(reference) => moving.may_hold(reference, request),
            Parts::Function => any_stale,
            Parts::Union => {
                (any_stale || !moving.whole.is_empty()) && holds_addresses(link.types.old)
            }
            Parts::Plain
            | Parts::Number(..)
            | Parts::Unrelated
            | Parts::Elements { .. }
            | Parts::Fields(_)
            | Parts::Variants(..) => false,
        };
        let mut waiting = Vec::from_iter(all.iter().filter(matters).map(|link| link.types));
        let mut pairs = FxHashSet::default();
        while let Some(pair) = waiting.pop() {
            if pairs.insert(pair) {
                waiting.extend(&holders[&pair]);
            }
        }
        Self { pairs, retypes, casts }
    }

    pub fn has(&self, types: Pair) -> bool {
        self.pairs.contains(&types)
    }
}
