//! The two cases in which live code is lowered with less than all the effort.

use std::sync::{Mutex, MutexGuard};

use flan_check::tree::{Body, ExprKind, Node};
use flan_check::walk::{for_each_child, for_each_detached};
use flan_check::{DefId, DefKind, Definition};

use crate::{Calls, Lowering};

#[derive(Default)]
pub enum Effort {
    #[default]
    Full,
    /// A function with a loop is *deferred*: it is lowered once, as written, and gets no vectors. That
    /// takes half the time, and the session builds it again before it can run.
    Deferring(Deferred),
    /// No code is made. It is only found what each body calls.
    CallsOnly,
}

/// The functions that have been deferred.
#[derive(Default)]
pub struct Deferred(Mutex<Vec<DefId>>);

impl Lowering<'_> {
    pub fn with_effort(mut self, effort: Effort) -> Self {
        self.effort = effort;
        self
    }

    fn deferrals(&self) -> Option<MutexGuard<'_, Vec<DefId>>> {
        match &self.effort {
            Effort::Deferring(Deferred(all)) => Some(all.lock().expect("noting does not panic")),
            Effort::Full | Effort::CallsOnly => None,
        }
    }

    pub fn deferred(&self) -> Vec<DefId> {
        self.deferrals().map(|all| all.clone()).unwrap_or_default()
    }

    #[inline]
    pub fn is_deferred(&self, id: DefId) -> bool {
        self.deferrals().is_some_and(|all| all.contains(&id))
    }

    /// Defers a body if that is allowed and worth it, and tells whether it did.
    pub(super) fn defer(&self, definition: &Definition, body: &Body<'_>) -> bool {
        let defers =
            matches!(self.effort, Effort::Deferring(_)) && self.can_defer(definition, body);
        if defers {
            self.deferrals().expect("it is deferring").push(definition.id);
        }
        defers
    }

    /// A second build of a function that has frames or stored values to move would cost more than it saves.
    fn can_defer(&self, definition: &Definition, body: &Body<'_>) -> bool {
        let is_plain = definition.kind == DefKind::Function
            && self.signature(definition.id).variables.is_empty();
        let is_suspended = || {
            let calls = Calls::of(definition.id, body, self);
            calls.wait(&self.waiters) || calls.can_yield(&self.waiters)
        };
        is_plain && count_loops(body.code.body).is_some_and(|count| count > 0) && !is_suspended()
    }
}

/// How many loops a tree has. Absent if some of the code is cut out into functions of its own.
fn count_loops(node: Node<'_>) -> Option<usize> {
    let mut count = Some(usize::from(matches!(node.kind, ExprKind::Loop(_))));
    for_each_detached(node, |_| count = None);
    for_each_child(node, |child| count = count.and_then(|it| Some(it + count_loops(child)?)));
    count
}
