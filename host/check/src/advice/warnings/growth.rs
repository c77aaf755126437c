//! Whether a pointer to an element of a Vec or a Map would last through some code.
//!
//! Advice to take such a pointer asks this first. Only the prelude moves elements, so the search is for
//! a call of it that can change the collection, in the code or in the functions that it names. What
//! cannot be followed is taken to move them.

use rustc_hash::FxHashSet;

use super::{MAX_CALLEES_READ, Reviewer};
use crate::tree::{Callee, Expr, ExprKind, Instance, Node, Sink, Write};
use crate::walk::for_each_descendant;
use crate::{Declaration, Known, ModuleId, TypeKind};

impl Reviewer<'_> {
    /// Whether `code` might move `place`, by changing a collection that it is in.
    pub(crate) fn may_move(&mut self, place: Node<'_>, code: &[Node<'_>]) -> bool {
        matches!(place.root().kind, ExprKind::Index(whole, _) if self.may_move_elements(whole, code))
    }

    /// The same for the elements of a sequence, or the values of a Map.
    pub(crate) fn may_move_elements(&mut self, whole: Node<'_>, code: &[Node<'_>]) -> bool {
        if let TypeKind::Array(..) = whole.ty.kind() {
            return self.may_move(whole, code);
        }
        if !matches!(whole.ty.known(), Some(Known::Vec | Known::Map)) {
            return false;
        }
        // It has an allowance of its own, so that a hint does not cost a later warning.
        let callees_left = std::mem::replace(&mut self.callees_left, MAX_CALLEES_READ);
        let mut growth = Growth { collection: whole, followed: FxHashSet::default() };
        let moves = code.iter().any(|node| growth.is_within(node, false, self));
        self.callees_left = callees_left;
        moves
    }
}

struct Growth<'a> {
    collection: Node<'a>,
    followed: FxHashSet<Instance>,
}

impl Growth<'_> {
    /// With `is_callee`, `code` is the body of another function than the one that names the collection.
    fn is_within(&mut self, code: Node<'_>, is_callee: bool, reviewer: &mut Reviewer<'_>) -> bool {
        let mut found = false;
        for_each_descendant(code, &mut |node| {
            found = found || self.is_at(node, is_callee, reviewer)
        });
        found
    }

    fn is_at(&mut self, node: Node<'_>, is_callee: bool, reviewer: &mut Reviewer<'_>) -> bool {
        let (callee, arguments) = match node.kind {
            ExprKind::Call(Callee::Function(callee), arguments) => (callee, arguments),
            ExprKind::Function(callee) => (callee, &[][..]),
            ExprKind::Write(&Write { sink: Sink::Buffer(buffer), .. }) => {
                return self.may_be_target_of(buffer, is_callee);
            }
            ExprKind::Yield => return true,
            // A function or a coroutine that is kept in a place could be any.
            _ => {
                let is_code =
                    node.ty.callable().is_some() || node.ty.known() == Some(Known::Coroutine);
                return is_code && node.is_place();
            }
        };
        let definition = reviewer.program.definition(callee.definition);
        if definition.module != ModuleId::PRELUDE {
            return self.followed.insert(callee)
                && reviewer.read(callee, |it, body| self.is_within(body.code.body, true, it))
                    != Some(false);
        }
        let Ok(Declaration::Function(signature)) = reviewer.program.declaration(definition) else {
            return true;
        };
        let mut passed = signature.parameters.iter().zip(arguments);
        passed.any(|(parameter, it)| !parameter.only_read && self.may_be_target_of(it, is_callee))
    }

    fn may_be_target_of(&self, pointer: Node<'_>, is_callee: bool) -> bool {
        let target = match pointer.kind {
            _ if pointer.ty.pointee() != Some(self.collection.ty) => return false,
            ExprKind::Implicit(&Expr { kind: ExprKind::Address(target), .. })
            | ExprKind::Address(target) => target,
            _ => return true,
        };
        let is_callees_own = is_callee && matches!(target.root().kind, ExprKind::Local(_));
        !is_callees_own && may_be_same(self.collection, target)
    }
}

/// Whether two places of one type might be the same one.
fn may_be_same(collection: Node<'_>, other: Node<'_>) -> bool {
    use ExprKind as E;
    match (collection.kind, other.kind) {
        (E::Local(first), E::Local(second)) => first == second,
        (E::Global(first), E::Global(second)) => first == second,
        (E::Field(first, field), E::Field(second, other_field)) => {
            std::ptr::eq(field, other_field) && may_be_same(first, second)
        }
        // Locals are numbered as they are bound, and a pointer is bound after what it points to.
        (E::Deref(&Expr { kind: E::Local(pointer), .. }), E::Local(local)) => local < pointer,
        (E::Index(..), E::Index(..)) | (E::Deref(_), _) | (_, E::Deref(_)) => true,
        _ => false,
    }
}
