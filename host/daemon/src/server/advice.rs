//! What the daemon has to say about code: warnings, fixes and the entries of names.

use flan_manual::shipped;
use flan_session::Information;
use flan_syntax::{Fix, Report, TextEdit};

use super::events::place;
use crate::bencode::{Message, Value};

/// An error or a warning of the compiler's, as the protocol gives it.
pub fn diagnostic(found: &flan_syntax::Message) -> Message {
    let at = found.location.as_ref().map(|at| (at.file.as_str(), at.line, at.column));
    place(at)
        .with("message", found.message.as_str())
        .with_some("hint", found.hint.as_deref())
        .with("fixes", Value::from_iter(found.fixes.iter().map(fix)))
}

pub fn warnings(report: &Report) -> Message {
    let warning = |found| diagnostic(found).with("description", found.render(false));
    Message::of("warnings", Value::from_iter(report.messages.iter().map(warning)))
}

fn fix(Fix { title, edits }: &Fix<TextEdit>) -> Message {
    let edit = |edit: &TextEdit| {
        Message::of("line", edit.line)
            .with("column", edit.column)
            .with("end-line", edit.end_line)
            .with("end-column", edit.end_column)
            .with("text", edit.text.as_str())
    };
    Message::of("title", title.as_str()).with("edits", Value::from_iter(edits.iter().map(edit)))
}

/// Completes what the program knows of `name`, with a built-in's entry or a file for shipped code.
pub fn information(name: &str, defined: Option<Information>) -> Option<Information> {
    let Some(mut found) = defined else {
        let builtin = flan_manual::builtin(name)?;
        let (name, signature, doc) = (name.into(), builtin.summary(), Some(builtin.description()));
        return Some(Information {
            name,
            kind: "built-in",
            signature,
            doc,
            file: String::new(),
            line: 0,
            column: 0,
        });
    };
    if let Some(file) = shipped::file_of(&found.file) {
        if !file.exists() {
            shipped::write();
        }
        if file.exists() {
            found.file = file.to_string_lossy().into();
        }
    }
    Some(found)
}
