//! Lets a live function take a trivial early exit before it opens its record or polls.
//!
//! About half the calls of a tree recursion only test their arguments and return. The test is made once
//! more in its usual place, where the optimiser knows its outcome.

use flan_check::tree::{self, ExprKind, Local, LocalId, Node};
use flan_check::walk::for_each_child;

use crate::emit::{Lowerer, Operand};
use crate::frames::Frame;
use crate::live::Style;
use crate::ssa::{Flow, Label};
use crate::stops::{Stops, stops};

/// If `test` comes out as `outcome`, the function returns `result`. Neither can stop.
#[derive(Clone, Copy)]
pub(crate) struct EarlyExit<'a> {
    test: Node<'a>,
    outcome: bool,
    pub result: Node<'a>,
}

impl<'a> EarlyExit<'a> {
    /// The one that a function starts with. It needs no frame, so none of its parameters is in one.
    pub fn of(code: &tree::Function<'a>, locals: &[Local]) -> Option<Self> {
        let is_framed = |local: &LocalId| locals[local.index()].captured;
        early_exit(code.body, true).filter(|_| !code.parameters.iter().any(is_framed))
    }
}

/// The exit that a node starts with. If the node `is_last`, its value is the function's.
fn early_exit(node: Node<'_>, is_last: bool) -> Option<EarlyExit<'_>> {
    if let ExprKind::Block(&[first, ref rest @ ..]) = node.kind {
        return early_exit(first, is_last && rest.is_empty());
    }
    let ExprKind::If(&[(test, then), ref later @ ..], otherwise) = node.kind else { return None };
    (stops(test) == Stops::Never && !writes(test)).then_some(())?;
    let exits = |&(_, result): &(bool, Node<'_>)| {
        (is_last || returns(result)) && stops(result) == Stops::Never
    };
    let arms = [Some((true, then)), later.is_empty().then_some((false, otherwise))];
    let (outcome, result) = arms.into_iter().flatten().find(exits)?;
    Some(EarlyExit { test, outcome, result })
}

fn returns(node: Node<'_>) -> bool {
    if let ExprKind::Block(&[.., last]) = node.kind {
        return returns(last);
    }
    matches!(node.kind, ExprKind::Return(_))
}

/// Whether a node that cannot stop does more than give a value.
fn writes(node: Node<'_>) -> bool {
    let mut found =
        matches!(node.kind, ExprKind::Set(..) | ExprKind::Combine(..) | ExprKind::Return(_));
    for_each_child(node, |child| found = found || writes(child));
    found
}

impl<'a> Lowerer<'_, 'a> {
    /// Comes after a function's parameters, and before its frame is started.
    pub fn early_exit(&mut self, code: tree::Function<'a>, parameters: &[Operand]) {
        // A closure would need its frame to reach the locals around it.
        let may_gain = self.current.stops == Stops::Anywhere
            && self.first_style() == Style::Searching
            && self.current.activation.is_none()
            && self.frames.is_empty();
        let Some(exit) = may_gain.then(|| EarlyExit::of(&code, self.locals)).flatten() else {
            return;
        };
        self.frames.push(Frame::new(code.result, None));
        for (&local, value) in code.parameters.iter().zip(parameters) {
            self.bind_in_place(local, value.clone());
        }
        let stays = self.label();
        if self.unless_staying(exit, stays).is_ok() {
            self.return_node(exit.result);
        }
        self.frames.pop();
        self.reach(stays).ok();
    }

    /// Goes on if the exit is taken, and otherwise jumps.
    pub fn unless_staying(&mut self, exit: EarlyExit<'a>, stays: Label) -> Flow<()> {
        let (truth, leaves) = (self.scalar(exit.test)?, self.label());
        match exit.outcome {
            true => self.current.ssa.branch(truth, leaves, stays),
            false => self.current.ssa.branch(truth, stays, leaves),
        };
        self.reach(leaves)
    }
}
