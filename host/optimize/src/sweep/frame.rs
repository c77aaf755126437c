//! The sweep's state for one function that it reads: the one being optimised, or an inlined one.
//!
//! Threading, rotation and unrolling all copy some instructions more than once. A value that such
//! an instruction defines then stands for different nodes on different paths: it is a *variable*.
//! Each edge takes a snapshot of the variables that are still wanted, and where snapshots differ
//! at a join, the variable becomes a parameter. That is all the repair that SSA needs.

use std::ops::Range;

use flan_plugin_api::ir::{Block, BlockId, Function, Op, SymbolId, Type, Value};
use smallvec::SmallVec;

use super::joins::{ArrivalList, Snapshot};
use super::loops::OpenLoop;
use super::outline::Outline;
use crate::address::constant;
use crate::draft::NodeId;
use crate::index::Id;
use crate::shape::Shape;

/// With more variables or parameters than this, nothing is copied twice, so snapshots stay small.
const MAX_VARIABLES: usize = 32;

/// A block, or what is left of one after a call. The call's results are then its parameters.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub start: Value,
    /// The first instruction after the parameters.
    pub body: Value,
    pub terminator: Value,
    pub block: BlockId,
    pub cold: bool,
}

impl Stretch {
    #[inline]
    pub fn parameters(self) -> impl ExactSizeIterator<Item = Value> + Clone {
        self.start.until(self.body)
    }

    /// Its instructions between the parameters and the terminator.
    #[inline]
    pub fn work(self) -> impl ExactSizeIterator<Item = Value> + Clone {
        self.body.until(self.terminator)
    }

    /// Where `value` stands among the parameters, if it is one.
    #[inline]
    pub fn position_of(self, value: Value) -> Option<u32> {
        (self.start..self.body).contains(&value).then(|| value.0 - self.start.0)
    }
}

/// The parts of a frame that keep their capacity from one use to the next.
#[derive(Default)]
pub(super) struct Tables {
    pub outline: Outline,
    /// The node that each value stands for.
    pub nodes: Vec<NodeId>,
    /// For each block, the arrivals that wait for it.
    pub waiting: Vec<ArrivalList>,
    /// The variables on the way to here, ascending.
    pub variables: Vec<Value>,
    pub loops: Vec<OpenLoop>,
}

pub(super) struct Frame<'a> {
    pub source: &'a Function,
    pub tables: Box<Tables>,
    /// The node for its first slot.
    pub first_slot: NodeId,
    /// `None` for the function being optimised.
    pub call: Option<InlinedCall>,
    /// Where the innermost loop that is being unrolled ends.
    pub unrolled_end: Option<Value>,
}

/// The call that a frame replaces.
pub(super) struct InlinedCall {
    pub cold: bool,
    /// Its calls must be inlined too, or a backtrace would miss it.
    pub must_inline: bool,
    pub depth: u32,
    /// The inlined functions that a backtrace must still name, outermost first.
    pub names: SmallVec<[SymbolId; 4]>,
    /// The frames that the last check named, without and with these names.
    pub last_frames: Option<(NodeId, NodeId)>,
    /// The caller's snapshot, which each return hands back.
    pub snapshot: Snapshot,
    /// The returns so far.
    pub returns: ArrivalList,
}

impl<'a> Frame<'a> {
    pub fn new(source: &'a Function, mut tables: Box<Tables>, first_slot: NodeId) -> Self {
        tables.outline.read(source);
        // Stale entries do no harm: a value is defined before it is used.
        if tables.nodes.len() < source.insts.len() {
            tables.nodes.resize(source.insts.len(), NodeId::default());
        }
        tables.waiting.clear();
        tables.waiting.resize(source.blocks.len(), ArrivalList::NONE);
        tables.variables.clear();
        Self { source, tables, first_slot, call: None, unrolled_end: None }
    }

    #[inline(always)]
    pub fn op(&self, value: Value) -> Op<'a> {
        self.source.op(value)
    }

    #[inline(always)]
    pub fn ty(&self, value: Value) -> Type {
        self.source.ty(value)
    }

    #[inline(always)]
    pub fn shape(&self, value: Value) -> Shape {
        Shape::of(self.source.insts.as_slice()[value.index()].opcode)
    }

    #[inline(always)]
    pub fn block(&self, id: BlockId) -> Block {
        self.source.blocks.as_slice()[id.index()]
    }

    /// The value after a block's terminator.
    #[inline]
    pub fn end_of(&self, id: BlockId) -> Value {
        Value(self.block(id).end)
    }

    /// A value's bits, sign-extended, if it is a constant in the source.
    pub fn constant(&self, value: Value) -> Option<i64> {
        constant(self.source, value)
    }

    #[inline(always)]
    pub fn node(&self, value: Value) -> NodeId {
        self.tables.nodes[value.index()]
    }

    #[inline(always)]
    pub fn nodes(&self, values: &[Value]) -> impl Iterator<Item = NodeId> {
        values.iter().map(|&value| self.node(value))
    }

    #[inline(always)]
    pub fn define(&mut self, value: Value, node: NodeId) {
        self.tables.nodes[value.index()] = node;
    }

    #[inline]
    pub fn stretch(&self, id: BlockId) -> Stretch {
        let Block { start, end, parameter_count, cold } = self.block(id);
        let cold = cold || self.call.as_ref().is_some_and(|call| call.cold);
        let (start, terminator) = (Value(start), Value(end - 1));
        Stretch { start, body: start.plus(parameter_count), terminator, block: id, cold }
    }

    #[inline]
    pub fn can_repeat(&self, stretch: Stretch) -> bool {
        self.tables.variables.len() + stretch.parameters().len() <= MAX_VARIABLES
    }

    /// Makes variables of the values in `values` that are used from `position` on.
    pub fn add_variables(&mut self, values: Range<Value>, position: Value) {
        let Tables { variables, outline, .. } = &mut *self.tables;
        while variables.pop_if(|variable| *variable >= values.start).is_some() {}
        let values = values.start.until(values.end);
        variables.extend(values.filter(|&value| outline.is_used_from(value, position)));
    }
}
