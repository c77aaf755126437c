//! `flan dev --host`, with a host that is told what to do next.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use flan_tests::binaries::repository;
use flan_tests::live::{Client, Daemon, Setup, eventually, is_running, json};
use flan_tests::{Backend, Run, Sandbox, TIMEOUT};
use rustix::process::Signal;

use super::{compile, run};

const GAME: &str = r#"
(defextern is-main-thread "host_is_main_thread" [] i64)
(defextern pause "host_pause" [] i64)
(defextern take-lock "host_take_lock" [] i64)

(defstruct Game [total i64])
(defstruct Size [w i32 h i32])
(defenum Mode Easy Hard)
(defvar started-on-main i64 (is-main-thread))
(defvar left i64)
(defvar right i64)

(defn bonus [] i64 0)
(defexport create "create" [] (Ptr Game) (new (Game {:total 100})))
(defexport add "add" [game (Ptr Game) n i64] i64 (+= game.total (+ n (bonus))) game.total)
(defexport share "share" [game (Ptr Game) n i64] i64 (/ game.total n))
(defexport peek "peek" [_ (Ptr Game) address i64] i64 (deref (bit-cast (Ptr i64) address)))
(defexport across "across" [_ (Ptr Game) _ i64] i64 (let [before (bonus)] (pause) (- (bonus) before)))
(defexport check "check" [game (Ptr Game) _ i64] i64
  (let [first (+ left (bonus))]
    (sleep-ms 1)
    (if (and (= first (+ right (bonus))) (= game.total 100)) 1 0)))
(defexport play "play" [game (Ptr Game) _ i64] i64
  (while (= (bonus) 0) (set left 1) (sleep-ms 1) (frame-boundary))
  game.total)
(defexport leave "leave" [_ (Ptr Game) status i64] i64 (exit (i32 status)))
(defexport area "area" [size (Ptr Size) _ Mode] i32 (* size.w size.h))
"#;

/// A daemon, and the host in whose process it has the program.
struct Hosted {
    client: Client,
    daemon: Daemon,
    listener: UnixListener,
    host: BufReader<UnixStream>,
    sandbox: Sandbox,
}

fn dev(
    sandbox: &Sandbox,
    backend: Backend,
    options: &[&str],
    host: &[&str],
) -> std::process::Command {
    let mut command = Setup { backend, two_process: false }.command(sandbox);
    command.args(options);
    command.args(["game.flan", "-o", "libgame.so", "--host", host[0], "--"]).args(&host[1..]);
    command
}

fn accept(listener: &UnixListener) -> BufReader<UnixStream> {
    let mut stream = None;
    eventually("the host has started", || {
        stream = listener.accept().ok();
        stream.is_some()
    });
    let (stream, _) = stream.unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    BufReader::new(stream)
}

impl Hosted {
    /// The host has not opened the library.
    fn unopened(backend: Backend, host: &[&str]) -> Self {
        Self::of(GAME, backend, host)
    }

    fn of(game: &str, backend: Backend, host: &[&str]) -> Self {
        Self::with_options(game, backend, &[], host)
    }

    fn with_options(game: &str, backend: Backend, options: &[&str], host: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("game.flan", game);
        sandbox.write("host.c", include_str!("host.c"));
        compile(&sandbox, "gcc -D_GNU_SOURCE -rdynamic host.c -o host");
        let listener = UnixListener::bind(sandbox.path().join("control")).unwrap();
        listener.set_nonblocking(true).unwrap();
        let daemon = Daemon::start(&mut dev(&sandbox, backend, options, host));
        Self { client: daemon.connect(), host: accept(&listener), daemon, listener, sandbox }
    }

    fn on(backend: Backend) -> Self {
        let mut session = Self::unopened(backend, &["./host"]);
        session.create();
        session
    }

    fn new() -> Self {
        Self::on(Backend::X86)
    }

    fn create(&mut self) {
        assert_eq!((self.ask("open"), self.ask("create")), (1, 1));
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.host.get_mut(), "{line}").unwrap();
    }

    #[track_caller]
    fn answer(&mut self) -> i64 {
        let mut line = String::new();
        self.host.read_line(&mut line).unwrap();
        line.trim().parse().unwrap_or_else(|_| panic!("the host said {line:?}"))
    }

    #[track_caller]
    fn ask(&mut self, line: &str) -> i64 {
        self.tell(line);
        self.answer()
    }

    fn send(&mut self, code: &str) -> String {
        self.client.send(json!({"op": "eval", "code": code}))
    }

    /// Has the host make a call that stops, and gives the restarts.
    fn fail(&mut self, line: &str, condition: &str) -> Vec<String> {
        self.tell(line);
        eventually("it has stopped", || self.client.break_state().stopped == 1);
        let state = self.client.break_state();
        assert!(state.condition.contains(condition), "{state:?}");
        state.restarts
    }
}

