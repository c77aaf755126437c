//! A `defvar` or `defconst` whose type is left out. It has its value's type, except that a constant made
//! of number literals takes its type from each use, as a literal does.

use std::sync::atomic::Ordering::Relaxed;

use flan_syntax::{Form, Kind, Span, Spelling};

use super::Want;
use super::leaning::Leaning;
use crate::builtin::Builtin;
use crate::checker::{Checked, Checker};
use crate::constant::Number;
use crate::declaration::after_name;
use crate::names::Meaning;
use crate::tree::{ExprKind, Node};
use crate::{Declaration, DefKind, Definition, Type};

/// A global's type and first value, as far as they are written.
pub(crate) struct GlobalParts<'a> {
    pub ty: Option<&'a Form<'a>>,
    pub value: Option<&'a Form<'a>>,
}

impl Definition {
    /// Whether it is a constant that is typed like a literal. Its declaration must have been read.
    pub(crate) fn is_literal(&self) -> bool {
        self.literal.load(Relaxed)
    }
}

impl<'a> Checker<'a> {
    pub(crate) fn global_parts(&mut self, form: &'a Form<'a>) -> Checked<GlobalParts<'a>> {
        let items = form.list().expect("a definition is a list");
        let is_variable = self.definition.kind == DefKind::Variable;
        Ok(match (after_name(items), items) {
            ([ty, value], _) => GlobalParts { ty: Some(ty), value: Some(value) },
            // A string by itself is the value, and no documentation.
            ([], [_, _, text]) => GlobalParts { ty: None, value: Some(text) },
            ([value], _) if self.is_value(value)? => GlobalParts { ty: None, value: Some(value) },
            ([ty], _) if is_variable => GlobalParts { ty: Some(ty), value: None },
            _ if is_variable => {
                return Err(
                    self.malformed(form, "(defvar name Type value), or with one of the two")
                );
            }
            _ => return Err(self.malformed(form, "(defconst name Type value), or with no Type")),
        })
    }

    /// `header` goes as far as the first form after the name and the documentation.
    pub(crate) fn global_declaration(&mut self, header: &'a Form<'a>) -> Checked<Declaration> {
        if let [ty, ..] = after_name(header.list().expect("a definition is a list"))
            && !self.is_value(ty)?
        {
            let declared = self.stored_type(ty).map(Declaration::Global);
            return declared.inspect_err(|_| self.explain_lone_value());
        }
        let form = self.read()?;
        let value = match self.global_parts(form)? {
            GlobalParts { ty: None, value: Some(value) } => value,
            GlobalParts { ty, .. } => {
                return self
                    .stored_type(ty.expect("it has one of the two"))
                    .map(Declaration::Global);
            }
        };
        let is_large = matches!(value.kind, Kind::Int(it) if it.value() > i64::MAX.into());
        let ty = self.infer(value, if is_large { Want::Like(Type::U64) } else { Want::Any })?.ty;
        if ty == Type::NEVER || value.is_symbol("nil") {
            let hint = "write its type after its name";
            return Err(self.error(value.span, "this value does not tell the global's type", hint));
        }
        let is_literal = self.definition.kind == DefKind::Constant
            && ty.is_number()
            && matches!(self.leaning(value), Leaning::IntegerLiteral | Leaning::FloatLiteral);
        self.definition.literal.store(is_literal, Relaxed);
        self.storable(ty, value.span).map(Declaration::Global)
    }

    /// The global's type has just failed. If that could be a value, as in `(defvar p (Pair 1 2))`, says so.
    #[cold]
    pub(super) fn explain_lone_value(&mut self) {
        let items = self.definition.origin.read(self.arena).ok().and_then(|form| form.list());
        let Some([taken]) = items.map(after_name) else { return };
        let Some([generic, arguments @ ..]) = taken.list() else { return };
        let is_value =
            |it: &Form<'_>| matches!(it.kind, Kind::Int(_) | Kind::Float(_) | Kind::Str(_));
        let takes_sizes = generic.is_symbol("Array") || generic.is_symbol("Simd");
        if !takes_sizes
            && arguments.iter().any(is_value)
            && let Some(error) = self.errors.pop()
        {
            let hint = "this is read as a type; if it is the first value, put its type before it";
            self.errors.push(error.with_hint(hint));
        }
    }

    /// Whether a form that could be a global's type or its value is the value. What is in doubt is a
    /// type, as `(Pair 1 2)` is.
    pub(crate) fn is_value(&mut self, form: &'a Form<'a>) -> Checked<bool> {
        let form = self.expanded(form)?;
        let (name, span, arguments) = match form.kind {
            Kind::List([]) => return Ok(false),
            Kind::Vector([only]) => return self.nested(form.span, |it| it.is_value(only)),
            Kind::Symbol(name) => (name, form.span, &[][..]),
            Kind::List([Form { kind: Kind::Symbol(name), span }, arguments @ ..]) => {
                (*name, *span, arguments)
            }
            _ => return Ok(true),
        };
        if matches!(name.spelling(), Spelling::Member { .. } | Spelling::Accessor(_)) {
            return Ok(true);
        }
        Ok(match self.type_meaning(name, span)? {
            None => {
                form.list().is_some()
                    && name.text().starts_with(char::is_lowercase)
                    && name.spelling() == Spelling::Plain
            }
            Some(meaning) if !meaning.is_type() => true,
            Some(_) if arguments.is_empty() => false,
            Some(_) if matches!(arguments, [Form { kind: Kind::Braces(_), .. }]) => true,
            Some(Meaning::Builtin(builtin)) => matches!(builtin, Builtin::Type(_)),
            Some(Meaning::Definition(found)) => match found.declared_type() {
                Some(ty) => !ty.has_variables() && !ty.is_tuple(),
                None => self.alias_target(found, span)?.0.is_empty(),
            },
        })
    }

    pub(super) fn global_leaning(&mut self, global: &Definition, span: Span) -> Checked<Leaning> {
        let ty = self.declaration(global.id, span)?.global_type();
        Ok(match ty.filter(|_| global.is_literal()) {
            None => Leaning::Typed,
            Some(ty) if ty.is_float() => Leaning::FloatLiteral,
            Some(_) => Leaning::IntegerLiteral,
        })
    }

    /// Gives `node`, a constant that is typed like a literal, the number type that is wanted.
    pub(super) fn as_literal(
        &mut self,
        constant: &Definition,
        node: Node<'a>,
        span: Span,
        want: Want,
    ) -> Checked<Node<'a>> {
        let can_become = |to: &Type| to.is_float() || to.is_number() && !node.ty.is_float();
        let Some(to) = want.ty().filter(|&to| to != node.ty && can_become(&to)) else {
            return Ok(node);
        };
        if to.integer().is_some() {
            // The code does not hold the value: a live change of it only has the code checked again.
            let value = self.program.value(constant).map_err(|errors| self.inherit(&errors))?;
            let Some((value, from)) = value.zip(node.ty.integer()) else { return Ok(node) };
            self.integer_literal(from.value(value.bits(0, node.ty)), span, want)?;
        }
        match node.kind {
            ExprKind::Bits(bits) => {
                self.node(ExprKind::Bits(Number::new(bits, node.ty).to(to)), to, span)
            }
            _ => self.node(ExprKind::Convert(node), to, span),
        }
    }
}
