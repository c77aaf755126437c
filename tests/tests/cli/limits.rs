//! Each limit is refused with its cause, in a process whose memory and time are capped.

use flan_tests::{Output, Run, binaries};

use crate::with_main;

fn run_capped(source: &str) -> Output {
    let sandbox = with_main(source);
    let mut shell = sandbox.command("sh");
    shell
        .args(["-c", "ulimit -d 4000000 && ulimit -t 30 && exec \"$0\" main.flan"])
        .arg(binaries::flan());
    shell.env("RAYON_NUM_THREADS", "2").run()
}

#[track_caller]
fn assert_refused(source: &str, cause: &str) {
    let errors = run_capped(source).failure(1);
    assert!(errors.contains(cause) && errors.contains("main.flan:"), "{errors:.2000}");
}

fn nested(depth: usize) -> String {
    format!("(defn main [] () (println {}0{}))", "(+ 1 ".repeat(depth), ")".repeat(depth))
}

#[test]
fn nesting() {
    assert_eq!(run_capped(&nested(990)).success(), "990\n");
    assert_refused(&nested(1_000_000), "nested more than 1000 deep");
    assert_refused(
        &format!("(defn main [] () {}x)", "`".repeat(100_000)),
        "nested more than 1000 deep",
    );
    assert_refused(
        &format!("(defn main [] () (-> 0{}))", " (+ 1)".repeat(100_000)),
        "nested more than 4000 deep",
    );
}

#[test]
fn macro_expansion() {
    let using = |body: &str| format!("(defmacro m [x] {body})\n(defn main [] () (println (m 1)))");
    assert_refused(&using("`(m ~x)"), "still expanding after 10000 steps");
    assert_refused(&using("`(+ 1 (m ~x))"), "nested more than 4000 deep");
    assert_refused(&using("`(+ (m ~x) (m ~x))"), "nested more than 4000 deep");
    assert_refused(&using("`(m (+ ~x ~x))"), "forms");
    assert_refused(
        "(defmacro m [] `(do (defvar ~(gensym) i64) (m)))\n(m)",
        "nested more than 4000 deep",
    );
}

#[test]
fn generic_instances() {
    assert_refused("(defn f [x $t] () (f (Some x)))\n(defn main [] () (f 1))", "nested too deeply");
    assert_refused(
        "(defn f [x $t] () (f (Some x)) (f [x]))\n(defn main [] () (f 1))",
        "more than 20000 types",
    );
    assert_refused(
        "(defstruct (T $a) [next (Ptr (T (Vec $a)))])\n(defvar t (T i64))",
        "nested too deeply",
    );
}

#[test]
fn type_and_frame_size() {
    assert_refused(
        "(defvar grid (Array 100000 (Array 100000 i64)))",
        "larger than 1073741824 bytes",
    );
    let large = "(zero (Array 100000000 i64))";
    assert_refused(
        &format!("(defn main [] () (let [a {large} b {large}] (println a b)))"),
        "bytes of stack",
    );
}

#[test]
fn chains_of_constants() {
    let chain = |length: usize| {
        let constants: String =
            (0..length).map(|n| format!("(defconst c{n} i64 (+ c{} 1))\n", n + 1)).collect();
        format!("(defn main [] () (println c0))\n{constants}(defconst c{length} i64 0)")
    };
    assert_eq!(run_capped(&chain(1000)).success(), "1000\n");
    assert_refused(&chain(10_000), "more than 2000 definitions");
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let source: String = (0..20_000).map(|n| format!("(defn f{n} [] () (missing{n}))\n")).collect();
    assert_refused(&source, "19800 more errors");
}
