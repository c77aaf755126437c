//! The intermediate representation: SSA over scalars and short vectors, in flat `repr(C)` arrays.
//!
//! A [`Module`] holds symbols, data and functions. A [`Function`] is one array of instructions,
//! cut into blocks; a [`Value`] is the index of the instruction that defines it. Read an
//! instruction with [`Function::op`], and write one with [`Builder::push`].
//!
//! A backend may rely on these invariants, which the verifier checks:
//!
//! - Block 0 is the entry and no edge leads to it. Every block is reachable.
//! - A block is its parameters, then ordinary instructions, then one terminator.
//! - A definition dominates its uses, and comes before them in the array.
//! - Blocks are already in a good order. An edge goes forward, or else back to a loop's header.
//!   The loop is the run of blocks from the header to the last block with an edge back to it.
//!   Loops nest, and an edge from outside enters one only at its header.
//!
//! In return, a backend must:
//!
//! - on Linux keep the chain of frame pointers in every function that makes any kind of call, on
//!   Windows write unwind tables, and make no tail calls, for backtraces;
//! - probe a frame larger than a page, outgoing arguments included, so that it cannot jump the
//!   stack's guard;
//! - use nothing beyond [`Options::cpu`](crate::Options::cpu), and import nothing but `memcpy`,
//!   `memmove` and `memset` besides the module's own symbols;
//! - never fold or replace a call to an imported function but [`THREAD_POINTER`], and never fuse
//!   or reorder floats.

mod builder;
mod function;
pub mod lanes;
mod module;
mod op;
mod pattern;
mod rewrite;
mod text;
mod types;
mod verify;
mod views;

pub use builder::Builder;
pub use function::{Block, Convention, Edge, Function, Inlining, Slot};
pub use module::{Data, MarkerUse, Module, Relocation, Symbol, SymbolKind, Visibility};
pub use op::{Atomic, Call, Callee, Inst, Op, Opcode};
pub use pattern::{MAX_LANES, Pattern};
pub use rewrite::{Parts, Rewriter, Rewritten};
pub use text::{Literal, ParseError, parse};
pub(crate) use types::codes;
pub use types::{BlockId, Condition, EdgeId, Region, SlotId, SymbolId, Type, Value};
pub use verify::{VerifyError, verify, verify_for, verify_function};
pub use views::{BinaryOp, Relation, Scalar, UnaryOp};

/// The most results that a private function has.
pub const MAX_RESULTS: usize = 8;

/// The most that a C function has on any target.
pub const MAX_C_RESULTS: usize = 4;

/// An imported C function of no arguments, which gives the thread pointer as an `i64`. For x86-64 Linux,
/// a backend may read `fs:0` in place of calling it, which makes calls of C cheaper.
pub const THREAD_POINTER: &str = "flan_thread_pointer";
