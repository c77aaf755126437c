//! A macro that goes wrong is an error at its call, and the compiler goes on to the next.

use flan_tests::{Backend, Run, Sandbox};
use serde_json::Value;

const HELPERS: &str = r#"
    (defstruct Oops [code i64])
    (defextern c-abort "abort" [] ())
    (defn deeper [n i64] i64 (+ 1 (deeper (+ n 1))))
    (defn doubled [f Form times i64] Form (if (= times 0) f (doubled `(do ~f ~f) (- times 1))))"#;

/// Checks one file that has a macro for each body, and expects an error at each call.
fn check(backend: Backend, cases: &[(&str, &str)]) {
    let mut source = String::new();
    for index in 0..cases.len() {
        source += &format!("(defn use-{index} [] ()\n  (macro-{index} 1))\n");
    }
    for (index, (body, _)) in cases.iter().enumerate() {
        source += &format!("(defmacro macro-{index} [x] {body})\n");
    }
    let sandbox = Sandbox::new();
    sandbox.write("main.flan", source + HELPERS);
    let output =
        sandbox.flan_on(backend).args(["check", "main.flan", "--message-format=json"]).run();
    assert_eq!(output.code(), Some(1), "{output:?}");
    let errors: Vec<Value> =
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(errors.len(), cases.len(), "{output:?}");
    for (index, (error, (_, expected))) in errors.iter().zip(cases).enumerate() {
        assert!(error["message"].as_str().unwrap().contains(expected), "{backend}: {error}");
        assert_eq!(error["line"], 2 * index + 2, "{backend}: {error}");
    }
}

#[test]
fn faults_errors_exits_and_huge_results_are_diagnostics() {
    let cases = [
        ("(deref (the (Ptr Form) nil))", "bad pointer"),
        ("`~(deeper 0)", "stack overflow"),
        ("(c-abort) x", "aborted"),
        ("(error (Oops 7))", "(Oops {:code 7})"),
        ("(let [forms (alloc Form 1)] (at forms (len forms)))", "BoundsError"),
        ("(exit 3)", "exited with status 3"),
        ("(at (alloc Form 30_000_000) 0)", "OutOfMemory"),
        (r#"(macro-error x "not this")"#, "not this"),
        (r#"(symbol "two words")"#, "cannot be read"),
        ("(doubled x 50)", "more than 2000000 forms"),
        ("(let [f x] (dotimes [_ 5000] (set f `(do ~f))) f)", "nested more than"),
    ];
    Backend::selected_plugins().for_each(|backend| check(backend, &cases));
}

#[test]
fn a_macro_that_never_ends_is_stopped() {
    check(Backend::X86, &[("(defer (while true)) (while true) x", "did not finish")]);
}
