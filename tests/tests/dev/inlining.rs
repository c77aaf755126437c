//! Live code inlines small functions and constants, and saves its locals late. None of that may show.

use std::time::Duration;

use flan_tests::live::{Client, eventually, json};

use crate::project::{Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [
        a_failure_names_inlined_functions_and_shows_their_locals,
        a_method_under_the_prelude_has_a_frame_of_its_own,
        an_interrupted_loop_goes_on_with_the_new_body,
        a_frame_that_is_resumed_calls_the_new_body,
        bad_pointers_in_a_loop_show_nothing_stale,
        a_waiting_frame_takes_a_changed_inlinee_quietly,
        an_inlined_loop_that_is_interrupted_is_a_frame_of_its_old_body,
        a_failure_in_an_inlined_closure_names_every_frame,
    ],
    BOTH_SHAPES: [
        every_kind_of_loop_can_be_interrupted,
        a_comparison_of_any_length_is_left_between_polls,
        an_inlined_search_may_go_on_for_long,
        an_inlined_frame_is_judged_by_its_own_layouts,
        closures_follow_changes_to_what_they_call_and_are_given_to,
        inlined_code_calls_the_new_body_after_a_stop_within_it,
        an_early_exit_is_taken_once,
        a_macro_runs_once_for_each_version_of_a_function,
        changes_to_a_chain_of_inlinees_survive_failures,
        a_method_that_the_prelude_calls_can_be_changed,
        old_versions_and_stored_fns_call_the_new_body,
        another_thread_in_a_long_loop_calls_the_new_body,
        outdated_code_is_made_fast_again,
        code_for_an_idle_program_is_fast_before_it_runs,
        a_new_pun_outdates_loops_that_keep_a_length,
    ],
}

fn backtrace(client: &mut Client) -> Vec<String> {
    let frames = client.stopped(1).backtrace.into_iter();
    frames.map(|frame| format!("{}:{}", frame.function, frame.line)).collect()
}

fn interrupt(client: &mut Client) {
    assert!(client.request(json!({"op": "interrupt"})).has("interrupted"));
    client.stopped(1);
}

/// Whether `caller` runs with `callee` inlined. `callee` must store to a wild pointer when it is given
/// 1: that fault is the one thing whose backtrace can tell.
fn has_inlined(client: &mut Client, call: &str, callee: &str) -> bool {
    let id = client.send(json!({"op": "eval", "code": call, "break": 1}));
    let is_named = backtrace(client)[0].starts_with(callee);
    client.restart("abandon");
    client.finish(&id).failure("pointer");
    !is_named
}

fn a_failure_names_inlined_functions_and_shows_their_locals(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct V2 [x f32 y f32])
         (defn twice [v V2] V2 (V2 (* 2.0 v.x) (* 2.0 v.y)))
         (defn pick [items [i64] index i64] i64
           (let [unused (* index 100) pair [index 0]]
             (at items index)))
         (defn weigh [items [i64] turn i64 way V2] i64
           (let [far (twice way)]
             (+ (i64 far.x) (pick items (* turn 2)))))
         (defn main [] ()
           (let [items (alloc i64 5) total 0 best 0.5]
             (dotimes [turn (* 2 (len items))]
               (+= total (weigh items turn (V2 1.0 (f32 turn))))
               (set best (* best 2.0)))))",
    );
    assert_eq!(backtrace(&mut client), ["pick:5", "weigh:8", "main:12"]);
    let items = "items [0 0 0 0 0]";
    assert_eq!(client.shown_locals(0), [items, "index 6", "unused 600", "pair [6 0]"]);
    let vectors = ["way (V2 {:x 1.0 :y 3.0})", "far (V2 {:x 2.0 :y 6.0})"];
    assert_eq!(client.shown_locals(1), [items, "turn 3", vectors[0], vectors[1]]);
    assert_eq!(client.shown_locals(2), [items, "total 6", "best 4.0", "turn 3"]);
}

fn a_method_under_the_prelude_has_a_frame_of_its_own(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct Card [n i64]) (defvar ranks (Array 2 i64))
         (defmethod < [a Card b Card] bool (< (at ranks a.n) b.n))
         (defn limit [n i64] i64
           (.n (clamp (Card n) (Card 0) (Card 1))))
         (defn main [] () (dotimes [turn 5] (limit turn)))",
    );
    assert_eq!(backtrace(&mut client), ["<[Card Card]:2", "limit:4", "main:5"]);
    assert_eq!(client.shown_locals(0), ["a (Card {:n 2})", "b (Card {:n 0})"]);
    assert_eq!(client.shown_locals(1), ["n 2"]);
}

