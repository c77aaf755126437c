//! Chooses the method for a call, by its arguments' types.
//!
//! The methods that fit the types as they are come first, then those that fit after implicit
//! conversions, then the generic's body. Within the first of those groups that is not empty, one must
//! be more specific than all the others.

use flan_syntax::{Diagnostic, Form, Name, Span};

use super::Want;
use super::calls::{Application, Inference};
use super::coerce::{Receiver, adapted};
use super::dispatch::Head;
use super::leaning::Leaning;
use crate::builtin::Builtin;
use crate::checker::{Checked, Checker, Reported};
use crate::names::{Meaning, Sought};
use crate::program::{Dependency, OPERATORS, Question};
use crate::tree::{ExprKind, Instance, Node};
use crate::type_patterns::{Fit, covers, is_more_specific};
use crate::{Declaration, DefId, Definition, Role, Signature, Type, TypeKind};

/// The most methods that one error points to.
const MAX_SHOWN: usize = 4;

/// What has methods.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Generic {
    Function(DefId, Name),
    Operator(Name),
}

impl Generic {
    pub fn of(definition: &Definition) -> Self {
        Self::Function(definition.id, definition.name)
    }

    fn name(self) -> Name {
        let (Self::Function(_, name) | Self::Operator(name)) = self;
        name
    }
}

pub(super) struct Method<'a> {
    pub definition: &'a Definition,
    signature: &'a Signature,
    parameters: Vec<Type>,
}

/// What the text of an argument that has no type of its own yet says about it.
#[derive(Clone, Copy)]
enum Look {
    Integer,
    Float,
    ArrayLiteral,
    Constructor(DefId),
    Unknown,
}

impl Look {
    fn could_be(self, ty: Type) -> bool {
        match (self, ty.kind()) {
            (Self::Unknown, _) | (_, TypeKind::Variable(_)) => true,
            (Self::Integer, _) => ty.is_number(),
            (Self::Float, _) => ty.is_float(),
            (Self::ArrayLiteral, kind) => {
                matches!(kind, TypeKind::Array(..) | TypeKind::ArrayOf(..) | TypeKind::Slice(_))
                    || ty.is_tuple()
            }
            (Self::Constructor(id), kind) => {
                matches!(kind, TypeKind::Nominal(nominal, _) if nominal.definition == id)
            }
        }
    }
}

/// How parameters could take these arguments, with implicit conversions. An absent type fits any.
pub(crate) fn may_fit(parameters: &[Type], arguments: &[Type]) -> Option<Fit> {
    (parameters.len() == arguments.len()).then_some(())?;
    let known = parameters.iter().zip(arguments).filter(|(_, ty)| !ty.is_absent());
    Fit::of(known.map(|(&parameter, &ty)| (parameter, adapted(ty, parameter, Receiver::User))))
}

/// False if the method needs an implicit pointer to `argument`, and the generic's body should win. A
/// method for pointers usually calls its generic on the pointee, and must not be chosen for that call.
fn is_meant_for(parameter: Type, argument: Node<'_>) -> bool {
    let Some(pointee) = parameter.pointee().filter(|_| argument.ty.pointee().is_none()) else {
        return true;
    };
    argument.ty.is_aggregate()
        && !matches!(pointee.kind(), TypeKind::Variable(_))
        && !matches!(argument.kind, ExprKind::Deref(_))
}

fn listed(types: &[Type]) -> String {
    format!("[{}]", Vec::from_iter(types.iter().map(Type::to_string)).join(" "))
}

impl<'a> Checker<'a> {
    /// What the method that is being checked belongs to. `span` is where it says so.
    fn generic_named(&mut self, name: Name, span: Span) -> Checked<Generic> {
        let (message, hint) = match self.meaning(name, span)? {
            Some(Meaning::Definition(found)) if matches!(found.role, Role::Generic { .. }) => {
                return Ok(Generic::of(found));
            }
            Some(Meaning::Builtin(_)) if OPERATORS.contains(&name.text()) => {
                return Ok(Generic::Operator(name));
            }
            Some(Meaning::Builtin(
                Builtin::Compare(_) | Builtin::Assign(_) | Builtin::Binary(_),
            )) => (
                format!("`{name}` cannot have methods"),
                "the operators that can are + - * / and <; `+=`, `>`, `min` and their like follow \
                 from those, and `=` compares content",
            ),
            Some(Meaning::Definition(found)) if found.module != crate::ModuleId::PRELUDE => (
                format!("`{name}` is a {}, not a generic", found.kind.noun()),
                "only what `defgeneric` defines can have methods",
            ),
            Some(_) => (
                format!("`{name}` is part of Flan, and cannot have methods"),
                "define a generic of your own with `defgeneric`; it may have this name",
            ),
            None if name.spelling() == flan_syntax::Spelling::Plain
                && !self.program.definitions().any(|it| it.name == name) =>
            {
                (
                    format!("there is no generic `{name}`"),
                    "declare it, as in (defgeneric area [shape $t] f64)",
                )
            }
            None => return Err(self.unknown(name, span, Sought::Function)),
        };
        Err(self.error(span, message, hint))
    }

