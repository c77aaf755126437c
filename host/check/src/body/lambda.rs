//! The parameters, result and body of a `fn`, whose types may be left out.

use flan_syntax::{Form, Kind, Name, Span, Spelling};

use super::scope::Boundary;
use super::{Reason, Want};
use crate::builtin::Builtin;
use crate::checker::{Checked, Checker};
use crate::names::Meaning;
use crate::tree::{ExprKind, Function, LocalId, Node};
use crate::{Signature, Type, TypeKind, TypeList};

const USAGE: &str = "(fn [parameter Type ...] ResultType body...), or (fn [parameter ...] body...)";

impl<'a> Checker<'a> {
    /// Checks what follows the head of a `fn`. Also gives a local from outside that it uses.
    pub(super) fn written_function(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        expected: Option<(TypeList, Type)>,
    ) -> Checked<(Function<'a>, Option<LocalId>)> {
        let [parameters @ Form { kind: Kind::Vector(_), .. }, forms @ ..] = arguments else {
            return Err(self.malformed(form, USAGE));
        };
        let (result, reason, forms) = match forms {
            [stated, body @ ..] if !body.is_empty() && self.is_result_type(stated)? => {
                let reason = Reason(self.site(stated.span), "the result type is declared here");
                (self.stored_type(stated)?, reason, body)
            }
            _ => {
                let unknown = || Type::new(TypeKind::Variable(Name::new("$result")));
                (expected.map_or_else(unknown, |(_, result)| result), Reason::NONE, forms)
            }
        };
        let (function, captured) =
            self.within_capturing(Boundary::Function(result, reason), |checker| {
                let (parameters, unpacking) =
                    checker.function_parameters(parameters, expected.map(|(types, _)| types))?;
                let body = checker.function_body(forms, form.span)?;
                let result = checker.body.result().0;
                Ok(Function { parameters, result, body: checker.after_unpacking(unpacking, body) })
            });
        Ok((function?, captured))
    }

