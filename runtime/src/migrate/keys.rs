//! Rebuilds a Map's table after its keys have changed layout, and so their hashes.

use super::address::Address;
use super::types::Type;
use crate::abi::{Shape, hash_step};
use crate::native::{map, strings};

/// What `=` and the hash see of a key, in order.
#[derive(PartialEq)]
enum Scalar {
    Bits(u64),
    Text(&'static [u8]),
}

fn flatten(ty: Type<'_>, key: Address, scalars: &mut Vec<Scalar>) {
    match *ty.shape() {
        Shape::String => scalars.push(Scalar::Text(key.read::<Address>().bytes(key.at(8).read()))),
        Shape::Array { element, count } => {
            let element = ty.inner(element);
            (0..count as usize)
                .for_each(|index| flatten(element, key.at(index * element.size()), scalars));
        }
        Shape::Struct { .. } | Shape::Enum { .. } => {
            scalars.extend(ty.tag_at(key).map(Scalar::Bits));
            for field in ty.fields_at(key) {
                flatten(ty.inner(field.node), key.at(field.offset as usize), scalars);
            }
        }
        _ if ty.size() == 0 => {}
        _ => scalars.push(Scalar::Bits(key.unsigned(ty.size()))),
    }
}

/// The type of an entry's key, which is at its start.
pub fn key_type(entry: Type<'_>) -> Type<'_> {
    match entry.shape() {
        Shape::Struct { fields, .. } if !fields.is_empty() => entry.inner(fields[0].node),
        _ => entry,
    }
}

/// Files every entry in an empty table, or gives the index of one whose key equals an earlier
/// one's.
pub fn rehash(
    table: &mut [u64],
    entries: Address,
    len: usize,
    entry: Type<'_>,
) -> Result<(), usize> {
    let key = key_type(entry);
    let load = |index: usize, scalars: &mut Vec<Scalar>| {
        scalars.clear();
        flatten(key, entries.at(index * entry.size()), scalars);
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
    for (index, fingerprint) in fingerprints.into_iter().enumerate() {
        let is_repeat = map::candidates(table, fingerprint).any(|earlier| {
            load(index, &mut scalars);
            load(earlier, &mut others);
            scalars == others
        });
        if is_repeat {
            return Err(index);
        }
        map::file(table, fingerprint, index);
    }
    Ok(())
}
