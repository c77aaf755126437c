//! The children of each kind of node in the [typed tree](crate::tree), listed once for every pass.

use crate::tree::{Callee, ExprKind, LoopKind, Node, Reentry, Resumption, Sink};

/// Visits a node's operands and statements in the order that they run. The code of a `fn`, a
/// callback, a handler or a `defer` runs elsewhere, and is left out: see [`for_each_detached`].
pub fn for_each_child<'a>(node: Node<'a>, mut visit: impl FnMut(Node<'a>)) {
    use ExprKind as E;
    let mut all = |nodes: &[Node<'a>]| nodes.iter().for_each(|node| visit(node));
    match node.kind {
        E::Zero
        | E::Bits(_)
        | E::Str(_)
        | E::Local(_)
        | E::Global(_)
        | E::CGlobal(_)
        | E::Function(_)
        | E::CFunction(_)
        | E::Lambda(_)
        | E::Callback(_)
        | E::Captured { .. }
        | E::Yield
        | E::Defer(_)
        | E::Break(_)
        | E::Continue(_)
        | E::FrameBoundary
        | E::Element(_)
        | E::Site
        | E::IsLive => {}
        E::Field(only, _)
        | E::Deref(only)
        | E::Address(only)
        | E::Implicit(only)
        | E::Len(only)
        | E::New(only)
        | E::Alloc(only)
        | E::Free(only)
        | E::Unary(_, only)
        | E::Convert(only)
        | E::Reinterpret(only)
        | E::Hash(only)
        | E::FnToClosure(only)
        | E::Let(_, only)
        | E::Alias(_, only)
        | E::Return(only)
        | E::Signal(only)
        | E::Error(only)
        | E::HandlerBind(_, only)
        | E::Reentry(Reentry::Place(_, only)) => all(&[only]),
        E::Reentry(_) => {}
        E::Resumption(&step) => match step {
            Resumption::Keep(_, setup) => all(setup.as_slice()),
            Resumption::Call { is_new: first, call: second, .. }
            | Resumption::Follow { early: first, place: second } => all(&[first, second]),
            Resumption::Place
            | Resumption::Argument(_)
            | Resumption::Reserve(_)
            | Resumption::Home(_)
            | Resumption::Suspend(_)
            | Resumption::Resume
            | Resumption::EndCallee
            | Resumption::Unreachable => {}
        },
        E::Index(first, second)
        | E::PointerAdd(first, second)
        | E::View { pointer: first, len: second }
        | E::Set(first, second)
        | E::Combine(_, first, second)
        | E::Require { test: first, condition: second }
        | E::WithArena(first, second) => all(&[first, second]),
        E::Array(nodes)
        | E::Binary(_, nodes)
        | E::Compare(_, nodes)
        | E::Lanewise(_, nodes)
        | E::Block(nodes)
        | E::And(nodes)
        | E::Or(nodes)
        | E::InvokeRestart(_, nodes)
        | E::Quote(_, nodes)
        | E::Call(Callee::Function(_) | Callee::C { .. }, nodes) => all(nodes),
        E::Call(Callee::Value(first), rest)
        | E::Coroutine(first, rest)
        | E::Rarely { test: first, arguments: rest, .. } => {
            all(&[first]);
            all(rest);
        }
        E::Aggregate { fields, .. } => fields.iter().for_each(|field| all(&[field.1])),
        E::Slice { of, from, to } => {
            [Some(of), from, to].into_iter().flatten().for_each(|node| all(&[node]));
        }
        E::RequireBounds { test, index, len } => all(&[test, index, len]),
        E::Update(update) => {
            all(&[update.place]);
            all(update.setup);
            all(&[update.value]);
        }
        E::If(arms, otherwise) => {
            arms.iter().for_each(|&(test, result)| all(&[test, result]));
            all(&[otherwise]);
        }
        E::Match(subject, arms) => {
            all(&[subject]);
            arms.iter().for_each(|arm| all(&[arm.1]));
        }
        E::Catch(body, clauses) => {
            all(&[body]);
            clauses.iter().for_each(|clause| all(&[clause.body]));
        }
        E::Loop(repeated) => {
            match repeated.kind {
                LoopKind::While(only)
                | LoopKind::Each { sequence: only, .. }
                | LoopKind::Entries { map: only, .. } => all(&[only]),
                LoopKind::Range { from, to, step, .. } => {
                    all(&[from, to]);
                    all(step.as_slice());
                }
            }
            all(&[repeated.body]);
        }
        E::Write(write) => {
            if let Sink::Buffer(buffer) = write.sink {
                all(&[buffer]);
            }
            all(write.arguments);
        }
    }
}

/// Visits a node and then all that is within it, the detached bodies too.
pub fn for_each_descendant<'a>(node: Node<'a>, visit: &mut impl FnMut(Node<'a>)) {
    visit(node);
    for_each_child(node, |child| for_each_descendant(child, visit));
    for_each_detached(node, |body| for_each_descendant(body, visit));
}

/// Visits the bodies that [`for_each_child`] leaves out.
pub fn for_each_detached<'a>(node: Node<'a>, mut visit: impl FnMut(Node<'a>)) {
    match node.kind {
        ExprKind::Lambda(function) => visit(function.body),
        ExprKind::Callback(callback) => visit(callback.code.body),
        ExprKind::Defer(action) => visit(action),
        ExprKind::HandlerBind(handlers, _) => handlers.iter().for_each(|code| visit(code.body)),
        _ => {}
    }
}