    /// A `fn` that is all that is left of a stored function, whose signature it must still have.
    pub(super) fn revived_fn(
        &mut self,
        form: &'a Form<'a>,
        signature: &Signature,
    ) -> Checked<Function<'a>> {
        let ty = signature.function_type(&[]);
        self.complete(ty, form.span)?;
        let node =
            self.lambda(form, &form.list().expect("it is a `fn`")[1..], Want::exactly(ty))?;
        match self.coerce(node, ty, Reason::NONE, form.span)?.kind {
            ExprKind::Lambda(function) => Ok(*function),
            _ => unreachable!("it is a `fn`"),
        }
    }

    /// Binds the parameters. Also gives the `Let`s for those that are patterns.
    fn function_parameters(
        &mut self,
        form: &'a Form<'a>,
        expected: Option<TypeList>,
    ) -> Checked<(&'a [LocalId], Vec<Node<'a>>)> {
        let items = form.vector().expect("it is a vector");
        let has_pairs = expected.is_some_and(|types| 2 * types.len() == items.len());
        if has_pairs || self.states_types(items)? {
            let locals = self.declare_parameters(form)?;
            return Ok((locals, self.unpack_parameters(items.iter().step_by(2), locals)?));
        }
        let Some(types) = expected.filter(|types| !types.iter().any(|ty| ty.has_variables()))
        else {
            let message = "nothing here tells the types of this `fn`'s parameters";
            return Err(self.error(form.span, message, "state them, as in (fn [x i64] ...)"));
        };
        if types.len() != items.len() {
            let message =
                format!("this `fn` must take {} parameter(s), not {}", types.len(), items.len());
            let types = Vec::from_iter(types.iter().map(Type::to_string)).join(" ");
            return Err(self.error(form.span, message, format!("it is given [{types}]")));
        }
        let (mut locals, mut unpacking, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for (item, &ty) in items.iter().zip(types) {
            self.complete(ty, item.span)?;
            if let Some(name) = item.symbol().filter(|name| name.text() != "_") {
                self.note_bound(name, item.span, &mut names)?;
            }
            let binder = self.binder(item, ty);
            if binder.by_address {
                return Err(self.points_into_parameter(item.span));
            }
            locals.push(binder.local);
            unpacking.extend(binder.unpacking);
        }
        Ok((self.arena.alloc_slice_copy(&locals), unpacking))
    }

    /// A result type that is not known yet comes from the first `return`, or else the last form.
    fn function_body(&mut self, forms: &'a [Form<'a>], span: Span) -> Checked<Node<'a>> {
        let (earlier, last) = forms.split_at(forms.len().saturating_sub(1));
        let mut statements = bumpalo::collections::Vec::with_capacity_in(forms.len(), self.arena);
        for form in earlier {
            self.body.statement = Some(form);
            statements.push(self.expr(form, Want::Unused));
        }
        let body = self.block(statements, last, self.result_want(), span);
        let body = self.returned(body, span)?;
        if self.body.result().0.has_variables() {
            // It never gives a value.
            self.valid(body)?;
            self.body.decide_result(Type::UNIT, Reason::NONE);
        }
        Ok(body)
    }

    pub(super) fn result_want(&self) -> Want {
        match self.body.result() {
            (result, _) if result.has_variables() => Want::Like(result),
            (result, reason) => Want::Exactly(result, reason),
        }
    }

    /// Takes a value that was checked by [`Self::result_want`] as the innermost function's result.
    pub(super) fn returned(&mut self, value: Node<'a>, span: Span) -> Checked<Node<'a>> {
        let value = match self.body.result() {
            _ if value.ty.is_absent() => value,
            (result, _) if result.has_variables() => {
                self.storable(value.ty, span)?;
                let reason = Reason(value.position, "the results have this one's type");
                self.body.decide_result(value.ty, reason);
                value
            }
            (result, reason) => self.coerce(value, result, reason, span)?,
        };
        self.refuse_dangling(value);
        Ok(value)
    }

    /// Whether a `fn`'s parameters come with their types.
    pub(super) fn states_types(&mut self, parameters: &'a [Form<'a>]) -> Checked<bool> {
        for pair in parameters.as_chunks::<2>().0 {
            // `[a (Point x y)]` is a pattern: a type's arguments are types.
            let is_pattern = match pair[1].list() {
                Some([_, Form { kind: Kind::Braces(_), .. }]) => true,
                Some([_, .., last]) => last.symbol().is_some_and(|name| {
                    !name.is_capitalised() && matches!(self.is_type(last), Ok(false))
                }),
                _ => false,
            };
            if !is_pattern && self.is_type(&pair[1])? {
                return Ok(true);
            }
        }
        Ok(parameters.is_empty())
    }

    /// Whether the first of several forms is a type. As a statement, a name or a literal would do
    /// nothing, so a misspelt type counts too.
    fn is_result_type(&mut self, form: &'a Form<'a>) -> Checked<bool> {
        let form = self.expanded(form)?;
        Ok(match form.kind {
            Kind::Symbol(_) | Kind::Vector([_]) => true,
            _ => self.is_type(form)?,
        })
    }

    fn is_type(&mut self, form: &'a Form<'a>) -> Checked<bool> {
        let form = self.expanded(form)?;
        let (name, span, is_list) = match form.kind {
            Kind::List([]) => return Ok(true),
            Kind::Vector([element]) => return self.nested(form.span, |it| it.is_type(element)),
            Kind::Symbol(name) => (name, form.span, false),
            Kind::List(&[Form { kind: Kind::Symbol(name), span }, ..]) => (name, span, true),
            _ => return Ok(false),
        };
        if name.spelling() == Spelling::Variable {
            return Ok(!is_list);
        }
        Ok(match self.type_meaning(name, span)? {
            Some(Meaning::Builtin(Builtin::Type(_))) => !is_list,
            Some(meaning) => meaning.is_type(),
            None => name.is_capitalised() && name.spelling() == Spelling::Plain,
        })
    }

    /// The type of a local that `let` binds to `value`. A closure must not outlive the locals that it
    /// uses, so it cannot come out of a block, and its variable is never assigned.
    pub(super) fn let_type(&mut self, value: Node<'a>, span: Span) -> Checked<Type> {
        match value.kind {
            ExprKind::Lambda(_) | ExprKind::Function(_) | ExprKind::Local(_) => Ok(value.ty),
            _ if value.ty.is_closure() => {
                let hint = "bind the `fn` itself, as in (let [f (fn ...)] ...)";
                Err(self.error(span, "a `let` cannot hold a Closure that is computed", hint))
            }
            _ => Ok(value.ty),
        }
    }
}
