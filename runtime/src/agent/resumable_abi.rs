//! What the compiler says of a live program's [routines](crate::abi::resumable), so that the agent can
//! move a heap frame of one version into another.

use serde::{Deserialize, Serialize};

use super::waiting_abi::{Kept, WaitingPlace};
use crate::storage::TypeId;

/// A module's routines: a word with their count, then the address of each.
pub const ROUTINES: &str = "flan_reload_routines";
/// Its [`Leads`](crate::abi::resumable::Leads).
pub const LEADS: &str = "flan_reload_leads";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// The link name of the definition that it is part of, with its type arguments.
    pub owner: String,
    pub part: Part,
    /// The definition, as the user knows it.
    pub name: String,
    /// It is the prelude's or the compiler's, so a change to it is no news.
    pub is_library: bool,
    /// Whether it was built again only to be faster, which is no news.
    pub is_refreshed: bool,
    /// A hash of the layouts of its parameters and its result.
    pub signature: u64,
    /// As in a [`FrameDescriptor`](super::frame_abi::FrameDescriptor).
    pub assumptions: Vec<u64>,
    /// The parameters come first, but for those that are closures.
    pub words: Vec<Word>,
    /// Place `n` is at index `n - 1` of both. A wait is absent if nothing leads there.
    pub places: Vec<WaitingPlace>,
    pub waits: Vec<Option<Wait>>,
}

/// Which of a definition's routines one is.
#[derive(Debug, Default, Serialize, Deserialize)]
pub enum Part {
    /// The resumable form of the function itself.
    #[default]
    Function,
    /// That of a `fn` value or a `callback`, with the text of the key that it keeps through edits.
    Stored(String),
    /// That of a closure, which knows the layout of its maker's frame. It is the one at `index`.
    Closure { index: usize, siblings: Vec<WaitingPlace> },
    /// What the `callback` with this key has copied.
    Captures(String),
    /// The function and the arguments of a coroutine that has not started.
    Arguments,
}

/// What a frame has while it is suspended at some place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    /// The indices of the words whose locals are in scope, outermost first.
    pub in_scope: Vec<u32>,
    /// The [`Description::signature`] that its callee must have. None at a `(yield)`.
    pub callee: Option<u64>,
}

/// A word of a frame, which leads to one local.
#[derive(Debug, Serialize, Deserialize)]
pub struct Word {
    pub kept: Kept,
    pub ty: TypeId,
    pub renewal: Renewal,
}

/// How a local gets a value if the earlier version of the frame has none for it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Renewal {
    /// Its initialiser runs on the way to the place.
    Initialiser,
    /// The caller evaluates the argument, if the frame has a caller.
    Argument,
    /// It cannot: it is a copy that a callback lacks, or its initialiser can yield.
    Impossible,
    /// It needs none. It is a temporary that is in no scope, but may be pointed to.
    Needless,
}
