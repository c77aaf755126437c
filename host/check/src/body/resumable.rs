//! `callback`, `coroutine` and `yield`.

use flan_syntax::{Form, Name, Span};

use super::Want;
use crate::checker::{Checked, Checker};
use crate::tree::{Callback, Callee, ExprKind, Function, Local, LocalId, Node};
use crate::walk::for_each_descendant;
use crate::{Declaration, Type, TypeKind};

/// A callback uses a larger copy where it is kept, rather than loading it at each call.
const MAX_LOADED_BYTES: u32 = 256;

/// The locals below `first_own` that `body` mentions, in order, each with its first mention.
fn outer_locals(body: Node<'_>, first_own: usize) -> Vec<(LocalId, Span)> {
    let mut found = Vec::new();
    for_each_descendant(body, &mut |node| {
        if let ExprKind::Local(id) = node.kind
            && id.index() < first_own
            && found.iter().all(|&(known, _)| known != id)
        {
            found.push((id, node.position.into()));
        }
    });
    found
}

impl<'a> Checker<'a> {
    pub(super) fn callback(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        if arguments.first().and_then(Form::vector).is_none() {
            return Err(self.malformed(form, "(callback [parameter Type ...] ResultType body...)"));
        }
        // What the body does to its copies is noted apart from what is done to the originals.
        let outside = self.body.locals.clone();
        for local in &mut self.body.locals {
            (local.assigned, local.address_taken) = (false, false);
        }
        let checked = self.written_function(form, arguments, want.ty().and_then(Type::callable));
        let inside = self.body.locals[..outside.len()].to_vec();
        for (local, before) in self.body.locals.iter_mut().zip(&outside) {
            local.assigned |= before.assigned;
            local.address_taken |= before.address_taken;
        }
        let (code, _) = checked?;

        let used = outer_locals(code.body, outside.len());
        let mut statements = Vec::new();
        for (&(local, span), index) in used.iter().zip(0..) {
            self.bind_copy(local, inside[local.index()], index, span, &mut statements)?;
        }
        statements.push(code.body);
        let statements = self.arena.alloc_slice_copy(&statements);
        let ty = if code.body.ty.is_absent() { code.body.ty } else { code.result };
        let body = self.node(ExprKind::Block(statements), ty, form.span)?;

        let types = code.parameters.iter().map(|local| self.body.locals[local.index()].ty);
        let ty = Type::new(TypeKind::Callback(Type::list(&Vec::from_iter(types)), code.result));
        let captures = self.arena.alloc_slice_fill_iter(used.iter().map(|&(local, _)| local));
        let callback = self.arena.alloc(Callback { captures, code: Function { body, ..code } });
        self.node(ExprKind::Callback(callback), ty, form.span)
    }

    /// Adds the statements by which a callback's body comes to mean its own copy of a local, which it
    /// uses as `usage` says.
    fn bind_copy(
        &mut self,
        local: LocalId,
        usage: Local,
        index: u32,
        span: Span,
        statements: &mut Vec<Node<'a>>,
    ) -> Checked<()> {
        let Local { ty, name, writable, assigned, address_taken, .. } = usage;
        if ty.is_absent() {
            return Err(self.already_reported_or(ty, span));
        }
        if ty.is_closure() {
            let name = name.map_or("", Name::text);
            let message = format!("a `callback` cannot copy `{name}`, which is a Closure");
            let hint = format!("make `{name}` a Callback, or a Fn");
            return Err(self.error(span, message, hint));
        }
        let original = self.node(ExprKind::Local(local), ty, span)?;
        self.refuse_held_address(original);
        let pointer = self.node(ExprKind::Captured { local, index }, ty.pointer(), span)?;
        let kind = if assigned || (writable && address_taken) || ty.size() > MAX_LOADED_BYTES {
            let home = self.temporary(pointer.ty);
            statements.push(self.node(ExprKind::Let(home, pointer), Type::UNIT, span)?);
            ExprKind::Alias(local, self.node(ExprKind::Local(home), pointer.ty, span)?)
        } else {
            ExprKind::Let(local, self.node(ExprKind::Deref(pointer), ty, span)?)
        };
        statements.push(self.node(kind, Type::UNIT, span)?);
        Ok(())
    }

    fn already_reported_or(&mut self, ty: Type, span: Span) -> crate::checker::Reported {
        match ty == Type::ERROR {
            true => self.already_reported(),
            false => self.error(span, "this local never has a value", "remove the code after it"),
        }
    }

    /// It is checked as the call that it will make.
    pub(super) fn coroutine(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        let Some(head) = arguments.first() else {
            return Err(self.malformed(form, "(coroutine function arguments...)"));
        };
        let call = self.infer(self.arena.alloc(form.with_items(arguments)), Want::Any)?;
        let (function, operands) = match call.kind {
            ExprKind::Call(Callee::Function(instance), operands) => {
                let Declaration::Function(signature) =
                    self.declaration(instance.definition, head.span)?
                else {
                    unreachable!("a function has a signature")
                };
                let ty = signature.function_type(instance.arguments);
                (self.node(ExprKind::Function(instance), ty, head.span)?, operands)
            }
            ExprKind::Call(Callee::Value(function), operands) => (function, operands),
            _ => {
                let message = format!("a coroutine runs a Flan function, and `{head}` is not one");
                let hint =
                    "name a `defn`, and put the arguments after it: (coroutine patrol guard)";
                return Err(self.error(head.span, message, hint));
            }
        };
        let (parameters, _) = function.ty.callable().expect("it has been called");
        if function.ty.is_closure() {
            let message = "a coroutine cannot keep a Closure, which ends with the locals it uses";
            let hint = "pass those locals as arguments, or write `callback` in place of `fn`";
            return Err(self.error(head.span, message, hint));
        }
        if let Some(index) = parameters.iter().position(|parameter| parameter.is_closure()) {
            let message = "a coroutine cannot keep an argument for a Closure parameter";
            let hint = "give that parameter a Fn or a Callback type";
            return Err(self.error(operands[index].position.into(), message, hint));
        }
        operands.iter().for_each(|operand| self.refuse_stored_address(operand, None));
        let ty = self.prelude_type("Coroutine", &[]);
        self.node(ExprKind::Coroutine(function, operands), ty, form.span)
    }

    pub(super) fn yield_form(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [] = self.parts(form, "(yield); a coroutine gives values through a pointer")?;
        self.body.possible_removals += 1;
        self.node(ExprKind::Yield, Type::UNIT, form.span)
    }
}
