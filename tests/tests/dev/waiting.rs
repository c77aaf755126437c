//! Frames that wait at `(frame-boundary)`, and their callers, take changes with their locals kept.

use flan_tests::Run;
use flan_tests::live::{Client, Daemon, Resources, eventually, json};

use crate::project::{Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [
        main_goes_on_in_its_new_body,
        replacing_every_frame_in_every_form_changes_nothing,
        a_failed_local_initialiser_undoes_the_change,
        locals_and_what_points_to_them_take_a_new_layout,
    ],
    BOTH_SHAPES: [
        callers_take_new_code_and_parameters,
        a_place_that_is_gone_asks_for_a_restart,
        a_frame_catches_up_once_it_reaches_a_place_that_is_left,
        a_frame_stays_in_its_own_loop,
        defers_handlers_and_arenas_are_those_of_the_new_body,
        a_loop_that_comes_to_wait_takes_changes,
        every_loop_that_waits_offers_next_frame,
        a_change_made_while_stopped_reaches_main,
        a_loop_under_an_evaluation_takes_changes,
        a_local_of_another_type_is_converted_or_starts_afresh,
        a_layout_change_is_undone_if_the_frames_cannot_take_it,
        a_layout_change_waits_in_the_break_loop,
        restart_main_lets_a_waiting_layout_change_through,
        new_names_and_variants_apply_while_stopped,
        the_clock_stands_still_while_stopped,
        a_local_stays_where_its_pointers_lead,
        a_failed_trial_leaves_a_vec_whole,
        a_new_local_may_wait_or_have_a_way_out,
        the_boundary_moves_into_a_helper_and_back,
        a_shortened_loop_finishes_its_turn,
        a_loop_goes_on_with_its_edited_items,
        a_renamed_local_keeps_its_value,
        a_waiting_fn_is_told_from_its_siblings,
        a_function_that_can_wait_can_overflow,
        undoing_a_save_that_waits_lets_the_next_through,
    ],
    ONCE: [editing_main_again_and_again_costs_nothing],
}

const GLOBALS: &str = "(defvar frames i64) (defvar entries i64) (defvar seen i64)
                       (defvar watched (Ptr i64))
                       (defn pause [] () (+= frames 1) (sleep-ms 1))";

/// A `main` with those locals, that does `turn` on each frame.
fn main_with(locals: &str, turn: &str) -> String {
    format!(
        "(defn main [] () (+= entries 1)
           (let [{locals}] (while true {turn} (pause) (frame-boundary))))"
    )
}

fn start(project: &Project, source: &str) -> (Daemon, Client) {
    let (daemon, mut client) = project.start(&format!("{GLOBALS}\n{source}"));
    client.until("(> frames 2)", "true");
    (daemon, client)
}

fn main_goes_on_in_its_new_body(project: &Project) {
    let counting = "(+= count 1) (set watched (addr count))";
    let (_daemon, mut client) = start(project, &main_with("count 1000", counting));
    let address = client.value("watched");

    let turn = format!("{counting} (set seen (+ (- count frames) extra))");
    let note = client.eval(&main_with("count 0 extra (* entries 50)", &turn)).success().err();
    assert!(note.contains("`main` goes on in its new body: initialised extra"), "{note}");
    assert!(note.contains("`count` keeps its value"), "{note}");
    client.until("seen", "1051");

    // The expressions of a request see its frames in place.
    let reply = client.eval(&(main_with("count 0", counting) + "(set seen 7)")).success();
    assert!(reply.err().contains("dropped extra"), "{}", reply.err());
    next_frame(&mut client);
    let state = client.eval("watched entries seen (- (deref watched) frames)").success();
    assert_eq!(state.values(), [&address, "1", "7", "1000"]);
}

fn replacing_every_frame_in_every_form_changes_nothing(project: &Project) {
    let source = include_str!("every-form.flan");
    project.write("main.flan", source);
    let expected = project.flan().args(["run", "main.flan"]).run().success();
    let daemon = Daemon::start(project.dev().args(["main.flan", "--", "held"]));
    let mut client = daemon.connect();
    let functions = &source[source.find("(defn note").expect("it is the first function")..];
    for tick in 1.. {
        let is_there = format!("(or is-done (= ticks {tick}))");
        eventually("the next tick", || client.value(&is_there) == "true");
        if client.value("is-done") == "true" {
            break;
        }
        // Every other change moves each Counter, wherever it is.
        let padded = format!("(defstruct Counter [total i64 padding (Array {tick} u8)])");
        let layout = if tick % 2 == 0 { &padded } else { "" };
        let note = client.eval(&format!("{layout}{functions}")).success().err();
        assert!(note.contains("`main` goes on in its new body\n"), "at tick {tick}: {note}");
        assert!(!note.contains("old body") && !note.contains("initialised"), "{tick}: {note}");
        client.value("(+= allowed 1)");
    }
    assert_eq!(client.eval("(println (string trace))").success().out(), expected);
}

