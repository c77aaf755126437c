//! What has been changed, deleted, moved or refused before is no obstacle, and leaves nothing wrong.

use std::fs;

use flan_tests::live::{Client, Resources, json};

use crate::project::{LOOPING, Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [
        constants_follow_what_they_are_computed_from,
        a_second_failure_during_the_start_loses_nothing,
        stored_functions_follow_layouts_and_edits,
        globals_and_types_keep_their_values_in_another_file,
        running_frames_report_their_new_lines,
    ],
    BOTH_SHAPES: [
        layout_changes_do_not_block_each_other,
        a_deleted_global_is_gone,
        a_module_that_nothing_imports_is_dropped,
        a_pending_save_outlasts_failures_and_newer_saves,
        a_restart_goes_on_without_a_save_that_is_refused,
        a_restart_overtakes_a_save_that_waits_for_a_frame,
        a_save_replaces_one_that_waits_for_a_restart,
    ],
    ONCE: [
        gensyms_belong_to_the_definitions_that_use_them,
        code_that_was_left_behind_is_still_an_obstacle,
        anonymous_functions_are_told_apart,
        an_edited_anonymous_function_leaves_nothing_loaded,
        code_for_old_layouts_is_unloaded,
        a_renamed_type_is_the_same_type,
        a_new_first_value_can_be_taken,
        a_repointed_link_takes_only_its_own_imports_along,
        a_file_outlasts_the_way_that_it_was_found_by,
        the_terminal_says_where_files_and_program_differ,
    ],
}

/// Writes files as one change.
fn save(project: &Project, files: &[(&str, &str)]) {
    project.save_together(|| files.iter().for_each(|(path, text)| drop(project.write(path, text))));
}

fn constants_follow_what_they_are_computed_from(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defconst total i64 (+ (sides) area)) (defconst area i64 (* width 2)) (defconst width i64 10)
         (defn sides [] i64 (count)) (defn count [] i64 doubled) (defconst doubled i64 (twice width))
         (defn twice [n i64] i64 (* 2 n))",
    );
    assert_eq!(client.value("(defconst width i64 50) [area total]"), "[100 200]");
    assert_eq!(client.value("(defn twice [n i64] i64 n) total"), "150");
    client.eval("(defn twice [n i64] i64 total)").failure("cycle");
}

fn a_second_failure_during_the_start_loses_nothing(project: &Project) {
    let (_daemon, mut client) = project.start(&format!(
        "(defvar lives i64 3) (defvar none i64) (defvar level i64 (/ 6 none)) {LOOPING}"
    ));
    client.stopped(1);
    client.eval("(defvar level i64 (/ 7 none))").failure("DivideByZero");
    client.value("(defvar level i64 8)");
    client.restart("restart-main");
    client.until("[lives level latest]", "[3 8 1]");
}

fn layout_changes_do_not_block_each_other(project: &Project) {
    let more = "(defstruct A [n i64]) (defstruct B [n i64]) (defvar a A) (defvar b B)
                (defn update [p (Ptr A)] i64 (+= p.n 1) (+= b.n 1) 1)";
    let calls = LOOPING.replace("i64 1)", "i64 (update a))");
    let (_daemon, mut client) =
        project.start(&(calls.replace("latest (step)", "latest b.n") + more));
    let main = &calls[calls.find("(defn main").unwrap()..];
    client.eval_restarting_main(main).success();
    for fields in ["w i64", "x u8 w i64", "y f32"] {
        for name in ["B", "A"] {
            client.value(&format!("(defstruct {name} [{fields} n i64])"));
            next_frame(&mut client);
        }
    }
    assert_eq!(client.value("(and (> a.n 6) (= a.n b.n) (= entries 2))"), "true");
}

