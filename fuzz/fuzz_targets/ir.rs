//! Any text is refused, or is a module that prints and reads back as itself.

#![no_main]

use flan_plugin_api::ir;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(module) = ir::parse(text).ok().filter(|module| ir::verify(module).is_ok()) {
        let printed = module.to_string();
        assert_eq!(ir::parse(&printed).unwrap().to_string(), printed);
    }
});
