//! The formatter, through its one function.

mod examples;
mod properties;
