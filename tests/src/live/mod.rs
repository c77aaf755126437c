//! A running `flan dev`, and an nREPL client that shares no code with it.

mod client;
mod daemon;
mod message;
mod process;
mod ticker;

pub use client::Client;
pub use daemon::{Daemon, Setup, eventually};
pub use message::{Entry, Message, Reply};
pub use process::{Resources, is_running};
pub use serde_json::json;
pub use ticker::add_ticker;
