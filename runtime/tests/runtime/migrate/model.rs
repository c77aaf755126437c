//! Types as trees, with C's layout rules.

use fastrand::Rng;
use flan_runtime::abi::{Descriptor, Field, Node, Shape, Tag, Variant, type_id};
use flan_runtime::storage::{self, TypeId, TypeTable};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    Signed(u32),
    Unsigned(u32),
    Float(u32),
    String,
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

/// A name ends in a `'` for each time that it has been renamed.
pub type Fields = Vec<(String, Type)>;

#[derive(Clone, Debug)]
pub enum Definition {
    Struct(Fields),
    Enum(Vec<(String, Fields)>),
}

#[derive(Clone, Debug)]
pub struct Schema {
    /// Each holds earlier ones inline, and any by reference. The first `KEYS` can be keys.
    pub definitions: Vec<Definition>,
    /// Those whose names start with `l` are locals.
    pub globals: Fields,
    /// Keeps its types apart from those of other schemas.
    pub salt: u64,
}

pub const KEYS: usize = 2;
pub const DEFINITIONS: usize = 6;
/// What every schema starts with. Any later global only keeps an object alive, and starts with `k`.
pub const GLOBALS: [&str; 6] = ["g0", "g1", "g2", "g3", "l4", "l5"];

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
    let named = |random: &mut Rng| Box::new(Type::Named(random.usize(..DEFINITIONS)));
    match random.u8(..if owner < KEYS { 9 } else { 22 }) {
        0 => Type::Bool,
        1 => Type::String,
        2..=5 if owner > 0 => Type::Named(random.usize(..owner)),
        2..=8 => random_number(random, owner >= KEYS),
        9 => Type::Array(random.usize(..4), inner(random, owner)),
        10 => Type::Option(inner(random, owner)),
        11 => Type::Map(Box::new(Type::Named(random.usize(..KEYS))), inner(random, DEFINITIONS)),
        12 => Type::Map(inner(random, 0), inner(random, DEFINITIONS)),
        13 => Type::Map(Box::new(Type::Pointer(named(random))), inner(random, DEFINITIONS)),
        14..=16 => Type::Pointer(named(random)),
        17 => Type::Pointer(inner(random, DEFINITIONS)),
        18 => Type::Slice(named(random)),
        19 => Type::Slice(inner(random, DEFINITIONS)),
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
        let globals = GLOBALS.map(|name| (name.into(), random_type(random, DEFINITIONS)));
        Self { definitions, globals: globals.into(), salt: random.u64(..) }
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
                Definition::Struct(fields) => {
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

    /// The size, the alignment, and the offsets of each variant's fields.
    pub fn layout(&self, ty: &Type) -> (usize, usize, Vec<Vec<usize>>) {
        let (size, align) = match ty {
            Type::Bool => (1, 1),
            &(Type::Signed(size) | Type::Unsigned(size) | Type::Float(size)) => {
                (size as usize, size as usize)
            }
            Type::Pointer(_) => (8, 8),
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
                let offset = next.next_multiple_of(align);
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

    /// The types that `roots` reach, themselves first, and a node for each.
    pub fn closure(&self, roots: impl IntoIterator<Item = Type>) -> (Vec<Type>, Descriptor) {
        let (mut types, mut nodes) = (Vec::new(), Vec::new());
        let index = |types: &mut Vec<Type>, ty: &Type| {
            types.iter().position(|known| known == ty).unwrap_or_else(|| {
                types.push(ty.clone());
                types.len() - 1
            }) as u32
        };
        roots.into_iter().for_each(|root| _ = index(&mut types, &root));
        while let Some(ty) = types.get(nodes.len()).cloned() {
            nodes.push(self.node(&ty, &mut |inner| index(&mut types, inner)));
        }
        (types, Descriptor { nodes })
    }

    pub fn describe(&self, root: &Type) -> Descriptor {
        self.closure([root.clone()]).1
    }

    /// It covers every definition that the type reaches.
    pub fn id(&self, root: &Type) -> TypeId {
        let (mut text, mut waiting, mut seen) =
            (format!("{root:?}"), vec![root.clone()], [false; DEFINITIONS]);
        while let Some(ty) = waiting.pop() {
            match ty {
                Type::Named(index) if !std::mem::replace(&mut seen[index], true) => {
                    text += &format!("{} {:?}", self.salt, self.definitions[index]);
                    waiting
                        .extend(self.variants(&ty).into_iter().flat_map(|it| it.1).map(|it| it.1));
                }
                Type::Map(key, value) | Type::Entry(key, value) => waiting.extend([*key, *value]),
                Type::Pointer(inner)
                | Type::Slice(inner)
                | Type::Array(_, inner)
                | Type::Vec(inner)
                | Type::Option(inner) => waiting.push(*inner),
                _ => {}
            }
        }
        TypeId(type_id(&text))
    }

    /// Tells the runtime of these types and all that they reach, and lists them.
    pub fn register(&self, roots: impl IntoIterator<Item = Type>) -> Vec<Type> {
        let (types, nodes) = self.closure(roots);
        TypeTable { ids: types.iter().map(|ty| self.id(ty)).collect(), nodes: nodes.encode() }
            .register();
        types
    }

    pub fn registered(&self, ty: &Type) -> storage::Type {
        storage::Type::of(self.id(ty))
    }

    fn node(&self, ty: &Type, index: &mut dyn FnMut(&Type) -> u32) -> Node {
        let (size, align, offsets) = self.layout(ty);
        let mut variants: Vec<_> = (self.variants(ty).into_iter().zip(offsets).zip(0..))
            .map(|(((name, fields), offsets), tag)| {
                let field = |((name, ty), offset)| Field {
                    name,
                    offset: offset as u32,
                    bits: None,
                    node: index(&ty),
                };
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
            Type::Pointer(target) => Shape::Pointer(Some(index(target))),
            Type::Slice(element) => Shape::Slice(index(element)),
            Type::Array(count, element) => {
                Shape::Array { element: index(element), count: *count as u64 }
            }
            Type::Vec(element) => Shape::Vec(index(element)),
            Type::Map(..) => Shape::Map { entry: index(&ty.element()) },
            Type::Option(_) => Shape::Enum { label: None, tag, variants },
            _ if self.is_enum(ty) => Shape::Enum { label: Some(label), tag, variants },
            _ => Shape::Struct { label, fields: variants.remove(0).fields },
        };
        Node { name, size: size as u32, align: align as u32, shape }
    }
}

impl Type {
    pub fn is_number(&self) -> bool {
        matches!(self, Self::Signed(_) | Self::Unsigned(_) | Self::Float(_))
    }

    /// What it is a sequence of, or points to.
    pub fn element(&self) -> Self {
        match self {
            Self::Array(_, element)
            | Self::Vec(element)
            | Self::Slice(element)
            | Self::Pointer(element) => (**element).clone(),
            Self::Map(key, value) => Self::Entry(key.clone(), value.clone()),
            _ => panic!("{self:?} is no sequence"),
        }
    }
}
