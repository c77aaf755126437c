//! Which names the current version of each definition has looked up, and what for.
//!
//! Replacing a definition, or marking its body for another check, forgets what it needed. So the
//! table describes the program as it is now. What older code assumes is kept with that code.

use std::sync::MutexGuard;

use flan_syntax::Name;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{DefId, DefKind, Definition, ModuleId, Program};
use crate::Mode;

/// A name in a module, defined or not: defining it may shadow the prelude's.
pub(crate) type Key = (ModuleId, Name);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Dependency {
    /// The dependant's body needs only the name's type.
    Interface,
    /// Its body holds the name's value.
    Value,
    /// It is a constant whose initialiser runs, and so may call or read the name.
    Result,
    /// Its signature, fields or constant value were worked out from the name.
    Declaration,
    /// It is a macro whose module holds the name's code.
    Code,
    /// A macro of that name generated it.
    Generator,
}

impl Dependency {
    pub(super) fn is_of_body(self) -> bool {
        matches!(self, Self::Interface | Self::Value | Self::Result)
    }
}

/// A lookup, and the program's generation when it was made.
pub(super) type Need = ((Key, Dependency), u64);

#[derive(Default)]
pub(super) struct Dependencies {
    /// Who has made each lookup, and in which generation.
    dependants: FxHashMap<(Key, Dependency), FxHashMap<DefId, u64>>,
    /// The same, by who made it.
    needs: FxHashMap<DefId, Vec<(Key, Dependency)>>,
    /// Every name that a constant's initialiser may reach, and some that once could. A change to any
    /// other function need not search its callers for constants.
    feeding: FxHashSet<Key>,
    /// What a definition needed at the last commit, if it has forgotten any of that since.
    committed: FxHashMap<DefId, Vec<Need>>,
}

impl Dependencies {
    fn needs_of(&self, id: DefId) -> impl Iterator<Item = Need> {
        let needs = self.needs.get(&id).into_iter().flatten();
        needs.map(move |need| (*need, self.dependants[need][&id]))
    }

    fn remove(&mut self, id: DefId, picked: impl Fn(Dependency) -> bool) {
        let Some(needs) = self.needs.get_mut(&id) else { return };
        for need in needs.extract_if(.., |&mut (_, how)| picked(how)) {
            let dependants = self.dependants.get_mut(&need).expect("the two tables agree");
            dependants.remove(&id);
            if dependants.is_empty() {
                self.dependants.remove(&need);
            }
        }
    }
}

impl Definition {
    pub(super) fn key(&self) -> Key {
        (self.module, self.name)
    }

    /// Whether an initialiser that mentions this definition may also reach what this one mentions.
    pub(super) fn leads_on(&self) -> bool {
        matches!(self.kind, DefKind::Function | DefKind::Constant)
    }
}

impl Program {
    fn table(&self) -> MutexGuard<'_, Dependencies> {
        self.dependencies.lock().expect("recording does not panic")
    }

    pub(crate) fn record(&self, dependant: DefId, on: impl IntoIterator<Item = (Key, Dependency)>) {
        self.record_needs(dependant, on.into_iter().map(|need| (need, self.generation)));
    }

    pub(super) fn record_needs(&self, dependant: DefId, needs: impl IntoIterator<Item = Need>) {
        let mut needs = needs.into_iter().peekable();
        if self.mode != Mode::Live || dependant == DefId::EXPRESSION || needs.peek().is_none() {
            return;
        }
        let Dependencies { dependants, needs: all, feeding, .. } = &mut *self.table();
        let is_feeding =
            self.get(dependant).is_some_and(|it| it.leads_on() && feeding.contains(&it.key()));
        let (own, mut reached) = (all.entry(dependant).or_default(), Vec::new());
        own.reserve(needs.size_hint().0);
        for (need @ (key, how), generation) in needs {
            dependants.entry(need).or_default().entry(dependant).or_insert_with(|| {
                own.push(need);
                generation
            });
            if is_feeding || how == Dependency::Result {
                reached.push(key);
            }
        }
        while let Some(key @ (module, name)) = reached.pop() {
            if feeding.insert(key)
                && let Some(found) = self.lookup(module, name).filter(|found| found.leads_on())
            {
                reached.extend(all.get(&found.id).into_iter().flatten().map(|&(key, _)| key));
            }
        }
    }

    /// Drops those of a definition's needs that are `picked`.
    pub(super) fn forget(&mut self, id: DefId, picked: impl Fn(Dependency) -> bool) {
        if self.get(id).is_some() {
            let mut table = self.table();
            if !table.committed.contains_key(&id) {
                let needs = table.needs_of(id).collect();
                table.committed.insert(id, needs);
            }
            table.remove(id, picked);
        }
    }

    pub(super) fn needs_of(&self, id: DefId) -> Vec<Need> {
        self.table().needs_of(id).collect()
    }

    pub(super) fn commit_dependencies(&mut self) {
        self.table().committed = FxHashMap::default();
    }

    /// Call it once the definitions are as they were. `touched` are those that had been replaced.
    pub(super) fn roll_back_dependencies(&mut self, touched: impl Iterator<Item = DefId>) {
        let committed = std::mem::take(&mut self.table().committed);
        for (id, needs) in committed {
            self.table().remove(id, |_| true);
            self.record_needs(id, needs);
        }
        touched
            .filter(|&id| self.get(id).is_none())
            .for_each(|id| self.table().remove(id, |_| true));
    }

    /// The definitions that looked `key` up before the generation `changed`, in a fixed order.
    pub(super) fn dependants(&self, key: Key, how: Dependency, changed: u64) -> Vec<DefId> {
        let table = self.table();
        let all = table.dependants.get(&(key, how)).into_iter().flatten();
        let mut earlier: Vec<_> =
            all.filter(|&(_, &looked)| looked < changed).map(|(&id, _)| id).collect();
        earlier.sort_unstable();
        earlier
    }

    pub(super) fn feeds_constant(&self, key: Key) -> bool {
        self.table().feeding.contains(&key)
    }

    /// The definitions that mention `definition`, some of them more than once.
    pub fn users_of(&self, definition: &Definition) -> impl Iterator<Item = DefId> + use<> {
        use Dependency::{Code, Declaration, Generator, Interface};
        let users = |how| self.dependants(definition.key(), how, u64::MAX);
        [Interface, Declaration, Code, Generator].map(users).into_iter().flatten()
    }
}
