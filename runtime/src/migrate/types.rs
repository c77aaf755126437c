//! Reading values by their types.

use crate::abi::{Field, Shape, Variant};
use crate::native::address::Address;
use crate::storage::Type;

/// A type before a change, and what a value of it must become.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pair {
    pub old: Type,
    pub new: Type,
}

/// Where a search within a value has ended.
pub struct Located {
    pub ty: Type,
    /// How far into a value of that type the address is.
    pub offset: usize,
    pub is_accepted: bool,
    /// Whether that value is an element of an Array.
    pub is_element: bool,
}

impl Field {
    pub(super) fn ty(&self) -> Type {
        Type::at(self.node)
    }

    pub(super) fn start(&self) -> usize {
        self.offset as usize
    }

    /// The number in it, if it is a bit-field of the value at `owner`.
    pub(super) fn bits_at(&self, owner: Address) -> Option<i128> {
        let (range, is_signed) = (self.bits?, *self.ty().shape() == Shape::Signed);
        Some(range.read(owner.at(self.start()).bytes(range.bytes()), is_signed))
    }

    /// Tells it from every other field of every type.
    pub(super) fn identity(&'static self) -> usize {
        std::ptr::from_ref(self) as usize
    }
}

impl Type {
    /// The name of a struct, union or enum of the program's, without its arguments.
    pub(super) fn label(self) -> Option<&'static str> {
        match self.shape() {
            Shape::Struct { label, .. } | Shape::Union { label, .. } => Some(label),
            Shape::Enum { label, .. } => label.as_deref(),
            _ => None,
        }
    }

    pub(super) fn is_byte(self) -> bool {
        self.size() == 1 && *self.shape() == Shape::Unsigned
    }

    pub(super) fn variants(self) -> &'static [Variant] {
        if let Shape::Enum { variants, .. } = self.shape() { variants } else { &[] }
    }

    /// The types of the values that lie directly in its own bytes.
    pub(super) fn members(self) -> Vec<Type> {
        match self.shape() {
            &Shape::Array { element, .. } => vec![Type::at(element)],
            Shape::Struct { fields, .. } | Shape::Union { fields, .. } => {
                fields.iter().map(Field::ty).collect()
            }
            _ => self.variants().iter().flat_map(|it| &it.fields).map(Field::ty).collect(),
        }
    }

    /// The bits of the tag at `address`, if this is an enum.
    pub(super) fn tag_at(self, address: Address) -> Option<u64> {
        let Shape::Enum { tag, .. } = self.shape() else { return None };
        Some(address.unsigned(tag.size.into()))
    }

    /// The index of the variant that the enum at `address` holds.
    pub(super) fn variant_at(self, address: Address) -> Option<usize> {
        let (tag, variants) = (self.tag_at(address)?, self.variants());
        // Most enums number their variants from zero.
        let usual =
            Some(tag as usize).filter(|&at| variants.get(at).is_some_and(|it| it.tag == tag));
        usual.or_else(|| variants.iter().position(|variant| variant.tag == tag))
    }

    /// The fields that the struct or enum at `address` holds. Other types have none.
    pub(super) fn fields_at(self, address: Address) -> &'static [Field] {
        match self.shape() {
            Shape::Struct { fields, .. } => fields,
            _ => self.variant_at(address).map_or(&[], |index| &self.variants()[index].fields),
        }
    }

    /// Whether the value at `address` holds nothing that `zero` would not give again.
    pub(super) fn is_zero(self, address: Address) -> bool {
        let field_is_zero = |field: &Field| match field.bits_at(address) {
            Some(number) => number == 0,
            None => field.ty().is_zero(address.at(field.start())),
        };
        match *self.shape() {
            Shape::String | Shape::Slice(_) | Shape::Vec(_) | Shape::Map { .. } => {
                address.view_len() == 0
            }
            Shape::Array { element, count } => {
                let element = Type::at(element);
                (0..count as usize).all(|index| element.is_zero(address.at(index * element.size())))
            }
            Shape::Struct { .. } | Shape::Enum { .. } => {
                self.tag_at(address).unwrap_or(0) == 0
                    && self.fields_at(address).iter().all(field_is_zero)
            }
            Shape::Unit
            | Shape::Bool
            | Shape::Signed
            | Shape::Unsigned
            | Shape::Float
            | Shape::Pointer(_)
            | Shape::Function
            | Shape::Closure
            | Shape::Callback
            | Shape::Coroutine
            | Shape::Arena
            | Shape::Form
            | Shape::Union { .. } => address.bytes(self.size()).iter().all(|&byte| byte == 0),
        }
    }

    /// Goes down from the value at `start` towards the byte at `offset`, as far as the outermost
    /// value that starts there and that `accepts` takes. `route` gets the index of each variant,
    /// field and element on the way.
    pub(super) fn locate(
        mut self,
        mut start: Address,
        mut offset: usize,
        route: &mut Vec<usize>,
        mut accepts: impl FnMut(Type) -> bool,
    ) -> Located {
        route.clear();
        let mut is_element = false;
        loop {
            if offset == 0 && accepts(self) {
                return Located { ty: self, offset, is_accepted: true, is_element };
            }
            let (inner, skipped) = match *self.shape() {
                Shape::Array { element, count } if count > 0 => {
                    let element = Type::at(element);
                    let index = offset.checked_div(element.size()).unwrap_or(0);
                    route.push(index);
                    (element, index * element.size())
                }
                _ => {
                    let fields = self.fields_at(start);
                    // Nothing points to a bit-field.
                    let covers = |field: &Field| {
                        field.bits.is_none()
                            && offset.wrapping_sub(field.start()) < field.ty().size()
                    };
                    let Some(index) = fields.iter().position(covers) else {
                        return Located { ty: self, offset, is_accepted: false, is_element };
                    };
                    route.extend(self.variant_at(start).into_iter().chain([index]));
                    (fields[index].ty(), fields[index].start())
                }
            };
            is_element = matches!(self.shape(), Shape::Array { .. });
            (self, start, offset) = (inner, start.at(skipped), offset - skipped);
        }
    }
}