fn a_failed_local_initialiser_undoes_the_change(project: &Project) {
    let with = |locals, turn| main_with(locals, turn).replace("(let", "(defer (set seen -1)) (let");
    let (_daemon, mut client) = start(project, &with("n 0", "(+= n 1) (set seen (- n frames))"));
    let broken = with("n 0 bad (/ 1 (- entries 1))", "(set seen bad)") + "(defn other [] i64 1)";
    client.eval(&broken).failure("DivideByZero");
    client.eval("(other)").failure("other");
    assert_eq!(client.value("seen"), "1");
    next_frame(&mut client);
    assert_eq!(client.eval("seen entries").success().values(), ["1", "1"]);

    client.value(&with("n 0 good 10", "(+= n 1) (set seen (+ (- n frames) good))"));
    client.until("seen", "11");
}

const NESTED: &str = "
(defn play [level i64] i64
  (let [score (* level 100)]
    (while (>= seen 0) (set seen score) (pause) (frame-boundary))
    score))
(defn main [] () (+= entries 1) (set entries (+ (* entries 1000) (play 3))))";

fn callers_take_new_code_and_parameters(project: &Project) {
    let (_daemon, mut client) = start(project, NESTED);
    let edited = NESTED
        .replace("[level i64]", "[bonus i64 level i64]")
        .replace("seen score", "seen (+ score level bonus)")
        .replace("(play 3))", "(play (+ entries 19) 9) 5)");
    let note = client.eval(&edited).success().err();
    assert!(note.contains("`level` keeps its value in the running `play`"), "{note}");
    client.until("seen", "323");
    client.value("(set seen -1)");
    client.until("entries", "1305");
}

fn a_place_that_is_gone_asks_for_a_restart(project: &Project) {
    let (_daemon, mut client) = start(project, &main_with("n 5", "(set seen n)"));
    let moved = main_with("n 6", "(set seen n)").replace("main", "run") + "(defn main [] () (run))";
    let note = client.eval(&moved).success().err();
    assert!(note.contains("`main`") && note.contains("`restart-main`"), "{note}");
    next_frame(&mut client);
    assert_eq!(client.value("seen"), "5");
    client.restart("restart-main");
    client.until("seen", "6");

    // A new local that would wait for ever, and one that would leave the function.
    for local in ["(do (while (> seen 0) (frame-boundary)) 1)", "(if (> seen 0) (return) 1)"] {
        let edited =
            main_with(&format!("n 6 other {local}"), "(set seen other)").replace("main", "run");
        assert!(client.eval(&edited).success().err().contains("`restart-main`"), "{local}");
        next_frame(&mut client);
        assert_eq!(client.value("seen"), "6");
    }
}

const TWO_LOOPS: &str = "
(defvar in-menu bool true)
(defn main [] ()
  (let [coins 40]
    (while in-menu (set seen -1) (pause) (frame-boundary))
    (while true (set seen coins) (pause) (frame-boundary))))";

fn a_frame_catches_up_once_it_reaches_a_place_that_is_left(project: &Project) {
    let (daemon, mut client) = start(project, TWO_LOOPS);
    let note = client.eval(&main_with("coins 40", "(set seen (+ coins 2))")).success().err();
    assert!(note.contains("`restart-main`"), "{note}");
    client.value("(set in-menu false)");
    client.until("seen", "42");
    daemon.wait_for_terminal("`main` goes on in its new body");
}

fn a_frame_stays_in_its_own_loop(project: &Project) {
    let (_daemon, mut client) = start(project, TWO_LOOPS);
    client.value("(set in-menu false)");
    client.until("seen", "40");
    let splash = "(while true (set seen -2) (sleep-ms 1) (frame-boundary)) (while in-menu";
    client.value(
        &TWO_LOOPS
            .replace("(while in-menu", splash)
            .replace("true (set seen -2)", "(< seen 99) (set seen -2)")
            .replace("seen coins", "seen (* coins 2)"),
    );
    client.until("seen", "80");
}

