//! How a daemon and its clients find each other, and how everyone else is kept out.

pub mod loopback;
mod outbox;
pub mod project;
pub mod unix;

pub use outbox::Outbox;
