//! Any bytes are refused by `std:data`, or are a value that is written and read back as itself.
//!
//! The reader is Flan code, which `fuzz/run` builds from `data.flan`. An error in it ends the process,
//! and libFuzzer takes that for a crash.

#![no_main]

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};

use libloading::Library;

type RoundTrip = unsafe extern "C" fn(bytes: *const u8, length: usize) -> u64;

static ROUND_TRIP: LazyLock<RoundTrip> = LazyLock::new(|| {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/target/libdata.so");
    // SAFETY: the library has no constructors, is never unloaded, and gives the export this type.
    unsafe {
        let library = Library::new(path).expect("`fuzz/run data` has built it");
        *Box::leak(Box::new(library)).get("round_trip").unwrap()
    }
});

/// libFuzzer cannot see the branches of Flan code. It takes these for coverage, and so keeps each input
/// that has a new outcome.
#[unsafe(link_section = "__libfuzzer_extra_counters")]
#[used]
static OUTCOMES: [AtomicU8; 4096] = [const { AtomicU8::new(0) }; _];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // SAFETY: it only reads the bytes.
    let outcome = unsafe { ROUND_TRIP(bytes.as_ptr(), bytes.len()) };
    OUTCOMES[outcome as usize % OUTCOMES.len()].store(1, Ordering::Relaxed);
});
