//! Random edits to types.

use fastrand::Rng;

use super::model::*;

impl Schema {
    /// Each definition gets at most one edit, so that no deletion and addition add up to a rename.
    pub fn edited(&self, random: &mut Rng) -> Self {
        let mut new = self.clone();
        for owner in random.choose_multiple(0..=DEFINITIONS, random.clone().usize(1..4)) {
            match new.definitions.get_mut(owner) {
                None => edit_type(&mut new.globals[random.usize(..GLOBALS.len())].1, random, owner),
                Some(Definition::Struct(fields)) => edit_fields(fields, random, owner),
                Some(Definition::Enum(variants)) => {
                    let index = random.usize(..variants.len());
                    let added = (format!("V{}", random.u32(..)), random_fields(random, owner, 2));
                    match random.u8(..7) {
                        0 => variants.insert(index, added),
                        1 => variants.push(added),
                        2 if variants.len() > 1 => drop(variants.remove(index)),
                        3 => random.shuffle(variants),
                        4 => variants[index].0.push('\''),
                        _ => edit_fields(&mut variants[index].1, random, owner),
                    }
                }
            }
        }
        new
    }
}

fn edit_fields(fields: &mut Fields, random: &mut Rng, owner: usize) {
    let index = random.usize(..fields.len().max(1));
    match random.u8(..if fields.is_empty() { 1 } else { 7 }) {
        0 | 1 => fields.insert(index, (format!("f{}", random.u32(..)), random_type(random, owner))),
        2 => drop(fields.remove(index)),
        3 => random.shuffle(fields),
        4 => fields[index].0.push('\''),
        _ => edit_type(&mut fields[index].1, random, owner),
    }
}

/// A pointer or slice is never aimed at another type.
fn edit_type(ty: &mut Type, random: &mut Rng, owner: usize) {
    match ty {
        Type::Pointer(_) | Type::Slice(_) => {}
        _ if random.u8(..8) == 0 => {
            let other = std::iter::repeat_with(|| random_type(random, owner));
            let is_plain = |it: &Type| {
                !["Pointer", "Slice", "Named"].iter().any(|word| format!("{it:?}").contains(word))
            };
            *ty = other.into_iter().find(is_plain).unwrap();
        }
        _ if ty.is_number() => *ty = random_number(random, owner >= KEYS),
        Type::Array(count, _) if random.bool() => *count = random.usize(..5),
        Type::Map(key, _) if random.bool() => edit_type(key, random, KEYS - 1),
        Type::Array(_, inner) | Type::Option(inner) => edit_type(inner, random, owner),
        Type::Vec(inner) | Type::Map(_, inner) => edit_type(inner, random, DEFINITIONS),
        _ => {}
    }
}
