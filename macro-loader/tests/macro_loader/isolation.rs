//! A macro module must have nothing to do with a running program's Flan code.

use flan_linker::{Libraries, Library, Scope, link_shared};
use flan_macro_loader::LoadError;
use flan_plugin_api::Options;
use flan_plugin_api::ir::{self, MarkerUse};
use flan_plugins::Plugin;
use flan_runtime::abi::tag;

use crate::{BACKENDS, expand_to_text, giving, load, module, uncached};

fn body() -> String {
    format!("%value: i64 = call @flan.helper()  {}", giving(tag::INT, "%value", "i64 0"))
}

#[test]
fn a_macro_calls_its_own_copy_of_what_the_program_also_has() {
    let program = ir::parse("function @flan.helper() -> i64 { return i64 1 }").unwrap();
    let object = Plugin::find("x86").unwrap().compile(&program, &Options::default()).unwrap();
    let _program =
        Library::load(&link_shared(&[&object], &Libraries::default()).unwrap(), Scope::Global)
            .unwrap();

    for loader in BACKENDS.map(uncached) {
        let with = |visibility| {
            load(
                &loader,
                &format!("{visibility} function @flan.helper() -> i64 {{ return i64 2 }}"),
                &body(),
            )
        };
        assert_eq!(expand_to_text(&with("hidden").unwrap(), "").unwrap(), "2");
        assert!(matches!(with(""), Err(LoadError::Exports { symbol }) if symbol == "flan.helper"));
        let importing = load(&loader, "import function @flan.helper", &body());
        assert!(matches!(importing, Err(LoadError::Imports { symbol }) if symbol == "flan.helper"));
    }
}

#[test]
fn a_module_must_define_its_marker() {
    for loader in BACKENDS.map(uncached) {
        let load = |marker| {
            loader.load(&ir::Module { marker, ..module("", "return") }, &Libraries::default())
        };
        assert!(matches!(load(MarkerUse::NONE), Err(LoadError::Marker(_))));
        assert!(matches!(load(MarkerUse::REQUIRE), Err(LoadError::Imports { .. })));
    }
}

#[test]
fn a_module_must_define_its_entry() {
    let empty = ir::parse("marker define").unwrap();
    assert!(matches!(uncached("x86").load(&empty, &Libraries::default()), Err(LoadError::NoEntry)));
}

#[test]
fn a_dropped_module_is_unloaded() {
    let definitions = r#"local data @probe size 20 align 1 bytes "unloading's own text""#;
    let module =
        load(&uncached("x86"), definitions, &giving(tag::STRING, "@probe", "i64 20")).unwrap();
    let is_loaded = || {
        let files = std::fs::read_dir("/proc/self/fd").unwrap().flatten().map(|entry| entry.path());
        let modules = files.filter(|path| {
            path.read_link().is_ok_and(|target| target.to_string_lossy().contains("flan-module"))
        });
        modules
            .flat_map(std::fs::read)
            .any(|image| image.windows(20).any(|text| text == b"unloading's own text"))
    };
    assert!(is_loaded());
    drop(module);
    assert!(!is_loaded());
}
