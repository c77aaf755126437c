//! Any text is refused, or is formatted so that only white space changes, and once is enough.

#![no_main]

use flan_format::format;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(formatted) = format(text) else { return };
    let visible = |text: &str| text.replace([' ', '\t', '\n', '\r', '\x0C', ','], "");
    assert_eq!(visible(&formatted), visible(text));
    assert_eq!(format(&formatted).ok(), Some(formatted));
});
