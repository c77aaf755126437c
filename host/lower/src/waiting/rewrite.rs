//! Rewrites a body so that it can be entered at any of its places.
//!
//! Places are numbered from 1 in the order that they run, so each subtree has a range of them. The
//! hidden local `target` is the place that the frame is on its way to, or 0 once it runs. The body
//! is always entered at its top, and `target` steers it down:
//!
//! ```text
//! (let [n (load)]                   (let [n (if (carried? n) (carried n) (load))]
//!   (defer (save n))                  (defer (unless entering (save n)))
//!   (greet)                           (when (= target 0) (greet))
//!   (while (more? n)                  (while true
//!     (frame-boundary)))                (when (= target 0) (unless (more? n) (break)))
//!                                       (set target 0) (frame-boundary)))
//! ```
//!
//! So loops keep one entry, and the frame's `defer`s, handlers, restarts and arenas are set up
//! again by the code that always does so. A function that can yield is rewritten in the same way, but
//! for what `yielding` says.

use std::ops::Range;

use flan_check::tree::{self, ExprKind, Local, LocalId, Node, Pattern, Reentry, Resumption};
use flan_check::walk::for_each_child;
use flan_check::{DefId, Type};
use flan_runtime::agent::resumable_abi::Renewal;
use flan_runtime::agent::waiting_abi::{Destination, Kept, LocalRole, WaitingPlace};
use flan_syntax::Bump;
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::{Callable, Yielders};
use super::walk::{Wording, hash_of, leaves_loop, stem};
use super::yielding::Contents;
use super::{Enterable, Rewritten};
use crate::Lowering;
use crate::resumable::{code_of, inner_functions};
use crate::scalars::scalar_type;

pub(super) type Places = Range<u32>;

pub(super) struct Rewriter<'l, 'a> {
    pub lowering: &'l Lowering<'l>,
    pub arena: &'a Bump,
    /// Present if the places are those of `(yield)`, and not of `(frame-boundary)`.
    yielders: Option<Yielders<'l>>,
    pub locals: Vec<Local>,
    /// How to tell the locals that are in scope at some place from others, in another version.
    pub kept: FxHashMap<LocalId, Kept>,
    /// Hidden locals whose values do not outlast a re-entry.
    pub transient: FxHashSet<LocalId>,
    /// Whether each node that has been asked about has a call that can wait.
    waits: FxHashMap<*const tree::Expr<'a>, bool>,

    // Of the function that is being rewritten.
    pub target: LocalId,
    /// True until the frame is at its place, and for good in a trial, which ends there.
    pub is_entering: LocalId,
    pub loop_depth: usize,
    pub scope: Vec<LocalId>,
    places: Vec<WaitingPlace>,
    /// If it can yield: the locals that are in scope at each place, and how new ones get their values.
    pub scopes: Vec<Vec<LocalId>>,
    pub renewals: FxHashMap<LocalId, Renewal>,
    /// Hashes of the code around the current node, by which a place is known in another version.
    pub landmarks: Vec<u64>,
}

/// Rewrites each function in the body that can wait: the body's own, and its `fn`s. With `yielders`, it
/// is those that can yield, callbacks too, and the body's own only if it is that of the `function`.
pub(super) fn rewrite<'a>(
    lowering: &Lowering<'_>,
    body: &tree::Body<'a>,
    yielders: Option<(Yielders<'_>, Option<DefId>)>,
    arena: &'a Bump,
) -> Rewritten<'a> {
    let mut rewriter = Rewriter {
        lowering,
        arena,
        yielders: yielders.map(|(yielders, _)| yielders),
        scopes: Vec::new(),
        renewals: FxHashMap::default(),
        locals: body.locals.clone(),
        kept: FxHashMap::default(),
        transient: FxHashSet::default(),
        waits: FxHashMap::default(),
        target: LocalId(0),
        is_entering: LocalId(0),
        loop_depth: 0,
        scope: Vec::new(),
        places: Vec::new(),
        landmarks: Vec::new(),
    };
    let inner = inner_functions(body.code.body).into_iter();
    let inner = inner.filter(|node| yielders.is_some() || !node.ty.is_callback());
    let mut lambdas = Vec::from_iter(inner.filter_map(code_of));
    lambdas.retain(|code| rewriter.waits(code.body));
    let siblings = Vec::from_iter(lambdas.iter().map(|code| {
        let mut words = Vec::new();
        rewriter.wording().vocabulary(code.body, &mut words);
        place_among(words, Destination::Value)
    }));
    let has_places = rewriter.waits(body.code.body);
    // Callers go by the definition, so each instance of a generic has the form if one of them needs it.
    let is_wanted = yielders.map_or(has_places, |(yielders, function)| {
        function.is_some_and(|id| {
            has_places || lowering.in_prelude(id) || yielders.contains(Callable::Function(id))
        })
    });
    let own = is_wanted.then_some((body.code, 0));
    let functions = own.into_iter().chain(lambdas.into_iter().zip(1..));
    let functions = functions
        .map(|(code, number)| (std::ptr::from_ref(code.body), rewriter.function(code, number)))
        .collect();
    Rewritten { functions, siblings, locals: rewriter.locals, kept: rewriter.kept }
}

