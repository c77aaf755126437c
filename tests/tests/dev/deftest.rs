//! `deftest`, under `flan test` and in a live program.

use flan_tests::live::{Client, json};
use flan_tests::manual::{blocks, follow_console, page};
use flan_tests::{Output, Run};

use crate::project::{LOOPING, Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [a_live_program_runs_its_tests],
    ONCE: [
        each_failure_is_kept_to_its_own_test,
        a_comparison_shows_its_values,
        leaks_are_reported,
        tests_are_checked_but_not_built,
        what_no_test_reaches_is_only_checked,
        a_broken_test_holds_up_no_change,
        the_manuals_example_runs,
    ],
}

fn flan_test(project: &Project, source: &str, options: &[&str]) -> Output {
    project.write("main.flan", source);
    project.flan().args(["test", "main.flan"]).args(options).run()
}

/// The lines about one test.
#[track_caller]
fn report_of(output: &Output, name: &str) -> String {
    let mut lines =
        output.stdout.lines().skip_while(|line| line.split_whitespace().nth(1) != Some(name));
    let first = lines.next().unwrap_or_else(|| panic!("{name} is not in {output}"));
    lines.take_while(|line| line.starts_with(' ')).fold(first.into(), |all, line| all + "\n" + line)
}

fn each_failure_is_kept_to_its_own_test(project: &Project) {
    project.write("shapes.flan", "(defn- side [] i64 2) (deftest side (assert (= (side) 2)))");
    let source = r#"
        (import shapes "shapes.flan")
        (import thread "std:thread")
        (defextern c-exit "exit" [status i32] ())
        (defvar runs i64 1)
        (defn deep [n i64] i64 (+ 1 (deep (+ n 1))))
        (defn fail [n i64] () (assert (> n 0)))
        (defn main [] () (println "main ran"))
        (deftest first "It has a doc string." (+= runs 1) (return) (assert false))
        (deftest bounds (at [1] runs))
        (deftest pointer (println (deref (the (Ptr i64) nil))))
        (deftest overflow (deep 0))
        (deftest exits (exit 0))
        (deftest exits-in-c (c-exit 0))
        (deftest on-a-thread (thread/join (thread/spawn fail 0)))
        (deftest freed (let [p (new 1)] (free p) (println (deref p))))
        (deftest last (assert (= runs 1)) (assert (none? (read-line))))"#;
    let output = flan_test(project, source, &[]);
    for (name, why) in [
        ("bounds", "BoundsError"),
        ("pointer", "bad pointer"),
        ("overflow", "stack overflow"),
        ("exits", "exited with status 0"),
        ("exits-in-c", "exited with status 0"),
        ("on-a-thread", "left: 0"),
        ("freed", "freed"),
    ] {
        let report = report_of(&output, name);
        assert!(
            report.starts_with("FAIL") && report.split_once('\n').unwrap().1.contains(why),
            "{report}"
        );
    }
    assert!(
        output.stdout.ends_with("ok   last\nok   shapes/side\n3 passed, 7 failed\n"),
        "{output}"
    );
    assert!(!output.stdout.contains("main ran") && output.code() == Some(1), "{output}");

    let output = flan_test(project, source, &["st"]).success();
    assert_eq!(output, "ok   first\nok   last\n2 passed, 0 failed\n");
    let refusal = flan_test(project, source, &["--filter", "nope"]).failure(1);
    assert!(refusal.contains("no test's name matches `nope`"), "{refusal}");
    let endless = "(defn spin [] () (while true)) (deftest endless (spin))";
    let endless = flan_test(project, endless, &["--timeout", "1"]);
    assert!(endless.stdout.contains("still running after 1 s") && endless.code() == Some(1));
    let unready =
        flan_test(project, "(defvar x i64 (at [1] (+ 1 (len (args))))) (deftest a x)", &[]);
    assert!(unready.failure(1).contains("globals cannot be initialised"));
}

