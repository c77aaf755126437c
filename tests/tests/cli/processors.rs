//! `--cpu`, on this processor and on an emulated one that has no AVX.

use std::process::Command;

use flan_tests::{Run, Sandbox};

use crate::with_main;

/// Its loop is vectorised, and would differ if it were fused.
const PROGRAM: &str = "(defvar xs (Array 100 f32))
(defn main [] ()
  (let [scale (/ (f32 (+ 1 (len (args)))) 10.0)]
    (dotimes [i 100] (set (at xs i) 10.0))
    (dotimes [i 100] (set (at xs i) (- (* (at xs i) scale) 1.0)))
    (println (at xs 3) (at xs 99))))";
const OUTPUT: &str = "0.0 0.0\n";

fn without_avx(sandbox: &Sandbox) -> Command {
    let mut qemu = sandbox.tool("qemu-x86_64", "qemu-user");
    qemu.args(["-cpu", "Nehalem"]);
    qemu
}

#[test]
fn an_executable_needs_only_the_processor_that_it_was_built_for() {
    let sandbox = with_main(PROGRAM);
    for backend in ["--x86", "--llvm", "--release"] {
        let build = |options: &[&str]| {
            sandbox.flan().args(["build", "main.flan", backend]).args(options).run().success()
        };
        build(&[]);
        assert_eq!(without_avx(&sandbox).arg("./main").run().success(), OUTPUT);
        assert!(!build(&["--emit=asm"]).contains("vmul"));

        assert!(build(&["--emit=asm", "--cpu=x86-64-v3"]).contains("vmul"));
        build(&["--cpu=x86-64-v3"]);
        let refused = without_avx(&sandbox).arg("./main").run();
        assert_eq!((refused.code(), refused.stdout.as_str()), (Some(1), ""));
        assert!(refused.stderr.contains("built for x86-64-v3"), "{}", refused.stderr);

        build(&["--cpu=native"]);
        assert_eq!(Command::new(sandbox.path().join("main")).run().success(), OUTPUT);
    }
}

#[test]
fn running_uses_what_the_processor_has() {
    let sandbox = with_main(PROGRAM);
    let run = |options: &[&str]| {
        without_avx(&sandbox)
            .arg(sandbox.flan().get_program())
            .args(["run", "main.flan"])
            .args(options)
            .run()
    };
    assert_eq!(run(&[]).success(), OUTPUT);
    let refused = run(&["--cpu=x86-64-v3"]);
    assert_eq!(refused.code(), Some(1));
    assert!(refused.stderr.contains("--cpu=x86-64-v3 cannot be used"), "{}", refused.stderr);
}
