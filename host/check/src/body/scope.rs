//! Locals and their scopes, and the boundaries between code that is lowered to separate functions.

use flan_syntax::{Form, Name, Position, Span};
use rustc_hash::{FxHashMap, FxHashSet};

use super::assign::Undecided;
use super::outer::Limit;
use super::{Reason, Want};
use crate::checker::{Checked, Checker};
use crate::names::Meaning;
use crate::tree::{ExprKind, Instance, Local, LocalId, LoopId, Node};
use crate::{Target, Type};

#[derive(Default)]
pub(crate) struct BodyState<'a> {
    pub locals: Vec<Local>,
    pub uses: Vec<(Instance, Position)>,
    /// Every named local in scope, innermost last.
    bindings: Vec<Binding>,
    /// The index in `bindings` of the local that each name means.
    innermost: FxHashMap<Name, u32>,
    pub(super) enclosing: Vec<Enclosing>,
    pub(super) loops: Vec<OpenLoop>,
    pub(super) loop_count: u32,
    /// Each local that has been assigned within an open loop.
    pub(super) assigned: Vec<LocalId>,
    /// How many of the forms so far might remove a key from a Map, or run code that does.
    pub(super) possible_removals: u32,
    /// The locals that have been given an implicit conversion's address on the stack, with that
    /// conversion.
    pub(super) stack_pointers: FxHashMap<LocalId, Node<'a>>,
    /// The locals whose names stand for another place, or for a literal.
    pub(super) aliases: FxHashMap<LocalId, Node<'a>>,
    pub(super) undecided: Undecided<'a>,
    /// What cannot be done with the locals that are not the expression's own.
    pub(super) limits: FxHashMap<LocalId, &'a Limit>,
    /// The locals that were in scope at a [pause](super::pauses).
    pub(super) paused: FxHashSet<LocalId>,
    /// The form that is being checked as a statement of a body, where `defer` may be.
    pub(super) statement: Option<&'a Form<'a>>,
    pub(super) hinting: super::hints::Hinting<'a>,
}

struct Binding {
    name: Name,
    local: LocalId,
    span: Span,
    shadowed: Option<u32>,
}

#[derive(Clone, Copy)]
pub(super) enum Boundary {
    /// A function or `fn`, with its result type.
    Function(Type, Reason),
    /// Code that `return`, `break` and `continue` cannot leave.
    Sealed(&'static str),
    /// The body of a `restart-case` or `handler-case`, which they can.
    Open,
}

pub(super) struct Enclosing {
    pub boundary: Boundary,
    first_local: usize,
    pub first_loop: usize,
    /// A local from outside it that it uses.
    pub captures: Option<LocalId>,
}

pub(super) struct OpenLoop {
    pub id: LoopId,
    pub label: Option<Name>,
    pub broken: bool,
    pub continued: bool,
}

impl BodyState<'_> {
    pub fn names_in_scope(&self) -> impl Iterator<Item = Name> {
        self.bindings.iter().map(|binding| binding.name)
    }

    /// Where a local that is in scope is bound.
    pub(super) fn bound_at(&self, local: LocalId) -> Option<Span> {
        Some(self.bindings.iter().rfind(|binding| binding.local == local)?.span)
    }

    pub(super) fn innermost_named(&self, name: Name) -> Option<LocalId> {
        Some(self.bindings[*self.innermost.get(&name)? as usize].local)
    }

    pub(super) fn locals_in_scope(&self) -> impl Iterator<Item = LocalId> {
        self.bindings.iter().map(|binding| binding.local)
    }

    /// How many functions the code is in: 1 for a definition's own.
    pub(super) fn function_depth(&self) -> usize {
        self.enclosing.iter().filter(|it| matches!(it.boundary, Boundary::Function(..))).count()
    }

