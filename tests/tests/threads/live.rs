//! Layout changes, and frames that take new code, while other threads run.

use flan_tests::live::{Client, Daemon, Setup, add_ticker, json};
use flan_tests::{Backend, Sandbox};

const SERVER: &str = r#"
(defstruct Job [id i64])
(defvar jobs (thread/Channel Job))
(defvar results (thread/Channel i64))
(defvar worker thread/Thread)
(defn handle [job Job] i64 job.id)
(defn serve [_ ()] ()
  (while-let [job (thread/receive jobs)] (thread/send results (handle job))))
(defn ask [id i64] i64 (thread/send jobs (Job {:id id})) (unwrap (thread/receive results)))
"#;
const GROWN: &str = "(defstruct Job [(weight i32 7) id i64])";
const PIPES: &str = r#"
(defextern pipe "pipe" [ends (Ptr i32)] i32)
(defextern read "read" [descriptor i32 bytes (Ptr u8) count u64] i64)
(defextern write "write" [descriptor i32 bytes (Ptr u8) count u64] i64)
(defvar ends (Array 2 i32))
(defn open-pipe [] () (pipe (addr (at ends 0))))
(defn read-byte [] u8 (let [byte (u8 0)] (read (at ends 0) (addr byte) 1) byte))
(defn write-byte [value u8] () (let [byte value] (write (at ends 1) (addr byte) 1)))
"#;

pub fn start(source: &str, setup: Setup) -> (Sandbox, Daemon, Client) {
    let sandbox = Sandbox::new();
    eprintln!("under flan dev, {setup}");
    let header = r#"(import thread "std:thread")"#;
    sandbox.write("main.flan", [header, add_ticker(&sandbox), source].concat());
    let (daemon, client) = setup.start(&sandbox);
    (sandbox, daemon, client)
}

/// Runs a scenario in a new daemon on each backend, side by side.
pub fn live(source: &str, scenario: impl Fn(&Daemon, &mut Client) + Sync) {
    let setups = [(Backend::X86, false), (Backend::Llvm, true), (Backend::Cranelift, false)];
    std::thread::scope(|scope| {
        for (backend, two_process) in setups {
            let scenario = &scenario;
            scope.spawn(move || {
                let (_sandbox, daemon, mut client) = start(source, Setup { backend, two_process });
                scenario(&daemon, &mut client);
            });
        }
    });
}

#[test]
fn a_waiting_worker_takes_new_bodies_and_layouts() {
    live(SERVER, |daemon, client| {
        client.value("(set worker (thread/spawn serve ()))");
        assert_eq!(client.value("(ask 2)"), "2");
        client.value("(defn handle [job Job] i64 (* job.id 10))");
        assert_eq!(client.value("(ask 2)"), "20");
        client.value(
            "(defn serve [_ ()] ()
               (let [served 0]
                 (while-let [job (thread/receive jobs)]
                   (+= served 1)
                   (thread/send results (+ served (handle job))))))",
        );
        assert_eq!(client.value("(ask 2)"), "21");
        daemon.wait_for_terminal("`serve` goes on in its new body: initialised served");
        client.value(&format!("{GROWN} (defn handle [job Job] i64 (* job.id (i64 job.weight)))"));
        assert_eq!(client.value("(ask 2)"), "16");
        client.value("(defstruct Job [id i64 (weight i32 100) name string])");
        assert_eq!(client.value("(ask 2)"), "203");
        client.value("(do (thread/close jobs) (thread/join worker))");
    });
}