fn an_interrupted_loop_goes_on_with_the_new_body(project: &Project) {
    let (daemon, mut client) = project.start(
        r#"(defconst worth i64 1)
           (defvar calls i64) (defvar total i64) (defvar last i64 (max-of i64))
           (defn amount [] i64 worth)
           (defn add [] () (+= calls 1) (+= total (amount)))
           (defn main [] ()
             (println "begun")
             (dotimes [_ last]
               (dotimes [_ last] (add) (when (>= calls last) (break)))
               (add)
               (break))
             (println "ended" calls total))"#,
    );
    daemon.wait_for_terminal("begun");
    interrupt(&mut client);
    client.value("(defn amount [] i64 (* 10 worth))");
    client.value("(defconst worth i64 7)");
    client.value("(do (set calls 0) (set total 0) (set last 100000))");
    client.restart("continue");
    daemon.wait_for_terminal("ended 100001 7000070");
}

fn a_frame_that_is_resumed_calls_the_new_body(project: &Project) {
    let (daemon, mut client) = project.start(
        r#"(defstruct Stuck [])
           (defn scale [n i64] i64 n)
           (defn pause [turn i64] i64 (when (= turn 1) (restart-case (error (Stuck)) (go-on [] ()))) 1)
           (defn main [] ()
             (dotimes [turn 3]
               (let [before (scale 1)]
                 (print before (+ (scale 2) (scale (pause turn)) (scale 4)) ""))) 
             (println "ended"))"#,
    );
    client.stopped(1);
    client.value("(defn scale [n i64] i64 (* n 10))");
    client.restart("go-on");
    daemon.wait_for_terminal("1 52 10 70 ended");
}

fn bad_pointers_in_a_loop_show_nothing_stale(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defextern strlen "strlen" [text (Ptr u8)] i64)
           (defn read [from (Ptr u8)] i64
             (i64 (deref from)))
           (defn walk [bad u64 in-c bool] i64
             (let [byte (u8 0) total 0]
               (dotimes [turn (+ 5 (len (args)))]
                 (let [from (if (= turn 3) (cast (Ptr u8) bad) (addr byte))]
                   (+= total (+ 1 (if in-c (strlen from) (read from))))))
               total))
           (defn once [bad u64] i64 (let [first 1] (+ first (read (cast (Ptr u8) bad)))))
           (defn main [] ())"#,
    );
    let mut stop = |code: &str, frame| {
        let id = client.send(json!({"op": "eval", "code": code, "break": 1}));
        let shown = (backtrace(&mut client), client.shown_locals(frame));
        client.restart("abandon");
        client.finish(&id).failure("bad pointer");
        shown
    };
    let (frames, shown) = stop("(walk 0 false)", 1);
    assert_eq!(frames[..2], ["read:3", "walk:8"]);
    assert_eq!(shown[..5], ["bad 0", "in-c false", "byte 0", "total 3", "turn 3"]);
    let (frames, shown) = stop("(walk 8192 true)", 0);
    assert_eq!((&*frames[0], &shown[3..5]), ("walk:8", &["total 3".into(), "turn 3".into()][..]));
    let (frames, shown) = stop("(once 8192)", 1);
    assert_eq!((&frames[..2], &*shown[1]), (&["read:3".into(), "once:10".into()][..], "first 1"));
    // Only here is less known: the loop, and what it cannot have changed.
    let (frames, shown) = stop("(walk 8192 false)", 0);
    assert_eq!(frames[0], "walk:6");
    assert_eq!(shown, ["bad 8192", "in-c false", "byte 0", "total <unknown>"]);
}

fn a_waiting_frame_takes_a_changed_inlinee_quietly(project: &Project) {
    let (daemon, mut client) = project.start(
        "(defvar frames i64) (defvar latest i64)
         (defn amount [] i64 1)
         (defn main [] ()
           (let [cells (alloc i64 100) turns 0]
             (while true
               (dotimes [i (len cells)] (set (at cells i) (amount)))
               (+= turns 1)
               (set frames turns)
               (set latest (at cells 99))
               (sleep-ms 1)
               (frame-boundary))))",
    );
    client.until("latest", "1");
    for amount in 2..5 {
        let reply = client.eval(&format!("(defn amount [] i64 {amount})")).success();
        assert_eq!(reply.err(), "");
        if amount == 3 {
            // Long enough for the daemon to rebuild `main` unasked.
            std::thread::sleep(Duration::from_millis(100));
        }
        let reply = client.eval("frames").success();
        assert_eq!(reply.err(), "");
        next_frame(&mut client);
        assert_eq!(client.value("latest"), amount.to_string());
    }
    assert!(!daemon.whole_terminal().contains("new body"));
}

