//! Types as data for the runtime: descriptors to print with, and a live program's table of types.
//!
//! A type is described outside the compiler in three ways, which cannot be one:
//!
//! | description | read by | why it is apart |
//! |---|---|---|
//! | a [`Descriptor`], made here | printing, memory checks, migration | It says what bytes mean, so a Vec or a Map is one shape with no fields. Executables read its encoding in place, through views that allocate nothing. The agent decodes it, to compare types |
//! | a hash, in `fingerprints` | keys of cells, ids of types | It must change with all that a descriptor leaves out, such as a Fn's parameters and link names, and be the same from whichever type a cycle is entered |
//! | DWARF, in `debug::types` | debuggers | It says how C would declare the type, so it has a Vec's fields, and a struct for each variant |

use flan_check::{Field, Known, Shape, Type, TypeKind};
use flan_plugin_api::ir::Value;
use flan_runtime::abi::{self, Descriptor, Node};
use flan_runtime::storage::{TypeId, TypeTable};

use crate::Fingerprints;
use crate::emit::Lowerer;
use crate::numbering::Numbering;
use crate::places::MapFields;

#[derive(Default)]
struct Describer {
    /// Whether it says what pointers point to. Printing does not need that.
    follows_pointers: bool,
    nodes: Vec<Node>,
    types: Numbering<Type>,
    /// How many nodes come before those of the types.
    first: u32,
}

impl Describer {
    fn index(&mut self, ty: Type) -> u32 {
        self.first + self.types.number(ty)
    }

    fn fields(&mut self, fields: &[Field]) -> Vec<abi::Field> {
        let field = |field: &Field| abi::Field {
            name: field.name.to_string(),
            offset: field.offset,
            bits: field.bits,
            node: self.index(field.ty),
        };
        fields.iter().map(field).collect()
    }

    /// Describes every type that has an index, and all that they reach. Those that are `left_blank`
    /// lead no further.
    fn finish(&mut self, left_blank: impl Fn(Type) -> bool) -> Vec<u8> {
        while let Some(&ty) = self.types.items().get(self.nodes.len() - self.first as usize) {
            let (name, shape) = match left_blank(ty) {
                true => (String::new(), abi::Shape::Unit),
                false => (ty.to_string(), self.shape(ty)),
            };
            self.nodes.push(Node { name, size: ty.size(), align: ty.align(), shape });
        }
        Descriptor { nodes: std::mem::take(&mut self.nodes) }.encode()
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
                return abi::Shape::Pointer(self.follows_pointers.then(|| self.index(to)));
            }
            TypeKind::Fn(..) => return abi::Shape::Function,
            TypeKind::Closure(..) => return abi::Shape::Closure,
            TypeKind::Callback(..) => return abi::Shape::Callback,
            TypeKind::Array(count, element) => {
                return abi::Shape::Array { element: self.index(element), count };
            }
            TypeKind::Slice(element) => return abi::Shape::Slice(self.index(element)),
            TypeKind::Unit
            | TypeKind::Never
            | TypeKind::Error
            | TypeKind::Variable(_)
            | TypeKind::Size(_)
            | TypeKind::ArrayOf(..) => {
                return abi::Shape::Unit;
            }
        };
        let (label, element) =
            (nominal.name.to_string(), |of: Type| of.element().expect("it is a Vec"));
        match (nominal.known, ty.shape()) {
            (Some(Known::Vec), _) => abi::Shape::Vec(self.index(element(ty))),
            (Some(Known::Map), _) => {
                abi::Shape::Map { entry: self.index(element(MapFields::of(ty).entries.ty)) }
            }
            (Some(Known::Arena), _) => abi::Shape::Arena,
            (Some(Known::Coroutine), _) => abi::Shape::Coroutine,
            (Some(Known::Form), _) => abi::Shape::Form,
            (known, Shape::Enum(variants)) => {
                let variants = variants.iter().map(|variant| abi::Variant {
                    name: variant.name.to_string(),
                    tag: variant.tag,
                    fields: self.fields(&variant.fields),
                });
                abi::Shape::Enum {
                    variants: variants.collect(),
                    tag: abi::Tag {
                        size: ty.tag_type().size() as u8,
                        signed: ty.tag_type().is_signed(),
                    },
                    label: known.is_none().then_some(label),
                }
            }
            (_, Shape::Union(fields)) => abi::Shape::Union { label, fields: self.fields(fields) },
            _ if [abi::TUPLE, abi::SIMD, abi::ANY_ERROR].contains(&&*nominal.qualified) => {
                let fields = self.fields(ty.fields());
                abi::Shape::Struct { label: nominal.qualified.clone(), fields }
            }
            _ => abi::Shape::Struct { label, fields: self.fields(ty.fields()) },
        }
    }
}

fn descriptor(ty: Type) -> Vec<u8> {
    let mut describer = Describer::default();
    describer.index(ty);
    describer.finish(|_| false)
}

/// Describes `named` and all that they reach, but for the types that the running program knows.
/// Also lists what it has described.
pub fn type_table(
    named: impl IntoIterator<Item = Type>,
    fingerprints: &Fingerprints,
    is_known: &dyn Fn(TypeId) -> bool,
) -> (TypeTable, Vec<(TypeId, Type)>) {
    let mut describer = Describer { follows_pointers: true, ..Describer::default() };
    let is_known = |ty| is_known(fingerprints.id(ty));
    for ty in named.into_iter().filter(|&ty| !is_known(ty)) {
        describer.index(ty);
    }
    let nodes = describer.finish(is_known);
    let types = describer.types.items().iter().copied();
    let ids = Vec::from_iter(types.clone().map(|ty| fingerprints.id(ty)));
    let described = ids.iter().copied().zip(types).filter(|&(_, ty)| !is_known(ty));
    let described = described.collect();
    (TypeTable { ids, nodes }, described)
}

/// Describes a restart's parameters as a struct.
pub(crate) fn parameters_descriptor(name: &str, fields: &[Field], size: u32) -> Vec<u8> {
    let mut describer = Describer { first: 1, ..Describer::default() };
    let shape = abi::Shape::Struct { label: name.into(), fields: describer.fields(fields) };
    describer.nodes.push(Node { name: name.into(), size, align: 8, shape });
    describer.finish(|_| false)
}

impl Lowerer<'_, '_> {
    /// A descriptor to print with.
    pub fn descriptor(&mut self, ty: Type) -> Value {
        let bytes = self.scratch.descriptors.entry(ty).or_insert_with(|| descriptor(ty));
        let symbol = self.lowering.symbols.bytes(bytes);
        self.symbol_address(symbol)
    }

    /// What a live program calls a type. It will be told of the type before this code is loaded.
    pub fn type_id(&mut self, ty: Type) -> TypeId {
        *self.scratch.type_ids.entry(ty).or_insert_with(|| {
            self.lowering.mentions.named.push(ty);
            self.lowering.live().fingerprints.id(ty)
        })
    }
}
