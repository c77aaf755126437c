//! `flan repl`: reading, sending and printing, with the break loop's restarts offered by number.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use flan_syntax::Report;
use parking_lot::Mutex;
use reedline::ExternalOutput;

use super::connection::{self, Connection, Sender};
use super::editor::Editor;
use super::observe::description_of;
use super::own_daemon::OwnDaemon;
use super::tokens::is_whole;
use super::viewing::Viewing;
use crate::bencode::{Message, Value};
use crate::terminal;

const HELP: &str = "\
Definitions and expressions are evaluated in the program, where *1, *2 and *3 are the last values. Also:
  :doc NAME        describe a name
  :expand FORM     expand its macros
  :type FORM       show its type, without evaluating it
  :inspect [FORM]  list the parts of its value; then `:in STEP...`, `:out` and `:more`
  :trace [NAME...]   show those functions' calls and results; `:untrace [NAME...]` stops
  :watch FORM      show its value at each frame where that changes; `:unwatch [NUMBER]` stops
  :test [FILTER]   run the tests whose names contain that
  :heap            count the live blocks, and their growth since the last time
  :profile [SECONDS]   sample the program, and show its time by function
  :break FORM      evaluate it, and stop in the break loop if it fails
  :interrupt       stop the program in the break loop
  :restart-main [FORM...]   unwind main, evaluate the forms, and enter main again
  :quit            leave, as Ctrl-D does
While the program is stopped:
  NUMBER [ARG...]  take that restart
  :restarts        show again why it stopped, and the restarts
  :backtrace       list its frames
  :frame NUMBER    evaluate in that frame, and show its locals
  :locals [FRAME]  show a frame's locals
  :threads         list the threads
  :thread NUMBER   look at that thread, and evaluate on it
";

#[derive(Debug, clap::Args)]
pub struct ReplArgs {
    /// The program to run, if a daemon has to be started
    file: Option<PathBuf>,
    /// The daemon's socket [default: the one in the nearest .flan-dev]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

/// `options` are given to the daemon that it starts if it finds none.
pub fn repl(args: ReplArgs, options: Vec<OsString>) -> ExitCode {
    terminal::conclude(converse(&args, options))
}

fn converse(args: &ReplArgs, options: Vec<OsString>) -> Result<ExitCode, Report> {
    let (inbox, messages) = mpsc::channel();
    let found = connection::locate(args.socket.as_deref());
    let (socket, _daemon) = match found.filter(|socket| Connection::open(socket).is_ok()) {
        Some(socket) => (socket, None),
        None => {
            match OwnDaemon::start(args.file.as_deref(), args.socket.as_deref(), options, &inbox) {
                Ok(Some((socket, daemon))) => (socket, Some(daemon)),
                Ok(None) => return Ok(ExitCode::FAILURE),
                Err(error) => return Err(Report::plain(format!("cannot start a daemon: {error}"))),
            }
        }
    };

    let mut connection = Connection::find(Some(&socket))?;
    let sender = connection.sender.clone();
    sender.interrupt_on_ctrl_c();
    thread::spawn(move || {
        while let Ok(message) = connection.receive() {
            inbox.send(Some(message)).ok();
        }
        inbox.send(None).ok();
    });
    let repl = Arc::new(Mutex::new(Repl {
        sender,
        messages,
        level: 0,
        thread: None,
        viewing: Viewing::default(),
    }));

    let mut editor = None;
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        terminal::write_output("Flan. `:help` lists the commands, and Ctrl-D leaves.\n");
        editor = Some(Editor::new(Connection::find(Some(&socket))?, AbovePrompt(repl.clone())));
    }
    repl.lock().perform(Message::of("op", "break-state"), show_stop)?;
    loop {
        let prompt = repl.lock().prompt();
        let input = editor.as_mut().map_or_else(read_piped, |editor| editor.read(prompt));
        match input.map_err(Report::plain)? {
            Some(input) if input.trim() != ":quit" => repl.lock().obey(input.trim())?,
            _ => return Ok(ExitCode::SUCCESS),
        }
    }
}

