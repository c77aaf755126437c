//! Works out values at compile time: Array lengths, enum numbers and the first values of globals.

use std::cmp::Ordering;
use std::sync::Arc;

use flan_syntax::{Form, Name};

use crate::body::Want;
use crate::checker::{Checked, Checker, Reported};
use crate::program::Dependency;
use crate::tree::{Binary, Comparison, ExprKind, Instance, Node, Unary};
use crate::{DefId, DefKind, Type, TypeKind};

#[derive(Clone, Debug, Default)]
pub struct Constant {
    /// The value's first bytes. The rest is zero.
    pub bytes: Vec<u8>,
    /// The addresses in it, by offset.
    pub addresses: Vec<(u32, Referent)>,
}

#[derive(Clone, Debug)]
pub enum Referent {
    Text(Arc<[u8]>),
    Function(Instance),
    CFunction(Name),
    Global(DefId),
}

impl Constant {
    fn write(&mut self, offset: u32, bytes: &[u8]) {
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        self.bytes[start..end].copy_from_slice(bytes);
    }

    fn write_address(&mut self, offset: u32, referent: Referent) {
        self.write(offset, &[0; 8]);
        self.addresses.push((offset, referent));
    }

    /// The bytes of a part, as far as they are stored.
    fn part(&self, offset: u32, size: u32) -> &[u8] {
        let rest = self.bytes.get(offset as usize..).unwrap_or_default();
        &rest[..rest.len().min(size as usize)]
    }

    pub(crate) fn bits(&self, offset: u32, ty: Type) -> u64 {
        self.part(offset, ty.size()).iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }
}

enum Stop {
    /// The value is known only when the program runs.
    Dynamic,
    Failed(Reported),
}

type Evaluated<T> = Result<T, Stop>;

impl Type {
    /// Whether a value of it is all in [`ExprKind::Bits`].
    pub(crate) fn is_bits(self) -> bool {
        self.is_number() || self == Type::BOOL || self.is_plain_enum()
    }
}

impl<'a> Checker<'a> {
    /// The value of a checked expression, if it is known without running anything.
    pub(crate) fn evaluate(&mut self, node: Node<'a>) -> Checked<Option<Constant>> {
        if !self.errors.is_empty() {
            return Err(self.already_reported());
        }
        let mut constant = Constant::default();
        match self.write(node, 0, &mut constant) {
            Ok(()) => {
                constant.addresses.sort_by_key(|&(offset, _)| offset);
                Ok(Some(constant))
            }
            Err(Stop::Dynamic) => Ok(None),
            Err(Stop::Failed(reported)) => Err(reported),
        }
    }

    pub(crate) fn constant_integer(&mut self, form: &'a Form<'a>, what: &str) -> Checked<i128> {
        let node = self.infer(form, Want::Any)?;
        match node.ty.integer().map(|integer| self.bits(node).map(|bits| integer.value(bits))) {
            Some(Ok(value)) => Ok(value),
            Some(Err(Stop::Failed(reported))) => Err(reported),
            _ => {
                let hint =
                    "use integer literals, `defconst` names, `size-of` and arithmetic on them";
                Err(self.error(form.span, format!("{what} must be a constant integer"), hint))
            }
        }
    }

