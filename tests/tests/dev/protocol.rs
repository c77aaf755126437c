//! nREPL itself: sessions, the ops that need no program, and clients that behave badly.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Once;
use std::time::Duration;
use std::{fs, thread};

use flan_tests::Run;
use flan_tests::binaries::{repository, tool};
use flan_tests::live::{Client, Daemon, Reply, json};

use crate::project::{LOOPING, Project, next_frame};

crate::scenarios! {
    EVERYWHERE: [describe_names_the_setup],
    BOTH_SHAPES: [
        sessions_are_cloned_listed_and_closed,
        several_clients_work_at_once,
        clients_that_vanish_or_never_read_harm_nobody,
        a_client_that_is_not_ours_works,
    ],
    ONCE: [
        done_is_where_the_reference_server_puts_it,
        bad_requests_are_answered,
        bad_bytes_end_only_their_own_connection,
        names_are_completed_and_looked_up,
        a_client_that_has_finished_sending_is_answered,
        a_port_serves_the_same_protocol,
    ],
}

fn describe_names_the_setup(project: &Project) {
    let daemon = Daemon::start(&mut project.dev());
    let mut client = daemon.connect();
    let aux = client.request(json!({"op": "describe"})).first().aux;
    assert_eq!(aux.backend, project.setup.backend.to_string());
    assert_eq!(aux.shape, project.setup.shape());
    assert_eq!(aux.pid == Some(daemon.pid()), !project.setup.two_process);
    let pid = client.value(r#"(defextern getpid "getpid" [] i32) (getpid)"#);
    assert_eq!(pid.parse().ok(), aux.pid);
    assert_eq!(client.value(r#"(defextern gettid "gettid" [] i32) (gettid)"#), pid);
}

fn sessions_are_cloned_listed_and_closed(project: &Project) {
    let (daemon, mut client) = project.start("");
    let mut clone = || client.request(json!({"op": "clone"})).first().new_session;
    let (busy, idle) = (clone(), clone());
    let mut other = daemon.connect();
    assert_eq!(other.request(json!({"op": "ls-sessions"})).first().sessions.len(), 2);

    let code = r#"(do (println "begun") (while true (sleep-ms 1)))"#;
    let id = client.send(json!({"op": "eval", "code": code, "session": busy}));
    client.wait_for(&id, |message| message.out.contains("begun"));
    assert!(other.request(json!({"op": "interrupt", "session": idle})).has("session-idle"));
    assert!(other.request(json!({"op": "close", "session": busy})).has("session-closed"));
    let reply = client.finish(&id);
    assert!(reply.has("interrupted"));
    assert!(reply.0.iter().all(|message| message.session.as_ref() == Some(&busy)));

    assert!(
        client.request(json!({"op": "eval", "code": "1", "session": busy})).has("unknown-session")
    );
    assert_eq!(client.request(json!({"op": "ls-sessions"})).first().sessions, [idle]);
}

fn several_clients_work_at_once(project: &Project) {
    let (daemon, mut client) = project.start(&format!("{LOOPING}(defvar total i64)"));
    thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            let mut client = daemon.connect();
            scope.spawn(move || {
                let code = |n| {
                    format!(r#"(defn {name} [] i64 {n}) (+= total 1) (print "{name}") ({name})"#)
                };
                let ids: Vec<_> =
                    (0..20).map(|n| client.send(json!({"op": "eval", "code": code(n)}))).collect();
                for (n, id) in ids.iter().enumerate() {
                    let reply = client.finish(id).success();
                    assert_eq!((reply.out(), &reply.values()[3]), (name.into(), &n.to_string()));
                }
            });
        }
    });
    assert_eq!(client.value("total"), "80");
}

fn clients_that_vanish_or_never_read_harm_nobody(project: &Project) {
    let (daemon, mut client) = project.start(&format!("{LOOPING}(defvar finished i64)"));
    let flood =
        r#"(let [line (format "{:>60000}" 1)] (dotimes [_ 700] (println line)) (+= finished 1))"#;
    let mut deaf = daemon.connect();
    let unread = deaf.send(json!({"op": "eval", "code": flood}));
    daemon.connect().send(json!({"op": "eval", "code": flood}));
    daemon.connect().send(json!({"op": "eval", "code": "(do (read-line) (+= finished 1))"}));
    let mut halfway = daemon.connect();
    halfway.send_bytes(b"d2:op4:eval4:code100:(");
    client.until("finished", "3");
    next_frame(&mut client);
    assert!(deaf.finish(&unread).success().err().contains("output is dropped"));
}

fn a_client_that_is_not_ours_works(project: &Project) {
    let directory = repository().join("tests/tests/dev/node");
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        if !directory.join("node_modules/nrepl-client").is_dir() {
            let mut npm = tool("npm", "npm");
            npm.args(["ci", "--omit=dev", "--no-audit"]).current_dir(&directory);
            npm.run_within(b"", Duration::from_secs(600)).success();
        }
    });
    let (daemon, _) = project.start(LOOPING);
    let transcript =
        tool("node", "nodejs").arg(directory.join("client.js")).arg(&daemon.socket).run();
    let expected = "\
describe: has eval
clone: 1 session
eval: step 41 | out \"é\\n\"
eval: eval-error at line 1
load-file: loaded
interrupt: interrupted
close: session-closed
";
    assert_eq!(transcript.success(), expected);
}

