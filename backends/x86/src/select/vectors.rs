//! Selects the operands of a vector instruction that [`vectors`](crate::vectors) has chosen.

use flan_plugin_api::ir::{Type, Value};

use super::Selector;
use super::node::{Operation, VectorOperand};
use crate::sse::Reads;
use crate::vectors::{Instruction, Machine};

impl Selector<'_> {
    pub(super) fn vector(&mut self, ty: Type, operands: &[Value]) {
        let operation = match self.vectors.machine(self.current) {
            Machine::Literal(literal) => Operation::Literal(literal),
            Machine::Move => {
                self.overwrite(operands[0]);
                Operation::Move(operands[0])
            }
            Machine::Unary(instruction) => {
                Operation::VectorUnary(instruction, self.last_operand(instruction, operands[0]))
            }
            Machine::Binary(instruction) => {
                let (mut left, mut right) = (operands[0], operands[1]);
                if instruction.op.reads == Reads::TwoInEitherOrder
                    && self.is_in_memory(instruction, left)
                    && !self.is_in_memory(instruction, right)
                {
                    (left, right) = (right, left);
                }
                self.overwrite_unless_v3(left);
                Operation::VectorBinary(instruction, left, self.last_operand(instruction, right))
            }
            Machine::Shift(instruction, number) => {
                self.overwrite_unless_v3(operands[0]);
                Operation::VectorShift(instruction, number, operands[0])
            }
            Machine::Extract(instruction) => {
                self.read(operands[0]);
                Operation::VectorExtract(instruction, operands[0])
            }
            Machine::Blend(instruction) => {
                let (mask, if_true, if_false) = (operands[0], operands[1], operands[2]);
                for value in [mask, if_true, if_false] {
                    self.read(value);
                }
                Operation::VectorBlend { instruction, mask, if_true, if_false }
            }
        };
        self.push(ty, operation);
    }

    /// Whether an instruction can read a value from the program's memory, which may be unaligned.
    fn can_fold(&self, instruction: Instruction, value: Value) -> bool {
        instruction.can_read_in_memory(self.ty(value))
            && (self.is_v3 || instruction.memory_bytes < 16)
    }

    /// Whether a value would need no register as an instruction's last operand.
    fn is_in_memory(&self, instruction: Instruction, value: Value) -> bool {
        self.insts.is_rematerialized(value)
            || self.vectors.literal(value).is_some()
            || (self.can_fold(instruction, value) && self.is_foldable_load(value))
    }

    fn last_operand(&mut self, instruction: Instruction, value: Value) -> VectorOperand {
        if instruction.can_read_in_memory(self.ty(value))
            && let Some(literal) = self.vectors.literal(value)
        {
            return VectorOperand::Literal(literal);
        }
        if self.can_fold(instruction, value)
            && let Some(address) = self.fold_load(value)
        {
            return VectorOperand::Memory(address);
        }
        self.read(value);
        VectorOperand::Value(value)
    }
}
