//! Which register a value gets, and which value loses one.

use std::hint::select_unpredictable;

use flan_plugin_api::ir::Value;

use super::Allocator;
use crate::registers::{Register, Registers};

/// Outside a loop, a value is worth a preserved register that the prologue must save, if its block
/// runs on this share of the calls and it has this many uses besides its last.
const BUSY_FREQUENCY: f32 = 0.3;
const BUSY_USES: u8 = 3;
/// How far past a loop's end a use on its next turn is taken to be.
const NEXT_TURN: u64 = 4;
/// Further than any position, for a value that the loop does not use at all.
const AFTER_THE_LOOP: u64 = 1 << 32;

impl Allocator<'_> {
    #[inline(always)]
    pub(super) fn free(&self, among: Registers) -> Registers {
        among & !self.file.occupied & !self.locked
    }

    #[inline(always)]
    pub(super) fn preferred(&self, value: Value) -> Registers {
        let state = &self.values[value.index()];
        let shared = self.values[state.leader as usize].preferred;
        select_unpredictable((state.leader != 0) & !shared.is_empty(), shared, state.preferred)
    }

    /// Finds a register for a value, evicting another value if need be.
    #[inline]
    pub(super) fn allocate(&mut self, value: Value) -> Register {
        let free = self.make_room(Registers::of(self.insts.ty(value)));
        self.choose(value, free)
    }

    /// The free registers of a class, of which there will be one at least.
    #[inline(always)]
    pub(super) fn make_room(&mut self, class: Registers) -> Registers {
        let free = self.free(class);
        if free.is_empty() { self.evict_one(class).set() } else { free }
    }

    /// The best of some free registers for a value.
    #[inline(always)]
    pub(super) fn choose(&mut self, value: Value, free: Registers) -> Register {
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
    pub(super) fn ordinary(&self, free: Registers) -> Registers {
        free.preferring(!self.reserved)
            .preferring(self.out.frame.usable())
            .preferring(Registers::VOLATILE)
    }

    /// A register that calls keep, if it is better than the stack for a value. Using a new one costs a
    /// push and a pop on every path, where a spill costs as much only on the paths that need it.
    pub(super) fn preserved_for(&self, value: Value, free: Registers) -> Option<Register> {
        let in_loop = self.block_flow.innermost != 0 && self.block_flow.frequency > 1.0;
        let busy = self.block_flow.frequency > BUSY_FREQUENCY
            && self.values[value.index()].use_count >= BUSY_USES;
        let affordable = if in_loop || busy { free } else { free & self.out.frame.usable() };
        let preserved = affordable & Registers::PRESERVED;
        preserved.preferring(!self.reserved).preferring(self.out.frame.usable()).lowest()
    }

    /// The unlocked register whose value can best be done without, and how soon it is needed.
    pub(super) fn victim(&self, class: Registers) -> Option<(Register, u64)> {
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
            _ if state.seen >= around.start => u64::from(around.end) + NEXT_TURN,
            next_use => next_use + AFTER_THE_LOOP,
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
    pub(super) fn evict(&mut self, register: Register) {
        let (value, dirty) = (self.file.value(register), self.file.dirty.has(register));
        if !self.spill_before_loop(value, dirty) && dirty {
            self.spill(register, value);
        }
        self.file.remove(register);
        self.dying &= !register.set();
    }

    #[inline]
    pub(super) fn spill(&mut self, register: Register, value: Value) {
        let home = self.home(value);
        self.out.code.store_as(self.width(value), home, register);
        self.values[value.index()].seen = self.current.0;
    }
}