fn done_is_where_the_reference_server_puts_it(project: &Project) {
    let (_daemon, mut client) = project.start(LOOPING);
    let statuses = |reply: &Reply| Vec::from_iter(reply.0.iter().map(|one| one.status.join(" ")));
    let cloned = client.request(json!({"op": "clone"}));
    assert_eq!(statuses(&cloned), ["done"]);
    let session = cloned.first().new_session;

    let code = r#"(do (println "begun") (while true (sleep-ms 1)))"#;
    let endless = client.send(json!({"op": "eval", "code": code, "session": session}));
    client.wait_for(&endless, |message| message.out.contains("begun"));
    let interrupt = |id: &str| json!({"op": "interrupt", "session": session, "interrupt-id": id});
    assert_eq!(statuses(&client.request(interrupt("other"))), ["error interrupt-id-mismatch done"]);
    assert_eq!(statuses(&client.request(interrupt(&endless))), ["interrupted done"]);
    assert_eq!(statuses(&client.finish(&endless)).last().unwrap(), "interrupted done");

    let answered_at_once = [
        (json!({"op": "describe"}), "done"),
        (json!({"op": "ls-sessions"}), "done"),
        (json!({"op": "completions", "prefix": "ste"}), "done"),
        (json!({"op": "lookup", "sym": "step"}), "done"),
        (json!({"op": "stdin", "stdin": "line\n"}), "done"),
        (json!({"op": "macroexpand", "code": "(+ 1 2)"}), "done"),
        (json!({"op": "break-state"}), "done"),
        (json!({"op": "dance"}), "error unknown-op done"),
        (json!({"op": "eval"}), "error no-code done"),
        (interrupt(&endless), "session-idle done"),
        (json!({"op": "close", "session": session}), "session-closed done"),
        (json!({"op": "eval", "code": "1", "session": session}), "error unknown-session done"),
    ];
    for (request, expected) in answered_at_once {
        assert_eq!(statuses(&client.request(request.clone())), [expected], "{request}");
    }

    // Calva opens with `*ns*`, and goes on at its `done`.
    let evaluations = [
        json!({"op": "eval", "code": "*ns*"}),
        json!({"op": "eval", "code": "(+ 1 2)"}),
        json!({"op": "eval", "code": "(/ 1 (- entries 1))"}),
        json!({"op": "load-file", "file-path": "absent.flan"}),
    ];
    for request in evaluations {
        let last = client.request(request).0.pop().unwrap();
        assert!(last.status == ["done"] && last.value.is_none() && last.err.is_empty(), "{last:?}");
    }

    client.request(json!({"op": "interrupt"}));
    client.stopped(1);
    assert_eq!(statuses(&client.request(json!({"op": "locals"}))), ["done"]);
}

fn bad_requests_are_answered(project: &Project) {
    let (_daemon, mut client) = project.start("");
    assert!(client.request(json!({"op": "dance"})).has("unknown-op"));
    assert!(client.request(json!({})).has("unknown-op"));
    assert!(client.request(json!({"op": "eval"})).has("no-code"));
    assert!(client.request(json!({"op": "eval", "code": [1]})).has("no-code"));
    client.request(json!({"op": "load-module", "module": "not a module"})).failure("module");
    client
        .request(json!({"op": "eval", "code": "(+ 1", "line": -5, "column": i64::MAX}))
        .failure("not closed");
    client.send_bytes(b"d2:op4:eval4:code1:\xFFe");
    assert!(client.news().err.contains("UTF-8"));
    assert_eq!(client.value("(+ 1 2)"), "3");
}

fn bad_bytes_end_only_their_own_connection(project: &Project) {
    let (daemon, mut client) = project.start("");
    let nested = format!("d1:a{}", "l".repeat(1000));
    let cases =
        [("GET / HTTP/1.1\r\n", "bencode"), ("d4:code999999999999:", "64 MiB"), (&nested, "nests")];
    for (bytes, reason) in cases {
        let mut bad = daemon.connect();
        bad.send_bytes(bytes.as_bytes());
        let refusal = bad.news();
        assert!(refusal.err.contains(reason) && bad.is_closed(), "{refusal:?}");
        assert_eq!(client.value("(+ 1 2)"), "3");
    }
}

fn names_are_completed_and_looked_up(project: &Project) {
    let (_daemon, mut client) = project.start("\n(defn paint \"Draw it.\" [x i64] ())");
    client.value("(defvar paint-count i64)");
    let found = client.request(json!({"op": "completions", "prefix": "pain"})).first().completions;
    assert_eq!(Vec::from_iter(found.iter().map(|one| &one.candidate)), ["paint", "paint-count"]);
    let info = client.request(json!({"op": "lookup", "sym": "paint"})).first().info;
    assert_eq!((info.name.as_str(), info.doc.as_str(), info.line), ("paint", "Draw it.", 2));
    assert_eq!(client.request(json!({"op": "lookup", "sym": "absent"})).first().info.name, "");
}

fn a_client_that_has_finished_sending_is_answered(project: &Project) {
    let (daemon, _) = project.start(LOOPING);
    let mut stream = UnixStream::connect(&daemon.socket).unwrap();
    stream.write_all(b"d2:op4:eval4:code20:(do (sleep-ms 9) 42)e").unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let answer = std::io::read_to_string(stream).unwrap();
    assert!(answer.contains("5:value2:42") && answer.ends_with("6:statusl4:doneee"), "{answer}");
}

fn a_port_serves_the_same_protocol(project: &Project) {
    let daemon = Daemon::start(project.dev().args(["--port", "0"]));
    let port = fs::read_to_string(project.path().join(".nrepl-port")).unwrap();
    daemon.wait_for_terminal(&format!(
        "nREPL server started on port {port} on host 127.0.0.1 - nrepl://127.0.0.1:{port}"
    ));
    let stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    assert_eq!(Client::over(stream.try_clone().unwrap(), stream).value("(+ 1 2)"), "3");
    drop(daemon);
    assert!(!project.path().join(".nrepl-port").exists());
}
