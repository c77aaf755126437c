//! Lets a function that calls itself inline its own early exits.
//!
//! About half the calls of a tree recursion are leaves that only test and return. Inlining more
//! than that, or turning calls into loops, would drop frames from backtraces.

use flan_plugin_api::ir::{
    self, Block, Builder, Call, Convention, Function, Inlining, Op, Opcode, Value,
};

use crate::Body;
use crate::callees::Inlinable;
use crate::shape::Shape;
use crate::splice::{Exit, Splicer};

/// The most instructions, besides constants, on all the ways to the early exits.
const LARGEST: u32 = 12;
/// Each inlining scans the whole function, so a longer one is left alone.
const LONGEST_FUNCTION: usize = 1000;

/// A body for inlining that takes the function's early exits, and otherwise calls it afresh.
/// `function` is `body` as it was lowered.
pub(crate) fn base_case(body: &Body, function: &Function) -> Option<Inlinable> {
    if function.inlining != Inlining::AUTO
        || function.convention != Convention::PRIVATE
        || function.insts.len() > LONGEST_FUNCTION
        || !body.mentioned().any(|symbol| symbol == function.symbol)
    {
        return None;
    }
    // The early blocks are those that can run, and then be abandoned, without a trace.
    let mut early = vec![false; function.blocks.len()];
    let mut reached = vec![false; function.blocks.len()];
    let (mut size, mut returns) = (0, false);
    reached[0] = true;
    for (index, block) in function.blocks.iter().enumerate() {
        let terminator = function.op(block.terminator());
        let goes_forward = terminator.edges().all(|edge| function.target(edge).index() > index);
        let cost = cost(function, block).filter(|cost| size + cost <= LARGEST);
        if let Some(cost) = cost.filter(|_| reached[index] && goes_forward) {
            (early[index], size) = (true, size + cost);
            returns |= function.insts[block.terminator().index()].opcode == Opcode::RETURN;
            terminator.edges().for_each(|edge| reached[function.target(edge).index()] = true);
        }
    }
    if !returns {
        return None;
    }
    let library = body.is_library;
    Some(Inlinable { body: keep_blocks(function, &early), library, size, ..Inlinable::default() })
}

fn cost(function: &Function, block: &Block) -> Option<u32> {
    let cost = |value: Value| match function.op(value) {
        Op::Constant(_) | Op::SymbolAddress(_) | Op::Jump(_) => Some(0),
        Op::Load { volatile, .. } => (!volatile).then_some(1),
        Op::FailIf { .. } | Op::Branch { .. } | Op::Switch { .. } | Op::Return(_) => Some(1),
        _ => Shape::of(function.insts[value.index()].opcode).has(Shape::PURE).then_some(1),
    };
    block.body().map(cost).sum()
}

/// The `early` blocks. Their edges to any other lead to a call of the function itself.
fn keep_blocks(function: &Function, early: &[bool]) -> Function {
    let mut builder = Builder::default();
    let mut splicer = Splicer::without_slots(function, &mut builder);
    for block in splicer.blocks().filter(|block| early[block.index()]) {
        splicer.copy_block(block);
    }
    let call = splicer.builder.start_block(false);
    for block in splicer.blocks().filter(|block| !early[block.index()]) {
        for Exit { edge, .. } in splicer.take_edges_to(block) {
            splicer.builder.connect(edge, call, &[]);
        }
    }
    let arguments: Vec<_> = function.parameters().map(|value| splicer.get(value)).collect();
    builder.effect(Op::Call(Call {
        callee: ir::Callee::Symbol(function.symbol),
        convention: function.convention,
        variadic: false,
        arguments: &arguments,
    }));
    let results = function.results.iter().zip(0..);
    let results: Vec<_> = results.map(|(&ty, index)| builder.push(ty, Op::Result(index))).collect();
    builder.effect(Op::Return(&results));
    builder.finish(function.symbol, function.convention, &function.results)
}
