//! The form that a function has between the sweep and [`emit`](crate::emit).
//!
//! A draft is a list of nodes, each of which names its block. So moving a node is one assignment,
//! and nothing is ever inserted. These always hold:
//!
//! - A block's nodes run in the order of their numbers, after its parameters.
//! - A node's operands have lower numbers than it. Only a parameter is given later nodes.
//! - Literals (constants and fixed addresses) belong to no block, and are shared. Two equal
//!   constants are nearly always one node, but nothing may count on that to be right.
//! - Blocks are in layout order, and each knows its immediate dominator as soon as it starts.
//!
//! Nodes are added through methods that simplify as they go ([`algebra`], [`compare`], [`lanes`],
//! [`memory`]). They rely on what is known *here*, which is the end of the newest block
//! ([`facts`]).

mod algebra;
mod blocks;
mod compare;
pub(crate) mod evaluate;
mod facts;
mod lanes;
mod memory;
mod node;
mod range;

use std::ops::{Index, IndexMut};

use flan_plugin_api::ir::{BlockId, Pattern, Slot, SymbolId, Type};
use rustc_hash::FxHashMap;

pub(crate) use self::blocks::{Block, Edge, Loop, LoopId};
pub(crate) use self::compare::HalfLine;
use self::facts::Fact;
pub(crate) use self::memory::Place;
use self::memory::{LoggedWrite, WriteId};
pub(crate) use self::node::{Listed, MemoryOperand, Node, NodeId, PatternId, Renumbering, View};
pub(crate) use self::range::Bounds;
use crate::index::{Id, Link};
use crate::shape::is_division;
use crate::{Context, Extent, Passes};

pub(crate) const ENTRY: BlockId = BlockId(0);

/// How many earlier users of a value are searched for an equal node.
const USERS_SEARCHED: usize = 24;
const CONSTANT_CACHE_BITS: u32 = 10;
/// Clearing a hash table costs its capacity, which one huge function must not set for the rest.
const SYMBOLS_KEPT: usize = 256;

#[derive(Default)]
pub(crate) struct Draft {
    /// The function's own slots come first, in order.
    pub nodes: Vec<Node>,
    pub blocks: Vec<Block>,
    pub edges: Vec<Edge>,
    /// [`LoopId::WHOLE`] comes first, and a loop comes before those inside it.
    pub loops: Vec<Loop>,
    /// The lists of calls, checks, returns and edges.
    pub operands: Vec<NodeId>,
    pub has_slots: bool,
    pub passes: Passes,
    /// The block that new nodes go to.
    current: BlockId,
    /// The dominators of the current block, from the entry down.
    path: Vec<BlockId>,
    /// Counts the searches for a common dominator.
    searches: u32,
    patterns: Vec<Pattern>,
    facts: Vec<Fact>,
    writes: Vec<LoggedWrite>,
    /// The newest write on the way to here.
    last_write: Link<WriteId>,
    /// The nodes that read memory, or that let the outside see it.
    reads: Vec<NodeId>,
    /// A cache that is checked against the nodes, and so is never cleared.
    constants: Vec<NodeId>,
    symbols: FxHashMap<SymbolId, NodeId>,
}

impl Index<NodeId> for Draft {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

impl IndexMut<NodeId> for Draft {
    #[inline(always)]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.index()]
    }
}

impl Draft {
    /// Starts again, with an empty entry block.
    pub fn reset(&mut self, cold: bool, passes: Passes) {
        fn restart<T>(list: &mut Vec<T>, first: T) {
            list.clear();
            list.push(first);
        }
        restart(&mut self.blocks, Block::entry(cold));
        restart(&mut self.loops, Loop::default());
        restart(&mut self.path, ENTRY);
        self.nodes.clear();
        self.edges.clear();
        self.patterns.clear();
        self.facts.clear();
        self.writes.clear();
        self.operands.clear();
        self.reads.clear();
        self.constants.resize(1 << CONSTANT_CACHE_BITS, NodeId::default());
        self.symbols.clear();
        self.symbols.shrink_to(SYMBOLS_KEPT);
        self.has_slots = false;
        self.passes = passes;
        self.current = ENTRY;
        self.searches = 0;
        self.last_write = Link::NONE;
    }

    /// The number that the next node will have.
    #[inline(always)]
    pub fn next_node(&self) -> NodeId {
        NodeId::after(&self.nodes)
    }

    /// Adds a node to `block`, as it is.
    #[inline(always)]
    pub fn push_to(&mut self, block: BlockId, mut node: Node) -> NodeId {
        let id = self.next_node();
        node.block = block;
        self.nodes.push(node);
        id
    }

