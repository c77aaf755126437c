//! Says whether a function's code could be lowered in the frame of another.

use flan_check::tree::{Body, ExprKind, Node};
use flan_check::walk::{for_each_child, for_each_detached};

/// A larger local or temporary would take its room in every frame of a caller that recurses.
const MAX_VALUE_BYTES: u32 = 1024;

/// How many nodes a body has, if it could.
pub(super) fn movable_nodes(body: &Body<'_>, in_prelude: bool) -> Option<u32> {
    body.locals.iter().all(|local| local.ty.size() <= MAX_VALUE_BYTES).then_some(())?;
    count(body.code.body, in_prelude)
}

/// The same for a closure's body, whose locals are listed with those of the function around it.
pub(super) fn is_movable(closure: Node<'_>) -> bool {
    count(closure, false).is_some()
}

fn count(node: Node<'_>, in_prelude: bool) -> Option<u32> {
    let mut nodes = is_movable_itself(node, in_prelude).then_some(1);
    let mut add = |part| nodes = nodes.and_then(|nodes| Some(nodes + count(part, in_prelude)?));
    for_each_child(node, &mut add);
    for_each_detached(node, add);
    nodes
}

fn is_movable_itself(node: Node<'_>, in_prelude: bool) -> bool {
    use ExprKind as E;
    let is_small = node.is_place() || node.ty.size() <= MAX_VALUE_BYTES;
    match node.kind {
        E::Let(_, value) => value.ty.size() <= MAX_VALUE_BYTES,
        // A Fn has an identity, which comes from the function that it is written in.
        E::Lambda(_) | E::Function(_) => node.ty.is_closure() && !in_prelude,
        E::Callback(_) | E::Captured { .. } => false,
        // These put a record on the runtime's chain, or cut code out of the function.
        E::Defer(_) | E::HandlerBind(..) | E::Catch(..) | E::WithArena(..) => false,
        // These need a frame of the function's own, or work with frames.
        E::FrameBoundary
        | E::Reentry(_)
        | E::Yield
        | E::Resumption(_)
        | E::Coroutine(..)
        | E::Alias(..) => false,
        E::Zero
        | E::Bits(_)
        | E::Str(_)
        | E::Aggregate { .. }
        | E::Array(_)
        | E::Local(_)
        | E::Global(_)
        | E::CGlobal(_)
        | E::Field(..)
        | E::Deref(_)
        | E::Index(..)
        | E::Address(_)
        | E::Implicit(_)
        | E::PointerAdd(..)
        | E::Len(_)
        | E::Slice { .. }
        | E::View { .. }
        | E::New(_)
        | E::Alloc(_)
        | E::Free(_)
        | E::Unary(..)
        | E::Binary(..)
        | E::Compare(..)
        | E::Convert(_)
        | E::Lanewise(..)
        | E::Reinterpret(_)
        | E::Hash(_)
        | E::Call(..)
        | E::CFunction(_)
        | E::FnToClosure(_)
        | E::Block(_)
        | E::Set(..)
        | E::Combine(..)
        | E::Update(_)
        | E::If(..)
        | E::And(_)
        | E::Or(_)
        | E::Match(..)
        | E::Loop(_)
        | E::Break(_)
        | E::Continue(_)
        | E::Return(_)
        | E::Signal(_)
        | E::Error(_)
        | E::Require { .. }
        | E::RequireBounds { .. }
        | E::Rarely { .. }
        | E::InvokeRestart(..)
        | E::Write(_)
        | E::Quote(..)
        | E::Site
        | E::IsLive
        | E::Element(_) => is_small,
    }
}
