//! Lets live code run as a plain build's does, between the places where it can stop and go on.
//!
//! Code is *smooth* if it soon ends, and nothing in it can wait for a change: it may fail, but it never
//! polls, and each function that it calls can be inlined (`pace`). Such code may take the program to be
//! as it was compiled, if it first asks the definition's guard whether that is still so:
//!
//! ```text
//! (if outdated?  ; set by a change to `scale`, or to `gravity`
//!   (scale gravity dt)  ; as written: a load of the constant, and a call through a cell
//!   (V2 (* 0.0 dt) (* -9.8 dt)))
//! ```
//!
//! So a frame that outlives a change calls the new body, whatever kept it running, and no version of any
//! function is ever wrong. One that is outdated is only slower, until the session rebuilds it.
//!
//! Each largest smooth piece gets one guard, so no code is lowered more than twice. `strips` cuts a
//! long loop into smooth pieces.
//!
//! Code that is not smooth is *rough*. `inline` says how a rough function is inlined all the same.

use flan_check::Type;
use flan_check::tree::{ExprKind, LocalId, Node};

use super::pace::Pace;
use crate::emit::{Address, Lowerer, Operand};
use crate::ssa::{Diverged, Flow, Label, Values};

/// How the code at hand is being lowered.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Style {
    /// Each call is a call, and in a build that polls, each turn of a loop does.
    #[default]
    AsWritten,
    /// Likewise, but for the smooth pieces that are still to be found in it.
    Searching,
    /// It is smooth. Only under a guard may it count on what a change could alter.
    Smooth { is_guarded: bool },
}

