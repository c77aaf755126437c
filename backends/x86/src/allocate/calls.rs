//! Values that a calling convention puts in particular places.

use flan_plugin_api::ir::Value;

use super::Allocator;
use crate::registers::{Register, Registers, Width};
use crate::select::node::Transfer;

impl Allocator<'_> {
    /// Records that a parameter, or a result of the current call, has arrived in a register.
    #[inline(always)]
    pub fn receive(&mut self, value: Value, register: Register) {
        self.bind(register, value);
    }

    /// Records that a parameter is among the caller's stack arguments, at this offset from `rbp`.
    pub fn receive_on_stack(&mut self, parameter: Value, offset: i32) {
        self.values[parameter.index()].home = offset;
    }

    /// Starts a node that computes a parameter, and has no operand.
    pub fn start_parameter(&mut self, parameter: Value) {
        self.current = parameter;
    }

    /// Copies values to registers, all at once. It records nothing, so it is for code that does not
    /// go on, or that puts back what it has overwritten. This may change the flags.
    #[inline]
    pub fn transfer(&mut self, transfers: &[Transfer]) {
        self.add_transfers(transfers);
        self.emit_moves();
    }

    /// Puts a call's arguments in their registers, and gets what outlives it out of those that it
    /// overwrites.
    #[inline]
    pub fn transfer_for_call(&mut self, arguments: &[Transfer]) {
        self.add_transfers(arguments);
        self.end_node();
        let usual = self.innermost.is_usual(self.block_flow.frequency);
        for from in self.file.occupied & Registers::VOLATILE {
            let value = self.file.value(from);
            // A value from before the loop is better stored there, and only reloaded here.
            let movable = usual && !from.is_float() && value.0 >= self.innermost.start;
            let free = if movable { self.free(Registers::PRESERVED) } else { Registers::NONE };
            match self.preserved_for(value, free) {
                Some(to) => {
                    self.tables.moves.add(to.into(), from.into(), Width::Word);
                    self.relocate(from, to);
                }
                None => self.evict(from),
            }
        }
        self.emit_moves();
    }

    /// The registers that a call would overwrite, and whose values outlive the current node.
    pub fn exposed_to_call(&self) -> Registers {
        self.file.occupied & !self.dying & Registers::VOLATILE
    }

    /// How much of an occupied register counts.
    pub fn width_in(&self, register: Register) -> Width {
        self.width(self.file.value(register))
    }

    #[inline]
    fn add_transfers(&mut self, transfers: &[Transfer]) {
        for &Transfer { value, register } in transfers {
            self.add_move(register.into(), value, self.register_of(value));
        }
    }
}
