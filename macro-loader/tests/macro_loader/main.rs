//! Macro modules written as IR, built by each backend and called in this process.

mod caching;
mod calls;
mod failures;
mod isolation;

use flan_linker::Libraries;
use flan_macro_loader::{LoadError, MacroFailure, MacroLoader, MacroModule};
use flan_plugin_api::ir;
use flan_plugins::Plugin;
use flan_syntax::{Bump, FileId, Form, Position, Reader, Source, Span, outline};
use {flan_backend_llvm as _, flan_backend_x86 as _};

const BACKENDS: [&str; 2] = ["x86", "llvm"];
const CALL: Span = Span { position: Position(77), expansion: 3 };
const EXPANSION: u32 = 4;

fn uncached(backend: &str) -> MacroLoader {
    MacroLoader::new(Plugin::find(backend).unwrap(), None)
}

/// A module with these definitions, and an entry with this body.
fn module(definitions: &str, body: &str) -> ir::Module {
    let text = format!(
        "marker define\n{definitions}
        function c @flan_macro_0(%arguments: ptr, %count: i64, %result: ptr) {{\n{body}\n}}"
    );
    let module = ir::parse(&text).unwrap();
    ir::verify(&module).unwrap();
    module
}

/// Statements that make the result a form with no position.
fn giving(tag: i32, first: &str, second: &str) -> String {
    format!(
        "store [%result + 0], i32 {tag}  store [%result + 8], {first}
        store [%result + 16], {second}  return"
    )
}

fn load(loader: &MacroLoader, definitions: &str, body: &str) -> Result<MacroModule, LoadError> {
    loader.load(&module(definitions, body), &Libraries::default())
}

fn read<'a>(text: &str, arena: &'a Bump) -> &'a [Form<'a>] {
    let source = arena.alloc(Source::new(
        "test".into(),
        format!("({text})"),
        Position::new(FileId(1), 1, 1),
    ));
    let extent = outline(source, &mut Vec::new())[0];
    Reader::new(source, extent, arena).whole().unwrap().list().unwrap()
}

fn expand<'a>(
    module: &MacroModule,
    arguments: &str,
    arena: &'a Bump,
) -> Result<Form<'a>, MacroFailure> {
    let call = flan_macro_loader::Call {
        arguments: read(arguments, arena),
        span: CALL,
        expansion: EXPANSION,
        gensym_seed: 9,
    };
    module.call(call, arena, &mut |_| None)
}

fn expand_to_text(module: &MacroModule, arguments: &str) -> Result<String, String> {
    expand(module, arguments, &Bump::new())
        .map(|form| form.to_string())
        .map_err(|failure| failure.message)
}
