//! A connection to a daemon. It checks the rules that hold for every reply as it goes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Entry, Message, Reply, eventually};
use crate::TIMEOUT;

pub struct Client {
    input: BufReader<Box<dyn Read + Send>>,
    output: Box<dyn Write + Send>,
    last_id: u64,
    /// What has come for each request that nobody has yet collected.
    open: HashMap<String, Vec<Message>>,
    done: HashSet<String>,
    /// The messages that had no id.
    news: VecDeque<Message>,
}

impl Client {
    pub fn connect(socket: &Path) -> Self {
        let stream = UnixStream::connect(socket).expect("the daemon accepts a client");
        stream.set_read_timeout(Some(TIMEOUT)).expect("a socket takes a timeout");
        Self::over(stream.try_clone().expect("a socket can be shared"), stream)
    }

    pub fn over(input: impl Read + Send + 'static, output: impl Write + Send + 'static) -> Self {
        Self {
            input: BufReader::new(Box::new(input)),
            output: Box::new(output),
            last_id: 0,
            open: HashMap::new(),
            done: HashSet::new(),
            news: VecDeque::new(),
        }
    }

    /// Sends a request, and gives its id.
    pub fn send(&mut self, mut request: Value) -> String {
        self.last_id += 1;
        let id = self.last_id.to_string();
        request["id"] = id.clone().into();
        self.open.insert(id.clone(), Vec::new());
        self.send_bytes(&bt_bencode::to_vec(&request).expect("it has no floats or nulls"));
        id
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.output.write_all(bytes).expect("the daemon reads");
    }

    /// Waits for the end of a request.
    #[track_caller]
    pub fn finish(&mut self, id: &str) -> Reply {
        while !self.done.remove(id) {
            self.receive();
        }
        Reply(self.open.remove(id).expect("it was sent"))
    }

    /// Waits for a message about a request that has not ended.
    #[track_caller]
    pub fn wait_for(&mut self, id: &str, wanted: impl Fn(&Message) -> bool) {
        while !self.open[id].iter().any(&wanted) {
            assert!(!self.done.contains(id), "it ended first: {:?}", self.open[id]);
            self.receive();
        }
    }

    /// The next message that has no id.
    #[track_caller]
    pub fn news(&mut self) -> Message {
        loop {
            match self.news.pop_front() {
                Some(message) => return message,
                None => self.receive(),
            }
        }
    }

    #[track_caller]
    pub fn request(&mut self, request: Value) -> Reply {
        let id = self.send(request);
        self.finish(&id)
    }

    #[track_caller]
    pub fn eval(&mut self, code: &str) -> Reply {
        self.request(json!({"op": "eval", "code": code}))
    }

    /// Ends `main`, evaluates `code`, and starts `main` again.
    #[track_caller]
    pub fn eval_restarting_main(&mut self, code: &str) -> Reply {
        self.request(json!({"op": "eval", "code": code, "restart-main": 1}))
    }

    /// The value of the last form. Panics if any fails.
    #[track_caller]
    pub fn value(&mut self, code: &str) -> String {
        self.eval(code).success().values().pop().expect("each form has a value")
    }

    /// Waits until the running program has made `code` give `expected`.
    #[track_caller]
    pub fn until(&mut self, code: &str, expected: &str) {
        eventually(&format!("{code} is {expected}"), || self.value(code) == expected);
    }

    /// Waits until the program is in `level` break loops, and tells its state.
    #[track_caller]
    pub fn stopped(&mut self, level: usize) -> Message {
        let mut state = self.break_state();
        while state.level != level {
            state = self.news();
        }
        state
    }

    #[track_caller]
    pub fn break_state(&mut self) -> Message {
        let id = self.send(json!({"op": "break-state"}));
        self.wait_for(&id, |_| true);
        self.news.clear();
        self.finish(&id).first()
    }

    #[track_caller]
    pub fn restart(&mut self, name: &str) {
        self.request(json!({"op": "invoke-restart", "name": name})).success();
    }

    #[track_caller]
    pub fn locals(&mut self, frame: usize) -> Vec<Entry> {
        self.request(json!({"op": "locals", "frame": frame})).success().first().locals
    }

    /// Each local of a frame, as `name value`.
    #[track_caller]
    pub fn shown_locals(&mut self, frame: usize) -> Vec<String> {
        self.locals(frame).iter().map(|local| format!("{} {}", local.name, local.value)).collect()
    }

    /// The process that the program runs in.
    #[track_caller]
    pub fn program_pid(&mut self) -> u32 {
        self.request(json!({"op": "describe"})).first().aux.pid.expect("the program has a process")
    }

    /// Whether the daemon has hung up, once all that it sent is read.
    pub fn is_closed(&mut self) -> bool {
        let end = std::io::copy(&mut self.input, &mut std::io::sink());
        end.err().is_none_or(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
    }

    #[track_caller]
    fn receive(&mut self) {
        let message =
            Message::deserialize(&mut bt_bencode::Deserializer::from_reader(&mut self.input));
        let message = message.expect("the daemon answers");
        let Some(id) = message.id.clone() else { return self.news.push_back(message) };
        let is_open = self.open.contains_key(&id) && !self.done.contains(&id);
        assert!(is_open, "nothing follows `done`, but: {message:?}");
        if message.has("done") {
            self.done.insert(id.clone());
        }
        self.open.entry(id).or_default().push(message);
    }
}