#[test]
fn the_argument_of_spawn_and_a_workers_locals_are_migrated() {
    let source = r#"
        (defstruct Tally [count i64])
        (defstruct Desk [name string tally Tally shared (Ptr Tally)])
        (defvar questions (thread/Channel i64))
        (defvar answers (thread/Channel string))
        (defn count-on [tally (Ptr Tally)] ()
          (while-let [n (thread/receive questions)]
            (+= tally.count n)
            (when (= n 0) (return))
            (thread/send answers (format "{}" (deref tally)))))
        (defn work [desk Desk] ()
          (let [own desk.tally]
            (count-on (addr own))
            (thread/send answers (format "{} {} {}" desk.name own (deref desk.shared)))))
        (defn ask [n i64] string (thread/send questions n) (unwrap (thread/receive answers)))"#;
    live(source, |_, client| {
        client.value(r#"(thread/spawn work (Desk "front" (Tally 1) (new (Tally 50))))"#);
        assert_eq!(client.value("(ask 2)"), r#""(Tally {:count 3})""#);
        client.value("(defstruct Tally [(best u8 9) count i64])");
        assert_eq!(client.value("(ask 2)"), r#""(Tally {:best 9 :count 5})""#);
        client.value("(defstruct Desk [shared (Ptr Tally) height f64 tally Tally name string])");
        let last = r#""front (Tally {:best 9 :count 5}) (Tally {:best 9 :count 50})""#;
        assert_eq!(client.value("(ask 0)"), last);
    });
}

#[test]
fn a_worker_finishes_its_job_first() {
    live(SERVER, |_, client| {
        client.value("(defn handle [job Job] i64 (sleep-ms 60) job.id)");
        client.value("(dotimes [_ 3] (thread/spawn serve ()))");
        client.value("(dotimes [id 12] (thread/send jobs (Job {:id id})))");
        client.value(GROWN);
        let total = "(let [sum 0] (dotimes [_ 12] (+= sum (unwrap (thread/receive results)))) sum)";
        assert_eq!(client.value(total), "66");
    });
}

#[test]
fn a_failing_initialiser_on_one_worker_undoes_it_for_all() {
    live(SERVER, |_, client| {
        client.value(
            "(defvar tries i64) (defvar begun (thread/Atomic i64))
             (defn serve [_ ()] ()
               (thread/add begun 1)
               (while-let [job (thread/receive jobs)] (thread/send results (handle job))))
             (dotimes [_ 3] (thread/spawn serve ()))",
        );
        client.until("(thread/load begun)", "3");
        // The second worker to initialise `extra` fails.
        let change = "(defn serve [_ ()] ()
                        (let [extra (do (+= tries 1) (at [5 6] tries))]
                          (while-let [job (thread/receive jobs)] (thread/send results extra))))";
        client.eval(&format!("{GROWN} {change}")).failure("BoundsError");
        assert_eq!(client.value("(Job 1)"), "(Job {:id 1})");
        assert_eq!(client.value("(+ (ask 1) (ask 2) (ask 3) (ask 4))"), "10");
        client.value(GROWN);
    });
}

#[test]
fn migrations_that_are_undone_leave_waiting_frames_whole() {
    live(SERVER, |_, client| {
        client.value("(defvar one i64 1) (dotimes [_ 4] (thread/spawn serve ()))");
        // The slots of freed locals are used again only after hundreds more have been freed.
        for size in 1..40 {
            let change = format!("(defstruct Job [pad (Array {size} u8) id i64])");
            client.eval(&format!("{change} (defvar bad i64 (at [0] one))")).failure("BoundsError");
        }
        client.value(GROWN);
        assert_eq!(client.value("(+ (ask 1) (ask 2) (ask 3) (ask 4))"), "10");
    });
}

#[test]
fn one_spawn_is_no_concern_of_anothers() {
    let source = format!(
        "{SERVER}{PIPES}
         (defn listen [n i64] () (while true (read-byte) (frame-boundary)))
         (defn keep [job Job] () (while-let [_ (thread/receive jobs)] (thread/send results job.id)))
         (defn main [] () (open-pipe) (thread/spawn listen 1))"
    );
    live(&source, |_, client| {
        client.value("(thread/spawn keep (Job {:id 9}))");
        client.value(GROWN);
        assert_eq!(client.value("(ask 1)"), "9");
    });
}

#[test]
fn blocked_threads_hold_up_only_what_affects_them() {
    let source = format!(
        "{SERVER}{PIPES}
         (defvar lock thread/Mutex)
         (defvar is-locked (thread/Atomic bool))
         (defn reader [_ ()] ()
           (thread/with-lock lock (thread/store is-locked true) (thread/send results (i64 (read-byte)))))
         (defn locker [_ ()] () (thread/with-lock lock (thread/send results 1)))
         (defn sleeper [_ ()] () (sleep-ms 600000))
         (defn spinner [_ ()] () (while true (rand-int 5)))
         (defn holder [id i64] ()
           (let [job (Job {{:id id}})]
             (thread/send results 0)
             (read-byte)
             (thread/send results (handle job))))"
    );
    live(&source, |_, client| {
        client.value("(open-pipe) (thread/spawn reader ())");
        client.until("(thread/load is-locked)", "true");
        client.value("(thread/spawn locker ())");
        client.value("(thread/spawn sleeper ()) (thread/send jobs (Job 1))");
        client.value(GROWN);
        client.value("(write-byte 41)");
        let two = "(+ (unwrap (thread/receive results)) (unwrap (thread/receive results)))";
        assert_eq!(client.value(two), "42");

        client.value("(set worker (thread/spawn holder 8)) (thread/receive results)");
        let refusal = client.eval("(defstruct Job [id i64])").failure("has not come to a frame");
        let said = |text| assert!(refusal.err.contains(text), "{}", refusal.err);
        said("its running `holder` can reach code for the old layout");
        said(" is blocked:\n  frame 0: read-byte at ");
        said("\n  frame 1: holder at ");
        client.value("(write-byte 0) (thread/join worker)");
        assert_eq!(client.value("(thread/receive results)"), "(Some 8)");
        assert_eq!(client.value("(thread/receive jobs)"), "(Some (Job {:weight 7 :id 1}))");
        client.value("(thread/spawn spinner ())");
        client.value("(defstruct Job [id i64])");
    });
}

#[test]
fn a_pointer_into_what_moves_is_in_the_way_wherever_it_is() {
    let source = format!(
        "{PIPES}
         (defstruct Score [points i64])
         (defvar score Score)
         (defvar target (Ptr i64) (addr score.points))
         (defvar is-ready (thread/Atomic bool))
         (defvar worker thread/Thread)
         (defn add-byte [_ ()] ()
           (let [points target]
             (thread/store is-ready true)
             (let [byte (read-byte)] (+= (deref points) (i64 byte)))))
         (defn keep-adding [_ ()] ()
           (dotimes [_ 40]
             (let [points target] (sleep-ms 3) (+= (deref points) 1))
             (frame-boundary)))
         (defstruct Board [cells (Array 40 i64)])
         (defvar board Board)
         (defn cells [] [i64] board.cells)
         (defvar filled (thread/Atomic i64))
         (defn fill-in [_ ()] ()
           (each [_ (cells)] (sleep-ms 10) (thread/add filled 1)))"
    );
    live(&source, |_, client| {
        client.value("(open-pipe) (set worker (thread/spawn add-byte ()))");
        client.until("(thread/load is-ready)", "true");
        let grown = "(defstruct Score [bonus i64 points i64])";
        client.eval(grown).failure("`points` in the running `add-byte` on thread ");
        client.value("(write-byte 2) (thread/join worker)");
        client.value("(set worker (thread/spawn keep-adding ()))");
        client.value(grown);
        assert_eq!(client.value("(thread/join worker) score"), "(Score {:bonus 0 :points 42})");

        // No local has the slice that this loop is over, and still the change waits for it.
        client.value("(set worker (thread/spawn fill-in ()))");
        client.until("(> (thread/load filled) 0)", "true");
        client.value("(defstruct Board [pad i64 cells (Array 40 i64)])");
        assert_eq!(client.value("(thread/load filled)"), "40");
    });
}

#[test]
fn a_pointer_that_no_local_has_is_in_the_way_too() {
    // Each adds the byte that it waits for to the score, through a pointer that it has worked out before.
    let jobs = [
        "(+= (deref (points)) (next))",
        "(set (at (all-points) 0) (plus-next))",
        "(+= (at (all-points) (* 0 (next))) 1)",
        "(add-to (points) (next))",
        "(apply (Job {:to (points) :amount (next)}))",
        "(add-to (at [(points) (do (next) nil)] 0) 1)",
        "(update (deref (points)) add-next)",
        "(add-to (addr (at (slice (all-points) 0 (next)) 0)) 1)",
        "(any? (all-points) (fn [_] (next) (add-to (points) 1) true))",
        "(read-into (do (thread/store is-ready true) (at ends 0)) (points) 1)",
    ];
    let source = format!(
        "{PIPES}
         (defextern read-into \"read\" [descriptor i32 bytes (Ptr ()) count u64] i64)
         (defstruct Score [points (Array 1 i64)])
         (defstruct Job [to (Ptr i64) amount i64])
         (defvar score Score)
         (defvar target [i64] score.points)
         (defvar is-ready (thread/Atomic bool))
         (defvar worker thread/Thread)
         (defn all-points [] [i64] target)
         (defn points [] (Ptr i64) (ptr-of target))
         (defn next [] i64 (thread/store is-ready true) (i64 (read-byte)))
         (defn plus-next [] i64 (let [old (at target 0)] (add-next old)))
         (defn add-next [old i64] i64 (+ old (next)))
         (defn add-to [to (Ptr i64) amount i64] () (+= (deref to) amount))
         (defn apply [job Job] () (add-to job.to job.amount))
         (defn main [] () (open-pipe))"
    );
    // A refusal takes three seconds, so the workers are blocked side by side.
    std::thread::scope(|scope| {
        for job in jobs {
            let source = &source;
            scope.spawn(move || {
                let (_sandbox, _daemon, mut client) = start(source, Setup::DEFAULT);
                client.value(&format!(
                    "(defn work [_ ()] () {job}) (set worker (thread/spawn work ()))"
                ));
                client.until("(thread/load is-ready)", "true");
                let grown = "(defstruct Score [bonus i64 points (Array 1 i64)])";
                let refusal = client.eval(grown).err();
                assert!(refusal.contains(" on thread "), "{job}: {refusal}");
                client.value("(write-byte 1) (thread/join worker)");
                client.value(grown);
                assert_eq!(client.value("score"), "(Score {:bonus 0 :points [1]})", "{job}");
            });
        }
    });
}

#[test]
fn a_lock_that_is_held_across_a_boundary_is_no_deadlock() {
    let source = r#"
        (defstruct Counter [n i64])
        (defvar counter Counter)
        (defvar lock thread/Mutex)
        (defvar turns (thread/Atomic i64))
        (defn count [] () (+= counter.n 1) (thread/add turns 1))
        (defn holds [_ ()] ()
          (while true
            (thread/with-lock lock (count) (sleep-ms 2) (frame-boundary))
            (sleep-ms 1)))
        (defn needs [_ ()] ()
          (while true
            (thread/with-lock lock (count))
            (frame-boundary)
            (sleep-ms 1)))
        (defn main [] () (thread/spawn holds ()) (thread/spawn needs ()))"#;
    live(source, |_, client| {
        for size in 1..10 {
            client.value(&format!("(defstruct Counter [pad (Array {size} i64) n i64])"));
        }
        assert_eq!(
            client.value("(thread/with-lock lock (= counter.n (thread/load turns)))"),
            "true"
        );

        // This one would wait for a thread that is held, so it is given up.
        client.value("(defvar never (thread/Channel i64))");
        let change = "(defstruct Counter [n i64]) (defvar got i64 (unwrap (thread/receive never)))";
        client.eval(change).failure("an initialiser waits for another thread");
        let change = "(defstruct Counter [n i64])
                      (defvar ghost thread/Thread (thread/spawn (fn [n i64] () (thread/send never n)) 1))
                      (defvar bad i64 (at [0] ghost.number))";
        client.eval(change).failure("BoundsError");
        client.value(
            "(defstruct Counter [n i64])
             (defvar sum i64
               (let [sum (zero (thread/Atomic i64))]
                 (thread/parallel-for [i 100] (thread/add sum i))
                 (thread/load sum)))
             (defvar late thread/Thread (thread/spawn (fn [n i64] () (thread/send never n)) sum))",
        );
        assert_eq!(client.value("(thread/receive never)"), "(Some 4950)");
    });
}

#[test]
fn no_write_of_a_callback_is_lost() {
    let source = r#"
        (defstruct Entity [n i64])
        (defvar entities (Vec Entity))
        (defn tick [] () (dotimes [_ 50] (+= (.n (at entities 0)) 1)))
        (defn main [] () (dotimes [_ 20000] (push entities (Entity {}))))"#;
    live(source, |_, client| {
        for interval in [1_000_000, 0] {
            client.value(&format!("(set (.n (at entities 0)) 0) (ticker-start tick {interval})"));
            for size in 1..12 {
                client.value(&format!("(defstruct Entity [pad (Array {size} u8) n i64])"));
            }
            let counts = "(let [calls (ticker-stop)] (- (* 50 calls) (.n (at entities 0))))";
            assert_eq!(client.value(counts), "0");
        }
    });
}

#[test]
fn a_thread_of_cs_waits_at_boundaries_too() {
    let source = r#"
        (defextern create "pthread_create" [t (Ptr u64) a u64 run (Fn [(Ptr Pet)] u64) x (Ptr Pet)] i32)
        (defstruct Pet [age i64])
        (defvar shown (thread/Channel string))
        (defvar wanted (thread/Channel bool))
        (defn show [pet (Ptr Pet)] u64
          (while-let [_ (thread/receive wanted)] (thread/send shown (format "{}" (deref pet))))
          0)
        (defn look [] string (thread/send wanted true) (unwrap (thread/receive shown)))
        (defn main [] () (let [t (u64 0)] (create (addr t) 0 show (new (Pet {:age 3})))))"#;
    live(source, |_, client| {
        assert_eq!(client.value("(look)"), r#""(Pet {:age 3})""#);
        client.value("(defstruct Pet [(legs u8 4) age i64])");
        client.value(
            r#"(defn show [animal (Ptr Pet)] u64
                 (while-let [_ (thread/receive wanted)]
                   (+= animal.age 1)
                   (thread/send shown (format "{}" (deref animal))))
                 0)"#,
        );
        assert_eq!(client.value("(look)"), r#""(Pet {:legs 4 :age 4})""#);
    });
}

#[test]
fn changes_land_while_main_joins_or_has_no_boundary() {
    let joins = "(defn main [] () (thread/join (thread/spawn serve ())))";
    let reads = "(defn main [] ()
                   (set mine 5)
                   (open-pipe)
                   (thread/spawn serve ())
                   (while true (thread/send results (i64 (read-byte)))))";
    for main in [joins, reads] {
        live(&format!("{SERVER}{PIPES}(defthreadvar mine i64){main}"), |_, client| {
            client.value("(defn handle [job Job] i64 (+ job.id 1))");
            assert_eq!(client.value("(ask 2)"), "3");
            client.value(&format!("{GROWN} (defn handle [job Job] i64 (i64 job.weight))"));
            assert_eq!(client.value("(ask 2)"), "7");
            if main == reads {
                assert_eq!(
                    client.value("(write-byte (u8 mine)) (thread/receive results)"),
                    "(Some 5)"
                );
            }
        });
    }
}

#[test]
fn an_idle_pool_blocks_nothing_and_a_queue_is_migrated() {
    live(SERVER, |_, client| {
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
fn a_parallel_loop_on_a_worker_ends_first() {
    let source = r#"
        (defstruct Cell [n i64])
        (defvar cells (Array 64 Cell))
        (defvar rounds i64)
        (defvar stops (thread/Atomic bool))
        (defvar worker thread/Thread)
        (defn step [_ ()] ()
          (while (not (thread/load stops))
            (thread/parallel-for [i 64] (dotimes [_ 100] (+= (.n (at cells i)) 1)))
            (+= rounds 1)
            (frame-boundary)))
        (defn main [] () (set worker (thread/spawn step ())))"#;
    live(source, |_, client| {
        for size in 1..10 {
            client.value(&format!("(defstruct Cell [pad (Array {size} u8) n i64])"));
        }
        client.value("(thread/store stops true) (thread/join worker)");
        let wrong = "(let [n 0] (each [c cells] (when (!= c.n (* 100 rounds)) (+= n 1))) n)";
        assert_eq!(client.value(wrong), "0");
    });
}

#[test]
fn thread_variables_are_defined_and_migrated_live() {
    live(SERVER, |_, client| {
        client.value("(defvar count i64) (defn bump [_ ()] () (+= count 1))");
        let bump_elsewhere = "(do (thread/join (thread/spawn bump ())) count)";
        assert_eq!(client.value(bump_elsewhere), "1");
        client.value("(defthreadvar count i64)");
        assert_eq!(client.value(bump_elsewhere), "1");

        client.value(
            "(defthreadvar last Job)
             (defthreadvar first (Ptr Job))
             (defn handle [job Job] i64
               (when (= first nil) (set first (new job)))
               (dotimes [_ 10] (+= count 100))
               (let [before last.id] (set last job) (+ (i64 count) (* 10 first.id) before)))
             (set last.id 5)
             (set worker (thread/spawn serve ()))",
        );
        assert_eq!(client.value("(ask 3)"), "1030");
        client.eval(&format!("{GROWN} (defvar bad i64 (at [0] last.id))")).failure("BoundsError");
        assert_eq!(client.value("(ask 4)"), "2033");
        client.value(GROWN);
        assert_eq!(client.value("(ask 6)"), "3034");
        assert_eq!(client.value("last"), "(Job {:weight 7 :id 5})");
        client.eval("(defthreadvar count i8)").failure("`count` on another thread is 3000");
        client.value("(defthreadvar count i16)");
        assert_eq!(client.value("(ask 1)"), "4036");
        client.value("(do (thread/close jobs) (thread/join worker))");
        client.value("(defthreadvar count i8)");
    });
}

#[test]
fn a_wait_can_be_interrupted_and_a_turn_stops_its_caller() {
    live(SERVER, |_, client| {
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
