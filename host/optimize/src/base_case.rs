//! Lets a function that calls itself inline its own early exits.
//!
//! About half the calls of a tree recursion are leaves that only test and return. Inlining more
//! than that, or turning calls into loops, would drop frames from backtraces.

use flan_plugin_api::ir::{
    Block, BlockId, Convention, Function, Inlining, Inst, Opcode, Type, Value,
};

use crate::Callee;
use crate::callees::Inlinable;
use crate::shape::Shape;

/// The most instructions, besides constants, on all the ways to the early exits.
const LARGEST: u32 = 12;
/// Each inlining scans the whole function, so a longer one is left alone.
const LONGEST_FUNCTION: usize = 1000;

/// A body for inlining that takes the function's early exits, and otherwise calls it afresh.
pub(crate) fn base_case(callee: Callee<'_>) -> Option<Inlinable> {
    let Callee { function, library, .. } = callee;
    if function.inlining != Inlining::AUTO
        || function.convention != Convention::PRIVATE
        || function.insts.len() > LONGEST_FUNCTION
        || !callee.survey().mentions.iter().any(|mention| mention.symbol == function.symbol)
    {
        return None;
    }
    // The blocks that can run, and then be abandoned, without a trace.
    let mut reached = vec![false; function.blocks.len()];
    let (mut early, mut size, mut returns) = (reached.clone(), 0, false);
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
    // The other blocks stay, but nothing leads to them, so the sweep never reads them.
    let mut body = function.clone();
    body.slots.clear();
    let call = BlockId(body.blocks.len() as u32);
    for (index, block) in function.blocks.iter().enumerate() {
        for edge in function.op(block.terminator()).edges() {
            if !early[index] || !early[function.target(edge).index()] {
                body.edges[edge.index()].target = call;
            }
        }
    }
    add_call_of_itself(&mut body);
    Some(Inlinable { body, library, size, ..Inlinable::default() })
}

fn cost(function: &Function, block: &Block) -> Option<u32> {
    let cost = |value: Value| {
        let Inst { opcode, flag, .. } = function.insts[value.index()];
        match opcode {
            Opcode::CONSTANT | Opcode::SYMBOL_ADDRESS | Opcode::JUMP => Some(0),
            Opcode::LOAD => (flag == 0).then_some(1),
            Opcode::FAIL_IF | Opcode::BRANCH | Opcode::SWITCH | Opcode::RETURN => Some(1),
            _ => Shape::of(opcode).has(Shape::PURE).then_some(1),
        }
    };
    block.body().map(cost).sum()
}

/// Appends a block that returns what the function returns for its own parameters.
fn add_call_of_itself(body: &mut Function) {
    let start = body.insts.len() as u32;
    let results = (start + 1..).map(Value).take(body.results.len());
    let mut with_list = |opcode, values: Vec<Value>| {
        let (b, c) = (body.operands.len() as u32, values.len() as u32);
        body.operands.extend(values);
        Inst { opcode, ty: Type::VOID, b, c, ..Inst::default() }
    };
    let call = with_list(Opcode::CALL, body.blocks[0].parameters().collect());
    let finish = with_list(Opcode::RETURN, results.collect());
    body.insts.push(Inst { a: body.symbol.0, mode: body.convention.0, ..call });
    for (&ty, a) in body.results.iter().zip(0..) {
        body.insts.push(Inst { opcode: Opcode::RESULT, ty, a, ..Inst::default() });
    }
    body.insts.push(finish);
    body.blocks.push(Block { start, end: body.insts.len() as u32, ..Block::default() });
}
