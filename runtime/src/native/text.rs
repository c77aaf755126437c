//! A buffer for formatting, which allocates only when the text is long.

use alloc::vec::Vec;
use core::fmt::{self, Write};
use core::mem::MaybeUninit;
use core::ops::Deref;

use super::vec::copy_bytes;

const INLINE: usize = 256;

pub struct Text {
    inline: [MaybeUninit<u8>; INLINE],
    len: usize,
    /// The whole text, once it is longer than `INLINE`.
    spilled: Vec<u8>,
    limit: usize,
}

impl Text {
    #[inline]
    pub fn unlimited() -> Self {
        Self::with_limit(usize::MAX)
    }

    /// A text that refuses to grow past `limit` bytes.
    #[inline]
    pub fn with_limit(limit: usize) -> Self {
        Self { inline: [MaybeUninit::uninit(); INLINE], len: 0, spilled: Vec::new(), limit }
    }

    /// Appends as much as the limit allows, and fails if that is not all.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> fmt::Result {
        let room = self.limit - self.len;
        let taken = if bytes.len() <= room { bytes } else { whole_characters(bytes, room) };
        if self.len + taken.len() <= INLINE {
            // SAFETY: it fits.
            unsafe {
                copy_bytes(
                    taken.as_ptr(),
                    self.inline.as_mut_ptr().add(self.len).cast(),
                    taken.len(),
                )
            };
        } else {
            self.spill(taken)?;
        }
        self.len += taken.len();
        if taken.len() == bytes.len() { Ok(()) } else { Err(fmt::Error) }
    }

    #[inline(never)]
    fn spill(&mut self, bytes: &[u8]) -> fmt::Result {
        if self.len <= INLINE {
            self.spilled = self.to_vec();
        }
        self.spilled.try_reserve(bytes.len()).map_err(|_| fmt::Error)?;
        self.spilled.extend_from_slice(bytes);
        Ok(())
    }

    /// Runs `write`, and ends with `...` if the limit cut it short.
    pub fn write_or_elide(&mut self, write: impl FnOnce(&mut Self) -> fmt::Result) {
        if write(self).is_err() {
            self.limit = usize::MAX;
            let _ = self.write(b"...");
        }
    }
}

/// The first `len` of the bytes, less the start of a character that goes on after them.
#[cold]
pub fn whole_characters(bytes: &[u8], len: usize) -> &[u8] {
    let mut ends = (len.saturating_sub(size_of::<char>() - 1)..=len).rev();
    &bytes[..ends.find(|&end| starts_character(&bytes[end])).unwrap_or(len)]
}

/// Whether a byte is anything but a continuation byte of UTF-8.
#[inline]
pub fn starts_character(byte: &u8) -> bool {
    byte & 0xC0 != 0x80
}

impl Deref for Text {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes have been written.
        self.inline.get(..self.len).map_or(&self.spilled, |it| unsafe { it.assume_init_ref() })
    }
}

impl Write for Text {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write(text.as_bytes())
    }
}

/// Displays bytes as UTF-8, with a replacement character for what is not.
pub struct Lossy<'a>(pub &'a [u8]);

impl fmt::Display for Lossy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| {
            f.write_str(chunk.valid())?;
            f.write_str(if chunk.invalid().is_empty() { "" } else { "\u{FFFD}" })
        })
    }
}
