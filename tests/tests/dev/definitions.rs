//! Sending definitions: what changes, what stays, and that a failure changes nothing.

use flan_tests::live::{Client, Daemon, Resources, json};

use crate::project::{LOOPING, Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [
        a_running_loop_calls_the_new_body,
        a_running_loop_and_its_callee_change_together,
        an_edit_back_to_the_first_text_is_applied,
        new_names_are_usable_at_once,
        a_global_keeps_its_value_and_its_address,
        a_constant_changes_in_running_frames,
        generic_instances_are_rebuilt,
        a_macros_users_are_rebuilt,
        a_macro_does_not_touch_the_programs_globals,
        a_call_that_was_sent_again_goes_with_its_form,
        stored_functions_run_the_new_body,
        a_function_pointer_held_by_c_runs_the_new_body,
        a_failed_check_changes_nothing,
        a_failed_initialiser_changes_nothing,
        a_file_can_be_loaded_twice,
        restarting_main_runs_the_changed_program,
        superseded_modules_are_unloaded,
        a_module_stays_while_a_frame_is_in_it,
        code_that_a_c_thread_runs_stays_loaded,
        added_names_take_few_mappings_and_no_descriptors,
    ],
    WITH_DEBUG: [modules_for_a_debugger_come_and_go_too],
}

fn a_running_loop_calls_the_new_body(project: &Project) {
    let (_daemon, mut client) = project.start(LOOPING);
    assert_eq!(client.value("latest"), "1");
    let reply = client.eval("(defn step [] i64 2) (step)").success();
    assert_eq!(reply.values(), ["step", "2"]);
    assert_eq!(reply.err(), "");
    client.until("latest", "2");
    assert_eq!(client.value("entries"), "1");
}

fn a_running_loop_and_its_callee_change_together(project: &Project) {
    let (_daemon, mut client) = project.start(LOOPING);
    let changed = LOOPING.replace("i64 1)", "i64 5)").replace("latest (step)", "latest (- (step))");
    client.value(&changed);
    client.until("latest", "-5");
    assert_eq!(client.value("entries"), "1");
}

fn an_edit_back_to_the_first_text_is_applied(project: &Project) {
    let (_daemon, mut client) = project.start(LOOPING);
    for result in ["2", "1", "2", "1"] {
        assert_eq!(client.value(&format!("(defn step [] i64 {result}) (step)")), result);
    }
}

fn new_names_are_usable_at_once(project: &Project) {
    let (_daemon, mut client) = project.start(LOOPING);
    assert_eq!(client.value("(defvar answer i64 42) answer"), "42");
    client.value("(defn double [n i64] i64 (* 2 n))");
    client.value("(defvar derived i64 (double answer)) (defn step [] i64 (double derived))");
    client.until("latest", "168");
    client.value("(defn double [n i64] i64 (+ n 1))");
    client.until("latest", "85");
}

fn a_global_keeps_its_value_and_its_address(project: &Project) {
    let (_daemon, mut client) = project.start("(defvar built i64 42)");
    client.value("(defvar added i64 42)");
    for name in ["built", "added"] {
        let address = client.value(&format!("(set {name} 7) (addr {name})"));
        client.value(&format!("(defvar {name} i64 43) (defn read [] i64 {name})"));
        assert_eq!(client.value(&format!("(addr {name})")), address);
        assert_eq!(client.value("(read)"), "7");
    }
}

fn a_constant_changes_in_running_frames(project: &Project) {
    let constants = "(defconst speed i64 2) (defconst twice i64 (* 2 speed))";
    let source = LOOPING.replace("latest (step)", "latest (+ speed twice)") + constants;
    let (_daemon, mut client) = project.start(&source);
    assert_eq!(client.value("latest"), "6");
    client.value("(defconst speed i64 10)");
    client.until("latest", "30");
}

fn generic_instances_are_rebuilt(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defn pick [a $t b $t] $t a)
         (defn whole [] i64 (pick 1 2))
         (defn real [] f64 (pick 1.5 2.5))",
    );
    assert_eq!(client.value("(pick true false)"), "true");
    client.value("(defn pick [a $t b $t] $t b)");
    let reply = client.eval("(whole) (real) (pick true false)").success();
    assert_eq!(reply.values(), ["2", "2.5", "false"]);
}

fn a_macros_users_are_rebuilt(project: &Project) {
    let source = LOOPING.replace("i64 1)", "i64 (scaled 3))");
    let helper = "(defn factor [] i64 2) (defmacro scaled [x] `(* ~(factor) ~x))";
    let (_daemon, mut client) = project.start(&(source + helper));
    assert_eq!(client.value("latest"), "6");
    client.value("(defn factor [] i64 5)");
    client.until("latest", "15");
    client.value("(defmacro scaled [x] `(- ~x))");
    client.until("latest", "-3");
    let expansion = client.request(json!({"op": "macroexpand", "code": "(scaled 4)"})).first();
    assert_eq!(expansion.expansion.trim(), "(- 4)");
}

