//! Arithmetic, comparison and numeric conversion.

use flan_check::Type;
use flan_check::tree::{Binary, Comparison, Node, Unary};
use flan_plugin_api::ir::{Condition, Op, Opcode, Value};
use flan_syntax::Position;
use smallvec::SmallVec;

use crate::emit::{Lowerer, Operand};
use crate::runtime;
use crate::scalars::scalar_type;
use crate::ssa::Flow;

/// The IR's condition for a comparison of two values of a scalar type.
pub(crate) fn condition(comparison: Comparison, ty: Type) -> Condition {
    let (signed, unsigned) = match comparison {
        Comparison::Equal => return Condition::EQ,
        Comparison::NotEqual => return Condition::NE,
        Comparison::Less => (Condition::LT, Condition::ULT),
        Comparison::LessOrEqual => (Condition::LE, Condition::ULE),
        Comparison::Greater => (Condition::GT, Condition::UGT),
        Comparison::GreaterOrEqual => (Condition::GE, Condition::UGE),
    };
    if ty.is_signed() || ty.is_float() { signed } else { unsigned }
}

impl<'a> Lowerer<'_, 'a> {
    pub fn unary(&mut self, operator: Unary, operand: Node<'a>) -> Flow<Value> {
        let (value, ty) = (self.scalar(operand)?, operand.ty.lane());
        let opcode = match operator {
            Unary::Not => return Ok(self.not(value)),
            Unary::Negate if ty.is_float() => Opcode::FNEG,
            Unary::Negate => Opcode::NEG,
            Unary::Abs if ty.is_float() => Opcode::FABS,
            Unary::Abs if !ty.is_signed() => return Ok(value),
            Unary::Abs if operand.ty.is_simd() => Opcode::ABS,
            Unary::Abs => return Ok(self.magnitude(value)),
            Unary::BitNot => Opcode::NOT,
            Unary::Popcount => Opcode::POPCOUNT,
            Unary::Sqrt => Opcode::SQRT,
            Unary::Floor => Opcode::FLOOR,
            Unary::Ceil => Opcode::CEIL,
        };
        Ok(self.unary_op(opcode, value))
    }

    pub fn binary_chain(
        &mut self,
        operator: Binary,
        operands: &[Node<'a>],
        node: Node<'a>,
    ) -> Flow<Value> {
        let mut result = self.scalar(operands[0])?;
        for operand in &operands[1..] {
            let right = self.scalar(operand)?;
            result = self.arithmetic(operator, result, right, node.ty, node.position);
        }
        Ok(result)
    }

    #[inline]
    pub fn arithmetic(
        &mut self,
        operator: Binary,
        left: Value,
        mut right: Value,
        ty: Type,
        position: Position,
    ) -> Value {
        if let Some((_, lane)) = ty.lanes() {
            return self.lane_arithmetic(operator, [left, right], lane, position);
        }
        let opcode = match (operator, ty.is_float()) {
            (Binary::Min | Binary::Max, _) => {
                let comparison =
                    if operator == Binary::Min { Comparison::Less } else { Comparison::Greater };
                let is_right = self.compare(condition(comparison, ty), right, left);
                return self.select(is_right, right, left);
            }
            (Binary::Add, true) => Opcode::FADD,
            (Binary::Subtract, true) => Opcode::FSUB,
            (Binary::Multiply, true) => Opcode::FMUL,
            (Binary::Divide, true) => Opcode::FDIV,
            (_, true) => {
                let remainder = if ty == Type::F32 { runtime::fmodf } else { runtime::fmod };
                return self.call_runtime(remainder, [left, right]);
            }
            (Binary::Add, _) => Opcode::ADD,
            (Binary::Subtract, _) => Opcode::SUB,
            (Binary::Multiply, _) => Opcode::MUL,
            (Binary::And, _) => Opcode::AND,
            (Binary::Or, _) => Opcode::OR,
            (Binary::Xor, _) => Opcode::XOR,
            (Binary::Divide | Binary::Remainder, _) => {
                self.check_divisor(right, position);
                match (operator == Binary::Divide, ty.is_signed()) {
                    (true, true) => Opcode::SDIV,
                    (true, false) => Opcode::UDIV,
                    (false, true) => Opcode::SREM,
                    (false, false) => Opcode::UREM,
                }
            }
            (Binary::ShiftLeft | Binary::ShiftRight, _) => {
                let width = self.ty(left);
                right = self.resize(right, width, false);
                match operator {
                    Binary::ShiftLeft => Opcode::SHL,
                    _ if ty.is_signed() => Opcode::SSHR,
                    _ => Opcode::USHR,
                }
            }
        };
        self.binary(opcode, left, right)
    }

    pub fn check_divisor(&mut self, divisor: Value, position: Position) {
        if self.known(divisor).is_none_or(|bits| bits == 0) {
            let is_zero = self.compare_with(Condition::EQ, divisor, 0);
            self.fail_if(is_zero, runtime::flan_divide_by_zero, position, []);
        }
    }

    pub fn comparison(&mut self, comparison: Comparison, operands: &[Node<'a>]) -> Flow<Value> {
        let ty = operands[0].ty;
        if let ([left, right], Some(_)) = (operands, scalar_type(ty)) {
            let (left, right) = self.scalar_pair(left, right)?;
            return Ok(self.compare(condition(comparison, ty), left, right));
        }
        let values = self.arguments(operands, false)?;
        for (value, operand) in values.iter().zip(operands) {
            self.check_contents(value, ty, operand.position);
        }
        let results = values.windows(2).map(|pair| match comparison {
            Comparison::Equal | Comparison::NotEqual => self.equal(&pair[0], &pair[1], ty),
            _ => self.ordered(comparison, &pair[0], &pair[1], ty),
        });
        let results: SmallVec<[_; 4]> = results.collect();
        let all =
            results[1..].iter().fold(results[0], |all, &next| self.binary(Opcode::AND, all, next));
        Ok(if comparison == Comparison::NotEqual { self.not(all) } else { all })
    }

    fn ordered(
        &mut self,
        comparison: Comparison,
        left: &Operand,
        right: &Operand,
        ty: Type,
    ) -> Value {
        if ty != Type::STRING {
            return self.compare(condition(comparison, ty), left.scalars()[0], right.scalars()[0]);
        }
        let ([left, left_len], [right, right_len]) = (left.as_pair(), right.as_pair());
        let order =
            self.call_runtime(runtime::flan_compare_bytes, [left, left_len, right, right_len]);
        self.compare_with(condition(comparison, Type::I32), order, 0)
    }

    pub fn convert(&mut self, operand: Node<'a>, to: Type) -> Flow<Value> {
        let (value, from) = (self.scalar(operand)?, operand.ty);
        if to.is_simd() {
            return Ok(self.convert_lanes(value, from, to));
        }
        let (target, is_signed) =
            (scalar_type(to).expect("it is a number"), from.as_number().is_signed());
        let opcode = match (from.is_float(), to.is_float()) {
            _ if from == to => return Ok(value),
            (false, false) => return Ok(self.resize(value, target, is_signed)),
            (false, true) if is_signed => Opcode::SINT_TO_FLOAT,
            (false, true) => Opcode::UINT_TO_FLOAT,
            (true, false) if to.is_signed() => Opcode::FLOAT_TO_SINT,
            (true, false) => Opcode::FLOAT_TO_UINT,
            (true, true) => Opcode::FLOAT_RESIZE,
        };
        Ok(self.push(target, Op::Unary(opcode, value)))
    }
}
