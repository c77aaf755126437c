//! The protocol's messages as bytes: a header that gives a length, then JSON.
//!
//! `lsp_server` has a reader too, but it takes one bad message for the end of the stream.

use std::io::{self, BufRead, Read, Write};

use lsp_server::{ErrorCode, Message};
use serde_json::{Value, json};

/// The body of the next message, or none at the end of the stream.
pub(crate) fn read_body(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut length = None;
    loop {
        let mut line = String::new();
        if input.read_line(&mut line)? == 0 {
            return Ok(None);
        }
        match line.split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("Content-Length") => {
                length = value.trim().parse().ok();
            }
            None if line.trim().is_empty() => break,
            _ => {}
        }
    }
    let length = length.ok_or_else(|| io::Error::other("a message has no Content-Length"))?;
    let mut body = Vec::new();
    let is_whole = input.take(length).read_to_end(&mut body)? as u64 == length;
    Ok(is_whole.then_some(body))
}

pub(crate) fn write_body(output: &mut impl Write, body: &[u8]) -> io::Result<()> {
    write!(output, "Content-Length: {}\r\n\r\n", body.len())?;
    output.write_all(body)?;
    output.flush()
}

/// The message in a body, or else the response that refuses it.
pub(crate) fn decode(body: &[u8]) -> Result<Message, Value> {
    let text = String::from_utf8_lossy(body);
    let refusal = |id: &Value, code: ErrorCode, why: String| json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code as i32, "message": why } });
    serde_json::from_str(&text).or_else(|_| {
        let value: Value = serde_json::from_str(&without_lone_surrogates(&text))
            .map_err(|error| refusal(&Value::Null, ErrorCode::ParseError, error.to_string()))?;
        let id = value["id"].clone();
        let why = "this is not a request, a response or a notification";
        serde_json::from_value(value)
            .map_err(|_| refusal(&id, ErrorCode::InvalidRequest, why.into()))
    })
}

/// An editor's UTF-16 text may hold half of a pair, which no Rust string can. U+FFFD takes its
/// place, and is as wide.
fn without_lone_surrogates(json: &str) -> String {
    const ESCAPE: usize = r"\uD800".len();
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix(r"\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(backslash) = rest.find('\\') {
        mended += &rest[..backslash];
        rest = &rest[backslash..];
        let (length, is_lone) = match (unit(rest), rest.get(ESCAPE..).and_then(unit)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (2 * ESCAPE, false),
            (Some(0xD800..=0xDFFF), _) => (ESCAPE, true),
            _ => (if rest.starts_with(r"\\") { 2 } else { 1 }, false),
        };
        mended += if is_lone { r"\uFFFD" } else { &rest[..length] };
        rest = &rest[length..];
    }
    mended + rest
}
