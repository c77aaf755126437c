//! The patterns that always fit, which `let`, `each`, `if-let` and `fn` take where a name can stand.
//!
//! The whole value, or its address, goes in one local, and each name is bound to a part of that:
//!
//! ```text
//! (let [[a (addr b)] pair] ...)    (let [whole (addr pair) a whole.0 b (addr whole.1)] ...)
//! ```

use flan_syntax::{Form, Kind, Name, Span};

use super::dispatch::Head;
use super::{Reason, Want};
use crate::advice::choose_from;
use crate::builtin::Builtin;
use crate::checker::{Checked, Checker, Reported};
use crate::index::after;
use crate::tree::{ExprKind, LocalId, Node};
use crate::{DefKind, Field, Type, TypeKind};

/// What receives a value for a name or a pattern.
pub(super) struct Binder<'a> {
    pub local: LocalId,
    /// The local is to point to the value, and not to copy it.
    pub by_address: bool,
    /// The `Let`s that bind the pattern's names, once the local has its value.
    pub unpacking: Vec<Node<'a>>,
}

/// The parts of a value, each with its pattern.
pub(super) type Parts<'a> = (&'a [Field], &'a [Form<'a>]);

/// The name in `(addr name)`.
pub(super) fn addressed<'a>(form: &Form<'a>) -> Option<&'a Form<'a>> {
    match form.list() {
        Some([head, name]) if head.is_symbol("addr") => Some(name),
        _ => None,
    }
}

/// Whether `(addr name)` is anywhere in a pattern.
pub(super) fn takes_address(form: &Form<'_>) -> bool {
    addressed(form).is_some() || form.items().unwrap_or_default().iter().any(takes_address)
}

