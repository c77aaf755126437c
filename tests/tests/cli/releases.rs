//! What a build leaves undone: the parts of a release that are cached, and code that nothing reaches.

use std::fs;
use std::path::PathBuf;

use flan_tests::{Backend, Run, Sandbox};

use crate::with_main;

const FUNCTIONS: usize = 120;

/// Several parts, which share a global and a string. The last function fails if there is an argument.
fn program(edited: Option<usize>) -> String {
    let function = |n: usize| {
        let extra = if edited == Some(n) {
            "\n  (+= total 1000) (when (< k 0) (print \"new\"))"
        } else {
            ""
        };
        let steps = (0..40).map(|step| format!("\n  (set k (% (+ (* k {}) {n}) 1009))", step + 2));
        format!(
            "(defn step-{n} [start i64] () (let [k start]{extra}{}\n  (when (< k 0) (print \"shared\"))\n  \
             (+= total k) (+= total (at table (+ (len (args)) {})))))\n",
            String::from_iter(steps),
            usize::from(n == FUNCTIONS - 1),
        )
    };
    let calls =
        String::from_iter((0..FUNCTIONS).map(|n| format!(" (step-{n} (+ {n} (at table 0)))")));
    let functions = String::from_iter((0..FUNCTIONS).map(function));
    format!(
        "(defvar total i64)\n(defvar table (Array 2 i64))\n{functions}\
         (defn main [] () (set (at table 0) (len (args))){calls} (println total))\n"
    )
}

fn cached(sandbox: &Sandbox, backend: Backend) -> Vec<PathBuf> {
    let folder = sandbox.cache_home().join(format!("flan/objcache/{backend} release"));
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn release(sandbox: &Sandbox, backend: Backend, source: &str) -> Vec<u8> {
    sandbox.write("main.flan", source);
    sandbox.flan_on(backend).args(["build", "--release", "main.flan"]).run().success();
    fs::read(sandbox.path().join("main")).unwrap()
}

/// The number that the program prints. It must also fail at the right line.
fn total(sandbox: &Sandbox, source: &str) -> i64 {
    let program = || sandbox.command(sandbox.path().join("main"));
    let line = source[..source.rfind("(+= total (at").unwrap()].lines().count();
    let failure = program().arg("one").run().failure(1);
    assert!(failure.contains(&format!("main.flan:{line}:26")), "{line}: {failure}");
    program().run().success().trim().parse().unwrap()
}

#[test]
fn an_edit_compiles_few_parts_and_gives_what_a_cold_build_does() {
    let (sandbox, backend, before) = (Sandbox::new(), Backend::X86, program(None));
    release(&sandbox, backend, &before);
    let (parts, sum) = (cached(&sandbox, backend).len(), total(&sandbox, &before));
    assert!(parts > 4, "{parts}");

    let shifted = format!("; Two more lines.\n(defn unused [] ())\n{before}");
    release(&sandbox, backend, &shifted);
    assert_eq!(cached(&sandbox, backend).len(), parts + 1, "only the table of lines is new");
    assert_eq!(total(&sandbox, &shifted), sum);

    let after = program(Some(3));
    let warm = release(&sandbox, backend, &after);
    assert_eq!(cached(&sandbox, backend).len(), parts + 3, "so is one part");
    assert_eq!(total(&sandbox, &after), sum + 1000);
    assert!(warm == release(&Sandbox::new(), backend, &after));

    cached(&sandbox, backend).iter().for_each(|entry| fs::write(entry, [0; 100]).unwrap());
    assert!(warm == release(&sandbox, backend, &after), "a damaged entry is compiled again");
}

#[test]
fn llvm_links_the_parts_of_a_release() {
    let (sandbox, source) = (Sandbox::new(), program(None));
    let cold = release(&sandbox, Backend::Llvm, &source);
    let plain = sandbox.flan().arg("main.flan").run().success();
    assert_eq!(total(&sandbox, &source).to_string(), plain.trim());
    assert!(cold == release(&sandbox, Backend::Llvm, &source));
}

#[test]
fn code_that_nothing_reaches_still_has_its_errors() {
    let sandbox = with_main(
        "(defn twice [x $t] $t (+ x x))
         (defn unused [] () (twice true) (absent))
         (defn main [] () (println (twice 2)))",
    );
    let errors = |command| sandbox.flan().args([command, "main.flan"]).run().failure(1);
    assert!(errors("check").contains("`absent`") && errors("check").contains("$t = bool"));
    assert_eq!(errors("build"), errors("check"));
}
