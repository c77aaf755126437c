//! The inspector, traces and watches.

use flan_tests::live::{Client, Daemon, Message, json};
use flan_tests::manual::{blocks, follow_console, page};

use crate::project::{LOOPING, Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [a_trace_shows_calls_and_how_they_end],
    BOTH_SHAPES: [a_trace_reaches_inlined_calls_and_threads, a_watch_follows_the_program],
    ONCE: [
        the_inspector_goes_into_any_value,
        large_locals_are_summarised,
        waiting_and_yielding_functions_can_be_traced,
        a_watch_neither_stops_the_program_nor_takes_its_interrupt,
        the_manuals_session_runs,
    ],
}

fn the_inspector_goes_into_any_value(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defstruct Node [id i64 next (Ptr Node)])
           (defenum Shape Dot (Line [from Node to (Ptr i64)]))
           (defstruct World [shape Shape ages (Map string i64) all (Vec i64) wild (Ptr Node) lost [Node]])
           (defvar world World)
           (defn main [] ()
             (let [ring (new (Node 1 nil))]
               (set ring.next ring)
               (set world.shape (Shape.Line (Node 0 ring) (new 9))))
             (put world.ages "ann" 30)
             (dotimes [i 120] (push world.all (* i i)))
             (set world.wild (cast (Ptr Node) (u64 8)))
             (set world.lost (slice-from world.wild 1000000)))"#,
    );
    let mut inspect = |path: &str, start: usize| {
        client.request(json!({"op": "inspect", "code": "world", "path": path, "start": start}))
    };
    let mut listed = |path, start| {
        let found = inspect(path, start).success().0.pop().unwrap();
        let parts = found.parts.iter().map(|it| format!("{}={}", it.step, it.value));
        (found.r#type.clone(), found.count, Vec::from_iter(parts).join(" "))
    };
    assert_eq!(listed("shape from next next next id", 0), ("i64".into(), 0, String::new()));
    assert_eq!(listed("shape to", 0), ("(Ptr i64)".into(), 1, "*=9".into()));
    assert_eq!(listed("ages", 0).2, "0=\"ann\" 30");
    assert_eq!(listed("ages 0", 0).2, "key=\"ann\" value=30");
    assert_eq!(listed("all", 118), ("(Vec i64)".into(), 120, "118=13924 119=14161".into()));
    assert_eq!(listed("all", 0).2.split(' ').count(), 50);
    assert_eq!(listed("wild", 0).2, "id=#<unreadable> next=#<unreadable>");
    assert!(listed("lost 999999", 0).2.starts_with("id=#<unreadable>"));
    for path in ["all 120", "all -1", "shape radius", "wild next id", "all 0 *"] {
        inspect(path, 0).failure("there is no part");
    }
}

fn large_locals_are_summarised(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defstruct Tree [kids (Vec Tree)])
           (defstruct Level [grid (Array 300000 i64) title string lives i64])
           (defvar level Level)
           (defn main [] ()
             (let [at-level (addr level) tree (zero Tree) ages (zero (Map i64 i64))]
               (set level.title (format "{:2000}" "x"))
               (set level.lives 3)
               (dotimes [i 500] (put ages i i))
               (push tree.kids tree)
               (set (at tree.kids 0) tree)
               (assert false)))"#,
    );
    client.stopped(1);
    let locals = client.request(json!({"op": "locals"})).success().first().locals;
    let [level, tree, ages] = [0, 1, 2].map(|index| locals[index].value.as_str());
    assert!(level.contains("0 0 ... 300000 elements] :title \"x  "), "{level}");
    assert!(level.ends_with("...\" (2000 bytes) :lives 3})"), "{level}");
    assert!(tree.starts_with("(Tree {:kids [(Tree {"), "{tree}");
    assert!(ages.starts_with("{0 0 1 1 ") && ages.ends_with("... 500 entries}"), "{ages}");
    assert!(locals.iter().all(|local| local.value.len() < 600), "{locals:?}");
}

#[track_caller]
fn trace(client: &mut Client, op: &str, names: &str) -> Vec<String> {
    client.request(json!({"op": op, "names": names})).success().0.pop().unwrap().traced
}

