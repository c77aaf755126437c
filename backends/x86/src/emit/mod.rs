//! Encodes each kind of node, asking the allocator for its registers.
//!
//! Operands are placed before the result is defined, since defining it may reuse their registers.

mod calls;
mod divide;
mod float;
mod integer;
mod memory;
mod switch;

use crate::assembler::Place;
use crate::encoding as x86;
use crate::generator::Generator;
use crate::layout::Exit;
use crate::select::node::{Node, Operand, Operation};

impl Generator<'_> {
    #[inline(always)]
    pub fn emit(&mut self, node: &Node) {
        let ty = node.ty;
        match node.operation {
            Operation::Alu(alu, left, right) => self.alu(alu, ty, left, right),
            Operation::Multiply(left, right) => self.multiply(ty, left, right),
            Operation::Shift(shift, value, count) => self.shift(shift, ty, value, count),
            Operation::Divide { signed, remainder, left, right } => {
                self.divide(divide::Division { signed, remainder, ty }, left, right);
            }
            Operation::Move(value) => drop(self.define_over(value)),
            Operation::Extend { signed, from, operand } => {
                let operand = self.operand(operand);
                let result = self.define();
                self.code.op(x86::extend(from, signed), result, operand);
            }
            Operation::Unary(opcode, operand) => self.unary(opcode, ty, operand),
            Operation::Float(alu, left, right) => self.float(alu, ty, left, right),

            Operation::Compare(left, right) => self.compare(ty, left, right),
            Operation::Test(left, right) => self.test(ty, left, right),
            Operation::FloatCompare(left, right) => {
                let (left, right) = (self.read(left), self.operand(right));
                self.code.op(x86::float_compare(ty), left, right);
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
                let result = self.define().0;
                // `mov result, fs:[0]`, the only instruction with a segment or an absolute address.
                let (rex, operands) = (0x48 | (result & 8) >> 1, (result & 7) << 3 | 4);
                self.code.plain(&[0x64, rex, 0x8B, operands, 0x25, 0, 0, 0, 0]);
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
                self.call(callee, arguments, variadic_floats);
            }
            Operation::Release(bytes) => self.release(bytes),
            Operation::CallIf { flags, returns, callee, arguments } => {
                self.call_if(flags, returns, callee, arguments);
            }

            Operation::Jump(edge) => self.end_block(Exit::Jump(self.fragments.edge(edge))),
            Operation::Branch(flags, if_true) => {
                let if_true = self.fragments.edge(if_true);
                self.end_block(Exit::Branch(flags, if_true, if_true.next()));
            }
            Operation::Switch { value, default, cases } => {
                self.switch(ty, value, default, cases);
                self.end_block(Exit::Switch);
            }
            Operation::Return(results) => {
                self.add_transfers(results);
                self.emit_moves();
                self.end_block(Exit::Return);
            }
            Operation::Trap => {
                self.code.plain(x86::UD2);
                self.end_block(Exit::None);
            }
        }
    }

    /// Places an operand that is not an immediate.
    #[inline(always)]
    fn operand(&mut self, operand: Operand) -> Place {
        match operand {
            Operand::Value(value) => self.place(value),
            Operand::Memory(address) => self.address(address),
            Operand::Immediate(_) => unreachable!("this instruction takes no immediate"),
        }
    }
}
