//! What C's declarations need of expressions: `errno`, `offset-of`, inline fields, and the
//! conversions that C makes by itself.

use flan_syntax::{Form, Kind, Name, Span};

use super::coerce::Receiver;
use super::{Reason, Want};
use crate::advice::choose_from;
use crate::checker::{Checked, Checker};
use crate::tree::{Callee, ExprKind, Node};
use crate::{Field, Referent, Type, TypeKind};

/// Whether C takes two types for one, as it does a struct that two of its files declare.
fn same_in_c(one: Type, other: Type) -> bool {
    match (one.kind(), other.kind()) {
        _ if one == other => true,
        (TypeKind::Ptr(one), TypeKind::Ptr(other))
        | (TypeKind::Slice(one), TypeKind::Slice(other)) => same_in_c(one, other),
        (TypeKind::Fn(parameters, result), TypeKind::Fn(others, other_result)) => {
            parameters.len() == others.len()
                && same_in_c(result, other_result)
                && parameters.iter().zip(others).all(|(&one, &other)| same_in_c(one, other))
        }
        (TypeKind::Nominal(..), TypeKind::Nominal(..)) => {
            let places =
                |ty: Type| ty.fields().iter().map(|it| (it.name, it.offset, it.bits, it.ty.size()));
            one.c_name().is_some()
                && one.c_name() == other.c_name()
                && (one.is_opaque()
                    || other.is_opaque()
                    || one.size() == other.size() && places(one).eq(places(other)))
        }
        _ => false,
    }
}

impl Type {
    /// The field with this name, or that it is an alias of, after the fields that lead to it.
    pub fn route_to(self, name: Name) -> Option<Vec<&'static Field>> {
        if let Some(field) = self.field(name) {
            return Some(vec![field]);
        }
        let mut inline = self.fields().iter().filter(|field| field.is_inline);
        let inside =
            inline.find_map(|outer| Some([vec![outer], outer.ty.route_to(name)?].concat()));
        inside.or_else(|| self.route_of_alias(name))
    }
}

