//! The break loop on threads other than `main`'s.

use std::time::Duration;

use flan_tests::Run;
use flan_tests::live::{Message, json};

use crate::session::{Session, each_setup, each_setup_with, thread_named};

const POOL: &str = r#"
(defstruct Refused [job i64])
(defvar jobs (thread/Channel i64))
(defvar results (thread/Channel i64))
(defvar lock thread/Mutex)
(defvar ended (thread/Atomic i64))
(defvar ticks (thread/Atomic i64))
(defvar frames i64)
(defvar nowhere (Ptr i64))
(defthreadvar last-job i64)
(defextern abort "abort" [] ())
(defn deep [n i64] i64 (+ 1 (deep (+ n 1))))
(defn handle [job i64] i64
  (set last-job job)
  (thread/with-lock lock
    (match job
      -1 (restart-case (error (Refused job)) (use-value [v i64] v))
      -2 (deref nowhere)
      -3 (deep 0)
      -4 (do (abort) 0)
      -5 (exit 3)
      _ (* job 2))))
(defn serve [_ ()] ()
  (defer (thread/add ended 1))
  (while-let [job (thread/receive jobs)] (thread/send results (handle job))))
(defn tick [step i64] ()
  (set last-job 77)
  (while true (thread/add ticks step) (sleep-ms 1)))
(defn ask [job i64] i64 (thread/send jobs job) (unwrap (thread/receive results)))
(defn main [] ()
  (dotimes [_ 5] (thread/spawn serve ()))
  (thread/spawn tick 1)
  (while true (+= frames 1) (sleep-ms 1) (frame-boundary)))
"#;

fn failed(state: &Message) -> Vec<u64> {
    state.threads.iter().filter(|it| it.state == "failed").map(|it| it.id).collect()
}

#[test]
fn an_error_on_a_worker_stops_the_whole_program_there() {
    each_setup(POOL, |session| {
        session.client.until("(> (thread/load ticks) 0)", "true");
        session.client.value("(thread/send jobs -1)");
        let state = session.stopped();
        assert_eq!(state.condition, "(Refused {:job -1})");
        assert_eq!(state.backtrace[0].function, "handle");
        assert_eq!(state.restarts[0], "use-value");
        assert!(state.restarts.ends_with(&["end-thread", "restart-main", "abort"].map(Into::into)));
        assert_eq!((state.threads.len(), failed(&state)), (7, vec![state.thread]));
        assert_eq!(session.local("handle", "job"), "-1");
        assert_eq!(session.client.value("last-job"), "-1");
        session.daemon.wait_for_terminal(&format!("stopped on thread {} (serve)", state.thread));

        session.switch(thread_named(&state, "tick").id);
        session.switch(1);
        session.switch(state.thread);
        let progress = "[frames (thread/load ticks) (now-ns)]";
        let before = session.client.value(progress);
        std::thread::sleep(Duration::from_millis(30));
        assert_eq!(session.client.value(progress), before);

        // New threads run, though the old ones wait.
        let spawns = "(do (thread/join (thread/spawn (fn [n i64] () (thread/add ended n)) 0))
                          (thread/parallel-for [_ 8] (sleep-ms 1)))";
        session.client.value(spawns);
        session.client.value("(defn tick [step i64] ())");
        let restart =
            json!({"op": "invoke-restart", "name": "use-value", "args": "(+ last-job 10)"});
        session.client.request(restart).success();
        assert_eq!(session.client.value("(thread/receive results)"), "(Some 9)");
        assert_eq!(session.client.value("[(ask 4) (thread/load ended)]"), "[8 0]");
        assert_ne!(session.client.value(progress), before);
    });
}

