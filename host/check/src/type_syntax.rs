//! Reads types from forms.

use flan_syntax::{Edit, Form, Hint, Kind, Name, Span, Spelling};

use crate::builtin::Builtin;
use crate::checker::{Checked, Checker, Reported};
use crate::names::{Meaning, Sought};
use crate::{Definition, Type, TypeKind, layout};

impl<'a> Checker<'a> {
    /// A type that a value can be kept in: any but a Closure.
    pub(crate) fn stored_type(&mut self, form: &'a Form<'a>) -> Checked<Type> {
        let ty = self.parameter_type(form)?;
        self.storable(ty, form.span)
    }

    pub(crate) fn storable(&mut self, ty: Type, span: Span) -> Checked<Type> {
        if ty.is_closure() {
            let hint = "it can only be called, named by `let`, or passed to a Closure parameter; a \
                        `callback` can be kept, and so can a `fn` that uses no locals";
            return Err(self.error(span, "a Closure cannot be stored or returned", hint));
        }
        Ok(ty)
    }

    /// A stored type, ready for use in a body.
    pub(crate) fn complete_type(&mut self, form: &'a Form<'a>) -> Checked<Type> {
        let ty = self.stored_type(form)?;
        self.complete(ty, form.span)?;
        self.refuse_opaque(ty, form.span)?;
        Ok(ty)
    }

    pub(crate) fn parameter_type(&mut self, form: &'a Form<'a>) -> Checked<Type> {
        let form = self.expanded(form)?;
        self.nested(form.span, |checker| match form.kind {
            Kind::Symbol(name) => checker.named_type(form, name, &[]),
            Kind::List([]) => Ok(Type::UNIT),
            Kind::List([Form { kind: Kind::Symbol(name), .. }, arguments @ ..]) => {
                checker.named_type(form, *name, arguments)
            }
            Kind::Vector([element]) => Ok(checker.stored_type(element)?.slice()),
            _ => Err(checker.not_a_type(form)),
        })
    }

    fn not_a_type(&mut self, form: &Form<'_>) -> Reported {
        let hint = match self.written(form.span).filter(|_| form.is_symbol("->")) {
            Some(arrow) => Hint::from("the result type follows the parameters, with no arrow")
                .with_fix(
                    "Remove `->`",
                    Some(vec![Edit::Remove(arrow.position(), arrow.position())]),
                ),
            None => "types look like i64, string, [u8], (Ptr Ball) and (Array 3 f32)".into(),
        };
        self.error(form.span, format!("expected a type, found `{form}`"), hint)
    }

