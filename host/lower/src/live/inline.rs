//! Lowers a function's tree, or a closure's, in place of its call.
//!
//! A live build inlines here, and not in the optimiser, so that the callee's locals and lines go in its
//! caller's frame record like any others.
//!
//! Smooth code inlines all its calls, under the one guard. Any other call that is inlined asks the guard
//! itself, and the callee is then searched for smooth pieces, as if it were being compiled. So it may poll
//! and call, and be found stopped, and is to the agent a frame that runs that version of the callee.
//!
//! A closure that is smooth is *known* to the functions that it is inlined with, and their calls of it are
//! inlined too. Its value is made only if some copy of the code calls it as written.

use flan_check::tree::{self, Callee, ExprKind, Instance, Local, LocalId, Node};
use flan_check::{Definition, Type};
use flan_optimize::Context;
use flan_plugin_api::ir::{SymbolId, Value};
use flan_runtime::agent::frame_abi::Version;
use flan_syntax::Position;

use super::guards::Premise;
use super::inlinees::Inlinee;
use super::pace::{Findings, Pace};
use super::smooth::Style;
use crate::Key;
use crate::control::Join;
use crate::emit::{Address, Lowerer, Operand};
use crate::frames::Home;
use crate::records::{Birthplace, EarlyExit, ShownCall};
use crate::ssa::{Diverged, Flow, Label};
use crate::waiting::Rewritten;

/// Once inlining has made so many nodes of one definition, the rest of it is lowered as it is written.
const MAX_INLINED_NODES: u32 = 20_000;
/// Once it has made so many of one call, no more rough functions are inlined within that.
const MAX_NODES_OF_CALL: u32 = 1000;

/// What a lowerer keeps track of in order to inline.
#[derive(Default)]
pub(crate) struct InliningState<'a> {
    /// The definition, and then each function that is being inlined. The entry at `current` is blank:
    /// its parts are swapped into the lowerer's own fields, where all other code looks for them.
    sources: Vec<Source<'a>>,
    current: SourceId,
    /// The function that the current source is, unless it is the definition.
    inlinee: Option<&'a Inlinee<'a>>,
    /// The current source's locals that are known closures.
    closures: Vec<(LocalId, KnownCode<'a>)>,
    /// How many nodes it has added to the definition.
    nodes: u32,
}

#[derive(Clone, Copy, Default)]
struct SourceId(usize);

/// A checked function, and how far lowering has got with it. A closure's body is part of one.
#[derive(Default)]
struct Source<'a> {
    definition: Option<&'a Definition>,
    inlinee: Option<&'a Inlinee<'a>>,
    locals: &'a [Local],
    rewritten: Option<&'a Rewritten<'a>>,
    homes: Vec<Home>,
    findings: Findings,
    closures: Vec<(LocalId, KnownCode<'a>)>,
}

/// What a call is known to run.
#[derive(Clone, Copy)]
enum KnownCode<'a> {
    Function(Instance),
    Closure(&'a tree::Function<'a>, SourceId, Birthplace),
}

/// That a call is to be inlined, and how.
pub(crate) struct InliningPlan<'a> {
    code: KnownCode<'a>,
    way: Way<'a>,
}

enum Way<'a> {
    /// The call is part of smooth code.
    Within,
    /// The callee is smooth, though the operands are not.
    Smooth(Pace),
    Rough,
    /// The function calls itself, and only this is inlined.
    Exit(EarlyExit<'a>),
}

/// Where the value of a call goes.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Value(Join),
    /// It is a test, and these are the labels for true and for false.
    Branch(Label, Label),
}

/// A call whose callee is being lowered in its place.
pub(crate) struct InlinedCall {
    pub shown: ShownCall,
    pub position: Position,
    /// What names the callee in a backtrace, if the record shows it and its locals.
    pub symbol: Option<SymbolId>,
    /// Absent for a closure.
    instance: Option<Instance>,
    outcome: Outcome,
    /// How many nodes inlining had added before it.
    nodes_before: u32,
}

