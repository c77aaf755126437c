//! Interned names.

use std::cell::RefCell;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{LazyLock, Mutex};

use rustc_hash::FxHashMap;

/// The text of a symbol or keyword. Equal texts are one pointer, for the life of the process.
#[derive(Clone, Copy)]
pub struct Name(&'static Entry);

struct Entry {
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

type Table = FxHashMap<&'static str, Name>;

static SHARED: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);

thread_local! {
    /// Keeps threads that read in parallel off the shared table's lock.
    static SEEN: RefCell<Table> = RefCell::default();
}

impl Name {
    #[inline]
    pub fn new(text: &str) -> Self {
        SEEN.with_borrow(|seen| seen.get(text).copied()).unwrap_or_else(|| Self::intern(text))
    }

    #[cold]
    fn intern(text: &str) -> Self {
        let spelling = Spelling::of(text);
        let mut shared = SHARED.lock().expect("interning does not panic");
        let name = shared.get(text).copied().unwrap_or_else(|| {
            let entry = Entry { text: String::from(text).leak(), spelling };
            let name = Name(Box::leak(Box::new(entry)));
            shared.insert(name.text(), name);
            name
        });
        SEEN.with_borrow_mut(|seen| seen.insert(name.text(), name));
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
        if text.matches(['.', '/']).count() > MAX_MEMBERS {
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
