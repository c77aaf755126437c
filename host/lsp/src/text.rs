//! The protocol counts lines from 0 and columns in UTF-16 units. The compiler counts both from 1,
//! and columns in characters.

use flan_syntax::{FileId, Position};
use lsp_types::Range;

pub(crate) struct Lines<'t> {
    text: &'t str,
    starts: Vec<usize>,
    /// Whether the editor counts a byte-order mark before the text.
    has_mark: bool,
}

pub(crate) fn is_delimiter(character: char) -> bool {
    character.is_whitespace() || "()[]{}\",;`~@".contains(character)
}

impl<'t> Lines<'t> {
    pub fn new(text: &'t str) -> Self {
        let bytes = text.as_bytes();
        let breaks = memchr::memchr2_iter(b'\n', b'\r', bytes)
            .filter(|&at| !bytes[at..].starts_with(b"\r\n"));
        let starts = [0].into_iter().chain(breaks.map(|at| at + 1)).collect();
        Self { text, starts, has_mark: false }
    }

    pub fn after_mark(self, has_mark: bool) -> Self {
        Self { has_mark, ..self }
    }

    /// The editor's column for the first character of a line.
    fn margin(&self, line: u32) -> u32 {
        u32::from(self.has_mark && line == 0)
    }

    /// Where a line starts, and its text. Past the end there are empty lines.
    fn line(&self, index: u32) -> (usize, &'t str) {
        let [start, end] = [0, 1]
            .map(|next| self.starts.get(index as usize + next).copied().unwrap_or(self.text.len()));
        (start, self.text[start..end].trim_end_matches(['\n', '\r']))
    }

    /// The text of a position's line that comes before it.
    pub fn before(&self, position: lsp_types::Position) -> &'t str {
        let (line, mut units) = (self.line(position.line).1, self.margin(position.line));
        let end = line.char_indices().find(|(_, character)| {
            units += character.len_utf16() as u32;
            units > position.character
        });
        &line[..end.map_or(line.len(), |(offset, _)| offset)]
    }

    /// The range of the symbol that a position is in or beside, and its text.
    pub fn symbol_at(&self, position: lsp_types::Position) -> (Range, &'t str) {
        let (line, before) = (self.line(position.line), self.before(position));
        let start = before.trim_end_matches(|it| !is_delimiter(it)).len();
        let symbol = line.1[start..].split(is_delimiter).next().unwrap_or_default();
        let [from, to] = [0, symbol.len()].map(|length| self.at_offset(line.0 + start + length));
        (Range::new(from, to), symbol)
    }

    pub fn offset(&self, position: lsp_types::Position) -> usize {
        self.line(position.line).0 + self.before(position).len()
    }

    pub fn to_compiler(&self, file: FileId, position: lsp_types::Position) -> Position {
        Position::new(
            file,
            position.line.saturating_add(1),
            self.before(position).chars().count() as u32 + 1,
        )
    }

    /// The range of so many characters from a line and column of the compiler's.
    pub fn range(&self, line: u32, column: u32, length: usize) -> Range {
        let (line, column) = (line.saturating_sub(1), column.saturating_sub(1) as usize);
        let at = |characters| {
            let units: usize =
                self.line(line).1.chars().take(characters).map(char::len_utf16).sum();
            lsp_types::Position::new(line, self.margin(line) + units as u32)
        };
        Range::new(at(column), at(column + length))
    }

    pub fn name_range(&self, position: Position, name: &str) -> Range {
        self.range(position.line(), position.column(), name.chars().count())
    }

    pub fn at_offset(&self, offset: usize) -> lsp_types::Position {
        let line = self.starts.partition_point(|&start| start <= offset) - 1;
        let units = self.text[self.starts[line]..offset].encode_utf16().count() as u32;
        lsp_types::Position::new(line as u32, self.margin(line as u32) + units)
    }

    /// Whether `name` is written at `position`. One that a macro made up is not.
    pub fn holds(&self, position: Position, name: &str) -> bool {
        let Some(index) = position.line().checked_sub(1) else { return false };
        let line = self.line(index).1;
        line.char_indices()
            .nth(position.column().saturating_sub(1) as usize)
            .is_some_and(|(at, _)| line[at..].starts_with(name))
    }
}
