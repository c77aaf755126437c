//! Works out values at compile time: Array lengths, enum numbers and the first values of globals.

use std::cmp::Ordering;
use std::sync::Arc;

use flan_syntax::Name;

use crate::checker::{Checked, Reported};
use crate::tree::{Binary, Comparison, Expr, ExprKind, Instance, Node, Unary};
use crate::{DefId, Shape, Type, TypeKind};

/// Where a string has its length, which is after its pointer.
const LENGTH_OFFSET: u32 = 8;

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
        self.write(offset, &0_u64.to_le_bytes());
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

/// Why an expression gave no value.
pub(crate) enum Unevaluated {
    /// The value is known only when the program runs.
    Dynamic,
    /// It holds an invalid node, whose error was reported when it was checked.
    Invalid,
    /// A constant that it names has an error.
    Failed(Reported),
}

type Evaluated<T> = Result<T, Unevaluated>;

impl Type {
    /// Whether a value of it is all in [`ExprKind::Bits`].
    pub(crate) fn is_bits(self) -> bool {
        self.is_number() || self == Type::BOOL || self.is_plain_enum()
    }
}

/// Evaluates typed trees. All that it needs of the program is the values of other constants.
pub(crate) struct Evaluator<'e, 'a> {
    /// Gives `None` for a global whose value is not known without running anything.
    pub value_of: &'e mut dyn FnMut(DefId) -> Checked<Option<&'a Constant>>,
}

impl<'a> Evaluator<'_, 'a> {
    pub fn constant(&mut self, node: Node<'a>) -> Evaluated<Constant> {
        let mut constant = Constant::default();
        self.write(node, 0, &mut constant)?;
        constant.addresses.sort_by_key(|&(offset, _)| offset);
        Ok(constant)
    }

    fn write(&mut self, node: Node<'a>, offset: u32, into: &mut Constant) -> Evaluated<()> {
        match node.kind {
            ExprKind::Zero => {}
            ExprKind::Implicit(conversion) => self.write(conversion, offset, into)?,
            ExprKind::Str(text) => {
                into.write_address(offset, Referent::Text(text.into()));
                if node.ty == Type::STRING {
                    into.write(offset + LENGTH_OFFSET, &text.len().to_le_bytes());
                }
            }
            ExprKind::Aggregate { .. } if node.ty.has_bit_fields() => {
                return Err(Unevaluated::Dynamic);
            }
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
            ExprKind::Address(&Expr { kind: ExprKind::Global(id), .. }) => {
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
                let value = (self.value_of)(id).map_err(Unevaluated::Failed)?;
                Ok((value.ok_or(Unevaluated::Dynamic)?, 0))
            }
            // Another field of a union may be an address.
            ExprKind::Field(whole, field)
                if matches!(whole.ty.shape(), Shape::Struct(_)) && field.bits.is_none() =>
            {
                self.place_of(whole).map(|(constant, offset)| (constant, offset + field.offset))
            }
            ExprKind::Index(array, index) => match (array.ty.kind(), self.bits(index)?) {
                (TypeKind::Array(count, element), index) if index < count => {
                    let (constant, offset) = self.place_of(array)?;
                    Ok((constant, offset + index as u32 * element.size()))
                }
                _ => Err(Unevaluated::Dynamic),
            },
            _ => Err(Unevaluated::Dynamic),
        }
    }

    /// The value of a number, a bool or an enum without payloads.
    pub fn bits(&mut self, node: Node<'a>) -> Evaluated<u64> {
        if node.ty == Type::ERROR {
            return Err(Unevaluated::Invalid);
        }
        if !node.ty.is_bits() {
            return Err(Unevaluated::Dynamic);
        }
        Ok(match node.kind {
            ExprKind::Zero => 0,
            ExprKind::Bits(bits) => bits,
            ExprKind::Block(&[only]) | ExprKind::Reinterpret(only) => self.bits(only)?,
            ExprKind::Len(sequence) => match (sequence.kind, sequence.ty.kind()) {
                (ExprKind::Global(_) | ExprKind::Local(_), TypeKind::Array(count, _)) => count,
                (ExprKind::Str(text), _) => text.len() as u64,
                (_, TypeKind::String) => self
                    .place_of(sequence)
                    .map(|(whole, at)| whole.bits(at + LENGTH_OFFSET, Type::I64))?,
                _ => return Err(Unevaluated::Dynamic),
            },
            ExprKind::Unary(operator, operand) => {
                self.number(operand)?.unary(operator, node.ty).to(node.ty)
            }
            ExprKind::Convert(operand) => self.number(operand)?.to(node.ty),
            ExprKind::Binary(operator, operands) => {
                let mut bits = self.bits(operands[0])?;
                for operand in &operands[1..] {
                    let (left, right) = (Number::new(bits, node.ty), self.number(operand)?);
                    bits = left
                        .binary(operator, right, node.ty)
                        .ok_or(Unevaluated::Dynamic)?
                        .to(node.ty);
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
                Unary::BitNot => !value,
                Unary::Sqrt | Unary::Floor | Unary::Ceil => unreachable!("it takes a float"),
            }),
            Self::Float(value) => Self::Float(match operator {
                Unary::Negate => -value,
                Unary::Abs => value.abs(),
                Unary::Sqrt => value.sqrt(),
                Unary::Floor => value.floor(),
                Unary::Ceil => value.ceil(),
                Unary::Not | Unary::BitNot | Unary::Popcount => unreachable!("it takes no float"),
            }),
        }
    }

    /// `None` for what must be left to run: a division by zero, or libm's remainder.
    fn binary(self, operator: Binary, right: Self, ty: Type) -> Option<Self> {
        let width = i128::from(ty.size() * 8);
        Some(match (self, right) {
            (Self::Int(a), Self::Int(b)) => Self::Int(match operator {
                Binary::Add => a + b,
                Binary::Subtract => a - b,
                Binary::Multiply => a.wrapping_mul(b),
                Binary::Divide => a.checked_div(b)?,
                Binary::Remainder => a.checked_rem(b)?,
                Binary::And => a & b,
                Binary::Or => a | b,
                Binary::Xor => a ^ b,
                Binary::ShiftLeft => a << b.rem_euclid(width),
                Binary::ShiftRight => a >> b.rem_euclid(width),
                Binary::Min => a.min(b),
                Binary::Max => a.max(b),
            }),
            (Self::Float(a), Self::Float(b)) => Self::Float(match operator {
                Binary::Add => a + b,
                Binary::Subtract => a - b,
                Binary::Multiply => a * b,
                Binary::Divide => a / b,
                // If either is a NaN, the result is the first operand.
                Binary::Min if b < a => b,
                Binary::Max if b > a => b,
                Binary::Min | Binary::Max => a,
                Binary::Remainder
                | Binary::And
                | Binary::Or
                | Binary::Xor
                | Binary::ShiftLeft
                | Binary::ShiftRight => return None,
            }),
            (Self::Int(_), Self::Float(_)) | (Self::Float(_), Self::Int(_)) => return None,
        })
    }
}
