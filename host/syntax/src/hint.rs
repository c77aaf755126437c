//! What to do about a diagnostic: words for a person, and edits for an editor.
//!
//! A form knows only where it starts. So an [`Edit`] names forms by their positions, and becomes a
//! [`TextEdit`] when a report is made, by reading those forms again.

use std::ops::Range;

use bumpalo::Bump;
use serde::Serialize;

use crate::read::ends_token;
use crate::{Name, Position, Reader, Source};

#[derive(Clone, Debug)]
pub struct Hint {
    pub text: String,
    /// Alternatives, the likeliest first.
    pub fixes: Vec<Fix<Edit>>,
}

/// Edits that do not overlap, and are applied together.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fix<E> {
    pub title: String,
    pub edits: Vec<E>,
}

#[derive(Clone, Debug)]
pub enum Edit {
    Before(Position, String),
    After(Position, String),
    Replace(Position, Vec<Piece>),
    /// Removes the forms from the first to the second, with the white space on one side.
    Remove(Position, Position),
    /// Changes a name within the diagnostic's own form: a part of a symbol, the head of a list, or a
    /// placeholder in a string.
    Respell(Name, String),
}

#[derive(Clone, Debug)]
pub enum Piece {
    Text(String),
    /// The forms from the first to the second, as they are written.
    Forms(Position, Position),
}

/// Replaces a stretch of a file, whose end is excluded.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TextEdit {
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
    pub text: String,
}

impl Hint {
    /// Adds a fix, if there are edits for it.
    pub fn with_fix(mut self, title: impl Into<String>, edits: Option<Vec<Edit>>) -> Self {
        self.fixes.extend(edits.map(|edits| Fix { title: title.into(), edits }));
        self
    }
}

impl From<String> for Hint {
    fn from(text: String) -> Self {
        Self { text, fixes: Vec::new() }
    }
}

impl From<&str> for Hint {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl Edit {
    pub fn replace(form: Position, text: impl Into<String>) -> Self {
        Self::Replace(form, vec![Piece::Text(text.into())])
    }

    /// Makes a form the last argument of `(head ...)`.
    pub fn call(head: &str, form: Position) -> Vec<Self> {
        vec![Self::Before(form, format!("({head} ")), Self::After(form, ")".into())]
    }

    fn in_text(&self, source: &Source, own: Position) -> Option<(Range<usize>, String)> {
        let forms = |first, last| Some(source.offset_of(first)?..form_at(source, last)?.end);
        Some(match self {
            Self::Before(form, text) => {
                let start = source.offset_of(*form)?;
                (start..start, text.clone())
            }
            Self::After(form, text) => {
                let end = form_at(source, *form)?.end;
                (end..end, text.clone())
            }
            Self::Replace(form, pieces) => {
                let texts = pieces.iter().map(|piece| match *piece {
                    Piece::Text(ref text) => Some(text.as_str()),
                    Piece::Forms(first, last) => source.text.get(forms(first, last)?),
                });
                (form_at(source, *form)?, texts.collect::<Option<_>>()?)
            }
            Self::Remove(first, last) => {
                (with_white_space(&source.text, forms(*first, *last)?), String::new())
            }
            Self::Respell(old, new) => {
                let form = form_at(source, own)?;
                let start = form.start + only_place_of(old.text(), &source.text[form])?;
                (start..start + old.text().len(), new.clone())
            }
        })
    }
}

impl Fix<Edit> {
    /// The same for a diagnostic at `own`, in order, if all of it is within `source`.
    pub(crate) fn in_text(&self, source: &Source, own: Position) -> Option<Fix<TextEdit>> {
        let edits = self.edits.iter().map(|edit| edit.in_text(source, own));
        let mut edits = edits.collect::<Option<Vec<_>>>()?;
        edits.sort_by_key(|(range, _)| (range.start, range.end));
        let edits = edits.into_iter().map(|(range, text)| {
            let (start, end) = (source.position_of(range.start), source.position_of(range.end));
            let (end_line, end_column) = (end.line(), end.column());
            TextEdit { line: start.line(), column: start.column(), end_line, end_column, text }
        });
        Some(Fix { title: self.title.clone(), edits: edits.collect() })
    }
}

fn form_at(source: &Source, position: Position) -> Option<Range<usize>> {
    let (start, arena) = (source.offset_of(position)?, Bump::new());
    let mut reader = Reader::over(&source.text[start..], position, &arena);
    reader.form().ok()?;
    Some(start..start + reader.offset())
}

/// Takes in the space after a stretch or, at the end of a list, the space before it.
fn with_white_space(text: &str, range: Range<usize>) -> Range<usize> {
    let (before, after) = (text[..range.start].trim_end(), text[range.end..].trim_start());
    // A closing bracket must not move into a comment.
    let follows_comment = before.rsplit('\n').next().is_some_and(|line| line.contains(';'));
    match after.starts_with([')', ']', '}']) && !follows_comment {
        true => before.len()..range.end,
        false => range.start..text.len() - after.len(),
    }
}

/// Where `name` stands in a string, a symbol or the head of a list, unless it does so twice.
fn only_place_of(name: &str, form: &str) -> Option<usize> {
    let is_string = form.starts_with('"');
    let first_token = form.bytes().skip(1).position(ends_token).map_or(form.len(), |end| end + 1);
    let searched = if is_string { form } else { &form[..first_token] };
    let is_whole = |&start: &usize| {
        let (before, after) = (&searched[..start], &searched[start + name.len()..]);
        let is_separator = |it: char| "(.:/{}$".contains(it);
        before.chars().next_back().is_none_or(is_separator)
            && after.chars().next().is_none_or(is_separator)
    };
    let mut places = searched.match_indices(name).map(|(start, _)| start).filter(is_whole);
    places.next().filter(|_| places.next().is_none())
}
