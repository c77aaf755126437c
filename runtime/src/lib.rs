//! What a running Flan program needs. It knows nothing of the compiler.
//!
//! - [`abi`] is what compiled code and the runtime agree on. Start there.
//! - [`library`] is the prelude and the `std:` modules, as Flan source.
//! - `native` is the `no_std` core that compiled code calls; [`OBJECT`] is a copy for executables.
//! - [`guard`] runs Flan code so that its failure does not end the process.
//! - [`agent`] takes changes into a live program, and holds it in the break loop.
//! - [`storage`] knows the type of each of a live program's blocks.
//! - [`census`] counts those that are alive.
//! - [`migrate`] carries a live program's data over to new layouts.

extern crate alloc;

#[macro_use]
mod native;

pub mod abi;
pub mod agent;
pub mod census;
pub mod guard;
pub mod library;
pub mod migrate;
pub mod storage;

pub use native::forms::answer_macros_with;

/// The core as one ELF object that needs only libc, to link executables with.
pub const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime.o"));

/// The same, for libraries that other programs load.
pub const LIBRARY_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/library.o"));

/// What it takes to compile the core for another target: the path and text of each file, the path of
/// the root among them, and the options with which `rustc` writes `flan_runtime.o`.
pub mod core_source {
    include!(concat!(env!("OUT_DIR"), "/core_source.rs"));
}
