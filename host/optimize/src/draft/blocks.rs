//! The blocks, edges and loops of a draft, and its dominator tree.
//!
//! All forward edges to a block exist before it starts, and back edges cannot change dominance. So
//! its immediate dominator is the common ancestor of the blocks that those edges leave.

use std::ops::{Index, IndexMut, Range};

use flan_plugin_api::ir::{BlockId, EdgeId, Opcode, Region, Type, Value};

use super::memory::WriteKind;
use super::{Draft, NO_VALUE, Node};

const NO_EDGE: EdgeId = EdgeId(0);

/// How many of the blocks that run on every turn of a loop are marked as such.
const EVERY_TURN_MARKED: usize = 64;

#[derive(Clone, Copy, Default)]
pub(crate) struct Block {
    pub terminator: Node,
    pub parameter_count: u32,
    pub cold: bool,
    /// It runs on every complete turn of its loop.
    pub every_turn: bool,
    /// The innermost loop that holds it.
    pub in_loop: u32,
    /// No node before this one was made for it.
    pub first_node: Value,
    /// The newest edge that leads to it.
    pub(super) incoming: EdgeId,
    pub(super) dominator: BlockId,
    pub(super) depth: u32,
    /// The last search for a common dominator that passed through it.
    pub(super) visited: u32,
    pub(super) first_fact: u32,
    /// The newest write on the way to its terminator.
    pub(super) last_write: u32,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Edge {
    pub from: BlockId,
    pub target: BlockId,
    /// Where its arguments start in [`Draft::operands`].
    pub arguments: u32,
    pub case: u64,
    /// The next older edge to the same target.
    next: EdgeId,
}

/// A run of blocks. The block just before its header is its preheader: the only way in, by a jump.
#[derive(Clone, Default)]
pub(crate) struct Loop {
    pub parent: u32,
    pub depth: u32,
    pub header: BlockId,
    pub last_block: BlockId,
    pub nodes: Range<u32>,
    pub has_calls: bool,
    pub has_loops: bool,
    pub(super) writes: Range<u32>,
}

impl Loop {
    pub fn preheader(&self) -> BlockId {
        BlockId(self.header.0 - 1)
    }
}

impl Index<BlockId> for Draft {
    type Output = Block;

    #[inline(always)]
    fn index(&self, block: BlockId) -> &Block {
        &self.blocks[block.index()]
    }
}

impl IndexMut<BlockId> for Draft {
    #[inline(always)]
    fn index_mut(&mut self, block: BlockId) -> &mut Block {
        &mut self.blocks[block.index()]
    }
}

impl Index<EdgeId> for Draft {
    type Output = Edge;

    #[inline(always)]
    fn index(&self, edge: EdgeId) -> &Edge {
        &self.edges[edge.index()]
    }
}

impl IndexMut<EdgeId> for Draft {
    #[inline(always)]
    fn index_mut(&mut self, edge: EdgeId) -> &mut Edge {
        &mut self.edges[edge.index()]
    }
}

impl Draft {
    #[inline(always)]
    pub fn current(&self) -> BlockId {
        self.current
    }

    /// The innermost loop that holds a block.
    #[inline]
    pub fn loop_of(&self, block: BlockId) -> &Loop {
        &self.loops[self[block].in_loop as usize]
    }

    /// Whether `block` dominates the current block.
    #[inline(always)]
    pub fn dominates_here(&self, block: BlockId) -> bool {
        self.path.get(self[block].depth as usize) == Some(&block)
    }

    /// The edges that lead to a block, newest first.
    #[inline]
    pub fn incoming(&self, block: BlockId) -> impl Iterator<Item = EdgeId> + Clone {
        let link = |edge: EdgeId| (edge != NO_EDGE).then_some(edge);
        std::iter::successors(link(self[block].incoming), move |&edge| link(self[edge].next))
    }

    /// The argument of an edge for the parameter at `position`.
    #[inline]
    pub fn argument(&self, edge: EdgeId, position: u32) -> Value {
        self.operands[(self[edge].arguments + position) as usize]
    }

    /// The opcode of the terminator that an edge leaves by.
    #[inline]
    pub fn leaves_by(&self, edge: EdgeId) -> Opcode {
        self[self[edge].from].terminator.opcode
    }

    /// Ends the current block with a terminator that has no edge.
    pub fn end_with(&mut self, terminator: Node) {
        let block = &mut self.blocks[self.current.index()];
        (block.terminator, block.last_write) = (terminator, self.last_write);
    }

    /// Ends the current block with a jump, branch or switch. Its edges, the first of which is
    /// returned, lead nowhere yet.
    pub fn end_with_edges(&mut self, opcode: Opcode, operand: Value, cases: u32) -> EdgeId {
        let first = self.edges.len() as u32;
        let terminator = Node::new(opcode, Type::VOID, operand, Value(first), cases);
        let edge = Edge { from: self.current, ..Edge::default() };
        self.edges.extend(terminator.edges().map(|_| edge));
        self.end_with(terminator);
        EdgeId(first)
    }

    pub fn end_with_jump(&mut self) -> EdgeId {
        self.end_with_edges(Opcode::JUMP, NO_VALUE, 0)
    }

