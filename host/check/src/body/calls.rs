//! Calls, and the inference of a generic's variables from its arguments.

use flan_syntax::{Form, Name, Span};
use smallvec::{SmallVec, smallvec};

use super::coerce::{Receiver, adapted};
use super::methods::Generic;
use super::{Reason, Want};
use crate::checker::{Checked, Checker};
use crate::tree::{Callee, ExprKind, Instance, Node};
use crate::{Declaration, Definition, Known, ModuleId, Parameter, Role, Type, TypeKind, TypeList};

/// What has been learnt of a generic's variables.
#[derive(Clone)]
pub(super) struct Inference<'v> {
    variables: &'v [Name],
    types: SmallVec<[Option<Type>; 4]>,
}

impl<'v> Inference<'v> {
    pub fn new(variables: &'v [Name]) -> Self {
        Self { variables, types: smallvec![None; variables.len()] }
    }

    /// What the context says of the variables in a call's result.
    pub fn from_result(variables: &'v [Name], result: Type, want: Want) -> Self {
        let mut expected = Self::new(variables);
        if let Some(wanted) = want.ty() {
            expected.learn(adapted(result, wanted, Receiver::User), wanted);
        }
        expected
    }

    /// Learns what `actual` says of the variables in `pattern`. A variable keeps the first type
    /// that it is given, and a disagreement shows later, as a mismatch.
    pub fn learn(&mut self, pattern: Type, actual: Type) {
        if !pattern.has_variables() || actual.is_absent() {
            return;
        }
        match (pattern.kind(), actual.kind()) {
            (_, TypeKind::Variable(_)) => {}
            (TypeKind::Variable(name), _) => {
                if let Some(index) = self.variables.iter().position(|&known| known == name) {
                    self.types[index].get_or_insert(actual);
                }
            }
            (TypeKind::ArrayOf(size, element), TypeKind::Array(count, found)) => {
                self.learn(size, Type::new(TypeKind::Size(count)));
                self.learn(element, found);
            }
            (TypeKind::Array(_, element), TypeKind::ArrayOf(_, found)) => {
                self.learn(element, found)
            }
            (TypeKind::Nominal(a, _), TypeKind::Nominal(b, _)) if a != b => {}
            (a, b) if std::mem::discriminant(&a) == std::mem::discriminant(&b) => {
                a.parts().zip(b.parts()).for_each(|(pattern, actual)| self.learn(pattern, actual));
            }
            _ => {}
        }
    }

    pub fn apply(&self, ty: Type) -> Type {
        ty.substitute(&|name| self.types[self.variables.iter().position(|&known| known == name)?])
    }
}

/// A call's arguments beside what they are for.
pub(super) struct Application<'c, 'a> {
    pub callee: &'c Definition,
    pub variables: &'c [Name],
    pub arguments: &'c [(&'c Parameter, &'a Form<'a>)],
    pub result: Type,
    pub span: Span,
}

impl<'a> Checker<'a> {
    /// Refuses a call that has the wrong number of arguments.
    #[inline]
    pub(crate) fn arity(
        &mut self,
        form: &Form<'_>,
        callee: &Definition,
        fixed: usize,
        variadic: bool,
    ) -> Checked<()> {
        let items = form.list().expect("a call is a list");
        let (head, given) = (&items[0], items.len() - 1);
        if given == fixed || (variadic && given > fixed) {
            return Ok(());
        }
        let least = if variadic { "at least " } else { "" };
        let plural = if fixed == 1 { "" } else { "s" };
        let error = self
            .diagnostic(
                form.span,
                format!("`{head}` takes {least}{fixed} argument{plural}, not {given}"),
            )
            .with_note(callee.position, "it is defined here")
            .with_hint(self.arity_hint(form, callee));
        Err(self.report(error))
    }

