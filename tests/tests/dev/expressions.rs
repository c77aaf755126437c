//! Evaluating expressions: values, output, input, failures, and what they leave behind.

use flan_tests::live::json;

use crate::project::{LOOPING, Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [
        each_form_has_a_value_in_order,
        output_goes_to_the_requester,
        what_an_expression_stored_outlives_it,
        a_failure_only_fails_its_request,
        the_programs_handlers_and_arena_are_not_inherited,
        an_endless_expression_can_be_interrupted,
        exit_unwinds_to_idle,
    ],
    BOTH_SHAPES: [
        input_is_asked_for,
        eval_expr_takes_one_expression,
        an_expression_can_run_a_loop_that_takes_changes,
        a_long_value_is_cut_short,
    ],
}

fn each_form_has_a_value_in_order(project: &Project) {
    let (_daemon, mut client) = project.start("(defstruct Point [x f64 y f64])");
    let reply = client
        .eval(r#"(later) (defn later [] i64 7) "é\n" (Point 1.0 2.5) [1 2] (Some 3) (do)"#)
        .success();
    let point = "(Point {:x 1.0 :y 2.5})";
    assert_eq!(reply.values(), ["7", "later", r#""é\n""#, point, "[1 2]", "(Some 3)", "()"]);
    assert!(reply.0.iter().all(|message| message.ns.as_deref() == Some("user")));
    assert!(reply.0.iter().any(|message| message.timing.contains_key("run")));
    assert!(client.eval("; nothing").success().values().is_empty());
}

fn output_goes_to_the_requester(project: &Project) {
    let source = r#"(defextern puts "puts" [text (Ptr u8)] i32)
                    (defn main [] () (println "from main" (at (args) 0)))"#;
    project.write("main.flan", source);
    let daemon = flan_tests::live::Daemon::start(project.dev().args(["main.flan", "--", "-x y"]));
    daemon.wait_for_terminal("from main -x y");
    let code = r#"(print "a") (puts "b") (eprintln "c") (dotimes [_ 5000] (print "€"))"#;
    let reply = daemon.connect().eval(code).success();
    assert_eq!(reply.out(), format!("ab\n{}", "€".repeat(5000)));
    assert_eq!(reply.err(), "c\n");
}

fn what_an_expression_stored_outlives_it(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defextern putenv "putenv" [entry (Ptr u8)] i32)
           (defextern getenv "getenv" [name (Ptr u8)] (Ptr u8))
           (defvar text string) (defvar action (Fn [i64] i64))"#,
    );
    client.value(r#"(set text "kept") (set action (fn [n i64] i64 (* n 3)))"#);
    // C keeps this very pointer.
    client.value(r#"(defn export [] i32 (putenv "FLAN_HELD=by C")) (export)"#);
    for round in 0..5 {
        client.value(&format!(r#"(defn export [] i32 {round}) "other {round}""#));
    }
    let reply = client.eval(r#"text (action 5) (from-c (getenv "FLAN_HELD"))"#).success();
    assert_eq!(reply.values(), [r#""kept""#, "15", r#""by C""#]);
}

fn a_failure_only_fails_its_request(project: &Project) {
    let more = "(defstruct Oops [code i64]) (defvar nowhere (Ptr i64)) (defvar cleaned i64)
                (defn endless [n i64] i64 (+ 1 (endless (+ n 1))))";
    let (_daemon, mut client) = project.start(&format!("{LOOPING}{more}"));
    let failures = [
        ("(error (Oops 7))", "(Oops {:code 7})"),
        ("(at [1 2] (+ frames 2))", "BoundsError"),
        ("(println (deref nowhere))", "pointer"),
        ("(endless 0)", "stack overflow"),
    ];
    for (code, expected) in failures {
        let reply = client.eval(&format!("1 (do (defer (+= cleaned 1)) {code}) 2"));
        assert_eq!(reply.values(), ["1"], "{code}");
        reply.failure(expected);
    }
    assert_eq!(client.value("cleaned"), failures.len().to_string());
    assert!(client.value("(slice-from nowhere 3)").contains("unreadable"));
    assert_eq!(client.break_state().stopped, 0);
    next_frame(&mut client);

    let request = json!({"op": "eval", "code": "\n (error (Oops 1))", "file": "e.flan", "line": 9});
    let failure = client.request(request).failure("e.flan:10:2");
    assert_eq!((failure.ex.as_str(), failure.diagnostics[0].line), ("Oops", 10));
}

fn the_programs_handlers_and_arena_are_not_inherited(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct Oops []) (defvar scratch Arena) (defvar kept (Vec i64))
         (defvar frames i64) (defvar handled i64)
         (defn main [] ()
           (handler-bind [(Oops [_] (+= handled 1))]
             (while true
               (with-arena scratch (fill (alloc i64 64) -1) (frame-boundary))
               (reset scratch)
               (+= frames 1)
               (sleep-ms 1))))",
    );
    client.value("(signal (Oops)) (push kept 5)");
    next_frame(&mut client);
    assert_eq!(client.eval("handled (at kept 0)").success().values(), ["0", "5"]);
}

fn an_endless_expression_can_be_interrupted(project: &Project) {
    let (_daemon, mut client) = project.start(LOOPING);
    for endless in ["(while true (do))", "(sleep-ms 1000000)", "(read-line)"] {
        let code = format!(r#"(do (defer (println "left")) (println "begun") {endless})"#);
        let id = client.send(json!({"op": "eval", "code": code}));
        client.wait_for(&id, |message| message.out.contains("begun"));
        let wrong = client.request(json!({"op": "interrupt", "interrupt-id": "other"}));
        assert!(wrong.has("interrupt-id-mismatch"));
        assert!(client.request(json!({"op": "interrupt", "interrupt-id": id})).has("interrupted"));
        let reply = client.finish(&id);
        assert!(reply.has("interrupted") && reply.out() == "begun\nleft\n", "{reply:?}");
        next_frame(&mut client);
    }
}

fn exit_unwinds_to_idle(project: &Project) {
    let (daemon, mut client) = project.start(
        "(defvar cleaned bool) (defvar leave bool)
         (defn main [] ()
           (defer (set cleaned true))
           (while true (when leave (exit 3)) (sleep-ms 1) (frame-boundary)))",
    );
    client.value("(set leave true)");
    daemon.wait_for_terminal("exited with status 3");
    assert_eq!(client.value("cleaned"), "true");
    client.eval("(exit 4)").failure("status 4");
    assert_eq!(client.value("(+ 1 2)"), "3");
}

fn input_is_asked_for(project: &Project) {
    let (_daemon, mut client) = project.start("");
    let session = client.request(json!({"op": "clone"})).first().new_session;
    let read = json!({"op": "eval", "code": "(read-line)", "session": session});
    let id = client.send(read.clone());
    client.wait_for(&id, |message| message.has("need-input"));
    client.request(json!({"op": "stdin", "stdin": "one\ntwo\n", "session": session})).success();
    assert_eq!(client.finish(&id).values(), [r#"(Some "one")"#]);
    let second = client.request(read.clone());
    assert!(second.values() == [r#"(Some "two")"#] && !second.has("need-input"), "{second:?}");
    client.request(json!({"op": "stdin", "stdin": "", "session": session}));
    assert_eq!(client.request(read.clone()).values(), ["None"]);
    client.request(json!({"op": "stdin", "stdin": "more\n", "session": session}));
    assert_eq!(client.request(read).values(), [r#"(Some "more")"#]);
}

fn eval_expr_takes_one_expression(project: &Project) {
    let (_daemon, mut client) = project.start("");
    assert_eq!(client.request(json!({"op": "eval-expr", "code": "(+ 1 2)"})).values(), ["3"]);
    for code in ["", "1 2", "(defn added [] ())"] {
        client.request(json!({"op": "eval-expr", "code": code})).failure("one expression");
    }
    client.eval("(added)").failure("added");
}

fn an_expression_can_run_a_loop_that_takes_changes(project: &Project) {
    let (_daemon, mut client) = project.start("(defn finished? [] bool false)");
    let code = "(do (while (not (finished?)) (sleep-ms 1) (frame-boundary)) 9)";
    let id = client.send(json!({"op": "eval", "code": code}));
    client.value("(defn finished? [] bool true)");
    assert_eq!(client.finish(&id).success().values(), ["9"]);
}

fn a_long_value_is_cut_short(project: &Project) {
    let (_daemon, mut client) = project.start("");
    let value = client.value("(alloc u8 100000000)");
    assert!(value.starts_with("[0 0 0") && value.ends_with("..."), "{}", &value[..20]);
    assert!(value.len() < 2 << 20);
}
