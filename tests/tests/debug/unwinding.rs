//! Unwind tables, which every build has.

use flan_tests::binaries::tool;
use flan_tests::{Backend, Run, Sandbox};

use crate::{dwarfdump, gdb};

/// The recursion keeps an optimiser from merging the frames.
const PROGRAM: &str = r#"
    (defextern qsort "qsort" [base (Ptr i64) count u64 size u64 order (Fn [(Ptr i64) (Ptr i64)] i32)] ())
    (defextern getppid "getppid" [] i32)
    (defn order [a (Ptr i64) b (Ptr i64)] i32 (- (getppid) (i32 (deref a))))
    (defn sorted [depth i64] i64
      (let [xs [2 1]]
        (if (> depth 0) (sorted (- depth 1)) (qsort (addr (at xs 0)) 2 8 order))
        (println xs)
        (at xs 0)))
    (defn main [] () (sorted (+ (len (args)) 3)))"#;

#[test]
fn every_function_of_every_build_has_an_entry() {
    for backend in Backend::ALL {
        let sandbox = Sandbox::new();
        sandbox.write("game.flan", PROGRAM);
        sandbox.flan_on(backend).args(["build", "game.flan", "-o", "game"]).run().success();
        let entries = dwarfdump(&sandbox, "--eh-frame", "game");
        let symbols = tool("nm", "binutils").arg("-S").arg(sandbox.path().join("game")).run();
        let mut count = 0;
        for symbol in symbols.success().lines() {
            if let [start, size, "t" | "T", name, ..] = symbol.split(' ').collect::<Vec<_>>()[..]
                && name.starts_with("flan.")
            {
                let [start, size] = [start, size].map(|it| u64::from_str_radix(it, 16).unwrap());
                let range = format!("pc={start:08x}...{:08x}", start + size);
                assert!(entries.contains(&range), "{name} has no entry on {backend}");
                count += 1;
            }
        }
        assert!(count >= 3, "only {count} functions on {backend}");

        let transcript = "
            (gdb) break getppid
            ...
            (gdb) run
            ...
            (gdb) pipe backtrace | grep -o -w -E 'sorted|flan_run_main' | uniq
            sorted
            flan_run_main";
        gdb::follow(&sandbox, ["game"], transcript);
    }
}
