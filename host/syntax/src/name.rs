//! Interned names.

use std::borrow::Borrow;
use std::cell::Cell;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{LazyLock, Mutex};

use rustc_hash::{FxBuildHasher, FxHashSet};

/// The text of a symbol or keyword. Equal texts are one pointer, for the life of the process.
#[derive(Clone, Copy)]
pub struct Name(&'static Interned);

struct Interned {
    text: &'static str,
    spelling: Spelling,
}

/// The structure within a symbol, worked out once for each distinct text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    Plain,
    /// `$t`
    Variable,
    /// `.field`
    Accessor(Name),
    /// `base.member`, split at the last dot.
    Member {
        base: Name,
        member: Name,
    },
    /// `module/name`
    Qualified {
        module: Name,
        name: Name,
    },
}

/// Past this many dots a symbol is left whole, since splitting costs their square.
const MAX_MEMBERS: usize = 64;

/// A name as the table's key, which is its text.
#[derive(PartialEq, Eq)]
struct Listed(Name);

impl Borrow<str> for Listed {
    fn borrow(&self) -> &str {
        self.0.text()
    }
}

impl Hash for Listed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.text().hash(state);
    }
}

type Table = FxHashSet<Listed>;

static TABLE: LazyLock<Mutex<Table>> =
    LazyLock::new(|| Mutex::new(Table::with_capacity_and_hasher(1024, FxBuildHasher)));

const RECENT_BITS: u32 = 10;

thread_local! {
    /// The last name with each hash. It keeps threads that read in parallel off the table's lock.
    static RECENT: [Cell<Option<(Digest, Name)>>; 1 << RECENT_BITS] =
        const { [const { Cell::new(None) }; 1 << RECENT_BITS] };
}

/// A short text's bytes and length, which say all of it, or a longer text's first and last bytes.
#[derive(Clone, Copy, PartialEq)]
struct Digest(u64, u64);

impl Digest {
    const LONGEST_SHORT: usize = 7;

    #[inline]
    fn of(bytes: &[u8]) -> Self {
        if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
            return Self(u64::from_le_bytes(*first), u64::from_le_bytes(*last));
        }
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        Self::of_short(word, bytes.len())
    }

    /// The digest of the lowest `length` bytes of a word.
    #[inline]
    fn of_short(word: u64, length: usize) -> Self {
        // No UTF-8 has the byte 0xFF, so no longer text's digest looks like these.
        Self(word & ((1 << (8 * length)) - 1), !(length as u64))
    }

    #[inline]
    fn slot(self) -> usize {
        /// 2^64 divided by the golden ratio, as in Fibonacci hashing.
        const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;
        ((self.0.wrapping_mul(SPREAD).rotate_left(32) ^ self.1).wrapping_mul(SPREAD)
            >> (64 - RECENT_BITS)) as usize
    }
}

impl Name {
    #[inline]
    pub fn new(text: &str) -> Self {
        let digest = Digest::of(text.as_bytes());
        let is_it = |&(known, name): &(Digest, Name)| {
            known == digest && (text.len() <= Digest::LONGEST_SHORT || name.text() == text)
        };
        match RECENT.with(|recent| recent[digest.slot()].get()).filter(is_it) {
            Some((_, name)) => name,
            None => Self::intern(text, digest),
        }
    }

    /// The name in the first `length` bytes of `window`, if this thread has met it lately. `length` is
    /// at most 7.
    #[inline(always)]
    pub(crate) fn recent(window: &[u8; 8], length: usize) -> Option<Self> {
        let digest = Digest::of_short(u64::from_le_bytes(*window), length);
        let (known, name) = RECENT.with(|recent| recent[digest.slot()].get())?;
        (known == digest).then_some(name)
    }

    #[cold]
    fn intern(text: &str, digest: Digest) -> Self {
        let table = || TABLE.lock().expect("interning does not panic");
        let known = table().get(text).map(|listed| listed.0);
        let name = known.unwrap_or_else(|| {
            // This interns the parts, so the table cannot stay locked.
            let (spelling, mut table) = (Spelling::of(text), table());
            table.get(text).map(|listed| listed.0).unwrap_or_else(|| {
                let entry = Interned { text: String::from(text).leak(), spelling };
                let name = Name(Box::leak(Box::new(entry)));
                table.insert(Listed(name));
                name
            })
        });
        RECENT.with(|recent| recent[digest.slot()].set(Some((digest, name))));
        name
    }

    #[inline]
    pub fn text(self) -> &'static str {
        self.0.text
    }

    #[inline]
    pub fn spelling(self) -> Spelling {
        self.0.spelling
    }

    pub fn is_capitalised(self) -> bool {
        self.text().starts_with(char::is_uppercase)
    }
}

impl Spelling {
    fn of(text: &str) -> Self {
        let both = |(left, right): &(&str, &str)| !left.is_empty() && !right.is_empty();
        let separators = text.bytes().filter(|byte| matches!(byte, b'.' | b'/')).count();
        if separators > MAX_MEMBERS || (separators == 0 && !text.starts_with('$')) {
            Self::Plain
        } else if let Some(field) = text.strip_prefix('.').filter(|field| !field.is_empty()) {
            Self::Accessor(Name::new(field))
        } else if let Some((base, member)) = text.rsplit_once('.').filter(both) {
            Self::Member { base: Name::new(base), member: Name::new(member) }
        } else if let Some((module, name)) = text.split_once('/').filter(both) {
            Self::Qualified { module: Name::new(module), name: Name::new(name) }
        } else if text.len() > 1 && text.starts_with('$') {
            Self::Variable
        } else {
            Self::Plain
        }
    }
}

impl PartialEq for Name {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Name {}

impl Hash for Name {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
