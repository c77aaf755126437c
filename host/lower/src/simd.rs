//! A Simd is one vector of the IR. Each operation has the rules of its scalar twin in `arithmetic`.

use flan_check::tree::{Binary, Lanewise, Node};
use flan_check::{Field, Type};
use flan_plugin_api::ir::{self, Condition, Op, Opcode, Pattern, Value};
use flan_syntax::Position;

use crate::arithmetic::condition;
use crate::emit::{Address, Lowerer, Operand};
use crate::places::Place;
use crate::runtime;
use crate::scalars::scalar_type;
use crate::ssa::{Flow, Values};

/// The IR type of a Simd.
#[inline]
pub(crate) fn vector_type(ty: Type) -> Option<ir::Type> {
    ir::Type::vector(scalar_type(ty.lanes()?.1)?, ty.size())
}

/// The opcode of an operator on two vectors with lanes of this type, if there is one.
fn opcode(operator: Binary, lane: Type) -> Option<Opcode> {
    let [float, signed, unsigned] = match operator {
        Binary::Add => [Opcode::FADD, Opcode::ADD, Opcode::ADD],
        Binary::Subtract => [Opcode::FSUB, Opcode::SUB, Opcode::SUB],
        Binary::Multiply => [Opcode::FMUL, Opcode::MUL, Opcode::MUL],
        Binary::Divide => [Opcode::FDIV, Opcode::SDIV, Opcode::UDIV],
        Binary::Min => [Opcode::FMIN, Opcode::SMIN, Opcode::UMIN],
        Binary::Max => [Opcode::FMAX, Opcode::SMAX, Opcode::UMAX],
        _ if lane.is_float() => return None,
        Binary::Remainder => [Opcode::SREM, Opcode::SREM, Opcode::UREM],
        Binary::ShiftRight => [Opcode::SSHR, Opcode::SSHR, Opcode::USHR],
        Binary::ShiftLeft => [Opcode::SHL; 3],
        Binary::And => [Opcode::AND; 3],
        Binary::Or => [Opcode::OR; 3],
        Binary::Xor => [Opcode::XOR; 3],
    };
    Some(match lane {
        _ if lane.is_float() => float,
        _ if lane.is_signed() => signed,
        _ => unsigned,
    })
}

