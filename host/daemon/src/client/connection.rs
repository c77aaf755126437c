//! A client's end of the socket, and how it shows what comes back.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::{env, thread};

use flan_syntax::Report;
use parking_lot::Mutex;
use signal_hook::consts::SIGINT;
use signal_hook::iterator::Signals;

use crate::bencode::{Message, Value};
use crate::socket::{project, unix};
use crate::terminal;

/// The socket that was asked for, or else the one that the project records.
pub fn locate(socket: Option<&Path>) -> Option<PathBuf> {
    socket.map(Path::to_owned).or_else(|| project::find(&env::current_dir().ok()?))
}

pub struct Connection {
    pub sender: Arc<Sender>,
    input: BufReader<UnixStream>,
}

/// The half of a connection that several threads can use.
pub struct Sender {
    output: Mutex<UnixStream>,
    last_id: AtomicI64,
    /// The request that Ctrl-C interrupts, or 0.
    awaited: AtomicI64,
}

impl Connection {
    pub fn find(socket: Option<&Path>) -> Result<Self, Report> {
        let missing = "no daemon was found here or above: start `flan dev`, or give its `--socket`";
        let path = locate(socket).ok_or_else(|| Report::plain(missing))?;
        Self::open(&path).map_err(|error| {
            Report::plain(format!("no daemon answers at {}: {error}", path.display()))
        })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let stream = unix::connect(path)?;
        let output = Mutex::new(stream.try_clone()?);
        let sender = Arc::new(Sender { output, last_id: 0.into(), awaited: 0.into() });
        Ok(Self { sender, input: BufReader::new(stream) })
    }

    pub fn receive(&mut self) -> Result<Message, Report> {
        let (message, _) = Message::read(&mut self.input).map_err(hung_up)?;
        Ok(message)
    }

    /// The first message that answers a request.
    pub fn ask(&mut self, request: Message) -> Result<Message, Report> {
        self.sender.send(request);
        let answer = self.receive()?;
        if !answer.has_status("done") {
            while !self.receive()?.has_status("done") {}
        }
        Ok(answer)
    }

    /// Sends a request and prints all that answers it. It fails if the request did.
    pub fn perform(&mut self, request: Message) -> Result<ExitCode, Report> {
        self.sender.interrupt_on_ctrl_c();
        let id = self.sender.send_awaited(request);
        let mut status = ExitCode::SUCCESS;
        loop {
            let message = self.receive()?;
            print(&message);
            if is_failure(&message) {
                status = ExitCode::FAILURE;
            } else if message.has_status("need-input") {
                self.sender.send_line_of_input();
            }
            if is_end_of(&message, id) {
                return Ok(status);
            }
        }
    }
}

impl Sender {
    /// Gives the request's id. If the daemon has gone, whoever waits for the reply finds out.
    pub fn send(&self, request: Message) -> i64 {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        self.write(request.with("id", id));
        id
    }

    pub fn send_awaited(&self, request: Message) -> i64 {
        let id = self.send(request);
        self.awaited.store(id, Relaxed);
        id
    }

    pub fn send_line_of_input(&self) {
        let mut line = Vec::new();
        io::stdin().lock().read_until(b'\n', &mut line).ok();
        self.send(Message::of("op", "stdin").with("stdin", line));
    }

    /// Ctrl-C interrupts the awaited request. A second one ends this process.
    pub fn interrupt_on_ctrl_c(self: &Arc<Self>) {
        let (sender, Ok(mut signals)) = (self.clone(), Signals::new([SIGINT])) else { return };
        thread::spawn(move || {
            for signal in &mut signals {
                match sender.awaited.swap(0, Relaxed) {
                    0 => drop(signal_hook::low_level::emulate_default_handler(signal)),
                    // It has no id, so that its own answer is not shown.
                    id => sender.write(Message::of("op", "interrupt").with("interrupt-id", id)),
                }
            }
        });
    }

    fn write(&self, request: Message) {
        let mut bytes = Vec::new();
        request.encode(&mut bytes);
        self.output.lock().write_all(&bytes).ok();
    }
}

pub fn hung_up(reason: impl std::fmt::Display) -> Report {
    Report::plain(format!("the daemon did not answer: {reason}"))
}

pub fn is_end_of(message: &Message, id: i64) -> bool {
    message.has_status("done") && message.get("id") == Some(&id.into())
}

pub fn is_failure(message: &Message) -> bool {
    ["eval-error", "error", "interrupted", "test-failed"]
        .iter()
        .any(|status| message.has_status(status))
}

pub fn exit_code_of(answer: &Message) -> ExitCode {
    if is_failure(answer) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// Values and printed output go to standard output, and the rest to standard error.
pub fn print(message: &Message) {
    terminal::write_output(&output_of(message));
    terminal::write_error(&remarks_of(message));
}

/// A value starts on a line of its own.
pub fn output_of(message: &Message) -> String {
    static IS_MID_LINE: AtomicBool = AtomicBool::new(false);
    if let Some(result) = message.text("value").or(message.text("expansion")) {
        return format!("{}{result}\n", if IS_MID_LINE.swap(false, Relaxed) { "\n" } else { "" });
    }
    let printed = message.text("out");
    let printed = printed.inspect(|text| IS_MID_LINE.store(!text.ends_with('\n'), Relaxed));
    printed.map_or_else(|| super::values::findings_of(message), Into::into)
}

pub fn remarks_of(message: &Message) -> String {
    let remark = if message.has_status("waiting-for-frame") {
        "waiting for the program to reach a (frame-boundary)\n"
    } else if message.has_status("interrupted") && message.get("id").is_some() {
        "interrupted\n"
    } else {
        ""
    };
    let warnings = message.list("warnings").iter().filter_map(Value::dictionary);
    let warnings =
        warnings.filter_map(|warning| Some(format!("{}\n", warning.text("description")?)));
    String::from_iter(warnings) + message.text("err").unwrap_or_default() + remark
}

/// A line for each local in an answer to `locals`.
pub fn locals_of(message: &Message) -> String {
    let line = |local: &Message| {
        let [name, ty, value] =
            ["name", "type", "value"].map(|key| local.text(key).unwrap_or_default());
        format!("{name} {ty} = {value}\n")
    };
    message.list("locals").iter().filter_map(Value::dictionary).map(line).collect()
}

/// A line for each thread in an answer to `break-state`, with a star for the break loop's.
pub fn threads_of(state: &Message) -> String {
    let number = |message: &Message, key| message.get(key).and_then(Value::integer);
    // News of the break loop has no id, and may come while the answer is awaited.
    if state.get("id").is_none() {
        return String::new();
    }
    if number(state, "stopped") == Some(0) {
        return "the program is running: an interrupt stops it, with all its threads\n".into();
    }
    let line = |thread: &Message| {
        let (own, description) = (number(thread, "id"), thread.text("description"));
        let mark = if own == number(state, "thread") { '*' } else { ' ' };
        format!("{mark} {}: {}\n", own.unwrap_or_default(), description.unwrap_or_default())
    };
    state.list("threads").iter().filter_map(Value::dictionary).map(line).collect()
}
