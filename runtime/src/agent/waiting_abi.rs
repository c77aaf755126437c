//! What the compiler says of a function that can wait at `(frame-boundary)`, so that the agent can
//! move a frame of one version into another.
//!
//! The function's cell leads to a *shell*, which stores its arguments and passes them, with a
//! [`Version`], to `flan_dev_wait_in`. That calls the version's code, and calls another version's
//! in its stead if the frame is entered again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A module's versions: a word with their count, then the address of each.
pub const VERSIONS: &str = "flan_reload_waiting";

/// The restart that each loop with a place offers.
pub const NEXT_FRAME: &str = "next-frame";

/// Set in the key under which `flan_dev_local` keeps an Array that has no name, but that a slice was
/// taken of. The key is the same in every version that has that Array.
pub const VIEW: u64 = 1 << 63;

/// Three addresses in the function's module.
#[repr(C)]
pub struct Version {
    /// A C function of an activation, whose first word leads to the shell's arguments.
    pub code: usize,
    /// An encoded [`FrameDescriptor`](super::frame_abi::FrameDescriptor).
    pub frame: usize,
    /// An encoded [`Waiting`].
    pub waiting: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Waiting {
    /// The definition's name, with its type arguments.
    pub owner: String,
    /// Whether it is of a `std:` module, whose frames users are not told about.
    pub is_library: bool,
    /// 0 for the definition's own code. Its `fn`s that can wait count from 1.
    pub number: u32,
    /// It was built again only to be faster, so the user need not hear that a frame goes on in it.
    pub is_refreshed: bool,
    /// All those `fn`s, each as a place with its words for landmarks.
    pub siblings: Vec<WaitingPlace>,
    /// Equal for two versions if one's shell can serve the other. A closure has none, since it
    /// knows the layout of its maker's frame.
    pub signature: Option<u64>,
    /// Place `n` is at index `n - 1`.
    pub places: Vec<WaitingPlace>,
    /// By a local's number.
    pub kept: BTreeMap<u32, Kept>,
}

/// A call that can wait.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitingPlace {
    pub destination: Destination,
    /// Sorted hashes of the code around it. They say which of several like calls it is.
    pub landmarks: Vec<u64>,
    pub is_in_loop: bool,
    /// A hash of each of its arguments.
    pub arguments: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Destination {
    Boundary,
    /// The boundary that the restart `next-frame` passes.
    NextFrame,
    Function {
        /// Without its module, since it may move.
        name: String,
        /// Its [`Waiting::owner`].
        identity: String,
    },
    /// A Fn or a Closure.
    Value,
}

/// A local that is in scope at some place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    /// A hidden local's may be empty.
    pub name: String,
    /// A hash of its initialiser, if it has one.
    pub origin: Option<u64>,
    /// Whether that is a bare number or the like, which says little about which local this is.
    pub has_plain_origin: bool,
    /// Whether the program may have pointers to it.
    pub is_pointed_to: bool,
    pub role: LocalRole,
}

impl Kept {
    pub fn new(name: String, origin: Option<u64>, role: LocalRole) -> Self {
        Self { name, origin, has_plain_origin: true, is_pointed_to: false, role }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LocalRole {
    Variable,
    /// With its index.
    Parameter(u32),
    /// The compiler's own: a loop's bound, say, or an operand that has been evaluated.
    Hidden,
}
