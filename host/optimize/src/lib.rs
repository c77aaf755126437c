//! IR passes that every Flan backend gains from.

#![forbid(unsafe_code)]

use flan_plugin_api::ir::{Function, SymbolId};

/// What the optimiser may know of the rest of the program.
pub trait Context: Sync {
    /// The function that `symbol` names. `None` for data, imports and what must not be inlined.
    fn callee(&self, symbol: SymbolId) -> Option<Callee<'_>>;

    /// Read-only data that names the frames `inner`, if there are any yet, then `function`.
    fn inlined_frames(&self, inner: Option<SymbolId>, function: SymbolId) -> SymbolId;

    /// The memory that `symbol` names, if it is data of a known size.
    fn extent(&self, symbol: SymbolId) -> Option<Extent>;
}

/// A function that calls may be replaced by.
#[derive(Clone, Copy)]
pub struct Callee<'a> {
    /// Its body, as lowered.
    pub function: &'a Function,
    /// Library code has no frame in backtraces.
    pub library: bool,
    /// The same memo each time, for as long as this body and those that it inlines stay the same.
    pub memo: &'a Memo,
}

/// The memory of a data symbol.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// The size in bytes.
    pub size: u32,
    /// Otherwise it never changes.
    pub writable: bool,
}

/// What the optimiser has worked out about one callee, shared between threads.
#[derive(Debug, Default)]
pub struct Memo {}

/// Scratch space. Keep one for each thread.
#[derive(Default)]
pub struct Optimizer {}

impl Optimizer {
    /// Returns a faster function that does the same.
    pub fn run(&mut self, function: &Function, _context: &dyn Context) -> Function {
        function.clone()
    }
}
