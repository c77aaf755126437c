//! Checks that each operand is defined where it is used, and the type rule of each instruction.

use super::flow::Dominators;
use super::shape::check_results;
use super::{Checked, ensure};
use crate::ir::{
    Atomic, BinaryOp, Call, Callee, Condition, Convention, EdgeId, Function, Op, Opcode, Relation,
    Type, UnaryOp, Value,
};

pub(super) fn check(function: &Function, dominators: &Dominators) -> Checked {
    let mut checker = Checker {
        function,
        dominators,
        block_of: Vec::with_capacity(function.insts.len()),
        block: 0,
        by_values: Vec::new(),
    };
    for (index, block) in function.blocks.iter().enumerate() {
        checker.block = index;
        for value in (block.start..block.end).map(Value) {
            checker.inst(value).map_err(|error| error.at(value))?;
            checker.block_of.push(index as u32);
        }
    }
    Ok(())
}

struct Checker<'a> {
    function: &'a Function,
    dominators: &'a Dominators,
    /// The block of each instruction before this one.
    block_of: Vec<u32>,
    block: usize,
    /// The `by_value`s that wait for the next call.
    by_values: Vec<Value>,
}

impl Checker<'_> {
    /// The type of an operand, which must be available here.
    fn operand(&self, value: Value) -> Checked<Type> {
        let number = value.0;
        ensure!(value.index() < self.block_of.len(), "%{number} is used before it is defined");
        let home = self.block_of[value.index()] as usize;
        ensure!(self.dominators.dominates(home, self.block), "%{number} does not dominate its use");
        let inst = self.function.insts[value.index()];
        ensure!(inst.ty != Type::VOID, "%{number} has no value");
        ensure!(inst.opcode != Opcode::BY_VALUE, "%{number} can only be passed to the next call");
        Ok(inst.ty)
    }

    fn expect(&self, value: Value, expected: Type) -> Checked {
        let found = self.operand(value)?;
        ensure!(found == expected, "%{} has type {found}, where {expected} is needed", value.0);
        Ok(())
    }

    /// The type of a lane of an operand, which must have it.
    fn lane(&self, vector: Value, lane: u32) -> Checked<Type> {
        let ty = self.operand(vector)?;
        ensure!(ty.is_vector() && lane < ty.lanes(), "{ty} has no lane {lane}");
        Ok(ty.lane())
    }

    fn inst(&mut self, value: Value) -> Checked {
        let ty = self.function.ty(value);
        let opcode = self.function.insts[value.index()].opcode;
        let op = self.function.op(value);
        if opcode.is_terminator() {
            ensure!(self.by_values.is_empty(), "no call follows a `by_value` in this block");
        }
        let type_is_right = match op {
            Op::Parameter { by_value: 0 } => ty != Type::VOID,
            Op::Parameter { by_value } => {
                let allowed = self.block == 0 && self.function.convention == Convention::C;
                ensure!(allowed, "only a parameter of a C function can be `by_value`");
                check_by_value_size(by_value)?;
                ty == Type::PTR
            }
            Op::Constant(bits) => ty != Type::VOID && ty.truncate(bits) == bits,
            Op::SymbolAddress(_) | Op::SlotAddress(_) => ty == Type::PTR,
            Op::Binary(_, left, right) => {
                self.expect(left, ty)?;
                self.expect(right, ty)?;
                opcode.combines(ty)
            }
            Op::Unary(_, operand) => {
                let from = self.operand(operand)?;
                ensure!(opcode.converts(from, ty), "`{opcode}` cannot take {from} to {ty}");
                true
            }
            Op::Compare(condition, left, right) => {
                let operands = self.operand(left)?;
                self.expect(right, operands)?;
                ensure!(condition.applies_to(operands), "`{condition}` cannot compare {operands}");
                ty == if operands.is_vector() { operands.mask() } else { Type::I8 }
            }
            Op::Select { condition, if_true, if_false } => {
                let by_lane = ty.is_vector() && self.operand(condition)?.is_vector();
                self.expect(condition, if by_lane { ty.mask() } else { Type::I8 })?;
                self.expect(if_true, ty)?;
                self.expect(if_false, ty)?;
                true
            }
            Op::Element { base, index, scale } => {
                self.expect(base, Type::PTR)?;
                self.expect(index, Type::I64)?;
                ensure!(scale < 1 << 31, "the scale {scale} is not below 2^31");
                ty == Type::PTR
            }
            Op::Vector(lanes) => {
                lanes.iter().try_for_each(|&lane| self.expect(lane, ty.lane()))?;
                ty.is_vector() && lanes.len() as u32 == ty.lanes()
            }
            Op::Extract { vector, lane } => self.lane(vector, lane)? == ty,
            Op::Insert { vector, lane, value } => {
                self.expect(value, self.lane(vector, lane)?)?;
                self.operand(vector)? == ty
            }
            Op::Shuffle { left, right, pattern } => {
                let lane = self.lane(left, 0)?;
                let operands = self.operand(left)?;
                self.expect(right, operands)?;
                let exist = pattern.iter().all(|&index| u32::from(index) < 2 * operands.lanes());
                ensure!(exist, "two {operands} do not have the lanes {pattern:?}");
                ty.is_vector() && ty.lane() == lane
            }
            Op::Reduce(by, vector) => {
                let operand = self.operand(vector)?;
                ensure!(by.reduces(operand), "`{by}` cannot reduce {operand}");
                ty == operand.lane()
            }
            Op::Load { address, volatile, .. } => {
                self.expect(address, Type::PTR)?;
                ensure!(!(volatile && ty.is_vector()), "a vector access cannot be volatile");
                ty != Type::VOID
            }
            Op::Atomic { operation, address, operands } => {
                let count = operation.operand_count();
                ensure!(operands.len() == count, "`{operation}` takes an address and {count} more");
                self.expect(address, Type::PTR)?;
                let is_store = operation == Atomic::STORE;
                let accessed = if is_store { self.operand(operands[0])? } else { ty };
                ensure!(accessed.is_integer(), "an atomic access is of an integer, not {accessed}");
                operands.iter().try_for_each(|&operand| self.expect(operand, accessed))?;
                is_store == (ty == Type::VOID)
            }
            Op::Result(index) => {
                let before = value.0.checked_sub(1).map(|before| self.function.op(Value(before)));
                let expected = match before {
                    Some(Op::Call(_)) => Some(0),
                    Some(Op::Result(previous)) => Some(previous + 1),
                    _ => None,
                };
                ensure!(expected == Some(index), "results follow their call at once, in order");
                ty != Type::VOID
            }
            Op::ByValue { address, size } => {
                self.expect(address, Type::PTR)?;
                check_by_value_size(size)?;
                self.by_values.push(value);
                ty == Type::PTR
            }
            Op::Store { .. }
            | Op::Copy { .. }
            | Op::Zero { .. }
            | Op::Call(_)
            | Op::FailIf { .. }
            | Op::CallIf { .. }
            | Op::Jump(_)
            | Op::Branch { .. }
            | Op::Switch { .. }
            | Op::Return(_)
            | Op::Unreachable => {
                self.effect(value, op)?;
                ty == Type::VOID
            }
        };
        ensure!(type_is_right, "this `{opcode}` cannot have type {ty}");
        Ok(())
    }

    /// Checks the operands of an instruction that defines no value.
    fn effect(&mut self, value: Value, op: Op<'_>) -> Checked {
        match op {
            Op::Store { address, value, volatile, .. } => {
                self.expect(address, Type::PTR)?;
                let is_vector = self.operand(value)?.is_vector();
                ensure!(!(volatile && is_vector), "a vector access cannot be volatile");
            }
            Op::Copy { to, from, .. } => {
                self.expect(to, Type::PTR)?;
                self.expect(from, Type::PTR)?;
            }
            Op::Zero { to, .. } => self.expect(to, Type::PTR)?,
            Op::Call(call) => self.call(value, call)?,
            Op::FailIf { condition, arguments, .. } | Op::CallIf { condition, arguments, .. } => {
                self.expect(condition, Type::I8)?;
                arguments.iter().try_for_each(|&argument| self.operand(argument).map(drop))?;
            }
            Op::Branch { condition, .. } => self.expect(condition, Type::I8)?,
            Op::Switch { value, .. } => self.switch(value, op.edges())?,
            Op::Return(results) => {
                let types = &self.function.results;
                ensure!(results.len() == types.len(), "the function returns {types:?}");
                results.iter().zip(types).try_for_each(|(&result, &ty)| self.expect(result, ty))?;
            }
            _ => {}
        }
        for edge in op.edges() {
            let parameters = self.function.blocks[self.function.target(edge).index()].parameters();
            for (&argument, parameter) in self.function.arguments(edge).iter().zip(parameters) {
                self.expect(argument, self.function.ty(parameter))?;
            }
        }
        Ok(())
    }

    fn call(&mut self, value: Value, call: Call<'_>) -> Checked {
        let is_c = call.convention.is_c();
        ensure!(is_c || !call.variadic, "only a C call can be variadic");
        ensure!(is_c || self.by_values.is_empty(), "only a C call can take a `by_value`");
        check_results(call.convention, self.function.results_of(value).len())?;
        if let Callee::Address(address) = call.callee {
            self.expect(address, Type::PTR)?;
        }
        let mut passed = Vec::new();
        for &argument in call.arguments {
            if self.by_values.binary_search(&argument).is_ok() {
                passed.push(argument);
            } else {
                let ty = self.operand(argument)?;
                ensure!(!is_c || ty.bytes() >= 4, "%{} must be widened for a C call", argument.0);
            }
        }
        passed.sort_unstable();
        ensure!(passed == self.by_values, "the next call must take each `by_value` once");
        self.by_values.clear();
        Ok(())
    }

    fn switch(&self, value: Value, edges: impl Iterator<Item = EdgeId>) -> Checked {
        let ty = self.operand(value)?;
        ensure!(ty.is_integer(), "a switch needs an integer, not {ty}");
        let mut previous = None;
        for (position, edge) in edges.enumerate() {
            ensure!(self.function.arguments(edge).is_empty(), "a switch's target has parameters");
            if position > 0 {
                let case = self.function.edges[edge.index()].case;
                ensure!(ty.truncate(case) == case, "the case {case} does not fit in {ty}");
                ensure!(previous < Some(case), "the case {case} is repeated or out of order");
                previous = Some(case);
            }
        }
        Ok(())
    }
}

