//! Code that shows its values to the agent: a traced function, and an `assert` in a test.
//!
//! Each call of the agent is made only if the code is live, so a macro that calls such a function is as it
//! would be otherwise.

use flan_syntax::{Form, Name, Span};

use super::scope::Boundary;
use super::{Reason, Want};
use crate::checker::{Checked, Checker};
use crate::declaration::after_name;
use crate::tree::{ExprKind, Function, Node, Unary};
use crate::{Role, Type};

impl<'a> Checker<'a> {
    pub(super) fn word(&mut self, bits: u64, span: Span) -> Checked<Node<'a>> {
        self.node(ExprKind::Bits(bits), Type::U64, span)
    }

    pub(super) fn address_of(&mut self, place: Node<'a>) -> Checked<Node<'a>> {
        self.node(ExprKind::Address(place), place.ty.pointer(), place.position.into())
    }

    /// Unlike a `defextern`'s call, it gives no address away to C.
    pub(super) fn agent_call(
        &mut self,
        symbol: &str,
        arguments: &[Node<'a>],
        span: Span,
    ) -> Checked<Node<'a>> {
        let test = self.node(ExprKind::IsLive, Type::BOOL, span)?;
        let (symbol, arguments) = (Name::new(symbol), self.arena.alloc_slice_copy(arguments));
        self.node(ExprKind::Rarely { test, symbol, arguments }, Type::UNIT, span)
    }

    /// A call of the agent with `first`, and then the address and the type of a local.
    fn shown(&mut self, symbol: &str, first: &[Node<'a>], local: Node<'a>) -> Checked<Node<'a>> {
        let span = local.position.into();
        let value =
            [self.address_of(local)?, self.node(ExprKind::Element(local.ty), Type::U64, span)?];
        self.agent_call(symbol, &[first, &value].concat(), span)
    }

    fn in_turn(&mut self, statements: &[Node<'a>], ty: Type, span: Span) -> Checked<Node<'a>> {
        self.node(ExprKind::Block(self.arena.alloc_slice_copy(statements)), ty, span)
    }

    fn traced_name(&mut self, span: Span) -> Checked<Node<'a>> {
        let name = self.arena.alloc_str(&self.program.qualified_name(self.definition));
        self.node(ExprKind::Str(name.as_bytes()), Type::U8.pointer(), span)
    }

    /// The definition's function, which shows its calls if it is traced.
    pub(super) fn with_tracing(&mut self, function: Function<'a>) -> Checked<Function<'a>> {
        if !self.program.is_traced(self.definition) || !self.errors.is_empty() {
            return Ok(function);
        }
        let (span, mut statements) = (self.definition.position.into(), Vec::new());
        for &parameter in function.parameters {
            let ty = self.body.locals[parameter.index()].ty;
            let value = self.node(ExprKind::Local(parameter), ty, span)?;
            statements.push(self.shown("flan_dev_trace_argument", &[], value)?);
        }
        let name = self.traced_name(span)?;
        statements.push(self.agent_call("flan_dev_trace_call", &[name], span)?);
        let leave = self.agent_call("flan_dev_trace_leave", &[name], span)?;
        statements.push(self.node(ExprKind::Defer(leave), Type::UNIT, span)?);
        let result = self.traced_result(function.body)?;
        statements.push(result);
        Ok(Function { body: self.in_turn(&statements, result.ty, span)?, ..function })
    }

    /// The value of a `return`.
    pub(super) fn traced_return(&mut self, value: Node<'a>) -> Checked<Node<'a>> {
        let is_own = self.program.is_traced(self.definition) && self.body.function_depth() == 1;
        if is_own { self.traced_result(value) } else { Ok(value) }
    }

    fn traced_result(&mut self, value: Node<'a>) -> Checked<Node<'a>> {
        if value.ty.is_absent() {
            return Ok(value);
        }
        let (span, mut statements) = (value.position.into(), Vec::new());
        let (result, name) =
            (self.evaluated_once(value, &mut statements)?, self.traced_name(span)?);
        statements.extend([self.shown("flan_dev_trace_result", &[name], result)?, result]);
        self.in_turn(&statements, value.ty, span)
    }

    /// The body of a `deftest`.
    pub(super) fn test(&mut self, form: &'a Form<'a>) -> Function<'a> {
        let forms = after_name(form.list().expect("a definition is a list"));
        let body = self.within(Boundary::Function(Type::UNIT, Reason::NONE), |checker| {
            checker.result_of(forms, Want::exactly(Type::UNIT), form.span)
        });
        Function { parameters: &[], result: Type::UNIT, body }
    }

    /// An `assert`. In a test, it first shows the values of the comparison that fails.
    pub(super) fn requirement(
        &mut self,
        test: Node<'a>,
        condition: Node<'a>,
        span: Span,
    ) -> Checked<Node<'a>> {
        let is_in_test =
            self.definition.role == Role::Test || (self.program.is_for_tests && !self.is_shipped());
        let test = match is_in_test && self.is_live() && self.errors.is_empty() {
            true => self.explained(test, false, span)?,
            false => test,
        };
        self.node(ExprKind::Require { test, condition }, Type::UNIT, span)
    }

    /// The same test, whose comparisons show their operands if they give `failure`.
    fn explained(&mut self, test: Node<'a>, failure: bool, span: Span) -> Checked<Node<'a>> {
        let kind = match test.kind {
            ExprKind::Unary(Unary::Not, inner) => {
                ExprKind::Unary(Unary::Not, self.explained(inner, !failure, span)?)
            }
            ExprKind::And(all) if !failure => {
                let all = all.iter().map(|part| self.explained(part, failure, span));
                let all = all.collect::<Checked<Vec<_>>>()?;
                ExprKind::And(self.arena.alloc_slice_copy(&all))
            }
            ExprKind::Or(all) if failure => {
                let all = all.iter().map(|part| self.explained(part, failure, span));
                let all = all.collect::<Checked<Vec<_>>>()?;
                ExprKind::Or(self.arena.alloc_slice_copy(&all))
            }
            ExprKind::Block([before @ .., last]) => {
                let last = self.explained(last, failure, span)?;
                ExprKind::Block(self.arena.alloc_slice_copy(&[before, &[last]].concat()))
            }
            ExprKind::Compare(comparison, operands)
                if operands.iter().all(|it| !it.ty.is_absent()) =>
            {
                let (mut statements, mut notes) = (Vec::new(), Vec::new());
                let kept = operands.iter().map(|it| self.evaluated_once(it, &mut statements));
                let kept = kept.collect::<Checked<Vec<_>>>()?;
                let kept = &*self.arena.alloc_slice_copy(&kept);
                let outcome = self.node(ExprKind::Compare(comparison, kept), Type::BOOL, span)?;
                let outcome = self.evaluated_once(outcome, &mut statements)?;
                for (&operand, index) in kept.iter().zip(0..) {
                    let first =
                        [self.node(ExprKind::Site, Type::U64, span)?, self.word(index, span)?];
                    notes.push(self.shown("flan_dev_compared", &first, operand)?);
                }
                let (notes, nothing) = (self.in_turn(&notes, Type::UNIT, span)?, self.unit(span)?);
                let (if_true, if_false) = if failure { (notes, nothing) } else { (nothing, notes) };
                let choice = ExprKind::If(self.arena.alloc([(outcome, if_true)]), if_false);
                statements.extend([self.node(choice, Type::UNIT, span)?, outcome]);
                ExprKind::Block(self.arena.alloc_slice_copy(&statements))
            }
            _ => return Ok(test),
        };
        self.node(kind, Type::BOOL, span)
    }
}
