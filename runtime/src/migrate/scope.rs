//! Which values a migration must look at, judged by their types alone: those that change, those
//! that could hold the address of something that moves, and those that lead to either. This is what
//! keeps its work from growing with the rest of the program's data.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::casts::{self, Cast};
use super::link::{Form, Link, Links, Parts, Reference, Target};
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
        match reference.target {
            Target::Unknown | Target::Innermost => !self.whole.is_empty(),
            Target::Bytes => is_anywhere("u8") || self.parts.iter().any(|part| part.is_byte()),
            Target::Values(pair) if reference.form == Form::Storage => {
                self.whole.contains(&pair.old)
            }
            Target::Values(pair) => self.parts.contains(&pair.old) || is_anywhere(&pair.old.name),
        }
    }
}

fn holds_addresses(ty: Type) -> bool {
    use Shape::{Callback, Coroutine, Function, Map, Pointer, Slice, String, Vec};
    matches!(
        ty.shape(),
        String | Pointer(_) | Function | Callback | Coroutine | Slice(_) | Vec(_) | Map { .. }
    ) || ty.members().into_iter().any(holds_addresses)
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
        let (mut all, mut holders) =
            (Vec::<Arc<Link>>::new(), FxHashMap::<_, Vec<Pair>>::default());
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
                    target: Target::Values(target), retypes: it, ..
                }) => {
                    hold(target);
                    if it {
                        retypes = true;
                        moving.add(target.old);
                    }
                }
                Parts::Elements { link: ref element, .. } => hold(element.types),
                _ => link.records().iter().flat_map(|it| it.kept()).for_each(|it| hold(it.2.types)),
            }
            all.push(link);
        }

        let any_stale = !request.stale_functions.is_empty();
        let matters = |link: &&Arc<Link>| match &link.parts {
            _ if !link.keeps_bytes || !summary::edits(link).is_empty() => true,
            Parts::Reference(reference) => moving.may_hold(reference, request),
            Parts::Function => any_stale,
            Parts::Union => {
                (any_stale || !moving.whole.is_empty()) && holds_addresses(link.types.old)
            }
            _ => false,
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