impl<'a> Lowerer<'_, 'a> {
    #[inline]
    pub fn plan_to_inline(
        &mut self,
        callee: Callee<'a>,
        arguments: &[Node<'a>],
    ) -> Option<InliningPlan<'a>> {
        let (code, way) = match (self.current.style, callee) {
            (Style::AsWritten, _) | (_, Callee::C { .. }) => return None,
            (Style::Smooth { .. }, Callee::Function(it)) => (KnownCode::Function(it), Way::Within),
            (Style::Smooth { .. }, Callee::Value(closure)) => {
                (self.known_code(closure).expect("smooth code has no other call"), Way::Within)
            }
            (Style::Searching, Callee::Value(_)) => return None,
            (Style::Searching, Callee::Function(instance)) => {
                let way = self.pacer().of_callee(instance, arguments).map(Way::Smooth);
                let is_rough = way.is_none() && self.inlines_rough(instance, arguments);
                let way = way.or(is_rough.then_some(Way::Rough));
                (
                    KnownCode::Function(instance),
                    way.or_else(|| self.own_exit(instance).map(Way::Exit))?,
                )
            }
        };
        Some(InliningPlan { code, way })
    }

    pub(super) fn may_inline_more(&self) -> bool {
        self.inlining.nodes <= MAX_INLINED_NODES
    }

    fn inlines_rough(&mut self, instance: Instance, arguments: &[Node<'a>]) -> bool {
        let Some(callee) = self.inlinees.and_then(|all| all.get_chosen(instance)) else {
            return false;
        };
        let inlined = &self.current.inlined;
        let spent = inlined.first().map_or(0, |call| self.inlining.nodes - call.nodes_before);
        let fits = self.may_inline_more()
            && spent <= MAX_NODES_OF_CALL
            && inlined.iter().all(|call| call.instance != Some(instance));
        fits && match callee.takes_closure() {
            true => (callee.closure_parameters())
                .all(|(index, _)| self.pacer().of_closure(arguments[index]).is_some()),
            false => !self.current.loops.is_empty(),
        }
    }

    /// The early exit of a callee, if that is the function at hand.
    fn own_exit(&self, instance: Instance) -> Option<EarlyExit<'a>> {
        (self.definition?.id == instance.definition && self.may_inline_more()).then_some(())?;
        let callee = self.inlinees?.get(instance).filter(|it| !it.takes_closure())?;
        EarlyExit::of(&callee.body.code, &callee.body.locals)
    }

    pub fn inlined_value(
        &mut self,
        plan: &InliningPlan<'a>,
        call: Node<'a>,
        arguments: &[Node<'a>],
        destination: Option<Address>,
    ) -> Flow<Operand> {
        let operands = self.arguments(arguments, true)?;
        let join = self.start_join(call.ty, destination);
        self.follow_plan(
            plan,
            EvaluatedCall { node: call, arguments, operands: &operands },
            join.into(),
        );
        self.end_join(join)
    }

    /// As [`Self::branch`], for a call. The callee's own tests then jump straight to the labels.
    pub fn inlined_branch(
        &mut self,
        plan: &InliningPlan<'a>,
        call: Node<'a>,
        arguments: &[Node<'a>],
        outcome: Outcome,
    ) -> Diverged {
        self.releasing(|lowerer| {
            let Ok(operands) = lowerer.arguments(arguments, true) else { return Diverged };
            lowerer.follow_plan(
                plan,
                EvaluatedCall { node: call, arguments, operands: &operands },
                outcome,
            )
        })
    }

    fn follow_plan(
        &mut self,
        plan: &InliningPlan<'a>,
        call: EvaluatedCall<'_, 'a>,
        outcome: Outcome,
    ) -> Diverged {
        let lower = |lowerer: &mut Self| match (plan.code, lowerer.current.style) {
            (KnownCode::Function(instance), Style::AsWritten) => {
                lowerer.call_as_written(instance, call, outcome)
            }
            (KnownCode::Function(instance), _) => {
                lowerer.inline_function(instance, None, call, outcome)
            }
            (KnownCode::Closure(code, source, born), _) => {
                lowerer.inline_closure(code, (source, born), call, outcome)
            }
        };
        match (&plan.way, plan.code) {
            (Way::Smooth(pace), _) => self.guarded(*pace, lower),
            (Way::Rough, KnownCode::Function(it)) if !self.lowering.in_prelude(it.definition) => {
                self.under_guard(Style::Searching, lower)
            }
            (&Way::Exit(exit), KnownCode::Function(instance)) => {
                let calls = self.label();
                if self.current.ssa.facts.guard_holds || self.unless_outdated_to(calls).is_ok() {
                    self.in_style(Style::AsWritten, |lowerer| {
                        lowerer.inline_function(instance, Some((exit, calls)), call, outcome)
                    });
                }
                self.reach(calls)
                    .map_or(Diverged, |()| self.call_as_written(instance, call, outcome))
            }
            (Way::Within | Way::Rough | Way::Exit(_), _) => lower(self),
        }
    }

    /// As [`Self::unless_outdated`], for a label that usual code jumps to as well.
    fn unless_outdated_to(&mut self, otherwise: Label) -> Flow<()> {
        let (holds, outdated) = (self.label(), self.label());
        if self.unless_outdated(outdated, false).is_ok() {
            self.jump(holds);
        }
        if self.current.ssa.place(outdated, true).is_ok() {
            self.jump(otherwise);
        }
        self.reach(holds)
    }

    fn call_as_written(
        &mut self,
        callee: Instance,
        call: EvaluatedCall<'_, 'a>,
        to: Outcome,
    ) -> Diverged {
        let &tree::Expr { ty, position, .. } = call.node;
        let destination = if let Outcome::Value(join) = to { join.memory } else { None };
        self.mark(position);
        let result = self.call_instance(callee, call.operands, ty, position, destination);
        match to {
            _ if ty == Type::NEVER => self.unreachable(),
            Outcome::Value(join) => self.jump_with(join.label, result.scalars()),
            Outcome::Branch(yes, no) => self.current.ssa.branch(result.scalars()[0], yes, no),
        }
    }

    /// With an `exit`, only that is inlined, and the rest is a jump to its label.
    fn inline_function(
        &mut self,
        instance: Instance,
        exit: Option<(EarlyExit<'a>, Label)>,
        call: EvaluatedCall<'_, 'a>,
        to: Outcome,
    ) -> Diverged {
        let callee = self.inlinees.and_then(|all| all.get(instance)).expect("it is an inlinee");
        let is_users = !self.lowering.in_prelude(instance.definition);
        self.premises.extend(is_users.then(|| Premise::of_definition(instance.definition)));
        let is_rough = self.current.style == Style::Searching;
        let can_stop =
            is_rough || callee.takes_closure() || callee.pace.is_none_or(|it| it.can_fail);
        let mut inlined = self.start_inlined(call.node, to);
        inlined.instance = Some(instance);
        if is_users && can_stop && exit.is_none() {
            inlined.symbol = Some(self.symbol(Key::Body(instance)));
            inlined.shown.name = Some(self.lowering.shown_name(instance));
            inlined.shown.version = is_rough.then(|| self.version_of(callee));
        }
        let site = (!is_users).then(|| self.site(call.node.position));
        let source = self.source_of(callee, call.arguments);
        self.inlining.nodes += callee.nodes;

        let sources = &mut self.inlining.sources;
        sources.resize_with(sources.len().max(1), Source::default);
        let id = SourceId(sources.len());
        sources.push(source);
        let code = &callee.body.code;
        self.lower_inlined(inlined, (id, site), code, call.operands, |lowerer| match exit {
            Some((exit, stays)) => lowerer.unless_staying(exit, stays).map(|()| exit.result),
            None => Ok(code.body),
        });
        let done = self.inlining.sources.pop().expect("it was pushed");
        self.premises.extend(done.findings.constants.into_iter().map(Premise::of_definition));
        Diverged
    }

    fn inline_closure(
        &mut self,
        code: &tree::Function<'a>,
        (source, born): (SourceId, Birthplace),
        call: EvaluatedCall<'_, 'a>,
        to: Outcome,
    ) -> Diverged {
        let mut inlined = self.start_inlined(call.node, to);
        let inlinee = match source.0 == self.inlining.current.0 {
            true => self.inlining.inlinee,
            false => self.inlining.sources[source.0].inlinee,
        };
        let owner = inlinee.map_or(self.outermost, |it| self.symbol(Key::Body(it.instance)));
        // Code that is cut out is numbered from 1, so this symbol is only ever a name.
        inlined.symbol = Some(self.symbol(Key::Nested(owner, 0)));
        inlined.shown.name = Some(format!("fn in {}", self.lowering.shown_owner(owner)));
        inlined.shown.enclosing = Some(self.way_to(born));
        self.lower_inlined(inlined, (source, None), code, call.operands, |_| Ok(code.body));
        Diverged
    }

    /// A call that is no part of any backtrace, so far.
    fn start_inlined(&mut self, call: Node<'a>, outcome: Outcome) -> InlinedCall {
        let (position, nodes_before) = (call.position, self.inlining.nodes);
        let (site, outer_locals) = (self.shown_site(position), self.shown_locals());
        let shown = ShownCall {
            name: None,
            version: None,
            enclosing: None,
            site,
            outer_locals,
            entry: None,
        };
        InlinedCall { shown, position, symbol: None, instance: None, outcome, nodes_before }
    }

    /// A function that is about to be inlined, with the closures among its arguments known.
    fn source_of(&mut self, callee: &'a Inlinee<'a>, arguments: &[Node<'a>]) -> Source<'a> {
        let mut source = Source {
            definition: Some(callee.definition),
            inlinee: Some(callee),
            locals: &callee.body.locals,
            homes: vec![Home::default(); callee.body.locals.len()],
            ..Source::default()
        };
        for (index, local) in callee.closure_parameters() {
            source.closures.push((local, self.known_code(arguments[index]).expect("it is smooth")));
            if self.current.style == Style::Searching {
                let pace = self.pacer().of_closure(arguments[index]).expect("it is smooth");
                source.findings.closures.insert(local, pace);
            }
        }
        source
    }

    /// `site` is that of the user's call, if the code is the prelude's. Once the parameters are bound,
    /// `start` gives the node whose value is the call's.
    fn lower_inlined(
        &mut self,
        call: InlinedCall,
        (source, site): (SourceId, Option<Value>),
        code: &tree::Function<'a>,
        operands: &[Operand],
        start: impl FnOnce(&mut Self) -> Flow<Node<'a>>,
    ) {
        let (outcome, caller) = (call.outcome, self.inlining.current);
        self.current.inlined.push(call);
        self.enter_source(source);
        let outer_site = std::mem::replace(&mut self.current.site, site);
        let conversions = std::mem::take(&mut self.current.conversions);
        self.scope(|lowerer| {
            for (&local, value) in code.parameters.iter().zip(operands) {
                lowerer.bind_in_place(local, value.clone());
            }
            start(lowerer).map_or(Diverged, |result| lowerer.conclude(outcome, result))
        });
        (self.current.site, self.current.conversions) = (outer_site, conversions);
        self.enter_source(caller);
        self.current.inlined.pop();
    }

    fn enter_source(&mut self, id: SourceId) {
        let left = std::mem::replace(&mut self.inlining.current, id);
        for SourceId(index) in [left, id].into_iter().filter(|_| left.0 != id.0) {
            use std::mem::swap;
            let InliningState { sources, inlinee, closures, .. } = &mut self.inlining;
            let source = &mut sources[index];
            swap(&mut source.definition, &mut self.definition);
            swap(&mut source.inlinee, inlinee);
            swap(&mut source.locals, &mut self.locals);
            swap(&mut source.rewritten, &mut self.rewritten);
            swap(&mut source.homes, &mut self.homes);
            swap(&mut source.findings, &mut self.findings);
            swap(&mut source.closures, closures);
        }
    }

    fn conclude(&mut self, outcome: Outcome, result: Node<'a>) -> Diverged {
        match outcome {
            Outcome::Value(join) => self.arm(&join, result),
            Outcome::Branch(on_true, on_false) => self.branch(result, on_true, on_false),
        }
    }

    /// Emits a `return`, if it is an inlined function's.
    pub fn inlined_return(&mut self, value: Node<'a>) -> Option<Diverged> {
        let outcome = self.current.inlined.last()?.outcome;
        Some(self.conclude(outcome, value))
    }

    fn known_code(&self, closure: Node<'a>) -> Option<KnownCode<'a>> {
        if let ExprKind::Lambda(code) = closure.kind {
            return Some(KnownCode::Closure(code, self.inlining.current, self.birthplace()));
        }
        if let ExprKind::Function(instance) = closure.kind {
            return Some(KnownCode::Function(instance));
        }
        let ExprKind::Local(local) = closure.kind else { return None };
        self.inlining.closures.iter().find(|known| known.0 == local).map(|known| known.1)
    }

    /// Comes after a `let` has given a closure a name, which it keeps.
    pub fn note_named_closure(&mut self, local: LocalId, closure: Node<'a>) {
        if self.current.style == Style::Searching
            && let Some(pace) = self.pacer().of_closure(closure)
        {
            let code = self.known_code(closure).expect("it is smooth");
            self.inlining.closures.push((local, code));
            self.findings.closures.insert(local, pace);
        }
    }

    /// Smooth code inlines every call of a closure, so any value stands for one.
    pub fn needless_closure(&mut self) -> Option<Operand> {
        matches!(self.current.style, Style::Smooth { .. })
            .then(|| Operand::pair(self.null(), self.null()))
    }

    /// Each module has its own copies of the prelude's functions. This one must have those that inlined
    /// code calls, though the definition does not mention them.
    #[inline]
    pub fn note_callee(&mut self, callee: Instance) {
        if self.inlining.inlinee.is_some() && self.lowering.in_prelude(callee.definition) {
            self.scratch.called_by_inlinees.push(callee);
        }
    }

    /// The function that the code at hand was written in, and its version, if that is not the definition.
    pub(super) fn inlined_owner(&self) -> Option<(Instance, Version)> {
        self.inlining.inlinee.map(|it| (it.instance, self.version_of(it)))
    }

    fn version_of(&self, callee: &Inlinee<'_>) -> Version {
        let Inlinee { instance, body, .. } = callee;
        let assumptions = self.lowering.assumptions_of(Some(*instance), &body.mentions);
        Version { key: self.lowering.cell_key(*instance), assumptions }
    }

    /// The names of the inlined calls around here, for the backtrace of a program that nobody attends.
    pub fn inlined_frames(&mut self) -> Value {
        let callees = self.current.inlined.iter().rev().filter_map(|call| call.symbol);
        match callees.fold(None, |inner, it| Some(self.lowering.inlined_frames(inner, it))) {
            Some(names) => self.symbol_address(names),
            None => self.null(),
        }
    }
}

/// A call whose arguments have been evaluated.
#[derive(Clone, Copy)]
struct EvaluatedCall<'c, 'a> {
    node: Node<'a>,
    arguments: &'c [Node<'a>],
    operands: &'c [Operand],
}

impl From<Join> for Outcome {
    fn from(join: Join) -> Self {
        Self::Value(join)
    }
}
