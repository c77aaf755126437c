//! Tells the optimisers that writing a number leaves every sequence's pointer and length alone.
//! Otherwise a loop over a Vec would read its header and check its bounds again at every step.

use flan_check::tree::{ExprKind, Node};
use flan_check::{Known, Shape, Type, TypeKind};
use flan_plugin_api::ir::{self, Region, Value};

use crate::emit::{Lowerer, Operand};
use crate::places::Place;

impl<'a> Lowerer<'_, 'a> {
    /// Reads a word of a Vec, slice or string.
    #[inline]
    pub fn read_header(&mut self, place: &Place, within: u32, ty: ir::Type) -> Value {
        let value = self.read_scalar(place, within, ty);
        if let Place::Memory(_) = place {
            self.current.ssa.builder.set_region(Region::HEADER);
        }
        value
    }

    /// Writes to `target`, which is where the program's `place` is.
    pub fn assign(&mut self, place: Node<'a>, target: &Place, value: &Operand) {
        match (target, value) {
            (Place::Memory(to), Operand::Scalars(values)) if is_content(place) => {
                let scalars = self.scratch.scalars(place.ty).expect("it is scalars");
                for ((offset, _), &value) in scalars.iter().zip(values) {
                    self.store(to.plus(offset), value);
                    self.current.ssa.builder.set_region(Region::CONTENT);
                }
            }
            _ => self.write(target, place.ty, value),
        }
    }
}

pub(crate) fn is_header(ty: Type) -> bool {
    matches!(ty.kind(), TypeKind::String | TypeKind::Slice(_)) || ty.known() == Some(Known::Vec)
}

/// A bare pointer may lead anywhere, and a slice of bytes may be a view of anything.
fn is_content(place: Node<'_>) -> bool {
    let is_typed = match place.kind {
        ExprKind::Index(sequence, _) => sequence.ty.is_aggregate() || place.ty.size() > 1,
        ExprKind::Field(..) | ExprKind::Global(_) => true,
        _ => false,
    };
    is_typed && is_numbers(place.ty) && !may_overlay_header(place)
}

fn is_numbers(ty: Type) -> bool {
    match ty.kind() {
        TypeKind::Bool | TypeKind::Int(_) | TypeKind::Float(_) => true,
        TypeKind::Nominal(..) => ty.member_types().all(is_numbers),
        _ => false,
    }
}

/// Whether it is within a union, or is a field of a Vec or of another of the prelude's own types.
fn may_overlay_header(place: Node<'_>) -> bool {
    match place.kind {
        ExprKind::Field(whole, _) => {
            whole.ty.known().is_some()
                || matches!(whole.ty.shape(), Shape::Union(_))
                || may_overlay_header(whole)
        }
        ExprKind::Index(sequence, _) => {
            matches!(sequence.ty.kind(), TypeKind::Array(..)) && may_overlay_header(sequence)
        }
        _ => false,
    }
}
