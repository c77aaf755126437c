//! A program's data as a graph of objects, with no addresses, and random ones.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::model::{DEFINITIONS, GLOBALS, Schema, Type};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Also a bool.
    Integer(i128),
    Float(f64),
    Text(String),
    /// An Array.
    Items(Vec<Value>),
    /// A variant's name, or none for a struct, and the fields.
    Record(String, BTreeMap<String, Value>),
    /// A Vec or Map, by the object that has its elements.
    Storage(usize),
    Reference(Reference),
    /// A nil pointer, or a slice, Vec or Map that is zero.
    Nil,
}

/// A pointer, or a slice of `len`.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub object: usize,
    /// The object's length stands for its end.
    pub index: usize,
    pub route: Vec<Step>,
    pub len: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Element(usize),
    /// The names of a variant and of a field.
    Field(String, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// The global or local at this index.
    Root(usize),
    Single,
    Elements,
    Vec,
    Map,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub form: Form,
    pub ty: Type,
    pub items: Vec<Value>,
    pub in_arena: bool,
    /// It has been freed, or its arena has been reset.
    pub is_dead: bool,
    /// C has been given its address.
    pub is_given: bool,
}

#[derive(Clone, Debug)]
pub struct World {
    pub schema: Schema,
    pub objects: Vec<Object>,
    /// The object of each of the schema's globals.
    pub roots: Vec<usize>,
}

impl Object {
    pub fn new(form: Form, ty: Type, items: Vec<Value>) -> Self {
        Self { form, ty, items, in_arena: false, is_dead: false, is_given: false }
    }

    pub fn grows(&self) -> bool {
        matches!(self.form, Form::Vec | Form::Map)
    }
}

impl Value {
    /// The key of a Map's entry.
    pub fn key(&self) -> &Self {
        let Self::Record(_, fields) = self else { panic!("{self:?} is no entry") };
        &fields["key"]
    }
}

impl Schema {
    pub fn zero(&self, ty: &Type) -> Value {
        match ty {
            Type::Bool | Type::Signed(_) | Type::Unsigned(_) => Value::Integer(0),
            Type::Float(_) => Value::Float(0.0),
            Type::String => Value::Text(String::new()),
            Type::Array(count, element) => Value::Items(vec![self.zero(element); *count]),
            Type::Vec(_) | Type::Map(..) | Type::Pointer(_) | Type::Slice(_) => Value::Nil,
            Type::Entry(..) | Type::Option(_) | Type::Named(_) => {
                let (name, fields) = self.variants(ty).remove(0);
                Value::Record(
                    name,
                    fields.into_iter().map(|(name, ty)| (name, self.zero(&ty))).collect(),
                )
            }
        }
    }

