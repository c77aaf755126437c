//! Lowers a small function's tree in place of its call.
//!
//! A live build inlines here, and not in the optimiser, so that the callee's locals and lines go in its
//! caller's frame record like any others.

use flan_check::tree::{Body, ExprKind, Instance, LoopId, Node};
use flan_check::walk::{for_each_child, for_each_detached};
use flan_check::{DefKind, Definition, Type};
use flan_optimize::Context;
use flan_plugin_api::ir::{SymbolId, Value};
use flan_syntax::{Bump, Position};
use rustc_hash::FxHashMap;

use super::guards::Premise;
use super::pace::{Findings, INLINED_NODES_IN_LOOP, Pace, Pacer};
use super::smooth::Style;
use crate::control::Join;
use crate::emit::{Address, Lowerer, Operand};
use crate::records::ShownCall;
use crate::ssa::{Diverged, Flow, Label};
use crate::{Key, Lowering, Target};

/// The longest chain of inlined calls.
const MAX_HEIGHT: u32 = 12;
/// A definition with more text than this is not checked again just to find it too large.
const MAX_TEXT_BYTES: usize = 6000;
/// A larger local or temporary would take its room in every frame of a caller that recurses.
const MAX_VALUE_BYTES: u32 = 1024;

/// The functions that one thread has looked at for inlining, within one [`Lowering`].
pub struct Inlinees<'t> {
    arena: &'t Bump,
    known: FxHashMap<Instance, Option<Inlinee<'t>>>,
}

pub(super) struct Inlinee<'t> {
    definition: &'t Definition,
    body: Body<'t>,
    pub pace: Pace,
    /// Those of its own loops that may give up.
    unbounded: Vec<LoopId>,
    /// The length of its longest chain of calls, itself included.
    height: u32,
}

/// A search has gone down a chain that is too long for the function that it began at.
struct TooHigh;

impl<'t> Inlinees<'t> {
    /// `arena` keeps their trees.
    pub fn new(arena: &'t Bump) -> Self {
        Self { arena, known: FxHashMap::default() }
    }

    pub(super) fn get(&self, instance: Instance) -> Option<&Inlinee<'t>> {
        self.known.get(&instance)?.as_ref()
    }

    /// Looks at all that `user` mentions. The answers do not depend on what was asked before.
    pub fn prepare(
        &mut self,
        lowering: &Lowering<'t>,
        user: &Definition,
        uses: &[(Instance, Position)],
    ) {
        let is_live = matches!(lowering.target, Target::Live(_));
        if is_live && !lowering.debug && user.module != flan_check::ModuleId::PRELUDE {
            for &(used, _) in uses {
                if let Err(TooHigh) = self.look_at(lowering, used, MAX_HEIGHT) {
                    self.known.insert(used, None);
                }
            }
        }
    }

    /// The same for code that runs once, which inlines only in its loops.
    pub fn prepare_expression(
        &mut self,
        lowering: &Lowering<'t>,
        user: &Definition,
        body: &Body<'_>,
        uses: &[(Instance, Position)],
    ) {
        if repeats(body.code.body) {
            self.prepare(lowering, user, uses);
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
        // A function that leads back to this one finds that it cannot be inlined, which is true of both.
        self.known.insert(instance, None);
        let may_be_inlined = (lowering.may_assume() || lowering.in_prelude(definition.id))
            && definition.text().len() <= MAX_TEXT_BYTES;
        if !may_be_inlined {
            return Ok(());
        }
        let analysis = lowering.program.check(definition, instance.arguments, self.arena);
        let Some(body) =
            analysis.body.filter(|body| pace(lowering, None, definition, body).is_some())
        else {
            return Ok(());
        };
        let mut height = 1;
        for &(used, _) in &analysis.uses {
            self.look_at(lowering, used, room).inspect_err(|_| _ = self.known.remove(&instance))?;
            height = height.max(self.get(used).map_or(0, |callee| callee.height + 1));
        }
        let pace = pace(lowering, Some(self), definition, &body).filter(|_| height <= MAX_HEIGHT);
        self.known.insert(
            instance,
            pace.map(|(pace, unbounded)| Inlinee { definition, body, pace, unbounded, height }),
        );
        Ok(())
    }
}

/// Whether some part of a node may run more often than the node does.
fn repeats(node: Node<'_>) -> bool {
    let mut found = matches!(node.kind, ExprKind::Loop(_));
    for_each_detached(node, |_| found = true);
    for_each_child(node, |child| found = found || repeats(child));
    found
}

fn makes_large_value(node: Node<'_>) -> bool {
    let mut found = !node.is_place() && node.ty.size() > MAX_VALUE_BYTES;
    for_each_child(node, |child| found = found || makes_large_value(child));
    found
}

