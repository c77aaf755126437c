//! Conditions, handlers, restarts and arenas: the forms that use the runtime's chain.

use flan_syntax::{Form, Kind, Span};

use super::Want;
use super::branches::BRANCH_DECIDES;
use super::scope::Boundary;
use crate::checker::{Checked, Checker};
use crate::tree::{Clause, ExprKind, Function, LocalId, Node};
use crate::{Shape, Type};

impl<'a> Checker<'a> {
    fn require_condition(&mut self, ty: Type, span: Span) -> Checked<()> {
        if matches!(ty.shape(), Shape::Struct(_)) || ty.is_absent() {
            return Ok(());
        }
        let hint =
            "define one, as in (defstruct Oops [why string]), and write (error (Oops \"why\"))";
        Err(self.error(span, format!("a condition is a struct, not {ty}"), hint))
    }

    pub(super) fn condition_value(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let node = self.infer(form, Want::Any)?;
        self.require_condition(node.ty, form.span).map(|()| node)
    }

    pub(super) fn signal(&mut self, form: &'a Form<'a>, is_error: bool) -> Checked<Node<'a>> {
        let [condition] = self.parts(form, "it with one condition")?;
        let condition = self.condition_value(condition)?;
        match is_error {
            true => self.node(ExprKind::Error(condition), Type::NEVER, form.span),
            false => {
                self.body.possible_removals += 1;
                self.node(ExprKind::Signal(condition), Type::UNIT, form.span)
            }
        }
    }

    pub(super) fn assertion_failure(&mut self, text: &str, span: Span) -> Checked<Node<'a>> {
        let text = self.node(
            ExprKind::Str(self.arena.alloc_slice_copy(text.as_bytes())),
            Type::STRING,
            span,
        )?;
        self.assert_failed(text, span)
    }

    fn assert_failed(&mut self, text: Node<'a>, span: Span) -> Checked<Node<'a>> {
        self.prelude_value(self.prelude_type("AssertFailed", &[]), None, &[text], span)
    }

    pub(super) fn assert(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        let (test, condition) = match arguments {
            [test] => (self.condition(test), self.assertion_failure(&test.to_string(), form.span)?),
            [test, text] => {
                let (test, text) =
                    (self.condition(test), self.expr(text, Want::exactly(Type::STRING)));
                (test, self.assert_failed(text, form.span)?)
            }
            _ => return Err(self.malformed(form, "(assert condition) or (assert condition text)")),
        };
        self.requirement(test, condition, form.span)
    }

    /// Binds the variable of `(Type [name] body...)`, and returns it with the body.
    fn handler_clause(&mut self, clause: &'a Form<'a>) -> Checked<(&'a [LocalId], &'a [Form<'a>])> {
        let Some([kind, Form { kind: Kind::Vector(names @ ([] | [_])), .. }, forms @ ..]) =
            clause.list()
        else {
            return Err(self.error(
                clause.span,
                "expected a handler",
                "write (ConditionType [name] body...), or (_ [name] body...) for any error",
            ));
        };
        let ty = match kind.is_symbol("_") {
            true => self.prelude_type("AnyError", &[]),
            false => self.stored_type(kind)?,
        };
        self.complete(ty, kind.span)?;
        self.require_condition(ty, kind.span)?;
        let local = if let [name] = names { self.bind(name, ty) } else { self.temporary(ty) };
        Ok((self.arena.alloc([local]), forms))
    }

    pub(super) fn handler_bind(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        let [Form { kind: Kind::Vector(clauses), .. }, forms @ ..] = arguments else {
            return Err(
                self.malformed(form, "(handler-bind [(ConditionType [name] body...)] body...)")
            );
        };
        let handlers = clauses.iter().map(|clause| {
            self.within(Boundary::Sealed("a `handler-bind` clause"), |checker| {
                let (parameters, forms) = checker.handler_clause(clause)?;
                let body = checker.body_of(forms, Want::Unused, clause.span);
                Ok(Function { parameters, result: Type::UNIT, body })
            })
        });
        let handlers = handlers.collect::<Checked<Vec<_>>>();
        let body = self.body_of(forms, want, form.span);
        self.node(
            ExprKind::HandlerBind(self.arena.alloc_slice_copy(&handlers?), body),
            body.ty,
            form.span,
        )
    }

    /// `handler-case` or `restart-case`.
    pub(super) fn catch(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        restarts: bool,
        want: Want,
    ) -> Checked<Node<'a>> {
        let [body, clauses @ ..] = arguments else {
            return Err(self.malformed(form, "it with one form, then its clauses"));
        };
        if restarts {
            self.note_pause();
        }
        let mut heads = vec![(None, &[][..]); clauses.len()];
        let last_form = |index: usize| match index {
            0 => Some(body),
            _ => clauses[index - 1].list()?.get(2..)?.last(),
        };
        let (results, ty) = self.agreeing(
            arguments.len(),
            want,
            BRANCH_DECIDES,
            last_form,
            |checker, index, want| {
                if index == 0 {
                    return checker.within(Boundary::Open, |checker| checker.clause(body, want));
                }
                let clause = &clauses[index - 1];
                let checked = checker.scoped(|checker| -> Checked<_> {
                    let (name, (parameters, forms)) = match clause.list() {
                        _ if !restarts => (None, checker.handler_clause(clause)?),
                        Some(
                            [
                                Form { kind: Kind::Symbol(name) | Kind::Keyword(name), .. },
                                parameters,
                                forms @ ..,
                            ],
                        ) => (Some(*name), (checker.declare_parameters(parameters)?, forms)),
                        _ => {
                            let hint = "write (name [parameter Type ...] body...); group the \
                                        first forms with `do`";
                            return Err(checker.error(clause.span, "expected a restart", hint));
                        }
                    };
                    for local in parameters {
                        checker.storable(checker.body.locals[local.index()].ty, clause.span)?;
                    }
                    heads[index - 1] = (name, parameters);
                    Ok(checker.body_of(forms, want, clause.span))
                });
                checked.unwrap_or_else(|_| checker.invalid())
            },
        );
        let clauses = heads
            .into_iter()
            .zip(&results[1..])
            .map(|((restart, parameters), body)| Clause { restart, parameters, body });
        // A handler further out may run, and then come back to a clause.
        self.body.possible_removals += 1;
        self.node(
            ExprKind::Catch(results[0], self.arena.alloc_slice_fill_iter(clauses)),
            ty,
            form.span,
        )
    }

    pub(super) fn invoke_restart(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        let [Form { kind: Kind::Keyword(name), .. }, forms @ ..] = arguments else {
            return Err(self.malformed(form, "(invoke-restart :name arguments...)"));
        };
        let values = self.each_expr(forms, Want::Any);
        self.node(ExprKind::InvokeRestart(*name, values), Type::NEVER, form.span)
    }

    pub(super) fn with_arena(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        let [arena, forms @ ..] = arguments else {
            return Err(self.malformed(form, "(with-arena arena body...)"));
        };
        let arena = self.expr(arena, Want::exactly(self.prelude_type("Arena", &[]).pointer()));
        let body = self.body_of(forms, want, form.span);
        self.node(ExprKind::WithArena(arena, body), body.ty, form.span)
    }
}
