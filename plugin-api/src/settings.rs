//! A backend's own options, which the user gives as `-B key=value`. Since API 1.5.

use abi_stable::StableAbi;
use abi_stable::std_types::{RSlice, RStr};

/// An option that a backend takes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Setting {
    key: RStr<'static>,
    help: RStr<'static>,
}

impl Setting {
    /// `help` is one line, which says what the values are.
    pub const fn new(key: &'static str, help: &'static str) -> Self {
        Self { key: RStr::from_str(key), help: RStr::from_str(help) }
    }

    /// What comes before the `=`.
    pub fn key(self) -> &'static str {
        self.key.as_str()
    }

    /// What `flan backends` says of it.
    pub fn help(self) -> &'static str {
        self.help.as_str()
    }
}

/// The options that were given. The host has checked their keys, and the backend checks their values.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Settings(RSlice<'static, [RStr<'static>; 2]>);

impl Settings {
    /// Copies keys and their values into memory that lasts as long as the process.
    pub fn leak<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let lasting = |text: &str| RStr::from(&*text.to_owned().leak());
        let pairs: Vec<_> =
            pairs.into_iter().map(|(key, value)| [key, value].map(lasting)).collect();
        Self(RSlice::from(&*pairs.leak()))
    }

    /// Each key and its value, in the order in which they were given.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = (&'static str, &'static str)> {
        self.0.as_slice().iter().map(|[key, value]| (key.as_str(), value.as_str()))
    }

    /// The last value that was given for `key`.
    pub fn get(self, key: &str) -> Option<&'static str> {
        self.iter().rfind(|&(given, _)| given == key).map(|(_, value)| value)
    }
}
