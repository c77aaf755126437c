//! Loads real plugins: the backends of this workspace, and the broken ones in `fixtures/`, which
//! cargo builds as examples.

mod c_vectors;
mod conformance;
mod docs;
mod lowering;
mod markers;
mod refusals;
mod search;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use flan_plugin_api::Options;
use flan_plugin_api::ir;
use flan_plugins::{Plugin, Search};

/// Some tests fork, and some load markers that the whole process can see, so they take turns.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn fixture(name: &str) -> PathBuf {
    let executable = std::env::current_exe().unwrap();
    let path = executable.ancestors().nth(2).unwrap().join(format!("examples/lib{name}.so"));
    assert!(path.exists(), "run `cargo test -p flan-plugins`, which builds {}", path.display());
    path
}

fn load_fixture(name: &str) -> Plugin {
    Search::new([]).find(fixture(name).to_str().unwrap()).unwrap()
}

/// One of the workspace's backends, whatever the user's environment holds.
fn backend(name: &str) -> Plugin {
    Search::new([]).with_executable(&std::env::current_exe().unwrap()).find(name).unwrap()
}

fn compile(plugin: &Plugin, text: &str, optimize: bool) -> Vec<u8> {
    plugin.compile(&ir::parse(text).unwrap(), &Options { optimize, ..Options::default() }).unwrap()
}

#[track_caller]
fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}\nlacks one of {parts:?}");
}
