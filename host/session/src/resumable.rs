//! Gives a whole program its resumable forms, once every body has been lowered as usual.
//!
//! Only then is it known which functions can reach a `(yield)`. Their trees are gone, so they are checked
//! again. No others are, and a program with no `(yield)` stops at the first line.

use flan_check::tree::Instance;
use flan_check::{DefId, ModuleId};
use flan_lower::{Calls, Lowering, Scratch, Waiters};
use flan_syntax::{Bump, Diagnostic};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::front::Front;
use crate::workers;

/// How many bodies a thread takes at a time.
const PIECE: usize = 64;

impl Front<'_> {
    pub fn lower_resumable_forms(&self, lowering: &Lowering<'_>) -> Result<(), Vec<Diagnostic>> {
        if lowering.yielders().next().is_none() {
            return Ok(());
        }
        let (calls, waiters) = self.find_yielders(lowering);
        let yields = |instance: &Instance| match calls.get(&instance.definition) {
            Some(calls) => calls.can_yield(&waiters),
            None => lowering.passes_on_yields(*instance, &waiters),
        };
        let instances = Vec::from_iter(self.instances().filter(yields));
        let errors = workers::map(instances.chunks(PIECE).collect(), |instances| {
            let mut scratch = Scratch::default();
            let lowered = self.with_bodies(instances, |instance, body| {
                lowering.lower_resumable(instance, body, &waiters, None, &mut scratch)
            });
            Vec::from_iter(lowered.into_iter().filter_map(Result::err).map(|error| *error))
        });
        let errors = errors.concat();
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    fn instances(&self) -> impl Iterator<Item = Instance> {
        self.built(|_| true).map(|item| item.instance)
    }

    fn with_bodies<T>(
        &self,
        instances: &[Instance],
        mut visit: impl FnMut(Instance, &flan_check::tree::Body<'_>) -> T,
    ) -> Vec<T> {
        let results = instances.iter().filter_map(|&instance| {
            let (definition, arena) = (self.program.definition(instance.definition), Bump::new());
            let body = self.program.check(definition, instance.arguments, &arena).body?;
            Some(visit(instance, &body))
        });
        results.collect()
    }

    /// The calls of every definition of the user's that might reach a `(yield)`, and those that can.
    fn find_yielders(&self, lowering: &Lowering<'_>) -> (FxHashMap<DefId, Calls>, Waiters) {
        let mut users = FxHashMap::<DefId, Vec<DefId>>::default();
        for item in &self.items {
            for used in &item.uses {
                users.entry(used.definition).or_default().push(item.instance.definition);
            }
        }
        let mut calls = FxHashMap::<DefId, Calls>::default();
        let mut add_with_users = |mut waiting: Vec<DefId>| {
            let mut new = FxHashSet::default();
            while let Some(id) = waiting.pop() {
                let is_own = self.program.definition(id).module != ModuleId::PRELUDE;
                if is_own && !calls.contains_key(&id) && new.insert(id) {
                    waiting.extend(users.remove(&id).unwrap_or_default());
                }
            }
            let instances =
                Vec::from_iter(self.instances().filter(|it| new.contains(&it.definition)));
            let found = workers::map(instances.chunks(PIECE).collect(), |instances| {
                self.with_bodies(instances, |instance, body| {
                    (instance.definition, Calls::of(instance.definition, body, lowering))
                })
            });
            found
                .into_iter()
                .flatten()
                .for_each(|(id, own)| calls.entry(id).or_default().extend(&own));
            Waiters::among(calls.values())
        };
        let mut waiters = add_with_users(lowering.yielders().collect());
        if waiters.any_value_yields() {
            waiters = add_with_users(lowering.value_callers().collect());
        }
        (calls, waiters)
    }
}
