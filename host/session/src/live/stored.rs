//! What becomes of a stored Fn whose function is no longer in the program as it was.
//!
//! | the function | its stored values |
//! |---|---|
//! | was a `fn`, and is now a `defn` | call that |
//! | has another signature | become the new one, its heir, where their own type changes to match |
//! | is gone, or was evaluated | call its last text, which is compiled again for each new layout |

use flan_check::tree::Instance;
use flan_check::{Declaration, DefId, DefKind, Definition, Remnant, Type};
use flan_lower::Lowering;
use flan_runtime::agent::{Heir, RegistryKey, Stale};
use flan_syntax::{Diagnostic, Name};
use rustc_hash::{FxHashMap, FxHashSet};

use super::installed::{Code, Role, Update};
use super::transaction::Transaction;
use super::{Change, Live};

/// What is known of the Fn value with some key.
#[derive(Clone)]
pub(super) struct StoredFn {
    /// The definition that its key is kept with.
    pub keeper: DefId,
    pub ty: Type,
    pub source: FnSource,
    /// The key of the function that has taken its place with another signature.
    pub heir: Option<RegistryKey>,
}

#[derive(Clone)]
pub(super) enum FnSource {
    /// A function that the program has, and that is not generic.
    Function(DefId),
    /// An instance of the generic with this name.
    Instance(Name),
    Text(Remnant),
}

/// How a change treats the Fns that it would leave on code for an old layout.
#[derive(Default)]
pub(super) struct Revival {
    /// The function that each key is to lead to.
    redirects: Vec<(RegistryKey, DefId)>,
    /// Why each of the others cannot be rebuilt.
    failures: FxHashMap<RegistryKey, String>,
    /// The functions that are defined only until the commit.
    temporary: Vec<DefId>,
}

/// Whether two types are written alike, whatever the layouts are.
pub(super) fn is_same_signature(first: Type, second: Type) -> bool {
    first == second || format!("{first:#}") == format!("{second:#}")
}

impl Live {
    /// Builds a change. Only that shows which Fns it leaves behind, so it may be built again with them.
    pub(super) fn build_with_stored_fns(
        &mut self,
        transaction: &mut Transaction,
    ) -> Result<(Change, Update), Vec<Diagnostic>> {
        let libraries = self.libraries.of(&self.program).cloned();
        let (change, update) = self.build(transaction, libraries.clone())?;
        if !transaction.must_revive(&change) {
            return Ok((change, update));
        }
        let stale = change.migration.into_iter().flat_map(|it| it.stale.entries);
        let revival = self.revive(stale, &update);
        let targets = revival.redirects.iter().map(|(_, id)| id);
        transaction.batch.outdated.extend(targets.chain(&revival.temporary));
        transaction.revival = Some(revival);
        self.build(transaction, libraries.clone()).or_else(|errors| {
            // An instance that they use does not check. That is no fault of the change.
            let mut revival = transaction.revival.take().unwrap_or_default();
            let why = errors.first().map_or("", |error| &error.message);
            for (key, _) in revival.redirects.drain(..) {
                revival.failures.insert(key, format!("old code no longer checks ({why})"));
            }
            for id in revival.temporary.drain(..) {
                self.program.withdraw(id);
                transaction.batch.outdated.remove(&id);
            }
            transaction.revival = Some(revival);
            self.build(transaction, libraries)
        })
    }

    fn revive(&mut self, keys: impl Iterator<Item = RegistryKey>, update: &Update) -> Revival {
        let (mut revival, mut wanted, mut remnants) = (Revival::default(), Vec::new(), Vec::new());
        for key in keys {
            let Some(stored) = self.stored_fn(&key, update) else { continue };
            match &stored.source {
                &FnSource::Function(id) => revival.redirects.push((key, id)),
                FnSource::Text(remnant) => {
                    let name = format!("{}#old-{:016x}", remnant.name, key.stable_hash());
                    remnants.push((Name::new(&name), remnant.clone()));
                    wanted.push((key, stored.ty));
                }
                FnSource::Instance(_) => {}
            }
        }
        let revived = self.program.revive(&remnants);
        for ((key, ty), outcome) in wanted.into_iter().zip(revived.functions) {
            let fits = |id| self.plain_type(id).is_some_and(|now| is_same_signature(now, ty));
            match outcome {
                Ok(id) if fits(id) => revival.redirects.push((key, id)),
                Ok(_) => _ = revival.failures.insert(key, "it would have another type".into()),
                Err(why) => _ = revival.failures.insert(key, why),
            }
        }
        Revival { temporary: revived.all, ..revival }
    }

