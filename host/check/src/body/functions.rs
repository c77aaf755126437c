//! Functions as values.

use flan_syntax::{Form, Kind, Name, Span};

use super::Want;
use super::calls::Inference;
use super::scope::Boundary;
use crate::checker::{Checked, Checker};
use crate::tree::{ExprKind, Function, Instance, LocalId, Node};
use crate::{Definition, Signature, Type, TypeKind};

impl<'a> Checker<'a> {
    pub(super) fn function_value(
        &mut self,
        definition: &Definition,
        signature: &Signature,
        span: Span,
        want: Want,
    ) -> Checked<Node<'a>> {
        let mut known = Inference::new(&signature.variables);
        if let Some((parameters, result)) = want.ty().and_then(Type::callable) {
            for (parameter, &ty) in signature.parameters.iter().zip(parameters) {
                known.learn(parameter.ty, ty);
            }
            known.learn(signature.result, result);
        }
        let arguments = self.conclude(definition, &known, &known, span)?;
        let instance = Instance { definition: definition.id, arguments };
        self.note_use(instance, span);
        self.node(ExprKind::Function(instance), signature.function_type(arguments), span)
    }

    pub(super) fn lambda(
        &mut self,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        let expected = want.ty().and_then(Type::callable);
        let (function, captured) = self.written_function(form, arguments, expected)?;
        if let Some(local) =
            captured.filter(|_| want.ty().is_some_and(|ty| matches!(ty.kind(), TypeKind::Fn(..))))
        {
            let name = self.body.locals[local.index()].name.map_or("", Name::text);
            let message =
                format!("this `fn` uses the local `{name}`, so it is a Closure, not a Fn");
            return Err(self.error(
                form.span,
                message,
                format!("pass `{name}` as a parameter, keep it in a global, or use a `callback` and a Callback"),
            ));
        }
        self.lambda_node(function, captured.is_some(), form.span)
    }

    /// Reads `[name Type ...]` and brings the names into scope.
    pub(super) fn declare_parameters(&mut self, form: &'a Form<'a>) -> Checked<&'a [LocalId]> {
        let parameters = self.parameters(form)?;
        let names = form.vector().expect("it has been read").iter().step_by(2);
        self.bind_parameters(names, parameters.iter().map(|parameter| parameter.ty))
    }

    fn lambda_node(
        &mut self,
        function: Function<'a>,
        captures: bool,
        span: Span,
    ) -> Checked<Node<'a>> {
        let types: Vec<_> =
            function.parameters.iter().map(|local| self.body.locals[local.index()].ty).collect();
        let kind = if captures { TypeKind::Closure } else { TypeKind::Fn };
        let ty = Type::new(kind(Type::list(&types), function.result));
        self.node(ExprKind::Lambda(self.arena.alloc(function)), ty, span)
    }

    /// Makes a function of a name that can only head a list, such as `<` or a constructor, if the
    /// context tells its parameters.
    pub(super) fn as_function(&mut self, name: Name, span: Span, want: Want) -> Checked<Node<'a>> {
        let wanted = want.ty().and_then(Type::callable);
        let Some((types, result)) =
            wanted.filter(|(types, _)| !types.iter().any(|ty| ty.has_variables()))
        else {
            let hint = format!("use it at the head of a list, as in ({name} ...)");
            return Err(self.error(span, format!("`{name}` is not a value"), hint));
        };
        let symbol = |name| Form { span, kind: Kind::Symbol(name) };
        let names = (0..types.len()).map(|index| Name::new(&format!("argument {index}")));
        let items = self
            .arena
            .alloc_slice_copy(&[name].into_iter().chain(names).map(symbol).collect::<Vec<_>>());
        let call = self.arena.alloc(Form { span, kind: Kind::List(items) });
        let function = self.within(Boundary::Sealed("a function"), |checker| {
            let parameters = checker.bind_parameters(items[1..].iter(), types.iter().copied())?;
            let want =
                if result.has_variables() { Want::Like(result) } else { Want::exactly(result) };
            let body = checker.infer(call, want)?;
            Ok(Function {
                parameters,
                result: if result.has_variables() { body.ty } else { result },
                body,
            })
        })?;
        self.lambda_node(function, false, span)
    }
}
