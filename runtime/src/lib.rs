//! What a running Flan program needs. It knows nothing of the compiler.
//!
//! - [`abi`] is what compiled code and the runtime agree on. Start there.
//! - [`library`] is the prelude and the `std:` modules, as Flan source.

extern crate alloc;

pub mod abi;

pub mod agent;
pub mod library;
