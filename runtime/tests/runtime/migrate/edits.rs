//! Random edits to types, and the rules of migration stated over trees.

use fastrand::Rng;

use super::model::*;

impl Schema {
    pub fn edited(&self, random: &mut Rng) -> Self {
        let mut new = self.clone();
        for _ in 0..random.usize(1..4) {
            let owner = random.usize(..=DEFINITIONS);
            match new.definitions.get_mut(owner) {
                None => edit_type(&mut new.globals[random.usize(..6)].1, random, owner),
                Some(Definition::Struct(fields) | Definition::Union(fields)) => {
                    edit_fields(fields, random, owner)
                }
                Some(Definition::Enum(variants)) => {
                    let index = random.usize(..variants.len());
                    match random.u8(..5) {
                        0 => variants.insert(
                            index,
                            (format!("V{}", random.u32(..)), random_fields(random, owner, 2)),
                        ),
                        1 if variants.len() > 1 => drop(variants.remove(index)),
                        2 => random.shuffle(variants),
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
    match random.u8(..if fields.is_empty() { 1 } else { 5 }) {
        0 => fields.insert(index, (format!("f{}", random.u32(..)), random_type(random, owner))),
        1 => drop(fields.remove(index)),
        2 => random.shuffle(fields),
        _ => edit_type(&mut fields[index].1, random, owner),
    }
}

fn edit_type(ty: &mut Type, random: &mut Rng, owner: usize) {
    match ty {
        _ if random.u8(..8) == 0 => *ty = random_type(random, owner),
        Type::Signed(_) | Type::Unsigned(_) | Type::Float(_) => {
            *ty = random_number(random, owner >= KEYS)
        }
        Type::Array(count, _) if random.bool() => *count = random.usize(..5),
        Type::Map(key, _) if random.bool() => edit_type(key, random, KEYS - 1),
        Type::Array(_, inner) | Type::Option(inner) => edit_type(inner, random, owner),
        Type::Vec(inner) | Type::Map(_, inner) => edit_type(inner, random, DEFINITIONS),
        _ => {}
    }
}

type Side<'a> = (&'a Schema, &'a Type);

/// What a value becomes, or `None` if something would be lost.
pub fn carry(value: &Value, (old, from): Side, (new, to): Side) -> Option<Value> {
    let is_number = |ty: &Type| matches!(ty, Type::Signed(_) | Type::Unsigned(_) | Type::Float(_));
    let each = |items: &[Value]| -> Option<Vec<_>> {
        items.iter().map(|item| carry(item, (old, &from.element()), (new, &to.element()))).collect()
    };
    match (value, from, to) {
        (_, Type::Bool, Type::Bool) | (_, Type::String, Type::String) => Some(value.clone()),
        _ if is_number(from) && is_number(to) => convert(value, to),
        (Value::Items(items), Type::Array(..), Type::Array(count, element)) => {
            let (kept, dropped) = items.split_at(items.len().min(*count));
            let mut items = each(kept)?;
            items.resize(*count, new.zero(element));
            dropped
                .iter()
                .all(|item| *item == old.zero(&from.element()))
                .then_some(Value::Items(items))
        }
        (Value::Items(items), Type::Vec(_), Type::Vec(_)) => each(items).map(Value::Items),
        (Value::Items(items), Type::Map(..), Type::Map(..)) => {
            let items = each(items)?;
            let is_first =
                |index: usize| items[..index].iter().all(|it| it.key() != items[index].key());
            (0..items.len()).all(is_first).then_some(Value::Items(items))
        }
        (Value::Record(name, values), ..)
            if !new.variants(to).is_empty() && old.is_enum(from) == new.is_enum(to) =>
        {
            let fields = |schema: &Schema, ty| {
                Some(schema.variants(ty).into_iter().find(|it| it.0 == *name)?.1)
            };
            let (old_fields, new_fields) = (fields(old, from)?, fields(new, to)?);
            let is_one_type =
                from == to || !matches!(from, Type::Named(_)) && !matches!(to, Type::Named(_));
            let mut result: std::collections::BTreeMap<_, _> =
                new_fields.iter().map(|(name, ty)| (name.clone(), new.zero(ty))).collect();
            for (field, from) in &old_fields {
                match new_fields.iter().find(|it| it.0 == *field) {
                    Some((_, to)) => {
                        _ = result
                            .insert(field.clone(), carry(&values[field], (old, from), (new, to))?)
                    }
                    None if is_one_type || values[field] == old.zero(from) => {}
                    None => return None,
                }
            }
            Some(Value::Record(name.clone(), result))
        }
        _ => (*value == old.zero(from)).then(|| new.zero(to)),
    }
}

fn convert(value: &Value, to: &Type) -> Option<Value> {
    // Every number in these tests is a whole count of halves.
    let halves = match *value {
        Value::Integer(integer) => 2 * integer,
        Value::Float(float) => (2.0 * float) as i128,
        _ => panic!("{value:?} is no number"),
    };
    let significant_bits =
        128 - (halves.unsigned_abs() >> halves.trailing_zeros().min(127)).leading_zeros();
    let whole = Some(halves / 2).filter(|_| halves % 2 == 0);
    match *to {
        Type::Float(size) => (significant_bits <= if size == 4 { 24 } else { 53 })
            .then_some(Value::Float(halves as f64 / 2.0)),
        Type::Signed(size) => {
            whole.filter(|it| matches!(it >> (8 * size - 1), 0 | -1)).map(Value::Integer)
        }
        _ => whole
            .filter(|it| matches!(*to, Type::Unsigned(size) if it >> (8 * size) == 0))
            .map(Value::Integer),
    }
}
