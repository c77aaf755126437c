//! Questions about a whole tree: what is in it, and a hash of what it says.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use flan_check::tree::{Callee, ExprKind, LoopId, Node};
use flan_check::walk::{for_each_child, for_each_detached};
use flan_check::{DefId, Program};
use flan_syntax::Name;
use rustc_hash::FxHasher;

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
pub(crate) struct Wording<'w> {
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
            ExprKind::Local(id) | ExprKind::Let(id, _) | ExprKind::Captured { local: id, .. } => {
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
