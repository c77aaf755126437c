//! Signals, forks, float modes and faults inside libc.

use flan_tests::Run;
use flan_tests::live::{Setup, json};

use crate::{live, prints_everywhere, project};

#[test]
fn a_blocked_signal_waits_for_the_program() {
    // The macro makes the compiler start threads that last.
    let source = "(defmacro alarm [] `14)
(defn check [] () (println (signal-self (alarm)) (signal-self 15) (signal-self 2) (signal-self 10)))";
    prints_everywhere(source, "14 15 2 10\n");
}

#[test]
fn a_forked_child_is_a_plain_program() {
    let source = r#"
(defn status-of [signal i32 child (Fn [] ())] i32
  (flush)
  (let [pid (fork) status (i32 0)]
    (when (= pid 0) (child) (c-exit 99))
    (when (!= signal 0) (kill pid signal))
    (waitpid pid (addr status) 0)
    (if (< status 256) (- status) (/ status 256))))
(defn waits [] () (pause))
(defn check [] ()
  (println (status-of 0 (fn [] () (c-exit 3)))
           (status-of 0 (fn [] () (println "child") (exit 4)))
           (status-of 0 (fn [] () (assert false)))
           (status-of 0 (fn [] () (print (deref nowhere))))
           (status-of 0 write-to-broken-pipe)
           (status-of 15 waits)
           (status-of 1 waits)))"#;
    prints_everywhere(source, "child\n3 4 1 1 -13 -15 -1\n");
}

#[test]
fn a_forked_child_ends_with_main_and_leaves_the_daemon_alone() {
    let source = "(defvar status i32)
(defn main [] i32 (let [pid (fork)] (when (!= pid 0) (waitpid pid (addr status) 0)) 7))";
    live(source, |sandbox, daemon, client| {
        client.until("(/ status 256)", "7");
        assert!(daemon.socket.exists() && sandbox.path().join(".flan-dev").exists());
    });
}

#[test]
fn programs_that_it_runs_end_at_a_broken_pipe() {
    let source = r#"(defn check [] () (c-system "{ { yes; echo $? >&3; } | true; } 3>&1"))"#;
    prints_everywhere(source, "141\n");
}

#[test]
fn a_broken_pipe_stops_a_live_program() {
    live("(defn main [] ())", |_, _, client| {
        client.eval("(write-to-broken-pipe)").failure("SIGPIPE");
        assert_eq!(client.value("(+ 1 2)"), "3");
    });
}

#[test]
fn float_modes_outlast_a_fault() {
    // MXCSR with every exception masked, and denormal operands and results taken as zero.
    let modes = 0x9FC0.to_string();
    live("(defn main [] () (flush-denormals))", |_, _, client| {
        client.until("(float-modes)", &modes);
        client.eval("(deref nowhere)").failure("bad pointer");
        assert_eq!(client.value("(float-modes)"), modes);
    });
}

#[test]
fn a_fault_in_printf_leaves_the_stream_to_other_threads() {
    live("(defn main [] ())", |_, _, client| {
        client.eval(r#"(c-printf "%s\n" 8)"#).failure("bad pointer");
        let reply = client.eval(r#"(on-thread (fn [] () (c-printf "free\n")))"#);
        assert_eq!(reply.success().out(), "free\n");
    });
}

#[test]
fn an_abort_that_holds_a_lock_of_libc_ends_the_program() {
    let sandbox = project("(defn idle [] ()) (defn main [] () (on-thread idle) (free-twice))");
    assert!(sandbox.flan().args(["run", "main.flan"]).run().failure(1).contains("SIGABRT"));

    let sandbox = project(r#"(defextern c-malloc "malloc" [n u64] (Ptr ())) (defn main [] ())"#);
    for two_process in [false, true] {
        let setup = Setup { two_process, ..Setup::DEFAULT };
        let (daemon, mut client) = setup.start(&sandbox);
        client.eval("(free-twice)").failure("SIGABRT");
        client.send(json!({"op": "eval", "code": "(c-malloc 9000)"}));
        daemon.wait_for_terminal("waits for a lock that libc held at a fault (aborted");
    }
}
