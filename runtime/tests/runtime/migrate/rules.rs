//! The rules of migration, stated over objects and names.

use std::collections::{BTreeMap, BTreeSet};

use super::model::{Fields, Schema, Type};
use super::world::{Form, Object, Reference, Step, Value, World};

/// What can start afresh when a value would be lost.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fresh {
    /// By the numbers of its definition and the names of its variant and itself.
    Field(usize, String, String),
    Local(usize),
}

/// About half of the numbers in definitions have a default.
pub fn default_of(owner: &Type, name: &str, ty: &Type) -> Option<Value> {
    let has_one = matches!(owner, Type::Named(_))
        && ty.is_number()
        && name.bytes().map(u32::from).sum::<u32>() % 2 == 0;
    has_one.then_some(if let Type::Float(_) = ty { Value::Float(2.5) } else { Value::Integer(77) })
}

/// An empty slice counts as zero, wherever it is.
fn is_zero(schema: &Schema, ty: &Type, value: &Value) -> bool {
    match (value, schema.zero(ty)) {
        (Value::Reference(reference), _) => reference.len == 0,
        (Value::Record(variant, _), Value::Record(first, _)) if *variant != first => false,
        (Value::Record(..) | Value::Items(_), _) => {
            schema.parts(ty, value).iter().all(|(_, ty, part)| is_zero(schema, ty, part))
        }
        (_, zero) => *value == zero,
    }
}

fn is_same_member(old: &str, new: &str) -> bool {
    old.trim_end_matches('\'') == new.trim_end_matches('\'')
}

pub enum Expected {
    /// The objects that nothing can reach have no items, and a local that is left out is zero.
    Migrated(World, BTreeSet<usize>),
    /// With one of the values that are in the way.
    Refused(String),
    /// Only pointers lead to this Vec's storage, so how much of it counts is not modelled.
    Headless(usize),
}

/// What a migration to the `new` schema should give.
pub fn expect(world: &World, new: &Schema) -> Expected {
    let mut fresh = BTreeSet::new();
    loop {
        let mut rules = Rules {
            world,
            new,
            fresh: &fresh,
            objects: BTreeMap::new(),
            waiting: Vec::new(),
            references: Vec::new(),
            losses: Vec::new(),
        };
        if let Some(headless) = rules.carry_all() {
            return Expected::Headless(headless);
        }
        let Rules { objects, losses, .. } = rules;
        if losses.iter().any(|loss| loss.0.is_some()) {
            fresh.extend(losses.into_iter().filter_map(|loss| loss.0));
            continue;
        }
        if let Some((_, loss)) = losses.first() {
            return Expected::Refused(loss.clone());
        }
        let mut after = World { schema: new.clone(), ..world.clone() };
        for (index, object) in after.objects.iter_mut().enumerate() {
            (object.ty, object.items) =
                objects.get(&index).cloned().unwrap_or((object.ty.clone(), Vec::new()));
        }
        let ended = fresh
            .into_iter()
            .filter_map(|it| if let Fresh::Local(root) = it { Some(root) } else { None });
        return Expected::Migrated(after, ended.collect());
    }
}

struct Rules<'a> {
    world: &'a World,
    new: &'a Schema,
    fresh: &'a BTreeSet<Fresh>,
    /// The new type and items of each object that has been reached.
    objects: BTreeMap<usize, (Type, Vec<Value>)>,
    waiting: Vec<(usize, Option<Fresh>)>,
    /// Each with the type that it is to lead to.
    references: Vec<(Reference, Type, Option<Fresh>)>,
    losses: Vec<(Option<Fresh>, String)>,
}