    /// The parts of a value, each with the step to it and its type.
    pub fn parts<'a>(&self, ty: &Type, value: &'a Value) -> Vec<(Step, Type, &'a Value)> {
        match value {
            Value::Items(items) => items
                .iter()
                .zip(0..)
                .map(|(item, at)| (Step::Element(at), ty.element(), item))
                .collect(),
            Value::Record(variant, values) => {
                let (_, fields) =
                    self.variants(ty).into_iter().find(|it| it.0 == *variant).unwrap();
                fields
                    .into_iter()
                    .map(|(name, ty)| {
                        (Step::Field(variant.clone(), name.clone()), ty, &values[&name])
                    })
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}

impl World {
    pub fn random(random: &mut Rng) -> Self {
        let schema = Schema::random(random);
        let mut world = Self { schema: schema.clone(), objects: Vec::new(), roots: Vec::new() };
        for (index, (_, ty)) in schema.globals.iter().enumerate() {
            let object = world.add_random(Form::Root(index), ty, 1, random, 3);
            world.roots.push(object);
        }
        let mut blocks = Vec::new();
        for _ in 0..random.usize(3..14) {
            let (form, count) = if random.u8(..3) > 0 {
                (Form::Single, 1)
            } else {
                (Form::Elements, random.usize(1..5))
            };
            let ty = Type::Named(random.usize(..DEFINITIONS));
            // What dies holds no Vec, which would outlive it.
            let is_dead = random.u8(..6) == 0;
            let object = world.add_random(form, &ty, count, random, if is_dead { 0 } else { 2 });
            world.objects[object].is_dead = is_dead;
            blocks.push(object);
        }
        // Of the live blocks, most have a root, some are held only by C, and the rest have leaked.
        let mut leaked = Vec::new();
        for object in
            blocks.into_iter().filter(|&object| !world.objects[object].is_dead).collect::<Vec<_>>()
        {
            match random.u8(..6) {
                0 => leaked.push(object),
                1 => world.objects[object].is_given = true,
                other => {
                    world.objects[object].is_given = other == 2;
                    world.keep(object);
                }
            }
        }
        world.connect(&leaked, random);
        world
    }

    /// Adds a global that views the whole of an object.
    pub fn keep(&mut self, object: usize) {
        let (Object { ty, items, .. }, index) = (&self.objects[object], self.roots.len());
        let (ty, view) = (
            Type::Slice(Box::new(ty.clone())),
            Reference { object, index: 0, route: Vec::new(), len: items.len() },
        );
        self.schema.globals.push((format!("k{index}"), ty.clone()));
        self.roots.push(self.objects.len());
        self.objects.push(Object::new(Form::Root(index), ty, vec![Value::Reference(view)]));
    }

    fn add_random(
        &mut self,
        form: Form,
        ty: &Type,
        count: usize,
        random: &mut Rng,
        depth: usize,
    ) -> usize {
        let mut items: Vec<Value> = Vec::new();
        for _ in 0..count {
            let item = self.random_value(ty, random, depth);
            // Keys that are pointers are chosen later.
            if form != Form::Map
                || *item.key() == Value::Nil
                || items.iter().all(|it| it.key() != item.key())
            {
                items.push(item);
            }
        }
        let in_arena = !matches!(form, Form::Root(_)) && random.u8(..4) == 0;
        self.objects.push(Object { in_arena, ..Object::new(form, ty.clone(), items) });
        self.objects.len() - 1
    }

    /// Vecs and Maps nest at most `depth` deep. Pointers and slices are nil.
    fn random_value(&mut self, ty: &Type, random: &mut Rng, depth: usize) -> Value {
        // Small and zero values are common, so that narrowing and dropping often succeed.
        let mut integer =
            || random.i64(..) >> if random.u8(..8) == 0 { random.u32(..64) } else { 60 };
        match ty {
            Type::Bool => Value::Integer((integer() & 1).into()),
            Type::Signed(size) => {
                Value::Integer((integer() << (64 - 8 * size) >> (64 - 8 * size)).into())
            }
            Type::Unsigned(size) => {
                Value::Integer((integer().unsigned_abs() & u64::MAX >> (64 - 8 * size)).into())
            }
            Type::Float(4) => Value::Float((integer() as f32 / 2.0).into()),
            Type::Float(_) => Value::Float(integer() as f64 / 2.0),
            Type::String => Value::Text("text".repeat(random.usize(..4))),
            Type::Array(count, element) => {
                let filled = random.usize(..=*count + 1);
                let item = |index| {
                    if index < filled {
                        self.random_value(element, random, depth)
                    } else {
                        self.schema.zero(element)
                    }
                };
                Value::Items((0..*count).map(item).collect())
            }
            Type::Pointer(_) | Type::Slice(_) => Value::Nil,
            Type::Vec(_) | Type::Map(..) if depth == 0 || random.u8(..4) == 0 => Value::Nil,
            Type::Vec(_) | Type::Map(..) => {
                let form = if let Type::Vec(_) = ty { Form::Vec } else { Form::Map };
                Value::Storage(self.add_random(
                    form,
                    &ty.element(),
                    random.usize(1..=depth + 2),
                    random,
                    depth - 1,
                ))
            }
            Type::Entry(..) | Type::Option(_) | Type::Named(_) => {
                let (name, fields) = random.choice(self.schema.variants(ty)).unwrap();
                let fields = fields
                    .into_iter()
                    .map(|(name, ty)| (name, self.random_value(&ty, random, depth)));
                Value::Record(name, fields.collect())
            }
        }
    }

    /// Every value that can be pointed to, with its type and the longest slice that can start
    /// there.
    pub fn places(&self, leaked: &[usize]) -> Vec<(Type, Reference)> {
        let mut places = Vec::new();
        for (object, Object { ty, items, form, .. }) in self.objects.iter().enumerate() {
            let whole =
                |index| Reference { object, index, route: Vec::new(), len: items.len() - index };
            let mut waiting = Vec::from_iter(
                items.iter().zip(0..).map(|(item, index)| (ty.clone(), item, whole(index))),
            );
            while let Some((ty, value, place)) = waiting.pop() {
                let parts = self.schema.parts(&ty, value);
                for (step, ty, part) in parts.iter().cloned() {
                    let len = if let Step::Element(index) = step { parts.len() - index } else { 1 };
                    waiting.push((
                        ty,
                        part,
                        Reference {
                            route: [&place.route[..], &[step]].concat(),
                            len,
                            ..place.clone()
                        },
                    ));
                }
                // Values of no size have no address of their own.
                places.extend((self.schema.size(&ty) > 0).then_some((ty, place)));
            }
            if matches!(form, Form::Elements | Form::Vec) && self.schema.size(ty) > 0 {
                places.push((ty.clone(), whole(items.len())));
            }
        }
        places.retain(|(_, place)| !leaked.contains(&place.object));
        places
    }

    /// Whether edits have left a pointer to a value of no size, which has no address of its own.
    pub fn points_to_nothing(&self) -> bool {
        let objects = self
            .objects
            .iter()
            .filter(|it| !matches!(it.form, Form::Root(root) if root >= GLOBALS.len()));
        let mut waiting = Vec::from_iter(
            objects.flat_map(|it| it.items.iter().map(|item| (it.ty.clone(), item))),
        );
        while let Some((ty, value)) = waiting.pop() {
            if matches!(value, Value::Reference(_)) && self.schema.size(&ty.element()) == 0 {
                return true;
            }
            waiting
                .extend(self.schema.parts(&ty, value).into_iter().map(|(_, ty, part)| (ty, part)));
        }
        false
    }

    /// Aims pointers and slices, and makes some empty Vecs and Maps copies of others.
    fn connect(&mut self, leaked: &[usize], random: &mut Rng) {
        let places = self.places(leaked);
        for object in 0..self.objects.len() {
            let Object { ty, mut items, form, .. } = self.objects[object].clone();
            items.iter_mut().for_each(|item| self.aim(&ty, item, &places, random));
            for index in (0..items.len()).filter(|_| form == Form::Map) {
                // An entry may be pointed to, so one whose key is not new gets a dangling key
                // instead.
                while items[..index].iter().any(|it| it.key() == items[index].key()) {
                    let Type::Entry(key, _) = &ty else { unreachable!() };
                    let (Value::Record(_, fields), ty) = (&mut items[index], key.element()) else {
                        unreachable!()
                    };
                    let reference = Reference {
                        object: self.objects.len(),
                        index: 0,
                        route: Vec::new(),
                        len: 1,
                    };
                    let zero = vec![self.schema.zero(&ty)];
                    self.objects
                        .push(Object { is_dead: true, ..Object::new(Form::Single, ty, zero) });
                    fields.insert("key".into(), Value::Reference(reference));
                }
            }
            self.objects[object].items = items;
        }
    }

    fn aim(&self, ty: &Type, value: &mut Value, places: &[(Type, Reference)], random: &mut Rng) {
        match (ty, &mut *value) {
            (Type::Pointer(target) | Type::Slice(target), Value::Nil) if random.u8(..8) > 0 => {
                let is_pointer = matches!(ty, Type::Pointer(_));
                // What lies at the end of a Vec looks like one more element.
                let fits = |(ty, place): &&(Type, Reference)| {
                    ty == &**target
                        && !(is_pointer && place.len == 0 && self.objects[place.object].grows())
                };
                if let Some((_, place)) = random.choice(Vec::from_iter(places.iter().filter(fits)))
                {
                    let len =
                        if is_pointer { 1 } else { random.usize(place.len.min(1)..=place.len) };
                    *value = Value::Reference(Reference { len, ..place.clone() });
                }
            }
            (Type::Vec(_) | Type::Map(..), Value::Nil) if random.bool() => {
                let form = if let Type::Vec(_) = ty { Form::Vec } else { Form::Map };
                let alike = self
                    .objects
                    .iter()
                    .zip(0..)
                    .filter(|(it, _)| (it.form, &it.ty) == (form, &ty.element()));
                *value = random
                    .choice(Vec::from_iter(alike))
                    .map_or(Value::Nil, |(_, object)| Value::Storage(object));
            }
            (_, Value::Items(items)) => {
                items.iter_mut().for_each(|item| self.aim(&ty.element(), item, places, random))
            }
            (_, Value::Record(variant, values)) => {
                let (_, fields) =
                    self.schema.variants(ty).into_iter().find(|it| it.0 == *variant).unwrap();
                fields.iter().for_each(|(name, ty)| {
                    self.aim(ty, values.get_mut(name).unwrap(), places, random)
                });
            }
            _ => {}
        }
    }
}
