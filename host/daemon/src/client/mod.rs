//! The commands that talk to a daemon, such as `flan eval`, `flan repl` and `flan reload`.

mod connection;
mod editor;
mod eval;
mod observe;
mod own_daemon;
mod reload;
mod repl;
mod tokens;
mod values;
mod viewing;

pub use eval::{EvalArgs, eval};
pub use observe::{HeapArgs, ProfileArgs, heap, profile};
pub use reload::{ReloadArgs, reload};
pub use repl::{ReplArgs, repl};
pub use values::{InspectArgs, TraceArgs, WatchArgs, inspect, run_live_tests, trace, watch};
