//! Which lanes a shuffle takes.

use std::fmt;
use std::ops::Deref;

use super::Value;

/// The most lanes that a vector has.
pub const MAX_LANES: usize = 32;

/// For each lane of a shuffle's result, a lane of its operands. Those of the right operand are
/// numbered after those of the left.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pattern {
    indices: [u8; MAX_LANES],
    count: u8,
}

impl Pattern {
    /// How many entries of [`Function::operands`](super::Function::operands) hold a pattern. They
    /// are its bytes, not values.
    pub const WORDS: usize = MAX_LANES / 4;

    /// A pattern of these lanes.
    ///
    /// # Panics
    /// If there are over [`MAX_LANES`].
    pub fn new(lanes: impl IntoIterator<Item = u32>) -> Self {
        let mut pattern = Self { indices: [0; MAX_LANES], count: 0 };
        for lane in lanes {
            pattern.indices[usize::from(pattern.count)] = u8::try_from(lane).unwrap_or(u8::MAX);
            pattern.count += 1;
        }
        pattern
    }

    /// Its packed form.
    pub fn words(self) -> [Value; Self::WORDS] {
        let (words, _) = self.indices.as_chunks();
        std::array::from_fn(|index| Value(u32::from_le_bytes(words[index])))
    }

    /// The pattern of `lanes` lanes whose packed form starts `words`.
    #[inline(never)]
    pub fn from_words(words: &[Value], lanes: u32) -> Self {
        let bytes = words[..Self::WORDS].iter().flat_map(|word| word.0.to_le_bytes());
        Self::new(bytes.take(lanes as usize).map(u32::from))
    }
}

impl Deref for Pattern {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.indices[..self.count.into()]
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