fn check_by_value_size(size: u32) -> Checked {
    ensure!(size > 0 && size.is_multiple_of(8), "{size} is not a positive multiple of 8");
    Ok(())
}

impl Opcode {
    /// Whether this is a binary opcode that takes operands of type `ty`.
    pub fn combines(self, ty: Type) -> bool {
        use BinaryOp::*;
        self.is_binary()
            && match self.binary() {
                Add | Sub | Mul | Sdiv | Udiv | Srem | Urem | And | Or | Xor | Shl | Ushr
                | Sshr | Rotl => ty.lane().is_integer(),
                Fadd | Fsub | Fmul | Fdiv => ty.lane().is_float(),
                Smin | Smax | Umin | Umax => ty.is_vector() && ty.lane().is_integer(),
                Fmin | Fmax => ty.is_vector() && ty.lane().is_float(),
            }
    }

    /// Whether `reduce` can combine the lanes of a `ty` by this opcode.
    pub fn reduces(self, ty: Type) -> bool {
        use BinaryOp::*;
        ty.is_vector()
            && self.combines(ty)
            && match self.binary() {
                Add | Mul | And | Or | Xor | Smin | Smax | Umin | Umax => true,
                Fadd | Fmul | Fmin | Fmax => true,
                Sub | Sdiv | Udiv | Srem | Urem | Shl | Ushr | Sshr | Rotl | Fsub | Fdiv => false,
            }
    }

