//! Calls, rare calls, and a function's own parameters.

use flan_plugin_api::ir::{Op, SymbolId, Type, Value};

use crate::assembler::{Assembler, Place, Referent};
use crate::encoding::{self as x86, Alu, Flags};
use crate::frame::{FIRST_STACK_ARGUMENT, grow_stack};
use crate::generator::Generator;
use crate::registers::{Assignment, R11, RAX, RBP, RSP, Register, Registers, Width};
use crate::select::node::{Callee, Transfers};

impl Generator<'_> {
    pub fn receive_parameters(&mut self) {
        let mut places = Assignment::arguments(self.function.convention);
        let mut copies = Vec::new();
        for parameter in self.function.parameters() {
            let Op::Parameter { by_value } = self.function.op(parameter) else { continue };
            let place = places.place(self.insts.ty(parameter), (by_value != 0).then_some(by_value));
            match place.map_err(|offset| FIRST_STACK_ARGUMENT.saturating_add_unsigned(offset)) {
                Ok(register) => self.allocator.receive(parameter, register),
                Err(offset) if by_value == 0 => self.allocator.receive_on_stack(parameter, offset),
                Err(offset) => copies.push((parameter, offset)),
            }
        }
        self.allocator.end_node();
        if places.stack_bytes() != 0 {
            self.frame().require();
        }
        // A parameter that is passed by value is the address of its copy.
        for (parameter, offset) in copies {
            self.allocator.start_parameter(parameter);
            let address = self.allocator.define();
            self.code().op(x86::LEA.wide(), address, Place::at(RBP, offset));
            self.allocator.end_node();
        }
    }

    /// Comes before a call or return. Code in the legacy encoding is slow until this has run.
    #[inline]
    pub(super) fn clear_upper_halves(&mut self, position: Value) {
        if self.vectors.must_clear_before(position) {
            self.code().plain(x86::VZEROUPPER);
        }
    }

    pub(super) fn reserve(&mut self, bytes: u32) {
        self.frame().note_stack_arguments(bytes);
        let scratch = self.allocator.temporary(Registers::GENERAL);
        grow_stack(self.code(), bytes, scratch);
    }

    pub(super) fn release(&mut self, bytes: u32) {
        self.code().alu_immediate(Alu::Add, Type::I64, RSP, bytes as i32);
    }

    pub(super) fn call(
        &mut self,
        call: Value,
        callee: Callee,
        arguments: Transfers,
        floats: Option<u8>,
    ) {
        self.frame().require();
        self.allocator.transfer_for_call(self.selection.transfers(arguments));
        self.clear_upper_halves(call);
        if let Some(floats) = floats {
            self.code().constant(RAX, floats.into());
        }
        match callee {
            Callee::Symbol(symbol) => self.call_symbol(symbol),
            Callee::Cell(cell) if self.linkage().is_direct(cell) => {
                self.code().unary(
                    x86::CALL_INDIRECT,
                    Type::I32,
                    Place::Relative(Referent::Symbol(cell), 0),
                );
            }
            Callee::Cell(cell) => {
                let out = &mut self.allocator.out;
                out.linkage.address(&mut out.code, R11, cell);
                self.code().unary(x86::CALL_INDIRECT, Type::I32, Place::at(R11, 0));
            }
            Callee::Register => self.code().unary(x86::CALL_INDIRECT, Type::I32, R11),
        }
        let mut registers = Assignment::results();
        for result in self.function.results_of(call) {
            let register =
                registers.take(self.insts.ty(result)).expect("the verifier bounds the count");
            self.allocator.receive(result, register);
        }
    }

    /// The hot path gets one jump, and its registers are left alone.
    pub(super) fn call_if(
        &mut self,
        position: Value,
        flags: Flags,
        returns: bool,
        callee: SymbolId,
        arguments: Transfers,
    ) {
        self.jump_to_stub(flags);
        self.in_stub(|this, resume| {
            if returns {
                this.call_preserving(position, callee, arguments);
                this.code().jump(None, resume);
            } else {
                this.allocator.transfer(this.selection.transfers(arguments));
                this.clear_upper_halves(position);
                // A call that checks share would have only one line in a debugger's backtrace.
                if this.is_described {
                    this.call_symbol(callee);
                    this.code().plain(x86::UD2);
                } else {
                    let shared = this.fragments().failure(callee);
                    this.code().jump(None, (shared, 0));
                }
            }
        });
    }

    fn call_preserving(&mut self, position: Value, callee: SymbolId, arguments: Transfers) {
        self.frame().require();
        let live = self.allocator.exposed_to_call();
        let (general, floats) = (live & Registers::GENERAL, live & Registers::FLOAT);
        let float_bytes: u32 = floats.map(|it| self.allocator.width_in(it).bytes()).sum();
        let bytes = (8 * general.size() + float_bytes).next_multiple_of(16) - 8 * general.size();

        general.for_each(|register| self.code().push(register));
        if bytes != 0 {
            self.code().alu_immediate(Alu::Sub, Type::I64, RSP, bytes as i32);
        }
        self.at_stack_top(floats, Assembler::store_as);
        self.allocator.transfer(self.selection.transfers(arguments));
        self.clear_upper_halves(position);
        self.call_symbol(callee);
        self.at_stack_top(floats, |code, width, place, register| {
            code.load_as(width, register, place)
        });
        if bytes != 0 {
            self.release(bytes);
        }
        general.rev().for_each(|register| self.code().pop(register));
    }

    /// Visits occupied registers, each with room for it above `rsp`.
    fn at_stack_top(
        &mut self,
        registers: Registers,
        visit: fn(&mut Assembler, Width, Place, Register),
    ) {
        let mut place = Place::at(RSP, 0);
        for register in registers {
            let width = self.allocator.width_in(register);
            visit(self.code(), width, place, register);
            place = place.plus(width.bytes() as i32);
        }
    }
}
