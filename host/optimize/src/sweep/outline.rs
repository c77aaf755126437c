//! What the sweep must know in advance about the function that it reads.

use flan_plugin_api::ir::{BlockId, EdgeId, Function, Opcode, Region, Value};

use crate::shape::Shape;

#[derive(Default)]
pub(super) struct Outline {
    /// The last instruction that reads each value, or 0.
    last_use: Vec<u32>,
    /// One for each block, and one for the end.
    blocks: Vec<BlockOutline>,
    back_edges: Vec<BackEdge>,
}

#[derive(Clone, Copy, Default)]
struct BlockOutline {
    /// One more than the index of the last back edge to it, or 0.
    back_edge: u32,
    /// How many earlier blocks write to memory, write beyond its content region, and make calls.
    writers_before: u32,
    free_writers_before: u32,
    callers_before: u32,
}

#[derive(Clone, Copy)]
pub(super) struct BackEdge {
    pub from: BlockId,
    pub edge: EdgeId,
    previous: u32,
}

impl Outline {
    pub fn read(&mut self, function: &Function) {
        let (insts, operands) = (function.insts.as_slice(), function.operands.as_slice());
        self.last_use.clear();
        self.blocks.clear();
        self.back_edges.clear();
        self.blocks.resize(function.blocks.len() + 1, BlockOutline::default());
        if function.blocks.len() == 1 {
            return self.last_use.resize(insts.len(), u32::MAX);
        }
        // The extra entry takes the stores for fields that are not values, which saves a branch.
        let spare = insts.len() as u32;
        self.last_use.resize(insts.len() + 1, 0);
        let last_use = self.last_use.as_mut_slice();
        for (id, block) in function.blocks.iter().enumerate() {
            let (mut seen, mut writes_freely) = (Shape::NONE, false);
            for Value(index) in block.body() {
                let inst = &insts[index as usize];
                let shape = Shape::of(inst.opcode);
                seen = seen.with(shape);
                writes_freely |= shape.has(Shape::WRITES)
                    & ((inst.opcode, Region(inst.mode)) != (Opcode::STORE, Region::CONTENT));
                last_use[if shape.has(Shape::A) { inst.a } else { spare } as usize] = index;
                last_use[if shape.has(Shape::B) { inst.b } else { spare } as usize] = index;
                if shape.has(Shape::C) {
                    last_use[inst.c as usize] = index;
                } else if shape.has(Shape::LIST) {
                    for value in &operands[inst.b as usize..][..inst.c as usize] {
                        last_use[value.index()] = index;
                    }
                }
            }
            for edge in function.op(block.terminator()).edges() {
                for value in function.arguments(edge) {
                    last_use[value.index()] = block.end - 1;
                }
                let target = function.target(edge).index();
                if target <= id {
                    let link = self.back_edges.len() as u32 + 1;
                    let previous = std::mem::replace(&mut self.blocks[target].back_edge, link);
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
    pub fn is_used_from(&self, value: u32, position: u32) -> bool {
        self.last_use[value as usize] >= position
    }

    #[inline]
    pub fn is_used(&self, value: u32) -> bool {
        self.last_use[value as usize] != 0
    }

    /// The edges back to a block, last first.
    pub fn back_edges(&self, header: BlockId) -> impl Iterator<Item = BackEdge> + Clone {
        let follow = |link: u32| link.checked_sub(1).map(|index| self.back_edges[index as usize]);
        let last = follow(self.blocks[header.index()].back_edge);
        std::iter::successors(last, move |edge| follow(edge.previous))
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
