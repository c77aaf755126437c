//! One try at a migration. It changes nothing that the program can see.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::convert::{Converter, Outcome};
use super::forwards::Forwards;
use super::link::{Link, Links, Parts};
use super::obstacle::{self, Issue, Obstacle};
use super::reach::{Fallback, Reached, Walk};
use super::scope::Scope;
use super::snapshot::Snapshot;
use super::succession::Relabelling;
use super::survey::{Fate, Source, Special, Survey};
use super::types::Pair;
use super::{Migration, Request, Role, Root, Writes, casts, keys, summary};
use crate::native::address::Address;
use crate::storage::{self, Found, Kind, Run, Type};

pub enum Setback {
    Refused(Vec<Obstacle>),
    /// These must start afresh, and then it may succeed.
    Fallbacks(Vec<Fallback>),
}

pub struct Attempt<'a> {
    request: &'a Request<'a>,
    links: Links<'a>,
    /// The link and the fate of each root.
    roots: Vec<Arc<Link>>,
    fates: Vec<Fate>,
    kinds: Vec<(Kind, Arc<Link>)>,
    scope: Scope,
    /// The blocks whose types are in scope.
    runs: Vec<(Run, Arc<Link>)>,
}

fn fate(root: &Root<'_>, link: &Link, has_ended: bool) -> Fate {
    let is_unrelated = !link.is_succession && matches!(link.parts, Parts::Unrelated);
    // A lent block of one kind cannot be given another type where it is.
    let is_retyped_block =
        !link.is_succession && matches!(storage::find(root.address), Found::Block(_));
    match root.role {
        Role::Fixed => Fate::Stays,
        Role::Discarded => Fate::Ends,
        Role::Constant { .. } if link.keeps_bytes => Fate::Stays,
        Role::Constant { destination, .. } => Fate::MovesTo(destination),
        Role::Local { .. } if is_unrelated || has_ended => Fate::Ends,
        Role::Local { destination: Some(destination) } => Fate::MovesTo(destination),
        Role::Global | Role::Local { .. } if link.keeps_bytes && !is_retyped_block => Fate::Stays,
        Role::Global | Role::Local { .. } => Fate::Moves,
    }
}

impl<'a> Attempt<'a> {
    /// `types` has a pair for each root, and `ended` the locals that are to be initialised afresh.
    pub fn new(
        request: &'a Request<'a>,
        mut links: Links<'a>,
        types: &[Pair],
        ended: &FxHashSet<usize>,
        kinds: &[Kind],
    ) -> Self {
        let roots = Vec::from_iter(types.iter().map(|&types| links.of(types)));
        let fates = request.roots.iter().zip(&roots).enumerate();
        let fates = Vec::from_iter(
            fates.map(|(index, (root, link))| fate(root, link, ended.contains(&index))),
        );
        let kinds = Vec::from_iter(kinds.iter().map(|&kind| (kind, links.of_type(kind.ty()))));
        let blocks =
            roots.iter().chain(kinds.iter().map(|(_, link)| link)).map(|link| link.types).collect();
        let displaced = types.iter().zip(&fates).filter(|(_, fate)| **fate != Fate::Stays);
        let displaced = Vec::from_iter(displaced.map(|(types, _)| types.old));
        let scope = Scope::new(&mut links, blocks, &displaced, request);

        let in_scope =
            FxHashMap::from_iter(kinds.iter().filter(|(_, link)| scope.has(link.types)).cloned());
        let runs = storage::runs(&Vec::from_iter(in_scope.keys().copied()));
        let runs = runs.into_iter().map(|run| (run, in_scope[&run.kind].clone())).collect();
        Self { request, links, roots, fates, kinds, scope, runs }
    }

    /// # Safety
    /// As for [`migrate`](super::migrate).
    pub unsafe fn run(mut self) -> Result<Migration, Setback> {
        let mut survey = self.survey().map_err(|size| {
            let reason = format!("would need {size} bytes, which cannot be allocated");
            Setback::Refused(vec![Obstacle {
                path: "a block".into(),
                reason,
                others: 0,
                is_fixed: false,
            }])
        })?;
        let mut converter = Converter::new(self.request, &mut self.links, &self.scope, &survey);
        for (root, link) in self.request.roots.iter().zip(&self.roots) {
            if root.is_fixed() {
                // SAFETY: each root holds a value of its type, as the caller promises.
                converter.fixed(unsafe { Address::new(root.address) }, link);
            }
        }
        let mut outcome = converter.finish();
        // A key's hash may depend on an address that is patched.
        outcome.patches.iter().for_each(|patch| patch.address.write(patch.new));
        let tables = keys::rehash_all(&survey, &self.scope, &mut outcome);
        outcome.patches.iter().for_each(|patch| patch.address.write(patch.old));

        let stranded = casts::stranded(&self.scope.casts, &survey, &mut self.links);
        let has_pools = !stranded.pools.is_empty();
        outcome.issues.extend(stranded.pools);
        self.judge(std::mem::take(&mut outcome.issues), has_pools)?;
        for (index, extent) in outcome.extents.iter().enumerate() {
            if survey.tracts[index].grows && survey.tracts[index].moves() && extent.wanted.is_none()
            {
                survey.drop_copy(index);
            }
        }
        let summary = self.summary(&outcome, &stranded.foreign);
        let (forwards, kept) = Forwards::after(self.request, &survey, &mut self.links);
        let is_at_risk = |index: usize| {
            self.scope.has(self.roots[index].types)
                || self.roots[index].types.old != self.roots[index].types.new
        };
        let snapshot =
            self.request.runs_code.then(|| Snapshot::take(self.request, &survey, is_at_risk));
        let addresses = self.new_addresses(&survey);
        let changes =
            Vec::from_iter(self.links.succession.changes.iter().map(|&types| self.links.of(types)));
        let relabelling = Relabelling::new(&changes);
        let writes = Writes { patches: outcome.patches, tables, forwards, relabelling };
        Ok(Migration {
            survey,
            writes,
            kept,
            kinds: self.kinds,
            changes,
            snapshot,
            addresses,
            summary,
        })
    }

