//! Checks expressions. What the context expects flows down as a [`Want`], and a typed node comes
//! back. A wrong expression becomes an invalid node, so checking goes on around it.

mod aliases;
mod assign;
mod branches;
mod calls;
mod coerce;
mod conditions;
mod constants;
mod construct;
mod convert;
mod defaults;
mod destructure;
mod dispatch;
mod exhaustive;
mod foreign;
mod format;
mod functions;
mod globals;
mod hints;
mod lambda;
mod leaning;
mod loops;
mod memory;
mod methods;
mod observed;
mod operators;
mod ordering;
mod outer;
mod own_operators;
mod patterns;
mod pauses;
pub(crate) mod placeholder;
mod quote;
mod reflect;
mod resumable;
mod scope;
mod simd;
mod threads;
mod tuples;
mod variants;

use flan_syntax::{Bump, Form, Kind, Position, Span};

pub use defaults::FieldDefault;
pub(crate) use globals::GlobalParts;
pub(crate) use methods::may_fit;
pub use outer::{Limit, OuterLocal, OuterSource, Refusal, Surroundings};
pub(crate) use scope::BodyState;
use scope::Boundary;
pub(crate) use simd::{SimdForm, require_simd_shape};

use crate::checker::{Checked, Checker};
use crate::declaration::after_name;
use crate::tree::{Analysis, Body, Expr, ExprKind, Function, Instance, Node};
use crate::{Declaration, DefKind, Definition, Program, Role, Signature, Type};

/// What the context of an expression expects of it.
#[derive(Clone, Copy)]
pub(crate) enum Want {
    Any,
    /// The value is dropped, so branches need not agree.
    Unused,
    /// A guide for literals and generics. It may hold variables, for parts that are not known.
    Like(Type),
    Exactly(Type, Reason),
}

/// Where an expected type comes from, if that is worth pointing to.
#[derive(Clone, Copy)]
pub(crate) struct Reason(pub Position, pub &'static str);

impl Reason {
    pub const NONE: Self = Self(Position::NONE, "");
    pub const PARAMETER: &str = "the parameter is declared here";
    pub const CALLED_VALUE: &str = "the type of this function says so";

    /// Whether the value is an argument of a call, and so needed only until that returns.
    fn is_of_call(self) -> bool {
        [Self::PARAMETER, Self::CALLED_VALUE].contains(&self.1)
    }
}

impl Want {
    fn ty(self) -> Option<Type> {
        match self {
            Self::Like(ty) | Self::Exactly(ty, _) => Some(ty),
            Self::Any | Self::Unused => None,
        }
    }

    fn exactly(ty: Type) -> Self {
        Self::Exactly(ty, Reason::NONE)
    }

    /// The same guidance, with no demand.
    fn loosely(self) -> Self {
        self.ty().map_or(Self::Any, Self::Like)
    }
}

impl Program {
    /// Checks a definition, as its instance for `arguments` if it is generic. Without arguments,
    /// only a generic's signature is checked.
    pub fn check<'a>(
        &'a self,
        definition: &'a Definition,
        arguments: &[Type],
        arena: &'a Bump,
    ) -> Analysis<'a> {
        Checker::new(self, definition, arena).analyse(arguments)
    }
}