#[test]
fn each_kind_of_failure_can_end_its_thread_and_release_its_lock() {
    each_setup(POOL, |session| {
        let failures = [(-1, "Refused"), (-2, "bad pointer"), (-3, "overflow"), (-4, "SIGABRT")];
        for (count, (job, words)) in failures.into_iter().enumerate() {
            session.client.value(&format!("(thread/send jobs {job})"));
            let state = session.stopped();
            assert!(state.condition.contains(words), "{}", state.condition);
            assert_eq!(session.local("handle", "job"), job.to_string());
            session.client.restart("end-thread");
            session.client.until("(thread/load ended)", &(count + 1).to_string());
            assert_eq!(session.client.value("(ask 1)"), "2");
        }
        session.client.value("(thread/send jobs -5)");
        session.daemon.wait_for_terminal("exited with status 3");
        session.daemon.wait_for_terminal("the daemon stays up");
        assert_eq!(session.client.value("(thread/load ended)"), "5");
    });
}

#[test]
fn a_paused_thread_is_looked_into_evaluated_on_and_ended() {
    each_setup(POOL, |session| {
        session.client.until("(> (thread/load ticks) 0)", "true");
        session.client.value("(thread/send jobs -1)");
        let failure = session.stopped();
        let ticker = thread_named(&failure, "tick").id;
        let state = session.switch(ticker);
        assert_eq!(state.restarts, ["continue", "end-thread", "restart-main", "abort"]);
        assert_eq!(session.local("tick", "step"), "1");
        assert_eq!(session.client.value("last-job"), "77");
        session.client.eval("(deref nowhere)").failure("bad pointer");

        let nested = session.client.send(json!({"op": "eval", "code": "(deep 0)", "break": 1}));
        assert_eq!(session.client.stopped(2).thread, ticker);
        assert_eq!(session.switch(1).backtrace.last().unwrap().function, "main");
        assert_eq!(session.client.value("last-job"), "0");
        assert_eq!(session.switch(ticker).level, 2);
        session.client.restart("abandon");
        session.client.finish(&nested).failure("overflow");

        session.client.restart("end-thread");
        assert_eq!(session.client.break_state().thread, failure.thread);
        session.client.request(json!({"op": "switch-thread", "thread": 999})).failure("no such");
        session.client.restart("end-thread");
        session.client.until("(thread/load ended)", "1");
        session.client.request(json!({"op": "interrupt"}));
        let names = Vec::from_iter(session.stopped().threads.into_iter().map(|it| it.name));
        assert_eq!(names, ["main", "serve", "serve", "serve", "serve"]);
        // An interrupt is no failure, so any thread's `continue` ends it.
        let state = session.client.break_state();
        session.switch(thread_named(&state, "serve").id);
        session.client.restart("continue");
        assert!(session.is_running());
        assert_eq!(session.client.value("(ask 2)"), "4");
    });
}

#[test]
fn requests_that_stopped_on_one_thread_are_ended_from_another() {
    each_setup(POOL, |session| {
        session.client.value("(thread/send jobs -1)");
        let worker = session.stopped().thread;
        let own = session.client.request(json!({"op": "clone"})).first().new_session;
        let fail = json!({"op": "eval", "code": "(deref nowhere)", "break": 1, "session": own});
        let nested = [2, 3, 4].map(|level| {
            let id = session.client.send(fail.clone());
            assert_eq!(session.client.stopped(level).thread, worker);
            id
        });
        session.switch(1);

        let interrupt = json!({"op": "interrupt", "interrupt-id": nested[2], "session": own});
        session.client.request(interrupt);
        session.client.finish(&nested[2]).failure("bad pointer");
        // This ends both of the others at once.
        session.client.request(json!({"op": "close", "session": own}));
        nested[..2].iter().for_each(|id| _ = session.client.finish(id).failure("bad pointer"));

        assert_eq!(session.client.break_state().thread, 1);
        assert_eq!(session.switch(worker).level, 1);
        session.client.restart("end-thread");
        assert_eq!(session.client.value("(ask 2)"), "4");
    });
}

#[test]
fn the_break_loop_is_still_served_once_its_threads_older_request_has_ended() {
    each_setup(POOL, |session| {
        session.client.value("(thread/send jobs -1)");
        let worker = session.stopped().thread;
        let fail = json!({"op": "eval", "code": "(deref nowhere)", "break": 1});
        let on_worker = session.client.send(fail.clone());
        session.client.stopped(2);
        session.switch(1);
        session.client.send(fail);
        session.client.stopped(2);

        session.switch(worker);
        session.client.restart("abandon");
        session.client.finish(&on_worker).failure("bad pointer");
        assert_eq!(session.client.value("last-job"), "-1");
    });
}

