//! What other threads see of a change that is under way, and when old code goes.

use flan_tests::live::{Resources, Setup};

use crate::live::{live, start};

/// A thread that notes the greatest of what `look` gives.
const WATCHER: &str = r#"
(defvar worst (thread/Atomic i64))
(defvar turns (thread/Atomic i64))
(defn watch [_ ()] ()
  (while true
    (thread/store worst (max (thread/load worst) (look)))
    (thread/add turns 1)))
(defn await-turns [] () (let [end (+ (thread/load turns) 100)] (while (< (thread/load turns) end) (sleep-ms 1))))
(defn main [] () (thread/spawn watch ()))
"#;

#[test]
fn no_thread_runs_new_code_before_its_globals_are_ready() {
    live(&format!("(defn look [] i64 0){WATCHER}"), |_, client| {
        // The watcher must go on meanwhile, or the initialiser never ends.
        client.value(
            "(defvar ready i64 (do (await-turns) 1))
             (defn look [] i64 (- 1 ready))
             (await-turns)",
        );
        assert_eq!(client.value("(thread/load worst)"), "0");
    });
}

#[test]
fn no_thread_sees_a_change_that_is_undone() {
    live(&format!("(defconst level i64 0) (defn look [] i64 level){WATCHER}"), |_, client| {
        let bad = "(defvar bad i64 (do (sleep-ms 30) (at [0] (look))))";
        client.eval(&format!("(defn look [] i64 9) {bad}")).failure("index 9");
        client.eval(&format!("(defconst level i64 8) {bad}")).failure("index 8");
        assert_eq!(client.value("(await-turns) (thread/load worst)"), "0");
    });
}

#[test]
fn an_initialisers_parallel_loop_runs_the_new_code() {
    live("(defn weight [] i64 1)", |_, client| {
        let sum = client.value(
            "(defn weight [] i64 2)
             (defvar sum i64
               (let [sum (zero (thread/Atomic i64))]
                 (thread/parallel-for [_ 20] (sleep-ms 1) (thread/add sum (weight)))
                 (thread/load sum)))
             sum",
        );
        assert_eq!(sum, "40");
    });
}

#[test]
fn a_constant_is_never_torn() {
    let table = |n| format!("(defconst table (Array 300 i64) [{}])", format!("{n} ").repeat(300));
    let source = "(defn spread [] i64
                    (let [first (at table 0) worst 0]
                      (each [n table] (set worst (max worst (abs (- n first)))))
                      worst))
                  (defn look [] i64 (spread))";
    live(&format!("{}{source}{WATCHER}", table(0)), |_, client| {
        (1..30).for_each(|n| drop(client.value(&table(n))));
        assert_eq!(client.value("(await-turns) [(thread/load worst) (at table 299)]"), "[0 29]");
    });
}

#[test]
fn a_constant_that_a_long_call_holds_is_not_changed_under_it() {
    let table = |n| format!("(defconst table (Array 300 i64) [{}])", format!("{n} ").repeat(300));
    let source = "(defvar stage (thread/Atomic i64))
                  (defn ends-apart [numbers (Array 300 i64)] i64
                    (let [first (at numbers 0)]
                      (thread/store stage 1)
                      (while (= (thread/load stage) 1))
                      (abs (- (at numbers 299) first))))
                  (defn look [] i64 (if (= (thread/load stage) 0) (ends-apart table) 0))";
    let (_sandbox, _daemon, mut client) =
        start(&format!("{}{source}{WATCHER}", table(0)), Setup::DEFAULT);
    client.until("(thread/load stage)", "1");
    let refusal = client.eval(&table(7)).err();
    assert!(refusal.contains("another thread stays in a call"), "{refusal}");
    client.value("(thread/store stage 2) (await-turns)");
    client.value(&table(7));
    assert_eq!(client.value("[(thread/load worst) (at table 299)]"), "[0 7]");
}

#[test]
fn old_code_goes_while_threads_are_busy_and_not_from_under_them() {
    let source = format!(
        "(defn look [] i64 0){WATCHER}
         (defvar gate (thread/Channel i64))
         (defvar is-lingering (thread/Atomic bool))
         (defn tick [] () (look))"
    );
    let (_sandbox, daemon, mut client) = start(&source, Setup::DEFAULT);
    client.value(
        "(defn linger [_ ()] ()
           (thread/store is-lingering true)
           (while (= (thread/load worst) 0) (sleep-ms 1))
           (thread/send gate 42))",
    );
    client.value("(thread/spawn linger ()) (ticker-start tick 0)");
    let note = "a running frame of `linger` on another thread finishes its old body";
    client.until("(thread/load is-lingering)", "true");
    assert!(client.eval("(defn linger [_ ()] ())").success().err().contains(note));
    let mut mappings_after = |count| {
        for n in 0..count {
            client.value(&format!(
                "(defn look [] i64 (at [0 {n}] 0)) (defn tick [] () (+ {n} (look)))"
            ));
        }
        Resources::of(daemon.pid()).mappings
    };
    let (before, after) = (mappings_after(50), mappings_after(350));
    assert!(after < before + 400, "each module that stays has two: {before}, then {after}");
    assert_eq!(client.value("(defn look [] i64 1) (thread/receive gate)"), "(Some 42)");
}
