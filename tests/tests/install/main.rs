//! An installed Flan works away from the checkout.

mod kit;
mod links;

use std::fs;
use std::path::{Path, PathBuf};

use flan_tests::cross::{self, Cross};
use flan_tests::live::Daemon;
use flan_tests::{Run, Sandbox, binaries};
use serde_json::Value;

const PROGRAM: &str = "(defmacro twice [x] `(* 2 ~x))
(defn answer [] i64 (twice 21))
(defn main [] () (println (answer)))";

/// Runs a program, builds an executable, and makes a live change with a macro.
fn assert_works(flan: &Path, sandbox: &Sandbox, backend: &str) {
    sandbox.write("main.flan", PROGRAM);
    let flan = |words: &[&str]| {
        let mut command = sandbox.command(flan);
        command.arg(format!("--backend={backend}")).args(words);
        command
    };
    assert_eq!(flan(&["main.flan"]).run().success(), "42\n");
    flan(&["build", "main.flan"]).run().success();
    assert_eq!(sandbox.command(sandbox.path().join("main")).run().success(), "42\n");

    let daemon = Daemon::start(&mut flan(&["dev", "main.flan"]));
    let mut client = daemon.connect();
    client.eval("(defn answer [] i64 (twice (twice 5)))").success();
    assert_eq!(client.value("(answer)"), "20");
}

/// Where `flan` finds the plugin `name`: nowhere, if it is built in.
fn plugin_path(flan: &Path, sandbox: &Sandbox, name: &str) -> Option<PathBuf> {
    let listed = sandbox.command(flan).args(["backends", "--json"]).run().success();
    let listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
    let backend = listed.iter().find(|backend| backend["name"] == name).expect(name);
    backend["path"].as_str().map(PathBuf::from)
}

/// `cargo install` leaves one file.
#[test]
fn this_flan_works_by_itself() {
    let sandbox = Sandbox::new();
    let flan = sandbox.path().join("flan");
    // A copy that this process wrote could still be open in a child that another test has forked.
    sandbox.command("cp").arg(binaries::flan()).arg(&flan).run().success();
    for backend in ["x86", "llvm"] {
        assert_eq!(plugin_path(&flan, &sandbox, backend), None);
        assert_works(&flan, &sandbox, backend);
    }
}

#[test]
fn the_archive_works_wherever_it_is_unpacked() {
    let sandbox = Sandbox::new();
    let mut pack = sandbox.command(binaries::repository().join("packaging/archive"));
    let archive =
        cross::with_runtimes(&mut pack).arg(binaries::flan()).arg(sandbox.path()).run().success();
    let prefix = sandbox.path().join("my tools");
    fs::create_dir(&prefix).unwrap();
    sandbox
        .command("tar")
        .args(["--strip-components=1", "-xzf", archive.trim_end(), "-C"])
        .arg(&prefix)
        .run()
        .success();

    let flan = prefix.join("bin/flan");
    for backend in ["x86", "llvm"] {
        assert!(
            plugin_path(&flan, &sandbox, backend).unwrap().starts_with(prefix.join("lib/flan"))
        );
        assert_works(&flan, &sandbox, backend);
    }
    for target in Cross::ALL {
        // This folder has no Rust library, so the runtime can only be the archive's.
        let mut build = sandbox.command(&flan);
        build.env("FLAN_RUST_SYSROOT", sandbox.path()).arg(format!("--target={target}"));
        build.args(["build", "main.flan", "-o", "main.exe"]).run().success();
        assert_eq!(target.runner(&sandbox, "main.exe").run().success(), "42\n");
    }
    for (file, word) in [
        ("man/man1/flan.1", "FLAN DEV"),
        ("bash-completion/completions/flan", "--two-process"),
        ("emacs/site-lisp/flan/flan-mode.el", "define-derived-mode"),
        ("vim/vimfiles/syntax/flan.vim", "defn"),
    ] {
        assert!(
            fs::read_to_string(prefix.join("share").join(file)).unwrap().contains(word),
            "{file}"
        );
    }

    links::assert_none_is_dead(&prefix.join("share/doc/flan"));

    let plugins = sandbox.data_home().join("flan/backends");
    fs::create_dir_all(&plugins).unwrap();
    fs::copy(binaries::cranelift(), plugins.join("libflan_backend_cranelift.so")).unwrap();
    assert_works(&flan, &sandbox, "cranelift");
}