impl<'a> Checker<'a> {
    pub(crate) fn analyse(mut self, arguments: &[Type]) -> Analysis<'a> {
        let (program, definition) = (self.program, self.definition);
        let code = self.code(arguments).ok().flatten();
        code.iter().for_each(|code| self.expose_paused_locals(code.body));
        let initialiser = code.filter(|_| definition.kind.is_global());
        let constant = initialiser.and_then(|code| self.evaluate(code.body).ok());
        let used = self.body.uses.iter().map(|&(used, _)| used);
        let mentions = program.record_body(definition, self.dependencies, used, constant.as_ref());
        let constant = constant.flatten();
        let (locals, uses, errors) = (self.body.locals, self.body.uses, self.errors);
        let body = code.filter(|_| errors.is_empty()).map(|code| Body {
            code,
            locals,
            constant,
            mentions,
        });
        Analysis { body, uses, errors }
    }

    fn code(&mut self, arguments: &[Type]) -> Checked<Option<Function<'a>>> {
        // Reading comes first: with a bracket out of place, any other error would mislead.
        let form = self.read()?;
        self.code_of(form, arguments)
    }

    /// Checks as much as can be checked, for the sake of what that observes. A generic's variables
    /// stand for themselves.
    pub(crate) fn explore(&mut self, form: Option<&'a Form<'a>>) {
        let Some(form) = form.or_else(|| self.read().ok()) else { return };
        if !matches!(self.definition.kind, DefKind::Import(_) | DefKind::Expression) {
            self.read_declaration().ok();
        }
        self.declares_variables = false;
        let variables: Vec<_> = self.variables.iter().map(|&(_, ty)| ty).collect();
        self.code_of(form, &variables).ok();
    }

    fn code_of(&mut self, form: &'a Form<'a>, arguments: &[Type]) -> Checked<Option<Function<'a>>> {
        let definition = self.definition;
        let value = |body: Node<'a>| Some(Function { parameters: &[], result: body.ty, body });
        if let DefKind::Import(target) = definition.kind {
            self.check_opening(form, target);
            return Ok(None);
        }
        if definition.role == Role::Test {
            return Ok(Some(self.test(form)));
        }
        if definition.kind == DefKind::Expression {
            let node = match &definition.surroundings {
                Some(outer) => self.surrounded(form, outer)?,
                None => self.infer(form, Want::Any)?,
            };
            self.storable(node.ty, form.span)?;
            return Ok(value(node));
        }
        let declaration = self.declaration(definition.id, form.span)?;
        if let (Declaration::Function(signature), true) =
            (declaration, definition.role != Role::Plain)
        {
            self.check_role(form, signature, arguments)?;
        }
        if let (Declaration::Function(signature), Some(symbol)) = (declaration, definition.export) {
            self.check_export(symbol, signature)?;
        }
        match declaration {
            Declaration::Function(signature) if signature.variables.len() == arguments.len() => {
                self.variables =
                    signature.variables.iter().copied().zip(arguments.iter().copied()).collect();
                let function = self.function(form, signature, arguments)?;
                self.with_tracing(function).map(Some)
            }
            Declaration::Function(_) | Declaration::Missing(_) => Ok(None),
            &Declaration::Global(ty) => {
                let body = self.initial_value(form)?;
                self.refuse_opaque(ty, form.span)?;
                Ok(Some(Function { parameters: &[], result: ty, body }))
            }
            Declaration::Extern(_, signature) => {
                self.complete(signature.function_type(&[]), form.span).map(|()| None)
            }
            &Declaration::CGlobal(_, ty) => self.complete(ty, form.span).map(|()| None),
            &Declaration::Alias { ty, .. } if ty.has_variables() => Ok(None),
            &Declaration::Alias { ty, .. } => self.complete(ty, form.span).map(|()| None),
            Declaration::Struct { .. } | Declaration::Enum { .. } => {
                let ty = definition.declared_type().expect("it defines a type");
                self.complete(ty, definition.position.into())?;
                self.all_defaults(ty, Some(form)).map(|_| None)
            }
        }
    }

    fn function(
        &mut self,
        form: &'a Form<'a>,
        signature: &Signature,
        arguments: &[Type],
    ) -> Checked<Function<'a>> {
        let parts = after_name(form.list().expect("a definition is a list"));
        let Some(names) = parts[0].vector() else { return self.revived_fn(&parts[0], signature) };
        let is_macro = self.definition.kind == DefKind::Macro;
        let names =
            names.iter().step_by(if is_macro { 1 } else { 2 }).filter(|name| !name.is_symbol("&"));
        let instance = |ty: Type| ty.instantiate(&signature.variables, arguments);
        let types = signature.parameters.iter().map(|parameter| instance(parameter.ty));
        let result = instance(signature.result);
        self.complete(result, signature.result_position.into())?;
        let reason = match is_macro {
            true => Reason(signature.result_position, "a macro's result is a Form"),
            false => Reason(signature.result_position, "the result type is declared here"),
        };
        if self.definition.is_main()
            && !(signature.parameters.is_empty() && [Type::UNIT, Type::I32].contains(&result))
        {
            let message = "`main` takes nothing, and returns () or an i32";
            self.error(self.definition.position.into(), message, "write (defn main [] () ...)");
        }
        let forms = &parts[if is_macro { 1 } else { 2 }..];
        self.within(Boundary::Function(result, reason), |checker| {
            let parameters = checker.bind_parameters(names.clone(), types)?;
            let unpacking = checker.unpack_parameters(names, parameters)?;
            let body = checker.result_of(forms, Want::Exactly(result, reason), form.span);
            let body = checker.after_unpacking(unpacking, body);
            Ok(Function { parameters, result, body })
        })
    }

    /// Checks the value that a `defvar` or `defconst` starts with.
    pub(crate) fn initialiser(&mut self) -> Checked<Node<'a>> {
        let form = self.read()?;
        self.initial_value(form)
    }

    fn initial_value(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let &Declaration::Global(ty) = self.declaration(self.definition.id, form.span)? else {
            unreachable!("a global has a type")
        };
        let GlobalParts { ty: stated, value } = self.global_parts(form)?;
        let span = stated.or(value).expect("it has one of the two").span;
        self.complete(ty, span).inspect_err(|_| self.explain_lone_value())?;
        match value {
            Some(value) if self.definition.per_thread => Err(self.error(
                value.span,
                "a `defthreadvar` takes no value",
                "it starts as zero on every thread; `set` it where the thread begins",
            )),
            Some(value) => {
                let reason = Reason(self.site(span), "its type is declared here");
                Ok(self.expr(value, Want::Exactly(ty, reason)))
            }
            None => self.node(ExprKind::Zero, ty, form.span),
        }
    }

    /// Checks an expression, and converts it to the type that is wanted exactly.
    #[inline]
    pub(crate) fn expr(&mut self, form: &'a Form<'a>, want: Want) -> Node<'a> {
        let node = match want {
            Want::Exactly(ty, _) if ty == Type::UNIT => {
                self.unconverted(form, Want::Unused).and_then(|node| self.dropped(node))
            }
            Want::Exactly(ty, reason) => self
                .unconverted(form, want)
                .and_then(|node| self.coerce(node, ty, reason, form.span)),
            _ => self.unconverted(form, want),
        };
        node.unwrap_or_else(|_| self.invalid())
    }

    /// As [`Self::expr`], but stops if the expression is wrong.
    #[inline]
    pub(crate) fn infer(&mut self, form: &'a Form<'a>, want: Want) -> Checked<Node<'a>> {
        let node = self.expr(form, want);
        self.valid(node)
    }

    #[inline]
    fn valid(&self, node: Node<'a>) -> Checked<Node<'a>> {
        if node.ty == Type::ERROR { Err(self.already_reported()) } else { Ok(node) }
    }

    #[inline]
    fn unconverted(&mut self, form: &'a Form<'a>, want: Want) -> Checked<Node<'a>> {
        match form.kind {
            Kind::Symbol(name) => self.symbol(name, form.span, want),
            Kind::Int(value) => self.integer_literal(value.value(), form.span, want),
            Kind::Float(value) => self.float_literal(value, form.span, want),
            Kind::Str(text) => self.node(ExprKind::Str(text), Type::STRING, form.span),
            Kind::List([]) => self.unit(form.span),
            Kind::List([head, arguments @ ..]) => {
                self.nested(form.span, |checker| checker.list(form, head, arguments, want))
            }
            Kind::Vector(items) => {
                self.nested(form.span, |checker| checker.array_literal(items, form.span, want))
            }
            Kind::Keyword(name) => Err(self.keyword_as_value(name, form.span)),
            Kind::Braces(_) => {
                let hint = "braces give a struct its fields: (Point {:x 1.0}); an empty Map is \
                            (zero (Map K V))";
                Err(self.error(form.span, "braces are not a value", hint))
            }
        }
    }

    #[inline]
    fn node(&mut self, kind: ExprKind<'a>, ty: Type, span: Span) -> Checked<Node<'a>> {
        if !ty.is_complete() {
            self.complete(ty, span)?;
        }
        Ok(self.arena.alloc(Expr { kind, ty, position: self.site(span) }))
    }

    #[cold]
    fn invalid(&self) -> Node<'a> {
        self.arena.alloc(Expr { kind: ExprKind::Zero, ty: Type::ERROR, position: Position::NONE })
    }

    fn unit(&mut self, span: Span) -> Checked<Node<'a>> {
        self.node(ExprKind::Zero, Type::UNIT, span)
    }

    /// A node of type `()` that evaluates `node`.
    fn dropped(&mut self, node: Node<'a>) -> Checked<Node<'a>> {
        if node.ty == Type::UNIT || node.ty.is_absent() {
            return Ok(node);
        }
        self.node(ExprKind::Block(self.nodes([node])), Type::UNIT, node.position.into())
    }

    fn nodes<const N: usize>(&self, nodes: [Node<'a>; N]) -> &'a [Node<'a>] {
        self.arena.alloc(nodes)
    }

    /// Checks each form with the same expectation.
    fn each_expr(&mut self, forms: &'a [Form<'a>], want: Want) -> &'a [Node<'a>] {
        self.arena.alloc_slice_fill_iter(forms.iter().map(|form| self.expr(form, want)))
    }

    fn note_use(&mut self, instance: Instance, span: Span) {
        let position = self.site(span);
        self.body.uses.push((instance, position));
        if self.is_live() {
            self.note_prelude_methods(instance);
        }
    }
}
