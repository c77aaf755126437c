//! Parallel moves: every source is read before any destination is written.
//!
//! A move is made once nothing else needs its destination. What then remains are cycles. No two
//! locations overlap, each is the destination of one move at most, and none is the scratch register.

use flan_plugin_api::ir::{Type, Value};

use super::Allocator;
use super::file::RegisterFile;
use crate::assembler::Place;
use crate::encoding as x86;
use crate::registers::{FLOAT_SCRATCH, RAX, RBP, REGISTER_COUNT, Register, Width};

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
    /// That of the value that is here now, if it has readers.
    width: Width,
}

#[derive(Default)]
pub(super) struct Moves {
    /// By location. Between parallel moves, none has a source or readers.
    pending: Vec<Pending>,
    destinations: Vec<Location>,
    /// Values that no move can overwrite: constants, addresses and the caller's stack arguments.
    last: Vec<(Location, Value)>,
}

impl Moves {
    #[inline]
    pub(super) fn add(&mut self, to: Location, from: Location, width: Width) {
        if to == from {
            return;
        }
        let needed = to.0.max(from.0) as usize + 1;
        if self.pending.len() < needed {
            self.pending.resize(needed, Pending::default());
        }
        self.pending[to.0 as usize].source = Some(from);
        let source = &mut self.pending[from.0 as usize];
        (source.readers, source.width) = (source.readers + 1, width);
        self.destinations.push(to);
    }

    #[inline]
    fn width(&self, source: Location) -> Width {
        self.pending[source.0 as usize].width
    }

    /// Takes the move into `to` off the list, and returns its source.
    #[inline]
    fn take(&mut self, to: Location) -> Option<Location> {
        let from = self.pending[to.0 as usize].source.take()?;
        self.pending[from.0 as usize].readers -= 1;
        Some(from)
    }
}

impl Allocator<'_> {
    /// Adds a move of `value`, which is in the register `from` or else in none.
    #[inline]
    pub(super) fn add_move(&mut self, to: Location, value: Value, from: Option<Register>) {
        let from = match from {
            Some(register) => register.into(),
            // A home above `rbp` is among the caller's stack arguments.
            None if self.insts.is_rematerialized(value) || self.values[value.index()].home > 0 => {
                return self.tables.moves.last.push((to, value));
            }
            None => self.home_location(value),
        };
        self.tables.moves.add(to, from, self.width(value));
    }

    /// Adds a move of `value` from wherever it is in `file`.
    #[inline]
    pub(super) fn add_move_from(&mut self, to: Location, value: Value, file: &RegisterFile) {
        let from = file.find(value, self.values[value.index()].register);
        self.add_move(to, value, from);
    }

    pub(super) fn home_location(&mut self, value: Value) -> Location {
        let offset = self.home_offset(value);
        Location(REGISTER_COUNT as u32 + self.out.frame.spill_number(offset))
    }

    #[inline]
    fn place_of(&self, location: Location) -> Place {
        match location.0.checked_sub(REGISTER_COUNT as u32) {
            None => Register(location.0 as u8).into(),
            Some(number) => Place::at(RBP, self.out.frame.spill_offset(number)),
        }
    }

    /// Makes the moves that have been added. This may change the flags.
    pub(super) fn emit_moves(&mut self) {
        let count = self.tables.moves.destinations.len();
        let mut made = 0;
        for index in 0..count {
            let mut to = self.tables.moves.destinations[index];
            while self.tables.moves.pending[to.0 as usize].readers == 0
                && let Some(from) = self.tables.moves.take(to)
            {
                self.emit_move(
                    self.tables.moves.width(from),
                    self.place_of(to),
                    self.place_of(from),
                );
                (to, made) = (from, made + 1);
            }
        }
        if made < count {
            (0..count).for_each(|index| self.emit_cycle(self.tables.moves.destinations[index]));
        }
        self.tables.moves.destinations.clear();

        for index in 0..self.tables.moves.last.len() {
            let (to, value) = self.tables.moves.last[index];
            match self.place_of(to) {
                Place::Register(to) => self.materialize(to, value),
                memory => self.materialize_in_memory(memory, value),
            }
        }
        self.tables.moves.last.clear();
    }

    #[inline(always)]
    fn emit_move(&mut self, width: Width, to: Place, from: Place) {
        match (to, from) {
            (Place::Register(to), _) => self.out.code.load_as(width, to, from),
            (_, Place::Register(from)) => self.out.code.store_as(width, to, from),
            _ => {
                for offset in (0..width.bytes() as i32).step_by(8) {
                    self.out.code.unary(x86::PUSH_MEMORY, Type::I32, from.plus(offset));
                    self.out.code.unary(x86::POP_MEMORY, Type::I32, to.plus(offset));
                }
            }
        }
    }

    /// Rotates the cycle through `first`, if there still is one.
    fn emit_cycle(&mut self, first: Location) {
        let mut to = first;
        // Whether the old value of `first` is in the scratch register, rather than in `to`.
        let mut saved = false;
        while let Some(from) = self.tables.moves.take(to) {
            let width = self.tables.moves.width(from);
            match (self.place_of(to), self.place_of(from)) {
                (place, _) if from == first && saved => {
                    self.out.code.store_as(width, place, FLOAT_SCRATCH)
                }
                _ if from == first => {}
                // An exchange passes the old value along the cycle, to end where it is wanted.
                (Place::Register(to), Place::Register(from))
                    if !(saved || to.is_float() || from.is_float()) =>
                {
                    self.out.code.op(x86::XCHG, to, from);
                }
                (to, from) => {
                    if !std::mem::replace(&mut saved, true) {
                        self.out.code.load_as(self.tables.moves.width(first), FLOAT_SCRATCH, to);
                    }
                    self.emit_move(width, to, from);
                }
            }
            to = from;
        }
    }

    /// Needs no free register: it borrows one for what is too large for an immediate.
    fn materialize_in_memory(&mut self, to: Place, value: Value) {
        let ty = self.insts.ty(value);
        if ty.is_vector() {
            self.materialize(FLOAT_SCRATCH, value);
            return self.out.code.store_as(Width::of(ty), to, FLOAT_SCRATCH);
        }
        if let Some(bits) = self.insts.constant(value)
            && let Ok(immediate) = i32::try_from(ty.sign_extend(bits))
        {
            return self.out.code.store_immediate(Type::I64, to, immediate);
        }
        self.out.code.push(RAX);
        self.materialize(RAX, value);
        self.out.code.store(to, RAX);
        self.out.code.pop(RAX);
    }
}
