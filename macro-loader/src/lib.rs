//! Builds, verifies, caches, loads and calls macro modules. It knows neither the checker nor the
//! daemon: it is given IR, and calls it with forms.
//!
//! A macro module holds its own hidden copy of every Flan function and global that its macro
//! reaches. It exports only its marker and its entry, `flan_macro_0(arguments, count, result)`,
//! and its calls to the runtime bind to the one that this process has.
//!
//! Start with [`MacroLoader::load`], then [`MacroModule::call`].

#![deny(unsafe_code)]

mod cache;
mod call;
mod confinement;
mod forms;
mod isolation;
mod key;
mod loader;
mod questions;
mod watchdog;

pub use cache::{CACHE_LIMIT, Cache, Cleaned, cache_directory, clean_cache};
pub use call::{Call, MAX_MEMORY, MacroFailure, MacroModule};
pub use confinement::confine;
pub use forms::{MAX_FORMS, MAX_TEXT};
pub use key::{Key, compiler_build};
pub use loader::{LoadError, MacroLoader};
pub use watchdog::TIME_LIMIT;