impl<'a> Checker<'a> {
    /// The running thread's `errno`, as a place.
    pub(super) fn errno(&mut self, span: Span) -> Checked<Node<'a>> {
        let callee = Callee::C { symbol: Name::new("__errno_location"), variadic: false };
        let address = self.node(ExprKind::Call(callee, &[]), Type::I32.pointer(), span)?;
        self.node(ExprKind::Deref(address), Type::I32, span)
    }

    pub(super) fn offset_of(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        const USAGE: &str = "(offset-of Type field)";
        let [ty, path] = self.parts(form, USAGE)?;
        let (mut ty, mut offset) = (self.complete_type(ty)?, 0);
        let Some(names) = path.symbol().or(path.keyword()) else {
            return Err(self.malformed(form, USAGE));
        };
        for name in names.text().trim_start_matches('.').split('.').map(Name::new) {
            let visible = if ty.known().is_none() { ty.fields() } else { &[] };
            let Some(route) = ty.route_to(name).filter(|_| !visible.is_empty()) else {
                let hint = choose_from(name, "fields", visible.iter().map(|field| field.name));
                return Err(self.error(path.span, format!("{ty} has no field `{name}`"), hint));
            };
            for field in route {
                self.refuse_bit_field(field, path.span)?;
                (ty, offset) = (field.ty, offset + field.offset);
            }
        }
        self.node(ExprKind::Bits(offset.into()), Type::I64, form.span)
    }

    pub(super) fn refuse_bit_field(&mut self, field: &Field, span: Span) -> Checked<()> {
        if field.bits.is_none() {
            return Ok(());
        }
        let message = format!("`{}` is a bit-field, so it has no address", field.name);
        Err(self.error(span, message, "read and assign it through its struct"))
    }

    /// A literal that names aliases, or fields of inline fields, if `pairs` does.
    pub(super) fn literal_with_inline_fields(
        &mut self,
        ty: Type,
        pairs: &'a [Form<'a>],
        span: Span,
    ) -> Checked<Option<Node<'a>>> {
        let route = |pair: &'a [Form<'a>]| match pair {
            [Form { kind: Kind::Keyword(name), .. }, value] => Some((ty.route_to(*name)?, value)),
            _ => None,
        };
        let given = pairs.chunks(2).map(route).collect::<Option<Vec<_>>>();
        let is_indirect = |((route, _), pair): (&(Vec<&Field>, _), &[Form<'_>])| {
            route.len() > 1 || pair[0].keyword() != Some(route[0].name)
        };
        let Some(given) = given.filter(|given| given.iter().zip(pairs.chunks(2)).any(is_indirect))
        else {
            return Ok(None);
        };
        let given: Vec<_> = given.iter().map(|(route, value)| (&route[..], *value)).collect();
        self.nested_literal(ty, &given, span).map(Some)
    }

    fn nested_literal(
        &mut self,
        ty: Type,
        given: &[(&[&'static Field], &'a Form<'a>)],
        span: Span,
    ) -> Checked<Node<'a>> {
        let mut fields: Vec<(&'static Field, Node<'a>)> = Vec::new();
        for &(route, form) in given {
            let field = route[0];
            if fields.iter().any(|(done, _)| done.name == field.name) {
                continue;
            }
            let within = given.iter().filter(|(other, _)| other[0].name == field.name);
            let within: Vec<_> = within.map(|&(other, form)| (&other[1..], form)).collect();
            let value = match within[..] {
                [([], _)] => self.expr(form, Want::exactly(field.ty)),
                _ if within.iter().all(|(rest, _)| !rest.is_empty()) => {
                    self.nested_literal(field.ty, &within, span)?
                }
                _ => {
                    return Err(self.error(
                        form.span,
                        format!("`:{}` is given twice", field.name),
                        "remove one",
                    ));
                }
            };
            self.refuse_held_address(value);
            fields.push((field, value));
        }
        if fields.len() > 1 && matches!(ty.shape(), crate::Shape::Union(_)) {
            let message =
                format!("`:{}` and `:{}` are in one union", fields[0].0.name, fields[1].0.name);
            return Err(self.error(span, message, "give only one of them"));
        }
        let TypeKind::Nominal(nominal, _) = ty.kind() else { unreachable!("it has fields") };
        self.with_defaults(self.program.definition(nominal.definition), ty, None, fields, span)
    }

    /// Whether it is a constant `(Ptr ())` that points to nothing.
    fn is_null_constant(&mut self, node: Node<'a>) -> Checked<bool> {
        let (ExprKind::Global(id), true) = (node.kind, node.ty == Type::UNIT.pointer()) else {
            return Ok(false);
        };
        Ok(self.value_of(id)?.is_some_and(|it| it.addresses.is_empty() && it.bits(0, node.ty) == 0))
    }

    /// The conversions that C would make, for a value that no other conversion makes a `to`.
    pub(super) fn converted_as_in_c(
        &mut self,
        receiver: Receiver,
        node: Node<'a>,
        to: Type,
        reason: Reason,
        span: Span,
    ) -> Checked<Option<Node<'a>>> {
        if to.has_variables() || node.ty.has_variables() {
            return Ok(None);
        }
        self.complete(to, span)?;
        // A constant that is a string literal ends in NUL as that does.
        if let (ExprKind::Global(id), TypeKind::String, Some(_)) =
            (node.kind, node.ty.kind(), to.pointee())
            && let Some([(_, Referent::Text(text))]) =
                self.value_of(id)?.map(|it| &it.addresses[..])
        {
            let literal = self.node(ExprKind::Str(text), Type::STRING, span)?;
            return self.coerce_for(receiver, literal, to, reason, span).map(Some);
        }
        // C's `NULL` is any pointer.
        if matches!(to.kind(), TypeKind::Ptr(_) | TypeKind::Fn(..))
            && self.is_null_constant(node)?
        {
            return self.node(ExprKind::Zero, to, span).map(Some);
        }
        let is_untyped = reason.is_of_call() && to == Type::UNIT.pointer();
        let decays = reason.is_of_call()
            && matches!(node.ty.kind(), TypeKind::Array(_, element) if to.pointee().is_some_and(|it| same_in_c(element, it)));
        let pointer = match node.kind {
            _ if same_in_c(node.ty, to) || is_untyped && node.ty.pointee().is_some() => None,
            ExprKind::Str(_) if is_untyped => Some(Type::U8.pointer()),
            // The address of a Vec or a Map is that of its header, which C cannot have wanted.
            _ if !node.ty.is_aggregate() || node.ty.known().is_some() => return Ok(None),
            _ if is_untyped || decays || same_in_c(node.ty.pointer(), to) => {
                Some(node.ty.pointer())
            }
            _ => return Ok(None),
        };
        let node = match pointer {
            Some(pointer) => self.coerce_for(receiver, node, pointer, reason, span)?,
            None => node,
        };
        self.node(ExprKind::Reinterpret(node), to, span).map(Some)
    }
}
