//! `flan inspect`, `flan trace`, `flan untrace`, `flan watch` and `flan test --live`, and how their answers
//! are shown.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use flan_syntax::Report;

use super::connection::{self, Connection};
use crate::bencode::{Message, Value};
use crate::terminal;

#[derive(Debug, clap::Args)]
pub struct InspectArgs {
    /// An expression
    #[arg(allow_negative_numbers = true)]
    code: String,
    /// The way to a part of its value: fields' names, indices, and `*` for what a pointer leads to
    #[arg(value_name = "STEP")]
    path: Vec<String>,
    /// Evaluate with the locals of this frame of the stopped program
    #[arg(long, value_name = "N")]
    frame: Option<u32>,
    /// List the parts from this one on
    #[arg(long, value_name = "N", default_value_t = 0)]
    start: u32,
    /// The daemon's socket [default: the one in the nearest .flan-dev]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct TraceArgs {
    /// Functions of the live program
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The daemon's socket [default: the one in the nearest .flan-dev]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct WatchArgs {
    /// Expressions, which may use the locals of `main`'s waiting frames
    #[arg(required = true, value_name = "CODE")]
    expressions: Vec<String>,
    /// Stop after this many values [default: go on until Ctrl-C]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// The daemon's socket [default: the one in the nearest .flan-dev]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

pub fn inspect(InspectArgs { code, path, frame, start, socket }: InspectArgs) -> ExitCode {
    let request = inspection(&code, &path, start).with_some("frame", frame);
    terminal::conclude(Connection::find(socket.as_deref()).and_then(|mut it| it.perform(request)))
}

pub fn inspection(code: &str, path: &[String], start: u32) -> Message {
    let path = Value::from_iter(path.iter().map(String::as_str));
    Message::of("op", "inspect").with("code", code).with("path", path).with("start", start)
}

/// `op` is `trace` or `untrace`.
pub fn trace(op: &str, TraceArgs { names, socket }: TraceArgs) -> ExitCode {
    let request = Message::of("op", op).with("names", Value::from_iter(names));
    terminal::conclude(Connection::find(socket.as_deref()).and_then(|mut it| it.perform(request)))
}

pub fn watch(args: WatchArgs) -> ExitCode {
    terminal::conclude(follow(args))
}

/// The watches end with the connection.
fn follow(WatchArgs { expressions, count, socket }: WatchArgs) -> Result<ExitCode, Report> {
    let mut connection = Connection::find(socket.as_deref())?;
    for code in expressions {
        connection.sender.send(Message::of("op", "watch").with("code", code));
    }
    let mut shown = 0;
    while count.is_none_or(|count| shown < count) {
        let message = connection.receive()?;
        terminal::write_error(&connection::remarks_of(&message));
        if connection::is_failure(&message) {
            return Ok(ExitCode::FAILURE);
        }
        if message.has_status("watched") {
            shown += 1;
            // Its reader may have had enough, as `head` does.
            if !terminal::try_output(message.text("out").unwrap_or_default()) {
                break;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn run_live_tests(socket: Option<&Path>, filter: String) -> Result<ExitCode, Report> {
    Connection::find(socket)?.perform(Message::of("op", "test").with("filter", filter))
}

/// The lines for a message's `type`, `parts`, `traced` or `watch`.
pub fn findings_of(message: &Message) -> String {
    let number = |key| message.get(key).and_then(Value::integer);
    if let Some(Value::List(traced)) = message.get("traced") {
        let names = Vec::from_iter(traced.iter().filter_map(Value::text)).join(" ");
        return if names.is_empty() {
            "nothing is traced\n".into()
        } else {
            format!("traced: {names}\n")
        };
    }
    if let Some(watch) = number("watch").filter(|_| message.has_status("done")) {
        return format!("that is watch {watch}\n");
    }
    let Some(ty) = message.text("type") else { return String::new() };
    let Some(count) = number("count") else { return format!("{ty}\n") };
    let line = |part: &Message| {
        let [step, ty, value] =
            ["step", "type", "value"].map(|key| part.text(key).unwrap_or_default());
        format!("  {step} {ty} = {value}\n")
    };
    let parts = message.list("parts");
    let end = number("start").unwrap_or(0).saturating_add(parts.len() as i64);
    let more = if end < count {
        format!("  and {} more, from {end}\n", count - end)
    } else {
        String::new()
    };
    let lines = String::from_iter(parts.iter().filter_map(Value::dictionary).map(line));
    format!("{ty} = {}\n{lines}{more}", message.text("summary").unwrap_or_default())
}
