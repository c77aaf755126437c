//! The nodes of callbacks and coroutines.

use super::{Function, LocalId, Node};

pub struct Callback<'a> {
    /// The locals that it copies. Its code starts by binding each of them anew, to its own copy.
    pub captures: &'a [LocalId],
    pub code: Function<'a>,
}

/// The steps of a function's resumable form, whose locals are in a frame on the heap. Only lowering
/// makes these.
#[derive(Clone, Copy)]
pub enum Resumption<'a> {
    /// The number of the place where the frame is suspended, or 0.
    Place,
    /// What the caller gives for the parameter with this index.
    Argument(u32),
    /// Only a statement of a block. The local has room in the frame until the block's end.
    Reserve(LocalId),
    /// Likewise, and brings it into scope with the value that it has there once the node has run.
    Keep(LocalId, Option<Node<'a>>),
    /// A pointer to the local's room. In a live program it is nil until there is a value.
    Home(LocalId),
    /// Leaves the function, at the place with this number.
    Suspend(u32),
    /// The frame is back at its `(yield)`.
    Resume,
    /// Makes a call that can yield, or goes on with the one that the frame was suspended in.
    Call {
        place: u32,
        is_new: Node<'a>,
        call: Node<'a>,
    },
    /// Frees the frames of a call that will not go on.
    EndCallee,
    /// A Vec or Map that was read `early` from `place`, with the storage that it has grown into since.
    Follow {
        early: Node<'a>,
        place: Node<'a>,
    },
    Unreachable,
}
