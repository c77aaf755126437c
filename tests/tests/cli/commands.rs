//! What each command and option does.

use std::fs;
use std::process::Command;

use flan_tests::Run;
use serde_json::Value;

use crate::{HELLO, with_main};

#[test]
fn runs_a_file_with_or_without_the_command() {
    let sandbox = with_main(HELLO);
    for words in [
        &["run", "main.flan", "--", "-a", "b"][..],
        &["main.flan", "--", "-a", "b"],
        &["--backend=x86", "main.flan", "--", "-a", "b"],
        &["--backend", "x86", "run", "main.flan", "--", "-a", "b"],
        &["main.flan", "--llvm", "--", "-a", "b"],
    ] {
        assert_eq!(sandbox.flan().args(words).run().success(), "hello [\"-a\" \"b\"]\n");
    }
}

#[test]
fn running_and_building_need_no_other_program() {
    let sandbox = with_main("(defn main [] i32 (println (sin 0.0)) 3)");
    let output = sandbox.flan().env("PATH", "").arg("main.flan").run();
    assert_eq!((output.code(), output.stdout.as_str()), (Some(3), "0.0\n"));
    sandbox.flan().env("PATH", "").args(["build", "main.flan"]).run().success();
    let output = Command::new(sandbox.path().join("main")).run();
    assert_eq!((output.code(), output.stdout.as_str()), (Some(3), "0.0\n"));
}

#[test]
fn usage_errors_exit_with_2_and_others_with_1() {
    let sandbox = with_main(HELLO);
    assert!(sandbox.flan().arg("biuld").run().failure(2).contains("build"));
    assert!(
        sandbox.flan().args(["run", "--fast", "main.flan"]).run().failure(2).contains("--fast")
    );
    assert!(sandbox.flan().arg("gone.flan").run().failure(1).contains("cannot read gone.flan"));
    assert!(sandbox.flan().args(["--backend=z80", "main.flan"]).run().failure(1).contains("z80"));
    assert!(with_main("").flan().arg("main.flan").run().failure(1).contains("no `main`"));
}

#[test]
fn emits_each_stage() {
    let sandbox = with_main(HELLO);
    let emit =
        |kind: &str| sandbox.flan().args(["build", "main.flan", "--emit", kind]).run().success();
    let module = flan_plugin_api::ir::parse(&emit("ir")).expect("the IR reads back");
    assert!(module.symbols.iter().any(|symbol| symbol.name == "flan.main"));
    assert!(
        emit("asm").lines().any(|line| line.contains("call") && line.contains("flan_write_string"))
    );
    assert!(emit("llvm-ir").contains("define "));
    assert_eq!(emit("backend-ir"), emit("asm"));
    let of_llvm = ["build", "main.flan", "--llvm", "--emit=backend-ir"];
    assert_eq!(sandbox.flan().args(of_llvm).run().success(), emit("llvm-ir"));
    emit("obj");
    assert!(fs::read(sandbox.path().join("main.o")).unwrap().starts_with(b"\x7fELF"));
}

#[test]
fn timings_name_each_phase() {
    let output = with_main(HELLO).flan().args(["--timings", "main.flan"]).run();
    let phases: Vec<_> = output.stderr.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(
        phases,
        ["backend", "read", "check", "lower", "optimize", "codegen", "link", "load", "total"]
    );
}

#[test]
fn check_reports_every_error_as_json() {
    let sandbox = with_main("(defn a [] i64 x)\n(defn b [] ()\n  (+ 1 true))\n");
    let output = sandbox.flan().args(["check", "main.flan", "--message-format=json"]).run();
    assert_eq!(output.code(), Some(1));
    let errors: Vec<Value> =
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let places: Vec<_> = errors
        .iter()
        .map(|error| format!("{}:{}:{}", error["file"], error["line"], error["column"]))
        .collect();
    assert_eq!(places[0], "\"main.flan\":1:16");
    assert!(places[1].starts_with("\"main.flan\":3:"), "{places:?}");
    assert!(errors.iter().all(|error| error["hint"].is_string()));
}