fn a_macro_does_not_touch_the_programs_globals(project: &Project) {
    let shared = "(defvar bumps i64 100) (defn bump [] i64 (+= bumps 1) (clamp bumps 0 1000))";
    let (_daemon, mut client) = project.start(&format!("{LOOPING}{shared}"));
    assert_eq!(client.value("(bump)"), "101");
    client.value("(defmacro bumped [] `(+ ~(bump) ~(clamp 50 0 10)))");
    assert_eq!(client.value("(defn step [] i64 (bumped)) (step)"), "111");
    assert_eq!(client.value("bumps"), "101");
}

fn a_call_that_was_sent_again_goes_with_its_form(project: &Project) {
    let rest = "(defmacro counter [name] `(defvar ~name i64)) (defn main [] ())";
    let (daemon, mut client) = project.start(&format!("{rest} (counter hits)"));
    client.value("(counter  hits)");
    client.value("(defmacro counter [name] `(do (defvar ~name i64) (defn get-it [] i64 ~name)))");
    project.write("main.flan", rest);
    daemon.wait_for_terminal("removed hits, get-it");
    client.eval("(get-it)").failure("get-it");
}

fn stored_functions_run_the_new_body(project: &Project) {
    let (_daemon, mut client) =
        project.start("(defn built [] i64 1) (defvar first (Fn [] i64) built)");
    client.value("(defn added [] i64 2) (defvar second (Fn [] i64) added)");
    client.value("(defn built [] i64 10) (defn added [] i64 20)");
    assert_eq!(client.value("(+ (first) (second))"), "30");
    assert_eq!(client.value("(and (= first built) (= second added))"), "true");
}

fn a_function_pointer_held_by_c_runs_the_new_body(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defextern on-signal "signal" [number i32 handler (Fn [i32] ())] (Ptr ()))
           (defextern raise "raise" [number i32] i32)
           (defvar seen i64)"#,
    );
    // SIGWINCH.
    client.value("(defn handle [_ i32] () (set seen 1)) (on-signal 28 handle)");
    for version in 2..6 {
        client.value(&format!("(defn handle [_ i32] () (set seen {version}))"));
        assert_eq!(client.value("(raise 28) seen"), version.to_string());
    }
}

fn a_failed_check_changes_nothing(project: &Project) {
    let (_daemon, mut client) = project.start(LOOPING);
    let code = "(defn step [] i64 2) (defvar fresh i64 1)\n(defn broken [] i64\n  (missing))";
    let request = json!({"op": "eval", "code": code, "file": "edit.flan", "line": 20, "column": 3});
    let reply = client.request(request);
    assert!(reply.values().is_empty());
    let failure = reply.failure("missing");
    let diagnostic = &failure.diagnostics[0];
    assert!(diagnostic.file.ends_with("edit.flan") && !failure.ex.is_empty(), "{failure:?}");
    assert_eq!((diagnostic.line, diagnostic.column), (22, 4));
    assert_eq!(client.value("(step)"), "1");
    client.eval("fresh").failure("fresh");
}

