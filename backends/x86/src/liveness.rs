//! Where each value is needed, found in the same backward sweep that selects instructions.
//!
//! Every value gets an interval, from its definition to its last use or the end of a loop that
//! uses it. An interval cannot tell that a value is dead in one arm of a branch, so up to 63
//! values at a time also borrow a bit in per-block live sets. That is exact for ordinary functions
//! and stays linear for huge ones. Erring towards "live" is always safe.
//!
//! It relies on the IR's order: a definition comes before its uses, and a loop is a run of blocks.
//! It keeps true, for the allocator:
//!
//! - A position is an instruction's index. A value is unused exactly if its `end` is 0.
//! - Each node's uses are one run of [`Liveness::uses`], and it reads no value that is not there,
//!   apart from constants and addresses.
//! - A use `kills` a value only if no path from there reads it again, round a loop included.

use flan_plugin_api::ir::{Block, Function, Value};

use crate::flow::{Flow, Loop};
use crate::registers::{Register, Registers};

/// The next use of a value that has none worth a register.
pub const NEVER: u32 = u32::MAX;

/// What is known of one value. Selection fills in the first group, and allocation the second.
#[derive(Clone, Copy, Default)]
pub struct ValueState {
    /// The last position of its interval, or 0 if it is unused.
    pub end: u32,
    /// The next position, in layout order, that wants it in a register.
    pub next_use: u32,
    /// The parameter that it flows into, whose `preferred` it shares; or 0.
    pub leader: u32,
    /// Where it would save a move.
    pub preferred: Registers,
    /// Its bit in live sets. Bit 0 means that it has none, and is always set.
    bit: u8,
    /// A call that probably runs comes within its interval.
    pub crosses_call: bool,
    /// How often it is read before the last time. It is only a guide, and wraps.
    pub use_count: u8,

    /// The register that last held it.
    pub register: Register,

    /// Its spill slot's offset from `rbp`, or 0.
    pub home: i32,
    /// The last position at which the code so far read it.
    pub seen: u32,
    /// Scratch for weighing it against others at a loop's header.
    pub weight: f32,
}

impl ValueState {
    /// Whether it is live into a block that comes after its definition.
    #[inline]
    pub fn is_live_at(&self, value: Value, entry: &BlockEntry) -> bool {
        self.end >= entry.start && (value.0 < entry.loop_start || entry.live >> self.bit & 1 != 0)
    }
}

/// One read of a value by a node.
#[derive(Clone, Copy)]
pub struct Use {
    pub value: Value,
    /// The value's `next_use` afterwards.
    pub next: u32,
    /// The value is dead afterwards.
    pub kills: bool,
    /// It is on a cold path, and no reason to keep the value in a register.
    pub weak: bool,
}

/// What is live into a block.
#[derive(Clone, Copy, Default)]
pub struct BlockEntry {
    pub start: u32,
    /// Live sets ignore back edges, so they say nothing of values defined before this.
    loop_start: u32,
    live: u64,
}

#[derive(Default)]
pub struct Liveness {
    pub values: Vec<ValueState>,

    /// Every use, last first.
    pub uses: Vec<Use>,
    /// For each block, how many uses were recorded when the sweep left it; then 0.
    pub uses_from: Vec<u32>,
    pub entries: Vec<BlockEntry>,
    live: u64,
    free_bits: u64,
    block_start: u32,
    innermost: Loop,
}

impl Liveness {
    pub fn start(&mut self, function: &Function) {
        self.values.clear();
        self.values.resize(function.insts.len(), ValueState::default());
        self.entries.clear();
        self.entries.resize(function.blocks.len(), BlockEntry::default());
        self.uses.clear();
        self.uses_from.clear();
        self.uses_from.resize(function.blocks.len() + 1, 0);
        self.free_bits = !1;
    }

    /// Begins at the bottom of a block.
    #[inline]
    pub fn open_block(&mut self, block: &Block, innermost: &Loop) {
        (self.live, self.block_start, self.innermost) = (1, block.start, *innermost);
    }

    /// Takes in what a later successor needs.
    #[inline]
    pub fn add_successor(&mut self, successor: usize) {
        self.live |= self.entries[successor].live;
    }

    /// Ends at the top of a block.
    #[inline]
    pub fn close_block(&mut self, index: usize, flow: &Flow) {
        let around = match flow.blocks[index].is_header() {
            true => &flow.loops[self.innermost.parent as usize],
            false => &self.innermost,
        };
        self.uses_from[index] = self.uses.len() as u32;
        self.entries[index] =
            BlockEntry { start: self.block_start, loop_start: around.start, live: self.live };
    }

    /// Tracks a constant or address only if it comes from before a loop that uses it, so that the
    /// loop's header can give it a spare register. No use kills it, as later ones go unrecorded.
    pub fn read_rematerialized(&mut self, value: Value, position: u32, weak: bool, flow: &Flow) {
        if value.0 < self.innermost.start || self.values[value.index()].end != 0 {
            self.read(value, position, weak, flow);
            self.uses.last_mut().expect("it was just recorded").kills = false;
        }
    }

    /// Records a use at `position`. Returns whether the value dies there.
    #[inline(always)]
    pub fn read(&mut self, value: Value, position: u32, weak: bool, flow: &Flow) -> bool {
        let state = &mut self.values[value.index()];
        let (mut next, mut kills) = (NEVER, true);
        if state.end != 0 {
            next = state.next_use;
            kills = (self.live >> state.bit & 1 == 0) & (value.0 >= self.innermost.start);
            self.live |= 1 << state.bit;
            state.use_count = state.use_count.wrapping_add(1);
        } else if value.0 >= self.block_start {
            state.end = position;
        } else {
            kills = self.begin_across_blocks(value, position, flow);
        }
        self.values[value.index()].next_use = if weak { next } else { position };
        self.uses.push(Use { value, next, kills, weak });
        kills
    }

    /// Meets the last use of a value from another block. Returns whether it dies there.
    fn begin_across_blocks(&mut self, value: Value, position: u32, flow: &Flow) -> bool {
        let state = &mut self.values[value.index()];
        // With no bit free this gives 0, the one that is always set.
        (state.end, state.bit) = (position, self.free_bits.trailing_zeros() as u8 % 64);
        self.free_bits &= !(1 << state.bit);
        self.live |= 1 << state.bit;
        let mut around = &self.innermost;
        while value.0 < around.start {
            state.end = around.end;
            around = &flow.loops[around.parent as usize];
        }
        value.0 >= self.innermost.start
    }

    /// Passes a value's definition. `next_call` is where the next likely call is.
    #[inline(always)]
    pub fn define(&mut self, value: Value, next_call: u32) {
        let state = &mut self.values[value.index()];
        state.crosses_call = next_call < state.end;
        let bit = 1 << state.bit & !1;
        self.live &= !bit;
        self.free_bits |= bit;
    }
}
