//! Which code can reach `(frame-boundary)`.

use flan_check::tree::{self, Body, ExprKind, Node};
use flan_check::walk::{for_each_child, for_each_detached};
use flan_check::{DefId, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::walk::hash_of;
use crate::Lowering;

/// What a call leads to. All Fns with one signature count as one, and so do all such Closures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Callable {
    Boundary,
    Function(DefId),
    Signature(u64),
}

/// If `callee` can wait, so can `caller`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    callee: Callable,
    caller: Callable,
    /// Otherwise a function is only made into a value, and no code has to change.
    is_call: bool,
}

/// One definition's part of the call graph.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    edges: Vec<Edge>,
    /// The locals that its frames carry over. Sorted.
    kept: Vec<KeptLocal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeptLocal {
    /// A hash of its name, and its type's fingerprint.
    pub name: u64,
    pub ty: u64,
    pub is_number: bool,
    pub is_pointed_to: bool,
}

/// The functions and signatures that can wait.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Waiters(FxHashSet<Callable>);

impl Callable {
    /// Types go by their names, so that a new layout leaves the signature as it was.
    fn of_type(ty: Type) -> Self {
        let (parameters, result) = ty.callable().expect("it is a Fn or a Closure");
        let names = parameters.iter().chain([&result]).map(Type::to_string);
        Self::Signature(names.fold(ty.is_closure().into(), |hash, name| hash_of((hash, name))))
    }

    /// What the node itself calls. C and the prelude have no places to wait at.
    pub(super) fn called_by(node: Node<'_>, lowering: &Lowering<'_>) -> Option<Self> {
        match node.kind {
            ExprKind::FrameBoundary => Some(Self::Boundary),
            ExprKind::Call(tree::Callee::Value(value), _) => Some(Self::of_type(value.ty)),
            ExprKind::Call(tree::Callee::Function(instance), _) => (!lowering
                .in_prelude(instance.definition))
            .then_some(Self::Function(instance.definition)),
            _ => None,
        }
    }
}

impl Calls {
    pub(crate) fn of(id: DefId, body: &Body<'_>, lowering: &Lowering<'_>) -> Self {
        let mut calls = Self::default();
        calls.gather(body.code.body, Callable::Function(id), lowering);
        calls.tidy();
        calls
    }

    fn gather(&mut self, node: Node<'_>, caller: Callable, lowering: &Lowering<'_>) {
        let called = Callable::called_by(node, lowering);
        self.edges.extend(called.map(|callee| Edge { callee, caller, is_call: true }));
        let mut inner_caller = caller;
        match node.kind {
            ExprKind::Function(instance) => self.edges.push(Edge {
                callee: Callable::Function(instance.definition),
                caller: Callable::of_type(node.ty),
                is_call: false,
            }),
            ExprKind::FnToClosure(function) => self.edges.push(Edge {
                callee: Callable::of_type(function.ty),
                caller: Callable::of_type(node.ty),
                is_call: false,
            }),
            ExprKind::Lambda(_) => inner_caller = Callable::of_type(node.ty),
            _ => {}
        }
        for_each_child(node, |child| self.gather(child, caller, lowering));
        for_each_detached(node, |body| self.gather(body, inner_caller, lowering));
    }

    /// What outlasts an expression: the functions that it makes into values.
    pub fn values_made_by(body: &Body<'_>, lowering: &Lowering<'_>) -> Self {
        let mut calls = Self::of(DefId::EXPRESSION, body, lowering);
        calls.edges.retain(|edge| !edge.is_call);
        calls
    }

    /// Adds the calls of another instance of the same generic.
    pub fn extend(&mut self, other: &Self) {
        self.edges.extend(&other.edges);
        self.kept.extend(&other.kept);
        self.tidy();
    }

    fn tidy(&mut self) {
        self.edges.sort_unstable();
        self.edges.dedup();
        self.kept.sort_unstable();
        self.kept.dedup();
    }

    pub(super) fn note_kept(&mut self, locals: impl Iterator<Item = KeptLocal>) {
        self.kept.extend(locals);
        self.tidy();
    }

    fn kept_as(&self, name: u64) -> impl Iterator<Item = &KeptLocal> {
        let first = self.kept.partition_point(|local| local.name < name);
        self.kept[first..].iter().take_while(move |local| local.name == name)
    }

    pub(super) fn points_to(&self, name: u64) -> bool {
        self.kept_as(name).any(|local| local.is_pointed_to)
    }

    /// Whether a frame of the `old` version may have a local that only a migration can give its type in
    /// this one. The agent converts a number that nothing points to by itself.
    pub fn retypes_a_local_of(&self, old: &Self) -> bool {
        self.kept.iter().any(|new| {
            let is_simple = |old: &KeptLocal| old.is_number && new.is_number && !old.is_pointed_to;
            old.kept_as(new.name).all(|old| old.ty != new.ty)
                && !old.kept_as(new.name).all(is_simple)
        })
    }

    pub(crate) fn wait(&self, waiters: &Waiters) -> bool {
        self.edges.iter().any(|edge| edge.is_call && waiters.contains(edge.callee))
    }

    /// Whether the definition is lowered differently under the two.
    pub fn tell_apart(&self, old: &Waiters, new: &Waiters) -> bool {
        let differs = |edge: &Edge| old.contains(edge.callee) != new.contains(edge.callee);
        self.edges.iter().any(|edge| edge.is_call && differs(edge))
    }

    /// Those that this definition makes into waiters, in order.
    fn spread(&self, waiters: &Waiters) -> Vec<Callable> {
        let edges = self.edges.iter().filter(|edge| waiters.contains(edge.callee));
        let mut callers = Vec::from_iter(edges.map(|edge| edge.caller));
        callers.sort_unstable();
        callers.dedup();
        callers
    }
}

impl Waiters {
    pub fn among<'c>(definitions: impl Iterator<Item = &'c Calls>) -> Self {
        let mut callers = FxHashMap::<Callable, Vec<Callable>>::default();
        for edge in definitions.flat_map(|calls| &calls.edges) {
            callers.entry(edge.callee).or_default().push(edge.caller);
        }
        let (mut found, mut unvisited) = (FxHashSet::default(), vec![Callable::Boundary]);
        while let Some(callee) = unvisited.pop() {
            let callers = callers.remove(&callee).unwrap_or_default();
            unvisited.extend(callers.into_iter().filter(|&caller| found.insert(caller)));
        }
        Self(found)
    }

    pub(crate) fn contains(&self, callable: Callable) -> bool {
        callable == Callable::Boundary || self.0.contains(&callable)
    }

    /// Whether they stay the same when a definition's calls go from `old` to `new`.
    pub fn outlast(&self, old: Option<&Calls>, new: &Calls) -> bool {
        let (old, new) = (old.map(|old| old.spread(self)).unwrap_or_default(), new.spread(self));
        new.iter().all(|&caller| self.contains(caller))
            && old.iter().all(|caller| new.contains(caller))
    }
}
