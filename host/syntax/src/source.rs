//! Source text, and where it belongs.

use std::sync::OnceLock;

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
    /// The offset of each line. Only a text that has diagnostics needs them, and it may have thousands.
    line_starts: OnceLock<Box<[usize]>>,
}

impl Source {
    pub fn new(path: String, mut text: String, start: Position) -> Self {
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        if memchr::memchr(b'\r', text.as_bytes()).is_some() {
            text = text.replace("\r\n", "\n").replace('\r', "\n");
        }
        Self { path, text, start, line_starts: OnceLock::new() }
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

    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| {
            let breaks = memchr::memchr_iter(b'\n', self.text.as_bytes());
            [0].into_iter().chain(breaks.map(|at| at + 1)).collect()
        })
    }

    /// The column of the first character of the line with that index.
    fn first_column(&self, line: usize) -> u32 {
        if line == 0 { self.start.column() } else { 1 }
    }

    /// The position of a byte offset.
    pub(crate) fn position_of(&self, offset: usize) -> Position {
        let starts = self.line_starts();
        let index = starts.partition_point(|&start| start <= offset) - 1;
        let before = self.text[starts[index]..offset].chars().count() as u32;
        Position::new(
            self.start.file(),
            self.start.line() + index as u32,
            self.first_column(index) + before,
        )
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
        let index = (position.line() - self.start.line()) as usize;
        let line = self.text[*self.line_starts().get(index)?..].split('\n').next()?;
        let column = position.column().saturating_sub(self.first_column(index)) as usize;
        Some((line, line.char_indices().nth(column).map_or(line.len(), |(offset, _)| offset)))
    }
}
