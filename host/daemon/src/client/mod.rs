//! The commands that talk to a daemon: `flan eval`, `flan repl` and `flan reload`.

mod connection;
mod editor;
mod eval;
mod own_daemon;
mod reload;
mod repl;
mod tokens;

pub use eval::{EvalArgs, eval};
pub use reload::{ReloadArgs, reload};
pub use repl::{ReplArgs, repl};
