//! Drives the pipeline, and does the I/O that the passes do not.
//!
//! [`Compiler::build`] shows source to machine code on one screen. [`Live`] runs the same steps on
//! the definitions that a change affects.

#![forbid(unsafe_code)]

mod analysis;
mod assembly;
mod back;
mod batch;
mod cross;
mod cut;
mod exports;
mod files;
mod front;
mod headers;
mod initialisers;
mod libraries;
mod live;
mod macros;
mod objects;
mod optimize;
mod progress;
mod resumable;
mod revisions;
mod stamp;
mod timings;
mod warnings;
mod workers;

use std::path::PathBuf;
use std::sync::Arc;

use flan_plugin_api::Cpu;
use flan_plugins::Plugin;

pub use analysis::Analysis;
pub use batch::{Artifact, Product};
pub use cross::{link_plain, missing_for, write_runtimes};
pub use exports::{Library, Linkage};
pub use files::{Unsaved, identity, is_shipped, read_source};
pub use flan_check::HeaderOptions;
pub use headers::bindgen;
pub use live::{
    Change, Information, Live, RECENT_NAMES, RecentValue, Request, Saved, Scope, Sent, Test,
    TestChoice, Tracing, ValueType, build_reload, may_define,
};
pub use progress::Progress;
pub use stamp::Stamp;
pub use timings::Timings;
pub use workers::STACK_SIZE;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Ask the backend to spend time on faster code.
    pub optimize: bool,
    pub bounds_checks: bool,
    /// Make any use of freed, moved or reset memory an error.
    pub check_memory: bool,
    pub debug: bool,
    /// The oldest processor that the program's code must run on. Macros' code runs on any.
    pub cpu: Cpu,
}

/// A backend and the options to use it with. Call it on a thread with [`STACK_SIZE`] of stack.
#[derive(Clone)]
pub struct Compiler {
    backend: Plugin,
    options: Options,
    destination: cross::Destination,
    /// Where to look for an import that is not beside its importer, in order.
    import_path: Arc<[PathBuf]>,
}

impl Compiler {
    pub fn new(backend: Plugin, options: Options) -> Self {
        Self {
            backend,
            options,
            destination: cross::Destination::default(),
            import_path: Arc::default(),
        }
    }

    pub fn with_import_path(self, folders: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { import_path: folders.into_iter().collect(), ..self }
    }

    pub fn checking_memory(self) -> Self {
        Self { options: Options { check_memory: true, ..self.options }, ..self }
    }

    pub fn backend_name(&self) -> &str {
        self.backend.name()
    }

    pub fn debug(&self) -> bool {
        self.options.debug
    }
}
