//! `--check-memory` in a live program.

use flan_tests::live::{Client, Daemon, json};

use crate::Project;

crate::scenarios! {
    EVERYWHERE: [a_misuse_opens_the_break_loop],
    ONCE: [checks_hold_through_migrations],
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
    let locals = client.request(json!({"op": "locals", "frame": 0})).first().locals;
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