    /// The value of a `defconst`, if it is known without running anything.
    pub(crate) fn value_of(&mut self, id: DefId) -> Checked<Option<&'a Constant>> {
        let definition = self.program.definition(id);
        if definition.kind != DefKind::Constant {
            return Ok(None);
        }
        self.depend((definition.module, definition.name), Dependency::Value);
        self.program.value(definition).map_err(|errors| self.inherit(&errors))
    }

    fn write(&mut self, node: Node<'a>, offset: u32, into: &mut Constant) -> Evaluated<()> {
        match node.kind {
            ExprKind::Zero => {}
            ExprKind::Implicit(conversion) => self.write(conversion, offset, into)?,
            ExprKind::Str(text) => {
                into.write_address(offset, Referent::Text(text.into()));
                if node.ty == Type::STRING {
                    into.write(offset + 8, &text.len().to_le_bytes());
                }
            }
            ExprKind::Aggregate { .. } if node.ty.has_bit_fields() => return Err(Stop::Dynamic),
            ExprKind::Aggregate { tag, fields } => {
                if let Some(tag) = tag {
                    into.write(offset, &tag.to_le_bytes()[..node.ty.tag_type().size() as usize]);
                }
                for (field, value) in fields {
                    self.write(value, offset + field.offset, into)?;
                }
            }
            ExprKind::Array(items) => {
                for (item, index) in items.iter().zip(0..) {
                    self.write(item, offset + index * item.ty.size(), into)?;
                }
            }
            ExprKind::Function(instance) => {
                into.write_address(offset, Referent::Function(instance))
            }
            ExprKind::CFunction(symbol) => into.write_address(offset, Referent::CFunction(symbol)),
            ExprKind::Address(&crate::tree::Expr { kind: ExprKind::Global(id), .. }) => {
                into.write_address(offset, Referent::Global(id));
            }
            ExprKind::Global(_) | ExprKind::Field(..) | ExprKind::Index(..) => {
                let ((whole, start), size) = (self.place_of(node)?, node.ty.size());
                into.write(offset, whole.part(start, size));
                let within =
                    whole.addresses.iter().filter(|(at, _)| (start..start + size).contains(at));
                into.addresses.extend(within.map(|(at, to)| (at - start + offset, to.clone())));
            }
            _ => {
                let bits = self.bits(node)?;
                into.write(offset, &bits.to_le_bytes()[..node.ty.size() as usize]);
            }
        }
        Ok(())
    }

    /// The constant that a place is part of, and its offset there.
    fn place_of(&mut self, node: Node<'a>) -> Evaluated<(&'a Constant, u32)> {
        match node.kind {
            ExprKind::Global(id) => {
                Ok((self.value_of(id).map_err(Stop::Failed)?.ok_or(Stop::Dynamic)?, 0))
            }
            // Another field of a union may be an address.
            ExprKind::Field(whole, field)
                if matches!(whole.ty.shape(), crate::Shape::Struct(_)) && field.bits.is_none() =>
            {
                self.place_of(whole).map(|(constant, offset)| (constant, offset + field.offset))
            }
            ExprKind::Index(array, index) => match (array.ty.kind(), self.bits(index)?) {
                (TypeKind::Array(count, element), index) if index < count => {
                    let (constant, offset) = self.place_of(array)?;
                    Ok((constant, offset + index as u32 * element.size()))
                }
                _ => Err(Stop::Dynamic),
            },
            _ => Err(Stop::Dynamic),
        }
    }

    fn bits(&mut self, node: Node<'a>) -> Evaluated<u64> {
        if node.ty == Type::ERROR {
            return Err(Stop::Failed(self.already_reported()));
        }
        if !node.ty.is_bits() {
            return Err(Stop::Dynamic);
        }
        Ok(match node.kind {
            ExprKind::Zero => 0,
            ExprKind::Bits(bits) => bits,
            ExprKind::Block(&[only]) | ExprKind::Reinterpret(only) => self.bits(only)?,
            ExprKind::Len(sequence) => match (sequence.kind, sequence.ty.kind()) {
                (ExprKind::Global(_) | ExprKind::Local(_), TypeKind::Array(count, _)) => count,
                (ExprKind::Str(text), _) => text.len() as u64,
                (_, TypeKind::String) => {
                    self.place_of(sequence).map(|(whole, at)| whole.bits(at + 8, Type::I64))?
                }
                _ => return Err(Stop::Dynamic),
            },
            ExprKind::Unary(operator, operand) => {
                self.number(operand)?.unary(operator, node.ty).to(node.ty)
            }
            ExprKind::Convert(operand) => self.number(operand)?.to(node.ty),
            ExprKind::Binary(operator, operands) => {
                let mut bits = self.bits(operands[0])?;
                for operand in &operands[1..] {
                    let (left, right) = (Number::new(bits, node.ty), self.number(operand)?);
                    bits = left.binary(operator, right, node.ty).ok_or(Stop::Dynamic)?.to(node.ty);
                }
                bits
            }
            ExprKind::Compare(comparison, [left, right]) => {
                let order = self.number(left)?.partial_cmp(&self.number(right)?);
                u64::from(holds(comparison, order))
            }
            ExprKind::And(operands) | ExprKind::Or(operands) => {
                let decisive = u64::from(matches!(node.kind, ExprKind::Or(_)));
                for operand in operands {
                    if self.bits(operand)? == decisive {
                        return Ok(decisive);
                    }
                }
                1 - decisive
            }
            ExprKind::If(arms, otherwise) => {
                for (condition, result) in arms {
                    if self.bits(condition)? != 0 {
                        return self.bits(result);
                    }
                }
                self.bits(otherwise)?
            }
            _ => self.place_of(node).map(|(whole, offset)| whole.bits(offset, node.ty))?,
        })
    }

    fn number(&mut self, node: Node<'a>) -> Evaluated<Number> {
        Ok(Number::new(self.bits(node)?, node.ty))
    }
}

