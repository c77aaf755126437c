//! Selects calls and returns: which argument goes in which register, and which on the stack.

use flan_plugin_api::ir::{self, Call, Convention, Op, SymbolId, Type, Value};

use super::Selector;
use super::node::{Address, Callee, Operation, Transfer, Transfers};
use crate::registers::{Assignment, R11, Register, Registers};
use crate::view::Access;

impl Selector<'_> {
    pub(super) fn call(&mut self, call: Call<'_>) {
        let start = self.selection.transfers.len() as u32;
        let mut registers = Assignment::arguments(call.convention);
        for &argument in call.arguments {
            if let Ok(register) = self.assign(&mut registers, argument) {
                self.selection.transfers.push(Transfer { value: argument, register });
            }
        }
        let callee = match call.callee {
            ir::Callee::Symbol(symbol) => Callee::Symbol(symbol),
            ir::Callee::Address(address) => self.indirect_callee(address),
        };
        let stack_bytes = registers.stack_bytes();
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
        self.thread_pointer.is_some() && self.insts.symbol(call) == self.thread_pointer
    }

    /// An argument's register, or else its offset among the stack arguments.
    #[inline]
    fn assign(&self, registers: &mut Assignment, argument: Value) -> Result<Register, u32> {
        registers.place(self.ty(argument), self.insts.copied_bytes(argument))
    }

    fn indirect_callee(&mut self, address: Value) -> Callee {
        if let Some(Access { address: cell, offset: 0 }) = self.foldable_load(address)
            && let Op::SymbolAddress(cell) = self.function.op(cell)
        {
            return Callee::Cell(cell);
        }
        self.selection.transfers.push(Transfer { value: address, register: R11 });
        Callee::Register
    }

    fn stack_arguments(&mut self, call: Call<'_>) {
        let mut registers = Assignment::arguments(call.convention);
        for &argument in call.arguments {
            let Err(offset) = self.assign(&mut registers, argument) else { continue };
            let offset = offset as i32;
            let to = self.add_address(Address { base: None, index: Value(0), scale: 0, offset });
            if let Op::ByValue { address, size } = self.function.op(argument) {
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
