//! Rebuilds a Map's table after its keys have changed, and so their hashes.

use super::convert::Outcome;
use super::link::{Link, Parts};
use super::obstacle::{Hindrance, Issue};
use super::scope::Scope;
use super::survey::Survey;
use crate::abi::{Shape, hash_step};
use crate::native::address::Address;
use crate::native::map::{self, RawMap};
use crate::native::strings;
use crate::storage::Type;

/// A Map's table, and the slots that it is to have.
pub struct RehashedTable {
    start: Address,
    slots: Vec<u64>,
}

impl RehashedTable {
    /// Exchanges the two. Doing it again undoes it.
    pub fn swap(&mut self) {
        // SAFETY: it is the table of a live Map, and `rehash_all` made as many slots as that has.
        unsafe {
            std::ptr::swap_nonoverlapping(
                self.start.pointer(),
                self.slots.as_mut_ptr(),
                self.slots.len(),
            )
        }
    }
}

/// What `=` and the hash see of a key, in order.
#[derive(PartialEq)]
enum Scalar {
    Bits(u64),
    Text(&'static [u8]),
}

fn flatten(ty: Type, key: Address, scalars: &mut Vec<Scalar>) {
    match *ty.shape() {
        Shape::String => scalars.push(Scalar::Text(key.read::<Address>().bytes(key.view_len()))),
        Shape::Array { element, count } => {
            let element = Type::at(element);
            (0..count as usize)
                .for_each(|index| flatten(element, key.at(index * element.size()), scalars));
        }
        Shape::Struct { .. } | Shape::Enum { .. } => {
            scalars.extend(ty.tag_at(key).map(Scalar::Bits));
            for field in ty.fields_at(key) {
                let ty = field.ty();
                match field.bits_at(key) {
                    // Compiled code hashes it as a whole value of its type.
                    Some(number) => {
                        let mask = u64::MAX >> (64 - 8 * ty.size());
                        scalars.push(Scalar::Bits(number as u64 & mask));
                    }
                    None => flatten(ty, key.at(field.start()), scalars),
                }
            }
        }
        Shape::Unit => {}
        Shape::Bool
        | Shape::Signed
        | Shape::Unsigned
        | Shape::Float
        | Shape::Pointer(_)
        | Shape::Function
        | Shape::Closure
        | Shape::Callback
        | Shape::Coroutine
        | Shape::Slice(_)
        | Shape::Vec(_)
        | Shape::Map { .. }
        | Shape::Arena
        | Shape::Form
        | Shape::Union { .. } => scalars.push(Scalar::Bits(key.unsigned(ty.size()))),
    }
}

/// Whether a key's hash may change: by its layout, or by an address that it holds.
fn may_change(key: &Link, scope: &Scope) -> bool {
    match &key.parts {
        _ if !key.keeps_bytes => true,
        Parts::Reference(_) => scope.has(key.types) && *key.types.old.shape() != Shape::String,
        Parts::Elements { link, .. } => may_change(link, scope),
        Parts::Fields(_) | Parts::Variants(..) => key.kept_fields().any(|it| may_change(it, scope)),
        Parts::Plain | Parts::Function | Parts::Union | Parts::Number(..) | Parts::Unrelated => {
            false
        }
    }
}

/// The new tables. The patches must be in place.
pub fn rehash_all(survey: &Survey, scope: &Scope, outcome: &mut Outcome) -> Vec<RehashedTable> {
    let mut tables = Vec::new();
    for (tract, extent) in survey.tracts.iter().zip(&outcome.extents) {
        let Some((table, Parts::Fields(entry))) =
            tract.run().and_then(|run| Some((run.table?, &tract.link.parts)))
        else {
            continue;
        };
        let Some((_, _, key)) = entry.kept().next().filter(|it| may_change(it.2, scope)) else {
            continue;
        };
        // SAFETY: a Map's table lasts as long as its entries do, and the target has been filled.
        let [start, old, new] = [table, tract.start, survey.targets[tract.targets.start]]
            .map(|it| unsafe { Address::new(it) });
        // The table has the true length, which a copy of the Map may not.
        let mut slots = vec![0; RawMap::table_size(tract.count) / size_of::<u64>()];
        let len = (0..slots.len())
            .filter(|index| start.at(size_of::<u64>() * index).read::<u64>() != 0)
            .count();
        if extent.len >= Some(len) {
            let repeats = rehash(&mut slots, new, len, tract.link.types.new.size(), key);
            // A dangling pointer may equal another's new address, and is no obstacle.
            outcome.issues.extend(repeats.into_iter().filter(|_| !key.keeps_bytes).map(|index| {
                Issue {
                    address: old.at(index * tract.link.types.old.size()),
                    bits: None,
                    types: key.types,
                    hindrance: Hindrance::RepeatedKey,
                }
            }));
            tables.push(RehashedTable { start, slots });
        }
    }
    tables
}

/// Files every entry in an empty table, and gives the indices of those whose keys equal earlier
/// ones.
fn rehash(table: &mut [u64], entries: Address, len: usize, size: usize, key: &Link) -> Vec<usize> {
    let (keeps_repeats, key) = (key.keeps_bytes, key.types.new);
    let load = |index: usize, scalars: &mut Vec<Scalar>| {
        scalars.clear();
        flatten(key, entries.at(index * size), scalars);
    };
    let (mut scalars, mut others) = (Vec::new(), Vec::new());
    // Hashing comes first, so that the table's cache misses can overlap.
    let fingerprints: Vec<u64> = (0..len)
        .map(|index| {
            load(index, &mut scalars);
            map::fingerprint(scalars.iter().fold(map::seed(), |hash, scalar| match *scalar {
                Scalar::Bits(bits) => hash_step(hash, bits),
                Scalar::Text(text) => hash_step(hash, strings::hash(text)),
            }))
        })
        .collect();
    let mut repeats = Vec::new();
    for (index, fingerprint) in fingerprints.into_iter().enumerate() {
        let is_repeat = map::candidates(table, fingerprint).any(|earlier| {
            load(index, &mut scalars);
            load(earlier, &mut others);
            scalars == others
        });
        if is_repeat {
            repeats.push(index);
        }
        // Many equal keys would each be probed past all the others, for a change that is refused.
        if !is_repeat || keeps_repeats {
            map::file(table, fingerprint, index);
        }
    }
    repeats
}
