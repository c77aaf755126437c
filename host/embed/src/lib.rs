//! Embeds a dependency's shared library in an executable, so that `cargo install` need ship one file.
//!
//! Stable cargo has no dependencies on artifacts. But it builds all of a dependency's crate types
//! before an executable that uses it, and tells rustc where the rlib is. The shared library is beside that.

use std::path::Path;

use proc_macro::TokenStream;

/// The bytes of the named dependency's `cdylib`. They are empty while the crate is only being checked.
#[proc_macro]
pub fn shared_library(name: TokenStream) -> TokenStream {
    let prefix = format!("{name}=");
    let arguments = std::env::args_os().filter_map(|argument| argument.into_string().ok());
    let mut rlibs = arguments.filter_map(|it| Some(it.strip_prefix(&prefix)?.to_owned()));
    let code = match rlibs.find(|path| path.ends_with(".rlib")) {
        Some(rlib) => format!("include_bytes!({:?})", Path::new(&rlib).with_extension("so")),
        None => "&[]".into(),
    };
    code.parse().expect("it is an expression")
}
