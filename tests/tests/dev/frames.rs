//! Evaluating and assigning in stopped frames, and the values of earlier expressions.

use flan_tests::Run;
use flan_tests::live::{Client, Daemon, Reply, eventually, json};

use crate::project::Project;

crate::scenarios! {
    EVERYWHERE: [a_restart_sees_what_was_assigned, an_interrupted_loop_sees_what_was_assigned],
    BOTH_SHAPES: [every_kind_of_frame_can_be_evaluated_in, the_last_values_are_kept],
    ONCE: [
        waiting_frames_see_what_was_assigned,
        a_register_is_refused_unless_under_debug,
        other_threads_frames_can_be_assigned,
        a_local_that_cannot_be_had_is_refused,
        a_frame_must_exist,
        the_repl_has_a_frame,
    ],
}

#[track_caller]
fn in_frame(client: &mut Client, frame: usize, code: &str) -> Reply {
    client.request(json!({"op": "eval", "code": code, "frame": frame}))
}

#[track_caller]
fn value_in(client: &mut Client, frame: usize, code: &str) -> String {
    in_frame(client, frame, code).success().values().pop().unwrap()
}

/// The index of the innermost frame whose function's name starts so.
#[track_caller]
fn frame_of(client: &mut Client, function: &str) -> usize {
    let frames = client.break_state().backtrace;
    let found = frames.iter().position(|frame| frame.function.starts_with(function));
    found.unwrap_or_else(|| panic!("{function} is not among {frames:?}"))
}

/// Interrupts the program until that stops it where `is_there` wants.
fn stop_where(client: &mut Client, is_there: impl Fn(&mut Client) -> bool) {
    eventually("an interrupt stops it there", || {
        client.request(json!({"op": "interrupt"}));
        client.stopped(1);
        let has_arrived = is_there(client);
        if !has_arrived {
            client.restart("continue");
        }
        has_arrived
    });
}

const RESTARTING: &str = r#"
    (defstruct Game [score i64 name string])
    (defstruct Oops [])
    (defvar outcome string)
    (defn risky [g (Ptr Game)] i64
      (let [bonus 10 pair (tuple 1 2.5) items (zero (Vec i64))]
        (restart-case (error (Oops))
          (go-on [] (let [[a b] pair] (+ g.score bonus a (i64 b) (len items)))))))
    (defn main [] ()
      (let [game (Game 1 "ann") cells [0 0 0] total (len (args))]
        (let [got (risky game)]
          (set outcome (format "{} {} {} {}" got game.name cells total)))))"#;

fn a_restart_sees_what_was_assigned(project: &Project) {
    let (_daemon, mut client) = project.start(RESTARTING);
    client.stopped(1);
    assert_eq!(value_in(&mut client, 0, "(+ g.score bonus)"), "11");
    let code = "(set g.score 1000) (*= bonus 20) (set pair (tuple 30 4.0)) (push items 7) bonus";
    assert_eq!(value_in(&mut client, 0, code), "200");
    value_in(&mut client, 1, "(set game.name \"bob\") (set (at cells 1) 5)");
    in_frame(&mut client, 0, "(set g nil)").failure("read-only");
    in_frame(&mut client, 1, "bonus").failure("unknown name `bonus`");
    client.restart("go-on");
    client.until("outcome", "\"1235 bob [0 5 0] 0\"");
}

fn an_interrupted_loop_sees_what_was_assigned(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defvar outcome f64) (defvar is-spinning bool)
         (defn spin [] f64
           (let [n 0 weight 0.0 limit (max-of i64)]
             (while (< n limit) (set is-spinning true) (+= n 1) (*= weight 1.0))
             weight))
         (defn main [] () (set outcome (spin)))",
    );
    stop_where(&mut client, |client| client.value("is-spinning") == "true");
    in_frame(&mut client, 0, "(set limit 0)").failure("keeps `limit` in a register");
    value_in(&mut client, 0, "(set n (- limit 5)) (set weight 2.5)");
    client.restart("continue");
    client.until("outcome", "2.5");
}