#[test]
fn an_idle_host_takes_changes_and_its_handles_follow_them() {
    for backend in Backend::selected_plugins() {
        let mut session = Hosted::on(backend);
        assert_eq!(session.client.value("started-on-main"), "1");
        assert_eq!(session.ask("add 1"), 101);
        session.client.eval("(defn bonus [] i64 10)").success();
        assert_eq!(session.ask("add 1"), 112);
        for fields in ["name string total i64", "all (Vec i64) total i64 (more f64 1.5)"] {
            let reply = session.client.eval(&format!("(defstruct Game [{fields}])")).success();
            assert!(reply.err().contains("; 1 value"), "{}", reply.err());
        }
        assert_eq!(session.ask("add 1"), 123);
        session.sandbox.write("game.flan", GAME.replace("(/ game.total n)", "(* game.total n)"));
        eventually("the save is applied", || session.ask("share 2") == 246);

        assert_eq!((session.ask("close"), session.ask("open")), (0, 1));
        assert_eq!((session.ask("fork 7"), session.ask("add 0")), (140, 133));
    }
}

#[test]
fn a_handle_stays_itself_by_every_way_in_and_out() {
    let handles = r#"
        (defstruct Api [give (Fn [] (Ptr Game)) is-game (Fn [(Ptr Game)] i64)])
        (defexport same "same" [game (Ptr Game) _ i64] (Ptr Game) game)
        (defexport handles "handles" [place (Ptr (Ptr Game)) api (Ptr Api) option (Ptr (Option (Ptr Game)))] i64
          (let [all (slice-from place 1) game (deref place)]
            (each [it all] (+= it.total 1))
            (+= (.total (api.give)) 1)
            (when-let [it (deref option)] (+= it.total 1))
            (+= (.total (unwrap (deref option))) 1)
            (when (contains? all game) (+= game.total 1))
            (+ game.total (* 1000 (api.is-game game)))))"#;
    let mut session = Hosted::of(&format!("{GAME}{handles}"), Backend::X86, &["./host"]);
    session.create();
    assert_eq!((session.ask("handles"), session.ask("same")), (1105, 1));
    for (fields, total) in [("name string total i64", 1110), ("more (Array 9 f64) total i64", 1115)]
    {
        session.client.eval(&format!("(defstruct Game [{fields}])")).success();
        assert_eq!((session.ask("handles"), session.ask("same")), (total, 1));
    }
}

#[test]
fn a_thread_that_has_jumped_out_of_a_call_is_between_calls() {
    let jump = r#"(defextern host-jump "host_jump" [] ())
                  (defexport jump "jump" [_ (Ptr Game) _ i64] i64 (host-jump) 0)"#;
    let mut session = Hosted::of(&format!("{GAME}{jump}"), Backend::X86, &["./host"]);
    session.ask("recover");
    session.create();
    for depth in [0, 40] {
        let jump = format!("jump {depth}");
        assert_eq!((session.ask(&jump), session.ask("crash 0")), (1, 11));
        assert_eq!((session.ask(&jump), session.ask("share 1")), (1, 100));
        let reply = session.client.eval(&format!("(defn bonus [] i64 {depth})")).success();
        assert_eq!(reply.err(), "");
        session.ask(&jump);
        assert_eq!(session.fail("share 0", "DivideByZero")[0], "return-to-c");
        session.client.restart("return-to-c");
        assert_eq!(session.answer(), 0);
    }
    // The host has used that part of its stack again, so no call need show that it has left.
    session.ask("jump 0");
    assert_eq!(session.client.eval("(defn bonus [] i64 1)").success().err(), "");
}

#[test]
fn a_value_that_only_the_host_holds_is_not_lost() {
    let mut session = Hosted::new();
    assert_eq!(session.ask("add 200"), 300);
    let narrower = r#"(defstruct Game [total u8])
        (defexport add "add" [_ (Ptr Game) _ i64] i64 0)
        (defexport share "share" [_ (Ptr Game) _ i64] i64 0)
        (defexport play "play" [_ (Ptr Game) _ i64] i64 0)"#;
    session.client.eval(narrower).failure("(the Game that C holds).total` is 300");
    assert_eq!(session.ask("add 1"), 301);
}

