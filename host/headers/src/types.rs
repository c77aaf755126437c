//! C's types as Flan's.

use std::fmt;

use clang_sys::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Why;
use crate::clang::{CType, Cursor};
use crate::names::{definition_name, numbered};
use crate::records::name_of_field;

#[derive(Clone, PartialEq)]
pub enum Type {
    Unit,
    Bool,
    Integer {
        bits: u64,
        signed: bool,
    },
    Float {
        bits: u64,
    },
    Ptr(Box<Type>),
    Fn(Vec<Type>, Box<Type>),
    Array(u64, Box<Type>),
    Simd(u64, Box<Type>),
    /// A struct or a union, by its name in the module.
    Record(String),
}

impl Type {
    pub const U8: Self = Self::Integer { bits: 8, signed: false };
    pub const I32: Self = Self::Integer { bits: 32, signed: true };
    pub const I64: Self = Self::Integer { bits: 64, signed: true };
    pub const U64: Self = Self::Integer { bits: 64, signed: false };

    pub fn pointer(self) -> Self {
        Self::Ptr(Box::new(self))
    }

    pub fn is_address(&self) -> bool {
        matches!(self, Self::Ptr(_) | Self::Fn(..))
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Float { .. })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit => write!(out, "()"),
            Self::Bool => write!(out, "bool"),
            Self::Integer { bits, signed } => {
                write!(out, "{}{bits}", if *signed { 'i' } else { 'u' })
            }
            Self::Float { bits } => write!(out, "f{bits}"),
            Self::Ptr(target) => write!(out, "(Ptr {target})"),
            Self::Fn(parameters, result) => {
                let parameters: Vec<_> = parameters.iter().map(Self::to_string).collect();
                write!(out, "(Fn [{}] {result})", parameters.join(" "))
            }
            Self::Array(count, element) => write!(out, "(Array {count} {element})"),
            Self::Simd(count, lane) => write!(out, "(Simd {count} {lane})"),
            Self::Record(name) => write!(out, "{name}"),
        }
    }
}

/// Gives structs and unions their names, and remembers which are still to be written.
pub struct Types<'u> {
    /// Every name that the module defines.
    pub taken: FxHashSet<String>,
    records: FxHashMap<Cursor<'u>, String>,
    pub unwritten: Vec<Cursor<'u>>,
    /// What a record that has no name of its own is named after.
    pub owner: String,
}

/// The tag of a struct, union or enum.
pub fn tag(declaration: Cursor<'_>) -> Option<String> {
    let spelling = declaration.c_type().spelling();
    let (_, tag) = spelling.split_once(' ').filter(|_| !declaration.is_nameless())?;
    Some(tag.into())
}

pub fn is_tagged(cursor: Cursor<'_>) -> bool {
    matches!(cursor.kind(), CXCursor_StructDecl | CXCursor_UnionDecl | CXCursor_EnumDecl)
}

