//! Types and values as trees, with C's layout rules.

use std::collections::BTreeMap;

use fastrand::Rng;
use flan_runtime::abi::{Descriptor, Field, Node, Shape, Tag, Variant};

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Bool,
    Signed(u32),
    Unsigned(u32),
    Float(u32),
    String,
    Function,
    Pointer(Box<Type>),
    Slice(Box<Type>),
    Array(usize, Box<Type>),
    Vec(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Entry(Box<Type>, Box<Type>),
    Option(Box<Type>),
    /// The definition at this index.
    Named(usize),
}

pub type Fields = Vec<(String, Type)>;

#[derive(Clone, Debug)]
pub enum Definition {
    Struct(Fields),
    Union(Fields),
    Enum(Vec<(String, Fields)>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Also a bool, and an address.
    Integer(i128),
    Float(f64),
    Text(String),
    /// An Array's or a Vec's items, or a Map's entries.
    Items(Vec<Value>),
    /// A variant's name, or none for a struct, and the fields.
    Record(String, BTreeMap<String, Value>),
}

#[derive(Clone, Debug)]
pub struct Schema {
    /// Each holds earlier ones inline, and any through a Vec or Map. The first `KEYS` can be keys.
    pub definitions: Vec<Definition>,
    pub globals: Fields,
}

pub const KEYS: usize = 2;
pub const DEFINITIONS: usize = 6;

pub fn random_number(random: &mut Rng, floats: bool) -> Type {
    match random.u8(..if floats { 3 } else { 2 }) {
        0 => Type::Signed(1 << random.u32(..4)),
        1 => Type::Unsigned(1 << random.u32(..4)),
        _ => Type::Float(4 << random.u32(..2)),
    }
}

/// A type for a field of the definition at `owner`, or for a global.
pub fn random_type(random: &mut Rng, owner: usize) -> Type {
    let inner = |random: &mut Rng, owner| Box::new(random_type(random, owner));
    match random.u8(..if owner < KEYS { 9 } else { 15 }) {
        0 => Type::Bool,
        1 => Type::String,
        2..=5 if owner > 0 => Type::Named(random.usize(..owner)),
        2..=8 => random_number(random, owner >= KEYS),
        9 => Type::Array(random.usize(..4), inner(random, owner)),
        10 => Type::Option(inner(random, owner)),
        11 => Type::Map(Box::new(Type::Named(random.usize(..KEYS))), inner(random, DEFINITIONS)),
        12 => Type::Map(inner(random, 0), inner(random, DEFINITIONS)),
        _ => Type::Vec(inner(random, DEFINITIONS)),
    }
}

pub fn random_fields(random: &mut Rng, owner: usize, most: usize) -> Fields {
    (0..random.usize(..=most))
        .map(|index| (format!("f{index}"), random_type(random, owner)))
        .collect()
}

impl Schema {
    pub fn random(random: &mut Rng) -> Self {
        let definition = |owner| match random.u8(..3) {
            0 => {
                let variants = 0..random.usize(1..5);
                Definition::Enum(
                    variants
                        .map(|it| (format!("V{it}"), random_fields(random, owner, 2)))
                        .collect(),
                )
            }
            _ => Definition::Struct(random_fields(random, owner, 5)),
        };
        let definitions = (0..DEFINITIONS).map(definition).collect();
        let globals = (0..6).map(|index| (format!("g{index}"), random_type(random, DEFINITIONS)));
        Self { definitions, globals: globals.collect() }
    }

    /// Any type with fields, as its variants. A struct has one, with no name.
    pub fn variants(&self, ty: &Type) -> Vec<(String, Fields)> {
        let field = |name: &str, ty: &Type| (name.to_owned(), ty.clone());
        match ty {
            Type::Option(inner) => {
                vec![("None".into(), vec![]), ("Some".into(), vec![field("value", inner)])]
            }
            Type::Entry(key, value) => {
                vec![(String::new(), vec![field("key", key), field("value", value)])]
            }
            Type::Named(index) => match &self.definitions[*index] {
                Definition::Struct(fields) | Definition::Union(fields) => {
                    vec![(String::new(), fields.clone())]
                }
                Definition::Enum(variants) => variants.clone(),
            },
            _ => vec![],
        }
    }

    pub fn is_enum(&self, ty: &Type) -> bool {
        self.variants(ty).first().is_some_and(|(name, _)| !name.is_empty())
    }

    /// It follows from the number of variants, so that edits change it. A struct's is 0.
    pub fn tag_size(&self, ty: &Type) -> usize {
        if self.is_enum(ty) { 1 << (self.variants(ty).len() % 4) } else { 0 }
    }

    fn is_union(&self, ty: &Type) -> bool {
        matches!(ty, &Type::Named(index) if matches!(self.definitions[index], Definition::Union(_)))
    }

    /// The size, the alignment, and the offsets of each variant's fields.
    pub fn layout(&self, ty: &Type) -> (usize, usize, Vec<Vec<usize>>) {
        let (size, align) = match ty {
            Type::Bool => (1, 1),
            &(Type::Signed(size) | Type::Unsigned(size) | Type::Float(size)) => {
                (size as usize, size as usize)
            }
            Type::Pointer(_) | Type::Function => (8, 8),
            Type::String | Type::Slice(_) => (16, 8),
            Type::Vec(_) => (32, 8),
            Type::Map(..) => (48, 8),
            Type::Array(count, element) => {
                let (size, align, _) = self.layout(element);
                (count * size, align)
            }
            Type::Entry(..) | Type::Option(_) | Type::Named(_) => return self.record_layout(ty),
        };
        (size, align, vec![])
    }

