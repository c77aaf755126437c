//! The form that a function has between the sweep and [`emit`](crate::emit).
//!
//! A draft is a list of nodes, each of which names its block. So moving a node is one assignment,
//! and nothing is ever inserted. A block's nodes run in the order of their numbers, after its
//! parameters. Constants and addresses exist once and belong to no block. Blocks are in layout
//! order, and each knows its immediate dominator as soon as it starts.
//!
//! Nodes are added through methods that simplify as they go ([`algebra`], [`compare`], [`memory`])
//! and that rely on what is known at the end of the newest block ([`facts`]).
//!
//! Entry 0 of the nodes, edges, facts and writes is a placeholder that ends every linked list.

mod algebra;
mod blocks;
mod compare;
pub(crate) mod evaluate;
mod facts;
mod memory;
mod range;

use std::ops::{Index, IndexMut, Range};

use flan_plugin_api::ir::{BlockId, Condition, Opcode, Slot, SymbolId, Type, Value};
use rustc_hash::FxHashMap;

pub(crate) use self::blocks::{Block, Edge, Loop};
use self::facts::Fact;
pub(crate) use self::memory::Place;
use self::memory::Write;
pub(crate) use self::range::Bounds;
use crate::Context;
use crate::shape::{NOTHING, Shape};

/// The end of a list of nodes.
pub(crate) const NO_VALUE: Value = Value(0);

/// The node for a function's first slot. The others follow it.
pub(crate) const FIRST_SLOT: Value = Value(1);

/// How many earlier users of a value are searched for an equal node.
const USERS_SEARCHED: usize = 24;
const CONSTANT_CACHE_BITS: u32 = 10;

/// An instruction, with the fields of an `ir::Inst`, and these exceptions: a parameter has its
/// position in `c`; an address has the size of its memory in `c`, a slot's alignment in `b`, and
/// `flag` set if the memory never changes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Node {
    pub opcode: Opcode,
    pub ty: Type,
    pub mode: u8,
    pub flag: u8,
    pub a: Value,
    pub b: Value,
    pub c: u32,
    pub block: BlockId,
    /// The newest node that is filed under this one, as its operand.
    user: Value,
    /// The next older node that is filed under the same operand.
    sibling: Value,
    /// The newest fact about it.
    fact: u32,
}

impl Node {
    #[inline(always)]
    pub fn new(opcode: Opcode, ty: Type, a: Value, b: Value, c: u32) -> Self {
        Self { opcode, ty, a, b, c, ..Self::default() }
    }

    pub fn unreachable() -> Self {
        Self { opcode: Opcode::UNREACHABLE, ..Self::default() }
    }

    pub fn nothing() -> Self {
        Self { opcode: NOTHING, ..Self::default() }
    }

    #[inline(always)]
    pub fn shape(&self) -> Shape {
        Shape::of(self.opcode)
    }

    /// The bits of a constant.
    #[inline(always)]
    pub fn bits(&self) -> u64 {
        u64::from(self.b.0) | u64::from(self.c) << 32
    }

    /// The condition of a comparison.
    #[inline(always)]
    pub fn condition(&self) -> Condition {
        Condition(self.mode)
    }

    /// The offset of a load or store.
    #[inline(always)]
    pub fn offset(&self) -> i64 {
        i64::from(self.c as i32)
    }

    /// Whether a load or store is volatile.
    #[inline(always)]
    pub fn is_volatile(&self) -> bool {
        self.flag != 0
    }

    /// Where its list is in [`Draft::operands`].
    #[inline(always)]
    pub fn list(&self) -> Range<usize> {
        self.b.index()..self.b.index() + self.c as usize
    }

    /// The edges of a terminator.
    #[inline]
    pub fn edges(&self) -> Range<u32> {
        let count = match self.opcode {
            Opcode::JUMP => 1,
            Opcode::BRANCH => 2,
            Opcode::SWITCH => 1 + self.c,
            _ => 0,
        };
        self.b.0..self.b.0 + count
    }

