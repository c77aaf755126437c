//! Threads: what they print, and live programs. `tests/programs/threads` has the library's own cases.

mod failures;
mod histories;
mod live;
mod meetings;
mod publishing;
mod races;
mod restarting;
mod server;
mod session;
mod soak;

use flan_tests::{Run, Sandbox};

const PROGRAM: &str = r#"
(import thread "std:thread")
(defn talk [id i64] ()
  (dotimes [_ 3000]
    (println "out" id [id id] "end")
    (eprintf "err {} {:>4}" id (format "{}\n" id))))
(defn main [] ()
  (println "first")
  (let [others [(thread/spawn talk 1) (thread/spawn talk 2)]]
    (talk 3)
    (each [other others] (thread/join other))))
"#;

#[test]
fn one_print_is_one_piece() {
    let sandbox = Sandbox::new();
    sandbox.write("main.flan", PROGRAM);
    sandbox.flan().args(["build", "main.flan"]).run().success();
    let built = sandbox.command(sandbox.path().join("main")).run();
    for output in [built, sandbox.flan().arg("main.flan").run()] {
        assert!(output.status.success() && output.stdout.starts_with("first\n"));
        for id in 1..=3 {
            let count = |text: &str, line: String| text.lines().filter(|it| *it == line).count();
            assert_eq!(count(&output.stdout, format!("out {id} [{id} {id}] end")), 3000);
            assert_eq!(count(&output.stderr, format!("err {id}   {id}")), 3000);
        }
    }
}

#[test]
fn an_atomic_of_another_type_is_refused() {
    let sandbox = Sandbox::new();
    let source = r#"(import thread "std:thread") (defvar a (thread/Atomic f64))
                    (defn main [] () (thread/load a))"#;
    sandbox.write("main.flan", source);
    let error = sandbox.flan().args(["check", "main.flan"]).run().failure(1);
    assert!(error.contains("an integer, a bool or a pointer, not f64"), "{error}");
    assert!(error.contains("main.flan:2"), "{error}");
}
