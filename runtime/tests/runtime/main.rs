//! The runtime, driven as compiled code drives it. Programs in `tests/programs/prelude` test the
//! rest.

mod abi;
mod compiled;
mod format;
mod guard;
mod heap;
mod migrate;
mod storage;