    /// The innermost function's result type. It has variables while it is still to be inferred.
    pub(super) fn result(&self) -> (Type, Reason) {
        let found = self.enclosing.iter().rev().find_map(|inner| match inner.boundary {
            Boundary::Function(result, reason) => Some((result, reason)),
            Boundary::Sealed(_) | Boundary::Open => None,
        });
        found.expect("the code is in a function")
    }

    pub(super) fn decide_result(&mut self, result: Type, reason: Reason) {
        let mut boundaries = self.enclosing.iter_mut().map(|inner| &mut inner.boundary);
        let function = boundaries.rfind(|it| matches!(it, Boundary::Function(..)));
        *function.expect("the code is in a function") = Boundary::Function(result, reason);
    }

    pub(super) fn belongs_to_innermost_function(&self, local: LocalId) -> bool {
        let function =
            self.enclosing.iter().rfind(|inner| matches!(inner.boundary, Boundary::Function(..)));
        function.is_some_and(|function| local.index() >= function.first_local)
    }
}

impl<'a> Checker<'a> {
    /// A local that has no name.
    pub(super) fn temporary(&mut self, ty: Type) -> LocalId {
        self.body.locals.push(Local {
            name: None,
            ty,
            writable: false,
            assigned: false,
            address_taken: false,
            captured: false,
        });
        LocalId(self.body.locals.len() as u32 - 1)
    }

    /// Brings a read-only local into scope.
    pub(super) fn bind(&mut self, form: &Form<'_>, ty: Type) -> LocalId {
        let local = self.temporary(ty);
        if let Some(name) = self.binding_name(form).ok().filter(|name| name.text() != "_") {
            self.observe(name, form.span, Target::Local(form.span.position), Some(ty), true);
            let state = &mut self.body;
            state.locals[local.index()].name = Some(name);
            let shadowed = state.innermost.insert(name, state.bindings.len() as u32);
            state.bindings.push(Binding { name, local, span: form.span, shadowed });
        }
        local
    }