fn every_kind_of_loop_can_be_interrupted(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defvar count i64) (defvar many i64 (max-of i64)) (defvar items (Vec i64))
         (defconst few i64 3)
         (defn bump [] () (+= count 1))
         (defn few-turns [] () (dotimes [_ few] (bump)))
         (defn main [] () (dotimes [i 1000] (push items i)))",
    );
    let loops = [
        "(dotimes [_ many] (bump))",
        "(for [_ many 0 -1] (bump))",
        "(for [_ 0 many 3] (bump))",
        "(while true (bump) (continue))",
        "(dotimes [_ many] (dotimes [_ (len items)] (bump)))",
        "(dotimes [_ 4000] (dotimes [_ 4000] (dotimes [_ 4000] (dotimes [_ 4000] (bump)))))",
        "(each [_ items] (each [_ items] (each [_ items] (each [_ items] (each [_ items] (bump))))))",
        "(while true (for [_ (u8 0) 255] (bump)))",
        "(let [zero (u64 (- many many))] (for [_ zero (- zero 1)] (bump)))",
        "(few-turns)",
    ];
    for code in loops {
        if code == "(few-turns)" {
            client.value("(defconst few i64 (max-of i64))");
        }
        let id = client.send(json!({"op": "eval", "code": format!("(println 1) {code}")}));
        client.wait_for(&id, |message| message.out.contains('1'));
        client.request(json!({"op": "interrupt", "interrupt-id": id}));
        assert!(client.finish(&id).has("interrupted"), "{code}");
    }
}

/// A strip of any of these loops would take minutes.
fn a_comparison_of_any_length_is_left_between_polls(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct Page [words (Array 2 (Option string))])
         (defvar texts (Array 2 string)) (defvar numbers (Array 2 [i64])) (defvar pages (Array 2 Page))
         (defvar count i64)
         (defn main [] ()
           (dotimes [i 2]
             (set (at texts i) (string (alloc u8 200000000)))
             (set (at numbers i) (alloc i64 25000000))
             (set (at pages i) (Page [None (Some (at texts i))])))
           (set count 1))",
    );
    client.until("count", "1");
    for (operator, pair) in [("<=", "texts"), ("=", "numbers"), ("=", "pages")] {
        let test = format!("({operator} (at {pair} 0) (at {pair} 1))");
        client.value(&format!("(defn tally [] () (when {test} (+= count 1)))"));
        let id = client.send(json!({"op": "eval", "code": "(println 1) (while true (tally))"}));
        client.wait_for(&id, |message| message.out.contains('1'));
        client.request(json!({"op": "interrupt", "interrupt-id": id}));
        assert!(client.finish(&id).has("interrupted"), "{test}");
    }
}

fn an_inlined_search_may_go_on_for_long(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defvar calls i64)
         (defn count-to [end i64] i64 (let [n 0] (while (< n end) (+= n 1)) n))
         (defn sum-to [end i64] i64 (let [total 0] (for [i -2 end] (+= total i)) total))
         (defn both [end i64] i64 (+ (count-to end) (sum-to end)))
         (defn counted [end i64] i64 (+= calls 1) (count-to end))
         (defn main [] ())",
    );
    let code = "(each [end [-9 3 4094 4097 100000]] (print (both end) (counted end) calls \"\"))";
    let expected = "0 0 1 3 3 2 8382462 4094 3 8394750 4097 4 5000049997 100000 5 ";
    assert_eq!(client.eval(code).success().out(), expected);
    for call in ["count-to", "sum-to"] {
        let code = format!("(println 1) ({call} (max-of i64))");
        let id = client.send(json!({"op": "eval", "code": code}));
        client.wait_for(&id, |message| message.out.contains('1'));
        client.request(json!({"op": "interrupt", "interrupt-id": id}));
        assert!(client.finish(&id).has("interrupted"), "{call}");
    }
}

