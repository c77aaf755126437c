//! What `restart-main` and `abort` do to threads.

use flan_tests::live::json;

use crate::session::{Session, each_setup};

/// `main` leaves a thread in each kind of place. `alive` counts them.
const PROGRAM: &str = r#"
(defstruct Job [id i64])
(defvar alive (thread/Atomic i64))
(defvar woken (thread/Atomic i64))
(defvar jobs (thread/Channel Job))
(defvar held thread/Mutex)
(defvar busy thread/Mutex)
(defvar entries i64)
(defmacro counted [& body]
  `(do (defer (thread/add alive -1)) (thread/add alive 1) ~@body (thread/add woken 1)))
(defn serve [_ ()] () (counted (while-let [job (thread/receive jobs)] (assert (> job.id 0)))))
(defn fib [n i64] i64 (if (< n 2) n (+ (fib (- n 1)) (fib (- n 2)))))
(defn linger [place i64] ()
  (counted
    (match place
      0 (thread/with-lock held (do))
      1 (sleep-ms 600000)
      2 (while true (thread/with-lock busy (sleep-ms 0)))
      3 (do (sleep-in-c 600) ())
      4 (thread/join (thread/spawn serve ()))
      _ (do (sleep-ms 200) (thread/add woken (fib 90)) ()))))
(defn run-in-c [_ u64] u64 (serve ()) 0)
(defn rest [] () (while true (sleep-ms 1) (frame-boundary)))
(defn main [] ()
  (+= entries 1)
  (thread/with-lock held
    (dotimes [place 6] (thread/spawn linger place))
    (start-in-c run-in-c 0)
    (rest)))
"#;

const THREADS: usize = 8;

fn expect_one_pool(session: &mut Session, entries: usize, others: usize) {
    let expected = format!("[{entries} {}]", THREADS + others);
    session.client.until("[entries (thread/load alive)]", &expected);
    assert_eq!(session.client.value("(thread/load woken)"), "0");
}

#[test]
fn a_restart_ends_mains_threads_wherever_they_are_and_no_others() {
    each_setup(PROGRAM, |session| {
        expect_one_pool(session, 1, 0);
        session.client.value("(defvar early thread/Thread (thread/spawn linger 1))");
        session.client.value("(start-in-c (fn [_ u64] u64 (linger 1) 0) 0)");
        expect_one_pool(session, 1, 2);
        session.client.restart("restart-main");
        expect_one_pool(session, 2, 2);

        session.client.request(json!({"op": "interrupt"}));
        session.stopped();
        session.client.restart("abort");
        session.client.until("(thread/load alive)", "2");
        assert!(!session.daemon.whole_terminal().contains("defers"));
    });
}

#[test]
fn a_failed_worker_restarts_a_main_that_is_in_c_with_a_new_layout() {
    let program = PROGRAM.replace("(rest)))", "(when (= entries 1) (sleep-in-c 600)) (rest)))");
    let failing = "(thread/spawn (fn [_ ()] ()
                     (while (< (thread/load alive) 8) (sleep-ms 1))
                     (when (= entries 1) (thread/send jobs (Job {:id 0})))) ())";
    let program =
        program.replace("(start-in-c run-in-c 0)", &format!("(start-in-c run-in-c 0) {failing}"));
    each_setup(&program, |session| {
        assert!(session.stopped().condition.contains("AssertFailed"));
        let change = "(defstruct Job [(weight i32 3) id i64]) (thread/load alive)";
        let reply = session.client.eval_restarting_main(change);
        assert_eq!(reply.success().values(), ["Job", "0"]);
        expect_one_pool(session, 2, 0);
        assert!(session.is_running());
    });
}

#[test]
fn a_thread_that_no_signal_wakes_ends_when_c_returns() {
    let program = r#"
        (defextern lock-in-c "pthread_mutex_lock" [mutex (Ptr (Array 5 u64))] i32)
        (defextern unlock-in-c "pthread_mutex_unlock" [mutex (Ptr (Array 5 u64))] i32)
        (defvar mutex (Array 5 u64))
        (defvar locked i32 (lock-in-c (addr mutex)))
        (defn stick [_ ()] ()
          (lock-in-c (addr mutex))
          (defer (unlock-in-c (addr mutex)) (println "unstuck"))
          (while true (do)))
        (defn main [] () (thread/spawn stick ()))"#;
    each_setup(program, |session| {
        // glibc sets the first 32 bits of a mutex to 2 once a thread waits for it.
        session.client.until("(u32 (at mutex 0))", "2");
        session.client.eval_restarting_main("(defn main [] ())").success();
        session.daemon.wait_for_terminal("is inside C, and ends when that call returns");
        session.client.value("(unlock-in-c (addr mutex))");
        session.daemon.wait_for_terminal("unstuck");
    });
}

#[test]
fn a_main_that_joins_its_threads_in_c_is_restarted() {
    let program =
        PROGRAM.replace("(start-in-c run-in-c 0)", "(join-in-c (start-in-c run-in-c 0) nil)");
    each_setup(&program, |session| {
        expect_one_pool(session, 1, 0);
        session.client.restart("restart-main");
        expect_one_pool(session, 2, 0);
    });
}
