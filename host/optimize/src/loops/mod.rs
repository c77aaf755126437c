//! Gives innermost counted loops a faster version: with vectors, or else without bounds checks.
//!
//! ```text
//! guard ──passes──> fast loop ──all turns done──────────────> after
//!   │                   │ turns are left                        ^
//!   └──fails──> the loop as it was <──┘──────────────────────────┘
//! ```
//!
//! The [`guard`] has no effect. It proves, for all the turns at once, that the checks which the
//! fast loop leaves out would pass, and that the accesses which it reorders do not overlap. If it
//! cannot, the old loop runs from the start. So a check that fails does so at the same turn, with
//! the same memory, as it would have without this pass.
//!
//! [`counted`] finds out how the loop's values change, [`streams`] how its addresses do, and
//! [`unchecked`] or [`vectorize`](crate::vectorize) writes the fast loop. Nothing here simplifies
//! or hoists what it writes: one more round of the optimiser does.

mod carry;
pub(crate) mod counted;
pub(crate) mod guard;
pub(crate) mod streams;
mod unchecked;

use std::ops::RangeInclusive;

use flan_plugin_api::ir::{BlockId, Builder, EdgeId, Function, Op, Value};

pub(crate) use self::carry::carry;
use self::counted::Counted;
use self::guard::Guard;
use self::unchecked::Unchecked;
use crate::index::Id;
use crate::splice::{Exit, Splicer};
use crate::vectorize::Vectorized;
use crate::write::Write;
use crate::{Context, Pass, Passes};

enum Version {
    Vectorized(Box<Vectorized>),
    Unchecked(Unchecked),
}

/// The function with faster versions of its loops, if any loop gains.
pub(crate) fn add_versions(
    function: &Function,
    context: &dyn Context,
    passes: Passes,
    vector_bytes: u32,
    builder: &mut Builder,
) -> Option<Function> {
    let vector_bytes = Some(vector_bytes).filter(|&bytes| bytes > 0 && passes.has(Pass::Vectorize));
    let version = |counted: &Counted<'_>| {
        let vectorized = vector_bytes.and_then(|bytes| Vectorized::plan(counted, bytes));
        vectorized.map(|plan| Version::Vectorized(plan.into())).or_else(|| {
            passes.has(Pass::Uncheck).then(|| Unchecked::plan(counted))?.map(Version::Unchecked)
        })
    };
    let counted = innermost_loops(function).filter_map(|blocks| {
        let counted = Counted::new(function, context, *blocks.start(), *blocks.end())?;
        Some((version(&counted)?, counted))
    });
    let mut versions = counted.collect::<Vec<_>>().into_iter().peekable();
    versions.peek()?;

    let last_users = last_users(function);
    let (mut splicer, mut block) = (Splicer::new(function, builder), BlockId(0));
    while block.index() < function.blocks.len() {
        if let Some((version, counted)) = versions.next_if(|(_, counted)| counted.header == block) {
            let last = counted.end.0 - 1;
            let results = counted.values().filter(|value| last_users[value.index()].0 > last);
            let mut results: Vec<_> = results.collect();
            results
                .extend(function.arguments(counted.exit).iter().filter(|&&it| counted.holds(it)));
            write_versions(&mut splicer, &counted, &version, &results);
            block = counted.latch;
        } else {
            splicer.copy_block(block);
        }
        block = block.plus(1);
    }
    Some(splicer.finish())
}

/// The blocks of each loop that has none inside it, from its header to its last back edge.
fn innermost_loops(function: &Function) -> impl Iterator<Item = RangeInclusive<BlockId>> {
    let mut back_edges = Vec::new();
    for (block, latch) in function.blocks.iter().zip((0..).map(BlockId)) {
        let targets = function.op(block.terminator()).edges().map(|edge| function.target(edge));
        back_edges.extend(targets.filter(|&target| target <= latch).map(|header| (header, latch)));
    }
    // In this order a loop's later back edges, and then those of its inner loops, come next.
    back_edges.sort_unstable();
    (0..back_edges.len()).filter_map(move |index| {
        let (header, latch) = back_edges[index];
        back_edges.get(index + 1).is_none_or(|&(next, _)| next > latch).then_some(header..=latch)
    })
}

/// The jump from a loop's preheader. The emitter keeps that block, and it is the only way in.
fn entry_edge(function: &Function, header: BlockId) -> Option<EdgeId> {
    let preheader = function.blocks[header.index().checked_sub(1)?];
    let Op::Jump(edge) = function.op(preheader.terminator()) else { return None };
    (function.target(edge) == header).then_some(edge)
}

/// For each value, the last instruction that reads it or passes it along an edge.
fn last_users(function: &Function) -> Vec<Value> {
    let mut users = vec![Value::default(); function.insts.len()];
    for user in Value(0).until(Value::after(&function.insts)) {
        let op = function.op(user);
        op.for_each_operand(|value| users[value.index()] = user);
        for edge in op.edges() {
            function.arguments(edge).iter().for_each(|value| users[value.index()] = user);
        }
    }
    users
}

/// Writes both versions of a loop. `results` are its values that the code after it uses.
fn write_versions(
    splicer: &mut Splicer<'_>,
    counted: &Counted<'_>,
    version: &Version,
    results: &[Value],
) {
    let entry = splicer.take_edges_to(counted.header).pop().expect("a counted loop has one entry");
    splicer.builder.follow(entry.edge);
    let mut guard = Guard::new(splicer, counted, entry.arguments);
    let fast_exit = match version {
        Version::Vectorized(plan) => plan.write(&mut guard, results),
        Version::Unchecked(plan) => Some(plan.write(&mut guard, results)),
    };

    // Where the fast loop is known to run every turn, the old one is there only to fail.
    splicer.copies_are_cold = counted.likely_turns().is_some_and(|turns| match version {
        Version::Vectorized(plan) => fast_exit.is_some() && plan.leaves_none_of(turns),
        Version::Unchecked(_) => true,
    });
    counted.header.until(counted.latch).for_each(|block| splicer.copy_block(block));
    splicer.copy_up_to_terminator(counted.latch);
    splicer.copies_are_cold = false;
    let header = splicer.newest_copy(counted.header);
    let slow_exit = end_turn(splicer, counted, header, &[], results);

    let exits = [Some(&slow_exit), fast_exit.as_ref()].into_iter().flatten();
    let exits: Vec<_> = exits.map(|exit| (exit.edge, &exit.arguments[..])).collect();
    for (&result, merged) in results.iter().zip(splicer.builder.meet(false, &exits)) {
        splicer.define(result, merged);
    }
    let arguments = splicer.all(counted.function.arguments(counted.exit));
    let edge = splicer.builder.jump();
    splicer.send_to(counted.function.target(counted.exit), Exit { edge, arguments });
}

/// Copies the latch's branch. The edge back to `header` also passes `extra`, and the edge out,
/// which is returned, passes the results.
fn end_turn(
    splicer: &mut Splicer<'_>,
    counted: &Counted<'_>,
    header: BlockId,
    extra: &[Value],
    results: &[Value],
) -> Exit {
    let function = counted.function;
    let Op::Branch { condition, if_true, .. } = function.op(Value(counted.end.0 - 1)) else {
        unreachable!("a counted loop ends with its test")
    };
    let [first, second] = splicer.builder.branch(splicer.get(condition));
    let (back, out) = if if_true == counted.back { (first, second) } else { (second, first) };
    let mut next = splicer.all(function.arguments(counted.back));
    next.extend_from_slice(extra);
    splicer.builder.connect(back, header, &next);
    Exit { edge: out, arguments: splicer.all(results) }
}
