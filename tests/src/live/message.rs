//! What a daemon sends.

use std::collections::BTreeMap;

use serde::Deserialize;

/// One message. A key that it lacks is empty.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Message {
    pub id: Option<String>,
    pub session: Option<String>,
    pub ns: Option<String>,
    pub status: Vec<String>,
    pub value: Option<String>,
    pub out: String,
    pub err: String,
    pub ex: String,
    pub diagnostics: Vec<Entry>,
    pub warnings: Vec<Entry>,
    pub timing: BTreeMap<String, u64>,
    pub stopped: u8,
    pub level: usize,
    pub condition: String,
    pub restarts: Vec<String>,
    pub backtrace: Vec<Entry>,
    pub thread: u64,
    pub threads: Vec<Entry>,
    pub locals: Vec<Entry>,
    pub r#type: String,
    pub count: u64,
    pub parts: Vec<Entry>,
    pub traced: Vec<String>,
    pub watch: u64,
    pub result: String,
    pub test: String,
    pub outcome: String,
    pub expansion: String,
    pub completions: Vec<Entry>,
    pub info: Entry,
    pub new_session: String,
    pub sessions: Vec<String>,
    pub ops: BTreeMap<String, Entry>,
    pub aux: Entry,
}

/// A dictionary inside a message: a diagnostic, a frame, a local and so on.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub file: String,
    pub line: u32,
    pub column: u32,
    pub message: String,
    pub fixes: Vec<Entry>,
    pub title: String,
    pub edits: Vec<Entry>,
    pub text: String,
    pub function: String,
    pub name: String,
    pub r#type: String,
    pub value: String,
    pub step: String,
    pub candidate: String,
    pub doc: String,
    pub backend: String,
    pub shape: String,
    pub pid: Option<u32>,
    pub id: u64,
    pub state: String,
    pub condition: String,
}

impl Message {
    pub fn has(&self, status: &str) -> bool {
        self.status.iter().any(|own| own == status)
    }

    /// The functions of the backtrace, innermost first.
    pub fn functions(&self) -> Vec<&str> {
        self.backtrace.iter().map(|frame| frame.function.as_str()).collect()
    }
}

/// All the messages that answered one request, up to `done`.
#[derive(Clone, Debug)]
pub struct Reply(pub Vec<Message>);

impl Reply {
    pub fn first(mut self) -> Message {
        self.0.swap_remove(0)
    }

    pub fn has(&self, status: &str) -> bool {
        self.0.iter().any(|message| message.has(status))
    }

    pub fn values(&self) -> Vec<String> {
        self.0.iter().filter_map(|message| message.value.clone()).collect()
    }

    pub fn out(&self) -> String {
        self.0.iter().map(|message| message.out.as_str()).collect()
    }

    pub fn err(&self) -> String {
        self.0.iter().map(|message| message.err.as_str()).collect()
    }

    /// Panics if the request failed or was interrupted.
    #[track_caller]
    pub fn success(self) -> Self {
        let failed = ["eval-error", "error", "interrupted"].iter().any(|status| self.has(status));
        assert!(!failed, "the request failed: {}", self.summary());
        self
    }

    /// The message that reports a failure. Panics unless there is one, and it says `expected`.
    #[track_caller]
    pub fn failure(self, expected: &str) -> Message {
        let is_failure = |message: &&Message| message.has("eval-error") || message.has("error");
        match self.0.iter().find(is_failure) {
            Some(failure) if failure.err.contains(expected) => failure.clone(),
            _ => panic!("expected a failure that says {expected:?}, but: {}", self.summary()),
        }
    }

    fn summary(&self) -> String {
        let statuses: Vec<_> = self.0.iter().flat_map(|message| &message.status).collect();
        format!("{statuses:?}, values {:?}\n{}", self.values(), self.err())
    }
}
