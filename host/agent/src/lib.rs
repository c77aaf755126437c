//! The whole of `flan-runtime` as a shared library, which `flan dev --host` puts in its host's process.
//! It exports each `flan_*` function, as `flan` itself does. Start at `flan_runtime::agent::hosted`.

extern crate flan_runtime;