    /// Adds a node to the current block, as it is.
    #[inline(always)]
    pub fn push(&mut self, node: Node) -> NodeId {
        self.push_to(self.current, node)
    }

    /// Adds a node that later ones may find among the users of `operand`.
    #[inline(always)]
    fn push_under(&mut self, operand: NodeId, mut node: Node) -> NodeId {
        let id = self.next_node();
        node.sibling = self[operand].user.replace(id);
        self.push(node)
    }

    /// The newest nodes that are filed under `operand`.
    #[inline(always)]
    fn users(&self, operand: NodeId) -> impl Iterator<Item = (NodeId, &Node)> {
        let users = self[operand].user.chain(|user| self[user].sibling);
        users.take(USERS_SEARCHED).map(|user| (user, &self[user]))
    }

    /// Adds a pure node, unless an equal one is available. This is value numbering without a hash
    /// table: a node is filed under its newest operand, which usually has no other user yet.
    #[inline(always)]
    fn number(&mut self, node: Node, commutes: bool) -> NodeId {
        let [left, right] = node.leading_operands();
        let by_right = !self[right].is_literal() && (right > left || self[left].is_literal());
        let operand = if by_right { right } else { left };
        let equal = self.users(operand).find(|(_, other)| {
            other.computes_the_same(&node, commutes) && self.dominates_here(other.block)
        });
        match equal {
            Some((id, _)) => id,
            None => self.push_under(operand, node),
        }
    }

    /// The constant with the low bits of `bits`.
    pub fn constant(&mut self, ty: Type, bits: u64) -> NodeId {
        self.exact_constant(ty, ty.truncate(bits))
    }

    #[inline(always)]
    pub fn exact_constant(&mut self, ty: Type, bits: u64) -> NodeId {
        // Fibonacci hashing. The type goes above the bits of small numbers, which are the most
        // used.
        let key = (bits ^ u64::from(ty.0) << 20).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let entry = (key >> (u64::BITS - CONSTANT_CACHE_BITS)) as usize;
        let cached = self.constants[entry];
        if let Some(node) = self.nodes.get(cached.index())
            && (node.as_constant(), node.ty) == (Some(bits), ty)
        {
            return cached;
        }
        let id = self.push_to(ENTRY, Node::new(ty, View::Constant(bits)));
        self.constants[entry] = id;
        id
    }

    /// The bits of `value`, if it is a constant.
    #[inline(always)]
    pub fn bits(&self, value: NodeId) -> Option<u64> {
        self[value].as_constant()
    }

    /// `value` as a signed number, if it is a constant.
    #[inline(always)]
    pub fn signed(&self, value: NodeId) -> Option<i64> {
        self.bits(value).map(|bits| self[value].ty.sign_extend(bits))
    }

    pub fn symbol_address(&mut self, symbol: SymbolId, context: &dyn Context) -> NodeId {
        let next = self.next_node();
        let id = *self.symbols.entry(symbol).or_insert(next);
        if id == next {
            let extent = context.extent(symbol).unwrap_or(Extent { size: 0, writable: true });
            self.push_to(ENTRY, Node::new(Type::PTR, View::SymbolAddress(symbol, extent)));
        }
        id
    }

    /// The symbol whose address `value` is.
    #[inline]
    pub fn symbol(&self, value: NodeId) -> Option<SymbolId> {
        let View::SymbolAddress(symbol, _) = self[value].view() else { return None };
        Some(symbol)
    }

    /// Adds a slot, which is known by the node for its address.
    pub fn add_slot(&mut self, slot: Slot) {
        self.has_slots = true;
        self.push_to(ENTRY, Node::new(Type::PTR, View::SlotAddress(slot)));
    }

    /// A node with a list of operands. It is not yet added.
    #[inline(always)]
    pub fn listed(&mut self, ty: Type, kind: Listed, list: impl Iterator<Item = NodeId>) -> Node {
        let start = self.operands.len();
        self.operands.extend(list);
        Node::new(ty, View::Listed(kind)).with_list(start..self.operands.len())
    }

    /// Visits each node that a node reads. The arguments of edges are not included.
    #[inline(always)]
    pub fn for_each_operand(&self, node: &Node, visit: impl FnMut(NodeId)) {
        node.for_each_operand(&self.operands, visit);
    }

    /// Whether a pure node can run where it did not before. Only a division can trap.
    pub fn is_harmless(&self, node: &Node) -> bool {
        let divisor = || self.bits(node.right_operand()?);
        !is_division(node.opcode) || divisor().is_some_and(|divisor| divisor != 0)
    }
}
