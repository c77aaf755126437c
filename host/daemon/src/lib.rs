//! `flan dev`, the daemon that keeps a program live, and its clients `eval`, `repl` and `reload`.
//!
//! The daemon stands between two things that do not know each other: the compiler
//! ([`flan_session::Live`]), which turns source into a module, and the agent
//! ([`flan_runtime::agent`]), which installs it on the program's thread. It speaks nREPL to
//! editors.
//!
//! Start at [`dev`], then read `server/mod.rs`, which follows one request from socket to reply.

#![deny(unsafe_code)]

mod bencode;
mod client;
mod describe;
mod dev;
mod process;
mod progress;
mod server;
mod socket;
mod tally;
mod terminal;
mod usage;

pub use client::{
    EvalArgs, HeapArgs, InspectArgs, ProfileArgs, ReloadArgs, ReplArgs, TraceArgs, WatchArgs, eval,
    heap, inspect, profile, reload, repl, trace, watch,
};
pub use dev::{DevArgs, dev, run_to_completion};
pub use progress::{StatusLine, with_progress};
pub use server::child::{ChildArgs, dev_child};
pub use server::test_run::{TestArgs, test};
