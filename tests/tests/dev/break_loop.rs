//! Stopping with the stack intact, looking around, mending and going on.

use flan_tests::live::{Client, json};

use crate::project::{LOOPING, Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [
        an_error_stops_with_its_backtrace_and_locals,
        the_programs_restarts_take_arguments,
        faults_stop_and_can_be_mended,
        an_endless_loop_can_be_interrupted_and_continued,
        abort_and_restart_main_run_pending_defers,
        breaks_nest,
        a_restart_of_an_outer_break_ends_the_inner,
        frames_that_were_unwound_are_not_shown,
        the_backtrace_crosses_c_frames,
    ],
    BOTH_SHAPES: [
        a_change_waits_for_a_frame_and_an_interrupt_lets_it_in,
        an_interrupted_evaluation_can_ask_to_stop,
        a_failing_initialiser_stops_the_start,
        wrong_requests_are_refused,
        restart_main_needs_no_frame_boundary,
    ],
}

const LOADER: &str = "\
(defstruct Missing [path string])
(defvar loaded i64) (defvar cleaned i64) (defvar entries i64)
(defn load [path string attempt i32] i64
  (let [size (len path) parts [1.5 2.5]]
    (restart-case (error (Missing path))
      (use-value [value i32 times u8] (* (i64 value) (i64 times)))
      (skip [] (- size)))))
