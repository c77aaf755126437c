//! `longjmp`, exceptions and fibers, through each kind of record.

use flan_tests::live::{Resources, json};

use crate::{live, prints_everywhere};

/// `(look)` prints where it allocates, and which handlers see a signal.
const LOOK: &str = r#"
(defstruct Ping [])
(defvar outer Arena)
(defvar inner Arena)
(defn next-in [arena (Ptr Arena)] u64 (with-arena arena (cast u64 (new 0))))
(defn look [] ()
  (let [marks [(next-in outer) (next-in inner)] block (cast u64 (new 0))]
    (print (cond (< (- block (at marks 0)) 64) "outer" (< (- block (at marks 1)) 64) "inner" :else "heap")))
  (signal (Ping))
  (println))
(defn abandoned [] ()
  (defer (print " abandoned defer"))
  (with-arena inner
    (handler-bind [(Ping [_] (print " abandoned handler"))]
      (restart-case (handler-case (escape) (Ping [_] (print " abandoned case")))
        (leave [] (print " abandoned restart"))))))
(defn leave [] () (invoke-restart :leave))
"#;

#[test]
fn code_after_a_jump_sees_only_what_encloses_it() {
    let source = r#"
(defn cases [] ()
  (defer (println "deferred"))
  (attempt abandoned nil false)
  (look)
  (with-arena outer
    (handler-bind [(Ping [_] (print " handled"))]
      (each [deeper [false true]]
        (attempt abandoned look deeper)
        (look)
        (restart-case (attempt abandoned leave deeper) (leave [] (look))))))
  (attempt abandoned look true)
  (attempt-often abandoned 3)
  (attempt (fn [] () (handler-bind [(Ping [_] (escape))] (error (Ping)))) nil false)
  (attempt (fn [] () (restart-case (do (defer (escape)) (leave)) (leave [] (look)))) nil false))
(defn check [] ()
  (each [throws [false true]]
    (use-exceptions throws)
    (cases)
    (call cases)
    (call (fn [] () (call cases)))))"#;
    let once = format!("heap\n{}heap\ndeferred\n", "outer handled\n".repeat(6));
    prints_everywhere(&[LOOK, source].concat(), &once.repeat(6));
}

#[test]
fn a_callback_sees_the_callbacks_that_enclose_it() {
    let source = r#"
(defn middle [] ()
  (defer (println "middle left"))
  (with-arena inner
    (handler-bind [(Ping [_] (print " middle"))]
      (call look)
      (let [direct (the (Fn [] ()) look)] (direct))
      (call leave))))
(defn check [] ()
  (handler-bind [(Ping [_] (print " root"))]
    (restart-case (call middle) (leave [] (look)))))"#;
    let expected = "inner middle root\ninner middle root\nmiddle left\nheap root\n";
    prints_everywhere(&[LOOK, source].concat(), expected);
}

#[test]
fn jumps_on_another_thread_and_very_many_are_as_sound() {
    let source = r#"
(defn work [] ()
  (handler-bind [(Ping [_] (when (> (len (args)) 0) (print " never")))]
    (attempt-often abandoned 100000)
    (set seen (handler-case (do (attempt abandoned ping true) 0) (Ping [_] 1)))))
(defvar seen i64)
(defn ping [] () (signal (Ping)))
(defn check [] () (on-thread work) (println seen))"#;
    prints_everywhere(&[LOOK, source].concat(), "1\n");
}

#[test]
fn each_fiber_keeps_its_own_records() {
    let source = r#"
(defn first-fiber [] ()
  (defer (println "first ends"))
  (with-arena inner
    (handler-bind [(Ping [_] (print " first"))]
      (call (fn [] () (fiber-yield) (look)))))
  (look))
(defn second-fiber [] ()
  (look)
  (restart-case (do (fiber-yield) (leave)) (leave [] (look))))
(defn failing-fiber [] ()
  (defer (println "unwound"))
  (fiber-yield)
  (error (Ping)))
(defn start-under-handler [] ()
  (with-arena outer (handler-bind [(Ping [_] (print " starter"))] (fiber-start 0 first-fiber) (look))))
(defn check [] ()
  (start-under-handler)
  (handler-bind [(Ping [_] (print " resumer"))] (fiber-resume 0))
  (fiber-pair first-fiber second-fiber)
  (fiber-start 1 failing-fiber)
  (handler-case (fiber-resume 1) (Ping [_] (look))))"#;
    let expected = "outer starter\ninner first resumer\nheap resumer\nfirst ends\n\
                    heap\ninner first\nheap\nfirst ends\nheap\nunwound\nheap\n";
    prints_everywhere(&[LOOK, source].concat(), expected);
}

