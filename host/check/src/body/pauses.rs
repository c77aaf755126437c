//! Keeps a live function's locals in its frame where it is likely to be found stopped and to go on, so
//! that the break loop can assign them.
//!
//! Such a *pause* is a `restart-case`, or a call of `sleep-ms` or `read-line`. Each costs far more than a
//! load. But a local that is also used in a loop with no pause stays in registers.

use rustc_hash::FxHashSet;

use crate::checker::Checker;
use crate::tree::{Callee, ExprKind, LocalId, Node};
use crate::walk::for_each_child;
use crate::{Definition, ModuleId, Program};

fn is_pausing(function: &Definition) -> bool {
    function.module == ModuleId::PRELUDE && matches!(function.name.text(), "sleep-ms" | "read-line")
}

/// The locals that a body mentions.
struct Uses<'p> {
    program: &'p Program,
    in_busy_loops: FxHashSet<LocalId>,
    others: Vec<LocalId>,
}

impl Uses<'_> {
    /// Tells whether there is a pause within `node`.
    fn visit(&mut self, node: Node<'_>) -> bool {
        let earlier = self.others.len();
        let mut pauses = match node.kind {
            ExprKind::Call(Callee::Function(callee), _) => {
                is_pausing(self.program.definition(callee.definition))
            }
            ExprKind::Catch(_, clauses) => clauses.iter().any(|clause| clause.restart.is_some()),
            ExprKind::FrameBoundary => true,
            ExprKind::Local(local) => {
                self.others.push(local);
                false
            }
            _ => false,
        };
        for_each_child(node, |child| pauses |= self.visit(child));
        if matches!(node.kind, ExprKind::Loop(_)) && !pauses {
            self.in_busy_loops.extend(self.others.drain(earlier..));
        }
        pauses
    }
}

impl Checker<'_> {
    #[inline]
    pub(super) fn note_call_of(&mut self, callee: &Definition) {
        if self.is_live() && is_pausing(callee) {
            self.note_pause();
        }
    }

    pub(super) fn note_pause(&mut self) {
        if self.is_live() && !self.is_shipped() {
            let in_scope = Vec::from_iter(self.body.locals_in_scope());
            self.body.paused.extend(in_scope);
        }
    }

    /// Comes once the whole of `body` has been checked.
    pub(super) fn expose_paused_locals(&mut self, body: Node<'_>) {
        if self.body.paused.is_empty() || !self.errors.is_empty() {
            return;
        }
        let mut uses =
            Uses { program: self.program, in_busy_loops: FxHashSet::default(), others: Vec::new() };
        uses.visit(body);
        for id in self.body.paused.iter().filter(|id| !uses.in_busy_loops.contains(id)) {
            // It is as if a closure assigned it.
            let local = &mut self.body.locals[id.index()];
            local.captured |= local.writable;
            local.assigned |= local.writable;
        }
    }
}
