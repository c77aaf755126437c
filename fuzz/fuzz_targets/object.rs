//! Any bytes are refused as an object, or are linked. The result is not loaded.

#![no_main]

libfuzzer_sys::fuzz_target!(|object: &[u8]| {
    flan_plugin_api::marker::read(object).ok();
    flan_linker::link_shared(&[object], &flan_linker::Libraries::default()).ok();
});
