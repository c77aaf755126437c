//! Everything that a Flan backend needs, and nothing about Flan the language.
//!
//! A backend turns an [`ir::Module`] into a relocatable object. Start with [`ir`], then
//! implement [`Backend`] and hand it to [`export_backend!`]. [`marker`], [`elf`] and [`sysv`] do
//! what backends have in common, and `conformance`, behind the feature of that name, tests one.
//! [`debug`] describes a module's source, which `dwarf`, behind another feature, writes out.
//! [`table`] is the binary boundary, which only the host needs to know.

#![deny(missing_docs, unsafe_code)]

mod backend;
#[cfg(feature = "conformance")]
pub mod conformance;
pub mod debug;
#[cfg(feature = "dwarf")]
pub mod dwarf;
pub mod elf;
pub mod ir;
pub mod marker;
mod panic;
mod settings;
#[cfg(feature = "source")]
#[doc(hidden)]
pub mod source;
pub mod sysv;
pub mod table;
mod target;

pub use backend::{Backend, Capabilities, CompileError, Cpu, Description, Link, Options, Output};
#[doc(hidden)]
pub use inventory;
pub use settings::{Setting, Settings};
pub use target::{CConvention, Target};
