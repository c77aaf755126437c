//! `flan run` and a built executable bind their imports alike, and neither needs a C toolchain.

use std::process::Command;

use flan_tests::{Backend, Run, Sandbox};

use crate::dynamic_symbols;

/// Runs `main.flan` both ways, with no other program to be found.
fn check(sandbox: &Sandbox, backend: Backend, expected: &str) {
    let flan = |arguments: &[&str]| {
        let mut command = sandbox.flan_on(backend);
        command.env("PATH", "").env("LIBRARY_PATH", "lib").args(arguments).run().success()
    };
    assert_eq!(flan(&["run", "main.flan"]), expected, "{backend}");
    flan(&["build", "main.flan", "-o", "built"]);
    assert_eq!(Command::new(sandbox.path().join("built")).run().success(), expected, "{backend}");
}

#[test]
fn imports_get_their_default_versions() {
    let sandbox = Sandbox::new();
    // The oldest `realpath` refuses a nil buffer.
    sandbox.write(
        "main.flan",
        r#"(link "m")
           (defextern realpath "realpath" [path (Ptr u8) buffer (Ptr u8)] (Ptr u8))
           (defextern at-exit "atexit" [handler (Fn [] ())] i32)
           (defextern environ "environ" (Ptr (Ptr u8)))
           (defn leave [] () (println "left"))
           (defn main [] ()
             (at-exit leave)
             (println (from-c (realpath "/" nil)) (!= environ nil) (pow 2.0 (f64 (len (args))))))"#,
    );
    for backend in Backend::selected() {
        check(&sandbox, backend, "/ true 1.0\nleft\n");
        let imports = dynamic_symbols(&sandbox.path().join("built"), "--undefined-only");
        for expected in ["realpath@GLIBC_2.3", "pow@GLIBC_2.29"] {
            assert!(imports.contains(&expected.into()), "{backend}: {imports:?}");
        }
    }
}

#[test]
fn a_linked_library_comes_before_the_c_library_for_programs_and_macros() {
    let sandbox = Sandbox::new();
    sandbox.write("lib/game.c", "long step(long n) { return n + 1; }");
    sandbox.gcc("-shared -fPIC lib/game.c -o lib/libgame.so");
    sandbox.write(
        "main.flan",
        r#"(link "game")
           (defextern step "step" [n i64] i64)
           (defmacro early [] `~(step 10))
           (defn main [] () (println (step 1) (early)))"#,
    );
    for backend in Backend::selected() {
        check(&sandbox, backend, "2 11\n");
    }
}

#[test]
fn what_is_missing_is_named_at_its_place() {
    let sandbox = Sandbox::new();
    for (definition, expected) in [
        (r#"(link "Nowhere9") (defn work [] ())"#, "libnowhere9-dev"),
        (r#"(defextern work "no_such_function" [] ())"#, "no_such_function"),
    ] {
        sandbox.write("main.flan", format!("(defn main [] () (work))\n{definition}"));
        for command in ["run", "build"] {
            let error = sandbox.flan().args([command, "main.flan"]).run().failure(1);
            assert!(error.contains(expected) && error.contains("main.flan:2:"), "{error}");
        }
    }
}
