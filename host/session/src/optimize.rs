//! Runs the optimiser over all that has been lowered, and frees each function that has been inlined
//! wherever it is used.
//!
//! Callees go just before their callers, so a body is inlined while it is in the cache. The work is in
//! *rounds*, between which one thread has all the bodies to itself, and can take some out.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use flan_lower::{Content, Lowering, Symbols};
use flan_optimize::{Optimizer, Passes};
use flan_plugin_api::ir::{Function, SymbolId};

use crate::{Progress, workers};

/// How many functions a thread optimises at a time.
const PIECE: usize = 64;
/// How many make a round. Threads wait for each other at its end, for up to a piece's time.
const ROUND: usize = 64 * PIECE;

/// The passes that `FLAN_PASSES` names, or else all of them.
pub(crate) static PASSES: LazyLock<Result<Passes, String>> =
    LazyLock::new(|| std::env::var("FLAN_PASSES").map_or(Ok(Passes::ALL), |list| list.parse()));

thread_local! {
    static OPTIMIZER: RefCell<Optimizer> = Optimizer::new(PASSES.clone().unwrap_or_default()).into();
}

/// Afterwards each function that `roots` lead to has an optimised body. Others may be discarded.
pub(crate) fn optimize(lowering: &mut Lowering<'_>, roots: &[SymbolId], progress: &Progress) {
    let schedule = Schedule::of(&lowering.symbols, roots);
    progress.begin("optimising", schedule.order.len());
    // Before each round go the functions that the one before it was the last to use.
    let spent = [Vec::new()].into_iter().chain(schedule.last_uses());
    for (round, spent) in schedule.order.chunks(ROUND).zip(spent) {
        let unnamed = spent.iter().filter(|it| !schedule.is_named[it.index()].load(Relaxed));
        let discarded =
            unnamed.filter_map(|&function| lowering.symbols.discard(function)).collect();
        // A worker frees them, so that the others need not wait.
        let mut pieces = Vec::from_iter(round.chunks(PIECE).map(|piece| (piece, Vec::new())));
        pieces[0].1 = discarded;
        workers::map(pieces, |(symbols, to_free): (_, Vec<Content>)| {
            drop(to_free);
            symbols.iter().for_each(|&symbol| schedule.optimize(lowering, symbol));
            progress.advance(symbols.len());
        });
    }
}

/// The order of the work. It varies with the symbols' numbers, but no result depends on it.
struct Schedule {
    /// Every function, after those that it mentions unless they lead back to it.
    order: Vec<SymbolId>,
    /// For each symbol, the last round that optimises or mentions it.
    last_round: Vec<u32>,
    /// Whether a symbol is a root, or is named by data or by a function that has been optimised.
    is_named: Vec<AtomicBool>,
}

impl Schedule {
    fn of(symbols: &Symbols, roots: &[SymbolId]) -> Self {
        let count = symbols.count();
        let is_named = Vec::from_iter((0..count).map(|_| AtomicBool::new(false)));
        let mut schedule = Self { order: Vec::new(), last_round: vec![0; count], is_named };
        schedule.note_named(roots.iter().copied());
        let (mut is_met, mut path) = (vec![false; count], Vec::new());
        for (start, _) in symbols.iter() {
            let relocations = symbols.data(start).into_iter().flat_map(|data| &data.relocations);
            schedule.note_named(relocations.map(|relocation| relocation.symbol));
            let mut next = Some(start);
            loop {
                if let Some(symbol) =
                    next.filter(|it| !std::mem::replace(&mut is_met[it.index()], true))
                {
                    path.extend(symbols.body(symbol).map(|body| (symbol, body, body.mentioned())));
                }
                let Some((symbol, body, unvisited)) = path.last_mut() else { break };
                next = unvisited.next();
                if next.is_none() {
                    schedule.push(*symbol, body.mentioned());
                    path.pop();
                }
            }
        }
        schedule
    }

    fn push(&mut self, function: SymbolId, mentioned: impl Iterator<Item = SymbolId>) {
        let round = (self.order.len() / ROUND) as u32;
        mentioned.chain([function]).for_each(|used| self.last_round[used.index()] = round);
        self.order.push(function);
    }

    /// For each round, the functions that no later one optimises or mentions.
    fn last_uses(&self) -> Vec<Vec<SymbolId>> {
        let mut rounds = vec![Vec::new(); self.order.len().div_ceil(ROUND)];
        self.order.iter().for_each(|&it| rounds[self.last_round[it.index()] as usize].push(it));
        rounds
    }

    /// Symbols that are newer than the schedule are data, which inlining has made for backtraces.
    fn note_named(&self, symbols: impl Iterator<Item = SymbolId>) {
        let flags = symbols.filter_map(|symbol| self.is_named.get(symbol.index()));
        flags.filter(|flag| !flag.load(Relaxed)).for_each(|flag| flag.store(true, Relaxed));
    }

    fn optimize(&self, lowering: &Lowering<'_>, symbol: SymbolId) {
        let body = lowering.symbols.body(symbol).expect("it is a function");
        match lowering.notes(symbol) {
            Some(_) => body.leave_unoptimized(),
            None => OPTIMIZER.with_borrow_mut(|optimizer| optimizer.run(body, lowering)),
        }
        self.note_named(body.named().iter().copied());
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
