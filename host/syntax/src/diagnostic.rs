//! Errors and warnings as data. [`Report`](crate::Report) draws them.

use std::sync::Arc;

use serde::Serialize;

use crate::{Hint, Position, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    /// The program can run, but probably does not do what was meant.
    Warning,
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub severity: Severity,
    pub position: Position,
    pub message: String,
    pub notes: Vec<Note>,
    pub hint: Option<Hint>,
    /// The text that was being checked, which may be newer than its file.
    pub source: Option<Arc<Source>>,
}

/// Another place that explains an error.
#[derive(Clone, Debug)]
pub struct Note {
    pub position: Position,
    pub message: String,
}

impl Diagnostic {
    pub fn new(position: Position, message: impl Into<String>) -> Self {
        let (severity, message) = (Severity::Error, message.into());
        Self { severity, position, message, notes: Vec::new(), hint: None, source: None }
    }

    pub fn warning(position: Position, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::new(position, message) }
    }

    pub fn with_hint(mut self, hint: impl Into<Hint>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn with_note(mut self, position: Position, message: impl Into<String>) -> Self {
        self.notes.push(Note { position, message: message.into() });
        self
    }
}
