//! Parallel moves: every source is read before any destination is written.
//!
//! A move is made once nothing else needs its destination. What then remains are cycles.

use flan_plugin_api::ir::{Opcode, Type, Value};

use super::RegisterFile;
use crate::assembler::Place;
use crate::encoding as x86;
use crate::generator::Generator;
use crate::liveness::is_rematerialized;
use crate::registers::{FLOAT_SCRATCH, RAX, RBP, REGISTER_COUNT, Register};
use crate::select::constant_bits;
use crate::select::node::Transfers;

/// A register's number, or after those a spill slot's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Location(u32);

impl From<Register> for Location {
    #[inline]
    fn from(register: Register) -> Self {
        Self(register.0.into())
    }
}

/// What is pending for one location.
#[derive(Clone, Copy, Default)]
struct Pending {
    source: Option<Location>,
    readers: u32,
}

#[derive(Default)]
pub(super) struct Moves {
    /// By location. It is all default between parallel moves.
    pending: Vec<Pending>,
    destinations: Vec<Location>,
    /// Values that no move can overwrite: constants, addresses and the caller's stack arguments.
    last: Vec<(Location, Value)>,
}

impl Moves {
    #[inline]
    fn add(&mut self, to: Location, from: Location) {
        if to == from {
            return;
        }
        let needed = to.0.max(from.0) as usize + 1;
        if self.pending.len() < needed {
            self.pending.resize(needed, Pending::default());
        }
        self.pending[to.0 as usize].source = Some(from);
        self.pending[from.0 as usize].readers += 1;
        self.destinations.push(to);
    }

    /// Takes the move into `to` off the list, and returns its source.
    #[inline]
    fn take(&mut self, to: Location) -> Option<Location> {
        let from = self.pending[to.0 as usize].source.take()?;
        self.pending[from.0 as usize].readers -= 1;
        Some(from)
    }
}

impl Generator<'_> {
    #[inline]
    pub(super) fn add_register_move(&mut self, to: Register, from: Register) {
        self.allocation.moves.add(to.into(), from.into());
    }

    /// Adds a move of `value`, which is in the register `from` or else in none.
    #[inline]
    pub(super) fn add_move(&mut self, to: Location, value: Value, from: Option<Register>) {
        let from = match from {
            Some(register) => register.into(),
            None if is_rematerialized(self.inst(value)) || self.values[value.index()].home > 0 => {
                return self.allocation.moves.last.push((to, value));
            }
            None => self.home_location(value),
        };
        self.allocation.moves.add(to, from);
    }

    /// Adds a move of `value` from wherever it is in `file`.
    #[inline]
    pub(super) fn add_move_from(&mut self, to: Location, value: Value, file: &RegisterFile) {
        let from = file.find(value, self.values[value.index()].register);
        self.add_move(to, value, from);
    }

    /// Adds the moves that a convention asks for.
    #[inline]
    pub fn add_transfers(&mut self, Transfers { start, end }: Transfers) {
        for transfer in &self.selection.transfers[start as usize..end as usize] {
            self.add_move(
                transfer.register.into(),
                transfer.value,
                self.register_of(transfer.value),
            );
        }
    }

    pub(super) fn home_location(&mut self, value: Value) -> Location {
        let offset = self.home_offset(value);
        Location(REGISTER_COUNT as u32 + self.frame.spill_number(offset))
    }

    #[inline]
    fn place_of(&self, location: Location) -> Place {
        match location.0.checked_sub(REGISTER_COUNT as u32) {
            None => Register(location.0 as u8).into(),
            Some(number) => Place::at(RBP, self.frame.spill_offset(number)),
        }
    }

    /// Makes the moves that have been added. This may change the flags.
    pub fn emit_moves(&mut self) {
        let count = self.allocation.moves.destinations.len();
        let mut made = 0;
        for index in 0..count {
            let mut to = self.allocation.moves.destinations[index];
            while self.allocation.moves.pending[to.0 as usize].readers == 0
                && let Some(from) = self.allocation.moves.take(to)
            {
                self.emit_move(self.place_of(to), self.place_of(from));
                (to, made) = (from, made + 1);
            }
        }
        if made < count {
            (0..count).for_each(|index| self.emit_cycle(self.allocation.moves.destinations[index]));
        }
        self.allocation.moves.destinations.clear();

        for index in 0..self.allocation.moves.last.len() {
            let (to, value) = self.allocation.moves.last[index];
            match self.place_of(to) {
                Place::Register(to) => self.materialize(to, value),
                memory => self.materialize_in_memory(memory, value),
            }
        }
        self.allocation.moves.last.clear();
    }

    #[inline(always)]
    fn emit_move(&mut self, to: Place, from: Place) {
        match (to, from) {
            (Place::Register(to), _) => self.code.load(to, from),
            (_, Place::Register(from)) => self.code.store(to, from),
            _ => {
                self.code.unary(x86::PUSH_MEMORY, Type::I32, from);
                self.code.unary(x86::POP_MEMORY, Type::I32, to);
            }
        }
    }

    /// Rotates the cycle through `first`, if there still is one.
    fn emit_cycle(&mut self, first: Location) {
        let mut to = first;
        // Whether the old value of `first` is in the scratch register, rather than in `to`.
        let mut saved = false;
        while let Some(from) = self.allocation.moves.take(to) {
            match (self.place_of(to), self.place_of(from)) {
                (place, _) if from == first && saved => self.code.store(place, FLOAT_SCRATCH),
                _ if from == first => {}
                // An exchange passes the old value along the cycle, to end where it is wanted.
                (Place::Register(to), Place::Register(from))
                    if !(saved || to.is_float() || from.is_float()) =>
                {
                    self.code.op(x86::XCHG, to, from);
                }
                (to, from) => {
                    if !std::mem::replace(&mut saved, true) {
                        self.code.load(FLOAT_SCRATCH, to);
                    }
                    self.emit_move(to, from);
                }
            }
            to = from;
        }
    }

    /// Needs no free register: it borrows one for what is too large for an immediate.
    fn materialize_in_memory(&mut self, to: Place, value: Value) {
        let inst = self.inst(value);
        if inst.opcode == Opcode::CONSTANT
            && let Ok(immediate) = i32::try_from(inst.ty.sign_extend(constant_bits(inst)))
        {
            return self.code.store_immediate(Type::I64, to, immediate);
        }
        self.code.push(RAX);
        self.materialize(RAX, value);
        self.code.store(to, RAX);
        self.code.pop(RAX);
    }
}
