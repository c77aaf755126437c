//! Bencode, the encoding of nREPL's messages.
//!
//! The bencode crates are made for torrent files. A socket needs what none of them has together:
//! reading from a stream, keys in any order, and limits that are checked before memory is taken.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};

/// The most memory that one decoded message may take.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 32;
/// Enough for any 64-bit number.
const MAX_DIGITS: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Integer(i64),
    Bytes(Vec<u8>),
    List(Vec<Value>),
    Dictionary(Message),
}

/// A dictionary.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message(BTreeMap<String, Value>);

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the connection closed")]
    Closed,
    #[error("the message is not a bencoded dictionary")]
    Malformed,
    #[error("the message is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error("the message nests deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
}

impl From<io::Error> for ReadError {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

impl Message {
    pub fn of(key: &str, value: impl Into<Value>) -> Self {
        Self::default().with(key, value)
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0.insert(key.to_owned(), value.into());
        self
    }

    pub fn with_some(self, key: &str, value: Option<impl Into<Value>>) -> Self {
        value.into_iter().fold(self, |message, value| message.with(key, value))
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.0.remove(key)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    /// Empty unless the key holds a list.
    pub fn list(&self, key: &str) -> &[Value] {
        match self.get(key) {
            Some(Value::List(items)) => items,
            _ => &[],
        }
    }

    pub fn has_status(&self, status: &str) -> bool {
        self.list("status").iter().any(|item| item.text() == Some(status))
    }

    pub fn encode(&self, output: &mut Vec<u8>) {
        output.push(b'd');
        for (key, value) in &self.0 {
            encode_bytes(key.as_bytes(), output);
            value.encode(output);
        }
        output.push(b'e');
    }

    /// Reads one message, and gives the memory that it took.
    pub fn read(input: &mut impl BufRead) -> Result<(Self, usize), ReadError> {
        let mut decoder = Decoder { input, room: MAX_MESSAGE_BYTES };
        match decoder.byte()? {
            b'd' => Ok((decoder.dictionary(1)?, MAX_MESSAGE_BYTES - decoder.room)),
            _ => Err(ReadError::Malformed),
        }
    }
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// Some clients send their numbers as text.
    pub fn integer(&self) -> Option<i64> {
        match self {
            Self::Integer(integer) => Some(*integer),
            _ => self.text()?.parse().ok(),
        }
    }

    /// Text as it is, and an integer in digits. Anything else is empty.
    pub fn spelled(&self) -> String {
        match self {
            Self::Integer(integer) => integer.to_string(),
            _ => self.text().unwrap_or_default().to_owned(),
        }
    }

    pub fn dictionary(&self) -> Option<&Message> {
        match self {
            Self::Dictionary(message) => Some(message),
            _ => None,
        }
    }

    fn encode(&self, output: &mut Vec<u8>) {
        match self {
            Self::Integer(integer) => write!(output, "i{integer}e").expect("a Vec has room"),
            Self::Bytes(bytes) => encode_bytes(bytes, output),
            Self::List(items) => {
                output.push(b'l');
                items.iter().for_each(|item| item.encode(output));
                output.push(b'e');
            }
            Self::Dictionary(message) => message.encode(output),
        }
    }
}

fn encode_bytes(bytes: &[u8], output: &mut Vec<u8>) {
    write!(output, "{}:", bytes.len()).expect("a Vec has room");
    output.extend_from_slice(bytes);
}

impl From<i64> for Value {
    fn from(integer: i64) -> Self {
        Self::Integer(integer)
    }
}

impl From<u32> for Value {
    fn from(integer: u32) -> Self {
        Self::Integer(integer.into())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Integer(flag.into())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Bytes(text.into_bytes())
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

impl From<Message> for Value {
    fn from(message: Message) -> Self {
        Self::Dictionary(message)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

struct Decoder<'a, R> {
    input: &'a mut R,
    /// How much more memory the message may take.
    room: usize,
}

impl<R: BufRead> Decoder<'_, R> {
    fn byte(&mut self) -> Result<u8, ReadError> {
        let mut byte = [0];
        self.input.read_exact(&mut byte)?;
        Ok(byte[0])
    }

    fn spend(&mut self, bytes: usize) -> Result<(), ReadError> {
        self.room = self.room.checked_sub(bytes).ok_or(ReadError::TooLarge)?;
        Ok(())
    }

    fn value(&mut self, first: u8, depth: usize) -> Result<Value, ReadError> {
        self.spend(size_of::<Value>())?;
        match first {
            b'l' | b'd' if depth == MAX_DEPTH => Err(ReadError::TooDeep),
            b'd' => self.dictionary(depth + 1).map(Value::Dictionary),
            b'l' => {
                let mut items = Vec::new();
                loop {
                    match self.byte()? {
                        b'e' => return Ok(Value::List(items)),
                        first => items.push(self.value(first, depth + 1)?),
                    }
                }
            }
            b'i' => {
                let first = self.byte()?;
                let integer = self.number(first, b'e')?;
                integer.try_into().map(Value::Integer).map_err(|_| ReadError::Malformed)
            }
            _ => self.bytes(first).map(Value::Bytes),
        }
    }

    fn dictionary(&mut self, depth: usize) -> Result<Message, ReadError> {
        let mut entries = BTreeMap::new();
        loop {
            let key = match self.byte()? {
                b'e' => return Ok(Message(entries)),
                first => String::from_utf8(self.bytes(first)?).map_err(|_| ReadError::Malformed)?,
            };
            if entries.is_empty() {
                // A tree takes a whole node, of eleven entries, for its first.
                self.spend(11 * size_of::<(String, Value)>())?;
            }
            let first = self.byte()?;
            entries.insert(key, self.value(first, depth)?);
        }
    }

    fn bytes(&mut self, first: u8) -> Result<Vec<u8>, ReadError> {
        let length = self.number(first, b':')?;
        let length = usize::try_from(length).map_err(|_| ReadError::Malformed)?;
        self.spend(length)?;
        // Memory is taken as the bytes arrive, not on the sender's word.
        let mut bytes = Vec::with_capacity(length.min(1 << 16));
        self.input.by_ref().take(length as u64).read_to_end(&mut bytes)?;
        if bytes.len() == length { Ok(bytes) } else { Err(ReadError::Closed) }
    }

    fn number(&mut self, first: u8, end: u8) -> Result<i128, ReadError> {
        let (sign, mut byte) = if first == b'-' { (-1, self.byte()?) } else { (1, first) };
        let mut magnitude = 0;
        for _ in 0..MAX_DIGITS {
            let digit = char::from(byte).to_digit(10).ok_or(ReadError::Malformed)?;
            magnitude = magnitude * 10 + i128::from(digit);
            byte = self.byte()?;
            if byte == end {
                return Ok(sign * magnitude);
            }
        }
        Err(ReadError::Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(mut bytes: &[u8]) -> Result<Message, ReadError> {
        Message::read(&mut bytes).map(|(message, _)| message)
    }

    #[test]
    fn keys_are_read_in_any_order_and_written_sorted() {
        let mut encoded = Vec::new();
        read(b"d1:bli-9223372036854775808e0:e1:ad1:xi0eee").unwrap().encode(&mut encoded);
        assert_eq!(encoded, b"d1:ad1:xi0ee1:bli-9223372036854775808e0:ee");
    }

    #[test]
    fn every_prefix_of_a_message_is_incomplete() {
        let whole = b"d2:id2:107:numbersli1ei-2eee";
        assert!(read(whole).is_ok());
        for length in 0..whole.len() {
            assert!(matches!(read(&whole[..length]), Err(ReadError::Closed)), "at {length}");
        }
    }

    #[test]
    fn bad_messages_are_refused_by_cause() {
        for text in ["le", "di1ei2ee", "d1:aiee", "d1:a-1:e", "d1:ai9223372036854775808ee"] {
            assert!(matches!(read(text.as_bytes()), Err(ReadError::Malformed)), "{text}");
        }
        assert!(matches!(read(b"d1:a99999999999:"), Err(ReadError::TooLarge)));
        let nested = format!("d1:a{}", "l".repeat(100));
        assert!(matches!(read(nested.as_bytes()), Err(ReadError::TooDeep)));
        let many = format!("d1:al{}", "le".repeat(MAX_MESSAGE_BYTES / size_of::<Value>()));
        assert!(matches!(read(many.as_bytes()), Err(ReadError::TooLarge)));
    }
}
