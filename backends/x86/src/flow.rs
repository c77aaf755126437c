//! Finds a function's loops, and guesses how often each block and edge runs.
//!
//! The IR's blocks are already in order and each loop is a run of them, so two sweeps suffice.

use flan_plugin_api::ir::{EdgeId, Function, Op};

use crate::registers::Registers;

/// How many turns a loop is taken to make.
const TURNS: f32 = 8.0;
/// A cold successor's share of its predecessor's runs, next to 1 for an ordinary one.
const COLD_SHARE: f32 = 1.0 / 1024.0;
/// Code that runs at least this share of a loop's turns is worth arranging the loop for.
const USUAL_SHARE: f32 = 0.4;

#[derive(Clone, Copy, Default)]
pub struct BlockFlow {
    /// Runs for each call of the function.
    pub frequency: f32,
    /// The innermost loop around it, as an index in [`Flow::loops`].
    pub innermost: u32,
    /// For a loop's header, the loop's last block. Otherwise 0.
    last_of_loop: u32,
    /// For a header, whether any back edge to it is not cold.
    repeats: bool,
    pub cold: bool,
    pub returns: bool,
    first_edge: u32,
    edge_count: u32,
}

impl BlockFlow {
    /// Its terminator's edges, without decoding that again.
    #[inline]
    pub fn edges(&self) -> impl ExactSizeIterator<Item = EdgeId> + use<> {
        (self.first_edge..self.first_edge + self.edge_count).map(EdgeId)
    }

    #[inline]
    pub fn is_header(&self) -> bool {
        self.last_of_loop != 0
    }
}

/// A loop, or at index 0 the whole function. Positions are indices of instructions.
#[derive(Clone, Copy, Default)]
pub struct Loop {
    /// The position of its header's first instruction.
    pub start: u32,
    /// The position of its last instruction.
    pub end: u32,
    pub header: u32,
    pub last_block: u32,
    pub parent: u32,
    /// How often its header runs.
    pub frequency: f32,
    /// How often it is entered.
    pub entries: f32,
    /// What the instructions of a usual turn overwrite, whatever is allocated.
    pub clobbers: Registers,
    pub has_inner: bool,
}

impl Loop {
    /// Whether code of this frequency runs on a good share of the turns.
    #[inline]
    pub fn is_usual(&self, frequency: f32) -> bool {
        frequency >= USUAL_SHARE * self.frequency
    }
}

#[derive(Default)]
pub struct Flow {
    pub blocks: Vec<BlockFlow>,
    pub loops: Vec<Loop>,
    pub edge_frequencies: Vec<f32>,
}

impl Flow {
    pub fn analyze(&mut self, function: &Function) {
        let blocks = function.blocks.as_slice();
        self.blocks.clear();
        self.edge_frequencies.clear();
        self.edge_frequencies.resize(function.edges.len(), 0.0);
        for (index, block) in (0..).zip(blocks) {
            let terminator = function.op(block.terminator());
            let edges = terminator.edges();
            self.blocks.push(BlockFlow {
                cold: index != 0 && (block.cold || matches!(terminator, Op::Unreachable)),
                returns: matches!(terminator, Op::Return(_)),
                first_edge: terminator.edges().next().unwrap_or_default().0,
                edge_count: edges.len() as u32,
                ..BlockFlow::default()
            });
            for edge in edges {
                if let Some(header) = self.blocks.get_mut(function.target(edge).index()) {
                    header.last_of_loop = index;
                    header.repeats |= !block.cold;
                }
            }
        }

        self.loops.clear();
        let (end, last_block) = (function.insts.len() as u32 - 1, blocks.len() as u32 - 1);
        self.loops.push(Loop { end, last_block, frequency: 1.0, ..Loop::default() });
        self.blocks[0].frequency = 1.0;
        let mut innermost = 0;
        for (index, block) in (0..).zip(blocks) {
            while self.loops[innermost].last_block < index {
                innermost = self.loops[innermost].parent as usize;
            }
            let flow = &mut self.blocks[index as usize];
            // Long chains of branches and deep nests would otherwise reach zero or infinity.
            flow.frequency = flow.frequency.clamp(1e-12, 1e12);
            if flow.is_header() {
                let entries = flow.frequency;
                // One that goes round only through cold code is as a rule done in one turn.
                flow.frequency *= if flow.repeats || flow.cold { TURNS } else { 1.0 };
                self.loops[innermost].has_inner = true;
                self.loops.push(Loop {
                    start: block.start,
                    end: blocks[flow.last_of_loop as usize].end - 1,
                    header: index,
                    last_block: flow.last_of_loop,
                    parent: innermost as u32,
                    frequency: flow.frequency,
                    entries,
                    ..Loop::default()
                });
                innermost = self.loops.len() - 1;
            }
            flow.innermost = innermost as u32;
            self.share_out(function, index);
        }
    }

    /// Divides a block's runs among its edges.
    fn share_out(&mut self, function: &Function, index: u32) {
        let block @ BlockFlow { frequency, innermost, .. } = self.blocks[index as usize];
        let Loop { last_block, header, .. } = self.loops[innermost as usize];
        let repeats = self.blocks[header as usize].repeats;
        let mut total = 0.0;
        for edge in block.edges() {
            let target = function.target(edge);
            let share = if self.blocks[target.index()].cold {
                COLD_SHARE
            } else if repeats && (target.0 > last_block || self.blocks[target.index()].returns) {
                1.0 / (TURNS - 1.0)
            } else {
                1.0
            };
            self.edge_frequencies[edge.index()] = share;
            total += share;
        }
        let unit = frequency / total;
        for edge in block.edges() {
            let (target, share) = (function.target(edge), &mut self.edge_frequencies[edge.index()]);
            *share *= unit;
            if target.0 > index {
                self.blocks[target.index()].frequency += *share;
            }
        }
    }

    /// Notes that a block overwrites `registers`, in each loop whose usual turn runs it.
    #[inline]
    pub fn clobber(&mut self, block: BlockFlow, registers: Registers) {
        let mut index = block.innermost as usize;
        while index != 0 && self.loops[index].is_usual(block.frequency) {
            self.loops[index].clobbers |= registers;
            index = self.loops[index].parent as usize;
        }
    }
}
