//! Register allocation, done on the way through the code.
//!
//! The generator tells the [`Allocator`] where each node and block starts and ends. Within a node it
//! asks for operands, temporaries and the result (`operands`), or for a convention's registers
//! (`calls`). The allocator writes whatever loads, stores and moves that takes, and the code of every
//! edge. It knows no instruction but those.
//!
//! A live value is in at most one register. These invariants make the rest work:
//!
//! - A live value that is in no register, or in one that is not dirty, is in its spill slot, unless
//!   it is rematerialised. So a value is stored only on the paths that evict it, and once at most on
//!   each. Every move of it copies its whole [`Width`].
//! - Within a node, a register that has been handed out is `locked`, and is not handed out again
//!   until [`Allocator::define`] frees those that are `dying`. Between nodes, both sets are empty.
//! - Each terminator leaves a snapshot of the registers. A block's entry state is chosen when all
//!   its forward edges are known, and the edges then get code to conform (`joins`).
//! - The edges into a loop's header get their code only when the loop ends. Until then the
//!   header's state can be revised, which is how spills move out of loops (`loops`).
//!
//! In return the generator must ask for registers only in code that always runs, never in a stub or
//! under a jump of its own, and must say when the flags are live ([`Allocator::keeping_flags`]).

mod calls;
mod choose;
mod file;
mod joins;
mod loops;
mod moves;
mod operands;

use std::hint::select_unpredictable;

use flan_plugin_api::ir::{Function, Value};

use self::file::RegisterFile;
use crate::assembler::{Assembler, Place};
use crate::flow::{BlockFlow, Flow, Loop};
use crate::frame::Frame;
use crate::layout::Fragments;
use crate::linkage::Linkage;
use crate::liveness::{BlockEntry, Liveness, Use, ValueState};
use crate::registers::{RBP, Register, Registers, Width};
use crate::view::Insts;

/// Where a function's code goes. The allocator and the generator both write there.
pub struct Output<'a> {
    /// Owned for the sweep, as `frame` is, since a reference would cost a load on every access.
    pub code: Assembler,
    pub frame: Frame,
    pub fragments: &'a mut Fragments,
    pub linkage: &'a mut Linkage,
}

/// The allocator's tables, which keep their capacity from one function to the next.
#[derive(Default)]
pub struct Tables {
    snapshots: Vec<RegisterFile>,
    joins: joins::Joins,
    loops: loops::Loops,
    moves: moves::Moves,
}

pub struct Allocator<'a> {
    pub out: Output<'a>,

    function: &'a Function,
    insts: Insts<'a>,
    flow: &'a Flow,
    values: &'a mut [ValueState],
    entries: &'a [BlockEntry],
    /// The uses still to come, last first.
    uses: &'a [Use],
    /// For each block, where its uses end among those.
    uses_from: &'a [u32],
    tables: &'a mut Tables,

    block: u32,
    block_flow: BlockFlow,
    innermost: &'a Loop,
    /// Those that the innermost loop's back edge expects to find values in.
    reserved: Registers,
    file: RegisterFile,

    /// The current node's position, and the value that it defines.
    current: Value,
    node_uses: &'a [Use],
    /// Those that the current node reads or writes.
    locked: Registers,
    /// Those that become free once the current node has read them.
    dying: Registers,
    /// The current node has yet to test the flags.
    flags_live: bool,
}

impl<'a> Allocator<'a> {
    /// Starts at the top of the entry block.
    pub fn new(
        function: &'a Function,
        flow: &'a Flow,
        liveness: &'a mut Liveness,
        tables: &'a mut Tables,
        out: Output<'a>,
    ) -> Self {
        tables.snapshots.clear();
        tables.joins.start(function);
        Self {
            out,
            function,
            insts: Insts::of(function),
            flow,
            values: &mut liveness.values,
            entries: &liveness.entries,
            uses: &liveness.uses,
            uses_from: &liveness.uses_from,
            tables,
            block: 0,
            block_flow: flow.blocks[0],
            innermost: &flow.loops[0],
            reserved: Registers::NONE,
            file: RegisterFile::EMPTY,
            current: Value(0),
            node_uses: &[],
            locked: Registers::NONE,
            dying: Registers::NONE,
            flags_live: false,
        }
    }

    /// Starts the node that defines `value`: locks the registers that it reads, and notes which of
    /// them it frees.
    #[inline(always)]
    pub fn start_node(&mut self, value: Value, first_use: u32) {
        let (later, uses) = self.uses.split_at(first_use as usize);
        (self.current, self.uses, self.node_uses) = (value, later, uses);
        let (mut locked, mut dying) = (Registers::NONE, Registers::NONE);
        for used in uses.iter().rev() {
            let state = &mut self.values[used.value.index()];
            (state.next_use, state.seen) = (used.next, value.0);
            let register = state.register.set_if(self.file.value(state.register) == used.value);
            locked |= register;
            dying |= select_unpredictable(used.kills, register, Registers::NONE);
        }
        (self.locked, self.dying) = (locked, dying);
    }

    #[inline(always)]
    pub fn end_node(&mut self) {
        self.free_dying();
        self.locked = Registers::NONE;
    }

    /// Makes requests whose code leaves the flags alone.
    #[inline(always)]
    pub fn keeping_flags<T>(&mut self, requests: impl FnOnce(&mut Self) -> T) -> T {
        self.flags_live = true;
        let answer = requests(self);
        self.flags_live = false;
        answer
    }

    #[inline(always)]
    pub fn register_of(&self, value: Value) -> Option<Register> {
        let register = self.values[value.index()].register;
        (self.file.value(register) == value).then_some(register)
    }

    /// A value's register as a set, which is empty if it is in none.
    #[inline(always)]
    fn holder(&self, value: Value) -> Registers {
        let register = self.values[value.index()].register;
        register.set_if(self.file.value(register) == value)
    }

    #[inline(always)]
    fn width(&self, value: Value) -> Width {
        Width::of(self.insts.ty(value))
    }

    #[inline(always)]
    fn free_dying(&mut self) {
        let dying = std::mem::take(&mut self.dying);
        self.file.occupied &= !dying;
        self.locked &= !dying;
    }

    /// Records a value's definition in a register.
    #[inline(always)]
    fn bind(&mut self, register: Register, value: Value) {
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
        self.out.frame.note_use(register);
    }

    #[inline]
    fn relocate(&mut self, from: Register, to: Register) {
        let (value, dirty) = (self.file.value(from), self.file.dirty.has(from));
        self.file.remove(from);
        self.hold(to, value, dirty);
    }

    /// A value's spill slot.
    #[inline]
    fn home(&mut self, value: Value) -> Place {
        Place::at(RBP, self.home_offset(value))
    }

    #[inline]
    fn home_offset(&mut self, value: Value) -> i32 {
        let (width, state) = (self.width(value), &mut self.values[value.index()]);
        if state.home == 0 {
            state.home = self.out.frame.spill_slot(width, value.0, state.end);
        }
        state.home
    }
}
