//! Errors as data. [`Report`](crate::Report) draws them.

use std::sync::Arc;

use crate::{Position, Source};

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub position: Position,
    pub message: String,
    pub notes: Vec<Note>,
    pub hint: Option<String>,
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
        Self { position, message: message.into(), notes: Vec::new(), hint: None, source: None }
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn with_note(mut self, position: Position, message: impl Into<String>) -> Self {
        self.notes.push(Note { position, message: message.into() });
        self
    }
}
