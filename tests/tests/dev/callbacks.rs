//! Stored callbacks take changes, with what they have copied.

use flan_tests::live::{Client, Daemon};

use crate::project::Project;

crate::scenarios! {
    EVERYWHERE: [
        an_edited_body_reaches_those_that_are_stored,
        copies_take_a_new_layout,
        an_error_stops_with_the_copies_as_locals,
    ],
    BOTH_SHAPES: [
        one_that_lacks_a_copy_keeps_its_code,
        siblings_are_told_apart,
        a_failed_change_leaves_them_as_they_were,
        one_that_is_suspended_goes_on_in_its_new_body,
        one_outlives_the_code_that_made_it,
        a_copy_of_another_type_is_not_misread,
        a_type_in_its_signature_takes_a_new_layout,
    ],
}

const IDLE: &str = "(defvar stored (Callback [] i64))
                    (defn main [] () (while true (sleep-ms 1) (frame-boundary)))";

fn maker(body: &str) -> String {
    format!("(defn make [a i64 b i64] (Callback [] i64) (let [a a] (callback [] i64 {body})))")
}

/// Stores `(make 1 20)`.
fn start(project: &Project, source: &str) -> (Daemon, Client) {
    let (daemon, mut client) = project.start(&format!("{IDLE}\n{source}"));
    client.eval("(set stored (make 1 20))").success();
    (daemon, client)
}

fn an_edited_body_reaches_those_that_are_stored(project: &Project) {
    let (_daemon, mut client) = start(project, &maker("(+= a 1) (+ a b)"));
    assert_eq!(client.value("(stored)"), "22");
    for (body, expected) in [("(- b a)", "18"), ("(* a 100)", "200"), ("(* b a)", "40")] {
        client.eval(&maker(body)).success();
        assert_eq!(client.value("(stored)"), expected, "{body}");
    }
    client.eval("(free stored)").success();
}

fn copies_take_a_new_layout(project: &Project) {
    let source = "(defstruct Point [x i64])
        (defvar points (Vec Point))
        (defn make [a i64 b i64] (Callback [] i64)
          (push points (Point {:x 0}))
          (push points (Point {:x b}))
          (let [own (Point {:x a}) shared (addr (at points 1))]
            (callback [] i64 (+= shared.x 1) (println own) (+ own.x shared.x))))";
    let (_daemon, mut client) = start(project, source);
    client.eval("(defstruct Point [w i64 x i64])").success();
    let reply = client.eval("(stored) (.x (at points 1))").success();
    assert_eq!(reply.out(), "(Point {:w 0 :x 1})\n");
    assert_eq!(reply.values(), ["22", "21"]);
    client.eval("(defstruct Point [x i64])").success();
    assert_eq!(client.value("(stored)"), "23");
}

fn an_error_stops_with_the_copies_as_locals(project: &Project) {
    let source = "(defn make [whole i64] (Callback [i64] i64) (callback [by i64] i64 (/ whole by)))
                  (defn main [] () ((make 12) 0))";
    let (_daemon, mut client) = project.start(source);
    assert_eq!(client.stopped(1).backtrace[0].function, "callback in make");
    let mut locals = client.shown_locals(0);
    locals.sort();
    assert_eq!(locals, ["by 0", "whole 12"]);
}

fn one_that_lacks_a_copy_keeps_its_code(project: &Project) {
    let (_daemon, mut client) = start(project, &maker("a"));
    let note = client.eval(&maker("(+ a b)")).success().err();
    assert!(note.contains("1 callback made in `make` keeps its old code"), "{note}");
    assert!(note.contains("`b`"), "{note}");
    assert_eq!(client.eval("(stored) ((make 1 20))").success().values(), ["1", "21"]);

    client.eval(&maker("(- a)")).success();
    assert_eq!(client.value("(stored)"), "-1");
}

