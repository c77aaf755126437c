//! Runs the optimiser over all that has been lowered, and frees each body once it has a better one.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::LazyLock;

use flan_lower::Lowering;
use flan_optimize::{Optimizer, Passes};
use flan_plugin_api::ir::{Function, SymbolId};

use crate::{Progress, workers};

/// How many functions a thread optimises at a time.
const PIECE: usize = 128;
/// Bodies are freed between rounds, so both forms of only this share of them are held at once. Threads
/// wait for each other at a round's end, so a round has at least so many functions.
const ROUNDS: usize = 8;
const LEAST_IN_ROUND: usize = 16 * PIECE;

/// The passes that `FLAN_PASSES` names, or else all of them.
pub(crate) static PASSES: LazyLock<Result<Passes, String>> =
    LazyLock::new(|| std::env::var("FLAN_PASSES").map_or(Ok(Passes::ALL), |list| list.parse()));

thread_local! {
    static OPTIMIZER: RefCell<Optimizer> = Optimizer::new(PASSES.clone().unwrap_or_default()).into();
}

/// For each function, by its symbol's number, the symbols that it still names.
pub(crate) type Named = Vec<Box<[SymbolId]>>;

/// Afterwards [`Lowering::optimized`] gives each function.
pub(crate) fn optimize(lowering: &mut Lowering<'_>, progress: &Progress) -> Named {
    let symbols = lowering.symbols.iter().map(|(symbol, _)| symbol);
    let functions = Vec::from_iter(symbols.filter(|&symbol| lowering.symbols.is_function(symbol)));
    progress.begin("optimising", functions.len());
    let mut named = vec![Box::default(); lowering.symbols.count()];
    for round in functions.chunks(functions.len().div_ceil(ROUNDS).max(LEAST_IN_ROUND)) {
        let pieces = workers::map(round.chunks(PIECE).collect(), |symbols| {
            let results = Vec::from_iter(symbols.iter().map(|&symbol| optimized(lowering, symbol)));
            progress.advance(symbols.len());
            results
        });
        for (&symbol, (function, names)) in round.iter().zip(pieces.into_iter().flatten()) {
            lowering.supersede(symbol, function);
            named[symbol.index()] = names;
        }
    }
    // Inlining has made data for backtraces.
    named.resize_with(lowering.symbols.count(), Box::default);
    named
}

/// A function's new body, unless the lowering has that already, and the symbols that it names.
fn optimized(lowering: &Lowering<'_>, symbol: SymbolId) -> (Option<Function>, Box<[SymbolId]>) {
    let lowered = lowering.lowered(symbol);
    let function = match lowering.notes(symbol) {
        Some(_) => Cow::Borrowed(lowered),
        None => OPTIMIZER.with_borrow_mut(|optimizer| optimizer.run(lowered, lowering)),
    };
    let named = function.insts.iter().filter_map(|inst| inst.symbol()).collect();
    match function {
        Cow::Borrowed(_) => (None, named),
        Cow::Owned(function) => (Some(function), named),
    }
}

/// An optimised function, after the passes that are worth their time only on one that is emitted. The
/// backend's vectors have `vector_bytes`.
pub(crate) fn finished(lowering: &Lowering<'_>, symbol: SymbolId, vector_bytes: u32) -> Function {
    let function = lowering.optimized(symbol);
    let is_deferred = lowering.owner(symbol).is_some_and(|id| lowering.is_deferred(id));
    let finished = (lowering.notes(symbol).is_none() && !is_deferred).then(|| {
        OPTIMIZER.with_borrow_mut(|optimizer| optimizer.finish(function, lowering, vector_bytes))
    });
    finished.flatten().unwrap_or_else(|| function.clone())
}
