//! Changing a signature or a layout while the program keeps its state.

use flan_tests::live::json;

use crate::project::{BURIED_BOUNDARY, LOOPING, Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [
        callers_are_rebuilt_with_a_new_signature,
        broken_callers_are_all_listed,
        frames_and_stored_functions_keep_the_old_signature,
        globals_migrate_under_a_running_loop,
        a_running_frame_is_an_obstacle_until_main_restarts,
        pointers_to_deleted_fields_and_lost_values_are_obstacles,
        a_failed_initialiser_undoes_the_migration,
        an_undone_migration_keeps_nested_storage_whole,
        simds_migrate_and_are_shown,
    ],
    BOTH_SHAPES: [a_local_pointer_is_an_obstacle, a_layout_change_waits_for_a_suspended_evaluation],
}

const BALLS: &str = "
(defstruct Ball [x i32 speed i32])
(defvar balls (Vec Ball))
(defvar favourite Ball (Ball 7 8))
";

fn simds_migrate_and_are_shown(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct Body [tag u8 at (Simd 4 f32)])
         (defvar bodies (Vec Body) (vec [(Body 1 (simd [1 2 3 4]))]))
         (defn total [numbers [f32]] f32
           (let [sums (simd 4 (f32 0.5))]
             (for [i 0 (len numbers) 4] (+= sums (simd-load 4 numbers i)))
             (sum sums)))",
    );
    client.value("(defstruct Body [tag u8 at (Simd 4 f64)])");
    assert_eq!(client.value("bodies"), "[(Body {:tag 1 :at (simd [1.0 2.0 3.0 4.0])})]");
    assert_eq!(client.value("(% (cast u64 (ptr-of bodies)) 32)"), "0");
    client.send(json!({"op": "eval", "code": "(total [1 2 3 4 5])", "break": 1}));
    client.stopped(1);
    let locals = client.locals(0);
    assert_eq!((&*locals[1].name, &*locals[1].value), ("sums", "(simd [1.5 2.5 3.5 4.5])"));
}

fn callers_are_rebuilt_with_a_new_signature(project: &Project) {
    let source = LOOPING.replace("i64 1)", "i64 (i64 (scale 3)))") + "(defn scale [n i32] i32 n)";
    let (_daemon, mut client) = project.start(&source);
    client.value("(defn scale [n f64] f64 (* n 2.5))");
    client.until("latest", "7");
    client.value("(defn scale [n i32] i32 (- n))");
    client.until("latest", "-3");
}

fn broken_callers_are_all_listed(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defn scale [n i64] i64 n)\n(defn one [] i64 (scale 1))\n(defn two [] i64 (scale 2))",
    );
    let failure = client.eval("(defn scale [n i64 by i64] i64 (* n by))").failure("scale");
    let lines: Vec<_> = failure.diagnostics.iter().map(|diagnostic| diagnostic.line).collect();
    assert_eq!(lines, [2, 3]);
    assert_eq!(client.value("(+ (one) (scale 4))"), "5");
}

fn frames_and_stored_functions_keep_the_old_signature(project: &Project) {
    let source =
        LOOPING.replace("latest (step)", "latest (i64 (step))") + "(defvar kept (Fn [] i64))";
    let (_daemon, mut client) = project.start(&source.replace("(frame-boundary)", BURIED_BOUNDARY));
    client.value("(set kept step)");
    let note = client.eval("(defn step [] f64 2.5)").success().err();
    assert!(note.contains("old"), "{note}");
    next_frame(&mut client);
    assert_eq!(client.eval("latest (kept) (step)").success().values(), ["1", "1", "2.5"]);
    client.restart("restart-main");
    client.until("latest", "2");
}