fn changes_to_a_chain_of_inlinees_survive_failures(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defn inner [n i64] i64 (+ n 1))
         (defn middle [n i64] i64 (* 2 (inner n)))
         (defn outer [count i64] i64 (let [total 0] (dotimes [i count] (+= total (middle i))) total))
         (defn main [] ())",
    );
    let mut step = |code: &str, error: Option<&str>, expected: &str| {
        match error {
            Some(error) => drop(client.eval(code).failure(error)),
            None => drop(client.eval(code).success()),
        }
        assert_eq!(client.value("(outer 3)"), expected, "after {code}");
    };
    step("(defn inner [n i64] i64 (+ n 2))", None, "18");
    step("(defn inner [n i64] i64 true)", Some("bool"), "18");
    // Its initialiser sees the new body through both callers, and then all is taken back.
    let failing = "(defn inner [n i64] i64 0) (defvar fails i64 (/ 1 (outer 3)))";
    step(failing, Some("DivideByZero"), "18");
    step("(defn middle [n i64] i64 (* 3 (inner n)))", None, "27");
    step("(defn inner [n i64 m i64] i64 (* n m))", Some("argument"), "27");
    step(
        "(defn inner [n i64 m i64] i64 (* n m)) (defn middle [n i64] i64 (inner n 5))",
        None,
        "15",
    );
    step("(defn inner [n i64 m i64] i64 (if (= n 0) m (inner (- n 1) (+ m 1))))", None, "18");
    step("(defn inner [n $t m $t] $t (- m n))", None, "12");
    step("(defn inner [n $t m $t] $t (+ m n))", None, "18");
}

fn a_method_that_the_prelude_calls_can_be_changed(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct Money [cents i64])
         (defmethod < [a Money b Money] bool (< a.cents b.cents))
         (defmethod + [a Money b Money] Money (Money (+ a.cents b.cents)))
         (defn capped [] i64 (.cents (clamp (Money 9) (Money 0) (Money 5))))
         (defn total [] i64 (let [n 0] (dotimes [_ 2] (+= n (.cents (sum [(Money 1) (Money 2)])))) n))
         (defn main [] ())",
    );
    assert_eq!(client.value("[(capped) (total)]"), "[5 6]");
    for (less, extra, expected) in [("false", 10, "[9 46]"), ("(< a.cents b.cents)", 1, "[5 10]")] {
        client.value(&format!("(defmethod < [a Money b Money] bool {less})"));
        let sum = format!("(Money (+ {extra} a.cents b.cents))");
        client.value(&format!("(defmethod + [a Money b Money] Money {sum})"));
        assert_eq!(client.value("[(capped) (total)]"), expected);
    }
}

fn old_versions_and_stored_fns_call_the_new_body(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defn helper [] i64 1)
         (defn named [] i64 (+ 10 (helper)))
         (defvar kept (Array 4 (Fn [] i64)))
         (defvar made (Fn [] i64) (fn [] i64 (+ 20 (helper))))
         (defn main [] () (set (at kept 0) named) (set (at kept 1) made))",
    );
    client.until("(= (at kept 1) made)", "true");
    client.value("(set (at kept 2) (fn [] i64 (+ 30 (helper))))");
    client.eval("(defn main [] ()) (defn named [more i64] i64 more)").success();
    // This one is stored by a change that then fails, and had inlined that change's `helper`.
    let failing = "(defn helper [] i64 9) (defn late [] i64 (+ 40 (helper)))
                   (defvar fails i64 (do (set (at kept 3) late) (/ 1 (- (helper) 9))))";
    client.eval(failing).failure("DivideByZero");
    let all = "[((at kept 0)) ((at kept 1)) ((at kept 2)) ((at kept 3))]";
    assert_eq!(client.value(all), "[11 21 31 41]");
    client.value("(defn helper [] i64 2)");
    assert_eq!(client.value(all), "[12 22 32 42]");
}

fn another_thread_in_a_long_loop_calls_the_new_body(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(import thread "std:thread")
           (defvar results (thread/Channel i64))
           (defn done? [] bool false)
           (defn work [_ ()] ()
             (thread/send results 1)
             (dotimes [_ (max-of i64)] (when (done?) (break)))
             (thread/send results 2))
           (defn main [] () (thread/spawn work ()))"#,
    );
    client.until("(thread/try-receive results)", "(Some 1)");
    client.value("(defn done? [] bool true)");
    client.until("(thread/try-receive results)", "(Some 2)");
}

