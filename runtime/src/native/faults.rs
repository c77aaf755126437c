//! The kinds of crash. Each system has its own way to catch them.

use core::fmt;

use super::sys;
pub use super::sys::faults::*;
use super::tracking::misuse::Misuse;

/// A crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This address could not be read, written or run.
    BadPointer(usize),
    /// The stack ran out.
    StackOverflow,
    /// The processor refused a division, in C code.
    Arithmetic,
    /// The processor refused an instruction.
    IllegalInstruction,
    /// C code called `abort`.
    Abort,
    /// `free` was given this address twice, or it is in the middle of an allocation.
    BadFree(usize),
    /// `--check-memory` has found a use of memory that is dead.
    Misuse(Misuse),
    /// A live program wrote to a pipe that nobody reads, which would end an executable.
    BrokenPipe,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::BadPointer(address) if address < sys::PAGE => {
                write!(f, "bad pointer: nil or invalid (segmentation fault at {address:#x})")
            }
            Self::BadPointer(address) if super::tracking::is_poisoned(address) => f.write_str(
                "bad pointer: it was read from memory that was freed, moved or reset \
                 (--check-memory says where)",
            ),
            Self::BadPointer(address) => {
                write!(f, "bad pointer (segmentation fault at {address:#x})")
            }
            Self::Misuse(misuse) => misuse.fmt(f),
            Self::StackOverflow => f.write_str("stack overflow"),
            Self::Arithmetic => f.write_str("arithmetic fault (SIGFPE)"),
            Self::IllegalInstruction => f.write_str("illegal instruction (SIGILL)"),
            Self::BrokenPipe => f.write_str("broken pipe (SIGPIPE)"),
            Self::Abort => f.write_str("aborted (SIGABRT)"),
            Self::BadFree(address) => {
                write!(f, "bad free: {address:#x} is already free, or is inside an allocation")
            }
        }
    }
}