const LINGERING: &str = r#"
(defstruct Spot [x i64])
(defvar spot Spot)
(defvar is-unwinding (thread/Atomic bool))
(defvar may-finish (thread/Atomic bool))
(defn linger [] i64
  (defer (thread/store is-unwinding true)
         (while (not (thread/load may-finish)) (sleep-ms 1)))
  (deref nowhere))"#;

/// Nests two failed evaluations on a worker, and from `main` interrupts the inner one, whose
/// `defer` then waits for `may-finish`. Gives their ids, outer first.
fn begin_slow_unwinding(session: &mut Session) -> [String; 2] {
    session.client.value("(thread/send jobs -1)");
    session.stopped();
    let ids = [("(deref nowhere)", 2), ("(linger)", 3)].map(|(code, level)| {
        let id = session.client.send(json!({"op": "eval", "code": code, "break": 1}));
        session.client.stopped(level);
        id
    });
    session.switch(1);
    session.client.request(json!({"op": "interrupt", "interrupt-id": ids[1]}));
    session.client.until("(thread/load is-unwinding)", "true");
    ids
}

#[test]
fn unwinding_a_request_goes_on_after_a_layout_change_has_halted_its_thread() {
    each_setup(&format!("{POOL}{LINGERING}"), |session| {
        let [_, inner] = begin_slow_unwinding(session);
        let change = json!({"op": "eval", "code": "(defstruct Spot [y i64 x i64])"});
        let change = session.client.send(change);
        session.client.wait_for(&change, |it| it.has("done") || it.has("waiting-for-frame"));
        session.client.value("(thread/store may-finish true)");
        session.client.finish(&inner).failure("bad pointer");
    });
}

#[test]
fn unwinding_a_request_goes_further_if_an_outer_one_is_interrupted() {
    each_setup(&format!("{POOL}{LINGERING}"), |session| {
        let [outer, inner] = begin_slow_unwinding(session);
        session.client.request(json!({"op": "interrupt", "interrupt-id": outer}));
        assert!(session.client.finish(&inner).has("interrupted"));
        session.client.finish(&outer).failure("bad pointer");
    });
}

#[test]
fn threads_that_fail_together_each_get_their_turn() {
    let program = r#"
        (defvar arrived (thread/Atomic i64))
        (defvar total (thread/Atomic i64))
        (defn fail [n i64] ()
          (thread/add arrived 1)
          (while (< (thread/load arrived) 4) (do))
          (thread/add total (restart-case (at [0] n) (count-it [] n))))
        (defn main [] ()
          (let [others [(thread/spawn fail 1) (thread/spawn fail 2) (thread/spawn fail 3)]]
            (fail 4)
            (each [other others] (thread/join other))
            (println "total" (thread/load total))))"#;
    each_setup(program, |session| {
        let mut seen = Vec::new();
        for _ in 0..4 {
            let mut state = session.stopped();
            if let Some(&last) = failed(&state).last() {
                state = session.switch(last);
            }
            assert!(state.condition.contains("BoundsError"), "{}", state.condition);
            seen.push(session.local("fail", "n"));
            session.client.restart("count-it");
            if failed(&state).len() > 1 {
                assert!(!session.is_running());
            }
        }
        seen.sort();
        assert_eq!(seen, ["1", "2", "3", "4"]);
        session.daemon.wait_for_terminal("total 10");
    });
}

