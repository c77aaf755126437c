//! Atomic accesses, for a backend that has no instructions for them.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// The codes of the IR's `Atomic`. The last is `compare_swap`.
const LOAD: u64 = 0;
const STORE: u64 = 1;
const ADD: u64 = 2;
const SWAP: u64 = 3;

/// Gives the integer of `size` bytes that was at `address`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn flan_atomic(
    operation: u64,
    size: usize,
    address: *mut u8,
    first: u64,
    second: u64,
) -> u64 {
    macro_rules! access {
        ($atomic:ty, $integer:ty) => {{
            // SAFETY: compiled code gives an aligned integer of that size.
            let word = unsafe { <$atomic>::from_ptr(address.cast()) };
            let (first, second) = (first as $integer, second as $integer);
            u64::from(match operation {
                LOAD => word.load(SeqCst),
                STORE | SWAP => word.swap(first, SeqCst),
                ADD => word.fetch_add(first, SeqCst),
                _ => word.compare_exchange(first, second, SeqCst, SeqCst).unwrap_or_else(|old| old),
            })
        }};
    }
    match size {
        1 => access!(AtomicU8, u8),
        2 => access!(AtomicU16, u16),
        4 => access!(AtomicU32, u32),
        _ => access!(AtomicU64, u64),
    }
}
