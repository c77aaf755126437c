//! Every kind of type, as gdb prints it.

use std::process::Command;

use flan_tests::binaries::repository;
use flan_tests::{Backend, Run};

use crate::{build, check, gdb};

const PROGRAM: &str = r#"(defstruct Ball [x f32 hit-points i16])
(defenum Shape (Circle [r f64]) (Rect [w f64 h f64]) Empty)
(defenum Key (Space 32) (Other -1))
(defunion Word [whole u32 half u16])
(defstruct Link [value (Option i64) next (Ptr Link) on bool])
(defconst wall f64 100.0)
(defvar größe i64 7)
(defvar balls (Vec Ball))
(defn twice [n i64] i64 (* n 2))
(defn stop [many (Array 9 i64) ball Ball] ())
(defn main [] ()
  (let [ball (Ball 1.5 -3)
        text (slice "héllo world" 0 6)
        shapes [(Shape.Rect 1.0 2.0) Shape.Empty]
        key Key.Other
        word (Word {:whole 65537})
        links [(Link (Some 1) nil true) (Link None nil false)]
        view (slice links 0 2)
        ages (zero (Map string u64))
        none (zero (Vec i64))
        f twice]
    (push balls ball)
    (put ages "ann" (max-of u64))
    (set (.next (at links 0)) (addr (at links 1)))
    (stop [1 2 3 4 5 6 7 8 (f 9)] ball)
    (println ball.x)))
"#;

#[test]
fn plain_gdb_shows_fields() {
    let transcript = "
        (gdb) break stop
        ...
        (gdb) run
        ...
        (gdb) info args
        many = {1, 2, 3, 4, 5, 6, 7, 8, 18}
        ball = {x = 1.5, hit-points = -3}
        (gdb) up
        ...
        (gdb) output *text.ptr@text.len
        \"héllo\"
        (gdb) output shapes[0]
        {tag = Rect, Circle = {r = 1}, Rect = {w = 1, h = 2}}
        (gdb) output key
        Other
        (gdb) output word
        {whole = 65537, half = 1}
        (gdb) output (*view.ptr@view.len)[1].value.tag
        None
        (gdb) output links[0].next->on
        false
        (gdb) output *balls.items@balls.len
        {{x = 1.5, hit-points = -3}}
        (gdb) output wall + 'größe'
        107
        (gdb) output twice(21)
        42
        (gdb) whatis view
        type = struct [Link]
        (gdb) set var ball.x = 8
        (gdb) continue
        8.0";
    check(PROGRAM, transcript);
}

#[test]
fn the_printers_show_contents() {
    let transcript = format!(
        "(gdb) source {}
        (gdb) break 26
        ...
        (gdb) run
        ...
        (gdb) info locals
        f = 0x… <flan.twice#(entry)>
        none = {{}}
        ages = {{[\"ann\"] = 18446744073709551615}}
        view = {{{{value = Some = {{value = 1}}, next = 0x…, on = true}}, \
            {{value = None, next = 0x…, on = false}}}}
        ...
        shapes = {{Rect = {{w = 1, h = 2}}, Empty}}
        text = \"héllo\"
        ball = {{x = 1.5, hit-points = -3}}
        (gdb) output balls
        {{{{x = 1.5, hit-points = -3}}}}",
        repository().join("editors/gdb/flan.py").display()
    );
    check(PROGRAM, &transcript);
}

#[test]
fn optimised_code_keeps_its_lines_and_what_is_in_memory() {
    let transcript = "
        (gdb) break 26
        ...
        (gdb) run
        Breakpoint 1, main () at game.flan:26
        ...
        (gdb) output *balls.items@balls.len
        {{x = 1.5, hit-points = -3}}
        (gdb) output key
        Other";
    gdb::follow(&build(Backend::LlvmRelease, PROGRAM), ["game"], transcript);
}

#[test]
fn optimised_code_keeps_its_own_backtraces_whole() {
    let program = "(defn leaf [xs [i64]] i64 (at xs 3)) (defn main [] () (println (leaf [1])))";
    let sandbox = build(Backend::LlvmRelease, program);
    let report = Command::new(sandbox.path().join("game")).run().failure(1);
    assert!(report.ends_with("  leaf\n  main\n"), "{report}");
}
