//! Literals, the implicit conversions, and the error when none applies.

use flan_syntax::Span;

use super::{Reason, Want};
use crate::checker::{Checked, Checker, Reported};
use crate::constant::Number;
use crate::tree::{ExprKind, Node};
use crate::{Type, TypeKind};

/// Who receives a value. The prelude takes more, and says which parameters it only reads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Receiver {
    User,
    PreludeWriter,
    PreludeReader,
}

/// The type that a value of type `from` has after the conversion that a type shaped like `to` calls
/// for. Whether that conversion is allowed may also depend on the value.
pub(super) fn adapted(from: Type, to: Type, receiver: Receiver) -> Type {
    match (from.kind(), to.kind()) {
        (
            TypeKind::Fn(parameters, result) | TypeKind::Callback(parameters, result),
            TypeKind::Closure(..),
        ) => Type::new(TypeKind::Closure(parameters, result)),
        (TypeKind::Array(..) | TypeKind::Nominal(..), TypeKind::Ptr(_)) => from.pointer(),
        // So that `swap` takes any two places. Between pointers, it exchanges what they point to.
        (
            TypeKind::Int(_) | TypeKind::Float(_) | TypeKind::Bool | TypeKind::String,
            TypeKind::Ptr(to),
        ) if receiver == Receiver::PreludeWriter
            && (to == from || matches!(to.kind(), TypeKind::Variable(_))) =>
        {
            from.pointer()
        }
        (TypeKind::String, TypeKind::Ptr(_)) => Type::U8.pointer(),
        (TypeKind::String, TypeKind::Slice(_)) if receiver != Receiver::PreludeReader => from,
        (TypeKind::Ptr(pointee), TypeKind::Slice(_))
            if receiver != Receiver::User && pointee.is_aggregate() =>
        {
            pointee.element().map_or(from, Type::slice)
        }
        (_, TypeKind::Slice(_)) => from.element().map_or(from, Type::slice),
        _ => from,
    }
}

impl<'a> Checker<'a> {
    #[inline]
    pub(super) fn integer_literal(
        &mut self,
        value: i128,
        span: Span,
        want: Want,
    ) -> Checked<Node<'a>> {
        let ty = want.ty().filter(|ty| ty.is_number()).unwrap_or(Type::I64);
        if let Some(integer) = ty.integer().filter(|integer| !integer.holds(value)) {
            let (min, max) = (integer.min(), integer.max());
            let error =
                self.diagnostic(span, format!("{value} does not fit in {ty}")).with_hint(format!(
                    "{ty} holds {min} to {max}; use a wider type, or write ({ty} {value}) to keep \
                     the low bits"
                ));
            return Err(self.report_wanted(error, want));
        }
        self.node(ExprKind::Bits(Number::Int(value).to(ty)), ty, span)
    }

    pub(super) fn float_literal(
        &mut self,
        value: f64,
        span: Span,
        want: Want,
    ) -> Checked<Node<'a>> {
        if want.ty() != Some(Type::F32) {
            return self.node(ExprKind::Bits(value.to_bits()), Type::F64, span);
        }
        // The literal has been rounded to an f64 once. If that lies halfway between two f32s, rounding
        // again may go the wrong way, and only the decimal digits tell which is nearer.
        const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
        let is_halfway = value.to_bits().trailing_zeros() == DROPPED_BITS - 1;
        let narrow = if is_halfway {
            value.to_string().parse().expect("it is a float")
        } else {
            value as f32
        };
        if narrow.is_infinite() && value.is_finite() {
            return Err(self.error(
                span,
                format!("{value:?} does not fit in f32"),
                "use f64, or `infinity`",
            ));
        }
        self.node(ExprKind::Bits(narrow.to_bits().into()), Type::F32, span)
    }

    pub(super) fn nil(&mut self, span: Span, want: Want) -> Checked<Node<'a>> {
        let is_address = |ty: &Type| {
            matches!(ty.kind(), TypeKind::Ptr(_) | TypeKind::Fn(..) | TypeKind::Callback(..))
        };
        let ty = want.ty().filter(|ty| is_address(ty) && !ty.has_variables());
        self.node(ExprKind::Zero, ty.unwrap_or(Type::UNIT.pointer()), span)
    }

    #[inline]
    pub(super) fn coerce(
        &mut self,
        node: Node<'a>,
        to: Type,
        reason: Reason,
        span: Span,
    ) -> Checked<Node<'a>> {
        if node.ty == to {
            Ok(node)
        } else {
            self.coerce_for(Receiver::User, node, to, reason, span)
        }
    }

    pub(super) fn coerce_for(
        &mut self,
        receiver: Receiver,
        node: Node<'a>,
        to: Type,
        reason: Reason,
        span: Span,
    ) -> Checked<Node<'a>> {
        if node.ty == to || node.ty.is_absent() || to == Type::ERROR {
            return Ok(node);
        }
        if to == Type::UNIT {
            return self.dropped(node);
        }
        let is_computed_string = node.ty == Type::STRING && !matches!(node.kind, ExprKind::Str(_));
        if adapted(node.ty, to, receiver) != to || (is_computed_string && to == Type::U8.pointer())
        {
            let converted = self.converted_as_in_c(receiver, node, to, reason, span)?;
            return converted.ok_or_else(|| self.mismatch(node, to, reason, span));
        }
        let kind = match (node.kind, to.kind()) {
            (ExprKind::Function(_) | ExprKind::Lambda(_), _) => node.kind,
            (_, TypeKind::Closure(..)) => ExprKind::FnToClosure(node),
            (ExprKind::Str(_), TypeKind::Ptr(to)) if to == Type::U8 => node.kind,
            (_, TypeKind::Ptr(_)) => {
                let is_lent =
                    receiver == Receiver::User && reason.is_of_call() && !node.root().is_place();
                if receiver != Receiver::PreludeReader && !is_lent {
                    self.require_writable(node, span)?;
                }
                self.take_address(node);
                ExprKind::Implicit(self.node(ExprKind::Address(node), to, span)?)
            }
            _ => {
                let of = self.through_pointer(node)?;
                if receiver == Receiver::PreludeWriter
                    && matches!(of.ty.kind(), TypeKind::Array(..))
                    && of.is_place()
                {
                    self.require_writable(of, span)?;
                }
                let whole = ExprKind::Slice { of: self.viewed(of)?, from: None, to: None };
                ExprKind::Implicit(self.node(whole, to, span)?)
            }
        };
        self.node(kind, to, span)
    }

    #[cold]
    pub(super) fn mismatch(
        &mut self,
        node: Node<'a>,
        expected: Type,
        reason: Reason,
        span: Span,
    ) -> Reported {
        let found = node.ty;
        // Two types of one name differ in their modules.
        let message = match expected.to_string() == found.to_string() {
            true => format!("expected {expected:#}, found {found:#}"),
            false => format!("expected {expected}, found {found}"),
        };
        let hint = self.mismatch_hint(node, expected, reason, span);
        let error = self.diagnostic(span, message).with_hint(hint);
        self.report_wanted(error, Want::Exactly(expected, reason))
    }

    /// Reports an error with a note of where the wanted type comes from.
    fn report_wanted(&mut self, error: flan_syntax::Diagnostic, want: Want) -> Reported {
        self.report(match want {
            Want::Exactly(_, Reason(position, why)) if !why.is_empty() => {
                error.with_note(position, why)
            }
            _ => error,
        })
    }
}
