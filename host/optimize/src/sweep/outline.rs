//! What the sweep must know in advance about the function that it reads.

use flan_plugin_api::ir::{BlockId, EdgeId, Function, Region, Value};

use crate::index::{Id, Link, id};
use crate::shape::{Shape, is_content_store, visit_operands_or};

id! {
    /// An entry of [`Outline::back_edges`].
    BackEdgeId
}

/// The first instruction has nothing before it to read, so as a last use it means that there is
/// none.
const UNUSED: Value = Value(0);

#[derive(Default)]
pub(super) struct Outline {
    /// The last instruction that reads each value.
    last_use: Vec<Value>,
    /// One for each block, and one for the end.
    blocks: Vec<BlockOutline>,
    back_edges: Vec<BackEdge>,
}

#[derive(Clone, Copy, Default)]
struct BlockOutline {
    /// The last back edge to it.
    back_edge: Link<BackEdgeId>,
    /// How many earlier blocks write to memory.
    writers_before: u32,
    /// How many of those may write outside the `content` region.
    free_writers_before: u32,
    /// How many earlier blocks make calls.
    callers_before: u32,
}

#[derive(Clone, Copy)]
pub(super) struct BackEdge {
    pub from: BlockId,
    pub edge: EdgeId,
    previous: Link<BackEdgeId>,
}

impl Outline {
    pub fn read(&mut self, function: &Function) {
        let (insts, operands) = (function.insts.as_slice(), function.operands.as_slice());
        self.last_use.clear();
        self.blocks.clear();
        self.back_edges.clear();
        self.blocks.resize(function.blocks.len() + 1, BlockOutline::default());
        if function.blocks.len() == 1 {
            // Nothing in a lone block is read twice, so it is enough to take all as used.
            return self.last_use.resize(insts.len(), Value(u32::MAX));
        }
        let spare = Value::after(insts);
        self.last_use.resize(insts.len() + 1, UNUSED);
        let last_use = self.last_use.as_mut_slice();
        for (id, block) in function.blocks.iter().enumerate() {
            let (mut seen, mut writes_freely) = (Shape::NONE, false);
            for user in block.body() {
                let inst = &insts[user.index()];
                let shape = Shape::of(inst.opcode);
                seen = seen.with(shape);
                writes_freely |= shape.has(Shape::WRITES) & !is_content_store(inst);
                visit_operands_or(inst, operands, spare, |value| last_use[value.index()] = user);
            }
            for edge in function.op(block.terminator()).edges() {
                for value in function.arguments(edge) {
                    last_use[value.index()] = block.terminator();
                }
                let target = function.target(edge).index();
                if target <= id {
                    let newest = BackEdgeId::after(&self.back_edges);
                    let previous = self.blocks[target].back_edge.replace(newest);
                    self.back_edges.push(BackEdge { from: BlockId(id as u32), edge, previous });
                }
            }
            let BlockOutline { writers_before, free_writers_before, callers_before, .. } =
                self.blocks[id];
            self.blocks[id + 1].free_writers_before =
                free_writers_before + u32::from(writes_freely);
            self.blocks[id + 1].writers_before =
                writers_before + u32::from(seen.has(Shape::WRITES));
            self.blocks[id + 1].callers_before = callers_before + u32::from(seen.has(Shape::CALLS));
        }
    }

    /// Whether the instruction at `position`, or a later one, reads `value`.
    #[inline]
    pub fn is_used_from(&self, value: Value, position: Value) -> bool {
        self.last_use[value.index()] >= position
    }

    #[inline]
    pub fn is_used(&self, value: Value) -> bool {
        self.last_use[value.index()] != UNUSED
    }

    /// The edges back to a block, last first.
    pub fn back_edges(&self, header: BlockId) -> impl Iterator<Item = BackEdge> + Clone {
        let ids =
            self.blocks[header.index()].back_edge.chain(|id| self.back_edges[id.index()].previous);
        ids.map(|id| self.back_edges[id.index()])
    }

    /// The last block of the loop that starts at `header`, if one does.
    #[inline]
    pub fn loop_end(&self, header: BlockId) -> Option<BlockId> {
        self.back_edges(header).next().map(|edge| edge.from)
    }

    /// The region that holds all that a run of blocks writes, if it writes.
    pub fn writes(&self, first: BlockId, last: BlockId) -> Option<Region> {
        let (before, after) = (self.blocks[first.index()], self.blocks[last.index() + 1]);
        let is_content = after.free_writers_before == before.free_writers_before;
        (after.writers_before > before.writers_before).then_some(if is_content {
            Region::CONTENT
        } else {
            Region::ANY
        })
    }

    pub fn has_calls(&self, first: BlockId, last: BlockId) -> bool {
        self.blocks[last.index() + 1].callers_before > self.blocks[first.index()].callers_before
    }
}
