//! What can be told of lowering without a backend. Programs in `tests/programs` test the rest.

mod exports;
mod installer;
mod runtime;

use std::sync::Arc;

use flan_check::{DefId, Definition, Isolated, Macro, MacroCompiler, Mode, ModuleId, Program};
use flan_syntax::{Diagnostic, outline};

struct NoMacros;

impl MacroCompiler for NoMacros {
    fn compile(&self, _: &Program, _: &Definition) -> Result<Arc<dyn Macro>, Vec<Diagnostic>> {
        unreachable!("there are no macros")
    }
}

/// A live program whose main file is `text`, and the definitions there.
fn declared(text: &str) -> (Program, Vec<DefId>) {
    let mut program = Program::new(Mode::Live, Box::new(NoMacros), "main".into());
    let file = program.add_file("main.flan".into(), ModuleId::MAIN).unwrap();
    let source = program.set_text(file, text.into()).unwrap();
    let extents = outline(&source, &mut Vec::new());
    let batch = program.declare(&[(source, extents)], &[], &Isolated);
    (program, Vec::from_iter(batch.outdated))
}
