//! Comparing, hashing, searching and parsing strings.

use core::str::FromStr;

use super::memory::{Slice, borrow};
use super::{map, sys};
use crate::abi::HASH_MULTIPLIER;

/// Negative, zero or positive, as `left` sorts before, with or after `right`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_compare_bytes(
    left: *const u8,
    left_len: usize,
    right: *const u8,
    right_len: usize,
) -> i32 {
    // SAFETY: each is a string.
    unsafe { borrow(left, left_len).cmp(borrow(right, right_len)) as i32 }
}

/// A string's hash under this process's seed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_hash_bytes(bytes: *const u8, len: usize) -> u64 {
    // SAFETY: it is a string.
    hash(unsafe { borrow(bytes, len) })
}

#[inline]
pub fn hash(bytes: &[u8]) -> u64 {
    /// Multiplies to 128 bits and folds the halves, so that every bit reaches every other.
    fn mix(state: u64, word: u64) -> u64 {
        let product = u128::from(state ^ word) * u128::from(HASH_MULTIPLIER);
        product as u64 ^ (product >> 64) as u64
    }
    let start = (bytes.len() as u64).wrapping_mul(HASH_MULTIPLIER).wrapping_add(map::seed());
    // The length is in the state, so the last piece may overlap the one before.
    if let Some(last) = bytes.last_chunk::<8>() {
        let words = bytes[..bytes.len() - 1].as_chunks::<8>().0.iter();
        let state = words.fold(start, |state, word| mix(state, u64::from_le_bytes(*word)));
        mix(state, u64::from_le_bytes(*last))
    } else if let Some((first, last)) = bytes.first_chunk::<4>().zip(bytes.last_chunk::<4>()) {
        mix(
            start,
            u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last)),
        )
    } else {
        mix(start, bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }
}

pub fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    // SAFETY: the pointers and lengths are slices'.
    let found = unsafe {
        match part {
            [byte] => sys::memchr(bytes.as_ptr(), (*byte).into(), bytes.len()),
            _ => sys::find_bytes(bytes, part),
        }
    };
    (!found.is_null()).then(|| found as usize - bytes.as_ptr() as usize)
}

/// The index of the first `part` in `string`, or -1.
#[unsafe(no_mangle)]
pub extern "C" fn flan_find_bytes(string: Slice<u8>, part: Slice<u8>) -> i64 {
    find(&string, &part).map_or(-1, |index| index as i64)
}

fn parse<T: FromStr>(string: &[u8], out: &mut T) -> bool {
    let parsed = str::from_utf8(string).ok().and_then(|text| text.parse().ok());
    parsed.map(|value| *out = value).is_some()
}

/// `parse-int`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_parse_int(string: Slice<u8>, out: &mut i64) -> bool {
    parse(&string, out)
}

/// `parse-float`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_parse_float(string: Slice<u8>, out: &mut f64) -> bool {
    parse(&string, out)
}

/// The nearest `f32`, which rounding the nearest `f64` does not always give.
#[unsafe(no_mangle)]
pub extern "C" fn flan_parse_f32(string: Slice<u8>, out: &mut f32) -> bool {
    parse(&string, out)
}

/// `utf8?`.
#[unsafe(no_mangle)]
pub extern "C" fn flan_is_utf8(string: Slice<u8>) -> bool {
    str::from_utf8(&string).is_ok()
}
