//! A C library whose thread calls Flan code every so often.

use std::sync::LazyLock;

use crate::Sandbox;

const DECLARATIONS: &str = r#"
(link "./libticker.so")
(defextern ticker-start "ticker_start" [callback (Fn [] ()) nanoseconds i64] ())
(defextern ticker-stop "ticker_stop" [] i64)
(defextern ticker-longest "ticker_longest" [] i64)
"#;

/// Puts the library in a sandbox, and gives the Flan text that declares it.
pub fn add_ticker(sandbox: &Sandbox) -> &'static str {
    static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let sandbox = Sandbox::new();
        sandbox.write("ticker.c", include_str!("ticker.c"));
        sandbox.gcc("-O2 -shared -fPIC ticker.c -o libticker.so");
        std::fs::read(sandbox.path().join("libticker.so")).expect("it was built")
    });
    sandbox.write("libticker.so", &*LIBRARY);
    DECLARATIONS
}