    pub(super) fn bind_parameters<'f>(
        &mut self,
        names: impl Iterator<Item = &'f Form<'f>>,
        types: impl Iterator<Item = Type>,
    ) -> Checked<&'a [LocalId]> {
        let mut locals = bumpalo::collections::Vec::new_in(self.arena);
        for (name, ty) in names.zip(types) {
            self.complete(ty, name.span)?;
            if name.vector().is_none() {
                locals.push(self.bind(name, ty));
                continue;
            }
            // The whole is shown, and carried over to a new version, under its pattern's text.
            let whole = self.temporary(ty);
            self.body.locals[whole.index()].name = Some(Name::new(&name.to_string()));
            locals.push(whole);
        }
        Ok(locals.into_bump_slice())
    }

    /// Runs `check`, then ends the scope of all that it bound.
    #[inline]
    pub(super) fn scoped<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.body.bindings.len();
        let result = check(self);
        let state = &mut self.body;
        for binding in state.bindings.drain(outer..).rev() {
            match binding.shadowed {
                Some(index) => state.innermost.insert(binding.name, index),
                None => state.innermost.remove(&binding.name),
            };
        }
        result
    }

    pub(super) fn within<T>(
        &mut self,
        boundary: Boundary,
        check: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.within_capturing(boundary, check).0
    }

    /// Runs `check` behind a boundary. Also returns a local from outside that it used.
    pub(super) fn within_capturing<T>(
        &mut self,
        boundary: Boundary,
        check: impl FnOnce(&mut Self) -> T,
    ) -> (T, Option<LocalId>) {
        let state = &mut self.body;
        let (first_local, first_loop) = (state.locals.len(), state.loops.len());
        state.enclosing.push(Enclosing { boundary, first_local, first_loop, captures: None });
        let result = self.scoped(check);
        (result, self.body.enclosing.pop().and_then(|left| left.captures))
    }

    /// The local that `name` means. A name from a macro's template that is defined where the macro
    /// was written sees only the locals that the same expansion bound.
    #[inline]
    pub(super) fn find_local(&mut self, name: Name, span: Span) -> Checked<Option<LocalId>> {
        let Some(&index) = self.body.innermost.get(&name) else { return Ok(None) };
        let mut binding = &self.body.bindings[index as usize];
        if span.expansion == 0 || span.expansion == binding.span.expansion {
            return Ok(Some(binding.local));
        }
        let (innermost, mut own) = (binding.local, None);
        while let Some(outer) = binding.shadowed.filter(|_| own.is_none()) {
            binding = &self.body.bindings[outer as usize];
            own = (binding.span.expansion == span.expansion).then_some(binding.local);
        }
        Ok(if self.meaning_at_home(name, span)?.is_some() { own } else { Some(innermost) })
    }

    /// As [`Self::find_local`], for a name whose value is wanted. A function of the prelude is no
    /// use there unless a function is wanted, so it does not hide the caller's local.
    #[inline]
    pub(super) fn value_local(
        &mut self,
        name: Name,
        span: Span,
        want: Want,
    ) -> Checked<Option<LocalId>> {
        let found = self.find_local(name, span)?;
        let Some(&index) = self.body.innermost.get(&name).filter(|_| found.is_none()) else {
            return Ok(found);
        };
        let is_shared_function = match self.meaning_at_home(name, span)? {
            Some(Meaning::Builtin(builtin)) => !builtin.is_constant(),
            Some(Meaning::Definition(found)) => found.module == crate::ModuleId::PRELUDE,
            None => false,
        };
        let wants_function = want.ty().and_then(Type::callable).is_some();
        Ok((is_shared_function && !wants_function)
            .then_some(self.body.bindings[index as usize].local))
    }

    /// The local that `name` means at the head of a list. One that cannot be called hides nothing.
    #[inline]
    pub(crate) fn callable_local(&mut self, name: Name, span: Span) -> Checked<Option<LocalId>> {
        Ok(self.find_local(name, span)?.filter(|local| {
            let ty = self.body.locals[local.index()].ty;
            ty.callable().is_some() || ty == Type::ERROR
        }))
    }

    /// Notes a use of a local, for the boundaries that lie between.
    #[inline]
    pub(super) fn capture(&mut self, local: LocalId) {
        let state = &mut self.body;
        let crossed =
            state.enclosing.iter_mut().rev().take_while(|inner| inner.first_local > local.index());
        for inner in crossed {
            inner.captures.get_or_insert(local);
            state.locals[local.index()].captured = true;
        }
    }

    #[inline]
    pub(super) fn local(&mut self, local: LocalId, span: Span) -> Checked<Node<'a>> {
        let Local { name, ty, .. } = self.body.locals[local.index()];
        if let (Some(name), Some(_)) = (name, &self.occurrences)
            && let Some(binding) = self.body.bindings.iter().rfind(|binding| binding.local == local)
        {
            let target = Target::Local(binding.span.position);
            self.observe(name, span, target, Some(ty), false);
        }
        if let Some(&meant) = self.body.aliases.get(&local) {
            return self.aliased(meant, span);
        }
        self.require_usable(local, span)?;
        self.capture(local);
        self.node(ExprKind::Local(local), ty, span)
    }

    /// Checks forms as a scope whose value is the last one's.
    pub(super) fn body_of(&mut self, forms: &'a [Form<'a>], want: Want, span: Span) -> Node<'a> {
        self.block(
            bumpalo::collections::Vec::with_capacity_in(forms.len(), self.arena),
            forms,
            want,
            span,
        )
    }

    /// Checks forms whose value the innermost function returns.
    pub(super) fn result_of(&mut self, forms: &'a [Form<'a>], want: Want, span: Span) -> Node<'a> {
        let result = self.body_of(forms, want, span);
        self.refuse_dangling(result);
        result
    }

    /// Checks forms as the end of a scope that starts with `statements`.
    pub(super) fn block(
        &mut self,
        mut statements: bumpalo::collections::Vec<'a, Node<'a>>,
        forms: &'a [Form<'a>],
        want: Want,
        span: Span,
    ) -> Node<'a> {
        for (index, form) in forms.iter().enumerate() {
            self.body.statement = Some(form);
            statements
                .push(self.expr(form, if index + 1 == forms.len() { want } else { Want::Unused }));
        }
        if forms.is_empty() {
            let nothing = self.arena.alloc(Form { span, kind: flan_syntax::Kind::List(&[]) });
            statements.push(self.expr(nothing, want));
        }
        let last = statements[statements.len() - 1];
        if statements.len() == 1 && !matches!(last.kind, ExprKind::Defer(_)) && !last.is_place() {
            return last;
        }
        let ty =
            if matches!(want, Want::Unused) && !last.ty.is_absent() { Type::UNIT } else { last.ty };
        let block = self.node(ExprKind::Block(statements.into_bump_slice()), ty, span);
        block.unwrap_or_else(|_| self.invalid())
    }

    pub(super) fn let_form(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        let pairs = arguments.first().and_then(Form::vector).filter(|pairs| pairs.len() % 2 == 0);
        let Some(pairs) = pairs else {
            let usage = "(let [name value ...] body...); to state a type, write (the Type value)";
            return Err(self.malformed(form, usage));
        };
        let check = |checker: &mut Self| {
            let capacity = pairs.len() / 2 + arguments.len();
            let mut statements =
                bumpalo::collections::Vec::with_capacity_in(capacity, checker.arena);
            for [name, value] in pairs.as_chunks().0 {
                if name.is_symbol("_") {
                    statements.push(checker.expr(value, Want::Unused));
                    continue;
                }
                let node = checker.expr(value, checker.first_value_want(value));
                if name.items().is_some() {
                    statements.extend(checker.let_pattern(name, node, value.span)?);
                    continue;
                }
                let ty = checker.let_type(node, value.span).unwrap_or(Type::ERROR);
                let local = checker.bind(name, ty);
                checker.body.locals[local.index()].writable = !ty.is_closure();
                checker.note_first_value(local, value, node);
                checker.note_held_address(local, node);
                statements.push(checker.node(ExprKind::Let(local, node), Type::UNIT, name.span)?);
            }
            Ok(checker.block(statements, &arguments[1..], want, form.span))
        };
        self.until_decided(pairs, |checker| checker.scoped(check))
    }

    pub(super) fn defer(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        if !self.body.statement.is_some_and(|statement| std::ptr::eq(statement, form)) {
            let hint = "put it directly in a function, `let`, `do`, `when` or loop";
            return Err(self.error(form.span, "this `defer` has no body to wait for", hint));
        }
        let action = self.within(Boundary::Sealed("a `defer`"), |checker| {
            checker.body_of(arguments, Want::Unused, form.span)
        });
        self.node(ExprKind::Defer(action), Type::UNIT, form.span)
    }

    pub(super) fn return_form(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        let closed =
            self.body.enclosing.iter().rfind(|inner| !matches!(inner.boundary, Boundary::Open));
        let want = match closed.map(|inner| inner.boundary) {
            Some(Boundary::Function(..)) => self.result_want(),
            Some(Boundary::Sealed(what)) => return Err(self.cannot_leave(form, what)),
            _ => {
                return Err(self.error(
                    form.span,
                    "`return` is outside any function",
                    "just write the value",
                ));
            }
        };
        if arguments.len() > 1 {
            return Err(self.malformed(form, "(return) or (return value)"));
        }
        let value = self.body_of(arguments, want, form.span);
        let value = self.returned(value, form.span)?;
        let value = self.traced_return(value)?;
        self.node(ExprKind::Return(value), Type::NEVER, form.span)
    }

    pub(super) fn cannot_leave(&mut self, form: &Form<'_>, what: &str) -> crate::checker::Reported {
        let head = form.list().expect("it is a list")[0];
        let hint = "let it run to its end; a handler leaves by `invoke-restart`";
        self.error(form.span, format!("`{head}` cannot leave {what}"), hint)
    }
}
