//! Runs a function in the API's interpreter, and records all that can be seen of it.

use std::ops::Range;

use flan_plugin_api::conformance::interpret::{self, Event, Halt, Memory, address_of, symbol_at};
use flan_plugin_api::ir::{Data, Function, Module, SymbolId};

use crate::program::LIBRARY;

/// What an optimiser must not change.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The arguments of each call of an import, and the value of each volatile access.
    pub trace: Vec<u64>,
    pub end: Result<Vec<u64>, Failure>,
    pub data: Vec<Vec<u8>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    arguments: Vec<u64>,
    backtrace: Vec<String>,
}

/// How a run went, in ways that an optimiser may change.
#[derive(Default)]
pub struct Observed {
    /// The addresses that each store wrote.
    pub stores: Vec<Range<u64>>,
    pub made_vectors: bool,
}

pub fn addresses(data: &Data) -> Range<u64> {
    address_of(data.symbol)..address_of(data.symbol) + u64::from(data.size)
}

pub fn run(module: &Module, function: &Function, arguments: &[u64]) -> Outcome {
    observe(module, function, arguments).0
}

pub fn observe(module: &Module, function: &Function, arguments: &[u64]) -> (Outcome, Observed) {
    let mut memory = Memory::new(module);
    let (mut trace, mut observed) = (Vec::new(), Observed::default());
    let end = interpret::run(module, function, arguments, &mut memory, &mut |event| match event {
        // It writes to memory, so that a load which is wrongly moved past it shows.
        Event::Import(arguments, memory) => {
            trace.extend(arguments);
            memory.bytes(addresses(&module.data[0]))[0] ^= trace.len() as u8;
        }
        Event::Volatile(bits) => trace.push(bits),
        Event::Store(addresses) => observed.stores.push(addresses),
        Event::Vector => observed.made_vectors = true,
    });
    let end = end.map_err(|halt| match halt {
        Halt::Failed { arguments, backtrace } => failure(module, arguments, &backtrace),
        Halt::Undefined => panic!("`{}` is undefined:\n{module}", name(module, function.symbol)),
    });
    let data = module.data.iter().map(|data| memory.bytes(addresses(data)).to_vec()).collect();
    (Outcome { trace, end, data }, observed)
}

/// A check's second argument is null, or a symbol that is named after the frames that were inlined.
fn failure(module: &Module, mut arguments: Vec<u64>, running: &[SymbolId]) -> Failure {
    let frames = arguments.remove(1);
    let inlined = if frames == 0 { "" } else { name(module, symbol_at(frames)) };
    let running = running.iter().map(|&function| name(module, function));
    let backtrace = inlined.split('.').skip(1).chain(running.filter(|it| !it.starts_with(LIBRARY)));
    Failure { arguments, backtrace: backtrace.map(String::from).collect() }
}

fn name(module: &Module, symbol: SymbolId) -> &str {
    &module.symbol(symbol).name
}
