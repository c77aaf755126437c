//! What a cached module is known by.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A digest of all that decides a module's bytes.
#[derive(PartialEq)]
pub struct Key(blake3::Hash);

/// Gathers what `Hash` gives, a few bytes at a time, since BLAKE3 is quick only on long runs.
struct Gathered(Vec<u8>);

impl Hasher for Gathered {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the bytes are digested whole")
    }
}

impl Key {
    pub fn of(ingredients: &impl Hash) -> Self {
        let mut gathered = Gathered(Vec::with_capacity(8192));
        ingredients.hash(&mut gathered);
        Self(blake3::hash(&gathered.0))
    }

    /// It depends on the key too, so that a sound entry under the wrong name does not pass.
    pub fn checksum(&self, image: &[u8]) -> [u8; 32] {
        blake3::keyed_hash(self.0.as_bytes(), image).into()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_hex()[..32])
    }
}

/// Changes whenever this executable does, and with it the linker and the runtime.
pub fn compiler_build() -> io::Result<[i64; 4]> {
    let file = Path::new("/proc/self/exe").metadata()?;
    Ok([file.ino() as i64, file.len() as i64, file.ctime(), file.ctime_nsec()])
}
