//! Text to forms.

use bumpalo::Bump;

use crate::literal::{self, Malformed};
use crate::{Diagnostic, Extent, Form, Kind, Name, Position, Source};

/// How deeply brackets may nest. It bounds the recursion of every later pass.
pub const MAX_NESTING: usize = 1000;

type Read<T> = Result<T, Box<Diagnostic>>;

const FORM_FEED: u8 = 0x0C;

// What a byte means within a token.
const PLAIN: u8 = 0;
const ENDS_TOKEN: u8 = 1;
/// It is not ASCII, or is likely to be a mistake, so its character is looked at closely.
const UNUSUAL: u8 = 2;

static CLASSES: [u8; 256] = {
    let mut classes = [UNUSUAL; 256];
    let mut byte = 0;
    while byte < 0x7F {
        classes[byte as usize] = match byte {
            b' ' | b'\t' | b'\n' | FORM_FEED | b',' | b';' | b'"' | b'`' | b'~' => ENDS_TOKEN,
            b'(' | b')' | b'[' | b']' | b'{' | b'}' => ENDS_TOKEN,
            0..0x20 | b'\\' => UNUSUAL,
            _ => PLAIN,
        };
        byte += 1;
    }
    classes
};

#[inline]
pub(crate) fn ends_token(byte: u8) -> bool {
    CLASSES[usize::from(byte)] == ENDS_TOKEN
}

/// Reads forms from one stretch of a source.
pub struct Reader<'a, 's> {
    text: &'s str,
    offset: usize,
    /// The current file and line. Its column is not kept up to date.
    line: Position,
    /// What to take from an offset to get its column: it moves on past each multi-byte character.
    column_origin: isize,
    arena: &'a Bump,
    /// The children of every open bracket, innermost last.
    pending: bumpalo::collections::Vec<'a, Form<'a>>,
    depth: usize,
    is_unfinished: bool,
    /// The first bracket that a form inside it is not indented past, and that form. If a bracket is
    /// never closed, this is likely the one.
    outdented: Option<(Position, Position)>,
}

impl<'a, 's> Reader<'a, 's> {
    pub fn new(source: &'s Source, extent: Extent, arena: &'a Bump) -> Self {
        Self::over(&source.text[extent.range()], extent.position, arena)
    }

    pub(crate) fn over(text: &'s str, start: Position, arena: &'a Bump) -> Self {
        Self {
            text,
            offset: 0,
            line: start,
            column_origin: -(start.column() as isize),
            arena,
            pending: bumpalo::collections::Vec::with_capacity_in(32, arena),
            depth: 0,
            is_unfinished: false,
            outdented: None,
        }
    }

