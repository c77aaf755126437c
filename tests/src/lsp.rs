//! A small client of `flan lsp`.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::Sandbox;

/// The protocol's position for the end of `before`, which is the start of a document.
pub fn position_after(before: &str) -> Value {
    let (line, start) = before.split('\n').enumerate().last().expect("a split has a last part");
    json!({ "line": line, "character": start.encode_utf16().count() })
}

/// The position in `text` that the `|` in `marked`, a part of that text, shows.
pub fn marked_position(text: &str, marked: &str) -> Value {
    let start = text.find(&marked.replace('|', "")).expect(marked);
    position_after(&text[..start + marked.find('|').expect(marked)])
}

pub struct LanguageServer {
    child: Child,
    replies: BufReader<ChildStdout>,
    root: String,
    /// The last number given to a request, or to a version of a document.
    count: i64,
}

impl LanguageServer {
    pub fn start(sandbox: &Sandbox) -> Self {
        Self::spawn(sandbox, sandbox.flan().arg("lsp")).initialized()
    }

    /// Runs `command` as the server, and sends it nothing yet.
    pub fn spawn(sandbox: &Sandbox, command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("flan runs");
        let replies = BufReader::new(child.stdout.take().expect("it is piped"));
        Self { child, replies, root: format!("file://{}", sandbox.path().display()), count: 0 }
    }

    pub fn initialized(mut self) -> Self {
        self.request("initialize", json!({ "rootUri": self.root, "capabilities": {} }));
        self.tell("initialized", json!({}));
        self
    }

    /// Sends a notification.
    pub fn tell(&mut self, method: &str, params: Value) {
        self.send(json!({ "method": method, "params": params }));
    }

    /// Tells the server to exit, and returns its status.
    pub fn exit(mut self) -> Option<i32> {
        self.tell("exit", Value::Null);
        self.child.wait().expect("it was started").code()
    }

    pub fn uri(&self, file: &str) -> String {
        format!("{}/{file}", self.root)
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.send_body(message.to_string().as_bytes());
    }

    pub fn send_body(&mut self, body: &[u8]) {
        let header = format!("Content-Length: {}\r\n\r\n", body.len());
        let input = self.child.stdin.as_mut().expect("it is piped");
        input.write_all(&[header.as_bytes(), body].concat()).expect("the server reads");
    }

    /// The next message that is wanted. Those before it are dropped.
    pub fn receive(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let mut header = String::new();
            while !header.ends_with("\r\n\r\n") {
                assert!(
                    self.replies.read_line(&mut header).expect("a header is text") > 0,
                    "the server has ended"
                );
            }
            let length = header
                .trim()
                .strip_prefix("Content-Length: ")
                .and_then(|length| length.parse().ok());
            let mut body = vec![0; length.unwrap_or_else(|| panic!("{header:?} is not a header"))];
            self.replies.read_exact(&mut body).expect("the body follows");
            let message = serde_json::from_slice(&body).expect("the body is JSON");
            if wanted(&message) {
                return message;
            }
        }
    }

    /// Returns the whole response, with its `result` or `error`.
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.count += 1;
        let id = self.count;
        self.send(json!({ "id": id, "method": method, "params": params }));
        self.receive(|message| message["id"] == id)
    }

    /// The next diagnostics that are published for `file`.
    pub fn diagnostics(&mut self, file: &str) -> Vec<Value> {
        let uri = self.uri(file);
        let published = self.receive(|message| message["params"]["uri"] == uri);
        published["params"]["diagnostics"].as_array().expect("it is a list").clone()
    }

    fn notify(&mut self, method: &str, file: &str, mut params: Value) -> Vec<Value> {
        self.count += 1;
        let (uri, version) = (self.uri(file), self.count);
        params["textDocument"]["uri"] = uri.as_str().into();
        params["textDocument"]["version"] = version.into();
        self.send(json!({ "method": method, "params": params }));
        let published = self.receive(|message| {
            message["params"]["uri"] == uri && message["params"]["version"] == version
        });
        published["params"]["diagnostics"].as_array().expect("it is a list").clone()
    }

    /// Returns the file's diagnostics.
    pub fn open(&mut self, file: &str, text: &str) -> Vec<Value> {
        self.notify(
            "textDocument/didOpen",
            file,
            json!({ "textDocument": { "languageId": "flan", "text": text } }),
        )
    }

    /// Replaces the text between two lines and UTF-16 columns, and returns the file's diagnostics.
    pub fn edit(
        &mut self,
        file: &str,
        from: (usize, usize),
        to: (usize, usize),
        text: &str,
    ) -> Vec<Value> {
        let [start, end] =
            [from, to].map(|(line, character)| json!({ "line": line, "character": character }));
        let change = json!({ "range": { "start": start, "end": end }, "text": text });
        self.notify("textDocument/didChange", file, json!({ "contentChanges": [change] }))
    }

    /// Replaces the whole text, and returns the file's diagnostics.
    pub fn replace(&mut self, file: &str, text: &str) -> Vec<Value> {
        self.notify("textDocument/didChange", file, json!({ "contentChanges": [{ "text": text }] }))
    }
}

impl Drop for LanguageServer {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