fn waiting_frames_see_what_was_assigned(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct Oops [])
         (defvar seen i64) (defvar after i64) (defvar fails bool)
         (defn step [speed i64] () (set seen speed) (when fails (set fails false) (error (Oops))))
         (defn nap [] () (let [naps 0 goal -1] (while (!= naps goal) (set seen goal) (sleep-ms 1))))
         (defn main [] ()
           (let [speed 5]
             (while (< speed 100) (step speed) (frame-boundary))
             (set after speed))
           (nap)
           (set after 0))",
    );
    for (speed, global) in [("7", "seen"), ("100", "after")] {
        client.value("(set fails true)");
        client.stopped(1);
        let main = frame_of(&mut client, "main");
        value_in(&mut client, main, &format!("(set speed {speed})"));
        client.restart("next-frame");
        if global == "seen" {
            client.until(global, speed);
        }
    }
    stop_where(&mut client, |client| client.value("seen") == "-1");
    assert_eq!(client.value("after"), "100");
    let nap = frame_of(&mut client, "nap");
    value_in(&mut client, nap, "(set goal naps)");
    client.restart("continue");
    client.until("after", "0");
}

fn a_register_is_refused_unless_under_debug(project: &Project) {
    let (daemon, mut client) = project.start(RESTARTING);
    client.stopped(1);
    for code in
        ["(set total 9)", "(+= total 1)", "(addr total)", "(any? [1] (fn [_] (set total 9) true))"]
    {
        in_frame(&mut client, 1, code).failure("`main` keeps `total` in a register");
    }
    assert_eq!(value_in(&mut client, 1, "(let [total total] (+= total 9) total)"), "9");
    drop(daemon);

    let daemon = Daemon::start(project.dev().args(["--debug", "main.flan"]));
    let mut client = daemon.connect();
    client.stopped(1);
    value_in(&mut client, 1, "(set total 9)");
    client.restart("go-on");
    client.until("outcome", "\"14 ann [0 0 0] 9\"");
}

fn every_kind_of_frame_can_be_evaluated_in(project: &Project) {
    project.write(
        "shapes.flan",
        "(defn- secret [] i64 42) (defn- default-size [] i64 3)
         (defn pick [xs [$t] index i64] $t (let [next (+ index 1)] (at xs next)))",
    );
    let (_daemon, mut client) = project.start(
        r#"(import shapes "shapes.flan")
           (defvar mine i64 7)
           (defn visit [depth i64 f (Closure [i64] bool)] bool
             (let [x (* depth 100) g (fn [y i64] bool (= (+ x y) (i64 (shapes/pick [1.5] y)))) x -1]
               (if (= depth 0) (f 3) (visit (- depth 1) (fn [y i64] bool (if (= depth 2) (g y) (f y)))))))
           (defn script [start i64] ()
             (let [steps start]
               (yield)
               (+= steps 1)
               (visit 2 (fn [_ i64] bool false))
               (println steps)))
           (defn main [] () (let [c (coroutine script 20)] (resume c) (resume c)))"#,
    );
    client.stopped(1);
    let pick = frame_of(&mut client, "shapes/pick");
    let code = "(tuple (at xs 0) next (type-name $t) (secret) mine)";
    assert_eq!(value_in(&mut client, pick, code), "(tuple 1.5 4 \"f64\" 42 7)");
    assert_eq!(value_in(&mut client, pick, "(default-size)"), "3");
    assert_eq!(value_in(&mut client, pick, "(set next 0) (at xs next)"), "1.5");
    // The closure sees the call that made it, and not the `x` that was bound after it.
    let closure = frame_of(&mut client, "fn in visit");
    assert_eq!(value_in(&mut client, closure, "(tuple depth x y)"), "(tuple 2 200 3)");
    let script = frame_of(&mut client, "script");
    assert_eq!(value_in(&mut client, script, "(*= steps 2) (+ start steps)"), "62");
    let typed = client.request(json!({"op": "type-of", "code": "(at xs 99)", "frame": pick}));
    assert_eq!(typed.success().0.pop().unwrap().r#type, "f64");
}

fn other_threads_frames_can_be_assigned(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(import thread "std:thread")
           (defvar outcome i64) (defvar has-begun bool)
           (defn work [id i64] ()
             (let [goal 0] (while (= goal 0) (set has-begun true) (sleep-ms 1)) (set outcome (+ id goal))))
           (defn main [] () (thread/spawn work 1) (while true (sleep-ms 1) (frame-boundary)))"#,
    );
    client.until("has-begun", "true");
    client.request(json!({"op": "interrupt"}));
    let worker = client.stopped(1).threads.iter().find(|it| it.name == "work").unwrap().id;
    client.request(json!({"op": "switch-thread", "thread": worker})).success();
    let work = frame_of(&mut client, "work");
    value_in(&mut client, work, "(set goal (* id 40))");
    client.request(json!({"op": "switch-thread", "thread": 1})).success();
    client.restart("continue");
    client.until("outcome", "41");
}

