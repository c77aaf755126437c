//! Encodes each kind of node, asking the allocator for its registers.
//!
//! Operands are placed before the result is defined, since defining it may reuse their registers.

mod calls;
mod divide;
mod float;
mod integer;
mod memory;
mod switch;
mod vectors;

use crate::assembler::Place;
use crate::encoding as x86;
use crate::generator::Generator;
use crate::layout::Exit;
use crate::registers::Width;
use crate::select::node::{Node, Operand, Operation};
use crate::sse;

impl Generator<'_> {
    #[inline(always)]
    pub fn emit(&mut self, node: &Node) {
        let ty = node.ty;
        match node.operation {
            Operation::Alu(alu, left, right) => self.alu(alu, ty, left, right),
            Operation::Multiply(left, right) => self.multiply(ty, left, right),
            Operation::Shift(shift, value, count) => self.shift(shift, ty, value, count),
            Operation::ShiftWithoutFlags(op, value, count) => {
                let (value, count) = (self.operand(value), self.allocator.read(count));
                let result = self.allocator.define();
                self.code().vex(op, Width::Word, [result, count], value, None);
            }
            Operation::Divide(division, left, right) => self.divide(division, ty, left, right),
            Operation::IntegerUnary(operation, operand) => {
                self.integer_unary(operation, ty, operand)
            }
            Operation::Move(value) => drop(self.allocator.define_over(value)),
            Operation::Extend { signed, from, operand } => {
                let operand = self.operand(operand);
                let result = self.allocator.define();
                self.code().op(x86::extend(from, signed), result, operand);
            }

            Operation::Float(alu, left, right) => self.float(alu, ty, left, right),
            Operation::FloatUnary(operation, operand) => self.float_unary(operation, ty, operand),
            Operation::ToFloat { signed, operand } => self.convert_to_float(signed, ty, operand),
            Operation::ToInteger { signed, operand } => {
                self.convert_to_integer(signed, ty, operand)
            }
            Operation::ChangeClass(operand) => {
                let operand = self.allocator.place(operand);
                let result = self.allocator.define();
                self.code().load(result, operand);
            }

            Operation::Literal(literal) => self.literal(ty, literal),
            Operation::VectorUnary(instruction, operand) => self.vector_unary(instruction, operand),
            Operation::VectorBinary(instruction, left, right) => {
                self.vector_binary(instruction, left, right)
            }
            Operation::VectorShift(instruction, number, operand) => {
                self.vector_shift(instruction, number, operand)
            }
            Operation::VectorExtract(instruction, operand) => {
                self.vector_extract(instruction, operand)
            }
            Operation::VectorBlend { instruction, mask, if_true, if_false } => {
                self.vector_blend(instruction, mask, if_true, if_false);
            }

            Operation::Compare(left, right) => self.compare(ty, left, right),
            Operation::Test(left, right) => self.test(ty, left, right),
            Operation::FloatCompare(left, right) => {
                let (left, right) = (self.allocator.read(left), self.operand(right));
                self.code().sse(sse::float_compare(ty), Width::Word, left, right);
            }
            Operation::FloatEqual(left, right) => self.float_equal(ty, left, right),
            Operation::Set(flags) => self.set(flags),
            Operation::Blend { predicate, compared: [left, right], if_true, if_false } => {
                self.compare_to_mask(predicate, ty, left, Operand::Value(right));
                self.blend(if_true, if_false);
            }
            Operation::Select { flags, if_true, if_false } => {
                self.select(flags, ty, if_true, if_false)
            }

            Operation::Address(address) => self.take_address(ty, address),
            Operation::Load(address) => self.load(ty, address),
            Operation::ThreadPointer => {
                let result = self.allocator.define();
                self.code().load_thread_pointer(result);
            }
            Operation::Store(address, value) => self.store(ty, address, value),
            Operation::Update(alu, address, operand) => self.update(alu, ty, address, operand),
            Operation::Atomic { operation, address, value, expected } => {
                self.atomic(operation, ty, address, value, expected);
            }
            Operation::Copy { to, from, size } => self.copy(to, from, size),
            Operation::Zero { to, size } => self.zero(to, size),

            Operation::Reserve(bytes) => self.reserve(bytes),
            Operation::Call { callee, arguments, variadic_floats } => {
                self.call(node.value, callee, arguments, variadic_floats);
            }
            Operation::Release(bytes) => self.release(bytes),
            Operation::CallIf { flags, returns, callee, arguments } => {
                self.call_if(node.value, flags, returns, callee, arguments);
            }

            Operation::Jump(edge) => {
                let edge = self.fragments().edge(edge);
                self.end_block(Exit::Jump(edge));
            }
            Operation::Branch(flags, if_true) => {
                let if_true = self.fragments().edge(if_true);
                self.end_block(Exit::Branch(flags, if_true, if_true.next()));
            }
            Operation::Switch { value, default, cases } => {
                self.switch(ty, value, default, cases);
                self.end_block(Exit::Switch);
            }
            Operation::Return(results) => {
                self.allocator.transfer(self.selection.transfers(results));
                self.clear_upper_halves(node.value);
                self.end_block(Exit::Return);
            }
            Operation::Trap => {
                self.code().plain(x86::UD2);
                self.end_block(Exit::None);
            }
        }
    }

    /// Places an operand that is not an immediate.
    #[inline(always)]
    fn operand(&mut self, operand: Operand) -> Place {
        match operand {
            Operand::Value(value) => self.allocator.place(value),
            Operand::Memory(address) => self.address(address),
            Operand::Immediate(_) => unreachable!("this instruction takes no immediate"),
        }
    }
}