fn defers_handlers_and_arenas_are_those_of_the_new_body(project: &Project) {
    let version = |n| {
        format!(
            "(defstruct Quit []) (defvar quits bool) (defvar scratch Arena) (defvar closed i64)
             (defvar made (Vec i64))
             (defn main [] ()
               (defer (+= closed {n}))
               (handler-case (with-arena scratch
                               (while true
                                 (when quits (push made 1) (error (Quit)))
                                 (pause)
                                 (frame-boundary)))
                 (Quit [_] (set seen {n}))))"
        )
    };
    let (_daemon, mut client) = start(project, &version(1));
    client.value(&version(20));
    assert_eq!(client.value("closed"), "0");
    client.value("(set quits true)");
    client.until("[seen closed]", "[20 20]");
    client.eval("(reset scratch) (len made)").failure("ArenaReset");
}

fn a_loop_that_comes_to_wait_takes_changes(project: &Project) {
    let version = |n| format!("(defn main [] () (while true (set seen {n}) (draw) (end-frame)))");
    let helpers = "(defn draw [] () (pause)) (defn end-frame [] () (frame-boundary))";
    let (_daemon, mut client) = start(project, &(version(1) + helpers));
    client.value(&version(2));
    client.until("seen", "2");
    // Now it is `draw` that waits, and `main` has to be told.
    client.value("(defn draw [] () (pause) (frame-boundary))");
    client.value("(defn end-frame [] ())");
    next_frame(&mut client);
    client.value(&version(3));
    client.until("seen", "3");
}

fn every_loop_that_waits_offers_next_frame(project: &Project) {
    let helpers = "(defvar d i64 1) (defn work [] bool (pause) (> (/ 1 d) 0))
                   (defn frame [] () (work) (frame-boundary))";
    let loops = [
        "(while (work) (frame-boundary))",
        "(while true (frame))",
        "(while true (dotimes [_ 1000000] (frame)))",
        "(let [step frame] (each [_ (alloc u8 1000000)] (step)))",
    ];
    for repeated in loops {
        let (_daemon, mut client) =
            start(project, &format!("{helpers} (defn main [] () {repeated})"));
        client.value("(set d 0)");
        let stop = client.stopped(1);
        assert_eq!(stop.restarts, ["next-frame", "restart-main", "abort"], "{repeated}");
        client.value("(set d 1)");
        client.restart("next-frame");
        next_frame(&mut client);
    }
}

fn a_change_made_while_stopped_reaches_main(project: &Project) {
    let failing = main_with("n 0", "(+= n 1) (set seen (/ n (- 5 n)))");
    let (_daemon, mut client) = start(project, &failing);
    client.stopped(1);
    assert_eq!(client.shown_locals(0), ["n 5"]);
    // The old body would fail again before it came to its boundary.
    client.value(&main_with("n 0", "(set seen (* n 100))"));
    client.restart("next-frame");
    client.until("seen", "500");
    assert_eq!(client.value("entries"), "1");
}

fn a_loop_under_an_evaluation_takes_changes(project: &Project) {
    let version = |turn| main_with("n 8", turn).replace("main", "run");
    let (daemon, mut client) = project.start(&format!("{GLOBALS} {}", version("(set seen n)")));
    daemon.connect().send(json!({"op": "eval", "code": "(run)"}));
    client.until("seen", "8");
    client.value(&version("(set seen (- n))"));
    client.until("seen", "-8");
}

