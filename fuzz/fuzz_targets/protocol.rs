//! Any bytes are refused, or are messages that encode and read back as themselves.

#![no_main]

#[expect(dead_code, reason = "only the codec is fuzzed")]
#[path = "../../host/daemon/src/bencode.rs"]
mod bencode;

use bencode::Message;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = bytes;
    while let Ok((message, _)) = Message::read(&mut input) {
        let mut encoded = Vec::new();
        message.encode(&mut encoded);
        assert_eq!(Message::read(&mut &encoded[..]).unwrap().0, message);
    }
});
