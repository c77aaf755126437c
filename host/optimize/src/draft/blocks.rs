//! The blocks, edges and loops of a draft, and its dominator tree.
//!
//! All forward edges to a block exist before it starts, and back edges cannot change dominance. So
//! its immediate dominator is the common ancestor of the blocks that those edges leave.

use std::ops::{Index, IndexMut, Range};

use flan_plugin_api::ir::{BlockId, EdgeId, Opcode, Region, Type};

use super::facts::FactId;
use super::memory::{WriteId, WriteKind};
use super::{Draft, ENTRY, Node, NodeId, View};
use crate::index::{Id, Link, id};

id! {
    /// A loop of the draft.
    LoopId
}

impl LoopId {
    /// The whole function, which holds whatever is in no real loop.
    pub const WHOLE: Self = Self(0);
}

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
    pub in_loop: LoopId,
    /// No node before this one was made for it.
    pub first_node: NodeId,
    /// The newest edge that leads to it.
    pub(super) incoming: Link<EdgeId>,
    pub(super) dominator: BlockId,
    pub(super) depth: u32,
    /// The last search for a common dominator that passed through it.
    pub(super) visited: u32,
    pub(super) first_fact: FactId,
    /// The newest write on the way to its terminator.
    pub(super) last_write: Link<WriteId>,
}

impl Block {
    pub(super) fn entry(cold: bool) -> Self {
        Self { cold, ..Self::default() }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Edge {
    pub from: BlockId,
    pub target: BlockId,
    /// Where its arguments start in [`Draft::operands`].
    pub arguments: u32,
    pub case: u64,
    /// The next older edge to the same target.
    next: Link<EdgeId>,
}

/// A run of blocks. The block just before its header is its preheader: the only way in, by a jump.
#[derive(Clone, Default)]
pub(crate) struct Loop {
    pub parent: LoopId,
    pub depth: u32,
    pub header: BlockId,
    pub last_block: BlockId,
    pub nodes: Range<NodeId>,
    pub has_calls: bool,
    pub has_loops: bool,
    pub(super) writes: Range<WriteId>,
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

impl Index<LoopId> for Draft {
    type Output = Loop;

    #[inline(always)]
    fn index(&self, id: LoopId) -> &Loop {
        &self.loops[id.index()]
    }
}

impl IndexMut<LoopId> for Draft {
    #[inline(always)]
    fn index_mut(&mut self, id: LoopId) -> &mut Loop {
        &mut self.loops[id.index()]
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
        &self[self[block].in_loop]
    }

    /// Whether `block` dominates the current block.
    #[inline(always)]
    pub fn dominates_here(&self, block: BlockId) -> bool {
        self.path.get(self[block].depth as usize) == Some(&block)
    }

    /// The edges that lead to a block, newest first.
    #[inline]
    pub fn incoming(&self, block: BlockId) -> impl Iterator<Item = EdgeId> + Clone {
        self[block].incoming.chain(|edge| self[edge].next)
    }

    /// The argument of an edge for the parameter at `position`.
    #[inline]
    pub fn argument(&self, edge: EdgeId, position: u32) -> NodeId {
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

    /// Ends the current block with the terminator that `make` gives for a first edge, which is
    /// returned. The edges lead nowhere yet.
    #[inline(always)]
    pub fn end_with_edges(&mut self, make: impl FnOnce(EdgeId) -> View) -> EdgeId {
        let first = EdgeId::after(&self.edges);
        let terminator = Node::effect(make(first));
        let edge = Edge { from: self.current, ..Edge::default() };
        self.edges.extend(terminator.edges().map(|_| edge));
        self.end_with(terminator);
        first
    }

    pub fn end_with_jump(&mut self) -> EdgeId {
        self.end_with_edges(View::Jump)
    }

    pub fn end_unreachable(&mut self) {
        self.end_with(Node::effect(View::Unreachable));
    }

    /// Aims an edge at a block.
    pub fn connect(
        &mut self,
        edge: EdgeId,
        target: BlockId,
        arguments: impl IntoIterator<Item = NodeId>,
    ) {
        let next = self[target].incoming.replace(edge);
        let start = self.operands.len() as u32;
        self.operands.extend(arguments);
        self[edge] = Edge { target, arguments: start, next, ..self[edge] };
    }

    /// Starts the block that `edges` will be connected to.
    pub fn start_block(
        &mut self,
        edges: impl Iterator<Item = EdgeId> + Clone,
        in_loop: LoopId,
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
            first_node: self.next_node(),
            first_fact: FactId::after(&self.facts),
            ..Block::default()
        });
        self.move_to(block);
        block
    }

    /// Starts a block that only `edge` leads to, and learns what taking that edge implies.
    pub fn follow(&mut self, edge: EdgeId, in_loop: LoopId, cold: bool) {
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
        match terminator.view() {
            View::Branch { test, if_true } => self.assume(test, edge == if_true),
            View::Switch { value, default, .. } if edge != default => {
                self.assume_equal(value, case)
            }
            _ => {}
        }
    }

    /// Adds a parameter to a block. Each edge to it must get one more argument.
    pub fn add_parameter(&mut self, block: BlockId, ty: Type) -> NodeId {
        self.add_parameter_by_value(block, ty, 0)
    }

    /// Adds a parameter that, in a C function, may point to `by_value` bytes of stack arguments.
    pub fn add_parameter_by_value(&mut self, block: BlockId, ty: Type, by_value: u32) -> NodeId {
        let position = self[block].parameter_count;
        self[block].parameter_count += 1;
        self.push_to(block, Node::new(ty, View::Parameter { position, by_value }))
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
        let header = self.start_block([entry].into_iter(), LoopId::after(&self.loops), cold);
        if let Some(region) = writes {
            self.log(WriteKind::Loop(region));
        }
        let outer = &mut self[parent];
        outer.has_loops = true;
        let depth = outer.depth + 1;
        let (first_node, first_write) = (self.next_node(), WriteId::after(&self.writes));
        let (nodes, writes) = (first_node..first_node, first_write..first_write);
        self.loops.push(Loop { parent, depth, header, nodes, writes, ..Loop::default() });
        entry
    }

    /// Ends a loop with the current block, and returns the loop around it.
    pub fn close_loop(&mut self, id: LoopId) -> LoopId {
        let closed = &mut self.loops[id.index()];
        closed.last_block = self.current;
        closed.nodes.end = NodeId::after(&self.nodes);
        closed.writes.end = WriteId::after(&self.writes);
        let Loop { parent, header, has_calls, .. } = *closed;
        self[parent].has_calls |= has_calls;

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
        self.path.resize(depth + 1, ENTRY);
        let mut ancestor = block;
        while !self.dominates_here(ancestor) {
            let Block { depth, dominator, .. } = self[ancestor];
            self.path[depth as usize] = ancestor;
            ancestor = dominator;
        }
    }
}
