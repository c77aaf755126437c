//! A module as the optimiser's context.

use std::sync::Mutex;

use flan_optimize::{Body, Context, Extent, Optimizer, Passes};
use flan_plugin_api::ir::{self, Module, SymbolId, SymbolKind, Visibility};

/// Functions whose names start with this are library code.
pub const LIBRARY: &str = "std/";

struct Program<'a> {
    module: &'a Module,
    callees: Vec<Option<Body>>,
    /// The symbols that name inlined frames, innermost first, come after the module's own.
    frames: Mutex<Vec<String>>,
}

impl Context for Program<'_> {
    fn callee(&self, symbol: SymbolId) -> Option<&Body> {
        self.callees.get(symbol.index())?.as_ref()
    }

    fn inlined_frames(&self, inner: Option<SymbolId>, function: SymbolId) -> SymbolId {
        let (mut frames, first) = (self.frames.lock().unwrap(), self.module.symbols.len());
        let inner = inner.map_or("frames", |inner| &frames[inner.index() - first]);
        let name = format!("{inner}.{}", self.module.symbol(function).name);
        let index = frames.iter().position(|known| *known == name).unwrap_or_else(|| {
            frames.push(name);
            frames.len() - 1
        });
        SymbolId((first + index) as u32)
    }

    fn extent(&self, symbol: SymbolId) -> Option<Extent> {
        let data = self.module.data.iter().find(|data| data.symbol == symbol)?;
        Some(Extent { size: data.size, writable: data.writable })
    }
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub passes: Passes,
    pub vector_bytes: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { passes: Passes::ALL, vector_bytes: 16 }
    }
}

pub fn optimize(module: &Module) -> Module {
    optimize_with(module, Passes::ALL)
}

pub fn optimize_with(module: &Module, passes: Passes) -> Module {
    optimize_as(module, Settings { passes, ..Settings::default() })
}

pub fn optimize_as(module: &Module, settings: Settings) -> Module {
    optimize_in_order(module, settings, 0..module.functions.len())
}

/// Optimises the functions with these indices, one after the other.
pub fn optimize_in_order(
    module: &Module,
    Settings { passes, vector_bytes }: Settings,
    order: impl Iterator<Item = usize>,
) -> Module {
    let mut callees: Vec<_> = module.symbols.iter().map(|_| None).collect();
    for function in &module.functions {
        let is_library = module.symbol(function.symbol).name.starts_with(LIBRARY);
        callees[function.symbol.index()] = Some(Body::new(function, is_library));
    }
    let program = Program { module, callees, frames: Mutex::default() };
    let (mut optimizer, mut result) = (Optimizer::new(passes), module.clone());
    for index in order {
        let body = program.callee(module.functions[index].symbol).expect("it was just made");
        optimizer.run(body, &program);
        let function = body.optimized();
        let finished = optimizer.finish(&function, &program, vector_bytes);
        result.functions[index] = finished.unwrap_or_else(|| function.into_owned());
    }
    for name in program.frames.into_inner().unwrap() {
        result.declare(&name, SymbolKind::DATA, Visibility::DEFAULT);
    }
    assert_eq!(ir::verify(&result), Ok(()), "{result}");
    result
}