/// A callee for [`has_inlined`].
fn poke(value: i64) -> String {
    format!("(defn poke [n i64] () (when (= n 1) (set (deref (cast (Ptr i64) 8192)) {value})))")
}

fn outdated_code_is_made_fast_again(project: &Project) {
    let callers =
        (0..300).map(|n| format!("(defn caller-{n} [n i64] () (dotimes [i n] (poke i)))"));
    let source = Vec::from_iter([poke(1), "(defn main [] ())".into()].into_iter().chain(callers));
    let (_daemon, mut client) = project.start(&source.join("\n"));
    assert!(has_inlined(&mut client, "(caller-299 2)", "poke"));
    client.value(&poke(2));
    eventually("the last caller is rebuilt", || {
        // The daemon rebuilds only while no request comes.
        std::thread::sleep(Duration::from_millis(100));
        has_inlined(&mut client, "(caller-299 2)", "poke")
    });
}

fn code_for_an_idle_program_is_fast_before_it_runs(project: &Project) {
    let (_daemon, mut client) = project.start(&format!("{}\n(defn main [] ())", poke(1)));
    let caller = |n| format!("(defn caller-{n} [n i64] () (dotimes [i n] (poke i)))");
    client.value("0");
    // More than can be deferred at once, with no pause for a refresh.
    for count in [1, 40] {
        (0..count).for_each(|n| drop(client.value(&caller(n))));
        client.eval("(caller-0 true)").failure("bool");
        for n in [count - 1, 0, count / 3] {
            assert!(has_inlined(&mut client, &format!("(caller-{n} 2)"), "poke"), "{n} of {count}");
        }
    }
    client.value("(defn sum [n i64] i64 (let [total 0] (dotimes [i n] (+= total i)) total))");
    client.value("(defvar first-sum i64 (sum 5))");
    client.value("(defn sum [n i64] i64 (let [total 1] (dotimes [i n] (+= total i)) total))");
    client.value("(defconst sum 7)");
    assert_eq!(client.value("(+ first-sum sum)"), "17");
}

fn a_new_pun_outdates_loops_that_keep_a_length(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defvar items (Vec i64))
         (defn clear-beside [words [i64]] i64
           (let [turns 0]
             (each [_ items] (set (at words 1) 0) (+= turns 1))
             turns))
         (defn main [] () (dotimes [i 5] (push items i)))",
    );
    client.until("(clear-beside (alloc i64 2))", "5");
    assert_eq!(client.value("(clear-beside (slice-from (cast (Ptr i64) (addr items)) 2))"), "1");
}

/// `main` waits in `spin`, inlined in a loop, until `released` is set.
const SPINNING: &str = r#"(defstruct Gear [teeth i64])
(defvar released bool) (defvar gear Gear)
(defn amount [] i64 1)
(defn spin [turn i64] i64
  (let [spins 0]
    (println "spinning" turn)
    (while (not released) (set spins (bit-and (+ spins gear.teeth) 0)))
    (+ 100 (amount))))
(defn main [] ()
  (dotimes [turn (+ 2 (len (args)))]
    (println "gave" (spin turn))))"#;

/// Stops the program at `place`, a function and a line, and gives the backtrace.
fn interrupt_at(client: &mut Client, place: &str) -> Vec<String> {
    let mut frames = Vec::new();
    eventually(&format!("an interrupt stops it at {place}"), || {
        interrupt(client);
        frames = backtrace(client);
        if frames[0] != place {
            client.restart("continue");
        }
        frames[0] == place
    });
    frames
}

fn an_inlined_loop_that_is_interrupted_is_a_frame_of_its_old_body(project: &Project) {
    let (daemon, mut client) = project.start(SPINNING);
    daemon.wait_for_terminal("spinning 0");
    assert_eq!(interrupt_at(&mut client, "spin:7"), ["spin:7", "main:11"]);
    assert_eq!(client.shown_locals(0), ["turn 0", "spins 0"]);
    assert_eq!(client.shown_locals(1), ["turn 0"]);
    let notes = client.eval("(defn spin [turn i64] i64 (+ 200 (amount)))").success().err();
    assert!(notes.contains("a running frame of `spin` finishes its old body"), "{notes}");
    client.value("(defn amount [] i64 2)");
    client.value("(set released true)");
    client.restart("continue");
    daemon.wait_for_terminal("gave 102\n");
    daemon.wait_for_terminal("gave 202\n");
}