fn a_trace_shows_calls_and_how_they_end(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defstruct Oops [])
           (defstruct Circle [r i64])
           (defn down [n i64] i64
             (when (= n 0) (error (Oops)))
             (when (any? [n] (fn [m i64] bool (return (= m 2))))
               (return (handler-case (down 1) (Oops [] -1))))
             (down (- n 1)))
           (defn same [x $t] $t x)
           (defgeneric area [shape $t] i64)
           (defmethod area [c Circle] i64 (* 3 c.r c.r))
           (defmacro three [] (same `3))"#,
    );
    assert_eq!(trace(&mut client, "trace", "same down area"), ["area", "down", "same"]);
    let calls = "(down 2)\n| (down 1)\n| | (down 0)\n| | down was unwound\n| down was unwound\ndown => -1\n";
    assert_eq!(client.eval("(down 2)").success().out(), calls);
    let calls = "(same \"a\")\nsame => \"a\"\n(same [3])\nsame => [3]\n";
    assert_eq!(client.eval("(same \"a\") (same [(three)])").success().out(), calls);
    let calls = "(area[Circle] (Circle {:r 2}))\narea[Circle] => 12\n";
    assert_eq!(client.eval("(area (Circle 2))").success().out(), calls);

    client.value("(defn down [text string] () (println text))");
    assert_eq!(client.eval("(down \"hi\")").success().out(), "(down \"hi\")\nhi\ndown => ()\n");
    for (name, why) in [("nope", "no function"), ("push", "prelude"), ("three", "a macro")] {
        client.request(json!({"op": "untrace", "names": ["down", name]})).failure(why);
    }
    assert_eq!(trace(&mut client, "untrace", "down"), ["area", "same"]);
    assert_eq!(trace(&mut client, "untrace", ""), [""; 0]);
    assert_eq!(client.eval("(down \"hi\") (same 1) (area (Circle 2))").success().out(), "hi\n");
}

#[track_caller]
fn next_news(client: &mut Client, is_wanted: impl Fn(&Message) -> bool) -> Message {
    std::iter::repeat_with(|| client.news()).find(is_wanted).unwrap()
}

fn a_trace_reaches_inlined_calls_and_threads(project: &Project) {
    let (daemon, mut client) = project.start(&format!("(import thread \"std:thread\") {LOOPING}"));
    let mut tracer = daemon.connect();
    trace(&mut tracer, "trace", "step");
    assert_eq!([tracer.news().out, tracer.news().out], ["(step)\n", "step => 1\n"]);
    client.value("(defn step [] i64 2)");
    next_news(&mut tracer, |it| it.out == "step => 2\n");
    client.value("(defn work [n i64] () (step)) (thread/join (thread/spawn work 0))");
    next_news(&mut tracer, |it| {
        it.out.starts_with("[thread ") && it.out.ends_with("] step => 2\n")
    });

    drop(tracer);
    daemon.wait_for_terminal("step => 2");
    trace(&mut client, "untrace", "");
    assert_eq!(client.eval("(step)").success().out(), "");
}

fn waiting_and_yielding_functions_can_be_traced(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defvar frames i64) (defvar is-over bool) (defvar script Coroutine)
         (defn walk [n i64] i64 (dotimes [_ n] (yield)) n)
         (defn level [number i64] i64
           (let [own 0] (while (not is-over) (+= own 1) (set frames own) (frame-boundary)))
           (set is-over false)
           number)
         (defn main [] () (dotimes [number 2] (level number)))",
    );
    next_frame(&mut client);
    let before = client.value("frames");
    trace(&mut client, "trace", "level walk main");
    assert_eq!(client.value(&format!("(>= frames {before})")), "true");
    client.value("(set is-over true)");
    assert_eq!([client.news().out, client.news().out], ["level => 0\n", "(level 1)\n"]);
    let code = "(set script (coroutine walk 1)) (resume script) (println 0) (resume script)";
    assert_eq!(client.eval(code).success().out().replace("| ", ""), "(walk 1)\n0\nwalk => 1\n");
    trace(&mut client, "untrace", "");
    next_frame(&mut client);
}

fn a_watch_follows_the_program(project: &Project) {
    let (daemon, mut client) = project.start(
        "(defstruct Game [score i64])
         (defvar goal i64)
         (defn scale [] i64 1)
         (defn main [] ()
           (let [g (zero Game)]
             (while true (when (< g.score goal) (+= g.score 1)) (frame-boundary))))",
    );
    let mut watcher = daemon.connect();
    watcher.request(json!({"op": "watch", "code": "g.lives"})).failure("lives");
    let started = watcher.request(json!({"op": "watch", "code": "(* g.score (scale))"})).success();
    client.value("(set goal 3)");
    assert_eq!([(); 4].map(|()| watcher.news().result), ["0", "1", "2", "3"]);
    client.value("(defn scale [] i64 10)");
    assert_eq!(watcher.news().out, "(* g.score (scale)) => 30\n");
    client.value("(defstruct Game [lives f64 score i64]) (set goal 4)");
    assert_eq!(watcher.news().result, "40");

    // A change that breaks it goes through, and one that mends it brings it back.
    client.value("(defn scale [by i64] i64 by)");
    assert!(watcher.news().condition.contains("`scale` takes"));
    client.value("(defn scale [] i64 100)");
    assert_eq!(watcher.news().result, "400");

    let unwatch = json!({"op": "unwatch", "watch": started.0.last().unwrap().watch});
    assert!(client.request(unwatch.clone()).has("bad-watch"));
    watcher.request(unwatch).success();
    client.value("(set goal 5)");
    watcher.request(json!({"op": "watch", "code": "goal"})).success();
    assert_eq!(watcher.news().out, "goal => 5\n");
}

fn a_watch_neither_stops_the_program_nor_takes_its_interrupt(project: &Project) {
    let (daemon, mut client) = project.start(&format!("(defvar runs i64) {LOOPING}"));
    let mut watcher = daemon.connect();
    watcher.request(json!({"op": "watch", "code": "(/ 6 (- latest 1))"})).success();
    assert_eq!(watcher.news().condition, "(DivideByZero {})");
    client.value("(defn step [] i64 3)");
    assert_eq!(watcher.news().result, "3");

    let endless = "(while (= entries 4) (when (= runs 0) (println \"caught\")) (set runs 1))";
    watcher.request(json!({"op": "watch", "code": endless})).success();
    client.value("(set entries 4)");
    daemon.wait_for_terminal("caught");
    client.request(json!({"op": "interrupt"}));
    assert_eq!(client.stopped(1).backtrace.last().unwrap().function, "main");
    watcher.request(json!({"op": "unwatch"})).success();
    client.restart("continue");
    next_frame(&mut client);

    let mut watcher = daemon.connect();
    watcher.request(json!({"op": "watch", "code": "(while true (do))"})).success();
    assert_eq!(watcher.news().condition, "it takes over a second");
    next_frame(&mut client);
}

fn the_manuals_session_runs(project: &Project) {
    let page = page("values.md");
    project.write("game.flan", blocks(&page, "lisp")[0]);
    let daemon = Daemon::start(project.dev().arg("game.flan"));
    daemon.connect().stopped(1);
    follow_console(project, &page);
}
