//! Whether a function can be found stopped, which decides what a live build must add to it.

use flan_check::tree::{Binary, Callee, ExprKind, Node};
use flan_check::walk::for_each_child;

use crate::scalars::scalar_type;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stops {
    /// It ends at once and cannot fail, so it needs no frame record.
    Never,
    /// It may fail or loop, but cannot recurse, so it needs no poll on entry.
    Inside,
    #[default]
    Anywhere,
}

fn of_operator(operator: Binary, right: Node<'_>) -> Stops {
    let divides = matches!(operator, Binary::Divide | Binary::Remainder) && !right.ty.is_float();
    let is_safe = !divides || matches!(right.kind, ExprKind::Bits(1..));
    if is_safe { Stops::Never } else { Stops::Inside }
}

/// How the node itself can stop, whatever its children do.
fn own_stops(node: Node<'_>) -> Stops {
    use ExprKind as E;
    match node.kind {
        E::Zero
        | E::Bits(_)
        | E::Str(_)
        | E::Local(_)
        | E::Global(_)
        | E::Break(_)
        | E::Continue(_)
        | E::Field(..)
        | E::Unary(..)
        | E::Convert(_)
        | E::Lanewise(..)
        | E::Reinterpret(_)
        | E::Address(_)
        | E::Implicit(_)
        | E::Let(..)
        | E::Return(_)
        | E::Set(..)
        | E::Block(_)
        | E::And(_)
        | E::Or(_)
        | E::Array(_)
        | E::Aggregate { .. }
        | E::If(..) => Stops::Never,
        E::Binary(operator, all) => {
            all[1..].iter().map(|right| of_operator(operator, right)).fold(Stops::Never, Stops::max)
        }
        E::Combine(operator, _, value) => of_operator(operator, value),
        E::Compare(_, all) if scalar_type(all[0].ty).is_some() => Stops::Never,

        E::Deref(_)
        | E::Len(_)
        | E::Index(..)
        | E::Compare(..)
        | E::Call(Callee::C { .. }, _)
        | E::Match(..)
        | E::Loop(_) => Stops::Inside,
        // These may run other Flan code, if only a handler.
        E::Call(Callee::Function(_) | Callee::Value(_), _)
        | E::New(_)
        | E::Alloc(_)
        | E::Free(_)
        | E::Write(_)
        | E::Quote(..)
        | E::Signal(_)
        | E::Error(_)
        | E::Require { .. }
        | E::RequireBounds { .. }
        | E::Rarely { .. }
        | E::InvokeRestart(..)
        | E::Defer(_)
        | E::HandlerBind(..)
        | E::Catch(..)
        | E::WithArena(..)
        | E::Callback(_)
        | E::Coroutine(..)
        | E::Yield
        | E::Resumption(_)
        | E::FrameBoundary
        | E::Reentry(_) => Stops::Anywhere,
        // These could not recurse, but the cautious answer costs only a record and a poll.
        E::CGlobal(_)
        | E::PointerAdd(..)
        | E::Slice { .. }
        | E::View { .. }
        | E::Hash(_)
        | E::Function(_)
        | E::CFunction(_)
        | E::Lambda(_)
        | E::FnToClosure(_)
        | E::Captured { .. }
        | E::Alias(..)
        | E::Update(_)
        | E::Site
        | E::IsLive
        | E::Element(_) => Stops::Anywhere,
    }
}

pub(crate) fn stops(node: Node<'_>) -> Stops {
    let mut worst = own_stops(node);
    for_each_child(node, |child| {
        if worst != Stops::Anywhere {
            worst = worst.max(stops(child));
        }
    });
    worst
}
