//! Rewrites what a backend does not declare into instructions that every backend has, so that each
//! one runs every program.
//!
//! A function is rewritten by itself, and how its signature changes depends only on that signature
//! and the [`Support`]. So modules that are lowered apart can still call each other.

mod atomics;
mod c_vectors;
mod halves;
mod slots;
mod split;

use flan_plugin_api::debug::{self, Info};
use flan_plugin_api::ir::{
    Builder, Call, Callee, Convention, Function, Module, Op, Opcode, Rewritten, SymbolId,
    SymbolKind, Value, Visibility,
};
use flan_plugin_api::{CConvention, Capabilities, Options};

/// Every backend aligns its stack to this. More takes [`Capabilities::WIDE_ALIGNMENT`].
const STACK_ALIGNMENT: u32 = 16;

/// A copy of a module and its description, for a backend that cannot take the original.
pub struct Lowered {
    /// It has the same symbols, and then those of the runtime that it calls.
    pub module: Module,
    /// Its description, if the original has one.
    pub debug: Option<Info>,
}

/// What a backend can take.
#[derive(Clone, Copy)]
struct Support {
    atomics: bool,
    vector_bytes: u32,
    wide_alignment: bool,
    convention: CConvention,
}

impl Support {
    /// This runs on every function that is compiled.
    fn takes(self, function: &Function) -> bool {
        let insts = function.insts.as_slice();
        let has_wide_copy = || {
            let copies = (0..).map(Value).zip(insts).filter(|it| it.1.opcode == Opcode::BY_VALUE);
            copies.into_iter().any(|(copy, _)| function.by_value_alignment(copy) > STACK_ALIGNMENT)
        };
        function.widest_vector() <= self.vector_bytes
            && (self.atomics || !atomics::has_any(function))
            && (self.wide_alignment || !(slots::has_wide(function) || has_wide_copy()))
    }
}

/// Lowers a module for a backend with these capabilities, or gives `None` if it needs nothing.
pub fn lower(
    module: &Module,
    debug: Option<&Info>,
    capabilities: Capabilities,
    options: &Options,
) -> Option<Lowered> {
    let support = Support {
        atomics: capabilities.contains(Capabilities::ATOMICS),
        vector_bytes: capabilities.vector_bytes(options.cpu),
        convention: options.target.convention(),
        wide_alignment: capabilities.contains(Capabilities::WIDE_ALIGNMENT),
    };
    let first = module.functions.iter().position(|function| !support.takes(function))?;
    let (mut module, mut debug) = (module.clone(), debug.cloned());
    let mut functions = std::mem::take(&mut module.functions);
    let mut runtime = Runtime { module: &mut module, imported: Vec::new() };
    for (index, function) in functions.iter_mut().enumerate().skip(first) {
        if !support.takes(function) {
            let source = debug.as_mut().and_then(|info| info.functions.get_mut(index));
            let source = source.and_then(|source| source.as_mut().into_option());
            lower_function(function, source, support, &mut runtime);
        }
    }
    module.functions = functions;
    Some(Lowered { module, debug })
}

/// The first function that passes a vector to C or from it, if the backend has no vectors and the
/// runtime cannot stand in for it, as it does for System V.
pub(crate) fn stranded_c_vector(
    module: &Module,
    capabilities: Capabilities,
    options: &Options,
) -> Option<SymbolId> {
    if capabilities.contains(Capabilities::VECTORS)
        || options.target.convention() == CConvention::SYSTEM_V
    {
        return None;
    }
    let passes_vector = |function: &&Function| {
        let is_vector = |value: Value| function.ty(value).is_vector();
        let is_in_call = |value: Value| match function.op(value) {
            Op::Call(call) if call.convention.is_c() => {
                call.arguments.iter().copied().chain(function.results_of(value)).any(is_vector)
            }
            _ => false,
        };
        let is_in_signature = function.parameters().any(is_vector)
            || function.results.iter().any(|ty| ty.is_vector());
        (function.convention.is_c() && is_in_signature)
            || (0..function.insts.len() as u32).map(Value).any(is_in_call)
    };
    module.functions.iter().find(passes_vector).map(|function| function.symbol)
}

fn lower_function(
    function: &mut Function,
    mut source: Option<&mut debug::Function>,
    support: Support,
    runtime: &mut Runtime<'_>,
) {
    let replace =
        |function: &mut Function, source: Option<&mut debug::Function>, new: Rewritten| {
            if let Some(source) = source {
                let signature = |function: &Function| {
                    let parameters = function.parameters().map(|parameter| function.ty(parameter));
                    (parameters.collect::<Vec<_>>(), function.results.clone())
                };
                source.is_plain &= signature(function) == signature(&new.function);
                source.move_rows(&new.starts);
            }
            *function = new.function;
        };
    if !support.atomics && atomics::has_any(function) {
        let new = atomics::as_calls(function, runtime);
        replace(function, source.as_deref_mut(), new);
    }
    if !support.wide_alignment && slots::has_wide(function) {
        let new = slots::align(function, source.as_deref_mut());
        replace(function, source.as_deref_mut(), new);
    }
    // This comes after `slots`, since a C function must store its vector registers before anything else
    // runs. It comes before `split`, which cannot cut up a C call's vectors.
    if support.convention == CConvention::SYSTEM_V {
        let new = c_vectors::through_runtime(function, support, runtime);
        replace(function, source.as_deref_mut(), new);
    }
    if function.widest_vector() > support.vector_bytes {
        let new = split::split(function, support.vector_bytes);
        replace(function, source, new);
    }
}

/// The runtime's functions, which are imported as they are needed.
struct Runtime<'a> {
    module: &'a mut Module,
    imported: Vec<(&'static str, SymbolId)>,
}

impl Runtime<'_> {
    fn call(&mut self, builder: &mut Builder, name: &'static str, arguments: &[Value]) {
        let known = self.imported.iter().find(|(known, _)| *known == name).map(|&(_, it)| it);
        let symbol = known.unwrap_or_else(|| {
            let symbol = self.module.declare(name, SymbolKind::FUNCTION, Visibility::DEFAULT);
            self.imported.push((name, symbol));
            symbol
        });
        let (callee, convention) = (Callee::Symbol(symbol), Convention::C);
        builder.effect(Op::Call(Call { callee, convention, variadic: false, arguments }));
    }
}
