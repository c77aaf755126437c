//! Requests that wait behind others, and what becomes of them when they are interrupted or tried again.

use flan_tests::live::{Client, Daemon, eventually, json};

use crate::project::{LOOPING, Project};

crate::scenarios! {
    BOTH_SHAPES: [
        a_restart_is_not_held_up_by_requests_that_wait_for_a_frame,
        a_watch_that_is_interrupted_in_the_queue_is_forgotten,
        a_request_keeps_its_op_when_it_is_tried_without_a_save,
        an_interrupted_restart_is_not_tried_without_a_save,
    ],
}

/// Starts a program that reaches no frame boundary.
fn start_stuck(project: &Project) -> (Daemon, Client) {
    let (daemon, client) = project.start(
        r#"(defvar order i64)
           (defn main [] () (println "stuck") (while true (sleep-ms 1)))"#,
    );
    daemon.wait_for_terminal("stuck");
    (daemon, client)
}

/// Sends code, and gives its id once it is said to wait.
fn send_waiting(client: &mut Client, code: &str) -> String {
    let id = client.send(json!({"op": "eval", "code": code}));
    client.wait_for(&id, |message| message.has("waiting-for-frame"));
    id
}

fn start_with_broken_save(project: &Project) -> (Daemon, Client) {
    let (daemon, mut client) = project.start(LOOPING);
    client.until("entries", "1");
    project.write("main.flan", format!("(defn broken [] i64 (absent))\n{LOOPING}"));
    daemon.wait_for_terminal("differs from the saved main.flan");
    (daemon, client)
}

fn a_restart_is_not_held_up_by_requests_that_wait_for_a_frame(project: &Project) {
    let (daemon, mut client) = start_stuck(project);
    // This client hangs up, so nobody is left to interrupt its request.
    send_waiting(&mut daemon.connect(), "(set order 1)");
    let second = send_waiting(&mut client, "(set order (+ (* order 10) 2))");
    let code = "(defn main [] () (set order (+ (* order 10) 3)))";
    client.request(json!({"op": "eval", "code": code, "restart-main": 1})).success();
    client.finish(&second).success();
    client.until("order", "123");
    assert_eq!(client.break_state().stopped, 0);
}

fn a_watch_that_is_interrupted_in_the_queue_is_forgotten(project: &Project) {
    let (_daemon, mut client) = start_stuck(project);
    send_waiting(&mut client, "order");
    let watch = client.send(json!({"op": "watch", "code": "order"}));
    client.request(json!({"op": "interrupt", "interrupt-id": watch}));
    assert!(client.finish(&watch).has("interrupted"));
    client.request(json!({"op": "unwatch", "watch": 1})).failure("no watch");
}

fn a_request_keeps_its_op_when_it_is_tried_without_a_save(project: &Project) {
    let (_daemon, mut client) = start_with_broken_save(project);
    let code = "(do (+= entries 10) entries)";
    let reply = client.request(json!({"op": "type-of", "code": code, "restart-main": 1})).success();
    assert!(reply.0.iter().any(|message| message.r#type == "i64"), "{reply:?}");
    assert_eq!(client.value("entries"), "1");
}

fn an_interrupted_restart_is_not_tried_without_a_save(project: &Project) {
    let (daemon, mut client) = start_with_broken_save(project);
    // The macro keeps the compiler busy for the interrupt to find it so.
    client.value("(defmacro slowly [form] (sleep-ms 2000) form)");
    let session = client.request(json!({"op": "clone"})).first().new_session;
    let restart = client
        .send(json!({"op": "eval", "code": "(slowly 1)", "restart-main": 1, "session": session}));
    let mut other = daemon.connect();
    let interrupt = json!({"op": "interrupt", "interrupt-id": restart, "session": session});
    eventually("the restart is found", || other.request(interrupt.clone()).has("interrupted"));
    assert!(client.finish(&restart).has("interrupted"));
    assert_eq!(client.value("entries"), "1");
}