    fn record_layout(&self, ty: &Type) -> (usize, usize, Vec<Vec<usize>>) {
        let measure = |fields: Fields| fields.iter().map(|(_, ty)| self.layout(ty)).collect();
        let variants: Vec<Vec<_>> = self.variants(ty).into_iter().map(|it| measure(it.1)).collect();
        let tag: usize = self.tag_size(ty);
        let align = variants.iter().flatten().map(|field| field.1).fold(tag.max(1), usize::max);
        let mut end = tag;
        let place = |fields: &Vec<(usize, usize, _)>| {
            let mut next = tag.next_multiple_of(align);
            let offsets = fields.iter().map(|&(size, align, _)| {
                let offset = if self.is_union(ty) { 0 } else { next.next_multiple_of(align) };
                next = offset + size;
                end = end.max(next);
                offset
            });
            offsets.collect()
        };
        let offsets = variants.iter().map(place).collect();
        (end.next_multiple_of(align), align, offsets)
    }

    pub fn size(&self, ty: &Type) -> usize {
        self.layout(ty).0
    }

    pub fn describe(&self, root: &Type) -> Descriptor {
        let mut types = vec![root.clone()];
        let mut nodes = Vec::new();
        while let Some(ty) = types.get(nodes.len()).cloned() {
            nodes.push(self.node(&ty, &mut |inner| {
                types.iter().position(|known| known == inner).unwrap_or_else(|| {
                    types.push(inner.clone());
                    types.len() - 1
                }) as u32
            }));
        }
        Descriptor { nodes }
    }

    fn node(&self, ty: &Type, index: &mut dyn FnMut(&Type) -> u32) -> Node {
        let (size, align, offsets) = self.layout(ty);
        let mut variants: Vec<_> = (self.variants(ty).into_iter().zip(offsets).zip(0..))
            .map(|(((name, fields), offsets), tag)| {
                let field =
                    |((name, ty), offset)| Field { name, offset: offset as u32, node: index(&ty) };
                Variant { name, tag, fields: fields.into_iter().zip(offsets).map(field).collect() }
            })
            .collect();
        let name = format!("{ty:?}");
        let label = if let Type::Entry(..) = ty { "MapEntry".to_owned() } else { name.clone() };
        let tag = Tag { size: self.tag_size(ty) as u8, signed: true };
        let shape = match ty {
            Type::Bool => Shape::Bool,
            Type::Signed(_) => Shape::Signed,
            Type::Unsigned(_) => Shape::Unsigned,
            Type::Float(_) => Shape::Float,
            Type::String => Shape::String,
            Type::Function => Shape::Function,
            Type::Pointer(target) => Shape::Pointer(Some(index(target))),
            Type::Slice(element) => Shape::Slice(index(element)),
            Type::Array(count, element) => {
                Shape::Array { element: index(element), count: *count as u64 }
            }
            Type::Vec(element) => Shape::Vec(index(element)),
            Type::Map(..) => Shape::Map { entry: index(&ty.element()) },
            Type::Option(_) => Shape::Enum { label: None, tag, variants },
            _ if self.is_enum(ty) => Shape::Enum { label: Some(label), tag, variants },
            _ if self.is_union(ty) => Shape::Union { label, fields: variants.remove(0).fields },
            _ => Shape::Struct { label, fields: variants.remove(0).fields },
        };
        Node { name, size: size as u32, align: align as u32, shape }
    }

    pub fn zero(&self, ty: &Type) -> Value {
        match ty {
            Type::Float(_) => Value::Float(0.0),
            Type::String => Value::Text(String::new()),
            Type::Array(count, element) => Value::Items(vec![self.zero(element); *count]),
            Type::Vec(_) | Type::Map(..) => Value::Items(vec![]),
            _ => {
                self.variants(ty).into_iter().next().map_or(Value::Integer(0), |(name, fields)| {
                    Value::Record(
                        name,
                        fields.into_iter().map(|(name, ty)| (name, self.zero(&ty))).collect(),
                    )
                })
            }
        }
    }

    /// Vecs and Maps nest at most `depth` deep.
    pub fn random_value(&self, ty: &Type, random: &mut Rng, depth: usize) -> Value {
        // Small and zero values are common, so that narrowing and dropping often succeed.
        let mut integer =
            || random.i64(..) >> if random.u8(..4) == 0 { random.u32(..64) } else { 60 };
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
                        self.zero(element)
                    }
                };
                Value::Items((0..*count).map(item).collect())
            }
            Type::Vec(_) | Type::Map(..) => {
                let mut items: Vec<Value> = Vec::new();
                for _ in 0..random.usize(..=depth * depth / 2) {
                    let item = self.random_value(&ty.element(), random, depth - 1);
                    if matches!(ty, Type::Vec(_)) || items.iter().all(|it| it.key() != item.key()) {
                        items.push(item);
                    }
                }
                Value::Items(items)
            }
            _ => random.choice(self.variants(ty)).map_or(Value::Integer(0), |(name, fields)| {
                let fields = fields
                    .into_iter()
                    .map(|(name, ty)| (name, self.random_value(&ty, random, depth)));
                Value::Record(name, fields.collect())
            }),
        }
    }
}

impl Type {
    /// What an Array, a Vec or a Map is a sequence of.
    pub fn element(&self) -> Self {
        match self {
            Self::Array(_, element) | Self::Vec(element) => (**element).clone(),
            Self::Map(key, value) => Self::Entry(key.clone(), value.clone()),
            _ => panic!("{self:?} is no sequence"),
        }
    }
}

impl Value {
    /// The key of a Map's entry.
    pub fn key(&self) -> &Self {
        let Self::Record(_, fields) = self else { panic!("{self:?} is no entry") };
        &fields["key"]
    }
}
