//! Forms as macros see them, and the templates that quasi-quotes make them from.

use alloc::vec::Vec;

/// The function of a macro's module that expands a use of it.
pub const MACRO_ENTRY: &str = "flan_macro_0";

/// The tags of a [`Form`], in the order of the prelude's `Syntax`.
pub mod tag {
    /// The payload is the name's address and length.
    pub const SYMBOL: i32 = 0;
    /// The payload is the name's address and length, without the colon.
    pub const KEYWORD: i32 = 1;
    /// The payload's first word is the integer.
    pub const INT: i32 = 2;
    /// The payload's first word is the `f64`'s bits.
    pub const FLOAT: i32 = 3;
    /// The payload is the text's address and length.
    pub const STRING: i32 = 4;
    /// The payload is the address and count of the forms in `( )`.
    pub const LIST: i32 = 5;
    /// The payload is the address and count of the forms in `[ ]`.
    pub const VECTOR: i32 = 6;
    /// The payload is the address and count of the forms in `{ }`.
    pub const BRACES: i32 = 7;
}

/// The low half of [`Form::origin`] for a form made from a template in this expansion.
pub const ORIGIN_TEMPLATE: u64 = 0xFFFF_FFFF;
/// Set in [`Form::origin`] for an integer that is a `u64`.
pub const ORIGIN_UNSIGNED: u64 = 1 << 32;

/// The prelude's `Form`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Form {
    /// One of [`tag`]. `true`, `false` and `nil` are symbols.
    pub tag: i32,
    /// As the tag says.
    pub payload: [u64; 2],
    /// Where it was written, in the compiler's terms, or 0.
    pub position: u64,
    /// The compiler's expansion number or [`ORIGIN_TEMPLATE`], and [`ORIGIN_UNSIGNED`].
    pub origin: u64,
}

const UNSIGNED: u8 = 8;
const GENSYM: u8 = 9;
const CLOSE: u8 = 10;
const HOLE: u8 = 11;
const END: u8 = 12;
const JOIN: u8 = 13;

/// Writes a quasi-quote, in prefix order, for `flan_quote`.
///
/// The bytes are the total length, then steps: a code (a tag, or one of those above) and operands.
#[derive(Clone, Debug)]
pub struct Template(Vec<u8>);

impl Default for Template {
    fn default() -> Self {
        Self(alloc::vec![0; 8])
    }
}

impl Template {
    fn step(&mut self, code: u8, words: &[u64]) -> &mut Self {
        self.0.push(code);
        self.0.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self
    }

    fn text(&mut self, code: u8, position: u64, text: &str) -> &mut Self {
        self.step(code, &[position, text.len() as u64]).0.extend_from_slice(text.as_bytes());
        self
    }

    /// Adds a symbol.
    pub fn symbol(&mut self, position: u64, name: &str) -> &mut Self {
        self.text(tag::SYMBOL as u8, position, name)
    }

    /// Adds a fresh symbol: the same for the same name, within one use of the template.
    pub fn gensym(&mut self, position: u64, name: &str) -> &mut Self {
        self.text(GENSYM, position, name)
    }

    /// Adds a keyword.
    pub fn keyword(&mut self, position: u64, name: &str) -> &mut Self {
        self.text(tag::KEYWORD as u8, position, name)
    }

    /// Adds a string.
    pub fn string(&mut self, position: u64, text: &str) -> &mut Self {
        self.text(tag::STRING as u8, position, text)
    }

    /// Adds an integer.
    pub fn int(&mut self, position: u64, bits: u64, unsigned: bool) -> &mut Self {
        self.step(if unsigned { UNSIGNED } else { tag::INT as u8 }, &[position, bits])
    }

    /// Adds a float.
    pub fn float(&mut self, position: u64, value: f64) -> &mut Self {
        self.step(tag::FLOAT as u8, &[position, value.to_bits()])
    }

    /// Starts a list, a vector or braces.
    pub fn open(&mut self, position: u64, tag: i32) -> &mut Self {
        self.step(tag as u8, &[position])
    }

    /// Starts a string that joins the texts of the strings and symbols up to its close.
    pub fn open_string(&mut self, position: u64) -> &mut Self {
        self.step(JOIN, &[position])
    }

    /// Ends what was last opened.
    pub fn close(&mut self) -> &mut Self {
        self.step(CLOSE, &[])
    }

    /// Splices in the forms of the next hole.
    pub fn hole(&mut self) -> &mut Self {
        self.step(HOLE, &[])
    }

    /// Takes the bytes out, and leaves the template empty.
    pub fn finish(&mut self) -> Vec<u8> {
        self.step(END, &[]);
        let mut bytes = core::mem::take(self).0;
        let length = bytes.len() as u64;
        bytes[..8].copy_from_slice(&length.to_le_bytes());
        bytes
    }
}

/// One step of a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    /// A finished form, whose text, if any, is in the template.
    Atom(Form),
    /// A symbol whose payload is to be a fresh name made from this one.
    Gensym(Form, &'a [u8]),
    /// A collection of the forms up to its [`Step::Close`], or a string of their texts.
    Open(Form),
    /// The end of a collection.
    Close,
    /// The next hole's forms.
    Hole,
}

/// Reads what [`Template::finish`] made.
pub fn steps(template: &[u8]) -> impl Iterator<Item = Step<'_>> {
    fn word(rest: &mut &[u8]) -> Option<u64> {
        let (word, after) = rest.split_first_chunk()?;
        *rest = after;
        Some(u64::from_le_bytes(*word))
    }
    let mut rest = template.get(8..).unwrap_or_default();
    core::iter::from_fn(move || {
        let code = *rest.split_off_first()?;
        match code {
            END => return None,
            CLOSE => return Some(Step::Close),
            HOLE => return Some(Step::Hole),
            _ => {}
        }
        let position = word(&mut rest)?;
        let form = Form { tag: code.into(), payload: [0; 2], position, origin: ORIGIN_TEMPLATE };
        if let tag::LIST..=tag::BRACES = form.tag {
            return Some(Step::Open(form));
        }
        if code == JOIN {
            return Some(Step::Open(Form { tag: tag::STRING, ..form }));
        }
        let operand = word(&mut rest)?;
        let number = Form { payload: [operand, 0], ..form };
        if code == UNSIGNED {
            let origin = ORIGIN_TEMPLATE | ORIGIN_UNSIGNED;
            return Some(Step::Atom(Form { tag: tag::INT, origin, ..number }));
        }
        if let tag::INT | tag::FLOAT = form.tag {
            return Some(Step::Atom(number));
        }
        let text = rest.split_off(..operand as usize)?;
        Some(match code {
            GENSYM => Step::Gensym(Form { tag: tag::SYMBOL, ..form }, text),
            _ => Step::Atom(Form { payload: [text.as_ptr() as u64, operand], ..form }),
        })
    })
}