pub fn keyword(declaration: Cursor<'_>) -> &'static str {
    match declaration.kind() {
        CXCursor_UnionDecl => "union",
        CXCursor_EnumDecl => "enum",
        _ => "struct",
    }
}

impl<'u> Types<'u> {
    /// `taken` has the names of C's functions, variables, constants and typedefs.
    pub fn new(taken: FxHashSet<String>) -> Self {
        Self { taken, records: FxHashMap::default(), unwritten: Vec::new(), owner: String::new() }
    }

    pub fn name_record(&mut self, record: Cursor<'u>, name: String) {
        self.records.insert(record, name.clone());
        self.unwritten.push(record);
        // The nameless records inside it are named after its fields, whatever code meets them first.
        let outer = std::mem::take(&mut self.owner);
        for (index, field) in record.c_type().fields().into_iter().enumerate() {
            let mut ty = field.c_type();
            loop {
                ty = match ty.kind() {
                    CXType_Pointer => ty.pointee(),
                    CXType_ConstantArray | CXType_IncompleteArray => ty.element(),
                    CXType_Atomic => ty.value_type(),
                    _ => break,
                };
            }
            if ty.kind() == CXType_Record && ty.declaration().is_nameless() {
                self.owner = format!("{name}-{}", name_of_field(field, index));
                self.record_name(ty.declaration());
            }
        }
        self.owner = outer;
    }

    pub fn is_named(&self, record: Cursor<'u>) -> bool {
        self.records.contains_key(&record)
    }

    /// Takes a name for a tag. C keeps tags apart from other names, as in `struct stat` and `stat()`.
    pub fn take_tag(&mut self, declaration: Cursor<'_>, tag: &str) -> String {
        let plain = definition_name(tag);
        match self.taken.contains(&plain) {
            true => self.take(&format!("{}_{tag}", keyword(declaration))),
            false => self.take(&plain),
        }
    }

    /// Takes `wanted`, or else that with a number.
    pub fn take(&mut self, wanted: &str) -> String {
        numbered(wanted)
            .find(|name| self.taken.insert(name.clone()))
            .expect("there is always another number")
    }

    pub fn record_name(&mut self, record: Cursor<'u>) -> String {
        if !self.is_named(record) {
            let name = match tag(record) {
                Some(tag) => self.take_tag(record, &tag),
                None => self.take(&format!("{}-{}", self.owner, keyword(record))),
            };
            self.name_record(record, name);
        }
        self.records[&record].clone()
    }

    pub fn of(&mut self, ty: CType<'u>) -> Result<Type, Why> {
        let bits = || ty.size().unwrap_or(0) * 8;
        Ok(match ty.kind() {
            CXType_Void => Type::Unit,
            CXType_Bool => Type::Bool,
            CXType_Char_U | CXType_UChar | CXType_UShort | CXType_UInt | CXType_ULong
            | CXType_ULongLong => Type::Integer { bits: bits(), signed: false },
            CXType_Char_S | CXType_SChar | CXType_Short | CXType_Int | CXType_Long
            | CXType_LongLong => Type::Integer { bits: bits(), signed: true },
            CXType_Float | CXType_Double => Type::Float { bits: bits() },
            CXType_Enum if ty.size().is_some() => {
                self.of(ty.declaration().definition().unwrap_or(ty.declaration()).enum_type())?
            }
            CXType_Atomic => self.of(ty.value_type())?,
            CXType_Record => Type::Record(self.record_name(ty.declaration())),
            CXType_Pointer => self.pointer_to(ty.pointee()),
            CXType_ConstantArray | CXType_IncompleteArray => {
                Type::Array(ty.count(), Box::new(self.element(ty.element())?))
            }
            CXType_Vector if matches!(ty.size(), Some(16 | 32)) => {
                Type::Simd(ty.count(), Box::new(self.of(ty.element())?))
            }
            CXType_FunctionProto | CXType_FunctionNoProto if !ty.is_variadic() => {
                let (parameters, result) = self.signature(ty)?;
                Type::Fn(parameters, Box::new(result))
            }
            _ => return Err(format!("Flan has no type like C's `{}`", ty.spelling())),
        })
    }

    /// The type of what an array holds or a pointer points to, where a `char` is a byte of text.
    fn element(&mut self, ty: CType<'u>) -> Result<Type, Why> {
        if ty.kind() == CXType_Char_S { Ok(Type::U8) } else { self.of(ty) }
    }

    /// A pointer to what Flan has no type for can still be passed on.
    fn pointer_to(&mut self, target: CType<'u>) -> Type {
        match self.element(target) {
            Ok(function) if is_function(target) => function,
            element => element.unwrap_or(Type::Unit).pointer(),
        }
    }

    /// The parameters and the result of a function's type.
    pub fn signature(&mut self, function: CType<'u>) -> Result<(Vec<Type>, Type), Why> {
        if !function.has_c_convention() {
            return Err("it does not have C's usual calling convention".into());
        }
        let parameters = function.parameters().into_iter().map(|it| self.parameter(it));
        Ok((parameters.collect::<Result<_, _>>()?, self.passed(function.result())?))
    }

    pub fn parameter(&mut self, ty: CType<'u>) -> Result<Type, Why> {
        match ty.kind() {
            CXType_ConstantArray | CXType_IncompleteArray | CXType_VariableArray => {
                Ok(self.pointer_to(ty.element()))
            }
            _ if is_function(ty) => Ok(self.pointer_to(ty)),
            // Such a union takes a pointer of any of its fields' types, and is passed as one.
            CXType_Record if is_transparent_union(ty) => Ok(Type::Unit.pointer()),
            _ => self.passed(ty),
        }
    }

    /// A type that goes by value, so that the registers that it takes depend on all its fields.
    fn passed(&mut self, ty: CType<'u>) -> Result<Type, Why> {
        if ty.kind() == CXType_Record && ty.size().is_none() {
            return Err(format!(
                "it passes `{}`, whose fields the header does not give",
                ty.spelling()
            ));
        }
        let passed = self.of(ty)?;
        let parts = match ty.kind() {
            CXType_Record => ty.fields().into_iter().map(Cursor::c_type).collect(),
            CXType_ConstantArray => vec![ty.element()],
            _ => Vec::new(),
        };
        parts.into_iter().try_for_each(|part| self.passed(part).map(drop))?;
        Ok(passed)
    }
}

pub fn is_function(ty: CType<'_>) -> bool {
    matches!(ty.kind(), CXType_FunctionProto | CXType_FunctionNoProto)
}

fn is_transparent_union(ty: CType<'_>) -> bool {
    let union = ty.declaration().definition().filter(|it| it.kind() == CXCursor_UnionDecl);
    union.is_some_and(|it| it.printed().contains("transparent_union"))
        && ty.fields().iter().all(|field| field.c_type().kind() == CXType_Pointer)
}