#[test]
fn an_initialiser_that_fails_stops_the_first_call() {
    let game = format!("{GAME} (defvar ratio i64 (/ 10 left))");
    let mut session = Hosted::of(&game, Backend::X86, &["./host"]);
    assert_eq!(session.ask("open"), 1);
    assert_eq!(session.fail("create", "DivideByZero"), ["restart-main", "abort"]);
    session.client.eval("(set left 2)").success();
    session.client.restart("restart-main");
    assert_eq!((session.answer(), session.ask("add 1")), (1, 101));
    assert_eq!(session.client.value("ratio"), "5");
}

#[test]
fn what_the_header_shows_cannot_change() {
    let mut session = Hosted::new();
    let signature = "the signature of the export `add` cannot change";
    for (code, refusal) in [
        (r#"(defexport add "add" [game (Ptr Game) n i32] i64 0)"#, signature),
        (r#"(defexport add "add" [game (Ptr Size) n i64] i64 0)"#, signature),
        (r#"(defexport add "plus" [game (Ptr Game) n i64] i64 0)"#, "`add` cannot be removed"),
        ("(defn add [game (Ptr Game) n i64] i64 0)", "`add` cannot be removed"),
        (r#"(defexport other "add" [] ())"#, "`add` is exported twice"),
        ("(defstruct Size [w i32 h i32 d i32])", "the layout of Size cannot change"),
        ("(defstruct Size [h i32 w i32])", "the layout of Size cannot change"),
        ("(defenum Mode Hard Easy)", "the layout of Mode cannot change"),
    ] {
        session.client.eval(code).failure(refusal);
    }
    session.client.eval("(defenum Mode Easy Hard Brutal)").success();
    let renamed = r#"(defstruct Size [wide i32 h i32])
                     (defexport area "area" [size (Ptr Size) _ Mode] i32 size.wide)"#;
    session.client.eval(renamed).success();
    let note = session.client.eval(r#"(defexport extra "extra" [] i64 7)"#).success().err();
    assert!(note.contains("the host cannot call the new export `extra`"), "{note}");
    assert_eq!(session.ask("add 1"), 101);

    session.sandbox.write("game.flan", GAME.replace("(defexport share", "#_(defexport share"));
    session.daemon.wait_for_terminal("`share` cannot be removed");
    assert_eq!(session.ask("share 1"), 101);
}

#[test]
fn a_change_waits_for_a_call_and_no_longer_than_it_must() {
    let mut session = Hosted::new();
    assert_eq!(session.ask("across"), -1);
    let cancelled = session.send("(defn bonus [] i64 1)");
    session.client.wait_for(&cancelled, |message| message.has("waiting-for-frame"));
    session.client.request(json!({"op": "interrupt", "interrupt-id": cancelled}));
    // On a slow machine the call's three seconds may have run out first.
    let was_made = !session.client.finish(&cancelled).has("interrupted");
    assert_eq!(session.ask("go on"), i64::from(was_made));

    assert_eq!(session.ask("across"), -1);
    let note = session.client.eval("(defn bonus [] i64 5)").success().err();
    assert!(note.contains("has been inside one call for 3 s"), "{note}");
    let reply = session.client.eval("(defn bonus [] i64 9)").success();
    assert!(!reply.err().contains("inside one call"), "{}", reply.err());
    assert_eq!(session.ask("go on"), 9 - i64::from(was_made));
}

#[test]
fn no_call_on_any_thread_sees_half_of_a_change() {
    let mut session = Hosted::new();
    session.ask("spin 1");
    for turn in 0..12 {
        session.client.eval(&format!("(defn bonus [] i64 {turn})")).success();
        session.client.eval("(do (+= left 1) (sleep-ms 3) (+= right 1))").success();
        session
            .client
            .eval(&format!("(defstruct Game [pad (Array {} u8) total i64])", 8 * turn + 1))
            .success();
    }
    assert_eq!(session.ask("spin 0"), 0);
}

#[test]
fn a_loop_inside_a_call_takes_changes_at_its_boundary() {
    let mut session = Hosted::new();
    session.tell("play");
    session.client.until("left", "1");
    session.client.eval("(defstruct Game [before f64 total i64])").success();
    session.client.eval("(defn bonus [] i64 1)").success();
    assert_eq!(session.answer(), 100);
}

#[test]
fn an_evaluation_that_needs_the_hosts_lock_lets_it_go_on() {
    let mut session = Hosted::new();
    let id = session.send("(take-lock)");
    assert_eq!(session.answer(), -2);
    assert_eq!(session.ask("locked 1"), 101);
    assert_eq!(session.client.finish(&id).values(), ["0"]);
}

#[test]
fn a_failure_stops_and_a_restart_returns_to_the_host() {
    let mut session = Hosted::new();
    let restarts = session.fail("share 0", "DivideByZero");
    assert_eq!(restarts, ["return-to-c", "restart-main", "abort"]);
    assert_eq!(session.client.value("(is-main-thread)"), "1");
    let mended = r#"(defstruct Game [(spare i64 7) total i64])
                    (defexport share "share" [game (Ptr Game) _ i64] i64 game.spare)"#;
    let parked = session.send(mended);
    session.client.wait_for(&parked, |message| message.has("waiting-for-frame"));
    // The next call comes at once, and must not run the old code.
    session.tell("share 0");
    session.client.restart("return-to-c");
    assert_eq!((session.answer(), session.answer()), (0, 7));
    session.client.finish(&parked).success();

    for restart in ["return-to-c", "abort", "restart-main"] {
        session.fail("peek 8", "bad pointer");
        session.client.restart(restart);
        assert_eq!((session.answer(), session.ask("add 0")), (0, 100));
        assert_eq!(session.client.value("(+ 1 2)"), "3");
    }
}

#[test]
fn a_restart_returns_to_the_innermost_of_the_hosts_frames() {
    let game = GAME.to_owned()
        + r#"(defstruct Wide [first i64 second i64 third i64])
        (defextern call-locked "host_call_locked" [f (Fn [i64] Wide) depth i64] i64)
        (defn descend [depth i64] Wide
          (defer (+= right 1))
          (Wide 10 (if (> depth 0) (call-locked descend (- depth 1)) 0) (/ 100 (- depth left))))
        (defexport nest "nest" [game (Ptr Game) depth i64] i64 (+ (call-locked descend depth) game.total))"#;
    for backend in Backend::selected_plugins() {
        let mut session = Hosted::of(&game, backend, &["./host"]);
        session.create();
        // Each call takes the locks that the last had when it failed.
        for (failing, expected) in [(0, 273), (1, 212), (2, 101)] {
            session.client.eval(&format!("(set left {failing}) (set right 0)")).success();
            session.fail("nest 2", "DivideByZero");
            session.client.restart("return-to-c");
            assert_eq!(session.answer(), expected, "{backend}");
            assert_eq!(session.client.value("right"), "3");
        }
        session.client.eval("(defstruct Game [before f64 total i64]) (set left 0)").success();
        session.fail("nest 1", "DivideByZero");
        session.client.restart("abort");
        assert_eq!((session.answer(), session.ask("add 0")), (0, 100));
    }
}

#[test]
fn frames_traces_and_memory_checks_work_in_a_host() {
    let game = GAME.to_owned()
        + r#"(defexport end "end" [game (Ptr Game) _ i64] i64 (free game) 1)
        (defexport retry "retry" [game (Ptr Game) n i64] i64
          (let [parts n]
            (restart-case (/ game.total parts) (again [] (/ game.total parts)))))"#;
    let mut session = Hosted::with_options(&game, Backend::X86, &["--check-memory"], &["./host"]);
    session.create();
    session.fail("retry 0", "DivideByZero");
    let reply = session
        .client
        .request(json!({"op": "eval", "code": "(set parts 4) game.total", "frame": 0}));
    assert_eq!(reply.values(), ["()", "100"]);
    session.client.restart("again");
    assert_eq!(session.answer(), 25);

    let mut tracer = session.daemon.connect();
    tracer.request(json!({"op": "trace", "names": "add"})).success();
    drop(tracer);
    eventually("a call is shown", || {
        session.ask("add 0") == 100 && session.daemon.terminal().contains("add => 100")
    });

    assert_eq!(session.ask("end"), 1);
    session.fail("share 1", "use of freed memory: allocated at game.flan:14");
}

#[test]
fn a_host_keeps_its_own_habits() {
    let mut session = Hosted::unopened(Backend::X86, &["./host"]);
    assert_eq!((session.ask("slack 1"), session.ask("saves")), (0, 1));
    session.create();

    // A child has all of an evaluation's work, or none.
    let id = session.send(
        r#"(defn bonus [] i64 left)
           (do (set left 1) (take-lock) (set left 2))"#,
    );
    assert_eq!(session.answer(), -2);
    session.tell("release-and-fork");
    assert_eq!(session.answer(), 102);
    session.client.finish(&id).success();

    session.daemon.end_with(Signal::TERM);
    assert_eq!(session.answer(), i64::from(Signal::TERM.as_raw()));
}

#[test]
fn a_host_that_ends_is_started_again_with_every_change() {
    let mut session = Hosted::unopened(Backend::X86, &["sh", "-c", "./host; exit $?"]);
    session.create();
    for (bonus, (ending, death)) in (1..).zip([
        ("quit 3", "the host exited with status 3"),
        ("crash 8", "the host exited with status 139"),
        ("leave 4", "the host exited with status 4"),
    ]) {
        session.tell(ending);
        session.daemon.wait_for_terminal(death);
        session.client.eval("(bonus)").failure(death);
        session.client.eval(&format!("(defn bonus [] i64 {bonus})")).success();
        session.client.restart("restart-main");
        session.host = accept(&session.listener);
        session.create();
        assert_eq!(session.ask("add 0"), 100 + bonus);
        assert_eq!(session.client.value("started-on-main"), "1");
    }
    let pid = session.client.program_pid();
    drop(session.daemon);
    eventually("the host has gone", || !is_running(pid));
}

#[test]
fn a_host_that_becomes_another_program_is_ended() {
    let mut session = Hosted::new();
    session.tell("exec");
    session.daemon.wait_for_terminal("the process that had the library has ended or called `exec`");
}

#[test]
fn requests_wait_for_the_library_and_the_host_keeps_its_own_faults() {
    let mut session = Hosted::unopened(Backend::X86, &["./host"]);
    let id = session.send("(set left 5) started-on-main");
    session.client.wait_for(&id, |message| message.err.contains("waits for the host to load"));
    assert_eq!((session.ask("recover"), session.ask("open")), (1, 1));
    assert_eq!(session.client.finish(&id).values(), ["()", "0"]);
    assert_eq!((session.ask("create"), session.ask("crash 8")), (1, 11));
    session.fail("peek 8", "bad pointer");
    session.client.restart("return-to-c");
    assert_eq!((session.answer(), session.ask("crash 8")), (0, 11));
}

#[test]
fn a_host_that_cannot_serve_is_explained() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "game.flan",
        r#"(defextern absent "absent" [] ()) (defexport f "f" [] () (absent))"#,
    );
    let error = dev(&sandbox, Backend::X86, &[], &["./missing"]).run().failure(1);
    assert!(error.contains("cannot start the host `./missing`"), "{error}");
    assert!(!sandbox.path().join(".flan-dev").exists());

    let daemon = Daemon::start(&mut dev(&sandbox, Backend::X86, &[], &["true"]));
    daemon.wait_for_terminal("the host exited with status 0, and never loaded");
    drop(daemon);

    sandbox.write("host.c", "#include \"libgame.h\"\nint main(void) { f(); }");
    compile(&sandbox, "gcc host.c ./libgame.so -o host");
    assert!(run(&sandbox, "host").failure(1).contains("works only under the `flan dev --host`"));
    let daemon = Daemon::start(&mut dev(&sandbox, Backend::X86, &[], &["./host"]));
    eventually("both are said", || {
        ["undefined symbol: absent", "exited with status 1"]
            .iter()
            .all(|it| daemon.terminal().contains(it))
    });
}

#[test]
fn the_example_engine_runs_plain_and_live() {
    let sandbox = Sandbox::new();
    let read =
        |name| std::fs::read_to_string(repository().join("examples/engine").join(name)).unwrap();
    let game = read("game.flan");
    sandbox.write("game.flan", &game);
    sandbox.write("engine.c", read("engine.c"));
    sandbox.flan().args(["build", "game.flan", "--emit=shared"]).run().success();
    compile(&sandbox, "gcc engine.c -L. -lgame -o engine");
    let frame = sandbox.command("./engine").env("LD_LIBRARY_PATH", ".").arg("1").run().success();
    assert_eq!((frame.lines().count(), frame.matches('o').count()), (11, 4), "{frame}");

    let daemon = Daemon::start(&mut dev(&sandbox, Backend::X86, &[], &["./engine"]));
    daemon.wait_for_terminal("score");
    let edited =
        game.replace("\\o", "\\@").replace("[x f32 y f32 vx", "[(mass f32 1.0) x f32 y f32 vx");
    sandbox.write("game.flan", edited);
    eventually("the balls are migrated and drawn", || {
        ["Ball: added mass; 3 values", "@"].iter().all(|it| daemon.terminal().contains(it))
    });
}
