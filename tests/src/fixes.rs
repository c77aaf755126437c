//! What `flan check` reports as JSON, and applying its fixes as an editor would.

use serde::Deserialize;

use crate::{Run, Sandbox};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Diagnostic {
    pub severity: String,
    pub file: String,
    pub line: usize,
    pub message: String,
    pub hint: String,
    pub fixes: Vec<Fix>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Fix {
    pub title: String,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Edit {
    pub line: usize,
    pub column: usize,
    pub end_line: usize,
    pub end_column: usize,
    pub text: String,
}

/// The errors and warnings of a file. Panics unless the exit status agrees with them.
pub fn check(sandbox: &Sandbox, file: impl AsRef<std::ffi::OsStr>) -> Vec<Diagnostic> {
    let output = sandbox.flan().args(["check", "--message-format=json"]).arg(file).run();
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{output}"));
    let found: Vec<Diagnostic> = output.stdout.lines().map(parse).collect();
    let has_errors = found.iter().any(|diagnostic| diagnostic.severity == "error");
    assert_eq!(output.code(), Some(has_errors.into()), "{output}");
    found
}

impl Fix {
    pub fn applied_to(&self, text: &str) -> String {
        let offset = |line: usize, column: usize| {
            let start: usize = text.split_inclusive('\n').take(line - 1).map(str::len).sum();
            start + text[start..].chars().take(column - 1).map(char::len_utf8).sum::<usize>()
        };
        let mut edited = text.to_owned();
        for edit in self.edits.iter().rev() {
            let range = offset(edit.line, edit.column)..offset(edit.end_line, edit.end_column);
            edited.replace_range(range, &edit.text);
        }
        edited
    }
}