    /// Checks the head of the `defgeneric` or `defmethod` `form`, for the instance with `arguments`.
    pub(super) fn check_role(
        &mut self,
        form: &Form<'_>,
        signature: &Signature,
        arguments: &[Type],
    ) -> Checked<()> {
        let written @ &Form { span, .. } = &form.list().expect("a definition is a list")[1];
        let parameters = Vec::from_iter(signature.parameter_types());
        let generic = match self.definition.role {
            Role::Plain | Role::Test => return Ok(()),
            // A live program has such an instance if the generic has just lost its body.
            Role::Generic { has_body: false } if arguments.iter().any(|ty| !ty.has_variables()) => {
                return Err(self.error(span, "this generic has no body", "define a method"));
            }
            Role::Generic { .. } if parameters.iter().any(|ty| ty.has_variables()) => return Ok(()),
            Role::Generic { .. } => {
                let hint = "methods are chosen by their parameters' types: write [shape $t]";
                return Err(self.error(span, "no parameter of this generic has a variable", hint));
            }
            Role::Method { generic, .. } => self.generic_named(generic, span)?,
        };
        self.observe_method(written, self.definition.id);
        let Generic::Function(id, name) = generic else {
            return self.check_operator_method(generic.name(), &parameters, signature.result, span);
        };
        let general = self.signature_of(id, span)?;
        let whole = |it: &Signature| Vec::from_iter(it.parameter_types().chain([it.result]));
        if covers(&whole(general), &whole(signature)) {
            return Ok(());
        }
        let declared = self.program.definition(id);
        let error = self
            .diagnostic(span, format!("this method does not fit the signature of `{name}`"))
            .with_note(declared.position, format!("that is {}", self.program.summary(declared)))
            .with_hint(
                "a method has its generic's signature, with a type in place of each variable",
            );
        Err(self.report(error))
    }