fn place_among(mut landmarks: Vec<u64>, destination: Destination) -> WaitingPlace {
    landmarks.sort_unstable();
    landmarks.dedup();
    WaitingPlace { destination, landmarks, is_in_loop: false, arguments: Vec::new() }
}

impl<'a> Rewriter<'_, 'a> {
    pub fn wording(&self) -> Wording<'_> {
        Wording { program: self.lowering.program, locals: &self.locals }
    }

    /// Whether the node itself is a call that can wait.
    pub fn is_waiting_call(&self, node: Node<'a>) -> bool {
        let mut waits = false;
        Callable::each_called_by(node, self.lowering, |callee| {
            waits |= match self.yielders {
                Some(yielders) => yielders.contains(callee),
                None => self.lowering.waiters.contains(callee),
            };
        });
        waits
    }

    pub fn is_yielding(&self) -> bool {
        self.yielders.is_some()
    }

    pub fn is_live(&self) -> bool {
        self.lowering.is_live()
    }

    pub fn waits(&mut self, node: Node<'a>) -> bool {
        if let Some(&known) = self.waits.get(&std::ptr::from_ref(node)) {
            return known;
        }
        let mut waits = self.is_waiting_call(node);
        for_each_child(node, |child| waits = waits || self.waits(child));
        self.waits.insert(node, waits);
        waits
    }

    /// Each parameter becomes a local whose initialiser is the argument.
    fn function(&mut self, code: tree::Function<'a>, number: u32) -> Enterable<'a> {
        if self.is_yielding() {
            let code = tree::Function { body: self.resumable_body(code), ..code };
            let (places, contents) = (std::mem::take(&mut self.places), self.contents());
            return Enterable { code, number, places, contents };
        }
        self.target = self.new_variable(Type::I64);
        self.is_entering = self.new_variable(Type::BOOL);
        self.scope.clear();
        let (mut parameters, mut statements) = (Vec::new(), Vec::new());
        for (&id, index) in code.parameters.iter().zip(0..) {
            let Local { name, ty, .. } = self.locals[id.index()];
            // A closure points into the code and the frame of a caller, which passes it again.
            if ty.is_closure() || name.is_none() {
                self.scope.push(id);
                parameters.push(id);
                continue;
            }
            let argument = self.new_local(ty);
            self.keep_named(id, LocalRole::Parameter(index), None);
            parameters.push(argument);
            statements.push(self.bind(id, self.local(argument)));
        }
        statements.push(code.body);
        let start = self.bind(self.target, self.ask(Reentry::Target, Type::I64));
        let body = self.statements(&statements, code.result);
        let is_entering = self.bind(self.is_entering, self.not(self.is_running()));
        let body = self.block(&[start, is_entering, body], code.result);
        let code = tree::Function { parameters: self.list(&parameters), body, ..code };
        Enterable {
            code,
            number,
            places: std::mem::take(&mut self.places),
            contents: Contents::default(),
        }
    }

    pub fn keep_named(&mut self, id: LocalId, role: LocalRole, origin: Option<u64>) {
        let name = self.locals[id.index()].name.map_or("", stem).into();
        self.kept.entry(id).or_insert(Kept::new(name, origin, role));
    }

    /// Rewrites a node. Also gives the places in it.
    pub fn with_places(&mut self, node: Node<'a>) -> (Node<'a>, Places) {
        let first = self.next_place();
        (self.rewritten(node), first..self.next_place())
    }

    pub fn next_place(&self) -> u32 {
        self.places.len() as u32 + 1
    }

    /// The result runs only if `target` is 0 or one of its own places.
    pub fn rewritten(&mut self, node: Node<'a>) -> Node<'a> {
        if !self.waits(node) {
            return node;
        }
        let (scope, landmarks) = (self.scope.len(), self.landmarks.len());
        let rewritten = match node.kind {
            ExprKind::FrameBoundary => self.place(node, Destination::Boundary, Vec::new()),
            ExprKind::Yield => self.yield_place(node),
            // A loop has made this, around the boundary that its `next-frame` passes.
            ExprKind::Reentry(Reentry::Place(_, call)) => {
                self.place(call, Destination::NextFrame, Vec::new())
            }
            ExprKind::Implicit(conversion) => self.rewritten(conversion),
            ExprKind::Block(statements) => self.statements(statements, node.ty),
            ExprKind::If(arms, otherwise) => self.conditional(node, arms, otherwise),
            ExprKind::And(tests) => self.logic(node, tests, true),
            ExprKind::Or(tests) => self.logic(node, tests, false),
            ExprKind::Match(subject, arms) if self.is_yielding() => {
                self.yielding_match(node, subject, arms)
            }
            ExprKind::Match(subject, arms) => self.match_node(node, subject, arms),
            ExprKind::Loop(repeated) => self.loop_node(node, repeated),
            ExprKind::Catch(body, clauses) => self.catch(node, body, clauses),
            ExprKind::HandlerBind(handlers, body) => {
                let body = self.rewritten(body);
                self.like(node, ExprKind::HandlerBind(handlers, body))
            }
            ExprKind::WithArena(arena, body) => {
                let mut before = Vec::new();
                let arena = self.settled(arena, &mut before);
                self.after(before, node.ty, |rewriter| {
                    let body = rewriter.rewritten(body);
                    rewriter.like(node, ExprKind::WithArena(arena, body))
                })
            }
            _ => self.operation(node),
        };
        self.scope.truncate(scope);
        self.landmarks.truncate(landmarks);
        rewritten
    }

    /// Notes the next place, and gives its number.
    pub fn add_place(&mut self, to: Destination, arguments: Vec<u64>) -> u32 {
        let mut landmarks = self.landmarks.clone();
        let names = self.scope.iter().filter_map(|id| self.locals[id.index()].name);
        landmarks.extend(names.map(|name| hash_of(("in scope", stem(name)))));
        let (number, is_in_loop) = (self.next_place(), self.loop_depth > 0);
        self.places.push(WaitingPlace { is_in_loop, arguments, ..place_among(landmarks, to) });
        self.scopes.extend(self.is_yielding().then(|| self.scope.clone()));
        number
    }

    /// Makes `call`, whose operands have no effect, the next place.
    pub fn place(&mut self, call: Node<'a>, to: Destination, arguments: Vec<u64>) -> Node<'a> {
        let number = self.add_place(to, arguments);
        let arrive = [
            self.set(self.target, self.ask(Reentry::Arrive, Type::I64)),
            self.set(self.is_entering, self.not(self.is_running())),
        ];
        let arrive = self.when(self.not(self.is_running()), self.block(&arrive, Type::UNIT));
        let call = self.like(call, ExprKind::Reentry(Reentry::Place(number, call)));
        self.block(&[arrive, call], call.ty)
    }

    fn statements(&mut self, statements: &[Node<'a>], ty: Type) -> Node<'a> {
        let Some(last) = statements.iter().rposition(|statement| self.waits(statement)) else {
            return self.block(statements, ty);
        };
        let mut rewritten = Vec::from_iter((0..=last).map(|index| {
            let outer = self.landmarks.len();
            if self.waits(statements[index]) {
                self.note_neighbours(statements, index);
            }
            if index < last {
                self.name_after_parts(&statements[index..]);
            }
            let statement = match statements[index].kind {
                _ if index < last => self.earlier_statement(statements[index]),
                ExprKind::Let(id, value) => {
                    let value = self.rewritten(value);
                    self.like(statements[index], ExprKind::Let(id, value))
                }
                _ => self.rewritten(statements[index]),
            };
            self.landmarks.truncate(outer);
            statement
        }));
        rewritten.extend(&statements[last + 1..]);
        self.block(&rewritten, ty)
    }

    /// If the first statement binds a value that the next ones take apart, it goes by their names. So
    /// an edit of its initialiser does not run that again.
    fn name_after_parts(&mut self, statements: &[Node<'a>]) {
        let ExprKind::Let(whole, value) = statements[0].kind else { return };
        if self.locals[whole.index()].name.is_some() || self.kept.contains_key(&whole) {
            return;
        }
        let parts = statements[1..].iter().map_while(|statement| match statement.kind {
            ExprKind::Let(id, part) if is_part_of(part, whole) => Some(id),
            _ => None,
        });
        let name = self.names_of("whole", &Vec::from_iter(parts));
        if !name.is_empty() {
            let origin = self.wording().of(value);
            self.kept.insert(whole, Kept::new(name, Some(origin), LocalRole::Hidden));
        }
    }

    fn note_neighbours(&mut self, statements: &[Node<'a>], index: usize) {
        for (side, neighbour) in [("after", index.wrapping_sub(1)), ("before", index + 1)] {
            let wording = statements.get(neighbour).map(|statement| self.wording().of(statement));
            self.landmarks.extend(wording.map(|wording| hash_of((side, wording))));
        }
    }

    /// The statements `before`, then what `rest` makes, which may have places.
    pub fn after(
        &mut self,
        before: Vec<Node<'a>>,
        ty: Type,
        rest: impl FnOnce(&mut Self) -> Node<'a>,
    ) -> Node<'a> {
        let mut statements = Vec::from_iter(before.iter().map(|it| self.earlier_statement(it)));
        statements.push(rest(self));
        self.block(&statements, ty)
    }

    /// A statement that has a place after it in its block.
    pub fn earlier_statement(&mut self, statement: Node<'a>) -> Node<'a> {
        match statement.kind {
            ExprKind::Let(id, value) if self.is_yielding() && !self.is_made_anew(id) => {
                let statement = self.kept_local(id, value);
                self.scope.push(id);
                statement
            }
            ExprKind::Alias(id, _) => {
                self.scope.push(id);
                statement
            }
            ExprKind::Defer(_) if self.is_yielding() => statement,
            ExprKind::Let(id, value) => {
                let value = self.first_value(id, value);
                self.scope.push(id);
                self.like(statement, ExprKind::Let(id, value))
            }
            // A trial entry that fails must not release what the waiting frame still has.
            ExprKind::Defer(action) => {
                let action = self.when(self.not(self.local(self.is_entering)), action);
                self.like(statement, ExprKind::Defer(action))
            }
            _ => {
                let (statement, places) = self.with_places(statement);
                self.when(self.enters(&places), statement)
            }
        }
    }

    fn is_made_anew(&self, id: LocalId) -> bool {
        self.locals[id.index()].ty.is_closure() || self.transient.contains(&id)
    }

    /// What a local that is in scope at some place starts as.
    fn first_value(&mut self, id: LocalId, value: Node<'a>) -> Node<'a> {
        let (Local { name, ty, .. }, origin) = (self.locals[id.index()], self.wording().of(value));
        let (rewritten, places) = self.with_places(value);
        // A closure points into one version's code and frame, so each makes its own.
        if ty.is_closure() {
            return rewritten;
        }
        if self.transient.contains(&id) {
            return self.either(self.enters(&places), [rewritten, self.zero(ty)], ty);
        }
        let role = if name.is_some() { LocalRole::Variable } else { LocalRole::Hidden };
        self.keep_named(id, role, Some(origin));
        self.kept.get_mut(&id).expect("it is kept").has_plain_origin = is_plain(value);
        if leaves_loop(value) {
            return self.either(
                self.enters(&places),
                [rewritten, self.carried_or(id, self.lost())],
                ty,
            );
        }
        if places.is_empty() {
            return self.carried_or(id, rewritten);
        }
        // On the way to a later place, a new local's initialiser runs past its own places.
        let (heading, result) = (self.new_local(Type::I64), self.new_local(ty));
        let later = self.either(
            self.enters(&places),
            [self.number(0u32), self.local(self.target)],
            Type::I64,
        );
        let goes_on =
            self.compare(tree::Comparison::NotEqual, &[self.local(heading), self.number(0u32)]);
        let statements = [
            self.bind(heading, later),
            self.when(goes_on, self.set(self.target, self.number(0u32))),
            self.bind(result, rewritten),
            self.when(goes_on, self.set(self.target, self.local(heading))),
            self.local(result),
        ];
        self.carried_or(id, self.block(&statements, ty))
    }

    /// The value that the waiting frame had for the local, if there is one.
    pub fn carried_or(&self, id: LocalId, otherwise: Node<'a>) -> Node<'a> {
        let ty = self.locals[id.index()].ty;
        let carried = self.node(ExprKind::Deref(self.carried(id)), ty);
        self.either(self.is_fresh(id), [otherwise, carried], ty)
    }

    fn carried(&self, id: LocalId) -> Node<'a> {
        let ty = self.locals[id.index()].ty.pointer();
        match self.is_yielding() {
            true => self.step(Resumption::Home(id), ty),
            false => self.ask(Reentry::Carried(id), ty),
        }
    }

    /// Whether nothing is carried over for the local.
    pub fn is_fresh(&self, id: LocalId) -> Node<'a> {
        if !self.is_live() {
            return self.is_running();
        }
        let address = self.carried(id);
        let is_new = self.compare(tree::Comparison::Equal, &[address, self.zero(address.ty)]);
        self.any(&[self.is_running(), is_new])
    }

    fn conditional(
        &mut self,
        node: Node<'a>,
        arms: &[(Node<'a>, Node<'a>)],
        otherwise: Node<'a>,
    ) -> Node<'a> {
        let arms = Vec::from_iter(arms.iter().map(|&(test, result)| {
            let landmark = hash_of(("when", self.wording().of(test)));
            let (test, in_test) = self.with_places(test);
            self.landmarks.push(landmark);
            let (result, in_result) = self.with_places(result);
            self.landmarks.pop();
            let steered = [test, self.heads_for(&in_result)];
            (self.either(self.enters(&in_test), steered, Type::BOOL), result)
        }));
        let otherwise = self.rewritten(otherwise);
        self.like(node, ExprKind::If(self.list(&arms), otherwise))
    }

    /// An `and` or an `or`, which goes on past an operand that gives `goes_on`.
    fn logic(&mut self, node: Node<'a>, tests: &[Node<'a>], goes_on: bool) -> Node<'a> {
        let tests = Vec::from_iter(tests.iter().map(|test| {
            let (test, places) = self.with_places(test);
            self.either(self.enters(&places), [test, self.truth(goes_on)], Type::BOOL)
        }));
        let kind = if goes_on { ExprKind::And } else { ExprKind::Or };
        self.like(node, kind(self.list(&tests)))
    }

    /// The subject is kept, and matched again. So a pattern may gain a variable.
    fn match_node(
        &mut self,
        node: Node<'a>,
        subject: Node<'a>,
        arms: &'a [(Pattern<'a>, Node<'a>)],
    ) -> Node<'a> {
        let mut before = Vec::new();
        let subject = self.kept_subject(subject, arms, &mut before);
        self.after(before, node.ty, |rewriter| {
            let arms = Vec::from_iter(arms.iter().map(|arm| rewriter.arm(arm)));
            rewriter.like(node, ExprKind::Match(subject, rewriter.list(&arms)))
        })
    }

    pub fn kept_subject(
        &mut self,
        subject: Node<'a>,
        arms: &'a [(Pattern<'a>, Node<'a>)],
        before: &mut Vec<Node<'a>>,
    ) -> Node<'a> {
        let mut bound = Vec::new();
        for (pattern, result) in arms {
            if self.waits(result) {
                crate::matching::bound_locals(pattern, &mut bound);
            }
        }
        // A pattern that points into the subject needs the place itself, and not a copy.
        let by_address = arms.iter().any(|(pattern, _)| pattern.takes_address());
        let name = self.names_of(if by_address { "place" } else { "subject" }, &bound);
        let kept = self.hidden(self.address_if(by_address, subject), name, before);
        if by_address { self.like(subject, ExprKind::Deref(kept)) } else { kept }
    }

    pub fn note_arm(&mut self, pattern: Pattern<'a>) {
        if let Pattern::Variant(variant, _) = pattern {
            self.landmarks.push(hash_of(("arm", variant.name.text())));
        }
    }

    fn arm(&mut self, &(pattern, result): &(Pattern<'a>, Node<'a>)) -> (Pattern<'a>, Node<'a>) {
        let (scope, landmarks) = (self.scope.len(), self.landmarks.len());
        crate::matching::bound_locals(&pattern, &mut self.scope);
        if self.waits(result) {
            // Their values come from the subject, but one that is pointed to keeps its address.
            for index in scope..self.scope.len() {
                self.keep_named(self.scope[index], LocalRole::Variable, None);
            }
        }
        self.note_arm(pattern);
        let (result, places) = self.with_places(result);
        self.scope.truncate(scope);
        self.landmarks.truncate(landmarks);
        (pattern, self.only_for(&places, result))
    }

    /// A name for a hidden local that serves these, such as `subject level`.
    pub fn names_of(&self, purpose: &'static str, locals: &[LocalId]) -> String {
        let mut names = locals.iter().filter_map(|id| self.locals[id.index()].name).peekable();
        let purpose = names.peek().map(|_| purpose);
        Vec::from_iter(purpose.into_iter().chain(names.map(stem))).join(" ")
    }
}

fn is_part_of(part: Node<'_>, whole: LocalId) -> bool {
    match part.root().kind {
        ExprKind::Address(inner) | ExprKind::Deref(inner) => is_part_of(inner, whole),
        ExprKind::Local(id) => id == whole,
        _ => false,
    }
}

pub(super) fn is_plain(value: Node<'_>) -> bool {
    match value.kind {
        ExprKind::Bits(_) | ExprKind::Str(_) => true,
        ExprKind::Zero => scalar_type(value.ty).is_some(),
        _ => false,
    }
}
