//! A `deftype`'s name as a constructor, a conversion, or the enum before a variant.

use flan_syntax::{Form, Name, Span, Spelling};

use super::{Reason, Want};
use crate::checker::{Checked, Checker};
use crate::names::Meaning;
use crate::tree::Node;
use crate::{DefKind, Definition, Type};

impl<'a> Checker<'a> {
    pub(super) fn alias_call(
        &mut self,
        alias: &'a Definition,
        form: &'a Form<'a>,
        want: Want,
    ) -> Checked<Node<'a>> {
        let (_, ty) = self.alias_target(alias, form.span)?;
        let arguments = &form.list().expect("a call is a list")[1..];
        match self.unaliased(alias, form.span)? {
            _ if ty.is_tuple() => self.as_aliased(ty, form.span, want, |checker, want| {
                checker.tuple_literal(arguments, form.span, want)
            }),
            Some(target) => self.as_aliased(ty, form.span, want, |checker, want| {
                checker.struct_literal(target, form, want)
            }),
            None => self.conversion(ty, form),
        }
    }

    /// Builds the variant that is `written`. An alias before its dot settles the enum's arguments.
    pub(super) fn through_alias(
        &mut self,
        written: Option<Name>,
        span: Span,
        want: Want,
        build: impl FnOnce(&mut Self, Want) -> Checked<Node<'a>>,
    ) -> Checked<Node<'a>> {
        if let Some(Spelling::Member { base, .. }) = written.map(Name::spelling)
            && want.ty().and_then(Type::callable).is_none()
            && let Some(Meaning::Definition(alias)) = self.meaning(base, span)?
            && alias.kind == DefKind::Alias
        {
            let (_, ty) = self.alias_target(alias, span)?;
            return self.as_aliased(ty, span, want, build);
        }
        build(self, want)
    }

    fn as_aliased(
        &mut self,
        ty: Type,
        span: Span,
        want: Want,
        build: impl FnOnce(&mut Self, Want) -> Checked<Node<'a>>,
    ) -> Checked<Node<'a>> {
        if ty.has_variables() {
            return build(self, want.ty().map_or(Want::Like(ty), |_| want));
        }
        let node = build(self, Want::exactly(ty))?;
        self.coerce(node, ty, Reason::NONE, span)
    }
}