    #[inline(always)]
    fn same_operation(&self, other: &Self) -> bool {
        (self.opcode, self.ty, self.mode, self.c) == (other.opcode, other.ty, other.mode, other.c)
    }
}

#[derive(Default)]
pub(crate) struct Draft {
    pub nodes: Vec<Node>,
    pub blocks: Vec<Block>,
    pub edges: Vec<Edge>,
    /// Loop 0 is the whole function. A loop comes before those inside it.
    pub loops: Vec<Loop>,
    pub operands: Vec<Value>,
    pub has_slots: bool,
    /// The block that new nodes go to.
    current: BlockId,
    /// The dominators of the current block, from the entry down.
    path: Vec<BlockId>,
    /// Counts the searches for a common dominator.
    searches: u32,
    facts: Vec<Fact>,
    writes: Vec<Write>,
    /// The newest write on the way to here.
    last_write: u32,
    /// The nodes that read memory, or that let the outside see it.
    reads: Vec<Value>,
    /// A cache that is checked against the nodes, and so is never cleared.
    constants: Vec<Value>,
    symbols: FxHashMap<SymbolId, Value>,
}

impl Index<Value> for Draft {
    type Output = Node;

    #[inline(always)]
    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }
}

impl IndexMut<Value> for Draft {
    #[inline(always)]
    fn index_mut(&mut self, value: Value) -> &mut Node {
        &mut self.nodes[value.index()]
    }
}

impl Draft {
    /// Starts again, with an empty entry block.
    pub fn reset(&mut self, cold: bool) {
        fn restart<T>(list: &mut Vec<T>, first: T) {
            list.clear();
            list.push(first);
        }
        restart(&mut self.nodes, Node::nothing());
        restart(&mut self.blocks, Block { cold, first_fact: 1, ..Block::default() });
        restart(&mut self.edges, Edge::default());
        restart(&mut self.loops, Loop::default());
        restart(&mut self.path, BlockId(0));
        restart(&mut self.facts, Fact::default());
        restart(&mut self.writes, Write::default());
        self.operands.clear();
        self.reads.clear();
        self.constants.resize(1 << CONSTANT_CACHE_BITS, NO_VALUE);
        self.symbols.clear();
        // Clearing costs the capacity, which one huge function must not set for the rest.
        self.symbols.shrink_to(256);
        (self.has_slots, self.current, self.searches, self.last_write) = (false, BlockId(0), 0, 0);
    }

    /// The number that the next node will have.
    #[inline(always)]
    pub fn next_value(&self) -> Value {
        Value(self.nodes.len() as u32)
    }

    /// Adds a node to `block`, as it is.
    #[inline(always)]
    pub fn push_to(&mut self, block: BlockId, node: Node) -> Value {
        let value = self.next_value();
        self.nodes.push(Node { block, ..node });
        value
    }

    /// Adds a node to the current block, as it is.
    #[inline(always)]
    pub fn push(&mut self, node: Node) -> Value {
        self.push_to(self.current, node)
    }

    /// Adds a node that later ones may find among the users of `operand`.
    #[inline(always)]
    fn push_under(&mut self, operand: Value, node: Node) -> Value {
        let value = self.next_value();
        let sibling = std::mem::replace(&mut self[operand].user, value);
        self.push(Node { sibling, ..node })
    }

    /// The newest nodes that are filed under `operand`.
    #[inline(always)]
    fn users(&self, operand: Value) -> impl Iterator<Item = (Value, &Node)> {
        let mut next = self[operand].user;
        let users = std::iter::from_fn(move || {
            let value = next;
            (value != NO_VALUE).then(|| {
                next = self[value].sibling;
                (value, &self[value])
            })
        });
        users.take(USERS_SEARCHED)
    }

