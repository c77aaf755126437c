//! `flan lsp`, through its protocol and through Neovim.

mod advice;
mod confinement;
mod diagnostics;
mod methods;
mod neovim;
mod protocol;
mod questions;
mod renaming;

use serde_json::Value;

/// A range as `line:from-to`.
fn span(range: &Value) -> String {
    format!(
        "{}:{}-{}",
        range["start"]["line"], range["start"]["character"], range["end"]["character"]
    )
}