fn editing_main_again_and_again_costs_nothing(project: &Project) {
    let version = |n| {
        main_with(
            "row (slice [1 2 3]) n 0",
            &format!("(set watched (addr n)) (set seen (+ (at row 2) {n}))"),
        )
        .replace("(pause)", "(+= frames 1)")
    };
    project.write("main.flan", format!("{GLOBALS}\n{}", version(0)));
    // mimalloc asks for huge pages, each of which makes 2 MB resident however little of it is used, and
    // it keeps freed pages for some seconds. Without either, what is resident follows what is allocated.
    let exact = [("MIMALLOC_ALLOW_THP", "0"), ("MIMALLOC_PURGE_DELAY", "0")];
    let daemon = Daemon::start(project.dev().envs(exact).arg("main.flan"));
    let mut client = daemon.connect();
    let pid = client.program_pid();
    let mut edit = |range: std::ops::Range<i64>| {
        range.clone().for_each(|n| drop(client.value(&version(n))));
        client.until("seen", &(range.end + 2).to_string());
        Resources::of(pid)
    };
    let (early, late) = (edit(1..200), edit(200..2000));
    assert!(late.mappings <= early.mappings + 8, "{early:?}, then {late:?}");
    // A busy machine adds a megabyte or so for a while, but only a leak stays. The bound comes to
    // under 600 bytes for each edit.
    let mut batches = (2000..).step_by(100).map(|first| edit(first..first + 100));
    eventually(&format!("memory is within 1 MB of {early:?}, after {late:?}"), || {
        batches.next().unwrap().anonymous_megabytes < early.anonymous_megabytes + 1.0
    });
}

const GAME: &str = "
(defstruct Unit [hp i32 friend (Ptr Unit)])
(defstruct Game [hero Unit units (Vec (Ptr Unit)) turns i64])
(defvar current (Ptr Game))
(defvar d i64 1)
(defn play [game (Ptr Game) spares [Unit]] ()
  (let [hp (addr game.hero.hp)
        copy game.hero]
    (while true
      (+= game.turns 1)
      (set seen (/ (i64 (+ (deref hp) copy.friend.hp (.hp (at spares 1)))) d))
      (pause)
      (frame-boundary))))
(defn main [] ()
  (+= entries 1)
  (let [game (Game {:hero (Unit {:hp 100})})]
    (defer (free game.units))
    (push game.units (new (Unit {:hp 20 :friend (addr game.hero)})))
    (set game.hero.friend (at game.units 0))
    (set current (addr game))
    (play game [(Unit {:hp 0}) (Unit {:hp 3})])))";

const WIDER: &str = "(defstruct Unit [speed f64 friend (Ptr Unit) hp i32])";
const INTACT: &str = "(and (= current.hero.friend.friend (addr current.hero))
                           (= current.turns frames) (= entries 1))";

fn locals_and_what_points_to_them_take_a_new_layout(project: &Project) {
    let (_daemon, mut client) = start(project, GAME);
    let changes = [
        WIDER,
        "(defstruct Game [level u8 turns i64 units (Vec (Ptr Unit)) hero Unit])",
        "(defstruct Unit [friend (Ptr Unit) hp i64])",
    ];
    for (change, hp) in changes.into_iter().zip(200..) {
        client.value(change);
        client.value(&format!("(set current.hero.hp {hp})"));
        client.until("seen", &(hp + 23).to_string());
        assert_eq!(client.value(INTACT), "true");
    }
    client.restart("restart-main");
    client.until("seen", "123");
}

fn a_local_of_another_type_is_converted_or_starts_afresh(project: &Project) {
    let first =
        main_with("n (i32 0) big 0 row [1 2]", "(set n 7) (set big 300) (set (at row 1) 5)");
    let (_daemon, mut client) = start(project, &first);
    let turn = "(set seen (+ (i64 (* n 1000)) (i64 big) (* 10 (at row 1))))";
    let note = client.eval(&main_with("n 0.5 big (u8 9) row [0 0 0]", turn)).success().err();
    assert!(note.contains("initialised big\n"), "{note}");
    client.until("seen", "7059");
}

fn a_layout_change_is_undone_if_the_frames_cannot_take_it(project: &Project) {
    let (_daemon, mut client) = start(project, GAME);
    let edited =
        |from, to| GAME[GAME.find("(defn play").expect("it is there")..].replace(from, to) + WIDER;
    let failing =
        "copy game.hero bad (do (set game.hero.friend.hp 0) (free game.units) (/ 1 (- d 1)))";
    client.eval(&edited("copy game.hero", failing)).failure("DivideByZero");
    client.eval(&edited("(frame-boundary)", "")).failure("restart-main");
    client.eval(&edited("(while true", "(dotimes [_ 0]")).failure("restart-main");
    next_frame(&mut client);
    let state = client.eval(&format!("seen (len current.units) {INTACT}")).success();
    assert_eq!(state.values(), ["123", "1", "true"]);
    client.value(WIDER);
    next_frame(&mut client);
    assert_eq!(client.eval(&format!("seen {INTACT}")).success().values(), ["123", "true"]);
}

