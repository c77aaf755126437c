//! Where each value is needed, found in the same backward sweep that selects instructions.
//!
//! Every value gets an interval, from its definition to its last use or the end of a loop that
//! uses it. An interval cannot tell that a value is dead in one arm of a branch, so up to 63
//! values at a time also borrow a bit in per-block live sets. That is exact for ordinary functions
//! and stays linear for huge ones. Erring towards "live" is always safe.

use flan_plugin_api::ir::{Block, Function, Inst, Opcode, Value};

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

    /// The register that last held it.
    pub register: Register,
    /// The current node is its last use on this path.
    pub dying: bool,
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

/// Constants and addresses are made again wherever they are needed, and are never spilled.
#[inline(always)]
pub fn is_rematerialized(inst: &Inst) -> bool {
    matches!(inst.opcode, Opcode::CONSTANT | Opcode::SYMBOL_ADDRESS | Opcode::SLOT_ADDRESS)
}

#[derive(Default)]
pub struct Liveness {
    pub values: Vec<ValueState>,
    /// How many operands name each value, counting those of dead instructions.
    pub use_counts: Vec<u32>,
    /// Every use, last first.
    pub uses: Vec<Use>,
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
        self.free_bits = !1;
        self.count_uses(function);
    }

    /// Reads the packed fields through a table: decoding would mispredict on most instructions.
    fn count_uses(&mut self, function: &Function) {
        const VALUE_FIELDS: [u8; 256] = {
            let mut table = [0; 256];
            let mut code = 0;
            while code < table.len() {
                table[code] = match Opcode(code as u8) {
                    Opcode::SELECT => 3,
                    Opcode::COMPARE | Opcode::ELEMENT | Opcode::STORE | Opcode::COPY => 2,
                    Opcode::LOAD | Opcode::ZERO | Opcode::BY_VALUE | Opcode::CALL_INDIRECT => 1,
                    Opcode::BRANCH | Opcode::SWITCH => 1,
                    opcode => 2 * opcode.is_binary() as u8 + opcode.is_unary() as u8,
                };
                code += 1;
            }
            table
        };
        self.use_counts.clear();
        self.use_counts.resize(function.insts.len(), 0);
        let counts = self.use_counts.as_mut_slice();
        for (index, inst) in (0..).zip(function.insts.as_slice()) {
            let fields = VALUE_FIELDS[usize::from(inst.opcode.0)];
            for (field, is_value) in [(inst.a, fields >= 1), (inst.b, fields >= 2)] {
                let value = std::hint::select_unpredictable(is_value, field, index);
                counts[value as usize] += u32::from(is_value);
            }
            if fields == 3 {
                counts[inst.c as usize] += 1;
            }
        }
        for operand in function.operands.as_slice() {
            // The pool may hold lists that no instruction refers to.
            if let Some(count) = counts.get_mut(operand.index()) {
                *count += 1;
            }
        }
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
        self.entries[index] =
            BlockEntry { start: self.block_start, loop_start: around.start, live: self.live };
    }

    /// Whether a constant or address comes from before a loop that uses it. It is then tracked
    /// like any value, so that the loop's header can give it a spare register.
    #[inline(always)]
    pub fn is_hoisted(&self, value: Value) -> bool {
        value.0 < self.innermost.start || self.values[value.index()].end != 0
    }

    /// Records a use at `position`. Returns whether the value dies there.
    #[inline(always)]
    pub fn read(&mut self, value: Value, position: u32, weak: bool, flow: &Flow) -> bool {
        let state = &mut self.values[value.index()];
        let mut kills = self.live >> state.bit & 1 == 0;
        if state.end == 0 {
            (state.end, state.next_use, kills) = (position, NEVER, true);
            if value.0 < self.block_start {
                state.bit = self.free_bits.trailing_zeros() as u8 % 64;
                self.free_bits &= !(1 << state.bit);
                let mut around = &self.innermost;
                while value.0 < around.start {
                    state.end = around.end;
                    around = &flow.loops[around.parent as usize];
                }
            }
        }
        kills &= value.0 >= self.innermost.start;
        self.live |= 1 << state.bit;
        self.uses.push(Use { value, next: state.next_use, kills, weak });
        if !weak {
            state.next_use = position;
        }
        kills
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
