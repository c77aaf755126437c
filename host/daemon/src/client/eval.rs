//! `flan eval`: one request from the command line.

use std::io;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use flan_syntax::Report;

use super::connection::{self, Connection};
use crate::bencode::Message;
use crate::terminal;

#[derive(Debug, clap::Args)]
pub struct EvalArgs {
    /// Definitions and expressions, or `-` to read them from standard input
    #[arg(required_unless_present_any = ["file", "restart_main", "threads", "thread", "frame"], allow_negative_numbers = true)]
    code: Option<String>,
    /// Evaluate this file instead
    #[arg(long, value_name = "FILE", conflicts_with = "code")]
    file: Option<PathBuf>,
    /// The daemon's socket [default: the one in the nearest .flan-dev]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Unwind `main` before the change, and enter it again afterwards
    #[arg(long)]
    restart_main: bool,
    /// If an expression fails, stop in the break loop and wait for a restart
    #[arg(long = "break")]
    break_on_failure: bool,
    /// List the threads of the stopped program
    #[arg(long, conflicts_with_all = ["code", "file", "restart_main", "thread"])]
    threads: bool,
    /// First move the break loop to this thread. With no code, show its frames and restarts
    #[arg(long, value_name = "NUMBER")]
    thread: Option<u32>,
    /// Evaluate with the locals of this frame of the stopped program. With no code, list them
    #[arg(long, value_name = "N", conflicts_with_all = ["file", "restart_main", "threads"])]
    frame: Option<u32>,
    /// Print the type of one expression, and do not evaluate it
    #[arg(long = "type", requires = "code", conflicts_with_all = ["restart_main", "break_on_failure"])]
    wants_type: bool,
}

/// Prints each form's value. Exits 1 if the code does not compile, fails or is interrupted.
pub fn eval(args: EvalArgs) -> ExitCode {
    terminal::conclude(converse(&args))
}

fn converse(args: &EvalArgs) -> Result<ExitCode, Report> {
    let request =
        request(args)?.with("restart-main", args.restart_main).with("break", args.break_on_failure);
    let mut connection = Connection::find(args.socket.as_deref())?;
    if let Some(thread) = args.thread {
        let answer = connection.ask(Message::of("op", "switch-thread").with("thread", thread))?;
        if connection::is_failure(&answer) {
            connection::print(&answer);
            return Ok(ExitCode::FAILURE);
        }
    }
    if args.code.is_some() || args.file.is_some() || args.restart_main {
        return connection.perform(request.with_some("frame", args.frame));
    }
    if let Some(frame) = args.frame {
        let answer = connection.ask(Message::of("op", "locals").with("frame", frame))?;
        connection::print(&answer);
        terminal::write_output(&connection::locals_of(&answer));
        return Ok(connection::exit_code_of(&answer));
    }
    let state = connection.ask(Message::of("op", "break-state"))?;
    terminal::write_output(&match state.text("description").filter(|_| !args.threads) {
        Some(description) => format!("{description}\n"),
        None => connection::threads_of(&state),
    });
    Ok(ExitCode::SUCCESS)
}

fn request(args: &EvalArgs) -> Result<Message, Report> {
    let unreadable = |error| Report::plain(format!("cannot read the code: {error}"));
    if let Some(file) = &args.file {
        let path = path::absolute(file).map_err(unreadable)?;
        return Ok(Message::of("op", "load-file").with("file-path", &*path.to_string_lossy()));
    }
    let code = match args.code.as_deref() {
        Some("-") => io::read_to_string(io::stdin()).map_err(unreadable)?,
        code => code.unwrap_or_default().to_owned(),
    };
    Ok(Message::of("op", if args.wants_type { "type-of" } else { "eval" }).with("code", code))
}
