//! Calls, rare calls, and a function's own parameters.

use flan_plugin_api::ir::{Op, SymbolId, Type};

use crate::assembler::{Place, Target};
use crate::encoding::{self as x86, Alu, Flags};
use crate::frame::{FIRST_STACK_ARGUMENT, grow_stack};
use crate::generator::Generator;
use crate::registers::{Assignment, R11, RAX, RBP, RSP, Registers};
use crate::select::node::{Callee, Transfers};

impl Generator<'_> {
    pub fn receive_parameters(&mut self) {
        let mut registers = Assignment::arguments(self.function.convention);
        let mut offset = FIRST_STACK_ARGUMENT;
        for parameter in self.function.parameters() {
            let (inst, state) = (*self.inst(parameter), &mut self.values[parameter.index()]);
            let Op::Parameter { by_value } = self.function.op(parameter) else { continue };
            match (by_value == 0).then(|| registers.take(inst.ty)).flatten() {
                Some(register) => self.bind(register, parameter),
                None => {
                    state.home = offset;
                    offset = offset.saturating_add_unsigned(by_value.max(8));
                }
            }
        }
        self.release_operands();
        if offset == FIRST_STACK_ARGUMENT {
            return;
        }
        self.frame.require();
        // For a parameter passed by value, the offset is not its home but its value.
        for parameter in self.function.parameters() {
            if self.function.op(parameter) != (Op::Parameter { by_value: 0 }) {
                let offset = std::mem::take(&mut self.values[parameter.index()].home);
                self.current = parameter;
                let address = self.define();
                self.code.op(x86::LEA.wide(), address, Place::at(RBP, offset));
                self.release_operands();
            }
        }
    }

    pub(super) fn reserve(&mut self, bytes: u32) {
        self.frame.note_stack_arguments(bytes);
        let scratch = self.temporary(Registers::GENERAL);
        grow_stack(&mut self.code, bytes, scratch);
    }

    pub(super) fn release(&mut self, bytes: u32) {
        self.code.alu_immediate(Alu::Add, Type::I64, RSP, bytes as i32);
    }

    pub(super) fn call(&mut self, callee: Callee, arguments: Transfers, floats: Option<u8>) {
        self.frame.require();
        self.add_transfers(arguments);
        self.vacate_for_call();
        self.emit_moves();
        if let Some(floats) = floats {
            self.code.constant(RAX, floats.into());
        }
        match callee {
            Callee::Symbol(symbol) => self.call_symbol(symbol),
            Callee::Cell(cell) if self.linkage.is_direct(cell) => {
                self.code.unary(
                    x86::CALL_INDIRECT,
                    Type::I32,
                    Place::Relative(Target::Symbol(cell), 0),
                );
            }
            Callee::Cell(cell) => {
                self.linkage.address(&mut self.code, R11, cell);
                self.code.unary(x86::CALL_INDIRECT, Type::I32, Place::at(R11, 0));
            }
            Callee::Register => self.code.unary(x86::CALL_INDIRECT, Type::I32, R11),
        }
        let mut registers = Assignment::results();
        for result in self.function.results_of(self.current) {
            let register =
                registers.take(self.inst(result).ty).expect("the verifier bounds the count");
            self.bind(register, result);
        }
    }

    /// The hot path gets one jump, and its registers are left alone.
    pub(super) fn call_if(
        &mut self,
        flags: Flags,
        returns: bool,
        callee: SymbolId,
        arguments: Transfers,
    ) {
        self.code.jump(Some(flags), self.next_stub());
        self.in_stub(|this, resume| {
            if returns {
                this.call_preserving(callee, arguments);
                this.code.jump(None, resume);
            } else {
                this.add_transfers(arguments);
                this.emit_moves();
                // A call that checks share would have only one line in a debugger's backtrace.
                if this.is_described {
                    this.call_symbol(callee);
                    this.code.plain(x86::UD2);
                } else {
                    this.code.jump(None, (this.fragments.failure(callee), 0));
                }
            }
        });
    }

    fn call_preserving(&mut self, callee: SymbolId, arguments: Transfers) {
        self.frame.require();
        let live = self.file.occupied & !self.dying & Registers::VOLATILE;
        let (general, floats) = (live & Registers::GENERAL, live & Registers::FLOAT);
        let bytes = 8 * (floats.size() + live.size() % 2) as i32;
        let saved_floats = || floats.zip((0..).step_by(8).map(|offset| Place::at(RSP, offset)));

        general.for_each(|register| self.code.push(register));
        if bytes != 0 {
            self.code.alu_immediate(Alu::Sub, Type::I64, RSP, bytes);
        }
        saved_floats().for_each(|(register, place)| self.code.store(place, register));
        self.add_transfers(arguments);
        self.emit_moves();
        self.call_symbol(callee);
        saved_floats().for_each(|(register, place)| self.code.load(register, place));
        if bytes != 0 {
            self.release(bytes as u32);
        }
        general.rev().for_each(|register| self.code.pop(register));
    }
}
