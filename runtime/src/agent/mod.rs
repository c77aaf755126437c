//! The part of `flan dev` that lives beside the program.

pub mod frame_abi;
mod protocol;

pub use protocol::*;