    /// Fails if the program or C can reach any of the issues. A pool may lie outside the scope.
    fn judge(&mut self, issues: Vec<Issue>, has_pools: bool) -> Result<(), Setback> {
        if issues.is_empty() {
            return Ok(());
        }
        match obstacle::judge(self.request, &self.reach(has_pools).areas, issues) {
            (_, fallbacks) if !fallbacks.is_empty() => Err(Setback::Fallbacks(fallbacks)),
            (obstacles, _) if !obstacles.is_empty() => Err(Setback::Refused(obstacles)),
            _ => Ok(()),
        }
    }

    /// Where each root will be, unless it ends.
    fn new_addresses(&self, survey: &Survey) -> Vec<Option<usize>> {
        let mut addresses =
            Vec::from_iter(self.request.roots.iter().map(|root| Some(root.address)));
        for tract in &survey.tracts {
            if let Some(root) = tract.root {
                addresses[root] =
                    (tract.fate != Fate::Ends).then(|| survey.targets[tract.targets.start]);
            }
        }
        addresses
    }

    /// Fails with the size of a block that there is no memory for.
    fn survey(&mut self) -> Result<Survey, usize> {
        let mut specials = if self.scope.retypes { self.reach(false).retyped } else { Vec::new() };
        specials.sort_by_key(|special| special.start);
        specials.dedup_by_key(|special| special.start);
        for (index, root) in
            self.request.roots.iter().enumerate().filter(|(_, root)| !root.is_fixed())
        {
            let source = match storage::find(root.address) {
                Found::Block(block) => Source::Typed(block),
                Found::Nothing | Found::Elsewhere => Source::Outside,
            };
            let (link, fate) = (self.roots[index].clone(), self.fates[index]);
            specials.push(Special { start: root.address, link, source, root: Some(index), fate });
        }
        let mut survey = Survey::new(&self.runs, specials)?;
        for tract in &survey.tracts {
            if tract.root.is_some_and(|root| self.request.roots[root].role == Role::Discarded) {
                survey.targets[tract.targets.start] = 0;
            }
        }
        Ok(survey)
    }

    /// What the program or C can reach: `everything`, or else what is in scope.
    fn reach(&mut self, everything: bool) -> Reached {
        let follows = |types| everything || self.scope.has(types);
        let mut walk = Walk::new(self.request, &mut self.links, &self.roots, &follows);
        for (index, link) in self.roots.iter().enumerate() {
            match (self.fates[index], self.request.roots[index].role) {
                (Fate::Ends, _) | (_, Role::Constant { is_replaced: true, .. }) => {
                    walk.skip_root(index)
                }
                _ => walk.add_root(index, link.clone()),
            }
        }
        walk.finish(self.runs.iter().map(|&(run, _)| run))
    }

    fn summary(&mut self, outcome: &Outcome, in_c_storage: &FxHashSet<Type>) -> Vec<String> {
        let changes = self.links.succession.changes.iter().map(|&types| self.links.of(types));
        let edited = changes.filter(|link| !summary::edits(link).is_empty());
        let mut lines = Vec::from_iter(edited.map(|link| {
            summary::line(&link, outcome.counts.get(&link.types).copied().unwrap_or(0))
        }));
        for (root, link) in self.request.roots.iter().zip(&self.roots) {
            if root.role == Role::Global && !link.is_succession {
                lines.push(format!(
                    "{}: changed from {} to {}",
                    root.name, link.types.old.name, link.types.new.name
                ));
            }
        }
        lines.extend(in_c_storage.iter().map(|ty| {
            format!(
                "{}: casts have led to storage that C allocated; \
                 if any is still in use, it keeps the old layout",
                ty.name
            )
        }));
        lines.sort();
        lines.dedup();
        lines
    }
}
