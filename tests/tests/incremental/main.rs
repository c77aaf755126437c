//! After any series of changes, a live program does what a fresh build of the same text does, and
//! refuses just the changes that would not build.

mod histories;
mod model;
mod slots;

use flan_tests::Sandbox;
use flan_tests::live::{Daemon, Setup};

fn empty_daemon(sandbox: &Sandbox) -> Daemon {
    Daemon::start(&mut Setup::DEFAULT.command(sandbox))
}

#[test]
fn an_earlier_macro_call_does_not_undo_a_later_definition() {
    let sandbox = Sandbox::new();
    let daemon = empty_daemon(&sandbox);
    let (mut client, generator) = (daemon.connect(), |factor: u32| {
        format!("(defmacro pair [] `(do (defn a [] i64 {factor}) (defn b [] i64 {factor})))")
    });
    for code in [generator(1) + "(pair)", "(defn a [] i64 99)".into(), generator(3)] {
        client.eval(&code).success();
    }
    assert_eq!(client.value("[(a) (b)]"), "[99 3]");
}

#[test]
fn an_array_literal_that_an_expression_stores_stays_valid() {
    let sandbox = Sandbox::new();
    let daemon = empty_daemon(&sandbox);
    let mut client = daemon.connect();
    client.eval("(defvar numbers [i64]) (set numbers [1 2 3]) (println [7 8 9])").success();
    assert_eq!(client.value("numbers"), "[1 2 3]");
}

#[test]
fn counting_or_printing_what_an_arena_has_released_is_an_error() {
    let sandbox = Sandbox::new();
    let daemon = empty_daemon(&sandbox);
    let mut client = daemon.connect();
    client.eval("(defvar a Arena) (defvar v (Vec i64)) (defvar m (Map i64 i64))").success();
    client.eval("(with-arena a (push v 1) (put m 1 1)) (reset a)").success();
    for code in ["(len v)", "(len m)", "(println v)", "(println m)"] {
        client.eval(code).failure("ArenaReset");
    }
}

#[test]
fn restarting_main_finishes_a_start_that_was_cut_short() {
    for mend in ["(defn ratio [] i64 7)", "(defvar bad i64 7)"] {
        let sandbox = Sandbox::new();
        sandbox.write(
            "main.flan",
            "(defvar runs i64) (defvar first i64 (do (+= runs 1) runs))
             (defn ratio [] i64 (/ 7 (- first 1))) (defvar bad i64 (ratio))
             (defconst after i64 (+ bad 1)) (defvar seen i64)
             (defn main [] () (set seen after))",
        );
        let (_daemon, mut client) = Setup::DEFAULT.start(&sandbox);
        client.stopped(1);
        client.eval(mend).success();
        for _ in 0..2 {
            client.restart("restart-main");
            client.until("[runs first bad seen]", "[1 1 7 8]");
            client.eval("(set seen 0)").success();
        }
    }
}