#[test]
fn the_expansion_is_a_program_that_does_the_same() {
    let sandbox = with_main(
        "(link \"m\")
         (defmacro swap! [a b] `(let [t# ~a] (set ~a ~b) (set ~b t#)))
         (defmacro defanswer [name] `(defn ~name [] i64 42))
         (defanswer answer)
         (defn main [] () (let [x 1 y (answer)] (swap! x y) (println x y \"a\\n\\u{7}\")))",
    );
    let expansion = sandbox.flan().args(["expand", "main.flan"]).run().success();
    assert!(
        expansion.contains("(defn answer [] i64 42)") && !expansion.contains("(swap! x y)"),
        "{expansion}"
    );
    sandbox.write("expanded.flan", expansion);
    assert_eq!(sandbox.flan().arg("expanded.flan").run().success(), "42 1 a\n\u{7}\n");
}

#[test]
fn bounds_checks_can_be_left_out() {
    let sandbox = with_main(
        "(defn main [] () (let [xs [1 2 3]] (println (at (slice xs 0 1) (+ 2 (len (args)))))))",
    );
    assert!(sandbox.flan().arg("main.flan").run().failure(1).contains("BoundsError"));
    assert_eq!(sandbox.flan().args(["--no-bounds-checks", "main.flan"]).run().success(), "3\n");
}

#[test]
fn a_checkout_loads_the_real_plugins() {
    let listed = with_main("").flan().args(["backends", "--json"]).run().success();
    let listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
    for name in ["x86", "llvm"] {
        let backend = listed.iter().find(|backend| backend["name"] == name).expect(name);
        assert!(backend["path"].as_str().unwrap().ends_with(&format!("libflan_backend_{name}.so")));
    }
}

#[test]
fn a_missing_symbol_or_library_is_an_error_at_its_form() {
    let errors = with_main("\n(defextern f \"no_such_function\" [] ())\n(defn main [] () (f))")
        .flan()
        .arg("main.flan")
        .run()
        .failure(1);
    assert!(errors.contains("no_such_function") && errors.contains("main.flan:2:1"), "{errors}");
    let errors = with_main("(link \"nowhere\")\n(defn main [] () ())")
        .flan()
        .arg("main.flan")
        .run()
        .failure(1);
    assert!(errors.contains("nowhere") && errors.contains("main.flan:1:7"), "{errors}");
}

#[test]
fn output_does_not_depend_on_the_number_of_threads() {
    let functions = (0..3000).map(|n| {
        let (byte, next) = (n % 256, (n * 7 + 1) % 3000);
        format!(
            "(defn f{n} [xs [i64]] i64 (println \"f{n}\" (Some (u8 {byte}))) \
             (sort xs) (+ (at xs {n}) (f{next} xs)))\n"
        )
    });
    let calls: String = (0..3000).map(|n| format!("(f{n} xs)")).collect();
    let sandbox = with_main(
        functions.collect::<String>() + &format!("(defn main [] () (let [xs [1]] {calls}))"),
    );
    let built = ["1", "2", "7"].map(|threads| {
        sandbox
            .flan()
            .env("RAYON_NUM_THREADS", threads)
            .args(["build", "main.flan"])
            .run()
            .success();
        fs::read(sandbox.path().join("main")).unwrap()
    });
    assert!(built[0] == built[1] && built[1] == built[2]);
}

/// The optimiser frees functions between its rounds, and this many make several.
#[test]
fn a_function_that_was_inlined_early_is_still_there_for_a_late_use() {
    const COUNT: usize = 4500;
    // A third are also named by data, and a third by a function that is itself inlined.
    let functions = (0..COUNT).map(|n| {
        let far = (n + COUNT / 2) % COUNT;
        let other = match n % 3 {
            0 => format!("(defvar other{n} (Fn [i64] i64) small{far})"),
            1 => format!("(defn other{n} [x i64] i64 (apply small{far} x))"),
            _ => format!(
                "(defn other{n} [x i64] i64 (if (> x 0) (other{n} (- x 1)) (small{far} 1)))"
            ),
        };
        format!(
            "(defn small{n} [x i64] i64 (+ x {n})) {other}
             (defn large{n} [] () (println (small{n} 1) (other{n} 1)))\n"
        )
    });
    let calls = String::from_iter((0..COUNT).map(|n| format!("(large{n})")));
    let sandbox = with_main(format!(
        "(defn apply [f (Closure [i64] i64) x i64] i64 (f x)) {} (defn main [] () {calls})",
        String::from_iter(functions)
    ));
    let line = |n: usize| format!("{} {}\n", n + 1, (n + COUNT / 2) % COUNT + 1);
    let expected = String::from_iter((0..COUNT).map(line));
    for arguments in [&["run"][..], &["run", "--dev-build"]] {
        assert_eq!(sandbox.flan().args(arguments).arg("main.flan").run().success(), expected);
    }
}

#[test]
fn prints_completions() {
    assert!(
        with_main("")
            .flan()
            .args(["completions", "bash"])
            .run()
            .success()
            .contains("--no-bounds-checks")
    );
}