#[test]
fn callbacks_that_have_no_records_are_as_sound() {
    let source = r#"
(defn bare [] () (escape))
(defn bare-fiber [] () (fiber-yield) (fiber-yield))
(defn late-fiber [] () (fiber-yield) (look))
(defn nested [] ()
  (attempt bare look true)
  (attempt abandoned look true)
  (call (fn [] () (call look)))
  (raise 12)
  (look))
(defn check [] ()
  (on-signal look)
  (with-arena inner
    (handler-bind [(Ping [_] (print " starter"))] (fiber-start 0 bare-fiber) (fiber-start 1 late-fiber)))
  (with-arena outer
    (handler-bind [(Ping [_] (print " handled"))]
      (fiber-resume 0) (fiber-resume 1) (fiber-resume 0)
      (attempt bare nil false)
      (call nested)
      (fiber-pair (fn [] () (fiber-yield)) late-fiber)
      (look)))
  (look))"#;
    prints_everywhere(&[LOOK, source].concat(), &("outer handled\n".repeat(8) + "heap\n"));
}

#[test]
fn a_backtrace_has_no_frame_that_c_jumped_over() {
    let source = "(defn main [] ())
(defn fail [] () (let [room (zero (Array 8 i64))] (print (at room (len (args)))) (error (Ping))))
(defn afterwards [] () (attempt abandoned nil false) (call fail))
(defn meanwhile [] () (attempt abandoned fail true))";
    live(&[LOOK, source].concat(), |_, _, client| {
        for function in ["afterwards", "meanwhile"] {
            let id =
                client.send(json!({"op": "eval", "code": format!("({function})"), "break": 1}));
            assert_eq!(client.stopped(1).functions()[..2], ["fail", function]);
            client.restart("abandon");
            client.finish(&id);
        }
    });
}

#[test]
fn a_module_stays_while_a_fiber_waits_in_it_and_no_longer() {
    live("(defvar n i64) (defn job [] ()) (defn main [] ())", |_, _, client| {
        let job = |step| format!("(defn job [] () (defer (+= n 1)) (fiber-yield) (+= n {step}))");
        client.value(&job(1000));
        client.value("(fiber-start 0 job)");
        let pid = client.program_pid();
        let mut turns = |count| {
            for step in 0..count {
                client.value(&job(step));
                client.value("(set n 0) (fiber-start 1 job)");
                client.value("(defn job [] ())");
                assert_eq!(client.value("(fiber-resume 1) n"), (step + 1).to_string());
            }
            Resources::of(pid).mappings
        };
        let (early, late) = (turns(5), turns(30));
        assert!(late < early + 20, "{early} mappings grew to {late}");
        assert_eq!(client.value("(set n 0) (fiber-resume 0) n"), "1001");
    });
}

#[test]
fn a_fiber_can_stop_in_the_break_loop_and_take_changes() {
    let source = "(defvar n i64) (defn step [] i64 1)
(defn game [] () (while true (set n (step)) (sleep-ms 1) (frame-boundary) (fiber-yield)))
(defn main [] () (fiber-start 0 game) (while true (fiber-resume 0)))";
    live(source, |_, _, client| {
        client.value("(defn step [] i64 (deref nowhere))");
        assert_eq!(client.stopped(1).functions(), ["step", "game", "main"]);
        client.value("(defn step [] i64 2)");
        client.restart("next-frame");
        client.until("n", "2");
    });
}

#[test]
fn a_suspended_fiber_keeps_its_layouts_until_it_ends() {
    let source = "(defstruct Job [done i64]) (defvar job (Ptr Job) (new (Job 0)))
(defn work [] () (let [own job] (fiber-yield) (+= own.done 1)))
(defn main [] ())";
    live(source, |_, _, client| {
        let change = "(defstruct Job [first i64 done i64]) (defvar job (Ptr Job))";
        client.value("(fiber-start 0 work)");
        client.eval(change).failure("`work`");
        client.value("(fiber-resume 0)");
        assert_eq!(client.value(&format!("{change} (deref job)")), "(Job {:first 0 :done 1})");
    });
}

#[test]
fn a_frame_in_a_fiber_takes_new_code_at_its_boundary() {
    let game = |n| {
        format!(
            "(defn game [] () (let [base 40]
               (while true (set n (+ base {n})) (sleep-ms 1) (frame-boundary) (fiber-yield))))"
        )
    };
    let main =
        "(defvar n i64) (defn main [] () (fiber-start 0 game) (while true (fiber-resume 0)))";
    live(&(game(1) + main), |_, _, client| {
        client.until("n", "41");
        client.value(&game(2));
        client.until("n", "42");
    });
}
