//! The cache of macro modules.

use std::os::unix::fs::MetadataExt;
use std::{fs, thread};

use flan_tests::{Backend, Run, Sandbox};

use crate::{cached_modules, dynamic_symbols, run};

fn project(factor: i64) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.flan",
        r#"(import helpers "helpers.flan")
           (defmacro scaled [x] `(* ~(helpers/factor) ~x))
           (defn main [] () (println (scaled 7)))"#,
    );
    set_factor(&sandbox, factor);
    sandbox
}

fn set_factor(sandbox: &Sandbox, factor: i64) {
    let helpers = format!(
        "(defvar calls i64) (defn factor [] i64 (+= calls 1) (* calls (clamp {factor} 0 9)))"
    );
    sandbox.write("helpers.flan", helpers);
}

/// A module that is written again gets a new inode.
fn inodes(sandbox: &Sandbox) -> Vec<u64> {
    cached_modules(sandbox).iter().map(|path| path.metadata().unwrap().ino()).collect()
}

#[test]
fn each_backend_builds_a_macro_once_and_exports_only_its_entry_and_marker() {
    let sandbox = project(2);
    for (earlier, backend) in Backend::selected_plugins().enumerate() {
        assert_eq!(run(&sandbox, backend), "14\n");
        let built = inodes(&sandbox);
        assert_eq!(built.len(), earlier + 1);
        assert_eq!(run(&sandbox, backend), "14\n");
        assert_eq!(inodes(&sandbox), built);

        let mut modules = cached_modules(&sandbox).into_iter();
        let module =
            modules.find(|path| path.parent().unwrap().ends_with(backend.to_string())).unwrap();
        let exports = dynamic_symbols(&module, "--defined-only");
        assert_eq!(exports, [format!("flan.abi.{backend}"), "flan_macro_0".into()]);
        let imports = dynamic_symbols(&module, "--undefined-only");
        assert!(imports.contains(&"flan_quote".into()), "{imports:?}");
        assert!(!imports.iter().any(|name| name.starts_with("flan.")), "{imports:?}");
    }
}

#[test]
fn editing_a_helper_in_another_file_rebuilds_the_macro() {
    let sandbox = project(2);
    for (factor, output, modules) in [(2, "14\n", 1), (3, "21\n", 2), (2, "14\n", 2)] {
        set_factor(&sandbox, factor);
        assert_eq!(run(&sandbox, Backend::X86), output);
        assert_eq!(cached_modules(&sandbox).len(), modules);
    }
}

#[test]
fn an_expansion_is_never_cached() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.flan",
        r#"(defmacro text [] `~(read-file "text")) (defn main [] () (print (text)))"#,
    );
    for text in ["first", "second"] {
        sandbox.write("text", text);
        assert_eq!(run(&sandbox, Backend::X86), text);
    }
    assert_eq!(cached_modules(&sandbox).len(), 1);
}

#[test]
fn a_damaged_entry_heals() {
    let sandbox = project(2);
    run(&sandbox, Backend::X86);
    let entry = cached_modules(&sandbox).remove(0);
    let sound = fs::read(&entry).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() / 3] ^= 0xff;
    for damaged in [&sound[..sound.len() / 2], &flipped, b""] {
        fs::write(&entry, damaged).unwrap();
        assert_eq!(run(&sandbox, Backend::X86), "14\n");
        assert!(fs::read(&entry).unwrap() == sound);
    }
}

#[test]
fn builds_that_start_together_share_one_entry() {
    let sandbox = project(2);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(run(&sandbox, Backend::X86), "14\n"));
        }
    });
    let entry = cached_modules(&sandbox).remove(0);
    assert_eq!(fs::read_dir(entry.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn no_cache_is_needed() {
    let sandbox = project(2);
    // Permissions would not stop root from writing; nobody can make a directory in /proc.
    let mut unwritable = sandbox.flan();
    unwritable.env("XDG_CACHE_HOME", "/proc");
    let mut homeless = sandbox.flan();
    homeless.env_remove("XDG_CACHE_HOME").env_remove("HOME");
    for mut command in [unwritable, homeless] {
        let output = command.arg("main.flan").run();
        assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("14\n", ""));
    }
}

#[test]
fn cleaning_removes_the_modules_and_nothing_else() {
    let sandbox = project(2);
    let neighbour = sandbox.write(sandbox.cache_home().join("other/file"), "");
    run(&sandbox, Backend::X86);
    assert_eq!(cached_modules(&sandbox).len(), 1);
    for _ in 0..2 {
        sandbox.flan().args(["cache", "clean"]).run().success();
        assert!(cached_modules(&sandbox).is_empty() && neighbour.exists());
    }
    assert_eq!(run(&sandbox, Backend::X86), "14\n");
}
