//! Starting and ending: the socket, the files beside the program, signals and the child.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use flan_tests::Run;
use flan_tests::live::{Daemon, eventually, is_running, json};
use rustix::process::{Pid, Signal, kill_process};

use crate::project::{LOOPING, Project};

crate::scenarios! {
    BOTH_SHAPES: [signals_leave_nothing_behind, a_killed_daemon_is_replaced],
    TWO_PROCESS: [a_dead_child_is_explained_and_started_again],
    ONCE: [
        the_socket_is_its_owners_alone,
        a_live_daemon_is_never_replaced,
        long_paths_work,
        a_program_that_does_not_compile_starts_nothing,
        exit_from_c_leaves_nothing_behind,
    ],
}

/// What is in the project, besides its source and its cache.
fn leftovers(project: &Project) -> Vec<String> {
    let entries = fs::read_dir(project.path()).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| !["main.flan", ".cache"].contains(&name.as_str())).collect()
}

fn signals_leave_nothing_behind(project: &Project) {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let (mut daemon, mut client) = project.start("(defn main [] () (while true (sleep-ms 1)))");
        let pid = client.program_pid();
        assert_eq!(daemon.end_with(signal).signal(), Some(signal.as_raw()));
        assert!(!is_running(pid) && client.is_closed());
        assert_eq!(leftovers(project), [""; 0]);
    }
}

fn a_killed_daemon_is_replaced(project: &Project) {
    for options in [&[][..], &["--socket", "own.sock"]] {
        let mut first = Daemon::start(project.dev().args(options));
        let pid = first.connect().program_pid();
        first.end_with(Signal::KILL);
        eventually("the program has ended", || !is_running(pid));
        assert!(project.flan().args(["eval", "1"]).run().failure(1).contains("no daemon"));
        let second = Daemon::start(project.dev().args(options));
        assert_eq!(project.flan().args(["eval", "(+ 1 2)"]).run().success(), "3\n");
        drop(second);
        assert_eq!(leftovers(project), [""; 0]);
    }
}

fn a_dead_child_is_explained_and_started_again(project: &Project) {
    let (daemon, mut client) = project.start(LOOPING);
    client.value("(defvar added i64 42) (defn step [] i64 added)");
    let first = client.program_pid();
    let id =
        client.send(json!({"op": "eval", "code": r#"(do (println "begun") (sleep-ms 1000000))"#}));
    client.wait_for(&id, |message| message.out.contains("begun"));
    kill_process(Pid::from_raw(first as i32).unwrap(), Signal::KILL).unwrap();
    client.finish(&id).failure("SIGKILL");
    daemon.wait_for_terminal("SIGKILL");
    client.eval("latest").failure("restart-main");
    assert_eq!(client.stopped(1).restarts, ["restart-main"]);

    client.value("(defn step [] i64 (+ added 1))");
    client.restart("restart-main");
    assert_eq!(client.break_state().stopped, 0);
    assert_eq!(client.eval("latest entries").success().values(), ["43", "1"]);
    assert_ne!(client.program_pid(), first);

    client.eval(r#"(defextern quit "_exit" [status i32] ()) (quit 9)"#).failure("status 9");
    let code = "(defn step [] i64 (+ added 2))";
    client.eval_restarting_main(code).success();
    assert_eq!(client.value("latest"), "44");
}

fn the_socket_is_its_owners_alone(project: &Project) {
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let file = project.write("game/main.flan", "");
    let daemon = Daemon::start(project.dev().arg(&file));
    assert_eq!((mode(&daemon.socket), mode(daemon.socket.parent().unwrap())), (0o600, 0o700));
    let recorded = fs::read_to_string(file.with_file_name(".flan-dev")).unwrap();
    assert_eq!(Path::new(&recorded), daemon.socket);
    assert_eq!(mode(&Daemon::start(project.dev().args(["--socket", "own.sock"])).socket), 0o600);
}

fn a_live_daemon_is_never_replaced(project: &Project) {
    let (first, mut client) = project.start("(defvar which i64 1)");
    let refusal = |options: &[&Path]| project.dev().args(options).run().failure(1);
    assert!(refusal(&[]).contains("already running"));
    assert!(refusal(&["--socket".as_ref(), &first.socket]).contains("already running"));
    assert!(refusal(&["--socket".as_ref(), "main.flan".as_ref()]).contains("not a socket"));

    let second = Daemon::start(project.dev().args(["main.flan", "--socket", "second.sock"]));
    second.connect().value("(set which 2)");
    let which = || project.flan().args(["eval", "which"]).run().success();
    assert_eq!(which(), "1\n");
    drop(second);
    assert_eq!((which(), client.value("which")), ("1\n".into(), "1".into()));
}

fn long_paths_work(project: &Project) {
    let directory = Path::new(&"long name ".repeat(15)).join("größe");
    let file = project.write(directory.join("main.flan"), "(defvar answer i64 42)");
    let socket = file.with_file_name("s".repeat(120));
    let daemon = Daemon::start(project.dev().arg(&file).arg("--socket").arg(&socket));
    assert_eq!(daemon.socket, socket);
    let below = file.with_file_name("below");
    fs::create_dir(&below).unwrap();
    assert_eq!(project.flan().current_dir(below).args(["eval", "answer"]).run().success(), "42\n");
}

fn a_program_that_does_not_compile_starts_nothing(project: &Project) {
    project.write("main.flan", "(defn main [] () (absent))");
    assert!(project.dev().arg("main.flan").run().failure(1).contains("main.flan:1:19"));
    assert_eq!(leftovers(project), [""; 0]);
}

fn exit_from_c_leaves_nothing_behind(project: &Project) {
    project.write(
        "main.flan",
        r#"(defextern quit "exit" [status i32] ()) (defn main [] () (quit 5))"#,
    );
    project.dev().arg("main.flan").run().failure(5);
    assert_eq!(leftovers(project), [""; 0]);
}
