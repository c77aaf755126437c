//! Lets a function return before it makes its frame, as a recursion's base case usually can. The
//! prologue moves from the entry to the edges that lead to the rest of the function.

use flan_plugin_api::ir::{BlockId, Function};

use super::fragments::{Exit, Fragments};
use crate::flow::Flow;

/// Each edge that makes the frame has its own copy of the prologue.
const MAX_PROLOGUES: usize = 3;

/// Marks the fragments that run without a frame, and the edges that make it.
pub(super) fn find(function: &Function, flow: &Flow, fragments: &mut Fragments) {
    let count = flow.blocks.len();
    let targets = |index: usize| flow.blocks[index].edges().map(|edge| function.target(edge));
    if count == 1 || fragments.all[0].uses_frame {
        return;
    }

    // A block can run without the frame if neither it nor any block on the way to it uses that.
    for (fragment, block) in fragments.all.iter_mut().zip(&flow.blocks) {
        fragment.frameless = !fragment.uses_frame && !block.is_header();
    }
    for index in 0..count {
        if !fragments.all[index].frameless {
            targets(index).for_each(|target| fragments.all[target.index()].frameless = false);
        }
    }

    // That only pays on the way to a return. A block that only returns can be copied to each edge.
    let is_bare_return = |fragments: &Fragments, block: BlockId| {
        let block = &fragments.all[block.index()];
        matches!(block.exit, Exit::Return) && block.start == block.end && !block.uses_frame
    };
    let gains = |fragments: &Fragments, target: BlockId| {
        fragments.all[target.index()].frameless || is_bare_return(fragments, target)
    };
    let mut prologues = 0;
    for index in (0..count).rev() {
        let fragment = &fragments.all[index];
        if fragment.frameless && !matches!(fragment.exit, Exit::Return) {
            let gaining = targets(index).filter(|&target| gains(fragments, target)).count();
            fragments.all[index].frameless = gaining != 0;
            prologues += if gaining == 0 { 0 } else { targets(index).len() - gaining };
        }
    }

    for index in 0..count {
        fragments.all[index].frameless &= prologues <= MAX_PROLOGUES;
        if !fragments.all[index].frameless {
            continue;
        }
        for (edge, target) in flow.blocks[index].edges().zip(targets(index)) {
            let needs_frame = !fragments.all[target.index()].frameless;
            let (returns, edge) = (is_bare_return(fragments, target), fragments.edge(edge));
            let edge = &mut fragments.all[edge.index()];
            edge.frameless = true;
            if needs_frame && returns {
                edge.exit = Exit::Return;
            } else {
                edge.has_prologue = needs_frame;
            }
        }
    }
}
