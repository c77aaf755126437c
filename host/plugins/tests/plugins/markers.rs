//! Code from two backends never meets.

use std::error::Error;

use flan_linker::{Libraries, link_shared};
use flan_plugin_api::{Description, marker};
use flan_plugins::Plugin;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL};

use crate::{alone, assert_mentions, backend, compile};

/// An object with nothing but a function and a marker, and the shared object that it links to.
fn build(plugin: &Plugin, marker: &str, optimize: bool) -> [Vec<u8>; 2] {
    let text = format!("marker {marker}  function c @flan_reload_install() {{ return }}");
    let object = compile(plugin, &text, optimize);
    let image = link_shared(&[&object], &Libraries::default()).unwrap();
    [object, image]
}

/// Lazily, which is the most that a careless loader could get away with.
fn dlopen(image: &[u8], scope: i32) -> Result<Library, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, image).unwrap();
    // SAFETY: these libraries have no initialisers.
    unsafe { Library::open(Some(file.path()), scope | RTLD_LAZY) }
        .map_err(|error| error.source().unwrap().to_string())
}

fn pairs() -> [[Plugin; 2]; 2] {
    [["x86", "llvm"], ["llvm", "x86"]].map(|pair| pair.map(backend))
}

#[test]
fn the_loader_refuses_a_crossed_pair_and_names_both() {
    let _turn = alone();
    for [ours, theirs] in pairs() {
        for (usage, optimize) in
            [("define", false), ("define", true), ("require", false), ("require", true)]
        {
            for file in build(&theirs, usage, optimize) {
                theirs.check_marker(&file).unwrap();
                let built = format!("built by the {} backend", theirs.name());
                let runs = format!("runs on the {} backend", ours.name());
                assert_mentions(ours.check_marker(&file).unwrap_err(), &[&built, &runs]);
            }
        }
    }
}

#[test]
fn a_bare_dlopen_refuses_a_crossed_pair() {
    let _turn = alone();
    for [ours, theirs] in pairs() {
        let _program = dlopen(&build(&ours, "define", false)[1], RTLD_GLOBAL).unwrap();
        // A macro module is opened locally, so its marker satisfies nobody.
        let _macros = dlopen(&build(&theirs, "define", false)[1], RTLD_LOCAL).unwrap();
        for optimize in [false, true] {
            dlopen(&build(&ours, "require", optimize)[1], RTLD_LOCAL).unwrap();
            let error = dlopen(&build(&theirs, "require", optimize)[1], RTLD_LOCAL).unwrap_err();
            assert_mentions(error, &[&format!("undefined symbol: flan.abi.{}", theirs.name())]);
        }
    }
}

#[test]
fn one_foreign_object_spoils_a_library() {
    let _turn = alone();
    let [[x86, llvm], _] = pairs();
    let objects = [&x86, &llvm].map(|plugin| compile(plugin, "marker require", false));
    let image = link_shared(&[&objects[0], &objects[1]], &Libraries::default()).unwrap();
    assert!(x86.check_marker(&image).is_err() && llvm.check_marker(&image).is_err());
}

#[test]
fn another_version_of_the_convention_is_refused() {
    let _turn = alone();
    let plugin = backend("x86");
    let later = Description { convention_version: 99, ..plugin.description().clone() };
    let earlier = format!("uses version {} of", plugin.description().convention_version);
    for file in ["define", "require"].iter().flat_map(|usage| build(&plugin, usage, false)) {
        assert_mentions(marker::check(&file, &later).unwrap_err(), &[&earlier, "version 99"]);
    }
}

#[test]
fn unmarked_and_damaged_files_are_refused() {
    let _turn = alone();
    let plugin = backend("x86");
    for file in build(&plugin, "none", false) {
        assert_mentions(plugin.check_marker(&file).unwrap_err(), &["no marker"]);
    }
    for file in build(&plugin, "require", false) {
        for length in [0, 3, 63, file.len() / 2] {
            assert_mentions(
                plugin.check_marker(&file[..length]).unwrap_err(),
                &["not a valid ELF"],
            );
        }
    }
}