    pub(super) fn function_call(
        &mut self,
        callee: &'a Definition,
        form: &'a Form<'a>,
        want: Want,
    ) -> Checked<Node<'a>> {
        let signature = self.signature_of(callee.id, form.span)?;
        self.arity(form, callee, signature.parameters.len(), false)?;
        let forms = &form.list().expect("a call is a list")[1..];
        if callee.module == ModuleId::PRELUDE
            && callee.name.text() == "sum"
            && forms[0].vector().is_none()
            && self.leaning(&forms[0]) <= super::leaning::Leaning::Partly
        {
            return self.sum(callee, form);
        }
        let arguments: SmallVec<[_; 8]> = signature.parameters.iter().zip(forms).collect();
        let (variables, result, span) = (&*signature.variables, signature.result, form.span);
        let call = Application { callee, variables, arguments: &arguments, result, span };
        if let Role::Generic { .. } = callee.role {
            return self.generic_call(call, form, want);
        }
        let (nodes, types) = self.apply(call, want)?;
        self.note_call_of(callee);
        self.refuse_kept_addresses(callee, &signature.parameters, nodes);
        self.call_node(
            Instance { definition: callee.id, arguments: types },
            nodes,
            result.instantiate(variables, types),
            span,
        )
    }

    pub(super) fn call_node(
        &mut self,
        instance: Instance,
        arguments: &'a [Node<'a>],
        result: Type,
        span: Span,
    ) -> Checked<Node<'a>> {
        self.note_use(instance, span);
        self.note_call(instance.definition, arguments);
        self.node(ExprKind::Call(Callee::Function(instance), arguments), result, span)
    }

    /// Checks the arguments of a function or constructor. Returns them, and its variables' types.
    pub(super) fn apply(
        &mut self,
        call: Application<'_, 'a>,
        want: Want,
    ) -> Checked<(&'a [Node<'a>], TypeList)> {
        let Application { callee, variables, arguments, .. } = call;
        if variables.is_empty() {
            let arena = self.arena;
            let each = arguments
                .iter()
                .map(|&(parameter, form)| self.argument(callee, parameter, parameter.ty, form));
            return Ok((arena.alloc_slice_fill_iter(each), &[]));
        }
        let expected = Inference::from_result(variables, call.result, want);
        let (nodes, known) = self.generic_arguments(&call, &expected)?;
        Ok((nodes, self.conclude(callee, &known, &expected, call.span)?))
    }

    /// Checks the arguments of something that has variables. Returns them, and what they tell of those.
    pub(super) fn generic_arguments<'c>(
        &mut self,
        &Application { callee, variables, arguments, .. }: &Application<'c, 'a>,
        expected: &Inference<'_>,
    ) -> Checked<(&'a [Node<'a>], Inference<'c>)> {
        let mut known = Inference::new(variables);
        let nodes = self.arena.alloc_slice_fill_copy(arguments.len(), self.invalid());
        let mut failure = None;
        let generic_form = |index: usize| {
            Some(arguments[index].1).filter(|_| arguments[index].0.ty.has_variables())
        };
        for index in self.deciding_order(arguments.len(), generic_form) {
            let (parameter, form) = arguments[index];
            let node = match known.apply(parameter.ty) {
                ty if !ty.has_variables() => self.argument(callee, parameter, ty, form),
                ty => {
                    let mut hint = expected.apply(ty);
                    if let Role::Generic { .. } = callee.role {
                        let types = Vec::from_iter(nodes.iter().map(|node| node.ty));
                        let guide =
                            self.guide(Generic::of(callee), &types, (index, form), Some(hint));
                        hint = guide.unwrap_or(hint);
                    }
                    let node = self.expr(form, Want::Like(hint));
                    // A method's pointer or slice is made once that method has been chosen.
                    let hint = expected.apply(ty);
                    self.deciding_argument(callee, parameter, node, hint, &mut known, form.span)
                        .unwrap_or_else(|_| self.invalid())
                }
            };
            failure = failure.or(self.valid(node).err());
            nodes[index] = node;
        }
        failure.map_or(Ok((nodes, known)), Err)
    }

    fn argument(
        &mut self,
        callee: &Definition,
        parameter: &Parameter,
        ty: Type,
        form: &'a Form<'a>,
    ) -> Node<'a> {
        let (receiver, reason) = (receiver(callee, parameter), reason(callee, parameter));
        let is_view = matches!(ty.kind(), TypeKind::Ptr(_) | TypeKind::Slice(_));
        if receiver == Receiver::User || !is_view || form.vector().is_some() {
            return self.expr(form, Want::Exactly(ty, reason));
        }
        let node = self.expr(form, Want::Like(ty));
        self.coerce_for(receiver, node, ty, reason, form.span).unwrap_or_else(|_| self.invalid())
    }

    /// Learns from an argument whose parameter's type is not wholly known, and converts it.
    pub(super) fn deciding_argument(
        &mut self,
        callee: &Definition,
        parameter: &Parameter,
        node: Node<'a>,
        hint: Type,
        known: &mut Inference<'_>,
        span: Span,
    ) -> Checked<Node<'a>> {
        let receiver = receiver(callee, parameter);
        // The expected result decides, if the argument converts to what that asks for.
        let shape = if adapted(node.ty, hint, receiver) == hint { hint } else { parameter.ty };
        known.learn(parameter.ty, adapted(node.ty, shape, receiver));
        self.coerce_for(receiver, node, known.apply(parameter.ty), reason(callee, parameter), span)
    }

    /// The type of every variable: from the arguments, or failing that from the expected result.
    pub(super) fn conclude(
        &mut self,
        callee: &Definition,
        known: &Inference<'_>,
        expected: &Inference<'_>,
        span: Span,
    ) -> Checked<TypeList> {
        let mut types = SmallVec::<[_; 4]>::new();
        for (index, variable) in known.variables.iter().enumerate() {
            let Some(ty) =
                known.types[index].or(expected.types[index]).filter(|ty| !ty.has_variables())
            else {
                let message =
                    format!("nothing here tells the type of `{variable}` in `{}`", callee.name);
                let hint = "state the whole type, as in (the (Option i64) None)";
                return Err(self.error(span, message, hint));
            };
            if !ty.is_size() {
                self.complete(ty, span)?;
            }
            types.push(self.storable(ty, span)?);
        }
        Ok(Type::list(&types))
    }

    /// Calls the prelude's `<operation>-vec` or `<operation>-map`.
    pub(super) fn collection_call(
        &mut self,
        operation: &str,
        node: Node<'a>,
        form: &'a Form<'a>,
    ) -> Checked<Node<'a>> {
        let span = form.list().expect("a call is a list")[1].span;
        let callee = match node.ty.pointee().unwrap_or(node.ty).known() {
            Some(Known::Vec) => self.prelude(&format!("{operation}-vec")),
            Some(Known::Map) => self.prelude(&format!("{operation}-map")),
            _ if node.ty.is_absent() => return Ok(node),
            _ => {
                let message = format!("`{operation}` does not apply to {}", node.ty);
                return Err(self.error(span, message, "give it a Vec or a Map"));
            }
        };
        self.call_with(callee, node, form)
    }

    /// Calls a generic of one parameter, whose argument has been checked.
    pub(super) fn call_with(
        &mut self,
        callee: &'a Definition,
        node: Node<'a>,
        form: &'a Form<'a>,
    ) -> Checked<Node<'a>> {
        let span = form.list().expect("a call is a list")[1].span;
        let signature = self.signature_of(callee.id, span)?;
        let (parameter, mut known) =
            (&signature.parameters[0], Inference::new(&signature.variables));
        let argument =
            self.deciding_argument(callee, parameter, node, parameter.ty, &mut known, span)?;
        let arguments = self.conclude(callee, &known, &known, span)?;
        let instance = Instance { definition: callee.id, arguments };
        self.call_node(instance, self.nodes([argument]), known.apply(signature.result), form.span)
    }

    pub(super) fn c_call(
        &mut self,
        callee: &'a Definition,
        form: &'a Form<'a>,
    ) -> Checked<Node<'a>> {
        let Declaration::Extern(symbol, signature) = self.declaration(callee.id, form.span)? else {
            return self.value_call(form);
        };
        self.arity(form, callee, signature.parameters.len(), signature.variadic)?;
        let forms = &form.list().expect("a call is a list")[1..];
        let arena = self.arena;
        let arguments =
            forms.iter().enumerate().map(|(index, form)| match signature.parameters.get(index) {
                Some(parameter) => self.argument(callee, parameter, parameter.ty, form),
                None => self.variadic_argument(form).unwrap_or_else(|_| self.invalid()),
            });
        let arguments = arena.alloc_slice_fill_iter(arguments);
        // C may call back.
        self.body.possible_removals += 1;
        let callee = Callee::C { symbol: *symbol, variadic: signature.variadic };
        self.node(ExprKind::Call(callee, arguments), signature.result, form.span)
    }

    /// An argument after C's promotions.
    fn variadic_argument(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let node = self.infer(form, Want::Any)?;
        match node.ty.kind() {
            TypeKind::Float(32) => self.node(ExprKind::Convert(node), Type::F64, form.span),
            TypeKind::String => self.coerce(node, Type::U8.pointer(), Reason::NONE, form.span),
            TypeKind::Slice(_) | TypeKind::Array(..) | TypeKind::Closure(..) | TypeKind::Unit => {
                let message = format!("{} cannot be a variadic argument", node.ty);
                Err(self.error(form.span, message, "pass a pointer, as in (addr (at xs 0))"))
            }
            // A wide Simd, which C passes in a way that depends on how it was compiled.
            _ if node.ty.align() > 16 => {
                let message = format!("{} cannot be a variadic argument", node.ty);
                Err(self.error(form.span, message, "pass a pointer, or 16 bytes at a time"))
            }
            _ => Ok(node),
        }
    }

    pub(super) fn value_call(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let Some([head, forms @ ..]) = form.list() else { unreachable!("a call has a head") };
        let callee = self.infer(head, Want::Any)?;
        let Some((parameters, result)) = callee.ty.callable() else {
            if callee.ty.is_absent() {
                return Ok(callee);
            }
            let hint = self.uncallable_hint(callee.ty, head.span);
            return Err(self.error(
                head.span,
                format!("a value of type {} cannot be called", callee.ty),
                hint,
            ));
        };
        if forms.len() != parameters.len() {
            let message = format!(
                "this function takes {} argument(s), not {}",
                parameters.len(),
                forms.len()
            );
            return Err(self.error(form.span, message, format!("its type is {}", callee.ty)));
        }
        let reason = Reason(callee.position, Reason::CALLED_VALUE);
        let arena = self.arena;
        let arguments = forms
            .iter()
            .zip(parameters)
            .map(|(form, &ty)| self.expr(form, Want::Exactly(ty, reason)));
        let arguments = arena.alloc_slice_fill_iter(arguments);
        self.body.possible_removals += 1;
        self.node(ExprKind::Call(Callee::Value(callee), arguments), result, form.span)
    }
}

fn receiver(callee: &Definition, parameter: &Parameter) -> Receiver {
    match (callee.module, callee.kind.is_type(), parameter.only_read) {
        (ModuleId::PRELUDE, false, true) => Receiver::PreludeReader,
        (ModuleId::PRELUDE, false, false) => Receiver::PreludeWriter,
        _ => Receiver::User,
    }
}

fn reason(callee: &Definition, parameter: &Parameter) -> Reason {
    let why = match parameter.ty.kind() {
        _ if callee.kind.is_type() => "the field is declared here",
        // With another text than `Reason::PARAMETER`, it cannot be given a temporary's address: a
        // function that takes any type may well keep its argument, as `spawn` does.
        TypeKind::Variable(_) => "the parameter is declared here, with a type variable",
        _ => Reason::PARAMETER,
    };
    Reason(parameter.position, why)
}