fn siblings_are_told_apart(project: &Project) {
    let with = |before: &str, first: &str| {
        format!(
            "(defn make [a i64 b i64] (Callback [] i64)
               {before}
               (set other (callback [] i64 {first}))
               (callback [] i64 (* b 2)))"
        )
    };
    let source = format!("(defvar other (Callback [] i64)) {}", with("", "(+ a 1)"));
    let (_daemon, mut client) = start(project, &source);
    client.eval(&with("(free (callback [] i64 (- b)))", "(+ a 2)")).success();
    assert_eq!(client.eval("(other) (stored)").success().values(), ["3", "40"]);
}

fn a_failed_change_leaves_them_as_they_were(project: &Project) {
    let with = |body: &str| {
        format!(
            "(defn make [a i64 b i64] (Callback [] i64)
               (let [p (Point {{:x b}})] (callback [] i64 {body})))"
        )
    };
    let (_daemon, mut client) =
        start(project, &format!("(defstruct Point [x i64]) {}", with("p.x")));
    let wider = format!("(defstruct Point [w i64 x i64]) {}", with("(- p.w p.x)"));
    client.eval(&format!("{wider} (defvar bad i64 (/ 1 (len (args))))")).failure("DivideByZero");
    assert_eq!(client.value("(stored)"), "20");
    client.eval(&wider).success();
    assert_eq!(client.value("(stored)"), "-20");
}

fn one_that_is_suspended_goes_on_in_its_new_body(project: &Project) {
    let with = |last: &str| maker(&format!("(let [sum (+ a b)] (yield) (println {last}) 0)"));
    let (_daemon, mut client) = start(project, &format!("(defvar task Coroutine) {}", with("sum")));
    client.eval("(set task (coroutine stored)) (resume task)").success();
    client.eval(&with("sum b")).success();
    assert_eq!(client.eval("(resume task)").success().out(), "21 20\n");
}

fn one_outlives_the_code_that_made_it(project: &Project) {
    let source = format!("(defn scale [n i64] i64 n) {}", maker("(scale b)"));
    let (_daemon, mut client) = start(project, &source);
    let note = client.eval("(defn make [] ())").success().err();
    assert!(note.contains("1 callback made in `make` keeps its old code"), "{note}");
    client.eval("(defvar other (Callback [] i64))").success();
    client.eval("(let [n 7] (set other (callback [] i64 (scale n))))").success();
    for factor in 2..5 {
        client.eval(&format!("(defn scale [n i64] i64 (* n {factor}))")).success();
        let expected = [20 * factor, 7 * factor].map(|value: i64| value.to_string());
        assert_eq!(client.eval("(stored) (other)").success().values(), expected);
    }
}

fn a_copy_of_another_type_is_not_misread(project: &Project) {
    let with = |value: &str, body: &str| {
        format!(
            "(defn make [a i64 b i64] (Callback [] i64) (let [x {value}] (callback [] i64 {body})))"
        )
    };
    let (_daemon, mut client) = start(project, &with("b", "x"));
    let note = client.eval(&with(r#""text""#, "(len x)")).success().err();
    assert!(note.contains("keeps its old code") && note.contains("`x`"), "{note}");
    assert_eq!(client.value("(stored)"), "20");
}

fn a_type_in_its_signature_takes_a_new_layout(project: &Project) {
    let source = "(defstruct Point [x i64])
        (defvar moves (Map string (Callback [Point] Point)))
        (defn add-move [by i64] ()
          (put moves \"right\" (callback [p Point] Point (Point {:x (+ p.x by)}))))";
    let (_daemon, mut client) = project.start(&format!("{IDLE} {source}"));
    client.eval("(add-move 5)").success();
    client.eval("(defstruct Point [w i64 y i64 x i64])").success();
    let moved = client.value("((unwrap (get moves \"right\")) (Point {:x 1}))");
    assert_eq!(moved, "(Point {:w 0 :y 0 :x 6})");
}
