//! `if`, `when`, `unless`, `cond`, `and` and `or`.

use flan_syntax::{Form, Span};

use super::Want;
use crate::Type;
use crate::checker::{Checked, Checker};
use crate::tree::{ExprKind, Node, Unary};

pub(super) const BRANCH_DECIDES: &str = "the branches have this one's type";

impl<'a> Checker<'a> {
    pub(super) fn condition(&mut self, form: &'a Form<'a>) -> Node<'a> {
        self.expr(form, Want::exactly(Type::BOOL))
    }

    pub(super) fn if_form(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        match arguments {
            [_, _] => self.when(form, arguments, true),
            [test, results @ ..] if results.len() == 2 => {
                let test = self.condition(test);
                let (results, ty) = self.agreeing_forms(results, want, BRANCH_DECIDES);
                self.node(
                    ExprKind::If(self.arena.alloc([(test, results[0])]), results[1]),
                    ty,
                    form.span,
                )
            }
            _ => {
                Err(self.malformed(form, "(if condition then else); group several forms with `do`"))
            }
        }
    }

    pub(super) fn when(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        holds: bool,
    ) -> Checked<Node<'a>> {
        let [test, forms @ ..] = arguments else {
            return Err(self.malformed(form, "(when condition body...)"));
        };
        let mut test = self.condition(test);
        if !holds {
            test = self.node(ExprKind::Unary(Unary::Not, test), Type::BOOL, form.span)?;
        }
        let body = self.body_of(forms, Want::Unused, form.span);
        let nothing = self.unit(form.span)?;
        self.node(ExprKind::If(self.arena.alloc([(test, body)]), nothing), Type::UNIT, form.span)
    }

    pub(super) fn cond(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        let (arms, []) = arguments.as_chunks::<2>() else {
            return Err(self.malformed(form, "(cond condition result ... :else result)"));
        };
        let is_else = |[test, _]: &[Form<'_>; 2]| {
            test.keyword().is_some_and(|name| name.text() == "else") || test.is_symbol("true")
        };
        let has_else = arms.last().is_some_and(is_else);
        let tested = &arms[..arms.len() - usize::from(has_else)];
        let tests: Vec<_> = tested.iter().map(|[test, _]| self.condition(test)).collect();
        let want = if has_else { want } else { Want::Unused };
        let (results, ty) =
            self.arms(arms, want, |checker, index, want| checker.clause(&arms[index][1], want));
        let (otherwise, ty) = match results.last().filter(|_| has_else) {
            Some(&last) => (last, ty),
            None => (self.unit(form.span)?, Type::UNIT),
        };
        let arms = self.arena.alloc_slice_fill_iter(tests.into_iter().zip(results.iter().copied()));
        self.node(ExprKind::If(arms, otherwise), ty, form.span)
    }

    /// Checks the arms of a `cond` or `match`, whose second forms must agree.
    pub(super) fn arms(
        &mut self,
        arms: &'a [[Form<'a>; 2]],
        want: Want,
        check: impl FnMut(&mut Self, usize, Want) -> Node<'a>,
    ) -> (&'a [Node<'a>], Type) {
        self.agreeing(arms.len(), want, BRANCH_DECIDES, |index| Some(&arms[index][1]), check)
    }

    /// One form as a body.
    pub(super) fn clause(&mut self, form: &'a Form<'a>, want: Want) -> Node<'a> {
        self.body_of(std::slice::from_ref(form), want, form.span)
    }

    pub(super) fn connective(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        all: bool,
    ) -> Checked<Node<'a>> {
        let operands = self.each_expr(arguments, Want::exactly(Type::BOOL));
        self.node(
            if all { ExprKind::And(operands) } else { ExprKind::Or(operands) },
            Type::BOOL,
            form.span,
        )
    }

    pub(super) fn truth(&mut self, value: bool, span: Span) -> Checked<Node<'a>> {
        self.node(ExprKind::Bits(value.into()), Type::BOOL, span)
    }
}
