//! What a dev build knows of its data.

mod types;

pub use types::{Type, TypeId, TypeTable};