    /// Adds a pure node, unless an equal one is available. This is value numbering without a hash
    /// table: a node is filed under its newest operand, which usually has no other user yet.
    #[inline(always)]
    fn number(&mut self, node: Node, commutes: bool) -> Value {
        let is_varying = |value: Value| !self[value].shape().has(Shape::FLOATS);
        let by_second =
            node.b != NO_VALUE && is_varying(node.b) && (node.b > node.a || !is_varying(node.a));
        let operand = if by_second { node.b } else { node.a };
        let equal = self.users(operand).find(|(_, other)| {
            let operands = (other.a, other.b);
            other.same_operation(&node)
                && (operands == (node.a, node.b) || commutes && operands == (node.b, node.a))
                && self.dominates_here(other.block)
        });
        match equal {
            Some((value, _)) => value,
            None => self.push_under(operand, node),
        }
    }

    /// The constant with the low bits of `bits`.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.exact_constant(ty, ty.truncate(bits))
    }

    #[inline(always)]
    pub fn exact_constant(&mut self, ty: Type, bits: u64) -> Value {
        let key = (bits ^ u64::from(ty.0) << 20).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let entry = (key >> (64 - CONSTANT_CACHE_BITS)) as usize;
        let cached = self.constants[entry];
        if let Some(node) = self.nodes.get(cached.index())
            && (node.opcode, node.ty, node.bits()) == (Opcode::CONSTANT, ty, bits)
        {
            return cached;
        }
        let (low, high) = (Value(bits as u32), (bits >> 32) as u32);
        let value = self.push_to(BlockId(0), Node::new(Opcode::CONSTANT, ty, NO_VALUE, low, high));
        self.constants[entry] = value;
        value
    }

    /// The bits of `value`, if it is a constant.
    #[inline(always)]
    pub fn bits(&self, value: Value) -> Option<u64> {
        let node = &self[value];
        (node.opcode == Opcode::CONSTANT).then(|| node.bits())
    }

    /// `value` as a signed number, if it is a constant.
    #[inline(always)]
    pub fn signed(&self, value: Value) -> Option<i64> {
        self.bits(value).map(|bits| self[value].ty.sign_extend(bits))
    }

    pub fn symbol_address(&mut self, symbol: SymbolId, context: &dyn Context) -> Value {
        let next = self.next_value();
        let value = *self.symbols.entry(symbol).or_insert(next);
        if value == next {
            let extent = context.extent(symbol);
            let size = extent.map_or(0, |extent| extent.size);
            let flag = extent.is_some_and(|extent| !extent.writable).into();
            let node =
                Node::new(Opcode::SYMBOL_ADDRESS, Type::PTR, Value(symbol.0), NO_VALUE, size);
            self.push_to(BlockId(0), Node { flag, ..node });
        }
        value
    }

    /// The symbol whose address `value` is.
    #[inline]
    pub fn symbol(&self, value: Value) -> Option<SymbolId> {
        let node = &self[value];
        (node.opcode == Opcode::SYMBOL_ADDRESS).then_some(SymbolId(node.a.0))
    }

    /// Adds a slot, which is known by the node for its address.
    pub fn add_slot(&mut self, Slot { size, align }: Slot) {
        self.has_slots = true;
        let node = Node::new(Opcode::SLOT_ADDRESS, Type::PTR, NO_VALUE, Value(align), size);
        self.push_to(BlockId(0), node);
    }

    /// Visits each value that a node reads. The arguments of edges are not included.
    #[inline(always)]
    pub fn for_each_operand(&self, node: &Node, mut visit: impl FnMut(Value)) {
        let shape = node.shape();
        if shape.has(Shape::A) {
            visit(node.a);
        }
        if shape.has(Shape::B) {
            visit(node.b);
        }
        if shape.has(Shape::C) {
            visit(Value(node.c));
        }
        if shape.has(Shape::LIST) {
            self.operands[node.list()].iter().copied().for_each(visit);
        }
    }

    /// Whether a pure node can run where it did not before. Only a division can trap.
    pub fn is_harmless(&self, node: &Node) -> bool {
        !is_division(node.opcode) || self.bits(node.b).is_some_and(|divisor| divisor != 0)
    }
}

#[inline]
pub(crate) fn is_division(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::SDIV | Opcode::UDIV | Opcode::SREM | Opcode::UREM)
}