impl<'a> Lowerer<'_, 'a> {
    pub fn lanewise(
        &mut self,
        operation: Lanewise<'_>,
        operands: &[Node<'a>],
        ty: Type,
    ) -> Flow<Value> {
        let values =
            operands.iter().map(|operand| self.scalar(operand)).collect::<Flow<Values>>()?;
        let (first, last, lane) = (values[0], values[values.len() - 1], operands[0].ty.lane());
        let result = vector_type(ty).or(scalar_type(ty)).expect("it is a Simd or a number");
        let op = match operation {
            Lanewise::Spread => return Ok(self.spread(first, result)),
            Lanewise::Compare(comparison) => Op::Compare(condition(comparison, lane), first, last),
            Lanewise::Select => {
                let condition = self.as_mask(first, result.mask());
                Op::Select { condition, if_true: values[1], if_false: last }
            }
            Lanewise::Shuffle(lanes) => Op::Shuffle {
                left: first,
                right: last,
                pattern: Pattern::new(lanes.iter().copied()),
            },
            Lanewise::SignBits => Op::Unary(Opcode::SIGN_BITS, first),
            Lanewise::Reduce(operator) => {
                Op::Reduce(opcode(operator, lane).expect("it is no remainder"), first)
            }
        };
        Ok(self.push(result, op))
    }

    fn spread(&mut self, number: Value, to: ir::Type) -> Value {
        match self.known(number) {
            Some(bits) => self.constant(to, bits),
            None => self.push(to, Op::Unary(Opcode::SPLAT, number)),
        }
    }

    /// A mask of the type `to`, which holds where the top bit of a lane of `integers` is set.
    fn as_mask(&mut self, mut integers: Value, to: ir::Type) -> Value {
        let from = self.ty(integers);
        if !matches!(self.current.ssa.builder.op(integers), Op::Compare(..)) {
            let zero = self.constant(from, 0);
            integers = self.push(from, Op::Compare(Condition::LT, integers, zero));
        }
        self.resize_lanes(integers, to, true)
    }

    /// A vector with lanes of another width, or with another number of them.
    fn resize_lanes(&mut self, vector: Value, to: ir::Type, is_signed: bool) -> Value {
        let from = self.ty(vector);
        let op = match from.lane().bytes().cmp(&to.lane().bytes()) {
            _ if from == to => return vector,
            std::cmp::Ordering::Equal => {
                let right = self.constant(from, 0);
                Op::Shuffle { left: vector, right, pattern: Pattern::new(0..to.lanes()) }
            }
            _ if to.lane().is_float() => Op::Unary(Opcode::FLOAT_RESIZE, vector),
            std::cmp::Ordering::Greater => Op::Unary(Opcode::TRUNC, vector),
            std::cmp::Ordering::Less if is_signed => Op::Unary(Opcode::SEXT, vector),
            std::cmp::Ordering::Less => Op::Unary(Opcode::ZEXT, vector),
        };
        self.push(to, op)
    }

    pub fn convert_lanes(&mut self, vector: Value, from: Type, to: Type) -> Value {
        let (result, from, to) = (vector_type(to).expect("it is a Simd"), from.lane(), to.lane());
        let opcode = match (from.is_float(), to.is_float()) {
            (false, false) | (true, true) => {
                return self.resize_lanes(vector, result, from.is_signed());
            }
            (false, true) if from.is_signed() => Opcode::SINT_TO_FLOAT,
            (false, true) => Opcode::UINT_TO_FLOAT,
            (true, false) if to.is_signed() => Opcode::FLOAT_TO_SINT,
            (true, false) => Opcode::FLOAT_TO_UINT,
        };
        self.push(result, Op::Unary(opcode, vector))
    }

    /// A shift's count may be one number, of any integer type.
    pub fn lane_arithmetic(
        &mut self,
        operator: Binary,
        [left, mut right]: [Value; 2],
        lane: Type,
        position: Position,
    ) -> Value {
        let vector = self.ty(left);
        if !self.ty(right).is_vector() {
            let count = match self.known(right) {
                Some(bits) => self.constant(vector.lane(), bits),
                None => self.resize(right, vector.lane(), false),
            };
            right = self.spread(count, vector);
        }
        let Some(opcode) = opcode(operator, lane) else {
            let lanes = (0..vector.lanes()).map(|index| {
                let [left, right] = [left, right].map(|whole| {
                    self.push(vector.lane(), Op::Extract { vector: whole, lane: index })
                });
                self.arithmetic(operator, left, right, lane, position)
            });
            let lanes = Vec::from_iter(lanes);
            return self.push(vector, Op::Vector(&lanes));
        };
        let divides = matches!(operator, Binary::Divide | Binary::Remainder) && !lane.is_float();
        if divides && self.known(right).is_none_or(|bits| bits == 0) {
            let zero = self.constant(vector, 0);
            let are_zero = self.push(vector, Op::Compare(Condition::EQ, right, zero));
            let which = self.push(ir::Type::I32, Op::Unary(Opcode::SIGN_BITS, are_zero));
            let any = self.compare_with(Condition::NE, which, 0);
            self.fail_if(any, runtime::flan_divide_by_zero, position, []);
        }
        match operator {
            // Where neither float is less, the scalars give the left one, and the IR its second.
            Binary::Min | Binary::Max => self.binary(opcode, right, left),
            _ => self.binary(opcode, left, right),
        }
    }

    /// A Simd with the lanes of the Array that may be its one field.
    pub fn simd_literal(&mut self, ty: Type, fields: &[(&Field, Node<'a>)]) -> Flow<Operand> {
        let &[(_, array)] = fields else { return Ok(self.zero(ty, None)) };
        if let flan_check::tree::ExprKind::Array(items) = array.kind {
            let lanes = items.iter().map(|item| self.scalar(item)).collect::<Flow<Vec<_>>>()?;
            return Ok(self
                .push(vector_type(ty).expect("it is a Simd"), Op::Vector(&lanes))
                .into());
        }
        let lanes = self.borrowed(array)?;
        let lanes = self.place_of(lanes, array.ty);
        Ok(self.read(&lanes, ty))
    }

    /// Memory that holds the lanes of the Simd in a place. Unless that is memory itself, it is a copy.
    pub fn lanes_in_memory(&mut self, simd: &Place) -> Address {
        let vector = match *simd {
            Place::Memory(address) => return address,
            Place::Bits(_) => unreachable!("a bit-field is an integer"),
            Place::Variables { whole, offset, .. } | Place::Values { whole, offset, .. } => {
                whole.at(offset).1
            }
        };
        let (value, copy) = (self.read_scalar(simd, 0, vector), self.stack(vector.bytes(), 8));
        self.store(copy, value);
        copy
    }
}
