//! Where the rewriting of a function that can yield differs from that of one which waits at a boundary.
//!
//! Its locals are in a frame on the heap, so they are not carried over but simply there. It is entered
//! again at every `resume`, with no trial. So where edited code does not lead to the place after all,
//! the frame runs on from wherever that code does lead.

use flan_check::Type;
use flan_check::tree::{
    self, Callee, Comparison, Expr, ExprKind, LocalId, Node, Pattern, Resumption, Update,
};
use flan_check::walk::for_each_child;
use flan_runtime::agent::resumable_abi::Renewal;
use flan_runtime::agent::waiting_abi::{Destination, Kept, LocalRole};
use flan_syntax::Name;
use rustc_hash::FxHashMap;

use super::rewrite::{Places, Rewriter, is_plain};
use crate::operands::is_fixed_collection;

/// What the heap frame of a rewritten function holds.
#[derive(Default)]
pub(crate) struct Contents {
    pub kept: FxHashMap<LocalId, (Kept, Renewal)>,
    /// For each place, the locals that are in scope there, outermost first.
    pub in_scope: Vec<Vec<LocalId>>,
}

impl<'a> Rewriter<'_, 'a> {
    pub(super) fn step(&self, step: Resumption<'a>, ty: Type) -> Node<'a> {
        self.node(ExprKind::Resumption(self.arena.alloc(step)), ty)
    }

    /// Each parameter becomes a local whose initialiser is the argument.
    pub(super) fn resumable_body(&mut self, code: tree::Function<'a>) -> Node<'a> {
        self.target = self.new_variable(Type::I64);
        self.scope.clear();
        let mut statements = vec![self.bind(self.target, self.step(Resumption::Place, Type::I64))];
        for (&id, index) in code.parameters.iter().zip(0..) {
            let ty = self.locals[id.index()].ty;
            if !ty.is_closure() {
                self.keep_named(id, LocalRole::Parameter(index), None);
            }
            let argument = self.bind(id, self.step(Resumption::Argument(index), ty));
            statements.push(self.earlier_statement(argument));
        }
        statements.push(self.rewritten(code.body));
        self.block(&statements, code.result)
    }

    /// Takes what the function that has just been rewritten keeps.
    pub(super) fn contents(&mut self) -> Contents {
        let kept = self.kept.drain().map(|(id, kept)| {
            let renewal = self.renewals.remove(&id).unwrap_or(Renewal::Initialiser);
            let is_pointed_to = self.locals[id.index()].address_taken;
            (id, (Kept { is_pointed_to, ..kept }, renewal))
        });
        Contents { kept: kept.collect(), in_scope: std::mem::take(&mut self.scopes) }
    }

    /// A `Let` that has a place after it in its block.
    pub(super) fn kept_local(&mut self, id: LocalId, value: Node<'a>) -> Node<'a> {
        let origin = self.wording().of(value);
        let (rewritten, places) = self.with_places(self.with_lasting_cursor(value));
        let role = match self.locals[id.index()].name {
            Some(_) => LocalRole::Variable,
            None => LocalRole::Hidden,
        };
        self.keep_named(id, role, Some(origin));
        let renewal = match value.kind {
            ExprKind::Resumption(Resumption::Argument(_)) => Renewal::Argument,
            ExprKind::Captured { .. } => Renewal::Impossible,
            ExprKind::Deref(Expr { kind: ExprKind::Captured { .. }, .. }) => Renewal::Impossible,
            _ if places.is_empty() => Renewal::Initialiser,
            _ => Renewal::Impossible,
        };
        if renewal == Renewal::Initialiser {
            self.kept.get_mut(&id).expect("it is kept").has_plain_origin = is_plain(value);
        }
        self.renewals.insert(id, renewal);

        let first_value = self.block(&[self.bind(id, rewritten)], Type::UNIT);
        let setup = match renewal {
            _ if !self.is_live() => self.when(self.enters(&places), first_value),
            Renewal::Initialiser => {
                // It may leave by `break` or `return`, and the frame is then running.
                let heading = self.new_local(Type::I64);
                let statements = [
                    self.bind(heading, self.local(self.target)),
                    self.start_running(),
                    first_value,
                    self.set(self.target, self.local(heading)),
                ];
                self.when(self.is_fresh(id), self.block(&statements, Type::UNIT))
            }
            Renewal::Argument => self.when(self.is_fresh(id), first_value),
            Renewal::Impossible | Renewal::Needless => self.when(self.enters(&places), first_value),
        };
        self.step(Resumption::Keep(id, Some(setup)), Type::UNIT)
    }

    /// A loop over a Map that is suspended belongs to no thread, and so neither does its cursor.
    fn with_lasting_cursor(&self, value: Node<'a>) -> Node<'a> {
        match value.kind {
            ExprKind::Call(Callee::C { symbol, variadic }, [])
                if symbol.text() == "flan_cursor_open" =>
            {
                let symbol = Name::new("flan_cursor_open_shared");
                self.like(value, ExprKind::Call(Callee::C { symbol, variadic }, &[]))
            }
            _ => value,
        }
    }

    fn start_running(&self) -> Node<'a> {
        self.set(self.target, self.number(0u32))
    }

    /// The frame is running, and whatever call it was suspended in will not go on.
    pub(super) fn give_up_place(&self) -> Node<'a> {
        self.block(
            &[self.start_running(), self.step(Resumption::EndCallee, Type::UNIT)],
            Type::UNIT,
        )
    }

    pub(super) fn yield_place(&mut self, node: Node<'a>) -> Node<'a> {
        let place = self.add_place(Destination::Boundary, Vec::new());
        let at =
            |step, ty| &*self.arena.alloc(Expr { position: node.position, ..*self.step(step, ty) });
        let suspend = self.when(self.is_running(), at(Resumption::Suspend(place), Type::NEVER));
        self.block(&[suspend, self.start_running(), at(Resumption::Resume, Type::UNIT)], Type::UNIT)
    }

    /// A closure points into its maker's stack frame, so it is made and passed anew each time. Any other
    /// operand is evaluated only when the call starts.
    pub(super) fn yielding_call(
        &mut self,
        call: Node<'a>,
        callee: Callee<'a>,
        arguments: &[Node<'a>],
        mut before: Vec<Node<'a>>,
    ) -> Node<'a> {
        let wordings = arguments.iter().map(|argument| self.wording().of(argument)).collect();
        let destination = match callee {
            Callee::Function(instance) => self.destination_of(instance),
            Callee::Value(_) => Destination::Value,
            Callee::C { .. } => unreachable!("C has no places"),
        };
        let mut operands = call_operands(callee, arguments);
        let is_wrapped = |operand: &Node<'a>| matches!(operand.kind, ExprKind::FnToClosure(_));
        let early = operands.iter().rposition(is_wrapped).map_or(0, |last| last + 1);
        for operand in &mut operands[..early] {
            *operand = self.settled_operand(operand, &mut before);
        }
        self.after(before, call.ty, |rewriter| {
            let is_new = rewriter.new_local(Type::BOOL);
            let mut statements =
                vec![rewriter.bind(is_new, rewriter.is_running()), rewriter.start_running()];
            for operand in operands.iter_mut().filter(|operand| operand.ty.is_closure()) {
                let id = rewriter.new_local(operand.ty);
                statements.push(rewriter.bind(id, operand));
                *operand = rewriter.local(id);
            }
            let kind = call_of(callee, rewriter.list(&operands));
            let (place, is_new) =
                (rewriter.add_place(destination, wordings), rewriter.local(is_new));
            let step = Resumption::Call { place, is_new, call: rewriter.like(call, kind) };
            statements.push(rewriter.like(call, ExprKind::Resumption(rewriter.arena.alloc(step))));
            rewriter.block(&statements, call.ty)
        })
    }

    /// As [`Self::settled`], for an operand that follows its Vec's storage.
    pub(super) fn settled_operand(
        &mut self,
        node: Node<'a>,
        before: &mut Vec<Node<'a>>,
    ) -> Node<'a> {
        if !self.is_yielding() || !is_fixed_collection(node) {
            return self.settled(node, before);
        }
        let place = self.settled_place(node, before);
        let early = self.hidden(place, String::new(), before);
        self.step(Resumption::Follow { early, place }, node.ty)
    }

    /// The forms that can be put in simpler ones.
    pub(super) fn simplified(&mut self, node: Node<'a>) -> Option<Node<'a>> {
        let mut statements = Vec::new();
        match node.kind {
            ExprKind::Update(&Update { place, setup, current, value }) => {
                let place = self.settled_place(place, &mut statements);
                statements.extend(setup);
                let set = self.like(node, ExprKind::Set(place, value));
                statements.extend([self.bind(current, place), set]);
            }
            ExprKind::Require { test, condition } => {
                let error = Expr { kind: ExprKind::Error(condition), ty: Type::NEVER, ..*node };
                statements.push(self.when(self.not(test), self.arena.alloc(error)));
            }
            _ => {
                let mut children = Vec::new();
                for_each_child(node, |child| children.push(child));
                let index = children.iter().position(|child| is_chosen_closure(child))?;
                return self.with_closure_chosen(node, index, children[index]);
            }
        }
        Some(self.block(&statements, Type::UNIT))
    }

    /// Takes the choice of a closure out of a call, so that the same one can be passed again.
    fn with_closure_chosen(
        &mut self,
        node: Node<'a>,
        index: usize,
        choice: Node<'a>,
    ) -> Option<Node<'a>> {
        let ExprKind::Call(callee, arguments) = node.kind else { return None };
        let mut operands = call_operands(callee, arguments);
        let mut statements = Vec::new();
        for operand in &mut operands[..index] {
            *operand = self.settled_operand(operand, &mut statements);
        }
        let call_with = |closure| {
            operands[index] = closure;
            self.like(node, call_of(callee, self.list(&operands)))
        };
        statements.push(self.distributed(choice, node.ty, call_with)?);
        Some(self.block(&statements, node.ty))
    }

    /// A form that gives a closure, with `call` around each of the closures that it may give.
    fn distributed(
        &self,
        choice: Node<'a>,
        ty: Type,
        mut call: impl FnMut(Node<'a>) -> Node<'a>,
    ) -> Option<Node<'a>> {
        let mut around =
            |result: Node<'a>| if result.ty.is_closure() { call(result) } else { result };
        let kind = match choice.kind {
            ExprKind::If(arms, otherwise) => {
                let arms = Vec::from_iter(arms.iter().map(|&(test, it)| (test, around(it))));
                ExprKind::If(self.list(&arms), around(otherwise))
            }
            ExprKind::Match(subject, arms) => {
                let arms = Vec::from_iter(arms.iter().map(|&(pattern, it)| (pattern, around(it))));
                ExprKind::Match(subject, self.list(&arms))
            }
            // A `defer` there runs before the call.
            ExprKind::Block([earlier @ .., last])
                if !earlier.iter().any(|it| matches!(it.kind, ExprKind::Defer(_))) =>
            {
                ExprKind::Block(self.list(&[earlier, &[around(last)]].concat()))
            }
            _ => return None,
        };
        Some(self.arena.alloc(Expr { kind, ty, position: choice.position }))
    }

    /// The subject is matched once, which binds the pattern's variables in the frame, and the arm is then
    /// found by its places. Only a variable that an edit has added has it matched again.
    pub(super) fn yielding_match(
        &mut self,
        node: Node<'a>,
        subject: Node<'a>,
        arms: &'a [(Pattern<'a>, Node<'a>)],
    ) -> Node<'a> {
        let mut before = Vec::new();
        let subject = match self.is_live() {
            true => self.kept_subject(subject, arms, &mut before),
            false if self.waits(subject) => self.settled_place(subject, &mut before),
            false => subject,
        };
        self.after(before, node.ty, |rewriter| {
            let chosen = rewriter.new_local(Type::I64);
            let (mut statements, mut must_match) = (Vec::new(), vec![rewriter.is_running()]);
            let (mut choices, mut branches) = (Vec::new(), Vec::new());
            for (&(pattern, result), number) in arms.iter().zip(1u32..) {
                let mut bound = Vec::new();
                crate::matching::bound_locals(&pattern, &mut bound);
                let (result, places) = rewriter.yielding_arm(pattern, &bound, result);
                let reserve = |&id: &LocalId| rewriter.step(Resumption::Reserve(id), Type::UNIT);
                statements.extend(bound.iter().map(reserve));
                let mut choice = vec![rewriter.number(number)];
                if rewriter.is_live() {
                    let any_new = Vec::from_iter(bound.iter().map(|&id| rewriter.is_fresh(id)));
                    let tests = [rewriter.heads_for(&places), rewriter.any(&any_new)];
                    must_match
                        .push(rewriter.node(ExprKind::And(rewriter.list(&tests)), Type::BOOL));
                    let is_astray = rewriter.not(rewriter.enters(&places));
                    choice.insert(0, rewriter.when(is_astray, rewriter.give_up_place()));
                }
                choices.push((pattern, rewriter.block(&choice, Type::I64)));
                let numbers = [rewriter.local(chosen), rewriter.number(number)];
                let tests =
                    [rewriter.compare(Comparison::Equal, &numbers), rewriter.heads_for(&places)];
                branches.push((rewriter.any(&tests), result));
            }
            let kind = ExprKind::Match(subject, rewriter.list(&choices));
            let matched = &*rewriter.arena.alloc(Expr { kind, ty: Type::I64, ..*node });
            let values = [matched, rewriter.number(0u32)];
            let choice = rewriter.either(rewriter.any(&must_match), values, Type::I64);
            let (_, last) = branches.pop().expect("a `match` has an arm");
            statements.push(rewriter.bind(chosen, choice));
            statements.push(rewriter.like(node, ExprKind::If(rewriter.list(&branches), last)));
            rewriter.block(&statements, node.ty)
        })
    }

    fn yielding_arm(
        &mut self,
        pattern: Pattern<'a>,
        bound: &[LocalId],
        result: Node<'a>,
    ) -> (Node<'a>, Places) {
        let (scope, landmarks) = (self.scope.len(), self.landmarks.len());
        self.scope.extend(bound);
        bound.iter().for_each(|&id| self.keep_named(id, LocalRole::Variable, None));
        self.note_arm(pattern);
        let (rewritten, places) = self.with_places(result);
        self.scope.truncate(scope);
        self.landmarks.truncate(landmarks);
        let shown = bound.iter().map(|&id| self.step(Resumption::Keep(id, None), Type::UNIT));
        (self.block(&Vec::from_iter(shown.chain([rewritten])), result.ty), places)
    }
}

/// The function, if that is a value, and then the arguments.
fn call_operands<'a>(callee: Callee<'a>, arguments: &[Node<'a>]) -> Vec<Node<'a>> {
    let function = if let Callee::Value(value) = callee { Some(value) } else { None };
    function.into_iter().chain(arguments.iter().copied()).collect()
}

/// The inverse of [`call_operands`].
pub(super) fn call_of<'a>(callee: Callee<'a>, operands: &'a [Node<'a>]) -> ExprKind<'a> {
    match callee {
        Callee::Value(_) => ExprKind::Call(Callee::Value(operands[0]), &operands[1..]),
        Callee::Function(_) | Callee::C { .. } => ExprKind::Call(callee, operands),
    }
}

/// Whether a node is a closure that some code picks among others.
fn is_chosen_closure(node: Node<'_>) -> bool {
    node.ty.is_closure() && !super::operands::is_plain_closure(node)
}
