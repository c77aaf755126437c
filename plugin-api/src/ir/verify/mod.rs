//! Checks everything that a backend may rely on, in time close to linear, on any bits at all.
//!
//! Each pass makes the next one's indexing safe: `shape` shows that every index is in range,
//! `flow` that blocks are well ordered, and `typing` that each instruction is used rightly. This
//! file checks what needs the symbol table, and `c_calls` what needs the target.

mod c_calls;
mod flow;
mod shape;
mod typing;

use std::fmt;

use rustc_hash::FxHashSet;

use super::{
    Convention, Data, Function, Module, Op, Opcode, SymbolId, SymbolKind, Type, Value, Visibility,
};
use crate::CConvention;
use crate::sysv::INTEGER_REGISTERS;

/// The first broken rule, and where it is broken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct VerifyError {
    /// The rule.
    pub message: String,
    /// The name of the function or data, if the module was at hand.
    pub symbol: Option<String>,
    /// The instruction.
    pub value: Option<Value>,
}

impl fmt::Display for VerifyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(symbol) = &self.symbol {
            write!(f, "in `{symbol}`: ")?;
        }
        if let Some(value) = self.value {
            write!(f, "at %{}: ", value.0)?;
        }
        f.write_str(&self.message)
    }
}

impl VerifyError {
    fn at(self, value: Value) -> Self {
        Self { value: Some(value), ..self }
    }

    fn within(self, name: &str) -> Self {
        Self { symbol: Some(name.into()), ..self }
    }
}

type Checked<T = ()> = Result<T, VerifyError>;

/// Returns an error with the formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            let message = format!($($message)+);
            return Err($crate::ir::VerifyError { message, symbol: None, value: None });
        }
    };
}
use ensure;

/// Checks one function, apart from its target, its symbols and what it passes to those that it rarely
/// calls. The host's own passes give a `fail_if` more arguments than a backend takes.
pub fn verify_function(function: &Function) -> Result<(), VerifyError> {
    shape::check(function)?;
    let dominators = flow::check(function)?;
    typing::check(function, &dominators)
}

/// Checks a whole module for the host.
pub fn verify(module: &Module) -> Result<(), VerifyError> {
    verify_for(module, CConvention::SYSTEM_V)
}

/// Checks a whole module for a target with this convention.
pub fn verify_for(module: &Module, target: CConvention) -> Result<(), VerifyError> {
    ensure!(module.marker.name().is_some(), "unknown marker use {}", module.marker);
    check_symbols(module)?;
    let name = |symbol| module.symbol(symbol).name.as_str();
    for data in &module.data {
        check_data(module, data).map_err(|error| error.within(name(data.symbol)))?;
    }
    let mut bodies = vec![None; module.symbols.len()];
    for function in &module.functions {
        verify_function(function)
            .and_then(|()| c_calls::check(function, target))
            .map_err(|error| error.within(name(function.symbol)))?;
        bodies[function.symbol.index()] = Some(function);
    }
    for function in &module.functions {
        for value in (0..function.insts.len() as u32).map(Value) {
            check_reference(module, &bodies, function, value)
                .map_err(|error| error.at(value).within(name(function.symbol)))?;
        }
    }
    Ok(())
}

fn check_exists(module: &Module, symbol: SymbolId) -> Checked {
    ensure!(symbol.index() < module.symbols.len(), "there is no symbol {}", symbol.0);
    Ok(())
}

fn check_symbols(module: &Module) -> Checked {
    let mut defined = vec![false; module.symbols.len()];
    let data = module.data.iter().map(|data| (data.symbol, SymbolKind::DATA));
    let functions = module.functions.iter().map(|body| (body.symbol, SymbolKind::FUNCTION));
    for (id, kind) in data.chain(functions) {
        check_exists(module, id)?;
        let symbol = module.symbol(id);
        let name = &symbol.name;
        ensure!(symbol.kind == kind, "`{name}` is declared {} but defined as {kind}", symbol.kind);
        ensure!(!std::mem::replace(&mut defined[id.index()], true), "`{name}` is defined twice");
    }
    let mut names = FxHashSet::default();
    names.reserve(module.symbols.len());
    for (symbol, defined) in module.symbols.iter().zip(defined) {
        let name = symbol.name.as_str();
        ensure!(!name.is_empty() && !name.contains('\0'), "{name:?} is empty or holds a NUL");
        ensure!(!crate::marker::is_reserved(name), "the name `{name}` is kept for markers");
        ensure!(names.insert(name), "two symbols are named `{name}`");
        ensure!(symbol.kind.name().is_some(), "`{name}` has an unknown kind");
        ensure!(symbol.visibility.name().is_some(), "`{name}` has an unknown visibility");
        ensure!(defined || symbol.visibility != Visibility::LOCAL, "local `{name}` is undefined");
    }
    Ok(())
}

fn check_data(module: &Module, data: &Data) -> Checked {
    let Data { size, align, .. } = *data;
    ensure!(align.is_power_of_two() && align <= 64, "{align} is not a power of two up to 64");
    let length = data.bytes.len() as u64;
    ensure!(length <= u64::from(size), "{length} bytes do not fit in a size of {size}");
    let mut next_free = 0;
    for relocation in &data.relocations {
        check_exists(module, relocation.symbol)?;
        let offset = u64::from(relocation.offset);
        ensure!(offset % 8 == 0, "the address at {offset} is not at a multiple of 8");
        ensure!(offset >= next_free, "the address at {offset} is out of order");
        next_free = offset + 8;
        ensure!(next_free <= length, "the address at {offset} is outside the {length} bytes given");
    }
    Ok(())
}

fn check_reference(
    module: &Module,
    bodies: &[Option<&Function>],
    function: &Function,
    value: Value,
) -> Checked {
    let inst = function.insts[value.index()];
    let Some(id) = inst.symbol() else { return Ok(()) };
    check_exists(module, id)?;
    if inst.opcode == Opcode::SYMBOL_ADDRESS {
        return Ok(());
    }
    let name = &module.symbol(id).name;
    ensure!(module.symbol(id).kind == SymbolKind::FUNCTION, "`{name}` is called, but is data");
    let op = function.op(value);
    if let Op::FailIf { arguments, .. } | Op::CallIf { arguments, .. } = op {
        ensure!(arguments.len() <= INTEGER_REGISTERS, "a rare call has over six arguments");
        let is_word = |ty: Type| ty.is_integer() || ty == Type::PTR;
        let are_words = arguments.iter().all(|&argument| is_word(function.ty(argument)));
        ensure!(are_words, "a rare call cannot take a float or a vector");
    }
    let Some(callee) = bodies[id.index()] else { return Ok(()) };
    let convention = if let Op::Call(call) = op { call.convention } else { Convention::C };
    ensure!(convention == callee.convention, "`{name}` has the {} convention", callee.convention);
    // A C call may differ from its callee, since its narrow arguments are widened.
    if let Op::Call(call) = op
        && convention == Convention::PRIVATE
    {
        let parameters = callee.parameters().map(|parameter| callee.ty(parameter));
        let arguments = call.arguments.iter().map(|&argument| function.ty(argument));
        ensure!(
            arguments.eq(parameters),
            "`{name}` takes {:?}",
            callee.parameters().map(|parameter| callee.ty(parameter)).collect::<Vec<_>>()
        );
        let results = function.results_of(value).map(|result| function.ty(result));
        ensure!(results.eq(callee.results.iter().copied()), "`{name}` gives {:?}", callee.results);
    }
    Ok(())
}
