//! Atomic accesses. The checker writes each as a call of C, whose symbol names the operation.

use flan_check::Type;
use flan_plugin_api::ir::{self, Atomic, Callee, Op, Opcode};
use flan_runtime::abi::ATOMIC_PREFIX;

use crate::Key;
use crate::emit::{Lowerer, Operand};
use crate::scalars::scalar_type;
use crate::ssa::Values;

impl Lowerer<'_, '_> {
    pub fn atomic_operation(&self, callee: Callee) -> Option<Atomic> {
        let Callee::Symbol(symbol) = callee else { return None };
        let Key::External(name, _) = self.lowering.symbols.get(symbol).key else { return None };
        Atomic::from_name(name.text().strip_prefix(ATOMIC_PREFIX)?)
    }

    /// The first operand is the address. What is added is an `i64`, in elements for a pointer.
    pub fn atomic(&mut self, operation: Atomic, operands: &[Operand], result: Type) -> Operand {
        // The IR's atomics are on integers alone.
        let integer = |ty: ir::Type| if ty.is_integer() { ty } else { ir::Type::I64 };
        let (address, mut values) = (operands[0].scalars()[0], Values::new());
        for value in operands[1..].iter().map(|operand| operand.scalars()[0]) {
            let ty = integer(self.ty(value));
            values.push(self.bitcast(value, ty));
        }
        let Some(ty) = scalar_type(result).filter(|_| operation != Atomic::STORE) else {
            self.effect(Op::Atomic { operation, address, operands: &values });
            return Operand::unit();
        };
        if operation == Atomic::ADD {
            let step = result.pointee().filter(|&to| to != Type::UNIT).map_or(1, Type::size);
            let amount = self.binary_with(Opcode::MUL, values[0], step.into());
            values[0] = self.resize(amount, integer(ty), true);
        }
        let old = self.push(integer(ty), Op::Atomic { operation, address, operands: &values });
        self.bitcast(old, ty).into()
    }
}
