//! Types from any number of descriptors, and when two are laid out alike.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::ptr;

use rustc_hash::{FxHashMap, FxHashSet};

use super::address::Address;
use crate::abi::{Descriptor, Field, Node, Shape, Variant};

/// A node, with the descriptor that its indices refer to. Equality is identity.
#[derive(Clone, Copy)]
pub struct Type<'a> {
    nodes: &'a [Node],
    node: &'a Node,
}

impl<'a> Type<'a> {
    pub fn root(descriptor: &'a Descriptor) -> Self {
        Self { nodes: &descriptor.nodes, node: &descriptor.nodes[0] }
    }

    /// The type that an index in this one's shape stands for.
    pub fn inner(self, index: u32) -> Self {
        Self { node: &self.nodes[index as usize], ..self }
    }

    pub fn shape(self) -> &'a Shape {
        &self.node.shape
    }

    pub fn size(self) -> usize {
        self.node.size as usize
    }

    /// The bits of the tag at `address`, if this is an enum.
    pub fn tag_at(self, address: Address) -> Option<u64> {
        let Shape::Enum { tag, .. } = self.shape() else { return None };
        Some(address.unsigned(tag.size.into()))
    }

    /// The variant that the enum at `address` holds.
    pub fn variant_at(self, address: Address) -> Option<&'a Variant> {
        let Shape::Enum { variants, .. } = self.shape() else { return None };
        let tag = self.tag_at(address)?;
        variants.iter().find(|variant| variant.tag == tag)
    }

    /// The fields that the struct or enum at `address` holds. Other types have none.
    pub fn fields_at(self, address: Address) -> &'a [Field] {
        match self.shape() {
            Shape::Struct { fields, .. } => fields,
            _ => self.variant_at(address).map_or(&[], |variant| &variant.fields),
        }
    }

    /// Whether the value at `address` holds nothing that `zero` would not give again.
    pub fn is_zero(self, address: Address) -> bool {
        let field_is_zero =
            |field: &Field| self.inner(field.node).is_zero(address.at(field.offset as usize));
        match *self.shape() {
            Shape::String | Shape::Slice(_) | Shape::Vec(_) | Shape::Map { .. } => {
                address.at(8).read::<usize>() == 0
            }
            Shape::Array { element, count } => {
                let element = self.inner(element);
                (0..count as usize).all(|index| element.is_zero(address.at(index * element.size())))
            }
            Shape::Struct { .. } => self.fields_at(address).iter().all(field_is_zero),
            Shape::Enum { .. } => {
                self.tag_at(address) == Some(0) && self.fields_at(address).iter().all(field_is_zero)
            }
            _ => address.bytes(self.size()).iter().all(|&byte| byte == 0),
        }
    }
}

impl Deref for Type<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.node
    }
}

impl PartialEq for Type<'_> {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.node, other.node)
    }
}

impl Eq for Type<'_> {}

impl Hash for Type<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        ptr::hash(self.node, state);
    }
}

/// How far two types are compared.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Depth {
    /// Their own bytes.
    Inline,
    /// Also the elements of their Vecs and Maps.
    Owned,
    /// Also what their pointers and slices lead to, and the signatures of their Fns.
    Reachable,
}

#[derive(Default)]
pub struct Comparer<'a> {
    known: FxHashMap<(Type<'a>, Type<'a>, Depth), bool>,
}

impl<'a> Comparer<'a> {
    /// Whether the same bytes mean the same in both types, to this depth.
    pub fn same(&mut self, old: Type<'a>, new: Type<'a>, depth: Depth) -> bool {
        if let Some(&known) = self.known.get(&(old, new, depth)) {
            return known;
        }
        // Types may be cyclic, so a pair that has been met is assumed the same.
        let mut met = FxHashSet::default();
        let mut pending = vec![(old, new)];
        while let Some((left, right)) = pending.pop() {
            let known = self.known.get(&(left, right, depth)).copied();
            if left == right || known == Some(true) || !met.insert((left, right)) {
                continue;
            }
            let mut also = |a, b| pending.push((left.inner(a), right.inner(b)));
            if known == Some(false) || !alike(&left, &right, depth, &mut also) {
                self.known.insert((old, new, depth), false);
                return false;
            }
        }
        self.known.extend(met.into_iter().map(|(left, right)| ((left, right, depth), true)));
        true
    }
}

/// Compares two nodes alone, and gives `also` the pairs of inner types that must be the same too.
fn alike(old: &Node, new: &Node, depth: Depth, also: &mut dyn FnMut(u32, u32)) -> bool {
    let mut from = |least: Depth, old: u32, new: u32| {
        if depth >= least {
            also(old, new);
        }
        true
    };
    let mut same_fields = |old: &[Field], new: &[Field]| {
        old.len() == new.len()
            && old.iter().zip(new).all(|(old, new)| {
                (&old.name, old.offset) == (&new.name, new.offset)
                    && from(Depth::Inline, old.node, new.node)
            })
    };
    (old.size, old.align) == (new.size, new.align)
        && match (&old.shape, &new.shape) {
            (Shape::Struct { fields: old, .. }, Shape::Struct { fields: new, .. })
            | (Shape::Union { fields: old, .. }, Shape::Union { fields: new, .. }) => {
                same_fields(old, new)
            }
            (
                Shape::Enum { tag, variants: old, .. },
                Shape::Enum { tag: new_tag, variants: new, .. },
            ) => {
                tag == new_tag
                    && old.len() == new.len()
                    && old.iter().zip(new).all(|(old, new)| {
                        (&old.name, old.tag) == (&new.name, new.tag)
                            && same_fields(&old.fields, &new.fields)
                    })
            }
            (
                &Shape::Array { element: old, count },
                &Shape::Array { element: new, count: new_count },
            ) => count == new_count && from(Depth::Inline, old, new),
            (&Shape::Vec(old), &Shape::Vec(new))
            | (&Shape::Map { entry: old }, &Shape::Map { entry: new }) => {
                from(Depth::Owned, old, new)
            }
            (&Shape::Slice(old), &Shape::Slice(new))
            | (&Shape::Pointer(Some(old)), &Shape::Pointer(Some(new))) => {
                from(Depth::Reachable, old, new)
            }
            (Shape::Pointer(_), Shape::Pointer(_)) | (Shape::Function, Shape::Function) => {
                depth < Depth::Reachable || old.name == new.name
            }
            (old, new) => old == new,
        }
}
