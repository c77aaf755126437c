//! Each way in which a plugin can be wrong gives a sentence, and the host lives.

use std::fs;
use std::path::Path;

use flan_plugin_api::ir::{self, Opcode, SymbolId};
use flan_plugin_api::{Capabilities, CompileError, Options, Output};
use flan_plugins::Search;

use crate::{alone, assert_mentions, backend, compile, fixture, load_fixture};

#[track_caller]
fn refused(path: &Path, parts: &[&str]) {
    let path = path.to_str().unwrap();
    let error = Search::new([]).find(path).unwrap_err();
    assert_mentions(&error, &[path]);
    assert_mentions(&error, parts);
}

#[test]
fn files_that_are_not_plugins() {
    let _turn = alone();
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, bytes: &[u8]| {
        fs::write(directory.path().join(name), bytes).unwrap();
        directory.path().join(name)
    };
    refused(&directory.path().join("missing.so"), &["cannot be read"]);
    refused(directory.path(), &["not a plugin", "not a regular file"]);
    refused(&file("empty.so", b""), &["not a plugin", "not an x86-64 ELF shared object"]);
    refused(&file("script.so", b"GROUP ( libm.so.6 )"), &["not a plugin"]);
    let library = flan_linker::link_shared(&[], &Default::default()).unwrap();
    refused(&file("library.so", &library), &["not a plugin", "exports no backend"]);

    let mut plugin = fs::read(fixture("faulty")).unwrap();
    refused(&file("short.so", &plugin[..8192]), &["not a plugin", "cut short"]);
    let import = plugin.windows(8).position(|bytes| bytes == b"\0malloc\0").unwrap();
    plugin[import + 1] = b'w';
    refused(&file("unresolved.so", &plugin), &["dynamic linker", "walloc"]);
}

#[test]
fn wrong_api_version() {
    let _turn = alone();
    refused(&fixture("wrong_version"), &["version 2.0.0 of the plugin API", "has version 1."]);
}

#[test]
fn wrong_layout() {
    let _turn = alone();
    refused(&fixture("wrong_layout"), &["layout", "`optimize`"]);
}

#[test]
fn panic_while_starting() {
    let _turn = alone();
    refused(&fixture("panics_at_start"), &["failed to start", "no licence file"]);
}

#[test]
fn missing_capability() {
    let _turn = alone();
    let plugin = load_fixture("faulty");
    plugin.require(Capabilities::NONE).unwrap();
    let error = plugin.require(Capabilities::LIVE.with(Capabilities::OPTIMIZE)).unwrap_err();
    assert_mentions(error, &["faulty backend", "capability", "live, optimize"]);
    let options = Options { output: Output::BACKEND_IR, ..Options::default() };
    assert_mentions(plugin.compile(&ir::Module::default(), &options).unwrap_err(), &["backend-ir"]);
}

fn faulty(text: &str) -> Result<Vec<u8>, CompileError> {
    load_fixture("faulty").compile(&ir::parse(text).unwrap(), &Options::default())
}

#[test]
fn panic_while_compiling() {
    let _turn = alone();
    let error = faulty("import data @panic").unwrap_err();
    assert_mentions(error, &["faulty backend", "faulty.rs:", "out of registers"]);
    faulty("import data @fine").unwrap();
}

#[test]
fn a_refusal_keeps_its_place() {
    let _turn = alone();
    let error = faulty("import data @refuse  function @f() { return }").unwrap_err();
    assert_eq!(error, CompileError::new("the faulty backend failed: too hard").at(SymbolId(1)));
}

#[test]
fn malformed_objects() {
    let _turn = alone();
    for text in ["import data @garbage", "import data @truncated", "import data @arm"] {
        assert_mentions(faulty(text).unwrap_err(), &["faulty backend wrote a malformed object"]);
    }
    let unmarked = faulty("marker define  import data @fine").unwrap_err();
    assert_mentions(unmarked, &["malformed object", "no marker"]);
}

#[test]
fn unknown_opcode() {
    let _turn = alone();
    let mut module = ir::parse("import data @d  function @f() { %x = not i8 1  return }").unwrap();
    module.functions[0].insts[1].opcode = Opcode(200);
    let error = backend("x86").compile(&module, &Options::default()).unwrap_err();
    assert_eq!(error.symbol, Some(SymbolId(1)));
    assert_mentions(error, &["x86 backend", "unknown opcode 200"]);
}

#[test]
fn an_older_minor_version_works_beside_the_current_one() {
    let _turn = alone();
    let (current, older) = (backend("x86"), load_fixture("older_minor"));
    assert_eq!((older.name(), older.api_version().as_str()), ("foreign", "1.0.0"));
    assert_ne!(older.api_version(), current.api_version());
    assert_eq!(older.prepare(), Ok(None), "its table has no such entry");

    let module = ir::parse("function @f() { return }").unwrap();
    let seen = older.compile(
        &module,
        &Options { optimize: true, output: Output::BACKEND_IR, ..Options::default() },
    );
    // The address shows that the module crossed without a copy.
    assert_eq!(String::from_utf8(seen.unwrap()).unwrap(), format!("{:p} true {module}", &module));
    current.check_marker(&compile(&current, "marker define", false)).unwrap();
}
