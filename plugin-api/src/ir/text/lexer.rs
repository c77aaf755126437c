//! Cuts IR text into tokens, one ahead of the parser.

use std::str::FromStr;

/// Text that is not IR.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct ParseError {
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// What is wrong there.
    pub message: String,
}

pub(super) type Parsed<T = ()> = Result<T, ParseError>;

/// Whether a character can be part of a word. Any other is a token alone, or starts a string.
pub(super) fn is_word_character(character: char) -> bool {
    !(character.is_whitespace() || character.is_control() || "(){}[],:;=\"".contains(character))
}

/// A word, a punctuation mark, or a string with its quotes. It is empty at the end of the text.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    offset: usize,
}

pub(super) struct Lexer<'a> {
    source: &'a str,
    next: Token<'a>,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        let mut lexer = Self { source, next: Token { text: "", offset: 0 } };
        lexer.advance();
        lexer
    }

    pub(super) fn peek(&self) -> Token<'a> {
        self.next
    }

    pub(super) fn advance(&mut self) -> Token<'a> {
        let mut rest = self.source[self.next.offset + self.next.text.len()..].trim_start();
        while rest.starts_with(';') {
            rest = rest.split_once('\n').map_or("", |(_, after)| after).trim_start();
        }
        let length = match rest.chars().next() {
            None => 0,
            Some('"') => string_length(rest),
            Some('@') if rest[1..].starts_with('"') => 1 + string_length(&rest[1..]),
            Some(first) if !is_word_character(first) => first.len_utf8(),
            Some(_) => rest.find(|character| !is_word_character(character)).unwrap_or(rest.len()),
        };
        let token = Token { text: &rest[..length], offset: self.source.len() - rest.len() };
        std::mem::replace(&mut self.next, token)
    }

    pub(super) fn error(&self, token: Token<'_>, message: String) -> ParseError {
        let before = &self.source[..token.offset];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let column = before[line_start..].chars().count() + 1;
        ParseError { line: before.matches('\n').count() + 1, column, message }
    }

    /// Complains of the next token.
    pub(super) fn expected(&self, what: &str) -> ParseError {
        let message = match self.next.text {
            "" => format!("expected {what}, but the text ends"),
            found => format!("expected {what}, found `{found}`"),
        };
        self.error(self.next, message)
    }

    pub(super) fn accept(&mut self, text: &str) -> bool {
        self.accept_with(|found| (found == text).then_some(())).is_some()
    }

    pub(super) fn expect(&mut self, text: &str) -> Parsed {
        if self.accept(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// Takes the next token if `read` makes something of it.
    pub(super) fn accept_with<T>(&mut self, read: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        read(self.next.text).inspect(|_| _ = self.advance())
    }

    pub(super) fn expect_with<T>(
        &mut self,
        what: &str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Parsed<T> {
        self.accept_with(read).ok_or_else(|| self.expected(what))
    }

    pub(super) fn number<T: FromStr>(&mut self) -> Parsed<T> {
        self.expect_with("a number in range", |text| text.parse().ok())
    }

    /// Reads `keyword NUMBER`.
    pub(super) fn named_number(&mut self, keyword: &str) -> Parsed<u32> {
        self.expect(keyword)?;
        self.number()
    }

    /// Reads `+ N` or `- N`, or else gives 0.
    pub(super) fn offset<T: FromStr + Default>(&mut self) -> Parsed<T> {
        match self.accept_with(|text| matches!(text, "+" | "-").then_some(text)) {
            Some(sign) => {
                self.expect_with("an offset in range", |text| format!("{sign}{text}").parse().ok())
            }
            None => Ok(T::default()),
        }
    }
}

/// The length of the string that starts `text`. One that is not closed ends with its line.
fn string_length(text: &str) -> usize {
    let mut escaped = false;
    for (index, byte) in text.bytes().enumerate().skip(1) {
        match byte {
            b'\n' => return index,
            b'"' if !escaped => return index + 1,
            _ => escaped = byte == b'\\' && !escaped,
        }
    }
    text.len()
}

/// The bytes of a quoted string: the inverse of `escape_ascii`.
pub(super) fn unquote(text: &str) -> Option<Vec<u8>> {
    let mut rest = text.strip_prefix('"')?.strip_suffix('"')?.bytes();
    let mut bytes = Vec::with_capacity(text.len());
    while let Some(byte) = rest.next() {
        bytes.push(match byte {
            b'\\' => match rest.next()? {
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'x' => {
                    let mut digit = || char::from(rest.next()?).to_digit(16);
                    (digit()? * 16 + digit()?) as u8
                }
                plain @ (b'\\' | b'"' | b'\'') => plain,
                _ => return None,
            },
            _ => byte,
        });
    }
    Some(bytes)
}
