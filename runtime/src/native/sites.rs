//! The paths of source files, by the numbers that sites hold.

use alloc::vec::Vec;
use core::fmt;

use super::lock::Lock;
use super::memory::Slice;
use crate::abi::Site;

static PATHS: Lock<Vec<Option<&'static [u8]>>> = Lock::new(Vec::new());

pub fn path(file: u16) -> Option<&'static [u8]> {
    PATHS.with(|paths| paths.get(usize::from(file)).copied().flatten())
}

/// Names the file that has this number. The path is copied.
#[unsafe(no_mangle)]
pub extern "C" fn flan_register_file(file: u16, name: Slice<u8>) {
    if path(file) != Some(&*name) {
        let name = name.to_vec().leak();
        let index = usize::from(file);
        PATHS.with(|paths| {
            paths.resize(paths.len().max(index + 1), None);
            paths[index] = Some(name);
        });
    }
}

/// Displays as `file:line:column`.
pub struct Position(&'static [u8], Site);

impl Position {
    pub fn of(site: Site) -> Option<Self> {
        (site.line() != 0).then(|| Self(path(site.file()).unwrap_or(b"?"), site))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", super::text::Lossy(self.0), self.1.line(), self.1.column())
    }
}