#[test]
fn an_evaluation_that_waits_for_the_failed_thread_goes_on_or_is_interrupted() {
    each_setup(POOL, |session| {
        let waiting = session.client.send(json!({"op": "eval", "code": "(ask -1)"}));
        session.client.wait_for(&waiting, |it| it.err.contains("has stopped the program"));
        assert_eq!(session.client.value("last-job"), "-1");
        session.client.request(json!({"op": "invoke-restart", "index": 0, "args": "5"})).success();
        assert_eq!(session.client.finish(&waiting).success().values(), ["5"]);

        let waiting = session.client.send(json!({"op": "eval", "code": "(ask -2)"}));
        let worker = session.stopped().thread;
        session.client.request(json!({"op": "interrupt", "interrupt-id": waiting}));
        assert!(session.client.finish(&waiting).has("interrupted"));
        assert_eq!(session.client.break_state().thread, worker);
        session.client.restart("end-thread");

        // The same, in the middle of a change.
        let change = "(defvar answer i64 (ask -1)) answer";
        let waiting = session.client.send(json!({"op": "eval", "code": change}));
        assert_eq!(session.stopped().backtrace[0].function, "handle");
        assert_eq!(session.local("handle", "job"), "-1");
        session.client.restart("end-thread");
        session.client.request(json!({"op": "interrupt", "interrupt-id": waiting}));
        assert!(session.client.finish(&waiting).has("interrupted"));
        session.client.eval("answer").failure("answer");
        assert_eq!(session.client.value("(ask 3)"), "6");
    });
}

#[test]
fn a_fault_in_a_turn_stops_its_helper_and_a_left_loop_takes_its_helpers_along() {
    let program = r#"
        (defthreadvar is-caller bool)
        (defvar nowhere (Ptr i64))
        (defvar helping (thread/Atomic bool))
        (defn share [faults bool] ()
          (set is-caller true)
          (thread/store helping false)
          (thread/parallel-for [_ 2]
            (if is-caller
              (do (while (not (thread/load helping)) (sleep-ms 1)) (println "helped"))
              (do (thread/store helping true)
                  (while true (when faults (set (deref nowhere) 1)))))))
        (defn main [] ())"#;
    if std::thread::available_parallelism().is_ok_and(|count| count.get() == 1) {
        return eprintln!("one processor has no helpers");
    }
    each_setup(program, |session| {
        let id = session.client.send(json!({"op": "eval", "code": "(share true)"}));
        assert!(session.stopped().condition.contains("bad pointer"));
        session.client.restart("abandon-turn");
        session.client.finish(&id).failure("TurnAbandoned");

        let id = session.client.send(json!({"op": "eval", "code": "(share false)"}));
        session.client.wait_for(&id, |message| message.out.contains("helped"));
        session.client.request(json!({"op": "interrupt", "interrupt-id": id}));
        assert!(session.client.finish(&id).has("interrupted"));
        session.client.value("(thread/parallel-for [_ 4] (sleep-ms 1))");
    });
}

const LIBRARY: &str = r#"
#include <pthread.h>
#include <stdio.h>
struct big { long words[5]; };
struct pair { double x; long n; };
static struct big (*make_big)(long);
static struct pair (*make_pair)(long);
static void *call_both(void *unused) {
  long total = 0;
  for (long turn = 0; turn < 3; turn++) {
    struct big big = make_big(turn);
    struct pair pair = make_pair(turn);
    total = total * 100 + big.words[4] * 10 + pair.n + (long)pair.x;
  }
  printf("C has %ld\n", total);
  return 0;
}
static void *crash(void *nowhere) { return *(void *volatile *)nowhere; }
static void run(void *(*body)(void *)) {
  pthread_t thread;
  pthread_create(&thread, 0, body, 0);
  pthread_join(thread, 0);
}
void call_back(struct big (*big)(long), struct pair (*pair)(long)) {
  make_big = big, make_pair = pair;
  run(call_both);
}
void crash_alone(void) { run(crash); }
"#;

const CALLED_BACK: &str = r#"
(link "./libthreads.so")
(defstruct Big [words (Array 5 i64)])
(defstruct Pair [x f64 n i64])
(defextern call-back "call_back" [big (Fn [i64] Big) pair (Fn [i64] Pair)] ())
(defextern crash-alone "crash_alone" [] ())
(defn deep [n i64] i64 (+ 1 (deep (+ n 1))))
(defn make-big [turn i64] Big
  (defer (println "left" turn))
  (Big [1 2 3 4 (if (= turn 1) (deep 0) 5)]))
(defn make-pair [turn i64] Pair (Pair 1.0 (/ 2 (- 2 turn))))
(defn main [] ()
  (let [mark 42]
    (call-back make-big make-pair)
    (crash-alone)
    (println "main has" mark)))
"#;

