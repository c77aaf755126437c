//! Vectors for a backend that has none, or only narrow ones.

use flan_plugin_api::conformance::Suite;
use flan_plugin_api::ir::{self, Module};
use flan_plugin_api::{Backend, Capabilities, CompileError, Cpu, Description, Options};
use flan_plugins::{Plugin, lower};

use crate::{alone, backend};

/// Declares every vector, and has the host lower them as for a backend with only `capabilities`.
struct Lowering {
    plugin: Plugin,
    capabilities: Capabilities,
}

impl Backend for Lowering {
    fn describe(&self) -> Description {
        let capabilities = Capabilities::VECTORS.with(Capabilities::WIDE_VECTORS);
        Description { capabilities, ..self.plugin.description().clone() }
    }

    fn compile(&self, module: &Module, options: &Options) -> Result<Vec<u8>, CompileError> {
        let lowered = lower(module, None, self.capabilities, options);
        let module = lowered.as_ref().map_or(module, |lowered| &lowered.module);
        ir::verify(module).map_err(|error| CompileError::new(error.to_string()))?;
        let width = self.capabilities.vector_bytes(options.cpu);
        assert!(module.functions.iter().all(|function| function.widest_vector() <= width));
        self.plugin.compile(module, options)
    }
}

fn check(capabilities: Capabilities) {
    let _turn = alone();
    let suite = Suite::empty().with_vectors().with_cpu(Cpu::native());
    let report = suite.run(&Lowering { plugin: backend("x86"), capabilities });
    assert!(report.passed() && report.cases > 150, "{report}");
}

#[test]
fn vectors_become_their_lanes() {
    check(Capabilities::NONE);
}

#[test]
fn wide_vectors_become_their_halves() {
    check(Capabilities::VECTORS);
}