/// Stops [`GAME`], and sends a layout change and a mended `play` that needs it.
fn stop_and_send(client: &mut Client) -> [String; 2] {
    client.value("(set d 0)");
    client.stopped(1);
    let play =
        &GAME[GAME.find("(defn play").expect("it is")..GAME.find("(defn main").expect("too")];
    let mended = play.replace(" d))", " (+ (i64 game.hero.speed) 3)))");
    [WIDER, &mended].map(|code| {
        let id = client.send(json!({"op": "eval", "code": code}));
        client.wait_for(&id, |message| message.has("waiting-for-frame"));
        id
    })
}

fn a_layout_change_waits_in_the_break_loop(project: &Project) {
    let (_daemon, mut client) = start(project, GAME);
    let requests = stop_and_send(&mut client);
    assert_eq!(client.value("(size-of Unit)"), "16");
    client.restart("next-frame");
    requests.iter().for_each(|id| drop(client.finish(id).success()));
    client.until("seen", "41");
    assert_eq!(client.eval("entries (size-of Unit)").success().values(), ["1", "24"]);
}

fn restart_main_lets_a_waiting_layout_change_through(project: &Project) {
    let (_daemon, mut client) = start(project, GAME);
    let requests = stop_and_send(&mut client);
    client.restart("restart-main");
    requests.iter().for_each(|id| drop(client.finish(id).success()));
    client.until("seen", "41");
    assert_eq!(client.value("entries"), "2");
}

fn new_names_and_variants_apply_while_stopped(project: &Project) {
    let source = |variants, field| {
        let turn = format!("(+= g.{field} 1) (set seen (/ (- g.{field} frames) d))");
        format!("(defenum Tile {variants}) (defstruct G [{field} i64 tile Tile]) (defvar d i64 1)")
            + &main_with("g (G 50 Tile.Wall)", &turn)
    };
    let (_daemon, mut client) = start(project, &source("Grass Wall", "gold"));
    client.value("(set d 0)");
    client.stopped(1);
    client.value(&source("Grass Wall Lava", "coins"));
    client.value("(set d 1)");
    client.restart("next-frame");
    client.until("seen", "52");
}

fn the_clock_stands_still_while_stopped(project: &Project) {
    let (_daemon, mut client) = start(project, GAME);
    client.value("(set d 0)");
    client.stopped(1);
    let stopped_at = client.value("(now-ns)");
    assert_eq!(client.value("(sleep-ms 5) (set d 1) (now-ns)"), stopped_at);
    client.restart("next-frame");
    client.until(&format!("(> (now-ns) {stopped_at})"), "true");
}

fn a_local_stays_where_its_pointers_lead(project: &Project) {
    let counting = main_with("n 0", "(+= n 1) (set seen n)");
    let (_daemon, mut client) =
        start(project, &counting.replace("(while", "(set watched (addr n)) (while"));
    for _ in 0..2 {
        client.value(&counting);
        next_frame(&mut client);
        assert_eq!(client.value("(= (deref watched) seen)"), "true");
    }
}

fn a_failed_trial_leaves_a_vec_whole(project: &Project) {
    let load = "(defn load [] (Vec i64) (let [v (zero (Vec i64))] (push v 42) v))";
    let (_daemon, mut client) =
        start(project, &(main_with("v (load)", "(set seen (+ (at v 0) (len v)))") + load));
    let failing = "v (load) more (do (resize v 1000) 1) bad (at v 1000)";
    client.eval(&main_with(failing, "(set seen bad)")).failure("BoundsError");
    client.until("seen", "1042");
}

fn a_new_local_may_wait_or_have_a_way_out(project: &Project) {
    let load = "(defn load [] i64 (dotimes [_ 3] (frame-boundary)) 30)";
    let (_daemon, mut client) = start(project, &(main_with("n 7", "(set seen n)") + load));
    let locals = r#"n 0 level (load) size (if-let [size (parse-int "500")] size (return))"#;
    client.value(&main_with(locals, "(set seen (+ n level size))"));
    client.until("seen", "537");
    assert_eq!(client.value("entries"), "1");
}

