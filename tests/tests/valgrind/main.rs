//! The runtime, the loaders and the agent make no error that valgrind can see.

use std::process::Command;

use flan_tests::live::Daemon;
use flan_tests::{Run, Sandbox, binaries};

const PROGRAM: &str = r#"
(defstruct Ball [x f64 name string])
(defstruct Missing [name string])
(defvar balls (Vec Ball))
(defvar counts (Map string i64))
(defmacro twice [form] `(do ~form ~form))

(defn lookup [name string] i64
  (restart-case (do (defer (put counts name 1)) (error (Missing name)))
    (use-value [value i64] value)))

(defn step [] () (twice (push balls (Ball 1.0 (format "b{}" (len balls))))))

(defn main [] ()
  (let [arena (zero Arena)]
    (with-arena arena (println (split (format "{:.2} {}" 1.5 (new 1)) "0x")))
    (reset arena))
  (step)
  (sort-by balls (fn [a Ball b Ball] bool (> a.name b.name)))
  (println balls (handler-bind [(Missing [c] (invoke-restart :use-value 7))] (lookup "a")) counts))
"#;

/// Writes what valgrind finds to the file `findings`.
fn under_valgrind(sandbox: &Sandbox, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = sandbox.tool("valgrind", "valgrind");
    sandbox.write("intended.supp", include_str!("intended.supp"));
    command.args(["--quiet", "--log-file=findings", "--suppressions=intended.supp"]).arg(program);
    command
}

fn findings(sandbox: &Sandbox) -> String {
    let log = std::fs::read_to_string(sandbox.path().join("findings")).unwrap();
    // Valgrind's remarks of its own start with `--`.
    log.split_inclusive('\n').filter(|line| line.starts_with("==")).collect()
}

#[test]
fn a_program_run_and_built() {
    let sandbox = Sandbox::new();
    sandbox.write("main.flan", PROGRAM);
    sandbox.flan().args(["build", "main.flan"]).run().success();
    let mut run = under_valgrind(&sandbox, binaries::flan());
    run.arg("main.flan");
    for mut command in [run, under_valgrind(&sandbox, "./main")] {
        assert!(command.run().success().ends_with("7 {\"a\" 1}\n"));
        assert_eq!(findings(&sandbox), "");
    }
}

#[test]
fn valgrind_does_see_an_error_in_flan_code() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.flan",
        r#"(defextern malloc "malloc" [size i64] (Ptr i64))
           (defn main [] () (println (deref (ptr-add (malloc 8) 1))))"#,
    );
    under_valgrind(&sandbox, binaries::flan()).arg("main.flan").run().success();
    assert!(findings(&sandbox).contains("Invalid read of size 8"));
}

#[test]
fn a_live_program_through_changes_and_a_migration() {
    let sandbox = Sandbox::new();
    sandbox.write("main.flan", PROGRAM);
    let mut command = under_valgrind(&sandbox, binaries::flan());
    // The agent finds frames by looking at every word of the stack, written or not.
    command.env("VALGRIND_OPTS", "--undef-value-errors=no");
    let mut daemon = Daemon::start(command.args(["dev", "main.flan"]));
    let mut client = daemon.connect();
    for version in 0..3 {
        client
            .eval(&format!("(defn step [] () (twice (push balls (Ball {{:x {version}}})))) (step)"))
            .success();
    }
    client.value("(defvar best (Ptr f64) (addr (.x (at balls 7)))) (defvar arena Arena)");
    client.value("(defvar spare (Ptr Ball) (with-arena arena (new (at balls 7))))");
    let failing = "(defstruct Ball [hits i64 x f64 name string]) (defvar bad i64 (lookup \"c\"))";
    client.eval(failing).failure("Missing");
    client.eval("(defstruct Ball [name string hits i32 x f64])").success();
    client.eval("(lookup \"b\")").failure("Missing");
    assert_eq!(client.value("(at balls 7)"), "(Ball {:name \"\" :hits 0 :x 2.0})");
    assert_eq!(client.value("(+ (deref best) spare.x)"), "4.0");
    daemon.end_with(rustix::process::Signal::TERM);
    assert_eq!(findings(&sandbox), "");
}

#[test]
fn valgrind_knows_the_heap_and_arenas() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.flan",
        r#"(defstruct Node [value i64 other i64 next (Ptr Node)])
           (defvar arena Arena)
           (defvar kept (Vec i64))
           (defvar total i64)
           (defn lose [] () (new (Node 1 2 (new (Node 3 4 nil)))) ())
           (defn main [] ()
             (let [node (new (Node 1 2 nil)) small (with-arena arena (new (i32 1)))]
               (lose)
               (push kept 1)
               (free node)
               (reset arena)
               (free small)
               (with-arena arena (new 5))
               (set total (+ node.value (i64 (deref small))))))"#,
    );
    sandbox.flan().args(["build", "main.flan"]).run().success();
    let mut live = under_valgrind(&sandbox, binaries::flan());
    live.args(["run", "--dev-build", "main.flan"]);
    let mut built = under_valgrind(&sandbox, "--leak-check=full");
    built.arg("./main");
    for mut command in [live, built] {
        command.run().success();
        let findings = findings(&sandbox);
        assert_eq!(findings.matches("Invalid ").count(), 2, "{findings}");
        assert!(findings.contains("Invalid read of size 4"), "{findings}");
        assert!(findings.contains("0 bytes inside a block of size 24 free'd"), "{findings}");
    }
    let findings = findings(&sandbox);
    assert_eq!(findings.matches(" lost in ").count(), 1, "{findings}");
    assert!(
        findings.contains("48 (24 direct, 24 indirect) bytes in 1 blocks are definitely"),
        "{findings}"
    );
}
