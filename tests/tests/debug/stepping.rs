//! Lines, scopes, and code that is cut out of its function.

use flan_tests::{Sandbox, binaries};

use crate::{DEBUGGABLE, check, gdb};

#[test]
fn steps_follow_the_source_and_locals_their_scopes() {
    let program = "(defenum Shape (Circle [r i64]) (Rect [w i64 h i64]))
        (defn area [s Shape] i64
          (match s
            (Circle r) (* 3 r r)
            (Rect w h) (* w h)))
        (defn main [] ()
          (let [x 1
                y (area (Shape.Rect 2 3))]
            (dotimes [i 5]
              (let [x (+ y i)]
                (when (> x 6)
                  (break))))
            (println x)))";
    let transcript = "
        (gdb) break main
        Breakpoint 1 at 0x…: file game.flan, line 7.
        (gdb) run
        ...
        (gdb) info locals
        No locals.
        (gdb) next
        8 y (area (Shape.Rect 2 3))]
        (gdb) step
        area (s=...) at game.flan:3
        3 (match s
        (gdb) next
        5 (Rect w h) (* w h)))
        (gdb) info locals
        h = 3
        w = 2
        (gdb) break 12
        Breakpoint 2 at 0x…: file game.flan, line 12.
        (gdb) continue
        ...
        (gdb) info locals
        x = 7
        i = 1
        y = 6
        x = 1
        (gdb) next
        13 (println x)))
        (gdb) info locals
        y = 6
        x = 1";
    check(program, transcript);
}

#[test]
fn a_line_stops_once_and_only_if_it_runs() {
    let program = "(defn pick [n i64] i64
          (let [a (+ n 1) b (+ a 1) c (+ b 1)]
            (if (> c 3)
              c
              0)))
        (defn main [] () (pick 1) (pick 0))";
    let transcript = "
        (gdb) dprintf 2, \"let %d\\n\", n
        Dprintf 1 at 0x…: file game.flan, line 2.
        (gdb) dprintf 3, \"if %d\\n\", n
        Dprintf 2 at 0x…: file game.flan, line 3.
        (gdb) dprintf 5, \"else %d\\n\", n
        Dprintf 3 at 0x…: file game.flan, line 5.
        (gdb) run
        let 1
        if 1
        let 0
        if 0
        else 0";
    check(program, transcript);
}

#[test]
fn nested_code_shows_the_locals_that_it_uses() {
    let program = "(defn call [f (Closure [i64] i64) n i64] i64 (f n))
        (defn main [] ()
          (let [total 10]
            (defer
              (println total))
            (call (fn [a i64] i64
                    (call (fn [b i64] i64
                            (+= total (+ a b))
                            0) 2)) 1)))";
    let transcript = "
        (gdb) break 8
        ...
        (gdb) break 5
        ...
        (gdb) run
        Breakpoint 1, main#3 (b=2) at game.flan:8
        ...
        (gdb) info locals
        a = 1
        total = 10
        (gdb) continue
        Breakpoint 2, main#1 () at game.flan:5
        ...
        (gdb) info locals
        total = 13";
    check(program, transcript);
}

#[test]
fn a_method_has_a_name_and_each_field_a_turn() {
    let program = "(defstruct P [x i64 y i64])
        (defgeneric show [thing $t] ())
        (defmethod show [p P] ()
          (each-field [name value p]
            (println name value)))
        (defmethod + [a P b P] P (P (+ a.x b.x) a.y))
        (defn main [] () (show (+ (P 1 2) (P 3 4))))";
    let transcript = "
        (gdb) break '+[P P]'
        Breakpoint 1 at 0x…: file game.flan, line 6.
        (gdb) break 'show[P]'
        ...
        (gdb) run
        ...
        (gdb) print b.y
        $1 = 4
        (gdb) continue
        Breakpoint 2, show[P] (p=...) at game.flan:4
        ...
        (gdb) break 5
        ...
        (gdb) continue
        ...
        (gdb) print *name.ptr
        $2 = 120 'x'
        (gdb) continue
        ...
        (gdb) print *name.ptr
        $3 = 121 'y'";
    check(program, transcript);
}

#[test]
fn each_failed_check_has_its_own_line() {
    let program = "(defn main [] ()
          (let [xs [1 2] i 1 j 2]
            (println (at xs i))
            (println (at xs j))
            (println (at xs (- j i)))))";
    let transcript = "
        (gdb) break flan_bounds_error
        ...
        (gdb) run
        ...
        (gdb) up
        #1 0x… in main () at game.flan:4
        ...
        (gdb) output j
        2";
    check(program, transcript);
}

#[test]
fn flan_run_stops_in_macros_imports_and_generics() {
    let sandbox = Sandbox::new();
    sandbox.write("lib/util.flan", "(defn same [x $t] $t\n  x)");
    sandbox.write(
        "game.flan",
        r#"(import util "lib/util.flan")
        (defmacro twice [form]
          (let [count 2]
            `(* ~count ~form)))
        (defn main [] ()
          (println (twice (util/same 4)) (util/same true)))"#,
    );
    let transcript = "
        (gdb) break game.flan:4
        ...
        (gdb) break util/same
        ...
        (gdb) run
        ...
        (gdb) info locals
        count = 2
        (gdb) continue
        ...
        2 x)
        (gdb) backtrace 2
        #0 util/same (x=4) at lib/util.flan:2
        #1 0x… in main () at game.flan:6
        ...
        (gdb) continue
        ...
        (gdb) output x
        true
        (gdb) continue
        8 true";
    for backend in DEBUGGABLE {
        let flan = ["--args".into(), binaries::flan().into()].into_iter().chain(backend.options());
        let arguments = flan.chain(["run", "--debug", "game.flan"].map(Into::into));
        gdb::follow(&sandbox, arguments, transcript);
    }
}

#[test]
fn a_coroutine_stops_only_at_the_lines_that_it_runs() {
    let program = "(defn script [first i64] ()
          (let [second (+ first 1)]
            (println first)
            (yield)
            (println second)))
        (defn main [] ()
          (let [task (coroutine script 1)]
            (while (resume task))))";
    let transcript = "
        (gdb) break 3
        ...
        (gdb) break 5
        ...
        (gdb) run
        ...
        3 (println first)
        (gdb) continue
        ...
        5 (println second)))
        (gdb) info locals
        second = 2
        first = 1";
    check(program, transcript);
}
