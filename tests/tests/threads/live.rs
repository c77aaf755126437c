//! `std:thread` and thread variables in a live program.

use flan_tests::live::{Client, Daemon, Setup, json};
use flan_tests::{Backend, Sandbox};

const PROGRAM: &str = r#"
(import thread "std:thread")
(defstruct Job [id i64])
(defvar jobs (thread/Channel Job))
(defvar results (thread/Channel i64))
(defvar worker thread/Thread)
(defn handle [job Job] i64 job.id)
(defn serve [_ ()] ()
  (while-let [job (thread/receive jobs)] (thread/send results (handle job))))
(defn ask [id i64] i64 (thread/send jobs (Job {:id id})) (unwrap (thread/receive results)))
(defn main [] ())
"#;
const GROWN: &str = "(defstruct Job [(weight i32 7) id i64])";

/// Runs a scenario in a new daemon on each backend.
fn live(scenario: impl Fn(&mut Client)) {
    let setups = [(Backend::X86, false), (Backend::Llvm, true), (Backend::Cranelift, false)];
    for (backend, two_process) in setups {
        let (sandbox, setup) = (Sandbox::new(), Setup { backend, two_process });
        eprintln!("under flan dev, {setup}");
        sandbox.write("main.flan", PROGRAM);
        let daemon = Daemon::start(setup.command(&sandbox).arg("main.flan"));
        scenario(&mut daemon.connect());
    }
}

#[test]
fn a_worker_takes_redefinitions_and_holds_layouts_until_it_ends() {
    live(|client| {
        client.value("(set worker (thread/spawn serve ()))");
        assert_eq!(client.value("(ask 2)"), "2");
        client.value("(defn handle [job Job] i64 (* job.id 10))");
        assert_eq!(client.value("(ask 2)"), "20");
        client.eval(GROWN).failure("another thread is inside Flan code");
        client.value("(do (thread/close jobs) (thread/join worker))");
        client.eval(GROWN).success();
    });
}

#[test]
fn an_idle_pool_blocks_nothing_and_a_queue_is_migrated() {
    live(|client| {
        client.value(
            "(thread/parallel-for [i 20] (sleep-ms 1) (rand-int 5) (thread/send results i))",
        );
        client.value("(handler-case (thread/parallel-for [i 20] (sleep-ms 5) (at [0] (+ i 1))) (BoundsError [_] ()))");
        // One value is on each side of the channel.
        client.value(
            "(do (thread/send jobs (Job 1)) (thread/send jobs (Job 2)) (thread/receive jobs))",
        );
        client.value("(thread/send jobs (Job 3))");
        client.eval(GROWN).success();
        for id in [2, 3] {
            let expected = format!("(Some (Job {{:weight 7 :id {id}}}))");
            assert_eq!(client.value("(thread/try-receive jobs)"), expected);
        }
        assert_eq!(client.value("(thread/try-receive jobs)"), "None");
    });
}

#[test]
fn thread_variables_are_defined_and_migrated_live() {
    live(|client| {
        client.value("(defvar count i64) (defn bump [_ ()] () (+= count 1))");
        let bump_elsewhere = "(do (thread/join (thread/spawn bump ())) count)";
        assert_eq!(client.value(bump_elsewhere), "1");
        client.value("(defthreadvar count i64)");
        assert_eq!(client.value(bump_elsewhere), "1");

        client.value("(defthreadvar current Job) (set current.id 5)");
        client.value("(thread/join (thread/spawn (fn [id i64] () (set current.id id)) 6))");
        client.eval(GROWN).success();
        assert_eq!(client.value("current"), "(Job {:weight 7 :id 5})");
    });
}

#[test]
fn a_wait_can_be_interrupted_and_a_turn_stops_its_caller() {
    live(|client| {
        let code = r#"(do (println "waiting") (flush) (thread/receive jobs))"#;
        let id = client.send(json!({"op": "eval", "code": code}));
        client.wait_for(&id, |message| message.out.contains("waiting"));
        client.request(json!({"op": "interrupt"}));
        assert!(client.finish(&id).has("interrupted"));
        client
            .eval("(thread/parallel-for [i 20] (sleep-ms 1) (at [0] (+ i 1)))")
            .failure("BoundsError");
        assert_eq!(
            client.value("(do (thread/send jobs (Job 1)) (thread/receive jobs))"),
            "(Some (Job {:id 1}))"
        );
    });
}
