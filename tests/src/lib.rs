//! What Flan's end-to-end tests share. They drive the real `flan`, and know none of its insides.
//!
//! Start at [`Sandbox`], which makes a `flan` command that touches nothing of the user's, and
//! [`Run`], which runs it with a time limit. [`Backend`] lists the ways to compile a program.

#![forbid(unsafe_code)]

mod backend;
pub mod binaries;
pub mod cross;
pub mod fixes;
pub mod live;
pub mod lsp;
pub mod manual;
mod process;
pub mod random;
mod sandbox;
pub mod signatures;
pub mod terminal;

pub use backend::Backend;
pub use process::{Output, Run, TIMEOUT};
pub use sandbox::Sandbox;
