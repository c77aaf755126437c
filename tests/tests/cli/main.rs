//! The `flan` command: its options, its outputs, and the files and limits that it meets.

mod commands;
mod doc;
mod files;
mod hashing;
mod limits;
mod memory;
mod processors;
mod progress;
mod releases;
mod saved_data;
mod targets;

use flan_tests::Sandbox;

const HELLO: &str = "(defn main [] () (println \"hello\" (args)))\n";

fn with_main(source: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("main.flan", source);
    sandbox
}
