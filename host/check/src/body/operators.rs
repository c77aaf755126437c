//! Arithmetic, comparison and libm.

use flan_syntax::{Form, Name, Span};
use rustc_hash::FxHashSet;

use super::Want;
use super::own_operators::{Agreement, method_name};
use crate::builtin::{BUILTINS, Builtin};
use crate::checker::{Checked, Checker};
use crate::tree::{Binary, Callee, Comparison, ExprKind, Node, Unary};
use crate::{Known, Type, TypeKind};

pub(super) const OPERAND_DECIDES: &str = "the operands have this one's type";

/// What an operator works on.
#[derive(Clone, Copy)]
pub(super) enum Operands {
    Numbers,
    Integers,
    Floats,
    Ordered,
}

impl From<Binary> for Operands {
    fn from(operator: Binary) -> Self {
        use Binary as B;
        match operator {
            B::And | B::Or | B::Xor | B::ShiftLeft | B::ShiftRight => Self::Integers,
            B::Add | B::Subtract | B::Multiply | B::Divide | B::Remainder | B::Min | B::Max => {
                Self::Numbers
            }
        }
    }
}

/// A float is wanted, so an integer literal becomes one.
fn want_float(want: Want) -> Want {
    Want::Like(want.ty().map(Type::lane).filter(|ty| ty.is_float()).unwrap_or(Type::F64))
}

/// An integer is wanted, whatever the result will be used as.
fn want_integer(want: Want) -> Want {
    want.ty().map(Type::lane).filter(|ty| ty.integer().is_some()).map_or(Want::Any, Want::Like)
}

impl<'a> Checker<'a> {
    #[inline]
    pub(super) fn require_operand(
        &mut self,
        operands: Operands,
        ty: Type,
        form: &Form<'_>,
    ) -> Checked<()> {
        let (fits, what) = match operands {
            Operands::Numbers => (ty.is_number(), "numbers"),
            Operands::Integers => (ty.integer().is_some(), "integers"),
            Operands::Floats => (ty.is_float(), "floats"),
            Operands::Ordered => (
                ty.is_number() || ty == Type::STRING,
                "numbers, strings, tuples or enums without payloads",
            ),
        };
        if fits || ty.is_absent() {
            return Ok(());
        }
        if ty.is_simd() {
            return self.require_lanes(operands, ty, form);
        }
        let hint = self.operand_hint(ty, form);
        let head = form.list().expect("it is a list")[0];
        Err(self.error(form.span, format!("`{head}` takes {what}, not {ty}"), hint))
    }

    /// An expression of any integer type.
    pub(super) fn integer(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let node = self.infer(form, Want::Any)?;
        if node.ty.integer().is_none() && !node.ty.is_absent() {
            return Err(self.mismatch(node, Type::I64, super::Reason::NONE, form.span));
        }
        Ok(node)
    }

