//! The `no_std` core: every `flan_*` function that compiled code and the prelude call.
//!
//! It is compiled into this crate, and for each target into the object that executables are linked
//! with. Only [`machine`] and [`sys`] know a processor or a system.
//! Start with [`chain`], the per-thread list behind `defer`, handlers and restarts; then
//! [`conditions`], and [`failure`] for what happens when no handler takes one.
//!
//! Two rules hold throughout. An `unsafe extern "C"` function trusts the compiler: its pointers are
//! what their Flan types say, and if the program forged one the result is a fault that [`faults`]
//! reports. And a transfer jumps over Rust frames, so no lock is held across a call that can
//! signal.
//!
//! A function that lowering calls by name takes only scalars, and a `Slice` as its two words. Not every
//! C convention passes the struct that way.

#[macro_use]
pub mod machine;

pub mod address;
pub mod any_error;
pub mod arena;
pub mod backtrace;
pub mod chain;
pub mod clock;
pub mod conditions;
mod cursors;
pub mod failure;
pub mod faults;
mod files;
mod format;
pub mod forms;
pub mod heap;
mod late_bound;
pub mod ledger;
mod lock;
pub mod map;
pub mod memory;
pub mod output;
pub mod print;
pub mod process;
pub mod reciprocal;
pub mod resumable;
mod shortest;
pub mod sites;
mod sort;
pub mod strings;
pub mod sys;
pub mod text;
pub mod thread;
pub mod threading;
pub mod tracking;
pub mod vec;
