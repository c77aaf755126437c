//! Questions about a whole tree: what is in it, and a hash of what it says.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use flan_check::tree::{Callee, ExprKind, LoopId, LoopKind, Node, Reentry, Sink};
use flan_check::{DefId, Program};
use flan_syntax::Name;
use rustc_hash::FxHasher;

/// Visits a node's operands and statements in the order that they run. The code of a `fn`, a
/// handler or a `defer` runs elsewhere, and is left out: see [`for_each_detached`].
pub(super) fn for_each_child<'a>(node: Node<'a>, mut visit: impl FnMut(Node<'a>)) {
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
        | E::Return(only)
        | E::Signal(only)
        | E::Error(only)
        | E::HandlerBind(_, only)
        | E::Reentry(Reentry::Place(_, only)) => all(&[only]),
        E::Reentry(_) => {}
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
        | E::Block(nodes)
        | E::And(nodes)
        | E::Or(nodes)
        | E::InvokeRestart(_, nodes)
        | E::Quote(_, nodes)
        | E::Call(Callee::Function(_) | Callee::C { .. }, nodes) => all(nodes),
        E::Call(Callee::Value(first), rest) | E::Rarely { test: first, arguments: rest, .. } => {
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

/// Visits the bodies that [`for_each_child`] leaves out.
pub(super) fn for_each_detached<'a>(node: Node<'a>, mut visit: impl FnMut(Node<'a>)) {
    match node.kind {
        ExprKind::Lambda(function) => visit(function.body),
        ExprKind::Defer(action) => visit(action),
        ExprKind::HandlerBind(handlers, _) => handlers.iter().for_each(|code| visit(code.body)),
        _ => {}
    }
}

/// Whether a node may be left by a `break` or `continue` of a loop around it.
pub(super) fn leaves_loop(node: Node<'_>) -> bool {
    fn search(node: Node<'_>, inner_loops: &mut Vec<LoopId>) -> bool {
        match node.kind {
            ExprKind::Break(id) | ExprKind::Continue(id) => return !inner_loops.contains(&id),
            ExprKind::Loop(repeated) => inner_loops.push(repeated.id),
            _ => {}
        }
        let mut found = false;
        for_each_child(node, |child| found = found || search(child, inner_loops));
        found
    }
    search(node, &mut Vec::new())
}

pub(super) fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = FxHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A name without the numbers that make a gensym fresh, which an edit elsewhere may change.
pub(crate) fn stem(name: Name) -> &'static str {
    let is_numbers = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let parts = name.text().rsplit_once("__").filter(|(_, fresh)| is_numbers(fresh));
    parts.map_or(name.text(), |(stem, _)| stem)
}

/// Hashes code by the names and numbers in it, so that the same text hashes alike wherever it
/// stands and whatever its types' layouts.
pub(super) struct Wording<'w> {
    pub program: &'w Program,
    pub locals: &'w [flan_check::tree::Local],
}

impl Wording<'_> {
    pub fn of(&self, node: Node<'_>) -> u64 {
        let mut hasher = FxHasher::default();
        self.for_each_node(node, &mut |node| {
            (discriminant(&node.kind), self.word(node)).hash(&mut hasher);
            match node.kind {
                ExprKind::Unary(operator, _) => discriminant(&operator).hash(&mut hasher),
                ExprKind::Binary(operator, _) | ExprKind::Combine(operator, ..) => {
                    discriminant(&operator).hash(&mut hasher)
                }
                ExprKind::Compare(comparison, _) => discriminant(&comparison).hash(&mut hasher),
                _ => {}
            }
        });
        hasher.finish()
    }

    /// Adds each name and literal that the node mentions.
    pub fn vocabulary(&self, node: Node<'_>, words: &mut Vec<u64>) {
        self.for_each_node(node, &mut |node| words.extend(self.word(node)));
    }

    fn for_each_node<'a>(&self, node: Node<'a>, visit: &mut impl FnMut(Node<'a>)) {
        visit(node);
        for_each_child(node, |child| self.for_each_node(child, visit));
        for_each_detached(node, |body| self.for_each_node(body, visit));
    }

    fn word(&self, node: Node<'_>) -> Option<u64> {
        let defined = |id: DefId| hash_of(stem(self.program.definition(id).name));
        let variant = |tag: u64| {
            let variant = node.ty.variants().iter().find(|variant| variant.tag == tag)?;
            Some(hash_of(variant.name.text()))
        };
        Some(match node.kind {
            ExprKind::Bits(bits) => variant(bits).unwrap_or(hash_of(bits)),
            ExprKind::Str(text) => hash_of(text),
            ExprKind::Aggregate { tag, .. } => variant(tag?)?,
            ExprKind::Local(id) | ExprKind::Let(id, _) => {
                hash_of(stem(self.locals[id.index()].name?))
            }
            ExprKind::Global(id) => defined(id),
            ExprKind::Function(instance) | ExprKind::Call(Callee::Function(instance), _) => {
                defined(instance.definition)
            }
            ExprKind::Field(_, field) => hash_of(field.name.text()),
            ExprKind::CGlobal(name)
            | ExprKind::CFunction(name)
            | ExprKind::InvokeRestart(name, _)
            | ExprKind::Call(Callee::C { symbol: name, .. }, _) => hash_of(name.text()),
            _ => return None,
        })
    }
}
