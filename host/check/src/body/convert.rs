//! The explicit conversions, and the forms that take a type.

use flan_syntax::{Form, Kind};

use super::{Reason, Want};
use crate::builtin::Builtin;
use crate::checker::{Checked, Checker};
use crate::constant::Number;
use crate::tree::{ExprKind, Node, Pattern};
use crate::{Type, TypeKind};

impl<'a> Checker<'a> {
    /// `(i32 x)` and its like.
    pub(super) fn conversion(&mut self, to: Type, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [operand] = self.parts(form, "it with one operand")?;
        if to == Type::STRING {
            return self.string_view(operand, form.span);
        }
        if !to.is_number() {
            let hint = if to == Type::BOOL {
                "compare instead, as in (!= x 0)"
            } else {
                "only numbers convert this way"
            };
            return Err(self.error(form.span, format!("nothing converts to {to}"), hint));
        }
        let operand = self.expanded(operand)?;
        let node = match operand.kind {
            Kind::Int(value) => {
                return self.node(ExprKind::Bits(Number::Int(value.value()).to(to)), to, form.span);
            }
            Kind::Float(value) if (value as f32).is_finite() => {
                self.float_literal(value, operand.span, Want::Like(to))?
            }
            _ => self.infer(operand, Want::Any)?,
        };
        if node.ty.is_simd() {
            return self.lane_conversion(node, to, form.span);
        }
        if !node.ty.is_bits() && !node.ty.is_absent() {
            let hint = match node.ty.kind() {
                TypeKind::String => "read a number from text with `parse-int` or `parse-float`",
                TypeKind::Ptr(_) | TypeKind::Fn(..) => {
                    "take its address as a number with (cast u64 ...)"
                }
                _ => "only numbers, bools and enums without payloads convert",
            };
            return Err(self.error(
                operand.span,
                format!("{} does not convert to {to}", node.ty),
                hint,
            ));
        }
        self.node(ExprKind::Convert(node), to, form.span)
    }

    pub(super) fn the(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [stated, value] = self.parts(form, "(the Type value)")?;
        let ty = self.parameter_type(stated)?;
        self.complete(ty, stated.span)?;
        let node = self.expr(
            value,
            Want::Exactly(ty, Reason(self.site(stated.span), "the type is stated here")),
        );
        if node.ty == ty {
            Ok(node)
        } else {
            self.node(ExprKind::Block(self.nodes([node])), ty, form.span)
        }
    }

    pub(super) fn cast(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [to, value] = self.parts(form, "(cast Type value)")?;
        let to = self.complete_type(to)?;
        let want = if value.string().is_some() {
            Want::exactly(Type::U8.pointer())
        } else {
            Want::Like(Type::U64)
        };
        let node = self.infer(value, want)?;
        let is_address =
            |ty: Type| matches!(ty.kind(), TypeKind::Ptr(_) | TypeKind::Fn(..)) || ty == Type::U64;
        if let Some(wrong) =
            [to, node.ty].into_iter().find(|&ty| !is_address(ty) && !ty.is_absent())
        {
            let hint =
                "point to a place with (addr ...); convert a number with (u64 ...) and its like";
            return Err(self.error(
                form.span,
                format!("`cast` is for pointers, Fns and u64, not {wrong}"),
                hint,
            ));
        }
        self.node(ExprKind::Reinterpret(node), to, form.span)
    }

    pub(super) fn bit_cast(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [to, value] = self.parts(form, "(bit-cast Type value)")?;
        let to = self.complete_type(to)?;
        // A literal takes the type of its kind that has the right size.
        let literal = match (value.kind, to.size()) {
            (Kind::Float(_), 4) => Type::F32,
            (Kind::Int(value), size @ (1 | 2 | 4 | 8)) => {
                let types = [
                    [Type::U8, Type::I8],
                    [Type::U16, Type::I16],
                    [Type::U32, Type::I32],
                    [Type::U64, Type::I64],
                ];
                types[size.ilog2() as usize][usize::from(value.value() < 0)]
            }
            _ => Type::I64,
        };
        let node = self.infer(value, Want::Like(literal))?;
        // `std:thread` hands closures to the runtime.
        if !self.is_shipped() {
            self.storable(node.ty, value.span)?;
        }
        if node.ty.size() != to.size() && !node.ty.is_absent() {
            let message =
                format!("{} has {} bytes, but {to} has {}", node.ty, node.ty.size(), to.size());
            return Err(self.error(form.span, message, "`bit-cast` needs types of equal size"));
        }
        self.node(ExprKind::Reinterpret(node), to, form.span)
    }

    pub(super) fn enum_from_integer(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [to, value] = self.parts(form, "(from-int Enum integer)")?;
        let (ty, span) = (self.complete_type(to)?, form.span);
        if !ty.is_plain_enum() {
            return Err(self.error(
                to.span,
                format!("{ty} is not an enum without payloads"),
                "only those have numbers",
            ));
        }
        let (value, option) = (self.integer(value)?, self.prelude_type("Option", &[ty]));
        let Some(integer) = value.ty.integer() else { return Ok(value) };
        let local = self.temporary(value.ty);
        let tags = ty
            .variants()
            .iter()
            .map(|variant| ty.number_of(variant))
            .filter(|&tag| integer.holds(tag));
        let tags = self.arena.alloc_slice_copy(
            &tags.map(|tag| Pattern::Bits(integer.wrap(tag))).collect::<Vec<_>>(),
        );
        let number = self.local(local, span)?;
        let tag = self.node(ExprKind::Convert(number), ty.tag_type(), span)?;
        let variant = self.node(ExprKind::Reinterpret(tag), ty, span)?;
        let arms = [
            (Pattern::Or(tags), self.prelude_value(option, Some("Some"), &[variant], span)?),
            (Pattern::Any, self.node(ExprKind::Zero, option, span)?),
        ];
        let statements = [
            self.node(ExprKind::Let(local, value), Type::UNIT, span)?,
            self.node(ExprKind::Match(number, self.arena.alloc(arms)), option, span)?,
        ];
        self.node(ExprKind::Block(self.nodes(statements)), option, span)
    }

    pub(super) fn about_type(&mut self, which: Builtin, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [of] = self.parts(form, "it with one type")?;
        let ty = self.stored_type(of)?;
        self.lay_out(ty, of.span)?;
        self.refuse_opaque(ty, of.span)?;
        let least = which == Builtin::MinOf;
        let (value, ty) = match (which, ty.kind()) {
            (Builtin::Zero, _) => return self.node(ExprKind::Zero, ty, form.span),
            (Builtin::SizeOf, _) => (Number::Int(ty.size().into()), Type::I64),
            (Builtin::AlignOf, _) => (Number::Int(ty.align().into()), Type::I64),
            (_, TypeKind::Int(integer)) => {
                (Number::Int(if least { integer.min() } else { integer.max() }), ty)
            }
            (_, TypeKind::Float(bits)) => {
                let greatest = if bits == 32 { f32::MAX.into() } else { f64::MAX };
                (Number::Float(if least { -greatest } else { greatest }), ty)
            }
            _ => {
                return Err(self.error(
                    of.span,
                    format!("{ty} has no least or greatest value"),
                    "use a numeric type",
                ));
            }
        };
        self.node(ExprKind::Bits(value.to(ty)), ty, form.span)
    }
}
