//! Keeps track of whose code holds another function's body or a constant's value, and rebuilds it once
//! a change has outdated that.
//!
//! Such code is guarded, so meanwhile it is right and only slower. Rebuilding it is therefore no part
//! of the change, which costs the same however many have inlined what it replaces. It is a *refresh*
//! of its own, made when the daemon is idle.
//!
//! A change to a program that is running no code may likewise *defer* the inlining and the vectors of its
//! own functions. Those are rebuilt by a refresh, or by the next request that runs code if that is sooner.

use std::collections::BTreeSet;
use std::sync::Arc;

use flan_check::{Batch, DefId, DefKind, Program};
use flan_lower::{Holder, Lowering, Premise, Puns};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Live;
use super::installed::Installed;
use super::transaction::Transaction;

/// How many functions one refresh rebuilds. A request that comes meanwhile waits for it.
const REFRESHED_WHEN_IDLE: usize = 200;
/// How many a request that runs code rebuilds first, so that what was just changed runs at full speed.
const REFRESHED_BEFORE_RUNNING: usize = 16;
/// How many can be deferred at once. Such a request rebuilds them all besides.
const MOST_DEFERRED: usize = 16;

#[derive(Default)]
pub(super) struct Guarded {
    /// What each function's latest code counts on.
    premises: FxHashMap<DefId, Vec<Premise>>,
    /// The same, by premise.
    dependants: FxHashMap<Premise, FxHashSet<DefId>>,
    /// The functions whose guards are set, or that were deferred.
    slow: BTreeSet<DefId>,
    deferred: BTreeSet<DefId>,
    puns: Arc<Puns>,
    /// Those that any code has stored numbers in, counting on `puns`.
    holders: FxHashMap<Holder, Premise>,
}

/// What a staged change does to that.
#[derive(Default)]
pub(super) struct GuardedUpdate {
    /// The premises that it makes untrue.
    pub broken: Vec<Premise>,
    rebuilt: BTreeSet<DefId>,
    deferred: Vec<DefId>,
    premises: Vec<(DefId, Premise)>,
    puns: Arc<Puns>,
    holders: FxHashMap<Holder, Premise>,
}

impl Guarded {
    /// Works out what a change does, and lets its stores count on what is then known of puns.
    pub fn revised(
        &self,
        transaction: &Transaction,
        lowerings: &mut [&mut Lowering<'_>],
    ) -> GuardedUpdate {
        let (rebuilt, puns) = (transaction.batch.outdated.clone(), self.puns.clone());
        let changed = rebuilt.iter().filter(|id| !transaction.refreshed.contains(id));
        let broken = changed.map(|&id| Premise::of_definition(id)).collect();
        let mut update = GuardedUpdate { broken, rebuilt, puns, ..GuardedUpdate::default() };
        lowerings.iter().for_each(|lowering| lowering.add_puns(&mut update.puns));
        if !Arc::ptr_eq(&update.puns, &self.puns) {
            let is_new = |holder| update.puns.reach(holder) && !self.puns.reach(holder);
            let punned = self.holders.iter().filter(|&(&holder, _)| is_new(holder));
            update.broken.extend(punned.map(|(_, &premise)| premise));
        }
        for lowering in lowerings {
            update.deferred.extend(lowering.deferred());
            let holders = lowering.mark_stores_beside(&update.puns).into_iter();
            update.holders.extend(holders.map(|holder| (holder, lowering.premise_of(holder))));
            // A refresh must not run an initialiser or an expression again.
            let is_function = |id| {
                id != DefId::EXPRESSION && lowering.program.definition(id).kind == DefKind::Function
            };
            for (id, premises) in lowering.premises().filter(|&(id, _)| is_function(id)) {
                update.premises.extend(premises.iter().map(|&premise| (id, premise)));
            }
        }
        update
    }

    pub fn apply(&mut self, update: GuardedUpdate) {
        for id in &update.rebuilt {
            self.settle(*id);
            for premise in self.premises.remove(id).unwrap_or_default() {
                self.dependants.entry(premise).and_modify(|all| _ = all.remove(id));
            }
        }
        for premise in &update.broken {
            self.slow.extend(self.dependants.remove(premise).unwrap_or_default());
        }
        for (id, premise) in update.premises {
            if self.dependants.entry(premise).or_default().insert(id) {
                self.premises.entry(id).or_default().push(premise);
            }
        }
        self.slow.extend(&update.deferred);
        self.deferred.extend(update.deferred);
        self.holders.extend(update.holders);
        self.puns = update.puns;
    }

    /// Notes that a function is no longer to be rebuilt.
    fn settle(&mut self, id: DefId) {
        self.slow.remove(&id);
        self.deferred.remove(&id);
    }

    /// Whether some function would be left slow by this change.
    pub fn has_slow_code_after(&self, update: &GuardedUpdate) -> bool {
        !update.deferred.is_empty()
            || self.slowed_by(update.broken.iter().copied()).any(|id| !update.rebuilt.contains(&id))
    }

    /// The functions that would be slow if these premises were untrue too, some more than once.
    fn slowed_by(&self, broken: impl Iterator<Item = Premise>) -> impl Iterator<Item = DefId> {
        let dependants = broken.filter_map(|premise| self.dependants.get(&premise)).flatten();
        dependants.chain(&self.slow).copied()
    }

    /// Forgets those of the first slow functions that the program no longer has.
    fn drop_deleted(&mut self, program: &Program, count: usize) {
        let is_deleted = |id: &DefId| {
            !program.replaced().contains_key(id)
                && program.get(*id).is_none_or(|found| found.kind != DefKind::Function)
        };
        let deleted = Vec::from_iter(self.slow.iter().take(count).copied().filter(is_deleted));
        deleted.into_iter().for_each(|id| self.settle(id));
    }
}

impl Live {
    fn runs_code(&self, batch: &Batch) -> bool {
        self.restarts_main || batch.forms.iter().any(|form| !form.expressions.is_empty())
    }