fn a_local_that_cannot_be_had_is_refused(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defenum Mood Calm Cross)
         (defvar total i64 5)
         (defn walk [p (Ptr i64) mood Mood] i64
           (let [total 0] (while (< total 100) (+= total (deref p))) total))
         (defn main [] () (println (walk (cast (Ptr i64) (+ 0x7000_0000_0000 (u64 (len (args))))) Mood.Cross)))",
    );
    client.stopped(1);
    let walk = frame_of(&mut client, "walk");
    for code in ["total", "(set total 1)"] {
        in_frame(&mut client, walk, code).failure("the value of `total` is unknown");
    }
    in_frame(&mut client, walk, "(deref p)").failure("bad pointer");
    assert_eq!(value_in(&mut client, walk, "mood"), "Mood.Cross");
    client.value("(defenum Mood Calm Cross Sad)");
    in_frame(&mut client, walk, "mood").failure("the type of `mood` has changed");
    assert_eq!(value_in(&mut client, walk, "(= p nil)"), "false");
}

fn a_frame_must_exist(project: &Project) {
    let (_daemon, mut client) = project.start(RESTARTING);
    client.stopped(1);
    for frame in [json!(2), json!(-1), json!("top")] {
        let reply = client.request(json!({"op": "eval", "code": "1", "frame": frame}));
        assert!(reply.has("bad-frame"), "{reply:?}");
    }
    // A failure one level deeper has frames of its own, and the first ones beneath them.
    let nested = client.send(json!({"op": "eval", "code": "(/ bonus 0)", "frame": 0, "break": 1}));
    client.stopped(2);
    assert_eq!(value_in(&mut client, 0, "bonus"), "10");
    in_frame(&mut client, 2, "(set total 1)").failure("in a register");
    client.restart("go-on");
    client.finish(&nested);
    client.until("(len outcome)", "16");
    assert!(in_frame(&mut client, 0, "1").has("not-stopped"));
}

fn the_last_values_are_kept(project: &Project) {
    let (_daemon, mut client) =
        project.start("(defstruct Ball [x f64]) (defvar ball Ball) (defvar big (Array 10000 i64))");
    client.eval("*1").failure("`*1` has no value yet");
    client.value("\"text\" (Ball 1.5) (set ball.x 2.0) (addr ball.x)");
    assert_eq!(client.value("(tuple (deref *1) *2.x (len *3))"), "(tuple 2.0 1.5 4)");
    client.eval("(set *3.x 1.0)").failure("read-only");

    let session = client.request(json!({"op": "clone"})).first().new_session;
    client.request(json!({"op": "eval", "code": "*1", "session": session})).failure("no value yet");

    client.value("(defstruct Ball [y f64 x f64])");
    client.eval("*3").failure("from before that type changed");
    client.eval("*2").failure("may point to something that has moved");
    assert_eq!(client.value("*1"), "(tuple 2.0 1.5 4)");
    client.value("big");
    client.eval("*1").failure("over 64 KiB");
    assert_eq!(client.value("(defvar *1 i64 8) *1"), "8");
}

fn the_repl_has_a_frame(project: &Project) {
    let (_daemon, mut client) = project.start(RESTARTING);
    client.stopped(1);
    let input = "g.score\n(+ *1 bonus)\n:type pair\n:frame 1\n:inspect game\n:in name\n:out\n:in nope\n\
                 (defn twice [n i64] i64 (* n 2))\n:trace twice\n(twice game.score)\n:untrace\n";
    let output = project.flan().arg("repl").run_with_input(input);
    let game = "Game = (Game {:score 1 :name \"ann\"})\n  score i64 = 1\n  name string = \"ann\"\n";
    let expected = format!(
        "1\n11\n(Tuple i64 f64)\ngame Game = (Game {{:score 1 :name \"ann\"}})\n\
         cells (Array 3 i64) = [0 0 0]\ntotal i64 = 0\n{game}string = \"ann\"\n{game}\
         twice\ntraced: twice\n(twice 1)\ntwice => 2\n2\nnothing is traced\n"
    );
    assert!(output.stdout.ends_with(&expected), "{output}");
    assert!(output.stderr.contains("there is no part `nope` in this Game"), "{output}");
}
