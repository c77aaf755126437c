//! Source text, and where it belongs.

use crate::{Diagnostic, FileId, Position};

/// A file's text, or a piece that an editor sent from the middle of one.
#[derive(Debug)]
pub struct Source {
    /// The path as it is shown to the user.
    pub path: String,
    /// With no byte-order mark, and `\n` for every line break.
    pub text: String,
    /// The position of its first character.
    pub start: Position,
}

impl Source {
    pub fn new(path: String, mut text: String, start: Position) -> Self {
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        if memchr::memchr(b'\r', text.as_bytes()).is_some() {
            text = text.replace("\r\n", "\n").replace('\r', "\n");
        }
        Self { path, text, start }
    }

    /// A whole file. If it is not UTF-8 the source is the part that is, with the error.
    pub fn from_bytes(path: String, bytes: Vec<u8>, file: FileId) -> (Self, Option<Diagnostic>) {
        let start = Position::new(file, 1, 1);
        let error = match String::from_utf8(bytes) {
            Ok(text) => return (Self::new(path, text, start), None),
            Err(error) => error,
        };
        let (valid, invalid) = error.as_bytes().split_at(error.utf8_error().valid_up_to());
        let source = Self::new(path, String::from_utf8_lossy(valid).into(), start);
        let message = match invalid {
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] if valid.is_empty() => {
                "this file is UTF-16, not UTF-8".to_owned()
            }
            _ => format!("this file is not UTF-8: the byte 0x{:02X} is not valid here", invalid[0]),
        };
        let error = Diagnostic::new(source.position_of(source.text.len()), message)
            .with_hint("save the file with the UTF-8 encoding");
        (source, Some(error))
    }

    /// The position of a byte offset. It takes time in proportion to the offset.
    pub(crate) fn position_of(&self, offset: usize) -> Position {
        let before = &self.text[..offset];
        let line = self.start.line() + before.matches('\n').count() as u32;
        let column = match before.rsplit_once('\n') {
            Some((_, last)) => 1 + last.chars().count() as u32,
            None => self.start.column() + before.chars().count() as u32,
        };
        Position::new(self.start.file(), line, column)
    }

    /// The byte offset of a position, if this text covers it.
    pub(crate) fn offset_of(&self, position: Position) -> Option<usize> {
        let (line, offset) = self.line_at(position)?;
        Some(line.as_ptr().addr() - self.text.as_ptr().addr() + offset)
    }

    /// The line that holds a position and the byte offset within it, if this text covers it.
    pub fn line_at(&self, position: Position) -> Option<(&str, usize)> {
        if position.file() != self.start.file() || position < self.start || self.text.is_empty() {
            return None;
        }
        let index = position.line() - self.start.line();
        let rest = match index.checked_sub(1) {
            Some(earlier) => {
                &self.text
                    [memchr::memchr_iter(b'\n', self.text.as_bytes()).nth(earlier as usize)? + 1..]
            }
            None => &self.text,
        };
        let line = rest.split('\n').next()?;
        let first_column = if index == 0 { self.start.column() } else { 1 };
        let column = position.column().saturating_sub(first_column) as usize;
        Some((line, line.char_indices().nth(column).map_or(line.len(), |(offset, _)| offset)))
    }
}
