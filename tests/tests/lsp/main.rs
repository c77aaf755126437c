//! `flan lsp`, through its protocol and through Neovim.

mod diagnostics;
mod neovim;
mod questions;

use serde_json::Value;

/// A range as `line:from-to`.
fn span(range: &Value) -> String {
    format!(
        "{}:{}-{}",
        range["start"]["line"], range["start"]["character"], range["end"]["character"]
    )
}