(defn main [] ()
  (+= entries 1)
  (defer (+= cleaned 1))
  (let [name \"a.png\"]
    (set loaded (load name 2))))
";

fn typed_locals(client: &mut Client, frame: usize) -> Vec<String> {
    client
        .locals(frame)
        .iter()
        .map(|local| format!("{} {} {}", local.name, local.r#type, local.value))
        .collect()
}

fn an_error_stops_with_its_backtrace_and_locals(project: &Project) {
    let (daemon, mut client) = project.start(LOADER);
    let state = client.stopped(1);
    assert_eq!((state.stopped, state.condition.as_str()), (1, r#"(Missing {:path "a.png"})"#));
    assert_eq!(state.restarts, ["use-value", "skip", "restart-main", "abort"]);
    let frames: Vec<_> = state.backtrace.iter().map(|f| (f.function.as_str(), f.line)).collect();
    assert_eq!(frames, [("load", 5), ("main", 12)]);
    assert!(state.backtrace[0].file.ends_with("main.flan"));
    let expected =
        [r#"path string "a.png""#, "attempt i32 2", "size i64 5", "parts (Array 2 f64) [1.5 2.5]"];
    assert_eq!(typed_locals(&mut client, 0), expected);
    assert_eq!(typed_locals(&mut client, 1), [r#"name string "a.png""#]);
    for shown in ["Missing", "main.flan:5:19", "use-value [value i32 times u8]", "flan repl"] {
        daemon.wait_for_terminal(shown);
    }

    assert_eq!(client.value("cleaned"), "0");
    client.restart("skip");
    assert!(client.news().has("resumed"));
    assert_eq!(client.eval("loaded cleaned").values(), ["-5", "1"]);
}

fn the_programs_restarts_take_arguments(project: &Project) {
    let (_daemon, mut client) = project.start(LOADER);
    client.stopped(1);
    let mut invoke =
        |args| client.request(json!({"op": "invoke-restart", "name": "use-value", "args": args}));
    invoke("1").failure("value i32 times u8");
    invoke(r#""text" 2"#).failure("i32");
    invoke("(i32 (/ 1 cleaned)) 2").failure("DivideByZero");
    invoke("(+ 10 4) 3").success();
    assert_eq!(client.break_state().stopped, 0);
    assert_eq!(client.value("loaded"), "42");

    client.restart("restart-main");
    client.stopped(1);
    client.eval("(invoke-restart :skip)").success();
    assert_eq!(client.value("loaded"), "-5");
}

fn faults_stop_and_can_be_mended(project: &Project) {
    let more = "(defvar nowhere (Ptr i64)) (defn endless [n i64] i64 (+ 1 (endless (+ n 1))))";
    let (_daemon, mut client) = project.start(&format!("{LOOPING}{more}"));
    let faults = [
        ("(deref nowhere)", "pointer", "step"),
        ("(endless 0)", "stack overflow", "endless"),
        ("(/ 1 (- entries 1))", "DivideByZero", "step"),
        ("(endless 0)", "stack overflow", "endless"),
    ];
    for (round, (body, condition, function)) in faults.into_iter().enumerate() {
        client.value(&format!("(defn step [] i64 {body})"));
        let state = client.stopped(1);
        assert!(state.condition.contains(condition), "{}", state.condition);
        assert_eq!(state.backtrace[0].function, function);
        assert_eq!(state.restarts, ["next-frame", "restart-main", "abort"]);
        // The break loop survives the same fault again.
        client.eval(body).failure(condition);
        client.value(&format!("(defn step [] i64 {})", 100 + round));
        client.restart("next-frame");
        client.until("latest", &(100 + round).to_string());
    }
    assert_eq!(client.value("entries"), "1");
}

fn an_endless_loop_can_be_interrupted_and_continued(project: &Project) {
    let (daemon, mut client) = project.start(
        r#"(defvar leave bool)
           (defn spin [turns i64] i64 (println "spinning") (while (not leave) (do)) turns)
           (defn main [] () (println "left" (spin 7)))"#,
    );
    daemon.wait_for_terminal("spinning");
    assert!(client.request(json!({"op": "interrupt"})).has("interrupted"));
    assert_eq!(client.stopped(1).functions(), ["spin", "main"]);
    assert_eq!(client.break_state().restarts, ["continue", "restart-main", "abort"]);
    assert_eq!(typed_locals(&mut client, 0), ["turns i64 7"]);
    client.value("(set leave true)");
    client.restart("continue");
    daemon.wait_for_terminal("left 7");
    daemon.wait_for_terminal("main returned");
    assert!(client.request(json!({"op": "interrupt"})).has("session-idle"));
}

fn abort_and_restart_main_run_pending_defers(project: &Project) {
    let (_daemon, mut client) = project.start(LOADER);
    client.stopped(1);
    client.value("(defn load [path string attempt i32] i64 (/ 1 (- entries 2)))");
    client.restart("restart-main");
    assert!(client.stopped(1).condition.contains("DivideByZero"));
    assert_eq!(client.eval("entries cleaned").values(), ["2", "1"]);
    client.restart("abort");
    assert_eq!(client.break_state().stopped, 0);
    assert_eq!(client.eval("entries cleaned").values(), ["2", "2"]);
}

fn breaks_nest(project: &Project) {
    let (daemon, mut client) = project.start(LOADER);
    client.stopped(1);
    let mut other = daemon.connect();
    let mut nest = |code: &str| other.send(json!({"op": "eval", "code": code, "break": 1}));
    let second = nest(r#"(load "bb" 3)"#);
    assert_eq!(client.stopped(2).functions(), ["load", "expression", "load", "main"]);
    assert_eq!(typed_locals(&mut client, 0)[1], "attempt i32 3");
    assert_eq!(typed_locals(&mut client, 2)[1], "attempt i32 2");
    let third = nest("(deref (the (Ptr i64) nil))");
    client.stopped(3);

    client.restart("abandon");
    assert!(client.break_state().condition.contains("bb"));
    other.finish(&third).failure("pointer");
    client.restart("skip");
    assert_eq!(other.finish(&second).success().values(), ["-2"]);
    assert!(client.break_state().condition.contains("a.png"));

    let last = other.send(json!({"op": "eval", "code": r#"(load "c" 4)"#, "break": 1}));
    client.stopped(2);
    client.restart("abort");
    assert_eq!(client.break_state().stopped, 0);
    other.finish(&last).failure("Missing");
    assert_eq!(client.eval("loaded cleaned").values(), ["0", "1"]);
}

fn a_restart_of_an_outer_break_ends_the_inner(project: &Project) {
    let (_daemon, mut client) = project.start(LOADER);
    client.stopped(1);
    let code = "(do (defer (+= cleaned 10)) (/ 1 loaded))";
    let id = client.send(json!({"op": "eval", "code": code, "break": 1}));
    client.stopped(2);
    client
        .request(json!({"op": "invoke-restart", "name": "use-value", "args": ["2", "4"]}))
        .success();
    assert_eq!(client.break_state().stopped, 0);
    assert!(client.finish(&id).has("interrupted"));
    assert_eq!(client.eval("loaded cleaned").values(), ["8", "11"]);
}

fn frames_that_were_unwound_are_not_shown(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct Oops [])
         (defn dive [depth i64] i64 (if (= depth 0) (error (Oops)) (+ 1 (dive (- depth 1)))))
         (defn roomy [fail bool] i64
           (when fail (error (Oops)))
           (let [space (zero (Array 1000 i64))] (at space (len (args)))))
         (defn main [] () (handler-case (dive 30) (Oops [_] 0)) (roomy true))",
    );
    assert_eq!(client.stopped(1).functions(), ["roomy", "main"]);
}

fn the_backtrace_crosses_c_frames(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defextern qsort "qsort" [items (Ptr i64) count u64 size u64 order (Fn [(Ptr i64) (Ptr i64)] i32)] ())
           (defn order [a (Ptr i64) b (Ptr i64)] i32 (i32 (/ (deref a) (deref b))))
           (defn main [] () (let [items [0 0 0]] (qsort (addr (at items 0)) 3 8 order)))"#,
    );
    assert_eq!(client.stopped(1).functions(), ["order", "main"]);
    assert!(typed_locals(&mut client, 0)[0].ends_with(" -> 0"));
    assert_eq!(typed_locals(&mut client, 1), ["items (Array 3 i64) [0 0 0]"]);
}

fn a_change_waits_for_a_frame_and_an_interrupt_lets_it_in(project: &Project) {
    let (daemon, mut client) = project.start(
        r#"(defn done? [] bool false)
           (defn main [] () (while (not (done?)) (sleep-ms 1)) (println "released"))"#,
    );
    let withdrawn = client.send(json!({"op": "eval", "code": "(defn unwanted [] ())"}));
    let change = client.send(json!({"op": "eval", "code": "(defn done? [] bool true)"}));
    client.wait_for(&change, |message| message.has("waiting-for-frame"));
    assert!(!client.request(json!({"op": "completions", "prefix": "don"})).has("error"));
    client.request(json!({"op": "interrupt", "interrupt-id": withdrawn}));
    assert!(client.finish(&withdrawn).has("interrupted"));
    assert_eq!(client.break_state().stopped, 0);

    daemon.connect().request(json!({"op": "interrupt"}));
    client.finish(&change).success();
    client.restart("continue");
    daemon.wait_for_terminal("released");
    client.eval("(unwanted)").failure("unwanted");
}

fn an_interrupted_evaluation_can_ask_to_stop(project: &Project) {
    let (_daemon, mut client) = project.start(&format!("{LOOPING}(defvar leave bool)"));
    let code = r#"(do (println "begun") (while (not leave) (do)) 5)"#;
    let id = client.send(json!({"op": "eval", "code": code, "break": 1}));
    client.wait_for(&id, |message| message.out.contains("begun"));
    client.request(json!({"op": "interrupt"}));
    assert_eq!(client.stopped(1).restarts[..3], ["next-frame", "continue", "abandon"]);
    client.value("(set leave true)");
    client.restart("continue");
    assert_eq!(client.finish(&id).success().values(), ["5"]);
    next_frame(&mut client);
}

fn a_failing_initialiser_stops_the_start(project: &Project) {
    let (daemon, mut client) = project.start(
        r#"(defvar size i64 (restart-case (len (read-file "absent")) (use-value [n i64] n)))
           (defn main [] () (println "size" size))"#,
    );
    assert!(client.stopped(1).condition.contains("FileError"));
    client.request(json!({"op": "invoke-restart", "name": "use-value", "args": "12"})).success();
    daemon.wait_for_terminal("size 12");
}

fn wrong_requests_are_refused(project: &Project) {
    let (_daemon, mut client) = project.start(LOADER);
    client.stopped(1);
    client.request(json!({"op": "locals", "frame": 2})).failure("2 frames");
    client.request(json!({"op": "invoke-restart", "name": "continue"})).failure("skip");
    client.restart("abort");
    client.request(json!({"op": "locals", "frame": 0})).failure("not stopped");
    client.request(json!({"op": "invoke-restart", "name": "abort"})).failure("not stopped");
}

fn restart_main_needs_no_frame_boundary(project: &Project) {
    let (daemon, mut client) = project.start("(defn main [] () (while true (sleep-ms 1)))");
    let code = r#"(defn main [] () (println "mended"))"#;
    client.eval_restarting_main(code).success();
    daemon.wait_for_terminal("mended");
}