fn a_comparison_shows_its_values(project: &Project) {
    let output = flan_test(
        project,
        r#"(defstruct P [x i64 name string])
           (defvar calls i64)
           (defn next [] i64 (+= calls 1) calls)
           (defn expect [got $t wanted $t] () (assert (= got wanted) "they differ"))
           (defmacro five [] (expect 1 1) `5)
           (deftest structs (assert (= (P 1 "a") (P 1 "b"))))
           (deftest chain (assert (< (next) (next) (- (five) 4))))
           (deftest negated (assert (and (= 1 1) (not (= "x" "x")))))
           (deftest helper (expect [1.5] [2.5]))
           (deftest bound (assert (let [n 2] (not (or (< n 0) (= n 2))))))
           (deftest large
             (let [all (zero (Array 500 P)) others all]
               (set (.name (at all 400)) "up") (set (.name (at others 400)) "us")
               (assert (= all others))))
           (deftest handled (handler-case (expect 1 2) (_ [] ())) (assert (zero? 1)))"#,
        &[],
    );
    let values = |name| {
        let report = report_of(&output, name);
        let lines = report.lines().skip(2).take_while(|line| !line.contains("-->"));
        Vec::from_iter(lines.map(str::trim)).join(", ")
    };
    assert_eq!(values("structs"), r#"left: (P {:x 1 :name "a"}), right: (P {:x 1 :name "b"})"#);
    assert_eq!(values("chain"), "value 1: 1, value 2: 2, value 3: 1");
    assert_eq!(values("negated"), r#"left: "x", right: "x""#);
    assert_eq!(values("helper"), "left: [1.5], right: [2.5]");
    assert_eq!(values("bound"), "left: 2, right: 2");
    let large = values("large");
    assert!(large.ends_with(r#"at [400].name[1]:, left: "up", right: "us""#), "{large}");
    assert_eq!(values("handled"), "");
}

fn leaks_are_reported(project: &Project) {
    let source = "(defstruct Node [next (Ptr Node)])
        (defvar kept (Vec (Ptr Node)))
        (deftest loses (dotimes [_ 3] (new (Node nil))))
        (deftest keeps (push kept (new (Node (new (Node nil))))))
        (deftest frees (let [text (format \"{}\" 1)] (defer (free text)) (assert (= (len [1 2]) 2))))";
    let expected = "ok   loses\n     leaked 3 blocks of Node, 24 bytes, allocated at main.flan:3:39\n\
                    ok   keeps\nok   frees\n3 passed, 0 failed, 1 leaked memory\n";
    assert_eq!(flan_test(project, source, &[]).success(), expected);
    let denied = flan_test(project, source, &["--deny-leaks"]);
    assert!(
        denied.stdout.ends_with("2 passed, 1 failed\n") && denied.code() == Some(1),
        "{denied}"
    );
}

fn tests_are_checked_but_not_built(project: &Project) {
    let main = "(defn main [] () (println 1))\n";
    let ir_of = |source: &str| {
        project.write("main.flan", source);
        project.flan().args(["build", "--emit=ir", "main.flan"]).run().success()
    };
    let broken = format!("{main}(deftest main\n  (assert (= (missing) 1)))\n");
    assert_eq!(ir_of(main), ir_of(&broken));
    for command in ["check", "test"] {
        let errors = project.flan().args([command, "main.flan"]).run().failure(1);
        assert!(errors.contains("unknown function `missing`"), "{errors}");
    }
    project.flan().args(["fmt", "--check", "main.flan"]).run().success();
    let twice = flan_test(project, "(deftest a) (deftest a)", &[]).failure(1);
    assert!(twice.contains("defined twice"), "{twice}");
    // A program's own macro hides the form.
    let own = "(defmacro deftest [name] `(defn ~name [] () (println 2))) (deftest main)";
    project.write("main.flan", own);
    assert_eq!(project.flan().arg("main.flan").run().success(), "2\n");
}

/// Each test's name and outcome.
fn outcomes(client: &mut Client, filter: &str) -> String {
    let reply = client.request(json!({"op": "test", "filter": filter})).success();
    let results = reply.0.iter().filter(|message| !message.test.is_empty());
    Vec::from_iter(results.map(|it| format!("{} {}", it.test, it.outcome))).join(", ")
}

fn a_live_program_runs_its_tests(project: &Project) {
    let (_daemon, mut client) = project.start(&format!(
        "{LOOPING}(deftest step (assert (= (step) 2))) (deftest exits (exit 3))
         (deftest state (assert (= entries 1)))"
    ));
    next_frame(&mut client);
    assert_eq!(outcomes(&mut client, ""), "step failed, exits failed, state passed");
    let output = project.flan().args(["test", "--live", "step"]).run();
    assert!(output.stdout.contains("left: 1") && output.code() == Some(1), "{output}");
    assert_eq!(client.value("(defn step [] i64 2) (deftest exits)"), "exits");
    assert_eq!(outcomes(&mut client, ""), "step passed, state passed, exits passed");
    next_frame(&mut client);
}

fn a_broken_test_holds_up_no_change(project: &Project) {
    let source =
        |helper: &str| format!("{LOOPING}{helper}\n(deftest uses (helper))\n(deftest other)");
    let (daemon, mut client) = project.start(&source("(defn helper [] ())"));
    assert_eq!(outcomes(&mut client, "uses"), "uses passed");
    client.value("(defn helper [n i64] ())");
    client.request(json!({"op": "test"})).failure("`helper` takes");
    assert_eq!(outcomes(&mut client, "other"), "other passed");
    client.eval("(deftest typo (missing))").failure("unknown function `missing`");

    project.write("main.flan", source("(deftest saved (assert false))"));
    daemon.wait_for_terminal("applied");
    assert_eq!(outcomes(&mut client, "saved"), "saved failed");

    let id = client.send(json!({"op": "test", "name": "saved", "break": 1}));
    assert_eq!(client.stopped(1).backtrace[0].function, "saved");
    client.restart("abandon");
    assert!(client.finish(&id).has("test-failed"));
}

fn the_manuals_example_runs(project: &Project) {
    let page = page("tests.md");
    project.write("shapes.flan", blocks(&page, "lisp")[0]);
    follow_console(project, &page);
}

fn what_no_test_reaches_is_only_checked(project: &Project) {
    let source = r#"
        (defstruct Box [n i64])
        (defgeneric size [x $t] i64)
        (defmethod size [x Box] i64 (by-method x.n))
        (defn by-method [n i64] i64 (* n 2))
        (defn by-generic [] i64 30)
        (defn total [x $t] i64 (+ (size x) (by-generic)))
        (defn by-table [] i64 400)
        (defvar table (Fn [] i64) by-table)
        (defn by-initialiser [] i64 5000)
        (defvar first i64 (by-initialiser))
        (defn step [] () (yield))
        (defn script [] () (step))
        (deftest sum (assert (= (+ (total (Box 1)) (table) first) 5432)))
        (deftest yields (let [c (coroutine script)] (assert (resume c)) (assert (not (resume c))) (free c)))
        (defn main [] () (while true (frame-boundary)))"#;
    assert!(flan_test(project, source, &[]).success().ends_with("2 passed, 0 failed\n"));
    assert!(flan_test(project, source, &["sum"]).success().ends_with("1 passed, 0 failed\n"));
    let errors = flan_test(project, &format!("{source} (defn unreached [] i64 nowhere)"), &[]);
    assert!(errors.failure(1).contains("nowhere"));
}
