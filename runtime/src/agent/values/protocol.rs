//! What the daemon and the agent say to each other about values.

use serde::{Deserialize, Serialize};

use crate::agent::Problem;
use crate::census::Usage;
use crate::storage::TypeId;

/// A larger value is not kept for `*1`.
pub const MAX_KEPT_BYTES: usize = 64 << 10;

/// Tells a watch from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WatchId(pub u64);

/// What is done with a change's expressions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Manner {
    #[default]
    Print,
    /// The one expression's value is gone into.
    Inspect(Route),
    /// The one expression is run at each frame boundary. It asks for these locals by their indices.
    Watch { number: WatchId, locals: Vec<ScopedLocal> },
    /// Those with the `chosen` numbers are run as tests. What the `globals` lead to has not leaked: each
    /// is a key's text and a size.
    Test { chosen: Vec<usize>, globals: Vec<(String, usize)> },
}

/// The way from a value to one of its parts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub ty: TypeId,
    /// Each is a [`Part::step`].
    pub steps: Vec<String>,
    /// The first of that part's own parts to list.
    pub start: usize,
}

/// Whose locals are asked for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Viewpoint {
    /// An entry of the backtrace of the stop with that number.
    Frame { stop: u64, frame: usize },
    /// All the frames that can wait at a frame boundary.
    Waiting,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Sighting {
    Scope(FrameScope),
    /// Those of the value that is reported next.
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    Parts(Parts),
    Tested(TestResult),
    /// Where a test was when an interrupt ended the run.
    Halted(Problem),
}

/// What an expression can see from a [`Viewpoint`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FrameScope {
    /// As the backtrace names it.
    pub function: String,
    /// The number of the file that its code is from, or 0.
    pub file: u16,
    /// Outermost first.
    pub locals: Vec<ScopedLocal>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScopedLocal {
    pub function: String,
    pub name: String,
    pub ty: TypeId,
    pub address: u64,
    pub reach: Reach,
}

/// What can be done with a stopped frame's local.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reach {
    /// Whatever code of the frame's runs from here on reads it from that address.
    Assignable,
    /// The frame's own code cannot assign it either.
    ReadOnly,
    /// The frame may go on with the value that it has in registers.
    InRegisters,
    /// What is at the address may be out of date.
    Unknown,
}

/// Some of the fields, elements or entries of a value.
#[derive(Debug, Serialize, Deserialize)]
pub struct Parts {
    /// The value's own.
    pub type_name: String,
    pub summary: String,
    /// How many it has.
    pub count: usize,
    pub start: usize,
    pub listed: Vec<Part>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    /// A field's name, an index, or `*` for what a pointer leads to.
    pub step: String,
    pub type_name: String,
    pub value: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TestResult {
    /// The number of its expression.
    pub index: usize,
    pub failure: Option<Problem>,
    /// The blocks that it has allocated and that nothing leads to.
    pub leaks: Vec<Usage>,
}
