//! Register allocation, done on the way through the code.
//!
//! A live value is in at most one register. Three invariants make the rest work:
//!
//! - A live value that is in no register, or in one that is not dirty, is in its spill slot. So a
//!   value is stored only on the paths that evict it, and once at most on each.
//! - Each terminator leaves a snapshot of the registers. A block's entry state is chosen when all
//!   its forward edges are known, and the edges then get code to conform ([`joins`]).
//! - The edges into a loop's header get their code only when the loop ends. Until then the
//!   header's state can be revised, which is how spills move out of loops ([`loops`]).

mod joins;
mod loops;
mod moves;

use std::hint::select_unpredictable;

use flan_plugin_api::ir::{Function, Opcode, SlotId, SymbolId, Type, Value};

use crate::assembler::Place;
use crate::encoding as x86;
use crate::generator::Generator;
use crate::liveness::is_rematerialized;
use crate::registers::{RBP, REGISTER_COUNT, Register, Registers};
use crate::select::constant_bits;

const NO_VALUE: Value = Value(u32::MAX);

/// What the registers hold at some point.
#[derive(Clone, Copy)]
pub struct RegisterFile {
    /// A free register may still name a value that has died, which nothing asks for again.
    holds: [Value; REGISTER_COUNT],
    pub occupied: Registers,
    /// Of the occupied ones, those whose value is not in its spill slot.
    dirty: Registers,
}

impl RegisterFile {
    pub const EMPTY: Self = Self {
        holds: [NO_VALUE; REGISTER_COUNT],
        occupied: Registers::NONE,
        dirty: Registers::NONE,
    };

    #[inline(always)]
    fn value(&self, register: Register) -> Value {
        self.holds[register.index()]
    }

    /// Finds a value, looking first in `likely`.
    #[inline]
    fn find(&self, value: Value, likely: Register) -> Option<Register> {
        if self.value(likely) == value {
            return Some(likely);
        }
        self.occupied.into_iter().find(|&register| self.value(register) == value)
    }

    #[inline(always)]
    fn insert(&mut self, register: Register, value: Value, dirty: bool) {
        self.holds[register.index()] = value;
        self.occupied |= register.set();
        self.dirty = if dirty { self.dirty | register.set() } else { self.dirty & !register.set() };
    }

    #[inline(always)]
    fn remove(&mut self, register: Register) {
        self.holds[register.index()] = NO_VALUE;
        self.occupied &= !register.set();
    }
}

/// The allocator's tables, which keep their capacity from one function to the next.
#[derive(Default)]
pub struct Allocation {
    snapshots: Vec<RegisterFile>,
    joins: joins::Joins,
    loops: loops::Loops,
    moves: moves::Moves,
}

impl Allocation {
    pub fn start(&mut self, function: &Function) {
        self.snapshots.clear();
        self.joins.start(function);
    }
}