    /// Aims an edge at a block.
    pub fn connect(
        &mut self,
        edge: EdgeId,
        target: BlockId,
        arguments: impl IntoIterator<Item = Value>,
    ) {
        let next = std::mem::replace(&mut self[target].incoming, edge);
        let start = self.operands.len() as u32;
        self.operands.extend(arguments);
        self[edge] = Edge { target, arguments: start, next, ..self[edge] };
    }

    /// Starts the block that `edges` will be connected to.
    pub fn start_block(
        &mut self,
        edges: impl Iterator<Item = EdgeId> + Clone,
        in_loop: u32,
        cold: bool,
    ) -> BlockId {
        let dominator = self.common_dominator(edges.clone());
        self.merge_writes(edges);
        let block = BlockId(self.blocks.len() as u32);
        self.blocks.push(Block {
            cold,
            in_loop,
            dominator,
            depth: self[dominator].depth + 1,
            first_node: self.next_value(),
            first_fact: self.facts.len() as u32,
            ..Block::default()
        });
        self.move_to(block);
        block
    }

    /// Starts a block that only `edge` leads to, and learns what taking that edge implies.
    pub fn follow(&mut self, edge: EdgeId, in_loop: u32, cold: bool) {
        let Edge { from, case, .. } = self[edge];
        let terminator = self[from].terminator;
        if terminator.opcode == Opcode::JUMP
            && from == self.current
            && self[from].in_loop == in_loop
        {
            return;
        }
        let block = self.start_block([edge].into_iter(), in_loop, cold);
        self.connect(edge, block, []);
        let is_first = edge.0 == terminator.b.0;
        match terminator.opcode {
            Opcode::BRANCH => self.assume(terminator.a, is_first),
            Opcode::SWITCH if !is_first => self.assume_equal(terminator.a, case),
            _ => {}
        }
    }

    /// Adds a parameter to a block. Each edge to it must get one more argument.
    pub fn add_parameter(&mut self, block: BlockId, ty: Type) -> Value {
        let position = self[block].parameter_count;
        self[block].parameter_count += 1;
        self.push_to(block, Node::new(Opcode::PARAMETER, ty, NO_VALUE, NO_VALUE, position))
    }

    /// Removes the blocks after `head`, which must have no parameters or effects, and goes on in
    /// `head` with their nodes.
    pub fn collapse_into(&mut self, head: BlockId) {
        if let Some(&first) = self.blocks.get(head.index() + 1) {
            self.forget_facts_from(first.first_fact);
            for node in &mut self.nodes[first.first_node.index()..] {
                node.block = node.block.min(head);
            }
            self.move_to(head);
            self.blocks.truncate(head.index() + 1);
        }
    }

    /// Jumps to the header of a new loop, which `writes` only in a region. Returns the edge, which
    /// is not yet connected.
    pub fn open_loop(&mut self, writes: Option<Region>) -> EdgeId {
        let Block { in_loop: parent, cold, .. } = self[self.current];
        let entry = self.end_with_jump();
        let header = self.start_block([entry].into_iter(), self.loops.len() as u32, cold);
        if let Some(region) = writes {
            self.log(WriteKind::Loop(region));
        }
        let outer = &mut self.loops[parent as usize];
        outer.has_loops = true;
        let depth = outer.depth + 1;
        let (nodes, writes) = (self.next_value().0..0, self.writes.len() as u32..0);
        self.loops.push(Loop { parent, depth, header, nodes, writes, ..Loop::default() });
        entry
    }

    /// Ends a loop with the current block, and returns the loop around it.
    pub fn close_loop(&mut self, id: u32) -> u32 {
        let closed = &mut self.loops[id as usize];
        closed.last_block = self.current;
        closed.nodes.end = self.nodes.len() as u32;
        closed.writes.end = self.writes.len() as u32;
        let Loop { parent, header, has_calls, .. } = *closed;
        self.loops[parent as usize].has_calls |= has_calls;

        let mut latches = smallvec::SmallVec::<[EdgeId; 4]>::new();
        latches.extend(self.incoming(header).filter(|&edge| self[edge].from >= header));
        if !latches.is_empty() {
            let mut block = self.common_dominator(latches.iter().copied());
            for _ in 0..EVERY_TURN_MARKED {
                if block < header {
                    break;
                }
                self[block].every_turn |= self[block].in_loop == id;
                block = self[block].dominator;
            }
        }
        parent
    }

    /// Marks keep this linear where many edges leave one long chain of blocks.
    fn common_dominator(&mut self, mut edges: impl Iterator<Item = EdgeId>) -> BlockId {
        let mut common = self[edges.next().expect("a block has an edge to it")].from;
        self.searches += 1;
        let search = self.searches;
        for edge in edges {
            let mut block = self[edge].from;
            while block != common && self[block].visited != search {
                let deeper = if block > common { &mut block } else { &mut common };
                self[*deeper].visited = search;
                *deeper = self[*deeper].dominator;
            }
        }
        common
    }

    fn move_to(&mut self, block: BlockId) {
        self.current = block;
        let depth = self[block].depth as usize;
        // The entry block fills new places, and is on every path at depth 0 alone.
        self.path.resize(depth + 1, BlockId(0));
        let mut ancestor = block;
        while !self.dominates_here(ancestor) {
            let Block { depth, dominator, .. } = self[ancestor];
            self.path[depth as usize] = ancestor;
            ancestor = dominator;
        }
    }
}
