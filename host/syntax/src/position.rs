//! Places in source text.

/// A source file, numbered by the program that it belongs to. No file is numbered 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u16);

/// A file, line and column in one word, which compiled code hands to the runtime as it is.
/// Lines and columns count from 1, and columns count characters. Zero is no position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

const COLUMN_BITS: u32 = 22;
const LINE_BITS: u32 = 26;
const MAX_COLUMN: u32 = (1 << COLUMN_BITS) - 1;
const MAX_LINE: u32 = (1 << LINE_BITS) - 1;

impl Position {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn new(file: FileId, line: u32, column: u32) -> Self {
        let file = u64::from(file.0) << (LINE_BITS + COLUMN_BITS);
        let line = u64::from(line.min(MAX_LINE)) << COLUMN_BITS;
        Self(file | line | u64::from(column.min(MAX_COLUMN)))
    }

    #[inline]
    pub fn file(self) -> FileId {
        FileId((self.0 >> (LINE_BITS + COLUMN_BITS)) as u16)
    }

    pub fn line(self) -> u32 {
        (self.0 >> COLUMN_BITS) as u32 & MAX_LINE
    }

    pub fn column(self) -> u32 {
        self.0 as u32 & MAX_COLUMN
    }
}

/// Where a form was written and, if that is inside a macro, which expansion produced it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub position: Position,
    /// Expansions are numbered from 1 within one definition. Zero is text as the user wrote it.
    pub expansion: u32,
}

impl From<Position> for Span {
    fn from(position: Position) -> Self {
        Self { position, expansion: 0 }
    }
}
