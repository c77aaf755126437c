//! `examples/server.flan`, changed while it serves.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, thread};

use flan_tests::live::{eventually, json};
use flan_tests::{TIMEOUT, binaries};

use crate::session::each_setup_with;

fn begin(socket: &Path, method: &str, path: &str, body: &str) -> UnixStream {
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let request =
        format!("{method} {path} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn body_of(mut stream: UnixStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response.split_once("\r\n\r\n").expect("it is a response").1.trim_end().to_owned()
}

/// Sets its flag however the test ends, so that the clients do too.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn the_server_takes_a_handler_and_a_new_job_with_no_request_lost() {
    let source = fs::read_to_string(binaries::repository().join("examples/server.flan")).unwrap();
    let edit = |text: &str, old: &str, new: &str| {
        assert!(text.contains(old), "the example has no {old}");
        text.replace(old, new)
    };
    let greeting = edit(
        &source,
        "    (= request.path \"/job\")",
        "(= request.path \"/hello\") (Response \"200 OK\" \"hello\") (= request.path \"/job\")",
    );
    let grown =
        edit(&greeting, "[number i64 client i32]", "[(priority u8 5) client i32 number i64]");

    each_setup_with(
        |sandbox| _ = sandbox.write("main.flan", &source),
        |session| {
            session.daemon.wait_for_terminal("listening on server.sock");
            let socket = &session.sandbox.path().join("server.sock");
            let get = |path: &str| body_of(begin(socket, "GET", path, ""));

            let failing = begin(socket, "GET", "/mean", "");
            assert_eq!(session.stopped().backtrace[0].function, "mean-length");
            session.client.restart("reply-500");
            assert_eq!(body_of(failing), "failed");
            assert_eq!(body_of(begin(socket, "PUT", "/colour", "blue")), "stored");

            let is_done = AtomicBool::new(false);
            let keep_asking = || {
                Vec::from_iter(std::iter::from_fn(|| (!is_done.load(SeqCst)).then(|| get("/job"))))
            };
            let jobs = thread::scope(|scope| {
                let (clients, finish) =
                    ([(); 3].map(|()| scope.spawn(keep_asking)), Finish(&is_done));
                assert_eq!(get("/hello"), "no such key");
                session.sandbox.write("main.flan", &greeting);
                eventually("the handler has changed", || get("/hello") == "hello");
                session.sandbox.write("main.flan", &grown);
                eventually("the job has changed", || get("/job").contains(":priority 5"));
                drop(finish);
                Vec::from_iter(clients.into_iter().flat_map(|client| client.join().unwrap()))
            });
            let number = |job: &String| {
                let (_, rest) =
                    job.split_once(":number ").unwrap_or_else(|| panic!("{job} is no job"));
                rest.split([' ', '}']).next().unwrap().parse::<u64>().unwrap()
            };
            assert_eq!(BTreeSet::from_iter(jobs.iter().map(number)).len(), jobs.len());
            assert_eq!((get("/colour"), get("/mean")), ("blue".into(), "4".into()));

            session.client.restart("restart-main");
            session.daemon.wait_for_terminal("listening on server.sock");
            assert_eq!(get("/colour"), "blue");
            session.client.request(json!({"op": "interrupt"}));
            assert_eq!(session.stopped().threads.len(), 5);
        },
    );
}
