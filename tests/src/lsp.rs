//! A small client of `flan lsp`.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::Sandbox;

pub struct LanguageServer {
    child: Child,
    replies: BufReader<ChildStdout>,
    root: String,
    /// Numbers both requests and versions of documents.
    count: i64,
}

impl LanguageServer {
    pub fn start(sandbox: &Sandbox) -> Self {
        let mut child = sandbox
            .flan()
            .arg("lsp")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("flan runs");
        let replies = BufReader::new(child.stdout.take().expect("it is piped"));
        let root = format!("file://{}", sandbox.path().display());
        let mut server = Self { child, replies, root: root.clone(), count: 0 };
        server.request("initialize", json!({ "rootUri": root, "capabilities": {} }));
        server.send(json!({ "method": "initialized", "params": {} }));
        server
    }

    pub fn uri(&self, file: &str) -> String {
        format!("{}/{file}", self.root)
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let (text, input) = (message.to_string(), self.child.stdin.as_mut().expect("it is piped"));
        input
            .write_all(format!("Content-Length: {}\r\n\r\n{text}", text.len()).as_bytes())
            .expect("the server reads");
    }

    fn receive(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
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
