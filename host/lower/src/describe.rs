//! Types as data: descriptors for the runtime, and fingerprints that tell layouts apart.

use std::fmt::Write;
use std::sync::Mutex;

use flan_check::{Field, Known, Shape, Type, TypeKind};
use flan_plugin_api::ir::Value;
use flan_runtime::abi::{self, Descriptor, Node, type_id};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Scratch;
use crate::emit::Lowerer;

/// Whether a descriptor says what pointers point to. Printing does not need that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pointers {
    Opaque,
    Followed,
}

struct Describer {
    pointers: Pointers,
    nodes: Vec<Node>,
    /// Each type that has been given a node, in order. The first `nodes` may have none.
    types: Vec<Type>,
    indices: FxHashMap<Type, u32>,
    first: u32,
}

impl Describer {
    fn new(pointers: Pointers, first: u32) -> Self {
        Self {
            pointers,
            nodes: Vec::new(),
            types: Vec::new(),
            indices: FxHashMap::default(),
            first,
        }
    }

    fn index(&mut self, ty: Type) -> u32 {
        *self.indices.entry(ty).or_insert_with(|| {
            self.types.push(ty);
            self.first + self.types.len() as u32 - 1
        })
    }

    fn fields(&mut self, fields: &[Field]) -> Vec<abi::Field> {
        let field = |field: &Field| abi::Field {
            name: field.name.to_string(),
            offset: field.offset,
            node: self.index(field.ty),
        };
        fields.iter().map(field).collect()
    }

    fn finish(mut self) -> Vec<u8> {
        while let Some(&ty) = self.types.get(self.nodes.len() - self.first as usize) {
            let shape = self.shape(ty);
            self.nodes.push(Node {
                name: ty.to_string(),
                size: ty.size(),
                align: ty.align(),
                shape,
            });
        }
        Descriptor { nodes: self.nodes }.encode()
    }

    fn shape(&mut self, ty: Type) -> abi::Shape {
        let nominal = match ty.kind() {
            TypeKind::Nominal(nominal, _) => nominal,
            TypeKind::Bool => return abi::Shape::Bool,
            TypeKind::Int(integer) if integer.signed => return abi::Shape::Signed,
            TypeKind::Int(_) => return abi::Shape::Unsigned,
            TypeKind::Float(_) => return abi::Shape::Float,
            TypeKind::String => return abi::Shape::String,
            TypeKind::Ptr(to) => {
                return abi::Shape::Pointer(
                    (self.pointers == Pointers::Followed).then(|| self.index(to)),
                );
            }
            TypeKind::Fn(..) => return abi::Shape::Function,
            TypeKind::Closure(..) => return abi::Shape::Closure,
            TypeKind::Array(count, element) => {
                return abi::Shape::Array { element: self.index(element), count };
            }
            TypeKind::Slice(element) => return abi::Shape::Slice(self.index(element)),
            TypeKind::Unit | TypeKind::Never | TypeKind::Error | TypeKind::Variable(_) => {
                return abi::Shape::Unit;
            }
        };
        let (label, element) =
            (nominal.name.to_string(), |of: Type| of.element().expect("it is a Vec"));
        match (nominal.known, ty.shape()) {
            (Some(Known::Vec), _) => abi::Shape::Vec(self.index(element(ty))),
            (Some(Known::Map), _) => {
                abi::Shape::Map { entry: self.index(element(ty.fields()[0].ty)) }
            }
            (Some(Known::Arena), _) => abi::Shape::Arena,
            (Some(Known::Form), _) => abi::Shape::Form,
            (known, Shape::Enum(variants)) => {
                let variants = variants.iter().map(|variant| abi::Variant {
                    name: variant.name.to_string(),
                    tag: variant.tag,
                    fields: self.fields(&variant.fields),
                });
                abi::Shape::Enum {
                    variants: variants.collect(),
                    label: known.is_none().then_some(label),
                }
            }
            (_, Shape::Union(fields)) => abi::Shape::Union { label, fields: self.fields(fields) },
            _ => abi::Shape::Struct { label, fields: self.fields(ty.fields()) },
        }
    }
}

pub fn descriptor(ty: Type, pointers: Pointers) -> Vec<u8> {
    let mut describer = Describer::new(pointers, 0);
    describer.index(ty);
    describer.finish()
}

/// Describes a restart's parameters as a struct.
pub(crate) fn parameters_descriptor(name: &str, fields: &[Field], size: u32) -> Vec<u8> {
    let mut describer = Describer::new(Pointers::Opaque, 1);
    let shape = abi::Shape::Struct { label: name.into(), fields: describer.fields(fields) };
    describer.nodes.push(Node { name: name.into(), size, align: 8, shape });
    describer.finish()
}

impl Scratch {
    pub(crate) fn descriptor(&mut self, ty: Type, pointers: Pointers) -> &[u8] {
        self.descriptors.entry((ty, pointers)).or_insert_with(|| descriptor(ty, pointers))
    }
}

impl Lowerer<'_, '_> {
    pub fn descriptor(&mut self, ty: Type, pointers: Pointers) -> Value {
        let symbol = self.lowering.symbols.bytes(self.scratch.descriptor(ty, pointers));
        self.symbol_address(symbol)
    }
}

/// Hashes of types that cover every name and offset that can be reached from them. They are the
/// same in every process.
#[derive(Default)]
pub struct Fingerprints(Mutex<FxHashMap<Type, u64>>);

impl Fingerprints {
    pub fn of(&self, ty: Type) -> u64 {
        *self.0.lock().expect("hashing does not panic").entry(ty).or_insert_with(|| fingerprint(ty))
    }
}

fn fingerprint(root: Type) -> u64 {
    let (mut text, mut seen, mut waiting) = (String::new(), FxHashSet::default(), vec![root]);
    while let Some(ty) = waiting.pop() {
        let variants = ty.variants().iter().map(|variant| (Some(variant), &*variant.fields));
        let mut written = write!(text, "{ty:#};");
        for (variant, fields) in variants.chain([(None, ty.fields())]) {
            written = written.and(write!(
                text,
                "{:?}",
                variant.map(|variant| (variant.name, variant.tag))
            ));
            for Field { name, ty, offset } in fields {
                written = written.and(write!(text, " {name} {ty:#} {offset}"));
            }
        }
        written.expect("a String has room");
        waiting
            .extend(ty.kind().parts().chain(ty.member_types()).filter(|&part| seen.insert(part)));
    }
    type_id(&text)
}