impl<'a> Checker<'a> {
    /// Brings the names of a pattern for a `ty` into scope, read-only.
    #[inline]
    pub(super) fn binder(&mut self, form: &'a Form<'a>, ty: Type) -> Binder<'a> {
        let plain = |local, by_address| Binder { local, by_address, unpacking: Vec::new() };
        if form.items().is_none() {
            return plain(self.bind(form, ty), false);
        }
        let by_address = takes_address(form) && !ty.is_absent();
        let binder = match addressed(form) {
            _ if ty.is_absent() => None,
            Some(name) => self.bind_address(name, ty).ok().map(|local| plain(local, true)),
            None => self.parts_binder(form, ty, by_address && ty.pointee().is_none()).ok(),
        };
        binder.unwrap_or_else(|| {
            self.bind_unchecked(form, if ty.is_absent() { ty } else { Type::ERROR });
            plain(self.temporary(ty), false)
        })
    }

    fn bind_address(&mut self, name: &Form<'_>, ty: Type) -> Checked<LocalId> {
        self.complete(ty.pointer(), name.span)?;
        Ok(self.bind(name, ty.pointer()))
    }

    /// Gives the names of a faulty pattern a meaning, so that their uses are not errors too.
    fn bind_unchecked(&mut self, form: &Form<'_>, ty: Type) {
        match form.kind {
            Kind::Vector(items) | Kind::Braces(items) | Kind::List([_, items @ ..]) => {
                items.iter().for_each(|item| self.bind_unchecked(item, ty));
            }
            Kind::Symbol(name) if name.text() != "&" => drop(self.bind(form, ty)),
            _ => {}
        }
    }

    fn parts_binder(
        &mut self,
        form: &'a Form<'a>,
        ty: Type,
        by_address: bool,
    ) -> Checked<Binder<'a>> {
        let local = self.temporary(if by_address { ty.pointer() } else { ty });
        let whole = self.local(local, form.span)?;
        let (whole, mut unpacking) = (self.through_pointer(whole)?, Vec::new());
        self.unpack(form, whole, &mut Vec::new(), &mut unpacking)?;
        Ok(Binder { local, by_address, unpacking })
    }

    fn unpack(
        &mut self,
        form: &'a Form<'a>,
        place: Node<'a>,
        names: &mut Vec<Name>,
        into: &mut Vec<Node<'a>>,
    ) -> Checked<()> {
        let (name, value) = match addressed(form) {
            Some(name) => {
                self.take_address(place);
                (name, self.node(ExprKind::Address(place), place.ty.pointer(), form.span)?)
            }
            None if form.symbol().is_some() => (form, place),
            None => return self.nested(form.span, |it| it.unpack_parts(form, place, names, into)),
        };
        if name.is_symbol("_") {
            return Ok(());
        }
        let written = self.binding_name(name)?;
        self.note_bound(written, name.span, names)?;
        let local = self.bind(name, value.ty);
        into.push(self.node(ExprKind::Let(local, value), Type::UNIT, name.span)?);
        Ok(())
    }

    fn unpack_parts(
        &mut self,
        form: &'a Form<'a>,
        whole: Node<'a>,
        names: &mut Vec<Name>,
        into: &mut Vec<Node<'a>>,
    ) -> Checked<()> {
        let Some((fields, forms)) = self.parts_pattern(form, whole.ty)? else {
            let hint = "write a name, (addr name), [a b] for a tuple or an Array, or (Point x y) \
                        for a struct; for a pattern that may not fit, use `match`";
            return Err(self.error(form.span, format!("`{form}` cannot bind {}", whole.ty), hint));
        };
        for (index, (field, form)) in fields.iter().zip(forms).enumerate() {
            let part = self.part(whole, index, field.ty, form.span)?;
            self.unpack(form, part, names, into)?;
        }
        Ok(())
    }

    /// Adds a name to those that a pattern has bound.
    pub(super) fn note_bound(
        &mut self,
        name: Name,
        span: Span,
        names: &mut Vec<Name>,
    ) -> Checked<()> {
        if names.contains(&name) {
            let message = format!("`{name}` appears twice in this pattern");
            return Err(self.error(span, message, "rename one, or write `_`"));
        }
        names.push(name);
        Ok(())
    }

    /// Reads a pattern that takes a tuple, an Array or a struct apart, if `form` is one for `ty`.
    pub(super) fn parts_pattern(
        &mut self,
        form: &'a Form<'a>,
        ty: Type,
    ) -> Checked<Option<Parts<'a>>> {
        let (forms, count) = match (form.kind, ty.kind()) {
            (Kind::Vector(forms), TypeKind::Array(count, _)) => (forms, count as usize),
            (Kind::Vector(forms), _) if ty.is_tuple() => (forms, ty.fields().len()),
            (Kind::Vector(_), _) if ty.element().is_some() => {
                let message = format!("{ty} has no fixed length, so it cannot be taken apart");
                return Err(self.error(form.span, message, "read its elements with (at xs i)"));
            }
            (Kind::List([head, forms @ ..]), _) if self.constructs(head, ty)? => {
                (self.in_field_order(forms, ty, ty.fields())?, ty.fields().len())
            }
            _ => return Ok(None),
        };
        if let Some(marker) = forms.iter().find(|form| form.is_symbol("&")) {
            let hint = "name every part, or take the rest with (slice xs from)";
            return Err(self.error(marker.span, "a pattern has no `&`", hint));
        }
        if forms.len() != count {
            let message = format!("{ty} has {count} part(s), not {}", forms.len());
            return Err(self.error(form.span, message, "give each part a name, or `_`"));
        }
        let TypeKind::Array(_, ty) = ty.kind() else { return Ok(Some((ty.fields(), forms))) };
        let element = |index| Field::new(Name::new("_"), ty, index as u32 * ty.size());
        Ok(Some((self.arena.alloc_slice_fill_with(count, element), forms)))
    }

    /// The pattern for each field, if they are given by name, as in `{:x 0 :y y}`. The rest take `_`.
    pub(super) fn in_field_order(
        &mut self,
        forms: &'a [Form<'a>],
        ty: Type,
        fields: &[Field],
    ) -> Checked<&'a [Form<'a>]> {
        let &[Form { kind: Kind::Braces(pairs), span }] = forms else { return Ok(forms) };
        let (any, mut given) = (Form { span, kind: Kind::Symbol(Name::new("_")) }, Vec::new());
        let ordered = self.arena.alloc_slice_fill_copy(fields.len(), any);
        for pair in pairs.chunks(2) {
            let &[Form { kind: Kind::Keyword(name), span }, pattern] = pair else {
                let hint = "write {:field pattern ...}";
                return Err(self.error(pair[0].span, "expected a keyword and its pattern", hint));
            };
            let Some(index) = fields.iter().position(|field| field.name == name) else {
                let hint = choose_from(name, "fields", fields.iter().map(|field| field.name));
                return Err(self.error(span, format!("there is no field `{name}` here"), hint));
            };
            self.note_bound(name, span, &mut given)?;
            self.observe_member(ty, name, || after(span, ""), Some(fields[index].ty));
            ordered[index] = pattern;
        }
        Ok(ordered)
    }

    /// Whether `head` is the constructor of the tuple or struct `ty`.
    fn constructs(&mut self, head: &Form<'_>, ty: Type) -> Checked<bool> {
        let TypeKind::Nominal(nominal, _) = ty.kind() else { return Ok(false) };
        if ty.known().is_some() || !ty.variants().is_empty() {
            return Ok(false);
        }
        Ok(match self.head(head)? {
            Head::Builtin(Builtin::Tuple) => ty.is_tuple(),
            Head::Definition(found) => self
                .unaliased(found, head.span)?
                .is_some_and(|it| it.kind == DefKind::Struct && it.id == nominal.definition),
            _ => false,
        })
    }

    /// Checks that a pattern may point into a value, and notes that it does.
    pub(super) fn point_into(&mut self, place: Node<'a>, span: Span) -> Checked<()> {
        self.require_writable(place, span)?;
        self.take_address(place);
        Ok(())
    }

    /// The `Let`s for the parameters that are written as patterns.
    pub(super) fn unpack_parameters(
        &mut self,
        forms: impl Iterator<Item = &'a Form<'a>>,
        parameters: &[LocalId],
    ) -> Checked<Vec<Node<'a>>> {
        let (mut names, mut unpacking) = (Vec::new(), Vec::new());
        for (form, &parameter) in forms.zip(parameters).filter(|(form, _)| form.vector().is_some())
        {
            let whole = self.local(parameter, form.span)?;
            if takes_address(form) && whole.ty.pointee().is_none() {
                return Err(self.points_into_parameter(form.span));
            }
            let whole = self.through_pointer(whole)?;
            self.unpack(form, whole, &mut names, &mut unpacking)?;
        }
        Ok(unpacking)
    }

    pub(super) fn points_into_parameter(&mut self, span: Span) -> Reported {
        let message = "a parameter is a copy, so `addr` has no place to point to";
        self.error(span, message, "pass the function a pointer")
    }

    /// `(set [a b] value)`. The value comes first, and then each place is assigned in turn.
    pub(super) fn set_parts(
        &mut self,
        places: &'a Form<'a>,
        value: &'a Form<'a>,
        span: Span,
    ) -> Checked<Node<'a>> {
        let forms = places.vector().expect("it is a vector");
        let targets = forms.iter().map(|form| {
            let place = self.assigned_place(form);
            self.valid(place)
        });
        let targets = targets.collect::<Checked<Vec<_>>>()?;
        let wanted = self.prelude_type("Tuple", &Vec::from_iter(targets.iter().map(|it| it.ty)));
        let value = self.infer(value, Want::Like(wanted))?;
        if value.ty == Type::NEVER {
            return Ok(value);
        }
        let Some((fields, _)) = self.parts_pattern(places, value.ty)? else {
            let message = format!("{} has no parts to assign", value.ty);
            return Err(self.error(places.span, message, "give a tuple or an Array"));
        };
        let local = self.temporary(value.ty);
        let whole = self.local(local, span)?;
        let mut statements = vec![self.node(ExprKind::Let(local, value), Type::UNIT, span)?];
        for (index, (field, place)) in fields.iter().zip(targets).enumerate() {
            let part = self.part(whole, index, field.ty, forms[index].span)?;
            if part.ty != place.ty {
                return Err(self.mismatch(part, place.ty, Reason::NONE, forms[index].span));
            }
            statements.push(self.node(ExprKind::Set(place, part), Type::UNIT, span)?);
        }
        self.node(ExprKind::Block(self.arena.alloc_slice_copy(&statements)), Type::UNIT, span)
    }

    fn part(&mut self, whole: Node<'a>, index: usize, ty: Type, span: Span) -> Checked<Node<'a>> {
        let part = match whole.ty.fields().get(index) {
            Some(field) => ExprKind::Field(whole, field),
            None => {
                ExprKind::Index(whole, self.node(ExprKind::Bits(index as u64), Type::I64, span)?)
            }
        };
        self.node(part, ty, span)
    }

    /// One pair of a `let` whose name is a pattern.
    pub(super) fn let_pattern(
        &mut self,
        pattern: &'a Form<'a>,
        mut value: Node<'a>,
        span: Span,
    ) -> Checked<Vec<Node<'a>>> {
        let first = self.body.locals.len();
        let Binder { local, by_address, unpacking } = self.binder(pattern, value.ty);
        self.body.locals[first..].iter_mut().for_each(|it| it.writable = it.name.is_some());
        if by_address {
            self.point_into(value, span)?;
            value = self.node(ExprKind::Address(value), value.ty.pointer(), span)?;
        }
        let whole = self.node(ExprKind::Let(local, value), Type::UNIT, pattern.span)?;
        Ok([whole].into_iter().chain(unpacking).collect())
    }

    /// `body`, once a pattern's names have their values.
    #[inline]
    pub(super) fn after_unpacking(&mut self, mut first: Vec<Node<'a>>, body: Node<'a>) -> Node<'a> {
        if first.is_empty() {
            return body;
        }
        first.push(body);
        let kind = ExprKind::Block(self.arena.alloc_slice_copy(&first));
        self.arena.alloc(crate::tree::Expr { kind, ..*body })
    }
}