#[test]
fn a_thread_of_cs_stops_the_program_while_main_is_in_c() {
    let prepare = |sandbox: &flan_tests::Sandbox| {
        sandbox.write("main.flan", CALLED_BACK);
        sandbox.write("threads.c", LIBRARY);
        let mut gcc = sandbox.tool("gcc", "gcc");
        gcc.args(["-O2", "-shared", "-fPIC", "threads.c", "-o", "libthreads.so"]).run().success();
    };
    each_setup_with(prepare, |session| {
        let state = session.stopped();
        assert_eq!(state.condition, "stack overflow");
        assert_eq!(state.restarts, ["return-to-c", "restart-main", "abort"]);
        assert_eq!(session.local("make-big", "turn"), "1");
        assert_eq!(thread_named(&state, "main").state, "in-c");
        assert_eq!(session.switch(1).restarts, ["restart-main", "abort"]);
        assert_eq!(session.local("main", "mark"), "42");
        session.switch(state.thread);
        session.client.restart("return-to-c");
        session.daemon.wait_for_terminal("left 1");

        session.stopped_when(|state| state.condition.contains("DivideByZero"));
        session.client.restart("return-to-c");
        session.daemon.wait_for_terminal("C has 520350");

        let state = session.stopped_when(|state| state.condition.contains("bad pointer"));
        assert_eq!(state.restarts, ["end-thread", "restart-main", "abort"]);
        session.client.restart("end-thread");
        session.daemon.wait_for_terminal("main has 42");
    });
}

#[test]
fn an_interrupt_stops_the_workers_of_a_main_that_is_idle_or_in_c() {
    let program = r#"
        (defvar turns (thread/Atomic i64))
        (defn spin [_ ()] () (println "spinning") (while true (thread/add turns 1)))
        (defn main [] () (thread/spawn spin ()))"#;
    each_setup(program, |session| {
        session.daemon.wait_for_terminal("spinning");
        for state_of_main in ["idle", "in-c"] {
            session.client.value("0");
            if state_of_main == "in-c" {
                let code = r#"(defn main [] () (thread/spawn spin ()) (sleep-in-c 600))"#;
                session.client.request(json!({"op": "eval", "code": code, "restart-main": 1}));
                session.daemon.wait_for_terminal("spinning");
            }
            assert!(session.client.request(json!({"op": "interrupt"})).has("interrupted"));
            let state = session.stopped();
            assert_eq!(state.threads.len(), 2, "{:?}", state.threads);
            session.switch(thread_named(&state, "spin").id);
            let turns = session.client.value("(thread/load turns)");
            assert_eq!(session.client.value("(do (sleep-ms 5) (thread/load turns))"), turns);
            session.client.restart("continue");
            assert!(session.is_running());
        }
    });
}

#[test]
fn the_command_line_clients_list_threads_and_switch() {
    each_setup(POOL, |session| {
        let eval = |session: &crate::session::Session, arguments: &[&str]| {
            session.sandbox.flan().arg("eval").args(arguments).run()
        };
        session.client.until("(> (thread/load ticks) 0)", "true");
        assert!(eval(session, &["--threads"]).success().contains("running"));
        assert!(eval(session, &["--thread", "1", "0"]).failure(1).contains("not stopped"));
        session.client.value("(thread/send jobs -1)");
        let state = session.stopped();
        let (worker, ticker) = (state.thread, thread_named(&state, "tick").id.to_string());
        let listed = eval(session, &["--threads"]).success();
        assert!(listed.contains(&format!("* {worker}: serve, failed in handle at ")), "{listed}");
        assert!(eval(session, &["--thread", &ticker]).success().contains("frame 0: tick"));
        assert_eq!(eval(session, &["--thread", &ticker, "last-job"]).success(), "77\n");

        let input =
            format!(":thread {worker}\n:threads\nlast-job\n0 21\n(thread/receive results)\n");
        let shown = session.sandbox.flan().arg("repl").run_with_input(input).success();
        assert!(shown.contains(&format!("  {ticker}: tick, paused in tick")), "{shown}");
        assert!(shown.ends_with("-1\n(Some 21)\n"), "{shown}");
    });
}
