//! What must be known of a function's values and edges before it is written.

use flan_plugin_api::ir::{BlockId, EdgeId, Function, Op, Value};

#[derive(Clone, Copy, Default)]
pub struct Use {
    /// It is used as more than a condition, so a comparison needs its `i8`.
    pub as_number: bool,
    /// It is used as more than the address of an access. An address that is only ever accessed
    /// is within its object whenever it matters, so it can be `inbounds`.
    pub as_pointer: bool,
    /// It points into read-only data.
    pub is_read_only: bool,
}

pub fn analyse(function: &Function, is_constant: &[bool]) -> Vec<Use> {
    let mut uses = vec![Use::default(); function.insts.len()];
    let values = (0..function.insts.len() as u32).map(Value);
    // Backward, so that all of an address's uses are seen before it is.
    for value in values.clone().rev() {
        let escapes = uses[value.index()].as_pointer;
        let mut mark = |operand: Value| {
            uses[operand.index()].as_number = true;
            uses[operand.index()].as_pointer = true;
        };
        let op = function.op(value);
        op.edges().flat_map(|edge| function.arguments(edge)).copied().for_each(&mut mark);
        match op {
            Op::Load { .. } | Op::Branch { .. } => {}
            Op::Store { value, .. } => mark(value),
            Op::Element { index, .. } if !escapes => mark(index),
            Op::Select { if_true, if_false, .. } => [if_true, if_false].into_iter().for_each(mark),
            Op::FailIf { arguments, .. } | Op::CallIf { arguments, .. } => {
                arguments.iter().copied().for_each(mark)
            }
            _ => op.for_each_operand(mark),
        }
    }
    for value in values {
        uses[value.index()].is_read_only = match function.op(value) {
            Op::SymbolAddress(symbol) => is_constant[symbol.index()],
            Op::Element { base, .. } => uses[base.index()].is_read_only,
            _ => false,
        };
    }
    uses
}

/// An edge into a block that has parameters.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub target: BlockId,
    pub edge: EdgeId,
    pub from: Label,
}

/// An LLVM block.
#[derive(Clone, Copy)]
pub enum Label {
    Block(BlockId),
    /// Where a block goes on after this rare call.
    After(Value),
    /// The way of a branch's second edge when both lead to one block, which a `phi` must tell
    /// apart.
    Detour(EdgeId),
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Block(block) => write!(f, "block{}", block.0),
            Self::After(call) => write!(f, "after{}", call.0),
            Self::Detour(edge) => write!(f, "detour{}", edge.0),
        }
    }
}

/// The second edge of a branch that needs a [`Label::Detour`].
pub fn detour(function: &Function, terminator: Op<'_>) -> Option<EdgeId> {
    let Op::Branch { if_true, if_false, .. } = terminator else { return None };
    (function.target(if_true) == function.target(if_false)).then_some(if_false)
}

/// The edges that carry arguments, ordered by target.
pub fn arrivals(function: &Function) -> Vec<Arrival> {
    let mut arrivals = Vec::new();
    for (index, block) in function.blocks.iter().enumerate() {
        let is_rare_call =
            |&value: &Value| matches!(function.op(value), Op::FailIf { .. } | Op::CallIf { .. });
        let last = block
            .body()
            .rfind(is_rare_call)
            .map_or(Label::Block(BlockId(index as u32)), Label::After);
        let terminator = function.op(block.terminator());
        for edge in terminator.edges().filter(|&edge| !function.arguments(edge).is_empty()) {
            let from =
                if detour(function, terminator) == Some(edge) { Label::Detour(edge) } else { last };
            arrivals.push(Arrival { target: function.target(edge), edge, from });
        }
    }
    arrivals.sort_by_key(|arrival| arrival.target);
    arrivals
}
