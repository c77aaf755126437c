//! Writes the tokens out again, with the right white space between them, in one pass.

use unicode_width::UnicodeWidthChar;

use crate::indent::{BodyMacros, Bracket};
use crate::tokens::{Token, TokenKind, tokens};

const MAX_BLANK_LINES: usize = 2;
const TAB_WIDTH: usize = 8;

pub fn lay_out(text: &str, macros: &BodyMacros) -> String {
    let mut page = Page { text: String::with_capacity(text.len()), column: 0 };
    let mut brackets: Vec<Bracket> = Vec::new();
    let mut previous: Option<Token> = None;
    // A prefix and the form after it are one item.
    let mut is_prefixed = false;
    for token in tokens(text) {
        if let Some(previous) = &previous {
            page.separate(previous, &token, brackets.last_mut());
        }
        if !matches!(token.kind, TokenKind::Comment | TokenKind::Close) {
            if let Some(bracket) = brackets.last_mut().filter(|_| !is_prefixed) {
                bracket.add_item(token.text, page.column, macros);
            }
            is_prefixed = token.kind == TokenKind::Prefix;
        }
        match token.kind {
            TokenKind::Open => {
                brackets.push(Bracket::open(token.text, page.column, brackets.last()))
            }
            TokenKind::Close => drop(brackets.pop()),
            _ => {}
        }
        page.write(token.text);
        previous = Some(token);
    }
    if previous.is_some() {
        page.write("\n");
    }
    page.text
}

struct Page {
    text: String,
    /// As a terminal or an editor shows it, from 0.
    column: usize,
}

impl Page {
    fn write(&mut self, text: &str) {
        self.text.push_str(text);
        self.column = text.chars().fold(self.column, |column, character| match character {
            ' '..='~' => column + 1,
            '\n' => 0,
            '\t' => (column + 1).next_multiple_of(TAB_WIDTH),
            // A control character is shown as ^A.
            _ => column + character.width().unwrap_or(2),
        });
    }

    /// Writes what belongs between two tokens, which `bracket` is the innermost around.
    fn separate(&mut self, previous: &Token, next: &Token, bracket: Option<&mut Bracket>) {
        let follows_form = matches!(previous.kind, TokenKind::Atom | TokenKind::Close);
        if follows_form && next.kind != TokenKind::Close && next.gap.contains(',') {
            self.write(",");
        }
        let breaks = next.gap.bytes().filter(|&byte| byte == b'\n').count();
        if breaks > 0 {
            self.text.extend(std::iter::repeat_n('\n', breaks.min(MAX_BLANK_LINES + 1)));
            self.column = 0;
            return self.pad(bracket.map_or(0, Bracket::break_line));
        }
        self.pad(match (previous.kind, next.kind) {
            // Comments at the ends of lines are often lined up by hand.
            (_, TokenKind::Comment) => next.gap.bytes().filter(|&byte| byte != b',').count().max(1),
            // Without the space, `~ @name` would be a splice.
            _ if previous.text == "~" && next.text.starts_with('@') => 1,
            (TokenKind::Open | TokenKind::Prefix, _) | (_, TokenKind::Close) => 0,
            _ => 1,
        });
    }

    fn pad(&mut self, spaces: usize) {
        self.text.extend(std::iter::repeat_n(' ', spaces));
        self.column += spaces;
    }
}