/// That of a body which is smooth, and small enough to be inlined somewhere. Also gives
/// its loops that may give up.
fn pace(
    lowering: &Lowering<'_>,
    inlinees: Option<&Inlinees<'_>>,
    definition: &Definition,
    body: &Body<'_>,
) -> Option<(Pace, Vec<LoopId>)> {
    let has_large_local = body.locals.iter().any(|local| local.ty.size() > MAX_VALUE_BYTES);
    if has_large_local || makes_large_value(body.code.body) {
        return None;
    }
    let (locals, findings) = (&body.locals[..], &mut Findings::default());
    let mut pacer = Pacer {
        lowering,
        inlinees,
        locals,
        findings,
        in_loop: true,
        is_callee: true,
        in_prelude: lowering.in_prelude(definition.id),
        runs_once: false,
        can_wait: false,
    };
    let pace = pacer.of(body.code.body)?;
    let fits = pace.nodes <= INLINED_NODES_IN_LOOP && !(pace.may_give_up && pace.has_effects);
    fits.then(|| (pace, std::mem::take(&mut findings.unbounded)))
}

/// A call whose callee is being lowered in its place.
pub(crate) struct InlinedCall {
    pub shown: ShownCall,
    pub position: Position,
    /// Whether the record shows its locals.
    pub has_locals: bool,
    /// The callee, unless it is the prelude's.
    symbol: Option<SymbolId>,
    unbounded: Vec<LoopId>,
    /// Where its `return`s meet.
    join: Join,
}

impl<'a> Lowerer<'_, 'a> {
    /// Emits a call of a function whose operands are ready, if it is to be inlined.
    pub fn inlined_call(
        &mut self,
        call: Node<'a>,
        instance: Instance,
        operands: &[Operand],
        destination: Option<Address>,
    ) -> Option<Flow<Operand>> {
        let lower = |lowerer: &mut Self, destination| match lowerer.current.style {
            Style::Smooth { .. } => lowerer.inline(call, instance, operands, destination),
            Style::AsWritten | Style::Searching => {
                lowerer.mark(call.position);
                let result =
                    lowerer.call_instance(instance, operands, call.ty, call.position, destination);
                if call.ty == Type::NEVER { Err(lowerer.unreachable()) } else { Ok(result) }
            }
        };
        match self.current.style {
            Style::AsWritten => None,
            Style::Smooth { .. } => Some(lower(self, destination)),
            // Its operands were not smooth, or it may give up. The optimiser does as well with the
            // prelude's loops, which have no polls.
            Style::Searching => {
                let pace = self.pacer().of_callee(instance);
                let pace = pace.filter(|pace| pace.needs_guard || !pace.may_give_up)?;
                Some(self.smooth_value(pace, call.ty, destination, lower))
            }
        }
    }

    fn inline(
        &mut self,
        call: Node<'a>,
        instance: Instance,
        operands: &[Operand],
        destination: Option<Address>,
    ) -> Flow<Operand> {
        let inlinee = self.inlinees.and_then(|all| all.get(instance));
        let Inlinee { definition, body, pace, unbounded, .. } =
            inlinee.expect("smooth code has no other call");
        let is_users = !self.lowering.in_prelude(instance.definition);
        if is_users {
            self.premises.push(Premise::of_definition(instance.definition));
        }
        if self.current.inlined.is_empty() {
            self.inlined_nodes += pace.nodes;
        }
        let site = (!is_users).then(|| self.site(call.position));
        let (join, has_locals) = (self.start_join(call.ty, destination), is_users && pace.can_fail);
        let shown = ShownCall {
            name: has_locals.then(|| self.lowering.shown_name(instance)),
            site: self.shown_site(call.position),
            outer_locals: self.shown_locals(),
            entry: None,
        };
        let symbol = has_locals.then(|| self.symbol(Key::Body(instance)));
        let (position, unbounded) = (call.position, unbounded.clone());
        self.current.inlined.push(InlinedCall {
            shown,
            position,
            has_locals,
            symbol,
            unbounded,
            join,
        });

        let caller = (self.definition, self.locals, self.rewritten.take(), self.current.site);
        let homes = std::mem::replace(&mut self.homes, vec![Default::default(); body.locals.len()]);
        let conversions = std::mem::take(&mut self.current.conversions);
        (self.definition, self.locals, self.current.site) = (Some(*definition), &body.locals, site);
        self.scope(|lowerer| {
            for (&local, value) in body.code.parameters.iter().zip(operands) {
                lowerer.bind_in_place(local, value.clone());
            }
            lowerer.arm(&join, body.code.body)
        });
        (self.definition, self.locals, self.rewritten, self.current.site) = caller;
        (self.homes, self.current.conversions) = (homes, conversions);
        self.current.inlined.pop();
        self.end_join(join)
    }

    /// Where a loop goes if it gives up, if it is one that may.
    pub fn way_to_give_up(&self, repeated: LoopId) -> Option<Label> {
        let Style::Smooth { as_written } = self.current.style else { return None };
        as_written.filter(|_| {
            self.current.inlined.last().is_some_and(|it| it.unbounded.contains(&repeated))
        })
    }

    /// Emits a `return`, if it is an inlined function's.
    pub fn inlined_return(&mut self, value: Node<'a>) -> Option<Diverged> {
        let join = self.current.inlined.last()?.join;
        Some(self.arm(&join, value))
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