    /// Whether none of a change's functions can run before there has been time to build them again.
    pub(super) fn may_defer(&self, transaction: &Transaction) -> bool {
        let Transaction { batch, is_refresh, manifest, .. } = transaction;
        let is_function = |id: &DefId| self.program.definition(*id).kind == DefKind::Function;
        // A global's initialiser, or a new field's default, could call them.
        self.is_idle
            && !(*is_refresh || manifest.is_some() || self.runs_code(batch))
            && self.installed.guarded.deferred.len() + batch.outdated.len() <= MOST_DEFERRED
            && batch.outdated.iter().all(is_function)
    }

    /// Adds to a change the slow functions that it is to rebuild as well.
    pub(super) fn add_refreshed(&mut self, transaction: &mut Transaction) {
        let Transaction { batch, is_refresh, refreshed, moved, .. } = transaction;
        let is_global = |id: &DefId| self.program.definition(*id).kind.is_global();
        let may_run_deferred =
            !self.installed.guarded.deferred.is_empty() && batch.outdated.iter().any(is_global);
        let most = match (*is_refresh, may_run_deferred || self.runs_code(batch)) {
            (true, _) => REFRESHED_WHEN_IDLE,
            (false, true) => REFRESHED_BEFORE_RUNNING,
            (false, false) => return,
        };
        let (Installed { guarded, call_graph, .. }, program) = (&mut self.installed, &self.program);
        guarded.drop_deleted(program, most);
        let slow = guarded.slowed_by(batch.outdated.iter().map(|&id| Premise::of_definition(id)));
        let is_wanted = |id: &DefId| {
            !batch.outdated.contains(id)
                && program.get(*id).is_some_and(|it| it.kind == DefKind::Function)
        };
        // Moving a waiting frame takes longer, and a request does not wait for that frame's work.
        let is_urgent = |id: &DefId| {
            *is_refresh || !call_graph.calls.get(id).is_some_and(|it| it.wait(&call_graph.waiters))
        };
        let slow = slow.filter(is_wanted).filter(is_urgent).take(most);
        let slow =
            BTreeSet::from_iter(slow.chain(guarded.deferred.iter().copied().filter(is_wanted)));
        batch.outdated.extend(&slow);
        moved.extend(&slow);
        refreshed.extend(slow);
    }

    /// Leaves those functions slow, since they cannot be built again. A macro that reads a file may be why.
    pub(super) fn give_up_refreshing(&mut self, transaction: &Transaction) {
        transaction.refreshed.iter().for_each(|&id| self.installed.guarded.settle(id));
    }
}
