//! The types of a live program. Each is described once, and is known for as long as the process
//! lasts. Frames, globals and blocks name theirs by [`TypeId`].

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::LazyLock;
use std::{fmt, ptr};

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::abi::{Descriptor, Node, Shape};

/// A hash of a type's name and of every layout that it reaches. It is the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(transparent)]
pub struct TypeId(pub u64);

impl TypeId {
    /// What a `(Ptr ())` points to.
    pub const NONE: Self = Self(0);
}

/// Types as the compiler sends them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TypeTable {
    /// The id of each node.
    pub ids: Vec<TypeId>,
    /// An encoded [`Descriptor`]. The node of a type that was sent before may be blank.
    #[serde(with = "serde_bytes")]
    pub nodes: Vec<u8>,
}

struct Registered {
    id: TypeId,
    /// The indices in its shape are those of [`REGISTERED`].
    node: Node,
}

static REGISTERED: boxcar::Vec<Registered> = boxcar::Vec::new();
static INDICES: LazyLock<RwLock<FxHashMap<TypeId, u32>>> = LazyLock::new(RwLock::default);

impl TypeTable {
    /// Makes its types known.
    pub fn register(&self) {
        if self.ids.is_empty() {
            return;
        }
        let mut known = INDICES.write();
        let mut index_of = |&id| {
            let next = known.len() as u32;
            *known.entry(id).or_insert(next)
        };
        let indices = Vec::from_iter(self.ids.iter().map(&mut index_of));
        let nodes = Descriptor::decode(&self.nodes).nodes;
        for ((mut node, &id), &index) in nodes.into_iter().zip(&self.ids).zip(&indices) {
            // New types were numbered in this order, so any other index is of one that is known.
            if index as usize == REGISTERED.count() {
                renumber(&mut node.shape, |inner| indices[inner as usize]);
                REGISTERED.push(Registered { id, node });
            }
        }
    }
}

/// A type that has been registered. Equality is identity.
#[derive(Clone, Copy)]
pub struct Type(&'static Registered);

impl Type {
    pub fn find(id: TypeId) -> Option<Self> {
        INDICES.read().get(&id).map(|&index| Self::at(index))
    }

    /// The type of an id that compiled code or the compiler has named.
    pub fn of(id: TypeId) -> Self {
        Self::find(id).expect("a type is sent before anything that names it")
    }

    /// The type that an index in a type's shape stands for.
    #[inline]
    pub fn at(index: u32) -> Self {
        Self(&REGISTERED[index as usize])
    }

    pub fn id(self) -> TypeId {
        self.0.id
    }

    #[inline]
    pub fn shape(self) -> &'static Shape {
        &self.0.node.shape
    }

    #[inline]
    pub fn size(self) -> usize {
        self.0.node.size as usize
    }

    /// A descriptor of this type and all that it reaches, encoded for printing.
    pub fn encode(self) -> Vec<u8> {
        let (mut nodes, mut indices) = (vec![self.0.node.clone()], FxHashMap::default());
        let mut done = 0;
        while let Some(node) = nodes.get_mut(done) {
            let mut met = Vec::new();
            renumber(&mut node.shape, |inner| {
                let next = indices.len() as u32 + 1;
                *indices.entry(inner).or_insert_with(|| {
                    met.push(Self::at(inner).0.node.clone());
                    next
                })
            });
            nodes.extend(met);
            done += 1;
        }
        Descriptor { nodes }.encode()
    }
}

fn renumber(shape: &mut Shape, mut number: impl FnMut(u32) -> u32) {
    let mut apply = |index: &mut u32| *index = number(*index);
    match shape {
        Shape::Pointer(target) => target.iter_mut().for_each(apply),
        Shape::Array { element, .. }
        | Shape::Slice(element)
        | Shape::Vec(element)
        | Shape::Map { entry: element } => apply(element),
        Shape::Struct { fields, .. } | Shape::Union { fields, .. } => {
            fields.iter_mut().for_each(|field| apply(&mut field.node));
        }
        Shape::Enum { variants, .. } => {
            let fields = variants.iter_mut().flat_map(|variant| &mut variant.fields);
            fields.for_each(|field| apply(&mut field.node));
        }
        Shape::Unit
        | Shape::Bool
        | Shape::Signed
        | Shape::Unsigned
        | Shape::Float
        | Shape::String
        | Shape::Function
        | Shape::Closure
        | Shape::Callback
        | Shape::Coroutine
        | Shape::Arena
        | Shape::Form => {}
    }
}

impl Deref for Type {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0.node
    }
}

impl PartialEq for Type {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for Type {}

impl Hash for Type {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.id.hash(state);
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
