//! What holds for any text, tried on seeded random ones. The compiler's reader is the judge.

use fastrand::Rng;
use flan_format::{FILE, format};
use flan_syntax::{Bump, Position, Reader, Source, outline};

#[rustfmt::skip]
const ATOMS: &[&str] = &[
    "a", "let", "if", "do", "defn", "handler-case", "handler-bind", "m/with-x", "x#", "a#_b", "@a",
    "größe", "日本", "a'", "&", ":key", "-1", "0xFF", "1_000", "2.5e-3", "\\a", "\\(", "\\]", "\\;",
    "\\\"", "\\\\", "\\,", "\\~", "\\#", "\\é", "\\€", "\\space", "\"\"", "\"( ; \\\" \\\\\"",
    "\"a \n\n\n\n\t b\"", "\"a\r\nb\rc\"",
];
const GAPS: &[&str] =
    &["", " ", " ", " ", "  ", "\t", ",", " , ", "\n", "\n  ", " \n\n\n\n", "\r\n", "\r", "\x0C"];
const PREFIXES: &[&str] = &["`", "~", "~@", "#_"];
const BRACKETS: &[(char, char)] = &[('(', ')'), ('(', ')'), ('[', ']'), ('{', '}')];
const COMMENT: &str = ";« \" ( \\ »";

struct Generator {
    random: Rng,
    text: String,
}

impl Generator {
    fn text(seed: u64) -> String {
        let mut generator = Self { random: Rng::with_seed(seed), text: String::new() };
        generator.one_of(&["", "", "", "\u{feff}", "#!/bin/flan  (\n"]);
        generator.forms(4);
        // Damage finds the odd texts that the reader still takes.
        if generator.random.u8(..4) == 0 {
            let offset = generator.random.usize(..=generator.text.len());
            let damage = generator.random.choice(b"\\\"#_@;~( ").expect("there are some");
            generator.text.insert(generator.text.floor_char_boundary(offset), char::from(*damage));
        }
        generator.text
    }

    fn one_of(&mut self, texts: &[&str]) {
        self.text += texts[self.random.usize(..texts.len())];
    }

    fn gap(&mut self) {
        self.one_of(GAPS);
        if self.random.u8(..10) == 0 {
            self.text += COMMENT;
            self.one_of(&["\n", " \n", "\r\n\t"]);
        }
    }

    fn forms(&mut self, depth: u32) {
        for _ in 0..self.random.u8(..6) {
            self.gap();
            self.form(depth);
        }
        self.gap();
    }

    fn form(&mut self, depth: u32) {
        match self.random.u8(..8) {
            0 => {
                self.one_of(PREFIXES);
                self.gap();
                self.form(depth);
            }
            1..4 if depth > 0 => {
                let (open, close) = BRACKETS[self.random.usize(..BRACKETS.len())];
                self.text.push(open);
                self.forms(depth - 1);
                self.text.push(close);
            }
            _ => self.one_of(ATOMS),
        }
    }
}

/// The forms of a text, printed, if it reads.
fn meaning(text: &str) -> Option<Vec<String>> {
    let source = Source::new(String::new(), text.into(), Position::new(FILE, 1, 1));
    let (mut errors, arena) = (Vec::new(), Bump::new());
    let extents = outline(&source, &mut errors);
    let read = |extent| Some(Reader::new(&source, extent, &arena).whole().ok()?.to_string());
    extents.into_iter().map(read).collect::<Option<_>>().filter(|_| errors.is_empty())
}

fn visible(text: &str) -> String {
    text.replace([' ', '\t', '\n', '\r', '\x0C', ','], "")
}

#[test]
fn keeps_meaning_and_comments_and_is_idempotent() {
    const TEXTS: u64 = 30_000;
    let mut readable = 0;
    for seed in 0..TEXTS {
        let text = Generator::text(seed);
        let Some(before) = meaning(&text) else {
            assert!(format(&text).is_err(), "took a broken text: {text:?}");
            continue;
        };
        readable += 1;
        let once = format(&text).unwrap_or_else(|_| panic!("refused {text:?}"));
        assert_eq!(meaning(&once), Some(before), "{text:?} became {once:?}");
        assert_eq!(visible(&once), visible(&text), "{text:?} became {once:?}");
        assert_eq!(once.matches(COMMENT).count(), text.matches(COMMENT).count(), "{text:?}");
        assert_eq!(format(&once).ok().as_ref(), Some(&once), "{text:?} is not settled");
    }
    assert!(readable > TEXTS / 2, "only {readable} texts read");
}
