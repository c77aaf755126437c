//! Draws diagnostics, for people and for programs.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use serde::Serialize;

use crate::read::ends_token;
use crate::{Diagnostic, FileId, Fix, Hint, Position, Severity, Source, TextEdit};

/// Errors and warnings that are ready to show: they hold their own source lines.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    /// A note has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    #[serde(flatten)]
    pub location: Option<Location>,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// Ways to follow the hint, the likeliest first. They edit the file of `location`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fixes: Vec<Fix<TextEdit>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Message>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Location {
    pub file: String,
    pub line: u32,
    pub column: u32,
    /// The column after the part of the form that is on this line.
    pub end_column: u32,
    #[serde(skip)]
    excerpt: Option<Excerpt>,
}

#[derive(Clone, Debug)]
struct Excerpt {
    line: String,
    marked: Range<usize>,
}

/// More errors than this help nobody, and finding each one's line takes a pass over its file.
const MAX_MESSAGES: usize = 200;

impl Report {
    /// Puts errors and then warnings in source order, drops repeats, and finds their lines.
    pub fn new(
        mut diagnostics: Vec<Diagnostic>,
        source_of: impl Fn(FileId) -> Option<Arc<Source>>,
    ) -> Self {
        let key = |error: &Diagnostic| {
            let notes: Vec<_> = error.notes.iter().map(|note| note.position).collect();
            (error.severity, error.position, error.message.clone(), notes)
        };
        diagnostics.sort_by_cached_key(key);
        diagnostics.dedup_by(|a, b| a.position == b.position && a.message == b.message);
        let hidden = diagnostics.split_off(diagnostics.len().min(MAX_MESSAGES));

        let mut messages = Vec::new();
        for Diagnostic { severity, position, message, notes, hint, source } in diagnostics {
            let located = |position: Position, message| {
                let file = source_of(position.file());
                let location = Location::find(position, source.iter().chain(&file));
                Message { location, severity: None, ..Message::plain(message) }
            };
            let notes = notes.into_iter().map(|note| located(note.position, note.message));
            let (hint, fixes) = hint.map(|Hint { text, fixes }| (text, fixes)).unzip();
            let fixes = fixes.iter().flatten().filter_map(|fix| {
                fix.in_text(&*source.clone().or_else(|| source_of(position.file()))?, position)
            });
            let (severity, fixes, notes) = (Some(severity), fixes.collect(), notes.collect());
            messages.push(Message { severity, hint, fixes, notes, ..located(position, message) });
        }
        for alike in hidden.chunk_by(|a, b| a.severity == b.severity) {
            let what = match alike[0].severity {
                Severity::Error => "errors",
                Severity::Warning => "warnings",
            };
            let count = Message::plain(format!("{} more {what} are not shown", alike.len()));
            messages.push(Message { severity: Some(alike[0].severity), ..count });
        }
        Self { messages }
    }

    /// An error that has no place in the source.
    pub fn plain(message: impl fmt::Display) -> Self {
        Self { messages: vec![Message::plain(message.to_string())] }
    }

    pub fn has_errors(&self) -> bool {
        self.messages.iter().any(|message| message.severity == Some(Severity::Error))
    }

    pub fn render(&self, colour: bool) -> String {
        let drawn: Vec<_> = self.messages.iter().map(|message| message.render(colour)).collect();
        drawn.join("\n\n")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl std::error::Error for Report {}

impl Message {
    fn plain(message: String) -> Self {
        Self {
            severity: Some(Severity::Error),
            location: None,
            message,
            hint: None,
            fixes: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn render(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let level =
            if self.severity == Some(Severity::Warning) { Level::WARNING } else { Level::ERROR };
        let mut groups = vec![self.group(level.primary_title(self.message.as_str()))];
        for note in &self.notes {
            groups.push(note.group(Level::NOTE.secondary_title(note.message.as_str())));
        }
        if let Some(hint) = &self.hint {
            let last = groups.pop().expect("the error is a group");
            groups.push(last.element(Level::HELP.with_name("hint").message(hint.as_str())));
        }
        renderer.render(&groups)
    }

    fn group<'a>(&'a self, title: annotate_snippets::Title<'a>) -> annotate_snippets::Group<'a> {
        let group = annotate_snippets::Group::with_title(title);
        let Some(Location { file, line, column, excerpt, .. }) = &self.location else {
            return group;
        };
        match excerpt {
            Some(Excerpt { line: text, marked }) => {
                let snippet = Snippet::source(text).path(file).line_start(*line as usize);
                group.element(snippet.annotation(AnnotationKind::Primary.span(marked.clone())))
            }
            None => {
                group.element(Origin::path(file).line(*line as usize).char_column(*column as usize))
            }
        }
    }
}

impl Location {
    fn find<'a>(
        position: Position,
        sources: impl Iterator<Item = &'a Arc<Source>> + Clone,
    ) -> Option<Self> {
        let mut sources = sources.filter(|source| source.start.file() == position.file());
        let file = sources.clone().next()?.path.clone();
        let excerpt = sources
            .find_map(|source| source.line_at(position))
            .and_then(|(line, offset)| Excerpt::around(line, offset, position.column()));
        let length = excerpt
            .as_ref()
            .map_or(0, |excerpt| excerpt.line[excerpt.marked.clone()].chars().count());
        let (line, column) = (position.line(), position.column());
        Some(Self { file, line, column, end_column: column + length as u32, excerpt })
    }
}

impl Excerpt {
    /// The most bytes of a line that are kept, counted from the start of the mark.
    const MARGIN: usize = 200;
    /// A place further right than this is shown without its line.
    const LAST_COLUMN: u32 = 10_000;

    fn around(line: &str, offset: usize, column: u32) -> Option<Self> {
        if column > Self::LAST_COLUMN {
            return None;
        }
        // A piece of code from an editor may start in the middle of its line.
        let indent = (column as usize).saturating_sub(1 + line[..offset].chars().count());
        let line = " ".repeat(indent) + &line[..line.floor_char_boundary(offset + Self::MARGIN)];
        let start = indent + offset;
        Some(Self { marked: start..start + form_length(&line[start..]), line })
    }
}

/// The length of the form that starts `text`, as far as it is on this line.
fn form_length(text: &str) -> usize {
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = text.bytes().enumerate();
    while let Some((offset, byte)) = bytes.next() {
        let is_bare = offset > 0 && depth == 0 && !in_string;
        match byte {
            _ if is_bare && ends_token(byte) && !text.starts_with(['`', '~']) => return offset,
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'(' | b'[' | b'{' if !in_string => depth += 1,
            b')' | b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 && !in_string && matches!(byte, b'"' | b')' | b']' | b'}') {
            return offset + 1;
        }
    }
    text.trim_end().len()
}
