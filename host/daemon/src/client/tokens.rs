//! Splitting what is being typed into tokens, to colour it and to see whether it is whole.
//! Unlike the reader, this accepts anything.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token {
    Blank,
    Comment,
    Open,
    Close,
    String,
    UnfinishedString,
    /// A number or a character.
    Number,
    Keyword,
    Symbol,
}

/// Each token with its text. The texts add up to the whole.
pub fn tokens(mut text: &str) -> impl Iterator<Item = (Token, &str)> {
    std::iter::from_fn(move || {
        let (token, length) = first_token(text)?;
        let (taken, rest) = text.split_at(length);
        text = rest;
        Some((token, taken))
    })
}

/// Whether more lines could not mend it. Too many closing brackets are the compiler's to report.
pub fn is_whole(text: &str) -> bool {
    let mut depth = 0usize;
    for (token, _) in tokens(text) {
        match token {
            Token::Open => depth += 1,
            Token::Close if depth == 0 => return true,
            Token::Close => depth -= 1,
            Token::UnfinishedString => return false,
            _ => {}
        }
    }
    depth == 0
}

fn first_token(text: &str) -> Option<(Token, usize)> {
    let mut characters = text.chars();
    let (first, second) = (characters.next()?, characters.next());
    let word_from = |start: usize| {
        let ends_word = |c: char| c.is_whitespace() || "()[]{}\";,`~".contains(c);
        text[start..].find(ends_word).map_or(text.len(), |length| start + length)
    };
    Some(match (first, second) {
        ('(' | '[' | '{', _) => (Token::Open, 1),
        (')' | ']' | '}', _) => (Token::Close, 1),
        (';', _) => (Token::Comment, text.find('\n').unwrap_or(text.len())),
        ('"', _) => string(text),
        ('\\', Some(escaped)) => (Token::Number, word_from(1 + escaped.len_utf8())),
        ('0'..='9', _) | ('-', Some('0'..='9')) => (Token::Number, word_from(1)),
        (':', _) => (Token::Keyword, word_from(1)),
        _ if word_from(0) == 0 => (Token::Blank, first.len_utf8()),
        _ => (Token::Symbol, word_from(0)),
    })
}

fn string(text: &str) -> (Token, usize) {
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((offset, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => return (Token::String, offset + 1),
            _ => {}
        }
    }
    (Token::UnfinishedString, text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_in_strings_characters_and_comments_do_not_count() {
        for whole in ["", "1", "(f \")\" \\) ; )\n)", "(f \\\")", "(f))", "\"\\\\\"", "(é \\é)"] {
            assert!(is_whole(whole), "{whole}");
            assert_eq!(tokens(whole).map(|(_, text)| text).collect::<String>(), whole);
        }
        for unfinished in ["(f", "(f \\)", "(f ; )", "\"a\\\"", "[(f) {", "(\\"] {
            assert!(!is_whole(unfinished), "{unfinished}");
        }
    }
}