    pub(super) fn signature_of(&mut self, function: DefId, span: Span) -> Checked<&'a Signature> {
        match self.declaration(function, span)? {
            Declaration::Function(signature) => Ok(signature),
            _ => unreachable!("a function has a signature"),
        }
    }

    /// Those of the definitions `ids` that are methods of `generic` and that `is_wanted` accepts.
    fn methods_among(
        &mut self,
        generic: Generic,
        ids: Vec<DefId>,
        is_wanted: impl Fn(&[Type]) -> bool,
    ) -> Vec<Method<'a>> {
        let (program, mut methods) = (self.program, Vec::new());
        for definition in ids.into_iter().map(|id| program.definition(id)) {
            let (Ok(Declaration::Function(signature)), Role::Method { generic: name, written_at }) =
                (program.declaration(definition), definition.role)
            else {
                unreachable!("the index holds methods whose signatures are right")
            };
            let parameters = Vec::from_iter(signature.parameter_types());
            if !is_wanted(&parameters) {
                continue;
            }
            // The name may come to mean another generic there, which this code must hear of.
            let mut there = Checker::new(program, definition, self.arena);
            let meant = match there.meaning(name, written_at.into()) {
                Ok(Some(Meaning::Definition(found))) => Some(Generic::of(found)),
                Ok(Some(Meaning::Builtin(_))) => Some(Generic::Operator(name)),
                _ => None,
            };
            there.dependencies.into_iter().for_each(|(key, how)| self.depend(key, how));
            if meant == Some(generic) {
                methods.push(Method { definition, signature, parameters });
            }
        }
        methods
    }

    fn fitting(&mut self, generic: Generic, arguments: &[Type]) -> Vec<Method<'a>> {
        let near = self.program.methods_named(generic.name()).near(arguments, self.program);
        self.methods_among(generic, near, |parameters| may_fit(parameters, arguments).is_some())
    }

    fn note_question(&mut self, generic: Generic, arguments: &[Type], answer: Option<&[Type]>) {
        if self.is_live() {
            let question =
                Question { arguments: Type::list(arguments), answer: answer.map(Type::list) };
            self.depend(self.program.question_key(generic.name(), question), Dependency::Interface);
        }
    }

    /// The methods that could take these arguments. The code now depends on which they are.
    pub(super) fn candidates(&mut self, generic: Generic, arguments: &[Type]) -> Vec<Method<'a>> {
        self.note_question(generic, arguments, None);
        self.fitting(generic, arguments)
    }

    fn has_body(&self, generic: Generic) -> bool {
        matches!(generic, Generic::Function(id, _)
            if self.program.definition(id).role == Role::Generic { has_body: true })
    }

    fn look_of(&mut self, form: &'a Form<'a>) -> Option<Look> {
        let leaning = self.leaning(form);
        (leaning != Leaning::Typed).then_some(())?;
        let form = self.expanded(form).ok()?;
        let head = form.list().and_then(<[_]>::first).and_then(|head| self.head(head).ok());
        Some(match (head, leaning) {
            _ if form.vector().is_some() => Look::ArrayLiteral,
            (Some(Head::Variant(of, _)), _) => Look::Constructor(of.id),
            (Some(Head::Definition(of)), _) if of.kind.is_type() => Look::Constructor(of.id),
            (Some(Head::Builtin(Builtin::New)), _) => Look::Unknown,
            (_, Leaning::IntegerLiteral) => Look::Integer,
            (_, Leaning::FloatLiteral) => Look::Float,
            _ => Look::Unknown,
        })
    }

    /// Whether it makes a value of a generic type, and leaves that type's arguments to its context.
    pub(super) fn is_open_constructor(&mut self, form: &'a Form<'a>) -> bool {
        let constructs = match form.list().and_then(<[_]>::first).map(|head| self.head(head)) {
            Some(Ok(Head::Definition(of))) => of.kind.is_type(),
            Some(Ok(Head::Variant(..))) => true,
            _ => false,
        };
        constructs && self.leaning(form) != Leaning::Typed
    }

    /// The type that the methods ask of `form`, the argument at `index`, if it is a literal or the
    /// like. `arguments` has an absent type for each that has not been checked. `None` leaves it the
    /// type that it would have anyway: `hint`, or else an `i64` or `f64`.
    pub(super) fn guide(
        &mut self,
        generic: Generic,
        arguments: &[Type],
        (index, form): (usize, &'a Form<'a>),
        hint: Option<Type>,
    ) -> Option<Type> {
        let look = self.look_of(form)?;
        let methods = self.candidates(generic, arguments).into_iter();
        let mut signatures = Vec::from_iter(methods.map(|method| method.parameters));
        if let (Generic::Function(id, _), true) = (generic, self.has_body(generic)) {
            signatures.push(self.signature_of(id, form.span).ok()?.parameter_types().collect());
        }
        // Each offer is the parameters for the arguments that are known, and the type for this one.
        let offers = signatures.iter().filter_map(|parameters| {
            let wanted = may_fit(parameters, arguments)?.apply(parameters[index]);
            let known = parameters.iter().zip(arguments).filter(|(_, ty)| !ty.is_absent());
            look.could_be(wanted).then(|| (Vec::from_iter(known.map(|(&ty, _)| ty)), wanted))
        });
        let offers = Vec::from_iter(offers);
        let mut wanted = Vec::new();
        for (known, ty) in &offers {
            if !wanted.contains(ty) && !offers.iter().any(|it| is_more_specific(&it.0, known)) {
                wanted.push(*ty);
            }
        }
        let usual = hint.filter(|ty| !ty.has_variables()).or(match look {
            Look::Integer => Some(Type::I64),
            Look::Float => Some(Type::F64),
            Look::ArrayLiteral | Look::Constructor(_) | Look::Unknown => None,
        });
        if usual.is_some_and(|usual| wanted.iter().any(|&ty| covers(&[ty], &[usual]))) {
            return None;
        }
        if wanted.iter().any(|ty| ty.integer().is_some()) {
            wanted.retain(|ty| !ty.is_float());
        }
        match wanted[..] {
            [only] => Some(only).filter(|ty| !matches!(ty.kind(), TypeKind::Variable(_))),
            _ => wanted.contains(&Type::F64).then_some(Type::F64),
        }
    }

    /// The method for these arguments, or `None` for the generic's body.
    fn choose(
        &mut self,
        generic: Generic,
        arguments: &[Node<'a>],
        span: Span,
    ) -> Checked<Option<Method<'a>>> {
        let types = Vec::from_iter(arguments.iter().map(|node| node.ty));
        let (mut methods, has_body) = (self.fitting(generic, &types), self.has_body(generic));
        let is_exact = methods.iter().any(|method| covers(&method.parameters, &types));
        methods.retain(|Method { parameters, .. }| match is_exact {
            true => covers(parameters, &types),
            false => {
                !has_body || parameters.iter().zip(arguments).all(|it| is_meant_for(*it.0, it.1))
            }
        });
        let all = Vec::from_iter(methods.iter().map(|method| method.parameters.clone()));
        methods.retain(|it| !all.iter().any(|other| is_more_specific(other, &it.parameters)));
        let answer = methods.first().filter(|_| is_exact && methods.len() == 1);
        self.note_question(generic, &types, answer.map(|method| &*method.parameters));
        match methods.len() {
            0 if !has_body => Err(self.no_method(generic, &types, span)),
            0 | 1 => Ok(methods.pop()),
            count => {
                let message = format!(
                    "{count} methods of `{}` fit {}, and none is more specific than the rest",
                    generic.name(),
                    listed(&types)
                );
                let error = self.diagnostic(span, message).with_hint(
                    "define a method for exactly these types, or remove all but one of them",
                );
                Err(self.report(with_methods(error, &methods, "this one takes")))
            }
        }
    }

    #[cold]
    fn no_method(&mut self, generic: Generic, types: &[Type], span: Span) -> Reported {
        let (name, index) = (generic.name(), self.program.methods_named(generic.name()));
        if let Some(errors) = &index.fault {
            return self.inherit(errors);
        }
        let mut others = self.methods_among(generic, index.all.clone(), |_| true);
        let differences = |it: &Method<'_>| {
            it.parameters.iter().zip(types).filter(|(a, b)| !covers(&[**a], &[**b])).count()
        };
        let least = others.iter().map(differences).min();
        others.retain(|other| Some(differences(other)) == least);
        let hint = match generic {
            Generic::Function(..) => "define one with `defmethod`, or give the generic a body",
            Generic::Operator(_) => "convert an operand, or define one with `defmethod`",
        };
        let error = self
            .diagnostic(span, format!("`{name}` has no method for {}", listed(types)))
            .with_hint(hint);
        self.report(with_methods(error, &others, "there is one for"))
    }

    /// The call of the method for `arguments`, which `form` makes. `None` is for the generic's body.
    pub(super) fn method_call(
        &mut self,
        generic: Generic,
        arguments: &[Node<'a>],
        form: &Form<'_>,
        want: Want,
    ) -> Checked<Option<Node<'a>>> {
        let span = form.span;
        if let Some(absent) = arguments.iter().find(|node| node.ty.is_absent()) {
            let evaluated = ExprKind::Block(self.arena.alloc_slice_copy(arguments));
            return self.node(evaluated, absent.ty, span).map(Some);
        }
        let Some(Method { definition, signature, .. }) = self.choose(generic, arguments, span)?
        else {
            return Ok(None);
        };
        self.depend((definition.module, definition.name), Dependency::Interface);
        self.observe_method(&form.list().expect("a call is a list")[0], definition.id);
        let mut known = Inference::new(&signature.variables);
        let expected = Inference::from_result(&signature.variables, signature.result, want);
        let nodes = self.arena.alloc_slice_copy(arguments);
        for (node, parameter) in nodes.iter_mut().zip(&signature.parameters) {
            let at = node.position.into();
            *node =
                self.deciding_argument(definition, parameter, node, parameter.ty, &mut known, at)?;
        }
        let types = self.conclude(definition, &known, &expected, span)?;
        self.refuse_kept_addresses(definition, &signature.parameters, nodes);
        let result = signature.result.instantiate(&signature.variables, types);
        let instance = Instance { definition: definition.id, arguments: types };
        self.call_node(instance, nodes, result, span).map(Some)
    }

    pub(super) fn generic_call(
        &mut self,
        call: Application<'_, 'a>,
        form: &Form<'_>,
        want: Want,
    ) -> Checked<Node<'a>> {
        let Application { callee, variables, result, span, .. } = call;
        let expected = Inference::from_result(variables, result, want);
        let (nodes, known) = self.generic_arguments(&call, &expected)?;
        if let Some(node) = self.method_call(Generic::of(callee), nodes, form, want)? {
            return Ok(node);
        }
        let types = self.conclude(callee, &known, &expected, span)?;
        let signature = self.signature_of(callee.id, span)?;
        self.refuse_kept_addresses(callee, &signature.parameters, nodes);
        let instance = Instance { definition: callee.id, arguments: types };
        self.call_node(instance, nodes, result.instantiate(variables, types), span)
    }
}

fn with_methods(error: Diagnostic, methods: &[Method<'_>], words: &str) -> Diagnostic {
    methods.iter().take(MAX_SHOWN).fold(error, |error, method| {
        error.with_note(
            method.definition.position,
            format!("{words} {}", listed(&method.parameters)),
        )
    })
}
