//! Any text is refused with errors that can be drawn, or lowers to IR that verifies.

#![no_main]

use std::sync::Arc;

use flan_check::tree::Instance;
use flan_check::{Definition, Isolated, Macro, MacroCompiler, Mode, ModuleId, Program};
use flan_lower::{Inlinees, Lowering, Scratch, Target};
use flan_syntax::{Bump, Diagnostic, outline};

/// Runs no code of the fuzzer's.
struct NoMacros;

impl MacroCompiler for NoMacros {
    fn compile(&self, _: &Program, called: &Definition) -> Result<Arc<dyn Macro>, Vec<Diagnostic>> {
        Err(vec![Diagnostic::new(called.position, "macros are not run")])
    }
}

/// A generic may use itself with ever larger types.
const MAX_INSTANCES: usize = 200;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut program = Program::new(Mode::Batch, Box::new(NoMacros), "main".into());
    let file = program.add_file("main.flan".into(), ModuleId::MAIN).unwrap();
    let source = match program.set_text(file, bytes.into()) {
        Ok(source) => source,
        Err(error) => return drop(program.report(vec![*error]).to_string()),
    };
    let mut errors = Vec::new();
    let extents = outline(&source, &mut errors);
    let batch = program.declare(&[(source, extents)], &[], &Isolated);
    errors.extend(batch.errors);

    let (lowering, mut scratch) =
        (Lowering::new(&program, Target::Program, true), Scratch::default());
    let mut instances: Vec<Instance> = batch.outdated.into_iter().map(Into::into).collect();
    for index in 0..MAX_INSTANCES {
        let (Some(&instance), arena) = (instances.get(index), Bump::new()) else { break };
        let analysis =
            program.check(program.definition(instance.definition), instance.arguments, &arena);
        errors.extend(analysis.errors);
        if let Some(body) = analysis.body {
            let lowered = lowering.lower(instance, &body, &Inlinees::new(&arena), &mut scratch);
            errors.extend(lowered.err().map(|error| *error));
        }
        for (used, _) in analysis.uses {
            if !instances.contains(&used) {
                instances.push(used);
            }
        }
    }
    if !errors.is_empty() {
        return drop(program.report(errors).to_string());
    }
    for body in lowering.symbols.iter().filter_map(|(symbol, _)| lowering.symbols.body(symbol)) {
        flan_plugin_api::ir::verify_function(&body.lowered()).unwrap();
    }
});
