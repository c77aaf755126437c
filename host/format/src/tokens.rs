//! Cuts text that the reader has accepted into tokens, keeping the comments that it drops.

#[derive(Clone, Copy, PartialEq)]
pub enum TokenKind {
    Open,
    Close,
    /// `` ` ``, `~`, `~@` or `#_`.
    Prefix,
    /// A symbol, keyword, number, character or string.
    Atom,
    /// With no white space at its end. A `#!` first line is one too.
    Comment,
}

pub struct Token<'t> {
    /// The white space before it, commas included.
    pub gap: &'t str,
    pub kind: TokenKind,
    pub text: &'t str,
}

pub fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let (gap, after) = rest.split_at(rest.bytes().position(|byte| !is_blank(byte))?);
        let (kind, length) = match after.as_bytes() {
            [b'(' | b'[' | b'{', ..] => (TokenKind::Open, 1),
            [b')' | b']' | b'}', ..] => (TokenKind::Close, 1),
            [b'~', b'@', ..] | [b'#', b'_', ..] => (TokenKind::Prefix, 2),
            [b'~' | b'`', ..] => (TokenKind::Prefix, 1),
            [b';', ..] | [b'#', b'!', ..] => (TokenKind::Comment, comment_length(after)),
            [b'"', ..] => (TokenKind::Atom, string_length(after.as_bytes())),
            [b'\\', ..] => (TokenKind::Atom, 1 + character_length(&after[1..])),
            _ => (TokenKind::Atom, word_length(after)),
        };
        let text;
        (text, rest) = after.split_at(length);
        Some(Token { gap, kind, text })
    })
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b',' | 0x0C)
}

fn word_length(text: &str) -> usize {
    let ends_word = |byte| {
        is_blank(byte)
            || matches!(byte, b'(' | b')' | b'[' | b']' | b'{' | b'}' | b';' | b'"' | b'`' | b'~')
    };
    text.bytes().position(ends_word).unwrap_or(text.len())
}

fn comment_length(text: &str) -> usize {
    let end = memchr::memchr(b'\n', text.as_bytes()).unwrap_or(text.len());
    text[..end].trim_end_matches([' ', '\t']).len()
}

fn string_length(text: &[u8]) -> usize {
    let mut offset = 1;
    loop {
        offset += memchr::memchr2(b'"', b'\\', &text[offset..]).expect("the string is closed");
        if text[offset] == b'"' {
            return offset + 1;
        }
        offset += 2;
    }
}

fn character_length(after_backslash: &str) -> usize {
    match after_backslash.chars().next().expect("the character has a name") {
        first if first.is_alphanumeric() => word_length(after_backslash),
        first => first.len_utf8(),
    }
}