fn a_failed_initialiser_changes_nothing(project: &Project) {
    let source = format!("{LOOPING}(defvar zero-divisor i64) (defconst limit i64 5)");
    let (_daemon, mut client) = project.start(&source);
    let reply = client.eval(
        "(defn step [] i64 2) (defconst limit i64 6)
         (defvar good i64 7)
         (defvar bad i64 (do (set entries 50) (/ good zero-divisor)))
         (set entries 99)",
    );
    assert!(reply.values().is_empty() && reply.err().contains("side effects"), "{reply:?}");
    reply.failure("DivideByZero");
    assert_eq!(client.eval("(step) limit entries").success().values(), ["1", "5", "50"]);
    client.eval("good").failure("good");
    let again = client.eval(r#"(defvar good string "other") (defvar bad i64) good bad"#).success();
    assert_eq!(again.values()[2..], [r#""other""#, "0"]);

    client.value("(defvar kept (Fn [] i64))");
    let stores = "(defn lost [] i64 77) (defvar worse i64 (do (set kept lost) (/ 1 zero-divisor)))";
    client.eval(stores).failure("DivideByZero");
    assert_eq!(client.value("(kept)"), "77");
}

fn a_file_can_be_loaded_twice(project: &Project) {
    let (_daemon, mut client) = project.start(LOOPING);
    let text =
        "(defstruct Point [x i64]) (defvar point Point (Point 42)) (defn step [] i64 point.x)";
    let path = project.write("more.flan", text);
    let by_path = client.request(json!({"op": "load-file", "file-path": path})).success();
    assert_eq!(by_path.values(), ["Point", "point", "step"]);
    client.value("(set point.x 8)");
    client.request(json!({"op": "load-file", "file": text, "file-path": path})).success();
    client.request(json!({"op": "load-file", "file-path": "main.flan"})).success();
    assert_eq!(client.eval("point.x (step) entries").success().values(), ["8", "1", "1"]);
    client.request(json!({"op": "load-file", "file-path": "absent.flan"})).failure("absent.flan");
}

fn restarting_main_runs_the_changed_program(project: &Project) {
    let (daemon, mut client) =
        project.start(r#"(defvar runs i64) (defn main [] () (+= runs 1) (println "first" runs))"#);
    daemon.wait_for_terminal("first 1");
    let code = r#"(defn main [] () (+= runs 1) (println "second" runs))"#;
    client.eval_restarting_main(code).success();
    daemon.wait_for_terminal("second 2");
}

fn superseded_modules_are_unloaded(project: &Project) {
    let (_daemon, mut client) = project.start("");
    churn_leaves_nothing(&mut client);
}

fn churn_leaves_nothing(client: &mut Client) {
    let pid = client.program_pid();
    let mut churn = |rounds| {
        for round in 0..rounds {
            client.value(&format!("(defn label [] string \"{round}\") (label)"));
        }
        client.value("(label)");
        Resources::of(pid)
    };
    let (before, after) = (churn(5), churn(40));
    assert!(
        after.mappings < before.mappings + 20 && after.descriptors < before.descriptors + 5,
        "{before:?}, then {after:?}"
    );
}

fn a_module_stays_while_a_frame_is_in_it(project: &Project) {
    let (_daemon, mut client) = project.start(&format!("{LOOPING}(defvar leave bool)"));
    let waiting = "(defn step [] i64
                     (defer (set entries 77))
                     (while (not leave) (+= frames 1) (set latest 2) (sleep-ms 1) (frame-boundary))
                     3)";
    client.value(waiting);
    client.until("latest", "2");
    assert!(client.eval("(defn step [] i64 4)").success().err().contains("`step`"));
    next_frame(&mut client);
    client.value("(set leave true)");
    client.until("latest", "4");
    assert_eq!(client.value("entries"), "77");
}

fn code_that_a_c_thread_runs_stays_loaded(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defextern start-thread "pthread_create"
             [thread (Ptr u64) options (Ptr ()) body (Fn [(Ptr ())] (Ptr ())) argument (Ptr ())] i32)
           (defextern join-thread "pthread_join" [thread u64 result (Ptr ())] i32)
           (defstruct Item [a i64])
           (defvar item Item) (defvar thread u64) (defvar turns i64) (defvar leave bool)"#,
    );
    client.value(
        "(defn work [_ (Ptr ())] (Ptr ())
           (while (not leave) (+= turns 1) (sleep-ms 1) (frame-boundary))
           nil)
         (start-thread (addr thread) nil work nil)",
    );
    client.until("(> turns 0)", "true");
    client.value("(defn work [_ (Ptr ())] (Ptr ()) nil)");
    client.value("(defstruct Item [b i64 a i64])");
    client.value("(set turns 0)");
    client.until("(> turns 3)", "true");
    client.value("(set leave true) (join-thread thread nil) (defn noop [] ())");
}

fn modules_for_a_debugger_come_and_go_too(project: &Project) {
    project.write("main.flan", LOOPING);
    let daemon = Daemon::start(project.dev().args(["main.flan", "--debug"]));
    churn_leaves_nothing(&mut daemon.connect());
}

fn added_names_take_few_mappings_and_no_descriptors(project: &Project) {
    let (_daemon, mut client) = project.start("(defvar base i64 7) (defn g0 [] i64 base)");
    let pid = client.program_pid();
    let mut add = |names: std::ops::Range<i32>| {
        for name in names {
            client.value(&format!("(defn g{name} [] i64 (+ 1 (g{})))", name - 1));
        }
        Resources::of(pid)
    };
    let (before, after) = (add(1..5), add(5..45));
    assert!(
        after.mappings < before.mappings + 2 * 40 + 20 && after.descriptors <= before.descriptors,
        "{before:?}, then {after:?}"
    );
    let mappings = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    assert!(!mappings.contains(" rwx"), "{mappings}");

    client.value(r#"(defvar words (Array 2 string) ["a" "b"]) (defvar kept (Fn [] i64) g43)"#);
    client.value("(defn g43 [] i64 (+ (i64 (pow 2.0 (f64 base))) (g42)))");
    let reply = client.eval(r#"(g44) (kept) words (format "{}" (g1))"#).success();
    assert_eq!(reply.values(), ["178", "177", r#"["a" "b"]"#, r#""8""#]);
    client.value("(defn g42 [] i64 (/ 1 (- base 7)))");
    client.eval("(g44)").failure("frame 2: g44");
}
