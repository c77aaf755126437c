//! Finds the functions that live code may inline, and keeps their trees.
//!
//! A small function that is smooth (see `smooth`) is inlined wherever it fits. A *rough* one, which has a
//! loop with no bound or makes a call, is inlined only where that is likely to pay: in a loop, or
//! where it is given a closure. Those are chosen for each definition, within a budget, so that a change
//! to one function never checks much of the program again.

use std::rc::Rc;

use flan_check::tree::{Analysis, Body, Callee, ExprKind, Instance, Node};
use flan_check::walk::{for_each_child, for_each_detached};
use flan_check::{DefKind, Definition, ModuleId};
use flan_syntax::{Bump, Diagnostic, Position};
use rustc_hash::{FxHashMap, FxHashSet};

use super::movable::movable_nodes;
use super::pace::{Findings, INLINED_NODES_IN_LOOP, Pace, Pacer};
use crate::{Effort, Lowering};

/// The longest chain of inlined calls of smooth functions.
const MAX_HEIGHT: u32 = 12;
/// A definition with more text than this is not checked again just to find it too large.
const MAX_TEXT_BYTES: usize = 6000;
/// The most nodes of a rough function that is inlined, with the smooth ones that it inlines.
const MAX_ROUGH_NODES: u32 = 500;
/// No more rough functions are looked into for one definition, once those so far have this many nodes.
const ROUGH_NODES_SEARCHED: u32 = 2000;

/// The functions that one thread has looked at for inlining, within one [`Lowering`].
pub struct Inlinees<'t> {
    arena: &'t Bump,
    checked: FxHashMap<Instance, Checked<'t>>,
    known: FxHashMap<Instance, Option<Inlinee<'t>>>,
    /// The rough ones that the definition at hand may inline.
    chosen: FxHashSet<Instance>,
}

/// An [`Analysis`] that serves a function's own code and its callers' alike.
#[derive(Clone)]
pub struct Checked<'t> {
    pub body: Option<Rc<Body<'t>>>,
    pub uses: Vec<(Instance, Position)>,
    pub errors: Vec<Diagnostic>,
}

pub(crate) struct Inlinee<'t> {
    pub(super) instance: Instance,
    pub(super) definition: &'t Definition,
    pub(super) body: Rc<Body<'t>>,
    uses: Vec<Instance>,
    /// Its own, without those of what it calls.
    pub(super) nodes: u32,
    /// Absent if it is rough. Any closure that it takes counts as doing nothing.
    pub(super) pace: Option<Pace>,
    /// The length of its longest chain of smooth calls, itself included.
    height: u32,
}

/// A search has gone down a chain that is too long for the function that it began at.
struct TooHigh;

impl Lowering<'_> {
    /// Whether trees are inlined. In any other build that is the optimiser's work.
    fn inlines(&self) -> bool {
        self.is_live() && !self.debug && !matches!(self.effort, Effort::CallsOnly)
    }
}

impl<'t> Inlinees<'t> {
    /// `arena` keeps their trees.
    pub fn new(arena: &'t Bump) -> Self {
        Self {
            arena,
            checked: FxHashMap::default(),
            known: FxHashMap::default(),
            chosen: FxHashSet::default(),
        }
    }

    /// Checks a function once and keeps its tree, if it is one that may be inlined.
    pub fn check(&mut self, lowering: &Lowering<'t>, instance: Instance) -> Option<&Checked<'t>> {
        let definition = lowering.program.definition(instance.definition);
        let may_be_inlined = lowering.inlines()
            && definition.kind == DefKind::Function
            && (lowering.in_prelude(definition.id) || lowering.may_assume())
            && definition.text().len() <= MAX_TEXT_BYTES
            && !lowering.can_be_suspended(definition.id);
        may_be_inlined.then(|| {
            &*self.checked.entry(instance).or_insert_with(|| {
                let Analysis { body, uses, errors } =
                    lowering.program.check(definition, instance.arguments, self.arena);
                Checked { body: body.map(Rc::new), uses, errors }
            })
        })
    }

    pub(super) fn get(&self, instance: Instance) -> Option<&Inlinee<'t>> {
        self.known.get(&instance)?.as_ref()
    }

