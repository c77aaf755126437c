//! Finds the calls and returns that need a `vzeroupper`.
//!
//! Once the upper half of a `ymm` register has been written, code in the legacy encoding, as in any
//! C library, is slow until they are all cleared. So they are clear at each call and return, unless
//! one of them carries an argument or a result. A wrong guess here costs time, and nothing else.

use flan_plugin_api::ir::{Function, Op, Value};

/// For each position, whether the upper halves must be cleared there.
pub(super) fn where_to_clear(function: &Function) -> Vec<bool> {
    let is_wide = |value: Value| function.ty(value).bytes() > 16;
    let mut must_clear = vec![false; function.insts.len()];
    let mut starts_written = vec![false; function.blocks.len()];
    // A block is visited once more if it turns out that it may start with the halves written.
    let mut pending: Vec<usize> = (0..function.blocks.len()).rev().collect();
    while let Some(index) = pending.pop() {
        let (block, mut is_written) = (function.blocks[index], starts_written[index]);
        for value in (block.start..block.end).map(Value) {
            let (op, mut reads_wide) = (function.op(value), false);
            op.for_each_operand(|operand| reads_wide |= is_wide(operand));
            must_clear[value.index()] = is_written && !reads_wide;
            is_written = match op {
                Op::Call(_) => false,
                // A constant is made where it is used, not here.
                Op::Constant(_) => is_written,
                _ => is_written || reads_wide || is_wide(value),
            };
        }
        for edge in function.op(block.terminator()).edges().filter(|_| is_written) {
            let target = function.target(edge).index();
            if !std::mem::replace(&mut starts_written[target], true) {
                pending.push(target);
            }
        }
    }
    must_clear
}
