//! The order of enums, by their numbers, and of tuples, by their first element that differs. Both are
//! put in terms of the order of numbers and strings.

use flan_syntax::{Form, Span};

use super::operators::Operands;
use super::own_operators::Operand;
use crate::Type;
use crate::checker::{Checked, Checker};
use crate::tree::{Binary, Comparison, ExprKind, Node};

impl<'a> Checker<'a> {
    /// `<` or its like, on operands of type `ty`.
    pub(super) fn in_order(
        &mut self,
        comparison: Comparison,
        operands: &'a [Node<'a>],
        ty: Type,
        form: &Form<'_>,
    ) -> Checked<Node<'a>> {
        let span = form.span;
        if ty.is_tuple() {
            return self.tuples_in_order(comparison, operands, form);
        }
        self.require_operand(Operands::Ordered, ty.as_number(), form)?;
        let operands = if ty.is_plain_enum() { self.tags(operands, ty, span)? } else { operands };
        self.node(ExprKind::Compare(comparison, operands), Type::BOOL, span)
    }

    /// `min` or `max` of tuples, or of an enum without payloads.
    pub(super) fn extreme(
        &mut self,
        which: Binary,
        operands: &[Node<'a>],
        ty: Type,
        form: &Form<'_>,
    ) -> Checked<Node<'a>> {
        let span = form.span;
        if ty.is_tuple() {
            let beyond = if which == Binary::Min { Comparison::Less } else { Comparison::Greater };
            let mut statements = Vec::new();
            let mut best = self.evaluated_once(operands[0], &mut statements)?;
            for &next in &operands[1..] {
                let next = self.evaluated_once(next, &mut statements)?;
                let wins = self.by_first_difference(beyond, &[next, best], form)?;
                let choice = ExprKind::If(self.arena.alloc([(wins, next)]), best);
                let choice = self.node(choice, ty, span)?;
                best = self.evaluated_once(choice, &mut statements)?;
            }
            statements.push(best);
            return self.node(ExprKind::Block(self.arena.alloc_slice_copy(&statements)), ty, span);
        }
        let tags = self.tags(operands, ty, span)?;
        let tag = self.node(ExprKind::Binary(which, tags), ty.tag_type(), span)?;
        self.node(ExprKind::Reinterpret(tag), ty, span)
    }

    fn tags(&mut self, values: &[Node<'a>], ty: Type, span: Span) -> Checked<&'a [Node<'a>]> {
        let tag = |&value| self.node(ExprKind::Convert(value), ty.tag_type(), span);
        let tags = values.iter().map(tag).collect::<Checked<Vec<_>>>()?;
        Ok(self.arena.alloc_slice_copy(&tags))
    }

    fn tuples_in_order(
        &mut self,
        comparison: Comparison,
        operands: &[Node<'a>],
        form: &Form<'_>,
    ) -> Checked<Node<'a>> {
        let (span, mut statements, mut copies) = (form.span, Vec::new(), Vec::new());
        for &operand in operands {
            copies.push(self.evaluated_once(operand, &mut statements)?);
        }
        let tests = copies.windows(2).map(|pair| self.by_first_difference(comparison, pair, form));
        let tests = tests.collect::<Checked<Vec<_>>>()?;
        let all = ExprKind::And(self.arena.alloc_slice_copy(&tests));
        statements.push(self.node(all, Type::BOOL, span)?);
        self.node(ExprKind::Block(self.arena.alloc_slice_copy(&statements)), Type::BOOL, span)
    }

    /// `(cond (!= a.0 b.0) (< a.0 b.0) ... :else (< a.n b.n))`
    fn by_first_difference(
        &mut self,
        comparison: Comparison,
        pair: &[Node<'a>],
        form: &Form<'_>,
    ) -> Checked<Node<'a>> {
        let (span, mut arms) = (form.span, Vec::new());
        for field in pair[0].ty.fields() {
            let mut element = |tuple| self.node(ExprKind::Field(tuple, field), field.ty, span);
            let elements = [element(pair[0])?, element(pair[1])?];
            let elements = self.nodes(elements);
            let differ = ExprKind::Compare(Comparison::NotEqual, elements);
            let differ = self.node(differ, Type::BOOL, span)?;
            let order = match self.needs_method("<", field.ty) {
                true => self.own_comparison(
                    comparison,
                    &[elements[0], elements[1]].map(Operand::Checked),
                    form,
                )?,
                false => self.in_order(comparison, elements, field.ty, form)?,
            };
            arms.push((differ, order));
        }
        let (_, last) = arms.pop().expect("a tuple has an element");
        if arms.is_empty() {
            return Ok(last);
        }
        self.node(ExprKind::If(self.arena.alloc_slice_copy(&arms), last), Type::BOOL, span)
    }
}