    /// An integer or, for a Simd, a count for each of its lanes.
    fn shift_count(&mut self, form: &'a Form<'a>, shifted: Type) -> Checked<Node<'a>> {
        if !shifted.is_simd() {
            return self.integer(form);
        }
        let count = self.infer(form, Want::Like(shifted))?;
        if count.ty.integer().is_some() { Ok(count) } else { self.spread(count, shifted) }
    }

    /// An expression of any integer type, as an `i64`.
    pub(super) fn index(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let node = self.integer(form)?;
        if node.ty == Type::I64 {
            Ok(node)
        } else {
            self.node(ExprKind::Convert(node), Type::I64, form.span)
        }
    }

    pub(super) fn unary(
        &mut self,
        operator: Unary,
        form: &'a Form<'a>,
        want: Want,
    ) -> Checked<Node<'a>> {
        let [operand] = self.parts(form, "it with one operand")?;
        let (operands, want) = match operator {
            Unary::Not => {
                let operand = self.condition(operand);
                return self.node(ExprKind::Unary(operator, operand), Type::BOOL, form.span);
            }
            Unary::Negate | Unary::Abs => (Operands::Numbers, want.loosely()),
            Unary::BitNot | Unary::Popcount => (Operands::Integers, want_integer(want)),
            Unary::Sqrt | Unary::Floor | Unary::Ceil => (Operands::Floats, want_float(want)),
        };
        let operand = self.infer(operand, want)?;
        if operator == Unary::Negate && self.program.is_own_type(operand.ty) {
            return self.operator_call("-", &[operand], form, want);
        }
        self.require_operand(operands, operand.ty, form)?;
        self.node(ExprKind::Unary(operator, operand), operand.ty, form.span)
    }

    pub(super) fn binary(
        &mut self,
        operator: Binary,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        let kind = Operands::from(operator);
        let want =
            if matches!(kind, Operands::Integers) { want_integer(want) } else { want.loosely() };
        let (operands, ty) = match (operator, arguments) {
            (Binary::Add, []) => return self.integer_literal(0, form.span, want),
            (Binary::Multiply, []) => return self.integer_literal(1, form.span, want),
            (Binary::Subtract, [_]) => return self.unary(Unary::Negate, form, want),
            (Binary::Divide, [divisor]) => {
                let divisor = self.infer(divisor, want)?;
                let one = self.integer_literal(1, form.span, Want::Like(divisor.ty.lane()))?;
                let one = if divisor.ty.is_simd() { self.spread(one, divisor.ty)? } else { one };
                (self.nodes([one, divisor]), divisor.ty)
            }
            (Binary::ShiftLeft | Binary::ShiftRight, [value, count]) => {
                let value = self.expr(value, want);
                let count = self.shift_count(count, value.ty)?;
                (self.nodes([value, count]), value.ty)
            }
            (Binary::ShiftLeft | Binary::ShiftRight, _) | (Binary::Remainder, [_]) | (_, []) => {
                return Err(self.malformed(form, "it with two operands"));
            }
            _ => match self.operands(method_name(operator), arguments, want) {
                Agreement::BuiltIn(operands, ty) => (operands, ty),
                Agreement::Own(operands) => {
                    return self.own_binary(operator, &operands, form, want);
                }
            },
        };
        if matches!(operator, Binary::Min | Binary::Max) && (ty.is_plain_enum() || ty.is_tuple()) {
            return self.extreme(operator, operands, ty, form);
        }
        self.require_operand(kind, ty, form)?;
        self.node(ExprKind::Binary(operator, operands), ty, form.span)
    }

    pub(super) fn compare(
        &mut self,
        comparison: Comparison,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
    ) -> Checked<Node<'a>> {
        if arguments.len() < 2 {
            return Err(self.malformed(form, "it with two or more operands"));
        }
        let is_order = !matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        let (operands, ty) = match self.operands(is_order.then_some("<"), arguments, Want::Any) {
            Agreement::BuiltIn(operands, ty) => (operands, ty),
            Agreement::Own(operands) => return self.own_comparison(comparison, &operands, form),
        };
        if is_order {
            return self.in_order(comparison, operands, ty, form);
        }
        self.require_comparable(ty, form.span)?;
        self.node(ExprKind::Compare(comparison, operands), Type::BOOL, form.span)
    }

    pub(super) fn require_comparable(&mut self, ty: Type, span: Span) -> Checked<()> {
        let is_unfit = |part: Type| part.is_closure() || part.known() == Some(Known::Map);
        let Some(part) = find_part(ty, is_unfit) else { return Ok(()) };
        let holder = if part == ty { String::new() } else { format!(", which is part of {ty}") };
        let message = format!("`=` cannot compare {part}{holder}");
        Err(self.error(span, message, "compare the parts that matter one by one"))
    }

    pub(super) fn hash(&mut self, form: &'a Form<'a>) -> Checked<Node<'a>> {
        let [key] = self.parts(form, "(%fingerprint key)")?;
        let key = self.infer(key, Want::Any)?;
        let is_unfit = |part: Type| {
            matches!(part.kind(), TypeKind::Float(_) | TypeKind::Slice(_) | TypeKind::Closure(..))
                || matches!(part.shape(), crate::Shape::Union(_))
                || part
                    .known()
                    .is_some_and(|known| ![Known::Option, Known::Coroutine].contains(&known))
        };
        if let Some(part) = find_part(key.ty, is_unfit) {
            let hint = "keys are integers, bools, strings, pointers, and enums, structs and \
                        Arrays of them";
            return Err(self.error(form.span, format!("{part} cannot be in a Map's key"), hint));
        }
        self.node(ExprKind::Hash(key), Type::U64, form.span)
    }

    pub(super) fn maths(
        &mut self,
        name: &str,
        arity: usize,
        form: &'a Form<'a>,
        arguments: &'a [Form<'a>],
        want: Want,
    ) -> Checked<Node<'a>> {
        if arguments.len() != arity {
            return Err(self.malformed(form, &format!("({name}{})", &" x y"[..2 * arity])));
        }
        let (operands, ty) = self.agreeing_forms(arguments, want_float(want), OPERAND_DECIDES);
        if ty.is_simd() {
            let message = format!("`{name}` takes floats, not {ty}");
            return Err(self.error(form.span, message, "take each lane with `at`"));
        }
        self.require_operand(Operands::Floats, ty, form)?;
        let symbol = Name::new(&[name, if ty == Type::F32 { "f" } else { "" }].concat());
        self.node(ExprKind::Call(Callee::C { symbol, variadic: false }, operands), ty, form.span)
    }
}

impl Callee<'_> {
    /// Whether a C function is one that the built-in maths calls, for either size of float.
    pub fn is_maths(symbol: Name) -> bool {
        let is_maths = |name| matches!(BUILTINS.get(&name), Some(Builtin::Maths(..)));
        is_maths(symbol) || symbol.text().strip_suffix('f').map(Name::new).is_some_and(is_maths)
    }
}

/// A type in the content of `ty` that `matches`. Content does not go through pointers.
fn find_part(ty: Type, matches: impl Fn(Type) -> bool) -> Option<Type> {
    if ty.is_bits() && !matches(ty) {
        return None;
    }
    let (mut seen, mut waiting) = (FxHashSet::default(), vec![ty]);
    while let Some(part) = waiting.pop() {
        if matches(part) {
            return Some(part);
        }
        waiting.extend(
            part.element()
                .into_iter()
                .chain(part.member_types())
                .filter(|&inner| seen.insert(inner)),
        );
    }
    None
}
