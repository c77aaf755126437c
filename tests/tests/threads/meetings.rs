//! A change that meets something else: a restart, a thread's failure, or a value in `errno`.

use flan_tests::Sandbox;
use flan_tests::live::{Setup, json};

use crate::session::{Session, each_setup};

const POOL: &str = r#"
(defstruct Unrelated [kept i64])
(defvar unrelated (Unrelated {:kept 7}))
(defvar jobs (thread/Channel i64))
(defvar answers (thread/Channel i64))
(defvar alive (thread/Atomic i64))
(defvar asleep (thread/Atomic i64))
(defvar gate (thread/Atomic bool))
(defconst scale i64 1)
(defn await-gate [] i64
  (thread/add asleep 1)
  (while (not (thread/load gate)) (sleep-ms 1))
  2)
(defn main [] ()
  (dotimes [_ 2] (thread/spawn work ()))
  (while true (sleep-ms 1) (frame-boundary)))
"#;

fn worker(new_locals: &str) -> String {
    format!(
        "(defn work [_ ()] ()
           (thread/add alive 1)
           (defer (thread/add alive -1))
           (let [most 12 {new_locals}]
             (while-let [job (thread/receive jobs)] (thread/send answers (/ most job)))))"
    )
}

fn with_pool(scenario: impl Fn(&mut Session)) {
    each_setup(&format!("{POOL}{}", worker("")), |session| {
        session.client.until("(thread/load alive)", "2");
        scenario(session);
    });
}

const ASK: &str = "(do (thread/send jobs 3) (thread/receive answers))";

#[test]
fn a_restart_ends_workers_that_are_initialising_new_locals() {
    with_pool(|session| {
        session.client.value(&worker("late (await-gate)"));
        session.client.until("(thread/load asleep)", "2");
        assert_eq!(
            session.client.eval_restarting_main("(thread/load alive)").success().values(),
            ["0"]
        );
        session.client.value("(thread/store gate true)");
        assert_eq!(session.client.value(ASK), "(Some 4)");
    });
}

#[test]
fn a_paused_worker_takes_its_restart_before_its_new_body() {
    with_pool(|session| {
        session.client.value("(thread/send jobs 0)");
        let state = session.stopped();
        let other = state.threads.iter().find(|it| it.name == "work" && it.id != state.thread);
        session.client.value(&worker("late (await-gate)"));
        session.switch(other.expect("there are two").id);
        session.client.restart("end-thread");
        session.stopped_when(|it| it.thread == state.thread);
        session.client.value("(thread/store gate true)");
        session.client.restart("next-frame");
        session.client.until("[(thread/load alive) (thread/load asleep)]", "[1 1]");
        assert_eq!(session.client.value(ASK), "(Some 4)");
    });
}

#[test]
fn a_paused_main_takes_its_restart_before_its_new_body() {
    let main = |locals: &str| {
        format!(
            "(defn main [] ()
               (let [{locals} only (thread/spawn work ())]
                 (while true (thread/join only) (sleep-ms 1))))"
        )
    };
    with_pool(|session| {
        session.client.eval_restarting_main(&main("")).success();
        assert_eq!(session.client.value(ASK), "(Some 4)");
        session.client.value("(thread/send jobs 0)");
        session.stopped();
        session.client.value(&main("late (await-gate)"));
        session.client.value("(thread/store gate true)");
        session.switch(1);
        session.client.restart("restart-main");
        assert_eq!(session.client.value(ASK), "(Some 4)");
        assert_eq!(session.client.value("(thread/load alive)"), "1");
    });
}

#[test]
fn a_failed_worker_holds_up_only_the_layouts_that_affect_it() {
    with_pool(|session| {
        session.client.value("(thread/send jobs 0)");
        session.stopped();
        let change = "(defstruct Unrelated [added i64 kept i64]) unrelated";
        assert_eq!(session.client.value(change), "(Unrelated {:added 0 :kept 7})");
        session.client.restart("next-frame");
        assert_eq!(session.client.value(ASK), "(Some 4)");
    });
}

#[test]
fn a_constant_does_not_wait_for_another_threads_break_loop() {
    each_setup(&format!("{POOL}{}{STOP_WATCH}", worker("")), |session| {
        let reply = session.client.eval("(defconst scale i64 (fail-a-worker))");
        assert!(reply.err().contains("another thread has stopped the program"), "{reply:?}");
        session.stopped();
        assert_eq!(session.client.value("scale"), "1");
        assert_eq!(session.client.value("(defconst scale i64 3) scale"), "3");
        session.client.restart("next-frame");
        assert_eq!(session.client.value(ASK), "(Some 4)");
    });
}

/// The clock stands still once the program has stopped.
const STOP_WATCH: &str = r#"
(defn fail-a-worker [] i64
  (thread/send jobs 0)
  (while (let [before (now-ns)] (sleep-ms 1) (!= before (now-ns))) (do))
  2)
"#;

#[test]
fn errno_is_kept_by_frames_that_move_into_new_code() {
    let watch = |version: u32, new_locals: &str| {
        format!(
            "(defn watch [own i32] ()
               (let [base (i32 1000) {new_locals}] (while true
                 (sleep-ms 1)
                 (set (deref (errno-place)) own)
                 (frame-boundary)
                 (when (!= (deref (errno-place)) own) (thread/add lost 1))
                 (thread/store (at versions (- own base)) (+ {version} state.bias)))))"
        )
    };
    let program = format!(
        r#"(defextern errno-place "__errno_location" [] (Ptr i32))
           (defstruct State [bias i64])
           (defvar state State)
           (defvar lost (thread/Atomic i64))
           (defvar versions (Array 2 (thread/Atomic i64)))
           (defn spoil [] i32 (set (deref (errno-place)) 5) 0)
           (defn main [] () (thread/spawn watch 1001) (watch 1000))
           {}"#,
        watch(1, "")
    );
    each_setup(&program, |session| {
        let versions = "[(thread/load (at versions 0)) (thread/load (at versions 1))]";
        session.client.until(versions, "[1 1]");
        session.client.value(&watch(2, "added (spoil)"));
        session.client.until(versions, "[2 2]");
        session.client.value("(defstruct State [added i64 bias i64]) (spoil) (set state.bias 1)");
        session.client.until(versions, "[3 3]");
        assert_eq!(session.client.value("(thread/load lost)"), "0");
    });
}

#[test]
fn a_thread_that_outlasts_main_is_named_with_a_way_past_it() {
    let sandbox = Sandbox::new();
    let program = r#"(import thread "std:thread")
        (defstruct Count [turns i64])
        (defvar count Count)
        (defn tick [_ ()] () (while true (+= count.turns 1) (sleep-ms 1)))
        (defvar ticker thread/Thread (thread/spawn tick ()))"#;
    sandbox.write("main.flan", program);
    let (_daemon, mut client) = Setup::DEFAULT.start(&sandbox);
    client.until("(> count.turns 0)", "true");
    let change = "(defstruct Count [added i64 turns i64])";
    let reply = client.eval(change);
    assert!(reply.err().contains("take that thread's `end-thread`"), "{reply:?}");

    client.request(json!({"op": "interrupt"}));
    client.stopped(1);
    client.restart("end-thread");
    client.value(change);
    assert_eq!(client.value("[(> count.turns 0) (= count.added 0)]"), "[true true]");
}
