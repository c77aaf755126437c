//! Selects calls and returns: which argument goes in which register, and which on the stack.

use flan_plugin_api::ir::{self, Call, Convention, Op, Opcode, SymbolId, Type, Value};

use super::Selector;
use super::node::{Address, Callee, Operation, Transfer, Transfers};
use crate::registers::{Assignment, R11, Register, Registers};

impl Selector<'_> {
    pub(super) fn call(&mut self, call: Call<'_>) {
        let start = self.selection.transfers.len() as u32;
        let mut registers = Assignment::arguments(call.convention);
        let mut stack_bytes = 0u32;
        for &argument in call.arguments {
            match self.assign(&mut registers, argument) {
                Ok(register) => {
                    self.selection.transfers.push(Transfer { value: argument, register })
                }
                Err(bytes) => stack_bytes = stack_bytes.saturating_add(bytes),
            }
        }
        let callee = match call.callee {
            ir::Callee::Symbol(symbol) => Callee::Symbol(symbol),
            ir::Callee::Address(address) => self.indirect_callee(address),
        };
        // Saturating is enough: a function that needs this much stack is refused.
        let stack_bytes = stack_bytes.min(u32::MAX - 15).next_multiple_of(16);
        if stack_bytes != 0 {
            self.push(Type::VOID, Operation::Release(stack_bytes));
        }

        let arguments = self.read_transfers(start);
        let variadic_floats = call.variadic.then(|| registers.floats_taken());
        self.push(Type::VOID, Operation::Call { callee, arguments, variadic_floats });
        if stack_bytes != 0 {
            self.stack_arguments(call);
            self.push(Type::VOID, Operation::Reserve(stack_bytes));
        }

        self.clobber(Registers::VOLATILE);
        if !self.block_flow.cold {
            self.next_call = self.current.0;
            self.last_call = (self.current.0, self.block_flow.frequency);
        }
    }

    #[inline]
    pub(super) fn asks_for_thread_pointer(&self, call: Value) -> bool {
        self.thread_pointer.is_some() && self.inst(call).symbol() == self.thread_pointer
    }

    /// An argument's register, or else how many bytes of stack it takes.
    #[inline]
    fn assign(&self, registers: &mut Assignment, argument: Value) -> Result<Register, u32> {
        let inst = self.inst(argument);
        if inst.opcode == Opcode::BY_VALUE { Err(inst.c) } else { registers.take(inst.ty).ok_or(8) }
    }

    fn indirect_callee(&mut self, address: Value) -> Callee {
        if self.is_foldable_load(address)
            && let Op::Load { address: cell, offset: 0, .. } = self.function.op(address)
            && let Op::SymbolAddress(cell) = self.function.op(cell)
        {
            return Callee::Cell(cell);
        }
        self.selection.transfers.push(Transfer { value: address, register: R11 });
        Callee::Register
    }

    fn stack_arguments(&mut self, call: Call<'_>) {
        let mut registers = Assignment::arguments(call.convention);
        let mut offset = 0i32;
        for &argument in call.arguments {
            let Err(size) = self.assign(&mut registers, argument) else { continue };
            let to = self.add_address(Address { base: None, index: Value(0), scale: 0, offset });
            offset = offset.wrapping_add_unsigned(size);
            if let Op::ByValue { address, .. } = self.function.op(argument) {
                let from = self.address(address, 0);
                self.push(Type::VOID, Operation::Copy { to, from, size });
            } else {
                self.store_at(to, argument);
            }
        }
    }

    /// Reads the values of the transfers from `start` on.
    #[inline]
    fn read_transfers(&mut self, start: u32) -> Transfers {
        let end = self.selection.transfers.len() as u32;
        for index in start..end {
            let Transfer { value, register } = self.selection.transfers[index as usize];
            self.read_in(value, register);
        }
        Transfers { start, end }
    }

    /// Puts values that are known to fit in registers.
    #[inline]
    fn add_transfers(&mut self, values: &[Value], mut registers: Assignment) -> Transfers {
        let start = self.selection.transfers.len() as u32;
        for &value in values {
            let register = registers.take(self.ty(value)).expect("the verifier bounds the count");
            self.selection.transfers.push(Transfer { value, register });
        }
        Transfers { start, end: start + values.len() as u32 }
    }

    pub(super) fn call_if(
        &mut self,
        condition: Value,
        callee: SymbolId,
        values: &[Value],
        returns: bool,
    ) {
        let arguments = self.add_transfers(values, Assignment::arguments(Convention::C));
        for &value in values {
            self.read_as(value, true);
        }
        self.on_condition(condition, Type::VOID, |flags| Operation::CallIf {
            flags,
            returns,
            callee,
            arguments,
        });
    }

    pub(super) fn return_results(&mut self, values: &[Value]) {
        let start = self.add_transfers(values, Assignment::results()).start;
        let results = self.read_transfers(start);
        self.push(Type::VOID, Operation::Return(results));
    }
}
