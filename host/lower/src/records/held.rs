//! Shows in the record the pointers that no local has: operands that wait for later ones, and those of a call
//! of code that has no record. In `(+= (deref (score-of player)) (read-byte))` a thread may be blocked while
//! it holds a pointer into a `Player`, and a layout change must then wait for it.

use flan_check::tree::{ExprKind, LocalId, Node};
use flan_check::{Field, Known, Shape, Type, TypeKind};
use flan_runtime::agent::frame_abi::Access;

use super::Storage;
use crate::emit::{Lowerer, Operand};
use crate::live::Style;
use crate::operands::is_pure;
use crate::places::Path;

/// Whether a value can point into another. The elements of a Vec or a Map move only if their own type
/// changes, and then the code that uses them is in the way already.
fn has_addresses(ty: Type) -> bool {
    let any_field = |fields: &[Field]| fields.iter().any(|field| has_addresses(field.ty));
    match (ty.kind(), ty.shape()) {
        (TypeKind::Ptr(target) | TypeKind::Slice(target), _) => target != Type::UNIT,
        (TypeKind::Array(_, element), _) => has_addresses(element),
        _ if matches!(ty.known(), Some(Known::Vec | Known::Map)) => false,
        (_, Shape::Struct(fields)) => any_field(fields),
        (_, Shape::Enum(variants)) => variants.iter().any(|variant| any_field(&variant.fields)),
        _ => ty == Type::STRING,
    }
}

impl<'a> Lowerer<'_, 'a> {
    /// Runs `lower`, and then ends the showing of what it has held.
    #[inline]
    pub fn holding<T>(&mut self, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.shown_locals();
        let result = lower(self);
        if self.shown_locals() > outer {
            self.hide_locals(outer);
        }
        result
    }

    /// Whether a change can come in the middle of the code at hand.
    #[inline]
    fn can_rest(&self) -> bool {
        self.has_record() && !matches!(self.current.style, Style::Smooth { .. })
    }

    /// Shows the operands of a call.
    #[inline]
    pub fn hold_all(&mut self, nodes: &[Node<'a>], operands: &[Operand]) {
        if self.can_rest() {
            nodes.iter().zip(operands).for_each(|(node, value)| self.show_temporary(node, value));
        }
    }

    /// Shows the value of `node`, if the thread could stop while the `later` nodes are evaluated.
    #[inline]
    pub fn hold_across(
        &mut self,
        node: Node<'a>,
        value: &Operand,
        later: impl IntoIterator<Item = Node<'a>>,
    ) {
        if self.can_rest() && has_addresses(shown_type(node)) && !later.into_iter().all(is_pure) {
            self.show_temporary(node, value);
        }
    }

    /// Likewise, the pointer or slice that the path of `place` starts from.
    #[inline]
    pub fn hold_start(
        &mut self,
        place: Node<'a>,
        path: &Path,
        later: impl IntoIterator<Item = Node<'a>>,
    ) {
        if self.can_rest()
            && let Some((node, value)) = path.origin(place)
        {
            self.hold_across(node, &value, later);
        }
    }

    /// Shows a value that has no name, so that a migration does not move what it points to.
    fn show_temporary(&mut self, node: Node<'a>, value: &Operand) {
        const NO_LOCAL: LocalId = LocalId(u32::MAX);
        let is_needless = match node.kind {
            ExprKind::Zero | ExprKind::Bits(_) | ExprKind::Str(_) => true,
            ExprKind::Local(id) => {
                let local = &self.locals[id.index()];
                !local.assigned && !local.address_taken
            }
            _ => false,
        };
        let ty = shown_type(node);
        if is_needless || !has_addresses(ty) {
            return;
        }
        let storage = match value {
            Operand::Scalars(values) => Storage::Variables {
                first: self.current.ssa.declare(values),
                scalars: self.scratch.scalars(ty).expect("it is scalars"),
            },
            Operand::Memory(address) => Storage::Memory(*address),
        };
        self.show_as(NO_LOCAL, None, ty, (storage, Access::ReadOnly));
    }
}

/// A pointer that is cast to `(Ptr ())` on the spot, as C's buffers are, still has its own type.
fn shown_type(node: Node<'_>) -> Type {
    match node.kind {
        ExprKind::Reinterpret(inner)
            if node.ty.pointee() == Some(Type::UNIT) && inner.ty.pointee().is_some() =>
        {
            inner.ty
        }
        _ => node.ty,
    }
}
