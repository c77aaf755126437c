//! Finds the stores of a block that together fill a vector.
//!
//! Every block of every function comes through here, so the first look reads only opcodes and
//! types.

use flan_plugin_api::ir::{Block, Function, Op, Opcode, Scalar, Type, Value};

use super::forest::Lanes;
use crate::address::{Access, is_opaque};
use crate::shape::Shape;

/// How many runs of stores, to different addresses, are collected at a time.
const MAX_OPEN: usize = 8;
/// Each store is compared with those of its run. This many hold two 4 by 4 matrices.
const LONGEST_RUN: usize = 32;

/// How many lanes a pack of this type may have, best first. Structs rarely have more than four like
/// fields, and two `i64`s are as fast in ordinary registers.
fn lane_counts(ty: Type, vector_bytes: u32) -> &'static [usize] {
    match ty.lane().scalar() {
        _ if ty.is_vector() => &[],
        Scalar::F64 if vector_bytes < 32 => &[2],
        Scalar::F32 | Scalar::F64 => &[4, 2],
        Scalar::I32 => &[4],
        Scalar::I16 => &[8],
        Scalar::I8 | Scalar::I64 | Scalar::Ptr => &[],
    }
}

/// Each seed lists stores by ascending address.
#[inline]
pub(super) fn find(function: &Function, block: &Block, vector_bytes: u32) -> Vec<Lanes> {
    let insts = function.insts.as_slice();
    // Copying alone gains little, and would wait for any narrow store that was just made there.
    let is_candidate = |&store: &Value| {
        insts[store.index()].opcode == Opcode::STORE
            && matches!(function.op(store), Op::Store { value, volatile: false, .. }
                if !lane_counts(function.ty(value), vector_bytes).is_empty()
                    && (Shape::of(insts[value.index()].opcode).has(Shape::PURE)
                        || insts[value.index()].opcode == Opcode::PARAMETER))
    };
    if block.body().filter(is_candidate).nth(1).is_none() {
        return Vec::new();
    }
    let (mut seeds, mut open) = (Vec::new(), Vec::<Vec<Access>>::new());
    for value in block.body() {
        if is_candidate(&value) {
            let store = Access::of(function, value).remove(0);
            let is_like =
                |run: &Vec<Access>| run[0].ty == store.ty && store.overlaps(&run[0]).is_some();
            match open.iter().position(is_like) {
                // The same place again starts the next value of the struct.
                Some(index)
                    if open[index].len() == LONGEST_RUN
                        || open[index].iter().any(|other| store.overlaps(other) == Some(true)) =>
                {
                    cut(std::mem::replace(&mut open[index], vec![store]), vector_bytes, &mut seeds);
                }
                Some(index) => open[index].push(store),
                None => open.push(vec![store]),
            }
        }
        let closed = if is_barrier(function.op(value)) {
            open.len()
        } else {
            open.len().saturating_sub(MAX_OPEN)
        };
        open.drain(..closed).for_each(|run| cut(run, vector_bytes, &mut seeds));
    }
    open.into_iter().for_each(|run| cut(run, vector_bytes, &mut seeds));
    seeds
}

/// Whether it may read or write any memory, or let others see the order of accesses.
pub(super) fn is_barrier(op: Op<'_>) -> bool {
    is_opaque(op) || matches!(op, Op::FailIf { .. })
}

/// Cuts stores of one type, at known distances from each other, into seeds.
fn cut(mut stores: Vec<Access>, vector_bytes: u32, seeds: &mut Vec<Lanes>) {
    let Some(ty) = stores[0].ty else { return };
    stores.sort_by_key(|store| store.start.constant);
    for mut run in stores.chunk_by(|left, right| right.start.past(&left.start) == Some(left.size)) {
        while let Some(&count) =
            lane_counts(ty, vector_bytes).iter().find(|&&count| count <= run.len())
        {
            seeds.push(run[..count].iter().map(|store| store.instruction).collect());
            run = &run[count..];
        }
    }
}
