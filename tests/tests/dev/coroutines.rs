//! Suspended coroutines take changes, as the frames that wait at a boundary do.

use flan_tests::Run;
use flan_tests::live::{Client, Daemon};

use crate::project::Project;

crate::scenarios! {
    EVERYWHERE: [
        a_script_goes_on_in_each_new_body,
        locals_and_what_points_to_them_take_a_new_layout,
        an_error_stops_with_the_frames_and_their_locals,
    ],
    BOTH_SHAPES: [
        a_callee_gains_and_loses_its_yield,
        a_program_gains_its_first_coroutine,
        a_place_that_is_gone_keeps_its_old_body,
        a_failed_change_leaves_them_as_they_were,
        old_code_that_can_be_reached_refuses_a_layout_change,
        free_runs_the_defers_of_the_new_body,
        a_coroutine_that_waits_at_a_boundary_takes_the_change_later,
        an_inlined_callee_gains_a_yield,
        a_callee_takes_a_new_parameter,
        a_failed_initialiser_of_a_new_local_is_an_error_of_the_resume,
        one_that_has_not_started_runs_the_latest_body,
        other_threads_resume_them_through_changes,
        a_loop_goes_on_with_its_edited_items,
        a_computed_sequence_is_kept_unless_its_length_changes,
    ],
    ONCE: [replacing_every_frame_in_every_form_changes_nothing, many_take_a_change],
}

const IDLE: &str = "(defvar task Coroutine)
                    (defn main [] () (while true (sleep-ms 1) (frame-boundary)))";

/// Starts `(script)` as `task`, and runs it to its first `yield`.
fn start(project: &Project, source: &str) -> (Daemon, Client) {
    let (daemon, mut client) = project.start(&format!("{IDLE}\n{source}"));
    client.eval("(set task (coroutine script)) (resume task)").success();
    (daemon, client)
}

/// What `task` prints up to its next `yield`.
#[track_caller]
fn step(client: &mut Client) -> String {
    client.eval("(resume task)").success().out().trim_end().to_owned()
}

/// Makes a change, whose notes must include `note`.
#[track_caller]
fn change(client: &mut Client, code: &str, note: &str) {
    let notes = client.eval(code).success().err();
    assert!(notes.contains(note), "{notes}");
}

