//! The ops that look at values.

use flan_runtime::agent::WatchId;
use flan_session::{Request, TestChoice, Tracing};

use super::{Aim, Look};
use crate::bencode::{Message, Value};
use crate::server::Daemon;
use crate::server::client::Reply;
use crate::server::jobs::{Job, Options};
use crate::server::ops::{evaluate, options};

/// The texts under a key: a list of them, or one with spaces between them.
fn words(request: &Message, key: &str) -> Vec<String> {
    match request.get(key) {
        Some(Value::List(words)) => words.iter().map(Value::spelled).collect(),
        words => words
            .map(Value::spelled)
            .unwrap_or_default()
            .split_whitespace()
            .map(Into::into)
            .collect(),
    }
}

fn text(request: &Message, key: &str) -> Option<String> {
    request.text(key).filter(|text| !text.is_empty()).map(str::to_owned)
}

pub fn type_of(daemon: &'static Daemon, request: Message, reply: Reply) {
    evaluate(daemon, request, reply, true, Aim::Type);
}

pub fn inspect(daemon: &'static Daemon, request: Message, reply: Reply) {
    let start = request.get("start").map_or(Some(0), Value::integer);
    let Some(start) = start.and_then(|start| usize::try_from(start).ok()) else {
        return reply.refuse("bad-request", "`start` must be a number, from 0");
    };
    let aim = Aim::Inspect { steps: words(&request, "path"), start };
    evaluate(daemon, request, reply, true, aim);
}

pub fn trace(daemon: &'static Daemon, request: Message, reply: Reply) {
    if !words(&request, "names").is_empty() {
        daemon.state.lock().values.tracers.join(&reply.client);
    }
    change_tracing(daemon, &request, reply, true);
}

pub fn untrace(daemon: &'static Daemon, request: Message, reply: Reply) {
    change_tracing(daemon, &request, reply, false);
}

fn change_tracing(daemon: &'static Daemon, request: &Message, reply: Reply, starts: bool) {
    let tracing = Tracing { names: words(request, "names"), file: text(request, "file"), starts };
    let job = Job::new(Some(reply), Request::Trace(tracing), Options::default());
    daemon.submit(Job { look: Look::new(Aim::Trace, None), ..job });
}

pub fn watch(daemon: &'static Daemon, request: Message, reply: Reply) {
    let Some(code) = text(&request, "code") else {
        return reply.refuse("no-code", "`code` must be text");
    };
    let job = daemon.state.lock().add_watch(code, text(&request, "file"), reply);
    daemon.submit(job);
}

pub fn unwatch(daemon: &'static Daemon, request: Message, reply: Reply) {
    // No watch has the number 0.
    let number = request.get("watch").map(|it| WatchId(it.integer().unwrap_or(0) as u64));
    let ended = daemon.state.lock().end_watches(daemon, &reply.client, number);
    match (number, ended) {
        (Some(_), 0) => reply.refuse("bad-watch", "this client has no watch with that number"),
        _ => reply.done(),
    }
}

pub fn test(daemon: &'static Daemon, request: Message, reply: Reply) {
    let choice = TestChoice {
        filter: text(&request, "filter").unwrap_or_default(),
        name: text(&request, "name"),
        file: text(&request, "file"),
    };
    let options =
        Options { break_on_failure: options(&request).break_on_failure, ..Options::default() };
    let job = Job::new(Some(reply), Request::Tests(choice), options);
    daemon.submit(Job { look: Look::new(Aim::Test, None), ..job });
}
