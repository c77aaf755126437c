//! Checks that blocks tile the instructions, that every code is known, and that every list, edge
//! and slot exists. After it, decoding an instruction cannot panic.

use super::{Checked, ensure};
use crate::ir::{
    Atomic, Block, Condition, Convention, Function, Inst, MAX_C_RESULTS, MAX_RESULTS, Op, Opcode,
    Pattern, Type, Value,
};

pub(super) fn check(function: &Function) -> Checked {
    ensure!(function.convention.name().is_some(), "unknown convention {}", function.convention);
    ensure!(function.inlining.name().is_some(), "unknown inlining {}", function.inlining);
    check_results(function.convention, function.results.len())?;
    for &ty in &function.results {
        ensure!(ty != Type::VOID && ty.name().is_some(), "a result cannot have type {ty}");
    }
    for (index, slot) in function.slots.iter().enumerate() {
        let aligned = slot.align.is_power_of_two() && slot.align <= 32;
        ensure!(aligned, "the alignment of ${index} is not a power of two up to 32");
    }

    ensure!(!function.blocks.is_empty(), "a function needs an entry block");
    let mut next = 0;
    for (index, block) in function.blocks.iter().enumerate() {
        ensure!(block.start == next, "b{index} does not start where the block before it ends");
        let length = block.end.saturating_sub(block.start);
        ensure!(block.parameter_count < length, "b{index} has no terminator");
        next = block.end;
    }
    ensure!(next as usize == function.insts.len(), "the blocks and instructions end apart");

    let mut edge_is_used = vec![false; function.edges.len()];
    for block in &function.blocks {
        for value in (block.start..block.end).map(Value) {
            check_inst(function, block, value).map_err(|error| error.at(value))?;
        }
        let terminator = block.terminator();
        check_edges(function, terminator, &mut edge_is_used)
            .map_err(|error| error.at(terminator))?;
    }
    Ok(())
}

pub(super) fn check_results(convention: Convention, count: usize) -> Checked {
    let most = if convention.is_c() { MAX_C_RESULTS } else { MAX_RESULTS };
    ensure!(count <= most, "a {convention} function has at most {most} results");
    Ok(())
}

fn check_inst(function: &Function, block: &Block, value: Value) -> Checked {
    let Inst { opcode, ty, mode, a, b, c, .. } = function.insts[value.index()];
    ensure!(opcode.name().is_some(), "unknown opcode {opcode}");
    ensure!(ty.name().is_some(), "unknown type {ty}");
    ensure!(
        (opcode == Opcode::PARAMETER) == (value.0 < block.start + block.parameter_count),
        "a block's parameters are its first instructions, and no others"
    );
    ensure!(
        opcode.is_terminator() == (value == block.terminator()),
        "a block's terminator is its last instruction, and no other"
    );
    let fits = |count: u64, length: usize| u64::from(b) + count <= length as u64;
    let list_exists = fits(c.into(), function.operands.len());
    let edges_exist = |count| fits(count, function.edges.len());
    let exists = match opcode {
        Opcode::SLOT_ADDRESS => (a as usize) < function.slots.len(),
        Opcode::COMPARE => Condition(mode).name().is_some(),
        Opcode::CALL | Opcode::CALL_INDIRECT => list_exists && Convention(mode).name().is_some(),
        Opcode::FAIL_IF | Opcode::CALL_IF => list_exists && c > 0,
        Opcode::ATOMIC => list_exists && c > 0 && Atomic(mode).name().is_some(),
        Opcode::RETURN | Opcode::VECTOR => list_exists,
        Opcode::SHUFFLE => c as usize + Pattern::WORDS <= function.operands.len(),
        Opcode::BY_VALUE => matches!(mode, 0 | 16 | 32),
        Opcode::JUMP => edges_exist(1),
        Opcode::BRANCH => edges_exist(2),
        Opcode::SWITCH => edges_exist(1 + u64::from(c)),
        _ => true,
    };
    ensure!(exists, "`{opcode}` names a slot, list, edge or mode that does not exist");
    Ok(())
}

fn check_edges(function: &Function, terminator: Value, edge_is_used: &mut [bool]) -> Checked {
    for id in Op::edges(function.op(terminator)) {
        ensure!(!std::mem::replace(&mut edge_is_used[id.index()], true), "an edge is shared");
        let edge = function.edges[id.index()];
        ensure!(edge.target.0 != 0, "an edge leads to the entry block, or was never connected");
        ensure!(edge.target.index() < function.blocks.len(), "there is no b{}", edge.target.0);
        let count = function.blocks[edge.target.index()].parameter_count as usize;
        let end = edge.arguments as usize + count;
        ensure!(end <= function.operands.len(), "b{} needs more arguments", edge.target.0);
    }
    Ok(())
}
