//! The kinds of instruction that can be a lane of a pack.

use flan_plugin_api::ir::{Condition, Function, Op, Opcode, Value};

#[derive(Clone, Copy)]
pub(super) enum Packable {
    Binary(Opcode, [Value; 2]),
    Unary(Opcode, Value),
    /// Its operands are the two choices, and then the two sides of its `test`.
    Select {
        test: Value,
        relation: Condition,
        operands: [Value; 4],
    },
    Parameter,
    Load,
    /// Of this value.
    Store(Value),
}

impl Packable {
    pub fn of(function: &Function, lane: Value) -> Option<Self> {
        match function.op(lane) {
            Op::Binary(opcode, left, right) => Some(Self::Binary(opcode, [left, right])),
            Op::Unary(opcode, operand) => Some(Self::Unary(opcode, operand)),
            Op::Select { condition: test, if_true, if_false } => {
                let Op::Compare(relation, left, right) = function.op(test) else { return None };
                Some(Self::Select { test, relation, operands: [if_true, if_false, left, right] })
            }
            Op::Parameter { .. } => Some(Self::Parameter),
            Op::Load { volatile, .. } => (!volatile).then_some(Self::Load),
            Op::Store { value, volatile, .. } => (!volatile).then_some(Self::Store(value)),
            Op::Constant(_)
            | Op::SymbolAddress(_)
            | Op::SlotAddress(_)
            | Op::Element { .. }
            | Op::Compare(..)
            | Op::Vector(_)
            | Op::Extract { .. }
            | Op::Insert { .. }
            | Op::Shuffle { .. }
            | Op::Reduce(..)
            | Op::Copy { .. }
            | Op::Zero { .. }
            | Op::Atomic { .. }
            | Op::Call(_)
            | Op::ByValue { .. }
            | Op::Result(_)
            | Op::CallIf { .. }
            | Op::FailIf { .. }
            | Op::Jump(_)
            | Op::Branch { .. }
            | Op::Switch { .. }
            | Op::Return(_)
            | Op::Unreachable => None,
        }
    }
}
