//! Everything that a Flan backend needs, and nothing about Flan the language.
//!
//! A backend turns an [`ir::Module`] into an ELF relocatable object. Start with [`ir`], then
//! implement [`Backend`].

mod backend;
pub mod ir;

pub use backend::{Backend, Capabilities, CompileError, Description, Options, Output};