fn read_piped() -> io::Result<Option<String>> {
    let mut text = String::new();
    while io::stdin().read_line(&mut text)? > 0 && !is_whole(&text) {}
    Ok(Some(text).filter(|text| !text.is_empty()))
}

/// Shows what arrives while the editor has the terminal.
struct AbovePrompt(Arc<Mutex<Repl>>);

impl ExternalOutput for AbovePrompt {
    fn drain(&mut self) -> io::Result<Vec<String>> {
        let (mut repl, mut text) = (self.0.lock(), String::new());
        while let Ok(message) = repl.messages.try_recv() {
            let message =
                repl.note(message).map_err(|_| io::Error::other("the daemon has gone"))?;
            text += &(connection::output_of(&message) + &remarks(&message));
            if message.has_status("need-input") {
                repl.sender.send(Message::of("op", "stdin").with("stdin", ""));
            }
        }
        Ok(text.lines().map(str::to_owned).collect())
    }
}

/// What a message has to say besides output and values, with news of the break loop.
fn remarks(message: &Message) -> String {
    match message.text("description").filter(|_| message.has_status("stopped")) {
        Some(description) => format!("{description}\n"),
        None if message.has_status("resumed") => "resumed\n".into(),
        None => connection::remarks_of(message),
    }
}

struct Repl {
    sender: Arc<Sender>,
    /// `None` means that the daemon has gone.
    messages: mpsc::Receiver<Option<Message>>,
    /// How many break loops the program is in.
    level: i64,
    /// The thread that the break loop is on, if there are several.
    thread: Option<i64>,
    viewing: Viewing,
}

impl Repl {
    fn prompt(&self) -> String {
        match (self.level, self.thread) {
            (0, _) => "flan".into(),
            (level, None) => format!("break {level}"),
            (level, Some(thread)) => format!("thread {thread} break {level}"),
        }
    }

    fn obey(&mut self, input: &str) -> Result<(), Report> {
        self.catch_up()?;
        let (word, rest) = input.split_once(char::is_whitespace).unwrap_or((input, ""));
        let rest = rest.trim();
        let op = |name: &str| Message::of("op", name);
        let restart = word.strip_prefix(':').unwrap_or(word).parse::<u32>().ok();
        let (request, show): (_, fn(&Message) -> String) = match word {
            "" => return Ok(()),
            _ if self.level > 0 && restart.is_some() => {
                (op("invoke-restart").with_some("index", restart).with("args", rest), show_nothing)
            }
            ":doc" => (op("lookup").with("sym", rest), show_info),
            ":expand" => (op("macroexpand").with("code", rest), show_nothing),
            ":break" => (self.viewing.about("eval", rest).with("break", true), show_nothing),
            ":heap" => (op("heap"), description_of),
            ":profile" => {
                let seconds = Some(rest).filter(|it| !it.is_empty());
                (op("profile").with_some("seconds", seconds), description_of)
            }
            ":interrupt" => (op("interrupt"), show_nothing),
            ":restart-main" => {
                (op("eval").with("code", rest).with("restart-main", true), show_nothing)
            }
            ":restarts" => (op("break-state"), show_stop),
            ":backtrace" => (op("break-state"), show_backtrace),
            ":threads" => (op("break-state"), connection::threads_of),
            ":thread" => (op("switch-thread").with("thread", rest), show_nothing),
            ":locals" if rest.is_empty() => {
                (op("locals").with_some("frame", self.viewing.frame()), connection::locals_of)
            }
            ":locals" => (op("locals").with("frame", rest), connection::locals_of),
            _ if word.starts_with(':') => match self.viewing.command(word, rest) {
                Some(Ok(request)) => (request, connection::locals_of),
                other => {
                    terminal::write_output(&other.and_then(Result::err).unwrap_or(HELP.into()));
                    return Ok(());
                }
            },
            _ => (self.viewing.about("eval", input), show_nothing),
        };
        self.perform(request, show)
    }

