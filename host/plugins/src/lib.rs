//! Finds backend plugins, loads them, and says why when it refuses one.
//!
//! Start with [`Search`], which knows where plugins live, then [`Plugin`]. `library` is the one
//! place that opens a shared object, `lower` takes out of a module what a backend does not
//! declare, `listing` is what `flan backends` shows, and `kit` starts a new one. Nothing here knows
//! any backend: those linked into the executable register themselves.

#![deny(unsafe_code)]

mod error;
mod kit;
#[allow(unsafe_code)]
mod library;
mod listing;
mod lower;
mod plugin;
mod search;

pub use error::{PluginError, Reason};
pub use flan_plugin_api::marker::MarkerError;
pub use kit::{KitError, new_backend};
pub use listing::{Listing, render};
pub use lower::{Lowered, lower};
pub use plugin::Plugin;
pub use search::Search;

/// Loads the backend with this name, or the plugin at this path. See [`Search::find`].
pub fn find(name_or_path: &str) -> Result<Plugin, PluginError> {
    Search::from_environment().find(name_or_path)
}

/// Loads every plugin that can be found. See [`Search::list`].
pub fn list() -> Vec<Listing> {
    Search::from_environment().list()
}
