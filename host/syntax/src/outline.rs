//! Finds the top-level forms of a source without reading them.
//!
//! Unbalanced brackets are not reported here. The extent of such a form is chosen so that the
//! forms after it survive, and reading that extent gives the error.

use std::ops::Range;

use bumpalo::Bump;

use crate::{Diagnostic, Position, Reader, Source};

/// Where one top-level form lies in its source.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub start: u32,
    pub end: u32,
    pub position: Position,
}

impl Extent {
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

pub fn outline(source: &Source, errors: &mut Vec<Diagnostic>) -> Vec<Extent> {
    let (text, arena) = (source.text.as_bytes(), Bump::new());
    let mut reader = Reader::over(&source.text, source.start, &arena);
    if text.starts_with(b"#!") {
        reader.skip_line();
    }
    let mut extents: Vec<Extent> = Vec::new();
    // Once one form has run to the end of the text, no form may pass a `(` in the first column.
    let mut unbalanced = false;
    let next_form = |from: usize| {
        memchr::memmem::find(&text[from..], b"\n(").map_or(text.len(), |found| from + found)
    };
    loop {
        if let Err(error) = reader.skip_blank() {
            errors.push(*error);
            reader.advance_to(next_form(reader.offset()));
            reader.reset_depth();
            continue;
        }
        let (start, mut position) = (reader.offset(), reader.position());
        let mut first = start as u32;
        let end = match reader.peek() {
            None => return extents,
            Some(b'(') => {
                let limit = if unbalanced { next_form(start) } else { text.len() };
                list_end(&text[..limit], start).unwrap_or_else(|| {
                    unbalanced = true;
                    next_form(start)
                })
            }
            Some(b')' | b']' | b'}') => {
                // The forms since the last one in the first column were meant to be inside it.
                while let Some(earlier) = extents.pop() {
                    (first, position) = (earlier.start, earlier.position);
                    if position.column() == 1 {
                        break;
                    }
                }
                start + 1
            }
            Some(_) => match reader.form() {
                Ok(_) => reader.offset(),
                Err(_) => {
                    reader.reset_depth();
                    next_form(reader.offset())
                }
            },
        };
        reader.advance_to(end);
        extents.push(Extent { start: first, end: end as u32, position });
    }
}

/// How many bytes are tested together for the end of a list.
const BLOCK: usize = 8;

/// The offset after the bracket that closes the one at `start`.
fn list_end(text: &[u8], start: usize) -> Option<usize> {
    let (mut offset, mut depth) = (start + 1, 1u32);
    loop {
        while let Some(after) = text.get(offset..)?.first_chunk().and_then(|it| skim(it, depth)) {
            (offset, depth) = (offset + BLOCK, after);
        }
        for _ in 0..BLOCK {
            let byte = *text.get(offset)?;
            offset += 1;
            match byte {
                b'(' | b'[' | b'{' => depth += 1,
                b')' | b']' | b'}' if depth == 1 => return Some(offset),
                b')' | b']' | b'}' => depth -= 1,
                b'\\' => offset += 1,
                b';' => offset += memchr::memchr(b'\n', &text[offset..])?,
                b'"' => offset = string_end(text, offset)?,
                _ => {}
            }
        }
    }
}

/// The depth of brackets after a block, unless the list may end in it, or a string, a comment or a
/// character starts. Brackets are too frequent to branch on, so this adds them up.
#[inline]
fn skim(block: &[u8; BLOCK], depth: u32) -> Option<u32> {
    /// One sum counts all three kinds, each in a byte of its own.
    static WEIGHTS: [u32; 256] = {
        let (mut weights, mut byte) = ([0; 256], 0);
        while byte < 0x80 {
            weights[byte as usize] = u32::from_le_bytes(match byte {
                b'(' | b'[' | b'{' => [1, 0, 0, 0],
                b')' | b']' | b'}' => [0, 1, 0, 0],
                b'"' | b';' | b'\\' => [0, 0, 1, 0],
                _ => [0; 4],
            });
            byte += 1;
        }
        weights
    };
    let sum: u32 = block.iter().map(|&byte| WEIGHTS[usize::from(byte)]).sum();
    let [openers, closers, others, _] = sum.to_le_bytes().map(u32::from);
    (others == 0 && closers < depth).then(|| depth + openers - closers)
}

fn string_end(text: &[u8], mut offset: usize) -> Option<usize> {
    loop {
        offset += memchr::memchr2(b'"', b'\\', text.get(offset..)?)?;
        if text[offset] == b'"' {
            return Some(offset + 1);
        }
        offset += 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_ends_at_its_bracket_wherever_the_blocks_fall() {
        let insides = ["", "[{(a)}]", "((((((((((x))))))))))", r#""))\")""#, r"\) \( \;", ";)))\n"];
        for (inside, before, after) in insides.into_iter().flat_map(|inside| {
            (0..2 * BLOCK)
                .flat_map(move |before| (0..BLOCK).map(move |after| (inside, before, after)))
        }) {
            let list = format!("((f){:before$}{inside}{:after$})", "", "");
            assert_eq!(
                list_end(format!("{list}((((((((").as_bytes(), 0),
                Some(list.len()),
                "{list}"
            );
            assert_eq!(list_end(&list.as_bytes()[..list.len() - 1], 0), None, "{list}");
        }
    }
}
