//! Translates places, calls, literals and conversions.

use clang_sys::*;

use super::{Code, Translator, enum_value};
use crate::Why;
use crate::clang::{CType, Cursor, Number};
use crate::names::{self, definition_name, field_name, quoted};
use crate::records::{MAX_ALIGNMENT, is_anonymous};
use crate::types::{Type, is_function};

/// What is done with a place.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// It is assigned, or its address is taken.
    Write,
}

/// What a pointer points to. A parameter that is written as an array is a pointer too.
pub fn target_of(ty: CType<'_>) -> Option<CType<'_>> {
    match ty.kind() {
        CXType_Pointer => Some(ty.pointee()),
        _ => is_array(ty).then(|| ty.element()),
    }
}

fn is_array(ty: CType<'_>) -> bool {
    matches!(ty.kind(), CXType_ConstantArray | CXType_IncompleteArray)
}

pub fn literal(value: Number, ty: Type) -> Code {
    let text = match (&ty, value) {
        (Type::Bool, Number::Integer(value)) => (value != 0).to_string(),
        _ => format!("({ty} {})", names::number(value)),
    };
    Code { text, ty }
}

/// What C's cast does.
pub fn convert(code: Code, to: &Type) -> Result<Code, Why> {
    let from = &code.ty;
    let text = match to {
        _ if from == to => return Ok(code),
        Type::Unit => format!("(do {code} ())"),
        Type::Bool if from.is_number() => format!("(!= {code} 0)"),
        Type::Bool if from.is_address() => format!("(!= {code} nil)"),
        _ if to.is_number() && (from.is_number() || *from == Type::Bool) => {
            format!("({to} {code})")
        }
        _ if to.is_number() && from.is_address() => format!("({to} (cast u64 {code}))"),
        _ if to.is_address() && from.is_address() => format!("(cast {to} {code})"),
        // Unlike a cast, this is a constant.
        _ if to.is_address() && code.text == format!("({from} 0)") => format!("(zero {to})"),
        _ if to.is_address() && from.is_number() => format!("(cast {to} (u64 {code}))"),
        _ => return Err(format!("its definition converts {from} to {to}")),
    };
    Ok(Code { text, ty: to.clone() })
}

impl<'u> Translator<'_, 'u> {
    pub(super) fn value_as(&mut self, expression: Cursor<'u>, ty: &Type) -> Result<Code, Why> {
        convert(self.value(expression)?, ty)
    }

    /// An expression's value, in its C type.
    pub(super) fn value(&mut self, expression: Cursor<'u>) -> Result<Code, Why> {
        // The type of a parameter is given as it is written, which may be an array.
        let ty = match is_array(expression.c_type()) {
            true => self.types.parameter(expression.c_type())?,
            false => self.types.of(expression.c_type())?,
        };
        let operands = expression.operands();
        let code = match (expression.kind(), &operands[..]) {
            (CXCursor_ParenExpr, &[inner]) => self.value(inner)?,
            (CXCursor_CStyleCastExpr, &[.., inner]) if ty == Type::Unit => {
                Code { text: format!("(do {} ())", self.effect(inner)?), ty: Type::Unit }
            }
            (CXCursor_CStyleCastExpr, &[.., inner]) => self.value(inner)?,
            (CXCursor_UnexposedExpr, _) if let Some(inner) = expression.converted() => {
                self.value(inner)?
            }
            (CXCursor_UnexposedExpr, _)
                if self.text(expression).starts_with("__builtin_offsetof") =>
            {
                self.constant(expression, &ty)?
            }
            (
                CXCursor_IntegerLiteral
                | CXCursor_FloatingLiteral
                | CXCursor_CharacterLiteral
                | CXCursor_UnaryExpr,
                _,
            ) => self.constant(expression, &ty)?,
            (CXCursor_StringLiteral, _) => {
                // `__func__` holds the name of the copy.
                let text = match self.text(expression).starts_with("__") {
                    true => quoted(self.name),
                    false if let Some(text) = names::string_literal(&expression.name()) => text,
                    false => self.bytes(names::string_bytes(&expression.name())?),
                };
                Code { text: format!("(the (Ptr u8) {text})"), ty: Type::U8.pointer() }
            }
            (CXCursor_DeclRefExpr, _)
                if let Some(it) =
                    expression.referenced().filter(|it| it.kind() == CXCursor_EnumConstantDecl) =>
            {
                literal(Number::Integer(enum_value(it)), ty.clone())
            }
            (CXCursor_CompoundLiteralExpr, &[.., list]) if !is_array(expression.c_type()) => {
                self.initialiser(list, expression.c_type())?
            }
            (CXCursor_CallExpr, &[callee, ..]) => {
                self.call(callee, &expression.arguments(), &ty)?
            }
            (CXCursor_ConditionalOperator, &[test, yes, no]) => {
                let (test, yes, no) =
                    (self.condition(test)?, self.value_as(yes, &ty)?, self.value_as(no, &ty)?);
                Code { text: format!("(if {test} {yes} {no})"), ty: ty.clone() }
            }
            (CXCursor_StmtExpr, _) => self.block_value(expression, &ty)?,
            (CXCursor_UnaryOperator, &[operand])
                if self.unary_operator(expression, operand) != "*" =>
            {
                self.unary(expression, operand, &ty)?
            }
            (CXCursor_BinaryOperator | CXCursor_CompoundAssignOperator, &[left, right]) => {
                self.binary(left, right, &ty)?
            }
            _ => self.read(expression)?,
        };
        convert(code, &ty)
    }

    /// A pointer to a C string that no Flan literal can hold.
    fn bytes(&mut self, bytes: Vec<u8>) -> String {
        let listed: String = bytes.iter().map(|byte| format!("{byte} ")).collect();
        let rest = format!("(Array {} u8) [{listed}0]", bytes.len() + 1);
        format!("(cast (Ptr u8) (addr {}))", self.helper_variable("bytes", rest))
    }

    fn constant(&mut self, expression: Cursor<'u>, ty: &Type) -> Result<Code, Why> {
        Ok(literal(expression.number().ok_or_else(|| self.unsupported(expression))?, ty.clone()))
    }

    /// The value of a place. That of an array is the address of its first element.
    fn read(&mut self, expression: Cursor<'u>) -> Result<Code, Why> {
        let is_parameter = expression.kind() == CXCursor_DeclRefExpr
            && expression.referenced().is_some_and(|it| it.kind() == CXCursor_ParmDecl);
        if !is_array(expression.c_type()) || is_parameter {
            return self.place(expression, Access::Read);
        }
        let array = self.place(expression, Access::Write)?;
        Ok(Code { text: format!("(addr {array})"), ty: array.ty.pointer() })
    }

    pub(super) fn place(&mut self, expression: Cursor<'u>, access: Access) -> Result<Code, Why> {
        if expression.c_type().is_volatile() || expression.c_type().kind() == CXType_Atomic {
            return Err("its definition uses something volatile or atomic".into());
        }
        match (expression.kind(), &expression.operands()[..]) {
            (CXCursor_ParenExpr, &[inner]) => self.place(inner, access),
            (CXCursor_DeclRefExpr, _) => self.variable(expression, access),
            (CXCursor_MemberRefExpr, &[whole]) => {
                if target_of(whole.c_type()).unwrap_or(whole.c_type()).align() > Some(MAX_ALIGNMENT)
                {
                    return Err(format!(
                        "it uses a struct that is aligned to more than {MAX_ALIGNMENT} bytes"
                    ));
                }
                let is_place = whole.c_type().kind() == CXType_Record && self.is_place(whole);
                let whole = if is_place { self.place(whole, access)? } else { self.value(whole)? };
                let field = expression.referenced().ok_or_else(|| self.unsupported(expression))?;
                let ty = self.types.of(field.c_type())?;
                // Flan finds the fields of an anonymous member by itself.
                let text = if is_anonymous(field) {
                    whole.text
                } else {
                    format!("(.{} {whole})", field_name(&field.name()))
                };
                Ok(Code { text, ty })
            }
            (CXCursor_ArraySubscriptExpr, &[base, index]) => {
                let array = base.stripped();
                // Only a constant is indexed as an Array: C goes past the ends of others on purpose.
                if access == Access::Read
                    && array.kind() == CXCursor_DeclRefExpr
                    && array.c_type().is_const()
                    && let Code { text, ty: Type::Array(1.., element) } =
                        self.variable(array, access)?
                {
                    return Ok(Code {
                        text: format!("(at {text} {})", self.value(index)?),
                        ty: *element,
                    });
                }
                let (base, index) = (self.value(base)?, self.value(index)?);
                let address = if base.ty.is_address() {
                    self.step(base, index)?
                } else {
                    self.step(index, base)?
                };
                dereference(address)
            }
            (CXCursor_UnaryOperator, &[pointer])
                if self.unary_operator(expression, pointer) == "*" =>
            {
                dereference(self.value(pointer)?)
            }
            (CXCursor_CompoundLiteralExpr, &[.., list]) => {
                let value = self.initialiser(list, expression.c_type())?;
                let local = self.local("literal", value.ty.clone());
                Ok(Code {
                    text: format!("(deref (do (set {local} {value}) (addr {local})))"),
                    ty: value.ty,
                })
            }
            _ => Err(self.unsupported(expression)),
        }
    }

    fn is_place(&self, expression: Cursor<'u>) -> bool {
        match (expression.kind(), &expression.operands()[..]) {
            (CXCursor_ParenExpr, &[inner]) => self.is_place(inner),
            (CXCursor_UnaryOperator, &[operand]) => self.unary_operator(expression, operand) == "*",
            (kind, _) => matches!(
                kind,
                CXCursor_DeclRefExpr | CXCursor_MemberRefExpr | CXCursor_ArraySubscriptExpr
            ),
        }
    }

    fn variable(&mut self, reference: Cursor<'u>, access: Access) -> Result<Code, Why> {
        let declaration = reference.referenced().ok_or_else(|| self.unsupported(reference))?;
        if let Some(local) = self.variables.get(&declaration) {
            self.written.extend((access == Access::Write).then_some(declaration));
            return Ok(local.clone());
        }
        let name = definition_name(&declaration.name());
        self.uses.push(name.clone());
        self.addressed.extend((access == Access::Write).then(|| name.clone()));
        Ok(Code { text: name, ty: self.types.of(declaration.c_type())? })
    }

    fn call(
        &mut self,
        callee: Cursor<'u>,
        arguments: &[Cursor<'u>],
        result: &Type,
    ) -> Result<Code, Why> {
        let named = callee.stripped().referenced().filter(|it| it.kind() == CXCursor_FunctionDecl);
        let (function, signature) =
            match named.filter(|_| callee.stripped().kind() == CXCursor_DeclRefExpr) {
                Some(named) if let Some(builtin) = named.name().strip_prefix("__builtin_") => {
                    return self.builtin(builtin, arguments, result);
                }
                Some(named) => {
                    let name = definition_name(&named.name());
                    self.uses.push(name.clone());
                    (name, named.c_type())
                }
                None => match self.value(callee)? {
                    Code { text, ty: Type::Fn(..) } => {
                        let ty = callee.c_type();
                        (text, if is_function(ty) { ty } else { ty.pointee() })
                    }
                    _ => return Err(self.unsupported(callee)),
                },
            };
        let (parameters, ty) = self.types.signature(signature)?;
        if arguments.len() != parameters.len() && !signature.is_variadic() {
            return Err(format!(
                "its definition calls `{function}`, whose parameters are not declared"
            ));
        }
        let mut text = format!("({function}");
        for (index, &argument) in arguments.iter().enumerate() {
            let value = self.value(argument)?;
            let ty = parameters.get(index).unwrap_or(&value.ty).clone();
            text += &format!(" {}", convert(value, &ty)?);
        }
        Ok(Code { text: text + ")", ty })
    }

    /// The value of GNU C's `({ ... })`.
    fn block_value(&mut self, expression: Cursor<'u>, ty: &Type) -> Result<Code, Why> {
        let mut statements = expression.children().pop().map_or(Vec::new(), Cursor::children);
        let last = statements.pop_if(|_| *ty != Type::Unit);
        let forms = self.statements(&statements)?;
        let last = last.map(|last| self.value_as(last, ty)).transpose()?;
        Ok(Code {
            text: format!("(do {forms} {})", last.map_or("()".into(), |last| last.text)),
            ty: ty.clone(),
        })
    }
}

fn dereference(pointer: Code) -> Result<Code, Why> {
    match pointer.ty {
        Type::Fn(..) => Ok(pointer),
        Type::Ptr(target) if *target != Type::Unit => {
            Ok(Code { text: format!("(deref {})", pointer.text), ty: *target })
        }
        _ => Err("its definition follows a pointer to what Flan has no type for".into()),
    }
}
