//! Tuples. Each is an instance of the prelude's `Tuple`, with a field for each of its arguments, so
//! later passes see an ordinary struct.

use flan_syntax::{Form, Kind, Name, Span};

use super::Want;
use crate::checker::{Checked, Checker};
use crate::tree::{ExprKind, Node};
use crate::{Type, TypeKind, TypeList};

impl Type {
    /// The types of a tuple's elements.
    pub fn tuple_elements(self) -> Option<TypeList> {
        match self.kind() {
            TypeKind::Nominal(nominal, elements) if nominal.is_tuple() => Some(elements),
            _ => None,
        }
    }

    pub fn is_tuple(self) -> bool {
        self.tuple_elements().is_some()
    }
}

impl<'a> Checker<'a> {
    pub(super) fn tuple_literal(
        &mut self,
        items: &'a [Form<'a>],
        span: Span,
        want: Want,
    ) -> Checked<Node<'a>> {
        if items.is_empty() {
            return Err(self.error(span, "a tuple has at least one element", "for none, write ()"));
        }
        let wanted = want.ty().map(Type::without_pointer).and_then(Type::tuple_elements);
        let wanted = wanted.filter(|elements| elements.len() == items.len());
        let nodes = Vec::from_iter(items.iter().enumerate().map(|(index, item)| {
            let want = match (wanted.map(|elements| elements[index]), want) {
                (Some(element), Want::Exactly(_, reason)) => Want::Exactly(element, reason),
                (element, _) => element.map_or(Want::Any, Want::Like),
            };
            self.expr(item, want)
        }));
        let mut types = Vec::new();
        for (&node, item) in nodes.iter().zip(items) {
            self.valid(node)?;
            self.refuse_held_address(node);
            types.push(self.storable(node.ty, item.span)?);
        }
        if let Some(last) = types.iter().position(|&ty| ty == Type::NEVER) {
            let reached = self.arena.alloc_slice_copy(&nodes[..=last]);
            return self.node(ExprKind::Block(reached), Type::NEVER, span);
        }
        let ty = self.prelude_type("Tuple", &types);
        self.prelude_value(ty, None, &nodes, span)
    }

    /// `(at tuple 1)`, which is `tuple.1`.
    pub(super) fn tuple_element(&mut self, tuple: Node<'a>, index: &Form<'_>) -> Checked<Node<'a>> {
        let Kind::Int(number) = index.kind else {
            let hint = "its elements differ in type; for a computed index, use an Array";
            return Err(self.error(index.span, "a tuple's index must be a literal", hint));
        };
        self.field(tuple, Name::new(&number.value().to_string()), index.span, "")
    }
}