fn globals_migrate_under_a_running_loop(project: &Project) {
    let more = "(defenum Mood Calm (Cross [level i32]))
                (defvar named (Map i64 (Option Ball))) (defvar mood Mood (Mood.Cross 3))
                (defconst slots i64 2) (defvar row (Array slots i32) [4 5]) (defvar count i32 -9)";
    let source = LOOPING.replace("i64 1)", "i64 (i64 favourite.speed))") + BALLS + more;
    let (_daemon, mut client) = project.start(&source);
    client.value("(push balls (Ball 1 2)) (put named 5 (Some (Ball 3 4)))");
    client.value(
        "(defstruct Ball [speed i64 mass f64 x i32]) (defvar favourite Ball) (defvar mood Mood)
         (defenum Mood Glad Calm (Cross [why string level i64]))
         (defconst slots i64 3) (defvar row (Array slots i32)) (defvar count i64)",
    );
    let reply = client.eval("balls favourite (get named 5) mood row count entries").success();
    let ball = |speed, x| format!("(Ball {{:speed {speed} :mass 0.0 :x {x}}})");
    let (all, named) = (format!("[{}]", ball(2, 1)), format!("(Some (Some {}))", ball(4, 3)));
    let expected = [&all, &ball(8, 7), &named, r#"(Mood.Cross "" 3)"#, "[4 5 0]", "-9", "1"];
    assert_eq!(reply.values(), expected);
    client.value("(set favourite.speed 5000000000) (dotimes [_ 100] (push balls favourite))");
    client.until("latest", "5000000000");
}

fn a_running_frame_is_an_obstacle_until_main_restarts(project: &Project) {
    let source = LOOPING.replace("latest (step)", "latest (i64 favourite.speed)") + BALLS;
    let (_daemon, mut client) = project.start(&source.replace("(frame-boundary)", BURIED_BOUNDARY));
    let code = "(defstruct Ball [speed i32 x i32])";
    let failure = client.eval(code).failure("`main`");
    assert!(failure.err.contains("restart-main"), "{}", failure.err);
    assert_eq!(client.value("favourite"), "(Ball {:x 7 :speed 8})");
    client.eval_restarting_main(code).success();
    let reply = client.eval("favourite latest entries").success();
    assert_eq!(reply.values(), ["(Ball {:speed 8 :x 7})", "8", "2"]);
}

fn pointers_to_deleted_fields_and_lost_values_are_obstacles(project: &Project) {
    let source = format!("{LOOPING}{BALLS}(defvar inside (Ptr i32)) (defvar big i64 5000000000)");
    let (_daemon, mut client) = project.start(&source);
    client.value("(push balls (Ball 1 2)) (set inside (addr (.speed (at balls 0))))");
    let code = "(defstruct Ball [x i32]) (defvar favourite Ball)";
    let placed = json!({"op": "eval", "code": code, "file": "edit.flan", "line": 7});
    assert_eq!(client.request(placed).failure("inside").diagnostics[0].line, 7);
    // Unwinding `main` would not help, so it is not unwound.
    client.eval_restarting_main(code).failure("inside");
    client.eval("(defvar big i32)").failure("big");
    assert_eq!(client.eval("(deref inside) big entries").values(), ["2", "5000000000", "1"]);
    client.value("(set inside nil)");
    assert_eq!(client.value(&format!("{code} balls")), "[(Ball {:x 1})]");
}

fn a_failed_initialiser_undoes_the_migration(project: &Project) {
    let (_daemon, mut client) = project.start(BALLS);
    let address = client.value("(push balls (Ball 1 2)) (addr favourite)");
    let grown = "(defstruct Ball [x i64 speed i64])";
    client.eval(&format!("{grown} (defvar bad Ball (at balls 5))")).failure("BoundsError");
    let reply = client.eval("(push balls favourite) balls (addr favourite) (size-of Ball)");
    let balls = "[(Ball {:x 1 :speed 2}) (Ball {:x 7 :speed 8})]";
    assert_eq!(reply.success().values(), ["()", balls, &address, "8"]);
    let good = format!("{grown} (defvar good Ball (at balls 1)) good");
    assert_eq!(client.value(&good), "(Ball {:x 7 :speed 8})");
}

fn an_undone_migration_keeps_nested_storage_whole(project: &Project) {
    let fields = "small (Vec i64) large (Vec i64) names (Map i64 i64) one (Ptr i64)";
    let (_daemon, mut client) = project.start(&format!(
        "(defstruct Bag [{fields}]) (defvar bag Bag)
         (defn churn [] ()
           (free bag.small) (free bag.one) (set bag.one (new 8))
           (dotimes [_ 3] (push bag.small 9))
           (set (at bag.large 0) -1) (remove bag.names 1) (put bag.names 2 20)
           (dotimes [i 100000] (push bag.large i) (put bag.names (+ i 5) i)))"
    ));
    client.value(
        "(dotimes [i 3] (push bag.small i)) (dotimes [i 500] (push bag.large i))
         (put bag.names 1 10) (set bag.one (new 7))",
    );
    let grown = format!("(defstruct Bag [id i64 {fields}])");
    let bad = format!("{grown} (defvar bad i64 (do (churn) (at bag.small 5)))");
    client.eval(&bad).failure("BoundsError");
    let state = "bag.small (at bag.large 0) (len bag.large) (unwrap (get bag.names 1))
                 (len bag.names) (deref bag.one)";
    assert_eq!(client.eval(state).success().values(), ["[0 1 2]", "0", "500", "10", "1", "7"]);
    let good = format!("{grown} (defvar good i64 (do (churn) (len bag.large))) good bag.small");
    assert_eq!(client.eval(&good).success().values(), ["Bag", "good", "100500", "[9 9 9]"]);
}

fn a_local_pointer_is_an_obstacle(project: &Project) {
    let (_daemon, mut client) = project.start(&format!(
        "{BALLS}(defn find-speed [] (Ptr i32) (addr favourite.speed))
         (defn main [] ()
           (let [speed (find-speed)] (while true (+= (deref speed) 0) (sleep-ms 1) {BURIED_BOUNDARY})))"
    ));
    let failure = client.eval("(defstruct Ball [speed i32 x i32])").failure("speed");
    assert!(failure.err.contains("main"), "{}", failure.err);
}

fn a_layout_change_waits_for_a_suspended_evaluation(project: &Project) {
    let (_daemon, mut client) = project.start(BALLS);
    let code = "(restart-case (at balls 3) (skip [] favourite)) favourite.speed";
    let id = client.send(json!({"op": "eval", "code": code, "break": 1}));
    client.stopped(1);
    let change = client.send(json!({"op": "eval", "code": "(defstruct Ball [speed i32 x i32])"}));
    client.wait_for(&change, |message| message.has("waiting-for-frame"));
    client.restart("skip");
    assert_eq!(client.finish(&id).success().values(), ["(Ball {:x 7 :speed 8})", "8"]);
    client.finish(&change).success();
    assert_eq!(client.value("favourite"), "(Ball {:speed 8 :x 7})");
}
