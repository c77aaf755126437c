//! A Fn keeps its guards however it reaches C, and has none where they could do nothing.

use flan_tests::Run;

use crate::{prints_everywhere, project};

/// `(jumps)` is left by a jump with a handler in force, which `(after)` must not see.
const JUMPS: &str = r#"
(defstruct Ping [])
(defextern attempt-untyped "attempt" [body (Ptr ()) after (Ptr ()) deeper bool] ())
(defn jumps [] () (handler-bind [(Ping [_] (print "abandoned "))] (escape)))
(defn after [] () (signal (Ping)) (println "after"))
"#;

#[test]
fn a_fn_is_guarded_however_it_reaches_c() {
    let ways = [
        "(defn check [] () (attempt-untyped (cast (Ptr ()) (the (Fn [] ()) jumps))
                                            (cast (Ptr ()) (the (Fn [] ()) after)) false))",
        "(defunion Code [typed (Fn [] ()) untyped (Ptr ())])
         (defn untyped [f (Fn [] ())] (Ptr ()) (.untyped (Code {:typed f})))
         (defn check [] () (attempt-untyped (untyped jumps) (untyped after) false))",
        r#"(defstruct Pair [body (Fn [] ()) after (Fn [] ())])
           (defextern attempt-pair "attempt" [pair Pair deeper bool] ())
           (defn check [] () (attempt-pair (Pair jumps after) false))"#,
        "(defvar held (Fn [(Fn [] ()) (Fn [] ()) bool] ()) attempt)
         (defn check [] () (held jumps after false))",
    ];
    for way in ways {
        let sandbox = project(&format!("{JUMPS}{way}\n(defn main [] () (check))"));
        assert_eq!(sandbox.flan().args(["run", "main.flan"]).run().success(), "after\n", "{way}");
    }
}

#[test]
fn a_callback_that_can_only_fail_a_check_sees_no_abandoned_handler() {
    let source = r#"
(defvar none [i64])
(defn jumps [] () (handler-bind [(BoundsError [_] (print "abandoned "))] (escape)))
(defn overruns [] () (set (at none 0) 1))
(defn check [] ()
  (handler-case (attempt jumps (fn [] () (overruns)) false) (BoundsError [_] (println "caught"))))"#;
    prints_everywhere(source, "caught\n");
}

#[test]
fn fns_that_c_never_sees_and_callbacks_that_only_compute_have_no_guards() {
    let sandbox = project(
        "(defvar count i64)
         (defvar step (Fn [i64] i64))
         (defn noisy [x i64] i64 (println x) x)
         (defn bump [] () (+= count 1))
         (defn main [] () (set step noisy) (call (fn [] () (bump))) (step (step count)))",
    );
    let ir = sandbox.flan().args(["build", "--emit", "ir", "main.flan"]).run();
    let ir = ir.success();
    assert!(!ir.contains("flan_visit"), "{ir}");
    assert_eq!(ir.lines().filter(|it| it.contains("@flan_after_c(")).count(), 1, "{ir}");
    assert_eq!(sandbox.flan().args(["run", "main.flan"]).run().success(), "1\n1\n");
}