impl<'a> Lowerer<'_, 'a> {
    /// How a function of the current definition starts out.
    pub fn first_style(&self) -> Style {
        let is_users = self.is_live() && self.definition.is_some() && !self.in_prelude();
        let is_deferred = self.definition.is_some_and(|it| self.lowering.is_deferred(it.id));
        let may_search = !self.lowering.debug && !self.lowers_resumable_forms() && !is_deferred;
        if is_users && may_search { Style::Searching } else { Style::AsWritten }
    }

    #[inline]
    pub fn is_guarded(&self) -> bool {
        self.current.style == Style::Smooth { is_guarded: true }
    }

    /// Whether a node is smooth, and will be lowered so.
    pub fn is_smooth(&mut self, node: Node<'a>) -> bool {
        self.current.style == Style::Searching && self.pace_of([node]).is_some()
    }

    pub fn in_style<T>(&mut self, style: Style, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.current.style, style);
        let conversions = self.current.conversions.len();
        let result = lower(self);
        // The same nodes may be lowered again.
        self.current.conversions.truncate(conversions);
        self.current.style = outer;
        result
    }

    /// Emits smooth code by `lower`, which ends in jumps. If it needs a guard, it does so twice.
    pub fn guarded(&mut self, pace: Pace, lower: impl Fn(&mut Self) -> Diverged) -> Diverged {
        match (pace.needs_guard, self.may_inline_more()) {
            (false, _) => self.in_style(Style::Smooth { is_guarded: false }, lower),
            (true, true) => self.under_guard(Style::Smooth { is_guarded: true }, lower),
            (true, false) => self.in_style(Style::AsWritten, lower),
        }
    }

    /// Emits code in this style if the guard holds, and as it is written if not.
    pub(super) fn under_guard(
        &mut self,
        style: Style,
        lower: impl Fn(&mut Self) -> Diverged,
    ) -> Diverged {
        if self.current.ssa.facts.guard_holds {
            return self.in_style(style, lower);
        }
        let (outdated, is_rough) = (self.label(), style == Style::Searching);
        if self.unless_outdated(outdated, is_rough).is_ok() {
            self.current.ssa.facts.guard_holds = true;
            self.in_style(style, &lower);
        }
        let was_cold = std::mem::replace(&mut self.current.ssa.is_cold, true);
        if self.reach(outdated).is_ok() {
            if is_rough {
                self.count_real_call();
            }
            self.in_style(Style::AsWritten, &lower);
        }
        self.current.ssa.is_cold = was_cold;
        Diverged
    }

    /// The value of smooth code that `lower` emits.
    pub fn smooth_value(
        &mut self,
        pace: Pace,
        ty: Type,
        destination: Option<Address>,
        lower: impl Fn(&mut Self, Option<Address>) -> Flow<Operand>,
    ) -> Flow<Operand> {
        if !pace.needs_guard {
            return self.in_style(Style::Smooth { is_guarded: false }, |it| lower(it, destination));
        }
        let join = self.start_join(ty, destination);
        self.guarded(pace, |lowerer| match lower(lowerer, join.memory) {
            Ok(value) => lowerer.jump_with(join.label, value.scalars()),
            Err(diverged) => diverged,
        });
        self.end_join(join)
    }

    /// The pace of a node, if it is smooth and is worth lowering as one piece.
    #[inline]
    pub fn smooth_piece(&mut self, node: Node<'a>) -> Option<Pace> {
        let may_be_piece = self.current.style == Style::Searching
            && !node.is_place()
            // A `let` outlasts its node, and a conversion may be made again by its parent.
            && !matches!(node.kind, ExprKind::Let(..) | ExprKind::Implicit(_) | ExprKind::Bits(_));
        may_be_piece.then(|| self.pace_of([node]))?
    }

    /// Lowers a block's statements, with one guard for each run of smooth ones.
    pub fn statements(&mut self, mut rest: &[Node<'a>]) -> Flow<()> {
        if self.current.style != Style::Searching {
            return rest.iter().try_for_each(|statement| self.discard(statement));
        }
        while let Some((first, others)) = rest.split_first() {
            let (mut pace, mut count) = (Pace::default(), 0);
            while let Some(longer) = rest.get(count).and_then(|it| pace.then(self.pace_in_run(it)?))
            {
                (pace, count) = (longer, count + 1);
            }
            if count == 0 {
                self.discard(first)?;
                rest = others;
            } else {
                self.smooth_run(&rest[..count], pace)?;
                rest = &rest[count..];
            }
        }
        Ok(())
    }

    /// The two copies of a run meet with the values of its locals, which therefore have no address.
    fn pace_in_run(&mut self, statement: Node<'a>) -> Option<Pace> {
        let is_fit = bound_by(statement).is_none_or(|local| self.fits_variables(local));
        is_fit.then(|| self.pace_of([statement]))?
    }

    fn smooth_run(&mut self, run: &[Node<'a>], pace: Pace) -> Flow<()> {
        if !pace.needs_guard {
            return self.in_style(Style::Smooth { is_guarded: false }, |it| it.statements(run));
        }
        let bound = || run.iter().filter_map(|statement| bound_by(statement));
        let after = self.label();
        self.guarded(pace, |lowerer| {
            lowerer.scope(|lowerer| match lowerer.statements(run) {
                Ok(()) => lowerer.jump_with_locals(after, bound()),
                Err(diverged) => diverged,
            })
        });
        let mut values = self.current.ssa.place(after, false)?.into_iter();
        for local in bound() {
            let scalars = self.scratch.scalars(self.locals[local.index()].ty).expect("it fits");
            self.bind(local, Operand::Scalars(values.by_ref().take(scalars.len()).collect()));
        }
        Ok(())
    }

    fn jump_with_locals(&mut self, to: Label, locals: impl Iterator<Item = LocalId>) -> Diverged {
        let mut values = Values::new();
        for local in locals {
            let place = self.local_place(local);
            values.extend_from_slice(self.read(&place, self.locals[local.index()].ty).scalars());
        }
        self.jump_with(to, &values)
    }
}

fn bound_by(statement: Node<'_>) -> Option<LocalId> {
    if let ExprKind::Let(local, _) = statement.kind { Some(local) } else { None }
}
