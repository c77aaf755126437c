//! The sweep's state for one function that it reads: the one being optimised, or an inlined one.
//!
//! Threading, rotation and unrolling all copy some instructions more than once. A value that such
//! an instruction defines then stands for different nodes on different paths: it is a *variable*.
//! Each edge takes a snapshot of the variables that are still wanted, and where snapshots differ
//! at a join, the variable becomes a parameter. That is all the repair that SSA needs.

use flan_plugin_api::ir::{Block, BlockId, Function, Inst, Opcode, SymbolId, Value};
use smallvec::SmallVec;

use super::loops::OpenLoop;
use super::outline::Outline;

/// With more variables or parameters than this, nothing is copied twice, so snapshots stay small.
const MAX_VARIABLES: usize = 32;

/// A block, or what is left of one after a call. The call's results are then its parameters.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub start: u32,
    /// The first instruction after the parameters.
    pub body: u32,
    pub terminator: u32,
    pub block: BlockId,
    pub cold: bool,
}

impl Stretch {
    #[inline]
    pub fn parameters(self) -> std::ops::Range<u32> {
        self.start..self.body
    }
}

/// The parts of a frame that keep their capacity from one use to the next.
#[derive(Default)]
pub(super) struct Tables {
    pub outline: Outline,
    /// The node that each value stands for.
    pub nodes: Vec<Value>,
    /// For each block, the newest arrival that waits for it, or 0.
    pub waiting: Vec<u32>,
    /// The variables on the way to here, ascending.
    pub variables: Vec<u32>,
    pub loops: Vec<OpenLoop>,
}

pub(super) struct Frame<'a> {
    pub source: &'a Function,
    pub tables: Box<Tables>,
    /// The node for its first slot.
    pub first_slot: Value,
    /// `None` for the function being optimised.
    pub call: Option<InlinedCall>,
    /// Where the innermost loop that is being unrolled ends, or `u32::MAX`.
    pub unrolled_end: u32,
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
    pub last_frames: (Value, Value),
    /// The caller's snapshot, which each return hands back.
    pub snapshot: (u32, u32),
    /// The newest return so far, or 0.
    pub returns: u32,
}

impl<'a> Frame<'a> {
    pub fn new(source: &'a Function, mut tables: Box<Tables>, first_slot: Value) -> Self {
        tables.outline.read(source);
        // Stale entries do no harm: a value is defined before it is used.
        if tables.nodes.len() < source.insts.len() {
            tables.nodes.resize(source.insts.len(), Value(0));
        }
        tables.waiting.clear();
        tables.waiting.resize(source.blocks.len(), 0);
        tables.variables.clear();
        Self { source, tables, first_slot, call: None, unrolled_end: u32::MAX }
    }

    #[inline(always)]
    pub fn inst(&self, index: u32) -> Inst {
        self.source.insts.as_slice()[index as usize]
    }

    #[inline(always)]
    pub fn block(&self, id: BlockId) -> Block {
        self.source.blocks.as_slice()[id.index()]
    }

    /// A value's bits, sign-extended, if it is a constant in the source.
    pub fn constant(&self, value: u32) -> Option<i64> {
        let inst = self.inst(value);
        let bits = u64::from(inst.b) | u64::from(inst.c) << 32;
        (inst.opcode == Opcode::CONSTANT).then(|| inst.ty.sign_extend(bits))
    }

    /// The list of a call or return.
    #[inline(always)]
    pub fn list(&self, inst: Inst) -> &'a [Value] {
        &self.source.operands.as_slice()[inst.b as usize..][..inst.c as usize]
    }

    #[inline(always)]
    pub fn node(&self, value: u32) -> Value {
        self.tables.nodes[value as usize]
    }

    #[inline(always)]
    pub fn define(&mut self, value: u32, node: Value) {
        self.tables.nodes[value as usize] = node;
    }

    #[inline]
    pub fn stretch(&self, id: BlockId) -> Stretch {
        let Block { start, end, parameter_count, cold } = self.block(id);
        let cold = cold || self.call.as_ref().is_some_and(|call| call.cold);
        Stretch { start, body: start + parameter_count, terminator: end - 1, block: id, cold }
    }

    #[inline]
    pub fn can_repeat(&self, stretch: Stretch) -> bool {
        self.tables.variables.len() + stretch.parameters().len() <= MAX_VARIABLES
    }

    /// Makes variables of the values in `values` that are used from `position` on.
    pub fn add_variables(&mut self, values: std::ops::Range<u32>, position: u32) {
        let Tables { variables, outline, .. } = &mut *self.tables;
        while variables.pop_if(|variable| *variable >= values.start).is_some() {}
        variables.extend(values.filter(|&value| outline.is_used_from(value, position)));
    }
}
