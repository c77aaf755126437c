//! The protocol's ops: what each takes from its request, and where it goes from there.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use flan_runtime::agent::{Stop, Task, Viewpoint};
use flan_session::Request;
use flan_syntax::Report;

use super::client::{Reply, status_of};
use super::events::compile_error;
use super::input::Input;
use super::jobs::{Job, Options, compile};
use super::values::{self, Aim, Look};
use super::{Daemon, Program, State, advice, observers};
use crate::bencode::{MAX_MESSAGE_BYTES, Message, Value};

/// Flan has one namespace, and clients expect it to have a name.
const NAMESPACE: &str = "user";
const MAX_SESSIONS: usize = 10_000;

struct Op {
    name: &'static str,
    doc: &'static str,
    perform: fn(&'static Daemon, Message, Reply),
}

const fn op(
    name: &'static str,
    perform: fn(&'static Daemon, Message, Reply),
    doc: &'static str,
) -> Op {
    Op { name, doc, perform }
}

const OPS: &[Op] = &[
    op("eval", eval, "Installs the definitions in `code`, then evaluates its expressions."),
    op("eval-expr", eval_expr, "Evaluates the one expression in `code`."),
    op("load-file", load_file, "Evaluates the text `file`, or the file at `file-path`."),
    op("load-module", load_module, "Installs `module`, which `flan reload` built."),
    op("macroexpand", macroexpand, "Gives `code` with its macros expanded."),
    op("completions", completions, "Lists the names that begin with `prefix`."),
    op("lookup", lookup, "Describes the name `sym`."),
    op("break-state", break_state, "Tells whether and why the program is stopped, from now on."),
    op("locals", locals, "Lists the locals of the backtrace's entry `frame`."),
    op(
        "type-of",
        values::ops::type_of,
        "Gives the type of the expression `code`, without running it.",
    ),
    op(
        "inspect",
        values::ops::inspect,
        "Lists the parts of what `path` leads to in the value of `code`.",
    ),
    op("trace", values::ops::trace, "Shows the calls and results of the functions `names`."),
    op("untrace", values::ops::untrace, "Stops tracing the functions `names`, or all."),
    op(
        "watch",
        values::ops::watch,
        "Evaluates `code` at each frame boundary, and tells of each new value.",
    ),
    op(
        "unwatch",
        values::ops::unwatch,
        "Ends the client's watch numbered `watch`, or all of them.",
    ),
    op("test", values::ops::test, "Runs the tests whose names contain `filter`."),
    op("heap", observers::heap, "Counts the live blocks, and their growth since the last time."),
    op(
        "profile",
        observers::profile,
        "Samples the program for `seconds`, and gives time by function.",
    ),
    op("switch-thread", switch_thread, "Moves the break loop to the thread numbered `thread`."),
    op("invoke-restart", invoke_restart, "Takes the restart `name`, with the source text `args`."),
    op("interrupt", interrupt, "Ends the request `interrupt-id`, or stops whatever is running."),
    op("stdin", stdin, "Adds `stdin` to what evaluations read. Empty text ends it."),
    op("clone", clone, "Makes a session."),
    op("close", close, "Ends a session and its requests."),
    op("ls-sessions", ls_sessions, "Lists the sessions."),
    op("describe", describe, "Lists the ops and describes the daemon."),
];

impl Daemon {
    pub(super) fn perform(&'static self, request: Message, reply: Reply) {
        if reply.session().is_some_and(|session| !self.state.lock().sessions.contains_key(session))
        {
            return reply.refuse("unknown-session", "there is no such session");
        }
        match OPS.iter().find(|op| Some(op.name) == request.text("op")) {
            Some(op) => (op.perform)(self, request, reply),
            None => {
                reply.answer(status_of(["error", "unknown-op"]).with_some("op", request.text("op")))
            }
        }
    }
}

/// A status, and the reason for it.
type Refusal = (&'static str, String);

impl State {
    fn current_stop(&self) -> Result<&Stop, Refusal> {
        self.stop.as_ref().ok_or_else(|| ("not-stopped", "the program is not stopped".into()))
    }

    /// The number of the current stop, and the index in its backtrace that a request gives as `frame`.
    fn stopped_frame(&self, frame: &Value) -> Result<(u64, usize), Refusal> {
        let stop = self.current_stop()?;
        let frames = stop.problem.backtrace.len();
        match frame.integer().and_then(|frame| usize::try_from(frame).ok()) {
            Some(frame) if frame < frames => Ok((stop.number, frame)),
            _ => Err(("bad-frame", format!("the backtrace has {frames} frames, from 0"))),
        }
    }
}

/// The frame that a request names, if it names one.
fn viewpoint(daemon: &Daemon, request: &Message) -> Result<Option<Viewpoint>, Refusal> {
    let Some(frame) = request.get("frame") else { return Ok(None) };
    let (stop, frame) = daemon.state.lock().stopped_frame(frame)?;
    if options(request).restart_main {
        return Err(("bad-frame", "`restart-main` would unwind the frame first".into()));
    }
    Ok(Some(Viewpoint::Frame { stop, frame }))
}

/// Takes text that the op cannot do without, or refuses the request and returns.
macro_rules! required {
    ($request:ident, $reply:ident, $key:literal) => {
        match $request.take($key) {
            Some(Value::Bytes(bytes)) => match String::from_utf8(bytes) {
                Ok(text) => text,
                Err(_) => return $reply.refuse("bad-request", concat!("`", $key, "` is not UTF-8")),
            },
            _ => return $reply.refuse(concat!("no-", $key), concat!("`", $key, "` must be text")),
        }
    };
}

fn integer(request: &Message, key: &str) -> Option<i64> {
    request.get(key)?.integer()
}

pub(super) fn options(request: &Message) -> Options {
    let asks = |key| integer(request, key).map_or(request.text(key) == Some("true"), |n| n != 0);
    Options {
        break_on_failure: asks("break"),
        restart_main: asks("restart-main"),
        ..Options::default()
    }
}

fn eval(daemon: &'static Daemon, request: Message, reply: Reply) {
    evaluate(daemon, request, reply, false, Aim::Print);
}

fn eval_expr(daemon: &'static Daemon, request: Message, reply: Reply) {
    evaluate(daemon, request, reply, true, Aim::Print);
}

pub(super) fn evaluate(
    daemon: &'static Daemon,
    mut request: Message,
    mut reply: Reply,
    one_expression: bool,
    aim: Aim,
) {
    reply.namespace = Some(NAMESPACE);
    let text = required!(request, reply, "code");
    let options = Options { one_expression, ..options(&request) };
    if options.restart_main && text.trim().is_empty() && !one_expression {
        return daemon.restart_main(reply);
    }
    let from_one = |key| integer(&request, key).unwrap_or(1).clamp(1, i32::MAX.into()) as u32;
    let file = request.text("file").filter(|file| !file.is_empty()).map(str::to_owned);
    let code = Request::Code { text, file, line: from_one("line"), column: from_one("column") };
    match viewpoint(daemon, &request) {
        Ok(frame) => daemon
            .submit(Job { look: Look::new(aim, frame), ..Job::new(Some(reply), code, options) }),
        Err((status, reason)) => reply.refuse(status, reason),
    }
}

fn load_file(daemon: &'static Daemon, mut request: Message, mut reply: Reply) {
    reply.namespace = Some(NAMESPACE);
    let file = request.text("file-path").or(request.text("file-name")).map(str::to_owned);
    let text = match (request.get("file"), request.text("file-path")) {
        (None, Some(path)) => match read_source(&daemon.settings.directory.join(path)) {
            Ok(text) => text,
            Err(report) => return reply.fail(compile_error(&report)),
        },
        _ => required!(request, reply, "file"),
    };
    let code = Request::Code { text, file, line: 1, column: 1 };
    daemon.submit(Job::new(Some(reply), code, options(&request)));
}

fn read_source(path: &Path) -> Result<String, Report> {
    let read = fs::metadata(path).and_then(|file| match file.len() {
        _ if !file.is_file() => Err(std::io::Error::other("it is not a file")),
        size if size > MAX_MESSAGE_BYTES as u64 => Err(std::io::ErrorKind::FileTooLarge.into()),
        _ => fs::read_to_string(path),
    });
    read.map_err(|error| Report::plain(format!("cannot read {}: {error}", path.display())))
}

fn load_module(daemon: &'static Daemon, mut request: Message, reply: Reply) {
    let Some(Value::Bytes(module)) = request.take("module") else {
        return reply.refuse("no-module", "`module` must be the bytes of a module");
    };
    daemon.submit(Job::new(Some(reply), Request::Module(module), options(&request)));
}

fn macroexpand(daemon: &'static Daemon, mut request: Message, reply: Reply) {
    let code = required!(request, reply, "code");
    reply.answer(match compile(|| daemon.compiler().macroexpand(&code, request.text("file"))) {
        Ok(expansion) => Message::of("expansion", expansion),
        Err(report) => compile_error(&report),
    });
}

fn completions(daemon: &'static Daemon, mut request: Message, reply: Reply) {
    let prefix = required!(request, reply, "prefix");
    let found = daemon.compiler().completions(&prefix, request.text("file")).into_iter().map(
        |completion| {
            Message::of("candidate", completion.name)
                .with("type", completion.kind)
                .with("ns", NAMESPACE)
        },
    );
    reply.answer(Message::of("completions", Value::from_iter(found)));
}

fn lookup(daemon: &'static Daemon, mut request: Message, reply: Reply) {
    let name = required!(request, reply, "sym");
    let defined = daemon.compiler().lookup(&name, request.text("file"));
    let info = advice::information(&name, defined).map(|found| {
        Message::of("name", found.name)
            .with("ns", NAMESPACE)
            .with("type", found.kind)
            .with("arglists-str", found.signature)
            .with_some("doc", found.doc)
            .with("file", found.file)
            .with("line", found.line)
            .with("column", found.column)
    });
    let hint = flan_manual::habit_advice(&name).filter(|_| info.is_none());
    reply.answer(Message::of("info", info.unwrap_or_default()).with_some("hint", hint));
}

fn break_state(daemon: &'static Daemon, _: Message, reply: Reply) {
    let mut state = daemon.state.lock();
    state.listeners.join(&reply.client);
    // The lock is still held, so that no news overtakes the state that it follows.
    reply.answer(state.break_state());
}

fn locals(daemon: &'static Daemon, request: Message, reply: Reply) {
    let mut state = daemon.state.lock();
    match state.stopped_frame(request.get("frame").unwrap_or(&Value::Integer(0))) {
        Ok((stop, frame)) => state.start_task(daemon, Some(reply), Task::Locals { stop, frame }),
        Err((status, reason)) => reply.refuse(status, reason),
    }
}

fn switch_thread(daemon: &'static Daemon, request: Message, reply: Reply) {
    let mut state = daemon.state.lock();
    let stop = match state.current_stop() {
        Ok(stop) => stop,
        Err((status, reason)) => return reply.refuse(status, reason),
    };
    let numbers = || stop.threads.iter().map(|thread| thread.number);
    match numbers().find(|&number| integer(&request, "thread") == Some(number as i64)) {
        Some(thread) => {
            let task = Task::Switch { stop: stop.number, thread };
            state.start_task(daemon, Some(reply), task);
        }
        None => {
            let known = Vec::from_iter(numbers().map(|number| number.to_string())).join(", ");
            reply.refuse("bad-thread", format!("there is no such thread, only {known}"));
        }
    }
}

fn invoke_restart(daemon: &'static Daemon, request: Message, reply: Reply) {
    let name = request.text("name").map(|name| name.strip_prefix(':').unwrap_or(name));
    let arguments = match request.get("args") {
        Some(Value::List(arguments)) => {
            Vec::from_iter(arguments.iter().map(Value::spelled)).join("\n")
        }
        arguments => arguments.map(Value::spelled).unwrap_or_default(),
    };
    daemon.invoke_restart(reply, name, integer(&request, "index"), arguments);
}

fn interrupt(daemon: &'static Daemon, request: Message, reply: Reply) {
    daemon.state.lock().interrupt(daemon, reply, request.get("interrupt-id"));
}

fn stdin(daemon: &'static Daemon, mut request: Message, reply: Reply) {
    let Some(Value::Bytes(bytes)) = request.take("stdin") else {
        return reply.refuse("no-stdin", "`stdin` must be text");
    };
    if daemon.state.lock().add_input(daemon, &reply, &bytes) {
        reply.done();
    } else {
        let limit = MAX_MESSAGE_BYTES >> 20;
        reply.refuse("too-much-input", format!("unread input is at the limit of {limit} MiB"));
    }
}

fn clone(daemon: &'static Daemon, _: Message, reply: Reply) {
    let mut state = daemon.state.lock();
    if state.sessions.len() >= MAX_SESSIONS {
        let reason = format!("the daemon already has its limit of {MAX_SESSIONS} sessions");
        return reply.refuse("too-many-sessions", reason);
    }
    // Random, so that the session of an earlier daemon is not taken for one of these.
    let session = format!("{:032x}", fastrand::u128(..));
    state.sessions.insert(session.clone(), Input::default());
    reply.answer(Message::of("new-session", session));
}

fn close(daemon: &'static Daemon, _: Message, reply: Reply) {
    daemon.state.lock().close_session(daemon, &reply);
    reply.answer(status_of(["session-closed"]));
}

fn ls_sessions(daemon: &'static Daemon, _: Message, reply: Reply) {
    let sessions = daemon.state.lock().sessions.keys().cloned().collect::<Value>();
    reply.answer(Message::of("sessions", sessions));
}

fn describe(daemon: &'static Daemon, request: Message, reply: Reply) {
    let is_verbose = request.get("verbose?").is_some();
    let ops = OPS.iter().fold(Message::default(), |ops, op| {
        ops.with(op.name, Message::default().with_some("doc", is_verbose.then_some(op.doc)))
    });
    let (shape, pid) = match &daemon.state.lock().program {
        Program::Merged => ("merged", Some(std::process::id())),
        Program::Child(child) => ("two-process", Some(child.pid)),
        Program::Awaited(_) | Program::Dead(_) => ("two-process", None),
    };
    let shape = if daemon.settings.host.is_some() { "hosted" } else { shape };
    let aux = Message::of("backend", daemon.settings.backend.as_str())
        .with("shape", shape)
        .with_some("pid", pid)
        .with("directory", daemon.settings.directory.as_os_str().as_bytes().to_vec())
        .with("current-ns", NAMESPACE);
    // Clients choose their ops by the nREPL version. This is the first with all of those above.
    let versions = Message::of("flan", version(env!("CARGO_PKG_VERSION")));
    let versions = versions.with("nrepl", version("0.8.0"));
    reply.answer(Message::of("ops", ops).with("versions", versions).with("aux", aux));
}

fn version(text: &str) -> Message {
    let parts = ["major", "minor", "incremental"].into_iter().zip(text.split('.'));
    parts.fold(Message::of("version-string", text), |version, (key, part)| {
        version.with_some(key, part.parse::<i64>().ok())
    })
}
