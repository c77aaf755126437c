//! A local that starts as `nil` or `None` takes the type of the first value that is assigned to it.
//!
//! That assignment comes later, and would be an error. So it is noted, and the `let` is checked again
//! with the local's type known. Any other `let` is checked once.

use flan_syntax::Form;
use rustc_hash::FxHashMap;

use crate::body::Want;
use crate::checker::{Checked, Checker};
use crate::tree::{ExprKind, LocalId, Node};
use crate::{Known, Type, TypeKind};

/// Both tables know a local by the address of its first value's form.
#[derive(Default)]
pub(in crate::body) struct Undecided<'a> {
    locals: FxHashMap<LocalId, &'a Form<'a>>,
    types: FxHashMap<*const Form<'a>, Type>,
}

impl<'a> Checker<'a> {
    /// Runs `check`, which binds `pairs`, until it learns nothing more of their types.
    #[inline]
    pub(in crate::body) fn until_decided<T>(
        &mut self,
        pairs: &'a [Form<'a>],
        check: impl Fn(&mut Self) -> T,
    ) -> T {
        let decided = |state: &Undecided<'a>| match state.types.is_empty() {
            true => 0,
            false => pairs
                .iter()
                .filter(|&form| state.types.contains_key(&std::ptr::from_ref(form)))
                .count(),
        };
        let state = &self.body;
        let (errors, locals, uses, assigned) =
            (self.errors.len(), state.locals.len(), state.uses.len(), state.assigned.len());
        loop {
            let (before, result) = (decided(&self.body.undecided), check(self));
            let state = &mut self.body;
            if decided(&state.undecided) == before {
                return result;
            }
            self.errors.truncate(errors);
            state.locals.truncate(locals);
            state.uses.truncate(uses);
            state.assigned.truncate(assigned);
            state.stack_pointers.retain(|local, _| local.index() < locals);
            state.aliases.retain(|local, _| local.index() < locals);
            state.undecided.locals.retain(|local, _| local.index() < locals);
            // A macro call that failed must report its error again.
            self.expanded.retain(|_, expansion| expansion.is_ok());
        }
    }

    /// What is known of the type of a local's first value.
    #[inline]
    pub(in crate::body) fn first_value_want(&self, value: &'a Form<'a>) -> Want {
        let decided = self.body.undecided.types.get(&std::ptr::from_ref(value));
        decided.map_or(Want::Any, |&ty| Want::Like(ty))
    }

    #[inline]
    pub(in crate::body) fn note_first_value(
        &mut self,
        local: LocalId,
        form: &'a Form<'a>,
        value: Node<'a>,
    ) {
        let is_open = match value.ty.kind() {
            TypeKind::Error => form.is_symbol("None"),
            TypeKind::Ptr(to) => to == Type::UNIT && form.is_symbol("nil"),
            _ => false,
        };
        if is_open && !self.body.undecided.types.contains_key(&std::ptr::from_ref(form)) {
            self.body.undecided.locals.insert(local, form);
        }
    }

    /// Checks `(set place value)` if it might tell such a local's type.
    #[inline]
    pub(super) fn deciding_value(
        &mut self,
        place: Node<'a>,
        value: &'a Form<'a>,
    ) -> Checked<Option<Node<'a>>> {
        let ExprKind::Local(local) = place.kind else { return Ok(None) };
        let Some(&first) = self.body.undecided.locals.get(&local) else { return Ok(None) };
        let node = self.infer(value, Want::Any)?;
        let tells = match place.ty == Type::ERROR {
            true => node.ty.known() == Some(Known::Option),
            false => matches!(node.ty.kind(), TypeKind::Ptr(_) | TypeKind::Fn(..)),
        };
        if tells && node.ty != place.ty {
            self.body.undecided.types.entry(first).or_insert(node.ty);
        }
        Ok(Some(node))
    }
}
