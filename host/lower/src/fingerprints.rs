//! Hashes of types that cover every name and offset that can be reached from them. They are the
//! same in every process. `describe` says why they are not hashes of descriptors.
//!
//! Types that reach each other share one hash of all that they reach, so a world whose every part
//! points back to it is hashed once. Tarjan's algorithm finds those groups.

use std::fmt::Write;
use std::sync::Mutex;

use flan_check::{Field, Type};
use flan_runtime::abi::{hash_step, type_id};
use flan_runtime::storage::TypeId;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Fingerprints(Mutex<FxHashMap<Type, u64>>);

impl Fingerprints {
    pub fn of(&self, ty: Type) -> u64 {
        let mut known = self.0.lock().expect("hashing does not panic");
        if !known.contains_key(&ty) {
            hash_all_from(ty, &mut known);
        }
        known[&ty]
    }

    /// Equal for two lists of types if they have the same layouts.
    pub(crate) fn of_all(&self, types: impl Iterator<Item = Type>) -> u64 {
        types.fold(0, |hash, ty| hash_step(hash, self.of(ty)))
    }

    /// What the running program calls a type.
    pub fn id(&self, ty: Type) -> TypeId {
        TypeId(self.of(ty))
    }
}

fn neighbours(ty: Type) -> impl Iterator<Item = Type> {
    ty.kind().parts().chain(ty.member_types())
}

fn hash_all_from(root: Type, known: &mut FxHashMap<Type, u64>) {
    // The types that are met and not yet hashed, and the place of each among them.
    let (mut open, mut places) = (vec![root], FxHashMap::from_iter([(root, 0)]));
    // Each step has a type's place, the earliest place that it reaches, and what is left to visit.
    let mut path = vec![(0, 0, neighbours(root))];
    while let Some((place, earliest, rest)) = path.last_mut() {
        match rest.next() {
            Some(next) if known.contains_key(&next) => {}
            Some(next) if let Some(&met) = places.get(&next) => *earliest = met.min(*earliest),
            Some(next) => {
                places.insert(next, open.len());
                path.push((open.len(), open.len(), neighbours(next)));
                open.push(next);
            }
            None => {
                let (place, earliest) = (*place, *earliest);
                path.pop();
                if earliest == place {
                    hash_group(&open.split_off(place), known);
                } else if let Some((_, outer, _)) = path.last_mut() {
                    *outer = earliest.min(*outer);
                }
            }
        }
    }
}

/// Hashes types that reach each other, and otherwise only what is `known`.
fn hash_group(group: &[Type], known: &mut FxHashMap<Type, u64>) {
    let with_outsiders = |&ty: &Type| {
        neighbours(ty).filter_map(|it| known.get(&it).copied()).fold(own_hash(ty), hash_step)
    };
    let hashes = Vec::from_iter(group.iter().map(with_outsiders));
    // A sum does not depend on where the group was entered.
    let whole = hashes.iter().fold(0, |sum: u64, &hash| sum.wrapping_add(hash));
    known.extend(
        group.iter().zip(hashes).map(|(&ty, hash)| (ty, hash_step(hash_step(0, whole), hash))),
    );
}

fn own_hash(ty: Type) -> u64 {
    let is_union = matches!(ty.shape(), flan_check::Shape::Union(_));
    // A type that has been renamed keeps its link name.
    let mut text = format!("{ty} {ty:#} {is_union} {} {};", ty.size(), ty.align());
    let variants = ty.variants().iter().map(|variant| (Some(variant), &*variant.fields));
    for (variant, fields) in variants.chain([(None, ty.fields())]) {
        let variant = variant.map(|variant| (variant.name, variant.tag, ty.tag_type()));
        write!(text, "{variant:?}").expect("a String has room");
        for Field { name, ty, offset, bits, .. } in fields {
            write!(text, " {name} {ty:#} {offset} {bits:?}").expect("a String has room");
        }
    }
    type_id(&text)
}