fn an_inlined_frame_is_judged_by_its_own_layouts(project: &Project) {
    let (daemon, mut client) = project.start(
        r#"(defstruct Gear [teeth i64])
           (defvar stage i64) (defvar gear Gear (Gear 7))
           (defn spin [] i64 (while (= stage 0)) gear.teeth)
           (defn main [] ()
             (println "begun")
             (dotimes [turn (+ 2 (len (args)))]
               (println "gave" (spin))
               (while (= stage 1))))"#,
    );
    let wider = "(defstruct Gear [size i64 teeth i64])";
    daemon.wait_for_terminal("begun");
    interrupt_at(&mut client, "spin:3");
    let id = client.send(json!({"op": "eval", "code": wider}));
    client.wait_for(&id, |message| message.has("waiting-for-frame"));
    client.request(json!({"op": "interrupt", "interrupt-id": id}));
    assert!(client.finish(&id).has("interrupted"));
    client.value("(set stage 1)");
    client.restart("continue");
    daemon.wait_for_terminal("gave 7");
    // `main` holds the old code of `spin`, but will not run it.
    interrupt_at(&mut client, "main:8");
    client.eval(wider).success();
    client.value("(do (+= gear.teeth 1) (set stage 2))");
    client.restart("continue");
    daemon.wait_for_terminal("gave 8");
}

fn a_failure_in_an_inlined_closure_names_every_frame(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defn ratio [a i64 b i64] i64 (/ a b))
         (defn divides? [items [i64] whole i64] bool
           (any? items (fn [item i64] bool
                         (= 0 (ratio whole item)))))
         (defn twice [visit (Closure [i64] ())] () (dotimes [round 2] (visit round)))
         (defn counted [] ()
           (let [total 0]
             (twice (fn [n] (+= total (ratio 6 (- 1 n)))))))
         (defn search [] () (dotimes [turn (+ 1 (len (args)))] (divides? [1 0] (+ turn 9))))
         (defn main [] ())",
    );
    let mut stop = |code: &str| {
        let id = client.send(json!({"op": "eval", "code": code, "break": 1}));
        let frames = backtrace(&mut client);
        let shown = Vec::from_iter((0..4).map(|frame| client.shown_locals(frame).join(", ")));
        client.restart("abandon");
        client.finish(&id).failure("DivideByZero");
        (frames[..4].join(", "), shown)
    };
    let (frames, shown) = stop("(search)");
    assert_eq!(frames, "ratio:1, fn in divides?:4, divides?:3, search:9");
    assert_eq!(shown, ["a 9, b 0", "item 0", "items [1 0], whole 9", "turn 0"]);
    let (frames, shown) = stop("(counted)");
    assert_eq!(frames, "ratio:1, fn in counted:8, twice:5, counted:8");
    assert_eq!([&shown[0], &shown[1], &shown[3]], ["a 6, b 0", "n 1", "total 6"]);
    assert!(shown[2].ends_with("round 1"), "{shown:?}");
}

fn closures_follow_changes_to_what_they_call_and_are_given_to(project: &Project) {
    let (daemon, mut client) = project.start(
        r#"(defvar released bool)
           (defn weight [n i64] i64 n)
           (defn each-of [items [i64] visit (Closure [i64] ())] () (each [item items] (visit item)))
           (defn thrice [visit (Closure [i64] ())] () (dotimes [i 3] (visit i)))
           (defn heavy? [n i64] bool (> (weight n) 5))
           (defn weigh [items [i64] more i64] i64
             (let [total 0 add (fn [n i64] (+= total (weight n)))]
               (each-of items add)
               (thrice (fn [i] (add (+ i more))))
               (when (any? items heavy?) (+= total 1000))
               (+ total (reduce (fn [sum i64 n i64] i64 (+ sum more (weight n))) 0 items))))
           (defn main [] ()
             (dotimes [turn (+ 2 (len (args)))]
               (println "gave" (weigh [1 2] 1))
               (while (not released))))"#,
    );
    daemon.wait_for_terminal("gave 14");
    interrupt(&mut client);
    let changes = [
        ("(defn weight [n i64] i64 (* 10 n))", "1122"),
        ("(defn thrice [visit (Closure [i64] ())] () (visit 0))", "1072"),
        ("(defn each-of [items [i64] visit (Closure [i64] ())] () (visit (len items)))", "1062"),
        ("(defn heavy? [n i64] bool false)", "62"),
    ];
    for (change, expected) in changes {
        client.value(change);
        assert_eq!(client.value("(weigh [1 2] 1)"), expected, "after {change}");
    }
    client.value("(set released true)");
    client.restart("continue");
    daemon.wait_for_terminal("gave 62");
}