    /// Reads the one form that the stretch holds.
    pub fn whole(mut self) -> Read<Form<'a>> {
        let form = self.form()?;
        let end = self.position();
        self.skip_blank()?;
        if self.peek().is_none() {
            return Ok(form);
        }
        while !matches!(self.peek(), None | Some(b')' | b']' | b'}')) {
            self.form()?;
            self.skip_blank()?;
        }
        let last = Position::new(end.file(), end.line(), end.column() - 1);
        Err(Box::new(self.unopened().with_note(last, "the top-level form ends here")))
    }

    /// Reads a form that is still being typed: the end of the stretch closes every bracket.
    pub fn unfinished(mut self) -> Read<Form<'a>> {
        self.is_unfinished = true;
        self.form()
    }

    /// Reads only the first `count` children of the list that the stretch starts with.
    pub fn first_items(mut self, count: usize) -> Read<&'a [Form<'a>]> {
        if self.peek() != Some(b'(') {
            return Ok(&[]);
        }
        self.items(b')', count)
    }

    #[inline]
    pub(crate) fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.offset).copied()
    }

    /// Forgets the brackets that an error left open.
    pub(crate) fn reset_depth(&mut self) {
        self.depth = 0;
    }

    pub(crate) fn offset(&self) -> usize {
        self.offset
    }

    #[inline]
    pub(crate) fn position(&self) -> Position {
        let column = (self.offset as isize - self.column_origin) as u32;
        Position::new(self.line.file(), self.line.line(), column)
    }

    #[inline]
    fn start_line(&mut self) {
        self.line = Position::new(self.line.file(), self.line.line() + 1, 0);
        self.column_origin = self.offset as isize - 1;
    }

    /// Moves to `end`, over any text at all.
    pub(crate) fn advance_to(&mut self, end: usize) {
        let bytes = &self.text.as_bytes()[self.offset..end];
        let mut last_line = bytes;
        if let Some(last) = memchr::memrchr(b'\n', bytes) {
            let lines = memchr::memchr_iter(b'\n', bytes).count() as u32;
            self.line = Position::new(self.line.file(), self.line.line() + lines, 0);
            self.column_origin = (self.offset + last) as isize;
            last_line = &bytes[last + 1..];
        }
        let continues_character = |&&byte: &&u8| byte & 0xC0 == 0x80;
        self.column_origin += last_line.iter().filter(continues_character).count() as isize;
        self.offset = end;
    }

    /// Skips white space, comments and forms dropped by `#_`.
    #[inline(always)]
    pub(crate) fn skip_blank(&mut self) -> Read<()> {
        loop {
            match self.peek() {
                Some(b' ' | b'\t' | b',' | FORM_FEED) => self.offset += 1,
                Some(b'\n') => {
                    self.offset += 1;
                    self.start_line();
                }
                Some(b';') => self.skip_line(),
                Some(b'#') if self.text[self.offset..].starts_with("#_") => {
                    self.prefixed("#_")?;
                }
                _ => return Ok(()),
            }
        }
    }

    #[inline(always)]
    fn skip_spaces(&mut self) {
        // Indentation is a third of most texts, so it is passed a word at a time.
        const SPACES: u64 = u64::from_le_bytes([b' '; 8]);
        while let Some(window) = self.window() {
            let count = (u64::from_le_bytes(*window) ^ SPACES).trailing_zeros() as usize / 8;
            self.offset += count;
            if count < window.len() {
                return;
            }
        }
        while self.peek() == Some(b' ') {
            self.offset += 1;
        }
    }

    /// The next bytes, unless the end is near.
    #[inline(always)]
    fn window(&self) -> Option<&'s [u8; 8]> {
        self.text.as_bytes().get(self.offset..)?.first_chunk()
    }

    /// Reads a short decimal number, or a short symbol that has been read before. Most forms are one
    /// of the two. For anything else it stays where it is.
    #[inline(always)]
    fn short_atom(&mut self) -> Option<Kind<'a>> {
        let window = self.window()?;
        let length = window.iter().position(|&byte| CLASSES[usize::from(byte)] != PLAIN)?;
        let kind = match window {
            _ if length == 0 || !ends_token(window[length]) => return None,
            [b'0'..=b'9', ..] => {
                let mut digits = window[..length].iter().map(|&byte| char::from(byte).to_digit(10));
                let value = digits.try_fold(0, |value, digit| Some(value * 10 + digit?))?;
                Kind::Int(i64::from(value).into())
            }
            [b':' | b'\'' | b'#', ..] => return None,
            _ if literal::starts_number(window) => return None,
            _ => Kind::Symbol(Name::recent(window, length)?),
        };
        self.offset += length;
        Some(kind)
    }

    pub(crate) fn skip_line(&mut self) {
        let rest = &self.text.as_bytes()[self.offset..];
        self.offset += memchr::memchr(b'\n', rest).unwrap_or(rest.len());
    }

    pub(crate) fn form(&mut self) -> Read<Form<'a>> {
        let span = self.position().into();
        let kind = match self.peek() {
            Some(b'(') => Kind::List(self.items(b')', usize::MAX)?),
            Some(b'[') => Kind::Vector(self.items(b']', usize::MAX)?),
            Some(b'{') => Kind::Braces(self.items(b'}', usize::MAX)?),
            Some(b'"') => Kind::Str(self.string()?),
            Some(b'\\') => self.character()?,
            Some(b'`') => self.wrapped("`", "quasiquote")?,
            Some(b'~') if self.text[self.offset..].starts_with("~@") => {
                self.wrapped("~@", "unquote-splicing")?
            }
            Some(b'~') => self.wrapped("~", "unquote")?,
            None | Some(b')' | b']' | b'}') => return Err(Box::new(self.unopened())),
            Some(_) => self.atom(self.position())?,
        };
        Ok(Form { span, kind })
    }

    fn descend(&mut self) -> Read<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            let message = format!("forms are nested more than {MAX_NESTING} deep");
            return Err(error(self.position(), message, "move the inner forms into a function"));
        }
        Ok(())
    }

    fn items(&mut self, closer: u8, limit: usize) -> Read<&'a [Form<'a>]> {
        let (open, opener) = (self.position(), self.text.as_bytes()[self.offset]);
        self.descend()?;
        self.offset += 1;
        let first = self.pending.len();
        while self.pending.len() - first < limit {
            self.skip_spaces();
            match self.peek() {
                Some(byte) if byte == closer => {
                    self.offset += 1;
                    break;
                }
                Some(b'\n') => {
                    self.offset += 1;
                    self.start_line();
                }
                Some(b'\t' | b',' | FORM_FEED | b';') => self.skip_blank()?,
                Some(b'#') if self.text[self.offset..].starts_with("#_") => self.skip_blank()?,
                None | Some(b')' | b']' | b'}') if self.is_unfinished => break,
                None | Some(b')' | b']' | b'}') => return Err(self.unclosed(open, opener, closer)),
                Some(byte) => {
                    let here = self.position();
                    if here.column() <= open.column() && self.outdented.is_none() {
                        self.outdented = Some((open, here));
                    }
                    let kind = match byte {
                        b'(' => Kind::List(self.items(b')', usize::MAX)?),
                        _ if let Some(kind) = self.short_atom() => kind,
                        _ => self.form()?.kind,
                    };
                    self.pending.push(Form { span: here.into(), kind });
                }
            }
        }
        self.depth -= 1;
        let items = self.arena.alloc_slice_copy(&self.pending[first..]);
        self.pending.truncate(first);
        Ok(items)
    }

    #[cold]
    fn unclosed(&self, open: Position, opener: u8, closer: u8) -> Box<Diagnostic> {
        let (opener, closer) = (char::from(opener), char::from(closer));
        Box::new(match (self.peek().map(char::from), self.outdented) {
            (Some(found), _) => {
                Diagnostic::new(self.position(), format!("expected `{closer}`, found `{found}`"))
                    .with_note(open, format!("this `{opener}` is still open"))
                    .with_hint(format!("add the missing `{closer}`, or remove this `{found}`"))
            }
            (None, Some((culprit, line))) => Diagnostic::new(culprit, "this bracket is not closed")
                .with_note(line, "by its indentation, this form belongs outside it")
                .with_hint("add the closing bracket at the end of the line before that form"),
            (None, None) => Diagnostic::new(open, format!("this `{opener}` is not closed"))
                .with_hint(format!("add `{closer}` at the end of the form")),
        })
    }

    #[cold]
    fn unopened(&self) -> Diagnostic {
        let found = char::from(self.peek().unwrap_or(b')'));
        Diagnostic::new(self.position(), format!("this `{found}` closes nothing"))
            .with_hint("remove it, or the extra bracket that ended a form too early")
    }

    /// Reads `prefix` and the form that must follow it.
    fn prefixed(&mut self, prefix: &str) -> Read<Form<'a>> {
        let position = self.position();
        self.descend()?;
        self.offset += prefix.len();
        self.skip_blank()?;
        if matches!(self.peek(), None | Some(b')' | b']' | b'}')) {
            let message = format!("nothing follows this {prefix}");
            return Err(error(position, message, "write a form after it, or remove it"));
        }
        let form = self.form()?;
        self.depth -= 1;
        Ok(form)
    }

    fn wrapped(&mut self, prefix: &str, head: &str) -> Read<Kind<'a>> {
        let head = Form { span: self.position().into(), kind: Kind::Symbol(Name::new(head)) };
        Ok(Kind::List(self.arena.alloc([head, self.prefixed(prefix)?])))
    }

    #[inline(always)]
    fn token(&mut self) -> Read<&'s str> {
        let start = self.offset;
        loop {
            let rest = &self.text.as_bytes()[self.offset..];
            self.offset +=
                rest.iter().take_while(|&&byte| CLASSES[usize::from(byte)] == PLAIN).count();
            if self.peek().is_none_or(ends_token) {
                return Ok(&self.text[start..self.offset]);
            }
            self.unusual_character()?;
        }
    }

    #[cold]
    fn unusual_character(&mut self) -> Read<()> {
        let character = self.text[self.offset..].chars().next().expect("a byte is left");
        literal::check_name_character(character).map_err(|why| at(self.position(), why))?;
        self.advance_to(self.offset + character.len_utf8());
        Ok(())
    }

    /// The error for a token that starts as other Lisps' reader macros do.
    #[cold]
    fn foreign_syntax(&self, token: &str, position: Position) -> Box<Diagnostic> {
        let hint = match (token, self.peek()) {
            ("'", Some(b'(' | b'[')) => "an Array is [1 2 3], and a macro quotes a form with `",
            ("#", Some(b'(')) => "write a function as (fn [x] ...)",
            ("#", Some(b'{')) => "a set is a Map to bool: (zero (Map Key bool))",
            ("#include" | "#import", _) => r#"read a C header with (import-c alias "header.h")"#,
            ("#define", _) => "write `defconst` or `defmacro`",
            _ if token.starts_with("#'") => "a function's name alone is its value",
            _ if token.starts_with('#') => {
                "a comment starts with `;`, and `#_` drops the next form"
            }
            _ => r#"a character is \a, a string is "a", and a form is quoted with `"#,
        };
        let is_quote = token.starts_with('\'');
        error(
            position,
            if is_quote { "Flan has no quote" } else { "a name cannot start with `#`" },
            hint,
        )
    }

    #[inline(always)]
    fn atom(&mut self, position: Position) -> Read<Kind<'a>> {
        let token = self.token()?;
        match token.as_bytes() {
            bytes if literal::starts_number(bytes) => {
                literal::number(token).map_err(|why| at(position, why))
            }
            [b':'] => Err(error(position, "a keyword needs a name", "write it as `:name`")),
            [b':', ..] => Ok(Kind::Keyword(Name::new(&token[1..]))),
            [b'\'' | b'#', ..] => Err(self.foreign_syntax(token, position)),
            _ => Ok(Kind::Symbol(Name::new(token))),
        }
    }

    fn character(&mut self) -> Read<Kind<'a>> {
        let (position, start) = (self.position(), self.offset + 1);
        let first = self.text[start..].chars().next().filter(|first| !first.is_whitespace());
        self.advance_to(start + first.map_or(0, char::len_utf8));
        if first.is_some_and(char::is_alphanumeric) {
            self.token()?;
        }
        let name = &self.text[start..self.offset];
        let character = literal::character(name).map_err(|why| at(position, why))?;
        Ok(Kind::Int(i64::from(u32::from(character)).into()))
    }

    fn string(&mut self) -> Read<&'a [u8]> {
        let open = self.position();
        let mut bytes = bumpalo::collections::Vec::new_in(self.arena);
        self.offset += 1;
        loop {
            let rest = &self.text.as_bytes()[self.offset..];
            let Some(length) = memchr::memchr2(b'"', b'\\', rest) else {
                return Err(error(open, "this string is not closed", "add the closing `\"`"));
            };
            bytes.extend_from_slice_copy(&rest[..length]);
            self.advance_to(self.offset + length);
            if rest[length] == b'"' {
                self.offset += 1;
                return Ok(bytes.into_bump_slice());
            }
            let (character, length) = literal::escape(&self.text[self.offset + 1..])
                .map_err(|why| at(self.position(), why))?;
            bytes.extend_from_slice_copy(character.encode_utf8(&mut [0; 4]).as_bytes());
            self.offset += 1 + length;
        }
    }
}