impl Generator<'_> {
    /// Starts a node: locks the registers that it reads, and notes which of them it frees.
    #[inline(always)]
    pub fn take_uses(&mut self, first_use: u32) {
        let (later, uses) = self.uses.split_at(first_use as usize);
        (self.uses, self.node_uses) = (later, uses);
        let (mut locked, mut dying) = (Registers::NONE, Registers::NONE);
        for used in uses.iter().rev() {
            let state = &mut self.values[used.value.index()];
            (state.next_use, state.seen) = (used.next, self.current.0);
            let register = state.register.set_if(self.file.value(state.register) == used.value);
            locked |= register;
            dying |= select_unpredictable(used.kills, register, Registers::NONE);
        }
        (self.locked, self.dying) = (locked, dying);
    }

    /// Ends a node.
    #[inline(always)]
    pub fn release_operands(&mut self) {
        self.free_dying();
        self.locked = Registers::NONE;
    }

    #[inline(always)]
    fn free_dying(&mut self) {
        let dying = std::mem::take(&mut self.dying);
        self.file.occupied &= !dying;
        self.locked &= !dying;
    }

    /// Whether the current node is an operand's last use on this path.
    fn dies(&self, value: Value) -> bool {
        self.node_uses.iter().any(|used| used.value == value && used.kills)
    }

    /// A value's register as a set, which is empty if it is in none.
    #[inline(always)]
    pub fn holder(&self, value: Value) -> Registers {
        let register = self.values[value.index()].register;
        register.set_if(self.file.value(register) == value)
    }

    #[inline(always)]
    pub fn register_of(&self, value: Value) -> Option<Register> {
        let register = self.values[value.index()].register;
        (self.file.value(register) == value).then_some(register)
    }

    /// Puts an operand in a register.
    #[inline(always)]
    pub fn read(&mut self, value: Value) -> Register {
        self.register_of(value).unwrap_or_else(|| self.fetch(value))
    }

    fn fetch(&mut self, value: Value) -> Register {
        let inst = *self.inst(value);
        if is_rematerialized(&inst) {
            let register = self.temporary(Registers::of(inst.ty));
            self.materialize(register, value);
            return register;
        }
        let register = self.allocate(value);
        let home = self.home(value);
        self.code.load(register, home);
        self.hold(register, value, false);
        if self.dies(value) {
            self.dying |= register.set();
        }
        register
    }

    /// Puts an operand in a register or leaves it in memory, whichever is cheaper.
    #[inline(always)]
    pub fn place(&mut self, value: Value) -> Place {
        match self.register_of(value) {
            Some(register) => register.into(),
            None => self.place_elsewhere(value),
        }
    }

    fn place_elsewhere(&mut self, value: Value) -> Place {
        let inst = *self.inst(value);
        if inst.opcode == Opcode::CONSTANT && inst.ty.is_float() {
            return self.linkage.constant(constant_bits(&inst));
        }
        let state = &self.values[value.index()];
        let worth_loading = !self.dies(value)
            && state.next_use < self.block_end()
            && !(self.free(Registers::of(inst.ty)) & self.frame.usable()).is_empty();
        if worth_loading || is_rematerialized(&inst) {
            self.fetch(value).into()
        } else {
            self.home(value)
        }
    }

    /// Copies a value to a register, without recording that it is there.
    #[inline(always)]
    pub fn copy_to(&mut self, register: Register, value: Value) {
        match self.register_of(value) {
            Some(from) => self.code.load(register, from),
            None => self.materialize(register, value),
        }
    }

    /// Gets a value that is in no register.
    fn materialize(&mut self, register: Register, value: Value) {
        let inst = *self.inst(value);
        match inst.opcode {
            Opcode::CONSTANT => match constant_bits(&inst) {
                0 if register.is_float() || !self.flags_live => self.code.clear_register(register),
                bits if register.is_float() => {
                    self.code.load(register, self.linkage.constant(bits))
                }
                bits => self.code.constant(register, bits),
            },
            Opcode::SYMBOL_ADDRESS => {
                self.linkage.address(&mut self.code, register, SymbolId(inst.a))
            }
            Opcode::SLOT_ADDRESS => {
                self.code.op(x86::LEA.wide(), register, self.frame.slot(SlotId(inst.a)));
            }
            _ => {
                let home = self.home(value);
                self.code.load(register, home);
            }
        }
    }

    /// A value's spill slot.
    #[inline]
    fn home(&mut self, value: Value) -> Place {
        Place::at(RBP, self.home_offset(value))
    }

    #[inline]
    fn home_offset(&mut self, value: Value) -> i32 {
        let state = &mut self.values[value.index()];
        if state.home == 0 {
            state.home = self.frame.spill_slot(value.0, state.end);
        }
        state.home
    }

    /// A register for the current node's own use. [`Self::define`] may reuse it.
    #[inline]
    pub fn temporary(&mut self, class: Registers) -> Register {
        let free = self.make_room(class);
        let register = self.ordinary(free).lowest().expect("some register is free");
        self.lock_temporary(register);
        register
    }

    #[inline(always)]
    fn lock_temporary(&mut self, register: Register) {
        self.locked |= register.set();
        self.dying |= register.set();
        self.frame.note_use(register);
    }

    /// A register for the result of an instruction that reads all its operands first.
    #[inline(always)]
    pub fn define(&mut self) -> Register {
        self.free_dying();
        self.define_apart()
    }

    /// A register for the result that no operand is in.
    #[inline]
    pub fn define_apart(&mut self) -> Register {
        let register = self.allocate(self.current);
        self.bind(register, self.current);
        register
    }

    /// A register for the result of an instruction that overwrites `operand`, holding `operand`.
    #[inline(always)]
    pub fn define_over(&mut self, operand: Value) -> Register {
        match (self.holder(operand) & self.overwritable()).lowest() {
            Some(register) => self.define_in(register),
            None => self.define_as_copy(operand),
        }
    }

    pub fn define_as_copy(&mut self, operand: Value) -> Register {
        let register = self.define_apart();
        self.copy_to(register, operand);
        register
    }

    /// The operands' registers that the result may take, unless it has a better one to go to.
    /// Moving now costs no more than moving later, when it could need a jump too.
    #[inline(always)]
    pub fn overwritable(&self) -> Registers {
        let has_better = !self.free(self.preferred(self.current)).is_empty();
        select_unpredictable(has_better, Registers::NONE, self.dying)
    }

    /// Takes what the node has left in one of its temporaries or dying operands as its result.
    #[inline(always)]
    pub fn define_in(&mut self, register: Register) -> Register {
        self.dying &= !register.set();
        self.bind(register, self.current);
        register
    }

    /// Records a value's definition in a register.
    #[inline(always)]
    pub fn bind(&mut self, register: Register, value: Value) {
        self.hold(register, value, true);
        let state = &self.values[value.index()];
        if state.end == 0 {
            self.dying |= register.set();
        } else if state.leader != 0 {
            let shared = &mut self.values[state.leader as usize].preferred;
            *shared = select_unpredictable(shared.is_empty(), register.set(), *shared);
        }
    }

    #[inline(always)]
    fn hold(&mut self, register: Register, value: Value, dirty: bool) {
        self.file.insert(register, value, dirty);
        self.values[value.index()].register = register;
        self.locked |= register.set();
        self.frame.note_use(register);
    }

    #[inline(always)]
    fn free(&self, among: Registers) -> Registers {
        among & !self.file.occupied & !self.locked
    }

    #[inline(always)]
    pub fn preferred(&self, value: Value) -> Registers {
        let state = &self.values[value.index()];
        let shared = self.values[state.leader as usize].preferred;
        select_unpredictable((state.leader != 0) & !shared.is_empty(), shared, state.preferred)
    }

    /// Finds a register for a value, evicting another value if need be.
    #[inline]
    fn allocate(&mut self, value: Value) -> Register {
        let free = self.make_room(Registers::of(self.inst(value).ty));
        self.choose(value, free)
    }

    /// The free registers of a class, of which there will be one at least.
    #[inline(always)]
    fn make_room(&mut self, class: Registers) -> Registers {
        let free = self.free(class);
        if free.is_empty() { self.evict_one(class).set() } else { free }
    }

    /// The best of some free registers for a value.
    #[inline(always)]
    fn choose(&mut self, value: Value, free: Registers) -> Register {
        let preferred = self.preferred(value) & free;
        if self.values[value.index()].crosses_call
            && (preferred & Registers::PRESERVED).is_empty()
            && let Some(register) = self.preserved_for(value, free)
        {
            return register;
        }
        // Longer lives go from the top, away from the registers that instructions insist on.
        let chosen = preferred.lowest().or_else(|| self.ordinary(free).highest());
        chosen.expect("some register is free")
    }

    /// Narrows a choice to the registers that cost nothing and that the loop will not want back.
    #[inline(always)]
    fn ordinary(&self, free: Registers) -> Registers {
        free.preferring(!self.reserved)
            .preferring(self.frame.usable())
            .preferring(Registers::VOLATILE)
    }

    /// A register that calls keep, if it is better than the stack for a value. The first use of
    /// one costs a store and a load on every path, just what a spill costs on one.
    fn preserved_for(&self, value: Value, free: Registers) -> Option<Register> {
        let in_loop = self.block_flow.innermost != 0 && self.block_flow.frequency > 1.0;
        let busy = self.block_flow.frequency > 0.3 && self.values[value.index()].use_count >= 3;
        let affordable = if in_loop || busy { free } else { free & self.frame.usable() };
        let preserved = affordable & Registers::PRESERVED;
        preserved.preferring(!self.reserved).preferring(self.frame.usable()).lowest()
    }

    /// The unlocked register whose value can best be done without, and how soon it is needed.
    fn victim(&self, class: Registers) -> Option<(Register, u64)> {
        let candidates = class & self.file.occupied & !self.locked;
        candidates.map(|register| (register, self.dispensability(register))).max_by_key(|it| it.1)
    }

    /// Belady's rule, the distance to the next use, with loops taken into account.
    #[inline]
    fn dispensability(&self, register: Register) -> u64 {
        let value = self.file.value(register);
        let (state, around) = (&self.values[value.index()], self.innermost);
        let invariant = value.0 < around.start;
        let next_use = match u64::from(state.next_use) {
            next_use if state.next_use <= around.end || !invariant => next_use,
            _ if state.seen >= around.start => u64::from(around.end) + 4,
            next_use => next_use + (1 << 32),
        };
        let distance = next_use.saturating_sub(self.current.0.into());
        // One that would have to be stored here costs twice as much.
        if invariant || !self.file.dirty.has(register) { 2 * distance } else { distance }
    }

    #[inline(never)]
    fn evict_one(&mut self, class: Registers) -> Register {
        let (register, _) = self.victim(class).expect("a node locks only a few registers");
        self.evict(register);
        register
    }

    /// Frees a register, whose value lives on in memory. The register itself is not changed.
    fn evict(&mut self, register: Register) {
        let (value, dirty) = (self.file.value(register), self.file.dirty.has(register));
        if !self.spill_before_loop(value, dirty) && dirty {
            self.spill(register, value);
        }
        self.file.remove(register);
        self.dying &= !register.set();
    }

    #[inline]
    fn spill(&mut self, register: Register, value: Value) {
        let home = self.home(value);
        self.code.store(home, register);
        self.values[value.index()].seen = self.current.0;
    }

    /// Makes temporaries of particular registers. Call it before placing any operand.
    pub fn claim(&mut self, registers: Registers) {
        let operands = self.locked;
        self.locked |= registers;
        for from in registers & self.file.occupied {
            let (value, free) = (self.file.value(from), self.free(Registers::GENERAL));
            if free.is_empty() {
                self.evict(from);
                continue;
            }
            let to = self.choose(value, free);
            self.code.load(to, from);
            self.relocate(from, to);
            if self.dying.has(from) {
                self.dying |= to.set();
            }
            if !operands.has(from) {
                self.locked &= !to.set();
            }
        }
        self.dying |= registers;
    }

    /// Claims `register` and `others`, with a copy of `value` in `register`.
    pub fn claim_with(&mut self, register: Register, value: Value, others: Registers) {
        let in_place = self.register_of(value) == Some(register);
        if in_place && self.dying.has(register) {
            return self.claim(others);
        }
        self.claim(others | register.set());
        if !in_place {
            self.copy_to(register, value);
        }
    }

    #[inline]
    fn relocate(&mut self, from: Register, to: Register) {
        let (value, dirty) = (self.file.value(from), self.file.dirty.has(from));
        self.file.remove(from);
        self.hold(to, value, dirty);
    }

    /// Gets what outlives a call out of the registers that it overwrites. Moves are added to the
    /// pending ones, which must already have found the arguments.
    pub fn vacate_for_call(&mut self) {
        self.release_operands();
        let usual = self.innermost.is_usual(self.block_flow.frequency);
        for from in self.file.occupied & Registers::VOLATILE {
            let value = self.file.value(from);
            // A value from before the loop is better stored there, and only reloaded here.
            let movable = usual && !from.is_float() && value.0 >= self.innermost.start;
            let free = if movable { self.free(Registers::PRESERVED) } else { Registers::NONE };
            match self.preserved_for(value, free) {
                Some(to) => {
                    self.add_register_move(to, from);
                    self.relocate(from, to);
                }
                None => self.evict(from),
            }
        }
    }

    /// A temporary that holds a narrow operand extended to 64 bits, or a wide operand's own place.
    pub fn read_extended(&mut self, value: Value, signed: bool) -> Place {
        let (ty, place) = (self.inst(value).ty, self.place(value));
        if ty == Type::I64 {
            return place;
        }
        let extended = self.temporary(Registers::GENERAL);
        self.code.op(x86::extend(ty, signed), extended, place);
        extended.into()
    }
}