    fn named_type(
        &mut self,
        form: &'a Form<'a>,
        name: Name,
        arguments: &'a [Form<'a>],
    ) -> Checked<Type> {
        let span = form.list().map_or(form.span, |items| items[0].span);
        if name.spelling() == Spelling::Variable && form.list().is_none() {
            let ty = self.type_variable(name, span)?;
            return self.refuse_misplaced_size(ty, span).map(|()| ty);
        }
        match (self.type_meaning(name, span)?, arguments) {
            (Some(Meaning::Definition(definition)), _) if definition.kind.is_type() => {
                self.nominal_type(form, definition, arguments)
            }
            (Some(Meaning::Definition(alias)), _) if alias.kind == crate::DefKind::Alias => {
                self.aliased_type(form, alias, arguments)
            }
            (Some(Meaning::Builtin(Builtin::Type(ty))), []) if form.list().is_none() => Ok(ty),
            (Some(Meaning::Builtin(Builtin::Ptr)), [pointee]) => {
                Ok(self.stored_type(pointee)?.pointer())
            }
            (Some(Meaning::Builtin(Builtin::Ptr)), _) => Err(self.malformed(form, "(Ptr Type)")),
            (Some(Meaning::Builtin(Builtin::Array)), [count, element]) => {
                let parts = [self.size(count)?, self.stored_type(element)?];
                let ty = Type::new(TypeKind::ArrayOf(parts[0], parts[1]).with_parts(&parts));
                self.refuse_misplaced_size(ty, count.span).map(|()| ty)
            }
            (Some(Meaning::Builtin(Builtin::TypeOf)), [value]) => self.type_of(value),
            (Some(Meaning::Builtin(Builtin::Array)), _) => {
                Err(self.malformed(form, "(Array length Type)"))
            }
            (
                Some(Meaning::Builtin(
                    which @ (Builtin::FnType | Builtin::ClosureType | Builtin::CallbackType),
                )),
                _,
            ) => {
                let [Form { kind: Kind::Vector(parameters), .. }, result] = arguments else {
                    return Err(self.malformed(form, &format!("({name} [Type ...] Result)")));
                };
                let parameters = parameters.iter().map(|parameter| self.parameter_type(parameter));
                let parameters = Type::list(&parameters.collect::<Checked<Vec<_>>>()?);
                let make = match which {
                    Builtin::FnType => TypeKind::Fn,
                    Builtin::ClosureType => TypeKind::Closure,
                    _ => TypeKind::Callback,
                };
                Ok(Type::new(make(parameters, self.stored_type(result)?)))
            }
            (Some(Meaning::Builtin(Builtin::Str)), _) => {
                Err(self.unknown(name, span, Sought::Type))
            }
            (Some(_), _) => Err(self.not_a_type(form)),
            (None, _) => Err(self.unknown(name, span, Sought::Type)),
        }
    }

    /// A size variable or a constant.
    fn size(&mut self, form: &'a Form<'a>) -> Checked<Type> {
        if let Some(name) = form.symbol().filter(|name| name.spelling() == Spelling::Variable) {
            return self.type_variable(name, form.span);
        }
        let length = self.constant_integer(form, "an Array's length")?;
        let Ok(length) = u64::try_from(length) else {
            let message = format!("an Array cannot have the length {length}");
            return Err(self.error(form.span, message, "a length is zero or more"));
        };
        Ok(Type::new(TypeKind::Size(length)))
    }

    /// What stands for a variable of one of the users' types: a type, or a size.
    fn type_or_size(&mut self, form: &'a Form<'a>) -> Checked<Type> {
        let form = self.expanded(form)?;
        let is_size = match form.symbol() {
            Some(name) if name.spelling() == Spelling::Variable => true,
            Some(name) => matches!(self.type_meaning(name, form.span)?,
                Some(Meaning::Definition(found)) if found.kind == crate::DefKind::Constant),
            None => self.looks_like_expression(form),
        };
        if is_size { self.size(form) } else { self.stored_type(form) }
    }

    #[inline]
    fn refuse_misplaced_size(&mut self, ty: Type, span: Span) -> Checked<()> {
        layout::refuse_misplaced_size(ty, span).map_err(|fault| self.report_fault(fault))
    }

    fn nominal_type(
        &mut self,
        form: &Form<'_>,
        definition: &Definition,
        arguments: &'a [Form<'a>],
    ) -> Checked<Type> {
        let declared = definition.declared_type().expect("it defines a type");
        let TypeKind::Nominal(nominal, variables) = declared.kind() else { unreachable!() };
        if nominal.is_tuple() && arguments.is_empty() {
            let hint = "write (Tuple Type ...); the type of nothing is ()";
            return Err(self.error(form.span, "a Tuple has at least one element", hint));
        }
        if arguments.len() != variables.len() && !nominal.is_tuple() {
            let (expected, found) = (variables.len(), arguments.len());
            let message =
                format!("`{}` takes {expected} type argument(s), not {found}", nominal.name);
            return Err(self.error(form.span, message, format!("write it as {declared}")));
        }
        let arguments = arguments.iter().map(|argument| match definition.module {
            crate::ModuleId::PRELUDE if !declared.is_simd() => self.stored_type(argument),
            _ => self.type_or_size(argument),
        });
        Ok(match &arguments.collect::<Checked<Vec<_>>>()?[..] {
            [] => declared,
            arguments => Type::new(TypeKind::Nominal(nominal, Type::list(arguments))),
        })
    }

    pub(crate) fn type_variable(&mut self, name: Name, span: Span) -> Checked<Type> {
        if let Some(&(_, ty)) = self.variables.iter().find(|&&(known, _)| known == name) {
            return Ok(ty);
        }
        if !self.declares_variables {
            let hint = "a function introduces one in its signature, and a type beside its name: \
                        (defstruct (Box $t) [value $t])";
            return Err(self.error(span, format!("unknown type variable `{name}`"), hint));
        }
        let ty = Type::new(TypeKind::Variable(name));
        self.variables.push((name, ty));
        Ok(ty)
    }

    /// Whether a form where a type belongs is plainly code.
    pub(crate) fn looks_like_expression(&mut self, form: &Form<'_>) -> bool {
        let head = match form.kind {
            Kind::List([head, ..]) => head,
            Kind::Int(_) | Kind::Float(_) | Kind::Str(_) => return true,
            _ => return false,
        };
        match head.symbol().map(|name| self.type_meaning(name, head.span)) {
            Some(Ok(Some(Meaning::Definition(found)))) => {
                !found.kind.names_type() && found.kind != crate::DefKind::Macro
            }
            Some(Ok(Some(Meaning::Builtin(builtin)))) => !builtin.makes_type(),
            _ => false,
        }
    }

    /// The prelude's type `name`, whatever the user has defined.
    pub(crate) fn prelude_type(&self, name: &str, arguments: &[Type]) -> Type {
        let nominal = self.prelude(name).nominal.expect("the prelude defines it as a type");
        Type::new(TypeKind::Nominal(nominal, Type::list(arguments)))
    }
}
