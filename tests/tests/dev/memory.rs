//! `--check-memory` in a live program, and `flan heap`.

use flan_tests::Run;
use flan_tests::live::{Client, Daemon};

use crate::Project;

crate::scenarios! {
    EVERYWHERE: [a_misuse_opens_the_break_loop],
    ONCE: [checks_hold_through_migrations],
    BOTH_SHAPES: [the_heap_is_counted_by_type_and_place, dead_memory_stays_implausible_after_a_migration],
}

fn start_checked(project: &Project, source: &str) -> (Daemon, Client) {
    project.write("main.flan", source);
    let daemon = Daemon::start(project.dev().args(["--check-memory", "main.flan"]));
    let client = daemon.connect();
    (daemon, client)
}

fn a_misuse_opens_the_break_loop(project: &Project) {
    let (_daemon, mut client) = start_checked(
        project,
        r#"(defn initial [name string] u8
             (at name 0))
           (defn main [] ()
             (let [name (format "n{}" 1)]
               (free name)
               (dotimes [_ 3]
                 (println (initial name)))))"#,
    );
    let stop = client.stopped(1);
    let condition = "use of freed memory: allocated at main.flan:4:25, freed at main.flan:5:16";
    assert_eq!(stop.condition, condition);
    assert_eq!((&*stop.backtrace[0].function, stop.backtrace[0].line), ("initial", 2));
    let locals = client.locals(0);
    assert_eq!(locals[0].value, "#<freed>");
    client.eval("(let [p (new 1)] (free p) (deref p))").failure("use of freed memory");
    assert_eq!(client.value("(let [text (format \"{}\" 1)] (free text) text)"), "#<freed>");
}

fn checks_hold_through_migrations(project: &Project) {
    let (_daemon, mut client) = start_checked(
        project,
        r#"(defstruct Node [value i64])
           (defvar arena Arena)
           (defvar kept (Ptr Node) (new (Node 1)))
           (defvar scratch (Ptr Node) (with-arena arena (new (Node 2))))
           (defvar all (Vec Node) (vec [(Node 3)]))
           (defvar stale (Ptr Node) (new (Node 4)))
           (defn main [] () (free stale))"#,
    );
    let failing = "(defstruct Node [a i64 value i64]) (defvar bad i64 (do (free kept) (/ 1 (- (len all) 1))))";
    client.eval(failing).failure("DivideByZero");
    for fields in ["a i64", "a i64 b i64"] {
        client.eval(&format!("(defstruct Node [{fields} value i64])")).success();
        assert_eq!(client.value("(+ kept.value scratch.value (.value (at all 0)))"), "6");
        client.eval("stale.value").failure("allocated at main.flan:6:37, freed at main.flan:7:29");
    }
    client.value("(free kept) (reset arena)");
    client.eval("kept.value").failure("use of freed memory: allocated at main.flan:3:36");
    client.eval("scratch.value").failure("use of reset memory: allocated at main.flan:4:57");
    client.eval("(free kept)").failure("double free");
}

fn dead_memory_stays_implausible_after_a_migration(project: &Project) {
    let (_daemon, mut client) = project.start(
        "(defstruct Node [value i64]) (defvar stale (Ptr Node))
         (defn main [] () (set stale (new (Node {:value 1}))) (free stale))",
    );
    client.eval("(defstruct Node [value i64 more i64])").success();
    client.eval("stale.value").failure("bad pointer");
}

/// The figures in the row of a table that ends with `name`.
fn row<'a>(table: &'a str, name: &str) -> Vec<&'a str> {
    let figures = table.lines().find_map(|line| line.strip_suffix(&format!("  {name}")));
    figures.unwrap_or_else(|| panic!("no row has `{name}`:\n{table}")).split_whitespace().collect()
}

fn the_heap_is_counted_by_type_and_place(project: &Project) {
    let (_daemon, mut client) = project.start(
        r#"(defstruct Node [value i64 other i64 third i64])
           (defvar arena Arena)
           (defvar table (Map i64 i64))
           (defvar numbers (Vec f32))
           (defn leak [count i64] ()
             (dotimes [index count]
               (new (Node {:value index}))
               (free (new (Node {:value index})))
               (format "{:016}" index)
               (with-arena arena (alloc u8 100000))))
           (defn main [] () (leak 10) (put table 1 2) (reserve numbers 100))"#,
    );
    let heap = || project.flan().arg("heap").run().success();
    client.until("(len table)", "1");
    let first = heap();
    assert!(first.starts_with("1.0 MB in 33 blocks\n"), "{first}");
    assert_eq!(row(&first, "Node"), ["240", "10"]);
    assert_eq!(row(&first, "(Map i64 i64)"), ["128", "2"]);
    assert_eq!(row(&first, "(Vec f32)"), ["400", "1"]);
    assert_eq!(row(&first, "main.flan:9:16  string"), ["160", "10"]);
    assert_eq!(row(&first, "main.flan:10:34  [u8], in an arena"), ["1,000,000", "10"]);

    client.value("(leak 5) (reset arena) (free numbers)");
    let second = heap();
    assert_eq!(row(&second, "main.flan:7:16  Node"), ["360", "15", "+120", "+5"]);
    assert_eq!(row(&second, "[u8], in an arena"), ["0", "0", "-1,000,000", "-10"]);
    assert_eq!(row(&second, "(Vec f32)"), ["0", "0", "-400", "-1"]);

    // A migrated block is still its first place's.
    client.eval("(defstruct Node [value i64 other i64 third i64 fourth i64])").success();
    let third = project.flan().arg("repl").run_with_input(":heap\n").success();
    assert_eq!(row(&third, "main.flan:7:16  Node"), ["480", "15", "+120", "0"]);
}