    /// A function that is worth inlining in the definition at hand, even where it is rough.
    pub(super) fn get_chosen(&self, instance: Instance) -> Option<&Inlinee<'t>> {
        self.get(instance).filter(|_| self.chosen.contains(&instance))
    }

    /// Looks at all that `user` mentions. The answers do not depend on what was asked before.
    pub fn prepare(
        &mut self,
        lowering: &Lowering<'t>,
        user: &Definition,
        body: &Body<'_>,
        uses: &[(Instance, Position)],
    ) {
        self.chosen.clear();
        // An expression runs once, and inlines only in its loops.
        let may_gain = || user.kind != DefKind::Expression || repeats(body.code.body);
        let may_inline = lowering.inlines() && user.module != ModuleId::PRELUDE && may_gain();
        if !may_inline || lowering.defer(user, body) {
            return;
        }
        uses.iter().for_each(|&(used, _)| self.look_from(lowering, used));
        let mut wanted = Vec::new();
        add_hot_callees(body.code.body, false, &mut wanted);
        wanted.retain(|callee| callee.definition != user.id);
        self.choose(lowering, wanted);
    }

    fn look_from(&mut self, lowering: &Lowering<'t>, root: Instance) {
        if let Err(TooHigh) = self.look_at(lowering, root, MAX_HEIGHT) {
            self.known.insert(root, None);
        }
    }

    fn look_at(
        &mut self,
        lowering: &Lowering<'t>,
        instance: Instance,
        room: u32,
    ) -> Result<(), TooHigh> {
        let definition = lowering.program.definition(instance.definition);
        if definition.kind != DefKind::Function || self.known.contains_key(&instance) {
            return Ok(());
        }
        let room = room.checked_sub(1).ok_or(TooHigh)?;
        // A function that leads back to this one finds that it is rough, which is true of both.
        self.known.insert(instance, None);
        let checked = self.check(lowering, instance);
        let Some(mut inlinee) = checked.and_then(|it| Inlinee::new(lowering, instance, it)) else {
            return Ok(());
        };
        inlinee.pace = inlinee.pace_among(lowering, None);
        if inlinee.pace.is_some() && !inlinee.uses.is_empty() {
            let below = self.look_below(lowering, &inlinee, room);
            let below = below.inspect_err(|_| _ = self.known.remove(&instance))?;
            inlinee.height += below.unwrap_or(0);
            inlinee.pace = below.and_then(|_| inlinee.pace_among(lowering, Some(self)));
        }
        self.known.insert(instance, (inlinee.height <= MAX_HEIGHT).then_some(inlinee));
        Ok(())
    }

    /// Looks at what a function calls, and gives the greatest height among those. It gives up once the
    /// function cannot be smooth, or else a look at `main`'s callees would check the whole program again.
    fn look_below(
        &mut self,
        lowering: &Lowering<'t>,
        caller: &Inlinee<'t>,
        room: u32,
    ) -> Result<Option<u32>, TooHigh> {
        let (mut height, mut nodes) = (0, 0);
        for &used in &caller.uses {
            self.look_at(lowering, used, room)?;
            let callee = self.get(used);
            height = height.max(callee.map_or(0, |callee| callee.height));
            if !lowering.in_prelude(used.definition) {
                match callee.and_then(|callee| callee.pace) {
                    Some(pace) if nodes + pace.nodes <= INLINED_NODES_IN_LOOP => {
                        nodes += pace.nodes
                    }
                    _ => return Ok(None),
                }
            }
        }
        Ok(Some(height))
    }

    /// Chooses among the `wanted` functions, and then among those that they call.
    fn choose(&mut self, lowering: &Lowering<'t>, mut wanted: Vec<Instance>) {
        let (mut next, mut searched, mut seen) = (0, 0, FxHashSet::default());
        while let Some(&instance) = wanted.get(next).filter(|_| searched < ROUGH_NODES_SEARCHED) {
            next += 1;
            let may_gain = |callee: &&Inlinee<'_>| callee.may_gain_if_rough(lowering);
            let Some(callee) = self.get(instance).filter(may_gain) else { continue };
            if !seen.insert(instance) {
                continue;
            }
            searched += callee.nodes;
            callee.uses.clone().into_iter().for_each(|used| self.look_from(lowering, used));
            let callee = self.get(instance).expect("it was there");
            if callee.is_worth_inlining(lowering, self) {
                add_hot_callees(callee.body.code.body, true, &mut wanted);
                self.chosen.insert(instance);
            }
        }
    }
}

