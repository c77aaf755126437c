//! Any bytes are refused, or are messages to the language server that can be sent on as they came.

#![no_main]

#[path = "../../host/lsp/src/transport.rs"]
mod transport;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = bytes;
    while let Ok(Some(body)) = transport::read_body(&mut input) {
        transport::decode(&body).ok();
        let mut relayed = Vec::new();
        transport::write_body(&mut relayed, &body).unwrap();
        assert_eq!(transport::read_body(&mut &relayed[..]).unwrap(), Some(body));
    }
});
