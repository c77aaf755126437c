//! What a live program must look at again when a name changes its meaning.
//!
//! Dependencies are only ever added. A stale one costs a needless rebuild, and in return the table
//! also covers the old bodies that running frames still use.

use std::sync::MutexGuard;

use flan_syntax::Name;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Batch, DefId, DefKind, Definition, ModuleId, Program};
use crate::{Declaration, Mode};

/// A name in a module, defined or not: defining it may shadow the prelude's.
pub(crate) type Key = (ModuleId, Name);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Dependency {
    /// The dependant's body needs only the name's type.
    Interface,
    /// Its body holds the name's value.
    Value,
    /// Its signature, fields or constant value were worked out from the name.
    Declaration,
    /// It is a macro whose module holds the name's code.
    Code,
    /// A macro of that name generated it.
    Generator,
}

#[derive(Default)]
pub(super) struct Dependants(FxHashMap<Key, FxHashSet<(DefId, Dependency)>>);

impl Definition {
    fn key(&self) -> Key {
        (self.module, self.name)
    }
}

impl Program {
    fn dependants(&self) -> MutexGuard<'_, Dependants> {
        self.dependants.lock().expect("recording does not panic")
    }

    pub(crate) fn record(&self, dependant: DefId, on: impl IntoIterator<Item = (Key, Dependency)>) {
        if self.mode == Mode::Live && dependant != DefId::EXPRESSION {
            let mut table = self.dependants();
            for (key, how) in on {
                table.0.entry(key).or_default().insert((dependant, how));
            }
        }
    }

    /// The current definitions that depend on `key`, in a fixed order.
    fn dependants_of(&self, key: Key) -> Vec<(DefId, Dependency)> {
        let table = self.dependants();
        let all = table.0.get(&key).into_iter().flatten().copied();
        let mut current: Vec<_> = all.filter(|&(id, _)| self.get(id).is_some()).collect();
        current.sort_unstable_by_key(|&(id, how)| (id, how as u8));
        current
    }

    /// The definitions whose code, in any version so far, mentions `definition`.
    pub fn users_of(&self, definition: &Definition) -> impl Iterator<Item = DefId> + use<> {
        self.dependants_of(definition.key()).into_iter().map(|(id, _)| id)
    }

    /// Those among them that have a constant's value in a type.
    pub fn value_users_of(&self, constant: &Definition) -> impl Iterator<Item = DefId> + use<> {
        let all = self.dependants_of(constant.key()).into_iter();
        all.filter(|&(_, how)| how == Dependency::Value).map(|(id, _)| id)
    }

    /// Follows the changes in `batch` through to all that they outdate.
    pub(super) fn invalidate(&mut self, batch: &mut Batch) {
        let mut unverified = Vec::new();
        loop {
            // Declarations go first: a signature is compared only once its types are current.
            while let Some((id, key)) = batch.unpropagated.pop() {
                unverified.push((id, key));
                for (dependant, how) in self.dependants_of(key) {
                    match how {
                        Dependency::Declaration | Dependency::Code => {
                            self.refresh(dependant, batch)
                        }
                        Dependency::Generator if self.definition(dependant).is_generated() => {
                            batch.stale_generated.push(dependant);
                        }
                        _ => {}
                    }
                }
            }
            if unverified.is_empty() {
                return;
            }
            let replaced = self.replaced();
            let same_interface: Vec<_> = (unverified.iter())
                .map(|(id, _)| self.keeps_interface(replaced[id], self.get(*id)))
                .collect();
            for ((id, key), same_interface) in unverified.drain(..).zip(same_interface) {
                for (dependant, how) in self.dependants_of(key) {
                    if how == Dependency::Value || (how == Dependency::Interface && !same_interface)
                    {
                        self.outdate(dependant, batch);
                    }
                }
                if self.get(id).is_some_and(|changed| changed.kind == DefKind::Constant) {
                    self.refresh_computed_constants(key, batch);
                }
            }
        }
    }

    /// Forgets all that was worked out from a definition.
    fn refresh(&mut self, id: DefId, batch: &mut Batch) {
        if batch.fresh.insert(id) {
            let refreshed = self.definition(id).refreshed();
            batch.outdated.insert(id);
            batch.unpropagated.push((id, refreshed.key()));
            self.replace(id, Some(refreshed));
        }
    }

    /// Marks a body for checking again, along with the macros that hold a copy of it.
    fn outdate(&mut self, id: DefId, batch: &mut Batch) {
        if batch.outdated.insert(id) {
            for (dependant, how) in self.dependants_of(self.definition(id).key()) {
                if how == Dependency::Code {
                    self.refresh(dependant, batch);
                }
            }
        }
    }

    /// Refreshes the constants that read the constant `key` by way of functions.
    fn refresh_computed_constants(&mut self, key: Key, batch: &mut Batch) {
        let mut waiting = vec![key];
        while let Some(key) = waiting.pop() {
            for (id, _) in self.dependants_of(key) {
                match self.definition(id).kind {
                    DefKind::Constant => self.refresh(id, batch),
                    DefKind::Function if batch.readers.insert(id) => {
                        waiting.push(self.definition(id).key());
                    }
                    _ => {}
                }
            }
        }
    }

    /// Whether code that was checked against `old` is right for `new` as it is.
    fn keeps_interface(&self, old: Option<&Definition>, new: Option<&Definition>) -> bool {
        let (Some(old), Some(new)) = (old, new) else { return false };
        if old.kind != new.kind || old.private != new.private {
            return false;
        }
        if let DefKind::Import(_) = new.kind {
            return true;
        }
        if new.kind == DefKind::Macro || new.kind.is_type() {
            return false;
        }
        match (old.checked_declaration(), self.declaration(new)) {
            (Some(Declaration::Function(old)), Ok(Declaration::Function(new))) => old.fits(new),
            (Some(Declaration::Global(old)), Ok(Declaration::Global(new))) => old == new,
            (Some(Declaration::Extern(old_name, old)), Ok(Declaration::Extern(name, new))) => {
                old_name == name && old.fits(new)
            }
            (Some(Declaration::CGlobal(old_name, old)), Ok(Declaration::CGlobal(name, new))) => {
                (old_name, old) == (name, new)
            }
            _ => false,
        }
    }
}