fn script(locals: &str, turn: &str) -> String {
    format!(r#"(defn script [] () (println "start") (let [{locals}] (while true (yield) {turn})))"#)
}

fn a_script_goes_on_in_each_new_body(project: &Project) {
    let (_daemon, mut client) = start(project, &script("n 10", "(+= n 1) (println n)"));
    assert_eq!(step(&mut client), "11");

    let second = script("n 10 extra (* n 2)", "(+= n 1) (println n extra)");
    change(
        &mut client,
        &second,
        "`script` goes on in its new body in 1 coroutine: initialised extra",
    );
    assert_eq!(step(&mut client), "12 22");

    // Two changes with no resume between them.
    client.eval(&script("n 10 extra (* n 2) more (+ n 1)", "(println n extra more)")).success();
    change(&mut client, &script("n 10 more (+ n 1)", "(println more n)"), "dropped extra");
    assert_eq!(step(&mut client), "13 12");
    assert_eq!(client.value("task"), "#<Coroutine in script>");
}

fn replacing_every_frame_in_every_form_changes_nothing(project: &Project) {
    let waiting = include_str!("every-form.flan");
    project.write("waiting.flan", waiting);
    let expected = project.flan().args(["run", "waiting.flan"]).run().success();

    let wait = "(while (< allowed ticks)\n    (sleep-ms 1)\n    (frame-boundary))";
    let source = waiting.replace(wait, "(yield)").replace("(defn main", "(defn script");
    let functions = &source[source.find("(defn note").expect("it is the first function")..];
    let (_daemon, mut client) = start(project, &source);
    for tick in 1.. {
        let padded = format!("(defstruct Counter [total i64 padding (Array {tick} u8)])");
        let layout = if tick % 2 == 0 { &padded } else { "" };
        let note = client.eval(&format!("{layout}{functions}")).success().err();
        assert!(note.contains("`script` goes on in its new body"), "at tick {tick}: {note}");
        assert!(!note.contains("old body") && !note.contains("initialised"), "{tick}: {note}");
        let reply = client.eval("(resume task)").success();
        if reply.values() == ["false"] {
            assert_eq!(reply.out(), expected);
            break;
        }
    }
}

fn locals_and_what_points_to_them_take_a_new_layout(project: &Project) {
    let source = "(defstruct Actor [x i64])
        (defvar watched (Ptr Actor))
        (defvar crowd (Vec Actor))
        (defvar unstarted Coroutine)
        (defn walk [own (Ptr Actor) other (Ptr Actor)] ()
          (while true (yield) (+= own.x 1) (+= other.x 1) (println (deref own) (deref other))))
        (defn show [actor Actor] () (println actor))
        (defn script [] ()
          (push crowd (Actor {:x 0}))
          (push crowd (Actor {:x 50}))
          (set unstarted (coroutine show (Actor {:x 9})))
          (let [hero (Actor {:x 1})]
            (set watched (addr hero))
            (walk (addr hero) (addr (at crowd 1)))))";
    let (_daemon, mut client) = start(project, source);
    client.eval("(defstruct Actor [age i64 x i64])").success();
    assert_eq!(step(&mut client), "(Actor {:age 0 :x 2}) (Actor {:age 0 :x 51})");
    assert_eq!(client.eval("watched.x (.x (at crowd 1))").success().values(), ["2", "51"]);

    client.eval("(defstruct Actor [x i64])").success();
    assert_eq!(step(&mut client), "(Actor {:x 3}) (Actor {:x 52})");
    assert_eq!(client.value("watched.x"), "3");
    assert_eq!(client.eval("(resume unstarted)").success().out(), "(Actor {:x 9})\n");
}

fn an_error_stops_with_the_frames_and_their_locals(project: &Project) {
    let source = "(defvar task Coroutine)
        (defn divide [by i64] i64 (let [whole 12] (yield) (/ whole by)))
        (defn script [name string] () (divide 0))
        (defn main [] ()
          (set task (coroutine script \"intro\"))
          (while true (resume task) (frame-boundary)))";
    let (_daemon, mut client) = project.start(source);
    assert_eq!(client.stopped(1).functions(), ["divide", "script", "main"]);
    assert_eq!(client.shown_locals(0), ["by 0", "whole 12"]);
    assert_eq!(client.shown_locals(1), [r#"name "intro""#]);
    assert_eq!(client.value("task"), "#<Coroutine, running>");
}

fn a_callee_gains_and_loses_its_yield(project: &Project) {
    let plain = "(defn say [n i64] () (println n))";
    let source = format!("{plain} {}", script("n 0", "(+= n 1) (say n) (say (- n))"));
    let (_daemon, mut client) = start(project, &source);
    assert_eq!(step(&mut client), "1\n-1");

    client.eval(r#"(defn say [n i64] () (println n) (yield) (println "said"))"#).success();
    assert_eq!(step(&mut client), "2");
    assert_eq!(step(&mut client), "said\n-2");

    change(&mut client, plain, "`say` keeps its old body in 1 coroutine");
    assert_eq!(step(&mut client), "said");
    assert_eq!(step(&mut client), "3\n-3");
}

fn a_program_gains_its_first_coroutine(project: &Project) {
    let source = format!(
        "{IDLE} (defvar action (Fn [] ()))
         (defn act [] () (println 1))
         (defn script [] () (each [_ (filter (fn [_ i64] bool (action) true) [0])] (println 3)))"
    );
    let (_daemon, mut client) = project.start(&source);
    client.eval("(set action act) (set task (coroutine script))").success();
    client.eval("(defn act [] () (println 1) (yield) (println 2))").success();
    assert_eq!(step(&mut client), "1");
    assert_eq!(step(&mut client), "2\n3");
    client.eval("(act)").failure("`yield` outside a coroutine");
}

fn a_place_that_is_gone_keeps_its_old_body(project: &Project) {
    let source = r#"(defn greet [] () (yield) (println "hello") (yield))
                    (defn script [] () (greet) (println "old") (while true (yield) (println "idle")))"#;
    let (_daemon, mut client) = start(project, source);
    let without = r#"(defn script [] () (while true (yield) (println "new")))"#;
    change(&mut client, without, "`script` keeps its old body in 1 coroutine, since");
    assert_eq!(step(&mut client), "hello");
    assert_eq!(step(&mut client), "old");
    assert_eq!(step(&mut client), "new");
}

fn a_failed_change_leaves_them_as_they_were(project: &Project) {
    let with = |turn: &str| script("p (Point {:x 1})", turn);
    let source = format!("(defstruct Point [x i64]) {}", with("(+= p.x 1) (println p)"));
    let (_daemon, mut client) = start(project, &source);
    let wider = format!("(defstruct Point [w i64 x i64]) {}", with("(println p.x p.w)"));
    client.eval(&format!("{wider} (defvar bad i64 (/ 1 (len (args))))")).failure("DivideByZero");
    assert_eq!(step(&mut client), "(Point {:x 2})");
    client.eval(&with("(println missing)")).failure("missing");
    assert_eq!(step(&mut client), "(Point {:x 3})");
    client.eval(&wider).success();
    assert_eq!(step(&mut client), "3 0");
}

fn old_code_that_can_be_reached_refuses_a_layout_change(project: &Project) {
    let source = "(defstruct Point [x i64])
                  (defn script [] () (let [p (Point {:x 1})] (yield) (println p)))";
    let (_daemon, mut client) = start(project, source);
    let wider = "(defstruct Point [w i64 x i64]) (defn script [] ())";
    client.eval(wider).failure("holds a Coroutine in `script` that keeps code for the old layout");
    assert_eq!(step(&mut client), "(Point {:x 1})");
    client.eval(wider).success();
}

fn free_runs_the_defers_of_the_new_body(project: &Project) {
    let with = |word: &str| format!(r#"(defn script [] () (defer (println "{word}")) (yield))"#);
    let (_daemon, mut client) = start(project, &with("old"));
    client.eval(&with("new")).success();
    assert_eq!(client.eval("(free task)").success().out(), "new\n");
}

fn a_coroutine_that_waits_at_a_boundary_takes_the_change_later(project: &Project) {
    let with = |value: i64| {
        format!(
            "(defn script [] ()
               (while true
                 (while is-held (sleep-ms 1) (frame-boundary))
                 (yield)
                 (set seen {value})))"
        )
    };
    let source = format!(
        "(defvar is-held bool true) (defvar seen i64) {}
         (defn main [] () (let [task (coroutine script)] (while (resume task) (frame-boundary))))",
        with(1)
    );
    let (_daemon, mut client) = project.start(&source);
    client.eval(&with(2)).success();
    client.eval("(set is-held false)").success();
    client.until("seen", "2");
}

fn a_loop_goes_on_with_its_edited_items(project: &Project) {
    let with = |lines: &[&str]| {
        let items = lines.iter().map(|line| format!("(tuple ada {line:?}) "));
        format!(
            r#"(defn script [] ()
                 (let [ada "Ada"] (each [[who line] [{}]] (println who line) (yield))))"#,
            String::from_iter(items)
        )
    };
    let (_daemon, mut client) = start(project, &with(&["a", "b", "c"]));
    assert_eq!(step(&mut client), "Ada b");
    client.eval(&with(&["a", "b", "C"])).success();
    assert_eq!(step(&mut client), "Ada C");
    client.eval(&with(&["a", "b", "C", "D", "E"])).success();
    assert_eq!(step(&mut client), "Ada D");
    client.eval(&with(&["a"])).success();
    assert_eq!(client.value("(resume task)"), "false");
}

fn a_computed_sequence_is_kept_unless_its_length_changes(project: &Project) {
    let with =
        |items: &str| format!("(defn script [] () (each [n [{items}]] (println n) (yield)))");
    let counter = "(defvar drawn i64) (defn draw [] i64 (+= drawn 1) drawn)";
    let (_daemon, mut client) = start(project, &format!("{counter} {}", with("(draw) (draw)")));
    client.eval(&with("(draw) (* 10 (draw))")).success();
    assert_eq!(step(&mut client), "2");
    client.eval(&with("(draw) (draw) (draw)")).success();
    assert_eq!(step(&mut client), "5");
}

fn many_take_a_change(project: &Project) {
    let with = |turn: &str| {
        format!("(defn count [n i64] () (let [p (Point {{:x n}})] (while true (yield) {turn})))")
    };
    let source = format!(
        "{IDLE} (defstruct Point [x i64]) (defvar total i64) (defvar tasks (Vec Coroutine)) {}
         (defn turn [] i64 (set total 0) (each [task tasks] (resume task)) total)",
        with("(+= total 1)")
    );
    let (_daemon, mut client) = project.start(&source);
    client.eval("(dotimes [n 100000] (push tasks (coroutine count n))) (turn)").success();
    change(&mut client, &with("(+= total p.x)"), "in 100,000 coroutines");
    assert_eq!(client.value("(turn)"), "4999950000");
    client.eval("(defstruct Point [w i64 x i64])").success();
    assert_eq!(client.value("(turn)"), "4999950000");
}

fn an_inlined_callee_gains_a_yield(project: &Project) {
    let source = "(defvar total i64)
                  (defn add [n i64] () (+= total n))
                  (defn add-all [] () (dotimes [n 3] (add n)))
                  (defn script [] () (while true (yield) (add-all) (println total)))";
    let (_daemon, mut client) = start(project, source);
    assert_eq!(step(&mut client), "3");
    let note = client.eval("(defn add [n i64] () (+= total (* n 10)))").success().err();
    assert_eq!(note, "");
    assert_eq!(step(&mut client), "33");
    client.eval("(defn add [n i64] () (println n) (when (= n 1) (yield)))").success();
    assert_eq!(step(&mut client), "0\n1");
    assert_eq!(step(&mut client), "2\n33");
}

fn a_callee_takes_a_new_parameter(project: &Project) {
    let source = "(defn say [n i64] () (while true (yield) (println n)))
                  (defn script [] () (say 1))";
    let (_daemon, mut client) = start(project, source);
    let edited = r#"(defn say [word string n i64] () (while true (yield) (println word n)))
                    (defn script [] () (say "new" 2))"#;
    change(&mut client, edited, "initialised word");
    assert_eq!(step(&mut client), "new 1");
}

fn a_failed_initialiser_of_a_new_local_is_an_error_of_the_resume(project: &Project) {
    let with = |locals: &str| {
        format!(
            r#"(defn script [] () (defer (println "ends")) (let [{locals}] (yield) (println n)))"#
        )
    };
    let (_daemon, mut client) = start(project, &with("n 0"));
    client.eval(&with("n 0 bad (/ 1 n)")).success();
    let reply = client.eval("(handler-case (resume task) (DivideByZero [_] true)) task").success();
    assert_eq!(reply.values(), ["true", "#<Coroutine, finished>"]);
    assert_eq!(reply.out(), "ends\n");
}

fn one_that_has_not_started_runs_the_latest_body(project: &Project) {
    let (_daemon, mut client) =
        project.start(&format!("{IDLE} (defn show [n i64] () (println n))"));
    client.eval("(set task (coroutine show 1))").success();
    client.eval("(defn show [n i64] () (yield) (println (- n)))").success();
    assert_eq!(step(&mut client), "");
    assert_eq!(step(&mut client), "-1");

    // Its arguments do not fit the new parameters.
    client.eval("(set task (coroutine show 2))").success();
    client.eval("(defn show [word string] () (println word))").success();
    assert_eq!(step(&mut client), "");
    assert_eq!(step(&mut client), "-2");
}

fn other_threads_resume_them_through_changes(project: &Project) {
    let with = |turn: usize| {
        format!(
            "(defstruct Counter [padding (Array {turn} i64) count i64])
             (defn count [slot i64] ()
               (let [counter (zero Counter) own 0 extra-{turn} {turn}]
                 (while true
                   (yield)
                   (+= counter.count 1)
                   (+= own 1)
                   (assert (= own counter.count))
                   (set (at seen slot) extra-{turn}))))"
        )
    };
    let source = format!(
        r#"(import thread "std:thread") (defvar seen (Array 2 i64)) {}
           (defn work [slot i64] ()
             (let [task (coroutine count slot)] (while (resume task) (frame-boundary))))
           (defn main [] () (thread/spawn work 1) (work 0))"#,
        with(1)
    );
    let (_daemon, mut client) = project.start(&source);
    for turn in 2..8 {
        client.eval(&with(turn)).success();
        client.until("seen", &format!("[{turn} {turn}]"));
    }
}