    /// Sends a request and waits for its end. One that stops in the break loop is left there, and
    /// so is one that waits for the user to take a restart.
    fn perform(&mut self, request: Message, show: fn(&Message) -> String) -> Result<(), Report> {
        let (may_stop, level) = (request.get("break").is_some(), self.level);
        let awaits_stop = request.text("op") == Some("interrupt");
        let id = self.sender.send_awaited(request);
        let mut is_stop_coming = false;
        loop {
            let message = self.receive(self.messages.recv().ok().flatten())?;
            terminal::write_output(&show(&message));
            is_stop_coming |= awaits_stop && message.has_status("interrupted");
            let is_parked = self.level > 0 && message.has_status("waiting-for-frame");
            if connection::is_end_of(&message, id) || is_parked || (may_stop && self.level > level)
            {
                break;
            }
        }
        if is_stop_coming && self.level == level {
            // A program inside C does not stop until it comes out, so this cannot wait for ever.
            if let Ok(message) = self.messages.recv_timeout(Duration::from_secs(1)) {
                self.receive(message)?;
            }
        }
        Ok(())
    }

    fn catch_up(&mut self) -> Result<(), Report> {
        while let Ok(message) = self.messages.try_recv() {
            self.receive(message)?;
        }
        Ok(())
    }

    fn receive(&mut self, message: Option<Message>) -> Result<Message, Report> {
        let message = self.note(message)?;
        terminal::write_output(&connection::output_of(&message));
        terminal::write_error(&remarks(&message));
        if message.has_status("need-input") {
            self.sender.send_line_of_input();
        }
        Ok(message)
    }

    /// Keeps track of the break loop.
    fn note(&mut self, message: Option<Message>) -> Result<Message, Report> {
        let message = message.ok_or_else(|| connection::hung_up("the connection closed"))?;
        self.viewing.note(&message);
        if message.get("stopped").is_some() {
            self.level = message.get("level").and_then(Value::integer).unwrap_or(0);
            let thread = message.get("thread").and_then(Value::integer);
            self.thread = thread.filter(|_| message.list("threads").len() > 1);
        }
        Ok(message)
    }
}

fn show_nothing(_: &Message) -> String {
    String::new()
}

fn show_stop(message: &Message) -> String {
    let description = message.text("description").filter(|_| message.get("id").is_some());
    description.map(|text| format!("{text}\n")).unwrap_or_default()
}

fn show_backtrace(message: &Message) -> String {
    let frames = message.list("backtrace").iter().filter_map(Value::dictionary);
    let line = |(number, frame)| {
        format!("frame {number}: {} at {}\n", field(frame, "function"), place(frame))
    };
    frames.enumerate().map(line).collect()
}

fn show_info(message: &Message) -> String {
    match message.get("info").and_then(Value::dictionary) {
        Some(info) if info.get("name").is_none() => match message.text("hint") {
            Some(hint) => format!("nothing has that name: {hint}\n"),
            None => "nothing has that name\n".into(),
        },
        Some(info) => {
            let doc = info
                .text("doc")
                .map(|doc| format!("  {}\n", doc.replace('\n', "\n  ")))
                .unwrap_or_default();
            let (name, signature) = (field(info, "name"), field(info, "arglists-str"));
            if field(info, "type") == "built-in" {
                return format!("{signature}\n{doc}  built in\n");
            }
            format!("{name} {signature}\n{doc}  {} at {}\n", field(info, "type"), place(info))
        }
        None => String::new(),
    }
}

fn field<'a>(message: &'a Message, key: &str) -> &'a str {
    message.text(key).unwrap_or_default()
}

fn place(message: &Message) -> String {
    let line = message.get("line").and_then(Value::integer).unwrap_or(0);
    format!("{}:{line}", field(message, "file"))
}