#[cold]
fn error(position: Position, message: impl Into<String>, hint: &str) -> Box<Diagnostic> {
    Box::new(Diagnostic::new(position, message).with_hint(hint))
}

#[cold]
fn at(position: Position, why: Malformed) -> Box<Diagnostic> {
    error(position, why.message, why.hint)
}

/// The character that the text after a backslash in a string stands for, and that text's length.
pub fn read_escape(rest: &str) -> Option<(char, usize)> {
    literal::escape(rest).ok()
}

/// Reads the text that a macro gave to `symbol`: one symbol, keyword or number, as in source.
pub fn read_atom(text: &str) -> Result<Kind<'static>, String> {
    let arena = Bump::new();
    let mut reader = Reader::over(text, Position::NONE, &arena);
    let not_a_symbol = || format!("{text:?} does not read as one symbol");
    if reader.peek().is_none_or(ends_token) {
        return Err(not_a_symbol());
    }
    match reader.form().map_err(|error| error.message)?.kind {
        _ if reader.peek().is_some() => Err(not_a_symbol()),
        Kind::Symbol(name) => Ok(Kind::Symbol(name)),
        Kind::Keyword(name) => Ok(Kind::Keyword(name)),
        Kind::Int(value) => Ok(Kind::Int(value)),
        Kind::Float(value) => Ok(Kind::Float(value)),
        _ => Err(not_a_symbol()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FileId;

    /// Near the end of the text there is no window, so a form there is read the long way.
    #[test]
    fn short_atoms_are_read_as_all_others_are() {
        let arena = Bump::new();
        let read = |text: &str| {
            let form = Reader::over(text, Position::new(FileId(1), 1, 1), &arena).whole();
            format!("{:?}", form.map_err(|error| (error.position, error.message)))
        };
        let pieces =
            ["", "a", "7", "0", "-", ".", ":", "#", "'", "_", "x", " ", ",", "\\", "é", "\n"];
        for number in 0..pieces.len().pow(3) {
            let piece = |place| pieces[number / pieces.len().pow(place) % pieces.len()];
            let text = format!("({}{}{} )", piece(0), piece(1), piece(2));
            assert_eq!(read(&text), read(&format!("{text}        ")), "{text}");
        }
    }
}