/// The guard that let `step` be inlined says nothing once `step` has made a call.
fn inlined_code_calls_the_new_body_after_a_stop_within_it(project: &Project) {
    let (daemon, mut client) = project.start(
        r#"(defstruct Stuck [])
           (defn scale [n i64] i64 n)
           (defn pause [] () (restart-case (error (Stuck)) (go-on [] ())))
           (defn step [turn i64 seen (Ptr (Vec i64))] bool
             (push seen (scale 1))
             (when (= turn 0) (pause))
             (push seen (scale 2))
             (any? (deref seen) (fn [n] (= (scale n) (+ turn 200)))))
           (defn main [] ()
             (let [seen (zero (Vec i64))]
               (dotimes [turn (+ 2 (len (args)))] (when (step turn seen) (print "found" turn "")))
               (println seen)))"#,
    );
    assert_eq!(backtrace(&mut client)[1..], ["step:6", "main:11"]);
    client.value("(defn scale [n i64] i64 (* n 10))");
    client.restart("go-on");
    daemon.wait_for_terminal("found 0 [1 20 10 20]");
}

fn an_early_exit_is_taken_once(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defvar leaves i64)
         (defn split [n i64] () (if (< n 1) (+= leaves 1) (do (split (- n 1)) (split (- n 1)))))
         (defn down [n i64] i64 (when (= n 0) (return leaves)) (/ (down (- n 1)) (- n 1)))
         (defn main [] ())",
    );
    assert_eq!(client.value("(do (split 4) (down 0))"), "16");
    client.send(json!({"op": "eval", "code": "(down 2)", "break": 1}));
    assert_eq!(backtrace(&mut client)[..2], ["down:3", "down:3"]);
    assert_eq!([client.shown_locals(0), client.shown_locals(1)], [["n 1"], ["n 2"]]);
}

fn a_macro_runs_once_for_each_version_of_a_function(project: &Project) {
    let source = r#"(defstruct Hero [hp i64])
        (defmacro tuned [] `~(unwrap (parse-int (read-file "tuning.txt"))))
        (defmacro fields [ty] `~(+ (len (type-fields ty)) (* 100 (len (read-file "tuning.txt")))))
        (defn helper [] i64 0)
        (defn speed [by i64] i64 (+ (helper) (/ (tuned) by)))
        (defn breadth [] i64 (fields Hero))
        (defn main [] ())"#;
    project.write("tuning.txt", "1");
    let (_daemon, mut client) = project.start(source);
    let check = |client: &mut Client, expected: &str| {
        client.value("(defn both [] (Array 2 i64) [(speed 1) (breadth)])");
        assert_eq!(client.value("(both)"), expected);
        assert_eq!(client.value("[(speed 1) (breadth)]"), expected);
    };
    project.write("tuning.txt", "22");
    check(&mut client, "[1 101]");
    project.write("main.flan", format!("(defvar moved bool true)\n\n{source}"));
    eventually("the save is applied", || client.eval("moved").values() == ["true"]);
    check(&mut client, "[1 101]");
    let id = client.send(json!({"op": "eval", "code": "(dotimes [i 1] (speed i))", "break": 1}));
    assert_eq!(backtrace(&mut client)[0], "speed:7");
    client.restart("abandon");
    client.finish(&id).failure("DivideByZero");
    // That has `speed` built again, though it is the same function.
    client.value("(defn helper [] i64 (- 1 1))");
    check(&mut client, "[1 101]");
    client.eval("(defmacro tuned [] `5) (defvar wrong i64 true)").failure("bool");
    check(&mut client, "[1 101]");
    client.value("(defstruct Hero [hp i64 mana i64])");
    check(&mut client, "[1 202]");
    client.value("(defn speed [by i64] i64 (/ (tuned) by))");
    project.write("tuning.txt", "333");
    check(&mut client, "[22 202]");
    client.value(r#"(defmacro tuned [] `~(- (unwrap (parse-int (read-file "tuning.txt")))))"#);
    check(&mut client, "[-333 202]");
}