fn holds(comparison: Comparison, order: Option<Ordering>) -> bool {
    match comparison {
        Comparison::Equal => order.is_some_and(Ordering::is_eq),
        Comparison::NotEqual => order.is_none_or(Ordering::is_ne),
        Comparison::Less => order.is_some_and(Ordering::is_lt),
        Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
        Comparison::Greater => order.is_some_and(Ordering::is_gt),
        Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
    }
}

/// An `f32` is computed as an `f64` and then rounded, which for these operations rounds once.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    pub fn new(bits: u64, ty: Type) -> Self {
        match ty.as_number().kind() {
            TypeKind::Float(32) => Self::Float(f32::from_bits(bits as u32).into()),
            TypeKind::Float(_) => Self::Float(f64::from_bits(bits)),
            TypeKind::Int(integer) => Self::Int(integer.value(bits)),
            _ => Self::Int(bits.into()),
        }
    }

    /// The bits of this number converted to `ty`.
    pub fn to(self, ty: Type) -> u64 {
        match (self, ty.as_number().kind()) {
            (Self::Int(value), TypeKind::Int(integer)) => integer.wrap(value),
            (Self::Int(value), TypeKind::Float(32)) => (value as f32).to_bits().into(),
            (Self::Int(value), TypeKind::Float(_)) => (value as f64).to_bits(),
            (Self::Int(value), _) => (value as u32).into(),
            (Self::Float(value), TypeKind::Int(integer)) => {
                integer.wrap((value as i128).clamp(integer.min(), integer.max()))
            }
            (Self::Float(value), TypeKind::Float(32)) => (value as f32).to_bits().into(),
            (Self::Float(value), _) => value.to_bits(),
        }
    }

    fn unary(self, operator: Unary, ty: Type) -> Self {
        match self {
            Self::Int(value) => Self::Int(match operator {
                Unary::Negate => -value,
                Unary::Not => 1 - value,
                Unary::Abs => value.abs(),
                Unary::Popcount => self.to(ty).count_ones().into(),
                _ => !value,
            }),
            Self::Float(value) => Self::Float(match operator {
                Unary::Negate => -value,
                Unary::Abs => value.abs(),
                Unary::Sqrt => value.sqrt(),
                Unary::Floor => value.floor(),
                _ => value.ceil(),
            }),
        }
    }

    /// `None` for what must be left to run: a division by zero, or libm's remainder.
    fn binary(self, operator: Binary, right: Self, ty: Type) -> Option<Self> {
        let width = i128::from(ty.size() * 8);
        Some(match (self, operator, right) {
            (_, Binary::Min, _) => {
                if right < self {
                    right
                } else {
                    self
                }
            }
            (_, Binary::Max, _) => {
                if right > self {
                    right
                } else {
                    self
                }
            }
            (Self::Int(a), _, Self::Int(b)) => Self::Int(match operator {
                Binary::Add => a + b,
                Binary::Subtract => a - b,
                Binary::Multiply => a.wrapping_mul(b),
                Binary::Divide => a.checked_div(b)?,
                Binary::Remainder => a.checked_rem(b)?,
                Binary::And => a & b,
                Binary::Or => a | b,
                Binary::Xor => a ^ b,
                Binary::ShiftLeft => a << b.rem_euclid(width),
                _ => a >> b.rem_euclid(width),
            }),
            (Self::Float(a), Binary::Add, Self::Float(b)) => Self::Float(a + b),
            (Self::Float(a), Binary::Subtract, Self::Float(b)) => Self::Float(a - b),
            (Self::Float(a), Binary::Multiply, Self::Float(b)) => Self::Float(a * b),
            (Self::Float(a), Binary::Divide, Self::Float(b)) => Self::Float(a / b),
            _ => return None,
        })
    }
}