impl<'t> Inlinee<'t> {
    /// The function, if it is small and its code could run in another's frame.
    fn new(lowering: &Lowering<'t>, instance: Instance, checked: &Checked<'t>) -> Option<Self> {
        let definition = lowering.program.definition(instance.definition);
        let (body, in_prelude) = (checked.body.clone()?, lowering.in_prelude(definition.id));
        let nodes = movable_nodes(&body, in_prelude).filter(|&it| it <= INLINED_NODES_IN_LOOP)?;
        let uses = checked.uses.iter().map(|&(used, _)| used);
        let is_function = |used: &Instance| {
            lowering.program.definition(used.definition).kind == DefKind::Function
        };
        let uses = uses.filter(is_function).collect();
        Some(Self { instance, definition, body, uses, nodes, pace: None, height: 1 })
    }

    /// Its parameters that are closures, each with its index.
    pub(super) fn closure_parameters(
        &self,
    ) -> impl Iterator<Item = (usize, flan_check::tree::LocalId)> {
        let parameters = self.body.code.parameters.iter().copied().enumerate();
        parameters.filter(|(_, local)| self.body.locals[local.index()].ty.is_closure())
    }

    pub(super) fn takes_closure(&self) -> bool {
        self.closure_parameters().next().is_some()
    }

    /// What finds the pace of its code.
    pub(super) fn pacer<'p>(
        &'p self,
        lowering: &'p Lowering<'p>,
        inlinees: Option<&'p Inlinees<'t>>,
        findings: &'p mut Findings,
    ) -> Pacer<'p, 't> {
        Pacer {
            lowering,
            inlinees,
            locals: &self.body.locals,
            findings,
            in_loop: true,
            in_prelude: lowering.in_prelude(self.definition.id),
            runs_once: false,
            can_wait: false,
        }
    }

    fn pace_among(&self, lowering: &Lowering<'_>, inlinees: Option<&Inlinees<'t>>) -> Option<Pace> {
        let mut findings = Findings::default();
        findings.closures.extend(self.closure_parameters().map(|(_, it)| (it, Pace::default())));
        let pace = self.pacer(lowering, inlinees, &mut findings).of(self.body.code.body)?;
        (pace.nodes <= INLINED_NODES_IN_LOOP).then_some(pace)
    }

    /// The optimiser inlines the prelude's functions itself, but not the user's code that they call.
    fn may_gain_if_rough(&self, lowering: &Lowering<'_>) -> bool {
        let is_users = |it: &Instance| !lowering.in_prelude(it.definition);
        let leads_to_users = is_users(&self.instance) || self.uses.iter().any(is_users);
        self.nodes <= MAX_ROUGH_NODES
            && (self.takes_closure() || (self.pace.is_none() && leads_to_users))
    }

    /// Beside a loop whose own turns are rough, the cost of a call is lost.
    fn is_worth_inlining(&self, lowering: &Lowering<'_>, inlinees: &Inlinees<'t>) -> bool {
        let callees = self.uses.iter().filter_map(|&used| inlinees.get(used)?.pace);
        let nodes = self.nodes + callees.map(|pace| pace.nodes).sum::<u32>();
        let mut findings = Findings::default();
        let mut pacer = self.pacer(lowering, Some(inlinees), &mut findings);
        nodes <= MAX_ROUGH_NODES
            && !self.uses.contains(&self.instance)
            && (self.takes_closure() || has_only_smooth_turns(self.body.code.body, &mut pacer))
    }
}

fn has_only_smooth_turns(node: Node<'_>, pacer: &mut Pacer<'_, '_>) -> bool {
    if let ExprKind::Loop(repeated) = node.kind {
        return pacer.of_turn(repeated).is_some();
    }
    let mut holds = true;
    for_each_child(node, |child| holds = holds && has_only_smooth_turns(child, pacer));
    holds
}

/// Adds the functions that are called in a loop, or with a closure.
fn add_hot_callees(node: Node<'_>, in_loop: bool, into: &mut Vec<Instance>) {
    if let ExprKind::Call(Callee::Function(instance), arguments) = node.kind
        && (in_loop || arguments.iter().any(|argument| argument.ty.is_closure()))
    {
        into.push(instance);
    }
    let in_loop = in_loop || matches!(node.kind, ExprKind::Loop(_));
    for_each_child(node, |child| add_hot_callees(child, in_loop, into));
    for_each_detached(node, |body| add_hot_callees(body, false, into));
}

/// Whether some part of a node may run more often than the node does.
fn repeats(node: Node<'_>) -> bool {
    let mut found = matches!(node.kind, ExprKind::Loop(_));
    for_each_detached(node, |_| found = true);
    for_each_child(node, |child| found = found || repeats(child));
    found
}
