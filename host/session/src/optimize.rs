//! Runs the optimiser over all that has been lowered, and frees each form of a function once nothing
//! will read it.
//!
//! Callees go just before their callers, so a body is inlined while it is in the cache. The work is in
//! *rounds*, between which one thread has all the bodies to itself, and frees.

use std::cell::RefCell;
use std::sync::LazyLock;

use flan_lower::{Lowering, Symbols};
use flan_optimize::{Optimizer, Passes};
use flan_plugin_api::ir::{Function, SymbolId};

use crate::{Progress, workers};

/// How many functions a thread optimises at a time.
const PIECE: usize = 64;
/// How many make a round. Threads wait for each other at its end, for up to a piece's time.
const ROUND: usize = 32 * PIECE;

/// The passes that `FLAN_PASSES` names, or else all of them.
pub(crate) static PASSES: LazyLock<Result<Passes, String>> =
    LazyLock::new(|| std::env::var("FLAN_PASSES").map_or(Ok(Passes::ALL), |list| list.parse()));

thread_local! {
    static OPTIMIZER: RefCell<Optimizer> = Optimizer::new(PASSES.clone().unwrap_or_default()).into();
}

/// Afterwards each function that `roots` lead to has an optimised body. Others may be discarded.
pub(crate) fn optimize(lowering: &mut Lowering<'_>, roots: &[SymbolId], progress: &Progress) {
    let order = callees_first(&lowering.symbols);
    progress.begin("optimising", order.len());
    let mut disposal =
        (order.len() > ROUND).then(|| Disposal::new(&lowering.symbols, &order, roots));
    for (number, round) in order.chunks(ROUND).enumerate() {
        workers::map(round.chunks(PIECE).collect(), |symbols| {
            symbols.iter().for_each(|&symbol| optimize_one(lowering, symbol));
            progress.advance(symbols.len());
        });
        if let Some(disposal) = &mut disposal {
            disposal.after_round(number, round, &mut lowering.symbols);
        }
    }
}

fn optimize_one(lowering: &Lowering<'_>, symbol: SymbolId) {
    let body = lowering.symbols.body(symbol).expect("it is a function");
    match lowering.notes(symbol) {
        Some(_) => body.leave_unoptimized(),
        None => OPTIMIZER.with_borrow_mut(|optimizer| optimizer.run(body, lowering)),
    }
}

/// Every function, after those that it mentions unless they lead back to it. No result depends on this
/// order, which varies with the symbols' numbers.
fn callees_first(symbols: &Symbols) -> Vec<SymbolId> {
    let (mut order, mut is_met) = (Vec::new(), vec![false; symbols.count()]);
    let mut path = Vec::new();
    for (start, _) in symbols.iter() {
        let mut next = Some(start);
        loop {
            if let Some(symbol) =
                next.filter(|it| !std::mem::replace(&mut is_met[it.index()], true))
            {
                path.extend(symbols.body(symbol).map(|body| (symbol, body.mentioned())));
            }
            let Some((symbol, mentioned)) = path.last_mut() else { break };
            next = mentioned.next();
            if next.is_none() {
                order.push(*symbol);
                path.pop();
            }
        }
    }
    order
}

/// Frees each function that no optimised one names, once no other is left to inline it.
struct Disposal {
    /// For each round, the functions that no later round optimises or mentions.
    last_used: Vec<Vec<SymbolId>>,
    /// Whether a symbol is a root, or is named by data or by a function that has been optimised.
    is_named: Vec<bool>,
}

impl Disposal {
    fn new(symbols: &Symbols, order: &[SymbolId], roots: &[SymbolId]) -> Self {
        let mut last_round = vec![0; symbols.count()];
        for (round, functions) in order.chunks(ROUND).enumerate() {
            let bodies = functions.iter().filter_map(|&function| symbols.body(function));
            let used = functions.iter().copied().chain(bodies.flat_map(|body| body.mentioned()));
            used.for_each(|symbol| last_round[symbol.index()] = round as u32);
        }
        let mut last_used = vec![Vec::new(); order.len().div_ceil(ROUND)];
        order.iter().for_each(|&it| last_used[last_round[it.index()] as usize].push(it));

        let mut is_named = vec![false; symbols.count()];
        let data = symbols.iter().filter_map(|(symbol, _)| symbols.data(symbol));
        let in_data = data.flat_map(|data| &data.relocations).map(|relocation| relocation.symbol);
        roots.iter().copied().chain(in_data).for_each(|symbol| is_named[symbol.index()] = true);
        Self { last_used, is_named }
    }

    fn after_round(&mut self, number: usize, functions: &[SymbolId], symbols: &mut Symbols) {
        // Inlining makes data for backtraces.
        self.is_named.resize(symbols.count(), false);
        for &function in functions {
            let body = symbols.body_mut(function).expect("it is a function");
            body.named().iter().for_each(|symbol| self.is_named[symbol.index()] = true);
            body.free_lowered();
        }
        let unnamed = self.last_used[number].iter().filter(|it| !self.is_named[it.index()]);
        unnamed.for_each(|&function| symbols.discard(function));
    }
}

/// An optimised function, after the passes that are worth their time only on one that is emitted. The
/// backend's vectors have `vector_bytes`. None if the symbol is no function of this image.
pub(crate) fn finished(
    lowering: &Lowering<'_>,
    symbol: SymbolId,
    vector_bytes: u32,
) -> Option<Function> {
    let function = lowering.symbols.body(symbol)?.optimized();
    let is_deferred = lowering.owner(symbol).is_some_and(|id| lowering.is_deferred(id));
    let finished = (lowering.notes(symbol).is_none() && !is_deferred).then(|| {
        OPTIMIZER.with_borrow_mut(|optimizer| optimizer.finish(&function, lowering, vector_bytes))
    });
    Some(finished.flatten().unwrap_or_else(|| function.into_owned()))
}