fn code_that_was_left_behind_is_still_an_obstacle(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct B [n i64]) (defvar b B) (defvar kept (Fn [] i64)) (defstruct Other [n i64])
         (defn inner [] i64 b.n) (defn outer [] i64 (inner))",
    );
    client.value("(set kept outer) (set b.n 4)");
    client.value("(defn inner [by i64] i64 by) (defn outer [by i64] i64 (inner by))");
    client.value("(defstruct Other [m u8 n i64])");
    client.eval("(defstruct B [m u8 n i64])").failure("kept");
    assert_eq!(client.value("(kept)"), "4");
    client.value("(set kept (fn [] i64 5))");
    assert_eq!(client.value("(defstruct B [m u8 n i64]) (+ (kept) b.n)"), "9");
}

fn a_deleted_global_is_gone(project: &Project) {
    let program = |fields: &str, more: &str| {
        format!("(defstruct B [{fields}]) (defvar all (Vec B)) {more} (defn main [] ())")
    };
    let (daemon, mut client) = project.start(&program("x i64 y i64", "(defvar chosen (Ptr i64))"));
    client.value("(push all (B 1 2)) (set chosen (addr (.y (at all 0))))");
    project.write("main.flan", program("x i64", ""));
    daemon.wait_for_terminal("removed chosen");
    project.write("main.flan", program("x i64", r#"(defvar chosen string "new")"#));
    daemon.wait_for_terminal("applied chosen");
    assert_eq!(client.eval("all chosen").success().values(), ["[(B {:x 1})]", r#""new""#]);
}

fn a_module_that_nothing_imports_is_dropped(project: &Project) {
    let library = r#"(import u "u.flan") (defvar n i64 1) (defn f [] i64 (+ n (u/h)))"#;
    save(project, &[("lib.flan", library), ("u.flan", "(defn h [] i64 1)")]);
    let main = |imports: &str, body: &str| {
        format!(r#"(import u "u.flan") {imports} (defn g [] i64 {body}) (defn main [] ())"#)
    };
    let first = main(r#"(import l "lib.flan")"#, "(l/f)");
    let (_daemon, mut client) = project.start(&first);
    client.value("(set l/n 20)");
    let second = main("", "(u/h 5)");
    save(
        project,
        &[("u.flan", "(defn h [n i64] i64 n)"), ("lib.flan", "(defn f"), ("main.flan", &second)],
    );
    client.until("(g)", "5");
    save(project, &[("u.flan", "(defn h [] i64 2)"), ("lib.flan", library), ("main.flan", &first)]);
    client.until("(g)", "3");
    project.write("lib.flan", library.replace("(+ n", "(+ 10 n"));
    client.until("(g)", "13");
}

fn a_file_outlasts_the_way_that_it_was_found_by(project: &Project) {
    let main =
        |more: &str| format!(r#"{more} (import u "u.flan") (import v "v.flan") (defn main [] ())"#);
    let value = |n: i64| format!("(defn value [] i64 {n})");
    let library = r#"(import u "../u.flan") (import v "link.flan")"#;
    save(project, &[("lib/a.flan", library), ("u.flan", &value(1)), ("v.flan", &value(1))]);
    std::os::unix::fs::symlink("../v.flan", project.path().join("lib/link.flan")).unwrap();
    let (_daemon, mut client) = project.start(&main(r#"(import a "lib/a.flan")"#));
    fs::remove_dir_all(project.path().join("lib")).unwrap();
    let code = json!({"op": "eval", "code": "(defn late [] i64 (u/value))", "file": "lib/a.flan"});
    client.request(code).success();
    assert_eq!(client.value("(a/late)"), "1");
    save(project, &[("u.flan", &value(2)), ("v.flan", &value(3)), ("main.flan", &main(""))]);
    client.until("[(u/value) (v/value)]", "[2 3]");
}

fn a_repointed_link_takes_only_its_own_imports_along(project: &Project) {
    save(project, &[("a.flan", "(defvar n i64 1)"), ("b.flan", "(defvar n i64 2)")]);
    project.point_link("link.flan", "a.flan");
    let (_daemon, mut client) = project.start(r#"(import link "link.flan") (import a "a.flan")"#);
    client.value("(set a/n 7)");
    project.point_link("link.flan", "b.flan");
    client.until("[link/n a/n]", "[2 7]");
    project.point_link("link.flan", "a.flan");
    client.until("[link/n a/n]", "[7 7]");
}

fn globals_and_types_keep_their_values_in_another_file(project: &Project) {
    let state = "(defstruct Hero [hp i64]) (defvar hero Hero) (defvar hook (Fn [] i64)) (defn hp [] i64 hero.hp)";
    let main = |rest: &str| format!("{rest}\n{LOOPING}");
    let (daemon, mut client) = project.start(&main(state));
    client.value("(set hero.hp 7) (set hook hp)");

    let grown = state.replace("[hp i64]", "[level u8 hp i64]");
    save(project, &[("state.flan", &grown), ("main.flan", &main(r#"(import s "state.flan")"#))]);
    daemon.wait_for_terminal("applied s");
    assert_eq!(client.value("s/hero"), "(Hero {:level 0 :hp 7})");

    // The file is renamed, and the old name gets a variable of its own.
    let renamed = main(r#"(import s "lib/world.flan") (defvar hero i64 1)"#);
    let edited = grown.replace("hero.hp)", "(* 2 hero.hp))");
    fs::remove_file(project.path().join("state.flan")).unwrap();
    save(project, &[("lib/world.flan", &edited), ("main.flan", &renamed)]);
    daemon.wait_for_terminal("applied s");
    assert_eq!(client.value("[s/hero.hp (s/hook) hero entries]"), "[7 14 1 1]");
}

fn a_renamed_type_is_the_same_type(project: &Project) {
    let program = "(defstruct Foe [hp i64]) (defvar foe Foe) (defvar hook (Fn [Foe] i64))
                   (defn hp [it Foe] i64 it.hp) (defn main [] ())";
    let (daemon, mut client) = project.start(program);
    client.value("(set foe.hp 3) (set hook hp)");
    project.write("main.flan", program.replace("Foe", "Enemy"));
    daemon.wait_for_terminal("applied Enemy");
    client.value("(defstruct Enemy [speed f64 hp i64])");
    assert_eq!(client.eval("foe (hook foe)").values(), ["(Enemy {:speed 0.0 :hp 3})", "3"]);
}

fn gensyms_belong_to_the_definitions_that_use_them(project: &Project) {
    let program = |calls: &str| {
        format!(
            "(defvar registered i64)
             (defmacro counter [name] `(do (defvar s# i64) (defn ~name [by i64] i64 (+= s# by) s#)))
             (defmacro counters [a b] `(do (counter ~a) (counter ~b)))
             (defmacro register [] `(defvar r# bool (do (+= registered 1) true)))
             {calls} (defn main [] ())"
        )
    };
    let (daemon, mut client) =
        project.start(&program("(counters hits misses)\n(register)\n(register)"));
    client.value("(hits 100) (misses 7)");
    project.write(
        "main.flan",
        program("(register)\n(counter hits)\n(register)\n(counters new misses) (register)"),
    );
    daemon.wait_for_terminal("applied");
    assert_eq!(client.value("[(hits 0) (misses 0) (new 0) registered]"), "[100 7 0 3]");
    client.value("(counter one)");
    client.value("(counter two)");
    assert_eq!(client.value("(counter hits) [(one 1) (two 2) (one 0) (hits 0)]"), "[1 2 1 100]");
}

fn running_frames_report_their_new_lines(project: &Project) {
    let program = LOOPING.replace("i64 1)", "i64\n (/ 1 divisor))") + "(defvar divisor i64 1)";
    let (daemon, mut client) = project.start(&program);
    project
        .write("main.flan", format!("{}(defvar added i64)\n{program}", "; a comment\n".repeat(9)));
    daemon.wait_for_terminal("applied added\n");
    client.value("(set divisor 0)");
    let lines = |client: &mut Client| {
        Vec::from_iter(client.stopped(1).backtrace.iter().map(|it| (it.line, it.column)))
    };
    assert_eq!(lines(&mut client), [(15, 2), (19, 17)]);
    project.write("main.flan", &program);
    daemon.wait_for_terminal("removed added");
    assert_eq!(lines(&mut client), [(5, 2), (9, 17)]);
    assert!(!daemon.whole_terminal().contains("old body"));
}

/// `wait` is in the way of a change to `G`: a frame that C calls cannot be entered again.
fn blocking(fields: &str, result: i64) -> String {
    format!(
        r#"(defextern sort "qsort" [items (Ptr i64) count u64 size u64 order (Fn [(Ptr ()) (Ptr ())] i32)] ())
           (defstruct G [{fields}]) (defvar g G) (defvar pair (Array 2 i64)) (defvar entries i64)
           (defvar wide i64 5000000000)
           (defn version [] i64 {result})
           (defn wait [_ (Ptr ()) _ (Ptr ())] i32 (while true (+= g.n 1) (sleep-ms 1) (frame-boundary)) 0)
           (defn main [] () (+= entries 1) (set g.n 0) (sort (addr (at pair 0)) 2 8 wait) (set g.n 0))"#
    )
}

fn a_pending_save_outlasts_failures_and_newer_saves(project: &Project) {
    let (daemon, mut client) = project.start(&blocking("n i64", 1));
    project.write("main.flan", blocking("x i64 n i64", 2));
    daemon
        .wait_for_terminal("differs from the saved main.flan; `flan eval --restart-main` applies");
    project.write("main.flan", blocking("x i64 y i64 n i64", 3));
    daemon.wait_for_terminal("`flan eval --restart-main` applies");
    client.eval_restarting_main("(absent)").failure("absent");
    client.eval_restarting_main("(defvar wide i32)").failure("wide");
    daemon.wait_for_terminal("differs from the saved main.flan");
    assert_eq!(client.value("[(version) entries]"), "[1 1]");
    let reply = client.eval_restarting_main("(set g.y 9) (version)").success();
    assert_eq!(reply.values(), ["()", "3"]);
    daemon.wait_for_terminal("applied G, version");
    client.until("[g.y entries]", "[9 2]");

    // The watcher has not had the time to report this one.
    project.write("main.flan", blocking("n i64", 4));
    client.restart("restart-main");
    assert_eq!(client.value("(version)"), "4");
}

fn a_restart_goes_on_without_a_save_that_is_refused(project: &Project) {
    let program = |ty: &str| format!("(defvar wide {ty})\n{LOOPING}");
    let (daemon, mut client) = project.start(&program("i64"));
    client.value("(set wide 5000000000)");
    for (ty, why, entries) in [("Absent", "does not compile", "2"), ("(Array 0 u8)", "wide", "3")] {
        project.write("main.flan", program(ty));
        daemon.wait_for_terminal("differs from the saved main.flan");
        let note = client.eval_restarting_main("").success().err();
        assert!(note.contains("main.flan is not applied") && note.contains(why), "{note}");
        daemon.wait_for_terminal("differs from the saved main.flan");
        client.until("entries", entries);
    }
    project.write("main.flan", program("i64"));
    daemon.wait_for_terminal("matches its files again");
}

fn a_restart_overtakes_a_save_that_waits_for_a_frame(project: &Project) {
    let (daemon, mut client) =
        project.start(r#"(defn main [] () (println "stuck") (while true (sleep-ms 1)))"#);
    daemon.wait_for_terminal("stuck");
    project.write("main.flan", LOOPING);
    daemon.wait_for_terminal("waits for the program's next");
    client.restart("restart-main");
    client.until("latest", "1");
}

fn a_save_replaces_one_that_waits_for_a_restart(project: &Project) {
    let program = |fields: &str, operator: &str| {
        format!(
            "(defstruct E [{fields}]) (defvar d i64 1) (defvar out i64)
             (defn f [] i64 (restart-case ({operator} 7 d) (retry [] (f))))
             (defn main [] ()
               (let [e (E {{:hp 5}})]
                 (while true (set out (+ (f) e.hp)) (sleep-ms 1) (frame-boundary))))"
        )
    };
    let (daemon, mut client) = project.start(&program("hp i64", "/"));
    client.value("(set d 0)");
    client.stopped(1);
    project.write("main.flan", program("a i64 hp i64", "/"));
    daemon.wait_for_terminal("waits for a restart");
    project.write("main.flan", program("hp i64", "*"));
    daemon.wait_for_terminal("applied f");
    client.restart("retry");
    client.until("out", "5");
}

fn the_terminal_says_where_files_and_program_differ(project: &Project) {
    let (daemon, mut client) = project.start(LOOPING);
    client.value("(defn step [] i64 2)");
    project.write("main.flan", format!("{LOOPING}\n"));
    daemon.wait_for_terminal("differs from its files in step");
    project.write("main.flan", format!("{LOOPING}(defn step [] i64 1)"));
    daemon.wait_for_terminal("`step` is defined twice");
}

fn stored_functions_follow_layouts_and_edits(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defextern on-signal "signal" [number i32 handler (Fn [i32] ())] (Ptr ()))
           (defextern raise "raise" [number i32] i32)
           (defstruct Ball [x i64]) (defvar ball Ball (Ball 7)) (defvar seen i64)
           (defvar named (Fn [(Ptr Ball)] i64)) (defn x-of [it (Ptr Ball)] i64 it.x)
           (defvar generic (Fn [Ball] i64)) (defn x-in [it $t] i64 it.x)
           (defvar first (Fn [Ball] i64) (fn [it Ball] i64 it.x))
           (defn listen [] () (on-signal 28 (fn [_ i32] () (set seen ball.x))))"#,
    );
    client.value("(set named x-of) (set generic x-in) (listen)");
    let all = "(set seen 0) (raise 28) [(named (addr ball)) (first ball) seen (generic ball)]";
    for fields in ["w i64 x i64", "x i64", "w i64 x i64"] {
        assert_eq!(client.value(&format!("(defstruct Ball [{fields}]) {all}")), "[7 7 7 7]");
    }
    let reply = client.eval(&format!(
        "(defvar first (Fn [Ball] i64) (fn [it Ball] i64 (+ 1 it.x)))
         (defn listen [] () (on-signal 28 (fn [_ i32] () (set seen (- ball.x))))) {all}"
    ));
    assert_eq!((&*reply.err(), &*reply.values()[4]), ("", "[7 8 -7 7]"));
}

fn anonymous_functions_are_told_apart(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defvar a (Fn [] i64)) (defvar b (Fn [] i64)) (defvar c (Fn [] i64)) (defvar all (Vec (Fn [] i64)))",
    );
    let mut define = |parts: &[(&str, i64)], then: &str| {
        let forms = parts.iter().map(|(role, result)| format!("({role} (fn [] i64 {result}))"));
        let reply = client.eval(&format!("(defn wire [] () {}) {then}", forms.collect::<String>()));
        (reply.err().contains("taken for a new one"), reply.success().values().pop().unwrap())
    };
    let (set, pushed) = ("[(a) (b)]", "[((at all 0)) ((at all 1))]");
    define(&[("set a", 1), ("set b", 2), ("push all", 5), ("push all", 5)], "(wire)");
    assert_eq!(
        define(&[("set a", 1), ("set b", 2), ("push all", 6), ("push all", 5)], pushed).1,
        "[6 5]"
    );
    let inserted = [
        ("set c", 0),
        ("push all", 4),
        ("push all", 6),
        ("push all", 5),
        ("set b", 1),
        ("set a", 3),
    ];
    assert_eq!(define(&inserted, set), (false, "[3 1]".into()));
    assert_eq!(define(&inserted, pushed).1, "[6 5]");
    define(&[("set a", 3), ("set b", 1)], set);
    assert_eq!(define(&[("set c", 9), ("set b", 8)], set), (true, "[3 8]".into()));
}

fn an_edited_anonymous_function_leaves_nothing_loaded(project: &Project) {
    let (_daemon, mut client) =
        project.start("(defvar hook (Fn [] i64)) (defvar other (Fn [] i64))");
    let pid = client.program_pid();
    let mut edit = |rounds: std::ops::Range<i32>, then: &str| {
        for round in rounds {
            client.value(&format!("(defn wire [] () (set hook (fn [] i64 {round}))) {then}"));
            assert_eq!(client.value("(hook)"), round.to_string());
            client.value("(set other (fn [] i64 1))");
        }
        Resources::of(pid).mappings
    };
    let (before, after) = (edit(0..5, "(wire)"), edit(5..60, ""));
    assert!(after < before + 20, "{before} mappings, then {after}");
}

fn code_for_old_layouts_is_unloaded(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct Unit [hp i64])
         (defvar unit Unit (Unit 7))
         (defvar hook (Fn [(Ptr Unit)] i64) health)
         (defn same [x $t] $t x)
         (defn health [u (Ptr Unit)] i64 (if (< u.hp 0) (heal u) (same u.hp)))
         (defn heal [u (Ptr Unit)] i64 (set (deref u) (same (deref u))) (health u))
         (defn main [] () (while true (heal unit) (sleep-ms 1) (frame-boundary)))",
    );
    let pid = client.program_pid();
    let mut reshape = |sizes: std::ops::Range<i32>| {
        for size in sizes {
            client.value(&format!("(defstruct Unit [spare-{size} (Array {size} i64) hp i64])"));
            // The two functions call each other, and are then in different modules.
            client.value(&format!("(defn heal [u (Ptr Unit)] i64 (+ {size} (health u)))"));
            assert_eq!(client.value("(+ (hook (addr unit)) (heal unit))"), (14 + size).to_string());
        }
        Resources::of(pid).mappings
    };
    let (before, after) = (reshape(1..5), reshape(5..30));
    assert!(after < before + 20, "{before} mappings, then {after}");
    // These layouts' cells have been emptied.
    reshape(1..5);
}

fn a_new_first_value_can_be_taken(project: &Project) {
    let library = |factor: i64| {
        format!(
            "(defconst- base i64 2) (defvar- speed i64 (* base {factor})) (defn get [] i64 speed)"
        )
    };
    project.write("lib.flan", library(1));
    let (daemon, mut client) = project.start(r#"(import l "lib.flan") (defvar lives i64 3)"#);
    project.write("lib.flan", library(5));
    daemon.wait_for_terminal("`speed` keeps its old value; evaluate `(reinitialise l/speed)`");
    assert_eq!(
        client.eval("(l/get) (reinitialise l/speed) (l/get)").success().values(),
        ["2", "()", "10"]
    );
    assert_eq!(client.eval("(defvar lives i64   3)").success().err(), "");
    assert!(client.eval("(defvar lives i64 4)").success().err().contains("(reinitialise lives)"));
    assert_eq!(client.value("(defvar lives i64) (reinitialise lives) lives"), "0");
    client.eval("(reinitialise l/get)").failure("defvar");

    client.value("(defvar hook (Fn [] i64))");
    client.value("(defvar hook (Fn [] i64) (fn [] i64 1)) (reinitialise hook)");
    assert_eq!(client.value("(defvar hook (Fn [] i64) (fn [] i64 2)) (hook)"), "2");
}
