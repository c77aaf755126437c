//! What Flan's tools say of a name or a module.
//!
//! A built-in is described by its rows in the manual, which is compiled in (`builtins`), and a
//! definition by its signature and doc string (`definitions`). `shipped` gives the prelude and the
//! `std:` modules files that an editor can open.

#![forbid(unsafe_code)]

mod builtins;
mod definitions;
pub mod shipped;

pub use builtins::{Builtin, Usage, builtin, builtins};
pub use definitions::{entries_named, entry, header, heading, module_manual};
pub use flan_check::habit_advice;
