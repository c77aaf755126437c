//! Translates operators. clang has already converted their operands, but for the left one of `+=`.

use clang_sys::*;

use super::expressions::{Access, convert, literal, target_of};
use super::{Code, Translator};
use crate::Why;
use crate::clang::{CType, Cursor, Number};
use crate::types::{Type, is_function};

fn is_comparison(operator: &str) -> bool {
    matches!(operator, "==" | "!=" | "<" | "<=" | ">" | ">=")
}

/// For `=`, an empty operator; for `+=` and the like, what it applies.
fn assigned_with(operator: &str) -> Option<&str> {
    operator.strip_suffix('=').filter(|_| !is_comparison(operator))
}

/// The type that C computes in, given one operand.
fn promoted(ty: &Type) -> Type {
    if matches!(ty, Type::Bool | Type::Integer { bits: ..32, .. }) { Type::I32 } else { ty.clone() }
}

/// What an assignment gives.
#[derive(Clone, Copy)]
enum Gives {
    Nothing,
    Old,
    New,
}

impl<'t, 'u> Translator<'t, 'u> {
    pub(super) fn unary_operator(&self, expression: Cursor<'_>, operand: Cursor<'_>) -> &'t str {
        let (whole, inner) = (expression.extent(), operand.extent());
        let around =
            if whole.start < inner.start { whole.start..inner.start } else { inner.end..whole.end };
        self.source.get(around).unwrap_or_default().trim()
    }

    fn binary_operator(&self, left: Cursor<'_>, right: Cursor<'_>) -> &'t str {
        self.source.get(left.extent().end..right.extent().start).unwrap_or_default().trim()
    }

    /// Whether an expression is not zero, as a `bool`.
    pub(super) fn condition(&mut self, expression: Cursor<'u>) -> Result<String, Why> {
        match (expression.kind(), &expression.operands()[..]) {
            (CXCursor_ParenExpr, &[inner]) => return self.condition(inner),
            (CXCursor_UnaryOperator, &[operand])
                if self.unary_operator(expression, operand) == "!" =>
            {
                return Ok(format!("(not {})", self.condition(operand)?));
            }
            (CXCursor_BinaryOperator, &[left, right])
                if let Some(test) = self.test(left, right)? =>
            {
                return Ok(test);
            }
            _ => {}
        }
        Ok(self.value_as(expression, &Type::Bool)?.text)
    }

    /// The `bool` that a comparison or a logical operator gives; nothing for other operators.
    fn test(&mut self, left: Cursor<'u>, right: Cursor<'u>) -> Result<Option<String>, Why> {
        let operator = self.binary_operator(left, right);
        if let "&&" | "||" = operator {
            let head = if operator == "&&" { "and" } else { "or" };
            return Ok(Some(format!(
                "({head} {} {})",
                self.condition(left)?,
                self.condition(right)?
            )));
        }
        if !is_comparison(operator) {
            return Ok(None);
        }
        let left = self.value(left)?;
        let ty = if left.ty.is_address() { Type::U64 } else { left.ty.clone() };
        if !ty.is_number() {
            return Err(format!("its definition compares values of {ty}"));
        }
        let head = if operator == "==" { "=" } else { operator };
        Ok(Some(format!("({head} {} {})", convert(left, &ty)?, self.value_as(right, &ty)?)))
    }

    /// Forms that do what an expression does, where its value is not used.
    pub(super) fn effect(&mut self, expression: Cursor<'u>) -> Result<String, Why> {
        match (expression.kind(), &expression.operands()[..]) {
            (CXCursor_ParenExpr | CXCursor_CStyleCastExpr, &[.., inner]) => self.effect(inner),
            (CXCursor_UnaryOperator, &[operand])
                if let operator @ ("++" | "--") = self.unary_operator(expression, operand) =>
            {
                Ok(self.count(operator, operand, Gives::Nothing)?.text)
            }
            (CXCursor_BinaryOperator | CXCursor_CompoundAssignOperator, &[left, right])
                if let Some(operator) = assigned_with(self.binary_operator(left, right)) =>
            {
                Ok(self.assignment(left, operator, right, Gives::Nothing)?.text)
            }
            _ if self.is_pure(expression) => Ok(String::new()),
            _ => Ok(self.value(expression)?.text),
        }
    }

    fn is_pure(&self, expression: Cursor<'u>) -> bool {
        !expression.holds(&|inner| {
            let has_effect = match (inner.kind(), &inner.operands()[..]) {
                (CXCursor_UnaryOperator, &[operand]) => {
                    matches!(self.unary_operator(inner, operand), "++" | "--")
                }
                (CXCursor_BinaryOperator, &[left, right]) => {
                    self.binary_operator(left, right) == "="
                }
                // Such as `va_arg` and the atomic operations.
                (CXCursor_UnexposedExpr, _) => inner.converted().is_none(),
                (kind, _) => matches!(
                    kind,
                    CXCursor_CallExpr
                        | CXCursor_CompoundAssignOperator
                        | CXCursor_StmtExpr
                        | CXCursor_CompoundLiteralExpr
                ),
            };
            has_effect || inner.is_expression() && inner.c_type().is_volatile()
        })
    }

    pub(super) fn unary(
        &mut self,
        expression: Cursor<'u>,
        operand: Cursor<'u>,
        ty: &Type,
    ) -> Result<Code, Why> {
        let text = match self.unary_operator(expression, operand) {
            "+" | "__extension__" => return self.value(operand),
            "&" if is_function(operand.c_type()) => return self.value(operand),
            "&" => {
                let place = self.place(operand, Access::Write)?;
                return Ok(Code { text: format!("(addr {place})"), ty: place.ty.pointer() });
            }
            "!" => return Ok(Code { text: self.condition(expression)?, ty: Type::Bool }),
            operator @ ("++" | "--") => {
                let is_prefix = expression.extent().start < operand.extent().start;
                return self.count(
                    operator,
                    operand,
                    if is_prefix { Gives::New } else { Gives::Old },
                );
            }
            "-" if ty.is_number() => format!("(- {})", self.value_as(operand, ty)?),
            "~" if ty.is_number() => format!("(bit-not {})", self.value_as(operand, ty)?),
            _ => return Err(self.unsupported(expression)),
        };
        Ok(Code { text, ty: ty.clone() })
    }

    pub(super) fn binary(
        &mut self,
        left: Cursor<'u>,
        right: Cursor<'u>,
        ty: &Type,
    ) -> Result<Code, Why> {
        if let Some(text) = self.test(left, right)? {
            return Ok(Code { text, ty: Type::Bool });
        }
        let operator = self.binary_operator(left, right);
        if operator == "," {
            let text = format!("(do {} {})", self.effect(left)?, self.value_as(right, ty)?);
            return Ok(Code { text, ty: ty.clone() });
        }
        if let Some(operator) = assigned_with(operator) {
            return self.assignment(left, operator, right, Gives::New);
        }
        let (first, second) = (self.value(left)?, self.value(right)?);
        if first.ty.is_address() && second.ty.is_address() {
            self.check_steps(left)?;
            // GNU C steps a `void *` by bytes.
            let size = target_of(left.c_type()).and_then(CType::size).unwrap_or(1);
            let [first, second] = [convert(first, &Type::I64)?, convert(second, &Type::I64)?];
            return Ok(Code { text: format!("(/ (- {first} {second}) {size})"), ty: Type::I64 });
        }
        self.check_steps(left)?;
        self.check_steps(right)?;
        self.arithmetic(operator, first, second)
    }

    /// A pointer to what Flan has no type for is a `(Ptr ())`, which would step by single bytes.
    fn check_steps(&mut self, operand: Cursor<'u>) -> Result<(), Why> {
        target_of(operand.c_type()).map_or(Ok(()), |target| self.types.of(target).map(drop))
    }

    /// A pointer, `count` elements on.
    pub(super) fn step(&mut self, pointer: Code, count: Code) -> Result<Code, Why> {
        let Type::Ptr(_) = pointer.ty else {
            return Err(format!("its definition indexes {}", pointer.ty));
        };
        Ok(Code {
            text: format!("(ptr-add {pointer} {})", convert(count, &Type::I64)?),
            ty: pointer.ty,
        })
    }

    fn arithmetic(&mut self, operator: &str, left: Code, right: Code) -> Result<Code, Why> {
        match operator {
            "+" if left.ty.is_address() => return self.step(left, right),
            "+" if right.ty.is_address() => return self.step(right, left),
            "-" if left.ty.is_address() => {
                let back =
                    Code { text: format!("(- {})", convert(right, &Type::I64)?), ty: Type::I64 };
                return self.step(left, back);
            }
            _ => {}
        }
        let is_shift = matches!(operator, "<<" | ">>");
        let ty = promoted(if is_shift { &left.ty } else { &right.ty });
        let head = match operator {
            _ if !ty.is_number() => return Err(format!("its definition has arithmetic on {ty}")),
            "&" => "bit-and",
            "|" => "bit-or",
            "^" => "bit-xor",
            "+" | "-" | "*" | "/" | "%" | "<<" | ">>" => operator,
            _ => return Err(format!("its definition has the operator `{operator}`")),
        };
        Ok(Code { text: format!("({head} {} {})", convert(left, &ty)?, convert(right, &ty)?), ty })
    }

    /// `++` or `--`.
    fn count(&mut self, operator: &str, target: Cursor<'u>, gives: Gives) -> Result<Code, Why> {
        let ty = self.types.of(target.c_type())?;
        let one =
            literal(Number::Integer(1), if ty.is_number() { promoted(&ty) } else { Type::I32 });
        self.assign(target, &operator[..1], one, gives)
    }

    fn assignment(
        &mut self,
        target: Cursor<'u>,
        operator: &str,
        right: Cursor<'u>,
        gives: Gives,
    ) -> Result<Code, Why> {
        let value = self.value(right)?;
        if operator.is_empty() || self.is_pure(right) {
            return self.assign(target, operator, value, gives);
        }
        // In `x += f()`, the call may change `x`, which C reads after it.
        let operand = self.local("operand", value.ty.clone());
        let rest = self.assign(target, operator, operand.clone(), gives)?;
        Ok(Code { text: format!("(do (set {operand} {value}) {rest})"), ty: rest.ty })
    }

    fn assign(
        &mut self,
        target: Cursor<'u>,
        operator: &str,
        value: Code,
        gives: Gives,
    ) -> Result<Code, Why> {
        let mut place = self.place(target, Access::Write)?;
        let (ty, mut forms) = (self.types.parameter(target.c_type())?, Vec::new());
        let is_bit_field =
            target.stripped().referenced().is_some_and(|it| it.bit_width().is_some());
        let is_used_again = !operator.is_empty() || !matches!(gives, Gives::Nothing);
        let is_variable = target.stripped().kind() == CXCursor_DeclRefExpr;
        // The place is found once, since finding it may have effects, and the store may change it.
        if is_used_again && !is_variable && !(is_bit_field && self.is_pure(target)) {
            if is_bit_field {
                return Err(self.unsupported(target));
            }
            let address = self.local("place", place.ty.clone().pointer());
            forms.push(format!("(set {address} (addr {place}))"));
            place.text = format!("(deref {address})");
        }
        let (current, mut result) = (convert(place.clone(), &ty)?, place.clone());
        if let Gives::Old = gives {
            result = self.local("old", place.ty.clone());
            forms.push(format!("(set {result} {place})"));
        }
        let value = match operator {
            "" => value,
            _ => {
                self.check_steps(target)?;
                self.arithmetic(operator, current, value)?
            }
        };
        forms.push(format!("(set {place} {})", convert(convert(value, &ty)?, &place.ty)?));
        Ok(match gives {
            Gives::Nothing => Code { text: forms.join(" "), ty: Type::Unit },
            Gives::Old | Gives::New => {
                Code { text: format!("(do {} {result})", forms.join(" ")), ty: result.ty }
            }
        })
    }
}
