//! A variant that is written without its enum, where that enum is expected.

use flan_syntax::{Form, Name, Span, Spelling};

use super::Want;
use super::dispatch::Head;
use crate::builtin::Builtin;
use crate::checker::{Checked, Checker};
use crate::names::Meaning;
use crate::program::Dependency;
use crate::tree::Node;
use crate::{DefKind, Definition, Type, TypeKind};

impl<'a> Checker<'a> {
    /// The variant that a symbol means, if it does. Only a variable or a constant hides one.
    #[inline]
    pub(super) fn expected_variant(
        &mut self,
        name: Name,
        span: Span,
        want: Want,
    ) -> Checked<Option<Node<'a>>> {
        let Some(wanted) = want.ty() else { return Ok(None) };
        let result = wanted.callable().map(|(_, result)| result);
        let Some(of) = self.expected_enum(result.unwrap_or(wanted)) else { return Ok(None) };
        let is_unknown = match self.meaning(name, span)? {
            Some(Meaning::Definition(found)) if found.kind.is_global() => return Ok(None),
            Some(Meaning::Definition(found)) if found.kind == DefKind::Extern => return Ok(None),
            Some(_) if result.is_some() => return Ok(None),
            meaning => meaning.is_none(),
        };
        match self.names_variant(of, name, span, is_unknown)? {
            true => self.bare_variant(of, name, name, span, want).map(Some),
            false => Ok(None),
        }
    }

    /// A variant goes before a type of its name, which could not give the enum that is expected.
    #[inline]
    pub(super) fn or_expected_variant(
        &mut self,
        meaning: Head<'a>,
        head: &Form<'_>,
        want: Want,
    ) -> Checked<Head<'a>> {
        let gives_way = match meaning {
            Head::Unknown(_) | Head::Variant(..) | Head::Builtin(Builtin::Type(_)) => true,
            Head::Builtin(builtin) => builtin.makes_type(),
            Head::Definition(found) => found.kind.names_type(),
            Head::Accessor(_) | Head::Value => false,
        };
        let of = want.ty().filter(|_| gives_way).and_then(|ty| self.expected_enum(ty));
        let (Some(of), Some(name)) = (of, head.symbol()) else { return Ok(meaning) };
        let is_unknown = matches!(meaning, Head::Unknown(_));
        Ok(match self.names_variant(of, name, head.span, is_unknown)? {
            true => Head::Variant(of, name),
            false => meaning,
        })
    }

    /// How many variants there are, if `form` names an enum.
    #[inline]
    pub(super) fn variant_count(&mut self, form: &'a Form<'a>) -> Checked<Option<usize>> {
        let Some(name) = form.symbol() else { return Ok(None) };
        let is_type = match name.spelling() {
            Spelling::Variable => self.type_variable(name, form.span)?.is_aggregate(),
            Spelling::Member { .. } | Spelling::Accessor(_) => false,
            _ if self.find_local(name, form.span)?.is_some() => false,
            _ => {
                matches!(self.meaning(name, form.span)?, Some(Meaning::Definition(it)) if it.kind.names_type())
            }
        };
        if !is_type {
            return Ok(None);
        }
        let ty = self.stored_type(form)?;
        self.lay_out(ty, form.span)?;
        Ok(Some(ty.variants().len()).filter(|&count| count > 0))
    }

    #[inline]
    fn expected_enum(&self, wanted: Type) -> Option<&'a Definition> {
        let TypeKind::Nominal(nominal, _) = wanted.without_pointer().kind() else { return None };
        self.program.get(nominal.definition).filter(|found| found.kind == DefKind::Enum)
    }

    /// A capitalised name that `is_unknown` was surely meant as one, and is an error if it is not.
    fn names_variant(
        &mut self,
        of: &'a Definition,
        name: Name,
        span: Span,
        is_unknown: bool,
    ) -> Checked<bool> {
        if name.spelling() != Spelling::Plain {
            return Ok(false);
        }
        let declared = of.declared_type().expect("it defines a type");
        self.lay_out(declared, span)?;
        if declared.variant(name).is_none() {
            let is_misspelt = is_unknown && name.is_capitalised() && declared.known().is_none();
            return if is_misspelt { self.case(of, name, span).map(|_| false) } else { Ok(false) };
        }
        self.depend((of.module, of.name), Dependency::Interface);
        self.observe_member(declared, name, || span, None);
        Ok(true)
    }
}
