//! Keeps track of which functions can reach `(frame-boundary)`. Those are lowered so that their
//! frames can take changes, and so must be lowered again when a callee starts or ceases to.

use std::sync::Arc;

use flan_check::{DefId, ModuleId, Program};
use flan_lower::{Calls, Waiters};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::front::Front;

/// The calls of some definitions, and which functions can wait once they are installed.
#[derive(Clone, Default)]
pub(super) struct CallGraph {
    pub calls: FxHashMap<DefId, Calls>,
    /// Those of each instance of a generic, by its type arguments as they are written.
    instances: FxHashMap<(DefId, String), Calls>,
    pub waiters: Arc<Waiters>,
}

/// A guess, from its text, at whether any of a program's functions can wait or yield.
pub(super) fn may_wait(program: &Program) -> bool {
    let mut own = program.sources().filter(|&(_, module)| module != ModuleId::PRELUDE);
    own.any(|(source, _)| ["(frame-boundary", "(yield"].iter().any(|it| source.text.contains(it)))
}

impl CallGraph {
    /// What `front` changes of this graph. Also gives the callers of whatever starts or ceases to wait.
    ///
    /// Only a change to which functions can wait costs more than its own size.
    pub fn revised(
        &self,
        program: &Program,
        front: &Front<'_>,
        evaluated: &Calls,
    ) -> (Self, Vec<DefId>) {
        // A function that an expression has spawned or stored may be called for ever.
        let mut by_expressions = self.calls.get(&DefId::EXPRESSION).cloned().unwrap_or_default();
        by_expressions.extend(evaluated);
        let mut calls = FxHashMap::from_iter([(DefId::EXPRESSION, by_expressions)]);
        let mut instances = FxHashMap::default();
        for item in &front.items {
            let (id, Some(own)) = (item.instance.definition, item.calls.as_deref()) else {
                continue;
            };
            let is_generic = !item.instance.arguments.is_empty();
            if is_generic {
                let names = item.instance.arguments.iter().map(|ty| format!("{ty:#} "));
                instances.insert((id, names.collect()), own.clone());
            }
            // A generic has other instances, which may not be among these.
            let others = self.calls.get(&id).filter(|_| is_generic);
            calls.entry(id).or_insert_with(|| others.cloned().unwrap_or_default()).extend(own);
        }
        if calls.iter().all(|(id, new)| self.waiters.outlast(self.calls.get(id), new)) {
            return (Self { calls, instances, waiters: self.waiters.clone() }, Vec::new());
        }
        let is_left = |id: &DefId| !calls.contains_key(id) && program.get(*id).is_some();
        let all = || calls.iter().chain(self.calls.iter().filter(|(id, _)| is_left(id)));
        let waiters = Waiters::among(all().map(|(_, calls)| calls));
        let wrong = all().filter(|(_, calls)| calls.tell_apart(&self.waiters, &waiters));
        let mut wrong = Vec::from_iter(wrong.map(|(&id, _)| id));
        wrong.sort_unstable();
        (Self { calls, instances, waiters: Arc::new(waiters) }, wrong)
    }

    /// Whether some local may have to be converted, which takes a migration.
    pub fn has_locals_retyped_by(&self, revision: &Self) -> bool {
        // One instance's locals say nothing of another's.
        let generics = FxHashSet::from_iter(revision.instances.keys().map(|&(id, _)| id));
        let plain = revision.calls.iter().filter(|(id, _)| !generics.contains(id));
        let plain = plain.filter_map(|(id, new)| Some((self.calls.get(id)?, new)));
        let instances = revision.instances.iter();
        let instances = instances.filter_map(|(key, new)| Some((self.instances.get(key)?, new)));
        plain.chain(instances).any(|(old, new)| new.retypes_a_local_of(old))
    }

    pub fn apply(&mut self, revision: Self) {
        self.calls.extend(revision.calls);
        self.instances.extend(revision.instances);
        self.waiters = revision.waiters;
    }
}
