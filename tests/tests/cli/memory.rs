//! `--check-memory`, and what a dev build leaves in dead memory.

use std::process::Command;

use flan_tests::manual::{blocks, page};
use flan_tests::{Backend, Run, Sandbox};

const MISUSES: &str = include_str!("misuses.flan");

/// Each case of that program, with what the error calls it and its ending.
const CASES: &[(&str, &str, &str)] = &[
    ("read", "use of freed memory", "freed"),
    ("write", "use of freed memory", "freed"),
    ("twice", "double free", "already freed"),
    ("grown", "use of moved memory", "moved when its Vec grew"),
    ("copy", "use of freed memory", "freed"),
    ("map", "use of moved memory", "moved when its Map grew"),
    ("reset", "use of reset memory", "freed when its arena was reset"),
    ("arena-grown", "use of moved memory", "moved when its Vec grew"),
    ("nested", "use of freed memory", "freed"),
    ("key", "use of freed memory", "freed"),
    ("library", "use of freed memory", "freed"),
    ("c", "use of freed memory", "freed"),
    ("thread", "use of freed memory", "freed"),
];

fn place(comment: &str) -> String {
    let index = MISUSES.lines().position(|line| line.ends_with(&format!("; {comment}")));
    format!("main.flan:{}", index.unwrap() + 1)
}

/// The first two lines of the report, without their columns.
fn report(mut command: Command, case: &str) -> String {
    let stderr = command.arg(case).run().failure(1);
    let lines = stderr.lines().take(2).map(|line| {
        let parts = line.split(", ").map(|part| match part.contains("main.flan:") {
            true => part.rsplit_once(':').unwrap().0,
            false => part,
        });
        Vec::from_iter(parts).join(", ")
    });
    Vec::from_iter(lines).join("\n")
}

fn finds_each_misuse(command: impl Fn() -> Command) {
    for &(case, error, ending) in CASES {
        let [starts, ends, uses] =
            ["starts", "ends", "uses"].map(|it| place(&format!("{it} {case}")));
        let expected =
            format!("error: {error}: allocated at {starts}, {ending} at {ends}\n  at {uses}");
        assert_eq!(report(command(), case), expected);
    }
    let report = report(command(), "variable");
    assert!(report.starts_with("error: use of freed memory"), "{report}");
    assert!(report.ends_with(&place("uses variable")), "{report}");
}

#[test]
fn an_executable_of_any_backend_stops_at_each_misuse() {
    let sandbox = Sandbox::new();
    sandbox.write("main.flan", MISUSES);
    for backend in Backend::selected() {
        sandbox.flan_on(backend).args(["build", "--check-memory", "main.flan"]).run().success();
        finds_each_misuse(|| sandbox.command(sandbox.path().join("main")));
    }
}

#[test]
fn so_does_a_dev_build() {
    let sandbox = Sandbox::new();
    sandbox.write("main.flan", MISUSES);
    finds_each_misuse(|| {
        let mut command = sandbox.flan();
        command.args(["run", "--dev-build", "--check-memory", "main.flan"]);
        command
    });
}

/// It frees enough for memory to leave the quarantine, and C is then given what was Flan's.
#[test]
fn memory_that_is_used_again_raises_no_alarm() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.flan",
        r#"(import thread "std:thread")
           (defextern malloc "malloc" [size i64] (Ptr u8))
           (defextern c-free "free" [block (Ptr u8)] ())
           (defextern memset "memset" [start (Ptr u8) byte i32 size i64] (Ptr u8))
           (defn churn [seed i64] ()
             (let [arena (zero Arena)]
               (dotimes [turn 40000]
                 (let [size (+ 1 (% (* (+ turn seed) 7919) (if (= (% turn 8) 0) 40000 1100)))
                       own (alloc u8 size)
                       theirs (malloc size)
                       kept (with-arena arena (alloc u8 size))]
                   (set (deref (ptr-add (ptr-of own) (- size 1))) 1)
                   (set (deref (ptr-add theirs (- size 1))) (at kept (- size 1)))
                   (memset (ptr-add (ptr-of own) size) 0 0)
                   (free theirs)
                   (c-free theirs)
                   (free own)
                   (when (= (% turn 3) 0)
                     (reset arena)
                     (free kept))))))
           (defn main [] ()
             (let [other (thread/spawn churn 1)]
               (churn 2)
               (thread/join other)
               (println "done")))"#,
    );
    for build in [None, Some("--dev-build")] {
        let mut flan = sandbox.flan();
        assert_eq!(
            flan.args(["run", "--check-memory"]).args(build).arg("main.flan").run().success(),
            "done\n"
        );
    }
}

#[test]
fn a_dev_build_leaves_nothing_plausible_in_dead_memory() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.flan",
        r#"(defstruct Body [x f64 y f64 z f32 next (Ptr Body)])
           (defvar arena Arena)
           (defn main [] ()
             (let [body (new (Body 1.0 2.0 3.0 nil))
                   numbers (vec [1.0 2.0 3.0 4.0])
                   first (addr (at numbers 0))
                   text (with-arena arena (format "frame {}" 1))
                   scratch (with-arena arena (new 5.0))
                   name (format "a name of {} bytes" 18)]
               (free body)
               (push numbers 5.0)
               (reset arena)
               (with-arena arena (format "frame {}" (deref (new 2.0))))
               (free name)
               (println body.x body.z (deref first) (deref scratch) (utf8? text) (utf8? name))
               (println body.next.x)))"#,
    );
    let output = sandbox.flan().args(["run", "--dev-build", "main.flan"]).run();
    assert_eq!(output.stdout, "NaN NaN NaN NaN false false\n");
    assert!(
        output.failure(1).starts_with("error: bad pointer: it was read from memory that was freed")
    );
}

#[test]
fn the_manual_s_example_gives_its_error() {
    let page = page("memory.md");
    let sandbox = Sandbox::new();
    sandbox.write("stale.flan", blocks(&page, "lisp")[0]);
    let report = sandbox.flan().args(["run", "--check-memory", "stale.flan"]).run().failure(1);
    let command = "$ flan run --check-memory stale.flan\n";
    let shown = blocks(&page, "text").into_iter().find_map(|block| block.strip_prefix(command));
    assert_eq!(report, format!("{}backtrace:\n  main\n", shown.unwrap()));
}