fn the_boundary_moves_into_a_helper_and_back(project: &Project) {
    let version =
        |n| main_with("count 0", &format!("(+= count 1) (set seen (+ {n} (- count frames)))"));
    let (_daemon, mut client) = start(project, &version(0));
    let splash = "(dotimes [_ 3] (+= entries 100) (frame-boundary)) (let";
    let helped = version(10).replace("(frame-boundary)", "(present 5)").replace("(let", splash);
    client.value(&(helped + "(defn present [n i64] () (let [twice (* n 2)] (frame-boundary) (assert (= twice 10))))"));
    client.until("seen", "11");
    client.value(&version(20));
    client.until("seen", "21");
    assert_eq!(client.value("entries"), "1");
}

fn a_loop_goes_on_with_its_edited_items(project: &Project) {
    let version = |levels| {
        format!(
            "(defn main [] ()
               (each [level [{levels}]]
                 (set seen level)
                 (while (= seen level) (pause) (frame-boundary))))"
        )
    };
    let (_daemon, mut client) = start(project, &version("10 20"));
    client.eval(&version("10 21 31")).success();
    for level in ["21", "31"] {
        client.eval("(set seen -1)").success();
        client.until("seen", level);
    }
}

fn a_shortened_loop_finishes_its_turn(project: &Project) {
    let version = |count| {
        format!(
            "(defn main [] () (dotimes [i {count}] (pause) (frame-boundary) (set seen i)) (set entries 9))"
        )
    };
    let (_daemon, mut client) = start(project, &version(1_000_000));
    client.value(&version(2));
    client.until("entries", "9");
    assert_eq!(client.value("(- frames seen)"), "1");
}

fn a_renamed_local_keeps_its_value(project: &Project) {
    let version = main_with(
        "log (zero (Vec i64)) count 0",
        "(push log 1) (+= count 1) (set seen (- (len log) frames))",
    );
    let (_daemon, mut client) = start(project, &version);
    let note =
        client.eval(&version.replace("log", "history").replace("count", "other")).success().err();
    assert!(note.contains("initialised other; renamed log to history; dropped count"), "{note}");
    next_frame(&mut client);
    assert_eq!(client.value("seen"), "1");
}

fn a_waiting_fn_is_told_from_its_siblings(project: &Project) {
    let scene = |name: &str, n: i64| {
        format!(
            "(put scenes {name:?} (fn [] () (while true (set title {name:?}) (set seen {n}) (pause) (frame-boundary))))"
        )
    };
    let setup = |scenes: &[String]| format!("(defn setup [] () {})", scenes.concat());
    let rest = r#"(defvar scenes (Map string (Fn [] ()))) (defvar title string)
                  (defn main [] () (setup) ((unwrap (get scenes "play"))))"#;
    let (_daemon, mut client) =
        start(project, &(setup(&[scene("menu", 1), scene("play", 2)]) + rest));
    client.value(&setup(&[scene("intro", 3), scene("menu", 1), scene("play", 4)]));
    client.until("seen", "4");
}

fn a_function_that_can_wait_can_overflow(project: &Project) {
    // `row` is allocated, since it is pointed to, and `ballast` is on the stack.
    let deeper = |(row, ballast)| {
        format!(
            "(defn deeper [n i64] ()
               (let [row (zero (Array {row} i64)) ballast (zero (Array {ballast} i64))]
                 (set (at ballast (% n 2)) n)
                 (set watched (addr (at row 0)))
                 (when (< n 0) (frame-boundary))
                 (deeper (+ 1 (at ballast (% n 2))))))"
        )
    };
    let main = main_with("n 0", "(when (= seen 1) (set seen 0) (deeper 0))");
    let (_daemon, mut client) = start(project, &(main + &deeper((1, 2))));
    for lengths in [(2, 2), (3, 5), (2, 2000), (5000, 500), (5000, 600)] {
        client.value(&(deeper(lengths) + "(set seen 1)"));
        assert!(client.stopped(1).condition.contains("overflow"));
        client.restart("next-frame");
        next_frame(&mut client);
    }
}

fn undoing_a_save_that_waits_lets_the_next_through(project: &Project) {
    let (daemon, mut client) = start(project, GAME);
    client.value("(set d 0)");
    client.stopped(1);
    let save = |source: String| project.write("main.flan", format!("{GLOBALS}\n{source}"));
    save(GAME.replace("[hp i32", "[speed f64 hp i32"));
    daemon.wait_for_terminal("waits for a restart");
    save(format!("{GAME} (defn added [] i64 5)"));
    daemon.wait_for_terminal("applied added");
    assert_eq!(client.value("(added)"), "5");
}
