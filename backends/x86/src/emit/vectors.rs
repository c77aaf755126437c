//! Vector instructions. Each node is one, and in the legacy encoding also the copy that keeps its
//! first operand from being overwritten.

use flan_plugin_api::ir::{Type, Value};

use crate::assembler::Place;
use crate::generator::Generator;
use crate::registers::{Register, Width};
use crate::select::node::VectorOperand;
use crate::sse::Reads;
use crate::vectors::{Instruction, LiteralId};

impl Generator<'_> {
    fn pooled(&mut self, literal: LiteralId) -> Place {
        let bytes = self.vectors.bytes(literal);
        self.linkage().literal(bytes)
    }

    fn last_operand(&mut self, instruction: Instruction, operand: VectorOperand) -> Place {
        match operand {
            VectorOperand::Value(value) if instruction.can_read_in_memory(self.insts.ty(value)) => {
                self.allocator.place(value)
            }
            VectorOperand::Value(value) => self.allocator.read(value).into(),
            VectorOperand::Memory(address) => self.address(address),
            VectorOperand::Literal(literal) => self.pooled(literal),
        }
    }

    pub(super) fn literal(&mut self, ty: Type, literal: LiteralId) {
        let (place, result) = (self.pooled(literal), self.allocator.define());
        self.code().load_as(Width::of(ty), result, place);
    }

    pub(super) fn vector_unary(&mut self, instruction: Instruction, operand: VectorOperand) {
        let Instruction { op, width, immediate, .. } = instruction;
        let operand = self.last_operand(instruction, operand);
        let result = self.allocator.define();
        self.code().sse_with(op, width, result, operand, immediate);
    }

    pub(super) fn vector_binary(
        &mut self,
        instruction: Instruction,
        mut left: Value,
        mut right: VectorOperand,
    ) {
        let Instruction { op, width, immediate, .. } = instruction;
        let has_avx = self.code().has_avx();
        if let VectorOperand::Value(other) = &mut right
            && op.reads == Reads::TwoInEitherOrder
        {
            let is_in_register = |value| self.allocator.register_of(value).is_some();
            let swaps = match has_avx {
                true => !is_in_register(left) && is_in_register(*other),
                false => self.allocator.is_better_overwritten(*other, left),
            };
            if swaps {
                std::mem::swap(&mut left, other);
            }
        }
        if has_avx {
            let (left, right) = (self.allocator.read(left), self.last_operand(instruction, right));
            let result = self.allocator.define();
            return self.code().vex(op, width, [result, left], right, immediate);
        }
        let right = self.last_operand(instruction, right);
        let result = self.allocator.define_over(left);
        self.code().sse_with(op, width, result, right, immediate);
    }

    pub(super) fn vector_shift(&mut self, instruction: Instruction, number: u8, operand: Value) {
        let Instruction { op, width, immediate, .. } = instruction;
        if self.code().has_avx() {
            let operand = self.allocator.read(operand);
            let result = self.allocator.define();
            return self.code().vex(
                op,
                width,
                [Register(number), result],
                operand.into(),
                immediate,
            );
        }
        let result = self.allocator.define_over(operand);
        self.code().sse_with(op, width, Register(number), result, immediate);
    }

    pub(super) fn vector_extract(&mut self, instruction: Instruction, operand: Value) {
        let Instruction { op, width, immediate, .. } = instruction;
        let operand = self.allocator.read(operand);
        let result = self.allocator.define();
        self.code().sse_with(op, width, operand, result, immediate);
    }

    pub(super) fn vector_blend(
        &mut self,
        instruction: Instruction,
        mask: Value,
        if_true: Value,
        if_false: Value,
    ) {
        let [mask, if_false] = [mask, if_false].map(|value| self.allocator.read(value));
        let if_true = self.last_operand(instruction, VectorOperand::Value(if_true));
        let result = self.allocator.define();
        let Instruction { op, width, .. } = instruction;
        // The mask's register goes in the immediate's upper four bits.
        self.code().vex(op, width, [result, if_false], if_true, Some(mask.0 << 4));
    }
}
