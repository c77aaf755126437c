//! Finds the functions that a large program can only call a few times.
//!
//! Optimising such a function's straight code takes longer than all its runs ever will. So only its
//! loops get any work, and without loops it is left as it is.

use flan_plugin_api::ir::SymbolId;

use crate::survey::MentionKind;
use crate::{Callee, Context};

/// A program with fewer instructions is optimised whole, in a few milliseconds.
const LARGE_PROGRAM: usize = 40_000;
/// The most calls that count as few.
const FEW: u32 = 100;

#[derive(Clone, Copy, Default)]
struct Calls {
    /// How many of the places that mention it are not yet counted.
    pending: u32,
    count: u32,
}

/// Saves time on a large program, if called before any of it is optimised.
///
/// The program's symbols are those below `symbols`. `main` runs once, and so does any function
/// whose address `main` takes.
pub fn find_rare_functions(symbols: u32, main: SymbolId, context: &dyn Context) {
    let functions: Vec<_> = (0..symbols).map(|symbol| context.callee(SymbolId(symbol))).collect();
    let size = |callee: &Callee<'_>| callee.function.insts.len();
    if functions.iter().flatten().map(size).sum::<usize>() < LARGE_PROGRAM {
        return;
    }
    let mut calls = vec![Calls::default(); functions.len()];
    for mention in functions.iter().flatten().flat_map(|callee| &callee.survey().mentions) {
        calls[mention.symbol.index()].pending += 1;
    }
    // Counts flow down from `main` alone. A function keeps a pending mention if it is in or below a
    // recursion, or below one that only data or the outside names.
    let mut ready = Vec::from_iter((calls[main.index()].pending == 0).then_some((main, 1)));
    while let Some((symbol, count)) = ready.pop() {
        let Some(caller) = functions[symbol.index()].filter(|_| count <= FEW) else { continue };
        caller.memo.set_rare();
        for mention in &caller.survey().mentions {
            let repeats = mention.in_loop || mention.kind == MentionKind::Address && symbol != main;
            let calls = &mut calls[mention.symbol.index()];
            calls.count = calls.count.saturating_add(if repeats { u32::MAX } else { count });
            calls.pending -= 1;
            ready.extend((calls.pending == 0).then_some((mention.symbol, calls.count)));
        }
    }
}
