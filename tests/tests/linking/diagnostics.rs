//! Declarations that no library can satisfy.

use flan_tests::{Run, Sandbox};

use crate::{ar, gcc};

#[test]
fn check_reports_each_used_symbol_that_nothing_defines() {
    let sandbox = Sandbox::new();
    gcc(&sandbox, "int present(void) { return 1; }", "present.c -c");
    ar(&sandbox, "rcs libpresent.a present.o");
    let sound = r#"(link "./libpresent.a") (defextern present "present" [] i32)
        (defextern at-exit "atexit" [handler (Fn [] ())] i32) (defextern j0 "j0" [x f64] f64) (defn work [] () (println (present) (j0 1.0) at-exit))"#;
    sandbox.write("main.flan", sound);
    sandbox.flan().args(["check", "main.flan"]).run().success();

    let misspelt = "(defextern a \"persent\" [] i32)\n(defextern b \"envirom\" (Ptr u8))";
    sandbox.write("main.flan", format!("{sound}\n{misspelt}"));
    sandbox.flan().args(["check", "main.flan"]).run().success();

    let uses = "(defn unreached [] () (println (a) b))";
    sandbox.write("main.flan", format!("{sound}\n{misspelt} {uses}"));
    let error = sandbox.flan().args(["check", "main.flan"]).run().failure(1);
    for expected in ["`persent`", "main.flan:3:1", "`envirom`", "main.flan:4:1"] {
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_thread_local_variable_is_refused_at_its_declaration() {
    let sandbox = Sandbox::new();
    gcc(&sandbox, "__thread int own;", "own.c -c -fPIC");
    gcc(&sandbox, "__thread int own;", "own.c -shared -fPIC -o libown.so");
    ar(&sandbox, "rcs libown.a own.o");
    for library in ["./libown.so", "./libown.a"] {
        let source = format!("(link {library:?})\n(defextern it \"own\" i32)");
        sandbox.write("main.flan", source + "(defn main [] () (println it))");
        for command in ["check", "run", "build"] {
            let error = sandbox.flan().args([command, "main.flan"]).run().failure(1);
            assert!(error.contains("thread-local") && error.contains("main.flan:2:1"), "{error}");
        }
    }
}