impl Rules<'_> {
    fn carry_all(&mut self) -> Option<usize> {
        let world = self.world;
        let mut keepers = Vec::new();
        for (root, (&object, (name, ty))) in world.roots.iter().zip(&self.new.globals).enumerate() {
            let local = name.starts_with('l').then_some(Fresh::Local(root));
            if local.as_ref().is_some_and(|it| self.fresh.contains(it)) {
                self.objects.insert(object, (ty.clone(), vec![self.new.zero(ty)]));
            } else {
                self.losses.extend(
                    local
                        .clone()
                        .filter(|_| !self.are_related(&world.objects[object].ty, ty))
                        .map(|it| (Some(it), name.clone())),
                );
                self.reach(object, ty, local);
            }
            if let (true, [Value::Reference(view)]) =
                (name.starts_with('k'), &world.objects[object].items[..])
            {
                keepers.push(view.object);
            }
        }
        let held = (0..world.objects.len())
            .filter(|&object| world.objects[object].is_given && !world.objects[object].is_dead);
        let (viewed, blocks): (Vec<_>, Vec<_>) =
            keepers.into_iter().chain(held).partition(|&object| world.objects[object].grows());
        for object in blocks.into_iter().chain(viewed).map(Some).chain([None]) {
            self.drain();
            object.inspect(|&object| _ = self.reach(object, &world.objects[object].ty, None));
        }
        for (reference, wanted, fallback) in std::mem::take(&mut self.references) {
            let object = &world.objects[reference.object];
            match self.objects.get(&reference.object) {
                _ if object.is_dead || reference.len == 0 => {}
                None => return Some(reference.object),
                Some((ty, _)) => {
                    let has_ended = matches!(object.form, Form::Root(root) if self.fresh.contains(&Fresh::Local(root)));
                    if has_ended || self.follow(&reference, ty).is_none_or(|(_, ty)| ty != wanted) {
                        self.losses.push((fallback, format!("{reference:?}")));
                    }
                }
            }
        }
        let types =
            BTreeMap::from_iter(self.objects.iter().map(|(&object, (ty, _))| (object, ty.clone())));
        let mut objects = std::mem::take(&mut self.objects);
        objects
            .values_mut()
            .flat_map(|(_, items)| items)
            .for_each(|item| self.reroute(item, &types));
        self.objects = objects;
        None
    }

    /// Says whether the object can have this type.
    fn reach(&mut self, object: usize, ty: &Type, fallback: Option<Fresh>) -> bool {
        let (known, _) = self.objects.entry(object).or_insert_with(|| {
            self.waiting.push((object, fallback));
            (ty.clone(), Vec::new())
        });
        known == ty
    }

    fn drain(&mut self) {
        while !self.waiting.is_empty() {
            let (index, fallback) = self.waiting.remove(0);
            let (Object { ty: from, items, form, .. }, to) =
                (&self.world.objects[index], self.objects[&index].0.clone());
            let items =
                Vec::from_iter(items.iter().map(|item| self.carry(item, from, &to, &fallback)));
            if let (Form::Map, Type::Entry(old, _), Type::Entry(new, _)) = (form, from, &to)
                && (0..items.len())
                    .any(|at| items[..at].iter().any(|it| it.key() == items[at].key()))
            {
                self.losses
                    .push((fallback.filter(|_| old != new), format!("a key of object {index}")));
            }
            self.objects.insert(index, (to, items));
        }
    }

    fn are_related(&self, from: &Type, to: &Type) -> bool {
        let kind = |schema: &Schema, ty: &Type| match ty {
            _ if ty.is_number() => "number".to_owned(),
            Type::Entry(..) | Type::Option(_) | Type::Named(_) => {
                format!("enum {}", schema.is_enum(ty))
            }
            _ => format!("{:?}", std::mem::discriminant(ty)),
        };
        kind(&self.world.schema, from) == kind(self.new, to)
    }

    /// The new name and fields of a variant, unless it is gone.
    fn new_variant(&self, name: &str, to: &Type) -> Option<(String, Fields)> {
        self.new.variants(to).into_iter().find(|it| is_same_member(name, &it.0))
    }

    /// What the new field could be reset to its default as, and whether it has been.
    fn reset(
        &self,
        owner: &Type,
        variant: &str,
        (name, to): &(String, Type),
        from: &Type,
    ) -> Option<(Fresh, bool)> {
        let &Type::Named(index) = owner else { return None };
        default_of(owner, name, to).filter(|_| from != to)?;
        let field = Fresh::Field(index, variant.into(), name.clone());
        Some((field.clone(), !from.is_number() || self.fresh.contains(&field)))
    }

    fn carry(&mut self, value: &Value, from: &Type, to: &Type, fallback: &Option<Fresh>) -> Value {
        let (old, fallback) = (&self.world.schema, &fallback.clone().filter(|_| from != to));
        let carried = match value {
            _ if !self.are_related(from, to) => {
                is_zero(old, from, value).then(|| self.new.zero(to))
            }
            _ if from.is_number() => convert(value, to),
            Value::Integer(_) | Value::Float(_) | Value::Text(_) | Value::Nil => {
                Some(value.clone())
            }
            &Value::Storage(object) => {
                let is_agreed = self.reach(object, &to.element(), fallback.clone());
                is_agreed.then_some(Value::Storage(object))
            }
            Value::Reference(reference) => {
                self.references.push((reference.clone(), to.element(), fallback.clone()));
                Some(value.clone())
            }
            Value::Items(items) => {
                let Type::Array(count, element) = to else { unreachable!() };
                let (kept, dropped) = items.split_at(items.len().min(*count));
                let mut items = Vec::from_iter(
                    kept.iter().map(|item| self.carry(item, &from.element(), element, fallback)),
                );
                items.resize(*count, self.new.zero(element));
                // What has no place is lost to its own type, which has not changed.
                let is_whole = dropped.iter().all(|item| is_zero(old, &from.element(), item));
                self.losses.extend((!is_whole).then(|| (fallback.clone(), format!("{dropped:?}"))));
                Some(Value::Items(items))
            }
            Value::Record(name, _) => self.new_variant(name, to).map(|(name, fields)| {
                let parts = old.parts(from, value);
                let values = fields.iter().map(|field @ (new_name, ty)| {
                    let default = || default_of(to, new_name, ty).unwrap_or(self.new.zero(ty));
                    let part = parts.iter().find(
                        |it| matches!(&it.0, Step::Field(_, it) if is_same_member(it, new_name)),
                    );
                    let value = match part
                        .map(|(_, from, part)| (from, part, self.reset(to, &name, field, from)))
                    {
                        None | Some((_, _, Some((_, true)))) => default(),
                        Some((from, part, reset)) => {
                            self.carry(part, from, ty, &reset.map(|it| it.0).or(fallback.clone()))
                        }
                    };
                    (new_name.clone(), value)
                });
                let values = values.collect();
                Value::Record(name, values)
            }),
        };
        carried.unwrap_or_else(|| {
            self.losses.push((fallback.clone(), format!("{value:?} as {to:?}")));
            self.new.zero(to)
        })
    }

    /// The route in an object whose elements become `to`, and the type there, unless that part is
    /// gone.
    fn follow(&self, reference: &Reference, to: &Type) -> Option<(Vec<Step>, Type)> {
        let (mut from, mut to, mut route) =
            (self.world.objects[reference.object].ty.clone(), to.clone(), Vec::new());
        for (step, left) in reference.route.iter().zip((0..reference.route.len()).rev()) {
            self.are_related(&from, &to).then_some(())?;
            match (step, &to) {
                (&Step::Element(index), &Type::Array(count, _)) => {
                    (index + if left == 0 { reference.len } else { 1 } <= count).then_some(())?;
                    (from, to) = (from.element(), to.element());
                    route.push(step.clone());
                }
                (Step::Field(variant, name), _) => {
                    let (_, old_fields) = self
                        .world
                        .schema
                        .variants(&from)
                        .into_iter()
                        .find(|it| it.0 == *variant)?;
                    let (variant, fields) = self.new_variant(variant, &to)?;
                    let field = fields.into_iter().find(|it| is_same_member(name, &it.0))?;
                    from = old_fields.into_iter().find(|it| it.0 == *name)?.1;
                    (!matches!(self.reset(&to, &variant, &field, &from), Some((_, true))))
                        .then_some(())?;
                    route.push(Step::Field(variant, field.0));
                    to = field.1;
                }
                _ => return None,
            }
        }
        Some((route, to))
    }

    fn reroute(&self, value: &mut Value, types: &BTreeMap<usize, Type>) {
        match value {
            Value::Reference(reference) => {
                if let Some((route, _)) =
                    types.get(&reference.object).and_then(|ty| self.follow(reference, ty))
                {
                    reference.route = route;
                }
            }
            Value::Items(items) => items.iter_mut().for_each(|item| self.reroute(item, types)),
            Value::Record(_, fields) => {
                fields.values_mut().for_each(|field| self.reroute(field, types))
            }
            _ => {}
        }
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