    /// Whether this is a unary opcode that takes an operand of type `from` to a `to`.
    pub fn converts(self, from: Type, to: Type) -> bool {
        use UnaryOp::*;
        let (from_lane, to_lane) = (from.lane(), to.lane());
        let alike = from.is_vector() == to.is_vector();
        let integers = alike && from_lane.is_integer() && to_lane.is_integer();
        let floats = alike && from_lane.is_float() && to_lane.is_float();
        self.is_unary()
            && match self.unary() {
                Neg | Not | Popcount => integers && from == to,
                Fneg | Fabs | Sqrt | Floor | Ceil => floats && from == to,
                Sext | Zext => integers && from_lane.bytes() < to_lane.bytes(),
                Trunc => integers && from_lane.bytes() > to_lane.bytes(),
                SintToFloat | UintToFloat => alike && from_lane.is_integer() && to_lane.is_float(),
                FloatToSint | FloatToUint => alike && from_lane.is_float() && to_lane.is_integer(),
                FloatResize => floats && from_lane != to_lane,
                Bitcast if from.is_vector() => from.bytes() == to.bytes() && from != to,
                Bitcast => from.bytes() == to.bytes() && from.is_integer() != to.is_integer(),
                Abs => integers && from.is_vector() && from == to,
                Splat => to.is_vector() && from == to_lane,
                SignBits => from.is_vector() && to == Type::I32,
            }
    }
}

impl Condition {
    /// Whether `compare` can ask this of two values of type `ty`.
    pub fn applies_to(self, ty: Type) -> bool {
        use Relation::*;
        let lane = ty.lane();
        match self.relation() {
            Eq | Ne => lane != Type::VOID,
            Lt | Le | Gt | Ge => lane.is_integer() || lane.is_float(),
            Ult | Ule | Ugt | Uge => lane.is_integer() || lane == Type::PTR,
        }
    }
}
