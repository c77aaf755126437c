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

/// The offset after the bracket that closes the one at `start`.
fn list_end(text: &[u8], start: usize) -> Option<usize> {
    // Brackets are too frequent to branch on: add each byte's effect on the depth instead.
    static DEPTH_CHANGE: [i8; 256] = {
        let mut change = [0; 256];
        (change[b'(' as usize], change[b'[' as usize], change[b'{' as usize]) = (1, 1, 1);
        (change[b')' as usize], change[b']' as usize], change[b'}' as usize]) = (-1, -1, -1);
        change
    };
    let (mut offset, mut depth) = (start, 0isize);
    loop {
        let rest = text.get(offset..)?;
        // A window keeps a long stretch with no string or comment from being searched repeatedly.
        let window = &rest[..rest.len().min(256)];
        let plain = memchr::memchr3(b'"', b';', b'\\', window).unwrap_or(window.len());
        for (index, &byte) in window[..plain].iter().enumerate() {
            depth += isize::from(DEPTH_CHANGE[usize::from(byte)]);
            if depth == 0 {
                return Some(offset + index + 1);
            }
        }
        offset += plain;
        match *text.get(offset)? {
            b'\\' => offset += 2,
            b';' => offset += memchr::memchr(b'\n', &text[offset..])?,
            b'"' => offset = string_end(text, offset + 1)?,
            _ => {}
        }
    }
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