    /// The type of a definition, if it is a function and not generic.
    fn plain_type(&self, id: DefId) -> Option<Type> {
        let function = self.program.get(id).filter(|it| it.kind == DefKind::Function)?;
        match self.program.declaration(function).ok()? {
            Declaration::Function(it) if it.variables.is_empty() => Some(it.function_type(&[])),
            _ => None,
        }
    }

    pub(super) fn stored_fn<'s>(
        &'s self,
        key: &RegistryKey,
        update: &'s Update,
    ) -> Option<&'s StoredFn> {
        update.stored_fns.get(key).or_else(|| self.installed.stored_fns.get(key))
    }

    /// Provides for the Fns whose functions the change takes away. Adds to `entries` those that must be
    /// published, and returns the keys that are to lead to other functions.
    pub(super) fn redirect_stored_fns(
        &self,
        lowering: &Lowering<'_>,
        revival: Option<&Revival>,
        entries: &mut Vec<Instance>,
        update: &mut Update,
    ) -> Vec<(RegistryKey, Instance)> {
        if update.is_program || self.installed.stored_fns.is_empty() && revival.is_none() {
            return Vec::new();
        }
        let replaced = self.program.replaced();
        self.retire_signatures(lowering, &replaced, entries, update);
        let mut redirects = Vec::new();
        if let Some(revival) = revival {
            redirects.clone_from(&revival.redirects);
            update.temporary.clone_from(&revival.temporary);
            update.unrevived.clone_from(&revival.failures);
            // They may use each other as values, which outlast them.
            for stored in update.stored_fns.values_mut() {
                if let FnSource::Function(id) = stored.source
                    && revival.temporary.contains(&id)
                {
                    stored.source = FnSource::Text(self.program.definition(id).remnant(None));
                }
            }
        }
        redirects.extend(self.extracted_fns(&replaced, update));
        let redirect = |(key, id): (RegistryKey, DefId)| {
            let keeper = self.stored_fn(&key, update).expect("it has been made").keeper;
            let assumptions = lowering.interface_assumptions(id.into()).into();
            update.keys.push((keeper, key.clone(), Code { role: Role::Redirected, assumptions }));
            (key, id.into())
        };
        redirects.into_iter().map(redirect).collect()
    }

    /// Keeps the last text of each function that is deleted or has another signature.
    fn retire_signatures(
        &self,
        lowering: &Lowering<'_>,
        replaced: &FxHashMap<DefId, Option<&Definition>>,
        entries: &mut Vec<Instance>,
        update: &mut Update,
    ) {
        let retired = |&id: &DefId| {
            let before = (*replaced.get(&id)?)?;
            let Declaration::Function(signature) = before.checked_declaration()? else {
                return None;
            };
            let was = signature.variables.is_empty().then(|| signature.function_type(&[]))?;
            self.plain_type(id)
                .is_none_or(|now| !is_same_signature(was, now))
                .then_some((id, before))
        };
        let retired = FxHashMap::from_iter(update.touched.iter().filter_map(retired));
        if retired.is_empty() {
            return;
        }
        for (key, stored) in &self.installed.stored_fns {
            if let FnSource::Function(id) = stored.source
                && let Some(before) = retired.get(&id)
                && !update.stored_fns.contains_key(key)
            {
                let heir = self.plain_type(id).map(|_| {
                    entries.push(id.into());
                    self.note_named_entry(lowering, id.into(), update)
                });
                let source = FnSource::Text(before.remnant(None));
                update.stored_fns.insert(key.clone(), StoredFn { source, heir, ..*stored });
            }
        }
    }

    /// The keys of the `fn`s that the change removes, each with the new function that has its text.
    fn extracted_fns(
        &self,
        replaced: &FxHashMap<DefId, Option<&Definition>>,
        update: &mut Update,
    ) -> Vec<(RegistryKey, DefId)> {
        let keys = update.touched.iter().filter_map(|id| self.installed.keys.get(id)).flatten();
        let gone = keys.filter(|(key, code)| {
            code.role == Role::Anonymous && !update.stored_fns.contains_key(*key)
        });
        let gone = Vec::from_iter(gone.map(|(key, _)| (key, &self.installed.stored_fns[key])));
        if gone.is_empty() {
            return Vec::new();
        }
        let news = update.touched.iter().filter(|id| matches!(replaced.get(id), Some(None)));
        let news = news.filter(|id| !update.temporary.contains(id));
        let news = FxHashMap::from_iter(news.filter_map(|&id| {
            let ty = self.plain_type(id)?;
            Some((self.program.definition(id).remnant(None).text()?, (id, ty)))
        }));
        let mut found = Vec::new();
        for (key, stored) in gone.into_iter().filter(|_| !news.is_empty()) {
            if let FnSource::Text(remnant) = &stored.source
                && let Some(&(id, ty)) = remnant.text().and_then(|text| news.get(&text))
                && is_same_signature(ty, stored.ty)
            {
                let source = FnSource::Function(id);
                update.stored_fns.insert(key.clone(), StoredFn { source, heir: None, ..*stored });
                found.push((key.clone(), id));
            }
        }
        found
    }

    /// Each Fn that another has taken the place of, with the last in that line.
    pub(super) fn heirs(&self, stale: &Stale, update: &mut Update) -> Vec<Heir> {
        let stale = FxHashSet::from_iter(&stale.entries);
        let known =
            self.installed.stored_fns.keys().filter(|it| !update.stored_fns.contains_key(*it));
        let most = self.installed.stored_fns.len();
        let last_heir = |old: &RegistryKey| {
            let heir_of = |key: &&RegistryKey| self.stored_fn(key, update)?.heir.as_ref();
            let line = std::iter::successors(heir_of(&old), heir_of);
            let new = line.take(most).last().filter(|new| !stale.contains(new))?;
            let ty = self.current_layout(self.stored_fn(new, update)?.ty)?;
            Some((old.clone(), new.clone(), ty))
        };
        let found = Vec::from_iter(known.chain(update.stored_fns.keys()).filter_map(last_heir));
        update.types.named.extend(found.iter().map(|&(.., ty)| ty));
        found
            .into_iter()
            .map(|(old, new, ty)| Heir { old, new, ty: self.fingerprints.id(ty) })
            .collect()
    }

    /// What a Fn that is left on old code is, in words that follow "holds a Fn that".
    pub(super) fn describe_stale_fn(&self, key: &RegistryKey, update: &Update) -> String {
        let what = match self.stored_fn(key, update).map(|it| (&it.source, it.keeper)) {
            Some((FnSource::Text(it), keeper)) => match it.part {
                None => {
                    format!("an earlier `{}`, since deleted or given another signature", it.name)
                }
                Some(_) if keeper == DefId::EXPRESSION => {
                    "a `fn` of an evaluated expression".into()
                }
                Some(at) => {
                    format!("the `fn` that `{}` had at {}:{}", it.name, it.path(), at.line())
                }
            },
            Some((FnSource::Instance(name), _)) => format!("an earlier instance of `{name}`"),
            Some((&FnSource::Function(id), _)) => format!("`{}`", self.program.definition(id).name),
            None => "code for the old layout".into(),
        };
        match update.unrevived.get(key) {
            Some(why) => format!("is {what}, and cannot be rebuilt: {why}"),
            None => format!("is {what}, and cannot be rebuilt"),
        }
    }
}

impl Transaction {
    /// Whether `change` leaves Fns on old code, and nothing has been tried for them yet.
    pub(super) fn must_revive(&self, change: &Change) -> bool {
        self.revival.is_none()
            && change.migration.as_ref().is_some_and(|it| !it.stale.entries.is_empty())
    }
}
