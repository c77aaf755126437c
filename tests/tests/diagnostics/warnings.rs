//! Warnings: where they are given, where they are not, and what their fixes lead to.

use std::fs;

use flan_tests::binaries::repository;
use flan_tests::fixes::check;
use flan_tests::{Run, Sandbox, manual};

use crate::fixes::assert_mended;

/// Each line that must have a warning ends in `;!` and a part of its message.
fn assert_warned(sandbox: &Sandbox, program: &str) {
    sandbox.write("main.flan", program);
    let marked =
        (1..).zip(program.lines()).filter_map(|(n, it)| Some((n, it.split_once(";! ")?.1)));
    let (expected, found) = (Vec::from_iter(marked), check(sandbox, "main.flan"));
    let is_as_marked = found.len() == expected.len()
        && found.iter().zip(&expected).all(|(found, &(line, part))| {
            found.severity == "warning" && found.line == line && found.message.contains(part)
        });
    let found = Vec::from_iter(found.iter().map(|it| (it.line, &it.message)));
    assert!(is_as_marked, "expected {expected:?}\nfound {found:?}");
}

#[test]
fn each_kind_is_found_and_its_near_misses_are_not() {
    assert_warned(&Sandbox::new(), include_str!("warnings.flan"));
}

#[test]
fn they_stop_nothing_and_follow_the_errors() {
    let sandbox = Sandbox::new();
    sandbox.write("lib.flan", "(defn one [] i64 (let [spare 2] 1))\n(deftest t (= (one) 1))");
    let program = "(import lib \"lib.flan\")\n(defn main [] () (println (lib/one)))\n";
    sandbox.write("main.flan", program);
    let checked = sandbox.flan().args(["check", "main.flan"]).run();
    assert_eq!((checked.code(), checked.stdout.as_str()), (Some(0), ""));
    assert!(
        checked.stderr.starts_with("warning: `spare` is never used\n --> lib.flan:1:24"),
        "{checked}"
    );
    let run = sandbox.flan().arg("main.flan").run();
    assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("1\n", ""));

    sandbox.write("main.flan", format!("{program}(defn f [] i64 nope)"));
    let found = Vec::from_iter(check(&sandbox, "main.flan").into_iter().map(|it| it.severity));
    assert_eq!(found, ["error", "warning", "warning"]);
}

#[test]
fn a_fix_does_what_was_meant() {
    assert_mended(&[
        (
            "(let [balls (vec [(Ball 1 0)])] (let [b (at balls 0)] (step b)) (println (.x (at balls 0))))",
            "2",
        ),
        (
            "(let [balls [(Ball 0 0)]] (each [b balls] (let [b b] (step b))) (println (.x (at balls 0))))",
            "1",
        ),
        ("(let [ns [1 2]] (let [n (at ns 1)] (*= n 5)) (println ns))", "[1 10]"),
        (r#"(let [x 1 s " a"] (= x 2) (+ x 3) (trim s) (println x s))"#, "5 a"),
        (r#"(let [a 1 b (print "b") c 3] (println c))"#, "b3"),
        ("(defn greet [] () (print 1)) (defn main [] () greet (println 2))", "12"),
        ("(defn- spare [] i64 1) (defn main [] () (println 2))", "2"),
        ("(defn sign [n i64] i64 (when (< n 0) -1) 1) (defn main [] () (println (sign -5)))", "-1"),
        (r#"(defn twice [n i64] () "Doc." (* n 2)) (defn main [] () (println (twice 2)))"#, "4"),
    ]);
}

fn assert_none_in(folder: &str) {
    let sandbox = Sandbox::new();
    let paths = fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let programs = Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|it| it == "flan")));
    assert!(!programs.is_empty());
    for path in programs {
        let found = check(&sandbox, &path);
        assert!(found.is_empty(), "{found:#?}");
    }
}

#[test]
fn the_examples_have_none() {
    assert_none_in("examples");
}

#[test]
fn the_benchmarks_have_none() {
    assert_none_in("benches/programs");
}

#[test]
fn the_shipped_modules_have_none() {
    let sandbox = Sandbox::new();
    for module in ["std:data", "std:math", "std:sdl2", "std:thread"] {
        let found = check(&sandbox, module);
        assert!(found.is_empty(), "{found:#?}");
    }
}

/// Other tests run these. Here an error is let pass, since some are only parts of programs.
#[test]
fn the_manuals_examples_have_only_those_that_they_point_out() {
    let (sandbox, mut whole) = (Sandbox::new(), 0);
    let names = fs::read_dir(repository().join("docs")).unwrap().map(|it| it.unwrap().file_name());
    let names = names.filter_map(|name| name.into_string().ok()).filter(|it| it.ends_with(".md"));
    for name in names.chain(["../README.md".into()]) {
        for block in manual::blocks(&manual::page(&name), "clojure") {
            sandbox.write("main.flan", block);
            let found = check(&sandbox, "main.flan");
            whole += usize::from(found.iter().all(|it| it.severity != "error"));
            let warned = found.iter().filter(|it| it.severity == "warning").map(|it| it.line);
            let marked = (1..).zip(block.lines()).filter(|(_, line)| line.contains("; A warning"));
            assert!(warned.eq(marked.map(|(number, _)| number)), "{name}:\n{block}\n{found:#?}");
        }
    }
    assert!(whole > 30, "only {whole} examples check");
}
