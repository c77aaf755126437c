//! Which code can reach `(frame-boundary)`, and which `(yield)`.

use flan_check::tree::{self, Body, Expr, ExprKind, Node};
use flan_check::walk::{for_each_child, for_each_detached};
use flan_check::{DefId, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::walk::hash_of;
use crate::Lowering;

/// What a call leads to. All Fns with one signature count as one, and so do all such Closures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Callable {
    Boundary,
    Yield,
    Function(DefId),
    Signature(u64),
    /// A prelude function that is given a closure of this signature. It can yield, but has no boundary.
    PreludeWith(u64),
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
pub struct Waiters {
    at_boundary: Reaching,
    at_yield: Reaching,
}

/// All that can reach `(frame-boundary)`, or all that can reach `(yield)`.
#[derive(Clone, Debug, Default, PartialEq)]
struct Reaching(FxHashSet<Callable>);

/// Which calls a body that is rewritten to yield takes for places.
#[derive(Clone, Copy)]
pub(crate) enum Yielders<'w> {
    Among(&'w Waiters),
    /// An expression is never built again, so what it stores must be ready for any callee to yield.
    All,
}

impl Yielders<'_> {
    pub(super) fn contains(self, callable: Callable) -> bool {
        match self {
            Self::Among(waiters) => waiters.yields(callable),
            Self::All => callable != Callable::Boundary,
        }
    }
}

impl Callable {
    /// Types go by their names, so that a new layout leaves the signature as it was.
    fn of_type(ty: Type) -> Self {
        let (parameters, result) = ty.callable().expect("it is a Fn or a Closure");
        let names = parameters.iter().chain([&result]).map(Type::to_string);
        Self::Signature(names.fold(ty.is_closure().into(), |hash, name| hash_of((hash, name))))
    }

    /// Visits what the node itself calls. C has no places to wait at.
    pub(super) fn each_called_by(
        node: Node<'_>,
        lowering: &Lowering<'_>,
        mut visit: impl FnMut(Self),
    ) {
        match node.kind {
            ExprKind::FrameBoundary => visit(Self::Boundary),
            ExprKind::Yield => visit(Self::Yield),
            ExprKind::Call(tree::Callee::Value(value), _) => visit(Self::of_type(value.ty)),
            ExprKind::Call(tree::Callee::Function(instance), arguments) => {
                if !lowering.in_prelude(instance.definition) {
                    return visit(Self::Function(instance.definition));
                }
                let closures = arguments.iter().filter(|argument| argument.ty.is_closure());
                closures.filter_map(|it| Self::of_type(it.ty).through_prelude()).for_each(visit);
            }
            _ => {}
        }
    }

    fn through_prelude(self) -> Option<Self> {
        if let Self::Signature(hash) = self { Some(Self::PreludeWith(hash)) } else { None }
    }
}

impl Lowering<'_> {
    /// Whether a function can reach `(frame-boundary)` or `(yield)`.
    pub(crate) fn can_be_suspended(&self, function: DefId) -> bool {
        let function = Callable::Function(function);
        self.waiters.contains(function) || self.waiters.yields(function)
    }
}

impl Calls {
    pub fn of(id: DefId, body: &Body<'_>, lowering: &Lowering<'_>) -> Self {
        let mut calls = Self::default();
        calls.gather(body.code.body, Callable::Function(id), lowering);
        calls.tidy();
        calls
    }

    fn gather(&mut self, node: Node<'_>, caller: Callable, lowering: &Lowering<'_>) {
        Callable::each_called_by(node, lowering, |callee| {
            self.edges.push(Edge { callee, caller, is_call: true });
        });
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
            ExprKind::Lambda(_) | ExprKind::Callback(_) => {
                inner_caller = Callable::of_type(node.ty)
            }
            // Only the coroutine itself calls that value.
            ExprKind::Coroutine(&Expr { kind: ExprKind::Function(_), .. }, arguments) => {
                return arguments.iter().for_each(|it| self.gather(it, caller, lowering));
            }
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

    pub fn wait(&self, waiters: &Waiters) -> bool {
        self.edges.iter().any(|edge| edge.is_call && waiters.contains(edge.callee))
    }

    /// Whether the definition, or a `fn` or a `callback` in it, needs a resumable form.
    pub fn can_yield(&self, waiters: &Waiters) -> bool {
        self.edges.iter().any(|edge| edge.is_call && waiters.yields(edge.callee))
    }

    /// Whether the definition is lowered differently under the `old` waiters and the `new`.
    pub fn tell_apart(&self, old: &Waiters, new: &Waiters) -> bool {
        let differs = |it| (old.contains(it), old.yields(it)) != (new.contains(it), new.yields(it));
        self.edges.iter().any(|edge| edge.is_call && differs(edge.callee))
    }

    /// Those that this definition makes into waiters, in order.
    fn spread(&self, waits: impl Fn(Callable) -> bool) -> Vec<Callable> {
        let edges = self.edges.iter().filter(|edge| waits(edge.callee));
        let mut callers = Vec::from_iter(edges.map(|edge| edge.caller));
        callers.sort_unstable();
        callers.dedup();
        callers
    }
}

impl Reaching {
    fn of(end: Callable, callers: &FxHashMap<Callable, Vec<Callable>>) -> Self {
        let (mut found, mut unvisited) = (FxHashSet::default(), vec![end]);
        while let Some(callee) = unvisited.pop() {
            let prelude = callee.through_prelude().filter(|_| end == Callable::Yield);
            let callers = callers.get(&callee).into_iter().flatten().copied();
            unvisited.extend(callers.chain(prelude).filter(|&caller| found.insert(caller)));
        }
        Self(found)
    }
}

impl Waiters {
    pub fn among<'c>(definitions: impl Iterator<Item = &'c Calls>) -> Self {
        let mut callers = FxHashMap::<Callable, Vec<Callable>>::default();
        for edge in definitions.flat_map(|calls| &calls.edges) {
            callers.entry(edge.callee).or_default().push(edge.caller);
        }
        let [at_boundary, at_yield] =
            [Callable::Boundary, Callable::Yield].map(|end| Reaching::of(end, &callers));
        Self { at_boundary, at_yield }
    }

    /// Whether it can reach `(frame-boundary)`.
    pub(crate) fn contains(&self, callable: Callable) -> bool {
        callable == Callable::Boundary || self.at_boundary.0.contains(&callable)
    }

    fn yields(&self, callable: Callable) -> bool {
        callable == Callable::Yield || self.at_yield.0.contains(&callable)
    }

    pub(crate) fn any_yields(&self) -> bool {
        !self.at_yield.0.is_empty()
    }

    /// Whether some Fn, Closure or Callback can yield.
    pub fn any_value_yields(&self) -> bool {
        self.at_yield.0.iter().any(|it| matches!(it, Callable::Signature(_)))
    }

    /// Whether a value of this function type can yield.
    pub(crate) fn yields_through(&self, ty: Type) -> bool {
        self.yields(Callable::of_type(ty))
    }

    /// Whether the waiters stay the same when a definition's calls go from `old` to `new`.
    pub fn outlast(&self, old: Option<&Calls>, new: &Calls) -> bool {
        [Self::contains, Self::yields].into_iter().all(|reaches| {
            let waits = |callable| reaches(self, callable);
            let (old, new) =
                (old.map(|old| old.spread(waits)).unwrap_or_default(), new.spread(waits));
            new.iter().all(|&caller| waits(caller)) && old.iter().all(|caller| new.contains(caller))
        })
    }
}
