//! `flan heap` and `flan profile`.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use flan_syntax::Report;

use super::connection::{self, Connection};
use crate::bencode::Message;
use crate::terminal;

#[derive(Debug, clap::Args)]
pub struct HeapArgs {
    /// The daemon's socket [default: the one in the nearest .flan-dev]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct ProfileArgs {
    /// How long to sample for; Ctrl-C ends it early [default: 3]
    #[arg(long, value_name = "N")]
    seconds: Option<f64>,
    /// Also draw a flame graph there
    #[arg(short, long, value_name = "FILE.svg")]
    output: Option<PathBuf>,
    /// The daemon's socket [default: the one in the nearest .flan-dev]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

pub fn heap(args: HeapArgs) -> ExitCode {
    let answer = Connection::find(args.socket.as_deref())
        .and_then(|mut it| it.ask(Message::of("op", "heap")));
    terminal::conclude(answer.map(|answer| show(&answer)))
}

pub fn profile(args: ProfileArgs) -> ExitCode {
    terminal::conclude(sample(&args))
}

fn sample(args: &ProfileArgs) -> Result<ExitCode, Report> {
    let is_svg =
        |path: &&PathBuf| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
    if let Some(path) = args.output.as_ref().filter(|path| !is_svg(path)) {
        return Err(Report::plain(format!(
            "a flame graph is SVG, so {} must end in .svg",
            path.display()
        )));
    }
    let request = Message::of("op", "profile")
        .with_some("seconds", args.seconds.map(|it| it.to_string()))
        .with("svg", args.output.is_some());
    let mut connection = Connection::find(args.socket.as_deref())?;
    connection.sender.interrupt_on_ctrl_c();
    let id = connection.sender.send_awaited(request);
    let mut answer = connection.receive()?;
    while !connection::is_end_of(&answer, id) {
        answer = connection.receive()?;
    }
    let status = show(&answer);
    if let Some((path, graph)) = args.output.as_ref().zip(answer.text("svg")) {
        fs::write(path, graph)
            .map_err(|error| Report::plain(format!("cannot write {}: {error}", path.display())))?;
    }
    Ok(status)
}

fn show(answer: &Message) -> ExitCode {
    connection::print(answer);
    terminal::write_output(&description_of(answer));
    connection::exit_code_of(answer)
}

/// The text of an answer to `heap` or `profile`. News of the break loop, which has no `id`, has one too.
pub fn description_of(answer: &Message) -> String {
    answer.text("description").filter(|_| answer.get("id").is_some()).unwrap_or_default().into()
}
