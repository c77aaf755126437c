//! Why no backend could be had.

use std::path::{Path, PathBuf};

use flan_plugin_api::table::HandshakeError;

/// A sentence for the user. After any of these, no other backend is tried.
#[derive(Debug, thiserror::Error)]
pub enum PluginError {
    #[error(
        "there is no backend named `{name}`{}; `flan backends` lists the backends, and \
         FLAN_BACKEND_PATH names more directories to search",
        if known.is_empty() { String::new() } else { format!(" (found: {})", known.join(", ")) }
    )]
    NotFound { name: String, known: Vec<String> },
    #[error("cannot use {}: {reason}", describe_origin(path.as_deref()))]
    Refused { path: Option<PathBuf>, reason: Reason },
    #[error("the {name} backend is missing a capability that this needs: {}", missing.join(", "))]
    MissingCapability { name: &'static str, missing: Vec<&'static str> },
    #[error(
        "the {name} backend has no target `{target}` (it has: {}); `flan targets` lists the backends \
         of each",
        known.join(", ")
    )]
    MissingTarget { name: &'static str, target: String, known: Vec<&'static str> },
    #[error(
        "the {name} backend has no option `{key}` (it has{})",
        if known.is_empty() { " none".into() } else { format!(": {}", known.join(", ")) }
    )]
    UnknownSetting { name: &'static str, key: &'static str, known: Vec<&'static str> },
}

/// What is wrong with one plugin.
#[derive(Debug, thiserror::Error)]
pub enum Reason {
    #[error("it cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("it is not a plugin: {0}")]
    NotAPlugin(String),
    #[error("the dynamic linker refused it: {0}")]
    Unloadable(String),
    #[error(transparent)]
    Handshake(#[from] HandshakeError),
    #[error("duplicate name: `{name}` is also the plugin {}", other.display())]
    DuplicateName { name: &'static str, other: PathBuf },
    #[error("its file is named for the backend `{file}`, but it calls itself `{declared}`")]
    Misnamed { file: String, declared: &'static str },
}

fn describe_origin(path: Option<&Path>) -> String {
    path.map_or("a built-in backend".into(), |path| format!("the plugin {}", path.display()))
}
